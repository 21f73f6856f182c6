"""Results in sinter's CSV format, for `sinter plot` and `sinter combine`."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd
import sinter
import xarray as xr

# The keys that sinter's users know, beside our own.
_SHORT_KEYS = {"distance": "d", "rounds": "r"}


def csv_lines(dataset: xr.Dataset) -> Iterator[str]:
    """The header, then a line a point. A point's id is its `strong_id`."""
    yield sinter.CSV_HEADER
    points = dataset.indexes["point"].to_frame(index=False).convert_dtypes().to_dict("records")
    names = ("id", "shots", "errors", "unconverged", "seconds")
    columns = (dataset[name].values.tolist() for name in names)
    for labels, identity, shots, errors, unconverged, seconds in zip(points, *columns, strict=True):
        metadata = {name: value for name, value in labels.items() if pd.notna(value)}
        metadata |= {
            short: metadata[name] for name, short in _SHORT_KEYS.items() if name in metadata
        }
        yield sinter.TaskStats(
            strong_id=identity,
            decoder=metadata.pop("decoder"),
            json_metadata=metadata,
            shots=shots,
            errors=errors,
            seconds=seconds,
            custom_counts=Counter(unconverged=unconverged),
        ).to_csv_line()
