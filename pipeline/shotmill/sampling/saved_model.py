"""A model as the file that a store keeps of it, so that its shots can always be drawn again.

The file is gzipped JSON that holds the model's circuit, or else its DEM, or else its matrices.
It is named by a hash of its bytes, which is also its checksum.
"""

import gzip
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import stim

from shotmill.bit_matrices import BitMatrix
from shotmill.errors import ShotmillError
from shotmill.problems.circuit_text import exact_line, rewrite
from shotmill.problems.model import Model


def encode_model(model: Model) -> bytes:
    fields: dict[str, Any] = {"postselected": model.postselected.tolist()}
    if model.given_basis is not None:
        fields["basis"] = model.given_basis.tolist()
    if model.circuit is not None:
        fields["circuit"] = rewrite(model.circuit, _tagged_line)
    elif model.dem is not None:
        fields["dem"] = str(model.dem)
    else:
        fields["priors"] = model.priors.tolist()
        for name, matrix in (("checks", model.checks), ("observables", model.observables)):
            fields[name] = matrix.indices.tolist(), matrix.indptr.tolist(), matrix.shape
    return gzip.compress(json.dumps(fields).encode(), compresslevel=6, mtime=0)


def file_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.json.gz"


def is_intact(name: str, content: bytes) -> bool:
    return name == file_name(content)


def read_model(file: Path) -> Model:
    content = file.read_bytes()
    if not is_intact(file.name, content):
        raise ShotmillError(f"the store is damaged: {file} does not match its checksum")
    fields = json.loads(gzip.decompress(content))
    if "circuit" in fields:
        model = Model.from_circuit(stim.Circuit(fields["circuit"]))
    elif "dem" in fields:
        model = Model.from_dem(stim.DetectorErrorModel(fields["dem"]))
    else:
        checks, observables = _matrix(*fields["checks"]), _matrix(*fields["observables"])
        model = Model.from_matrices(checks, fields["priors"], observables)
    if "basis" in fields:
        model = model.with_basis(fields["basis"])
    return model.postselect(fields["postselected"])


def _tagged_line(instruction: stim.CircuitInstruction) -> str:
    """Tags are kept, because Stim merges only faults with one tag, and so rounds differently."""
    line = exact_line(instruction)
    if not instruction.tag or line.startswith(f"{instruction.name}["):
        return line
    return f"{str(instruction).partition(']')[0]}]{line.removeprefix(instruction.name)}"


def _matrix(indices: list[int], starts: list[int], shape: list[int]) -> BitMatrix:
    return BitMatrix((np.ones(len(indices), np.uint8), indices, starts), shape=tuple(shape))
