"""From the mode to the mean.

The gradient of the log posterior averages to 0 over the posterior. Its nonlinear terms are all
within a state: the mean policy, the mean log-sum-exp, and the covariance of the policy with the
state's multiplier in the Bellman equation. A fixed set of antithetic draws from the linear model
estimates them, and the linear model is solved again until nothing moves. No draw needs a Bellman
solve. Actions that were never chosen may need more than a Gaussian: see `Unchosen`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bayes_irl.engines.closed_form.tabular.common_draws import CommonDraws
from bayes_irl.engines.closed_form.tabular.lapses import Allocation
from bayes_irl.engines.closed_form.tabular.linearised import (
    FeaturesOnly,
    Linearised,
    WithResidual,
    linearise,
)
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.scales import (
    MOST_SMALL_PAIRS,
    ScaleBias,
    ScaleScore,
    next_scales,
    score_scales,
)
from bayes_irl.engines.closed_form.tabular.second_order import SecondOrder
from bayes_irl.engines.closed_form.tabular.smoothness import SmoothPosterior
from bayes_irl.engines.closed_form.tabular.unchosen import Unchosen
from bayes_irl.engines.closed_form.tabular.unknowns import Point, Response
from bayes_irl.errors import SolveError
from bayes_irl.linalg.acceleration import Anderson
from bayes_irl.linalg.blocks import Blocks
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import log_softmax, softmax, total
from bayes_irl.linalg.solvers import System
from bayes_irl.linalg.threads import by_rows

# Sparse logs and discounts near 1 fail to converge without this cap on a step. An action whose log
# probability is under `IMPROBABLE` may go half of the way to that as well.
LARGEST_LOGIT_STEP, IMPROBABLE = 2.0, -5.0
# In nats. The mean of an improbable action's chance rests on one draw, which must not lift it more.
WIDEST_GAP = 30.0
# The most that a round may lower and raise a log scale. The other averages lag behind it.
SCALE_FALL, SCALE_RISE = 1.2, 0.7
# The gradient from the dynamics' error is wild until a round moves that error by under this share.
SETTLED = 0.1
# The scales' bias is found once a round moves the variances by under the first share of themselves,
# and found again if they have since moved by the second.
STEADY, STALE = 0.06, 0.25
# Of the states' excess, as a norm. In the scales' own sds, their bias is about a third of that.
FELT_EXCESS = 1.5


@dataclass(frozen=True)
class State:
    """The unknowns of the iteration."""

    logits: np.ndarray  # the mean log policy, normalised
    jensen_gap: np.ndarray  # the log of the mean policy, less `logits`
    excess: np.ndarray  # (S,) the mean log-sum-exp, less the log-sum-exp of the mean
    covariance: np.ndarray  # of the policy with the multiplier
    dynamics_sd: np.ndarray
    error_gradient: np.ndarray  # (S,) in the potential, which sets the dynamics' error
    log_scales: np.ndarray  # minus infinity for a scale of 0
    allocation: Allocation
    smooth: np.ndarray | None  # the sds of the smooth term's modes
    coefficients: np.ndarray  # this and the next only start the linear solve
    coordinates: np.ndarray
    scale_bias: ScaleBias | None = None

    @classmethod
    def at(cls, point: Point, linear: Linearised) -> "State":
        none = np.zeros(point.log_policy.shape)
        return cls(
            point.log_policy,
            none,
            none[:, 0],
            none,
            np.sqrt(linear.dynamics_variance),
            none[:, 0],
            log_of(linear.scales),
            Allocation.none(none.shape),
            None if linear.model.smooth is None else linear.model.smooth.sds,
            point.coefficients,
            point.coordinates,
        )


class Moments(NamedTuple):
    state: State
    linear: Linearised
    point: Point  # at the mean, ready to be solved at other scales
    dual: np.ndarray
    score: ScaleScore | None
    converged: bool


def log_of(scales: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(scales)


def match_moments(
    model: TabularModel,
    state: State,
    common: CommonDraws,
    learn_scales: bool,
    tick: Callable[[], object],
    tolerance: float = 0.03,
    rounds: int = 60,
) -> Moments:
    """Iterate until a round moves everything by less than `tolerance` standard deviations."""
    mixer, best, least, last = Anderson(), None, np.inf, np.inf
    for round_ in range(rounds):
        try:
            with np.errstate(over="raise", invalid="raise"):
                solution, distance = _advance(model, state, common, learn_scales)
        except (FloatingPointError, SolveError, np.linalg.LinAlgError):
            if best is None:
                raise
            break
        tick()
        # New averages move the coefficients only in the round after they are taken.
        if distance < tolerance and round_ > 0:
            return solution
        if best is None or distance < least:
            best, least = solution, distance
            if not distance < 5 * tolerance:
                # Later fits start from this state, and the round's own result may have run away.
                best = solution._replace(state=state, converged=False)
        if solution.state.scale_bias is not state.scale_bias:
            mixer = Anderson()  # the rounds so far led to another fixed point
        elif not distance < 1.5 * last:
            mixer.restart()
        last = distance
        state = _accelerate(model, state, solution, mixer)
        solution.linear.release()
    assert best is not None
    return best


def with_averages_held(model: TabularModel, state: State) -> Moments:
    """One solve of the linear model, for a `state` whose averages would hardly move."""
    return _solve(model, state)[0]


def _solve(model: TabularModel, state: State) -> tuple[Moments, Response, np.ndarray]:
    """The new mean, the move to it, and the part of that which is a shift of the log policy."""
    model, available = (
        model.at(None, state.smooth).moved(meant=state.allocation.meant(model, state.logits)),
        model.process.available,
    )
    policy, _ = softmax(state.logits + state.jensen_gap, available)
    linear = linearise(model, policy, np.exp(state.log_scales), state.dynamics_sd**2)
    point = Point(
        state.coefficients,
        state.coordinates,
        (state.logits - state.excess[:, None]) * available,
        model.likelihood.score(policy, model.meant) - state.covariance,
        state.error_gradient,
    )
    change, moved = linear.step(point, tolerance=1e-4)
    shift = np.zeros(policy.shape) if linear.known else moved.shift
    point = Point(
        point.coefficients + change,
        point.coordinates + moved.coordinates,
        point.log_policy + shift,
        point.score - linear.information * shift,
        point.error_gradient,
    )
    logits = log_softmax(state.logits + shift, available)
    new = replace(
        state, logits=logits, coefficients=point.coefficients, coordinates=point.coordinates
    )
    return Moments(new, linear, point, moved.dual, None, True), moved, shift


def _advance(
    model: TabularModel, state: State, common: CommonDraws, learn_scales: bool
) -> tuple[Moments, float]:
    """One round, and the distance that it moved."""
    (new, linear, point, *_), moved, shift = _solve(model, state)
    model, policy, change = linear.model, linear.policy, new.coefficients - state.coefficients
    score, distances, system = None, [0.0], cache(partial(_policy_system, linear))
    if not isinstance(linear, WithResidual) or common.noise is None:
        draws = common.coefficients.shape[1]
        deviations = Response(*(np.zeros((*part.shape, draws)) for part in moved))
    else:
        deviations = linear.perturb(common.noise)
        if learn_scales:
            score = score_scales(linear, moved.dual, deviations.dual)
            score = score._replace(bias=state.scale_bias)
            scales, distance = next_scales(model.priors, score)
            is_steady = distance < 1 or score.is_near(scales, STEADY)
            if is_steady and _needs_bias(linear, state, score):
                multiplier = multiplier_of(linear, point, system())
                order = SecondOrder(linear, system(), state.logits, state.excess, multiplier)
                bias = order.scale_bias(score, moved.dual, common.noise, deviations.shift)
                scales, distance = next_scales(model.priors, score := score._replace(bias=bias))
            new = replace(new, log_scales=log_of(scales), scale_bias=score.bias)
            # These only centre the scales' posterior, so they may be further out than the rest.
            distances.append(distance / 5)
        if linear.smooth is not None and state.smooth is not None:
            smoothness = SmoothPosterior(linear, moved.dual, state.covariance)
            new = replace(new, smooth=(sds := smoothness.sds))
            # Each change counts as a share of that mode's variance together with its noise.
            seen = np.diag(linear.smooth.information)
            gaps = (sds**2 - state.smooth**2) * seen / (1 + sds**2 * seen)
            distances.append(np.abs(gaps).max(initial=0) / 3)
    deviations = common.vary_coefficients(linear, deviations)
    if model.uncertainty is not None:
        new, distance = _follow_dynamics(model, new, moved.dual, deviations)
        distances.append(distance)
    if not linear.known:
        unchosen = Unchosen.of(linear, point, common, deviations.shift)
        new = _average_over(linear, system(), new, point, deviations, unchosen)
        # Each change counts by its effect on the score, against the score's own noise.
        effect = linear.information * (shift + new.jensen_gap - state.jensen_gap)
        effect += new.covariance - state.covariance
        if model.lapse:
            after = new.allocation.meant(model, state.logits)
            effect -= model.likelihood.score(policy, after) - model.likelihood.score(
                policy, model.meant
            )
        freedom = max(np.count_nonzero(model.visits), 1)
        distances.append(np.sqrt(np.sum(effect**2 / (1 + linear.information)) / freedom) / 2)
        distances.append(_rms(policy * (new.excess - state.excess)[:, None]) * 5)
        distances.append(_rms(policy * shift) * 5)
    whitened = np.linalg.solve(linear.coefficient_root, change)
    distances.append(np.abs(whitened).max(initial=0))
    return Moments(new, linear, point, moved.dual, score, True), float(np.max(distances))


def _policy_system(linear: Linearised) -> System:
    is_own = isinstance(linear, FeaturesOnly)
    return linear.system if is_own else linear.process.policy_system(linear.policy)


def _needs_bias(linear: Linearised, state: State, score: ScaleScore) -> bool:
    """Whether the linear model's error in the scales could show, and is not yet known here."""
    model = linear.model
    if linear.known or model.uncertainty is not None or model.counts.size <= MOST_SMALL_PAIRS:
        return False
    if score.bias is not None:
        return not score.is_near(score.bias.scales, STALE)
    return bool(np.linalg.norm(state.excess[model.visits > 0]) > FELT_EXCESS)


