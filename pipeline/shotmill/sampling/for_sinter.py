"""Our decoders inside sinter: `--custom_decoders_module_function shotmill:sinter_decoders`."""

import dataclasses
import secrets
import time
from collections import Counter

import numpy as np
import sinter
import stim
from numpy.typing import NDArray

from shotmill.decoding.decoder import Decoder
from shotmill.decoding.default import for_model
from shotmill.decoding.devices import BackendChoice, choose_backend, open_backend, with_precision
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.settings import Auto, MinSum, Relay, Settings, SumProduct
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model
from shotmill.sampling.counters import DISCARDS, ERRORS, UNCONVERGED
from shotmill.sampling.experiment import Experiment, Job
from shotmill.sampling.shots import shot_source

_FIRST_BATCH = 64
_BATCH_SECONDS = 2.0


def sinter_decoders() -> dict[str, sinter.Decoder | sinter.Sampler]:
    """For each family: a decoder, a sampler, and a sampler with `detectors="basis"`."""
    families = {
        "relay": Relay(),
        "relay-5": Relay(solutions=5),
        "min-sum": MinSum(),
        "sum-product": SumProduct(),
        "bp-osd": MinSum(max_iterations=80, osd_order=10),
    }
    decoders: dict[str, sinter.Decoder | sinter.Sampler] = {
        "shotmill-auto": SinterDecoder(Auto()),
        "shotmill-auto-sampler": SinterSampler(Auto()),
    }
    for name, settings in families.items():
        decoders[f"shotmill-{name}"] = SinterDecoder(settings)
        decoders[f"shotmill-{name}-sampler"] = SinterSampler(settings)
        basis = settings.model_copy(update={"detectors": "basis"})
        decoders[f"shotmill-{name}-basis-sampler"] = SinterSampler(basis)
    return decoders


@dataclasses.dataclass
class SinterDecoder(sinter.Decoder):  # type: ignore[misc]
    """Decodes the shots that sinter draws, which come 1,024 at a time unless it is told more."""

    settings: Settings | Auto
    backend: BackendChoice = "auto"

    def compile_decoder_for_dem(self, *, dem: stim.DetectorErrorModel) -> sinter.CompiledDecoder:
        decoder = Decoder(Model.from_dem(dem), self.settings, backend=self.backend, threads=1)
        return _CompiledDecoder(decoder)


@dataclasses.dataclass
class SinterSampler(sinter.Sampler):  # type: ignore[misc]
    """Draws its own shots on the device, in batches as large as it likes: far quicker on a GPU."""

    settings: Settings | Auto
    backend: BackendChoice = "auto"

    def compiled_sampler_for_task(self, task: sinter.Task) -> sinter.CompiledSampler:
        if task.postselected_observables_mask is not None:
            raise ShotmillError(
                "shotmill's samplers do not postselect on observables. Use its plain decoders."
            )
        sampled = decoded = Model.from_circuit(task.circuit)
        if task.detector_error_model is not None:  # which need not be the circuit's own
            decoded = Model.from_dem(task.detector_error_model)
            decoded = dataclasses.replace(decoded, circuit=task.circuit)
        backend = choose_backend(self.backend)
        recipe = Recipe.of(decoded, with_precision(for_model(self.settings, decoded), backend))
        postselected = []
        if task.postselection_mask is not None:
            mask = np.unpackbits(task.postselection_mask, bitorder="little")
            postselected = np.flatnonzero(mask).tolist()
        # sinter adds up what its processes report, so no two may draw the same shots.
        job = Job(shot_source(sampled, secrets.randbits(63)), recipe, postselected)
        return _CompiledSampler(Experiment(job, open_backend(backend)))


@dataclasses.dataclass
class _CompiledDecoder(sinter.CompiledDecoder):  # type: ignore[misc]
    decoder: Decoder

    def decode_shots_bit_packed(
        self, *, bit_packed_detection_event_data: NDArray[np.uint8]
    ) -> NDArray[np.uint8]:
        result = self.decoder.decode(bit_packed_detection_event_data, bit_packed=True)
        return np.asarray(result.observables)


class _CompiledSampler(sinter.CompiledSampler):  # type: ignore[misc]
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._done, self._batch = 0, _FIRST_BATCH

    def handles_throttling(self) -> bool:
        return True

    def sample(self, suggested_shots: int) -> sinter.AnonTaskStats:
        shots, began = min(suggested_shots, self._batch), time.perf_counter()
        counts = self._experiment.run(np.array([self._done, self._done + shots])).counts
        seconds = time.perf_counter() - began
        self._done += shots
        # At most doubling the total keeps the overshoot of max_errors small.
        self._batch = max(_FIRST_BATCH, min(self._done, int(shots * _BATCH_SECONDS / seconds)))
        return sinter.AnonTaskStats(
            shots=shots,
            errors=counts[ERRORS.name].item(),
            discards=counts[DISCARDS.name].item(),
            seconds=seconds,
            custom_counts=Counter(unconverged=counts[UNCONVERGED.name].item()),
        )
