"""Searching for the settings with which a decoder makes the fewest errors.

Candidates are points of ordinary sweeps, so they decode the same shots and share the cluster. The
best of many owes something to luck, so it is compared with the starting decoder on fresh shots.
"""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import optuna
import tomli_w
from optuna.distributions import FloatDistribution
from scipy.stats import binomtest

from shotmill.cluster.pool import WorkerPool
from shotmill.decoding.default import for_model
from shotmill.decoding.devices import BackendChoice
from shotmill.decoding.nesting import bp_of, with_bp
from shotmill.decoding.settings import MinSum, Relay, Settings
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.sweep.decoder_grid import without_grids
from shotmill.sweep.plan import ModelCache
from shotmill.sweep.problems import list_problems
from shotmill.sweep.run import Status, open_run
from shotmill.sweep.spec import OpenSweep, Stop, Sweep

_RELAY_SPACE = {
    "gamma0": FloatDistribution(-0.1, 0.7, step=0.005),
    "gamma_min": FloatDistribution(-0.5, 0.2, step=0.005),
    "gamma_max": FloatDistribution(0.3, 1.0, step=0.005),
}
_MIN_SUM_SPACE = {"scale": FloatDistribution(0.3, 1.0, step=0.005)}

_TRIAL_SHARE = 1 / 60  # of the budget, for a candidate as quick as the starting decoder
_CONFIRMING_SHARE = 0.25
_ENOUGH_ERRORS, _FEWEST_ERRORS = 1000, 10
_SLOWEST = 3  # times the starting decoder's time; a slower candidate is dropped
_HOPELESS = 1.5  # times the starting decoder's errors; a candidate is stopped on reaching them
_ROUND = 4  # candidates
_LEVEL = 0.01
_SEED_STEP = 1 << 61  # keeps the spec's own seed for results that tuning has not seen


class Tuned(NamedTuple):
    """The result of `tune`: the best candidate and the starting decoder, compared on fresh shots.

    Attributes:
        settings: The winner if it is `confirmed`, and otherwise the starting decoder.
        confirmed: Whether the winner made significantly fewer errors, at the 1% level.
        candidates: How many settings were tried.
        shots: How many fresh shots each of the two decoded.
        errors: The starting decoder's errors, and then the winner's.
        seconds: Their times, in the same order.
        chance: The P value of the winner's errors. It ignores that the shots are paired, which
            errs on the safe side.

    Example:
        >>> import shotmill
        >>> settings = shotmill.MinSum(scale=0.7)
        >>> tuned = shotmill.Tuned(settings, True, 12, 9000, (80, 40), (1.5, 1.4), 0.0002)
        >>> print(tuned.as_toml())  # doctest: +ELLIPSIS
        # In 9,000 fresh shots, the best of 12 candidates made 40 errors in 1.4 s, and ...
        # That is confirmed (P = 0.0002).
        [[decoders]]
        kind = "min_sum"
        scale = 0.7
    """

    settings: Settings
    confirmed: bool
    candidates: int
    shots: int
    errors: tuple[int, int]
    seconds: tuple[float, float]
    chance: float

    def as_toml(self) -> str:
        """A `[[decoders]]` block, headed by what was found."""
        (before, after), (slow, quick) = self.errors, self.seconds
        verdict = (
            "That is confirmed" if self.confirmed else "That proves no gain, so nothing changes"
        )
        # tomli-w would write a short list of tables inline, which cannot be pasted after a table.
        table = tomli_w.dumps({"decoders": without_grids(_changed_fields(self.settings))})
        return (
            f"# In {self.shots:,} fresh shots, the best of {self.candidates} candidates made "
            f"{after:,} errors in {quick:.1f} s, and the start {before:,} in {slow:.1f} s.\n"
            f"# {verdict} (P = {self.chance:.2g}).\n"
        ) + table.replace("[decoders]", "[[decoders]]", 1).rstrip()


def _changed_fields(value: Any) -> Any:
    """Of settings: their kind, and the fields that differ from their defaults."""
    if isinstance(value, tuple):
        return [*map(_changed_fields, value)]
    if not isinstance(value, Settings):
        return value
    changed = {"kind": value.kind, **value.model_dump(exclude_defaults=True)}
    return {name: _changed_fields(getattr(value, name)) for name in changed}


