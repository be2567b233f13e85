"""The whitening from the paper's sparse normal equations, in JAX.

The map follows the sampled scales, which removes their funnel. For the potential that costs a
factorisation for each gradient, so a large problem factorises once, at the central scales, and only
moves and stretches that Gaussian.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from bayes_irl.engines.closed_form.spreads import Strengths
from bayes_irl.engines.nuts.whitening_maps import ScaleMap, Sites, coefficient_sites, mapped
from bayes_irl.model.numpyro_model import Inputs
from bayes_irl.model.numpyro_terms import scale_site
from bayes_irl.model.priors import LEAST_VARIANCE
from bayes_irl.spaces.tabular.jax_bellman import Anchor, Operator, backup, soft_value

# The map follows a scale down to this share of its centre, which keeps the factorisation sound.
# That costs speed, not accuracy.
LEAST_FOLLOWED = 1e-2
# Stands for a scale that is fixed at 0, where a root has no gradient and a precision no end.
NO_SCALE = 1e-12


class Following(NamedTuple):
    design: np.ndarray  # (S, A, S + K): the offset's derivative in the global unknowns
    prior_precision: np.ndarray
    prior_gradient: np.ndarray


class Fixed(NamedTuple):
    root: np.ndarray  # (S, S) of the potential's covariance given the coefficients
    level_variance: np.ndarray  # (S,) at the central scales
    gap: (
        np.ndarray
    )  # (S, 1 + K): from the potential that leaves no residual, at the mean and per unknown
    drift: np.ndarray  # (S + K, 2): how the global unknowns' mean moves with the scales


class SparseWhitening(NamedTuple):
    """The closed form's linear model at temperature 1.

    Its global unknowns are the potential's deviation from the mean (S), then the coefficients'
    in standard deviations (K). The rest are each state's noise terms.
    """

    operator: Operator
    visits: np.ndarray
    weights: np.ndarray
    scales: np.ndarray  # of the noise terms, at the centre
    maps: dict[str, ScaleMap]  # by the site of each learnt scale
    strengths: dict[str, Strengths]  # by the site of each column term's learnt scale
    coefficients: np.ndarray
    coefficient_columns: np.ndarray  # (K, K)
    coordinates: np.ndarray
    coordinate_columns: np.ndarray  # (S, K)
    offset: np.ndarray  # the residual at the mean
    offset_columns: np.ndarray  # (S, A, K)
    policy: np.ndarray
    score: np.ndarray
    dynamics_variance: np.ndarray
    following: Following | None
    fixed: Fixed | None
    anchor: Anchor | None

    def shapes(self, inputs: Inputs) -> dict[str, tuple[int, ...]]:
        shapes = dict.fromkeys(self.maps, ()) | {"coefficients": self.coefficients.shape}
        if inputs.terms.loadings:
            shapes["state_noise"] = self.visits.shape
            if inputs.known is None:
                shapes["action_noise"] = self.policy.shape
                if inputs.tasks[0].error is not None:
                    shapes["dynamics_noise"] = self.policy.shape
        return shapes

    def colour(self, standard: Sites, inputs: Inputs) -> tuple[Sites, jax.Array]:
        temperature = inputs.temperature
        sites, log_jacobian = mapped(self.maps, standard)
        along = standard["coefficients"]
        for site, strengths in self.strengths.items():
            along, volume = _follow_spread(strengths, sites[site] / temperature, along)
            log_jacobian += volume
        noise = (sites.get(scale_site(n), inputs.terms.scales[n]) for n in ("state", "action"))
        scales = jnp.array(list(noise)) / temperature

        deviation, local = jnp.zeros(len(self.coordinates)), None
        if inputs.terms.loadings:
            floor = LEAST_FOLLOWED * self.scales * (self.anchor is None)
            followed = jnp.hypot(scales, floor + NO_SCALE)
            local = _Local(inputs, self, followed)
            normal = jnp.append(local.global_noise(standard), along)
            if self.following is not None:
                unknowns, volume = local.solve_global(self.following, normal)
            else:
                unknowns, volume = _stretch(inputs, self, followed, normal)
            deviation, along = unknowns[: len(deviation)], unknowns[len(deviation) :]
            log_jacobian += volume + local.log_volume()

        free = self.coefficients + self.coefficient_columns @ along
        sds = temperature * jnp.linalg.norm(self.coefficient_columns, axis=1)
        bounded, volume = coefficient_sites(inputs.terms, temperature * free, sds)
        coefficients = jnp.concatenate(list(bounded.values())) / temperature
        # The rest must follow the coefficients to wherever their bounds moved them.
        along += solve_triangular(self.coefficient_columns, coefficients - free)
        sites |= bounded
        sites["coordinates"] = self.coordinates + deviation + self.coordinate_columns @ along
        if local is not None and inputs.known is None:
            offset = self.offset + self.operator.shape(deviation) + self.offset_columns @ along
            sites |= local.noise_sites(standard, offset)
        if self.anchor is not None:
            volume += _bend(inputs, self, jnp.dot(inputs.terms.matrix, coefficients), scales, sites)
        return sites, log_jacobian + volume


def _follow_spread(
    strengths: Strengths, spread: jax.Array, along: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The coefficients' unknowns at another scale of one group, and the log Jacobian."""
    mean, variance = strengths.at(spread)  # type: ignore[arg-type]
    own = strengths.axes @ along
    moved = (mean - strengths.mean + jnp.sqrt(variance) * own) / jnp.sqrt(strengths.variance)
    return along + (moved - own) @ strengths.axes, jnp.log(variance / strengths.variance).sum() / 2


