"""Belief propagation with a shot in each SIMD lane.

An iteration is one pass over the variables. Each reads its checks' summaries from the pass
before, and adds its new messages to their summaries for the next; so an edge keeps one number,
and the edges are read in order. A lane that finishes a leg or a shot starts the next while its
neighbours go on: for one iteration it takes the priors in place of its stored messages.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers
from shotmill.decoding.cpu.check_rules import absorb, encode, finish, reply, summary_rows
from shotmill.decoding.cpu.simd import (
    FEW,
    LANES,
    few_vectors,
    fma,
    load,
    positive_lanes,
    scalar_fma,
    select,
    splat,
    store,
    vectors,
)
from shotmill.decoding.cpu.tables import Tables
from shotmill.decoding.schedule import Schedule


class _State(NamedTuple):
    """Floats have a column a lane. Integers are sets of lanes."""

    messages: NDArray[Any]  # (edges,): variable to check, encoded
    beliefs: NDArray[Any]  # (2 × variables,): the posterior and the memory strength
    finished: NDArray[Any]  # (2 × checks,): the last pass's summary, with the sign to reply with
    growing: NDArray[Any]  # (`summary_rows` × checks,): this pass's summary
    opening: NDArray[Any]  # likewise: the summary of the priors
    replies: NDArray[Any]  # (max_degree,)
    scales: NDArray[Any]  # (1,)
    syndrome: NDArray[np.uint32]  # (checks,)
    parities: NDArray[np.uint32]  # (checks,): of positive messages, and above them of decisions
    priors: NDArray[Any]  # (variables,) if shots bring their own, and otherwise empty
    present: NDArray[np.uint32]  # (variables + 1, 2): a variable, and the lanes that decided for it


class _Step(NamedTuple):
    memory: bool
    restarting: int  # the lanes that begin a leg
    fresh: int  # those of them that begin a shot


@register_jitable(forceinline=True)
def mix(x: int) -> int:
    x = ((x ^ x >> 16) * 0x7FEB352D) & 0xFFFFFFFF
    x = ((x ^ x >> 15) * 0x846CA68B) & 0xFFFFFFFF
    return x ^ x >> 16


@njit(cache=True)
def memory_strength(schedule: Schedule, leg: int, variable: int) -> float:
    """Relay's γ: a hash, so that it needs no table and is the same for every shot."""
    if leg == 0:
        return schedule.gamma0
    uniform = np.float32(mix(mix(leg) ^ variable) >> 8) * np.float32(2.0**-24)
    gamma: float = scalar_fma(
        uniform, np.float32(schedule.gamma_span), np.float32(schedule.gamma_min)
    )
    return gamma


@register_jitable
def _new_state(tables: Tables, series: Any, own_priors: bool) -> _State:
    dtype, checks, variables = tables.priors.dtype, tables.num_checks, len(tables.priors)
    state = _State(
        vectors(len(tables.edge_checks), dtype),
        vectors(2 * variables, dtype),
        vectors(2 * checks, dtype),
        vectors(summary_rows(series) * checks, dtype),
        vectors(summary_rows(series) * checks, dtype),
        vectors(tables.max_degree, dtype),
        vectors(1, dtype),
        np.zeros(checks, np.uint32),
        np.zeros(checks, np.uint32),
        vectors(variables * own_priors, dtype),
        np.zeros((variables + 1, 2), np.uint32),
    )
    for check in range(checks):
        _empty(tables, state.opening, check, series)
    for variable in range(variables):
        prior = encode(splat(tables.priors[variable]), series)
        for edge in range(tables.edge_starts[variable], tables.edge_starts[variable + 1]):
            absorb(state.opening, tables.edge_checks[edge], prior, series)
    return state


@register_jitable(forceinline=True)
def _empty(tables: Tables, summaries: NDArray[Any], check: int, series: Any) -> None:
    rows = summary_rows(series)
    for row in range(rows):
        store(summaries, rows * check + row, splat(tables.empty_summary[row]))


