"""A change of variables under which the closed form's posterior is a standard normal.

NUTS runs on the standard normal side, and still samples the exact model, since the map is one to
one and its Jacobian is accounted for. The map follows the sampled scales, which removes their
funnel. For the potential that costs a factorisation for each gradient, so a large problem
factorises once, at the central scales, and only moves and stretches that Gaussian.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.linalg import cho_solve, solve_triangular
from numpyro import distributions as dist

from bayes_irl.inference.linearised import LEAST_VARIANCE, Linearised, WithResidual, linearise
from bayes_irl.inference.mixture import Mixture
from bayes_irl.inference.numpyro_model import SCALE_SITES, Inputs
from bayes_irl.numerics.softmax import average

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
    for axis in np.flatnonzero(model.priors.learnt):
        assert inputs.scales is not None
        quartiles = inputs.temperature * mixture.scales.quantile(axis, np.array([0.16, 0.84]))
        low, high = np.asarray(dist.biject_to(inputs.scales[axis].support).inv(quartiles))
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
            + own.T @ (prior.root @ (coefficients - prior.mean)),
        )
    elif isinstance(linear, WithResidual):
        offsets = np.concatenate([linear.offset(point)[..., None], offset_columns], axis=2)
        fixed = Fixed(
            scipy.linalg.cholesky(linear.system.solve(np.eye(size)), lower=True),
            1 / np.where(model.process.live, linear.level_weight, 1),
            model.process.policy_system(linear.centre).solve(average(linear.centre, offsets)),
            _drift(linear, mixture),
        )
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
    )


def _drift(linear: Linearised, mixture: Mixture) -> np.ndarray:
    """How the global unknowns' mean moves with the scales, by differences across their posterior."""
    model, point = mixture.model, mixture.heaviest.point

    def mean(scales: np.ndarray) -> np.ndarray:
        change, moved = linearise(model, linear.policy, scales, linear.dynamics_variance).step(
            point
        )
        deviation = moved.coordinates - linear.per_coefficient.coordinates @ change
        return np.append(deviation, np.linalg.solve(linear.coefficient_root, change))

    drift = np.zeros((model.process.n_states + model.n_features, 2))
    for axis in np.flatnonzero(model.priors.learnt):
        step = min(mixture.scales.sd()[axis], linear.scales[axis] / 2) * np.eye(2)[axis]
        drift[:, axis] = (mean(linear.scales + step) - mean(linear.scales - step)) / (
            2 * step[axis]
        )
    return drift


def standard_shapes(inputs: Inputs) -> dict[str, tuple[int, ...]]:
    """The standard normal variables that NUTS moves."""
    states, actions, features = np.shape(inputs.features)
    shapes: dict[str, tuple[int, ...]] = {"coefficients": (features,)}
    if inputs.scales is not None:
        learnt = (isinstance(scale, dist.Distribution) for scale in inputs.scales)
        shapes |= {site: () for site, free in zip(SCALE_SITES, learnt, strict=True) if free}
        shapes["state_noise"] = (states,)
        if inputs.known_log_policy is None:
            shapes["action_noise"] = (states, actions)
            if inputs.dynamics_sd is not None:
                shapes["dynamics_noise"] = (states, actions)
    return shapes


