"""The prior that treats a variable's categories alike, held in as many numbers as it has values."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bayes_irl.linalg.softmax import like
from bayes_irl.model.priors import GaussianPrior


class CategoryPrior(GaussianPrior):
    """Each value is its `sds` times a standard normal, less another that its `variable` shares.

    So a variable's values have the covariance I + 11ᵀ, whose Cholesky factor is known: given the
    first j, the next is centred on their sum over j + 1, with the variance (j + 2) / (j + 1).
    A value whose variable is -1 shares nothing. The dense `root` is made if it is read.
    """

    sds: np.ndarray
    variable: np.ndarray

    def __init__(self, sds: np.ndarray, variable: np.ndarray, description: str) -> None:
        vars(self).update(mean=0 * sds, sds=sds, variable=variable, description=description)

    @cached_property
    def root(self) -> sparse.csr_array:  # type: ignore[override]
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
        return type(self)(self.sds * factors, self.variable, self.description)

    def _variables(self, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each one's members, and their places counted from 1."""
        members = (np.flatnonzero(self.variable == x) for x in range(self.variable.max() + 1))
        return [(each, like(np.arange(1.0, len(each) + 1), values)) for each in members]
