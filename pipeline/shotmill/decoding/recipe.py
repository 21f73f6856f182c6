"""From a model and settings to a decoder that is ready on a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, cast

import numpy as np

from shotmill.decoding.answers import Extras, Stage
from shotmill.decoding.backend import Backend
from shotmill.decoding.chain import Chain, Step
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.settings import (
    Bp,
    Ensemble,
    Lookup,
    Matching,
    Pairing,
    Parts,
    Precision,
    Settings,
    Sinter,
    StageSettings,
    Table,
    stages_of,
)
from shotmill.decoding.stages.baseline import BaselineRecipe
from shotmill.decoding.stages.baseline_code import BaselineCode, find_code
from shotmill.decoding.stages.ensemble import EnsembleStage
from shotmill.decoding.stages.lookup import LookupStage
from shotmill.decoding.stages.matching import MatchingStage
from shotmill.decoding.stages.pairing import PairingStage
from shotmill.decoding.stages.parts import PartKind, PartsStage, kinds_of_parts
from shotmill.decoding.stages.propagation import Propagation, decoded_views
from shotmill.decoding.stages.table import TableStage
from shotmill.decoding.views import OPPOSITE, Views
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

# The class that runs each kind of stage. A sinter decoder also needs the model's DEM.
_STAGES: dict[Any, Callable[[Any, Views, Backend, Extras], Stage]] = {
    Bp: Propagation,
    Ensemble: EnsembleStage,
    Table: TableStage,
    Lookup: LookupStage,
    Pairing: PairingStage,
    Matching: MatchingStage,
}
_SEARCHES = Lookup | Ensemble  # They look for the lightest solution of the whole model.


@dataclass(frozen=True)
class Recipe:
    """All that a device needs to build a decoder. It pickles, and its precisions are resolved."""

    settings: Settings
    views: Views
    baselines: dict[Sinter, BaselineRecipe] = field(default_factory=dict)
    parts: tuple[tuple[PartKind, Recipe], ...] = ()

    @classmethod
    def of(
        cls, model: Model, settings: Settings, find: Callable[[Sinter], BaselineCode] = find_code
    ) -> Recipe:
        bare = replace(model, circuit=None, dem=None, sampled_circuit=None)
        if isinstance(settings, Parts):
            kinds, given = kinds_of_parts(Views(bare).model), settings.decoders
            if len(given) not in (1, len(kinds)):
                raise ShotmillError(
                    f"decoders has {len(given)} entries, but this model has {len(kinds)} kinds of "
                    "independent part. Give one for each, or one for all."
                )
            recipes = (
                cls.of(kind.model, given[i % len(given)], find) for i, kind in enumerate(kinds)
            )
            return cls(settings, Views(bare), parts=tuple(zip(kinds, recipes, strict=True)))
        stages = stages_of(settings)
        if any(isinstance(stage, Bp) and stage.detectors != "all" for stage in stages):
            bare = replace(bare, given_basis=np.flatnonzero(~model.other_basis))
        baselines = {
            s: BaselineRecipe.of(model, s, find(s)) for s in stages if isinstance(s, Sinter)
        }
        return cls(settings, Views(bare), baselines)

    @property
    def model(self) -> Model:
        return self.views.model

    def all_baselines(self) -> list[BaselineRecipe]:
        """One for each sinter stage, in order, and for each kind of part that has that stage."""
        if self.parts:
            return [each for _, recipe in self.parts for each in recipe.all_baselines()]
        return [self.baselines[s] for s in stages_of(self.settings) if isinstance(s, Sinter)]

    def build(self, backend: Backend, extras: Extras = Extras()) -> Chain:  # noqa: B008
        if isinstance(self.settings, Parts):
            stage = PartsStage(self.model, self.parts, backend, extras)
            return Chain([Step(stage, 0)], 1, self.views, backend)
        stages = stages_of(self.settings)
        steps = [
            Step(self._stage(s, backend, extras), s.min_confidence, isinstance(s, _SEARCHES))
            for s in stages
        ]
        # A lookup may settle few shots, so the stage after it must not wait for a large batch.
        early = len(list(takewhile(lambda each: isinstance(each, Lookup), stages[:-1]))) + 1
        return Chain(steps, early, self.views, backend)

    def choose_shapes(self, backend: Backend) -> bool:
        """Time the launch shapes of every graph. Returns whether a new chain would differ."""
        changed = [
            backend.choose_shape(graph, Schedule.of(bp), cast(Precision, bp.precision))
            for graph, bp in self._graphs()
        ]
        return any(changed)

    def _stage(self, settings: StageSettings, backend: Backend, extras: Extras) -> Stage:
        if isinstance(settings, Sinter):
            return self.baselines[settings].stage(self.views, backend, extras)
        kind = next(runner for kind, runner in _STAGES.items() if isinstance(settings, kind))
        return kind(settings, self.views, backend, extras)

    def _graphs(self) -> list[tuple[Graph, Bp]]:
        """Each graph that BP runs on, with the settings that it runs with."""
        if self.parts:
            return [each for _, recipe in self.parts for each in recipe._graphs()]
        found = []
        for stage in stages_of(self.settings):
            if isinstance(stage, Ensemble):
                found += [(view, stage.decoder) for view in self.views.in_turn]
            elif isinstance(stage, Bp):
                correlated = stage.detectors == "correlated"
                found += [
                    (v, stage)
                    for v in (OPPOSITE if correlated else decoded_views(stage, self.views))
                ]
        return [(self.views.graph(view), bp) for view, bp in found]
