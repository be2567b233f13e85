"""Named reward features over listed states, and indicators of categories."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Label, Several
from bayes_irl.data.checking import type_checked
from bayes_irl.data.labels import (
    as_index,
    distinct_labels,
    factorize,
    locate,
    spelled_alike,
)
from bayes_irl.data.limits import check_size


class FeatureSource:
    """How features were made from a table, so that they can be made from another."""


@type_checked
class Features(ABC):
    """K named features. `values` is (S, A, K), and 0 where an action is unavailable.

    `variable` (K,) numbers the categorical variable that each is an indicator of, or is -1. A kind
    that is not held as `values` answers the methods without them.
    """

    names: pd.Index
    variable: np.ndarray | None
    source: FeatureSource | None

    if TYPE_CHECKING:  # At run time a property would shadow a subclass's field.

        @property
        def values(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def at(self, states: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def differences(self, typical: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(K,) how much each varies. `typical` measures that from values (S, A, any)."""

    @abstractmethod
    def largest(self, columns: np.ndarray) -> float:
        """The greatest size of any value of some features."""


@type_checked
@dataclass(frozen=True, eq=False)
class DenseFeatures(Features):
    names: pd.Index
    values: np.ndarray
    variable: np.ndarray | None = None
    source: FeatureSource | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def at(self, states: np.ndarray) -> np.ndarray:
        return self.values[states]

    def differences(self, typical: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return typical(self.values)

    def largest(self, columns: np.ndarray) -> float:
        return float(np.abs(self.values[..., columns]).max())


class Indicator(str):
    """A feature's name that remembers its `variable`, even if that has no name of its own."""

    variable: Hashable

    @classmethod
    def of(cls, column: Hashable, name: str) -> Self:
        made = cls(name)
        made.variable = (str(column),)
        return made


def named_features(
    names: list[Hashable], values: np.ndarray, source: FeatureSource | None = None
) -> Features:
    plain = [str(name) if isinstance(name, Indicator) else name for name in names]
    index = distinct_labels(plain, "features").to_flat_index()
    return DenseFeatures(index, values, indicated_variables(names, values), source)


def indicated_variables(names: list[Hashable], values: np.ndarray) -> np.ndarray | None:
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
        if len(group) > 1 and (made or (np.isin(flags, (0, 1)).all() and flags.sum(-1).max() <= 1)):
            variable[group] = variable.max() + 1
    return variable if (variable >= 0).any() else None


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
