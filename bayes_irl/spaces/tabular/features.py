"""Reward features, aligned with a problem's states and actions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Frame, Values
from bayes_irl.data.features import Features, named_features
from bayes_irl.data.labels import as_index, listing, show
from bayes_irl.data.limits import check_size
from bayes_irl.data.table import InputTable, header_key
from bayes_irl.errors import InputError

if TYPE_CHECKING:
    from xarray import DataArray


class PairLabels(Protocol):
    """Labelled states and actions that a feature can be aligned with."""

    states: pd.Index
    available: np.ndarray
    has_extra_end: bool
    horizon: int | None

    def pair_array(self, value: Values, name: str) -> np.ndarray: ...


def align_features(
    given: object, mdp: PairLabels, by_step: Callable[[Values, str], np.ndarray] | None = None
) -> Features:
    """Features from None, a mapping of names to features, or a table with a column for each.

    A table is keyed by state, by action or by both, in its index or in columns called `state`
    (or as the parts of the state are) and `action`. Under a horizon, `by_step` reads one feature
    as (T, S, A) or (1, S, A), and a table may have a `step` too.
    """
    shape = mdp.available.shape
    if isinstance(given, Features):
        whole = (*shape, len(given.names))
        if given.shape not in (whole, by_step and (mdp.horizon, *whole)):
            raise InputError(f"features has shape {given.shape}, which does not fit {mdp!r}.")
        return given
    source = ""
    features: Mapping
    if "feature" in getattr(given, "dims", ()):
        array = cast("DataArray", given)
        features = {name: array.sel(feature=name) for name in array["feature"].to_numpy()}
    elif isinstance(given, Frame):
        table = InputTable(given, "features")
        features, source = _keyed_columns(table, mdp), f"{table.source}: "
    elif given is None or isinstance(given, Mapping):
        features = {} if given is None else given
    else:
        raise InputError(
            'features must map names to features, as in {"cost": array}, or be a table with a '
            f"column for each feature, not {type(given).__name__}. Read a file with "
            "`read_features(path)`."
        )
    names = list(features)
    check_size(mdp.available.size * len(names), "array entries", "features", "Use fewer features.")
    values = np.empty((*shape, len(names)))
    for position, (name, feature) in enumerate(features.items()):
        column = (by_step or mdp.pair_array)(feature, f"{source}feature {show(name)}")
        if column.size > values[..., 0].size:
            check_size(column.size * len(names), "array entries", "features", "Use fewer features.")
            values = np.repeat(values[None], len(column), axis=0)
        values[..., position] = column
    return named_features(names, values)


def row_keys(table: InputTable, mdp: PairLabels) -> tuple[list[Hashable], pd.Index]:
    """The columns that say which state or pair each row is for, and the rows' labels."""
    names = list(mdp.states.names)
    state = next((key for key in (names, ["state"]) if all(map(table.has, key))), [])
    step = ["step"] * (mdp.horizon is not None and table.has("step"))
    keys = [*step, *state, *(["action"] if table.has("action") else [])]
    index = table.frame.index
    if keys:
        columns = table.columns(keys, "features")
        table.check_labels(columns)
        index = as_index(pd.concat(columns, axis=1))
    is_by_state = index.equals(mdp.states) or index.equals(mdp.states[: -mdp.has_extra_end])
    if not keys and isinstance(index, pd.RangeIndex) and not is_by_state:
        raise InputError(
            f"{table.source} does not say which state each row is for. Call the key columns "
            "'state' and 'action', or put them in the index with `set_index`. Its columns are "
            f"{listing(table.frame.columns)}."
        )
    return keys, index


def _keyed_columns(table: InputTable, mdp: PairLabels) -> dict[Hashable, pd.Series]:
    keys, index = row_keys(table, mdp)
    used = set(map(header_key, keys))
    return {
        name: pd.Series(table.numbers(table.column(name, "features"), blanks=True), index=index)
        for name in table.frame.columns
        if header_key(name) not in used
    }
