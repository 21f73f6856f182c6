"""`find_distance`: a search for the fewest faults that flip an observable and fire no detector."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from shotmill.decoding.devices import BackendChoice, choose_backend
from shotmill.distance.lone_faults import Indices, unseen_faults
from shotmill.distance.regions import regions_of
from shotmill.distance.symmetric import SymmetricSearch
from shotmill.distance.walk import Walk
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

_CERTAIN = 3  # Lighter errors are looked for exhaustively, so a bound this low is the distance.
_LEADERS_SHARE = 3  # A region with the lightest error so far gets so many times as long.
_SYMMETRY_AFTER = 0.5  # seconds. A search that is over sooner has no need to compile another.


@dataclass(frozen=True)
class DistanceBound:
    """An upper bound on a model's distance, with its proof.

    Attributes:
        faults: int64, sorted. Columns of the model that together flip an observable and fire no
            detector. It is empty if no such set was found.

    Example:
        >>> model = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, observables=[[1, 0, 0]])
        >>> found = find_distance(model)
        >>> found.weight, found.faults.tolist(), found.is_exact
        (3, [0, 1, 2], True)
    """

    faults: Indices

    @property
    def weight(self) -> int | None:
        """How many faults there are. The distance is at most this. It is None if none was found."""
        return len(self.faults) or None

    @property
    def is_exact(self) -> bool:
        """Whether no lighter error can exist. That is known only for a weight of up to 3."""
        return 0 < len(self.faults) <= _CERTAIN


def find_distance(
    model: Model,
    *,
    seconds: float = 10,
    target: int | None = None,
    seed: int = 0,
    backend: BackendChoice = "auto",
    threads: int | None = None,
) -> DistanceBound:
    """Search for the fewest faults that flip an observable and fire no detector.

    Every fault that is possible counts as one, however likely it is. The result is an upper bound:
    a longer search, or a faster device, may find a lower one.

    Args:
        model: What to search.
        seconds: How long to search, not counting the time to compile. With 0, only errors of one
            or two faults are looked for.
        target: Stop as soon as the bound is this low.
        seed: Another seed tries other sets of faults.
        backend: "gpu", "cpu", or "auto" for the GPU if there is one.
        threads: How many cores the CPU backend uses. The default is all.

    Example:
        >>> import shotmill
        >>> model = shotmill.Model.from_circuit(shotmill.memory_circuit("bb72", 0.001))
        >>> found = shotmill.find_distance(model, target=6)
        >>> found.weight, (model.checks[:, found.faults].sum(axis=1) % 2).any().item()
        (6, False)
    """
    _check_arguments(model, seconds, target, seed)
    backend = choose_backend(backend)
    lightest = unseen_faults(model, model.priors > 0)
    if len(lightest) or not seconds:
        return DistanceBound(lightest)

    rng, regions = np.random.default_rng(seed), regions_of(model)
    enough = max(target or 0, _CERTAIN)
    walks: list[Walk | SymmetricSearch] = []
    smallest = regions[:1]

    def turn(walk: Walk | SymmetricSearch) -> float:
        leads = isinstance(walk, Walk) and len(walk.lightest) == len(lightest)
        return walk.seconds / (_LEADERS_SHARE if leads else 1)

    while regions or walks:
        spent = sum(walk.seconds for walk in walks)
        if spent >= seconds or 0 < len(lightest) <= enough:
            break
        # The larger regions join one at a time, and all have joined by half time.
        if regions and spent >= seconds / 2 * len(walks) / (len(walks) + len(regions)):
            walks.append(Walk(model, regions.pop(0), rng, backend, threads))
        if smallest and spent > _SYMMETRY_AFTER:
            symmetric = SymmetricSearch(model, smallest.pop(), lightest, rng)
            walks += [symmetric] * symmetric.is_of_use
        (walk := min(walks, key=turn)).step()
        if len(walk.lightest) and not 0 < len(lightest) <= len(walk.lightest):
            lightest = walk.lightest
    return DistanceBound(lightest)


def check_seconds(seconds: object) -> None:
    if not (isinstance(seconds, Real) and 0 <= float(seconds) < np.inf):
        raise ShotmillError(f"seconds is {seconds!r}, but must be a finite number from 0 up")


def _check_arguments(model: object, seconds: object, target: object, seed: object) -> None:
    if not isinstance(model, Model):
        raise ShotmillError(f"model is a {type(model).__name__}. Make a Model of it first.")
    if not model.num_observables:
        raise ShotmillError("the model has no observables, so it has no distance. Add one.")
    check_seconds(seconds)
    for name, value in (("target", 0 if target is None else target), ("seed", seed)):
        if not (isinstance(value, Integral) and int(value) >= 0):
            raise ShotmillError(f"{name} is {value!r}, but must be a whole number from 0 up")
