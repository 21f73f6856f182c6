"""From a model and settings to a decoder that is ready on a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, cast

from shotmill.decoding.answers import Extras, Stage
from shotmill.decoding.backend import Backend
from shotmill.decoding.chain import Chain, Step
from shotmill.decoding.graph import Graph
from shotmill.decoding.nesting import stages_of, steps_of, windows_of
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.settings import (
    HINT_LEGS,
    MAX_ITERATIONS,
    Bp,
    Ensemble,
    External,
    Lookup,
    Matching,
    Pairing,
    Parts,
    Precision,
    Relay,
    Settings,
    StageSettings,
    Table,
    Window,
)
from shotmill.decoding.stages.baseline import BaselineRecipe, FindCode, find_code
from shotmill.decoding.stages.ensemble import EnsembleStage
from shotmill.decoding.stages.late_lookup import LateLookupStage, lookup_stage
from shotmill.decoding.stages.matching import MatchingStage
from shotmill.decoding.stages.pairing import PairingStage
from shotmill.decoding.stages.parts import PartKind, PartsStage, kinds_of_parts
from shotmill.decoding.stages.propagation import Propagation, decoded_views
from shotmill.decoding.stages.table import TableStage
from shotmill.decoding.stages.window import WindowRecipes, WindowStage
from shotmill.decoding.views import OPPOSITE, View, Views, WindowFacts
from shotmill.decoding.windows import Windows
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

# The class that runs each kind of stage. An external decoder also needs the model's DEM.
_STAGES: dict[Any, Callable[[Any, Views, Backend, Extras], Stage]] = {
    Bp: Propagation,
    Ensemble: EnsembleStage,
    Table: TableStage,
    Lookup: lookup_stage,
    Pairing: PairingStage,
    Matching: MatchingStage,
}
_SEARCHES = Lookup | Ensemble  # They look for the lightest solution of the whole model.


@dataclass(frozen=True)
class Recipe:
    """All that a device needs to build a decoder. It pickles, and its precisions are resolved."""

    settings: Settings
    views: Views
    baselines: dict[External, BaselineRecipe] = field(default_factory=dict)
    parts: tuple[tuple[PartKind, Recipe], ...] = ()
    windows: dict[Window, WindowRecipes] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Model,
        settings: Settings,
        find: FindCode = find_code,
        window: WindowFacts | None = None,
    ) -> Recipe:
        bare = model.without_source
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
        if any(isinstance(stage, Bp) and stage.detectors != "all" for stage in stages_of(settings)):
            bare = model.without_source_in_same_bases
        views, steps = Views(bare, window), steps_of(settings)
        baselines = {s: BaselineRecipe.of(model, s, find) for s in steps if isinstance(s, External)}
        windows = {each: _window_recipes(views, each, find) for each in windows_of(settings)}
        return cls(settings, views, baselines, windows=windows)

    @property
    def model(self) -> Model:
        return self.views.model

    def all_baselines(self) -> list[BaselineRecipe]:
        """One for each external stage, in order, and for each kind of part or window with it."""
        own = [self.baselines[s] for s in steps_of(self.settings) if s in self.baselines]
        return own + [each for recipe in self.inner for each in recipe.all_baselines()]

    @property
    def inner(self) -> list[Recipe]:
        """The recipes of its kinds of part, and of its kinds of window."""
        windows = (recipe for each in self.windows.values() for recipe in each.recipes)
        return [*(recipe for _, recipe in self.parts), *windows]

    def build(self, backend: Backend, extras: Extras = Extras()) -> Chain:  # noqa: B008
        if isinstance(self.settings, Parts):
            stage = PartsStage(self.model, self.parts, backend, extras)
            return Chain([Step(stage, 0)], 1, self.views, backend)
        stages = steps_of(self.settings)
        steps = [self._step(each, backend, extras) for each in stages]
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

    def _step(self, settings: StageSettings, backend: Backend, extras: Extras) -> Step:
        stage: Stage
        if isinstance(settings, Window):
            own, rest = self.windows[settings], self._other_windows(settings, extras)
            stage = WindowStage(own, rest, self.views, backend, extras)
            return Step(stage, settings.min_confidence, windows=len(own.windows.places))
        if isinstance(settings, External):
            stage = self.baselines[settings].stage(self.views, backend, extras)
        else:
            kind = next(runner for kind, runner in _STAGES.items() if isinstance(settings, kind))
            stage = kind(settings, self.views, backend, extras)
        is_search = isinstance(settings, _SEARCHES)
        reads_back = _reads_back(settings) or isinstance(stage, LateLookupStage)
        return Step(stage, settings.min_confidence, is_search, reads_back=reads_back)

    def _other_windows(self, settings: Window, extras: Extras) -> WindowRecipes | None:
        """Those that complete the corrections in a basis that the answer does not need."""
        committed = tuple(self.windows[settings].windows.kinds[0].committed)
        if extras.corrections != "all" or committed != ("basis",):
            return None
        relay = Relay(detectors="basis", legs=HINT_LEGS, osd_order=0, precision="float32")
        rest = settings.model_copy(update={"decoder": relay})
        return _window_recipes(self.views, rest, find_code, ("other",))

    def _graphs(self) -> list[tuple[Graph, Bp]]:
        """Each graph that BP runs on, with the settings that it runs with."""
        found = []
        for stage in () if self.parts else steps_of(self.settings):
            if isinstance(stage, Ensemble):
                found += [(view, stage.decoder) for view in self.views.in_turn]
            elif isinstance(stage, Bp):
                correlated = stage.detectors == "correlated"
                found += [
                    (v, stage)
                    for v in (OPPOSITE if correlated else decoded_views(stage, self.views))
                ]
        own = [(self.views.graph(view), bp) for view, bp in found]
        return own + [each for recipe in self.inner for each in recipe._graphs()]


def _reads_back(settings: StageSettings) -> bool:
    """Of a stage that is asked for no extras. OSD must see which shots BP gave up on."""
    bp = settings.decoder if isinstance(settings, Ensemble) else settings
    if isinstance(bp, Bp):
        return bp.osd_order is not None
    return not isinstance(settings, Table | Lookup | Pairing)


def _window_recipes(
    views: Views,
    settings: Window,
    find: FindCode,
    committed: tuple[View, ...] = (),
) -> WindowRecipes:
    windows = Windows.of(views, settings, committed)
    if (most := len(windows.places) * settings.most_iterations) > MAX_ITERATIONS:
        raise ShotmillError(
            f"a shot's windows could take {most:,} iterations, and the limit is {MAX_ITERATIONS:,}"
        )
    looks_up = any(isinstance(stage, Lookup) for stage in stages_of(settings))
    decoder, distance = cast(Settings, settings.decoder), views.distance if looks_up else 0
    recipes = [
        Recipe.of(kind.model, decoder, find, WindowFacts(kind.classes, distance))
        for kind in windows.kinds
    ]
    return WindowRecipes(windows, recipes)
