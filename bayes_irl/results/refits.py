"""The same model, fitted again with something changed. Refits use the closed form."""

from dataclasses import replace

import numpy as np

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.tabular.evidence import has_default_potential
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.run import run_engine
from bayes_irl.errors import InputError
from bayes_irl.model.priors import SCALE_GRID, ScalePrior, default_potential_prior, scale_prior
from bayes_irl.results.fitted import Fitted
from bayes_irl.spaces.tabular.process import Process

# Enough for a mean over the draws, though not for the ends of a band.
FEW_DRAWS = 200


def require_log(fitted: Fitted, what: str) -> Demonstrations:
    if fitted.demos is None:
        raise InputError(
            f"{what} needs logged choices, but this posterior was conditioned on a known policy. "
            "Use `fit` on a log."
        )
    return fitted.demos


def refit(fitted: Fitted, model: TabularModel) -> Fitted:
    """The posterior of `model`, under the labels of `fitted`."""
    mixture, temperature = fitted.result.approximation, fitted.problem.temperature
    result = run_engine(model, temperature, "closed_form", mixture.n_draws, 1, mixture.seed, False)
    return Fitted(fitted.problem, fitted.demos, fitted.feature_names, result, False)


def closed_form_of(fitted: Fitted) -> Fitted:
    """The fit itself, or the closed form that whitened its sampler."""
    if isinstance(fitted.result, Mixture):
        return fitted
    mixture = fitted.result.approximation
    return Fitted(fitted.problem, fitted.demos, fitted.feature_names, mixture, fitted.progress)


def with_few_draws(fitted: Fitted) -> Fitted:
    """The same posterior with a quicker pass over its draws. NUTS's are stored, and all kept."""
    if not isinstance(fitted.result, Mixture) or fitted.result.n_draws <= FEW_DRAWS:
        return fitted
    result = replace(fitted.result, n_draws=FEW_DRAWS)
    return Fitted(fitted.problem, fitted.demos, fitted.feature_names, result, fitted.progress)


def with_scales(model: TabularModel, scales: tuple[float | str, float | str]) -> TabularModel:
    """Residual scales that are fixed, at temperature 1, or "learnt" under the default prior."""
    state, action = (scale_prior(scale, 1.0, "scale") for scale in scales)
    return replace(model, priors=replace(model.priors, scales=(state, action)))


def with_discount(fitted: Fitted, discount: float) -> TabularModel:
    problem, priors = fitted.problem.replace(discount=discount), fitted.model.priors
    if has_default_potential(fitted.model):
        # Values grow with the horizon, so a prior that was wide enough may no longer be.
        wide = default_potential_prior(problem.n_states, discount, problem.temperature)
        priors = replace(priors, potential=wide)
    uncertainty = problem.uncertainty if discount > 0 else None
    return replace(
        fitted.model, process=Process.of(problem), priors=priors, uncertainty=uncertainty
    )


def with_wider_prior(model: TabularModel, which: str, factor: float) -> TabularModel:
    """Stretch the prior on the "coefficients", the "potential" or the residual's "scales"."""
    priors = model.priors
    if which == "scales":
        state, action = (stretched(prior, factor) for prior in priors.scales)
        return replace(model, priors=replace(priors, scales=(state, action)))
    prior = getattr(priors, which)
    wider = replace(prior, root=prior.root / factor)
    if which == "coefficients" and (old := priors.categories) is not None:
        new = replace(old, widths=factor * old.widths, spreads=factor * old.spreads)
        priors = replace(priors, categories=new)
    return replace(model, priors=replace(priors, **{which: wider}))


def stretched(prior: ScalePrior, factor: float) -> ScalePrior:
    if prior.fixed is not None:
        return replace(prior, fixed=factor * prior.fixed)
    log_density = prior.log_prob(SCALE_GRID / factor) - np.log(factor)
    return replace(prior, log_density=log_density, distribution=None)
