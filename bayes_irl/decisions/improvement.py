"""PRO-RL on the posterior's mean reward, near what the log shows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_irl.decisions.pro_rl import Coverage, Rows, SaddlePoint, solve_pro_rl
from bayes_irl.engines.rewards import DrawnRewards
from bayes_irl.model.likelihoods import uniform_policy
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.stack import KnownDynamics, greedy

# A ratio, or a number of choices, that is as good as none.
UNUSED = 1e-6
# Of the gain under the model: what a policy must keep to be preferred for not ending early.
KEPT_GAIN = 0.5
# In standard errors: a misfit that rules out an optimal expert with random slips.
RULED_OUT = 3.0


class Improved(NamedTuple):
    solution: SaddlePoint
    behaviour: np.ndarray  # (S, A) the posterior mean of the logged one
    # Whether the model would rather end episodes early, which would harm an expert who only slips.
    is_disputed: bool


def default_regularization(counts: np.ndarray, temperature: float) -> float:
    """About the error in a typical state's log policy, so more data allow a bolder policy."""
    return temperature * float(np.sqrt(counts.any(axis=1).sum() / counts.sum()))


def improve(
    rewards: DrawnRewards, initial: np.ndarray, regularization: float, max_ratio: float | None
) -> Improved:
    problem, counts = rewards.problem, rewards.counts
    log_policy, behaviour = rewards.mean_behaviour()
    # The reward is shaped to an advantage, so that what no data can pin down plays no part.
    advantage, usual = problem.temperature * log_policy, _occupancy(problem, behaviour, initial)
    weights = counts + _unlogged_weights(counts, usual)

    def solved(reward: np.ndarray) -> SaddlePoint:
        found = solve_pro_rl(
            _rows(problem, reward, weights),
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
        guided = found.ratio.max(axis=1, keepdims=True) > UNUSED
        return replace(found, policy=np.where(guided, found.policy, behaviour))

    def gain(found: SaddlePoint) -> float:
        return float(np.vdot(_occupancy(problem, found.policy, initial) - usual, advantage))

    solution, is_disputed = solved(advantage), False
    if problem.can_end and problem.discount > 0:
        # Even the likeliest action has a negative advantage, which offsets the entropy bonus.
        # Ending early escapes that charge, but gains nothing if the logged noise was mere slips.
        best = greedy(advantage, problem.available)
        patient = solved(advantage + step_charge(advantage, problem.available, counts.sum(axis=1)))
        is_costly = gain(patient) < KEPT_GAIN * max(gain(solution), 0)
        is_disputed = is_costly and _may_be_slips(counts, best, problem.available)
        solution = patient if is_disputed or not is_costly else solution
    ratio = solution.ratio * (counts > 0) * counts.sum() / weights.sum()
    solution = replace(solution, ratio=ratio)
    solution = replace(solution, coverage=_coverage(problem, solution, counts, initial))
    return Improved(solution, behaviour, is_disputed)


def step_charge(advantage: np.ndarray, available: np.ndarray, visits: np.ndarray) -> float:
    """What even the likeliest action loses a step, on average over the `visits` (S,) to states."""
    highest = np.sum(greedy(advantage, available) * advantage, axis=1)
    return -float(np.average(highest, weights=visits))


def _may_be_slips(counts: np.ndarray, best: np.ndarray, available: np.ndarray) -> bool:
    """Pearson's test of the `best` actions with one rate of slips, with its exact variance."""
    logged = counts.any(axis=1)
    counts, best, available = counts[logged], best[logged], available[logged]
    visits, uniform, choices = counts.sum(axis=1), uniform_policy(available), available.sum(axis=1)
    if not (missed := np.vdot(counts, 1 - best)):
        return True
    rate = min(missed / (visits @ (1 - 1 / choices)), 1)
    chances = (1 - rate) * best + rate * uniform
    inverse = available / (chances + ~available)
    misfit = np.vdot((counts - visits[:, None] * chances) ** 2, inverse / visits[:, None])
    variance = 2 * (choices - 1) + (inverse.sum(axis=1) - choices * (choices + 2) + 2) / visits
    return bool(misfit - np.sum(choices - 1) <= RULED_OUT * np.sqrt(max(variance.sum(), 0)))


def _occupancy(problem: TabularSpace, policy: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """(S, A) the discounted number of choices."""
    policy = policy * problem.available
    return KnownDynamics(problem).stack(1).visits(policy[None], initial).T * policy


def _unlogged_weights(counts: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """(S, A) the choices, one a state at most, that the log might have had where it has none.

    PRO-RL takes a state without any for the worst there is, and would give up a well-tried action
    to avoid the slightest chance of it. The posterior knows better.
    """
    expected = usual * counts.sum() / usual.sum()
    weights = expected / np.maximum(expected.sum(axis=1, keepdims=True), 1)
    return weights * (weights > UNUSED) * ~counts.any(axis=1, keepdims=True)


def _rows(problem: TabularSpace, reward: np.ndarray, weights: np.ndarray) -> Rows:
    """The dynamics stand in for the logged next states: they are less noisy, and always there."""
    moves = problem.transitions.tocoo()
    used = weights.ravel()[moves.row] > 0
    pair = moves.row[used]
    state, action = np.divmod(pair, problem.n_actions)
    weight = weights.ravel()[pair] * moves.data[used]
    return Rows(state, action, reward.ravel()[pair], moves.col[used], weight)


def _coverage(
    problem: TabularSpace, solution: SaddlePoint, counts: np.ndarray, initial: np.ndarray
) -> Coverage:
    """By the log alone."""
    ratio, stranded = solution.ratio, solution.coverage.stranded
    if (uncovered := ~counts.any(axis=1) & ~problem.is_terminal).any():
        stopped = problem.replace(terminal=problem.is_terminal | uncovered)
        leaving = _occupancy(stopped, solution.policy, initial).ravel()
        arrivals = initial + problem.discount * leaving @ problem.transitions
        stranded = max(stranded, arrivals[uncovered].sum())
    total = counts.sum()
    return Coverage.of(ratio.ravel(), counts.ravel() / total, total, uncovered, stranded)
