"""Stores whose counts are made up, so that the right answers are known."""

from shotmill import load
from shotmill.store.schema import LABELS
from shotmill.store.sweeps import writing

_LABEL_NAMES = {label.name for label in LABELS}


def planted(path, points):
    """Each point is a dict of labels and counters."""
    defaults = {"problem": "made up", "decoder": "relay", "model": "m", "shots": 0, "errors": 0}
    points = [{"id": f"{path.name}-{i}", **defaults, **point} for i, point in enumerate(points)]
    counts = {p["id"]: {k: v for k, v in p.items() if k not in _LABEL_NAMES} for p in points}
    with writing(path) as store:
        store.declare(points, [name for each in counts.values() for name in each])
        store.commit(counts)
    return load(path)


def memory(code, distance, p, errors, shots, **others):
    sizes = {"distance": distance, "rounds": distance, "num_observables": 1}
    counts = {"errors": errors, "shots": shots}
    return (
        {"problem": f"{code} p={p}", "code": code, "p": p, "basis": "Z"} | sizes | counts | others
    )
