"""The files of a user's own decoder: gathering them, and importing them on any host.

They are read once, and travel with the job. Every process runs a copy of those bytes, so a later
edit cannot reach a run. Each copy is imported as a package of its own, so two decoders, or two
versions of one, may have modules of the same name.
"""

from __future__ import annotations

import builtins
import glob
import hashlib
import importlib
import json
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, TypeVar, cast

from shotmill.caches import cache_folder
from shotmill.decoding.nesting import with_each
from shotmill.decoding.settings import Auto, Custom, Settings
from shotmill.decoding.stages.baseline_code import (
    BaselineCode,
    code_behind,
    forget_edited_modules,
    modules_beside,
    source_hash,
)
from shotmill.errors import ShotmillError, located
from shotmill.formats.atomic import write_files
from shotmill.formats.text_files import reading, user_path

_MOST_BYTES = 256 << 20  # They are sent to every worker, for every point.
_PREFIX = "_shotmill_custom_"

T = TypeVar("T", bound=Settings | Auto)
_importing = threading.RLock()
_being_imported: set[str] = set()


@dataclass(frozen=True, repr=False)
class CustomFiles:
    """All the code behind a user's decoder.

    Attributes:
        main: The name of the file that has the decoder.
        contents: Of that file, the modules beside it that it imports, and its data, by their paths.
        imports: The other modules that those import, which each host must have.
        installed: The code behind `imports`.
    """

    main: str
    contents: dict[str, bytes]
    imports: list[str]
    installed: BaselineCode

    @classmethod
    def of(cls, settings: Custom) -> CustomFiles:
        file = Path(with_files_in(Path(), settings).file)
        paths, imports = modules_beside(file)
        paths += [path for pattern in settings.data for path in _data_files(pattern, file.parent)]
        if (size := sum(path.stat().st_size for path in set(paths))) > _MOST_BYTES:
            raise ShotmillError(
                f"{file.name} and its data have {size >> 20:,} MiB, and the limit is "
                f"{_MOST_BYTES >> 20} MiB. Put them on every host, and make their path an option."
            )
        contents = {}
        for path in paths:
            with located(path), reading("a file"):
                contents[path.relative_to(file.parent).as_posix()] = path.read_bytes()
        return cls(file.name, contents, imports, code_behind(imports))

    @property
    def versions(self) -> dict[str, str]:
        return self.installed.versions

    @cached_property
    def fingerprint(self) -> str:
        """It does not depend on the name of the main file, nor on its folder."""
        hashes = {
            name: source_hash(data) if name.endswith(".py") else hashlib.sha256(data).hexdigest()
            for name, data in self.contents.items()
        }
        facts = [hashes.pop(self.main), hashes, self.installed]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    @cached_property
    def folder(self) -> Path:
        """Where the copy lies."""
        key = hashlib.sha256(f"{self.fingerprint} {self.main}".encode()).hexdigest()[:32]
        return cache_folder() / "decoders" / key

    def __reduce__(self) -> tuple[Any, ...]:
        """Another host has another `folder`."""
        return CustomFiles, (self.main, self.contents, self.imports, self.installed)

    def load(self) -> ModuleType:
        """Import the main file."""
        package, copies = _PREFIX + self.folder.name, {}
        name = f"{package}.{PurePath(self.main).stem}"
        with _importing:
            for relative, data in self.contents.items():
                if not (copy := self.folder / relative).is_file() or copy.read_bytes() != data:
                    copies[copy] = data
            write_files(copies)
            forget_edited_modules(self.installed)
            if package not in sys.modules:
                spec = ModuleSpec(package, None, is_package=True)
                spec.submodule_search_locations = [str(self.folder)]
                sys.modules[package] = module_from_spec(spec)
                own = {PurePath(each).parts[0].partition(".")[0] for each in self._modules}
                sys.meta_path.insert(0, _Finder(package, own))
            if name in _being_imported:
                raise ShotmillError(
                    f"{self.main} uses its own decoder while it is being imported. Put those lines "
                    'under `if __name__ == "__main__":`.'
                )
            _being_imported.add(name)
            try:
                return importlib.import_module(name)
            finally:
                _being_imported.remove(name)

    @property
    def _modules(self) -> list[str]:
        suffixes = tuple(importlib.machinery.all_suffixes())
        return [name for name in self.contents if name.endswith(suffixes)]


def with_files_in(folder: Path, settings: T) -> T:
    """The same settings, with each file checked, and its path made absolute from `folder`."""

    def found(stage: Custom) -> Custom:
        if not (file := (folder / user_path(stage.file)).absolute()).is_file():
            raise ShotmillError(f"file: {file} is not a file. Check the path.")
        return stage.model_copy(update={"file": str(file)})

    return cast(T, with_each(cast(Settings, settings), Custom, found))


def _data_files(pattern: str, folder: Path) -> list[Path]:
    found = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if not (files := [folder / name for name in found if (folder / name).is_file()]):
        raise ShotmillError(f"data: no file in {folder} matches {pattern!r}. Check the path.")
    return files


class _Finder:
    """Finds the modules of one copy. In those, `import helpers` means the copy's own `helpers`."""

    def __init__(self, package: str, own: set[str]) -> None:
        self._package, self._own = package, own

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(f"{self._package}."):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._import)
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        load = partial(builtins.__import__, globals=globals, locals=locals, fromlist=fromlist)
        if level or (top := name.partition(".")[0]) not in self._own:
            return load(name, level=level)
        module = load(f"{self._package}.{name}")
        return module if fromlist else sys.modules[f"{self._package}.{top}"]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, importer: Any) -> None:
        super().__init__(name, path)
        self._importer = importer

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._importer}
        super().exec_module(module)