def _bend(
    inputs: Inputs,
    whitening: SparseWhitening,
    explained: jax.Array,
    scales: jax.Array,
    sites: Sites,
) -> jax.Array:
    """Move each state's residual until the soft value is that of the anchored decision maker.

    `sites` is changed in place, and the log Jacobian of the change is returned.
    """
    operator, anchor, error = whitening.operator, whitening.anchor, inputs.tasks[0].error
    sds = {"action_noise": scales[1] / jnp.sqrt(whitening.weights)}
    if error is not None:
        sds["dynamics_noise"] = error(jnp.ones(error.shape)) / inputs.temperature
    reward = explained + scales[0] * sites["state_noise"][:, None]
    reward += sum(sd * sites[site] for site, sd in sds.items())
    sites["coordinates"] = soft_value(operator, reward, sites["coordinates"], anchor)
    advantage = reward - operator.shape(sites["coordinates"])
    (policy, miss), (anchored, _) = backup(operator, advantage), backup(operator, advantage, anchor)
    # This is the smallest change of the noise terms that moves all of a state's actions alike.
    precision = operator.available / (sum(sd**2 for sd in sds.values()) + NO_SCALE**2)
    dual = precision * (miss / (1 + scales[0] ** 2 * jnp.sum(precision, axis=1)))[:, None]
    sites["state_noise"] -= scales[0] * dual.sum(axis=1)
    for site, sd in sds.items():
        sites[site] -= sd * dual
    free, held = (
        jnp.linalg.slogdet(operator.dense_policy_matrix(each))[1] for each in (policy, anchored)
    )
    return free - held


def _stretch(
    inputs: Inputs, whitening: SparseWhitening, scales: jax.Array, normal: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The global unknowns of a large problem, and the log volume of their Gaussian.

    The potential shrinks towards the one that leaves no residual, as the residual itself does.
    """
    assert whitening.fixed is not None
    root, level_variance, gap, drift = whitening.fixed
    live, size = whitening.operator.live, len(root)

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

    def __init__(self, inputs: Inputs, whitening: SparseWhitening, scales: jax.Array) -> None:
        self.whitening, self.known = whitening, inputs.known is not None
        self.live, self.available = whitening.operator.live, whitening.operator.available
        self.state_sd, self.action_sd = scales[0], scales[1] / jnp.sqrt(whitening.weights)
        self.variance = self.action_sd**2 + whitening.dynamics_variance
        self.visits = whitening.visits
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
        self.level_variance = own + self.state_sd**2 + 1e-30  # `_stretch` takes its log at 0

        # The noise terms of a state, free of the constraint that its shift averages to 0, have a
        # triangular root. `by_state` and `by_pair` say how they move that average.
        self.state_precision = 1 + self.state_sd**2 * self.contrast_weight.sum(axis=1)
        self.pair_sd = jnp.sqrt(self.variance)
        self.by_state = self.state_sd * self.mass / jnp.sqrt(self.state_precision)
        self.by_pair = whitening.policy * self.pair_sd * jnp.sqrt(self.damping)
        self.norm = jnp.sqrt(self.by_state**2 + jnp.sum(self.by_pair**2, axis=1))

    def log_volume(self) -> jax.Array:
        """What the noise terms add to the log Jacobian."""
        if self.known:
            return jnp.zeros(())
        by_state = self.live * jnp.log(self.mass * self.level_variance)
        return 0.5 * (jnp.log(self.damping).sum() - by_state.sum())

    def global_noise(self, standard: Sites) -> jax.Array:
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
            level_gain = level_weight * (1 - self.visits * self.state_sd**2) * self.mass
            level_score = level_gain * jnp.sum(
                self.centre * self.variance * whitening.score, axis=1
            )
            dual = self.damping * whitening.score - self.centre * level_score[:, None]
            gradient += jnp.einsum("sa,sak->k", dual, following.design)
        lower = jnp.linalg.cholesky(gram[:-1, :-1] + following.prior_precision)
        deviation = solve_triangular(lower, normal, trans=1, lower=True)
        return deviation - cho_solve((lower, True), gradient), -jnp.log(jnp.diag(lower)).sum()

    def noise_sites(self, standard: Sites, offset: jax.Array) -> Sites:
        """The model's noise terms, given the residual `offset` that no shift would leave."""
        error_gradient = self.whitening.score + self.information * offset
        state_mean = (
            self.state_sd * jnp.sum(self.damping * error_gradient, axis=1) / self.state_precision
        )

        def pair_mean(state_noise: jax.Array) -> jax.Array:
            shared = self.state_sd * state_noise[:, None]
            return self.pair_sd * self.damping * (error_gradient - self.information * shared)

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
        angle = jnp.arctan2(jnp.sqrt(self.whitening.dynamics_variance), self.action_sd)
        cos, sin, spare = jnp.cos(angle), jnp.sin(angle), standard["dynamics_noise"]
        return {
            "state_noise": state_noise,
            "action_noise": cos * pair_noise - sin * spare,
            "dynamics_noise": sin * pair_noise + cos * spare,
        }
