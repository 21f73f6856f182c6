"""The error model that shots are drawn from and decoded against."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import stim
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from shotmill.errors import ShotmillError, located
from shotmill.problems.basis import find_basis_detectors
from shotmill.problems.circuit_text import exact_text
from shotmill.problems.dem import analyse_circuit, check_size, read_faults
from shotmill.problems.files import FilePath, parse_file
from shotmill.problems.matrices import BitMatrix, checked_bit_matrix, checked_priors, merge_twins


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Independent faults, each of which flips some detectors and some observables.

    Make one with `from_circuit`, `from_dem` or `from_matrices`.

    Attributes:
        checks: Sparse, uint8, (detectors, faults).
        observables: Sparse, uint8, (observables, faults).
        priors: float64, (faults,). The probability of each fault.
        circuit: The circuit that the model came from, if any.
        dem: The DEM that it came from, if it has no circuit.
        sampled_circuit: The circuit's text, where the model only approximates the circuit and
            shots are therefore drawn from that.

    Example:
        >>> model = Model.from_dem(stim.DetectorErrorModel("error(0.3) D0\\nerror(0.3) D0"))
        >>> model, model.priors
        (Model(detectors=1, faults=1, observables=0), array([0.42]))
    """

    checks: BitMatrix
    observables: BitMatrix
    priors: NDArray[np.float64]
    circuit: stim.Circuit | None = None
    dem: stim.DetectorErrorModel | None = None
    sampled_circuit: str | None = None

    @classmethod
    def from_circuit(cls, circuit: stim.Circuit | FilePath) -> Model:
        """The model of a noisy Stim circuit, or of a `.stim` file. Faults are as in `from_dem`."""
        if not isinstance(circuit, stim.Circuit):
            with located(circuit):
                return cls.from_circuit(parse_file(circuit, stim.Circuit, "a Stim circuit"))
        check_size(circuit)
        dem, exact = analyse_circuit(circuit)
        sampled = None if exact else exact_text(circuit)
        model = cls._merged(*read_faults(dem), dem.num_detectors)
        return replace(model, circuit=circuit.copy(), sampled_circuit=sampled)

    @classmethod
    def from_dem(cls, dem: stim.DetectorErrorModel | FilePath) -> Model:
        """The model of a Stim detector error model, or of a `.dem` file.

        Parts split by `^` are joined, a repeated target cancels, and faults with the same
        detectors and observables become one. Faults are sorted, so line order does not matter.
        """
        if not isinstance(dem, stim.DetectorErrorModel):
            with located(dem):
                kind = "a Stim detector error model"
                return cls.from_dem(parse_file(dem, stim.DetectorErrorModel, kind))
        return replace(cls._merged(*read_faults(dem), dem.num_detectors), dem=dem.copy())

    @classmethod
    def from_matrices(cls, checks: Any, priors: ArrayLike, observables: Any = None) -> Model:
        """A model whose faults are the caller's columns, in the caller's order.

        Args:
            checks: Dense or sparse zeros and ones, (detectors, faults).
            priors: A probability for each fault, or one for all.
            observables: Dense or sparse zeros and ones, (observables, faults).
        """
        checks = checked_bit_matrix(checks, "checks")
        faults = checks.shape[1]
        if observables is None:
            observables = np.zeros((0, faults))
        observables = checked_bit_matrix(observables, "observables")
        if observables.shape[1] != faults:
            raise ShotmillError(
                f"observables has {observables.shape[1]} columns, but checks has {faults}"
            )
        return cls(checks, observables, checked_priors(priors, faults))

    @classmethod
    def _merged(cls, symptoms: BitMatrix, priors: NDArray[np.float64], detectors: int) -> Model:
        symptoms, priors = merge_twins(symptoms, priors)
        return cls(symptoms[:detectors], symptoms[detectors:], priors)

    @property
    def num_detectors(self) -> int:
        return int(self.checks.shape[0])

    @property
    def num_observables(self) -> int:
        return int(self.observables.shape[0])

    @property
    def num_faults(self) -> int:
        return len(self.priors)

    @property
    def likely(self) -> NDArray[np.bool_]:
        """Whether each fault is more often present than not."""
        return self.priors > 0.5

    @property
    def doubt(self) -> NDArray[np.float64]:
        """The probability that each fault goes against `likely`."""
        return np.minimum(self.priors, 1 - self.priors)

    @cached_property
    def basis_detectors(self) -> NDArray[np.int64]:
        """The indices of the detectors that `detectors="basis"` decodes."""
        if self.circuit is None:
            raise ShotmillError(
                'detectors="basis" is worked out from a circuit, and this model has none. '
                'Give the circuit, or use detectors="all".'
            )
        return find_basis_detectors(self.circuit)

    @cached_property
    def basis_model(self) -> Model:
        """This model as `basis_detectors` see it: faults that they cannot tell apart are one."""
        symptoms = sparse.vstack([self.checks[self.basis_detectors], self.observables], "csc")
        return self._merged(symptoms, self.priors, len(self.basis_detectors))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides which shots are drawn, and what they mean."""
        digest = hashlib.sha256(self.priors.astype("<f8").tobytes())
        for matrix in (self.checks, self.observables):
            for part in (matrix.shape, matrix.indptr, matrix.sorted_indices().indices):
                digest.update(np.asarray(part, "<i8").tobytes())
        if self.sampled_circuit is not None:
            digest.update(f"{stim.__version__}\n{self.sampled_circuit}".encode())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return (
            f"Model(detectors={self.num_detectors}, faults={self.num_faults}, "
            f"observables={self.num_observables})"
        )
