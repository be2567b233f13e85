"""The least-squares reward: of all the shapings of a reward, the one closest to the features.

Distance is the mean square over the states that the expert visits and the actions that its
policy takes there, times any weights of the user's.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayes_irl.engines.closed_form.basis.policy import SoftmaxPolicy, floored_log_policy
from bayes_irl.engines.projection import DenseShaping, Projection
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.solvers import covariance_root
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.dynamics import Dynamics
from bayes_irl.spaces.basis.grams import RowBlock, weighted_gram
from bayes_irl.spaces.levels import lifetime
from bayes_irl.spaces.space import StateFunction

_STRETCHES = 64


class Shaped(NamedTuple):
    reward: np.ndarray  # (J, p)
    potential: np.ndarray  # (J, m), the one that was added
    coefficients: np.ndarray  # (J, K)


class LeastSquares:
    """The least squares under the policy of one Q.

    `blind` holds combinations (K, B) of the features to be taken as pure shaping, and their duals.
    """

    def __init__(
        self,
        design: Design,
        dynamics: Dynamics,
        q: np.ndarray,
        weights: StateFunction | None,
        ridge: float = 0.0,
        blind: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.design, self.dynamics, self.q, self.weights = design, dynamics, q, weights
        size = design.basis.size
        self.total = design.choices.counts.sum()
        self.shaping = design.spread_over_actions(np.eye(size)).T - dynamics.lookahead(design)
        by_action = design.by_action()
        state_gram = np.eye(size) * (1e-10 if ridge else 1.0)
        for block in design.blocks():
            by_action.add(block, self._measure(block))
            if ridge:
                shares = design.choices.counts[block.rows] / self.total
                state_gram += weighted_gram(block.columns[:, :size], shares)
        # The squares of `root @ function` sum to the function's mean square.
        grams = by_action.total(design.blocks()) / self.total
        roots = np.array([covariance_root(gram).T for gram in grams])
        self.root = (roots @ design.places).transpose(1, 0, 2)
        self._potential_root = np.linalg.cholesky(state_gram).T
        # A small finite problem with the same sums of squares, which the finite projection solves.
        problem = DenseShaping(self.root @ self.shaping, self._potential_root)
        self._features = self.root[:, :, : design.n_features]
        # Projects coefficients on the blind combinations that are not exactly shaping.
        self.maybe_shaping = np.zeros((design.n_features, design.n_features))
        if blind is not None and blind[0].size:
            flat, whole = np.vstack(self.root @ self.shaping), self._features @ blind[0]
            unseen = whole - problem.shape(np.linalg.lstsq(flat, np.vstack(whole), rcond=1e-9)[0])
            sizes = np.linalg.norm([unseen, whole], axis=(1, 2))
            # Beyond the projection's own round-off, also for a feature that is 0 throughout.
            inexact = sizes[0] > 1e-4 * sizes[1] + 1e-8
            self.maybe_shaping = blind[1][:, inexact] @ blind[0][:, inexact].T
            self._features = self._features - unseen @ blind[1].T
        self._projection = Projection(problem, self._features, problem.available * 1.0, ridge)

    def __call__(self, reward: np.ndarray, disturbance: np.ndarray | float = 0.0) -> Shaped:
        """Project rewards (J, p)."""
        projected = self._projection(self.root @ reward.T + disturbance)
        potential = np.linalg.solve(self._potential_root, projected.potential).T
        return Shaped(reward + potential @ self.shaping.T, potential, projected.coefficients.T)

    def draws(
        self, reward: np.ndarray, error: np.ndarray, potential: np.ndarray, rng: np.random.Generator
    ) -> Shaped:
        """The projection of each drawn `reward` (J, p), given its `error` of the dynamics.

        Besides the reward's own spread, the draws carry to first order what the policy, the visited
        states and the dynamics leave uncertain about the least squares itself.
        """
        design, count = self.design, self.design.n_features
        centre = self(reward.mean(axis=0, keepdims=True))
        residual = centre.reward[0]
        residual[:count] -= centre.coefficients[0]
        reward = reward - self._shaping_error(error, potential, centre.potential[0], rng)

        # The errors in the normal equations, for the coefficients and then the potential.
        errors = rng.standard_normal((len(reward), _STRETCHES)) @ self._sampling_errors(residual)
        flat_root = self.root.reshape(-1, design.size)
        simulated = self.dynamics.steps if self.dynamics.log is None else []
        for action, step in enumerate(simulated):
            moment = (flat_root.T @ (flat_root @ residual))[design.part(action)]
            root = self.dynamics.discount * covariance_root(step.moment_covariance(moment))
            errors[:, count:] += rng.standard_normal((len(reward), len(root))) @ root.T
        # The smallest change to the reward that would have the same effect.
        columns = np.hstack([np.vstack(self._features), flat_root @ self.shaping])
        norms = np.linalg.norm(columns, axis=0) + TINY
        # Where features tie with shaping, no change has that effect, and the cut leaves it out.
        disturbance = np.linalg.lstsq((columns / norms).T, (errors / norms).T, rcond=1e-5)[0]
        return self(reward, disturbance.reshape(*self.root.shape[:2], -1))

    def _measure(self, block: RowBlock) -> np.ndarray:
        """The mass (n, A) that the least squares gives each pair, as a number of choices."""
        choices = self.design.choices
        policy = softmax(self.design.values(block, self.q), axis=1)
        mass = policy * choices.counts[block.rows, None]
        if self.weights is not None:
            mass *= self.weights(choices.states[block.rows])
        return mass

    def _shaping_error(
        self,
        drawn: np.ndarray,
        potential: np.ndarray,
        shaping: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The dynamics' error on the added shaping, given its drawn error on the potential."""
        errors, size = np.zeros_like(drawn), len(potential)
        for action in range(len(self.dynamics.steps)):
            part = self.design.part(action)
            joint = self.dynamics.error_covariance(action, potential, shaping)
            slope = joint[size:, :size] @ np.linalg.pinv(joint[:size, :size], 1e-10, hermitian=True)
            fresh = rng.standard_normal((len(errors), 2 * size)) @ covariance_root(joint).T
            errors[:, part] = fresh[:, size:] + (drawn[:, part] - fresh[:, :size]) @ slope.T
        return errors

    def _sampling_errors(self, residual: np.ndarray) -> np.ndarray:
        """The errors (stretches, K + m) that each stretch of the log puts in the normal equations.

        The visited states, the choices and the moves all weigh on them, and largely cancel, since
        one step's move is the next one's state. So they are summed together, over whole stretches.
        """
        design, choices, count = self.design, self.design.choices, self.design.n_features
        regressors = design.places @ np.hstack([np.eye(design.size, count), self.shaping])
        sums = np.zeros((_STRETCHES, regressors.shape[2]))
        for block in design.blocks():
            actions, states = choices.actions[block.rows], choices.states[block.rows]
            chosen = np.arange(len(actions)), actions
            # A row that stands for several choices is that many independent ones.
            weight = design.values(block, residual)[chosen] * np.sqrt(choices.counts[block.rows])
            if self.weights is not None:
                weight *= self.weights(states)[chosen]
            stretch = (block.rows.start + chosen[0]) * _STRETCHES // len(choices.states)
            met = np.unique(stretch)
            shares = (stretch == met[:, None]) * weight / self.total
            for action, regressor in enumerate(regressors):
                sums[met] += shares * (actions == action) @ block.columns @ regressor
            sums[met, count:] -= self.dynamics.surprises(design, block, shares)
        return sums - sums.mean(axis=0)


def shape_policy(
    policy: SoftmaxPolicy,
    design: Design,
    dynamics: Dynamics,
    weights: StateFunction | None,
    ridge: float,
) -> Shaped:
    """Algorithm 1: the least-squares reward of one policy."""
    size, no_features = design.basis.size, np.zeros(design.n_features)
    q = np.r_[no_features, policy.logits]
    gram, moments = np.zeros((size, size)), np.zeros((size, design.n_actions))
    for block in design.blocks():
        columns, counts = block.columns[:, :size], design.choices.counts[block.rows]
        log_policy = floored_log_policy(design.values(block, q), policy.floor)
        gram += weighted_gram(columns, counts)
        moments += columns.T @ (counts[:, None] * log_policy)
    advantage = np.r_[no_features, design.project(gram, moments).T.ravel()]
    reward, potential, coefficients = LeastSquares(design, dynamics, q, weights, ridge)(
        advantage[None]
    )
    potential[:, 0] += lifetime(coefficients @ design.constants, dynamics.discount)
    return Shaped(design.unlevelled(reward, coefficients), potential, coefficients)
