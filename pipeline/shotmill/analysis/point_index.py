"""The index along `point`, which makes `.sel` pass over superseded points."""

import xarray as xr

from shotmill.store.label_index import with_label_index


def preferring_current(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with a `LabelIndex` in place of its plain index along `point`."""
    return with_label_index(dataset, "point")


def with_indexed_labels(dataset: xr.Dataset) -> xr.Dataset:
    """Put back the labels that `reset_index(label, drop=True)` takes along with that one."""
    if "point" not in dataset.xindexes or "superseded" in dataset.coords:
        return dataset
    index = dataset.indexes["point"]
    lost = [name for name in index.names if name not in dataset.coords]
    return dataset.assign_coords({n: ("point", index.get_level_values(n).to_numpy()) for n in lost})