def colour(
    standard: dict[str, jax.Array], inputs: Inputs, whitening: Whitening
) -> tuple[dict[str, jax.Array], jax.Array]:
    """The model's sites and a guess at the `coordinates`, with the map's log Jacobian."""
    sites, scales, log_jacobian = {}, jnp.asarray(whitening.scales), jnp.zeros(())
    for axis, site in enumerate(SCALE_SITES):
        if site in standard:
            assert inputs.scales is not None
            transform = dist.biject_to(inputs.scales[axis].support)
            free = whitening.scale_centres[axis] + whitening.scale_widths[axis] * standard[site]
            sites[site] = transform(free)
            log_jacobian += transform.log_abs_det_jacobian(free, sites[site])
            scales = scales.at[axis].set(sites[site] / inputs.temperature)

    deviation, along = jnp.zeros(len(whitening.coordinates)), standard["coefficients"]
    if inputs.scales is not None:
        # A floor under the scales keeps the factorisation sound. It costs speed, never accuracy.
        followed = jnp.hypot(scales, 1e-2 * whitening.scales + 1e-12)
        local = _Local(inputs, whitening, followed)
        normal = jnp.append(local.global_noise(standard), along)
        if whitening.following is not None:
            unknowns, volume = local.solve_global(whitening.following, normal)
        else:
            unknowns, volume = _stretch(inputs, whitening, followed, normal)
        deviation, along = unknowns[: len(deviation)], unknowns[len(deviation) :]
        log_jacobian += volume + local.log_volume()
        if inputs.known_log_policy is None:
            offset = whitening.offset + inputs.operator.shape(deviation)
            sites |= local.noise_sites(standard, offset + whitening.offset_columns @ along)

    coefficients = whitening.coefficients + whitening.coefficient_columns @ along
    sites["coefficients"] = inputs.temperature * coefficients
    sites["coordinates"] = whitening.coordinates + deviation + whitening.coordinate_columns @ along
    return sites, log_jacobian