@register_jitable
def _update_checks(tables: Tables, state: _State, restarting: int, series: Any) -> None:
    finished, growing, opening = state.finished, state.growing, state.opening
    zero = splat(tables.priors.dtype.type(0))
    for check in range(tables.num_checks):
        row = summary_rows(series) * check
        end = row + summary_rows(series) - 1
        first = select(restarting, load(opening, row), load(growing, row))
        second = select(restarting, load(opening, row + 1), load(growing, row + 1))
        last = select(restarting, load(opening, end), load(growing, end))
        odd = state.syndrome[check] ^ (state.parities[check] & ~restarting)
        first, second = finish(first, second, last, select(odd, zero ^ -0.0, zero), series)
        store(finished, 2 * check, first)
        store(finished, 2 * check + 1, second)
        _empty(tables, growing, check, series)
        state.parities[check] = 0


@register_jitable(forceinline=True)
def _update_run(
    tables: Tables,
    state: _State,
    step: _Step,
    series: Any,
    variables: range,
    degree: np.uint64,
    replies: NDArray[Any],
    count: np.uint64,
) -> np.uint64:
    """Update variables of one degree. `count` is the rows of `state.present` that are filled."""
    checks, priors, own = tables.edge_checks, tables.priors, state.priors
    messages, beliefs, finished, growing = state[:4]
    parities, present, scales = state.parities, state.present, load(state.scales, 0)
    start = np.uint64(tables.edge_starts[variables.start])
    for variable in variables:
        posterior = prior = splat(priors[np.uint64(variable)])
        opening = encode(prior, series)
        if len(own):
            posterior = prior = load(own, variable)
        if step.memory:
            previous = select(step.fresh, prior, load(beliefs, 2 * variable))
            posterior = fma(load(beliefs, 2 * variable + 1), previous - prior, prior)
        for place in range(degree):
            row = 2 * checks[start + place]
            sent = select(step.restarting, opening, load(messages, start + place))
            answer = reply(load(finished, row), load(finished, row + 1), sent, series) * scales
            store(replies, place, answer)
            posterior = posterior + answer
        store(beliefs, 2 * variable, posterior)

        all_negative = posterior
        for place in range(degree):
            message = encode(posterior - load(replies, place), series)
            store(messages, start + place, message)
            absorb(growing, checks[start + place], message, series)
            all_negative = all_negative & message

        if positive_lanes(all_negative):  # seldom
            decided = positive_lanes(posterior)
            present[count, 0], present[count, 1] = variable, decided
            count += np.uint64(decided != 0)
            for edge in range(start, start + degree):
                parities[checks[edge]] ^= positive_lanes(load(messages, edge)) | decided << LANES
        start += degree
    return count


@register_jitable
def _update_variables(tables: Tables, state: _State, step: _Step, series: Any) -> int:
    """Returns how many rows of `state.present` it filled.

    Each common degree is given to min-sum as a constant, which unrolls its loops and keeps its
    replies in registers. Sum-product waits on its arithmetic, and would gain nothing.
    """
    count, few = np.uint64(0), few_vectors(state.replies)
    for run in range(len(tables.run_starts) - 1):
        first = tables.run_starts[run]
        degree = np.uint64(tables.edge_starts[first + 1] - tables.edge_starts[first])
        given = tables, state, step, series, range(first, tables.run_starts[run + 1])
        if series is not None or not 2 <= degree <= FEW:
            count = _update_run(*given, degree, state.replies, count)
        elif degree == 2:
            count = _update_run(*given, np.uint64(2), few, count)
        elif degree == 3:
            count = _update_run(*given, np.uint64(3), few, count)
        elif degree == 4:
            count = _update_run(*given, np.uint64(4), few, count)
        elif degree == 5:
            count = _update_run(*given, np.uint64(5), few, count)
        else:
            count = _update_run(*given, np.uint64(6), few, count)
    return int(count)


@register_jitable
def _unsatisfied_lanes(state: _State) -> int:
    lanes = 0
    for check in range(len(state.syndrome)):
        lanes |= state.syndrome[check] ^ state.parities[check] >> LANES
    return lanes


@register_jitable
def _load_syndrome(state: _State, lane: int, words: NDArray[np.uint32]) -> None:
    for check in range(len(state.syndrome)):
        fired = words[check >> 5] >> (check & 31) & 1
        state.syndrome[check] = state.syndrome[check] & ~(1 << lane) | fired << lane


