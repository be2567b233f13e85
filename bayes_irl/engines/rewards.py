"""A fit as whole rewards over listed states, under which other problems can be solved."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_irl.engines.batching import evenly_spread
from bayes_irl.engines.cubature import Cubature
from bayes_irl.engines.population import Population
from bayes_irl.model.likelihoods import behaviour
from bayes_irl.spaces.tabular.space import TabularSpace


class RewardBatch(NamedTuple):
    """Draws at temperature 1, on the first axis.

    The reward and the potential lack the `constants`, which change no choice. The log policy is
    the one that is meant, without lapses.
    """

    positions: np.ndarray
    coefficients: np.ndarray  # (draws, K), the features' own
    reward: np.ndarray  # (draws, S, A)
    log_policy: np.ndarray  # (draws, S, A)
    potential: np.ndarray  # (draws, S)
    constants: np.ndarray  # (draws, S)
    scales: np.ndarray  # (draws, scales), as `Model.scales` lists them
    lapse: np.ndarray  # (draws,)
    discount: np.ndarray  # (draws,)


class DrawnRewards(ABC):
    """Every pass gives the same draws. With a `population`, they are the mean person's."""

    most_floor_draws = 250

    problem: TabularSpace
    counts: np.ndarray  # (S, A) of the logged choices
    n_draws: int
    seed: int
    population: Population | None

    @abstractmethod
    def posterior(self, count: int) -> Iterator[RewardBatch]:
        """`count` draws that obey the Bellman equation."""

    @abstractmethod
    def floor(self, count: int, size: int) -> Iterator[RewardBatch]:
        """Rewards that endless data could not tell apart, `size` at a time."""

    def personal(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What `deviations` (n, m) add to the coefficients, the reward and the constants."""
        raise TypeError("Only a fit with a population has people of its own.")

    def origins(self, count: int) -> np.ndarray:
        """The population's draw that goes with each of `count` draws of the `posterior`."""
        return evenly_spread(count, self.n_draws)

    def mean_behaviour(self) -> tuple[np.ndarray, np.ndarray]:
        """The means (S, A) of the log policy that is meant, and of the choices' chances."""
        available = self.problem.available
        log_policy, policy = np.zeros((2, *available.shape))
        for batch in self.posterior(self.n_draws):
            log_policy += batch.log_policy.sum(axis=0)
            meant = np.moveaxis(np.exp(batch.log_policy) * available, 0, -1)
            policy += behaviour(meant, available, batch.lapse).sum(axis=-1)
        return log_policy / self.n_draws, policy / self.n_draws

    @property
    def cost(self) -> int:
        """Of solving one draw, in pairs of a sparse problem."""
        return self.counts.size

    @property
    def dynamics_sd(self) -> np.ndarray:
        """(S, A) of the error in reward that estimated dynamics amount to."""
        return np.zeros(self.problem.available.shape)

    @cached_property
    def cubature(self) -> Cubature | None:
        return None if self.population is None else Cubature(self.population, self.counts.size)
