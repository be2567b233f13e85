"""The result of MCMC: stored draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_irl.engines.closed_form.tabular.mixture import Mixture, in_batches
from bayes_irl.engines.closed_form.tabular.model import Draws, TabularModel
from bayes_irl.engines.sites import Chains
from bayes_irl.linalg.softmax import log_softmax

# Past this many values, which take half a gigabyte, a site's draws are kept in single precision.
MOST_DOUBLES = 2**26


def kept_type(values: int) -> np.dtype:
    return np.dtype(np.float64 if values <= MOST_DOUBLES else np.float32)


def kept_room(values: int) -> float:
    """The float64 numbers whose room that many values of one site take."""
    return values * kept_type(values).itemsize / 8


@dataclass(frozen=True)
class Samples:
    """`stored` holds one chain after another, and each of `statistics` is (chains, draws).

    Its log policy is empty if the reward and the potential imply it.
    """

    approximation: Mixture  # the closed form that whitened the sampler
    stored: Draws
    chains: int
    statistics: dict[str, np.ndarray]

    @classmethod
    def of(cls, approximation: Mixture, drawn: Chains, chains: int, restored: bool) -> Self:
        """If they are `restored`, rewards and potentials hold the constants in the features.

        If not, they are the sampler's own, and their arrays are taken over, since they may be vast.
        """
        model = approximation.model

        def stored(values: np.ndarray, unit: float = model.source.temperature) -> np.ndarray:
            return np.moveaxis(np.divide(values, unit, out=None if restored else values), 0, -1)

        coefficients, scales = stored(drawn.coefficients), stored(drawn.scales)
        lapse, discount = drawn.sites.get("lapse"), drawn.sites.get("discount")
        if lapse is None and model.lapse:
            lapse = np.full(len(scales.T), model.lapse)
        if model.smooth is None and "smooth" in approximation.tables:
            row = [each.name for each in model.source.scales].index("smooth")
            scales[row] = replace(approximation, n_draws=len(scales.T)).table_draws("smooth")
        reward, potential = stored(drawn.sites["reward"]), stored(drawn.sites["potential"])
        if restored:
            reward = model.restored("reward", reward, -coefficients)
            potential = model.restored("potential", potential, -coefficients, discount)
        log_policy = stored(drawn.sites.get("log_policy", np.zeros((len(scales.T), 0))), 1)
        draws = Draws(coefficients, scales, reward, log_policy, potential, lapse, discount)
        return cls(approximation, draws, chains, drawn.statistics)

    @property
    def model(self) -> TabularModel:
        return self.approximation.model

    @property
    def n_draws(self) -> int:
        return self.stored.scales.shape[1]

    @property
    def coefficient_draws(self) -> np.ndarray:
        return self.stored.coefficients

    @property
    def scale_draws(self) -> np.ndarray:
        return self.stored.scales

    def batches(self) -> Iterator[tuple[np.ndarray, Draws]]:
        """As `Mixture.batches`."""
        for positions in in_batches(self.model, np.arange(self.n_draws)):
            parts: list = [
                each if each is None else np.asarray(each[..., positions], float)
                for each in self.stored
            ]
            draws = Draws(*parts)
            if not draws.log_policy.size:
                draws = draws._replace(log_policy=self._implied_log_policy(draws))
            yield positions, draws

    def _implied_log_policy(self, draws: Draws) -> np.ndarray:
        process = self.model.process
        ahead = (process.transitions @ draws.potential).reshape(draws.reward.shape)
        ahead *= process.discount if draws.discount is None else draws.discount
        return log_softmax(draws.reward + ahead, process.available)


type Result = Mixture | Samples
