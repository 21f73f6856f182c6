"""The tuned launch shape against the best of all that fit, timed afresh side by side."""

import argparse
import time
from functools import partial
from pathlib import Path

import cupy

from shotmill import Model, Relay
from shotmill.decoding.answers import Extras
from shotmill.decoding.gpu import checking, programs
from shotmill.decoding.gpu.backend import GpuBackend
from shotmill.decoding.gpu.decoders import GpuPropagator
from shotmill.decoding.gpu.shapes import time_shapes, trial_schedule, trial_shots
from shotmill.decoding.gpu.streams import device_name
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.views import Views

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="+", help="CIRCUIT:all or CIRCUIT:basis")
backend, schedule = GpuBackend(), trial_schedule(Schedule.of(Relay()))

print(device_name())
for name in parser.parse_args().models:
    path, detectors = name.rsplit(":", 1)
    graph = Views(Model.from_circuit(path)).graph(detectors)
    shapes = programs.all_shapes(graph, "float16", backend.card, False)
    build = partial(GpuPropagator, graph, schedule, "float16", Extras(), backend.card)
    events = cupy.asarray(checking.trial_events(graph, trial_shots(graph), graded=False))

    began = time.perf_counter()
    few = time_shapes(programs.promising(shapes), build, events)
    seconds, every = time.perf_counter() - began, time_shapes(shapes, build, events)
    tuned, best = min(few, key=few.get), min(every, key=every.get)
    print(
        f"{Path(path).stem}, {detectors}: tuned {tuple(tuned)} from {len(few)} in {seconds:.0f} s, "
        f"{every[tuned] / every[best] - 1:.1%} slower than {tuple(best)}, best of {len(every)}; "
        f"untuned {tuple(shapes[0])} is {every[shapes[0]] / every[best] - 1:.1%} slower"
    )
