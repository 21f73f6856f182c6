"""The built-in codes, as memory circuits with noise."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, get_args

import stim

from shotmill.errors import ShotmillError
from shotmill.problems.bicycle import BicycleCode
from shotmill.problems.css import check_memory
from shotmill.problems.css_code import Basis
from shotmill.problems.noise import add_noise
from shotmill.problems.noise_models import Noise, NoiseTable, as_table

Code = Literal["bb72", "bb90", "bb108", "bb144", "bb288", "surface", "color", "repetition"]

MAX_DISTANCE = 101


class _Published(NamedTuple):
    code: BicycleCode
    distance: int


BICYCLE_CODES = {
    "bb72": _Published(BicycleCode.parse(6, 6, "x^3+y+y^2", "y^3+x+x^2"), 6),
    "bb90": _Published(BicycleCode.parse(15, 3, "x^9+y+y^2", "1+x^2+x^7"), 10),
    "bb108": _Published(BicycleCode.parse(9, 6, "x^3+y+y^2", "y^3+x+x^2"), 10),
    "bb144": _Published(BicycleCode.parse(12, 6, "x^3+y+y^2", "y^3+x+x^2"), 12),
    "bb288": _Published(BicycleCode.parse(12, 12, "x^3+y^2+y^7", "y^3+x+x^2"), 18),
}
_STIM_TASKS = {
    ("surface", "X"): "surface_code:rotated_memory_x",
    ("surface", "Z"): "surface_code:rotated_memory_z",
    ("color", "Z"): "color_code:memory_xyz",
    ("repetition", "Z"): "repetition_code:memory",
}


def code_distance(code: Code, distance: int | None) -> int:
    """The distance asked for, checked against the code; or the code's own, if it has just one."""
    if code in BICYCLE_CODES:
        own = BICYCLE_CODES[code].distance
        if distance not in (None, own):
            raise ShotmillError(f"{code} has distance {own}, not {distance}. Leave distance out.")
        return own
    if distance is None:
        raise ShotmillError(f"{code} needs a distance, such as distance = 5")
    if not 2 <= distance <= MAX_DISTANCE:
        raise ShotmillError(f"distance is {distance}, but must be from 2 to {MAX_DISTANCE}")
    return distance


def code_qubits(code: Code, distance: int) -> int:
    """How many data qubits it has."""
    if code in BICYCLE_CODES:
        return 2 * BICYCLE_CODES[code].code.ell * BICYCLE_CODES[code].code.m
    qubits = {"surface": distance**2, "color": (3 * distance**2 + 1) // 4, "repetition": distance}
    return qubits[code]


def memory_circuit(
    code: Code,
    p: float,
    *,
    noise: Noise | NoiseTable = "uniform",
    basis: Basis = "Z",
    distance: int | None = None,
    rounds: int | None = None,
) -> stim.Circuit:
    """The memory experiment of a built-in code, with circuit noise of strength `p`.

    `distance` is for `surface`, `color` and `repetition`. `rounds` defaults to the distance.
    `noise` is "uniform" for the noise that the code's family is published with. The other choices,
    "uniform_depolarizing", "si1000" and a `NoiseTable`, are those of `add_noise`.

    Example:
        >>> import shotmill
        >>> shotmill.memory_circuit("bb144", 0.001).num_detectors
        1728
    """
    if code not in get_args(Code):
        raise ShotmillError(f"code is {code!r}, but must be one of {', '.join(get_args(Code))}")
    distance = code_distance(code, distance)
    rounds = distance if rounds is None else rounds
    if code in BICYCLE_CODES:
        return _noisy(BICYCLE_CODES[code].code.memory, basis, rounds, noise, p)
    return _noisy(partial(_stim_memory, code, distance), basis, rounds, noise, p)


def bicycle_circuit(
    ell: int,
    m: int,
    a: str,
    b: str,
    p: float,
    *,
    rounds: int,
    noise: Noise | NoiseTable = "uniform",
    basis: Basis = "Z",
) -> stim.Circuit:
    """The memory experiment of any bivariate bicycle code, made as the built-in ones are.

    Example:
        >>> import shotmill
        >>> circuit = shotmill.bicycle_circuit(3, 3, "x + 1 + y", "x + 1 + xy^2", 0.001, rounds=3)
        >>> circuit.num_observables
        4
    """
    return _noisy(BicycleCode.parse(ell, m, a, b).memory, basis, rounds, noise, p)


def _noisy(
    memory: Callable[[Basis, int, float], stim.Circuit],
    basis: Basis,
    rounds: int,
    noise: Noise | NoiseTable,
    p: float,
) -> stim.Circuit:
    """`memory` makes a family's circuit with the uniform noise that it is published with."""
    as_table(noise).rates(p)  # refuses bad noise before the circuit is made
    check_memory(basis, rounds)
    if noise == "uniform":
        return memory(basis, rounds, float(p))
    return add_noise(memory(basis, rounds, 0.0).without_noise(), p, noise=noise)


def _stim_memory(code: Code, distance: int, basis: Basis, rounds: int, p: float) -> stim.Circuit:
    if (code, basis) not in _STIM_TASKS:
        raise ShotmillError(f'{code} has no memory in basis "{basis}". Use basis = "Z".')
    try:
        return stim.Circuit.generated(
            _STIM_TASKS[code, basis],
            distance=distance,
            rounds=rounds,
            after_clifford_depolarization=p,
            before_round_data_depolarization=p,
            before_measure_flip_probability=p,
            after_reset_flip_probability=p,
        )
    except ValueError as error:
        raise ShotmillError(f"{code} with distance {distance}, {rounds} rounds: {error}") from None
