"""Keeping a run that came through the API inside the served folders."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePath

from shotmill.decoding.description import names_code
from shotmill.errors import ShotmillError, located
from shotmill.sweep.decoder_grid import grids_of
from shotmill.sweep.spec import Sweep

NIGHTLY_FOLDER = "nightly"


@dataclass(frozen=True)
class Folders:
    """Runs read only from `inputs`, and write only to `results`. Both are resolved paths."""

    inputs: Path
    results: Path
    nightly_spec: Path | None = None

    def sweep(self, sweep: Sweep) -> Sweep:
        """Find the sweep's files. A sweep that reaches outside, or names code, is refused."""
        for index, grid in enumerate(grids_of(sweep.decoders)):
            if any(map(names_code, grid)):
                raise ShotmillError(
                    f"decoders[{index}]: it names code to import, or gives such code options, "
                    "which a served run may not do. Use `shotmill run` for that."
                )
        # The first check keeps a pattern from revealing what lies outside. The second catches the
        # links that a pattern matches.
        self._check_inputs(sweep)
        self._check_inputs(found := sweep.within(self.inputs))
        return found

    def store(self, name: str) -> Path:
        """The path of the store of this name, which ends in `.zarr` and is in no other store."""
        with located("out"):
            if "://" in name:
                raise ShotmillError(f"{name!r} is a URL. Name a store in the results folder.")
            path = inside(self.results, f"{name.strip().rstrip('/').removesuffix('.zarr')}.zarr")
            *parents, last = path.relative_to(self.results).parts
            if last == ".zarr":
                raise ShotmillError("is empty. Give the store a name.")
            if parents[:1] == [NIGHTLY_FOLDER] or any(
                Path(self.results, *parents[:depth], "zarr.json").exists()
                for depth in range(len(parents) + 1)
            ):
                raise ShotmillError(f"{name!r} lies inside another store, or the nightly folder")
        return path

    def _check_inputs(self, sweep: Sweep) -> None:
        for index, entry in enumerate(sweep.problems):
            with located(f"problems[{index}]"):
                for name in entry.named_paths():
                    inside(self.inputs, name)


def inside(folder: Path, name: str) -> Path:
    """The resolved path of `name` in `folder`. It is an error if that lies outside it."""
    if "\0" not in name and ".." not in PurePath(name).parts:
        path = Path(os.path.realpath(folder / os.path.expanduser(name)))  # noqa: PTH111
        if path.is_relative_to(folder):
            return path
    raise ShotmillError(f"{name!r} is not inside {folder}, the folder that is served for it")
