"""From Stim's circuits and detector error models (DEMs) to matrices."""

import re

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.bit_matrices import MAX_DETECTORS, BitMatrix, check_limit, from_entries
from shotmill.errors import ShotmillError

MAX_OBSERVABLES = 100_000
MAX_UNROLLED_SIZE = 100_000_000


def check_size(source: stim.Circuit | stim.DetectorErrorModel, *, loops: bool = True) -> None:
    """Refuse what would exhaust memory, without unrolling its loops."""
    check_limit(source.num_detectors, MAX_DETECTORS, "detectors")
    check_limit(source.num_observables, MAX_OBSERVABLES, "observables")
    if loops:
        what = "instructions once its loops are unrolled"
        check_limit(_unrolled_size(source), MAX_UNROLLED_SIZE, what)


def _unrolled_size(source: stim.Circuit | stim.DetectorErrorModel) -> int:
    loops = (stim.CircuitRepeatBlock, stim.DemRepeatBlock)
    return sum(
        item.repeat_count * (1 + _unrolled_size(item.body_copy())) if isinstance(item, loops) else 1
        for item in source
    )


def analyse_circuit(circuit: stim.Circuit) -> tuple[stim.DetectorErrorModel, bool]:
    """The circuit's DEM, and whether it is exact: it is not where faults exclude each other."""
    try:
        return circuit.detector_error_model(), True
    except (ValueError, IndexError):
        pass
    try:
        return circuit.detector_error_model(approximate_disjoint_errors=True), False
    except (ValueError, IndexError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ShotmillError(f"Stim cannot make an error model of this circuit: {cause}") from None


def read_faults(dem: stim.DetectorErrorModel) -> tuple[BitMatrix, NDArray[np.float64]]:
    """A column and a probability for each `error`. Rows are the detectors, then the observables.

    This reads the DEM's text, which is many times quicker than visiting Stim's objects.
    """
    dem = dem.without_tags()
    lines = str(dem).encode()
    check_size(dem, loops=b"repeat" in lines)
    if b"repeat" in lines or b"shift" in lines:
        lines = str(dem.flattened()).encode()
    priors = np.array(list(map(float, re.findall(rb"error\(([^)]*)", lines))), np.float64)
    targets = b"\n".join(re.findall(rb"error[^)]*\)(.*)", lines))

    text = np.frombuffer(targets, np.uint8)
    starts = np.flatnonzero((text == ord("D")) | (text == ord("L")))
    numbers = np.fromstring(targets.translate(None, b"DL^"), np.int64, len(starts), sep=" ")
    rows = numbers + dem.num_detectors * (text[starts] == ord("L"))
    columns = np.searchsorted(np.flatnonzero(text == ord("\n")), starts)
    shape = (dem.num_detectors + dem.num_observables, len(priors))
    return from_entries(rows, columns, shape), priors
