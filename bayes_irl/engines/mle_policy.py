"""The penalised maximum-likelihood policy, with a floor under its probabilities."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bayes_irl.errors import SolveError
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average, log_softmax, softmax
from bayes_irl.model.priors import COEFFICIENT_WIDTH
from bayes_irl.spaces.levels import Levels, typical_differences

PENALTY = 1.0
FLOOR = 1e-6
NOT_CONVERGED = "The policy fit did not converge. Raise `penalty`, or drop features."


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
    """A softmax of `features` (S, A, K) with a ridge penalty: the policy and its coefficients.

    The `floor` constrains the coefficients, so that the policy is exactly their softmax.
    """
    levels = Levels.by_state(available)
    spreads = typical_differences(features, available, levels)
    scaled, seen = levels.split(features)[0] / spreads, counts.any(axis=1)
    design, chosen, open_to = scaled[seen], counts[seen], available[seen]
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
        root = (np.sqrt(visits * policy)[..., None] * _slopes(design, policy)).reshape(
            policy.size, -1
        )
        return (root.T @ root + (ridge + 1e-12) * np.eye(len(coefficients))) / size

    start = np.zeros(features.shape[2])
    found = optimize.minimize(
        cost, start, jac=True, hess=curvature, method="trust-exact", options={"gtol": 1e-10}
    )
    if np.abs(found.jac).max() > 1e-5:
        raise SolveError(NOT_CONVERGED)
    best = _held_above(floor, cost, found.x, scaled, available) if floor else found.x
    return softmax(scaled @ best, available)[0], best / spreads


def _held_above(
    floor: float,
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]],
    best: np.ndarray,
    design: np.ndarray,
    available: np.ndarray,
) -> np.ndarray:
    """From the `best` coefficients, the best of those that give no probability under `floor`.

    The problem is convex. Few pairs touch the floor, so the lowest are added until none is under.
    """
    held = np.zeros(available.shape, bool)

    def room(coefficients: np.ndarray) -> np.ndarray:
        return log_softmax(design @ coefficients, available) - np.log(floor)

    constraint = {
        "type": "ineq",
        "fun": lambda x: room(x)[held],
        "jac": lambda x: _slopes(design, softmax(design @ x, available)[0])[held],
    }
    while (left := np.where(held, 0, room(best))).min() < -1e-9:
        held.flat[np.argsort(left, axis=None)[: min(len(best), np.sum(left < 0))]] = True
        found = optimize.minimize(
            cost,
            0 * best,
            jac=True,
            method="SLSQP",
            constraints=constraint,
            tol=1e-12,
            options={"maxiter": 1000},
        )
        if not found.success:
            raise SolveError(NOT_CONVERGED)
        best = found.x
    return best


def _slopes(design: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """The log policy's derivatives (S, A, K) in the coefficients."""
    return design - average(policy, design)[:, None]


def above_floor(weights: np.ndarray, available: np.ndarray, floor: float) -> np.ndarray:
    """The policy that maximises Σ weights · log policy with no probability under `floor`."""
    pinned = np.zeros(available.shape, bool)
    while True:
        free = weights * ~pinned
        room = 1 - floor * pinned.sum(axis=1, keepdims=True)
        policy = floor * pinned + free * room / np.maximum(free.sum(axis=1, keepdims=True), TINY)
        under = available & ~pinned & (policy < floor)
        if not under.any():
            return policy
        pinned |= under
