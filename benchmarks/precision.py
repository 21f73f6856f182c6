"""float16 against float32 on the same shots, by McNemar's exact test at 1%."""

import argparse
from pathlib import Path

from paired import compare

from shotmill import Decoder, MinSum, Model, Relay
from shotmill.decoding.gpu.streams import device_name

KINDS = {"relay": Relay(), "min-sum": MinSum(), "bp-osd": MinSum(max_iterations=80, osd_order=10)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuits", nargs="+", type=Path)
parser.add_argument("--detectors", nargs="+", default=["basis", "all"])
parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
parser.add_argument("--errors", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()


print(device_name())
for path in arguments.circuits:
    model = Model.from_circuit(path)
    for detectors in arguments.detectors:
        for kind in arguments.kinds:
            half, single = (
                Decoder(
                    model,
                    KINDS[kind].model_copy(update={"detectors": detectors, "precision": precision}),
                )
                for precision in ("float16", "float32")
            )
            verdict = compare(half, single, arguments.errors, arguments.seed)
            print(f"{path.stem}, {detectors}, {kind}: {verdict}")
