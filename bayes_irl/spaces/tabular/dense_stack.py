"""Many draws of one problem whose moves lead to a few hundred states, solved with dense algebra."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayes_irl.linalg.softmax import softmax
from bayes_irl.spaces.tabular.bellman import CONTRACTION, NEAR
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.stack import LONG_RUN, KnownDynamics, Stack, repeated

MOST_STEPS = 60
# In temperatures: the Bellman residual that ends a solve.
TOLERANCE = 1e-9
# In steps. The sparse solver takes over from here, and knows when values are infinite.
LONGEST_EPISODE = 1e6

type Factors = tuple[np.ndarray, np.ndarray]


class DenseMoves:
    """The chances (S, A, n) of moving to each of the n live states that are `reached` at all."""

    def __init__(self, chances: np.ndarray, reached: np.ndarray) -> None:
        self.chances, self.reached, self._among = chances, reached, chances[reached]
        # Draws are alike, so one's factors may serve the next.
        self._factors: Factors | None = None

    def expected(self, values: np.ndarray) -> np.ndarray:
        """From values (..., S) to their means (..., S, A) after a move."""
        states, actions, count = self.chances.shape
        onward = values[..., self.reached] @ self.chances.reshape(states * actions, count).T
        return onward.reshape(*values.shape, actions)

    def soft_value(
        self, reward: np.ndarray, available: np.ndarray, discount: float, guess: np.ndarray
    ) -> np.ndarray | None:
        """(S,) by Newton's method, or None if that fails, as it may at a discount of 1."""
        reached, value, before = self.reached, guess.copy(), np.inf
        flat, own = self._among.reshape(-1, len(reached)), reward[reached]
        for _ in range(MOST_STEPS):
            onward = (flat @ value[reached]).reshape(own.shape)
            policy, backed = softmax(own + discount * onward, available[reached])
            error = np.abs(residual := backed - value[reached]).max()
            if error <= TOLERANCE + 32 * np.finfo(float).eps * np.abs(value).max():
                if discount == 1 and not self._ends(policy):
                    break
                return softmax(reward + discount * self.expected(value), available)[1]
            if not np.isfinite(error):
                break
            if self._factors is None or error > min(NEAR, CONTRACTION * before):
                self._factors = self._factorised(policy, discount)
            value[reached] += lapack.dgetrs(*self._factors, residual, trans=1)[0]
            before = error
        self._factors = None
        return None

    def visits(self, policy: np.ndarray, initial: np.ndarray, discount: float) -> np.ndarray:
        """The discounted number (S,) of times in each state."""
        visits, entries = initial.copy(), np.setdiff1d(np.flatnonzero(initial), self.reached)
        flows = discount * initial[entries, None] * policy[entries]
        arrivals = initial[self.reached] + np.tensordot(flows, self.chances[entries], 2)
        factors = self._factorised(policy[self.reached], discount)
        visits[self.reached] = lapack.dgetrs(*factors, arrivals)[0]
        return visits

    def _ends(self, policy: np.ndarray) -> bool:
        """Where some cycle pays, round-off can pass for a root."""
        lengths = lapack.dgetrs(*self._factorised(policy, 1), np.ones(len(policy)), trans=1)[0]
        return bool(lengths.min() > 0.5 and lengths.max() < LONGEST_EPISODE)

    def _factorised(self, policy: np.ndarray, discount: float) -> Factors:
        """Of the transpose of I - discount * P_policy, which is how LAPACK finds it laid out."""
        matrix = (-discount * policy[:, None] @ self._among)[:, 0]
        matrix.flat[:: len(matrix) + 1] += 1
        return lapack.dgetrf(matrix.T, overwrite_a=True)[:2]


class DenseStack(Stack):
    def __init__(self, problem: TabularSpace, moves: DenseMoves, discounts: np.ndarray) -> None:
        self.problem, self.available, self._moves = problem, problem.available, moves
        self.size, self.discounts = len(discounts), discounts

    @cached_property
    def transitions(self) -> sparse.csr_array:
        return repeated(self.problem.transitions, self.size)

    def shaping(self, potential: np.ndarray) -> np.ndarray:
        onward = self.discounts[:, None, None] * self._moves.expected(potential)
        return (potential[..., None] - onward) * self.available

    def soft_optimum(self, reward: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, moved = np.empty(guess.shape), np.zeros(guess.shape[1])
        for draw, discount in enumerate(self.discounts):
            value = self._moves.soft_value(
                reward[draw], self.available, discount, guess[draw] + moved
            )
            if value is None:
                return super().soft_optimum(reward, guess)
            # The next guess is likely to be off by about as much.
            values[draw], moved = value, value - guess[draw]
        return np.exp(reward - self.shaping(values), where=self.available, out=0 * reward), values

    def visits(self, policy: np.ndarray, initial: np.ndarray) -> np.ndarray:
        return self._each(policy, initial, self.discounts)

    def long_run(self, policy: np.ndarray, initial: np.ndarray) -> np.ndarray:
        visits = np.maximum(self._each(policy, initial, np.full(self.size, 1 - 1 / LONG_RUN)), 0)
        return visits / visits.sum(axis=1, keepdims=True)

    def _each(self, policy: np.ndarray, initial: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        start, draws = initial * ~self.problem.is_terminal, zip(policy, discounts, strict=True)
        return np.array([self._moves.visits(own, start, discount) for own, discount in draws])


class KnownDenseDynamics(KnownDynamics):
    def __init__(self, problem: TabularSpace, reached: np.ndarray) -> None:
        super().__init__(problem)
        chances = problem.transitions[:, reached].toarray().reshape(*problem.available.shape, -1)
        self.moves = DenseMoves(chances, reached)

    def stack(self, size: int, discounts: np.ndarray | None = None) -> Stack:
        discounts = np.full(size, self._problem.discount) if discounts is None else discounts
        return DenseStack(self._problem, self.moves, discounts)


def densely_reached(problem: TabularSpace) -> np.ndarray:
    """The live states that moves lead to. Empty if each leads to one only, which is sparse work."""
    moves = problem.transitions
    is_reached = np.bincount(moves.indices, minlength=problem.n_states) * ~problem.is_terminal
    return np.flatnonzero(is_reached * (moves.nnz > problem.available.sum()))
