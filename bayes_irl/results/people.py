"""What a fit assumed about people, and how far to trust what it found, in words."""

import numpy as np
from scipy import stats

from bayes_irl.data.display import counted
from bayes_irl.data.labels import listing
from bayes_irl.data.wording import joined, quoted
from bayes_irl.engines.findings import MOSTLY_PRIOR
from bayes_irl.engines.fit import Fit
from bayes_irl.engines.population import Population
from bayes_irl.errors import FitWarning, InputError, warn
from bayes_irl.model.priors import span
from bayes_irl.model.terms.people import SPREAD_FREEDOM, PersonEffects

NEEDS = {
    "correlation": "`people=People(correlated=True)`, and at least two coefficients that vary",
    "covariate_effects": "`people=People(covariates=table)`",
    **dict.fromkeys(
        ("type_shares", "type_coefficients", "membership"),
        '`people=People(types=2)`, or `types="auto"`',
    ),
}


def fit_with(fit: Fit, name: str) -> Fit:
    """The fit that holds a quantity of the population, which may be one made on demand."""
    if name in fit.rows:
        return fit
    if name in NEEDS and fit.model.has_people:
        raise InputError(f"This fit has no {name!r}. That takes a fit with {NEEDS[name]}.")
    if name in fit.with_population.rows:
        for sentence in trouble(fit.with_population):
            warn(sentence, FitWarning)
        return fit.with_population
    remedy = NEEDS.get(name, "`people=People()`")
    raise InputError(
        f"This fit has no {name!r}: it takes all people to be alike, because {why_alike(fit)}. "
        f"That takes `features`, a log of several people, named by `person`, and {remedy}."
    )


def why_alike(fit: Fit) -> str:
    """A clause, for a fit that has no population."""
    model = fit.model
    if fit.demos is None:
        return "the policy was given"
    is_table = model.form is not None or fit.space.network is not None
    if is_table and fit.demos.to_log().persons is None:
        return "no column was named in `person`"
    if model.people is None and (model.has_residual or model.form is not None):
        return "it was fitted with `people=None`"
    if model.people is None:
        return "`people=None` is the default with `residual=None`"
    return model.people.why_alike(fit.demos) or "no feature changes a choice"


def facts(fit: Fit) -> dict[str, str]:
    """The printed form's lines on people and on sampling weights."""
    if (demos := fit.demos) is None:
        return {}
    effects, log = fit.model.people, demos.to_log()
    who = f"{demos.n_people:,}" + " (one for each episode)" * (log.persons is None)
    if effects is not None and (population := fit.population) is not None:
        lines = {"People": f"{who}, {description(population)}"}
        if population.shape_matters and _allows_for_shape(fit):
            lines["People"] += ". They are plainly not Gaussian, which their mean allows for"
        lines["People's prior"] = _prior(population, effects, fit.model.temperature)
    elif fit.model.has_people:
        lines = {"People": f"{who}, fitted as alike: the bands allow for any likely spread"}
    else:
        lines = {"People": f"assumed alike, because {why_alike(fit)}"}
    if log.weight is not None:
        worth = counted(log.weighted_count.sum(), "choice")
        lines["Weights"] = f"sampling weights, which leave the log worth {worth} of equal weight"
    return lines


def _allows_for_shape(fit: Fit) -> bool:
    effects = fit.model.people
    return effects is not None and not effects.is_gaussian and not fit.statistics


def description(population: Population) -> str:
    """How the people differ, as in "in 2 types"."""
    parts = [f"in {counted(population.n_types, 'type')}"] * population.has_types
    if len(names := population.features[population.own_varying]):
        kind = "correlated Gaussian" if population.correlated else "Gaussian"
        parts.append(f"with a {kind} spread in {listing(names)}")
    if len(names := population.covariate_names):
        parts.append(f"by the covariates {listing(names)}")
    if population.covariates.shape[1] > len(names):
        parts.append("by where each started")
    return ", ".join(parts)


def covariate_meaning(fit: Fit) -> str:
    if fit.population is not None and fit.population.n_types > 1:
        return "what one unit adds to each type's log odds against type 1"
    return "what one unit adds to each coefficient"


def trouble(fit: Fit) -> list[str]:
    if (population := fit.population) is None or (effects := fit.model.people) is None:
        return []
    found, features = [], population.features
    if not population.converged and not fit.statistics:
        found.append(
            "The fit of how people differ did not converge, so its means and bands may be wrong. "
            'Let fewer coefficients vary, use fewer `types`, or use `method="nuts"`.'
        )
    if population.shape_matters and not _allows_for_shape(fit):
        found.append(
            "The people are plainly not Gaussian. Among so many, that can move their mean by more "
            "than its band allows. Compare a fit with `People(varying=[...], types=3)`."
        )
    if len(names := features[population.own_varying][spread_is_prior(population, effects)]):
        found.append(
            f"The data say little about the spread of {listing(names, len(names))} among people, "
            "so the prior sets its band, and bears on the mean's. More choices a person would help."
        )
    if (weak := type_is_prior(population, effects)).any():
        named = (f"{quoted(features[k])} in type {kind + 1}" for kind, k in np.argwhere(weak))
        found.append(
            f"The data say little about the coefficient of {joined(named)}, so the prior sets the "
            "band. Fewer `types` may be enough."
        )
    return found


def spread_is_prior(population: Population, effects: PersonEffects) -> np.ndarray:
    """(V,) by the width of a 90% band, since the prior's variance rests on its far tail."""
    widths = effects.widths.spreads[population.moving[population.own_varying]]
    prior = widths * np.ptp(stats.t.ppf([0.525, 0.975], SPREAD_FREEDOM))
    ends = np.quantile(np.linalg.norm(population.drawn.root, axis=2), [0.05, 0.95], axis=0)
    return (ends[1] - ends[0]) ** 2 > MOSTLY_PRIOR * prior**2


def type_is_prior(population: Population, effects: PersonEffects) -> np.ndarray:
    """(T, m) from how far each type's coefficients lie from the mean of all types."""
    count = population.n_types
    if count == 1:
        return np.zeros((1, len(population.moving)), bool)
    drawn = population.draws("type_coefficients")
    prior = effects.widths.types[population.moving] ** 2
    # A type that no choice informs keeps this much of the variance of its distance from that mean.
    kept = (drawn - drawn.mean(axis=0)).var(axis=2) / (prior * (1 - 1 / count))
    return (kept > MOSTLY_PRIOR) & (drawn.var(axis=2) > MOSTLY_PRIOR * prior)


def _prior(population: Population, effects: PersonEffects, temperature: float) -> str:
    parts = []
    if len(varying := population.moving[population.own_varying]):
        scales = span(temperature * effects.widths.spreads[varying])
        parts.append(f"spreads half t({SPREAD_FREEDOM:g}), scale {scales}")
    if population.has_types:
        sds = span(temperature * effects.widths.types)
        parts.append(f"types Normal about their mean, sd {sds}")
    return "; ".join(parts)
