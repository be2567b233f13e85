"""From a pooled fit to the population's posterior, and to what that adds to the pooled draws."""

from math import lgamma
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.engines.closed_form.people.pooled import Correction, Pooled
from bayes_irl.engines.closed_form.people.rounds import Round, fit_population
from bayes_irl.engines.closed_form.people.sampling import pooled_correction, sandwich_root
from bayes_irl.engines.closed_form.people.screen import Screen
from bayes_irl.engines.closed_form.people.search import Tick
from bayes_irl.engines.closed_form.people.shape import ShapeStep, shape_step
from bayes_irl.engines.population import Population
from bayes_irl.engines.settings import Settings
from bayes_irl.linalg.softmax import log_softmax
from bayes_irl.model.model import Model

# Of the pooled variance: keeps a direction that no draw moves in from being divided by 0.
LEAST_RATIO = 1e-12
# Of each chain, over the covariance's entries.
SWEEPS = 24


class Outcome[Kind: Pooled](NamedTuple):
    """Without a `population`, people are left out and the `pooled` fit is the first one."""

    pooled: Kind
    population: Population | None = None
    correction: Correction | None = None


def needs_people(model: Model) -> bool:
    """Whether they may differ, or have sampling weights."""
    demos = model.task.likelihood.demos
    return model.has_people or (demos is not None and demos.to_log().weight is not None)


def with_people[Kind: Pooled](
    pooled: Kind, model: Model, settings: Settings, tick: Tick
) -> Outcome[Kind]:
    effects, demos = model.people, model.task.likelihood.demos
    is_sampled, settings = settings.method == "nuts", settings.for_population
    if effects is None or demos is None or not model.has_people:
        return Outcome(pooled, None, pooled_correction(pooled, settings))
    screen = Screen(pooled, effects.widths.spreads)
    is_idle = effects.varying is None and not len(screen.varying)
    if is_idle or (effects.is_optional and not screen.matters):
        return Outcome(pooled, None, pooled_correction(pooled, settings))
    is_plain_sample = not (is_sampled or np.ptp(pooled.panel.sampling))
    if effects.is_optional and is_plain_sample and screen.is_slight:
        rng = np.random.default_rng([settings.seed, 57])
        return Outcome(pooled, None, screen.first_order(settings.n_draws, rng))

    weights, given = pooled.panel.weights, effects.covariates
    values = np.zeros((len(weights), 0)) if given is None else given.of(demos.people)
    means = weights @ values / weights.sum()
    sds = np.sqrt(weights @ (values - means) ** 2 / weights.sum())
    # A fold may leave a covariate constant.
    sds[sds == 0] = 1
    last = fit_population(screen, effects, (values - means) / sds, settings.seed, tick)

    found, layout = last.estimate.expansion, last.estimate.expansion.problem.layout
    shape, rng = shape_step(found), np.random.default_rng([settings.seed, 35])
    step = ShapeStep() if effects.is_gaussian or is_sampled else shape
    if effects.is_optional and not is_sampled:
        step = _towards_pooled(step, last, pooled.coefficients, screen.chance_alike)
    drawn = _Drawn.of(last, step, settings.n_draws, rng)
    moving, persons = last.own[layout.moving], found.persons
    loading = last.directions.coefficients[moving]
    parameters = layout.moved(found.at, drawn.steps, drawn.roots)
    shares = parameters.whole_shares(layout.covariates, weights)
    order = np.argsort(-shares.mean(axis=0), kind="stable")
    population = Population(
        people=demos.people,
        weights=weights,
        features=model.coefficients.features.names[moving],
        moving=moving,
        varying=layout.varying,
        intercept=last.pooled.coefficients[moving] - loading @ layout.prior.origin,
        loading=loading,
        correlated=found.problem.correlated and len(layout.varying) > 1,
        covariate_names=pd.Index([]) if given is None else given.names,
        covariates=layout.covariates,
        covariate_means=means,
        covariate_sds=sds,
        surface=found.problem.integrator.surface,
        centre=found.at.reordered(order),
        drawn=parameters.reordered(order),
        sites=persons.sites.take(np.s_[:, order]),
        log_likelihood=persons.log_likelihood[:, order],
        gradient=persons.gradient[:, order],
        converged=last.estimate.converged,
        shape_matters=shape.matters,
        seed=settings.seed,
        lapse=found.problem.integrator.lapse,
    )
    return Outcome(last.pooled, population, _correction(last, drawn))  # type: ignore[arg-type]


