"""The NVIDIA GPUs that this process may use, found without making a CUDA context."""

import ctypes
import math
import os
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import pynvml

from shotmill.errors import ShotmillError
from shotmill.timing.nvml import query

OLDEST_CAPABILITY = (7, 5)
OLDEST_CUDA = 12


class Gpu(NamedTuple):
    """A whole card, or one MIG instance of a card.

    Attributes:
        memory_bytes: 0 if NVML does not say, as for a GB10, which shares the host's memory.
        cuda: The newest major version of CUDA that the driver runs.
        uuid: The name that NVML and CUDA agree on. Their indices may differ.
        restricted: Whether NVML refuses to give the card's memory or its nearest CPU cores.
    """

    name: str
    capability: tuple[int, int]
    memory_bytes: int
    cuda: int
    uuid: str = ""
    restricted: bool = False

    @property
    def is_supported(self) -> bool:
        return self.capability >= OLDEST_CAPABILITY and self.cuda >= OLDEST_CUDA


def visible_gpus() -> list[Gpu]:
    """The GPUs that `CUDA_VISIBLE_DEVICES` lists, in its order, or else all of them.

    A machine with no driver has none. A driver that is there and does not work is an error.
    """
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) == "":
        return []
    try:
        pynvml.nvmlInit()
        indices = range(pynvml.nvmlDeviceGetCount())
        cards = [card for i in indices if (card := query(pynvml.nvmlDeviceGetHandleByIndex, i))]
        if listed is not None:
            return list({gpu.uuid: gpu for gpu in _listed_gpus(cards, listed)}.values())
        gpus = [gpu for card in cards for gpu in _gpus_of(card)]
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return []
    except (pynvml.NVMLError, OSError) as error:
        raise ShotmillError(
            f"the NVIDIA driver does not work: {error}. After an update of the driver, restart "
            'the machine. To decode without a GPU, choose the backend "cpu".'
        ) from None
    # By default, CUDA puts the fastest card first.
    return gpus if _cuda_uses_bus_order() else sorted(gpus, key=lambda gpu: not gpu.is_supported)


def _listed_gpus(cards: list[Any], listed: str) -> Iterator[Gpu]:
    """Read the list as CUDA does: up to the first entry that names no GPU."""
    entries = [entry.strip() for entry in listed.split(",")]
    mixed = len({pynvml.nvmlDeviceGetName(card) for card in cards}) > 1
    if mixed and entries[0].isdecimal() and not _cuda_uses_bus_order():
        entries = _uuids_from_cuda()  # Only CUDA knows how it numbers cards of different kinds.
    by_index = {str(index): _gpus_of(card) for index, card in enumerate(cards)}
    by_uuid = {pynvml.nvmlDeviceGetUUID(card): _gpus_of(card) for card in cards}
    by_uuid |= {gpu.uuid: [gpu] for gpus in by_index.values() for gpu in gpus}
    for entry in entries:
        matches = (gpus for name, gpus in by_uuid.items() if entry and name.startswith(entry))
        if not (named := by_index.get(entry) or next(matches, None)):
            return
        yield named[0]


def _gpus_of(card: Any) -> list[Gpu]:
    """The card's MIG instances if it is split into them, and otherwise the card itself."""
    handles = [card]
    if query(pynvml.nvmlDeviceGetMigMode, card, default=[False])[0]:
        slots = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card))
        handles = [query(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, i) for i in slots]
    memory = query(pynvml.nvmlDeviceGetMemoryInfo, card)
    cores = query(pynvml.nvmlDeviceGetCpuAffinity, card, math.ceil((os.cpu_count() or 1) / 64))
    return [
        Gpu(
            name=pynvml.nvmlDeviceGetName(handle),
            capability=tuple(
                query(pynvml.nvmlDeviceGetCudaComputeCapability, card, default=(0, 0))
            ),
            memory_bytes=getattr(query(pynvml.nvmlDeviceGetMemoryInfo, handle), "total", 0),
            cuda=pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
            uuid=pynvml.nvmlDeviceGetUUID(handle),
            restricted=memory is None or cores is None,
        )
        for handle in handles
        if handle
    ]


def _cuda_uses_bus_order() -> bool:
    """Whether CUDA has been told to number the cards as NVML does."""
    return os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def _uuids_from_cuda() -> list[str]:
    """The UUIDs of the cards that CUDA's driver shows to this process, in its order."""
    driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    no_device = 100
    if (status := driver.cuInit(0)) not in (0, no_device):
        raise OSError(f"cuInit gave error {status}")
    found: list[str] = []
    device, name = ctypes.c_int(), ctypes.create_string_buffer(16)
    while driver.cuDeviceGet(ctypes.pointer(device), len(found)) == 0:
        driver.cuDeviceGetUuid(name, device)
        found.append(f"GPU-{uuid.UUID(bytes=name.raw)}")
    return found
