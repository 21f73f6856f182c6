"""Models and shots that several test files use."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import stim
from distributed import LocalCluster

from shotmill import Model, Sweep, memory_circuit
from shotmill.analysis.paired_errors import PairedErrors
from shotmill.decoding.gpu.layout import Card

ROOT = Path(__file__).parents[1]
H100 = Card(90, 232_448, 233_472, 2048)
T4 = Card(75, 65_536, 65_536, 1024)


def public_file(name):
    """A file from the public data that may lie beside the checkout."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside this checkout")
    return path


def dem_model(text):
    return Model.from_dem(stim.DetectorErrorModel(text.replace(";", "\n")))


@cache
def built_in(code, p, **options):
    return Model.from_circuit(memory_circuit(code, p, **options))


def stim_shots(model, shots, seed=1):
    """(events, observables), drawn by Stim."""
    return model.circuit.compile_detector_sampler(seed=seed).sample(
        shots, separate_observables=True
    )


def matrix_shots(model, shots, seed=1):
    faults = np.random.default_rng(seed).random((shots, model.num_faults)) < model.priors
    return syndromes_of(model.checks, faults), syndromes_of(model.observables, faults)


def syndromes_of(matrix, faults):
    return (matrix @ faults.T.astype(np.uint8)).T % 2 == 1


@cache
def ragged_model(seed=0):
    """Every awkward shape at once: heavy and empty rows and columns, odd priors, 70 observables."""
    rng = np.random.default_rng(seed)
    checks = rng.random((70, 300)) < 0.03
    checks[0] = rng.random(300) < 0.7
    checks[:, 0] = rng.random(70) < 0.25
    checks[1] = checks[:, 1] = False
    checks[2] = np.arange(300) == 7
    priors = rng.uniform(0.001, 0.05, 300)
    priors[2:7] = 0, 1, 0.5, 0.9, 1e-30
    return Model.from_matrices(checks, priors, rng.random((70, 300)) < 0.1)


def assert_same_answers(found, expected):
    for field, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, field), values, err_msg=field)


def significantly_worse(ours_failed, theirs_failed):
    """McNemar's exact test at 1%, on the same shots."""
    return PairedErrors.of(ours_failed, theirs_failed).p_worse < 0.01


def small_sweep(stop, *, p=(0.01,), decoders=None, seed=0):
    problems = {"code": "surface", "distance": 3, "p": p}
    decoders = decoders or [{"kind": "min_sum", "precision": "float32"}]
    return Sweep(seed=seed, stop=stop, problems=[problems], decoders=decoders)


def counts_of(dataset):
    """All of a dataset that must not depend on how it was run."""
    counts = dataset.drop_vars("seconds").sortby("id")
    return {name: values.fillna(-1).values.tolist() for name, values in counts.items()}


def open_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
