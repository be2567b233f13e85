"""The posterior of the two residual scales, and a few points that stand for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.interpolate import make_interp_spline

from bayes_irl.engines.closed_form.tabular.linearised import WithResidual
from bayes_irl.engines.closed_form.tabular.model import TabularPriors
from bayes_irl.engines.closed_form.tabular.unknowns import Point
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import inner, total
from bayes_irl.model.priors import IMPOSSIBLE

# In temperatures. No log can tell a smaller scale from 0, and the search would chase it down.
LEAST_SCALE = 1e-4
CELLS = 48
MOST_TABLES = 4
# A problem this small has a broad posterior for its scales, and can afford to explore it.
MOST_SMALL_PAIRS = 2_500
# Lapse rates under this move the scales by a few percent at most.
SLIGHT_LAPSE = 0.03
# With this many effective observations the log evidence is close to quadratic in the variances.
MANY = 60.0
# The evidence's upper tail is heavier than the quadratic's, by about this over the observations.
HEAVY_TAIL = 30.0
LOWER_MARGIN = 0.8  # the quadratic can also put the lower end too high
FEWEST_OBSERVATIONS = 0.01  # a scale that the log says nothing about has none
# A table has this many knots a scale, and narrows to those within this many nats of its top.
KNOTS, MOST_DEPTH = 7, 12.0
# Gives every cell some mass, so that quantiles and a Gauss rule exist when one cell holds it all.
LEAST_MASS = 1e-12

type LogEvidence = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ScaleBias(NamedTuple):
    """What the linear model's slope in the two variances lacked, at `scales`."""

    scales: np.ndarray
    trace: np.ndarray  # the score's there
    slope: np.ndarray
    error: np.ndarray  # (2, 2) the covariance of what it still lacks


class ScaleScore(NamedTuple):
    """The slope and curvature of the log evidence in the two variances, at `scales`."""

    scales: np.ndarray
    slope: np.ndarray
    information: np.ndarray
    trace: np.ndarray
    bias: ScaleBias | None = None

    @property
    def observations(self) -> np.ndarray:
        """The effective number of observations of each scale (Satterthwaite's)."""
        return self.trace**2 / (2 * np.maximum(np.diag(self.information), TINY))

    @property
    def lacking(self) -> np.ndarray:
        """What the slope lacks here. It fades with the trace, or a large scale would run away."""
        if self.bias is None:
            return np.zeros(2)
        return self.bias.slope * self.trace / (np.maximum(self.trace, self.bias.trace) + TINY)

    def is_near(self, scales: np.ndarray, share: float) -> bool:
        """Within a `share` of the variances, where each counts as much as the log sees it."""
        own = self.scales**2
        return bool(self.trace @ np.abs(scales**2 - own) <= share * self.trace @ own)

    def quadratic(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        first = (state**2 - self.scales[0] ** 2)[:, None]
        second = (action**2 - self.scales[1] ** 2)[None, :]
        (a, b), (_, c) = self.information
        bend = a * first**2 + 2 * b * first * second + c * second**2
        slope = self.slope + self.lacking
        return slope[0] * first + slope[1] * second - 0.5 * bend


@dataclass(frozen=True)
class ScalePosterior:
    """`mass` over the cells of a grid, whose `edges` are those of the state and the action scale.

    A fixed scale has one cell, of no width.
    """

    edges: tuple[np.ndarray, np.ndarray]
    mass: np.ndarray

    def centres(self, axis: int) -> np.ndarray:
        return (self.edges[axis][1:] + self.edges[axis][:-1]) / 2

    def moment(self, power: int) -> np.ndarray:
        return np.array([self.mass.sum(1 - axis) @ self.centres(axis) ** power for axis in (0, 1)])

    def sd(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.moment(2) - self.moment(1) ** 2, 0))

    def quantile(self, axis: int, level: np.ndarray, mass: np.ndarray | None = None) -> np.ndarray:
        mass = self.mass.sum(1 - axis) if mass is None else mass
        return np.interp(level, np.append(0, np.cumsum(mass)) / mass.sum(), self.edges[axis])

    def draw(self, levels: np.ndarray) -> np.ndarray:
        """Scales (2, draws) from uniform levels: the action scale, then the other given it."""
        action = self.quantile(1, levels[1])
        state = [
            self.quantile(0, level, self._given_action(scale))
            for level, scale in zip(levels[0], action, strict=True)
        ]
        return np.array([state, action])

    def nodes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Gauss quadrature: scales (rows, columns, 2) and weights. A row has one action scale."""
        scales, weights = [], []
        for action, weight in zip(*_gauss(self.centres(1), self.mass.sum(0), count), strict=True):
            states, given = _gauss(self.centres(0), self._given_action(action), count)
            scales.append([(state, action) for state in states])
            weights.append(weight * given)
        return np.array(scales), np.array(weights)

    def allowing_for(self, error: np.ndarray) -> "ScalePosterior":
        """Stretched to cover an error of this covariance in the log evidence's slopes."""
        squares = np.meshgrid(self.centres(0) ** 2, self.centres(1) ** 2, indexing="ij")
        spread = np.cov(np.reshape(squares, (2, -1)), aweights=self.mass.ravel(), bias=True)
        powers = np.sqrt(1 + np.diag(spread @ error @ spread) / (np.diag(spread) + TINY))
        state, action = (
            mean * (edges / mean) ** power if mean else edges
            for edges, mean, power in zip(self.edges, self.moment(1), powers, strict=True)
        )
        return ScalePosterior((state, action), self.mass)

    def _given_action(self, scale: float) -> np.ndarray:
        column = np.clip(np.searchsorted(self.edges[1], scale) - 1, 0, self.mass.shape[1] - 1)
        mass = self.mass[:, column] + TINY
        return mass / mass.sum() + LEAST_MASS