def _towards_pooled(step: ShapeStep, last: Round, pooled: np.ndarray, chance: float) -> ShapeStep:
    """With the moments of a mixture in which the `pooled` coefficients have this `chance`.

    The spreads' prior has no mass at 0. Alone, it would push the mean of alike people outwards.
    """
    found, quadratic, _ = last.estimate
    loading = last.directions.coefficients
    slopes = loading @ found.problem.layout.mean(found.at)[1]
    gap = pooled - last.pooled.coefficients - loading @ last.mean - slopes @ quadratic.step
    gain = np.linalg.solve(quadratic.information, slopes.T)
    back = gain @ np.linalg.lstsq(slopes @ gain, gap)[0]
    return step._replace(
        shift=step.shift + chance * back,
        covariance=step.covariance + chance * (1 - chance) * np.outer(back, back),
    )


class _Drawn(NamedTuple):
    """Of the covariance's `roots` (J, V, V), and given each of β, as steps from the centre."""

    roots: np.ndarray
    means: np.ndarray  # (J, β)
    covariances: np.ndarray  # (J, β, β)
    steps: np.ndarray  # (J, β)

    @classmethod
    def of(cls, last: Round, shape: ShapeStep, count: int, rng: np.random.Generator) -> "_Drawn":
        found, quadratic, _ = last.estimate
        roots = quadratic.likelihood.draw(found.problem.widths, count, SWEEPS, rng)
        means, covariances = quadratic.means(roots) + shape.shift, quadratic.covariances(roots)
        scores = np.einsum("nt,ntd->nd", found.membership, found.scores[..., : means.shape[1]])
        central = np.linalg.inv(quadratic.information)
        lacking = sandwich_root(found.problem.integrator.panel, scores, central)
        covariances += lacking @ lacking.T + shape.covariance
        # Mirrored in pairs, so that the draws' mean is the posterior's.
        half = rng.standard_normal(((count + 1) // 2, means.shape[1], 1))
        normal = np.stack([half, -half], axis=1).reshape(-1, *half.shape[1:])[:count]
        steps = means + (np.linalg.cholesky(covariances) @ normal)[..., 0]
        return cls(roots, means, covariances, steps)


def _correction(last: Round, drawn: _Drawn) -> Correction:
    """The pooled draws take the offsets as known. This adds the variance that they thus lack."""
    pooled, directions, estimate = last.pooled, last.directions, last.estimate
    layout = estimate.expansion.problem.layout
    jacobian = layout.mean(estimate.expansion.at)[1]
    slopes = pooled.centred(pooled.at(directions.logits))
    whitener = np.linalg.cholesky(pooled.information(slopes, slopes) + directions.precision).T
    onto = whitener @ jacobian
    ratios, axes = np.linalg.eigh(onto @ drawn.covariances @ onto.T)
    lacking = np.sqrt(np.maximum(ratios - 1, 0) / np.maximum(ratios, LEAST_RATIO))
    noise = axes * lacking[:, None] @ axes.mT @ ((drawn.steps - drawn.means) @ onto.T)[..., None]
    mean = drawn.means.mean(axis=0)
    moves = jacobian @ (drawn.means - mean).T + np.linalg.solve(whitener, noise[..., 0].T)

    shift = last.mean + jacobian @ mean
    exact = pooled.solve(directions.rewards @ np.column_stack([shift, 0 * shift]))
    pooled_likelihood = pooled.likelihood.log_prob(log_softmax(pooled.logits, pooled.available))
    gain = _log_evidence(last, drawn) - pooled_likelihood + np.log(np.diag(whitener)).sum()
    return Correction(
        np.vstack([np.ones(moves.shape[1]), moves]),
        np.column_stack([directions.coefficients @ shift, directions.coefficients]),
        np.column_stack([directions.rewards @ shift, directions.rewards]),
        np.column_stack([exact[:, 0] - exact[:, 1], directions.logits]),
        float(gain),
    )


def _log_evidence(last: Round, drawn: _Drawn) -> float:
    """Laplace's approximation, short of the normaliser of the mean location's prior."""
    found, quadratic, _ = last.estimate
    layout, likelihood = found.problem.layout, quadratic.likelihood
    peak = found.log_posterior + quadratic.step @ quadratic.information @ quadratic.step / 2
    volume = layout.log_prior_volume() - np.linalg.slogdet(quadratic.information)[1] / 2
    # Each order of the types is a mode of its own.
    orders = lgamma(layout.n_types + 1)
    return peak + volume + orders + likelihood.log_average(drawn.roots, found.problem.widths)
