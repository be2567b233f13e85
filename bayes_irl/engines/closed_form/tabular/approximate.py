"""The closed-form engine: Gaussians at a few values of the residual scales, mixed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from bayes_irl.engines.closed_form.spreads import Strengths, learn_spreads
from bayes_irl.engines.closed_form.tabular.common_draws import CommonDraws
from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual, linearise
from bayes_irl.engines.closed_form.tabular.mixture import Component, Mixture
from bayes_irl.engines.closed_form.tabular.mode import (
    Mode,
    evaluate,
    find_mode,
    finite_start,
    point_of,
)
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.moments import (
    Moments,
    State,
    log_of,
    match_moments,
    with_averages_held,
)
from bayes_irl.engines.closed_form.tabular.profile import Shape, find_shape
from bayes_irl.engines.closed_form.tabular.propagation import Sites
from bayes_irl.engines.closed_form.tabular.scales import (
    MOST_SMALL_PAIRS,
    SLIGHT_LAPSE,
    ScalePosterior,
    fixed_posterior,
    scale_posterior,
)
from bayes_irl.engines.closed_form.tabular.unchosen import wide_open
from bayes_irl.engines.closed_form.tabular.unknowns import Point
from bayes_irl.engines.closed_form.tabular.widening import Node, Widening, needs_widening
from bayes_irl.errors import InputError
from bayes_irl.linalg.softmax import softmax

# In temperatures: where the search starts, unless a scale is fixed or its prior lies elsewhere.
FIRST_SCALE = 0.3
# In sds: an error at the scales' nodes that cancels in the mean, and adds nothing to a band.
UNMOVED = 0.3

type Tick = Callable[[], object]


class CentralFit(NamedTuple):
    """The fit at one central value of every scale, which each stage hands to the next."""

    linear: Linearised
    state: State
    mode: Mode | None  # a known policy has none to find

    @property
    def at_mode(self) -> Linearised:
        return self.linear if self.mode is None else self.mode.linear


class Stages(NamedTuple):
    """Each is worked out when first called. Mixing over a learnt chance is most of a fit's work."""

    at_medians: Callable[[], Mixture]  # of the lapse and the discount
    whole: Callable[[], Mixture]


def fit_closed_form(
    model: TabularModel, draws: int, seed: int, tick: Tick = lambda: None
) -> Mixture:
    return fit_in_stages(model, draws, seed, tick).whole()


def fit_in_stages(model: TabularModel, draws: int, seed: int, tick: Tick) -> Stages:
    """The steps of `docs/method.md`. `tick` is called after each round, to show progress."""
    common, learn = CommonDraws.draw(model, seed), bool(model.priors.learnt.any())
    centre = first_mode(model.prepared())
    tick()

    density, sites = None, None
    if model.priors.spreads is not None:
        sites = Sites.if_needed(centre.at_mode)
        centre, density = _learn_spreads(centre, common, sites, tick)
        model = centre.linear.model
    found, widening = None, None
    if learn or model.uncertainty is not None or needs_widening(model):
        centre.at_mode.release()
        found = match_moments(model, centre.state, common, learn_scales=learn, tick=tick)
    if found is not None and needs_widening(model):
        widening = Widening(found, common, seed, tick)
        found, common, model = widening.found, widening.common, widening.found.linear.model
    scales, converged = fixed_posterior(centre.linear.scales), True
    if found is not None:
        (centre, scales), converged = _settled(found, centre.mode), found.converged
    central_shape = Shape.gaussian(model.n_features)
    if centre.mode is not None:
        central_shape, converged = find_shape(centre.mode), converged and centre.mode.converged
        common = common._replace(projector=central_shape.projector)
    centre.at_mode.release()

    def mean_at(node: np.ndarray, spreads: np.ndarray | None, outer: Node) -> Moments:
        if sites:
            return sites.solve(model.at(spreads), common)
        start = replace(outer.state, log_scales=log_of(node * stretch(outer)))
        there = outer.model.at(spreads)
        if spreads is None and may_hold and _averages_hold(centre, node):
            return with_averages_held(there, start)
        return match_moments(there, start, common, False, tick, tolerance=0.05, rounds=30)

    def stretch(outer: Node) -> np.ndarray | float:
        if not has_chances:
            return 1.0
        logs = [np.where(model.priors.learnt, x.state.log_scales, 0) for x in (outer, centre)]
        return np.exp(logs[0] - logs[1])

    has_chances = widening is not None and widening.has_chances
    is_small = model.counts.size <= MOST_SMALL_PAIRS and not has_chances
    may_hold = widening.has_slight_lapses if widening and has_chances else not is_small

    # The fit at the medians of the chances is also a part of the whole.
    parts: dict[tuple, tuple] = {}

    def fitted(place: tuple[np.ndarray, np.ndarray | None, Node]) -> tuple:
        """Of the linear model's arrays only the smallest are kept."""
        node, spreads, outer = place
        key = *node, *(() if spreads is None else spreads), outer.model.lapse, outer.model.discount
        if key not in parts:
            mean = mean_at(*place)
            if model.known_log_policy is not None and model.features_only:
                _check_reproduced(mean)
            component = _component(mean, centre.mode)._replace(stretch=stretch(outer))
            parts[key] = component, mean.converged, mean.linear.coefficient_information
        return parts[key]

    @cache
    def mixed(at_medians: bool) -> Mixture:
        outers = (
            [Node(model, centre.state, 1.0)] if at_medians or not widening else widening.nodes()
        )
        nodes, weights = scales.nodes(3 if is_small else 2)
        spreads, shares = _spread_nodes(centre.at_mode, centre.state, density)
        weights = np.kron(weights, np.kron(shares, [each.weight for each in outers]))
        places = list(product(nodes.reshape(-1, 2), spreads, outers))

        components, are_converged, informations = zip(*map(fitted, places), strict=True)
        roots = np.array([each.coefficient_root for each in components])
        covariance = np.tensordot(weights.ravel(), roots @ roots.mT, 1)
        shape = central_shape
        if sites:
            shape = shape.skew_only(covariance)
        elif learn and not shape.open_ends.any():
            shape = shape.widened(covariance)
        mode = weights.ravel() @ np.array([each.coefficients for each in components])
        information = informations[int(np.argmax(weights))]
        if centre.mode is not None:
            mode = centre.mode.best.coefficients
            information = centre.mode.linear.coefficient_information
        return Mixture(
            model,
            components,
            weights,
            scales,
            shape,
            mode,
            information,
            converged and all(are_converged),
            draws,
            seed,
            density,
            tables={} if widening is None else widening.tables,
            log_factor=0.0 if widening is None else widening.log_factor,
            tilt=0.0 if widening is None else widening.tilt,
            is_plainly_smooth=widening is not None and widening.is_plainly_smooth,
        )

    return Stages(partial(mixed, has_chances), partial(mixed, False))


