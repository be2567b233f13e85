"""NUTS on the continuous model: the exact likelihood, and the soft value with its curvature.

Every unknown is a linear image of standard normals, which the closed form whitens at the current
scales. So the sampler meets no funnel, whether or not the data pin the residual down.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from scipy.special import log_softmax, logit

from bayes_irl.engines.closed_form.basis.mode import Peak, Sample
from bayes_irl.engines.nuts.chains import Target, run_chains
from bayes_irl.model.priors import SCALE_GRID
from bayes_irl.spaces.basis.log import thin

_CORRECTIONS = 3


class Bellman(NamedTuple):
    """The soft value: linear in Q over the whole log, with its curvature taken on a sample."""

    lookahead: Any  # (p, m)
    slope: Any  # (m, p)
    offset: Any  # (m,)
    inverse: Any  # (m, m): of the linearised equation
    columns: Any  # (n, width)
    log_policy: Any  # (n, A), where the value was linearised
    projector: Any  # (m, n)


class Data(NamedTuple):
    columns: Any  # (n, width)
    chosen: Any  # (n, A) counts
    places: Any
    bellman: Bellman
    potential_rows: Any
    potential_targets: Any
    coefficient_mean: Any
    coefficient_precision: Any
    coefficient_root: Any  # of a stand-in for the prior, for the whitening alone
    roots: Any  # (lengths, m, m), symmetric so that they can be interpolated
    action_factors: Any
    error_roots: Any
    overlap: Any
    loadings: Any  # on the coefficients, the residual and the dynamics' error
    observed: Any
    fixed_scales: Any  # (2,), NaN where learnt
    log_densities: Any  # (2, grid)
    centre: Any  # (3,) of the log scales and the length's logit
    spread: Any


def sample_nuts(
    peak: Peak, chains: int, draws: int, seed: int, tick: Callable[[int], object]
) -> tuple[Sample, dict[str, np.ndarray]]:
    """The draws, one chain after another, and the sampler's statistics (chains, draws)."""
    design = peak.linear.model.design
    size = design.n_features + (2 * design.n_actions + 1) * design.basis.size
    with jax.enable_x64(True):
        records, statistics = run_chains(
            Target(_energy, _record),
            _data(peak),
            {"scales": (3,), "latent": (size,)},
            chains=chains,
            draws=draws,
            seed=seed,
            tick=tick,
        )
    flat = {name: np.concatenate(list(values)) for name, values in records.items()}
    return Sample(**flat), statistics


def _model(position: dict[str, jax.Array], data: Data) -> tuple[jax.Array, dict[str, jax.Array]]:
    scales, root, log_density = _scales(position["scales"], data)
    latent, log_jacobian = _whiten(position["latent"], scales, root, data)
    count, size = len(data.coefficient_mean), len(root)
    state, (action, error) = (
        latent[count : count + size],
        latent[count + size :].reshape(2, -1, size),
    )

    coefficients = data.coefficient_mean + data.coefficient_root @ latent[:count]
    own = jnp.einsum("aij,aj->ai", data.action_factors, action @ root)
    residual = scales[0] * root @ state + scales[1] * own
    mimicked = jnp.einsum("akm,am->k", data.overlap, residual)
    reward = jnp.concatenate([coefficients - mimicked, residual.ravel()])
    error = jnp.pad(jnp.einsum("aij,aj->ai", data.error_roots, error).ravel(), (count, 0))
    potential = _soft_value(reward + error, data.places, data.bellman)
    q = reward + error + data.bellman.lookahead @ potential

    shift = coefficients - data.coefficient_mean
    log_density += log_jacobian - latent[count:] @ latent[count:] / 2
    log_density -= shift @ data.coefficient_precision @ shift / 2
    log_density -= jnp.sum((data.potential_rows @ potential - data.potential_targets) ** 2) / 2
    log_density += jnp.vdot(data.chosen, jax.nn.log_softmax(data.columns @ (data.places @ q).T))
    record = {"coefficients": coefficients, "reward": reward, "error": error, "q": q}
    return log_density, record | {"scales": scales}


def _energy(position: dict[str, jax.Array], data: Data) -> jax.Array:
    return -_model(position, data)[0]


def _record(position: dict[str, jax.Array], data: Data) -> dict[str, jax.Array]:
    return _model(position, data)[1]


