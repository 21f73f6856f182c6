"""Mapping a model's faults to the `error` instructions of its DEM."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import stim
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix, check_limit
from shotmill.errors import ShotmillError, located
from shotmill.problems.dem import MAX_UNROLLED_SIZE, read_faults
from shotmill.problems.keys import ABSENT, column_keys, find_all, key_table


@dataclass(frozen=True, eq=False, repr=False)
class ErrorLines:
    """The lines of a DEM that each fault of a model stands for. `Model.error_lines` makes one.

    A *line* is an `error` instruction of the flattened DEM. Lines are counted from 0, without the
    other instructions, as Stim's DEM sampler counts them.

    Attributes:
        dem: The flattened DEM.
        faults: int64, (lines,). The fault that each line is part of, or −1 if it has no effect.
        likeliest: int64, (faults,). The likeliest line of each fault, or the first of those.

    Example:
        >>> import shotmill
        >>> dem = stim.DetectorErrorModel("error(0.1) D1\\nerror(0.1) D0\\nerror(0.2) D1")
        >>> lines = shotmill.Model.from_dem(dem).error_lines()
        >>> lines.of_fault(1).tolist(), str(lines.instructions[2])
        ([0, 2], 'error(0.2) D1')
        >>> lines.of_corrections([[0, 1]]).tolist()
        [[False, False, True]]
    """

    dem: stim.DetectorErrorModel
    faults: NDArray[np.int64]
    likeliest: NDArray[np.int64]

    @classmethod
    def of(
        cls, checks: BitMatrix, observables: BitMatrix, dem: stim.DetectorErrorModel
    ) -> ErrorLines:
        """No two of the matrices' columns may be the same."""
        with located("dem"):
            check_limit(dem.num_errors, MAX_UNROLLED_SIZE, "errors once its loops are unrolled")
        symptoms, priors = read_faults(dem := dem.flattened())
        keys = column_keys(sparse.vstack([checks, observables], "csc"))
        lines = column_keys(symptoms)
        faults = find_all(key_table(keys, np.arange(len(keys))), lines)
        likeliest = find_all(key_table(lines, np.argsort(-priors, kind="stable")), keys)
        if len(missing := np.flatnonzero(likeliest == ABSENT)):
            raise ShotmillError(
                f"dem has no line for the model's fault {missing[0]}. Give a DEM of the circuit "
                "that the model was made from."
            )
        return cls(dem, faults, likeliest)

    @cached_property
    def instructions(self) -> list[stim.DemInstruction]:
        """Each line as Stim's object."""
        return [each for each in self.dem if each.type == "error"]

    def of_fault(self, fault: int) -> NDArray[np.int64]:
        """The lines that were joined into this column of the model, in rising order."""
        if not 0 <= fault < (count := len(self.likeliest)):
            raise ShotmillError(f"fault is {fault}, but the model has {count}, counted from 0")
        order, starts = self._by_fault
        return order[starts[fault] : starts[fault + 1]].copy()

    def of_corrections(self, corrections: Any) -> NDArray[np.bool_]:
        """bool, (shots, lines): the likeliest line of each fault in each shot's correction.

        Those lines fire the same detectors, and flip the same observables, as the correction.

        Args:
            corrections: NumPy, zeros and ones, (shots, faults), as `Decoder.decode` gives them.
        """
        corrections, count = np.asarray(corrections), len(self.likeliest)
        if corrections.ndim != 2 or corrections.shape[1] != count:
            raise ShotmillError(
                f"corrections has shape {corrections.shape}, but the model's {count} faults need "
                "(shots, faults). They must not be bit-packed, nor those of `model.basis_model`."
            )
        lines = np.zeros((len(corrections), len(self.faults)), np.bool_)
        shots, faults = corrections.nonzero()
        lines[shots, self.likeliest[faults]] = True
        return lines

    @cached_property
    def _by_fault(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        order = np.argsort(self.faults, kind="stable")
        return order, np.searchsorted(self.faults[order], np.arange(len(self.likeliest) + 1))
