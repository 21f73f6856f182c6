"""Streams of shots in Stim's formats, a piece at a time.

Stim reads one bit at a time, which is tens of times slower than a GPU decodes. The b8 and 01
formats are already arrays, so NumPy reads and writes them. Stim does the others.
"""

import io
import tempfile
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal, TextIO

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.errors import ShotmillError

Format = Literal["01", "b8", "r8", "ptb64", "hits", "dets"]
Shots = NDArray[np.uint8]  # bit-packed, with a row for each shot

_PIECE_BYTES = 128 << 20  # of shots, in the file or bit-packed, whichever is more
_MOST_PIECE_SHOTS = 1 << 21
_GROUP = 64  # ptb64 interleaves this many shots, so pieces are multiples of it
_READ_BYTES = 1 << 20  # what is parsed at once, so that it stays in the processor's cache


def _whole_groups(shots: int) -> int:
    return max(1, shots // _GROUP) * _GROUP


@dataclass(frozen=True)
class ShotFormat:
    """A format and the size of its shots. Each shot has its detectors, then its observables."""

    name: Format
    detectors: int
    observables: int

    @property
    def _bits(self) -> int:
        return self.detectors + self.observables

    @property
    def _bytes(self) -> int:
        return (self._bits + 7) // 8

    def read(self, stream: BinaryIO) -> Iterator[tuple[Shots, Shots]]:
        """Yield the detection events and the observables of many shots at a time."""
        if not self._bits and self.name in ("b8", "ptb64"):
            raise ShotmillError(f"{self.name} cannot hold shots that have no detectors")
        shot_bytes = 1 + (self._bytes if self.name in ("b8", "ptb64") else self._bits)
        shots = _whole_groups(min(_PIECE_BYTES // shot_bytes, _MOST_PIECE_SHOTS))
        if self.name in ("01", "hits", "dets"):
            with io.TextIOWrapper(stream, "utf-8-sig", errors="replace") as text:
                chunk_shots = min(shots, _whole_groups(_READ_BYTES // shot_bytes))
                chunks = self._read_lines(text, chunk_shots)
                while some := list(islice(chunks, shots // chunk_shots)):
                    events, observables = map(np.concatenate, zip(*some, strict=True))
                    yield events, observables
            return
        for piece in (self._read_r8 if self.name == "r8" else self._read_records)(stream, shots):
            try:
                yield self._parse(piece)
            except (ValueError, RuntimeError) as error:
                raise self._format_error("the data", error) from None

    def write(self, stream: BinaryIO, shots: Shots) -> None:
        if self.name == "ptb64" and len(shots) % _GROUP:
            raise ShotmillError(f"ptb64 needs a multiple of {_GROUP} shots. Choose another format.")
        stream.write(self._encode(shots))

    def _encode(self, shots: Shots) -> bytes:
        if self.name == "b8":
            return shots.tobytes()
        if self.name == "01":
            lines = np.unpackbits(shots, axis=1, count=self._bits + 1, bitorder="little")
            lines += np.uint8(ord("0"))
            lines[:, -1] = ord("\n")
            return lines.tobytes()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "piece")
            stim.write_shot_data_file(data=shots, path=path, **self._arguments())
            return path.read_bytes()

    def _arguments(self) -> dict[str, object]:
        sizes = {"num_detectors": self.detectors, "num_observables": self.observables}
        return {"format": self.name, **sizes}

    def _parse(self, piece: bytes) -> tuple[Shots, Shots]:
        if self.name == "b8":
            return self._split(np.frombuffer(piece, np.uint8).reshape(-1, self._bytes))
        if self.name == "01":
            return self._split(self._packed_digits(np.frombuffer(piece, np.uint8)))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "piece")
            path.write_bytes(piece)
            events, observables = stim.read_shot_data_file(
                path=path, bit_packed=True, separate_observables=True, **self._arguments()
            )
        return events, observables

    def _packed_digits(self, text: NDArray[np.uint8]) -> Shots:
        width = self._bits + 1
        if len(text) % width or (text[self._bits :: width] != ord("\n")).any():
            raise ValueError(f"A shot must be {self._bits} digits long.")
        digits = text.reshape(-1, width)[:, :-1] - np.uint8(ord("0"))
        if digits.max(initial=0) > 1:
            raise ValueError(f"A shot must be {self._bits} digits, each 0 or 1.")
        return np.packbits(digits, axis=1, bitorder="little")

    def _split(self, rows: Shots) -> tuple[Shots, Shots]:
        whole, spare = divmod(self.detectors, 8)
        tail = np.unpackbits(rows[:, whole:], axis=1, bitorder="little")
        if tail[:, spare + self.observables :].any():
            raise ValueError("A shot has bits set beyond those.")
        last, observables = (
            np.packbits(part, axis=1, bitorder="little")
            for part in (tail[:, :spare], tail[:, spare : spare + self.observables])
        )
        return np.hstack([rows[:, :whole], last]) if spare else rows[:, :whole], observables

    def _format_error(self, what: str, cause: object) -> ShotmillError:
        return ShotmillError(
            f"{what} is not {self.name} with {self.detectors} detectors and {self.observables} "
            f"appended observables: {' '.join(str(cause).split())} Check the model, --in_format "
            "and --in_includes_appended_observables."
        )

    def _read_lines(self, text: TextIO, shots: int) -> Iterator[tuple[Shots, Shots]]:
        blank_is_a_shot = self.name == "hits" or not self._bits
        numbered = enumerate(map(str.strip, text), 1)
        lines = (each for each in numbered if each[1] or blank_is_a_shot)

        def parse(some: list[tuple[int, str]]) -> tuple[Shots, Shots] | Exception:
            try:
                return self._parse("\n".join([*(line for _, line in some), ""]).encode())
            except (ValueError, RuntimeError, IndexError) as error:
                return error

        while piece := list(islice(lines, shots)):
            if isinstance(parsed := parse(piece), Exception):
                bad = bisect_left(
                    range(len(piece)),
                    True,
                    key=lambda n: isinstance(parse(piece[: n + 1]), Exception),
                )
                raise self._format_error(f"line {piece[bad][0]}", parsed)
            yield parsed

    def _read_records(self, stream: BinaryIO, shots: int) -> Iterator[bytes]:
        """Yield whole records of b8 or ptb64, which are all of one size."""
        record, count = self._bytes, shots
        if self.name == "ptb64":
            record, count = self._bits * _GROUP // 8, shots // _GROUP
        while piece := stream.read(record * count):
            if len(piece) % record:
                raise self._format_error("the data", f"It ends inside a record of {record} bytes.")
            yield piece

    def _read_r8(self, stream: BinaryIO, shots: int) -> Iterator[bytes]:
        """In r8 a byte is that many zeros, then a one unless it is 255. A one ends each shot."""
        piece, wanted = bytearray(), shots * (self._bits + 1)
        while data := stream.read(_READ_BYTES):
            while data:
                runs = np.frombuffer(data, np.uint8)
                covered = np.cumsum(runs + (runs < 255), dtype=np.int64)
                take = min(int(np.searchsorted(covered, wanted)) + 1, len(data))
                piece += data[:take]
                data, wanted = data[take:], wanted - int(covered[take - 1])
                if wanted <= 0:
                    yield bytes(piece)
                    piece, wanted = bytearray(), shots * (self._bits + 1)
        if piece:
            yield bytes(piece)
