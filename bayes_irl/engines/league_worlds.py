"""A league's fit as whole rewards."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from bayes_irl.engines.batching import position_batches
from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.rewards import DrawnRewards, RewardBatch
from bayes_irl.linalg.softmax import softmax

# The rewards that are worked on at a time.
BATCH_VALUES = 1_000_000


class LeagueRewards(DrawnRewards):
    """From `drawn` coefficients (K, draws), and a root (K, any) of what no games could tell."""

    def __init__(
        self, league: League, drawn: np.ndarray, floor_root: sparse.csr_array, seed: int
    ) -> None:
        self._league, self._drawn, self._floor_root = league, drawn, floor_root
        self.problem, self.counts, self.population = league.space, league.counts, None
        self.n_draws, self.seed = drawn.shape[1], seed

    def posterior(self, count: int) -> Iterator[RewardBatch]:
        for positions in position_batches(count, 1 + BATCH_VALUES // self.counts.size):
            yield self._solved(positions, self._drawn[:, self.origins(count)[positions]])

    def floor(self, count: int, size: int) -> Iterator[RewardBatch]:
        rng, root = np.random.default_rng([self.seed, 21]), self._floor_root
        centre = self._drawn.mean(axis=1, keepdims=True)
        for positions in position_batches(count, size):
            changes = root @ rng.standard_normal((root.shape[1], len(positions)))
            yield self._solved(positions, centre + changes)

    def _solved(self, positions: np.ndarray, coefficients: np.ndarray) -> RewardBatch:
        reward = (self._league.features.matrix @ coefficients).reshape(*self.counts.shape, -1)
        potential, none = softmax(reward, self.problem.available)[1], np.zeros(len(positions))
        scales = np.zeros((len(self._league.source.scales), len(positions)))
        logs = reward - potential[:, None]
        parts = coefficients, reward, logs, potential, 0 * potential, scales, none, none
        return RewardBatch(positions, *(np.moveaxis(part, -1, 0) for part in parts))
