"""Machines that are not at hand, with NVML and CUDA's driver replaced by made-up cards."""

import asyncio
import ctypes
import importlib.util
import os
import uuid
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml
import pytest

from shotmill import ShotmillError
from shotmill.cluster import hosting
from shotmill.decoding import cards
from shotmill.decoding.cards import visible_gpus
from shotmill.decoding.devices import choose_backend


@dataclass(eq=False)
class Card:
    name: str
    capability: tuple = (9, 0)
    memory: object = 80 << 30  # or the error that NVML gives
    cores: object = (1,)
    instances: list = field(default_factory=list)
    prefix: str = "GPU"

    def __post_init__(self):
        self.uuid = f"{self.prefix}-{uuid.uuid4()}"


def answer(value):
    if isinstance(value, type):
        raise value()
    return value


@pytest.fixture
def machine(monkeypatch):
    def install(*slots, listed=None, cuda_order=(), starts=None):
        every = {each.uuid: each for card in slots for each in (card, *card.instances) if each}
        parents = {instance: card for card in slots for instance in card.instances}
        functions = {
            "Init": lambda: answer(starts),
            "SystemGetCudaDriverVersion": lambda: 13000,
            "DeviceGetCount": lambda: len(slots),
            "DeviceGetHandleByIndex": slots.__getitem__,
            "DeviceGetHandleByUUID": lambda name: every[name.decode()],
            "DeviceGetName": lambda card: card.name,
            "DeviceGetUUID": lambda card: card.uuid,
            "DeviceGetCudaComputeCapability": lambda card: card.capability,
            "DeviceGetMemoryInfo": lambda card: SimpleNamespace(total=answer(card.memory)),
            "DeviceGetCpuAffinity": lambda card, _: answer(card.cores),
            "DeviceGetMigMode": lambda card: [len(card.instances) > 0] * 2,
            "DeviceGetMaxMigDeviceCount": lambda card: len(card.instances),
            "DeviceGetMigDeviceHandleByIndex": lambda card, i: answer(
                card.instances[i] or pynvml.NVMLError_NotFound
            ),
            "DeviceIsMigDeviceHandle": parents.__contains__,
            "DeviceGetDeviceHandleFromMigDeviceHandle": parents.__getitem__,
        }
        for name, function in functions.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", function)

        def get_device(device, index):
            device.contents.value = index
            return 0 if index < len(cuda_order) else 101

        def get_uuid(name, device):
            name.raw = uuid.UUID(cuda_order[device.value].uuid[4:]).bytes

        driver = SimpleNamespace(
            cuInit=lambda _: 0, cuDeviceGet=get_device, cuDeviceGetUuid=get_uuid
        )
        monkeypatch.setattr(
            cards, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: driver})
        )
        monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if listed is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)

    return install


@pytest.fixture
def cupy_installed(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)


def workers_get(workers=None):
    before = dict(os.environ)
    with hosting._gpus_for_dask_cuda(workers):
        named = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    assert os.environ == before
    return named


def split_card():
    instances = [Card("H100 MIG 1g.10gb", memory=10 << 30, prefix="MIG") for _ in range(2)]
    return Card("H100", memory=pynvml.NVMLError_NoPermission, instances=[None, *instances])


def gb10():
    refused = pynvml.NVMLError_NotSupported
    return Card("GB10", (12, 1), memory=refused, cores=refused)


@pytest.mark.usefixtures("cupy_installed")
def test_a_card_whose_memory_is_not_told_is_used(machine):
    machine(card := gb10())
    assert hosting.local_backend("auto", None) == "gpu"
    assert workers_get() == [card.uuid]


def test_each_mig_instance_is_a_gpu(machine):
    _, first, second = (card := split_card()).instances
    machine(card)
    assert workers_get() == [first.uuid, second.uuid]
    machine(card, listed=second.uuid)
    assert [(gpu.uuid, gpu.memory_bytes) for gpu in visible_gpus()] == [(second.uuid, 10 << 30)]
    machine(card, listed="0")
    assert workers_get() == [first.uuid]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [("0,1,", [0, 1]), ("2, 0", [2, 0]), ("1,7,2", [1]), ("-1", []), ("", []), ("1,1", [1])],
)
def test_the_list_is_read_as_cuda_reads_it(listed, expected, machine):
    machine(*(slots := [Card("H100") for _ in range(3)]), listed=listed)
    assert [gpu.uuid for gpu in visible_gpus()] == [slots[index].uuid for index in expected]


def test_a_card_may_be_named_by_the_start_of_its_uuid(machine):
    first, second = Card("H100"), Card("H100")
    machine(first, second, listed=f"{second.uuid[:12]},{first.uuid}")
    assert workers_get() == [second.uuid, first.uuid]
    assert workers_get(1) == [second.uuid]


@pytest.mark.usefixtures("cupy_installed")
def test_an_old_display_card_in_the_first_slot_is_passed_over(machine, monkeypatch):
    old, new = Card("GT 710", (3, 5)), Card("H100")
    for listed in (None, "0"):
        machine(old, new, listed=listed, cuda_order=[new])
        assert choose_backend("auto") == hosting.local_backend("auto", 1) == "gpu"
        assert workers_get() == [new.uuid]

    machine(old, new)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert hosting.local_backend("auto", None) == "gpu"
    with pytest.raises(ShotmillError, match="has 1 that shotmill can use"):
        hosting.local_backend("auto", 2)
    with pytest.raises(ShotmillError, match=f"GT 710 is too old.*DEVICES={new.uuid}"):
        choose_backend("auto")

    machine(old, new, listed="1", cuda_order=[old])
    with pytest.raises(ShotmillError, match="GT 710 is too old"):
        hosting.local_backend("auto", None)


def test_a_driver_that_does_not_match_its_library_is_an_error(machine):
    machine(Card("H100"), starts=pynvml.NVMLError_LibRmVersionMismatch)
    with pytest.raises(ShotmillError, match=r"driver does not work: .*version mismatch"):
        choose_backend("auto")
    assert choose_backend("cpu") == "cpu"
    with hosting.local_cluster("cpu", 0) as cluster:
        assert cluster.scheduler_address


@pytest.mark.parametrize("error", ["LibraryNotFound", "DriverNotLoaded"])
def test_a_machine_without_a_driver_uses_the_cpu(error, machine):
    machine(starts=getattr(pynvml, f"NVMLError_{error}"))
    assert choose_backend("auto") == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("make_card", [split_card, gb10, lambda: Card("H100")])
def test_dask_cuda_makes_workers_for_such_cards(make_card, machine):
    from dask_cuda import CUDAWorker

    async def make(address, security):
        with hosting._hosting("gpu"), hosting._gpus_for_dask_cuda(None):
            workers = CUDAWorker(
                address, device_memory_limit=None, memory_limit=0, security=security
            )
        await workers.close()  # They were never started.
        return [nanny.env["CUDA_VISIBLE_DEVICES"].split(",")[0] for nanny in workers.nannies]

    machine(Card("GT 710", (3, 5)), make_card())
    with hosting.local_cluster("cpu", 0) as cluster:
        assert asyncio.run(make(cluster.scheduler_address, cluster.security)) == workers_get()


@pytest.mark.gpu
def test_cuda_and_nvml_give_a_card_the_same_uuid():
    assert set(cards._uuids_from_cuda()) == {gpu.uuid for gpu in visible_gpus()}