def _follow_dynamics(
    model: TabularModel, state: State, dual: np.ndarray, deviations: Response
) -> tuple[State, float]:
    """Update what errors in the dynamics amount to, and say how far that moved.

    Their variance grows with the potential's roughness, so the evidence for it pushes on the
    potential. Leaving that out biases the coefficients, since choices decide which moves are seen.
    """
    centre = state.coordinates[:, None]
    draws = np.hstack([centre + deviations.coordinates, centre - deviations.coordinates])
    sd = np.sqrt(model.dynamics_variance(draws))
    change = _rms(sd - state.dynamics_sd) / (_rms(sd) + 1e-9)  # a flat potential has no error
    gradient = state.error_gradient
    if gradient.any() or change < SETTLED:
        own, shared = model.dynamics_parts(sd**2)
        old_own, old_shared = model.dynamics_parts(state.dynamics_sd**2)
        slopes = model.dynamics_slopes(
            _variance_slopes(dual, deviations.dual, own - old_own),
            _variance_slopes(total(dual), total(deviations.dual), shared - old_shared),
        )
        # Going only half of the way damps its swings. The potential answers a gradient by as much
        # as the variance allows, so the old one must fade as that grows, or the two would run away.
        gradient = gradient * min(_rms(state.dynamics_sd) / (_rms(sd) + TINY), 1) ** 2
        gradient = (gradient + model.dynamics_evidence_gradient(state.coordinates, slopes)) / 2
    distance = max(change, _rms(gradient - state.error_gradient))
    return replace(state, dynamics_sd=sd, error_gradient=gradient), distance