def _averages_hold(centre: CentralFit, scales: np.ndarray) -> bool:
    """Whether the move from the mode to the mean is as good as the same at other `scales`."""
    linear, state, mode = centre
    model, learnt = linear.model, linear.model.priors.learnt
    if (
        mode is None
        or model.uncertainty is not None
        or model.lapse >= SLIGHT_LAPSE
        or not learnt.any()
    ):
        return False
    # That move grows at most as the variances do.
    growth = np.abs((scales[learnt] / linear.scales[learnt]) ** 2 - 1).max(initial=0)
    gap = (state.coefficients - mode.best.coefficients) / np.linalg.norm(
        linear.coefficient_root, axis=1
    )
    return growth * max(np.abs(gap).max(initial=0), np.sqrt(state.excess.mean())) < UNMOVED


def first_mode(model: TabularModel) -> CentralFit:
    """At a first guess at the scales."""
    linear, nothing = _first_linear(model), np.zeros(model.counts.shape)
    mean = model.priors.coefficients.mean
    if model.known_log_policy is not None:
        point = Point(mean, nothing[:, 0], model.known_log_policy, nothing)
        return CentralFit(linear, State.at(point, linear), None)
    mode = _mode_from(linear, *finite_start(linear, mean))
    variance = model.dynamics_variance(mode.best.solution.coordinates[:, None])
    if wide_open(model, variance).any():
        # The first guess at the dynamics' error was far too small to start from.
        linear = linearise(model, mode.linear.policy, linear.scales, variance)
        mode = _mode_from(linear, *finite_start(linear, mode.best.coefficients))
    return CentralFit(linear, State.at(point_of(model, mode.best), linear), mode)


