"""The one exception that shotmill raises for anything a user can put right."""

from collections.abc import Iterator
from contextlib import contextmanager


class ShotmillError(ValueError):
    """Bad input, or a request that this machine cannot meet. The message names the cause."""


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file or field name in front of any `ShotmillError` raised in the block."""
    try:
        yield
    except ShotmillError as error:
        raise ShotmillError(f"{where}: {error}") from None