def _variance_slopes(dual: np.ndarray, drawn: np.ndarray, growth: np.ndarray) -> np.ndarray:
    """The log evidence's slopes in variances that have grown since the `dual` was found."""
    weight = np.mean(drawn**2, axis=-1)
    # Left as it is, the dual would run away.
    shrink = 1 / (1 + weight * np.maximum(growth, 0))
    return 0.5 * ((shrink * dual) ** 2 - shrink * weight)


def multiplier_of(linear: Linearised, point: Point, system: System) -> np.ndarray:
    """(S,) the log posterior's gradient in a reward that a state's actions share, negated."""
    model, score = linear.model, point.score - linear.policy * total(point.score)[:, None]
    prior_slope = model.potential_root.T @ model.potential_misfit(point.coordinates)
    pull = model.process.gather(score) + prior_slope - point.error_gradient
    return system.solve(pull, transpose=True, tolerance=1e-4)


def _average_over(
    linear: Linearised,
    system: System,
    state: State,
    point: Point,
    deviations: Response,
    unchosen: Unchosen | None,
) -> State:
    model, process, available = linear.model, linear.process, linear.process.available
    flow = linear.information + multiplier_of(linear, point, system)[:, None] * linear.policy
    swings = system.solve(
        model.potential_precision @ deviations.coordinates
        - process.gather(Blocks(flow) @ deviations.shift),
        transpose=True,
        tolerance=1e-2,
    )
    skewed = [unchosen.skew(sign * deviations.shift) for sign in (1, -1)] if unchosen else []

    def averages(rows: slice) -> list[np.ndarray]:
        shifts = [each[rows] for each in skewed] or [shift := deviations.shift[rows], -shift]
        (up, up_excess), (down, down_excess) = (
            softmax(state.logits[rows, :, None] + each, available[rows]) for each in shifts
        )
        sums = (
            np.einsum("sad->sa", up) + np.einsum("sad->sa", down),
            np.einsum("sad,sd->sa", up - down, swings[rows]),
            np.einsum("sd->s", up_excess + down_excess),
        )
        return [each / (2 * up.shape[2]) for each in sums]

    mean_policy, covariance, excess = by_rows(averages, deviations.shift)
    covariance -= linear.policy * total(covariance)[:, None]
    if model.lapse:
        allocation = state.allocation.following(model, state.logits, deviations.shift)
        state = replace(state, allocation=allocation)
    widest_gap = np.full((process.n_states, 1), WIDEST_GAP)
    if unchosen:
        mean_policy, covariance = unchosen.matched(mean_policy, covariance, model.visits)
        widest_gap[unchosen.pairs.any(axis=1)] = np.inf  # their chances come from a grid
    jensen_gap = np.minimum(np.log(np.maximum(mean_policy, TINY)) - state.logits, widest_gap)
    return replace(state, jensen_gap=jensen_gap * available, excess=excess, covariance=covariance)


