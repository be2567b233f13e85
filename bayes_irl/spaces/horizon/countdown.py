"""Many draws of one problem with a deadline, solved at once."""

import numpy as np

from bayes_irl.spaces.horizon.lattice import Lattice
from bayes_irl.spaces.layers import BATCH_VALUES
from bayes_irl.spaces.tabular.dense_stack import KnownDenseDynamics, densely_reached
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.stack import KnownDynamics, Stack, greedy, stack_size


class Countdown(Stack):
    """Where a `Stack` has S states, this has T·S situations, in the order of their keys."""

    def __init__(self, problem: TabularSpace, size: int) -> None:
        self.problem, self.transitions, self.size = problem, problem.transitions, size
        self.discounts, self._lattice = np.full(size, problem.discount), Lattice.whole(problem)
        self.available, self._steps = self._lattice.available, len(problem.steps)
        self.bonus = self._onward(np.zeros((1, len(self.available))))

    def at_every_step(self, values: np.ndarray) -> np.ndarray:
        return np.tile(values, (1, self._steps, 1))

    def shaping(self, potential: np.ndarray) -> np.ndarray:
        return (potential[..., None] - self._onward(potential)) * self.available

    def soft_optimum(self, reward: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        plan = self._lattice.solve(np.moveaxis(reward, 0, -1))
        return np.moveaxis(plan.policy, -1, 0), plan.value.T

    def optimum(self, reward: np.ndarray, start: np.ndarray) -> np.ndarray:
        """By backward induction. The `reward` must hold any `bonus`, as an advantage does."""
        policy, later = np.empty(reward.shape), np.zeros(self.problem.n_states)
        for layer in self._lattice.layers[::-1]:
            onward = (self.transitions @ later).reshape(self.problem.available.shape)
            worth = reward[layer] + self.problem.discount * onward
            policy[layer] = greedy(worth, self.problem.available)
            later = np.sum(policy[layer] * worth, axis=1)
        return policy

    def visits(self, policy: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """An episode that enters late is discounted from its own first step."""
        return self._forward(policy, initial, self.problem.discount)

    def rates(self, policy: np.ndarray, initial: np.ndarray) -> dict[str, np.ndarray]:
        visits = self._forward(policy, initial, 1.0).reshape(len(policy), self._steps, -1)
        by_step = np.einsum("dts,dtsa->dta", visits, policy.reshape(*visits.shape, -1))
        length = visits.sum(axis=(1, 2))[:, None]
        return {
            "state_rates": visits.sum(axis=1) / length,
            "action_rates": by_step.sum(axis=1) / length,
            "step_rates": by_step,
        }

    def _forward(self, policy: np.ndarray, initial: np.ndarray, discount: float) -> np.ndarray:
        live, arrivals, into = ~self.problem.is_terminal, 0.0, self.transitions.T
        visits = np.tile(initial, (len(policy), 1))
        for layer in self._lattice.layers:
            visits[:, layer] = live * (visits[:, layer] + arrivals)
            flows = (visits[:, layer, None] * policy[:, layer]).reshape(len(policy), -1)
            arrivals = discount * (into @ flows.T).T
        return visits

    def _onward(self, potential: np.ndarray) -> np.ndarray:
        """(draws, T·S, A) the discounted value of the step after, or else the final value."""
        states, final = self.problem.n_states, self._lattice.final_value
        later = np.hstack([potential[:, states:], np.tile(final, (len(potential), 1))])
        expected = self.problem.discount * (self.transitions @ later.reshape(-1, states).T)
        return expected.T.reshape(len(potential), *self.available.shape)


class KnownCountdowns(KnownDynamics):
    def stack(self, size: int, discounts: np.ndarray | None = None) -> Stack:
        if (last := self._last) is None or last.size != size:
            last = self._last = Countdown(self._problem, size)
        return last


def known_dynamics(problem: TabularSpace) -> KnownDynamics:
    if problem.is_approximate and len(reached := densely_reached(problem)):
        return KnownDenseDynamics(problem, reached)
    return KnownDynamics(problem) if problem.horizon is None else KnownCountdowns(problem)


def draws_at_once(problem: TabularSpace) -> int:
    if problem.horizon is None and not problem.is_approximate:
        return stack_size(problem)
    return max(BATCH_VALUES // (4 * (problem.horizon or 1) * problem.available.size), 1)
