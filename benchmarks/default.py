"""The default decoder against Relay-5 and min-sum with OSD-CS10, on the same shots."""

import argparse
from pathlib import Path

import stim
from paired import compare

from shotmill import Decoder, MinSum, Model, Relay
from shotmill.problems.circuit_text import rewrite

RIVALS = {"Relay-5": Relay(solutions=5), "BP+OSD": MinSum(max_iterations=80, osd_order=10)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuit", type=Path)
parser.add_argument("--noise", type=float, default=1, help="multiplies every probability")
parser.add_argument("--errors", type=int, default=200)
parser.add_argument("--seed", type=int, default=2027)
arguments = parser.parse_args()


def noisier(instruction):
    if not stim.gate_data(instruction.name).is_noisy_gate:
        return str(instruction)
    chances = [arguments.noise * chance for chance in instruction.gate_args_copy()]
    return str(stim.CircuitInstruction(instruction.name, instruction.targets_copy(), chances))


model = Model.from_circuit(
    stim.Circuit(rewrite(stim.Circuit.from_file(arguments.circuit), noisier))
)
default = Decoder(model)
for name, settings in RIVALS.items():
    for detectors in ("basis", "all"):
        rival = Decoder(model, settings.model_copy(update={"detectors": detectors}))
        verdict = compare(default, rival, arguments.errors, arguments.seed)
        print(f"{arguments.circuit.stem} × {arguments.noise}, {name}, {detectors}: {verdict}")
