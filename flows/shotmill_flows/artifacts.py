"""The cards on a run's Artifacts tab.

A card replaces the one that an earlier attempt of the run left. Its key is named for its store, so
the UI's Artifacts page has the latest of each store. Users' text is escaped, or is in table cells.
"""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from shotmill.errors import printable
from shotmill_flows.links import Links

_KEY_LENGTH = 80


@dataclass(frozen=True)
class Cards:
    """The cards of one store. With `links`, each leads to the store's page."""

    store: PurePath
    links: Links | None

    def table(self, rows: list[dict[str, str]], note: str) -> None:
        publish("table", json.dumps(rows), self._description(note), f"{self._key}-table")

    def figure(self, png: bytes, note: str) -> None:
        """It is Markdown, since the UI prints an image artifact's whole address under it."""
        image = f"![The figure](data:image/png;base64,{base64.b64encode(png).decode()})"
        publish("markdown", image, self._description(note), f"{self._key}-figure")

    def progress(self, percent: float, note: str, card: UUID | None) -> UUID:
        """Update this card, or else make one. Returns it."""
        if card is None:
            return publish("progress", percent, self._description(note))
        with get_client(sync_client=True) as client:
            update = ArtifactUpdate(data=percent, description=self._description(note))
            client.update_artifact(card, update)
        return card

    @property
    def _name(self) -> str:
        return self.links.name(self.store) if self.links else self.store.name

    @property
    def _key(self) -> str:
        """A key takes only a-z, 0-9 and dashes, so a hash tells apart names that have more."""
        name = self._name.removesuffix(".zarr")
        key = "-".join(re.findall("[a-z0-9]+", name.lower()))[:_KEY_LENGTH]
        digest = hashlib.sha256(printable(name).encode()).hexdigest()[:6]
        return key if key == name else f"{key}-{digest}".lstrip("-")

    def _description(self, note: str) -> str:
        """A card shows only its first few words, and the UI draws a link as plain text."""
        name = plain(self._name)
        if self.links is None:
            return f"{plain(note)} It is of {name}."
        return (
            f"{plain(note)} [**Open {name} on the results page →**]({self.links.href(self.store)})"
        )


def publish(kind: str, data: Any, description: str, key: str | None = None) -> UUID:
    """Add a card to this flow run, in place of any that it has of this kind and key."""
    run = UUID(flow_run.id)
    ours = {
        "flow_run_id": {"any_": [run]},
        "type": {"any_": [kind]},
        "key": {"any_": [key]} if key else {"exists_": False},
    }
    with get_client(sync_client=True) as client:
        earlier = client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(ours))
        new = client.create_artifact(
            ArtifactCreate(type=kind, key=key, data=data, description=description, flow_run_id=run)
        )
        for card in earlier:
            client.delete_artifact(card.id)
    return new.id


def plain(text: str) -> str:
    """Markdown that shows as this text."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", printable(" ".join(text.split())))
