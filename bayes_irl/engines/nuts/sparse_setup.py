"""Work out the sparse whitening from the closed form."""

from typing import cast

import numpy as np
from numpyro import distributions as dist
from scipy import sparse, special

from bayes_irl.engines.closed_form.spreads import Strengths
from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual, linearise
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.unknowns import Point
from bayes_irl.engines.nuts.sparse_root import SparseRoot
from bayes_irl.engines.nuts.sparse_whitening import (
    Fixed,
    Following,
    ModeWeights,
    ScaleSlopes,
    SparseWhitening,
    departure,
)
from bayes_irl.engines.nuts.whitening_maps import ScaleMap
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average, softmax
from bayes_irl.linalg.tables import SCORES, at_scores
from bayes_irl.model.numpyro_model import Inputs
from bayes_irl.model.numpyro_terms import scale_site
from bayes_irl.spaces.tabular.jax_bellman import Anchor, Operator

# The largest problem, in states³ × actions, that factorises for each gradient.
MOST_FOLLOWING_WORK = 2e6
# The largest share of the time that the anchored decision maker keeps to the mean policy.
MOST_ANCHORED = 0.3


def sparse_whitening(mixture: Mixture, inputs: Inputs) -> SparseWhitening:
    model, component = mixture.model, mixture.heaviest
    linear = linearise(
        model, component.policy, mixture.scales.moment(1), component.dynamics_variance
    )
    linear, mean = _at_smooth_mean(linear, component.point)
    change, moved = linear.step(component.point)
    coefficients = component.coefficients + change
    coordinates = component.coordinates + moved.coordinates
    point = component.point._replace(coefficients=coefficients, coordinates=coordinates)
    columns = root = linear.coefficient_root
    coordinate_columns, paid = linear.per_coefficient.coordinates @ root, model.explained(root)
    modes = ModeWeights(mean, mean, np.zeros((0, 0)))
    if model.smooth is not None:
        rewards = model.smooth.reward(np.eye(len(mean)))
        follows, per_mode = linear.answer(-rewards, np.zeros(rewards.shape))
        columns = np.hstack([root, follows])
        coordinate_columns = np.hstack([coordinate_columns, per_mode.coordinates])
        paid = np.dstack([paid, model.explained(follows) + rewards])
        values, axes = np.linalg.eigh(-model.smooth.read(per_mode.dual))
        modes = ModeWeights(
            mean, model.smooth.read(moved.dual), axes * np.maximum(values, 0) @ axes.T
        )
    offset_columns = model.process.shape(coordinate_columns) - paid

    maps, strengths = _smooth_maps(mixture, inputs), {}
    for axis in model.priors.learnt_axes:
        name, ends = (
            model.priors.scales[axis].name,
            mixture.scales.quantile(axis, special.ndtr([-1, 1])),
        )
        maps[scale_site(name)] = _scale_map(inputs, name, linear.scales[axis], ends)
    if (spreads := model.priors.spreads) is not None and mixture.spread_density is not None:
        every = Strengths.each(spreads, model.priors.coefficients.root, coefficients, root)
        ranges = spreads.quantile(mixture.spread_density, np.array([-1, 1]))
        for scale, each, ends in zip(spreads.priors, every, ranges, strict=True):
            strengths[scale_site(scale.name)] = each
            maps[scale_site(scale.name)] = _scale_map(inputs, scale.name, each.spread, ends)

    following, fixed, size = None, None, model.process.n_states
    if model.priors.learnt.any() and size**2 * model.counts.size <= MOST_FOLLOWING_WORK:
        shaping = model.process.shape(np.eye(size))
        potential = model.potential_root @ np.hstack([np.eye(size), coordinate_columns])
        prior = model.priors.coefficients
        own = np.hstack([np.zeros((len(root), size)), prior.root @ columns])
        terminal = np.diag(np.append(~model.process.live, np.zeros(len(columns.T))))
        following = Following(
            np.concatenate([shaping, offset_columns], axis=2),
            potential.T @ potential + own.T @ own + terminal,
            potential.T @ model.potential_misfit(coordinates)
            + own.T @ (prior.root @ (coefficients - prior.mean))
            - np.append(component.error_gradient, component.error_gradient @ coordinate_columns),
        )
    elif inputs.terms.loadings and isinstance(linear, WithResidual):
        offsets = np.concatenate([linear.offset(point)[..., None], offset_columns], axis=2)
        centre = linear.weights.levels[0].direction
        gap = model.process.policy_system(centre).solve(average(centre, offsets))
        fixed = _fixed(linear, mixture, gap)
    operator = cast(Operator, inputs.tasks[0].space)
    return SparseWhitening(
        operator,
        linear.information,
        model.priors.weights,
        linear.scales,
        maps,
        strengths,
        modes,
        coefficients,
        columns,
        coordinates,
        coordinate_columns,
        linear.offset(point),
        offset_columns,
        component.policy,
        component.score,
        linear.own_error,
        following,
        fixed,
        _anchor(mixture) if operator.columns is None and inputs.known is None else None,
    )


