"""Deciding which points later ones have replaced.

A point's *slot* is its labels apart from its seed and its precision: what a user asked for, by
name. Its *version* is a hash of what those names stood for at the time: the model, the decoder's
settings and code, and the revision of our algorithms. Points in one slot that have one version
differ only in their seed or precision, so they are current together or superseded together.

A problem whose model has changed is out of date with every decoder, so all of its old points are
superseded, whichever decoders the later run had.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from shotmill.decoding.description import identifying_fields
from shotmill.store.schema import LABELS

Columns = Mapping[str, Sequence[Any]]  # each label's values, a point each

_OUTSIDE_SLOT = ("seed", "precision", "superseded")
_INDEXED = [label.name for label in LABELS if label.indexed and label.name not in _OUTSIDE_SLOT]
SLOT_LABELS = (*_INDEXED, "metadata", "options")
PROBLEM_LABELS = (*_INDEXED[: _INDEXED.index("decoder")], "metadata")


def point_version(revision: int, fingerprints: Sequence[str], settings: Any) -> str:
    """`fingerprints` are those of the model and, for a baseline, of its DEM and its code."""
    stages = [
        {name: value for name, value in stage.items() if name != "precision"}
        for stage in identifying_fields(settings)
    ]
    facts = [revision, fingerprints, settings.kind, stages]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def slots(labels: Any, names: Sequence[str] = SLOT_LABELS) -> list[str]:
    """Each point's slot, as text, in which a missing number equals another.

    `labels` gives each label's values by its name, as `Columns` and a pandas table both do.
    """
    columns = {name: labels[name] for name in names}
    canonical = {text: _canonical(text) for text in set(columns["metadata"])}
    columns["metadata"] = [canonical[text] for text in columns["metadata"]]
    return [repr(row) for row in zip(*columns.values(), strict=True)]


def superseded_after(before: Columns, after: Columns, asked: Collection[int]) -> list[float]:
    """The `superseded` label, once a run has asked for the points in the rows `asked`."""
    asked = [row for row in asked if after["point_version"][row]]
    flags = [float(flag == 1) for flag in after["superseded"]]
    for row, is_wanted in _verdicts(before, after, asked, SLOT_LABELS, "point_version"):
        flags[row] = float(not is_wanted)
    for row, is_wanted in _verdicts(before, after, asked, PROBLEM_LABELS, "model"):
        flags[row] = flags[row] if is_wanted else 1.0
    return flags


def _verdicts(
    before: Columns, after: Columns, asked: list[int], names: Sequence[str], version: str
) -> Iterator[tuple[int, bool]]:
    """Rows that have a version which the run asks for (True), or which it replaces (False).

    Points share a slot if they agree on the labels `names`, and the label `version` tells them
    apart. If a run asks for a version that is new to its slot, or had been superseded, it replaces
    the versions that it does not ask for. Otherwise it has changed nothing, and has only left out
    a namesake, such as the second of two cascades that have no names.
    """
    was_current: defaultdict[str, set[str]] = defaultdict(set)
    for row, slot in enumerate(slots(before, names)):
        if before["superseded"][row] != 1:
            was_current[slot].add(before[version][row])
    wanted: defaultdict[str, set[str]] = defaultdict(set)
    places = slots(after, names)
    for row in asked:
        wanted[places[row]].add(after[version][row])
    for row, slot in enumerate(places):
        is_wanted = after[version][row] in wanted[slot]
        if is_wanted or not wanted[slot] <= was_current[slot]:
            yield row, is_wanted


def _canonical(metadata: Any) -> str:
    """The order in which a spec lists its labels does not matter."""
    given = metadata and isinstance(metadata, str)
    return json.dumps(json.loads(metadata), sort_keys=True) if given else ""
