"""The penalised maximum-likelihood policy, with a floor under its probabilities."""

import numpy as np
from scipy import optimize

from bayes_irl.errors import SolveError
from bayes_irl.inference.priors import COEFFICIENT_WIDTH, feature_spreads
from bayes_irl.numerics.softmax import softmax

PENALTY = 1.0
FLOOR = 1e-6


def tabular_policy(
    counts: np.ndarray, available: np.ndarray, penalty: float, floor: float
) -> np.ndarray:
    """Maximise Σ (counts + penalty / actions) · log policy, with no probability under `floor`.

    The penalty is worth that many choices in each state, spread evenly over its actions.
    """
    choices = np.maximum(available.sum(axis=1, keepdims=True), 1)
    weights = (counts + penalty / choices) * available
    unvisited = weights.sum(axis=1) == 0
    weights[unvisited] = available[unvisited]
    return above_floor(weights, available, floor)


def linear_policy(
    counts: np.ndarray, available: np.ndarray, features: np.ndarray, penalty: float, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """A softmax of `features` (S, A, K) with a ridge penalty: the policy and its coefficients."""
    spreads = feature_spreads(features, available)
    seen = counts.any(axis=1)
    design, chosen, open_to = features[seen] / spreads, counts[seen], available[seen]
    visits = chosen.sum(axis=1, keepdims=True)
    ridge, size = penalty / COEFFICIENT_WIDTH**2, chosen.sum()

    def cost(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ coefficients
        policy, normaliser = softmax(logits, open_to)
        value = (
            np.vdot(chosen, normaliser[:, None] - logits) + ridge * coefficients @ coefficients / 2
        )
        gradient = np.tensordot(visits * policy - chosen, design, 2) + ridge * coefficients
        return value / size, gradient / size

    def curvature(coefficients: np.ndarray) -> np.ndarray:
        policy, _ = softmax(design @ coefficients, open_to)
        centred = design - np.einsum("sa,sak->sk", policy, design)[:, None]
        root = (np.sqrt(visits * policy)[..., None] * centred).reshape(policy.size, -1)
        return (root.T @ root + (ridge + 1e-12) * np.eye(len(coefficients))) / size

    start = np.zeros(features.shape[2])
    found = optimize.minimize(
        cost, start, jac=True, hess=curvature, method="trust-exact", options={"gtol": 1e-10}
    )
    if np.abs(found.jac).max() > 1e-5:
        raise SolveError("The policy fit did not converge. Raise `penalty`, or drop features.")
    coefficients = found.x / spreads
    return above_floor(
        softmax(features @ coefficients, available)[0], available, floor
    ), coefficients


def above_floor(weights: np.ndarray, available: np.ndarray, floor: float) -> np.ndarray:
    """The policy that maximises Σ weights · log policy with no probability under `floor`."""
    pinned = np.zeros(available.shape, bool)
    while True:
        free = weights * ~pinned
        room = 1 - floor * pinned.sum(axis=1, keepdims=True)
        policy = floor * pinned + free * room / np.maximum(free.sum(axis=1, keepdims=True), 1e-300)
        under = available & ~pinned & (policy < floor)
        if not under.any():
            return policy
        pinned |= under