def _at_smooth_mean(linear: Linearised, point: Point) -> tuple[Linearised, np.ndarray]:
    """The linear model with any smooth term held at its mean weights, and those weights."""
    model = linear.model
    if model.smooth is None:
        return linear, np.zeros(0)
    mean = model.smooth.sds**2 * model.smooth.read(linear.step(point).response.dual)
    held = model.moved(smooth=None, offset=model.offset + model.smooth.reward(mean))
    parts = linear.policy, linear.scales, linear.dynamics_variance, linear.known
    return WithResidual(held, *parts), mean


def _precision(linear: WithResidual) -> sparse.csr_array:
    return linear.process.normal_matrix(linear.weigh, linear.model.potential_precision)


def _smooth_maps(mixture: Mixture, inputs: Inputs) -> dict[str, ScaleMap]:
    maps, smooth = {}, mixture.model.smooth
    if smooth is not None and "smooth" in mixture.tables:
        low, middle, high = at_scores(mixture.tables["smooth"], np.array([-1, 0, 1]))
        maps["smooth_scale"] = _scale_map(inputs, "smooth", middle, np.array([low, high]))
    if smooth is not None and smooth.modes.is_local:
        logs, transforms = np.log(smooth.modes.lengths), dist.transforms
        between = transforms.AffineTransform(logs[0], np.ptp(logs))
        parts = [transforms.SigmoidTransform(), between, transforms.ExpTransform()]
        # Each of the closed form's lengths stands for a cell of the range.
        places = np.interp(
            np.log(mixture.tables["smooth_length"]), logs, np.arange(len(logs)) + 0.5
        )
        lengths = np.exp(logs[0] + np.ptp(logs) * places / len(logs))
        maps["smooth_length"] = ScaleMap.matching(
            transforms.ComposeTransform(parts), lengths, special.softmax(-(SCORES**2) / 2)
        )
    return maps


def _scale_map(inputs: Inputs, name: str, central: float, ends: np.ndarray) -> ScaleMap:
    """`ends` lie one standard deviation to each side of the scale's median."""
    support = inputs.terms.support(name)
    transform = dist.biject_to(support)
    if support in (dist.constraints.positive, dist.constraints.nonnegative):
        # Under the usual exponential, the likelihood's upper tail would be a wall.
        stretch = dist.transforms.AffineTransform(0.0, inputs.temperature * central / 2)
        transform = dist.transforms.ComposeTransform([dist.transforms.SoftplusTransform(), stretch])
    return ScaleMap.matching(transform, inputs.temperature * ends, np.full(2, 0.5))


def _anchor(mixture: Mixture) -> Anchor | None:
    """How far to bend the map, so that it turns a cliff in the posterior into a slope.

    At a discount near 1, a small gain in a state that can be held for ever flips the whole policy.
    A decision maker who sometimes keeps to the mean policy has no such cliff. The price is two
    determinants, which only a dense problem can pay, and a curve in the residual.
    """
    process = mixture.model.process
    # The bend moves all of a state's rewards alike, which an action without noise forbids.
    if process.discount <= 0.99 or mixture.model.anchored.any():
        return None
    policy = mixture.heaviest.policy
    if np.any(offset := mixture.model.offset):
        # The model solves for the mean person, who lacks the offsets of a state's visitors.
        policy = softmax(np.log(policy + TINY) - offset, process.available)[0]
    curve = np.abs(softmax(mixture.heaviest.log_policy, process.available)[1]).max()
    smallest = np.hypot(*(mixture.scales.quantile(axis, np.array(0.15)) for axis in (0, 1)))
    # The curve must stay well within the smallest likely residual.
    share = min(MOST_ANCHORED, smallest / (4 * curve + TINY))
    return Anchor(share, policy) if share > 0 else None


def _fixed(linear: WithResidual, mixture: Mixture, gap: np.ndarray) -> Fixed:
    """Its slopes in the scales are central differences."""
    model, point, smooth = linear.model, mixture.heaviest.point, mixture.model.smooth
    root = linear.coefficient_root

    def gaussian(other: WithResidual) -> list[np.ndarray]:
        """The fields of `ScaleSlopes`, as values."""
        change, moved = other.step(point)
        columns = other.per_coefficient.coordinates
        relative = np.linalg.solve(root, other.coefficient_root)
        widths = np.diag(relative)
        return [
            np.column_stack([moved.coordinates - columns @ change, columns @ root]),
            np.linalg.solve(root, change),
            np.log(widths),
            np.triu(relative / widths, 1),
            np.zeros(0) if smooth is None else smooth.read(moved.dual),
        ]

    slopes = ScaleSlopes(*(np.zeros((2, *each.shape)) for each in gaussian(linear)))
    precisions = [_precision(linear)]
    differences = np.zeros((3, 1 + 2 * len(model.priors.learnt_axes)))
    differences[0, 0] = 1
    for axis in model.priors.learnt_axes:
        step = min(mixture.scales.sd()[axis], linear.scales[axis] / 2) * np.eye(2)[axis]
        ends = linear.scales + np.outer([-1, 1], step)
        for sign, scales in zip((-1, 1), ends, strict=True):
            other = WithResidual(
                model, linear.policy, scales, linear.dynamics_variance, linear.known
            )
            for slope, value in zip(slopes, gaussian(other), strict=True):
                slope[axis] += sign * value / (2 * step[axis])
            span = np.ptp(departure(ends, linear.scales)[:, axis])
            differences[1 + axis, len(precisions)] = sign / span
            precisions.append(_precision(other))
    return Fixed(SparseRoot.of(precisions, differences), gap, slopes)
