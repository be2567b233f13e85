"""PRO-RL on the posterior's mean reward, at the pairs that the log shows."""

from dataclasses import replace

import numpy as np

from bayes_irl.decisions.pro_rl import Rows, SaddlePoint, solve_pro_rl
from bayes_irl.engines.tabular_worlds import DrawnRewards

UNUSED_RATIO = 1e-6


def default_regularization(counts: np.ndarray, temperature: float) -> float:
    """About the error in a typical state's log policy, so more data allow a bolder policy."""
    return temperature * float(np.sqrt(counts.any(axis=1).sum() / counts.sum()))


def improve(
    rewards: DrawnRewards, initial: np.ndarray, regularization: float, max_ratio: float | None
) -> tuple[SaddlePoint, np.ndarray]:
    """The solution, and the posterior mean (S, A) of the logged behaviour."""
    problem, counts = rewards.problem, rewards.counts
    log_policy, behaviour = rewards.mean_behaviour()
    # The reward is shaped to an advantage, so that what no data can pin down plays no part.
    reward = problem.temperature * log_policy
    # The dynamics stand in for the logged next states: they are less noisy, and always there.
    moves = problem.transitions.tocoo()
    logged = counts.ravel()[moves.row] > 0
    pair = moves.row[logged]
    state, action = np.divmod(pair, problem.n_actions)
    weight = counts.ravel()[pair] * moves.data[logged]
    solution = solve_pro_rl(
        Rows(state, action, reward.ravel()[pair], moves.col[logged], weight),
        counts.shape,
        initial,
        problem.discount,
        regularization=regularization,
        terminal=problem.is_terminal,
        available=problem.available,
        max_ratio=max_ratio,
        cloning_share=0,
    )
    # Where PRO-RL has no opinion, the posterior knows the behaviour better than the counts do.
    guided = solution.ratio.max(axis=1, keepdims=True) > UNUSED_RATIO
    return replace(solution, policy=np.where(guided, solution.policy, behaviour)), behaviour
