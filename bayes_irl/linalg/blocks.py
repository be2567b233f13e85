"""A matrix over the actions for each state: a diagonal, plus a few outer products."""

from typing import NamedTuple

import numpy as np

from bayes_irl.linalg.softmax import average, like
from bayes_irl.linalg.threads import by_rows


class Blocks(NamedTuple):
    """diag(diagonal) + Σ left·rightᵀ, where each of these is (S, A)."""

    diagonal: np.ndarray
    factors: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        """Of (S, A, ...)."""
        return by_rows(lambda rows: [self.times(values[rows], rows)], values)[0]

    def times(self, values: np.ndarray, rows: slice) -> np.ndarray:
        """The same for some `rows`, whose `values` these are."""
        product = like(self.diagonal[rows], values) * values
        for left, right in self.factors:
            product += np.einsum("sa,s...->sa...", left[rows], average(right[rows], values))
        return product
