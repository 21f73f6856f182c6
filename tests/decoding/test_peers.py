"""Shot by shot against ldpc and relay-bp, in float64.

Rounding differences grow from one iteration to the next, so only short decodes can be compared.
Even those part ways at a tie: a sum that is zero, but for the order in which it was added up.
"""

import numpy as np
import pytest
from scipy import sparse

from shotmill import Decoder, MinSum, Model, Relay, SumProduct
from shotmill.decoding.cpu.propagate import memory_strength
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import Schedule
from support import built_in, matrix_shots, significantly_worse, syndromes_of

ldpc = pytest.importorskip("ldpc")

SHORT = 20
EXACT = {"precision": "float64"}


@pytest.fixture(scope="module", params=["as built", "no two priors equal"])
def model(request):
    model = built_in("bb72", 0.004, rounds=3).basis_model
    if request.param == "as built":
        return model
    jitter = np.random.default_rng(0).uniform(0.9, 1.1, model.num_faults)
    return Model.from_matrices(model.checks, model.priors * jitter, model.observables)


def decode(model, settings, events):
    return Decoder(model, settings, backend="cpu").decode(events, corrections=True, posteriors=True)


def by_ldpc(kind, model, events, **options):
    peer = kind(sparse.csr_matrix(model.checks), error_channel=list(model.priors), **options)
    rows = [(peer.decode(row).copy(), peer.converge, peer.iter) for row in events.astype(np.uint8)]
    return map(np.array, zip(*rows, strict=True))


def by_relay_bp(model, events, **options):
    relay_bp = pytest.importorskip("relay_bp")
    peer = relay_bp.RelayDecoderF64(sparse.csr_matrix(model.checks), model.priors, **options)
    results = peer.decode_detailed_batch(np.ascontiguousarray(events, np.uint8))
    return map(
        np.array, zip(*((r.decoding, r.success, r.iterations) for r in results), strict=True)
    )


def differing(ours, answers, iterations):
    return (ours.corrections != answers).any(axis=1) | (ours.iterations != iterations)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (MinSum(), {"bp_method": "ms", "ms_scaling_factor": 1.0}),
        (MinSum(scale=0.8), {"bp_method": "ms", "ms_scaling_factor": 0.8}),
        (MinSum(scale="adaptive"), {"bp_method": "ms", "ms_scaling_factor": 0.0}),
        (SumProduct(), {"bp_method": "ps"}),
    ],
    ids=["min-sum", "scaled", "adaptive", "sum-product"],
)
def test_short_decodes_agree_with_ldpc(model, settings, options, record_property):
    events = matrix_shots(model, 1000)[0]
    events = events[events.any(axis=1)]  # ldpc does not iterate on an empty syndrome
    answers, done, iterations = by_ldpc(ldpc.BpDecoder, model, events, max_iter=SHORT, **options)
    ours = decode(model, settings.model_copy(update=EXACT), events)
    assert done.sum() > 500

    odd = np.flatnonzero(done & differing(ours, answers, iterations))
    record_property("ties", f"{len(odd)} of {done.sum()}")
    for shot in odd:  # each must have met a posterior of zero on the way
        steps = range(1, iterations[shot] + 1)
        partial = (settings.model_copy(update={**EXACT, "max_iterations": n}) for n in steps)
        assert min(abs(decode(model, s, events[[shot]]).posteriors).min() for s in partial) < 1e-9
    assert len(odd) < 0.02 * done.sum()


@pytest.mark.parametrize(
    ("first", "length", "solutions"), [(80, 60, 1), (3, 3, 1), (3, 3, 3)], ids=str
)
def test_short_decodes_agree_with_relay_bp(model, first, length, solutions, record_property):
    settings = Relay(
        first_iterations=first, leg_iterations=length, legs=30, solutions=solutions, **EXACT
    )
    graph, gammas = Graph.of(model), np.empty((settings.legs + 1, model.num_faults))
    for leg, row in enumerate(gammas):
        row[graph.faults] = [
            memory_strength(Schedule.of(settings), leg, v) for v in range(len(row))
        ]
    assert -0.24 <= gammas.min() < -0.23
    assert 0.65 < gammas.max() <= 0.66

    events = matrix_shots(model, 2000)[0]
    answers, done, iterations = by_relay_bp(
        model,
        events,
        gamma0=settings.gamma0,
        pre_iter=first,
        num_sets=settings.legs,
        set_max_iter=length,
        explicit_gammas=gammas,
        stop_nconv=solutions,
    )
    ours = decode(model, settings, events)
    iterations += solutions  # relay-bp does not count the iteration in which a leg converges
    short = done & (iterations <= SHORT)
    assert (iterations[short] > 3).sum() > 200
    np.testing.assert_array_equal(ours.iterations[short], iterations[short])

    odd = short & differing(ours, answers, iterations)  # only solutions of equal weight may differ
    record_property("ties", f"{odd.sum()} of {short.sum()}")
    weights = np.log((1 - model.priors) / model.priors)
    assert ours.corrections[odd] @ weights == pytest.approx(answers[odd] @ weights, abs=1e-4)
    assert odd.sum() < 0.01 * short.sum()


@pytest.mark.parametrize(("method", "order"), [("osd_0", 0), ("osd_cs", 10)])
def test_osd_is_no_worse_than_ldpcs(method, order):
    model = built_in("bb72", 0.008, rounds=2).basis_model
    events, truth = matrix_shots(model, 2000)
    options = {"bp_method": "ms", "max_iter": 5, "osd_method": method, "osd_order": order}
    answers, *_ = by_ldpc(ldpc.BpOsdDecoder, model, events, ms_scaling_factor=1.0, **options)
    theirs = (syndromes_of(model.observables, answers) != truth).any(axis=1)
    result = decode(model, MinSum(max_iterations=5, osd_order=order, **EXACT), events)
    ours = (result.observables != truth).any(axis=1)
    assert theirs.sum() >= 200
    assert not significantly_worse(ours, theirs)
    assert (result.corrections == answers).all(axis=1).mean() > 0.8
