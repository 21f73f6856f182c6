"""The default decoder through `Decoder.decode`, `shotmill decode` and `sinter collect`."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import sinter

from shotmill import Decoder, Model, sinter_decoders

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuit", type=Path)
parser.add_argument("--shots", type=int, default=1_000_000)


def report(name, shots, call, calls=1):
    seconds = []
    for _ in range(calls):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    median = np.median(seconds)
    print(f"{name}: {shots:,} shots in {median:.3g} s, {shots / median:,.0f} shots/s")


def report_command(circuit, form, rows):
    with tempfile.TemporaryDirectory() as folder:
        rows.tofile(path := Path(folder, "shots"))
        command = [
            *(sys.executable, "-m", "shotmill_flows", "decode", "--circuit", circuit),
            *("--in", path, "--in_format", form, "--out", path.with_name("out")),
            *("--out_format", form),
        ]
        name = f"shotmill decode, {form}, start-up included"
        report(name, len(rows), lambda: subprocess.run(command, check=True))


def main(circuit, shots):
    model = Model.from_circuit(circuit)
    packed = model.circuit.compile_detector_sampler(seed=0).sample(shots, bit_packed=True)
    unpacked = np.unpackbits(packed, axis=1, count=model.num_detectors, bitorder="little").view(
        bool
    )
    decoder = Decoder(model)
    report("decode, bit-packed", shots, lambda: decoder.decode(packed, bit_packed=True), calls=5)
    report("decode, one shot", 1, lambda: decoder.decode(packed[:1], bit_packed=True), calls=21)
    report("decode, bool", shots, lambda: decoder.decode(unpacked), calls=3)

    report_command(circuit, "b8", np.tile(packed, (10, 1)))
    lines = np.pad(unpacked + np.uint8(ord("0")), [(0, 0), (0, 1)], constant_values=ord("\n"))
    report_command(circuit, "01", lines)

    options = {
        "tasks": [sinter.Task(circuit=model.circuit, decoder="shotmill-auto-sampler")],
        "custom_decoders": sinter_decoders(),
        "max_shots": 50 * shots,
    }
    report(
        "sinter, start-up included", 50 * shots, lambda: sinter.collect(num_workers=1, **options)
    )


if __name__ == "__main__":
    main(**vars(parser.parse_args()))
