import pytest

from shotmill import ShotmillError, Sweep, memory_circuit
from shotmill.cluster import pool
from shotmill.store.sweeps import Contents
from shotmill.sweep import run
from shotmill.sweep.plan import Plan

STOP = "[stop]\nmax_shots = 1e3\n"
SURFACE = STOP + '[[problems]]\ncode = "surface"\ndistance = 3\np = 0.01\n'
RELAY = '[[decoders]]\nkind = "relay"\n'


def plan(tmp_path, text, encoding="utf-8"):
    (tmp_path / "sweep.toml").write_bytes(text.encode(encoding))
    return Plan(Sweep.from_file(tmp_path / "sweep.toml"), "cpu", Contents(tmp_path / "none"))


def test_lists_multiply_into_a_grid(tmp_path):
    text = SURFACE.replace("3\n", "[3, 5]\n").replace("1e[3, 5]", "9") + 'basis = ["X", "Z"]\n'
    names = [point.name for point in plan(tmp_path, text + RELAY).points]
    assert names == [f"surface d={d} r={d} {b} p=0.01, relay" for d in (3, 5) for b in "XZ"]


def test_files_are_found_beside_the_spec_whatever_their_names(tmp_path):
    folder = tmp_path / "études [2]"
    for p, name in ((0.01, "a/nkd=[[9,1,3]].stim"), (0.02, "a/x.stim"), (0.03, "b/x.stim")):
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        memory_circuit("repetition", p, distance=3).to_file(folder / name)
    text = f'{STOP}[[problems]]\nfiles = ["a/nkd=[[9,1,3]].stim", "*/*.stim"]'
    points = plan(folder, text.replace("\n", "\r\n\r\n"), "utf-8-sig").points
    names = ["nkd=[[9,1,3]]", str(folder / "a/x.stim"), str(folder / "b/x.stim")]
    assert [point.labels["problem"] for point in points] == names


def test_a_label_is_no_part_of_a_points_identity_but_all_else_is(tmp_path):
    def identity(text):
        return plan(tmp_path, text).points[0].id

    base = SURFACE + RELAY
    assert identity(base) == identity(base + 'name = "x"\nlegs = 300\nprecision = "float32"')
    changed = [base, "seed = 1\n" + base, base.replace("0.01", "0.010000001")]
    changed += [base + line for line in ("legs = 9", 'precision = "float64"', "osd_order = 0")]
    assert len(set(map(identity, changed))) == len(changed)


