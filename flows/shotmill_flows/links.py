"""The addresses of stores on the results page."""

from dataclasses import dataclass
from pathlib import PurePath
from urllib.parse import quote

ROOT = "/results/"


def address_of(name: str) -> str:
    """The path of a store's page, given its name within the results folder."""
    return ROOT + quote(name, errors="surrogateescape")


@dataclass(frozen=True)
class Links:
    """Where the results page is served.

    Attributes:
        origin: Its scheme, host and port.
        folder: The results folder.
        beside_ui: Whether Prefect's UI has the same origin.
    """

    origin: str
    folder: PurePath
    beside_ui: bool

    def name(self, store: PurePath) -> str:
        return store.relative_to(self.folder).as_posix()

    def url(self, store: PurePath | None = None) -> str:
        """The page of a store, or else the list of them all."""
        return self.origin + (address_of(self.name(store)) if store else ROOT)

    def href(self, store: PurePath | None = None) -> str:
        """The same, for a link in the UI. A relative one also holds through a tunnel or a proxy."""
        return self.url(store).removeprefix(self.origin if self.beside_ui else "")
