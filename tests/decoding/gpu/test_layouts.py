"""The GPU's layouts and sources, checked without one."""

import numpy as np
import pytest

from shotmill import MinSum, Relay, SumProduct
from shotmill.bench.studies.kernels import kernel_source
from shotmill.decoding.answers import Extras
from shotmill.decoding.gpu import banks, direct, programs, resident, source, tiled
from shotmill.decoding.gpu.layout import NONE, Card
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import OsdSweep, Schedule
from shotmill.decoding.views import Views
from shotmill.sampling.gpu import source as sampling_source
from support import H100, ROOT, T4, built_in, ragged_model

CARDS = [T4, Card(80, 166_912, 167_936, 2048), Card(89, 101_376, 102_400, 1536), H100]


@pytest.fixture(scope="module", params=["ragged", "gross"])
def graph(request):
    if request.param == "ragged":
        return Graph.of(ragged_model())
    return Views(built_in("bb144", 0.003)).graph("basis")


def halves(words, axis=0):
    return np.stack([words & 0xFFFF, words >> 16], axis + 1).astype(np.int64)


def test_resident_slots_lie_in_their_checks_rows(graph):
    layout = resident.resident_layout(graph, resident.shapes(graph, "float16", H100)[0])
    shape, threads = layout.constants, layout.threads
    owner = np.full(layout.shared_bytes // 4, NONE)
    for kind in range(shape["ROW_CLASSES"]):
        for row in range(np.diff(shape["ROW_FIRST_THREAD"])[kind]):
            first = shape["ROW_FIRST_SLOT"][kind] + row * shape["ROW_STRIDE"][kind]
            bit = shape["ROW_FIRST_CHECK"][kind] + row // shape["ROW_SPLIT"][kind]
            owner[first : first + shape["ROW_WIDTH"][kind]] = layout.checks[bit]
    assert {stride % 8 for stride in shape["ROW_STRIDE"]} == {4}

    edges, padding = (halves(table).reshape(-1, threads) for table in layout.tables)
    numbers, members = np.array(
        [
            (shape["ROUND_FIRST_EDGE"][v // threads] + j, v % threads)
            for v, degree in enumerate(graph.variable_degrees)
            for j in range(degree)
        ]
    ).T
    slots = edges[numbers, members]
    np.testing.assert_array_equal(owner[slots], graph.checks.indices)
    assert sorted([*slots, *np.unique(padding)]) == np.flatnonzero(owner != NONE).tolist()
    lacking = np.ones((shape["ROUND_FIRST_EDGE"][-1], threads), bool)
    lacking[numbers, members] = False
    spare = edges[: len(lacking)][lacking] - 4 * shape["FIRST_SPARE_QUAD"]
    assert sorted(spare) == list(range(len(spare)))
    assert len(spare) <= 4 * shape["SPARE_QUADS"] == len(owner) - 4 * shape["FIRST_SPARE_QUAD"]
    if graph.num_edges > 30_000:
        assert banks.mean_passes(slots, (numbers * threads + members) // 32) < 1.05


def test_tiled_slots_lie_in_their_checks_segments(graph):
    layout = tiled.tiled_layout(graph, "float16", tiled.Shape(32, 1, 2))
    bits, *_, tile_starts, groups, slots, padding = layout.tables
    segment_checks = np.append(layout.checks, NONE)[bits.view(np.int32)]
    assert len(tile_starts) > 2
    for tile, owners in enumerate(segment_checks.reshape(-1, 64).repeat(16, 1)):
        taken = np.unique(halves(padding[tile_starts[tile, 1] : tile_starts[tile + 1, 1]])).tolist()
        for group in range(tile_starts[tile, 0], tile_starts[tile + 1, 0]):
            first, degree = groups[group]
            words = halves(slots[first // 32 : first // 32 + degree], 1).reshape(degree, 64)
            for v, own in zip(layout.variables[64 * group :], words.T, strict=False):
                if v != NONE:
                    assert owners[own].tolist() == graph.checks[:, [v]].indices.tolist()
                    taken += own.tolist()
        assert sorted(taken) == np.flatnonzero(owners != NONE).tolist()
    assert sorted(layout.variables[layout.variables != NONE]) == list(range(graph.num_variables))


def test_each_run_is_one_threads_segments_of_one_check_and_that_check_joins_it(graph):
    layout = tiled.tiled_layout(graph, "float16", tiled.Shape(32, 1, 3))
    owners, runs, counts, starts = (table.view(np.int32) for table in layout.tables[:4])
    joiner = {starts[k] + check: check for check, count in enumerate(counts) for k in range(count)}
    by_thread = (each.reshape(-1, 3, 32).swapaxes(1, 2).reshape(-1, 3) for each in (owners, runs))
    for own_checks, own_runs in zip(*by_thread, strict=True):
        for check, following, run in zip(
            own_checks, [*own_checks[1:], NONE], own_runs, strict=True
        ):
            assert (run == NONE) if check in (following, NONE) else (joiner.pop(run) == check)
    assert not joiner


@pytest.mark.parametrize(
    ("card", "detectors", "design"),
    [(H100, "basis", "resident"), (H100, "all", "tiled"), (T4, "basis", "tiled")],
)
def test_the_design_suits_the_cards_shared_memory(card, detectors, design):
    graph = Views(built_in("bb144", 0.003)).graph(detectors)
    layout = programs.choose_layout(graph, "float16", card, False)
    assert layout.design == design
    assert layout.shared_bytes * layout.blocks_per_sm < card.shared_per_sm


def test_tuning_tries_the_untuned_shape_first_and_every_family():
    shapes = programs.all_shapes(
        Views(built_in("bb72", 0.003)).graph("basis"), "float16", H100, False
    )
    tried = programs.promising(shapes)
    assert tried[0] == shapes[0]
    assert len(tried) < len(shapes)
    assert {shape[::2] for shape in tried} == {shape[::2] for shape in shapes}


@pytest.mark.parametrize("card", CARDS, ids=lambda card: f"sm_{card.arch}")
def test_every_kernel_compiles(card):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    graph = Graph.of(ragged_model())
    plain, everything = Extras(), Extras(corrections="all", posteriors="answer")
    simple = direct.direct_layout(graph, card)
    variants = [(simple, Schedule.of(SumProduct()), "float32", everything)]
    for precision in ("float16", "float32"):
        shapes = resident.shapes(graph, precision, card)[0], tiled.shapes(graph, card)[0]
        layouts = [programs.choose_layout(graph, precision, card, False, shape) for shape in shapes]
        for layout in [*layouts, simple]:
            relay = Schedule.of(Relay(gamma_max=1))._replace(own_priors=True)
            min_sum = Schedule.of(MinSum(scale=0.5))
            variants.append((layout, relay, precision, everything))
            variants.append((layout, min_sum, precision, Extras(posteriors="peak")))
    sources = [
        source.shots_source(),
        source.rows_source(),
        sampling_source(),
        kernel_source(16),
        (ROOT / "pipeline/shotmill/timing/wait.cu").read_text(),
        programs.osd_program(graph, OsdSweep(0, 0), plain, card).source,
        programs.osd_program(
            graph, OsdSweep(50, 10), everything, card._replace(shared_per_block=0)
        ).source,
        *(programs.decoder_program(graph, *each, card.arch).source for each in variants),
    ]

    options = [option.encode() for option in (*source.OPTIONS, f"-arch=sm_{card.arch}")]
    for text in sources:
        program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])[1]
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert not failed, log.decode()
        assert nvrtc.nvrtcGetCUBINSize(program)[1] > 1000
        nvrtc.nvrtcDestroyProgram(program)