@register_jitable
def _set_memory(state: _State, schedule: Schedule, lane: int, leg: int) -> None:
    for variable in range(len(state.beliefs) // 2):
        state.beliefs[2 * variable + 1, lane] = memory_strength(schedule, leg, variable)


@register_jitable
def _weight(tables: Tables, own: NDArray[Any], present: NDArray[np.uint32], lane: int) -> int:
    total = 0
    for row in range(len(present)):
        variable = present[row, 0]
        cost = int(-own[variable, lane] / WEIGHT_UNIT) if len(own) else tables.weights[variable]
        total += cost * (present[row, 1] >> lane & 1)
    return total


@register_jitable
def _write_answer(
    tables: Tables, present: NDArray[np.uint32], lane: int, out: Answers, shot: int
) -> None:
    for word in range(out.observables.shape[1]):
        out.observables[shot, word] = 0
    for word in range(out.corrections.shape[1]):
        out.corrections[shot, word] = 0
    for row in range(len(present)):
        if present[row, 1] >> lane & 1:
            variable = present[row, 0]
            for word in range(out.observables.shape[1]):
                out.observables[shot, word] ^= tables.observables[variable, word]
            if out.corrections.shape[1]:
                out.corrections[shot, variable >> 5] |= 1 << (variable & 31)


@register_jitable
def _write_posteriors(state: _State, lane: int, row: NDArray[Any], keep_peak: bool) -> None:
    for variable in range(len(row)):
        posterior = state.beliefs[2 * variable, lane]
        row[variable] = max(row[variable], posterior) if keep_peak else posterior


@njit(cache=True, nogil=True)
def propagate(
    tables: Tables,
    schedule: Schedule,
    series: Any,
    syndromes: NDArray[np.uint32],
    priors: NDArray[Any],
    out: Answers,
    peak_posteriors: bool,
) -> None:
    """Decode every row of `syndromes` into the same row of `out`."""
    if len(syndromes) == 0:
        return
    state = _new_state(tables, series, schedule.own_priors)
    state.priors.fill(-1)
    shots, legs, ages, totals, solutions, best = np.zeros((6, LANES), np.int64)
    state.beliefs.fill(schedule.gamma0)
    next_shot = live = 0
    restarting = fresh = (1 << LANES) - 1
    while True:
        silent = restarting if schedule.silent_start else 0
        for lane in range(LANES):
            if fresh >> lane & 1 and next_shot < len(syndromes):
                _load_syndrome(state, lane, syndromes[next_shot])
                for variable in range(len(state.priors)):
                    state.priors[variable, lane] = priors[next_shot, variable]
                if legs[lane]:
                    _set_memory(state, schedule, lane, 0)
                shots[lane] = next_shot
                legs[lane] = totals[lane] = solutions[lane] = 0
                next_shot += 1
                live |= 1 << lane
            scale = schedule.scale
            if schedule.adaptive_scale:
                scale = 1 - 0.5 ** min(ages[lane] + 1, 64)
            state.scales[0, lane] = 0 if silent >> lane & 1 else scale
        if not live:
            return

        _update_checks(tables, state, restarting, series)
        count = _update_variables(tables, state, _Step(schedule.memory, restarting, fresh), series)
        present, unsatisfied = state.present[:count], _unsatisfied_lanes(state)

        restarting = fresh = 0
        for lane in range(LANES):
            if not (live & ~silent) >> lane & 1:
                continue
            shot, leg, solved = shots[lane], legs[lane], not unsatisfied >> lane & 1
            if peak_posteriors:
                _write_posteriors(state, lane, out.posteriors[shot], ages[lane] > 0)
            ages[lane] += 1
            length = schedule.leg_iterations if leg else schedule.first_iterations
            if ages[lane] < length and not (solved and schedule.early_exit):
                continue

            keep = leg == 0
            if solved:
                weight = _weight(tables, state.priors, present, lane)
                keep = solutions[lane] == 0 or weight < best[lane]
                best[lane] = weight if keep else best[lane]
                solutions[lane] += 1
            if keep:
                _write_answer(tables, present, lane, out, shot)
                if not peak_posteriors:
                    _write_posteriors(state, lane, out.posteriors[shot], False)

            totals[lane] += ages[lane]
            ages[lane] = 0
            restarting |= 1 << lane
            if solutions[lane] < schedule.solutions and leg < schedule.legs:
                legs[lane] += 1
                _set_memory(state, schedule, lane, leg + 1)
            else:
                out.converged[shot] = solutions[lane] >= schedule.quorum
                out.iterations[shot] = totals[lane]
                out.weight[shot] = best[lane] if solutions[lane] else NO_SOLUTION
                fresh |= 1 << lane
                live ^= 1 << lane
