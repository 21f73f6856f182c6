"""What must hold on any model, checked on random small ones against brute force."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp

from shotmill import Decoder, MinSum, Model, Relay, SumProduct
from support import syndromes_of

few = settings(max_examples=25)  # on a GPU, each compiles a kernel
priors = st.floats(0.001, 0.999)
SHORT = [MinSum(max_iterations=3), SumProduct(max_iterations=3), Relay(legs=2, solutions=2)]


@st.composite
def models(draw):
    shape = draw(st.integers(1, 6)), draw(st.integers(1, 9))
    return Model.from_matrices(
        draw(arrays(bool, shape, fill=st.nothing())),
        draw(arrays(float, shape[1], elements=priors | st.sampled_from([0, 0.5, 1]))),
        draw(arrays(bool, (2, shape[1]))),
    )


@st.composite
def trees(draw):
    """Each check joins one fault that is already in the tree to one or two new ones."""
    rows, faults = [], 1
    for _ in range(draw(st.integers(1, 4))):
        new = draw(st.integers(1, 2))
        rows.append([draw(st.integers(0, faults - 1)), *range(faults, faults + new)])
        faults += new
    checks = [np.isin(np.arange(faults), row) for row in rows]
    return Model.from_matrices(checks, draw(arrays(float, faults, elements=priors)))


def every(bits):
    return np.array(list(product([False, True], repeat=bits)))


def decode_all(model, decoder, backend):
    syndromes = every(model.num_detectors)
    result = Decoder(model, decoder, backend=backend).decode(
        syndromes, corrections=True, posteriors=True
    )
    return syndromes, result


@few
@given(models(), st.sampled_from(SHORT))
def test_converged_means_that_the_answer_explains_the_syndrome(backend, model, decoder):
    syndromes, result = decode_all(model, decoder, backend)
    explained = (syndromes_of(model.checks, result.corrections) == syndromes).all(axis=1)
    np.testing.assert_array_equal(result.converged, explained)
    flips = syndromes_of(model.observables, result.corrections)
    np.testing.assert_array_equal(result.observables, flips)


@few
@given(models(), st.sampled_from(SHORT), st.sampled_from([0, 1, 4]))
def test_osd_explains_every_syndrome_that_can_happen(backend, model, decoder, order):
    faults = every(model.num_faults)
    possible = faults[(np.where(faults, model.priors, 1 - model.priors) > 0).all(axis=1)]
    reachable = {row.tobytes() for row in syndromes_of(model.checks, possible)}

    syndromes, result = decode_all(model, decoder.model_copy(update={"osd_order": order}), backend)
    assert result.converged.tolist() == [row.tobytes() in reachable for row in syndromes]
    answers = result.corrections[result.converged]
    np.testing.assert_array_equal(syndromes_of(model.checks, answers), syndromes[result.converged])


@few
@pytest.mark.parametrize(("kind", "pool"), [(SumProduct, logsumexp), (MinSum, np.max)])
@given(model=trees())
def test_on_a_tree_the_posteriors_are_exact(backend, kind, pool, model):
    precision, tolerance = ("float64", 1e-9) if backend == "cpu" else ("float32", 2e-4)
    decoder = kind(max_iterations=10, early_exit=False, precision=precision)
    syndromes, result = decode_all(model, decoder, backend)

    faults = every(model.num_faults)
    scores = np.log(np.where(faults, model.priors, 1 - model.priors)).sum(axis=1)
    for syndrome, found in zip(syndromes, result.posteriors, strict=True):
        fits = (syndromes_of(model.checks, faults) == syndrome).all(axis=1)
        exact = [pool(scores[fits & ~on]) - pool(scores[fits & on]) for on in faults.T]
        assert found == pytest.approx(exact, abs=tolerance)
    assert (result.iterations == 10).all()
