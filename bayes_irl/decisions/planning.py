"""The best policy over listed states, for the posterior's mean reward or for its worst draws.

Each draw's reward is shaped into an advantage. That changes no policy's gain, and leaves the least
to depend on any estimated dynamics or learnt discount.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_irl.decisions.averaging import answerer_for
from bayes_irl.decisions.improvement import step_charge
from bayes_irl.decisions.questions import Evaluation, with_lapses
from bayes_irl.decisions.tail import best_for_tail
from bayes_irl.decisions.worlds import WorldSampler
from bayes_irl.engines.cubature import Cubature
from bayes_irl.engines.rewards import DrawnRewards, RewardBatch
from bayes_irl.memory import require_memory
from bayes_irl.spaces.horizon.countdown import draws_at_once, known_dynamics

# Of the logged behaviour's discounted number of choices: a plan that makes fewer ends early.
EARLY = 0.9


class Planned(NamedTuple):
    policy: np.ndarray  # (S, A), or under a horizon (T·S, A)
    gap: float  # the most that any policy could add to the aim, in the reward's units
    # Whether its gain comes from ending early, which would be a loss if the log's noise was slips.
    is_disputed: bool


class EveryOther(DrawnRewards):
    """Half of the draws. A plan that avoids the worst of some must be judged on others."""

    def __init__(self, whole: DrawnRewards, first: int) -> None:
        self._whole, self._first, self.n_draws = whole, first, whole.n_draws // 2
        self.problem, self.counts = whole.problem, whole.counts
        self.seed, self.population = whole.seed, whole.population

    @cached_property
    def cubature(self) -> Cubature | None:
        return self._whole.cubature

    @property
    def dynamics_sd(self) -> np.ndarray:
        return self._whole.dynamics_sd

    def origins(self, count: int) -> np.ndarray:
        return self._whole.origins(2 * count)[self._first :: 2]

    def personal(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._whole.personal(deviations)

    def floor(self, count: int, size: int) -> Iterator[RewardBatch]:
        return self._whole.floor(count, size)

    def mean_behaviour(self) -> tuple[np.ndarray, np.ndarray]:
        return self._whole.mean_behaviour()

    def posterior(self, count: int) -> Iterator[RewardBatch]:
        for batch in self._whole.posterior(2 * count):
            kept = batch.positions % 2 == self._first
            yield RewardBatch(batch.positions[kept] // 2, *(part[kept] for part in batch[1:]))


def plan(rewards: DrawnRewards, initial: np.ndarray, risk: float | None, n_draws: int) -> Planned:
    problem, size = rewards.problem, n_draws * rewards.counts.size
    require_memory(size, "A plan, which holds each draw's reward,", "Ask for fewer `draws`.")
    sampler = WorldSampler(rewards, n_draws, draws_at_once(problem))
    advantages = np.empty((n_draws, *rewards.counts.shape))
    behaviour, discount = np.zeros(rewards.counts.shape), np.empty(n_draws)
    for worlds in sampler.posterior():
        shaped = worlds.reward + worlds.slack - worlds.dynamics.shaping(worlds.potential)
        advantages[worlds.positions] = problem.temperature * shaped
        behaviour += with_lapses(worlds.policy, worlds.dynamics, worlds.lapse).sum(axis=0) / n_draws
        discount[worlds.positions] = worlds.dynamics.discounts
    dynamics = known_dynamics(problem).stack(1, np.median(discount, keepdims=True))

    def occupancy(policy: np.ndarray) -> np.ndarray:
        return np.maximum(dynamics.visits(policy[None], initial).T, 0) * policy

    advantage, gap = advantages.mean(axis=0), 0.0
    policy = dynamics.optimum(advantage, behaviour)
    if risk is not None:
        # Gains are exact at the first plan. They are linear in the occupancy from there on, but
        # for the difference that any error in the dynamics makes to a change of plan.
        by_draw = advantages.reshape(n_draws, -1)
        offsets = _gains(rewards, sampler, policy, initial) - by_draw @ occupancy(policy).ravel()

        def optimum(weights: np.ndarray) -> np.ndarray:
            return dynamics.optimum(np.tensordot(weights, advantages, 1), policy)

        def best(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            visits = occupancy(optimum(weights))
            return visits, offsets + by_draw @ visits.ravel()

        blend = best_for_tail(best, n_draws, risk)
        visits, gap = np.tensordot(blend.shares, blend.candidates, 1), blend.gap
        totals = visits.sum(axis=1, keepdims=True)
        # In a state that it never reaches, the plan is still the best for those worst draws.
        policy = np.divide(visits, totals, out=optimum(blend.weights), where=totals > 0)

    new, usual = occupancy(policy), occupancy(behaviour)
    charge = step_charge(advantage, dynamics.available, usual.sum(axis=1))
    is_loss = np.vdot(new - usual, advantage + charge) < 0
    return Planned(policy, gap, bool(is_loss and new.sum() < EARLY * usual.sum()))


def _gains(
    rewards: DrawnRewards, worlds: WorldSampler, policy: np.ndarray, initial: np.ndarray
) -> np.ndarray:
    """(draws,) what a policy earns beyond the logged behaviour, without the entropy bonus."""
    question, gains = Evaluation(policy, None, initial, True), np.empty(worlds.n_draws)
    for positions, answers in answerer_for(worlds, question, rewards.cubature).posterior():
        gains[positions] = answers["value_change"][:, 0]
    return gains
