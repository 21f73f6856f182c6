"""Timing many decoders on one device, for the scripts beside this one."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from shotmill.decoding.default import for_model
from shotmill.decoding.devices import choose_backend, open_backend
from shotmill.decoding.precision import with_precision
from shotmill.sampling.experiment import Experiment, Job

PILOT_START = 1 << 50  # Shots from here on warm a decoder up, and are never counted.


def take_turns(prepare, cases):
    """`prepare(case)` compiles, and returns a function that measures. Each case has a process.
    They all prepare side by side, and then measure one at a time. Returns the results."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        turn = partial(_turn, prepare, manager.Barrier(len(cases)), manager.Lock())
        return list(pool.map(turn, cases))


def _turn(prepare, ready, device, case):
    try:
        measure = prepare(case)
    finally:
        ready.wait()
    with device:
        try:
            return measure()
        finally:
            del measure
            _free_device_memory()


def _free_device_memory():
    """Or else the processes that have had their turn would fill the card."""
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


def experiment_of(model, settings, seed):
    """What a sweep's worker holds for one point."""
    backend = choose_backend("auto")
    settings = with_precision(for_model(settings, model), backend)
    device = open_backend(backend, threads=multiprocessing.cpu_count())
    experiment = Experiment(Job.of(model, settings, seed), device)
    timed(experiment, PILOT_START, 1000)
    return experiment


def timed(experiment, start, shots):
    """The counts of these shots, and the seconds that drawing and decoding them took."""
    began = time.perf_counter()
    counts = experiment.run(np.array([start, start + shots])).counts
    return {name: each[0] for name, each in counts.items()}, time.perf_counter() - began
