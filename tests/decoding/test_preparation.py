"""What is worked out about a model is worked out once, and changes no answer."""

import gc
import pickle
import weakref
from dataclasses import asdict
from unittest import mock

import numpy as np
import pytest

from shotmill import Decoder, Lookup, MinSum, Model, Window, memory_circuit
from shotmill.decoding import views
from shotmill.decoding.devices import open_backend
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.stages import late_lookup


def test_a_worker_does_not_repeat_the_search_for_the_distance():
    model = Model.from_circuit(memory_circuit("bb72", 0.001, rounds=3))
    sent = pickle.dumps(Recipe.of(model, Decoder(model, backend="cpu").settings))
    with mock.patch.object(views, "rough_distance", side_effect=AssertionError):
        recipe = pickle.loads(sent)
        recipe.build(open_backend("cpu", threads=1))
        assert recipe.views.distance == 6


def test_a_models_tables_go_with_it():
    model = Model.from_circuit(memory_circuit("surface", 0.001, distance=3, rounds=60))
    Decoder(model, backend="cpu")
    graph = weakref.ref(views.Views(model.without_source).graph("basis"))
    assert graph() is not None
    del model
    gc.collect()
    assert graph() is None


def test_a_long_model_is_cut_once_and_keeps_only_its_last_windows():
    model = Model.from_circuit(memory_circuit("surface", 0.001, distance=3, rounds=60))
    narrow, wide = (Window(width=width, step=1, decoder=MinSum()) for width in (3, 4))
    first = Recipe.of(model, narrow).windows[narrow].windows
    assert Recipe.of(model, narrow).windows[narrow].windows is first
    assert len(Recipe.of(model, wide).windows[wide].windows.places) == len(first.places) - 1
    assert Recipe.of(model, narrow).windows[narrow].windows is not first


def test_a_new_decoder_sees_priors_that_were_changed_in_place():
    model = Model.from_matrices([[1, 1]], [0.1, 0.2], observables=[[1, 0]])
    assert not Decoder(model, MinSum(), backend="cpu").decode([[1]]).observables.item()
    model.priors[0] = 0.3
    assert Decoder(model, MinSum(), backend="cpu").decode([[1]]).observables.item()


@pytest.mark.parametrize("faults", [0, 1, 2, 400])
def test_a_lookup_that_is_made_late_answers_alike(faults, backend):
    model = Model.from_circuit(memory_circuit("surface", 0.001, distance=3, rounds=100))
    chosen = np.random.default_rng(faults).integers(model.num_faults, size=(5, faults))
    events = np.array([model.checks[:, each].sum(axis=1) % 2 for each in chosen])
    early = Decoder(model, Lookup(), backend=backend).decode(events)
    with mock.patch.object(late_lookup, "_MOST_EARLY_FAULTS", 0):
        late = Decoder(model, Lookup(), backend=backend).decode(events)
    assert early.converged.tolist() == [faults <= 2] * 5
    np.testing.assert_equal(asdict(late), asdict(early))


def test_a_lookup_that_is_made_late_is_not_replayed_as_a_graph():
    model = Model.from_circuit(memory_circuit("surface", 0.001, distance=3))
    recipe, backend = Recipe.of(model, Lookup()), open_backend("cpu", threads=1)
    assert recipe.build(backend).can_attempt
    with mock.patch.object(late_lookup, "_MOST_EARLY_FAULTS", 0):
        assert not recipe.build(backend).can_attempt
