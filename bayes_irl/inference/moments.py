"""From the mode to the mean.

The gradient of the log posterior averages to 0 over the posterior. Its nonlinear terms are all
within a state: the mean policy, the mean log-sum-exp, and the covariance of the policy with the
state's multiplier in the Bellman equation. A fixed set of antithetic draws from the linear model
estimates them, and the linear model is solved again until nothing moves. No draw needs a Bellman
solve.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_irl.inference.linearised import (
    FeaturesOnly,
    Linearised,
    Noise,
    Point,
    Response,
    WithResidual,
    linearise,
)
from bayes_irl.inference.model import Model
from bayes_irl.inference.scales import ScaleScore, next_scales, score_scales
from bayes_irl.numerics.softmax import log_softmax, softmax, total

MEMORY = 5
LARGEST_LOGIT_STEP = 2.0


@dataclass(frozen=True)
class State:
    """The unknowns of the iteration."""

    logits: np.ndarray  # the mean log policy, normalised
    tilt: np.ndarray  # the log of the mean policy, less `logits`
    excess: np.ndarray  # (S,) the mean log-sum-exp, less the log-sum-exp of the mean
    covariance: np.ndarray  # of the policy with the multiplier
    dynamics_sd: np.ndarray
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
            log_of(linear.scales),
            point.coefficients,
            point.coordinates,
        )


class Probes(NamedTuple):
    """The fixed draws. `coefficients` (K, draws) is 0 where they are to be held at their mean."""

    noise: Noise | None
    coefficients: np.ndarray
    projector: np.ndarray  # (K, K) onto the directions that are close enough to Gaussian


class Solution(NamedTuple):
    state: State
    linear: Linearised
    point: Point  # at the mean, ready to be solved at other scales
    pull: np.ndarray
    score: ScaleScore | None
    converged: bool


def log_of(scales: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(scales)


def draw_probes(model: Model, rng: np.random.Generator) -> Probes:
    """Many for a small problem. In a large one the errors of separate states average out."""
    size = model.n_features
    draws = int(np.clip(100_000 // model.counts.size, 16 if model.features_only else 24, 256))
    noise = None if model.features_only else Noise.draw(model, draws, rng)
    # Orthogonal rows give the coefficients their exact covariance, where there is room for that.
    normal = rng.standard_normal((max(draws, size), min(draws, size)))
    orthogonal = np.linalg.qr(normal)[0] * np.sqrt(max(draws, size))
    return Probes(noise, orthogonal.T if size <= draws else orthogonal, np.zeros((size, size)))


def match_moments(
    model: Model,
    state: State,
    probes: Probes,
    *,
    learn_scales: bool,
    tick: Callable[[], object],
    tolerance: float = 0.03,
    rounds: int = 60,
) -> Solution:
    """Iterate until a round moves everything by less than `tolerance` standard deviations."""
    history: list[tuple[np.ndarray, np.ndarray]] = []
    best: tuple[float, Solution] | None = None
    last, relaxation = np.inf, 1.0
    for round_ in range(rounds):
        solution, distance = _advance(model, state, probes, learn_scales)
        tick()
        # New averages move the coefficients only in the round after they are taken.
        if distance < tolerance and round_ > 0:
            return solution
        if best is None or distance < best[0]:
            best = distance, solution._replace(converged=distance < 5 * tolerance)
        if not distance < 1.5 * last:
            history, relaxation = [], max(relaxation / 2, 0.1)
        last = distance
        state = _accelerate(model, state, solution, history, relaxation)
    assert best is not None
    return best[1]


def _advance(
    model: Model, state: State, probes: Probes, learn_scales: bool
) -> tuple[Solution, float]:
    """One round, and the distance that it moved."""
    available = model.process.available
    policy, _ = softmax(state.logits + state.tilt, available)
    linear = linearise(model, policy, np.exp(state.log_scales), state.dynamics_sd**2)
    point = Point(
        state.coefficients,
        state.coordinates,
        (state.logits - state.excess[:, None]) * available,
        model.counts - model.visits[:, None] * policy - state.covariance,
    )
    change, moved = linear.step(point, tolerance=1e-4)
    shift = np.zeros(policy.shape) if linear.known else moved.shift
    point = Point(
        point.coefficients + change,
        point.coordinates + moved.coordinates,
        point.log_policy + shift,
        point.score - linear.information * shift,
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
            distances.append(distance)
    if probes.projector.any():
        tame = probes.projector @ linear.coefficient_root @ probes.coefficients
        deviations = deviations.plus(linear.per_coefficient, tame)
    if model.uncertainty is not None:
        centre = point.coordinates[:, None]
        variance = model.dynamics_variance(
            np.hstack([centre + deviations.coordinates, centre - deviations.coordinates])
        )
        new = replace(new, dynamics_sd=np.sqrt(variance))
        distances.append(_rms(new.dynamics_sd - state.dynamics_sd) / (_rms(new.dynamics_sd) + 1e-9))
    if not linear.known:
        new = _average_over(linear, new, point, deviations)
        # Each change counts by its effect on the score, against the score's own noise.
        effect = linear.information * (shift + new.tilt - state.tilt)
        effect += new.covariance - state.covariance
        freedom = max(np.count_nonzero(model.visits), 1)
        distances.append(np.sqrt(np.sum(effect**2 / (1 + linear.information)) / freedom) / 2)
        distances.append(_rms(policy * (new.excess - state.excess)[:, None]) * 5)
        distances.append(_rms(policy * shift) * 5)
    whitened = np.linalg.solve(linear.coefficient_root, change)
    distances.append(np.abs(whitened).max(initial=0))
    return Solution(new, linear, point, moved.pull, score, True), float(np.max(distances))


def _average_over(linear: Linearised, state: State, point: Point, deviations: Response) -> State:
    model, process, available = linear.model, linear.process, linear.process.available
    up, up_excess = softmax(state.logits[..., None] + deviations.shift, available)
    down, down_excess = softmax(state.logits[..., None] - deviations.shift, available)
    draws = up.shape[2]
    mean_policy = np.einsum("sad->sa", up + down) / (2 * draws)
    swing = up - down
    swing *= 0.5

    # The multiplier is the log posterior's gradient in a reward that the state's actions share.
    system = (
        linear.system if isinstance(linear, FeaturesOnly) else process.policy_system(linear.policy)
    )
    prior_pull = model.potential_root.T @ model.potential_misfit(point.coordinates)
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
    return replace(
        state,
        tilt=np.clip(np.log(np.maximum(mean_policy, 1e-300)) - state.logits, -30, 30) * available,
        excess=(up_excess + down_excess).mean(axis=1) / 2,
        covariance=covariance - linear.policy * total(covariance)[:, None],
    )


def _accelerate(
    model: Model,
    state: State,
    solution: Solution,
    history: list[tuple[np.ndarray, np.ndarray]],
    relaxation: float,
) -> State:
    """Anderson mixing, with a cap on the step. `history` is updated in place."""
    new, learnt = solution.state, np.isfinite(state.log_scales)
    importance = np.sqrt(solution.linear.policy * (1 + solution.linear.information))
    by_state = np.sqrt(len(model.counts))

    def parts(each: State) -> list[np.ndarray]:
        scales = each.log_scales[learnt]
        return [each.logits, each.tilt, each.excess, each.covariance, each.dynamics_sd, scales]

    weights = [importance, importance, 1, 1 / np.sqrt(1 + solution.linear.information), 1, by_state]
    shapes = [part.shape for part in parts(state)]
    weight = np.concatenate(
        [np.broadcast_to(each, shape).ravel() for each, shape in zip(weights, shapes, strict=True)]
    )
    here, there = (np.concatenate([part.ravel() for part in parts(each)]) for each in (state, new))
    gap = there - here
    move = relaxation * gap
    if history:
        gaps = np.stack([gap - old_gap for _, old_gap in history], axis=1)
        places = np.stack([here - old_place for old_place, _ in history], axis=1)
        weighted = gaps * weight[:, None]
        gram = weighted.T @ weighted
        gram += 1e-4 * np.diag(np.diag(gram)) + 1e-30 * np.eye(len(gram))
        move -= (places + relaxation * gaps) @ np.linalg.solve(gram, weighted.T @ (gap * weight))
    history.append((here, gap))
    del history[:-MEMORY]

    pieces = np.split(move, np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1])
    logits, tilt, excess, covariance, dynamics_sd, scales = (
        piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)
    )
    # Improbable actions may move freely, as long as they stay improbable.
    room = LARGEST_LOGIT_STEP - np.minimum(state.logits + state.tilt + 5, 0) / 2
    log_scales = state.log_scales.copy()
    log_scales[learnt] += np.clip(scales, -1.2, 0.7)
    return replace(
        new,
        logits=log_softmax(state.logits + np.clip(logits, -room, room), model.process.available),
        tilt=state.tilt + np.clip(tilt, -room, room),
        excess=np.maximum(state.excess + excess, 0),
        covariance=state.covariance + covariance,
        dynamics_sd=np.maximum(state.dynamics_sd + dynamics_sd, new.dynamics_sd / 2),
        log_scales=log_scales,
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
