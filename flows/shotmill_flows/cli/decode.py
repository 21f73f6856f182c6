"""`shotmill decode`: recorded shots in, predicted observables out."""

import shutil
import sys
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from shotmill.decoding.decoder import Decoder
from shotmill.decoding.settings import Auto, Settings, Tagged
from shotmill.errors import ShotmillError, located
from shotmill.formats.shot_files import Format, ShotFormat, Shots
from shotmill.formats.text_files import parse_file
from shotmill.strict import explain


class Summary(NamedTuple):
    shots: int = 0
    unconverged: int = 0
    errors: int = 0  # known only if the observables were appended


def parse_decoder(text: str) -> Settings | Auto:
    """Settings from a kind's name, an inline TOML table, or a TOML file of the same keys."""
    data: Any = {"kind": text}
    with located("--decoder"):
        if text.endswith(".toml"):
            with located(text):
                data = parse_file(text, tomllib.loads, "valid TOML")
        elif "=" in text:
            try:
                data = tomllib.loads(f"table = {{{text.strip().strip('{}')}}}")["table"]
            except tomllib.TOMLDecodeError:
                example = '{kind = "relay", solutions = 5}'
                raise ShotmillError(f"{text} is not a TOML table such as {example}") from None
        try:
            settings: Settings | Auto = TypeAdapter(Tagged[Settings | Auto]).validate_python(data)
        except ValidationError as error:
            raise ShotmillError(explain(error, data)) from None
    return settings


def decode_file(
    decoder: Decoder,
    source: Path | None,
    source_format: Format,
    target: Path | None,
    target_format: Format,
    *,
    appended: bool,
) -> Summary:
    """A path that is None stands for standard input or output."""
    model, summary = decoder.model, Summary()
    reader = ShotFormat(source_format, model.num_detectors, model.num_observables * appended)
    writer = ShotFormat(target_format, 0, model.num_observables)
    with (
        source.open("rb") if source else nullcontext(sys.stdin.buffer) as stream,
        _replacing(target) if target else nullcontext(sys.stdout.buffer) as out,
    ):
        for events, truth in _pieces(reader, stream, source or "standard input"):
            result = decoder.decode(events, bit_packed=True)
            writer.write(out, result.observables)
            summary = Summary(
                summary.shots + len(events),
                summary.unconverged + int((~result.converged).sum()),
                summary.errors
                + (int((result.observables != truth).any(1).sum()) if appended else 0),
            )
    return summary


def _pieces(reader: ShotFormat, stream: BinaryIO, name: object) -> Iterator[tuple[Shots, Shots]]:
    with located(name):
        yield from reader.read(stream)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """The file keeps what it holds until all is written. A pipe or a device is written as it is."""
    if path == Path("/dev/stdout") or (path.exists() and not path.is_file()):
        with path.open("ab") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise ShotmillError(f"--out: the folder {path.parent} does not exist")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as stream:
            yield stream
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
