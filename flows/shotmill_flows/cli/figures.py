"""The figure that `shotmill bench` draws beside its store when no file was named for it."""

from itertools import chain, count
from pathlib import Path

from matplotlib.figure import Figure

from shotmill.formats.atomic import atomic_file

_HEADER_BYTES = 4096  # A PNG's comment comes before its pixels.


def write_beside(store: Path, figure: Figure) -> Path:
    """Save the figure of `a.zarr` as `a.png`, and return that path.

    A file of that name is replaced only if its comment says that it was drawn here for the same
    store. Otherwise the figure is `a-2.png`, or the next name that is free.
    """
    store = store.absolute()
    comment = f"Drawn by shotmill bench for {store.name!a}"
    endings = chain([""], (f"-{number}" for number in count(2)))
    paths = (store.with_name(f"{store.stem}{ending}.png") for ending in endings)
    path = next(each for each in paths if _may_write(each, comment))
    with atomic_file(path) as stream:
        figure.savefig(stream, format="png", dpi=100, metadata={"Comment": comment})
    return path


def _may_write(path: Path, comment: str) -> bool:
    if not path.is_file():
        return not (path.exists() or path.is_symlink())
    with path.open("rb") as stream:
        return comment.encode() in stream.read(_HEADER_BYTES)
