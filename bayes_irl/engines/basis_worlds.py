"""A fit over continuous states as whole rewards, at the points of a mesh."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayes_irl.engines.batching import position_batches
from bayes_irl.engines.closed_form.basis.draws import ContinuousDraws
from bayes_irl.engines.closed_form.basis.model import column_function
from bayes_irl.engines.cubature import Cubature
from bayes_irl.engines.population import Population
from bayes_irl.engines.rewards import DrawnRewards, RewardBatch
from bayes_irl.linalg.softmax import softmax
from bayes_irl.model.likelihoods import behaviour
from bayes_irl.model.model import Model
from bayes_irl.spaces.basis.chain import Chain
from bayes_irl.spaces.basis.design import evaluate
from bayes_irl.spaces.basis.log import thin
from bayes_irl.spaces.horizon.countdown import known_dynamics
from bayes_irl.spaces.tabular.dense_stack import DenseMoves, densely_reached

BATCH_VALUES = 2_000_000
MEAN_DRAWS = 100
# A dense solve over n states costs about as much as a sparse one of n² over this many pairs.
DENSE_SHARE = 3
# A population's large rule has this many times the points of its small one.
LARGER = 16


class MeshRewards(DrawnRewards):
    """The fit's `draws` at a `chain`'s states, which stand for so many logged `visits` (S,).

    Each draw keeps its own policy and potential. What the chain's moves miss of them is slack.
    """

    most_floor_draws = 60

    def __init__(
        self,
        model: Model,
        result: ContinuousDraws,
        population: Population | None,
        seed: int,
        chain: Chain,
        visits: np.ndarray,
        draws: np.ndarray,
    ) -> None:
        self._source, self._whole, self._chain, self._visits = model, result, chain, visits
        self.problem, self.population, self.seed = chain, population, seed
        self.n_draws, self._draws = len(draws), draws
        self._columns, self._own = (
            chain.evaluated(column_function(model)),
            model.places["coefficients"],
        )
        self._reached = densely_reached(chain)

    @cached_property
    def counts(self) -> np.ndarray:  # type: ignore[override]
        """Those that the posterior expects, since a node's own few would only add noise."""
        is_logged = self._source.task.likelihood.demos is not None
        return is_logged * self._visits[:, None] * self.mean_behaviour()[1]

    @property
    def cost(self) -> int:
        return max(len(self._reached) ** 2 // DENSE_SHARE, self.problem.available.size)

    @cached_property
    def cubature(self) -> Cubature | None:
        return None if self.population is None else Cubature(self.population, self.cost, LARGER)

    def origins(self, count: int) -> np.ndarray:
        return self._draws[super().origins(count)]

    def personal(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.population is not None
        columns = self._columns[..., self._own]
        coefficients = np.zeros((len(deviations), columns.shape[2]))
        coefficients[:, self.population.moving] = deviations
        reward = np.tensordot(coefficients, columns, (1, 2))
        return coefficients, reward, np.zeros((len(deviations), 1))

    def posterior(self, count: int) -> Iterator[RewardBatch]:
        size = 1 + BATCH_VALUES // self.problem.available.size
        for positions in position_batches(count, size):
            yield self._drawn(positions, self.origins(count)[positions])

    def floor(self, count: int, size: int) -> Iterator[RewardBatch]:
        """The central policy, under the potentials of rewards that would explain it as well."""
        chain, result, centre = self._chain, self._whole, self._centre
        policy, value = softmax(centre.log_policy[0], chain.available)
        log_policy = (centre.log_policy[0] - value[:, None]) * chain.available
        live, moves = ~chain.is_terminal, known_dynamics(chain)
        deviations = np.zeros((count, *policy.shape))
        at = chain.points[live[:-1]], self._columns[live]
        deviations[:, live] = np.moveaxis(evaluate(result.basis, result.floor[:count], *at), -1, 0)
        coefficients = centre.coefficients + self._fitted(deviations, policy)[:, self._own]
        scales = np.sqrt(np.mean(result.residual_scale**2, axis=0))
        for positions in position_batches(count, size):
            ones = np.ones(len(positions))
            dynamics = moves.stack(len(ones), centre.discount * ones)
            start = dynamics.shaping(centre.potential * ones[:, None]) + log_policy
            guess = centre.potential * ones[:, None]
            potential = dynamics.soft_optimum(start + deviations[positions], guess)[1]
            yield RewardBatch(
                positions,
                coefficients[positions],
                log_policy + dynamics.shaping(potential),
                np.broadcast_to(log_policy, start.shape),
                potential,
                np.zeros(potential.shape),
                np.outer(ones, scales),
                centre.lapse * ones,
                dynamics.discounts,
            )

    def mean_behaviour(self) -> tuple[np.ndarray, np.ndarray]:
        available, few = self.problem.available, self._few
        meant = np.moveaxis(np.exp(few.log_policy) * available, 0, -1)
        return few.log_policy.mean(axis=0), behaviour(meant, available, few.lapse).mean(axis=-1)

    @cached_property
    def _few(self) -> RewardBatch:
        rows = thin(len(self._whole.q), MEAN_DRAWS)
        return self._drawn(np.arange(len(rows)), rows)

    @cached_property
    def _centre(self) -> RewardBatch:
        return RewardBatch(*(part.mean(axis=0, keepdims=True) for part in self._few))

    def _drawn(self, positions: np.ndarray, rows: np.ndarray) -> RewardBatch:
        chain, drawn, live = self._chain, self._whole.take(rows), ~self._chain.is_terminal
        reward, q = np.zeros((2, *chain.available.shape, len(rows)))
        for name, values in (("reward", reward), ("q", q)):
            values[live] = drawn.values(name, chain.points[live[:-1]], self._columns[live])
        discount = drawn.chances.get("discount", np.full(len(rows), chain.discount))
        self._continue(reward, q, discount)
        potential = softmax(q, chain.available)[1]
        log_policy = (q - potential[:, None]) * chain.available[..., None]
        return RewardBatch(
            positions,
            drawn.coefficients[:, self._own],
            np.moveaxis(reward, -1, 0),
            np.moveaxis(log_policy, -1, 0),
            potential.T,
            0 * potential.T,
            drawn.residual_scale,
            np.broadcast_to(drawn.lapse, len(rows)),
            discount,
        )

    def _continue(self, reward: np.ndarray, q: np.ndarray, discounts: np.ndarray) -> None:
        """Beyond the logged region the reward extrapolates better than Q, so there Q follows it."""
        chain, reached = self._chain, self._reached
        if (
            not len(reached)
            or not (is_out := self._whole.basis.gap(chain.points[reached]) > 0).any()
        ):
            return
        outside, actions = reached[is_out], chain.n_actions
        rows = chain.transitions[(actions * outside[:, None] + np.arange(actions)).ravel()]
        chances = rows[:, outside].toarray().reshape(len(outside), actions, -1)
        moves, potential = (
            DenseMoves(chances, np.arange(len(outside))),
            softmax(q, chain.available)[1],
        )
        guesses, potential[outside] = potential[outside], 0
        paid = reward[outside] + discounts * (rows @ potential).reshape(len(outside), actions, -1)
        for draw, discount in enumerate(discounts):
            own = paid[..., draw]
            value = moves.soft_value(own, chain.available[outside], discount, guesses[:, draw])
            if value is not None:
                q[outside, :, draw] = own + discount * moves.expected(value)

    def _fitted(self, rewards: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """(draws, K) the columns' least-squares coefficients over the log, with a free constant."""
        roots = np.sqrt(self._visits[:, None] * policy).reshape(-1, 1)
        columns = self._columns.reshape(len(roots), -1)
        regressors = roots * (columns - np.average(columns, axis=0, weights=roots[:, 0] ** 2))
        sizes = np.linalg.norm(regressors, axis=0) + 1e-9 * np.linalg.norm(roots * columns, axis=0)
        sizes[sizes == 0] = 1
        targets = roots * rewards.reshape(len(rewards), -1).T
        return np.linalg.lstsq(regressors / sizes, targets, rcond=1e-6)[0].T / sizes
