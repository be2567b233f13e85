"""The soft Bellman equation at temperature 1, solved by Newton's method (policy iteration)."""

from typing import NamedTuple

import numpy as np

from bayes_irl.errors import SolveError
from bayes_irl.linalg.softmax import softmax
from bayes_irl.linalg.solvers import System
from bayes_irl.spaces.tabular.process import Process

MOST_STEPS = 500
# A solve costs a tenth of a factorisation, so an old one is kept while each step leaves at most
# this share of the error, and the error is under this many temperatures.
CONTRACTION, NEAR = 0.2, 0.5


class SoftSolution(NamedTuple):
    """`policy` and `log_policy` are (S, A), both 0 at unavailable pairs; the others are (S,)."""

    policy: np.ndarray
    log_policy: np.ndarray
    value: np.ndarray
    coordinates: np.ndarray


def solve_bellman(
    process: Process,
    reward: np.ndarray,
    start: np.ndarray | None = None,
    *,
    system: System | None = None,
    tolerance: float = 1e-11,
) -> SoftSolution:
    """The soft-optimal policy and value of a reward (S, A).

    `start` (coordinates) and `system` (a `policy_system`) come from a nearby solution, and save
    steps and factorisations. `tolerance` bounds the Bellman residual.
    """
    coordinates = np.zeros(process.n_states) if start is None else start
    round_off = 32 * np.finfo(float).eps
    before = np.inf
    for _ in range(MOST_STEPS):
        advantage = reward - process.shape(coordinates)
        policy, residual = softmax(advantage, process.available)
        error = float(np.abs(residual).max())
        if error <= tolerance + round_off * np.abs(coordinates).max():
            log_policy = (advantage - residual[:, None]) * process.available
            return SoftSolution(policy, log_policy, process.basis @ coordinates, coordinates)
        if not np.isfinite(error):
            break
        if system is None or error > min(NEAR, CONTRACTION * before):
            system = process.policy_system(policy)
        before = error
        coordinates = coordinates + system.solve(residual, tolerance=1e-6)
    raise SolveError(
        "The soft Bellman equation could not be solved. The values may be too large for the "
        "temperature, or unbounded at a discount of 1: rescale the reward, or lower `discount`."
    )
