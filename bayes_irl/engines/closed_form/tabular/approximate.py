"""The closed-form engine: Gaussians at a few values of the residual scales, mixed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual, linearise
from bayes_irl.engines.closed_form.tabular.mixture import Component, Mixture
from bayes_irl.engines.closed_form.tabular.mode import Mode, evaluate, find_mode, point_of
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.moments import Moments, State, log_of, match_moments
from bayes_irl.engines.closed_form.tabular.points import Point
from bayes_irl.engines.closed_form.tabular.probes import Probes
from bayes_irl.engines.closed_form.tabular.profile import Shape, find_shape
from bayes_irl.engines.closed_form.tabular.propagation import Sites
from bayes_irl.engines.closed_form.tabular.scales import (
    MOST_SMALL_PAIRS,
    fixed_posterior,
    scale_posterior,
)
from bayes_irl.engines.closed_form.tabular.unchosen import wide_open
from bayes_irl.errors import InputError
from bayes_irl.linalg.softmax import softmax
from bayes_irl.model.categories import Strengths, learn_spreads

FIRST_SCALE = 0.3


def fit_closed_form(
    model: TabularModel, draws: int, seed: int, tick: Callable[[], object] = lambda: None
) -> Mixture:
    """The posterior of `model`. `tick` is called after each round, to show progress."""
    probes = Probes.draw(model, seed)
    learn = bool(model.priors.learnt.any())
    linear = _first_linear(model)
    peak: Mode | None = None
    if model.known_log_policy is None:
        start = evaluate(linear, model.priors.coefficients.mean, np.zeros(model.counts.shape))
        rough = learn or model.uncertainty is not None
        peak = find_mode(linear, start, tolerance=_tolerance(model, rough))
        variance = model.dynamics_variance(peak.best.solution.coordinates[:, None])
        if wide_open(model, variance).any():
            # The first guess at the dynamics' error was far too small to start from.
            linear = linearise(model, peak.linear.policy, linear.scales, variance)
            start = evaluate(linear, peak.best.coefficients, np.zeros(variance.shape))
            peak = find_mode(linear, start, tolerance=_tolerance(model, rough))
        state = State.at(point_of(model, peak.best), linear)
    else:
        nothing = np.zeros(model.counts.shape)
        mean = model.priors.coefficients.mean
        state = State.at(Point(mean, nothing[:, 0], model.known_log_policy, nothing), linear)
    tick()

    density, sites = None, None
    if (categories := model.priors.categories) is not None:
        near = linear if peak is None else peak.linear
        sites = Sites.if_needed(near)
        density, state = _learn_spreads(near, state, probes, sites, tick)
        model = model.at(categories.quantile(density, 0))
        linear = linearise(model, linear.policy, linear.scales, linear.dynamics_variance)
        if peak is not None:
            best = peak.best
            start = evaluate(linear, best.coefficients, best.pull, best.solution.coordinates)
            peak = find_mode(linear, start, tolerance=_tolerance(model, rough))

    # First the scales and the dynamics' error, with the coefficients held at their centre.
    central: Moments | None = None
    if learn or model.uncertainty is not None:
        central = match_moments(model, state, probes, learn_scales=learn, tick=tick)
        state, linear = central.state, central.linear
        if peak is not None:
            start = evaluate(linear, state.coefficients, central.pull, state.coordinates)
            peak = find_mode(linear, start, tolerance=_tolerance(model, False))
    scales = fixed_posterior(linear.scales)
    if central is not None and central.score is not None:
        assert isinstance(linear, WithResidual)
        scales = scale_posterior(linear, central.point, central.score)

    shape = Shape.gaussian(model.n_features)
    if peak is not None:
        shape = find_shape(peak)
        probes = probes._replace(projector=shape.projector)
    nodes, weights = scales.nodes(3 if model.counts.size <= MOST_SMALL_PAIRS else 2)
    spreads, shares = _spread_nodes(linear if peak is None else peak.linear, state, density)
    weights = np.kron(weights, shares)
    starts = (replace(state, log_scales=log_of(node)) for node in nodes.reshape(-1, 2))
    solutions = [
        sites.solve(model.at(each), probes)
        if sites
        else match_moments(
            model.at(each), start, probes, learn_scales=False, tick=tick, tolerance=0.05, rounds=30
        )
        for start in starts
        for each in spreads
    ]
    if model.known_log_policy is not None and model.features_only:
        _check_reproduced(solutions[0])

    components = tuple(_component(solution, peak) for solution in solutions)
    mean = weights.ravel() @ np.array([each.coefficients for each in components])
    roots = np.array([each.coefficient_root for each in components])
    covariance = np.tensordot(weights.ravel(), roots @ roots.mT, 1)
    if sites:
        shape = shape.skew_only(covariance)
    elif learn and not shape.open_ends.any():
        shape = shape.widened(covariance)
    mode = mean if peak is None else peak.best.coefficients
    typical = solutions[int(np.argmax(weights))] if peak is None else peak
    converged = all(each is None or each.converged for each in (peak, central, *solutions))
    information = typical.linear.coefficient_information
    return Mixture(
        model,
        components,
        weights,
        scales,
        shape,
        mode,
        information,
        converged,
        draws,
        seed,
        density,
        consistent=True,
    )


def _learn_spreads(
    linear: Linearised,
    state: State,
    probes: Probes,
    sites: Sites | None,
    tick: Callable[[], object],
) -> tuple[np.ndarray, State]:
    """The posterior of the categories' log spreads, and the fit that is nearest to its median."""
    model = linear.model
    categories, learn = model.priors.categories, bool(model.priors.learnt.any())
    assert categories is not None
    states = {tuple(categories.spreads): state}

    def nearest(spreads: np.ndarray) -> State:
        return states[min(states, key=lambda each: np.abs(np.log(each / spreads)).sum())]

    # Other coefficients only follow the categories', since one of them may be far from Gaussian.
    root, members = linear.coefficient_root, categories.variable >= 0
    varied = probes._replace(
        projector=root @ np.linalg.pinv(root[members]) @ np.eye(len(root))[members]
    )

    def fit(spreads: np.ndarray) -> list[Strengths]:
        tick()
        found = (
            sites.solve(model.at(spreads), probes)
            if sites
            else match_moments(
                model.at(spreads), nearest(spreads), varied, learn_scales=learn, tick=tick
            )
        )
        states[tuple(spreads)] = found.state
        return _strengths(found.linear, found.state)

    density = learn_spreads(categories, fit)
    return density, nearest(categories.quantile(density, 0))