def dual_squares(linear: WithResidual, duals: np.ndarray) -> np.ndarray:
    """(2,) the summed squares of `duals` (S, A, draws), as each noise term reads them."""
    inverse_weights = linear.process.available / linear.model.priors.weights
    by_pair = np.einsum("sad,sad->sa", duals, duals)
    return np.array([np.sum(total(duals) ** 2), np.vdot(inverse_weights, by_pair)])


def variance_directions(linear: WithResidual, dual: np.ndarray) -> np.ndarray:
    """(S, A, 2) how the residual that a `dual` stands for grows with each variance."""
    available, weights = linear.process.available, linear.model.priors.weights
    return np.stack([total(dual)[:, None] * available, available / weights * dual], axis=2)


def score_scales(linear: WithResidual, dual: np.ndarray, drawn_duals: np.ndarray) -> ScaleScore:
    """The linear model's slope, with its trace taken from draws, and the average information."""
    squares = partial(dual_squares, linear)
    absorbed = np.tensordot(linear.per_coefficient.dual, linear.coefficient_root, 1)
    # Sampling error and the rough solve could turn the trace or the information negative.
    trace = np.maximum(squares(drawn_duals) / drawn_duals.shape[2] - squares(absorbed), 0)
    directions = variance_directions(linear, dual)
    answers = linear.respond(directions, tolerance=1e-3).dual
    overlap = inner(absorbed, directions)
    information = 0.5 * (inner(directions, answers) - overlap.T @ overlap)
    values, vectors = np.linalg.eigh((information + information.T) / 2)
    information = (vectors * np.maximum(values, 0)) @ vectors.T
    slope = 0.5 * (squares(dual[..., None]) - trace)
    return ScaleScore(linear.scales, slope, information, trace)


def next_scales(priors: TabularPriors, score: ScaleScore) -> tuple[np.ndarray, float]:
    """The next scales to try, and their distance in posterior standard deviations."""
    posterior = quadratic_posterior(priors, score)
    scales = np.sqrt(posterior.moment(2))
    # The sd is 0 if one cell holds all the mass, and a fixed scale may itself be 0.
    gaps = np.abs(scales - score.scales) / (posterior.sd() + 1e-3 * scales + TINY)
    return scales, float(gaps[priors.learnt].max())


def fixed_posterior(scales: np.ndarray) -> ScalePosterior:
    return ScalePosterior((np.full(2, scales[0]), np.full(2, scales[1])), np.ones((1, 1)))


def quadratic_posterior(priors: TabularPriors, score: ScaleScore) -> ScalePosterior:
    return _zoom(priors, score.quadratic, _prior_box(priors), 8)


def scale_posterior(linear: WithResidual, point: Point, score: ScaleScore) -> ScalePosterior:
    posterior = _from_evidence(linear, point, score)
    return posterior if score.bias is None else posterior.allowing_for(score.bias.error)


