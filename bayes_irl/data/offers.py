"""Occasions with no future, as a table of any form describes them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.features import FeatureSource
from bayes_irl.data.sparse_features import dense_features
from bayes_irl.data.table import InputTable


class Offers(NamedTuple):
    """S occasions, each with some of A alternatives on offer."""

    alternatives: pd.Index
    available: np.ndarray  # (S, A)
    features: np.ndarray  # (S, A, K)
    counts: np.ndarray  # (S, A) of the choices, or 0 where they were not read
    sizes: np.ndarray  # (S,) how many choose
    weights: np.ndarray  # (S,) for sampling
    people: pd.Index | None
    person: np.ndarray  # (S,) a place among the `people`, or -1
    rows: pd.Index  # the table's
    pair: np.ndarray  # each row's occasion times A plus its alternative, or -1 if not on offer
    # Those of the coding, at the pairs that have features, in order.
    inputs: np.ndarray | None = None
    # (S·A, K) sparse features. With them, `features` has no columns.
    matrix: sparse.csr_array | None = None

    def dense(self) -> "Offers":
        if self.matrix is None:
            return self
        features = dense_features(self.matrix, len(self.alternatives))
        return self._replace(features=features, matrix=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class TableForm(FeatureSource, ABC):
    """How a fitted table was read, so that later ones are read alike."""

    kind: ClassVar[str]
    decimal: str | None = None
    encoding: str | None = None

    @property
    @abstractmethod
    def named(self) -> list[Hashable]:
        """The columns that it reads."""

    @abstractmethod
    def offers(self, table: InputTable, with_choices: bool) -> Offers:
        """A later table, which may lack the columns of people, weights and availability."""
