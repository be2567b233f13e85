"""Data sets whose variables are computed when first read, made as xarray's backend guide shows."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing


class _Deferred(BackendArray):
    def __init__(
        self, shape: tuple[int, ...], compute: Callable[[], np.ndarray], dtype: type
    ) -> None:
        self.shape, self.dtype, self._compute = shape, np.dtype(dtype), cache(compute)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda basic: self._compute()[basic]
        )

    def __reduce__(self) -> tuple[Callable, tuple[np.ndarray]]:
        return np.asarray, (self._compute(),)

    def __deepcopy__(self, memo: dict) -> "_Deferred":
        return self


class _InMemory(BackendEntrypoint):
    def open_dataset(self, filename_or_obj: object, *, drop_variables: object = None) -> xr.Dataset:
        assert isinstance(filename_or_obj, xr.Dataset)
        return filename_or_obj


def deferred_dataset(
    variables: Mapping[str, tuple[tuple[Hashable, ...], Callable[[], np.ndarray]]],
    coordinates: xr.Dataset,
    dtype: type = float,
) -> xr.Dataset:
    """Each variable is its dimensions, and a function that is called at most once."""
    lazy = {}
    for name, (dimensions, compute) in variables.items():
        shape = tuple(coordinates.sizes[each] for each in dimensions)
        lazy[name] = dimensions, indexing.LazilyIndexedArray(_Deferred(shape, compute, dtype))
    # Opening it makes xarray keep what was read, and copy before it writes.
    return xr.open_dataset(coordinates.assign(lazy), engine=_InMemory)


def plain_labels(labels: pd.Index) -> np.ndarray:
    """Labels as ArviZ can plot and save them: those of several parts or mixed types are text."""
    if labels.nlevels > 1:
        return np.array([f"({', '.join(map(str, label))})" for label in labels], dtype=object)
    values = labels.to_numpy()
    return values if values.dtype.kind in "iufM" else np.array(list(map(str, labels)), dtype=object)
