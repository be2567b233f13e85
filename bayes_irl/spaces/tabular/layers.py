"""Listed states as `Layers`: one endless problem, or several side by side."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from bayes_irl.errors import SolveError
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average
from bayes_irl.linalg.solvers import DenseSystem, System
from bayes_irl.spaces.layers import Layers, Solved
from bayes_irl.spaces.tabular.bellman import SoftSolution, solve_bellman
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace

if TYPE_CHECKING:
    from bayes_irl.spaces.tabular.jax_bellman import EndlessTwin

# In temperatures: a Bellman residual that not even a log of millions would show.
TOLERANCE = 1e-10
MOST_SMALL = 150


class SmallProcess(Process):
    """With few states, and a solve for every draw, sparse products would cost the most."""

    @cached_property
    def _table(self) -> np.ndarray:
        return self.shaping.toarray().reshape(*self.available.shape, self.n_states)

    def policy_system(self, policy: np.ndarray) -> System:
        return DenseSystem(average(policy, self._table) + np.diag(1.0 * ~self.live))


class EndlessLayers(Layers):
    """A cell is a pair of a state and an action, and a key is a state.

    `places` (states,) says whose residual each state has, where several are one place.
    """

    is_tied = True

    def __init__(
        self,
        transitions: sparse.csr_array,
        discount: float,
        available: np.ndarray,
        places: np.ndarray | None = None,
    ) -> None:
        kind = SmallProcess if len(available) <= MOST_SMALL else Process
        process = self.process = kind(transitions, discount, available)
        self.work = available.size
        self.places = np.arange(process.n_states) if places is None else places
        cells, actions = np.flatnonzero(process.available), process.n_actions
        pairs = self.places[cells // actions] * actions + cells % actions
        shape = self.work, (self.places.max() + 1) * actions
        self.from_pairs = sparse.csr_array((np.ones(len(cells)), (cells, pairs)), shape)
        self.pairs = self.from_pairs.sum(axis=0).reshape(-1, actions) > 0

    @classmethod
    def of(cls, problem: TabularSpace) -> Self:
        return cls(problem.transitions, problem.discount, problem.available)

    def columns(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.work, values.shape[2])

    def cells(self, keys: np.ndarray) -> np.ndarray:
        return np.arange(self.work).reshape(self.process.available.shape)[keys]

    def solve(
        self, reward: np.ndarray, keys: np.ndarray, near: Solved | None = None
    ) -> "EndlessSolved | None":
        process, start, system = self.process, None, None
        if isinstance(near, EndlessSolved):
            start, system = near.whole.coordinates, near.system
        reward = reward.reshape(process.available.shape)
        try:
            whole = solve_bellman(process, reward, start, system=system, tolerance=TOLERANCE)
        except SolveError:
            return None
        return EndlessSolved(self, keys, whole)

    def twin(self, keys: np.ndarray) -> "EndlessTwin":
        from bayes_irl.spaces.tabular.jax_bellman import EndlessTwin, Operator

        return EndlessTwin(Operator.of(self.process), keys)

    def shaping(self) -> sparse.csr_array:
        return self.process.shaping[:, self.process.live]

    def moves(self) -> sparse.csr_array:
        states = np.arange(len(self.places))
        into = sparse.csr_array((np.ones(len(states)), (states, self.places)))
        moves = self.from_pairs.T @ self.process.transitions @ into
        return sparse.csr_array(moves / (moves.sum(axis=1) + TINY)[:, None])


@dataclass(eq=False)
class EndlessSolved(Solved):
    layers: EndlessLayers
    keys: np.ndarray
    whole: SoftSolution

    def __post_init__(self) -> None:
        self.log_policy, self.value = self.whole.log_policy[self.keys], self.whole.value[self.keys]

    @cached_property
    def system(self) -> System:
        return self.layers.process.policy_system(self.whole.policy)

    def push(self, changes: np.ndarray) -> np.ndarray:
        process = self.layers.process
        changes = changes.reshape(*process.available.shape, changes.shape[1])
        coordinates = self.system.solve(average(self.whole.policy, changes))
        values = process.basis @ coordinates
        return (changes - process.shape(coordinates) + values[:, None])[self.keys]

    def pull(self, weights: np.ndarray) -> np.ndarray:
        process = self.layers.process
        whole = np.zeros((process.n_states, *weights.shape[1:]))
        whole[self.keys] = weights
        onward = self.system.solve(process.gather(whole), transpose=True)
        whole -= self.whole.policy[..., None] * onward[:, None]
        return whole.reshape(self.layers.work, -1)
