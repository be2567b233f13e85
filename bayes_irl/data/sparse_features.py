"""Features that are nearly all 0, as the indicators of many items are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.features import Features, FeatureSource
from bayes_irl.data.limits import check_size

REMEDY = (
    "NUTS, a `coefficient_prior`, a residual, `terms`, lapses, people who differ and "
    "counterfactuals all do. Leave those out (`people=None` takes all judges to be alike), use "
    "fewer items, or explain the items by `features`."
)


@dataclass(frozen=True, eq=False, repr=False)
class SparseFeatures(Features):
    """`matrix` (S·A, K) has a row for each pair. The dense `values` are made if they are read."""

    names: pd.Index
    matrix: sparse.csr_array
    n_actions: int
    variable: np.ndarray
    source: FeatureSource | None

    def __repr__(self) -> str:
        return f"SparseFeatures(shape={self.shape})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape[0] // self.n_actions, self.n_actions, len(self.names)

    @cached_property
    def values(self) -> np.ndarray:
        return dense_features(self.matrix, self.n_actions)

    def at(self, states: np.ndarray) -> np.ndarray:
        return dense_features(rows_of(self.matrix, states, self.n_actions), self.n_actions)

    def differences(self, typical: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        # An item's flag is 0 or 1, and differs from its pairing's middle by a half.
        found, others = np.full(len(self.names), 0.5), np.flatnonzero(self.variable < 0)
        if len(others):
            found[others] = typical(self.take(others))
        return found

    def largest(self, columns: np.ndarray) -> float:
        return float(abs(self.matrix[:, columns]).max())

    def take(self, columns: np.ndarray) -> np.ndarray:
        """The values (S, A, k) of a few features."""
        return self.matrix[:, columns].toarray().reshape(*self.shape[:2], len(columns))


def rows_of(matrix: sparse.csr_array, states: np.ndarray, n_actions: int) -> sparse.csr_array:
    """Those of the pairs of some `states`."""
    return matrix[(states[:, None] * n_actions + np.arange(n_actions)).ravel()]


def dense_features(matrix: sparse.csr_array, n_actions: int) -> np.ndarray:
    """From (S·A, K) to (S, A, K)."""
    pairs, count = matrix.shape
    check_size(pairs * count, "flags of items in pairings", "This needs dense features", REMEDY)
    return matrix.toarray().reshape(-1, n_actions, count)