def _spread_nodes(
    linear: Linearised, state: State, density: np.ndarray | None
) -> tuple[list[np.ndarray | None], np.ndarray]:
    """Gauss-Hermite nodes and weights for the categories' spreads.

    A band depends mostly on its own variable's spread, so all of them move together.
    """
    categories = linear.model.priors.categories
    if categories is None or density is None:
        return [None], np.ones(1)
    strengths = _strengths(linear, state)
    ends = (categories.quantile(density, score) for score in (-2, 2))
    if not any(any(map(Strengths.moves, strengths, spreads)) for spreads in ends):
        return [None], np.ones(1)
    scores, weights = np.polynomial.hermite_e.hermegauss(5 if linear.model.features_only else 3)
    return [categories.quantile(density, score) for score in scores], weights / weights.sum()


def _strengths(linear: Linearised, state: State) -> list[Strengths]:
    priors = linear.model.priors
    assert priors.categories is not None
    return Strengths.each(
        priors.categories, priors.coefficients.root, state.coefficients, linear.coefficient_root
    )


def _first_linear(model: TabularModel) -> Linearised:
    scales = np.array(
        [
            np.clip(FIRST_SCALE, *prior.quantile(np.array([0.05, 0.95])))
            for prior in model.priors.scales
        ]
    )
    known, available = model.known_log_policy, model.process.available
    policy, _ = softmax(np.zeros(available.shape) if known is None else known, available)
    dynamics_variance = np.zeros(available.shape)
    if model.uncertainty is not None:
        dynamics_variance = FIRST_SCALE**2 * available / (model.uncertainty.totals + 1)
    return linearise(model, policy, scales, dynamics_variance)


def _tolerance(model: TabularModel, rough: bool) -> float:
    """A rough mode only starts the search for the mean. A final one is reported."""
    if model.features_only:
        return 1e-9
    return max(0.01 * model.process.n_states, 0.1) if rough else 1e-3


def _component(solution: Moments, peak: Mode | None) -> Component:
    linear, point, pull = solution.linear, solution.point, solution.pull
    if not solution.converged and peak is not None:
        # The mode is biased, but unlike a failed iteration it cannot be far out.
        model, best = linear.model, peak.best
        linear = linearise(model, peak.linear.policy, linear.scales, peak.linear.dynamics_variance)
        start = evaluate(linear, best.coefficients, best.pull, best.solution.coordinates)
        best, linear, _ = find_mode(linear, start, tolerance=0.01, rounds=30)
        point, pull = point_of(model, best), best.pull
    residual, categories = linear.residual(pull, reported=True), linear.model.priors.categories
    return Component(
        linear.scales,
        linear.policy,
        linear.dynamics_variance,
        point.coefficients,
        linear.coefficient_root,
        point.coordinates,
        point.log_policy,
        point.score,
        point.push + np.zeros(len(point.coordinates)),
        linear.model.explained(point.coefficients) + residual,
        None if categories is None else categories.spreads,
    )


def _check_reproduced(solution: Moments) -> None:
    miss = np.abs(solution.linear.offset(solution.point)).max()
    if miss > 1e-5:
        raise InputError(
            f"With `residual=None` the features must reproduce the policy exactly, but they miss "
            f"its logarithm by up to {miss:.2g}. Keep the default residual, or add features."
        )
