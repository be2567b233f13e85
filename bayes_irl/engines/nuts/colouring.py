"""The whitening map itself: from standard normal variables to the model's sites, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from numpyro import distributions as dist

from bayes_irl.engines.closed_form.tabular.linearised import LEAST_VARIANCE
from bayes_irl.engines.numpyro_model import SCALE_SITES, SPREAD_SITE, Inputs
from bayes_irl.engines.nuts.whitening import Following, Whitening, scale_transform
from bayes_irl.spaces.tabular.jax_bellman import Anchor, backup, soft_value


def standard_shapes(inputs: Inputs) -> dict[str, tuple[int, ...]]:
    """The standard normal variables that NUTS moves."""
    states, actions, features = np.shape(inputs.features)
    shapes: dict[str, tuple[int, ...]] = {"coefficients": (features,)}
    if inputs.categories is not None:
        shapes[SPREAD_SITE] = np.shape(inputs.categories.widths)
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
            transform = scale_transform(inputs, whitening.scales, axis)
            free = whitening.scale_centres[axis] + whitening.scale_widths[axis] * standard[site]
            sites[site] = transform(free)
            log_jacobian += transform.log_abs_det_jacobian(free, sites[site])
            scales = scales.at[axis].set(sites[site] / inputs.temperature)

    deviation, along = jnp.zeros(len(whitening.coordinates)), standard["coefficients"]
    if whitening.strengths:
        spreads, along, volume = _follow_spreads(whitening, standard[SPREAD_SITE], along)
        sites[SPREAD_SITE] = inputs.temperature * spreads
        log_jacobian += volume
    if inputs.scales is not None:
        # A floor under the scales keeps the factorisation sound. It costs speed, never accuracy.
        floor = 1e-2 * whitening.scales * (whitening.anchor is None)
        followed = jnp.hypot(scales, floor + 1e-12)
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
    if whitening.anchor is not None:
        log_jacobian += _bend(inputs, whitening.anchor, scales, sites)
    return sites, log_jacobian


def _follow_spreads(
    whitening: Whitening, standard: jax.Array, along: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The categories' spreads, the coefficients' unknowns at those, and the log Jacobian."""
    # As for the residual's scales, an exponential would make the upper tail a wall.
    unit = jnp.array([each.spread for each in whitening.strengths]) / 2
    low, high = dist.transforms.SoftplusTransform().inv(jnp.divide(whitening.spread_range, unit))
    free = (high + low + (high - low) * standard) / 2
    spreads, volume = unit * jax.nn.softplus(free), jax.nn.log_sigmoid(free).sum()
    for each, spread in zip(whitening.strengths, spreads, strict=True):
        mean, variance = each.at(spread)  # type: ignore[arg-type]
        own = each.axes @ along
        moved = (mean - each.mean + jnp.sqrt(variance) * own) / jnp.sqrt(each.variance)
        along += (moved - own) @ each.axes
        volume += jnp.log(variance / each.variance).sum() / 2
    return spreads, along, volume


def _bend(
    inputs: Inputs, anchor: Anchor, scales: jax.Array, sites: dict[str, jax.Array]
) -> jax.Array:
    """Move each state's residual until the soft value is that of the anchored decision maker.

    `sites` is changed in place, and the log Jacobian of the change is returned.
    """
    operator = inputs.operator
    sds = {"action_noise": scales[1] / jnp.sqrt(inputs.weights)}
    if inputs.dynamics_sd is not None:
        sds["dynamics_noise"] = jnp.divide(inputs.dynamics_sd, inputs.temperature)
    reward = jnp.dot(inputs.features, sites["coefficients"]) / inputs.temperature
    reward += scales[0] * sites["state_noise"][:, None]
    reward += sum(sd * sites[site] for site, sd in sds.items())
    sites["coordinates"] = soft_value(operator, reward, sites["coordinates"], anchor)
    advantage = reward - operator.shape(sites["coordinates"])
    (policy, miss), (anchored, _) = backup(operator, advantage), backup(operator, advantage, anchor)
    # This is the smallest change of the noise terms that moves all of a state's actions alike.
    precision = operator.available / (sum(sd**2 for sd in sds.values()) + 1e-24)
    pull = precision * (miss / (1 + scales[0] ** 2 * jnp.sum(precision, axis=1)))[:, None]
    sites["state_noise"] -= scales[0] * pull.sum(axis=1)
    for site, sd in sds.items():
        sites[site] -= sd * pull
    free, held = (
        jnp.linalg.slogdet(operator.dense_policy_matrix(each))[1] for each in (policy, anchored)
    )
    return free - held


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
    unknowns = jnp.append(jnp.where(live, deviation, normal[:size]), along)
    return unknowns, live.sum() * jnp.log(stretch)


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
