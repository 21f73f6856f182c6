"""From Stim's circuits and detector error models (DEMs) to matrices."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.bit_matrices import MAX_DETECTORS, BitMatrix, check_limit, from_entries
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath, parse_file
from shotmill.problems.circuit_text import check_nesting
from shotmill.problems.unrolling import Faults, Repeated, check_memory, stretches, unrolled

MAX_OBSERVABLES = 100_000
MAX_UNROLLED_SIZE = 100_000_000

_GAUGE_CURE = (
    " That is usually a mistake. If they are meant as gauge detectors, set gauge_detectors = true "
    "in the problem, or in Model.from_circuit; the circuit may then have no faults that exclude "
    "each other."
)

_LOOP_LINE = re.compile(rb"repeat (\d+) \{|\}")
_SHIFT = re.compile(rb"shift_detectors(?:\(.*\))? (\d+)")


@dataclass
class _Section:
    """Lines of a DEM with no loop among them, and the places at which they occur."""

    text: bytes
    first_detector: int
    loops: list[tuple[int, int]] = field(default_factory=list)  # (repeats, detectors in each)

    @property
    def repeats(self) -> int:
        return math.prod(repeats for repeats, _ in self.loops)

    def offsets(self) -> NDArray[np.int32]:
        """What is added to its detectors' indices, each time that it occurs."""
        offsets = np.array([self.first_detector], np.int32)
        for repeats, stride in self.loops:
            offsets = np.add.outer(stride * np.arange(repeats, dtype=np.int32), offsets).ravel()
        return offsets


def read_dem(path: FilePath) -> stim.DetectorErrorModel:
    kind = "a Stim detector error model"
    return parse_file(path, lambda text: stim.DetectorErrorModel(check_nesting(text)), kind)


def check_size(circuit: stim.Circuit) -> None:
    """Refuse a circuit that is beyond the limits, without unrolling its loops."""
    check_nesting(str(circuit))
    _check_limits(circuit, _unrolled_size(circuit))


def analyse_circuit(circuit: stim.Circuit) -> tuple[stim.DetectorErrorModel, bool]:
    """The circuit's DEM, and whether it is exact. It is not if some faults exclude each other."""
    try:
        try:
            return circuit.detector_error_model(), True
        except (ValueError, IndexError):
            return circuit.detector_error_model(approximate_disjoint_errors=True), False
    except (ValueError, IndexError) as error:
        cause = str(error).strip().splitlines()[0]
        if gauge_dem(circuit, approximate_disjoint_errors=True) is not None:
            cause += _GAUGE_CURE
    except MemoryError:
        cause = "it ran out of memory. Use fewer rounds, or allow it more memory."
    raise ShotmillError(f"Stim cannot make an error model of this circuit: {cause}")


def gauge_dem(circuit: stim.Circuit, **options: bool) -> stim.DetectorErrorModel | None:
    """The DEM in which each source of randomness in the detectors is a fault of probability 0.5,
    or None if Stim cannot make that either."""
    try:
        return circuit.detector_error_model(allow_gauge_detectors=True, **options)
    except (ValueError, IndexError):
        return None


def read_faults(dem: stim.DetectorErrorModel) -> Faults:
    """A column and a probability for each `error`. Rows are the detectors, then the observables.

    The DEM's text is many times quicker to read than Stim's objects. The body of a loop is read
    once and then copied, so the columns are not in the order of the unrolled DEM.
    """
    return unrolled(*_parse(dem))


def read_stretches(dem: stim.DetectorErrorModel) -> Iterator[Faults]:
    """Those faults in small groups, which are in the order of their first rows."""
    return stretches(*_parse(dem))


def _parse(dem: stim.DetectorErrorModel) -> tuple[list[Repeated], int, int]:
    """The DEM's faults, and how many detectors and rows they have."""
    sections = _sections(check_nesting(str(dem.without_tags())).encode())
    _check_limits(dem, sum(each.repeats * each.text.count(b"\n") for each in sections))
    detectors, height = dem.num_detectors, dem.num_detectors + dem.num_observables
    parts = [
        (each, *_parse_section(each.text, detectors, height))
        for each in sections
        if each.repeats and b"error" in each.text
    ]
    faults = sum(each.repeats * len(priors) for each, _, priors in parts)
    entries = sum(each.repeats * matrix.nnz for each, matrix, _ in parts)
    check_memory(faults, entries, in_stretches=True)
    return [Repeated(m, priors, each.offsets()) for each, m, priors in parts], detectors, height


def _check_limits(source: stim.Circuit | stim.DetectorErrorModel, unrolled_size: int) -> None:
    check_limit(source.num_detectors, MAX_DETECTORS, "detectors")
    check_limit(source.num_observables, MAX_OBSERVABLES, "observables")
    check_limit(unrolled_size, MAX_UNROLLED_SIZE, "instructions once its loops are unrolled")


def _unrolled_size(circuit: stim.Circuit) -> int:
    return sum(
        item.repeat_count * (1 + _unrolled_size(item.body_copy()))
        if isinstance(item, stim.CircuitRepeatBlock)
        else 1
        for item in circuit
    )


def _sections(text: bytes) -> list[_Section]:
    """Split a DEM's text at both ends of each loop."""
    sections: list[_Section] = []
    open_loops: list[tuple[int, int, int]] = []  # (repeats, first section, shift at the start)
    shift, pieces = 0, _LOOP_LINE.split(text) if b"{" in text else [text]
    for index, lines in enumerate(pieces[::2]):
        if index and (count := pieces[2 * index - 1]):
            open_loops.append((int(count), index, shift))
        elif index:
            repeats, first, start = open_loops.pop()
            for section in sections[first:]:
                section.loops.append((repeats, shift - start))
            shift = start + repeats * (shift - start)
        sections.append(_Section(lines, shift))
        shift += sum(map(int, _SHIFT.findall(lines)))
        check_limit(shift, MAX_DETECTORS, "detectors")
    return sections


def _parse_section(
    text: bytes, detectors: int, height: int
) -> tuple[BitMatrix, NDArray[np.float64]]:
    """The faults of lines with no loop. Observable k is row `detectors` + k."""
    pieces = _SHIFT.split(text)
    errors = [re.findall(rb"error\(([^)]*)\)(.*)", lines) for lines in pieces[::2]]
    shifts = np.cumsum([0, *map(int, pieces[1::2])]).repeat(list(map(len, errors)))
    priors = np.array([float(prior) for lines in errors for prior, _ in lines], np.float64)
    targets = b"\n".join([targets for lines in errors for _, targets in lines])

    letters = np.frombuffer(targets, np.uint8)
    starts = np.flatnonzero((letters == ord("D")) | (letters == ord("L")))
    numbers = np.fromstring(targets.translate(None, b"DL^"), np.int64, len(starts), sep=" ")
    columns = np.searchsorted(np.flatnonzero(letters == ord("\n")), starts)
    rows = numbers + np.where(letters[starts] == ord("L"), detectors, shifts[columns])
    return from_entries(rows, columns, (height, len(priors))), priors
