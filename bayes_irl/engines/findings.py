"""Plain answers that a `Fit` gives about its coefficients and contrasts."""

from typing import Literal, NamedTuple, Self

import numpy as np

from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.model.model import Model

# A posterior that keeps this share of the prior's variance is mostly the prior.
MOSTLY_PRIOR = 0.5


class Identification(NamedTuple):
    """Arrays (K,) over the features. All but the last are masks."""

    unidentified: np.ndarray
    weak: np.ndarray
    unbounded_below: np.ndarray
    unbounded_above: np.ndarray
    distance: np.ndarray  # from the prior's mean to the posterior's, in prior standard deviations


class TaskFloor(NamedTuple):
    """What endless data would leave open in one task's reward: from it alone, and from all."""

    free_alone: int | None  # directions, where the states are few enough to count them
    free: int | None
    floor_alone: float  # the root mean square sd of the reward less its mean
    floor: float
    constant_is_free: bool | None


class Verdict(NamedTuple):
    identified_by: str  # "data" or "prior", or "unknown" where a saved file does not tell
    note: str


PINNED = Verdict("data", "The choices pin it down, given these features.")
FREE = Verdict("prior", "It can change without changing any logged choice.")
WEAK = Verdict("prior", "The data say less about it than the prior does.")
ONE_SIDED = Verdict("prior", "The data bound it on one side at most.")


class Interval(NamedTuple):
    """One number's posterior, with the ends of a central band."""

    mean: float
    sd: float
    lower: float
    upper: float
    probability_positive: float

    @classmethod
    def of_draws(
        cls, values: np.ndarray, prob: float, method: Literal["linear", "weibull"] = "linear"
    ) -> Self:
        ends = np.quantile(values, band_levels(prob), method=method)
        return cls(*map(float, [values.mean(), values.std(ddof=1), *ends, np.mean(values > 0)]))


def band_levels(prob: float) -> np.ndarray:
    """The quantiles at the ends of a central band."""
    return np.array([1 - prob, 1 + prob]) / 2


def drawn_band(values: np.ndarray, prob: float, method: Literal["hazen", "weibull"]) -> Marginals:
    """From (rows, draws). Hazen's ranks suit evenly spread draws, and Weibull's random ones."""
    ends = np.quantile(values, band_levels(prob), axis=1, method=method)
    return Marginals(values.mean(axis=1), values.std(axis=1), ends)


def why_no_evidence(model: Model) -> str | None:
    """What keeps the evidence from being computed in any space, as a clause."""
    if model.task.likelihood.log_policy is not None:
        return "there are no logged choices"
    if not model.coefficients.is_gaussian:
        return "it is worked out in closed form, which needs a Gaussian `coefficient_prior`"
    if model.potential_prior is not None:
        return "a prior on the potential leaves the reward's prior with an unknown normaliser"
    return None
