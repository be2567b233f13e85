"""The features' part of the reward, and the prior on their coefficients."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FeatureSet, NamedFeatures
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.features import Features
from bayes_irl.data.labels import locate, show
from bayes_irl.errors import InputError
from bayes_irl.model import priors
from bayes_irl.model.category_prior import CategoryPrior
from bayes_irl.model.priors import GaussianPrior, Scale
from bayes_irl.model.terms.term import ColumnTerm
from bayes_irl.spaces.space import Space

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

type GivenPrior = Distribution | Mapping[Hashable, Distribution] | None

# The width of the half-normal prior on a categorical variable's spread, as a share of a lone
# coefficient's. It is nearly flat over the spreads that choices can tell apart.
SPREAD_SHARE = 0.5
# A Gaussian stands in for another prior by matching its quantiles this many sds out. Nearer ones
# would make a heavy tail seem to rule out what the data may well show.
MATCHED_SCORE = 2.5
MATCHED_DRAWS = 4_000


@dataclass(frozen=True, eq=False)
class Coefficients(ColumnTerm):
    """Unless it `is_gaussian`, `prior` only stands in for the user's own, which NUTS samples.

    That is in `distributions`: one over all the coefficients, or one for each. No file holds it.
    """

    is_gaussian: bool = True
    distributions: tuple[Distribution, ...] = ()
    is_default: bool = False  # whether the prior is only meant to be too wide to matter


def coefficient_term(
    space: Space, given: FeatureSet | None, prior: GivenPrior, demos: Demonstrations | None
) -> Coefficients:
    """The term of the `given` features, under the user's `prior` or else a weak one."""
    features = space.checked_features(given)
    count, temperature = len(features.names), space.temperature

    def term(gaussian: GaussianPrior) -> Coefficients:
        return Coefficients("coefficients", (), features, gaussian, np.full(count, -1))

    if not (prior is None or isinstance(prior, Mapping)) and priors.is_gaussian(prior):
        return term(priors.read_gaussian(prior, count, temperature, "coefficient_prior"))
    widths = priors.COEFFICIENT_WIDTH / space.typical_differences(features, demos)
    weak = term(GaussianPrior.independent(np.zeros(count), widths, temperature))
    if not prior:
        return _with_categories(replace(weak, is_default=True), features, widths, temperature)
    parts = (prior,)
    if isinstance(prior, Mapping):
        parts = _by_feature(prior, features.names, temperature * widths)
    else:
        priors.check_covers(prior, count, "coefficient_prior")
    mean, sd = np.hstack([_matched(each, count // len(parts)) for each in parts]) / temperature
    stand_in = GaussianPrior.independent(
        np.nan_to_num(mean), np.where(sd > 0, sd, widths), temperature
    )
    if all(map(priors.is_gaussian, parts)):
        return term(stand_in)
    words = "; ".join(dict.fromkeys(map(priors.describe, parts)))
    stand_in = replace(stand_in, description=words)
    return replace(term(stand_in), is_gaussian=False, distributions=parts)


def _with_categories(
    term: Coefficients, features: NamedFeatures, widths: np.ndarray, temperature: float
) -> Coefficients:
    """Treat all of a variable's categories alike, whichever is the base.

    Each has a strength drawn from Normal(0, spread), and a coefficient is a strength less the
    base's. So a variable's coefficients have the covariance spread² (I + 11ᵀ).
    """
    if not isinstance(features, Features) or (variable := features.variable) is None:
        return term
    scales = []
    for index in range(variable.max() + 1):
        unit = features.largest(np.flatnonzero(variable == index)) or 1
        width = SPREAD_SHARE * priors.COEFFICIENT_WIDTH / unit
        scales.append(Scale.half_normal(f"category_{index}", width, temperature))
    words = f"categories alike, with a spread ~ {scales[0].description}"
    if (others := widths[variable < 0]).size:
        words += (
            f"; others {GaussianPrior.independent(0 * others, others, temperature).description}"
        )
    prior = CategoryPrior(np.where(variable < 0, widths, 1.0), variable, words)
    return replace(term, scales=tuple(scales), prior=prior, group=variable)


def _by_feature(
    given: Mapping[Hashable, Distribution], names: pd.Index, widths: np.ndarray
) -> tuple[Distribution, ...]:
    """A distribution for each feature. One that is left out keeps its default."""
    from numpyro.distributions import Distribution, Normal

    parts = [Normal(0.0, width) for width in widths]
    keys = pd.Index(list(given), tupleize_cols=False)
    positions = locate(keys, names, "feature", "coefficient_prior")
    for position, (name, each) in zip(positions, given.items(), strict=True):
        if not (isinstance(each, Distribution) and each.shape() in [(), (1,)]):
            raise InputError(
                f"`coefficient_prior`: {show(name)} needs a NumPyro distribution over one number."
            )
        parts[position] = each
    return tuple(parts)


def _matched(given: Distribution, count: int) -> np.ndarray:
    """The means and sds (2, count) of a like Gaussian, or NaN for a prior that has no draws."""
    import jax
    from scipy.special import ndtr

    if priors.is_gaussian(given):
        exact = priors.read_gaussian(given, count, 1.0, "coefficient_prior")
        return np.array([exact.mean, 1 / exact.root.diagonal()])
    if given.is_discrete:
        raise InputError("`coefficient_prior` must be continuous, since NUTS follows gradients.")
    try:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            draws = np.asarray(given.sample(jax.random.key(0), (MATCHED_DRAWS,)))
    except NotImplementedError:
        return np.full((2, count), np.nan)
    draws = np.broadcast_to(draws.reshape(MATCHED_DRAWS, -1), (MATCHED_DRAWS, count))
    low, middle, high = np.quantile(draws, ndtr([-MATCHED_SCORE, 0, MATCHED_SCORE]), axis=0)
    return np.array([middle, (high - low) / (2 * MATCHED_SCORE)])
