"""Copying what is sound in a damaged store to a new one."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from shotmill.errors import ShotmillError
from shotmill.formats.atomic import atomic_folder
from shotmill.formats.text_files import FilePath
from shotmill.store import arrays, migration, storage
from shotmill.store.locations import Source, open_store
from shotmill.store.paths import Readable
from shotmill.store.snapshot import BACKUP, COUNTER, COUNTS, Damage, Snapshot, read_model_file
from shotmill.store.storage import DamagedStoreError
from shotmill.store.sweeps import holds_study, resembles_sweep, writing


@dataclass(frozen=True)
class Repair:
    """What `repair` found, kept and lost.

    Attributes:
        damage: For each damaged file, its path and what is wrong with it.
        kept: How many points the new store has.
        lost: The problem, decoder and seed of each point that it lacks.
        without_model: How many of its points have lost their saved circuit or model.
        lost_runs: Whether the record of the runs was lost.
    """

    damage: list[str]
    kept: int
    lost: list[str]
    without_model: int
    lost_runs: bool


def repair(path: Source, out: FilePath) -> Repair:
    """Copy the undamaged points of a sweep's store to a new store. The old one is only read.

    Running the sweep into the new store then decodes the lost points again, with the same counts.

    Args:
        path: The damaged store, wherever `load` can read it.
        out: Where to make the new one. Nothing may be there yet.

    Example:
        >>> import pathlib
        >>> from shotmill.store.repair import repair
        >>> from shotmill.store.sweeps import writing
        >>> with writing("old.zarr") as store:  # as a sweep does
        ...     store.declare([{"id": "a", "p": 0.001}], ["shots"])
        >>> pathlib.Path("old.zarr/p/c.0").unlink()
        >>> found = repair("old.zarr", "new.zarr")
        >>> found.damage, found.kept, found.lost
        (['old.zarr/p/c.0 is missing'], 1, [])
    """
    path = open_store(path)
    out = storage.new_folder_outside(path, out)
    backup: dict[str, Any] = {"values": {}}
    with suppress(DamagedStoreError):
        backup = json.loads(storage.read_compressed(path / BACKUP))
    snapshot, lost_runs = _read_any_root(path, backup)
    sound = _restore(snapshot, backup["values"] if _is_backup_of(snapshot, backup) else {})

    values = snapshot.values
    labels = {k: v[sound].tolist() for k, v in values.items() if k not in (COUNTS, COUNTER)}
    models = {}
    for name in set(labels["model_file"]) - {""}:
        with suppress(DamagedStoreError):
            models[name] = read_model_file(path, name)
    without_model = sum(name != "" and name not in models for name in labels["model_file"])
    labels["model_file"] = [name if name in models else "" for name in labels["model_file"]]
    if not sound.any() and len(sound):
        raise ShotmillError(
            f"no point of {path} can be kept, because {snapshot.damage[0].error}. Restore it from "
            "a copy, or run the sweep into a new store."
        )
    with atomic_folder(out) as draft, writing(draft) as store:
        store.runs = snapshot.root["attributes"]["runs"]
        store.save(labels, values[COUNTER].tolist(), values[COUNTS][sound], models.values())
        store.save_failure_lists({key: snapshot.failure_lists.get(key, b"") for key in store.rows})

    names = zip(*(values[name][~sound] for name in ("problem", "decoder", "seed")), strict=True)
    return Repair(
        damage=[str(each.error).removeprefix(storage.DAMAGED) for each in snapshot.damage],
        kept=int(sound.sum()),
        lost=[f"{problem}, {decoder}, seed {seed}" for problem, decoder, seed in names],
        without_model=without_model,
        lost_runs=lost_runs,
    )


def _read_any_root(path: Readable, backup: dict[str, Any]) -> tuple[Snapshot, bool]:
    """The store as its root describes it, or a stand-in for that, and whether `runs` is lost."""
    try:
        if holds_study(path):
            raise ShotmillError(f"{path} holds a study, and only a sweep's store can be repaired")
    except ShotmillError:
        if not resembles_sweep(path) and "root" not in backup:
            raise
    try:
        return migration.read_snapshot(
            path, storage.read_metadata(path / storage.METADATA_FILE)
        ), False
    except DamagedStoreError as error:
        snapshot = migration.read_snapshot(
            path, backup.get("root") or migration.root_from_arrays(path)
        )
        snapshot.damage.insert(0, Damage(error))
        return snapshot, "root" not in backup


def _is_backup_of(snapshot: Snapshot, backup: dict[str, Any]) -> bool:
    """A `drop` that was killed may have replaced the backup and not the root."""
    if "root" not in backup:
        return False
    ours, theirs = (storage.arrays_of(root)["id"] for root in (snapshot.root, backup["root"]))
    return arrays.separator(ours) == arrays.separator(theirs)


def _restore(snapshot: Snapshot, backup: dict[str, list[Any]]) -> Any:
    """Refill the damaged chunks that can be refilled. Returns whether each point is now sound."""
    sound = np.ones(len(snapshot.values["id"]), np.bool_)
    for damage in snapshot.damage:
        if damage.array is None:
            continue
        if len(saved := backup.get(damage.array, [])) >= damage.rows.stop:
            snapshot.values[damage.array][damage.rows] = saved[damage.rows]
        elif not migration.recover_labels(snapshot, damage):
            sound[slice(None) if damage.array == COUNTER else damage.rows] = False
    return sound
