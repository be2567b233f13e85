"""The whitening from the paper's sparse normal equations, in JAX.

The map follows the sampled scales, which removes their funnel. For the potential that costs a
factorisation for each gradient, so a large problem factorises beforehand, and follows to first
order. Beyond that it stretches. The smooth term's few weights always follow its scale and length.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike

from bayes_irl.engines.closed_form.spreads import Strengths
from bayes_irl.engines.nuts.sparse_root import SparseRoot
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
    design: (
        np.ndarray | jax.Array
    )  # (S, A, S + K + M): the offset's derivative in the global unknowns
    prior_precision: np.ndarray  # this and the gradient leave out the smooth term's prior
    prior_gradient: np.ndarray


class ScaleSlopes(NamedTuple):
    """How the Gaussian of the global unknowns moves with each of the two scales."""

    potential: np.ndarray  # (2, S, 1 + K) its mean, and then its change with each coefficient
    coefficients: np.ndarray  # (2, K) their mean
    log_sds: np.ndarray  # (2, K) theirs, each given the later ones
    shear: np.ndarray  # (2, K, K) and their regression on those
    modes: np.ndarray  # (2, M) the evidence's slope in the weights


class Fixed(NamedTuple):
    root: SparseRoot  # of the potential's covariance given the other global unknowns
    # (S, 1 + K + M): from the potential that leaves no residual, at the mean and per unknown.
    gap: np.ndarray
    slopes: ScaleSlopes


class ModeWeights(NamedTuple):
    """The smooth term's weights (M,), and the log evidence near their mean. M may be 0."""

    mean: np.ndarray
    slope: np.ndarray
    information: np.ndarray


