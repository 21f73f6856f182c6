"""What checking the GPU's kernels adds to the default decoder's first shots of a circuit.

Two processes start side by side, each with empty caches. One takes every kernel to have passed.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import loky


def first_run(circuit, is_checked):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUPY_CACHE_DIR=folder, XDG_CACHE_HOME=folder, CUDA_CACHE_DISABLE="1")
        from shotmill import Decoder, Model
        from shotmill.decoding.gpu.checking import Verdicts

        if not is_checked:
            Verdicts.has_passed = lambda *_: True
        model = Model.from_circuit(circuit)
        events = model.circuit.compile_detector_sampler(seed=0).sample(10_000)
        decoder, began = Decoder(model, backend="gpu"), time.perf_counter()
        decoder.decode(events[:0])  # This compiles every stage.
        decoder.decode(events)
        return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("circuit", type=Path)
    with loky.ProcessPoolExecutor(2) as pool:
        times = pool.map(partial(first_run, parser.parse_args().circuit), (True, False))
        print("{:.1f} s with the checks, and {:.1f} s without".format(*times))