def _stretch(
    inputs: Inputs, whitening: Whitening, scales: jax.Array, normal: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The global unknowns of a large problem, and the log volume of their Gaussian.

    The potential shrinks towards the one that leaves no residual, as the residual itself does.
    """
    assert whitening.fixed is not None
    root, level_variance, gap, drift = whitening.fixed
    live, size = inputs.operator.live, len(root)

    def log_stretch(scales: jax.Array) -> jax.Array:
        ratios = _Local(inputs, whitening, scales).level_variance / level_variance
        return 0.5 * jnp.sum(live * jnp.log(ratios)) / live.sum()

    change, stretch = scales - whitening.scales, jnp.exp(log_stretch(scales))
    along = normal[size:] + drift[size:] @ change
    # The stretch brings a drift of its own, which must not count twice.
    _, counted = jax.jvp(log_stretch, (jnp.asarray(whitening.scales),), (change,))
    free = root @ normal[:size] + drift[:size] @ change - counted * gap[:, 0]
    deviation = stretch * free + (stretch - 1) * (gap @ jnp.append(1, along))
    return jnp.append(jnp.where(live, deviation, normal[:size]), along), live.sum() * jnp.log(
        stretch
    )


class _Local:
    """Each state's part of the linear model: `WithResidual`'s weights, differentiable in scales."""

    def __init__(self, inputs: Inputs, whitening: Whitening, scales: Any) -> None:
        self.whitening, self.known = whitening, inputs.known_log_policy is not None
        self.live, self.available = inputs.operator.live, inputs.operator.available
        self.state_sd, self.action_sd = scales[0], scales[1] / jnp.sqrt(inputs.weights)
        self.variance = self.action_sd**2 + whitening.dynamics_variance
        self.visits = jnp.sum(inputs.counts, axis=1)
        if self.known:
            self.contrast_weight = self.available / jnp.maximum(self.variance, LEAST_VARIANCE)
            self.mass = self.contrast_weight.sum(axis=1) + ~self.live
            self.centre = self.contrast_weight / self.mass[:, None]
            self.level_variance = 1 / self.mass + self.state_sd**2
            return
        self.information = self.visits[:, None] * whitening.policy
        self.damping = 1 / (1 + self.information * self.variance)
        self.contrast_weight = self.information * self.damping
        self.mass = jnp.sum(whitening.policy * self.damping, axis=1) + ~self.live
        self.centre = whitening.policy * self.damping / self.mass[:, None]
        own = jnp.sum(self.centre * whitening.policy * self.variance, axis=1)
        self.level_variance = own + self.state_sd**2 + 1e-30

        # The noise terms of a state, free of the constraint that its shift averages to 0, have a
        # triangular root. `by_state` and `by_pair` say how they move that average.
        self.state_precision = 1 + self.state_sd**2 * self.contrast_weight.sum(axis=1)
        self.pair_sd = jnp.sqrt(self.variance + 1e-30)
        self.by_state = self.state_sd * self.mass / jnp.sqrt(self.state_precision) + 1e-15
        self.by_pair = whitening.policy * self.pair_sd * jnp.sqrt(self.damping)
        self.norm = jnp.sqrt(self.by_state**2 + jnp.sum(self.by_pair**2, axis=1))

    def log_volume(self) -> jax.Array:
        """What the noise terms add to the log Jacobian."""
        if self.known:
            return jnp.zeros(())
        by_state = self.live * jnp.log(self.mass * self.level_variance)
        return 0.5 * (jnp.log(self.damping).sum() - by_state.sum())

    def global_noise(self, standard: dict[str, jax.Array]) -> jax.Array:
        """The one direction in each state that the constraint takes away drives the potential."""
        if self.known:
            return standard["state_noise"]
        pairs = jnp.sum(self.by_pair * standard["action_noise"], axis=1)
        return (self.by_state * standard["state_noise"] + pairs) / self.norm

    def solve_global(self, following: Following, normal: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The global unknowns at these scales, and the log volume of their Gaussian."""
        whitening, level_weight = self.whitening, self.live / self.level_variance
        columns = jnp.concatenate([following.design, whitening.offset[..., None]], axis=2)
        levels = jnp.einsum("sa,sak->sk", self.centre, columns)
        contrasts = columns - levels[:, None]
        contrasts = contrasts.reshape(-1, columns.shape[2])
        gram = (contrasts.T * self.contrast_weight.ravel()) @ contrasts
        gram += (levels.T * level_weight) @ levels
        gradient = gram[:-1, -1] + following.prior_gradient
        if not self.known:
            spill = level_weight * (1 - self.visits * self.state_sd**2) * self.mass
            spilt = spill * jnp.sum(self.centre * self.variance * whitening.score, axis=1)
            pull = self.damping * whitening.score - self.centre * spilt[:, None]
            gradient += jnp.einsum("sa,sak->k", pull, following.design)
        lower = jnp.linalg.cholesky(gram[:-1, :-1] + following.prior_precision)
        deviation = solve_triangular(lower, normal, trans=1, lower=True)
        return deviation - cho_solve((lower, True), gradient), -jnp.log(jnp.diag(lower)).sum()

    def noise_sites(
        self, standard: dict[str, jax.Array], offset: jax.Array
    ) -> dict[str, jax.Array]:
        """The model's noise terms, given the residual `offset` that no shift would leave."""
        push = self.whitening.score + self.information * offset
        state_mean = self.state_sd * jnp.sum(self.damping * push, axis=1) / self.state_precision

        def pair_mean(state_noise: jax.Array) -> jax.Array:
            shared = self.state_sd * state_noise[:, None]
            return self.pair_sd * self.damping * (push - self.information * shared)

        residual = self.state_sd * state_mean[:, None] + self.pair_sd * pair_mean(state_mean)
        miss = jnp.sum(self.whitening.policy * (residual - offset), axis=1)
        surplus = self.live * (miss / self.norm + self.global_noise(standard)) / self.norm
        state_normal = standard["state_noise"] - self.by_state * surplus
        state_noise = state_mean + state_normal / jnp.sqrt(self.state_precision)
        pair_normal = standard["action_noise"] - self.by_pair * surplus[:, None]
        pair_noise = pair_mean(state_noise) + pair_normal * jnp.sqrt(self.damping)
        if "dynamics_noise" not in standard:
            return {"state_noise": state_noise, "action_noise": pair_noise}
        # Only the sum of a pair's two terms meets the data, so a rotation shares it out.
        angle = jnp.arctan2(jnp.sqrt(self.whitening.dynamics_variance), self.action_sd + 1e-15)
        cos, sin, spare = jnp.cos(angle), jnp.sin(angle), standard["dynamics_noise"]
        return {
            "state_noise": state_noise,
            "action_noise": cos * pair_noise - sin * spare,
            "dynamics_noise": sin * pair_noise + cos * spare,
        }