def _learn_spreads(
    centre: CentralFit, common: CommonDraws, sites: Sites | None, tick: Tick
) -> tuple[CentralFit, np.ndarray]:
    """The fit at the median of the column terms' scales, and the posterior of their logarithms."""
    linear, model = centre.linear, centre.linear.model
    learnt, learn = model.priors.spreads, bool(model.priors.learnt.any())
    assert learnt is not None
    states = {tuple(learnt.values): centre.state}

    def nearest(spreads: np.ndarray) -> State:
        return states[min(states, key=lambda each: np.abs(np.log(each / spreads)).sum())]

    # Other coefficients only follow the scaled ones, since one of them may be far from Gaussian.
    root, members = centre.at_mode.coefficient_root, learnt.group >= 0
    projector = root @ np.linalg.pinv(root[members]) @ np.eye(len(root))[members]
    varied = common._replace(projector=projector)

    def fit(spreads: np.ndarray) -> list[Strengths]:
        tick()
        there = model.at(spreads)
        if sites:
            found = sites.solve(there, common)
        else:
            found = match_moments(there, nearest(spreads), varied, learn_scales=learn, tick=tick)
        states[tuple(spreads)] = found.state
        return _strengths(found.linear, found.state)

    density = learn_spreads(learnt, fit)
    median, mode = learnt.quantile(density, 0), centre.mode
    linear = linearise(model.at(median), linear.policy, linear.scales, linear.dynamics_variance)
    if mode is not None:
        best = mode.best
        mode = _mode_from(linear, best.coefficients, best.dual, best.solution.coordinates)
    return CentralFit(linear, nearest(median), mode), density


def _settled(found: Moments, mode: Mode | None) -> tuple[CentralFit, ScalePosterior]:
    """With the mode at the same scales, and the posterior of the noise terms' scales."""
    state, linear, point, dual, score, _ = found
    scales = fixed_posterior(linear.scales)
    if score is not None:
        scales = scale_posterior(cast(WithResidual, linear), point, score)
    linear.release()
    if mode is not None:
        mode = _mode_from(linear, state.coefficients, dual, state.coordinates, is_final=True)
    return CentralFit(linear, state, mode), scales


def _mode_from(
    linear: Linearised,
    coefficients: np.ndarray,
    dual: np.ndarray,
    coordinates: np.ndarray | None = None,
    is_final: bool = False,
) -> Mode:
    """A mode that only starts the search for the mean can be rough. A final one is reported."""
    model = linear.model
    # What a step promises adds up over the states, and little of it is in the coefficients.
    tolerance = 1e-9 if model.features_only else max(1e-3, 2e-6 * model.process.n_states)
    if not is_final and (model.priors.learnt.any() or model.uncertainty is not None):
        tolerance = max(0.01 * model.process.n_states, 0.1)
    return find_mode(linear, evaluate(linear, coefficients, dual, coordinates), tolerance=tolerance)


def _spread_nodes(
    linear: Linearised, state: State, density: np.ndarray | None
) -> tuple[list[np.ndarray | None], np.ndarray]:
    """Gauss-Hermite nodes and weights for the column terms' scales.

    A band depends mostly on its own group's scale, so all of them move together.
    """
    learnt = linear.model.priors.spreads
    if learnt is None or density is None:
        return [None], np.ones(1)
    strengths = _strengths(linear, state)
    ends = (learnt.quantile(density, score) for score in (-2, 2))
    if not any(any(map(Strengths.moves, strengths, spreads)) for spreads in ends):
        return [None], np.ones(1)
    scores, weights = np.polynomial.hermite_e.hermegauss(5 if linear.model.features_only else 3)
    return [learnt.quantile(density, score) for score in scores], weights / weights.sum()


def _strengths(linear: Linearised, state: State) -> list[Strengths]:
    priors = linear.model.priors
    assert priors.spreads is not None
    return Strengths.each(
        priors.spreads, priors.coefficients.root, state.coefficients, linear.coefficient_root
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


def _component(solution: Moments, peak: Mode | None) -> Component:
    linear, point, dual = solution.linear, solution.point, solution.dual
    if not solution.converged and peak is not None:
        # The mode is biased, but unlike a failed iteration it cannot be far out.
        model, best = linear.model, peak.best
        linear = linearise(model, peak.linear.policy, linear.scales, peak.linear.dynamics_variance)
        start = evaluate(linear, best.coefficients, best.dual, best.solution.coordinates)
        best, linear, _ = find_mode(linear, start, tolerance=0.01, rounds=30)
        point, dual = point_of(model, best), best.dual
    residual, learnt = linear.residual(dual, reported=True), linear.model.priors.spreads
    return Component(
        linear.scales,
        linear.policy,
        linear.dynamics_variance,
        point.coefficients,
        linear.coefficient_root,
        point.coordinates,
        point.log_policy,
        point.score,
        point.error_gradient + np.zeros(len(point.coordinates)),
        linear.model.known_reward(point.coefficients) + residual,
        None if learnt is None else learnt.values,
        None if linear.model.smooth is None else linear.model.smooth.sds,
        linear.model.lapse,
        linear.model.meant,
        linear.model.discount,
    )


def _check_reproduced(solution: Moments) -> None:
    miss = np.abs(solution.linear.offset(solution.point)).max()
    if miss > 1e-5:
        raise InputError(
            f"With `residual=None` the features must reproduce the policy exactly, but they miss "
            f"its logarithm by up to {miss:.2g}. Keep the default residual, or add features."
        )
