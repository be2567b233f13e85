"""The model in NumPyro, in the reward's own units."""

import pickle
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from numpyro import distributions as dist

from bayes_irl.engines.closed_form.tabular.approximate import fit_closed_form
from bayes_irl.engines.closed_form.tabular.linearised import LEAST_VARIANCE
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.model.priors import GaussianPrior, ScalePrior
from bayes_irl.spaces.tabular.jax_bellman import Operator, soft_value

SCALE_SITES = ("state_scale", "action_scale")
SPREAD_SITE = "category_spread"


class SpreadInputs(NamedTuple):
    """The fields of `Categories`."""

    variable: ArrayLike
    widths: ArrayLike
    spreads: ArrayLike


class Inputs(NamedTuple):
    """A model's data and priors as a pytree, so new data of one shape need no new compilation."""

    operator: Operator
    temperature: float
    features: ArrayLike  # centred
    constants: ArrayLike  # (2, S, K) what the centring took from the reward and the potential
    counts: ArrayLike
    coefficient_prior: Any
    categories: SpreadInputs | None  # whose spreads that prior is conditional on
    potential_prior: Any
    scales: tuple[Any, Any] | None  # each a distribution or a number; None without a residual
    weights: ArrayLike
    dynamics_sd: ArrayLike | None  # the error in reward that estimated dynamics amount to
    dynamics_push: ArrayLike  # what holding that error's variance fixed leaves out of the gradient
    known_log_policy: ArrayLike | None

    @classmethod
    def of(cls, model: TabularModel, temperature: float, closed_form: Mixture | None) -> Self:
        """Estimated dynamics need a `closed_form`: their errors matter as the values differ."""
        priors, dynamics_sd, push = model.priors, None, np.zeros(model.process.n_states)
        if closed_form is not None and model.uncertainty is not None:
            dynamics_sd = temperature * np.sqrt(closed_form.dynamics_variance)
            push = closed_form.push
        state, action = (_scale(prior, temperature) for prior in priors.scales)
        return cls(
            Operator.of(model.process),
            temperature,
            model.centred,
            np.array([model.constants, model.levels.potential(model.constants)]),
            model.counts,
            _gaussian(priors.coefficients, temperature),
            None if priors.categories is None else SpreadInputs(**vars(priors.categories)),
            _gaussian(priors.potential, temperature),
            None if model.features_only else (state, action),
            priors.weights,
            dynamics_sd,
            push,
            model.known_log_policy,
        )


def dynamics_fit(model: TabularModel) -> Mixture | None:
    """The closed form that `Inputs.of` needs. NumPyro calls a model often, so the last is kept."""
    if model.uncertainty is None:
        return None
    state, action = (replace(scale, distribution=None) for scale in model.priors.scales)
    arrays = replace(model, priors=replace(model.priors, scales=(state, action)))
    return _fit_by_value(pickle.dumps(arrays))


@lru_cache(maxsize=1)
def _fit_by_value(pickled_model: bytes) -> Mixture:
    return fit_closed_form(pickle.loads(pickled_model), draws=10, seed=0)


def choice_model(inputs: Inputs, coefficients: Any = None, start: Any = None) -> None:
    """Logged choices. `start` is a guess at the potential's coordinates, which saves time."""
    operator, (states, actions) = inputs.operator, jnp.shape(inputs.counts)
    if coefficients is None:
        coefficients = _sample_coefficients(inputs)
    reward = jnp.dot(inputs.features, coefficients)

    # The soft Bellman residual is Gaussian, and here it is written as scale times noise.
    if inputs.scales is not None:
        state_scale, action_scale = _sample_scales(inputs)
        reward += state_scale * _noise("state_noise", states)[:, None]
        reward += action_scale * _noise("action_noise", states, actions) / jnp.sqrt(inputs.weights)
    effective = reward = reward * operator.available
    if inputs.dynamics_sd is not None:
        effective += inputs.dynamics_sd * _noise("dynamics_noise", states, actions)

    # Each reward has one soft-optimal policy, and its soft value is the potential.
    effective /= inputs.temperature
    coordinates = soft_value(operator, effective, jnp.zeros(states) if start is None else start)
    log_policy, _ = operator.normalise(effective - operator.shape(coordinates))
    _record(inputs, coefficients, reward, log_policy, coordinates)
    numpyro.factor("choices", jnp.sum(inputs.counts * log_policy))


