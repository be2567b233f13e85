"""Sums over the logged choices, taken a block of rows at a time.

A function of state and action is a vector: K feature coefficients, then for each action the m
coefficients of the basis. Q, the reward and the least-squares reward are all held that way.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.linalg import null_space

from bayes_irl.linalg.floats import TINY
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.grams import Grams, RowBlock, RunningGrams, View, weighted_gram
from bayes_irl.spaces.basis.log import ChoiceArrays
from bayes_irl.spaces.space import StateFunction

BLOCK_ROWS = 4096
_CACHE_BYTES = 1.0e9
# In a shorter log most rows have so much leverage that no sum could be kept from pass to pass.
_LONG_LOG = 10_000
# So many random directions give a row's leverage to within a quarter or so.
_PROBES = 32

Tick = Callable[[int], object]


class Design:
    """The logged choices with the basis and the features (n, d) -> (n, A, K) evaluated there.

    With `levelled`, each feature that varies is moved by the least constant that brings 0 into its
    range. One as large as a Unix time would drown the differences that matter. The action at the
    position `anchor` has no residual.
    """

    def __init__(
        self,
        choices: ChoiceArrays,
        basis: Basis,
        features: StateFunction | None = None,
        tick: Tick = lambda count: None,
        levelled: bool = False,
        anchor: int | None = None,
    ):
        self.choices, self.basis, self.features, self.tick = choices, basis, features, tick
        self.n_actions, self.anchor = choices.n_actions, anchor
        self.n_features = 0 if features is None else features(choices.states[:2]).shape[2]
        self.size = self.n_features + self.n_actions * basis.size
        self.constants = np.zeros(self.n_features)
        if levelled and features is not None:
            values = features(self.sample_states)
            low, high = values.min(axis=(0, 1)), values.max(axis=(0, 1))
            self.constants = np.clip(0.0, low, high) * (low < high)
        self.pairs = list(combinations(range(self.n_actions), 2))
        self._cache: dict[int, np.ndarray] = {}
        self._running: dict[str, RunningGrams] = {}
        width = basis.size + self.n_actions * self.n_features
        self._held_rows = _CACHE_BYTES / (8 * width) - BLOCK_ROWS
        # places[a] says where in the vector each of the columns that action a uses belongs.
        self.places = np.zeros((self.n_actions, width, self.size))
        for action, place in enumerate(self.places):
            place[: basis.size, self.part(action)] = np.eye(basis.size)
            start = basis.size + action * self.n_features
            place[start : start + self.n_features, : self.n_features] = np.eye(self.n_features)

    def borrow(self, other: "Design") -> None:
        """Share the columns and running sums of one with the same rows, if its columns match."""
        if self.basis is other.basis and not (self.n_features or other.n_features):
            self._cache, self._running = other._cache, other._running

    def part(self, action: int) -> slice:
        """Where an action's basis coefficients lie in the vector."""
        start = self.n_features + action * self.basis.size
        return slice(start, start + self.basis.size)

    def spread_over_actions(self, potentials: np.ndarray) -> np.ndarray:
        """Functions of the state (J, m) as functions (J, p) that ignore the action."""
        return np.hstack(
            [np.zeros((len(potentials), self.n_features)), *[potentials] * self.n_actions]
        )

    def columns(self, states: np.ndarray) -> np.ndarray:
        if self.features is None or not self.n_features:
            return self.basis(states)
        features = self.features(states) - self.constants
        return np.hstack([self.basis(states), features.reshape(len(states), -1)])

    def unlevelled(self, functions: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Functions (J, p) of the features as given, with `coefficients` (J, K) on `constants`."""
        rest = (coefficients - functions[:, : self.n_features]) @ self.constants
        return functions + self.spread_over_actions(np.outer(rest, np.eye(1, self.basis.size)))

    def blocks(self) -> Iterator[RowBlock]:
        yield from map(self._block, range(0, len(self.choices.states), BLOCK_ROWS))
        self.tick(1)

    def _block(self, start: int) -> RowBlock:
        rows = slice(start, start + BLOCK_ROWS)
        columns = self._cache.get(start)
        if columns is None:
            columns = self.columns(self.choices.states[rows])
            if start < self._held_rows:
                self._cache[start] = columns
        return RowBlock(rows, columns)

    def basis_at(self, states: np.ndarray) -> np.ndarray:
        """(n, m). Most moves start and end at logged choices, whose columns are already held."""
        keys, order = self._index
        rows = order[np.minimum(keys.searchsorted(_keys(states)), len(keys) - 1)]
        starts = rows - rows % BLOCK_ROWS
        is_held = (starts < self._held_rows) & (self.choices.states[rows] == states).all(axis=1)
        columns = np.empty((len(states), self.basis.size))
        for start in np.unique(starts[is_held]):
            at = np.flatnonzero(is_held & (starts == start))
            columns[at] = self._block(start).columns[rows[at] - start, : self.basis.size]
        if not is_held.all():
            columns[~is_held] = self.basis(states[~is_held])
        return columns

    def by_action(self) -> Grams:
        """For one pass: the columns' Gram matrix under each action's weights."""
        return self._grams("action", self.n_actions, lambda action, columns: columns)

    def by_pair(self) -> Grams:
        """The same for each of the `pairs`, of the basis and the difference in the features."""
        size, count, pairs = self.basis.size, self.n_features, self.pairs

        def contrast(pair: int, columns: np.ndarray) -> np.ndarray:
            # Differences first: in a product, a part that the actions share would drown them.
            one, other = (columns[:, size + count * a :][:, :count] for a in pairs[pair])
            columns[:, size : size + count] = one - other
            return columns[:, : size + count]

        return self._grams("pair", len(self.pairs), contrast)

    def _grams(self, name: str, count: int, view: View) -> Grams:
        rows = len(self.choices.states)
        # Running sums keep three single-precision numbers for each weight.
        if rows < _LONG_LOG or 12 * rows * count > _CACHE_BYTES:
            return Grams(view)
        if name not in self._running:
            known = next(iter(self._running.values()), None)
            leverage = known.leverage if known else self._leverage()
            self._running[name] = RunningGrams(view, leverage)
        return self._running[name]

    def _leverage(self) -> np.ndarray:
        """(n, 1), roughly. A row in a direction that the sample lacks gets a huge one."""
        sample, counts = self.choices.thinned(_LONG_LOG), self.choices.counts
        columns = self.columns(sample.states)
        gram = weighted_gram(columns, sample.counts * counts.sum() / sample.counts.sum())
        ridge = 1e-10 * np.where(np.diag(gram) > 0, np.diag(gram), 1)  # columns may repeat
        noise = np.random.default_rng(0).standard_normal((len(gram), _PROBES))
        probes = np.linalg.solve(np.linalg.cholesky(gram + np.diag(ridge)).T, noise)
        squares = [np.mean((block.columns @ probes) ** 2, axis=1) for block in self.blocks()]
        return (counts * np.concatenate(squares))[:, None]

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        order = (keys := _keys(self.choices.states)).argsort()
        return keys[order], order

    def values(self, block: RowBlock, vector: np.ndarray) -> np.ndarray:
        """A function's values (n, A) in a block."""
        return block.columns @ (self.places @ vector).T

    def gather(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums (width, A) of columns times a weight per action into a vector."""
        return np.tensordot(sums.T, self.places, 2)

    def project(self, gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Least-squares basis coefficients, from the basis's products with itself and a target."""
        # A user's columns may repeat the radial ones.
        ridge = np.full(len(gram), 1e-10 * gram[0, 0])
        ridge[0] = 0.0  # constants must come back exactly: the discount magnifies their error
        return np.linalg.solve(gram + np.diag(ridge), moments)

    def overlap(self, gram: np.ndarray) -> np.ndarray:
        """(K, p) least squares on the features, with a free constant, from the pairs' `gram`."""
        count, free = self.n_features, self._unanchored
        sums = gram[count :: self.basis.size].sum(axis=0)
        total = sums[count :: self.basis.size].sum()
        centred = free.T @ (gram[:count] - np.outer(sums[:count], sums) / total)
        ridge = np.diag(1e-9 * np.diag(gram)[:count] @ free**2 + TINY)  # centring zeroes a constant
        return free @ np.linalg.solve(centred[:, :count] @ free + ridge, centred)

    @cached_property
    def _unanchored(self) -> np.ndarray:
        """Combinations (K, k) of the features that can be taken out of the residual.

        They pay the anchor nothing. Any other would leave it a residual.
        """
        if self.anchor is None or not self.n_features:
            return np.eye(self.n_features)
        # Every row counts, since a feature may be 0 at all but a few.
        place = self.places[self.anchor, :, : self.n_features]
        parts = [np.linalg.qr(block.columns @ place, mode="r") for block in self.blocks()]
        sizes = np.linalg.norm(paid := np.vstack(parts), axis=0)
        sizes[sizes == 0] = 1
        return null_space(paid / sizes, 1e-9) / sizes[:, None]

    @cached_property
    def sample_states(self) -> np.ndarray:
        return self.choices.thinned(2000).states

    @cached_property
    def sample(self) -> RowBlock:
        """The columns at a sample of the logged states."""
        return RowBlock(slice(0), self.columns(self.sample_states))

    def typical_change(self, step: np.ndarray) -> float:
        """The root mean square change that a step in Q makes to the centred logits.

        A feature's long tail would dominate it, where the choice is certain either way.
        """
        squares = self.values(self.sample, step).var(axis=1)
        return float(np.sqrt(min(squares.mean(), np.quantile(squares, 0.9) or np.inf)))


def _keys(states: np.ndarray) -> np.ndarray:
    """A number for each state, which two different ones seldom share."""
    return np.einsum("nd,d->n", states, np.sqrt(np.arange(2, 2 + states.shape[1]) + np.pi))


def evaluate(
    basis: Basis, vectors: np.ndarray, states: np.ndarray, features: np.ndarray | None = None
) -> np.ndarray:
    """Functions (J, p) at states (n, d) that have `features` (n, A, K), as (n, A, J)."""
    count = 0 if features is None else features.shape[2]
    by_action = vectors[:, count:].reshape(len(vectors), -1, basis.size).transpose(2, 1, 0)
    flat, values = by_action.reshape(basis.size, -1), np.empty((len(states), *by_action.shape[1:]))
    for start in range(0, len(states), BLOCK_ROWS):
        part = values[rows := slice(start, start + BLOCK_ROWS)]
        np.matmul(basis(states[rows]), flat, out=part.reshape(len(part), -1))
        if features is not None and count:
            part += np.tensordot(features[rows], vectors[:, :count], (2, 1))
    return values
