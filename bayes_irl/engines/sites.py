"""Draws of the NumPyro model, from our sampler or from a user's."""

from typing import NamedTuple

import numpy as np

from bayes_irl.model.model import ALL_COEFFICIENTS


class Chains(NamedTuple):
    """The sites that the NumPyro model records, with one chain after another on the first axis."""

    sites: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]  # the sampler's, each (chains, draws)

    @property
    def coefficients(self) -> np.ndarray:
        return self.sites[ALL_COEFFICIENTS]

    @property
    def scales(self) -> np.ndarray:
        return self.sites["residual_scale"]
