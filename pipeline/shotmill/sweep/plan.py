"""Expanding a sweep into its points. Mistakes in it are found here, before anything is written."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from cachetools import LRUCache

from shotmill.decoding.description import (
    behaviour_marks,
    decoder_labels,
    hard_shot_work,
    settings_label,
    stage_packages,
    with_files_of,
)
from shotmill.decoding.heralded import decoded_model, settings_for
from shotmill.decoding.nesting import stages_of
from shotmill.decoding.precision import PRECISIONS, BackendName, with_precision
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.settings import Auto, External, Settings, settings_from_json
from shotmill.decoding.stages.baseline import find_code
from shotmill.decoding.suitability import check_decodable
from shotmill.distance.lone_faults import low_distance_warning
from shotmill.errors import ShotmillError, located
from shotmill.problems.model import Model
from shotmill.problems.problem import BicycleProblem, CssProblem, Problem
from shotmill.problems.sources import Bicycle
from shotmill.sampling.experiment import Job
from shotmill.sampling.rare.ladder import LEVELS
from shotmill.sampling.rare.refusals import check_model, check_repeatable
from shotmill.sampling.saved_model import encode_model
from shotmill.sampling.shots import shots_fingerprint
from shotmill.store import schema
from shotmill.store.superseding import point_version
from shotmill.store.sweeps import SAVED_MODEL, Contents
from shotmill.sweep.decoder_grid import grids_of, variants
from shotmill.sweep.identity import ALGORITHM_REVISION, RARE_REVISION, point_id
from shotmill.sweep.problems import first_few, list_problems
from shotmill.sweep.rare_totals import RARE_COUNTERS, RareTotals
from shotmill.sweep.spec import Sweep
from shotmill.sweep.totals import PointTotals, counter_names

_MODEL_CACHE_EDGES = 30_000_000
_NO_CURE = "No decoder can correct every single fault. `shotmill inspect --explain` says where."


@dataclass(frozen=True)
class Point:
    """One problem with one decoder. `settings` has its precisions resolved."""

    id: str
    problem: Problem
    settings: Settings
    labels: Mapping[str, Any]
    work: float  # the edge updates of a hard shot; infinite if that cannot be told
    variant: str = ""  # the decoder's place in a grid, such as "scale=0.7"

    @property
    def name(self) -> str:
        return f"{self.labels['problem']}, {self.labels['decoder']}{_in_brackets(self.variant)}"

    @property
    def counters(self) -> list[str]:
        own = counter_names(self.settings, self.labels["num_observables"])
        return own + RARE_COUNTERS if self.labels["estimator"] else own


class ModelCache(LRUCache[Problem, Model]):
    """Builds a problem's model when it is looked up."""

    def __init__(self) -> None:
        most = _MODEL_CACHE_EDGES
        super().__init__(most, lambda model: min(model.checks.nnz + 1000, most))

    def __missing__(self, problem: Problem) -> Model:
        self[problem] = model = problem.build()
        return model


