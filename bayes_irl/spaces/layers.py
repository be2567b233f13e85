"""Several problems that share one reward: tasks, the steps before a deadline, or destinations.

Each is a *layer*, and a state in a layer is a *situation*. A reward is a vector over *cells*: the
pairs of a state and an action, laid out once, or again for each layer in which the features differ.
Everything here is at temperature 1.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average, total
from bayes_irl.linalg.threads import in_parallel

if TYPE_CHECKING:
    import jax

# The numbers that a batch of directions may take in a solve.
BATCH_VALUES = 4_000_000
# The same for a batch that should stay in a cache, which is worth some narrow sparse products.
CACHED_VALUES, FEWEST_CACHED = 500_000, 16
# Up to here the information is the square of a matrix of slopes, which spares the solves back.
MOST_HELD_SLOPES = 40_000_000


class Changes(NamedTuple):
    """m changes of the reward, as two factors. Their product (cells, m) can be far denser."""

    outer: sparse.csr_array
    inner: sparse.csc_array | np.ndarray

    def matrix(self) -> sparse.csc_array:
        return sparse.csc_array(self.outer @ self.inner)


class Sketch(Protocol):
    """A cheap stand-in for the log likelihood near one reward, averaged over any deviations."""

    def blurred(self, deviations: np.ndarray) -> Sketch:
        """Over these `deviations` (cells, m) of the reward, whose mean is 0."""

    def gain(self, reward: np.ndarray) -> tuple[float, np.ndarray]:
        """What the averaging adds to the log likelihood, and to its gradient (cells,)."""

    def root(self, reward: np.ndarray) -> sparse.csr_array:
        """R (any, cells), such that RᵀR is the mean information."""


class Solved(ABC):
    """The soft-optimal behaviour under one reward, at the n situations that were asked for."""

    layers: Layers
    log_policy: np.ndarray  # (n, A), 0 at unavailable pairs
    value: np.ndarray  # (n,)

    @abstractmethod
    def push(self, changes: np.ndarray) -> np.ndarray:
        """The slopes (n, A, m) of the action values, in `changes` (cells, m) of the reward."""

    @abstractmethod
    def pull(self, weights: np.ndarray) -> np.ndarray:
        """The transpose of `push`, from (n, A, m) to (cells, m).

        Each situation's weights sum to 0, and are 0 at unavailable pairs.
        """

    def sketch(self, counts: np.ndarray) -> Sketch | None:
        """Of the logged `counts` (n, A), where draws of the residual are hard to solve."""
        return None

    def information(
        self, changes: Changes, expected: np.ndarray, counts: np.ndarray
    ) -> np.ndarray | sparse.sparray:
        """Fisher's (m, m) between `changes`, where the counts (n, A) are `expected` to be these.

        Where that is too slow, a space may give the curvature of the log likelihood of the logged
        `counts` instead, or Fisher's under its own policy.
        """
        shares = expected / np.maximum(total(expected), TINY)[:, None]
        (outer, inner), told = changes, expected > 0

        def centred(batch: slice) -> np.ndarray:
            part = inner[:, batch]
            slopes = self.push(outer @ (part if isinstance(part, np.ndarray) else part.toarray()))
            slopes -= average(shares, slopes)[:, None]
            return slopes

        def weighed(batch: slice) -> np.ndarray:
            return np.sqrt(expected[told])[:, None] * centred(batch)[told]

        def pulled(batch: slice) -> np.ndarray:
            return inner.T @ (outer.T @ self.pull(expected[..., None] * centred(batch)))

        batches = list(self.layers.batches(inner.shape[1]))
        if told.sum() * inner.shape[1] > MOST_HELD_SLOPES:
            return np.hstack(list(in_parallel(pulled, batches, primes=True)))
        rows = np.empty((told.sum(), inner.shape[1]))
        for batch, part in zip(batches, in_parallel(weighed, batches, primes=True), strict=True):
            rows[:, batch] = part
        return rows.T @ rows


class Twin(Protocol):
    """A JAX pytree, such as a NamedTuple of arrays, that solves the same layers."""

    def log_policy(self, reward: jax.Array) -> jax.Array:
        """From (cells,) to (n, A): 0 at unavailable pairs, and NaN if the values are not finite."""


class Layers(ABC):
    """A space's problems as arrays. Situations go by their `keys` in its survey's lists."""

    # (S, A) the pairs to which the residual belongs. It is the same in every layer.
    pairs: np.ndarray
    # (cells, S · A) from a value for each of those pairs to a reward.
    from_pairs: sparse.csr_array
    # How many numbers one solve works out: about the layers times their pairs.
    work: int
    # The most unknowns that `information` is asked for. Any others, of which the log says least,
    # are taken one at a time. A space that answers with a sparse matrix can afford them all.
    most_joint: int = 2_000
    # Whether shaping ties all the unknowns together. Any more are then solved for by iteration.
    is_tied: bool = False

    @abstractmethod
    def columns(self, values: np.ndarray) -> np.ndarray:
        """From the `values` of the space's checked features to the rewards (cells, K) they pay."""

    @abstractmethod
    def cells(self, keys: np.ndarray) -> np.ndarray:
        """The cell (n, A) of each action in some situations: any one, where it is unavailable."""

    @abstractmethod
    def solve(
        self, reward: np.ndarray, keys: np.ndarray, near: Solved | None = None
    ) -> Solved | None:
        """None if the values are not finite. `near` is a like solution, which may save time."""

    @abstractmethod
    def twin(self, keys: np.ndarray) -> Twin:
        """For NUTS. Call it inside `jax.enable_x64`."""

    def start(self, columns: np.ndarray) -> np.ndarray:
        """Coefficients (K,) of the `columns` (cells, K) under which the values are finite."""
        return np.zeros(columns.shape[1])

    def feasible(self, reward: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """For a drawn `reward` whose values are not finite: one nearer the finite `centre`."""
        return (reward + centre) / 2

    def groups(self) -> np.ndarray:
        """(S, A) the state whose residual each pair is paid: by default, the one that it leaves."""
        return np.indices(self.pairs.shape)[0]

    def moves(self) -> sparse.csr_array | None:
        """(S · A, S) where each pair leads, which says what is smooth. None: nothing is."""
        return None

    def shaping(self) -> sparse.csr_array | None:
        """(cells, any) all the changes of the reward that no choice shows, if they are known."""
        return None

    def batches(self, count: int) -> Iterator[slice]:
        """Runs of `count` directions that are short enough to push together."""
        size = max(CACHED_VALUES // self.work, min(BATCH_VALUES // self.work, FEWEST_CACHED), 1)
        return (slice(start, start + size) for start in range(0, count, size))
