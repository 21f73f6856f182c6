"""float16 against float32 on the same shots, by McNemar's exact test at 1%.

Shots are added until each precision has made enough errors, or a limit on shots is reached.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from shotmill import Decoder, MinSum, Model, Relay
from shotmill.decoding.gpu.streams import device_name

MOST_SHOTS = 20_000_000
KINDS = {"relay": Relay(), "min-sum": MinSum(), "bp-osd": MinSum(max_iterations=80, osd_order=10)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuits", nargs="+", type=Path)
parser.add_argument("--detectors", nargs="+", default=["basis", "all"])
parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
parser.add_argument("--errors", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()


def compare(model, settings):
    """Whether each shot failed: a row for float16, and one for float32."""
    decoders = [
        Decoder(model, settings.model_copy(update={"precision": precision}), backend="gpu")
        for precision in ("float16", "float32")
    ]
    sampler = model.circuit.compile_detector_sampler(seed=arguments.seed)
    failed, shots = np.zeros((2, 0), bool), arguments.errors
    while (errors := failed.sum(axis=1).min()) < arguments.errors and failed.shape[1] < MOST_SHOTS:
        if failed.size:
            shots = int(failed.shape[1] * min(10, 1.1 * arguments.errors / (errors + 1) - 1))
        events, truth = sampler.sample(shots, separate_observables=True, bit_packed=True)
        predictions = [each.decode(events, bit_packed=True).observables for each in decoders]
        failed = np.hstack([failed, (np.array(predictions) != truth).any(axis=2)])
    return failed


print(device_name())
for path in arguments.circuits:
    model = Model.from_circuit(path)
    for detectors in arguments.detectors:
        for kind in arguments.kinds:
            half, single = compare(model, KINDS[kind].model_copy(update={"detectors": detectors}))
            differing = max(1, (half != single).sum())
            chance = binomtest((half & ~single).sum(), differing, alternative="greater").pvalue
            print(
                f"{path.stem}, {detectors}, {kind}: {half.sum()} and {single.sum()} errors in "
                f"{len(half):,}; P={chance:.2g}, {'no worse' if chance > 0.01 else 'WORSE'}"
            )
