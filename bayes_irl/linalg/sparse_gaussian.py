"""A Gaussian whose precision is a diagonal plus weighted squares of sparse sums of its values.

Such a matrix fills in completely if it is factored, unless its graph is nearly flat. So a small
one is factored densely, and a large one is only ever multiplied.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy.linalg
from scipy import sparse

from bayes_irl.linalg.conjugate import Iterated, conjugate_gradients
from bayes_irl.linalg.threads import in_parallel

# Right-hand sides that are solved together. More would fall out of the cache.
BLOCK = 32
TOLERANCE = 1e-8
# Of a typical value's conditional sd: the most that a draw's solve may leave out.
DRAW_ERROR = 0.03


class Sums:
    """The rows of a `matrix`, each a weighted sum of a few values."""

    def __init__(self, matrix: sparse.sparray) -> None:
        self.matrix = sparse.csr_array(matrix)
        self.matrix.eliminate_zeros()
        self.matrix.sort_indices()

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.matrix.T)

    @cached_property
    def squares(self) -> sparse.csr_array:
        return self.matrix.power(2)

    def quadratic(
        self, diagonal: np.ndarray, above: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Each row's form in a symmetric matrix, whose entries at i < j are `above(i, j)`."""
        forms = self.squares @ diagonal
        for rows, first, second, products in self._couples:
            forms[rows] += 2 * products * above(first, second)
        return forms

    def mean_squares(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Of each row, over all the columns of the `blocks`."""
        sums = (self.matrix @ block for block in blocks)
        total = sum((np.einsum("rd,rd->r", each, each) for each in sums), np.zeros(()))
        return total / sum(block.shape[1] for block in blocks)

    def squared_norms(self, columns: np.ndarray) -> np.ndarray:
        """Of each row's products with some `columns` (n, k), of which there may be none."""
        blocks = [columns[:, start : start + BLOCK] for start in range(0, columns.shape[1], BLOCK)]
        return columns.shape[1] * self.mean_squares(blocks) if blocks else np.zeros(1)

    @cached_property
    def _couples(self) -> list[tuple[np.ndarray, ...]]:
        """For each two places in a row: the rows that have both, their columns and products."""
        matrix, lengths, found = self.matrix, np.diff(self.matrix.indptr), []
        for places in combinations(range(lengths.max(initial=0)), 2):
            rows = np.flatnonzero(lengths > places[1])
            entries = matrix.indptr[rows] + np.array(places)[:, None]
            found.append((rows, *matrix.indices[entries], matrix.data[entries].prod(axis=0)))
        return found


class SparseGaussian(ABC):
    """Its mean is 0, and its precision is `diag(own) + sums.T @ diag(weights) @ sums`."""

    def __init__(self, sums: Sums, weights: np.ndarray, own: np.ndarray) -> None:
        self._sums, self._weights, self.own = sums, weights, own
        products = _scaled(sums.transposed, weights) @ sums.matrix
        self.precision = products + sparse.diags_array(own, format="csr")
        self.precision.sort_indices()
        # Each value's variance given all the others.
        self.conditional = 1 / self.precision.diagonal()

    @abstractmethod
    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """The covariance times (n, m)."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(n, count)"""

    @abstractmethod
    def variances(self, sums: Sums) -> np.ndarray: ...

    @abstractmethod
    def log_determinant(self) -> float:
        """Of the precision."""


class FactoredGaussian(SparseGaussian):
    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return scipy.linalg.cho_solve((self._upper, False), rhs, check_finite=False)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        normal = rng.standard_normal((len(self.own), count))
        return scipy.linalg.solve_triangular(self._upper, normal, check_finite=False)

    def variances(self, sums: Sums) -> np.ndarray:
        return sums.quadratic(self._covariance.diagonal(), lambda i, j: self._covariance[i, j])

    def log_determinant(self) -> float:
        return 2 * float(np.log(self._upper.diagonal()).sum())

    @cached_property
    def _upper(self) -> np.ndarray:
        dense = self.precision.toarray().T
        return scipy.linalg.cholesky(dense, overwrite_a=True, check_finite=False)

    @cached_property
    def _covariance(self) -> np.ndarray:
        """Only its upper triangle."""
        return scipy.linalg.lapack.dpotri(self._upper)[0]


class IterativeGaussian(SparseGaussian):
    """Variances and the determinant are estimated from some `probes`, which a `seed` fixes."""

    def __init__(
        self, sums: Sums, weights: np.ndarray, own: np.ndarray, probes: int, seed: list[int]
    ) -> None:
        super().__init__(sums, weights, own)
        self._sizes, self._seed = block_sizes(probes), seed

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return self._iterate(rhs, TOLERANCE).solution

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The solve of noise that has the precision as its covariance."""
        noise = rng.standard_normal((len(self._weights), count), np.float32)
        rhs = self._root @ noise + self.own[:, None] ** 0.5 * rng.standard_normal(
            (len(self.own), count)
        )
        # The slowest direction is a group of values that only their own precisions hold in place.
        # A residual there is magnified by the inverse of their share of the diagonal. The very
        # least share is passed over, since it may be that of a lone value in every sum.
        slowest = np.quantile(self.own * self.conditional, 1 / len(self.own), method="higher")
        return self._iterate(rhs, DRAW_ERROR * slowest).solution

    def variances(self, sums: Sums) -> np.ndarray:
        """Rao-Blackwellised: draws estimate only the variance of the conditional means.

        With C the `conditional` variances and P the precision, the rest is exactly 2C - CPC.
        """
        own, precision = self.conditional, self.precision
        exact = sums.quadratic(own, lambda i, j: -own[i] * own[j] * precision[i, j])
        return exact + sums.mean_squares(self._conditional_means)

    def log_determinant(self) -> float:
        def estimate(place: int) -> float:
            rng = np.random.default_rng([*self._seed, place, 1])
            signs = rng.choice([-1.0, 1.0], (len(self.own), self._sizes[place]))
            rhs = signs / np.sqrt(self.conditional)[:, None]
            return self._iterate(rhs, TOLERANCE**0.5).log_determinant()

        estimates = list(in_parallel(estimate, list(range(len(self._sizes)))))
        return float(np.average(estimates, weights=self._sizes) - np.log(self.conditional).sum())

    @cached_property
    def _root(self) -> sparse.csr_array:
        return _scaled(self._sums.transposed, np.sqrt(self._weights)).astype(np.float32)

    @cached_property
    def _conditional_means(self) -> list[np.ndarray]:
        """Of each value given the others, in blocks of draws."""

        def block(place: int) -> np.ndarray:
            drawn = self.draw(np.random.default_rng([*self._seed, place]), self._sizes[place])
            return drawn - self.conditional[:, None] * (self.precision @ drawn)

        return list(in_parallel(block, list(range(len(self._sizes)))))

    def _iterate(self, rhs: np.ndarray, tolerance: float) -> Iterated:
        jacobi = self.conditional[:, None]
        return conjugate_gradients(self.precision.dot, lambda x: jacobi * x, rhs, tolerance)


class TrendedGaussian:
    """A `plain` Gaussian whose prior, the `own` precisions, gains the covariance of some `trends`.

    The values are then a rest, plus the trends (n, k) times standard normal sizes. Given those, the
    rest has the plain covariance, so all that they add is of rank k. `more` is the root of a
    further covariance, which the sums do not bear on.
    """

    def __init__(
        self, plain: SparseGaussian, trends: np.ndarray, more: np.ndarray | None = None
    ) -> None:
        self.plain, pulls = plain, plain.own[:, None] * trends
        # How far the rest gives way to each unit of a size.
        yielded = plain.solve(plain.precision @ trends - pulls) if trends.size else trends
        self._moved = trends - yielded
        # What the sums tell of the sizes (k, k).
        self.information = pulls.T @ yielded
        self._upper = scipy.linalg.cholesky(np.eye(trends.shape[1]) + self.information)
        # Roots of the sizes' covariance, and of what it adds to the rest's and to the values'.
        self.size_root = scipy.linalg.solve_triangular(self._upper, np.eye(len(self._upper)))
        self.rest_root, self.root = yielded @ self.size_root, self._moved @ self.size_root
        if more is not None:
            self.root = np.hstack([self.root, more])

    def size_scores(self, scores: np.ndarray) -> np.ndarray:
        """From a log likelihood's slope in the values at 0, with the rest integrated out."""
        return self._moved.T @ scores

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return self.plain.solve(rhs) + self.root @ (self.root.T @ rhs)

    def variances(self, sums: Sums) -> np.ndarray:
        return self.plain.variances(sums) + sums.squared_norms(self.root)

    def log_determinant(self) -> float:
        """Of the precision of the rest and the sizes together."""
        return self.plain.log_determinant() + 2 * float(np.log(self._upper.diagonal()).sum())


def block_sizes(count: int) -> list[int]:
    return [min(BLOCK, count - start) for start in range(0, count, BLOCK)]


def _scaled(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    """With each column times its factor."""
    parts = matrix.data * factors[matrix.indices], matrix.indices, matrix.indptr
    return sparse.csr_array(parts, matrix.shape)
