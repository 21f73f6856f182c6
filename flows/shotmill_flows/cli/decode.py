"""`shotmill decode`: recorded shots in, predicted observables out."""

import os
import stat
import sys
import tomllib
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from shotmill.decoding.decoder import Decoder
from shotmill.decoding.devices import BackendChoice
from shotmill.decoding.settings import Auto, Settings, Tagged
from shotmill.decoding.stages.custom_files import with_files_in
from shotmill.errors import ShotmillError, located
from shotmill.formats.atomic import atomic_file
from shotmill.formats.shot_files import Format, ShotFormat, Shots
from shotmill.formats.text_files import parse_file
from shotmill.problems.model import Model
from shotmill.strict import explain

T = TypeVar("T")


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
        return with_files_in(Path(text).parent if text.endswith(".toml") else Path(), settings)


def prepare_decoder(
    dem: Path | None, circuit: Path | None, decoder: str, backend: BackendChoice
) -> Decoder:
    settings = parse_decoder(decoder)
    if dem and not circuit:
        model = Model.from_dem(dem)
    elif circuit and not dem:
        model = Model.from_circuit(circuit)
    else:
        raise ShotmillError("give either --dem or --circuit")
    if not model.num_observables:
        raise ShotmillError(f"{dem or circuit} has no observables, so there is nothing to predict")
    return Decoder(model, settings, backend=backend)


def check_target(target: Path | None, source: Path | None, *others: Path | None) -> None:
    """Refuse to write over an input, under any of its names or through a shell's redirection.

    A `target` or a `source` that is None stands for standard output or input.
    """
    if written := _regular_file(target or sys.stdout):
        for given in (source or sys.stdin, *filter(None, others)):
            if (read := _regular_file(given)) and os.path.samestat(read, written):
                name = given if isinstance(given, Path) else "the file on standard input"
                what = "--out" if target else "standard output"
                raise ShotmillError(f"{what} would overwrite {name}. Choose another file.")


def decode_file(
    decoder: Decoder,
    source: Path | None,
    source_format: Format,
    target: Path | None,
    target_format: Format,
    *,
    appended: bool,
) -> Summary:
    """Decode every shot of `source` into `target`. None stands for standard input or output."""
    model, summary = decoder.model, Summary()
    reader = ShotFormat(source_format, model.num_detectors, model.num_observables * appended)
    writer = ShotFormat(target_format, 0, model.num_observables)
    with (
        source.open("rb") if source else nullcontext(sys.stdin.buffer) as stream,
        _open_target(target) if target else nullcontext(sys.stdout.buffer) as out,
        ThreadPoolExecutor(1) as thread,
    ):
        pieces = _pieces(reader, stream, source or "standard input")
        # A pipe could block the thread for ever, and parsing text would hold the interpreter.
        if source_format == "b8" and _regular_file(stream):
            pieces = _read_ahead(pieces, thread)
        for events, truth in pieces:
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


def _read_ahead(pieces: Iterator[T], thread: Executor) -> Iterator[T]:
    """Each piece is read while the one before it is decoded."""
    following = thread.submit(next, pieces, None)
    while (piece := following.result()) is not None:
        following = thread.submit(next, pieces, None)
        yield piece


def _regular_file(file: Path | IO[Any]) -> os.stat_result | None:
    with suppress(OSError):  # It does not exist yet, or it is a stream in memory.
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def _open_target(path: Path) -> AbstractContextManager[BinaryIO]:
    """A file keeps its content until all is written. A pipe or a device is written directly."""
    is_descriptor = path.parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    if path.exists() and (is_descriptor or not path.is_file()):
        return path.open("ab")
    return atomic_file(path)
