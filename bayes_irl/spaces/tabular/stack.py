"""Many draws of one problem, solved at once as a single problem with block-diagonal dynamics."""

from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_irl.errors import SolveError
from bayes_irl.linalg.softmax import softmax
from bayes_irl.spaces.tabular.bellman import MOST_STEPS, solve_bellman
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace

STACKED_STATES = 8_000
STACKED_MOVES = 1_000_000
MOST_STACKED_DENSE_STATES = 64
# The long run, in steps. An iterative solve has fewer digits to spare, and its chains mix fast.
LONG_RUN = 1e9
ITERATIVE_LONG_RUN = 1e6
# Unlike discounts go into the dynamics, as multiples of this one. It is low enough for `Process`
# not to count on rows that sum to 1.
COMMON_DISCOUNT = 0.5
# Of the largest value: a gain from changing an action that is only the solver's error.
TIE = 1e-9


def stack_size(problem: TabularSpace) -> int:
    """How many draws to stack: enough to hide the fixed cost of a sparse solve."""
    if problem.n_states > MOST_STACKED_DENSE_STATES and Process.of(problem).method != "sparse":
        return 1
    return max(min(STACKED_STATES // problem.n_states, STACKED_MOVES // problem.transitions.nnz), 1)


def repeated(matrix: sparse.csr_array, copies: int) -> sparse.csr_array:
    """Copies of a matrix down a diagonal."""
    return sparse.csr_array(sparse.kron(sparse.eye_array(copies), matrix, format="csr"))


def greedy(worth: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The policy (S, A) that takes the available action of most `worth`."""
    return np.eye(worth.shape[1])[np.where(available, worth, -np.inf).argmax(axis=1)] * available


class Stack:
    """Dynamics (draws·S·A, draws·S), a block for each draw. Arrays have the draws first.

    Any `discounts` (draws,) take the place of the problem's.
    """

    # What is earned beside the reward: under a deadline, the final value.
    bonus: np.ndarray | float = 0.0

    def __init__(
        self,
        problem: TabularSpace,
        transitions: sparse.csr_array,
        discounts: np.ndarray | None = None,
    ) -> None:
        self.problem, self.transitions = problem, transitions
        self.available = problem.available
        self.size = transitions.shape[1] // problem.n_states
        self.discounts = np.full(self.size, problem.discount) if discounts is None else discounts

    def at_every_step(self, values: np.ndarray) -> np.ndarray:
        """Values (draws, S, A) that do not change over time, in the shape of a reward."""
        return values

    def shaping(self, potential: np.ndarray) -> np.ndarray:
        """The reward (draws, S, A) that potentials (draws, S) add."""
        problem = self.problem
        onward = (self.transitions @ potential.ravel()).reshape(-1, *problem.available.shape)
        return (potential[..., None] - self.discounts[:, None, None] * onward) * problem.available

    def soft_optimum(self, reward: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The policy (draws, S, A) and value (draws, S) at temperature 1, from a guessed value."""
        process = self._discounted
        if process.discount == 0:
            policy, value = softmax(reward.reshape(process.available.shape), process.available)
            return policy.reshape(reward.shape), value.reshape(self.size, -1)
        guess = guess.ravel() * process.live
        level = process.basis[:, [0]].toarray()[:, 0]
        start = guess - level * guess[0] / level[0]
        start[0] = guess[0] / level[0]
        solution = solve_bellman(process, reward.reshape(process.available.shape), start)
        return solution.policy.reshape(reward.shape), solution.value.reshape(self.size, -1)

    def optimum(self, reward: np.ndarray, start: np.ndarray) -> np.ndarray:
        """For a stack of one: the best policy (S, A) with no entropy bonus, by policy iteration.

        At a discount of 1 the policy to `start` from must end its episodes, and no cycle may pay.
        """
        process, policy = self._discounted, start
        for step in range(MOST_STEPS):
            value = process.policy_system(policy).solve(np.sum(policy * reward, axis=1))
            advantage = np.where(self.available, reward - process.shape(value), -np.inf)
            is_better = advantage.max(axis=1) > TIE * (1 + np.abs(value).max())
            if step and not is_better.any():
                return policy
            # A tie keeps its action, so that round-off cannot make the search go round.
            changed = is_better | (policy.max(axis=1) < 1)
            policy = np.where(changed[:, None], greedy(advantage, self.available), policy)
        raise SolveError("Policy iteration did not settle. Lower `discount`.")

    def visits(self, policy: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """The expected discounted number of choices (draws, S) made in each state."""
        if not self.discounts.any():
            return np.tile(initial * ~self.problem.is_terminal, (self.size, 1))
        return self._visits(self._discounted, policy, initial)

    def rates(self, policy: np.ndarray, initial: np.ndarray) -> dict[str, np.ndarray]:
        rates = self.long_run(policy, initial)
        return {"state_rates": rates, "action_rates": np.einsum("ds,dsa->da", rates, policy)}

    def long_run(self, policy: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """Each state's share (draws, S) of all choices, if an episode that ends starts anew.

        Visits over a very long horizon give that, whether the chain ends, cycles or can settle
        in several places, and stay well defined where a choice's probability underflows.
        """
        if self._stays_put:
            visits = np.tile(initial * ~self.problem.is_terminal, (self.size, 1))
        else:
            visits = np.maximum(self._visits(self._patient, policy, initial), 0)
        return visits / visits.sum(axis=1, keepdims=True)

    def _visits(self, process: Process, policy: np.ndarray, initial: np.ndarray) -> np.ndarray:
        system = process.policy_system(policy.reshape(process.available.shape))
        start = process.basis.T @ (np.tile(initial, self.size) * process.live)
        # Without terminal states the horizon's length is part of `start`, and dwarfs the rest.
        tolerance = 1e-12 if process.live.all() else 1e-9
        return system.solve(start, transpose=True, tolerance=tolerance).reshape(self.size, -1)

    @cached_property
    def _stays_put(self) -> bool:
        """Whether each state leads only to itself, as the occasions of a choice table do."""
        pairs, destinations = self.transitions.nonzero()
        return np.array_equal(pairs // self.problem.n_actions, destinations)

    @cached_property
    def _discounted(self) -> Process:
        if not np.ptp(self.discounts):
            return self._process(self.transitions, float(self.discounts[0]))
        factors = np.repeat(self.discounts / COMMON_DISCOUNT, self.problem.available.size)
        return self._process(sparse.diags_array(factors) @ self.transitions, COMMON_DISCOUNT)

    @cached_property
    def _patient(self) -> Process:
        steps = ITERATIVE_LONG_RUN if self._discounted.method == "iterative" else LONG_RUN
        return self._process(self.transitions, 1 - 1 / steps)

    def _process(self, transitions: sparse.csr_array, discount: float) -> Process:
        available = np.tile(self.problem.available, (self.size, 1))
        process = Process(transitions, discount, available)
        if self.size > 1:
            process.method = "sparse"
        return process


class KnownDynamics:
    """Stacks of a problem's own dynamics. The last is kept, with its fill-reducing order."""

    def __init__(self, problem: TabularSpace) -> None:
        self._problem = problem
        self._last: Stack | None = None

    def stack(self, size: int, discounts: np.ndarray | None = None) -> Stack:
        discounts = np.full(size, self._problem.discount) if discounts is None else discounts
        # Another thread may replace the last.
        if (last := self._last) is None or not np.array_equal(last.discounts, discounts):
            moves = repeated(self._problem.transitions, size)
            last = self._last = Stack(self._problem, moves, discounts)
        return last
