"""Everything that is known about the stores of earlier releases.

Format 1, which releases up to 0.2.1 wrote, has no checksums, leaves out empty chunks, and lacks
some labels. `read_snapshot` brings such a store up to date in memory, so a reader
alters nothing. A writer then saves it in the way that it saves any change. Format 2 names its
chunks `c.0` where format 1 has `c/0`, so the old files stay valid until the root is replaced.

A study's store in format 1 has no checksums either, and does not list its own folders.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from shotmill.decoding.description import decoder_labels
from shotmill.decoding.settings import Auto, settings_from_json
from shotmill.problems.noise_models import added_noise_name
from shotmill.problems.problem import problem_from_json
from shotmill.store import arrays, schema
from shotmill.store.paths import Readable, matching
from shotmill.store.snapshot import COUNTER, COUNTS, Chunk, Damage, Snapshot
from shotmill.store.storage import (
    METADATA_FILE,
    DamagedStoreError,
    Metadata,
    arrays_of,
    damaged,
    group_metadata,
    has_checksums,
    read_metadata,
)
from shotmill.store.superseding import PROBLEM_LABELS, point_version, slots

_REVISION = 1  # of the algorithms, in every release that wrote format 1
_LABELS = {label.name: label for label in schema.LABELS}
_NEVER_EMPTY = ("id", "model", "settings", "source", "problem", "decoder", "kind", COUNTER)
_EMPTIED = ("failed", "metadata")  # Zarr deleted their chunks when a run cleared them.
_IRREPLACEABLE = ("id", "model", "settings", "source", "seed", "kind", COUNTS, COUNTER)
_ZARR_DRAFT = re.compile(r"(zarr|\d+)\.[0-9a-f]{32}\.partial")


def read_snapshot(path: Readable, root: Metadata) -> Snapshot:
    """Read a store of any format, with every label that today's schema has."""
    if has_checksums(root):
        snapshot = Snapshot(path, root)
        _add_labels(snapshot, [name for name in _LABELS if name not in snapshot.values])
        return snapshot
    try:
        snapshot = Snapshot(path, _old_arrays_only(root))
        _find_damage(snapshot)
        _upgrade(snapshot)
    except (KeyError, TypeError, IndexError, AttributeError):
        raise damaged(path / METADATA_FILE, "is corrupt") from None
    return snapshot


def root_from_arrays(path: Readable) -> Metadata:
    """A root to stand in for a damaged one that has no backup. It has no record of the runs."""
    listing = {}
    for folder in matching(path, "[!.]*"):
        with suppress(DamagedStoreError):
            if (array := read_metadata(folder / METADATA_FILE))["node_type"] == "array":
                listing[folder.name] = array
    if not {COUNTS, COUNTER, "id"} <= listing.keys():
        raise damaged(path / METADATA_FILE, "is unreadable, and too little is left to rebuild it")
    root = group_metadata({"runs": []}, listing)
    if not arrays.is_checked(listing[COUNTS]):
        root["attributes"][schema.FORMAT_KEY] = 1
    return root


def recover_labels(snapshot: Snapshot, damage: Damage) -> bool:
    """Format 1 has no backup, but most labels follow from a point's problem and settings."""
    name, values = damage.array or "", snapshot.values
    if has_checksums(snapshot.root) or name in _IRREPLACEABLE:
        return False
    if name == "num_observables":  # Only the model knows it. The next run fills it in.
        values[name][damage.rows] = np.nan
        return True
    for row in range(len(values["id"]))[damage.rows]:
        known = _decoder_labels(values["settings"][row], values["kind"][row])
        with suppress(ValueError):
            known = known | problem_from_json(values["source"][row]).labels()
        values[name][row] = _LABELS[name].stored(known.get(name))
    _mark_superseded(snapshot)
    return True


def remove_old_drafts(path: Path, names: list[str]) -> None:
    """Delete the drafts that Zarr left in a store's root and arrays, when format 1 was written."""
    nested = (file for name in names for file in (path / name).rglob("*.partial"))
    for file in (*path.glob("*.partial"), *nested):
        if _ZARR_DRAFT.fullmatch(file.name):
            file.unlink()


