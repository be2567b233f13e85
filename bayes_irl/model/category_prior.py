"""The prior that treats a variable's categories alike, held in as many numbers as it has values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg
from scipy import sparse

from bayes_irl.linalg.softmax import like
from bayes_irl.model.priors import GaussianPrior


@dataclass(frozen=True, eq=False)
class CategoryPrior(GaussianPrior):
    """Each value is its `sds` times a standard normal, less another that its `variable` shares.

    So a variable's values have the covariance I + 11ᵀ, whose Cholesky factor is known: given the
    first j, the next is centred on their sum over j + 1, with the variance (j + 2) / (j + 1).
    A value whose variable is -1 shares nothing. The dense `root` is made if it is read.
    """

    sds: np.ndarray
    variable: np.ndarray
    description: str

    @cached_property
    def mean(self) -> np.ndarray:
        return np.zeros(len(self.sds))

    @cached_property
    def root(self) -> sparse.csr_array:
        return sparse.csr_array(self.whiten(np.eye(len(self.sds))))

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        values = deviations / like(self.sds, deviations)
        for members, places in self._variables(values):
            before = np.cumsum(own := values[members], axis=0) - own
            values[members] = (own - before / places) * np.sqrt(places / (places + 1))
        return values

    def colour(self, normal: np.ndarray) -> np.ndarray:
        values = normal.copy()
        for members, places in self._variables(values):
            shared = values[members] / np.sqrt(places * (places + 1))
            values[members] = np.cumsum(shared, axis=0) + places * shared
        return values * like(self.sds, values)

    def stretched(self, factors: np.ndarray | float) -> Self:
        return replace(self, sds=self.sds * factors)

    def _variables(self, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each one's members, and their places counted from 1."""
        members = (np.flatnonzero(self.variable == x) for x in range(self.variable.max() + 1))
        return [(each, like(np.arange(1.0, len(each) + 1), values)) for each in members]


@dataclass(frozen=True, eq=False)
class TrendedPrior(GaussianPrior):
    """A `plain` prior, plus each column of `trends` (K, k) times a standard normal.

    `doubt` (K,) is one sd of an error along the trends that no data of the same kind would show.
    It is no part of the density, and an engine adds it to the posterior.

    `whiten` and `colour` need no dense matrix, and differ from the triangular `root` by a rotation.
    """

    plain: CategoryPrior
    trends: np.ndarray
    doubt: np.ndarray | None
    description: str

    @cached_property
    def mean(self) -> np.ndarray:
        return self.plain.mean

    @cached_property
    def root(self) -> sparse.csr_array:
        wide = self.colour(eye := np.eye(len(self.mean)))
        lower = scipy.linalg.cholesky(wide @ wide.T, lower=True)
        return sparse.csr_array(scipy.linalg.solve_triangular(lower, eye, lower=True))

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        return self._along_trends(self.plain.whiten(deviations), -0.5)

    def colour(self, normal: np.ndarray) -> np.ndarray:
        return self.plain.colour(self._along_trends(normal, 0.5))

    def stretched(self, factors: np.ndarray | float) -> Self:
        trends = self.trends * np.reshape(factors, (-1, 1))
        return replace(self, plain=self.plain.stretched(factors), trends=trends)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the covariance once the plain prior is whitened, and its variances on them."""
        whitened = self.plain.whiten(self.trends)
        axes, sds, _ = np.linalg.svd(whitened, full_matrices=False)
        # Round-off must not tie the values that have no trend to those that do.
        return axes * whitened.any(axis=1, keepdims=True), 1 + sds**2

    def _along_trends(self, values: np.ndarray, power: float) -> np.ndarray:
        axes, variances = self._axes
        return values + axes * (variances**power - 1) @ (axes.T @ values)