def _scales(standard: jax.Array, data: Data) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The two scales, the residual's covariance root, and their log prior density."""
    free = data.centre + data.spread * standard
    learnt = jnp.isnan(data.fixed_scales)
    densities = jax.vmap(lambda x, table: jnp.interp(x, np.log(SCALE_GRID), table, -1e30, -1e30))(
        free[:2], data.log_densities
    )
    log_density = jnp.where(learnt, densities + free[:2], -(standard[:2] ** 2) / 2).sum()
    log_density += jax.nn.log_sigmoid(free[2]) + jax.nn.log_sigmoid(-free[2])
    # Between two of the closed form's length scales, the root is a blend of theirs.
    steps = np.arange(len(data.roots))
    blend = jnp.maximum(1 - jnp.abs(steps - steps[-1] * jax.nn.sigmoid(free[2])), 0.0)
    scales = jnp.where(learnt, jnp.exp(free[:2]), data.fixed_scales)
    return scales, jnp.tensordot(blend, data.roots, 1), log_density


def _whiten(
    standard: jax.Array, scales: jax.Array, root: jax.Array, data: Data
) -> tuple[jax.Array, jax.Array]:
    """Map standard normals to the closed form's posterior at these scales, with log Jacobian."""
    on_coefficients, on_actions, on_errors = data.loadings
    loading = jnp.hstack(
        [
            on_coefficients @ data.coefficient_root,
            scales[0] * on_actions.sum(axis=0) @ root,
            *(scales[1] * on_actions @ data.action_factors @ root),
            *(on_errors @ data.error_roots),
        ]
    )
    identity = jnp.eye(len(loading))
    factor = jnp.linalg.cholesky(identity + loading @ loading.T)
    # I - Jᵀ L⁻ᵀ (L + I)⁻¹ J is a square root of (I + JᵀJ)⁻¹, and its determinant is 1 / det L.
    inner = solve_triangular(factor + identity, loading @ standard, lower=True)
    pull = cho_solve((factor, True), data.observed) - solve_triangular(factor.T, inner)
    return standard + loading.T @ pull, -jnp.log(jnp.diag(factor)).sum()


def _soft_value(reward: jax.Array, places: jax.Array, bellman: Bellman) -> jax.Array:
    """The linearised solution, corrected a few times for the soft value's curvature.

    Far from the logged policy the projected equation can have false roots, where the value runs
    away past the edge of the data. So it is not iterated to a fixed point.
    """
    linear = bellman.inverse @ (bellman.slope @ reward + bellman.offset)
    potential = linear
    for _ in range(_CORRECTIONS):
        q = reward + bellman.lookahead @ potential
        log_policy = jax.nn.log_softmax(bellman.columns @ (places @ q).T)
        # The soft value exceeds its tangent by the divergence between the two policies.
        excess = (jnp.exp(bellman.log_policy) * (bellman.log_policy - log_policy)).sum(axis=1)
        potential = linear + bellman.inverse @ (bellman.projector @ excess)
    return potential


def _data(peak: Peak) -> Data:
    linear, gaussian = peak.linear, peak.gaussian
    design, priors = linear.model.design, linear.model.priors
    choices, size = design.choices, design.basis.size
    rows = thin(len(choices.states), max(10 * size, 500))
    columns = design.columns(np.vstack([choices.states[rows], design.basis.knot_states()]))
    basis = columns[:, :size]
    bellman = Bellman(
        linear.lookahead,
        linear.expansion.value_slope,
        linear.expansion.value_offset,
        np.linalg.inv(linear.bellman),
        columns,
        log_softmax(columns @ (design.places @ linear.q).T, axis=1),
        design.project(basis.T @ basis, basis.T),
    )
    points = np.array(peak.weighed.scales)
    lengths = logit((points[:, 2] + 0.5) / len(priors.roots))
    free = np.column_stack([np.log(points[:, :2] + 1e-6), lengths])
    centre = peak.weighed.weights @ free
    spread = np.sqrt(peak.weighed.weights @ (free - centre) ** 2)
    potential_rows, potential_targets = priors.potential or (np.zeros((0, size)), np.zeros(0))
    # A very wide prior would drown the whitening in round-off.
    information = gaussian.given(peak.weighed.scales[peak.weighed.weights.argmax()]).information
    stand_in = priors.coefficient_precision + 1e-4 * information
    factors = [np.linalg.svd(root)[:2] for root in priors.roots]
    return Data(
        np.vstack([block.columns for block in design.blocks()]),
        choices.counts[:, None] * np.eye(design.n_actions)[choices.actions],
        design.places,
        bellman,
        potential_rows,
        potential_targets,
        priors.coefficients.mean,
        priors.coefficient_precision,
        np.linalg.inv(np.linalg.cholesky(stand_in)).T,
        np.array([left * singular @ left.T for left, singular in factors]),
        priors.action_factors,
        gaussian.error_roots,
        gaussian.overlap,
        (gaussian.on_coefficients, gaussian.on_actions, gaussian.on_errors),
        gaussian.observed,
        np.array([np.nan if scale.fixed is None else scale.fixed for scale in priors.scales]),
        np.array(
            [0 * SCALE_GRID if s.log_density is None else s.log_density for s in priors.scales]
        ),
        centre,
        np.where(spread > 1e-6, spread, 1.0),
    )