def _from_evidence(linear: WithResidual, point: Point, score: ScaleScore) -> ScalePosterior:
    """From the quadratic where that is accurate, and otherwise from the evidence on a grid."""
    model, priors = linear.model, linear.model.priors
    quadratic = quadratic_posterior(priors, score)
    small = model.counts.size <= MOST_SMALL_PAIRS
    accurate = not small and (score.observations[priors.learnt] > MANY).all()
    if accurate or model.process.method == "iterative":
        return quadratic

    def log_evidence(state: float, action: float) -> float:
        scales = np.array([state, action])
        other = WithResidual(model, linear.policy, scales, linear.dynamics_variance, linear.known)
        return other.log_evidence(point)

    box = _prior_box(priors)
    for axis in priors.learnt_axes:
        low, middle, high = quadratic.quantile(axis, np.array([1e-4, 0.5, 1 - 1e-4]))
        stretch = 1 + HEAVY_TAIL / max(score.observations[axis], FEWEST_OBSERVATIONS)
        box[axis] = np.clip([LOWER_MARGIN * low, middle + stretch * (high - middle)], *box[axis])
    # The evidence is smooth in log(variance + the noise that hides it), so knots are even in that.
    # Noise of 0 has no logarithm, and noise far beyond the box would make the knots coincide.
    noise = score.observations / (score.trace + TINY) - score.scales**2
    noise = np.clip(noise / 4, LEAST_SCALE**2, box[:, 1] ** 2 + LEAST_SCALE**2)
    tilts = score.lacking * (score.scales**2 + noise)
    for _ in range(MOST_TABLES):
        spans = np.log(box**2 + noise[:, None])
        knots = [
            np.linspace(spans[axis, 0], spans[axis, 1], KNOTS if learnt else 1)
            for axis, learnt in enumerate(priors.learnt)
        ]
        tried = [np.sqrt(np.maximum(np.exp(knots[axis]) - noise[axis], 0)) for axis in (0, 1)]
        table = np.array([[log_evidence(one, other) for other in tried[1]] for one in tried[0]])
        table += np.add.outer(tilts[0] * knots[0], tilts[1] * knots[1])
        depth, spanned = table.max() - table, box.copy()
        for axis in priors.learnt_axes:
            alive = np.flatnonzero(depth.min(1 - axis) < MOST_DEPTH)
            if len(alive) < KNOTS - 2:
                box[axis] = tried[axis].take([alive[0] - 1, alive[-1] + 1], mode="clip")
        if np.allclose(box, spanned):
            break

    def interpolated(*scales: np.ndarray) -> np.ndarray:
        # Squashing the far corners keeps them from making the spline swing.
        values = np.log1p(depth / 10)
        for axis in priors.learnt_axes:
            spline = make_interp_spline(knots[axis], values, k=3, axis=axis)
            values = spline(np.log(scales[axis] ** 2 + noise[axis]))
        return -10 * np.expm1(values)

    return _zoom(priors, interpolated, spanned, 4)


def _prior_box(priors: TabularPriors) -> np.ndarray:
    box = np.array([prior.quantile(np.array([1e-9, 1 - 1e-9])) for prior in priors.scales])
    # Strong data can overrule a prior's upper tail, where the prior allows that at all.
    for axis in priors.learnt_axes:
        if priors.scales[axis].log_prob(box[axis, 1] * 10) > IMPOSSIBLE / 2:
            box[axis, 1] *= 10
    box[priors.learnt] = np.maximum(box[priors.learnt], [LEAST_SCALE, 2 * LEAST_SCALE])
    return box


def _zoom(
    priors: TabularPriors, log_evidence: LogEvidence, box: np.ndarray, rounds: int
) -> ScalePosterior:
    """Narrow a grid over `box` (2, 2) until the posterior fills it."""
    for _ in range(rounds):
        state, action = (
            np.linspace(box[axis, 0], box[axis, 1], CELLS + 1 if learnt else 2)
            for axis, learnt in enumerate(priors.learnt)
        )
        centres = [(edges[1:] + edges[:-1]) / 2 for edges in (state, action)]
        log_mass = log_evidence(*centres)
        for axis in priors.learnt_axes:
            log_prior = priors.scales[axis].log_prob(centres[axis])
            log_mass = log_mass + np.expand_dims(log_prior, 1 - axis)
        mass = np.exp(log_mass - log_mass.max())
        box, filled = box.copy(), True
        for axis, edges in enumerate((state, action)):
            cells = np.flatnonzero(mass.max(1 - axis) > 1e-6)
            box[axis] = edges[max(cells[0] - 2, 0)], edges[min(cells[-1] + 3, len(edges) - 1)]
            filled &= bool(cells[-1] - cells[0] + 1 >= 0.6 * (len(edges) - 1))
        if filled:
            break
    return ScalePosterior((state, action), mass / mass.sum())


def _gauss(points: np.ndarray, mass: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The Gauss rule of a discrete distribution, by Golub and Welsch's method."""
    if len(points) == 1:
        return points, np.ones(1)
    mass = (mass + LEAST_MASS) / (mass + LEAST_MASS).sum()
    centred = (points - mass @ points) / np.ptp(points)
    basis, _ = np.linalg.qr(np.sqrt(mass)[:, None] * np.vander(centred, count, increasing=True))
    nodes, vectors = scipy.linalg.eigh(basis.T @ (points[:, None] * basis))
    return nodes, vectors[0] ** 2
