"""Turning the indices of a point's shots back into faults and detection events."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from shotmill.analysis.blame import Failure, explain_failures
from shotmill.analysis.estimates import is_estimated
from shotmill.bit_matrices import parity
from shotmill.decoding import bits
from shotmill.decoding.cpu.backend import CpuBackend
from shotmill.decoding.description import names_code
from shotmill.decoding.settings import Settings, settings_from_json
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model
from shotmill.problems.problem import problem_from_json
from shotmill.sampling.cpu import hit_faults
from shotmill.sampling.saved_model import read_model
from shotmill.sampling.shots import (
    CircuitSource,
    FaultTables,
    ShotSource,
    row_words,
    shot_source,
    shots_fingerprint,
    split_row,
)
from shotmill.store.locations import open_store
from shotmill.store.snapshot import MODELS


@dataclass(frozen=True)
class Replay:
    """Some shots of a point, as `replay` returns them. Each array has a row for each shot.

    Attributes:
        shots: int64. Their indices, or −1 for the failing sets of an estimated point.
        faults: bool (shots, faults). None where Stim draws the shots from the circuit.
        events: bool (shots, detectors).
        observables: bool (shots, observables). The true flips.
        discarded: bool (shots,). Whether postselection threw the shot away.
        model: The point's model, whose columns `faults` refers to.
        settings: The point's decoder. `Decoder(model, settings)` makes the same mistakes again.

    Example:
        >>> import numpy as np, shotmill
        >>> model = shotmill.Model.from_matrices([[1]], 0.1, [[1]]).postselect([0])
        >>> bits = np.array([[False], [True]])
        >>> shotmill.Replay(np.arange(2), bits, bits, bits, model, shotmill.Relay()).discarded
        array([False,  True])
    """

    shots: NDArray[np.int64]
    faults: NDArray[np.bool_] | None
    events: NDArray[np.bool_]
    observables: NDArray[np.bool_]
    model: Model
    settings: Settings

    @property
    def discarded(self) -> NDArray[np.bool_]:
        return np.asarray(self.events[:, self.model.postselected].any(axis=1))

    def explain(self, settings: Settings | None = None) -> list[Failure]:
        """For each shot, its faults with their gates, and whether the code or the decoder failed.

        Args:
            settings: The decoder, by default the point's. One that names code must be given here,
                since a store may come from anyone.

        Example:
            >>> import numpy as np, shotmill
            >>> model = shotmill.Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, [[1, 0, 0]])
            >>> faults, events = np.array([[False, True, True]]), np.array([[True, False]])
            >>> shot = Replay(np.arange(1), faults, events, events[:, 1:], model, shotmill.Table())
            >>> (failure,) = shot.explain()
            >>> failure.gates, failure.blame
            (['fault 1: D0 D1', 'fault 2: D1'], 'code')
        """
        if self.faults is None:
            raise ShotmillError("Stim drew these shots, so their faults are not known")
        if settings is None and names_code(self.settings):
            raise ShotmillError(
                "this point's decoder names code, which is never run on a store's word. If you "
                "trust its settings, pass them, as in failures.explain(failures.settings)."
            )
        return explain_failures(self.model, settings or self.settings, self.faults)


def replay(
    point: xr.Dataset, shots: Sequence[int] | None = None, *, model: Model | None = None
) -> Replay:
    """Draw shots of a point again. This needs no GPU, wherever they were first drawn.

    Args:
        point: One point of a dataset, such as `ds.sel(p=0.003, decoder="relay")`.
        shots: Their indices. The default is the point's first failed shots or, if its rate was
            estimated, the smallest failing sets of faults that were found.
        model: The point's model. The default is the store's copy of it, so this is needed only
            if the store has none and the problem's file has changed or gone.

    Example:
        >>> import shotmill
        >>> code = shotmill.BuiltIn(code="repetition", distance=3, p=0.1)
        >>> sweep = shotmill.Sweep(stop={"max_shots": 100}, problems=[code])
        >>> ds = shotmill.collect(sweep, "replayed.zarr", backend="cpu", workers=1)
        >>> failures = shotmill.replay(ds.sel(code="repetition", p=0.1))
        >>> failures.events.shape == (ds.errors.item(), failures.model.num_detectors)
        True
    """
    if point.id.size > 1 and point.superseded.ndim == 1 and not point.superseded.all():
        point = point.isel({point.superseded.dims[0]: point.superseded.values != 1})
    if point.id.size != 1:
        raise ShotmillError(f"replay takes one point, and this is {point.id.size}. Select one.")
    if not isinstance(point.source.item(), str):
        raise ShotmillError(
            "replay needs a point of a store. A CSV does not say how to draw shots."
        )
    model = model or _model_of(point)
    if point.model.item() not in (model.fingerprint, shots_fingerprint(model)):
        raise ShotmillError(
            f"this is not the model that the shots of {point.problem.item()} were drawn from. Pass "
            "that one as model=, made with the version of Stim that attrs['runs'] records."
        )
    settings = settings_from_json(point.settings.item())
    if shots is None and is_estimated(point).any():
        return _failing_sets(point.failing_faults.values, model, settings)
    failed = point.failed_shots.values
    indices = np.asarray(failed[failed >= 0] if shots is None else shots, np.int64)
    if indices.ndim != 1 or (indices < 0).any():
        raise ShotmillError(f"shots is {shots}, but must be a list of indices from 0 up")

    seed = int(point.seed.item())
    source: ShotSource = shot_source(model, seed)
    if point.model.item() != shots_fingerprint(model):
        # Stim drew this point's shots, and its heralds were decoded as ordinary detectors.
        source, model = CircuitSource.of(model, seed), replace(model, sampled_circuit=None)
    sample = source.sampler(CpuBackend())
    rows = np.empty(
        (len(indices), row_words(model.num_detectors, model.num_observables)), np.uint32
    )
    for row, index in enumerate(indices.tolist()):
        rows[row] = sample(index, 1)
    events, observables = split_row(rows, model.num_detectors)
    return Replay(
        indices,
        _faults(model, source, indices),
        bits.unpack(events, model.num_detectors),
        bits.unpack(observables, model.num_observables),
        model,
        settings,
    )


def _failing_sets(stored: NDArray[Any], model: Model, settings: Settings) -> Replay:
    sets = stored.reshape(-1, stored.shape[-1]).astype(np.int64)
    sets = sets[(sets >= 0).any(axis=1)]
    faults, (rows, places) = np.tile(model.likely, (len(sets), 1)), np.nonzero(sets >= 0)
    faults[rows, sets[rows, places]] ^= True
    events, flips = (parity(matrix, faults.T).T for matrix in (model.checks, model.observables))
    return Replay(np.full(len(sets), -1), faults, events, flips, model, settings)


def _model_of(point: xr.Dataset) -> Model:
    """The store's copy. A point that has none is built again from its problem."""
    if isinstance(file := point.model_file.item(), str):
        store, _, name = file.rpartition(f"/{MODELS}/")
        copy: Any = None
        with suppress(ShotmillError):  # The store may have gone, or be out of reach.
            copy = open_store(store) / MODELS / name
        if copy and copy.exists():
            return read_model(copy)
    return problem_from_json(point.source.item()).build()


def _faults(model: Model, source: ShotSource, shots: NDArray[np.int64]) -> NDArray[np.bool_] | None:
    if isinstance(source, CircuitSource):
        return None
    if isinstance(source, FaultTables):
        return _drawn(model, source, shots)
    faults, to_planes = _drawn(source.trials, source.tables, shots), source.trials.observables
    firsts = source.first_of(bits.pack(faults @ to_planes.T > 0))
    faults[:, np.diff(to_planes.indptr) > 0] = bits.unpack(firsts, to_planes.shape[0])[
        :, to_planes.indices
    ]
    return faults


def _drawn(model: Model, tables: FaultTables, shots: NDArray[np.int64]) -> NDArray[np.bool_]:
    faults, uncertain = np.tile(model.likely, (len(shots), 1)), np.flatnonzero(model.folded_priors)
    for row, shot in zip(faults, shots.tolist(), strict=True):
        np.logical_xor.at(row, uncertain[hit_faults(tables, shot)], True)
    return faults