class Search:
    """One search. Call `complete`, or else `gauge`, `explore` and `confirm` in that order.

    The time budget starts once the first shot has been decoded, so compiling is not part of it.
    """

    def __init__(self, sweep: Sweep, pool: WorkerPool, seconds: float) -> None:
        if not 0 < seconds < math.inf:
            raise ShotmillError(f"the time budget is {seconds} s, but must be above 0")
        problems = list(list_problems(sweep))
        if len(problems) != 1 or len(sweep.decoders) != 1:
            raise ShotmillError(
                f"tuning takes one problem and one decoder to start from, and this has "
                f"{len(problems):,} and {len(sweep.decoders):,}. Remove the others."
            )
        self._sweep, self._pool, self._budget, self._models = sweep, pool, seconds, ModelCache()
        self._start: Settings = for_model(sweep.decoders[0], self._models[problems[0]])
        kinds = {type(bp) for bp in bp_of(self._start)}
        if not kinds & {Relay, MinSum}:
            raise ShotmillError(f"{self._start.kind} has nothing to tune. Start from relay.")
        self._space: dict[str, Any] = _RELAY_SPACE if Relay in kinds else _MIN_SUM_SPACE
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=2 * _ROUND)
        self._study = optuna.create_study(sampler=sampler)
        self._tried: dict[Settings, tuple[float, float]] = {}  # error rate, and seconds a shot

    def complete(self) -> Tuned:
        self.gauge()
        self.explore()
        return self.confirm()

    def gauge(self) -> str:
        """Time the starting decoder, to find how many shots each candidate can be given."""
        self._workers = len(self._pool.wait_for_workers())
        self._decode([self._start], Stop(max_shots=1), 1)  # This compiles the kernels.
        self._deadline = time.monotonic() + self._budget
        share = _TRIAL_SHARE * self._budget * self._workers
        (start,) = self._decode(
            [self._start], Stop(max_seconds=share, max_errors=_ENOUGH_ERRORS), 1
        )
        if start.errors < _FEWEST_ERRORS:
            raise ShotmillError(
                f"a candidate would have time for {start.shots:,} shots, which hold {start.errors} "
                "errors: too few to compare. Tune at a higher p, or for longer."
            )
        self._stop = Stop(
            max_shots=start.shots,
            max_errors=round(_HOPELESS * start.errors),
            max_seconds=_SLOWEST * start.seconds,
        )
        self._tried[self._start] = _scores(start)
        return f"The start makes {start.errors:,} errors in {start.shots:,} shots."

    def explore(self) -> str:
        """Try candidates in rounds, until only the time for confirming is left."""
        until, round_seconds = self._deadline - _CONFIRMING_SHARE * self._budget, 0.0
        while (began := time.monotonic()) + round_seconds < until or not round_seconds:
            trials = [self._study.ask(self._space) for _ in range(_ROUND)]
            candidates = [self._varied(trial.params) for trial in trials]
            if new := [each for each in dict.fromkeys(candidates) if each not in self._tried]:
                scores = map(_scores, self._decode(new, self._stop, 1))
                self._tried.update(zip(new, scores, strict=True))
            for trial, candidate in zip(trials, candidates, strict=True):
                self._study.tell(trial, self._loss(candidate))
            round_seconds = time.monotonic() - began
            if not new:
                break
        return f"Tried {len(self._tried) - 1} candidates."

    def confirm(self) -> Tuned:
        """Compare the best candidate with the starting decoder, on shots that neither has seen."""
        best = min((each for each in self._tried if each != self._start), key=self._loss)
        pair_seconds = self._tried[self._start][1] + self._tried[best][1]
        affordable = _CONFIRMING_SHARE * self._budget * self._workers / pair_seconds
        shots = max(1, int(min(affordable, 10 * _ENOUGH_ERRORS / self._tried[self._start][0])))
        old, new = self._decode([self._start, best], Stop(max_shots=shots), 2)
        test = binomtest(new.errors, max(1, old.errors + new.errors), alternative="less")
        confirmed = bool(test.pvalue < _LEVEL)
        return Tuned(
            best if confirmed else self._start,
            confirmed,
            len(self._tried) - 1,
            shots,
            (old.errors, new.errors),
            (old.seconds, new.seconds),
            float(test.pvalue),
        )

    def _loss(self, candidate: Settings) -> float:
        """Lower is better. One that was too slow to finish its shots ranks below the start."""
        rate, seconds = self._tried[candidate]
        start_rate, start_seconds = self._tried[self._start]
        return max(rate, _HOPELESS * start_rate) if seconds > _SLOWEST * start_seconds else rate

    def _varied(self, values: dict[str, float]) -> Settings:
        """The starting decoder with these values. A cascade's Relay stages that have no later legs
        are meant to be quick, and are left as they are."""
        values = {name: round(value, 3) for name, value in values.items()}
        fitting = [bp for bp in bp_of(self._start) if values.keys() <= type(bp).model_fields.keys()]
        chosen = [bp for bp in fitting if getattr(bp, "legs", 1)] or fitting
        return with_bp(self._start, lambda bp: bp.model_copy(update=values) if bp in chosen else bp)

    def _decode(self, decoders: Sequence[Settings], stop: Stop, draw: int) -> list[Status]:
        seed = (self._sweep.seed + draw * _SEED_STEP) % 2**63
        sweep = Sweep(seed=seed, stop=stop, problems=self._sweep.problems, decoders=tuple(decoders))
        with (
            tempfile.TemporaryDirectory() as out,
            open_run(sweep, out, self._pool, models=self._models) as run,
        ):
            run.finish_all()
            run.raise_failures()
            return [run.status(point) for point in run.plan.points]


def _scores(status: Status) -> tuple[float, float]:
    return status.errors / status.shots, status.seconds / status.shots


def tune(
    sweep: Sweep | FilePath,
    *,
    seconds: float = 300,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: FilePath | None = None,
) -> Tuned:
    """Search Relay's three γ, or else min-sum's scale, without Prefect.

    Args:
        sweep: One problem, and one decoder to start from. Its `stop` is not needed, or used.
        seconds: The time budget, in wall-clock seconds.
        backend: As for `collect`, as are the rest.

    Example:
        >>> import shotmill
        >>> sweep = shotmill.Sweep(
        ...     stop={"max_shots": 1},
        ...     problems={"code": "surface", "distance": 3, "p": 0.03},
        ...     decoders={"kind": "min_sum", "scale": 0.3},
        ... )
        >>> tuned = shotmill.tune(sweep, seconds=0.5, backend="cpu", workers=1)
        >>> tuned.settings.kind
        'min_sum'
    """
    sweep = sweep if isinstance(sweep, Sweep) else OpenSweep.from_file(sweep)
    with WorkerPool(backend, workers, scheduler, certs) as pool:
        return Search(sweep, pool, seconds).complete()
