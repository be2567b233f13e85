"""A change of variables under which the closed form's posterior is a standard normal.

NUTS runs on the standard normal side, and still samples the exact model, since the map is one to
one and its Jacobian is accounted for. The map follows the sampled scales, which removes their
funnel. For the potential that costs a factorisation for each gradient, so a large problem
factorises once, at the central scales, and only moves and stretches that Gaussian.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpyro import distributions as dist

from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual, linearise
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.numpyro_model import Inputs
from bayes_irl.linalg.softmax import average, softmax
from bayes_irl.model.categories import Strengths
from bayes_irl.spaces.tabular.jax_bellman import Anchor

# The largest problem, in states³ × actions, that factorises for each gradient.
MOST_FOLLOWING_WORK = 2e6


class Whitening(NamedTuple):
    """The closed form's linear model at temperature 1, as a pytree.

    Its global unknowns are the potential's deviation from the mean (S), then the coefficients'
    in standard deviations (K). The rest are each state's noise terms.
    """

    scales: Any
    scale_centres: Any  # of the learnt scales' unconstrained values
    scale_widths: Any
    coefficients: Any
    coefficient_columns: Any  # (K, K)
    coordinates: Any
    coordinate_columns: Any  # (S, K)
    offset: Any  # the residual at the mean
    offset_columns: Any  # (S, A, K)
    policy: Any
    score: Any
    dynamics_variance: Any
    following: "Following | None"
    fixed: "Fixed | None"
    anchor: Anchor | None
    strengths: list[Strengths]  # of each categorical variable
    spread_range: np.ndarray  # (2, variables) one standard deviation below and above the median


class Following(NamedTuple):
    design: Any  # (S, A, S + K): the offset's derivative in the global unknowns
    prior_precision: Any
    prior_gradient: Any


class Fixed(NamedTuple):
    root: Any  # (S, S) of the potential's covariance given the coefficients
    level_variance: Any  # (S,) at the central scales
    gap: Any  # (S, 1 + K): from the potential that leaves no residual, at the mean and per unknown
    drift: Any  # (S + K, 2): how the global unknowns' mean moves with the scales


def make_whitening(mixture: Mixture, inputs: Inputs) -> Whitening:
    model, component = mixture.model, mixture.heaviest
    linear = linearise(
        model, component.policy, mixture.scales.moment(1), component.dynamics_variance
    )
    change, moved = linear.step(component.point)
    coefficients = component.coefficients + change
    coordinates = component.coordinates + moved.coordinates
    point = component.point._replace(coefficients=coefficients, coordinates=coordinates)
    root = linear.coefficient_root
    coordinate_columns = linear.per_coefficient.coordinates @ root
    offset_columns = model.process.shape(coordinate_columns) - model.explained(root)

    centres, widths = np.zeros(2), np.ones(2)
    for axis in model.priors.learnt_axes:
        quartiles = inputs.temperature * mixture.scales.quantile(axis, np.array([0.16, 0.84]))
        low, high = np.asarray(scale_transform(inputs, linear.scales, axis).inv(quartiles))
        centres[axis], widths[axis] = (low + high) / 2, (high - low) / 2

    following, fixed, size = None, None, model.process.n_states
    if model.priors.learnt.any() and size**2 * model.counts.size <= MOST_FOLLOWING_WORK:
        shaping = model.process.shape(np.eye(size))
        potential = model.potential_root @ np.hstack([np.eye(size), coordinate_columns])
        prior = model.priors.coefficients
        own = np.hstack([np.zeros((len(root), size)), prior.root @ root])
        terminal = np.diag(np.append(~model.process.live, np.zeros(len(root))))
        following = Following(
            np.concatenate([shaping, offset_columns], axis=2),
            potential.T @ potential + own.T @ own + terminal,
            potential.T @ model.potential_misfit(coordinates)
            + own.T @ (prior.root @ (coefficients - prior.mean))
            - np.append(component.push, component.push @ coordinate_columns),
        )
    elif isinstance(linear, WithResidual):
        offsets = np.concatenate([linear.offset(point)[..., None], offset_columns], axis=2)
        fixed = Fixed(
            scipy.linalg.cholesky(linear.system.solve(np.eye(size)), lower=True),
            1 / np.where(model.process.live, linear.level_weight, 1),
            model.process.policy_system(linear.centre).solve(average(linear.centre, offsets)),
            _drift(linear, mixture),
        )
    strengths, spread_range, categories = [], np.zeros((2, 0)), model.priors.categories
    if categories is not None and (density := mixture.spread_density) is not None:
        strengths = Strengths.each(categories, model.priors.coefficients.root, coefficients, root)
        spread_range = np.array([categories.quantile(density, score) for score in (-1, 1)])
    return Whitening(
        linear.scales,
        centres,
        widths,
        coefficients,
        root,
        coordinates,
        coordinate_columns,
        linear.offset(point),
        offset_columns,
        component.policy,
        component.score,
        component.dynamics_variance,
        following,
        fixed,
        _anchor(mixture, inputs),
        strengths,
        spread_range,
    )


def scale_transform(inputs: Inputs, central: Any, axis: int) -> Any:
    """From a real number to a learnt scale, in the reward's units."""
    assert inputs.scales is not None
    support = inputs.scales[axis].support
    if support not in (dist.constraints.positive, dist.constraints.nonnegative):
        return dist.biject_to(support)
    # Under the usual exponential, the likelihood's upper tail would be a wall.
    stretch = dist.transforms.AffineTransform(0.0, inputs.temperature * central[axis] / 2)
    return dist.transforms.ComposeTransform([dist.transforms.SoftplusTransform(), stretch])


def _anchor(mixture: Mixture, inputs: Inputs) -> Anchor | None:
    """How far to bend the map, so that it turns a cliff in the posterior into a slope.

    At a discount near 1, a small gain in a state that can be held for ever flips the whole policy.
    A decision maker who sometimes keeps to the mean policy has no such cliff. The price is two
    determinants, which only a dense problem can pay, and a curve in the residual.
    """
    process = mixture.model.process
    dense = inputs.operator.columns is None
    if not dense or process.discount <= 0.99 or inputs.known_log_policy is not None:
        return None
    policy = mixture.heaviest.policy
    curve = np.abs(softmax(mixture.heaviest.log_policy, process.available)[1]).max()
    smallest = np.hypot(*(mixture.scales.quantile(axis, np.array(0.15)) for axis in (0, 1)))
    return Anchor(min(0.3, smallest / (4 * curve + 1e-12)), policy) if smallest > 0 else None


def _drift(linear: Linearised, mixture: Mixture) -> np.ndarray:
    """How the global unknowns' mean moves with the scales, by central differences."""
    model, point = mixture.model, mixture.heaviest.point

    def mean(scales: np.ndarray) -> np.ndarray:
        change, moved = linearise(model, linear.policy, scales, linear.dynamics_variance).step(
            point
        )
        deviation = moved.coordinates - linear.per_coefficient.coordinates @ change
        return np.append(deviation, np.linalg.solve(linear.coefficient_root, change))

    drift = np.zeros((model.process.n_states + model.n_features, 2))
    for axis in model.priors.learnt_axes:
        step = min(mixture.scales.sd()[axis], linear.scales[axis] / 2) * np.eye(2)[axis]
        drift[:, axis] = (mean(linear.scales + step) - mean(linear.scales - step)) / (
            2 * step[axis]
        )
    return drift
