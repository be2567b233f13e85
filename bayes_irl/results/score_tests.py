"""Rao's score tests of a fitted policy, and how much a log lets each of them see.

Each test asks whether the logits need a further term. Its `information` is the Fisher information
about that term, less what the coefficients use up. It is 0 where no log like this one could tell.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

# Cochran's rule: a count that expects less than this is too skewed to weigh by its own variance.
LEAST_VARIANCE = 5.0
# An eigenvalue of the features' correlations that is only round-off.
COLLINEAR = 1e-10


class PoolTest(NamedTuple):
    p_value: float
    information: float  # about the variance of noise in the pools' log odds
    worst: int  # the pool that is furthest off
    observed: float  # how often it is chosen, of the times that it is on offer
    expected: float


class ScoreTests:
    """Tests of `counts` (S, A) against a `policy` with `slopes` (S, A, K) in its coefficients."""

    def __init__(
        self, available: np.ndarray, slopes: np.ndarray, counts: np.ndarray, policy: np.ndarray
    ) -> None:
        self.policy, self.visits = policy, counts.sum(axis=1)
        self.offered = available * self.visits[:, None]
        self.counts, self.expected = counts, self.offered * policy
        slopes = slopes.reshape(counts.size, slopes.shape[2])
        gram = slopes.T @ (self.expected.reshape(-1, 1) * slopes)
        norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
        sizes, directions = np.linalg.eigh(gram / np.outer(norms, norms))
        kept = sizes > COLLINEAR
        # The directions in which the coefficients move the logits, each with unit information.
        self._fitted = slopes / norms @ (directions[:, kept] / np.sqrt(sizes[kept]))

    def pooled(self, pools: np.ndarray) -> PoolTest:
        """Whether each pool of pairs is chosen as often as expected. `pools` is (S, A)."""
        expected, pairs = self.expected.ravel(), np.arange(pools.size)
        member = sparse.csr_array((np.ones(pools.size), (pools.ravel(), pairs)))
        by_state = sparse.csr_array((self.policy.ravel(), (pools.ravel(), pairs // pools.shape[1])))
        overlap = member @ (expected[:, None] * self._fitted)
        errors = self.counts.ravel() - expected
        # Neyman's C(α) form, which holds even where a prior keeps the fit off the maximum.
        score = member @ errors - overlap @ (errors @ self._fitted)
        variance = np.diag(member @ expected) - overlap @ overlap.T
        variance -= (by_state * self.visits @ by_state.T).toarray()

        sizes, directions = np.linalg.eigh(variance)
        padded = np.maximum(sizes, LEAST_VARIANCE)
        statistic = np.sum((score @ directions) ** 2 / padded)
        p_value = chdtrc(max(np.sum(sizes / padded), 1), statistic)
        worst = int(np.argmax(score**2 / np.maximum(np.diag(variance), LEAST_VARIANCE)))
        times, chosen, predicted = (
            each[pools == worst].sum() for each in (self.offered, self.counts, self.expected)
        )
        shares = np.array([chosen, predicted]) / max(times, 1)
        return PoolTest(float(p_value), float(sizes @ sizes / 2), worst, *shares.tolist())

    def dispersion_information(self, leverages: np.ndarray | None = None) -> float:
        """As the function of that name, less the part that the coefficients fit exactly."""
        if leverages is None:
            squares = np.sum(self._fitted**2, axis=1).reshape(self.expected.shape)
            leverages = np.sum(self.expected * squares, axis=1)
        freedom = np.maximum(np.count_nonzero(self.offered, axis=1) - 1, 1)
        left = np.maximum(1 - leverages / freedom, 0)
        return float(left**2 @ dispersion_information(self.visits, self.policy))


def dispersion_information(visits: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """What each state (S,) tells about the variance of noise in the log odds.

    Only pairs of choices in one state tell such noise from the randomness of choice itself.
    """
    squares, cubes = np.sum(policy**2, axis=1), np.sum(policy**3, axis=1)
    # The trace of W², where W is the covariance of one choice. Each logit has half the variance.
    return visits * np.maximum(visits - 1, 0) * (squares - 2 * cubes + squares**2) / 8
