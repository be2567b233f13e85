"""Bayesian linear regression whose prior's size is unknown, and may be next to nothing."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayes_irl.linalg.solvers import covariance_root

# The prior's variance over the noise's: every power of ten is as likely as any other.
_SIGNAL_TO_NOISE = np.geomspace(1e-12, 1e8, 41)[:, None, None]


class RegressionErrors(NamedTuple):
    """A sample of a regression's rows, which shows where its noise is larger than elsewhere."""

    inputs: np.ndarray  # (n, p)
    errors: np.ndarray  # (n, J), scaled so that their squares sum to those of all the rows
    total: float  # how many rows there are in all


def shrunk(
    gram: np.ndarray, cross: np.ndarray, prior: np.ndarray, noise: RegressionErrors, *, alike: bool
) -> np.ndarray:
    """The posterior mean (p, J) of J regressions, from XᵀX (p, p) and XᵀY (p, J).

    Each target's coefficients have the covariance `prior` (p, p) times its noise's variance times
    a size, which is averaged by its evidence. Targets that are `alike` share one size.
    """
    root = covariance_root(prior)
    strengths, vectors = np.linalg.eigh(root.T @ gram @ root)
    seen = strengths > 1e-14 * strengths.max(initial=0)  # the rest is round-off
    directions, strengths = root @ vectors[:, seen], strengths[seen, None]
    scores, squares = directions.T @ cross, noise.errors**2
    variance = squares.sum(axis=0) / noise.total + 1e-20  # a constant target has no noise
    # The sample can miss the few rows that carry a direction, so none is quieter than average.
    scatter = np.maximum(((noise.inputs @ directions) ** 2).T @ squares, strengths * variance)
    signal = _SIGNAL_TO_NOISE * variance * strengths**2
    log_evidence = -(np.log(signal + scatter) + scores**2 / (signal + scatter)).sum(axis=1) / 2
    if alike:
        log_evidence = log_evidence.sum(axis=1, keepdims=True)
    kept = (softmax(log_evidence, axis=0)[:, None] * signal / (signal + scatter)).sum(axis=0)
    return directions @ (kept * scores / strengths)
