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
from shotmill.decoding.devices import BackendChoice, choose_backend, open_backend
from shotmill.decoding.heralded import recipe_for, settings_for
from shotmill.decoding.precision import with_precision
from shotmill.decoding.settings import Auto, MinSum, Relay, Settings, SumProduct
from shotmill.errors import ShotmillError
from shotmill.problems.heralds import find_heralds
from shotmill.problems.model import Model
from shotmill.sampling.counters import DISCARDS, ERRORS, UNCONVERGED
from shotmill.sampling.experiment import Experiment, Job
from shotmill.sampling.shots import shot_source

_FIRST_BATCH = 64
_BATCH_SECONDS = 2.0


def sinter_decoders() -> dict[str, sinter.Decoder | sinter.Sampler]:
    """Our decoders by name, for sinter's `custom_decoders`.

    Each is there as a decoder, and with "-sampler" as a sampler. A name with "-basis" decodes only
    the detectors of the observables' own basis.

    Example:
        >>> import shotmill
        >>> decoders = shotmill.sinter_decoders()
        >>> decoders["shotmill-auto-high"].settings.effort
        'high'
        >>> [name.removeprefix("shotmill-") for name in decoders if "osd" in name]
        ['bp-osd', 'bp-osd-sampler', 'bp-osd-basis', 'bp-osd-basis-sampler']
    """
    families: dict[str, Settings] = {
        "relay": Relay(),
        "relay-5": Relay(solutions=5),
        "min-sum": MinSum(),
        "sum-product": SumProduct(),
        "bp-osd": MinSum(max_iterations=80, osd_order=10),
    }
    named: dict[str, Settings | Auto] = {"auto": Auto(), "auto-high": Auto(effort="high")}
    for name, family in families.items():
        named |= {name: family, f"{name}-basis": family.model_copy(update={"detectors": "basis"})}
    return {
        f"shotmill-{name}{ending}": wrap(settings)
        for name, settings in named.items()
        for ending, wrap in (("", SinterDecoder), ("-sampler", SinterSampler))
    }


@dataclasses.dataclass
class SinterDecoder(sinter.Decoder):  # type: ignore[misc]
    """Decodes the shots that sinter draws, which come 1,024 at a time unless it is told more.

    Example:
        >>> import numpy as np, shotmill, stim
        >>> dem = stim.DetectorErrorModel("error(0.1) D0 L0")
        >>> compiled = shotmill.SinterDecoder(shotmill.Auto()).compile_decoder_for_dem(dem=dem)
        >>> events = np.array([[0], [1]], np.uint8)
        >>> compiled.decode_shots_bit_packed(bit_packed_detection_event_data=events).tolist()
        [[0], [1]]
    """

    settings: Settings | Auto
    backend: BackendChoice = "auto"

    def compile_decoder_for_dem(self, *, dem: stim.DetectorErrorModel) -> sinter.CompiledDecoder:
        decoder = Decoder(Model.from_dem(dem), self.settings, backend=self.backend, threads=1)
        return _CompiledDecoder(decoder)


@dataclasses.dataclass
class SinterSampler(sinter.Sampler):  # type: ignore[misc]
    """Draws its own shots on the device, in batches as large as it likes: far quicker on a GPU.

    Example:
        >>> import shotmill, sinter
        >>> task = sinter.Task(circuit=shotmill.memory_circuit("repetition", 0.01, distance=3))
        >>> shotmill.SinterSampler(shotmill.Auto()).compiled_sampler_for_task(task).sample(50).shots
        50
    """

    settings: Settings | Auto
    backend: BackendChoice = "auto"

    def compiled_sampler_for_task(self, task: sinter.Task) -> sinter.CompiledSampler:
        if task.postselected_observables_mask is not None:
            raise ShotmillError(
                "shotmill's samplers do not postselect on observables. Use its plain decoders."
            )
        sampled = decoded = Model.from_circuit(task.circuit)
        if task.detector_error_model is not None:  # which need not be the circuit's own
            given = Model.from_dem(task.detector_error_model)
            # Only the circuit says which detectors are heralds.
            if not (find_heralds(sampled) and _have_same_faults(given, sampled)):
                decoded = dataclasses.replace(given, circuit=task.circuit)
        backend = choose_backend(self.backend)
        recipe = recipe_for(decoded, with_precision(settings_for(decoded, self.settings), backend))
        postselected = []
        if task.postselection_mask is not None:
            mask = np.unpackbits(task.postselection_mask, bitorder="little")
            postselected = np.flatnonzero(mask).tolist()
        # sinter adds up what its processes report, so no two may draw the same shots.
        job = Job(shot_source(sampled, secrets.randbits(63)), recipe, postselected)
        return _CompiledSampler(Experiment(job, open_backend(backend)))


def _have_same_faults(first: Model, second: Model) -> bool:
    """Up to rounding, since Stim adds up priors in another order when it decomposes faults."""
    pairs = (first.checks, second.checks), (first.observables, second.observables)
    if any(a.shape != b.shape or (a != b).nnz for a, b in pairs):
        return False
    return bool(np.allclose(first.priors, second.priors, rtol=1e-6, atol=0))


@dataclasses.dataclass
class _CompiledDecoder(sinter.CompiledDecoder):  # type: ignore[misc]
    decoder: Decoder

    def decode_shots_bit_packed(
        self, *, bit_packed_detection_event_data: NDArray[np.uint8]
    ) -> NDArray[np.uint8]:
        result = self.decoder.decode(bit_packed_detection_event_data, bit_packed=True)
        if (discarded := result.confidence < 0).any():  # sinter reads an extra byte as a discard.
            return np.column_stack([result.observables, discarded])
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
