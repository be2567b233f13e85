"""What the data say of each direction in which the features' coefficients can move."""

import numpy as np
from scipy.sparse.linalg import spsolve

from bayes_irl.engines.findings import (
    FREE,
    MOSTLY_PRIOR,
    ONE_SIDED,
    PINNED,
    WEAK,
    Identification,
    Verdict,
)
from bayes_irl.model.priors import COEFFICIENT_WIDTH, GaussianPrior

# The data's precision in a direction, as a multiple of the default prior's.
NO_INFORMATION, LITTLE_INFORMATION = 1e-6, 1.0
# Of the largest eigenvalue: one that is only round-off.
ROUND_OFF = 1e-14
# A feature's squared share in the free directions, or in the weak ones, that makes it so too.
FREE_SHARE, WEAK_SHARE = 1e-6, 0.1


class Freedoms:
    """The `information` and the `prior` are of the joined coefficients, at temperature 1.

    The features come first, and each has one of the typical `differences`.
    """

    def __init__(
        self, information: np.ndarray, prior: GaussianPrior, differences: np.ndarray
    ) -> None:
        self._prior, self._count = prior, (count := len(differences))
        # Further terms are integrated out under their priors, as the noise terms already are.
        root, joined = prior.root.toarray()[count:, count:], information
        hidden = np.linalg.solve(joined[count:, count:] + root.T @ root, joined[count:, :count])
        information = joined[:count, :count] - joined[:count, count:] @ hidden
        self.widths = widths = COEFFICIENT_WIDTH / differences
        values, vectors = np.linalg.eigh(information * np.outer(widths, widths))
        free = values < max(NO_INFORMATION, ROUND_OFF * values.max(initial=0))
        self._free, self._weak = vectors[:, free], vectors[:, ~free & (values < LITTLE_INFORMATION)]

    def identification(self, mean: np.ndarray, open_ends: np.ndarray) -> Identification:
        """The posterior's `mean` (K,) and `open_ends` (2, K) are of the joined coefficients."""
        below, above = open_ends[:, : self._count]
        unidentified = np.sum(self._free**2, axis=1) > FREE_SHARE
        weak = (np.sum(self._weak**2, axis=1) > WEAK_SHARE) & ~(unidentified | below | above)
        widths = np.linalg.norm(self._prior.covariance_root(), axis=1)
        distance = np.abs(mean - self._prior.mean) / widths
        return Identification(unidentified, weak, below, above, distance[: self._count])

    def prior_variance(self, weights: np.ndarray) -> float:
        """Of a weighted sum of the features' coefficients."""
        joined = np.pad(weights, (0, len(self._prior.mean) - self._count))
        return float(np.sum(spsolve(self._prior.root.T.tocsc(), joined) ** 2))

    def verdict(self, weights: np.ndarray, variance: float, is_open: bool) -> Verdict:
        """On such a sum, from its posterior `variance` and whether it is open on one side."""
        size = np.linalg.norm(weights * self.widths)
        if np.linalg.norm(weights * self.widths @ self._free) > np.sqrt(FREE_SHARE) * size:
            return FREE
        if is_open:
            return ONE_SIDED
        if variance > MOSTLY_PRIOR * self.prior_variance(weights):
            return WEAK
        return PINNED