def known_policy_model(inputs: Inputs) -> None:
    """The IRL paper's regression of an exactly known log policy on shaping and features."""
    operator, (states, _) = inputs.operator, jnp.shape(inputs.counts)
    coefficients = _sample_coefficients(inputs)
    state_scale, action_scale = _sample_scales(inputs)
    flat = dist.ImproperUniform(dist.constraints.real, (), (states,))
    coordinates = numpyro.sample("coordinates", flat)
    # A terminal state has no potential, and this keeps its unused coordinate in place.
    numpyro.factor("unused", -0.5 * jnp.sum(~operator.live * coordinates**2))
    log_policy = jnp.asarray(inputs.known_log_policy)
    reward = inputs.temperature * (log_policy + operator.shape(coordinates))
    _record(inputs, coefficients, reward, log_policy, coordinates)
    residual = reward - jnp.dot(inputs.features, coefficients)

    # Each state's covariance is diagonal plus a constant, so Woodbury's identity inverts it.
    variance = action_scale**2 / inputs.weights
    if inputs.dynamics_sd is not None:
        variance += jnp.square(inputs.dynamics_sd)
    variance = jnp.maximum(variance, LEAST_VARIANCE * inputs.temperature**2)
    precision = operator.available / variance
    mass = jnp.sum(precision, axis=1) + ~operator.live
    level = jnp.sum(precision * residual, axis=1) / mass
    level_variance = 1 / mass + state_scale**2
    by_pair = precision * (residual - level[:, None]) ** 2 + operator.available * jnp.log(variance)
    by_state = operator.live * (level**2 / level_variance + jnp.log(mass * level_variance))
    numpyro.factor("residuals", -0.5 * (jnp.sum(by_pair) + jnp.sum(by_state)))


def _record(
    inputs: Inputs,
    coefficients: ArrayLike,
    reward: jax.Array,
    log_policy: jax.Array,
    coordinates: jax.Array,
) -> None:
    potential = inputs.temperature * inputs.operator.potential(coordinates)
    numpyro.factor("potential_prior", inputs.potential_prior.log_prob(potential))
    if inputs.dynamics_sd is not None:
        numpyro.factor("dynamics", jnp.dot(inputs.dynamics_push, coordinates))
    per_step, in_all = jnp.dot(inputs.constants, coefficients)
    numpyro.deterministic("reward", reward + per_step[:, None] * inputs.operator.available)
    numpyro.deterministic("potential", potential + in_all)
    numpyro.deterministic("log_policy", log_policy)
    numpyro.deterministic("policy", inputs.operator.policy(log_policy))


def _sample_coefficients(inputs: Inputs) -> jax.Array:
    prior, categories = inputs.coefficient_prior, inputs.categories
    if categories is not None:
        widths = inputs.temperature * categories.widths
        spreads = numpyro.sample(SPREAD_SITE, dist.HalfNormal(widths).to_event(1))
        stretch = jnp.append(spreads / inputs.temperature / categories.spreads, 1)
        root = stretch[categories.variable, None] * prior.scale_tril
        prior = dist.MultivariateNormal(prior.loc, scale_tril=root)
    return numpyro.sample("coefficients", prior)


def _sample_scales(inputs: Inputs) -> jax.Array:
    assert inputs.scales is not None
    scales = [
        numpyro.sample(name, scale) if isinstance(scale, dist.Distribution) else scale
        for name, scale in zip(SCALE_SITES, inputs.scales, strict=True)
    ]
    return numpyro.deterministic("residual_scale", jnp.array(scales))


def _noise(name: str, *shape: int) -> jax.Array:
    return numpyro.sample(name, dist.Normal().expand(shape).to_event())


def _gaussian(prior: GaussianPrior, temperature: float) -> Any:
    if prior.root.nnz <= len(prior.mean):
        widths = temperature / prior.root.diagonal()
        return dist.Normal(temperature * prior.mean, widths).to_event(1)
    root = temperature * np.tril(prior.covariance_root())
    return dist.MultivariateNormal(temperature * prior.mean, scale_tril=root)


def _scale(prior: ScalePrior, temperature: float) -> Any:
    if prior.fixed is not None:
        return temperature * prior.fixed
    return dist.HalfNormal(temperature) if prior.distribution is None else prior.distribution
