"""The tuned launch shape against the best of all that fit, timed afresh side by side."""

import argparse
import time
from functools import partial
from pathlib import Path

from shotmill import Model, Relay
from shotmill.decoding.backend import Extras
from shotmill.decoding.gpu import programs, tuning
from shotmill.decoding.gpu.backend import GpuBackend
from shotmill.decoding.gpu.streams import device_name
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import Schedule
from shotmill.sampling.shots import shot_source, split_row

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="+", help="CIRCUIT:all or CIRCUIT:basis")
backend, schedule = GpuBackend(), tuning.trial_schedule(Schedule.of(Relay()))

print(device_name())
for name in parser.parse_args().models:
    path, detectors = name.rsplit(":", 1)
    model = Model.from_circuit(path)
    graph = Graph.of(model, detectors)
    shapes = programs.all_shapes(graph, "float16", backend.card, False)
    build = partial(backend.shaped_propagator, graph, schedule, "float16", Extras())

    def search(candidates, seed):
        rows = shot_source(model, seed).sampler(backend)(0, tuning.trial_shots(graph))  # noqa: B023
        return tuning.time_shapes(candidates, build, split_row(rows, model.num_detectors)[0])  # noqa: B023

    began = time.perf_counter()
    few = search(programs.promising(shapes), seed=0)
    seconds, every = time.perf_counter() - began, search(shapes, seed=1)
    tuned, best = min(few, key=few.get), min(every, key=every.get)
    print(
        f"{Path(path).stem}, {detectors}: tuned {tuple(tuned)} from {len(few)} in {seconds:.0f} s, "
        f"{every[tuned] / every[best] - 1:.1%} slower than {tuple(best)}, best of {len(every)}; "
        f"untuned {tuple(shapes[0])} is {every[shapes[0]] / every[best] - 1:.1%} slower"
    )
