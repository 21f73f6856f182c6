"""Which code an external decoder runs, so that an edit or an upgrade never goes unnoticed.

Imports are followed by reading source files, and nothing is imported. The result therefore does
not depend on what this process has loaded, nor on the folder that the code lies in.
"""

from __future__ import annotations

import ast
import hashlib
import importlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

from shotmill.decoding.settings import Sinter
from shotmill.errors import located
from shotmill.formats.text_files import reading

# These do no decoding for a package that requires them, so an upgrade of one starts no new points.
# All but the first five do count when a user's own module imports them.
_NEVER_COUNTED = ("numpy", "cupy", "cupyx", "stim", "matplotlib")
_GENERAL_PACKAGES = {
    *_NEVER_COUNTED,
    *("scipy", "networkx", "pandas", "sinter", "pytest", "tqdm", "setuptools", "typing-extensions"),
}
# A user's module may wrap our own decoders. Our version counts, but not those of Prefect and Dask.
_OWN_PACKAGE = "shotmill"

_loaded: dict[str, str] = {}  # for each user's module, its hash when this process last imported it


class BaselineCode(NamedTuple):
    """The code behind a baseline.

    Attributes:
        sources: A hash of each module that is not from an installed release, by its name.
        versions: The version of each installed package, by its name.
    """

    sources: dict[str, str]
    versions: dict[str, str]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self, sort_keys=True).encode()).hexdigest()

    def difference_from(self, wanted: BaselineCode) -> str:
        """In words, the first package or module that differs."""
        for name in sorted(self.versions | wanted.versions):
            if (own := self.versions.get(name)) != (other := wanted.versions.get(name)):
                return f"its {name} is {own or 'missing'}, and the run's is {other or 'missing'}"
        name = min(self.sources.items() ^ wanted.sources.items())[0]
        return f"its module {name} is {'different' if name in self.sources else 'missing'}"


def sinter_code(settings: Sinter) -> BaselineCode:
    """Follow the imports of the user's module, or of sinter's own module for a built-in decoder."""
    if settings.module_function:
        return code_behind(_with_parents(settings.module_function.partition(":")[0]))
    return code_behind(["sinter", *_packages_of_built_in(settings.decoder)])


def code_behind(modules: Iterable[str]) -> BaselineCode:
    """Follow the imports of these modules."""
    importlib.invalidate_caches()
    code, releases, waiting, seen = BaselineCode({}, {}), _Releases(), list(modules), set()
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or top in sys.stdlib_module_names or top in _NEVER_COUNTED:
            continue
        seen.add(name)
        if top == _OWN_PACKAGE:
            code.versions[top] = metadata.version(top)
        elif (spec := _find(name)) and (file := _file_of(spec)):
            if release := releases.owner(file, name):
                _add_versions(release, code.versions)
            else:
                code.sources[name] = source_hash(source := file.read_bytes())
                waiting += _imports(source, name, spec.submodule_search_locations is not None)
    return code


def modules_beside(file: Path) -> tuple[list[Path], list[str]]:
    """The file, and the modules in its folder that it imports, directly or through each other. And
    the names of the other modules that those import."""
    importlib.invalidate_caches()
    files, others, folder = {file.stem: file}, set(), [str(file.parent)]
    waiting = [file.stem]
    while waiting:
        path = files[module := waiting.pop()]
        with located(path), reading("Python"):
            source = path.read_bytes()
        for name in _imports(source, module, path.stem == "__init__"):
            if not _is_beside(name.partition(".")[0], folder):
                others.add(name)
            elif name not in files and (found := _file_of(_find(name, folder))):
                files[name] = found
                waiting.append(name)
    return list(files.values()), sorted(others)


