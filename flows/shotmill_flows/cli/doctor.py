"""`shotmill doctor`: what is installed, whether it decodes, and what to fix."""

import platform
from collections.abc import Iterator
from typing import NamedTuple

from shotmill.cluster.hosting import local_backend
from shotmill.decoding.cards import visible_gpus
from shotmill.decoding.decoder import Decoder
from shotmill.decoding.devices import cpu_name
from shotmill.decoding.precision import BackendName
from shotmill.decoding.settings import MinSum
from shotmill.problems.model import Model
from shotmill.sweep.versions import installed_versions


class Finding(NamedTuple):
    subject: str
    detail: str
    healthy: bool = True


def examine() -> Iterator[Finding]:
    yield Finding("system", platform.platform())
    for name, version in installed_versions().items():
        yield Finding(name, version)
    yield Finding("CPU", cpu_name())
    yield _trial("cpu")

    gpus = visible_gpus()
    for index, gpu in enumerate(gpus):
        capability = ".".join(map(str, gpu.capability))
        memory = f"{gpu.memory_bytes / 2**30:.0f} GiB" if gpu.memory_bytes else "memory unknown"
        facts = f"{memory}, capability {capability}, CUDA {gpu.cuda}"
        yield Finding(f"GPU {index}", f"{gpu.name}, {facts}")
    yield _trial("gpu") if gpus else Finding("GPU", "none is visible, so sweeps run on the CPU")


def _trial(backend: BackendName) -> Finding:
    subject = f"{backend.upper()} backend"
    model = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1)
    try:
        local_backend(backend, None)
        result = Decoder(model, MinSum(), backend=backend).decode([[1, 1]], corrections=True)
    except Exception as error:  # whatever stops it is the finding
        return Finding(subject, str(error), healthy=False)
    right = result.corrections is not None and result.corrections.tolist() == [[0, 1, 0]]
    return Finding(subject, "decodes" if right else "gives a wrong answer", right)
