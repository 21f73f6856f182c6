"""The built-in codes, as memory circuits with noise."""

from typing import Literal, get_args

import stim

from shotmill.errors import ShotmillError
from shotmill.problems.bicycle import BicycleCode

Code = Literal["bb72", "bb90", "bb108", "bb144", "bb288", "surface", "color", "repetition"]
Basis = Literal["X", "Z"]
Noise = Literal["uniform"]

MAX_P = 0.5
MAX_DISTANCE = 101

_A, _B = ((3, 0), (0, 1), (0, 2)), ((0, 3), (1, 0), (2, 0))  # x³ + y + y², y³ + x + x²
BICYCLE_CODES = {
    "bb72": BicycleCode(6, 6, _A, _B, distance=6),
    "bb90": BicycleCode(15, 3, ((9, 0), (0, 1), (0, 2)), ((0, 0), (2, 0), (7, 0)), distance=10),
    "bb108": BicycleCode(9, 6, _A, _B, distance=10),
    "bb144": BicycleCode(12, 6, _A, _B, distance=12),
    "bb288": BicycleCode(12, 12, ((3, 0), (0, 2), (0, 7)), _B, distance=18),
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


def memory_circuit(
    code: Code,
    p: float,
    *,
    basis: Basis = "Z",
    distance: int | None = None,
    rounds: int | None = None,
) -> stim.Circuit:
    """The memory experiment of a built-in code, with uniform circuit noise of strength `p`.

    `distance` is for `surface`, `color` and `repetition`. `rounds` defaults to the distance.

    Example:
        >>> memory_circuit("bb144", 0.001).num_detectors
        1728
    """
    if code not in get_args(Code):
        raise ShotmillError(f"code is {code!r}, but must be one of {', '.join(get_args(Code))}")
    if not 0 <= p <= MAX_P:
        raise ShotmillError(f"p is {p}, but must be from 0 to {MAX_P}")
    distance = code_distance(code, distance)
    rounds = distance if rounds is None else rounds
    if rounds < 1:
        raise ShotmillError(f"rounds is {rounds}, but must be at least 1")
    if code in BICYCLE_CODES and basis in get_args(Basis):
        return BICYCLE_CODES[code].memory(basis, rounds, float(p))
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