def upgraded_study_attributes(path: Readable, attributes: dict[str, Any]) -> dict[str, Any]:
    """The root attributes of a study's store or history, as they would be written today."""
    if attributes[schema.FORMAT_KEY] != 1:
        return attributes
    numbers = [int(each.name[-5:]) for each in matching(path, "curve-" + "[0-9]" * 5)]
    return attributes | {
        "curves": max(numbers, default=-1) + 1,  # so that a gap in the numbers is noticed
        "earlier_runs": [each.name for each in matching(path, "run-*Z")],
        "finished": "findings" in attributes,
    }


def _old_arrays_only(root: Metadata) -> Metadata:
    """An old release that resumes a half-migrated store lists the migration's arrays too."""
    old = {
        name: array
        for name, array in arrays_of(root).items()
        if array["node_type"] != "group" and not arrays.is_checked(array)
    }
    return root | {"consolidated_metadata": {"metadata": old}}


def _find_damage(snapshot: Snapshot) -> None:
    """Without checksums, damage shows only where one part of the store contradicts another."""
    root_file = snapshot.path / METADATA_FILE
    for name, array in arrays_of(snapshot.root).items():
        dimension = COUNTER if name == COUNTER else "id"
        if array["shape"][0] != len(snapshot.values[dimension]):
            raise damaged(root_file, "gives its arrays different lengths")
        with suppress(DamagedStoreError):  # The snapshot has noted it.
            own = read_metadata(file := snapshot.path / name / METADATA_FILE)
            if any(own.get(key) != array[key] for key in ("chunk_grid", "chunk_key_encoding")):
                snapshot.damage.append(Damage(damaged(file, f"disagrees with {root_file}")))
    if snapshot.values[COUNTS].shape[1] != len(snapshot.values[COUNTER]):
        raise damaged(root_file, "gives its arrays different lengths")

    for chunk in snapshot.absent:
        if _was_written(snapshot, chunk):
            snapshot.report(chunk, "is missing")
    for name, is_valid in (
        ("id", re.compile("[0-9a-f]{64}").fullmatch),
        ("model", re.compile("[0-9a-f]{64}").fullmatch),
        (COUNTER, re.compile(r"[a-z_]+(\[\d+])?").fullmatch),
        ("settings", _settings),
        ("source", _fields),
        ("metadata", lambda text: not text or _fields(text)),
    ):
        for chunk in snapshot.chunks(name) if name in snapshot.values else ():
            if not all(map(is_valid, set(snapshot.values[name][chunk.rows]))):
                snapshot.report(chunk, "is corrupt")
                snapshot.values[name][chunk.rows] = ""
    if not any(each.array == COUNTER for each in snapshot.damage):
        possible = _possible_counts(snapshot)
        for chunk in snapshot.chunks(COUNTS):
            if not possible[chunk.rows].all():
                snapshot.report(chunk, "holds counts that contradict each other")


def _was_written(snapshot: Snapshot, chunk: Chunk) -> bool:
    """Whether an absent chunk once existed. Zarr made a chunk's folder only to write into it."""
    name, folder, runs = chunk.array, chunk.file.parent, snapshot.root["attributes"]["runs"]
    if name in _EMPTIED:
        return False
    if name in _NEVER_EMPTY or (folder.is_dir() and not any(folder.iterdir())):
        return True
    if name == COUNTS:
        decoded = any(run["devices"] for run in runs)
        return decoded and not (snapshot.path / COUNTS / "c").exists()
    if name == "seed":
        return bool(runs) and all(run["spec"]["seed"] for run in runs)
    return any(_fields(source).get(name) for source in set(snapshot.values["source"][chunk.rows]))


def _possible_counts(snapshot: Snapshot) -> Any:
    """For each point, whether its counters agree in the ways that they always do."""
    counts, names = snapshot.values[COUNTS], snapshot.values[COUNTER]

    def columns(prefix: str) -> Any:
        return counts[:, [name.startswith(prefix) for name in names]]

    kept = columns("shots").sum(axis=1) - columns("discards").sum(axis=1)
    errors, wrong = columns("errors").sum(axis=1), columns("observable_errors[")
    # A baseline that discarded shots was miscounted, which is no fault of the file.
    return (snapshot.values["kind"] == "sinter") | (
        (counts >= 0).all(axis=1)
        & (columns("stage_shots[0]").sum(axis=1) == kept)
        & (columns("iteration_histogram[").sum(axis=1) == kept)
        & (columns("unconverged").sum(axis=1) <= kept)
        & (wrong.max(axis=1, initial=0) <= errors)
        & (errors <= np.minimum(kept, wrong.sum(axis=1)))
    )


