import tomllib

import pytest

from shotmill import Auto, ShotmillError, Sweep, Tuned, default_decoder, tune
from support import built_in

PROBLEM = {"code": "bb72", "p": 0.005, "rounds": 2}
LAME = {"kind": "min_sum", "detectors": "basis", "scale": 0.3, "max_iterations": 10}


def sweep(problem=PROBLEM, decoder=LAME):
    return Sweep(stop={"max_shots": 1}, problems=problem, decoders=decoder)


def pasted(tuned):
    return sweep(decoder=tomllib.loads(tuned.as_toml())["decoders"]).decoders[0]


def test_a_poor_setting_is_improved_and_confirmed(cluster):
    tuned = tune(sweep(), seconds=5, backend="cpu", scheduler=cluster.scheduler_address)
    assert tuned.confirmed
    assert tuned.errors[1] < tuned.errors[0] / 2
    assert (
        pasted(tuned)
        == tuned.settings
        == sweep(decoder=LAME | {"scale": tuned.settings.scale}).decoders[0]
    )


def test_a_cascade_can_be_pasted():
    cascade = default_decoder(built_in("bb72", 0.003)).model_copy(update={"name": 'a "b" \\ é'})
    assert pasted(Tuned(cascade, False, 1, 1, (1, 1), (1, 1), 1)) == cascade


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (sweep(PROBLEM | {"p": [0.1, 0.2]}), "one problem and one decoder"),
        (sweep(decoder={"kind": "sum_product"}), "nothing to tune"),
        (sweep({"code": "repetition", "distance": 9, "p": 1e-6}, Auto()), "too few to compare"),
    ],
    ids=["grid", "kind", "rare"],
)
def test_what_cannot_be_tuned_is_refused(asked, message, cluster):
    with pytest.raises(ShotmillError, match=message):
        tune(asked, seconds=2, backend="cpu", scheduler=cluster.scheduler_address)
