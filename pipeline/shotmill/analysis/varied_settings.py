"""Labels for the settings of a grid of decoders that the store has no label for.

Those are an ensemble's `jitter`, say, or a setting of one stage of a cascade. Like n and k, they
are worked out when results are read.
"""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from shotmill.analysis.labels import (
    SETTING_PREFIX,
    decoder_label_names,
    group_numbers,
    telling_labels,
)

_SEQUENCES = {"stages": "stage", "decoders": "part"}


def with_varied_settings(labels: pd.DataFrame) -> pd.DataFrame:
    """Add each setting that tells two current points' decoders apart where no label does.

    Only decoders of one name and form are compared, since others differ in nearly everything.
    """
    usable = labels[labels["settings"].notna() & (labels["kind"] != "auto")]
    known = [n for n in decoder_label_names(labels) if not n.startswith(SETTING_PREFIX)]
    usable = usable[["settings", "superseded"]].assign(
        twins=group_numbers(usable[["model", *known]]), decoder=usable["decoder"]
    )
    is_current = usable["superseded"] != 1
    if not telling_labels(usable[is_current], ["settings"], given=["twins"]):
        return labels

    parsed = {text: dict(_flattened(json.loads(text))) for text in usable["settings"].unique()}
    forms = {
        text: repr([item for item in fields.items() if item[0].endswith("kind")])
        for text, fields in parsed.items()
    }
    added: dict[str, dict[Any, Any]] = {}
    for _, alike in usable.groupby(["decoder", usable["settings"].map(forms)]):
        table = pd.DataFrame([parsed[text] for text in alike["settings"]], alike.index)
        current = table.assign(twins=alike["twins"])[is_current[alike.index]]
        for name in table:
            if telling_labels(current, [str(name)], given=["twins"]):
                added.setdefault(f"{SETTING_PREFIX}{name}", {}).update(table[name].dropna().items())
    columns = {name: pd.Series(values).reindex(labels.index) for name, values in added.items()}
    return labels.assign(
        **{name: new.combine_first(labels.get(name, new)) for name, new in columns.items()}
    )


def _flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined by "_", as in stage0_max_iterations."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}_")
        elif not isinstance(value, list):
            yield prefix + key, value
        elif key in _SEQUENCES and all(isinstance(each, dict) for each in value):
            for index, each in enumerate(value):
                yield from _flattened(each, f"{prefix}{_SEQUENCES[key]}{index}_")
        else:
            yield prefix + key, json.dumps(value, separators=(",", ":"))