class Plan:
    """A sweep's points, as they are to be decoded on `backend` and added to `stored`.

    `notes` has what the user should be told of the problems, though they can be run.
    """

    def __init__(
        self, sweep: Sweep, backend: BackendName, stored: Contents, models: ModelCache | None = None
    ) -> None:
        self.sweep, self.backend, self._stored = sweep, backend, stored
        self._is_rare = sweep.estimator == "rare"
        self._totals_kind = RareTotals if self._is_rare else PointTotals
        self._requests = {request: row for row, request in enumerate(stored.labels["request"])}
        self._models = ModelCache() if models is None else models
        self._find_code, self._encode_model = cache(find_code), lru_cache(1)(encode_model)
        decoders = [
            (index, *each)
            for index, grid in enumerate(grids_of(sweep.decoders))
            for each in zip(grid, variants(grid), strict=True)
        ]
        for index, settings, _ in decoders:
            with located(f"decoders[{index}].precision"):
                if not isinstance(settings, Auto):
                    with_precision(settings, backend)

        points: dict[str, Point] = {}
        skipped: list[str] = []
        warnings: list[str] = []
        first_with_model: dict[tuple[str, str], Problem] = {}
        for problem, field in list_problems(sweep, skipped.append).items():
            with located(field):
                model = self._checked_model(problem)
            first = first_with_model.setdefault((field, model.fingerprint), problem)
            if _are_two_candidates(first, problem):
                skipped.append(f"Skipped {problem.name}: it has the same model as {first.name}.")
                continue
            if warning := low_distance_warning(model):
                warnings.append(f"Warning: {problem.name} {warning}. {_NO_CURE}")
            for index, settings, variant in decoders:
                with located(f"decoders[{index}]{_in_brackets(variant)}, on {problem.name}"):
                    point = replace(self._point(problem, model, settings), variant=variant)
                    if (twin := points.setdefault(point.id, point)) is not point:
                        raise ShotmillError(
                            f"has the same model and settings as ({twin.name}), so it would "
                            "count the same shots again. Remove one of them."
                        )
        self.points = list(points.values())
        self.notes = first_few(skipped, "candidates were skipped")
        self.notes += first_few(warnings, "problems have a distance of at most 2")

    @cached_property
    def newly_superseded(self) -> int:
        """How many older points of the store these points supersede."""
        return self._stored.count_replaced_by([point.labels for point in self.points])

    def job(self, point: Point) -> Job:
        """What a worker needs to decode the point."""
        model = self._models[point.problem]
        if shots_fingerprint(model) != point.labels["model"]:
            raise ShotmillError(f"{point.problem.name} changed during the run. Run it again.")
        return Job.of(model, point.settings, self.sweep.seed, self._find_code)

    def totals(self, point: Point, stored: Contents) -> PointTotals:
        counts = stored.counts_of(point.id)
        stop = self.sweep.stop.after(counts.get(schema.MICROSECONDS.name, 0) / 1e6)
        return self._totals_kind(stop, point.settings, point.labels["num_observables"], counts)

    def _checked_model(self, problem: Problem) -> Model:
        model, stop = self._models[problem], self.sweep.stop
        if not model.num_observables:
            raise ShotmillError(
                f"{problem.name} has no observables, so no shot could be an error. Add one."
            )
        if (
            not model.observables.nnz
            and stop.errors_wanted
            and not (stop.max_shots or stop.max_seconds)
        ):
            raise ShotmillError(
                f"no fault of {problem.name} flips an observable, so "
                f"{'max_errors' if stop.max_errors else 'relative_error'} would never be reached. "
                "Add noise, or set stop.max_shots."
            )
        if self._is_rare:
            check_model(model, problem.name)
        return model

    def _point(self, problem: Problem, model: Model, given: Auto | Settings) -> Point:
        asked = settings_for(model, given)
        fingerprints = [shots_fingerprint(model), *behaviour_marks(asked, model)]
        fingerprints += [f"rare {RARE_REVISION}"] if self._is_rare else []
        packages = stage_packages(asked)
        if any(isinstance(stage, External) for stage in stages_of(asked)):
            for baseline in Recipe.of(model, asked, self._find_code).all_baselines():
                if self.backend == "cpu" or not baseline.is_on_device:  # Only workers have a GPU.
                    baseline.compile()
                fingerprints += [baseline.fingerprint, baseline.code.fingerprint]
                packages |= baseline.code.versions
                if self._is_rare:
                    check_repeatable(baseline)
        check_decodable(asked, decoded_model(model, asked))
        request = point_id(fingerprints, asked, self.sweep.seed)
        settings = self._stored_settings(request, model) or with_precision(asked, self.backend)
        settings = with_files_of(asked, settings).model_copy(update={"name": asked.name})
        identity = point_id(fingerprints, settings, self.sweep.seed)
        labels = {
            **problem.labels(),
            **decoder_labels(settings, self._resolved(given) if isinstance(given, Auto) else None),
            "seed": self.sweep.seed,
            "estimator": "rare" if self._is_rare else None,
            "id": identity,
            "request": request if request != identity else None,
            "model": shots_fingerprint(model),
            "settings": settings_label(settings),
            "source": problem.model_dump_json(),
            "num_observables": model.num_observables,
            "point_version": point_version(ALGORITHM_REVISION, fingerprints, settings),
            "decoder_packages": json.dumps(packages, sort_keys=True) if packages else None,
            SAVED_MODEL: self._encode_model(model),
        }
        return Point(identity, problem, settings, labels, hard_shot_work(settings, model))

    def _resolved(self, auto: Auto) -> Auto:
        """A default that needs no BP is labelled with the precision that its neighbours have."""
        usual = PRECISIONS[self.backend][0]
        return auto.model_copy(update={"precision": usual}) if auto.precision == "auto" else auto

    def _stored_settings(self, request: str, model: Model) -> Settings | None:
        """The settings that a stored point began with, so that "auto" keeps its first precision."""
        if request not in self._requests:
            return None
        row, labels = self._requests[request], self._stored.labels
        settings = settings_from_json(labels["settings"][row])
        counts = self._stored.counts_of(labels["id"][row])
        if not (counts["shots"] or counts.get(LEVELS.name)):
            return None
        try:
            return with_precision(settings, self.backend)
        except ShotmillError as error:
            if self._totals_kind(self.sweep.stop, settings, model.num_observables, counts).finished:
                return settings
            raise ShotmillError(
                f"{self._stored.path} has begun this point in another precision, and {error} "
                "That starts a new point."
            ) from None


def _in_brackets(text: str) -> str:
    return text and f" ({text})"


def _are_two_candidates(first: Problem, second: Problem) -> bool:
    """A search may spell one code in two ways, and a grid has no way to leave one out."""
    match first, second:
        case BicycleProblem(), BicycleProblem():
            return any(getattr(first, key) != getattr(second, key) for key in Bicycle.own_keys)
        case CssProblem(), CssProblem():
            return first.stem != second.stem
    return False
