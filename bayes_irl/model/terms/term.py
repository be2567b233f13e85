"""What all terms share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_irl.data.argument_types import NamedFeatures
from bayes_irl.model.priors import GaussianPrior, Scale


@dataclass(frozen=True, eq=False)
class Term:
    """One additive part of the reward: a Gaussian latent vector, a map to rewards, and scales."""

    name: str
    scales: tuple[Scale, ...]

    def stretched(self, factor: float) -> Self:
        """With a prior that is `factor` times as wide."""
        return replace(self, scales=tuple(scale.stretched(factor) for scale in self.scales))


@dataclass(frozen=True, eq=False)
class ColumnTerm(Term):
    """A term with a short latent vector: the reward is `features` times K coefficients.

    The coefficients have the Gaussian `prior`, times the scale that `group` (K,) numbers for each.
    One whose group is -1 has no scale.
    """

    features: NamedFeatures
    prior: GaussianPrior
    group: np.ndarray

    def __len__(self) -> int:
        return len(self.group)

    def stretched(self, factor: float) -> Self:
        wider = self.prior.stretched(np.where(self.group < 0, factor, 1))
        return replace(super().stretched(factor), prior=wider)
