"""Bands under sampling weights.

The weights add up to the log's effective size. That gives the right bands if they have nothing to
do with the choices. Otherwise the sandwich estimator says how much variance those lack.
"""

import numpy as np

from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.engines.closed_form.people.pooled import Correction, Pooled
from bayes_irl.engines.settings import Settings

# As a share of a variance: less than 1,000 draws could show.
UNNOTICED = 0.03


def sandwich_root(panel: Panel, scores: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """A root (m, any) of what a `covariance` (m, m) lacks, from each person's `scores` (N, m)."""
    root = np.linalg.cholesky(covariance)
    whitened = scores @ root
    shares, axes = np.linalg.eigh(whitened.T * (panel.weights * (panel.sampling - 1)) @ whitened)
    return root @ axes[:, shares > UNNOTICED] * np.sqrt(shares[shares > UNNOTICED])


def pooled_correction(pooled: Pooled, settings: Settings) -> Correction | None:
    """For people who are alike. None if their weights need none."""
    if not (np.ptp(pooled.panel.sampling) and len(pooled.coefficients)):
        return None
    scores = pooled.scores(pooled.unabsorbed(pooled.slopes))
    lacking = sandwich_root(pooled.panel, scores, pooled.covariance)
    if not lacking.size:
        return None
    rng = np.random.default_rng([settings.seed, 36])
    weights = rng.standard_normal((lacking.shape[1], settings.n_draws))
    return Correction.of(pooled, lacking, pooled.columns @ lacking, weights, np.zeros(len(weights)))