def source_hash(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def forget_edited_modules(code: BaselineCode) -> None:
    """Make the next import read the user's modules again, if any has changed since the last call.

    A notebook or a worker outlives an edit, and would otherwise run the old code as the new point.
    """
    if any(_loaded.get(name, digest) != digest for name, digest in code.sources.items()):
        for name in code.sources:
            sys.modules.pop(name, None)
    _loaded.update(code.sources)


class _Releases:
    """Finds the installed release that a file belongs to."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, list[tuple[metadata.Distribution, str]]] = {}

    def owner(self, file: Path, module: str) -> metadata.Distribution | None:
        """None for a package installed from a folder or a repository, whose version may stand."""
        folder = file.parents[module.count(".") + (file.stem.partition(".")[0] == "__init__")]
        if folder not in self._by_folder:
            self._by_folder[folder] = [
                (each, "\n" + (each.read_text("RECORD") or ""))
                for each in metadata.distributions(path=[str(folder)])
                if not _is_from_source(each)
            ]
        line = f"\n{file.relative_to(folder).as_posix()},"
        return next((each for each, record in self._by_folder[folder] if line in record), None)


def _is_from_source(release: metadata.Distribution) -> bool:
    """Conda's packages also record a folder, which is the one that they were built in."""
    origin = json.loads(release.read_text("direct_url.json") or "{}")
    conda = (release.read_text("INSTALLER") or "").strip() == "conda"
    return not conda and ("dir_info" in origin or "vcs_info" in origin)


def _add_versions(release: metadata.Distribution, versions: dict[str, str]) -> None:
    """Add a release and, in turn, those that it requires."""
    if (name := _normalised(release.name)) in versions:
        return
    versions[name] = release.version
    for requirement in release.requires or ():
        needed = _normalised(re.split(r"[^\w.-]", requirement)[0])
        if ";" not in requirement and not {name, needed} & _GENERAL_PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                _add_versions(metadata.distribution(needed), versions)


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _packages_of_built_in(decoder: str) -> list[str]:
    """What sinter's wrapper for one of its built-in decoders imports."""
    import sinter  # slow to import, and seldom needed

    if decoder not in sinter.BUILT_IN_DECODERS:
        return []
    wrapper = sys.modules[type(sinter.BUILT_IN_DECODERS[decoder]).__module__]
    return list(_imports(Path(str(wrapper.__file__)).read_bytes(), wrapper.__name__, False))


def _is_beside(top: str, folder: list[str]) -> bool:
    """As in Python, a folder with no `__init__.py` does not hide an installed package."""
    if top in (_OWN_PACKAGE, *sys.stdlib_module_names) or not (spec := _find(top, folder)):
        return False
    return bool(_file_of(spec) or not _file_of(_find(top)))


def _file_of(spec: ModuleSpec | None) -> Path | None:
    return Path(spec.origin) if spec and spec.origin and Path(spec.origin).is_file() else None


def _find(name: str, path: list[str] | None = None) -> ModuleSpec | None:
    """Where `import name` would look, on this path or else on Python's own.
    `importlib.util.find_spec` would import its parents."""
    parent, _, last = name.rpartition(".")
    if path and not parent:
        return PathFinder.find_spec(name, path)
    if not parent:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path)
        return next(filter(None, specs), None)
    package = _find(parent, path)
    folders = list(package.submodule_search_locations or ()) if package else []
    return PathFinder.find_spec(last, folders) if folders else None


def _imports(source: bytes, module: str, is_package: bool) -> Iterator[str]:
    """Every name that may be a module which this source imports, at its top or in a function."""
    package = module if is_package else module.rpartition(".")[0]
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled extension, or a mistake that importing reports
        return
    for node in ast.walk(tree):
        for name in _imported_by(node):
            with suppress(ImportError):  # a relative import that leaves its package
                yield from _with_parents(resolve_name(name, package))


def _imported_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names):
            return [each.name for each in names]
        case ast.ImportFrom(module, names, level):
            prefix = "." * level + (f"{module}." if module else "")
            return [prefix + each.name for each in names]
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            called = ast.unparse(function).rpartition(".")[2]
            return [name] if called in ("import_module", "__import__") else []
    return []


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]