@pytest.mark.parametrize("name", ["quickstart", "gross"])
def test_examples_are_found_by_name(name):
    assert Sweep.from_file(name).stop.max_errors == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stop = ", "is not valid TOML"),
        (STOP, "problems: is missing"),
        (SURFACE.replace("max_shots = 1e3", ""), "stop: needs a limit"),
        (SURFACE.replace("max_shots", "max_shot"), "stop: unknown key .* mean 'max_shots'"),
        (SURFACE.replace("1e3", "1.5"), "stop.max_shots: is 1.5, but must be"),
        (SURFACE.replace("0.01", "[0.01, 2]"), r"problems\[0\].p\[1\]: is 2, but must be less"),
        (
            SURFACE.replace("surface", "toric"),
            r"problems\[0\].code: is 'toric', but must be 'bb72'",
        ),
        (SURFACE.replace("surface", "bb72"), r"problems\[0\]: bb72 has distance 6"),
        (SURFACE.replace("surface", "color") + 'basis = "X"', r"problems\[0\]: color has no mem"),
        (
            SURFACE.replace("surface", "color") + RELAY + 'detectors = "basis"',
            r"decoders\[0\].*CSS",
        ),
        (SURFACE.replace("0.01", "0").replace("shots", "errors"), "would never be reached"),
        (SURFACE.replace("0.01", "[]"), r"problems\[0\].p: is empty"),
        (SURFACE + "[[decoders]]\nlegs = 1", r"decoders\[0\]: needs a kind"),
        (SURFACE + RELAY.replace("relay", "bp"), r"decoders\[0\]: kind is 'bp'.*'min_sum'"),
        (SURFACE + RELAY + "legs = -1", r"decoders\[0\].legs: is -1"),
        (SURFACE + RELAY + 'precision = "float16"', r"decoders\[0\].precision: the CPU cannot"),
        (SURFACE + RELAY + RELAY + 'name = "again"', r"decoders\[1\].*same shots again"),
        (SURFACE + '[[decoders]]\nkind = "sinter"\ndecoder = "x"', "must be one of vacuous"),
        (
            STOP + '[[problems]]\ncode = "bb72"\np = 0.01\nrounds = 1\n'
            '[[decoders]]\nkind = "sinter"\ndecoder = "pymatching"',
            "at most two detectors",
        ),
        (STOP + '[[problems]]\nfiles = "*.dem"', r"problems\[0\]: files: no file matches"),
        (STOP + '[[problems]]\nfiles = "sweep.toml"', "only .stim and .dem"),
        (SURFACE.replace("0.01", str([0.01] * 999)) + f"rounds = {[*range(1, 999)]}", "the limit"),
    ],
    ids=lambda value: value[:30] if "\n" not in value else "",
)
def test_a_bad_spec_is_named_before_anything_starts(tmp_path, monkeypatch, text, message):
    monkeypatch.delattr(pool, "local_cluster")
    (tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(ShotmillError, match=f"^{tmp_path}/sweep.toml: .*{message}") as caught:
        run.collect(tmp_path / "sweep.toml", tmp_path / "out.zarr", backend="cpu")
    assert "\n" not in str(caught.value)
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.toml"]


def test_a_model_without_observables_is_refused(tmp_path):
    (tmp_path / "a.dem").write_text("error(0.1) D0")
    with pytest.raises(ShotmillError, match="a has no observables"):
        plan(tmp_path, STOP + '[[problems]]\nfiles = "a.dem"')


def test_a_spec_nested_too_deeply_is_refused(tmp_path):
    (tmp_path / "deep.toml").write_text("problems = " + "[" * 5000 + "]" * 5000)
    with pytest.raises(ShotmillError, match=r"deep\.toml: .*nested too deeply"):
        Sweep.from_file(tmp_path / "deep.toml")


def test_lists_in_a_decoder_multiply_at_any_depth(tmp_path):
    flat = '[[decoders]]\nkind = "min_sum"\nscale = [0.5, "adaptive"]\nmax_iterations = [3, 4]\n'
    nested = (
        '[[decoders]]\nkind = "cascade"\nstages = [{kind = "lookup"}, '
        '{kind = "ensemble", decoder = {kind = "relay", legs = [1, 2]}}]'
    )
    sweep = plan(tmp_path, SURFACE + flat + nested).sweep
    found = [(each.scale, each.max_iterations) for each in sweep.decoders[:4]]
    assert found == [(0.5, 3), (0.5, 4), ("adaptive", 3), ("adaptive", 4)]
    assert [each.stages[1].decoder.legs for each in sweep.decoders[4:]] == [1, 2]
    assert Sweep.model_validate_json(sweep.model_dump_json()) == sweep


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ("legs = [1, -2]", r"decoders\[1\].legs: is -2"),
        ("legs = []", r"decoders\[1\]: legs is an empty list"),
        (
            "\n".join(f"{key} = {[*range(1, 101)]}" for key in ("legs", "solutions", "osd_order")),
            r"decoders\[1\]: its lists make 1,000,000 decoders",
        ),
    ],
    ids=["a wrong value", "no value", "too many"],
)
def test_a_mistake_in_a_decoders_lists_names_its_entry(tmp_path, lists, message):
    with pytest.raises(ShotmillError, match=message):
        plan(tmp_path, f"{SURFACE}{RELAY}legs = [7, 8, 9]\n{RELAY}{lists}")


def test_a_grids_points_are_told_apart_and_later_entries_keep_their_numbers(tmp_path):
    start = 'stop.max_shots = 1\nproblems = [{code = "bb72", p = 0.001, rounds = 1}]\n'
    grid = '{kind = "cascade", stages = [{kind = "min_sum", scale = [0.5, 1]}, {kind = "relay"}]}'
    points = plan(tmp_path, f'{start}decoders = [{grid}, {{kind = "relay"}}]').points
    names = [point.name.partition(", ")[2] for point in points]
    assert names == ["cascade (scale=0.5)", "cascade (scale=1.0)", "relay"]
    with pytest.raises(ShotmillError, match=r"decoders\[1\], on bb72.*matching needs"):
        plan(tmp_path, f'{start}decoders = [{grid}, {{kind = "matching"}}]')
