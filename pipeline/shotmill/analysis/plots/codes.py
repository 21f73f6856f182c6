"""An axis with a column for each code."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from shotmill.analysis.labels import (
    describe,
    first_rows,
    group_numbers,
    other_labels,
    telling_labels,
)
from shotmill.analysis.plots import figures
from shotmill.analysis.rates import Floats

_NAMING = ["code", "problem", "distance"]
_MOST_TICKS = 250
_INCHES_PER_TICK, _INCHES_PER_LETTER = 0.11, 0.05
_MOST_LETTERS = 60


def code_columns(labels: pd.DataFrame, interval: Floats) -> tuple[Floats, pd.DataFrame]:
    """Each row's column, and the labels that are left to tell the rows of a column apart.

    Codes are in order of n, and those of one n in order of their rates, best first.
    """
    codes = group_numbers(labels[_NAMING])
    best, _, high = interval
    ranks = pd.DataFrame(
        {
            "n": pd.to_numeric(labels.reindex(columns=["n"])["n"], errors="coerce").to_numpy(),
            "rate": np.log(np.where(best > 0, best, high)),
        }
    )
    order = ranks.groupby(codes).mean().sort_values(["n", "rate"], kind="stable").index
    # A label such as k, or rounds that grow with the distance, only follows the code.
    following = [
        name
        for name in labels.columns
        if name in (*_NAMING, "rounds", "num_observables", *other_labels(labels))
        and not telling_labels(labels, [name], given=_NAMING)
    ]
    return np.argsort(order)[codes].astype(float), labels.drop(columns=following)


def name_columns(axes: Axes, labels: pd.DataFrame, columns: Floats) -> None:
    """Name each column, and enlarge the figure to make room."""
    codes = labels.iloc[first_rows(columns.astype(np.int64))]
    sizes = codes.reindex(columns=["n", "k"])
    names = describe(pd.concat([codes[_NAMING], sizes], axis=1))
    ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
    texts = [figures.wrapped(names[tick], _MOST_LETTERS) for tick in ticks]
    axes.set_xticks(ticks, texts, rotation=90, fontsize="x-small", parse_math=False)
    axes.set(xlim=(-0.6, len(names) - 0.4), xlabel="code")
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_size_inches(
        max(figure.get_figwidth(), 3.2 + _INCHES_PER_TICK * len(ticks)),
        figure.get_figheight() + _INCHES_PER_LETTER * min(max(map(len, names)), _MOST_LETTERS),
    )