def _upgrade(snapshot: Snapshot) -> None:
    values, runs = snapshot.values, snapshot.root["attributes"]["runs"]
    # Relay had no label for `min_solutions` at its default, and none for `scale`.
    missing = [name for name in _LABELS if name not in values]
    _add_labels(snapshot, [*missing, "min_solutions", "scale"])
    for row, (text, source) in enumerate(zip(values["settings"], values["source"], strict=True)):
        _upgrade_problem(values, row, _fields(source))
        if settings := _settings(text):
            values["settings"][row] = settings.model_dump_json()
            values["point_version"][row] = point_version(
                _REVISION, [values["model"][row]], settings
            )
    values["last_changed"][:] = runs[-1]["started"] if runs else ""
    _mark_superseded(snapshot)


def _upgrade_problem(values: dict[str, Any], row: int, fields: dict[str, Any]) -> None:
    if "name" in fields:  # what release 0.1.0 called a file's stem
        fields["stem"] = fields.pop("name")
        values["source"][row] = json.dumps(fields)
    if "path" in fields and fields.get("noise") == "uniform":  # It shared the built-in's name.
        values["noise"][row] = fields["noise"] = name = added_noise_name("uniform")
        values["source"][row] = json.dumps(fields)
        values["problem"][row] = re.sub(r" uniform(?= p=\S+)", f" {name}", values["problem"][row])


def _mark_superseded(snapshot: Snapshot) -> None:
    """Format 1 does not say which run asked for a point, so the last one added to a slot wins.

    Points are kept apart if one run could have asked for both: if they are postselected
    differently, or if they have a name that a spec gave to several decoders.
    """
    labels = {name: values.tolist() for name, values in snapshot.values.items() if name != COUNTS}
    shared = {name for run in snapshot.root["attributes"]["runs"] for name in _shared_names(run)}
    postselection = [str(_fields(source).get("postselect")) for source in labels["source"]]
    decoders = zip(labels["decoder"], labels["settings"], strict=True)
    namesakes = [settings if name in shared else "" for name, settings in decoders]
    flags = np.zeros(len(namesakes), np.bool_)
    for version, parts in (
        ("point_version", (slots(labels), postselection, namesakes)),
        ("model", (slots(labels, PROBLEM_LABELS), postselection)),
    ):
        groups = list(zip(*parts, strict=True))
        latest = dict(zip(groups, labels[version], strict=True))
        flags |= snapshot.values[version] != np.array([latest[each] for each in groups], object)
    snapshot.values["superseded"][:] = flags


def _shared_names(run: dict[str, Any]) -> Iterator[str]:
    decoders = run["spec"]["decoders"]
    names = Counter(each["name"] or each.get("decoder", each["kind"]) for each in decoders)
    return (name for name, count in names.items() if count > 1)


def _add_labels(snapshot: Snapshot, names: list[str]) -> None:
    """A label that is newer than the store is blank, unless the decoder's settings give it."""
    values = snapshot.values
    for name in names:
        label = _LABELS[name]
        known = map(_decoder_labels, values["settings"], values["kind"])
        column = [label.stored(each.get(name)) for each in known]
        values[name] = np.array(column, object if label.dtype is str else label.dtype)


@cache
def _decoder_labels(text: str, kind: str) -> dict[str, Any]:
    settings = _settings(text)
    return decoder_labels(settings, Auto() if kind == "auto" else None) if settings else {}


@cache
def _settings(text: str) -> Any:
    """The settings in a point's JSON, or None if it is damaged."""
    with suppress(ValueError):
        return settings_from_json(text)
    return None


def _fields(text: str) -> dict[str, Any]:
    """The object in a point's JSON, which is empty if that is damaged."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(text))
    return {}
