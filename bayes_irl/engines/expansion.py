"""Draws that depend on the coefficients alone, each as a weighted sum of a few columns.

A few states can then take all their draws at once, with no solve, and those stay in a cache.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from bayes_irl.engines.batching import position_batches
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals
from bayes_irl.linalg.softmax import softmax
from bayes_irl.linalg.threads import STRETCH_ENTRIES, by_rows, in_parallel
from bayes_irl.memory import require_memory
from bayes_irl.model.likelihoods import behaviour

# A smaller problem solves every draw. So does one where a quadratic would take more than this
# share of their solves, since those are lost if it fails.
FEWEST_PAIRS, MOST_SOLVES = 2_000, 0.25
# In sds: the nodes of the three-point Gauss-Hermite rule, where a Gaussian's error is least.
REACH = 3**0.5
# In its own sds: the most that a quadratic may miss any value by at the furthest draws. At the ends
# of a 90% band a cubic error is seven times less, which is about the error of 1,000 draws.
UNNOTICED = 0.5
# In temperatures: a miss that is only the solver's error.
ROUND_OFF = 1e-7
# Of the widest direction of the standardised coefficients: one in which they do not vary.
FIXED = 1e-9
# The values of a batch, and the draws that it takes to keep NumPy's inner loops long.
BATCH_VALUES, FEWEST_AT_ONCE = 400_000, 20

# From coefficients (K,) to the log policy (n, A) and the values (n,).
type Solver = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class ExpandedDraws:
    """At temperature 1, a draw's action values are (`logits` + `levels`) @ its `weights`."""

    available: np.ndarray  # (n, A)
    logits: np.ndarray  # (n, A, M)
    levels: np.ndarray  # (n, M)
    weights: np.ndarray  # (M, draws)
    lapses: np.ndarray  # (draws,)

    @classmethod
    def quadratic(
        cls,
        solve: Solver,
        available: np.ndarray,
        coefficients: np.ndarray,
        lapses: np.ndarray,
        affordable: int,
    ) -> Self | None:
        """Through exact solves near the mean of the `coefficients` (K, draws), if that is enough.

        It is tried at each coefficient's least and greatest draw. `affordable` draws would
        otherwise be solved.
        """
        size = len(coefficients)
        solves = (size + 1) * (size + 2) // 2 + 2 * size
        if not size or available.size < FEWEST_PAIRS or solves > MOST_SOLVES * affordable:
            return None
        require_memory(2 * available.size * solves, "This summary", "Use fewer features.")
        root, standard = _standardised(coefficients)
        nodes, centre = _nodes(len(standard)), coefficients.mean(axis=1)
        solved = zip(*(solve(centre + root @ node) for node in nodes.T), strict=True)
        logits, levels = (np.stack(each, axis=-1) for each in solved)
        weights = np.linalg.solve(_monomials(nodes), _monomials(standard))
        found = cls(available, logits, levels, weights, lapses)

        sds = [_slope(each, len(standard)) for each in (logits, levels)]
        for draw in np.unique([coefficients.argmin(axis=1), coefficients.argmax(axis=1)]):
            own = logits @ weights[:, draw]
            excess = softmax(own, available)[1]
            guesses = (own - excess[:, None]) * available, levels @ weights[:, draw] + excess
            for guess, exact, sd in zip(guesses, solve(coefficients[:, draw]), sds, strict=True):
                if not np.all(np.abs(guess - exact) <= UNNOTICED * sd + ROUND_OFF):
                    return None
        return found

    def take(self, draws: np.ndarray) -> Self:
        return replace(self, weights=self.weights[:, draws], lapses=self.lapses[draws])

    def marginals(self, name: str, levels: np.ndarray) -> Marginals:
        """Of the "policy", the "potential", or else the action values."""

        def of_some(states: slice) -> Marginals:
            stream = StreamingMarginals(len(self.lapses), levels)
            stream.add(self._values(name, states))
            return stream.result()

        states, actions = self.available.shape
        step = 1 + STRETCH_ENTRIES // (actions * len(self.lapses))
        stretches = [slice(start, start + step) for start in range(0, states, step)]
        return Marginals.joined(in_parallel(of_some, stretches))

    def policies(self) -> Iterator[np.ndarray]:
        """Batches (n, A, draws)."""
        size = max(BATCH_VALUES // self.available.size, FEWEST_AT_ONCE)
        for draws in position_batches(len(self.lapses), size):
            yield self.take(draws)._policy()

    def _policy(self) -> np.ndarray:
        like = np.broadcast_to(0, (*self.available.shape, len(self.lapses)))
        return by_rows(lambda states: [self._values("policy", states)], like)[0]

    def _values(self, name: str, states: slice) -> np.ndarray:
        available, logits = (
            self.available[states],
            np.tensordot(self.logits[states], self.weights, 1),
        )
        if name == "policy":
            return behaviour(softmax(logits, available)[0], available, self.lapses)
        levels = self.levels[states] @ self.weights
        if name == "potential":
            return softmax(logits, available)[1] + levels
        return (logits + levels[:, None]) * available[..., None]


def _standardised(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A root (K, F) and uncorrelated draws (F, draws), whose product is `draws` less its mean."""
    centred = draws - draws.mean(axis=1, keepdims=True)
    units = np.where(centred.any(axis=1), centred.std(axis=1), 1)[:, None]
    axes, sizes, standard = np.linalg.svd(centred / units, full_matrices=False)
    kept, count = sizes > FIXED * sizes[0], draws.shape[1]
    return (units * axes * sizes)[:, kept] / count**0.5, standard[kept] * count**0.5


def _nodes(size: int) -> np.ndarray:
    """(size, M): the centre, a step up each axis, a step down each, and one between each two."""
    axes = list(np.eye(size))
    between = [(one + other) / 2**0.5 for one, other in combinations(axes, 2)]
    return REACH * np.array([np.zeros(size), *axes, *-np.eye(size), *between]).T


def _monomials(points: np.ndarray) -> np.ndarray:
    """(M, points) up to the second degree."""
    padded = np.vstack([np.ones(points.shape[1]), points])
    one, other = np.triu_indices(len(padded))
    return padded[one] * padded[other]


def _slope(values: np.ndarray, size: int) -> np.ndarray:
    """The gradient's length, from `values` (..., M) at the `_nodes`."""
    up, down = values[..., 1 : 1 + size], values[..., 1 + size : 1 + 2 * size]
    return np.linalg.norm(up - down, axis=-1) / (2 * REACH)
