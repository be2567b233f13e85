"""The parts of a whitening that no space changes: the scales, and the coefficients' support."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro.distributions.transforms import Transform

from bayes_irl.model.numpyro_terms import TermInputs

type Sites = dict[str, jax.Array]

# The narrowest that a scale's map may be, as when one point holds all of its weight.
LEAST_WIDTH = 1e-6


class ScaleMap(NamedTuple):
    """From a standard normal variable to one bounded site."""

    transform: Transform
    centre: float
    width: float

    @classmethod
    def matching(cls, transform: Transform, values: np.ndarray, weights: np.ndarray) -> Self:
        """The map whose unconstrained side has the mean and sd of weighted `values`."""
        free = np.asarray(transform.inv(values))
        centre = weights @ free
        width = np.sqrt(weights @ (free - centre) ** 2)
        return cls(transform, centre, width if width > LEAST_WIDTH else np.float64(1))

    def __call__(self, standard: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The site's value and the log Jacobian."""
        free = self.centre + self.width * standard
        value = self.transform(free)
        return value, self.transform.log_abs_det_jacobian(free, value)


def mapped(maps: dict[str, ScaleMap], standard: Sites) -> tuple[Sites, jax.Array]:
    """The sites that have a map, and the log Jacobian of them all."""
    found = {site: each(standard[site]) for site, each in maps.items()}
    log_jacobian = sum((volume for _, volume in found.values()), jnp.zeros(()))
    return {site: value for site, (value, _) in found.items()}, log_jacobian


def coefficient_sites(
    terms: TermInputs, coefficients: jax.Array, sds: jax.Array
) -> tuple[Sites, jax.Array]:
    """Split the joined `coefficients` into their sites, each moved into its prior's support.

    Also returns the log Jacobian. `sds` are the coefficients' posterior ones.
    """
    sites, log_jacobian, start = {}, jnp.zeros(()), 0
    for site, prior in terms.priors.items():
        part = slice(start, start := start + prior.shape()[0])
        sites[site], volume = _into(prior.support, coefficients[part], sds[part])
        log_jacobian += volume
    return sites, log_jacobian


def _into(
    support: dist.constraints.Constraint, free: jax.Array, sds: jax.Array
) -> tuple[jax.Array, jax.Array]:
    each = support
    while isinstance(each, dist.constraints.independent):
        each = each.base_constraint
    if each.event_dim:
        # Such as an ordered vector. A simplex has one freedom fewer, whose variable idles.
        transform, standard = dist.biject_to(support), free / sds
        (used,) = transform.inverse_shape(free.shape)
        value = transform(standard[:used])
        volume = transform.log_abs_det_jacobian(standard[:used], value)
        return value, volume - jnp.sum(standard[used:] ** 2) / 2
    # A bound bends the map only near itself, so that the whitening holds elsewhere.
    low, high = (getattr(each, f"{end}_bound", None) for end in ("lower", "upper"))
    unit, value, log_jacobian = sds / 2, free, jnp.zeros(())
    if low is not None and high is not None:
        # Between two bounds it is the difference of two such bends.
        above, below = (free - low) / unit, (high - free) / unit
        value = low + unit * (jax.nn.softplus(above) - jax.nn.softplus(-below))
        return value, jnp.sum(jax.nn.log_sigmoid(above) + jax.nn.log_sigmoid(below))
    for bound, sign in ((low, 1), (high, -1)):
        if bound is not None:
            inside = sign * (free - bound) / unit
            value = bound + sign * unit * jax.nn.softplus(inside)
            log_jacobian = jax.nn.log_sigmoid(inside).sum()
    return value, log_jacobian
