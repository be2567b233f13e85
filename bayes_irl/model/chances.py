"""Priors on the two unknowns that lie between 0 and 1: the lapse rate and the discount."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from scipy.special import expit, log_expit

from bayes_irl.data.argument_types import Distribution as AnyDistribution
from bayes_irl.errors import InputError
from bayes_irl.model.priors import (
    IMPOSSIBLE,
    describe,
    is_one_number,
    numpyro_distribution,
    tabulate,
    unwrapped,
)

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

# The log odds at which a prior is tabulated.
LOGITS = np.linspace(-20, 14, 6_801)
# Of a beta prior. Half of its mass is under 1%, as for a careful agent, and a twelfth is over 20%.
LAPSE_SHAPES = 0.25, 4.0
# The sd of the logarithm of the sharpness of comparisons, beside that of choices.
SHARPNESS_SPREAD = 1.5

type GivenLapse = float | Literal["auto"] | AnyDistribution | None


@dataclass(frozen=True, eq=False)
class Chance:
    """A number that is `fixed`, or learnt with a `log_density` of its log odds on `LOGITS`."""

    name: str
    fixed: float | None
    log_density: np.ndarray | None
    description: str
    # Whether an engine may take it as 0 where it could move no band.
    is_optional: bool = False
    # Makes the NumPyro distribution. Without it, the table stands in.
    distribution: Callable[[], Distribution] | None = None

    @classmethod
    def at(cls, name: str, value: float) -> Self:
        return cls(name, value, None, f"fixed at {value:g}")

    @property
    def is_learnt(self) -> bool:
        return self.fixed is None

    def log_prob(self, logits: np.ndarray) -> np.ndarray:
        """The log density of the log odds, up to a constant."""
        assert self.log_density is not None
        return np.interp(logits, LOGITS, self.log_density)

    def logit_quantile(self, level: np.ndarray | float) -> np.ndarray:
        assert self.log_density is not None
        mass = np.cumsum(np.exp(self.log_density - self.log_density.max()))
        return np.asarray(np.interp(level, mass / mass[-1], LOGITS))


def read_lapse(given: GivenLapse) -> Chance | None:
    if isinstance(given, str) and given == "auto":
        log_density = np.array(LAPSE_SHAPES) @ log_expit([LOGITS, -LOGITS])
        words = "Beta({:g}, {:g})".format(*LAPSE_SHAPES)
        exact = partial(numpyro_distribution, "Beta", *LAPSE_SHAPES)
        return Chance("lapse", None, log_density, words, True, exact)
    if given is None or (isinstance(given, Real) and 0 <= float(given) < 1):
        return Chance.at("lapse", float(given)) if given else None
    if isinstance(given, str | Real) or not is_one_number(given):
        raise InputError(
            '`lapse` must be "auto", a chance from 0 to just under 1, or a NumPyro distribution '
            f"such as Beta(1, 9), but it is {given!r}."
        )
    return _tabulated("lapse", given, "lapse")


def learnt_sharpness() -> Chance:
    """Its odds are the sharpness of comparisons, whose prior is thus log-normal."""
    words = f"LogNormal(0, {SHARPNESS_SPREAD:g})"
    log_density = -((LOGITS / SHARPNESS_SPREAD) ** 2) / 2
    return Chance("sharpness", None, log_density, words, False, _sharpness_prior)


def _sharpness_prior() -> Distribution:
    from numpyro import distributions as dist

    logs = dist.Normal(0.0, SHARPNESS_SPREAD)
    return dist.TransformedDistribution(logs, dist.transforms.SigmoidTransform())


def read_discount(given: Distribution | None) -> Chance | None:
    if given is None:
        return None
    if not is_one_number(given):
        raise InputError(
            "`discount_prior` must be a NumPyro distribution over one number, such as Beta(18, 2), "
            f"but it is {given!r}. A known discount goes in the MDP."
        )
    return _tabulated("discount", given, "discount_prior")


def _tabulated(name: str, given: Distribution, argument: str) -> Chance:
    if (tabulate(given, np.array([-1e-9, 1 + 1e-9])) > IMPOSSIBLE).any():
        raise InputError(
            f"`{argument}` allows values outside 0 to 1. Use a prior such as Beta or Uniform."
        )
    log_density = tabulate(given, expit(LOGITS)) + log_expit(LOGITS) + log_expit(-LOGITS)
    if np.count_nonzero(log_density > max(log_density.max() - 10, IMPOSSIBLE / 2)) < 3:
        raise InputError(f"`{argument}` is too narrow to learn from. Fix the {name} at a number.")
    return Chance(name, None, log_density, describe(given), False, partial(unwrapped, given))
