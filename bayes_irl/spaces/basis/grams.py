"""Weighted Gram matrices of the logged rows, kept up to date while their weights drift.

One round of a fit changes most weights by a few percent, and summing every row again would be most
of its work. So a weight that is near its last exact value is rounded to a few levels, and only the
rows that change level are summed. The rounding is stochastic, and so has no bias. A row's levels
are as fine as its leverage asks, so the error in any direction is about 1%.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_irl.linalg.floats import TINY

# A change of level moves the sum by at most about this share, in any direction.
_FINENESS = 1e-3
# A weight that strays by this share of its last exact value is taken exactly again.
_FAR = 0.5
# A sum that has fallen to this share of its largest has lost too many digits to cancellation.
_CANCELLED = 1e-3
# A copy of so many rows stays in the processor's cache.
_CACHED_ROWS = 2048

type View = Callable[[int, np.ndarray], np.ndarray]


class RowBlock(NamedTuple):
    rows: slice
    columns: np.ndarray  # (n, m + A K): the basis, then each action's features


class Grams:
    """k sums, made exactly in one pass. `view(index, columns)` gives the columns of each."""

    def __init__(self, view: View):
        self._view, self._sums = view, dict[int, np.ndarray]()

    def add(self, block: RowBlock, weights: np.ndarray) -> np.ndarray:
        """Count a block with `weights` (n, k), and return them as they were counted."""
        for index, own in enumerate(weights.T):
            gram = weighted_gram(block.columns, own, partial(self._view, index))
            self._sums[index] = self._sums.get(index, 0) + gram
        return weights

    def total(self, blocks: Iterable[RowBlock]) -> np.ndarray:
        """The sums. The `blocks` are only read if those must be made afresh."""
        return np.array(list(self._sums.values()))


class RunningGrams(Grams):
    """For pass after pass over the same blocks. Each `add` replaces the block's last weights."""

    def __init__(self, view: View, leverage: np.ndarray):
        super().__init__(view)
        self.leverage, self._largest = leverage, np.zeros(())
        self._dither = np.random.default_rng(0).random(self.leverage.shape, np.float32)
        # By block: the last exact weights, the steps between levels, and the weights as counted.
        self._kept: dict[int, np.ndarray] = {}

    def add(self, block: RowBlock, weights: np.ndarray) -> np.ndarray:
        weights = weights.astype(np.float32)
        if block.rows.start not in self._kept:
            self._kept[block.rows.start] = np.zeros((3, *weights.shape), np.float32)
        exact, step, counted = self._kept[block.rows.start]
        if (far := np.abs(weights - exact) >= _FAR * np.abs(exact)).any():
            # Where the weight lies in few rows, those have more leverage than their columns show.
            sizes = np.abs(weights, dtype=float)
            leverage = self.leverage[block.rows] * np.maximum(sizes / (sizes.mean(0) + TINY), 1)
            steps = sizes * _FINENESS / np.maximum(leverage, _FINENESS / _FAR)
            np.copyto(step, steps + np.finfo(np.float32).tiny, where=far)
            np.copyto(exact, weights, where=far)
        rounded = exact + step * np.floor((weights - exact) / step + self._dither[block.rows])
        super().add(block, rounded.astype(float) - counted)
        counted[:] = rounded
        return rounded

    def total(self, blocks: Iterable[RowBlock]) -> np.ndarray:
        sums = super().total(blocks)
        sizes = np.abs(np.diagonal(sums, axis1=1, axis2=2))
        if (sizes < _CANCELLED * self._largest).any():
            self._sums, self._largest = {}, np.zeros(())
            for block in blocks:
                super().add(block, self._kept[block.rows.start][2].astype(float))
            return self.total(())
        self._largest = np.maximum(self._largest, sizes)
        return sums


def weighted_gram(
    columns: np.ndarray, weights: np.ndarray, view: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Of the `view` of the `columns`, which is only taken of the rows that have weight."""
    gram = np.zeros((view(columns[:0]).shape[1],) * 2)
    for rows, sign in ((np.flatnonzero(weights > 0), 1.0), (np.flatnonzero(weights < 0), -1.0)):
        for start in range(0, len(rows), _CACHED_ROWS):
            some = rows[start : start + _CACHED_ROWS]
            # Written as XᵀX, for which NumPy does half the work of a general product.
            scaled = view(columns[some])
            scaled *= np.sqrt(sign * weights[some])[:, None]
            gram += sign * (scaled.T @ scaled)
    return gram
