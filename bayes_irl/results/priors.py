"""The priors of the short quantities, in the reward's units, for ArviZ to draw and to power-scale.

They take no solve, so they serve a fit of any space.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp

from bayes_irl.engines.fit import Fit
from bayes_irl.model.chances import Chance
from bayes_irl.model.priors import Scale
from bayes_irl.model.terms.coefficients import Coefficients
from bayes_irl.model.terms.people import SPREAD_FREEDOM
from bayes_irl.model.terms.term import ColumnTerm

# The quantiles of a category's spread over which the coefficients' density is averaged.
LEVELS = (np.arange(2_000) + 0.5) / 2_000


class MarginalPrior(NamedTuple):
    """The prior of one quantity, whose values are (rows, draws)."""

    draw: Callable[[int, np.random.Generator], np.ndarray]
    # (draws,) up to a constant. None where power-scaling should leave the prior alone.
    log_density: Callable[[np.ndarray], np.ndarray] | None


def marginal_priors(fit: Fit) -> dict[str, MarginalPrior]:
    """Empty where the fit lacks its priors, or a prior on the potential bends them."""
    model, unit = fit.whole.model, fit.model.temperature
    if fit.whole.why_no_refit or model.potential_prior is not None:
        return {}
    term, left_out = model.coefficients, fit.left_out
    if not (term.is_gaussian or term.distributions):
        return {}  # The draws came from the user's own model.
    found = {"coefficients": _column_prior(term, unit) if term.is_gaussian else _given_prior(term)}
    # The effects' scales are scaled instead, as is usual in a hierarchy.
    for name, each in fit.effects.items():
        found[name] = _column_prior(each, unit)._replace(log_density=None)
    found["residual_scale"] = _scale_prior(model.scales, left_out, unit)
    for name, chance in model.chances.items():
        if chance.is_learnt:
            density = None if name in left_out else partial(_chance_density, chance)
            found[name] = MarginalPrior(partial(_chance_draws, chance), density)
    if (population := fit.population) is not None and not population.has_types:
        assert model.people is not None
        widths = unit * model.people.widths.spreads[population.moving]
        found["spread"] = _spread_prior(widths[:, None])
    return found


def _column_prior(term: ColumnTerm, unit: float) -> MarginalPrior:
    prior = term.prior

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        # The last row is for the group -1, which has no scale.
        scales = np.array([*(x.quantile(rng.random(count)) for x in term.scales), np.ones(count)])
        deviations = prior.colour(rng.standard_normal((len(term), count)))
        return unit * (prior.mean[:, None] + scales[term.group] * deviations)

    def log_density(values: np.ndarray) -> np.ndarray:
        squares = prior.whiten(values / unit - prior.mean[:, None]) ** 2
        total = -squares[term.group < 0].sum(axis=0) / 2
        for index, scale in enumerate(term.scales):
            members, sds = term.group == index, scale.quantile(LEVELS)[:, None]
            given = -squares[members].sum(axis=0) / (2 * sds**2) - members.sum() * np.log(sds)
            total += logsumexp(given, axis=0)
        return total

    return MarginalPrior(draw, log_density)


def _given_prior(term: Coefficients) -> MarginalPrior:
    """The user's NumPyro distributions: one over all the coefficients, or one for each."""
    size = len(term) // len(term.distributions)

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        import jax

        parts = []
        for each in term.distributions:
            key, shape = (
                jax.random.key(rng.integers(2**31)),
                (count, size // np.prod(each.shape(), dtype=int)),
            )
            try:
                parts.append(np.asarray(each.sample(key, shape), float).reshape(count, size).T)
            except NotImplementedError:  # An improper prior has no draws.
                parts.append(np.full((size, count), np.nan))
        return np.vstack(parts)

    def log_density(values: np.ndarray) -> np.ndarray:
        import jax

        parts = zip(term.distributions, np.split(values, len(term.distributions)), strict=True)
        with jax.enable_x64(True):
            logs = [
                np.asarray(each.log_prob(own.T)).reshape(own.shape[1], -1) for each, own in parts
            ]
        return np.hstack(logs).sum(axis=1)

    return MarginalPrior(draw, log_density)


def _scale_prior(
    scales: tuple[Scale, ...], left_out: tuple[str, ...], unit: float
) -> MarginalPrior:
    learnt = [
        row for row, each in enumerate(scales) if each.is_learnt and each.name not in left_out
    ]

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return unit * np.array([each.quantile(rng.random(count)) for each in scales])

    def log_density(values: np.ndarray) -> np.ndarray:
        return np.sum([scales[row].log_prob(values[row] / unit) for row in learnt], axis=0)

    return MarginalPrior(draw, log_density if learnt else None)


def _chance_draws(chance: Chance, count: int, rng: np.random.Generator) -> np.ndarray:
    return expit(chance.logit_quantile(rng.random((1, count))))


def _chance_density(chance: Chance, values: np.ndarray) -> np.ndarray:
    """Of its log odds. A spike at 0, as a lapse rate has, could not be raised to a power."""
    return chance.log_prob(logit(values[0]))


def _spread_prior(widths: np.ndarray) -> MarginalPrior:
    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return widths * np.abs(rng.standard_t(SPREAD_FREEDOM, (len(widths), count)))

    def log_density(values: np.ndarray) -> np.ndarray:
        return -(SPREAD_FREEDOM + 1) / 2 * np.log1p((values / widths) ** 2 / SPREAD_FREEDOM).sum(0)

    return MarginalPrior(draw, log_density)
