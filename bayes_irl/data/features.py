"""Reward features, aligned with a problem's states and actions."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Label, Several
from bayes_irl.data.checking import type_checked
from bayes_irl.data.labels import (
    as_index,
    distinct_labels,
    factorize,
    listing,
    locate,
    show,
    spelled_alike,
)
from bayes_irl.data.limits import check_size
from bayes_irl.data.table import InputTable, header_key
from bayes_irl.errors import InputError
from bayes_irl.spaces.tabular.space import TabularSpace


@dataclass(frozen=True, eq=False)
class Features:
    """K named features. `values` is (S, A, K), and 0 where an action is unavailable.

    `variable` (K,) numbers the categorical variable that each is an indicator of, or is -1.
    """

    names: pd.Index
    values: np.ndarray
    variable: np.ndarray | None = None


class Indicator(str):
    """A feature's name that remembers its `variable`, even if that has no name of its own."""

    variable: Hashable


def align_features(features: Any, mdp: TabularSpace) -> Features:
    """Features from None, a mapping of names to features, or a table with a column for each.

    A table is keyed by state, by action or by both, in its index or in columns called `state`
    (or as the parts of the state are) and `action`.
    """
    shape = (mdp.n_states, mdp.n_actions)
    if isinstance(features, Features):
        if features.values.shape != (*shape, len(features.names)):
            raise InputError(
                f"features has shape {features.values.shape}, which does not fit {mdp!r}."
            )
        return features
    source = ""
    if features is None:
        features = {}
    elif "feature" in getattr(features, "dims", ()):
        features = {name: features.sel(feature=name) for name in features["feature"].to_numpy()}
    elif hasattr(features, "columns"):
        table = InputTable(features, "features")
        features, source = _keyed_columns(table, mdp), f"{table.source}: "
    elif not isinstance(features, Mapping):
        raise InputError(
            'features must map names to features, as in {"cost": array}, or be a table with a '
            f"column for each feature, not {type(features).__name__}. Read a file with "
            "`read_features(path)`."
        )
    plain = [str(name) if isinstance(name, Indicator) else name for name in features]
    names = distinct_labels(plain, "features").to_flat_index()
    check_size(mdp.available.size * len(names), "array entries", "features", "Use fewer features.")
    values = np.empty((*shape, len(names)))
    for position, (name, feature) in enumerate(features.items()):
        values[:, :, position] = mdp.pair_array(feature, f"{source}feature {show(name)}")
    return Features(names, values, _variables(list(features), values))


def _variables(names: list[Hashable], values: np.ndarray) -> np.ndarray | None:
    """Indicators come from `indicator_features`, or are exclusive flags called "variable=...".

    A lone indicator is left out: any symmetric prior treats its two categories alike.
    """
    members: dict[Hashable, list[int]] = {}
    for position, name in enumerate(names):
        if isinstance(name, Indicator):
            members.setdefault(name.variable, []).append(position)
        elif isinstance(name, str) and "=" in name:
            members.setdefault(name.partition("=")[0], []).append(position)
    variable = np.full(len(names), -1)
    for group in members.values():
        flags = values[..., group]
        made = isinstance(names[group[0]], Indicator)
        if len(group) > 1 and (made or (np.isin(flags, (0, 1)).all() and flags.sum(2).max() <= 1)):
            variable[group] = variable.max() + 1
    return variable if (variable >= 0).any() else None


def _keyed_columns(table: InputTable, mdp: TabularSpace) -> dict[Any, pd.Series]:
    names = list(mdp.states.names)
    state = next((key for key in (names, ["state"]) if all(map(table.has, key))), [])
    keys = [*state, *(["action"] if table.has("action") else [])]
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
    used = set(map(header_key, keys))
    return {
        name: pd.Series(table.numbers(table.column(name, "features"), blanks=True), index=index)
        for name in table.frame.columns
        if header_key(name) not in used
    }


@type_checked
def indicator_features(categories: Several, base: Label | None = None) -> dict[str, pd.Series]:
    """A 0/1 feature for each category but the base, against which the others are measured.

    `categories` is a Series labelled by state, by action or by both, or a sequence with an entry
    for each state. `base` defaults to the first category in sorted order. One is always left out,
    because together they add up to a constant, which choices cannot identify. By default a fit
    gives them a prior that treats all the categories alike, so no contrast depends on the base.

    >>> terrain = pd.Series({"a": "grass", "b": "mud", "c": "road"}, name="terrain")
    >>> features = indicator_features(terrain, base="road")
    >>> {name: feature.tolist() for name, feature in features.items()}
    {'terrain=grass': [1.0, 0.0, 0.0], 'terrain=mud': [0.0, 1.0, 0.0]}
    """
    is_labelled = isinstance(categories, pd.Series | Mapping)
    series = pd.Series(categories)
    codes, levels = factorize([series])
    codes, levels = spelled_alike(codes, levels, "category")
    check_size(len(codes) * len(levels), "array entries", "categories", "Use fewer categories.")
    left_out = 0 if base is None else locate(as_index([base]), levels, "category", "base")[0]
    prefix = "" if series.name is None else f"{series.name}="
    features: dict[str, pd.Series] = {}
    variable = object() if series.name is None else str(series.name)
    for code, level in enumerate(levels):
        if code != left_out:
            flags = np.where(codes < 0, np.nan, codes == code)
            name = Indicator(f"{prefix}{level}")
            name.variable = variable
            features[name] = pd.Series(flags, series.index) if is_labelled else flags
    return features
