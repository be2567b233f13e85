"""From the mode to the mean.

The gradient of the log posterior averages to 0 over the posterior. Its nonlinear terms are all
within a state: the mean policy, the mean log-sum-exp, and the covariance of the policy with the
state's multiplier in the Bellman equation. A fixed set of antithetic draws from the linear model
estimates them, and the linear model is solved again until nothing moves. No draw needs a Bellman
solve. Actions that were never chosen may need more than a Gaussian: see `Unchosen`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_irl.engines.closed_form.tabular.linearised import (
    FeaturesOnly,
    Linearised,
    WithResidual,
    linearise,
)
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.points import Point, Response
from bayes_irl.engines.closed_form.tabular.probes import Probes
from bayes_irl.engines.closed_form.tabular.scales import ScaleScore, next_scales, score_scales
from bayes_irl.engines.closed_form.tabular.unchosen import Unchosen
from bayes_irl.errors import SolveError
from bayes_irl.linalg.acceleration import Anderson
from bayes_irl.linalg.softmax import log_softmax, softmax, total

LARGEST_LOGIT_STEP = 2.0


@dataclass(frozen=True)
class State:
    """The unknowns of the iteration."""

    logits: np.ndarray  # the mean log policy, normalised
    tilt: np.ndarray  # the log of the mean policy, less `logits`
    excess: np.ndarray  # (S,) the mean log-sum-exp, less the log-sum-exp of the mean
    covariance: np.ndarray  # of the policy with the multiplier
    dynamics_sd: np.ndarray
    push: np.ndarray  # (S,) on the potential, which sets how much errors in the dynamics matter
    log_scales: np.ndarray  # minus infinity for a scale of 0
    coefficients: np.ndarray  # this and the next only start the linear solve
    coordinates: np.ndarray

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
            point.coefficients,
            point.coordinates,
        )


class Moments(NamedTuple):
    state: State
    linear: Linearised
    point: Point  # at the mean, ready to be solved at other scales
    pull: np.ndarray
    score: ScaleScore | None
    converged: bool


def log_of(scales: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(scales)


def match_moments(
    model: TabularModel,
    state: State,
    probes: Probes,
    *,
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
                solution, distance = _advance(model, state, probes, learn_scales)
        except (FloatingPointError, SolveError, np.linalg.LinAlgError):
            if best is None:
                raise
            break
        tick()
        # New averages move the coefficients only in the round after they are taken.
        if distance < tolerance and round_ > 0:
            return solution
        if best is None or distance < least:
            best, least = solution._replace(converged=distance < 5 * tolerance), distance
        if not distance < 1.5 * last:
            mixer.restart()
        last = distance
        state = _accelerate(model, state, solution, mixer)
    assert best is not None
    return best


def _advance(
    model: TabularModel, state: State, probes: Probes, learn_scales: bool
) -> tuple[Moments, float]:
    """One round, and the distance that it moved."""
    available = model.process.available
    policy, _ = softmax(state.logits + state.tilt, available)
    linear = linearise(model, policy, np.exp(state.log_scales), state.dynamics_sd**2)
    point = Point(
        state.coefficients,
        state.coordinates,
        (state.logits - state.excess[:, None]) * available,
        model.counts - model.visits[:, None] * policy - state.covariance,
        state.push,
    )
    change, moved = linear.step(point, tolerance=1e-4)
    shift = np.zeros(policy.shape) if linear.known else moved.shift
    point = Point(
        point.coefficients + change,
        point.coordinates + moved.coordinates,
        point.log_policy + shift,
        point.score - linear.information * shift,
        point.push,
    )
    logits = log_softmax(state.logits + shift, available)
    new = replace(
        state, logits=logits, coefficients=point.coefficients, coordinates=point.coordinates
    )

    draws = probes.coefficients.shape[1]
    deviations = Response(*(np.zeros((*part.shape, draws)) for part in moved))
    score, distances = None, [0.0]
    if isinstance(linear, WithResidual) and probes.noise is not None:
        deviations, _ = linear.perturb(probes.noise)
        if learn_scales:
            score = score_scales(linear, moved.pull, deviations.pull)
            scales, distance = next_scales(model.priors, score)
            new = replace(new, log_scales=log_of(scales))
            # These only centre the scales' posterior, so they may be further out than the rest.
            distances.append(distance / 5)
    deviations = probes.vary_coefficients(linear, deviations)
    if model.uncertainty is not None:
        new, distance = _follow_dynamics(model, new, moved.pull, deviations)
        distances.append(distance)
    if not linear.known:
        unchosen = Unchosen.of(linear, point, probes, deviations.shift)
        new = _average_over(linear, new, point, deviations, unchosen)
        # Each change counts by its effect on the score, against the score's own noise.
        effect = linear.information * (shift + new.tilt - state.tilt)
        effect += new.covariance - state.covariance
        freedom = max(np.count_nonzero(model.visits), 1)
        distances.append(np.sqrt(np.sum(effect**2 / (1 + linear.information)) / freedom) / 2)
        distances.append(_rms(policy * (new.excess - state.excess)[:, None]) * 5)
        distances.append(_rms(policy * shift) * 5)
    whitened = np.linalg.solve(linear.coefficient_root, change)
    distances.append(np.abs(whitened).max(initial=0))
    return Moments(new, linear, point, moved.pull, score, True), float(np.max(distances))


def _follow_dynamics(
    model: TabularModel, state: State, pull: np.ndarray, deviations: Response
) -> tuple[State, float]:
    """Update what errors in the dynamics amount to, and say how far that moved.

    Their variance grows with the potential's roughness, so the evidence for it pushes on the
    potential. Leaving that out biases the coefficients, since choices decide which moves are seen.
    """
    centre = state.coordinates[:, None]
    draws = np.hstack([centre + deviations.coordinates, centre - deviations.coordinates])
    sd = np.sqrt(model.dynamics_variance(draws))
    change = _rms(sd - state.dynamics_sd) / (_rms(sd) + 1e-9)
    push = state.push
    # The push is wild until the variances have roughly settled.
    if push.any() or change < 0.1:
        # The pull was found under the old variances. Where they have grown, it would run away.
        weight = np.mean(deviations.pull**2, axis=2)
        shrink = 1 / (1 + weight * np.maximum(sd**2 - state.dynamics_sd**2, 0))
        slopes = 0.5 * ((shrink * pull) ** 2 - shrink * weight)
        push = (push + model.dynamics_push(state.coordinates, slopes)) / 2
    return replace(state, dynamics_sd=sd, push=push), max(change, _rms(push - state.push))


def _average_over(
    linear: Linearised, state: State, point: Point, deviations: Response, unchosen: Unchosen | None
) -> State:
    model, process, available = linear.model, linear.process, linear.process.available
    (up, up_excess), (down, down_excess) = (
        softmax(state.logits[..., None] + (unchosen.skew(shift) if unchosen else shift), available)
        for shift in (deviations.shift, -deviations.shift)
    )
    draws = up.shape[2]
    mean_policy = np.einsum("sad->sa", up + down) / (2 * draws)
    swing = up - down
    swing *= 0.5

    # The multiplier is the log posterior's gradient in a reward that the state's actions share.
    system = (
        linear.system if isinstance(linear, FeaturesOnly) else process.policy_system(linear.policy)
    )
    prior_pull = model.potential_root.T @ model.potential_misfit(point.coordinates) - point.push
    multiplier = system.solve(
        process.gather(point.score) + prior_pull, transpose=True, tolerance=1e-4
    )
    flow = (model.visits + multiplier)[:, None] * linear.policy
    swings = system.solve(
        model.potential_precision @ deviations.coordinates
        - process.gather(flow[..., None] * deviations.shift),
        transpose=True,
        tolerance=1e-2,
    )
    covariance = np.einsum("sad,sd->sa", swing, swings) / draws
    covariance -= linear.policy * total(covariance)[:, None]
    most_tilt = np.full((process.n_states, 1), 30.0)
    if unchosen:
        mean_policy, covariance = unchosen.matched(mean_policy, covariance, model.visits)
        most_tilt[unchosen.pairs.any(axis=1)] = np.inf
    tilt = np.clip(np.log(np.maximum(mean_policy, 1e-300)) - state.logits, -30, most_tilt)
    excess = (up_excess + down_excess).mean(axis=1) / 2
    return replace(state, tilt=tilt * available, excess=excess, covariance=covariance)


def _accelerate(model: TabularModel, state: State, solution: Moments, mixer: Anderson) -> State:
    """The state that starts the next round, with a cap on the step."""
    new, learnt = solution.state, np.isfinite(state.log_scales)
    noise = np.sqrt(1 + solution.linear.information)
    importance = np.sqrt(solution.linear.policy) * noise

    def parts(each: State) -> list[np.ndarray]:
        averages = [each.tilt, each.excess, each.covariance, each.dynamics_sd, each.push]
        return [each.logits, *averages, each.log_scales[learnt]]

    weights = [importance, importance, 1, 1 / noise, 1, 0.3, np.sqrt(len(model.counts))]
    logits, tilt, excess, covariance, dynamics_sd, push, scales = mixer.moves(
        parts(state), parts(new), weights
    )
    # Improbable actions may move freely, as long as they stay improbable.
    room = LARGEST_LOGIT_STEP - np.minimum(state.logits + state.tilt + 5, 0) / 2
    log_scales = state.log_scales.copy()
    reach = 2 * np.abs(new.log_scales[learnt] - state.log_scales[learnt])
    log_scales[learnt] += np.clip(scales, -np.minimum(reach, 1.2), np.minimum(reach, 0.7))
    return replace(
        new,
        logits=log_softmax(state.logits + np.clip(logits, -room, room), model.process.available),
        tilt=state.tilt + np.clip(tilt, -room, room),
        excess=np.maximum(state.excess + excess, 0),
        covariance=state.covariance + covariance,
        dynamics_sd=np.maximum(state.dynamics_sd + dynamics_sd, new.dynamics_sd / 2),
        push=state.push + push,
        log_scales=log_scales,
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
