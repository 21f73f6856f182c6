"""The labels n and k.

They are worked out when results are read, and are not stored as labels. So the points of every
release have them, and they play no part in deciding which points supersede which.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from shotmill.analysis.labels import group_numbers
from shotmill.problems.problem import stored_code

SIZE_LABELS = ("n", "k")


def sizes_from_sources(stored: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """n and k for each point, or NaN if its problem is not made from a code."""
    codes = {text: stored_code(text) for text in set(stored["source"])}
    is_code, qubits = np.array([codes[text] for text in stored["source"]], float).reshape(-1, 2).T
    observables = np.array(stored["num_observables"], float)
    return pd.DataFrame({"n": qubits, "k": np.where(is_code, observables, np.nan)})


def with_shared_sizes(labels: pd.DataFrame) -> pd.DataFrame:
    """A point that lacks n or k gets that of the others of its code, if they agree.

    Otherwise the labels would split a curve whose older points come from a CSV, or from a release
    that did not record how many qubits a pair of matrices has.
    """
    labels = labels.copy()
    is_current = labels["code"].notna() & (labels["superseded"] != 1)
    for name in (name for name in SIZE_LABELS if name in labels):
        if (is_current & labels[name].isna()).any():
            numbers = group_numbers(labels[["code", "distance"]])
            codes = labels[name].where(is_current).groupby(numbers)
            agreed = codes.transform("first").where(is_current & (codes.transform("nunique") == 1))
            labels[name] = labels[name].where(labels[name].notna(), agreed)
        if labels[name].dtype.kind == "f" and (labels[name] % 1 == 0).all():
            labels[name] = labels[name].astype(np.int64)
    return labels
