"""Deciding which points later ones have replaced.

A point's *slot* is its labels apart from its seed and its precision: what a user asked for, by
name. Its *version* is a hash of what those names stood for at the time: the model, the decoder's
settings and code, and the revision of our algorithms. Points in one slot that have one version
differ only in their seed or precision, so they are current together or superseded together.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from shotmill.decoding.description import identifying_fields
from shotmill.store.schema import LABELS

Columns = Mapping[str, Sequence[Any]]  # each label's values, a point each

_OUTSIDE_SLOT = ("seed", "precision", "superseded")
SLOT_LABELS = [
    *(label.name for label in LABELS if label.indexed and label.name not in _OUTSIDE_SLOT),
    "metadata",
]


def point_version(revision: int, fingerprints: Sequence[str], settings: Any) -> str:
    """`fingerprints` are those of the model and, for a baseline, of its DEM and its code."""
    stages = [
        {name: value for name, value in stage.items() if name != "precision"}
        for stage in identifying_fields(settings)
    ]
    facts = [revision, fingerprints, settings.kind, stages]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def slots(labels: Any) -> list[str]:
    """Each point's slot, as text, in which a missing number equals another.

    `labels` gives each label's values by its name, as `Columns` and a pandas table both do.
    """
    columns = {name: labels[name] for name in SLOT_LABELS}
    canonical = {text: _canonical(text) for text in set(columns["metadata"])}
    columns["metadata"] = [canonical[text] for text in columns["metadata"]]
    return [repr(row) for row in zip(*columns.values(), strict=True)]


def superseded_after(before: Columns, after: Columns, asked: Collection[int]) -> list[float]:
    """The `superseded` label, once a run has asked for the points in the rows `asked`.

    The versions that the run asks for are current. If any of them is new to its slot, or had been
    superseded, they replace the slot's other versions. Otherwise the run has changed nothing, and
    has only left out a namesake, such as the second of two cascades that have no names.
    """
    was_current: defaultdict[str, set[str]] = defaultdict(set)
    for row, slot in enumerate(slots(before)):
        if before["superseded"][row] != 1:
            was_current[slot].add(before["point_version"][row])
    wanted: defaultdict[str, set[str]] = defaultdict(set)
    places, versions = slots(after), after["point_version"]
    for row in asked:
        if versions[row]:
            wanted[places[row]].add(versions[row])

    flags = [float(flag == 1) for flag in after["superseded"]]
    for row, slot in enumerate(places):
        if versions[row] in wanted[slot]:
            flags[row] = 0.0
        elif not wanted[slot] <= was_current[slot]:
            flags[row] = 1.0
    return flags


def _canonical(metadata: Any) -> str:
    """The order in which a spec lists its labels does not matter."""
    given = metadata and isinstance(metadata, str)
    return json.dumps(json.loads(metadata), sort_keys=True) if given else ""
