"""A fit in the latent vector over one endless problem, as whole rewards."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from bayes_irl.engines.batching import position_batches
from bayes_irl.engines.closed_form.layered.draws import Drawn
from bayes_irl.engines.closed_form.layered.latent import Latent
from bayes_irl.engines.population import Population
from bayes_irl.engines.rewards import DrawnRewards, RewardBatch
from bayes_irl.spaces.tabular.space import TabularSpace

BATCH = 50


class LayeredRewards(DrawnRewards):
    """`drawn` holds each draw's lapse rate, and `floor_root` gives a root of the floor's parts."""

    def __init__(
        self,
        latent: Latent,
        drawn: Drawn,
        scales: np.ndarray,
        floor_root: Callable[[], np.ndarray],
        counts: np.ndarray,
        seed: int,
        population: Population | None,
    ) -> None:
        self._latent, self._parts, self._scales = latent, drawn.parts, scales
        self._lapses, self._floor_root = cast(np.ndarray, drawn.lapse), floor_root
        self.problem, self.counts = cast(TabularSpace, latent.model.task.space), counts
        self.n_draws, self.seed, self.population = len(self._lapses), seed, population
        self._centre, self._keys = self._parts.mean(axis=1), np.arange(len(counts))
        self._central = latent.solve(self._centre, self._keys)

    def personal(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.population is not None
        latent, count = self._latent, len(deviations)
        coefficients = np.zeros((count, len(latent.model.coefficients)))
        coefficients[:, self.population.moving] = deviations
        reward = coefficients @ latent.columns[:, : coefficients.shape[1]].T
        return coefficients, reward.reshape(count, *self.counts.shape), np.zeros((count, 1))

    def posterior(self, count: int) -> Iterator[RewardBatch]:
        for positions in position_batches(count, BATCH):
            own = self.origins(count)[positions]
            parts = self._parts[:, own], self._scales[:, own], self._lapses[own]
            yield self._solved(positions, *parts)

    def floor(self, count: int, size: int) -> Iterator[RewardBatch]:
        rng, root = np.random.default_rng([self.seed, 21]), self._floor_root()
        scales = np.sqrt(np.mean(self._scales**2, axis=1, keepdims=True))
        for positions in position_batches(count, size):
            ones = np.ones(len(positions))
            parts = self._centre[:, None] + root @ rng.standard_normal((root.shape[1], len(ones)))
            yield self._solved(positions, parts, scales * ones, np.median(self._lapses) * ones)

    def _solved(
        self, positions: np.ndarray, parts: np.ndarray, scales: np.ndarray, lapses: np.ndarray
    ) -> RewardBatch:
        latent, count = self._latent, len(positions)
        solved = [latent.solve(each, self._keys, self._central, self._centre) for each in parts.T]
        return RewardBatch(
            positions,
            parts[: len(latent.model.coefficients)].T,
            latent.reward(parts).T.reshape(count, *self.counts.shape),
            np.array([each.log_policy for each in solved]),
            np.array([each.value for each in solved]),
            np.zeros((count, len(self.counts))),
            scales.T,
            lapses,
            np.full(count, self.problem.discount),
        )