def _accelerate(model: TabularModel, state: State, solution: Moments, mixer: Anderson) -> State:
    """The state that starts the next round, with a cap on the step."""
    new, learnt = solution.state, np.isfinite(state.log_scales)
    noise = np.sqrt(1 + solution.linear.information)
    importance = np.sqrt(solution.linear.policy) * noise

    def parts(each: State) -> list[np.ndarray]:
        averages = [
            each.jensen_gap,
            each.excess,
            each.covariance,
            each.dynamics_sd,
            each.error_gradient,
        ]
        return [each.logits, *averages, each.log_scales[learnt]]

    weights = [importance, importance, 1, 1 / noise, 1, 0.3, np.sqrt(len(model.counts))]
    logits, jensen_gap, excess, covariance, dynamics_sd, error_gradient, scales = mixer.moves(
        parts(state), parts(new), weights
    )
    room = LARGEST_LOGIT_STEP + np.maximum(IMPROBABLE - state.logits - state.jensen_gap, 0) / 2
    log_scales = state.log_scales.copy()
    # Extrapolated further than twice their own step, the scales overshoot.
    reach = 2 * np.abs(new.log_scales[learnt] - state.log_scales[learnt])
    log_scales[learnt] += np.clip(
        scales, -np.minimum(reach, SCALE_FALL), np.minimum(reach, SCALE_RISE)
    )
    return replace(
        new,
        logits=log_softmax(state.logits + np.clip(logits, -room, room), model.process.available),
        jensen_gap=state.jensen_gap + np.clip(jensen_gap, -room, room),
        excess=np.maximum(state.excess + excess, 0),  # as Jensen's inequality has it
        covariance=state.covariance + covariance,
        dynamics_sd=state.dynamics_sd + dynamics_sd,
        error_gradient=state.error_gradient + error_gradient,
        log_scales=log_scales,
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
