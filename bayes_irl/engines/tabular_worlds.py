"""A fit over listed states as whole rewards."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayes_irl.engines.batching import position_batches
from bayes_irl.engines.closed_form.tabular.linearised import (
    Linearised,
    Noise,
    WithResidual,
    linearise,
)
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.model import Draws
from bayes_irl.engines.nuts.samples import Result
from bayes_irl.engines.population import Population
from bayes_irl.engines.rewards import DrawnRewards, RewardBatch
from bayes_irl.linalg.softmax import log_softmax
from bayes_irl.model.likelihoods import behaviour


class TabularRewards(DrawnRewards):
    def __init__(self, result: Result, population: Population | None = None) -> None:
        self.population = population
        self._result, self._mixture, self._model = result, result.approximation, result.model
        self.problem, self.counts = self._model.space, self._model.counts
        self.n_draws, self.seed = result.n_draws, self._mixture.seed

    @property
    def dynamics_sd(self) -> np.ndarray:
        return np.sqrt(self._mixture.dynamics_variance)

    def origins(self, count: int) -> np.ndarray:
        return np.arange(count) if isinstance(self._result, Mixture) else super().origins(count)

    def personal(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.population is not None
        model, own = self._model, self._model.source.places["coefficients"]
        joined = np.zeros((model.n_features, len(deviations)))
        joined[np.arange(model.n_features)[own][self.population.moving]] = deviations.T
        reward = np.moveaxis(model.explained(joined), -1, 0) * self.problem.available
        return joined[own].T, reward, (model.constants @ joined).T

    def posterior(self, count: int) -> Iterator[RewardBatch]:
        """NUTS's draws are thinned evenly."""
        result = self._result
        if isinstance(result, Mixture) and not (result.consistent and result.n_draws == count):
            result = replace(result, n_draws=count, consistent=True)
        place = np.full(result.n_draws, -1)
        place[self.origins(count)] = np.arange(count)
        for positions, draws in result.batches():
            kept = place[positions] >= 0
            yield RewardBatch(*(part[kept] for part in self._batch(place[positions], draws)))

    def floor(self, count: int, size: int) -> Iterator[RewardBatch]:
        """One policy's rewards, shaped apart."""
        centre, linear = self._mixture.heaviest, with_endless_data(self._mixture)
        model = linear.model
        log_policy = log_softmax(centre.log_policy, self.problem.available)
        rng = np.random.default_rng([self.seed, 21])
        scales = np.sqrt(np.mean(self._result.scale_draws**2, axis=1, keepdims=True))
        for positions in position_batches(count, size):
            change = linear.coefficient_root @ rng.standard_normal(
                (model.n_features, len(positions))
            )
            coordinates = centre.coordinates[:, None] + linear.per_coefficient.coordinates @ change
            if isinstance(linear, WithResidual):
                coordinates += linear.perturb(Noise.draw(model, len(positions), rng)).coordinates
            reward = log_policy[..., None] + model.process.shape(coordinates)
            draws = Draws(
                centre.coefficients[:, None] + change,
                scales.reshape(-1, 1).repeat(len(positions), axis=1),
                reward,
                np.broadcast_to(log_policy[..., None], reward.shape),
                model.process.basis @ coordinates,
                *(np.full(len(positions), each) for each in (model.lapse, model.process.discount)),
            )
            yield self._batch(positions, draws)

    def mean_behaviour(self) -> tuple[np.ndarray, np.ndarray]:
        available = self.problem.available
        log_policy, policy = np.zeros((2, *self.counts.shape))
        for _, draws in self._result.batches():
            log_policy += draws.log_policy.sum(axis=-1)
            meant = np.exp(draws.log_policy) * available[..., None]
            lapse = 0.0 if draws.lapse is None else draws.lapse
            policy += behaviour(meant, available, lapse).sum(axis=-1)
        return log_policy / self.n_draws, policy / self.n_draws

    def _batch(self, positions: np.ndarray, draws: Draws) -> RewardBatch:
        size, joined = len(positions), draws.coefficients
        parts = (
            joined[self._model.source.places["coefficients"]],
            *(draws.reward, draws.log_policy, draws.potential, self._model.constants @ joined),
            draws.scales.reshape(-1, size),
            np.zeros(size) if draws.lapse is None else draws.lapse,
            np.full(size, self.problem.discount) if draws.discount is None else draws.discount,
        )
        return RewardBatch(positions, *(np.moveaxis(part, -1, 0) for part in parts))


def with_endless_data(mixture: Mixture) -> Linearised:
    """The linear model if the policy and the dynamics were known exactly."""
    centre = mixture.heaviest
    scales, policy = centre.stretch * np.sqrt(mixture.scales.moment(2)), centre.policy
    return linearise(
        centre.model_in(mixture.model), policy, scales, np.zeros(policy.shape), known=True
    )