class SparseWhitening(NamedTuple):
    """The closed form's linear model at temperature 1.

    Its global unknowns are the potential's deviation from the mean (S), then the coefficients'
    in standard deviations (K), and then that of the smooth term's weights (M). Each is given the
    later ones. The rest are each state's noise terms.
    """

    operator: Operator
    information: np.ndarray  # (S, A) the log's, about the log policy
    weights: np.ndarray
    scales: np.ndarray  # of the noise terms, at the centre
    maps: dict[str, ScaleMap]  # by the site of each learnt scale or length
    strengths: dict[str, Strengths]  # by the site of each column term's learnt scale
    modes: ModeWeights
    coefficients: np.ndarray
    coefficient_columns: np.ndarray  # (K, K + M)
    coordinates: np.ndarray
    coordinate_columns: np.ndarray  # (S, K + M)
    offset: np.ndarray | jax.Array  # the noise terms' sum at the mean
    offset_columns: np.ndarray | jax.Array  # (S, A, K + M)
    policy: np.ndarray
    score: np.ndarray
    dynamics_variance: np.ndarray
    following: Following | None
    fixed: Fixed | None
    anchor: Anchor | None

    def shapes(self, inputs: Inputs) -> dict[str, tuple[int, ...]]:
        shapes = dict.fromkeys(self.maps, ()) | {"coefficients": self.coefficients.shape}
        if inputs.terms.smooth is not None:
            shapes["smooth_noise"] = self.modes.mean.shape
        if inputs.terms.loadings:
            shapes["state_noise"] = self.coordinates.shape
            if inputs.known is None:
                shapes["action_noise"] = self.policy.shape
                shapes |= {site: part.shape for site, part in inputs.tasks[0].errors.items()}
        return shapes

    def colour(self, standard: Sites, inputs: Inputs) -> tuple[Sites, jax.Array]:
        if self.following is None or "discount" not in inputs.chances:
            return self._colour(standard, inputs)
        # The same log policy and potential leave another residual at another discount.
        operator, size = cast(Operator, inputs.tasks[0].space), len(self.coordinates)
        potentials = jnp.vstack([jnp.eye(size), self.coordinate_columns.T, self.coordinates])
        change = jax.vmap(lambda x: operator.shape(x) - self.operator.shape(x), 0, 2)(potentials)
        design = self.following.design + change[..., :-1]
        sites, log_jacobian = self._replace(
            operator=operator,
            offset=self.offset + change[..., -1],
            offset_columns=design[..., size:],
            following=self.following._replace(design=design),
        )._colour(standard, inputs)
        system = jnp.einsum("sa,sat->st", self.policy, design[..., :size])
        return sites, log_jacobian + jnp.linalg.slogdet(system + jnp.diag(~operator.live))[1]

    def _colour(self, standard: Sites, inputs: Inputs) -> tuple[Sites, jax.Array]:
        terms, temperature = inputs.terms, inputs.temperature
        sites, log_jacobian = mapped(self.maps, standard)
        along = standard["coefficients"]
        for site, strengths in self.strengths.items():
            along, volume = _follow_spread(strengths, sites[site] / temperature, along)
            log_jacobian += volume
        drawn = {n: sites.get(scale_site(n), x) for n, x in terms.residual_scales.items()}
        scales = jnp.array([drawn["state"], drawn["action"]]) / temperature
        mode_sds, smooth = jnp.zeros(0), standard.get("smooth_noise", jnp.zeros(0))
        if terms.smooth is not None:
            length = sites.get("smooth_length", terms.smooth.length)
            mode_sds = terms.smooth.sds(drawn["smooth"] / temperature, length)

        size, count = len(self.coordinates), len(self.coefficients)
        followed, deviation = self.followed(scales), jnp.zeros(size)
        local = _Local(inputs, self, followed) if terms.loadings else None
        if local is not None:
            deviation = local.global_noise(standard)
            log_jacobian += local.log_volume()
        if local is not None and self.following is not None:
            normal = jnp.concatenate([deviation, along, smooth])
            unknowns, volume = self._draw(*local.quadratic(self.following), mode_sds, normal)
            deviation, along, smooth = jnp.split(unknowns, [size, size + count])
            log_jacobian += volume
        elif terms.smooth is not None:
            slope = self.modes.slope
            if self.fixed is not None:
                slope += (followed - self.scales) @ self.fixed.slopes.modes
            smooth, volume = self._draw(self.modes.information, -slope, mode_sds, smooth)
            log_jacobian += volume
        along = jnp.append(along, mode_sds * smooth - self.modes.mean)
        if self.fixed is not None:
            deviation, along, volume = _stretch(inputs, self, followed, deviation, along)
            log_jacobian += volume

        free = self.coefficients + self.coefficient_columns @ along
        root = self.coefficient_columns[:, :count]
        sds = temperature * jnp.linalg.norm(root, axis=1)
        bounded, volume = coefficient_sites(terms, temperature * free, sds)
        coefficients = jnp.concatenate(list(bounded.values())) / temperature
        # The rest must follow the coefficients to wherever their bounds moved them.
        along = along.at[:count].add(solve_triangular(root, coefficients - free))
        sites |= bounded
        sites["coordinates"] = self.coordinates + deviation + self.coordinate_columns @ along
        if local is not None and inputs.known is None:
            offset = self.offset + self.operator.shape(deviation) + self.offset_columns @ along
            sites |= local.noise_sites(standard, offset)
            if "shared_noise" in standard:
                sites["shared_noise"] = standard["shared_noise"]
        explained = jnp.dot(terms.matrix, coefficients)
        if terms.smooth is not None:
            sites["smooth_noise"] = smooth
            explained += terms.smooth.reward(mode_sds * smooth)
        if self.anchor is not None:
            volume += _bend(inputs, self, explained, scales, sites)
        return sites, log_jacobian + volume

    def followed(self, scales: jax.Array | np.ndarray) -> jax.Array:
        """The noise terms' scales, as the map takes them."""
        return jnp.hypot(scales, LEAST_FOLLOWED * self.scales * (self.anchor is None) + NO_SCALE)

    def _draw(
        self, precision: ArrayLike, gradient: ArrayLike, mode_sds: jax.Array, normal: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The last global unknowns, from a quadratic cost in them, and their Gaussian's log volume.

        The smooth term's weights gain their prior here, and come back in its `mode_sds`.
        """
        others = len(normal) - len(mode_sds)
        units = jnp.append(jnp.ones(others), mode_sds)
        gradient = units * (gradient - jnp.dot(precision, jnp.pad(self.modes.mean, (others, 0))))
        prior = np.diag(1.0 * (np.arange(len(normal)) >= others))
        lower = jnp.linalg.cholesky(units[:, None] * precision * units + prior)
        deviation = solve_triangular(lower, normal, trans=1, lower=True)
        return deviation - cho_solve((lower, True), gradient), -jnp.log(jnp.diag(lower)).sum()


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
    if (shared := inputs.tasks[0].shared_error) is not None:
        reward += shared(sites["shared_noise"]) / inputs.temperature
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


def departure[Array: (np.ndarray, jax.Array)](scales: Array, central: Array) -> Array:
    """The log of their ratio while that is small. It is bounded, so slopes in it are safe."""
    return (scales**2 - central**2) / (scales**2 + central**2 + NO_SCALE**2)


def _stretch(
    inputs: Inputs,
    whitening: SparseWhitening,
    scales: jax.Array,
    normal: jax.Array,
    along: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A large problem's potential, its other global unknowns, and their log volume.

    The potential shrinks towards the one that leaves no residual, as the residual itself does.
    """
    assert whitening.fixed is not None
    root, gap, slopes = whitening.fixed
    live, count = whitening.operator.live, len(whitening.coefficients)

    def log_level_sd(scales: jax.Array) -> jax.Array:
        variance = _Local(inputs, whitening, scales).level_variance
        return 0.5 * jnp.sum(live * jnp.log(variance)) / live.sum()

    central = whitening.followed(whitening.scales)
    change, departed = scales - central, departure(scales, central)
    wider = (central * departed) @ slopes.log_sds
    own = jnp.exp(wider) * along[:count]
    own += (central * departed) @ (slopes.shear @ own) + change @ slopes.coefficients
    along, own = along.at[:count].set(own), jnp.append(1, own)
    drawn, volume = root(normal, departed)
    # The stretch brings a drift and a width of its own, which must not count twice.
    at_centre, slope = jax.value_and_grad(log_level_sd)(central)
    log_stretch, counted = log_level_sd(scales) - at_centre, slope @ (central * departed)
    drift = change @ (slopes.potential @ own) - (slope @ change) * (gap[:, : 1 + count] @ own)
    stretch = jnp.exp(log_stretch)
    deviation = stretch * (jnp.exp(-counted) * drawn + drift)
    deviation += (stretch - 1) * (gap @ jnp.append(1, along))
    volume += wider.sum() + live.sum() * (log_stretch - counted)
    return jnp.where(live, deviation, normal), along, volume


class _Local:
    """Each state's part of the linear model: `StateWeights`, differentiable in the scales."""

    def __init__(self, inputs: Inputs, whitening: SparseWhitening, scales: jax.Array) -> None:
        self.whitening, self.known = whitening, inputs.known is not None
        self.live, self.available = whitening.operator.live, whitening.operator.available
        self.state_sd = scales[0]
        self.action_sd = jnp.sqrt(scales[1] ** 2 / whitening.weights + LEAST_VARIANCE)
        self.variance = self.action_sd**2 + whitening.dynamics_variance
        self.information = whitening.information
        self.damping = 1 / (1 + self.information * self.variance)
        self.contrast_weight = self.information * self.damping
        if self.known:
            self.contrast_weight = self.available / self.variance
        total = self.contrast_weight.sum(axis=1)
        self.centre = self.contrast_weight / (total[:, None] + NO_SCALE**2)
        self.state_precision = 1 + self.state_sd**2 * total
        self.levels = [(self.centre, total / self.state_precision)]
        if self.known:
            self.level_variance = self.state_precision / (total + ~self.live)
            return

        # The noise terms of a state, free of the constraint that its shift averages to 0, have a
        # triangular root. `by_state` and `by_pair` say how they move that average.
        damped = whitening.policy * self.damping
        self.mass, self.pair_sd = damped.sum(axis=1) + ~self.live, jnp.sqrt(self.variance)
        self.by_state = self.state_sd * self.mass / jnp.sqrt(self.state_precision)
        self.by_pair = whitening.policy * self.pair_sd * jnp.sqrt(self.damping)
        self.norm = jnp.sqrt(self.by_state**2 + jnp.sum(self.by_pair**2, axis=1))
        self.level_variance = self.norm**2 * self.state_precision / self.mass
        # The constraint is a second level.
        self.gain = self.state_sd**2 / self.state_precision
        direction = damped - (self.gain * self.mass)[:, None] * self.contrast_weight
        self.levels.append((direction, self.live / self.norm**2))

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

    def quadratic(self, following: Following) -> tuple[jax.Array, jax.Array]:
        """The precision and the gradient of the global unknowns' cost, at these scales."""
        whitening = self.whitening
        columns = jnp.concatenate([following.design, whitening.offset[..., None]], axis=2)
        means = [jnp.einsum("sa,sak->sk", direction, columns) for direction, _ in self.levels]
        rows = jnp.vstack([(columns - means[0][:, None]).reshape(-1, columns.shape[2]), *means])
        weights = [self.contrast_weight.ravel(), *(weight for _, weight in self.levels)]
        gram = (rows.T * jnp.concatenate(weights)) @ rows
        gradient = gram[:-1, -1] + following.prior_gradient
        if not self.known:
            dual, (direction, weight) = self.damping * whitening.score, self.levels[1]
            shared = self.gain * dual.sum(axis=1)
            miss = self.mass * shared + jnp.sum(whitening.policy * self.variance * dual, axis=1)
            dual -= self.contrast_weight * shared[:, None] + direction * (weight * miss)[:, None]
            gradient += jnp.einsum("sa,sak->k", dual, following.design)
        return gram[:-1, :-1] + following.prior_precision, gradient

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
