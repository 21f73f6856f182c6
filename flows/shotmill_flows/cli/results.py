"""The commands that read results: `show`, `plot` and `threshold`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO

import typer

from shotmill.errors import ShotmillError, printable
from shotmill_flows.cli.options import output

if TYPE_CHECKING:
    import xarray as xr

app = typer.Typer()

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="STORE...",
        help="Stores, their zips or URLs, or exported files. Several are merged.",
    ),
]
Per = Annotated[
    Literal["shot", "round", "qubit", "qubit-round"] | None,
    typer.Option(help="The unit of error rates. A qubit is a logical one."),
]
CombineBases = Annotated[
    bool | None,
    typer.Option(
        "--combine-bases/--no-combine-bases", help="Count a failure in either memory, X or Z."
    ),
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="LABEL=VALUE", help="Keep these points. Repeat a label to allow several."),
]
Fill = Annotated[
    list[str] | None,
    typer.Option(metavar="LABEL=VALUE", help="Label the points that lack it: rounds=distance."),
]

_PLOT_OPTIONS = {
    "rates": ("x", "per", "combine_bases", "break_even", "ladders"),
    "speed": ("per", "combine_bases"),
    "iterations": ("cumulative",),
    "discards": (),
}


@app.command()
def show(
    stores: Sources,
    csv: Annotated[bool, typer.Option("--csv", help="Print a sweep as sinter's CSV.")] = False,
    per: Per = None,
    combine_bases: CombineBases = None,
    superseded: Annotated[
        bool | None, typer.Option("--superseded", help="Also list points that later runs replaced.")
    ] = None,
    sort: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Order by rate, a count or a label. -k is falling order. Repeat it to break ties.",
        ),
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DECODER",
            help="Compare each decoder with this one, on the shots that both decoded. To pick one "
            "of a grid, repeat it with LABEL=VALUE.",
        ),
    ] = None,
    where: Where = None,
    fill: Fill = None,
) -> None:
    """Print the results of a sweep or a study."""
    from shotmill.analysis import curves
    from shotmill.analysis.labels import current_points
    from shotmill.analysis.sorting import sort_points
    from shotmill_flows.tables.layout import print_table
    from shotmill_flows.tables.sweeps import (
        combined_table,
        estimator_lines,
        failure_lines,
        results_table,
    )

    dataset, console = read_results(stores, where, fill), output()
    options = _given(per=per, combine_bases=combine_bases)
    if "case" in dataset.dims:
        from shotmill_flows.tables.studies import study_table

        if csv:
            raise ShotmillError("sinter's CSV is for sweeps. For a study, use `shotmill export`.")
        _refuse(options | _given(superseded=superseded, sort=sort, against=against), "a study")
        console.print(study_table(dataset))
        _print_lines(dataset.attrs.get("findings", ()))
        return
    if against:
        _refuse(options | _given(superseded=superseded, csv=csv or None), "--against")
        _show_comparison(dataset, against, sort)
        return
    shown, notes = (dataset, []) if superseded else current_points(dataset)
    if sort and not combine_bases:
        shown = sort_points(shown, sort, per)
    if csv:
        from shotmill.analysis.sinter_points import csv_lines

        _refuse(options, "--csv, which holds counts")
        print(*csv_lines(shown), sep="\n")
        _print_lines(notes, file=sys.stderr)
        return
    if combine_bases:
        _refuse(_given(superseded=superseded), "--combine-bases")
        rated = curves.combine_bases(dataset, per=per or "shot")
        rated = sort_points(rated, sort) if sort else rated
        table, notes = combined_table(rated, per or "shot"), rated.notes
    else:
        table = results_table(shown, console.width, per or "shot")
        notes = [f"{note} `shotmill show --superseded` lists every point." for note in notes]
    print_table(console, table)
    _print_lines([*failure_lines(shown), *estimator_lines(shown), *notes])


def _show_comparison(dataset: "xr.Dataset", against: list[str], sort: list[str] | None) -> None:
    from shotmill.analysis.comparison import compare_decoders
    from shotmill.analysis.sorting import sort_points
    from shotmill_flows.tables.layout import print_table
    from shotmill_flows.tables.sweeps import comparison_line, comparison_table

    names = set(dataset.decoder.values)  # A name may have "=" in it.
    wanted = dict(
        ("decoder", text) if text in names or "=" not in text else _label_and_value(text)
        for text in against
    )
    if len(wanted) < len(against):
        raise ShotmillError("--against takes one decoder, so it takes one value for each label")
    compared, console = compare_decoders(dataset, wanted), output()
    rows = sort_points(compared, sort) if sort else compared
    print_table(console, comparison_table(rows, console.width, wanted))
    _print_lines([comparison_line(compared), *compared.notes])


@app.command()
def plot(
    stores: Sources,
    out: Annotated[Path, typer.Option(help="A .png, .svg or .pdf.")],
    kind: Annotated[
        Literal["rates", "speed", "iterations", "discards"] | None,
        typer.Option(
            help="Error rates (the default), those against time, BP's iterations, or error rates "
            "against the share of shots discarded."
        ),
    ] = None,
    x: Annotated[
        str | None,
        typer.Option(help="The label along the axis, if not p: code, or one of numbers."),
    ] = None,
    per: Per = None,
    combine_bases: CombineBases = None,
    break_even: Annotated[
        bool | None, typer.Option("--break-even/--no-break-even", help="Draw the line k·p.")
    ] = None,
    ladders: Annotated[
        bool | None, typer.Option("--ladders", help="Draw estimates' rates at raised noise.")
    ] = None,
    cumulative: Annotated[
        bool | None, typer.Option("--cumulative", help="Shots that took at least so many.")
    ] = None,
    where: Where = None,
    fill: Fill = None,
) -> None:
    """Draw a sweep's error rates, or a study's figure."""
    import shotmill
    from shotmill.analysis.plots.figures import check_figure_path

    check_figure_path(out)
    dataset = read_results(stores, where, fill)
    options = _given(x=x, per=per, combine_bases=combine_bases, break_even=break_even)
    options |= _given(ladders=ladders, cumulative=cumulative)
    if "case" in dataset.dims:
        _refuse(options | _given(kind=kind), "a study")
        figure = shotmill.plot_study(dataset)
    else:
        kind = kind or "rates"
        _refuse(options.keys() - _PLOT_OPTIONS[kind], f"--kind {kind}")
        figure = getattr(shotmill, f"plot_{kind}")(dataset, **options)
    shotmill.write_figure(figure, out)
    _print_lines(figure.get_supxlabel().splitlines())  # the figure's notes


@app.command()
def threshold(
    stores: Sources,
    kind: Annotated[
        Literal["crossing", "scaling", "pseudo", "suppression"],
        typer.Option(
            help="Where distances cross, a finite-size scaling fit, where a curve meets k·p, or "
            "the factor Λ."
        ),
    ] = "crossing",
    per: Per = None,
    combine_bases: CombineBases = None,
    confidence: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.95,
    seed: Annotated[int, typer.Option(help="The bootstrap's seed.")] = 0,
    where: Where = None,
    fill: Fill = None,
) -> None:
    """Estimate thresholds, pseudo-thresholds or suppression factors."""
    from shotmill.analysis import thresholds
    from shotmill_flows.tables.layout import print_table
    from shotmill_flows.tables.sweeps import estimates_table

    if kind == "pseudo":
        _refuse(_given(per=per), "a pseudo-threshold, which is per round")
    estimate: Any = {
        "crossing": thresholds.thresholds,
        "scaling": thresholds.scaling_thresholds,
        "pseudo": thresholds.pseudo_thresholds,
        "suppression": thresholds.suppression_factors,
    }[kind]
    options = _given(per=per, combine_bases=combine_bases, confidence=confidence, seed=seed)
    estimates = estimate(read_results(stores, where, fill), **options)
    print_table(output(), estimates_table(estimates))
    _print_lines(estimates.notes)


def print_results(store: str) -> None:
    """What `shotmill show STORE` prints, for commands that end with it."""
    show([store])


def read_results(
    stores: list[str], where: list[str] | None, fill: list[str] | None
) -> "xr.Dataset":
    """Load, merge, label and select results. A study's history gives its latest run."""
    from shotmill.analysis.dataset import load
    from shotmill.analysis.labels import fill_labels, select
    from shotmill.analysis.merging import merge
    from shotmill.store.locations import open_store
    from shotmill.store.schema import HISTORY_KEY
    from shotmill.store.studies import runs_in_history

    dataset = load(path := open_store(stores[0])) if len(stores) == 1 else merge(*stores)
    if HISTORY_KEY in dataset.attrs:
        dataset = load(runs_in_history(path)[-1])
    if "case" in dataset.dims:
        _refuse(_given(where=where, fill=fill), "a study")
    if fill:
        dataset = fill_labels(dataset, **dict(map(_label_and_value, fill)))
    return select(dataset, map(_label_and_value, where)) if where else dataset


def _print_lines(lines: Iterable[str], file: TextIO | None = None) -> None:
    for line in lines:
        print(printable(line), file=file)


def _label_and_value(text: str) -> tuple[str, str]:
    label, equals, value = text.partition("=")
    if not equals:
        raise ShotmillError(f"{text!r} must be a label and a value, as in code=bb72")
    return label, value


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(options: Iterable[str], subject: str) -> None:
    """Refuse options that would have no effect on `subject`."""
    if flags := sorted(f"--{name.replace('_', '-')}" for name in options):
        raise ShotmillError(f"{flags[0]} does not apply to {subject}. Leave it out.")
