"""The error model that shots are drawn from and decoded against."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import stim
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from shotmill.bit_matrices import (
    BitMatrix,
    GrowingMatrix,
    check_limit,
    checked_priors,
    count_rows,
    from_entries,
    merge_twins,
    sorted_rows,
)
from shotmill.errors import ShotmillError, located
from shotmill.formats.matrix_files import as_bit_matrix, read_priors
from shotmill.formats.text_files import FilePath
from shotmill.problems.circuit_bases import find_basis_detectors
from shotmill.problems.circuit_text import exact_text, read_circuit
from shotmill.problems.dem import (
    MAX_OBSERVABLES,
    analyse_circuit,
    check_size,
    gauge_dem,
    read_dem,
    read_stretches,
)

if TYPE_CHECKING:
    from shotmill.problems.error_lines import ErrorLines

FourthCoordinate = Literal["fourth_coordinate"]

_HASHED_AT_ONCE = 1 << 16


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
        postselected: int64, sorted. A sweep discards the shots that fire any of these detectors.
        given_basis: The detectors that were given to `with_basis`, if any.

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
    postselected: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    given_basis: NDArray[np.int64] | None = None

    @classmethod
    def from_circuit(
        cls, circuit: stim.Circuit | FilePath, *, gauge_detectors: bool = False
    ) -> Model:
        """The model of a noisy Stim circuit, or of a `.stim` file. Faults are as in `from_dem`.

        With `gauge_detectors`, detectors may be random even without noise. If some are, each
        source of that randomness is a fault of probability 0.5, and the model is that of the DEM.

        Example:
            >>> Model.from_circuit(stim.Circuit("X_ERROR(0.1) 0\\nM 0\\nDETECTOR rec[-1]"))
            Model(detectors=1, faults=1, observables=0)
        """
        if not isinstance(circuit, stim.Circuit):
            with located(circuit):
                return cls.from_circuit(read_circuit(circuit), gauge_detectors=gauge_detectors)
        check_size(circuit)
        try:
            dem, exact = analyse_circuit(circuit)
        except ShotmillError:
            if not gauge_detectors or (dem := gauge_dem(circuit)) is None:
                raise
            return cls.from_dem(dem)
        sampled = None if exact else exact_text(circuit)
        model = cls._of_faults(dem)
        return replace(model, circuit=circuit.copy(), sampled_circuit=sampled)

    @classmethod
    def from_dem(cls, dem: stim.DetectorErrorModel | FilePath) -> Model:
        """The model of a Stim detector error model, or of a `.dem` file.

        Parts split by `^` are joined, a repeated target cancels, and faults with the same
        detectors and observables become one. Faults are sorted, so line order does not matter.

        Example:
            >>> Model.from_dem(stim.DetectorErrorModel("error(0.1) D0 D1 ^ D1 L0")).checks.toarray()
            array([[1],
                   [0]], dtype=uint8)
        """
        if not isinstance(dem, stim.DetectorErrorModel):
            with located(dem):
                return cls.from_dem(read_dem(dem))
        return replace(cls._of_faults(dem), dem=dem.copy())

    @classmethod
    def _of_faults(cls, dem: stim.DetectorErrorModel) -> Model:
        """A long model is merged a stretch at a time, which needs little memory beyond its own."""
        detectors, priors = dem.num_detectors, bytearray()
        checks, observables = GrowingMatrix(detectors), GrowingMatrix(dem.num_observables)
        for faults in read_stretches(dem):
            stretch = cls.merged(*faults, detectors)
            checks.extend(stretch.checks)
            observables.extend(stretch.observables)
            priors += stretch.priors.data
        return cls(checks.finish(), observables.finish(), np.frombuffer(priors))

    @classmethod
    def from_matrices(
        cls, checks: Any, priors: ArrayLike | FilePath, observables: Any = None
    ) -> Model:
        """A model whose faults are the caller's columns, in the caller's order.

        Each argument may be the path of a file that `read_matrix` knows.

        Args:
            checks: Dense or sparse zeros and ones, (detectors, faults).
            priors: A probability for each fault, or one for all.
            observables: Dense or sparse zeros and ones, (observables, faults).

        Example:
            >>> Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, observables=[[1, 0, 0]])
            Model(detectors=2, faults=3, observables=1)
        """
        checks = as_bit_matrix(checks, "checks")
        faults = checks.shape[1]
        if observables is None:
            observables = np.zeros((0, faults))
        observables = as_bit_matrix(observables, "observables")
        if observables.shape[1] != faults:
            raise ShotmillError(
                f"observables has {observables.shape[1]} columns, but checks has {faults}"
            )
        check_limit(observables.shape[0], MAX_OBSERVABLES, "observables")
        if isinstance(priors, str | PathLike):
            return cls(checks, observables, read_priors(priors, faults))
        return cls(checks, observables, checked_priors(priors, faults))

    @classmethod
    def merged(cls, symptoms: BitMatrix, priors: NDArray[np.float64], detectors: int) -> Model:
        """The model of a matrix of detectors and then observables, with equal columns joined."""
        symptoms, priors = merge_twins(symptoms, priors)
        return cls(symptoms[:detectors], symptoms[detectors:], priors)

    def postselect(self, detectors: ArrayLike | FourthCoordinate) -> Model:
        """The same faults, with these detectors as `postselected`.

        Args:
            detectors: Their indices. Or, as in sinter, "fourth_coordinate" for those whose fourth
                coordinate is not zero.

        Example:
            >>> Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1).postselect([1]).postselected
            array([1])
        """
        if isinstance(detectors, str) and detectors == "fourth_coordinate":
            detectors = self._with_fourth_coordinate()
        return replace(self, postselected=self._detector_indices(detectors, "postselect"))

    def with_basis(self, detectors: ArrayLike) -> Model:
        """The same faults, with these detectors as the first basis and the rest as the second.

        Decoders then use this split, and do not look for one.

        Example:
            >>> model = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, observables=[[1, 1, 0]])
            >>> model.with_basis([0]).basis_model
            Model(detectors=1, faults=1, observables=1)
        """
        return replace(self, given_basis=self._detector_indices(detectors, "basis_detectors"))

    def error_lines(self, dem: stim.DetectorErrorModel | None = None) -> ErrorLines:
        """Which `error` instructions of the flattened DEM each fault stands for.

        Args:
            dem: By default, the model's own DEM, or its circuit's with no fault split by `^`. It
                may be any other DEM of the same faults, such as the circuit's decomposed one.

        Example:
            >>> model = Model.from_dem(stim.DetectorErrorModel("error(0.1) D1\\nerror(0.1) D0"))
            >>> model.error_lines().faults.tolist()
            [1, 0]
        """
        from shotmill.problems.error_lines import ErrorLines  # imports Numba

        if self.circuit is None and self.dem is None:
            raise ShotmillError("this model has no circuit and no DEM, so its faults have no lines")
        if dem is None:
            dem = self.dem if self.circuit is None else analyse_circuit(self.circuit)[0]
        if not isinstance(dem, stim.DetectorErrorModel):
            raise ShotmillError(f"dem is a {type(dem).__name__}, not a stim.DetectorErrorModel")
        return ErrorLines.of(self.checks, self.observables, dem)

    def _detector_indices(self, detectors: Any, name: str) -> NDArray[np.int64]:
        indices = np.unique(detectors)
        if len(indices) and indices.dtype.kind not in "iu":
            raise ShotmillError(f"{name} is {detectors!r}, but must be indices of detectors")
        if len(bad := indices[(indices < 0) | (indices >= self.num_detectors)]):
            raise ShotmillError(
                f"{name} names detector {bad[0]}, but the model has {self.num_detectors} "
                "detectors, counted from 0"
            )
        return indices.astype(np.int64)

    def _with_fourth_coordinate(self) -> list[int]:
        source = self.dem if self.circuit is None else self.circuit
        places = {} if source is None else source.get_detector_coordinates()
        if not (marked := [detector for detector, place in places.items() if any(place[3:4])]):
            raise ShotmillError(
                "no detector has a fourth coordinate other than 0, so none would be postselected. "
                "List the detectors' indices, or leave postselect out."
            )
        return marked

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
    def folded_priors(self) -> NDArray[np.float64]:
        """Each prior or its complement, whichever is at most a half."""
        return np.minimum(self.priors, 1 - self.priors)

    @property
    def without_source(self) -> Model:
        """The model with no circuit or DEM. It is always the same object, so that what is worked
        out about it is worked out once."""
        has_source = any(x is not None for x in (self.circuit, self.dem, self.sampled_circuit))
        return self._without_source if has_source else self

    @cached_property
    def _without_source(self) -> Model:
        return replace(self, circuit=None, dem=None, sampled_circuit=None)

    @property
    def without_source_in_same_bases(self) -> Model:
        """As `without_source`, but split into bases as this model is, perhaps by its circuit."""
        is_split_by_circuit = self.circuit is not None and self.given_basis is None
        return self._in_same_bases if is_split_by_circuit else self.without_source

    @cached_property
    def _in_same_bases(self) -> Model:
        bare = self.without_source
        if np.array_equal(vars(bare).get("other_basis", ()), self.other_basis):
            return bare
        return replace(bare, given_basis=np.flatnonzero(~self.other_basis))

    @cached_property
    def other_basis(self) -> NDArray[np.bool_]:
        """For each detector, whether it is in the second of the model's two bases.

        The split is the one given to `with_basis`, or else the circuit's, or else the one that
        the faults show. A model that does not split has all its detectors in the first basis.
        """
        from shotmill.problems.fault_bases import other_basis_of_faults  # imports Numba

        detectors, refusal = self.given_basis, None
        if detectors is None and self.circuit is not None:
            try:
                detectors = find_basis_detectors(self.circuit)
            except ShotmillError as error:
                refusal = error
        if detectors is not None:
            return np.isin(np.arange(self.num_detectors), detectors, invert=True)
        if self.without_source is self:
            return other_basis_of_faults(self.checks, self.observables)
        other = self.without_source.other_basis
        if refusal and not (other.any() and self.num_observables):
            raise refusal
        return other

    @cached_property
    def other_observables(self) -> BitMatrix:
        """The share of `observables` that the second basis answers for. In a memory it is empty."""
        from shotmill.problems.keys import column_keys, find_all, key_table  # imports Numba

        seen = count_rows(self.checks, self.other_basis)
        pure = np.flatnonzero((seen > 0) & (seen == np.diff(self.checks.indptr)))
        theirs = self.observables[:, pure].sum(axis=1) > 0
        if not theirs.any():
            return BitMatrix(self.observables.shape, dtype=np.uint8)
        # An observable that both bases flip, such as a logical Y, is shared. The second basis's
        # share of a fault is then that of the likeliest pure fault with the same detectors there.
        shared = theirs & (self.observables[:, seen == 0].sum(axis=1) > 0)
        keys = column_keys(self.checks[self.other_basis])
        alike = find_all(key_table(keys, pure[np.argsort(-self.priors[pure], kind="stable")]), keys)
        alike[pure] = pure
        padded = sparse.hstack([self.observables, BitMatrix((len(shared), 1))], "csc", np.uint8)
        share = padded[:, alike].multiply(shared[:, None])
        share += self.observables.multiply((theirs & ~shared)[:, None])
        return _ones_of(share)

    @cached_property
    def basis_detectors(self) -> NDArray[np.int64]:
        """The indices of the detectors that `detectors="basis"` decodes.

        They are those of the observables' basis. If both bases have observables, they are all.
        """
        return np.flatnonzero(~self.other_basis | bool(self.other_observables.nnz))

    @cached_property
    def basis_model(self) -> Model:
        """This model as `basis_detectors` see it: faults that they cannot tell apart are one."""
        if self.other_observables.nnz:
            return self
        return self.merged(self.basis_symptoms(other=False), self.priors, len(self.basis_detectors))

    def basis_symptoms(self, *, other: bool) -> BitMatrix:
        """What each fault does in one basis: a row for each detector, then for each observable."""
        checks = self.checks[self.other_basis == other]
        return sparse.vstack([checks, self.observables_in(other=other)], "csc")

    def observables_in(self, *, other: bool) -> BitMatrix:
        """The share of `observables` that one basis answers for."""
        theirs = self.other_observables
        if other:
            return theirs
        return _ones_of(self.observables != theirs) if theirs.nnz else self.observables

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides which shots are drawn, and what they mean."""
        digest = hashlib.sha256(self.priors.astype("<f8").tobytes())
        for matrix in (self.checks, self.observables):
            for part in (matrix.shape, matrix.indptr, sorted_rows(matrix)):
                for first in range(0, len(part), _HASHED_AT_ONCE):
                    digest.update(np.array(part[first : first + _HASHED_AT_ONCE], "<i8").data)
        if self.sampled_circuit is not None:
            digest.update(f"{stim.__version__}\n{self.sampled_circuit}".encode())
        if len(self.postselected):
            digest.update(b"postselected" + self.postselected.astype("<i8").tobytes())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return (
            f"Model(detectors={self.num_detectors}, faults={self.num_faults}, "
            f"observables={self.num_observables})"
        )


def _ones_of(matrix: Any) -> BitMatrix:
    rows, columns = matrix.nonzero()
    return from_entries(rows, columns, matrix.shape)
