"""The whitening from a solve in the terms' latent vectors, at the scales that NUTS is at.

So the sampler meets no funnel, whether or not the data pin the residual down.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from numpyro import distributions as dist

from bayes_irl.engines.closed_form.basis.mode import Peak
from bayes_irl.engines.nuts.whitening_maps import ScaleMap, Sites, coefficient_sites, mapped
from bayes_irl.model.numpyro_model import Inputs
from bayes_irl.model.numpyro_terms import scale_site

# A very wide prior would drown the whitening in round-off, so it borrows this share of the data's
# precision.
BORROWED = 1e-4


class DenseWhitening(NamedTuple):
    """The closed form's linear model at temperature 1. Its observations have unit noise."""

    maps: dict[str, ScaleMap]
    mean: np.ndarray  # (K,) and a root of a stand-in for the coefficients' prior
    root: np.ndarray
    sds: np.ndarray  # (K,) of their posterior
    groups: dict[str, np.ndarray]  # by scale's site: the coefficients that it multiplies
    centres: dict[str, np.ndarray]  # and its value at which `root` holds
    on_coefficients: np.ndarray
    on_state: np.ndarray  # (rows, m)
    on_actions: np.ndarray  # (A, rows, m)
    on_errors: np.ndarray  # (A, rows, m)
    observed: np.ndarray

    @classmethod
    def of(cls, peak: Peak, inputs: Inputs) -> Self:
        gaussian, (settings, weights) = peak.gaussian, peak.weighed[:2]
        priors, temperature = peak.linear.model.priors, inputs.temperature
        lengths = (np.array([each.length for each in settings]) + 0.5) / len(priors.basis.roots)
        maps = {"length": ScaleMap.matching(dist.transforms.SigmoidTransform(), lengths, weights)}
        values = temperature * np.array([each.values for each in settings])
        for scale, drawn in zip(priors.scales, values.T, strict=True):
            if scale.is_learnt:
                transform = dist.biject_to(inputs.terms.support(scale.name))
                maps[scale_site(scale.name)] = ScaleMap.matching(transform, drawn, weights)
        groups, centres = {}, {}
        if spreads := priors.spreads:
            for number, scale in enumerate(spreads.priors):
                groups[scale_site(scale.name)] = spreads.group == number
                centres[scale_site(scale.name)] = temperature * spreads.values[number]
        heaviest = gaussian.given(settings[weights.argmax()])
        stand_in = priors.coefficient_precision + BORROWED * heaviest.information
        return cls(
            maps,
            priors.coefficients.mean,
            np.linalg.inv(np.linalg.cholesky(stand_in)).T,
            np.sqrt(np.diag(np.linalg.inv(heaviest.precision))),
            groups,
            centres,
            gaussian.on_coefficients,
            gaussian.on_actions.sum(axis=0),
            gaussian.on_actions @ priors.action_factors,
            gaussian.on_errors @ gaussian.error_roots,
            gaussian.observed,
        )

    def shapes(self, inputs: Inputs) -> dict[str, tuple[int, ...]]:
        actions, _, size = self.on_actions.shape
        return dict.fromkeys(self.maps, ()) | {
            "latent": (len(self.mean) + (2 * actions + 1) * size,)
        }

    def colour(self, standard: Sites, inputs: Inputs) -> tuple[Sites, jax.Array]:
        terms, temperature = inputs.terms, inputs.temperature
        sites, log_jacobian = mapped(self.maps, standard)
        state, action = (
            sites.get(scale_site(name), terms.scales[name]) / temperature
            for name in ("state", "action")
        )
        stretch = jnp.ones(len(self.mean))
        for site, members in self.groups.items():
            stretch = jnp.where(members, sites[site] / self.centres[site], stretch)
        assert terms.smoothness is not None
        smooth, root = terms.smoothness.at(sites["length"]), stretch[:, None] * self.root
        loading = jnp.hstack(
            [
                self.on_coefficients @ root,
                state * self.on_state @ smooth,
                *(action * self.on_actions @ smooth),
                *self.on_errors,
            ]
        )
        latent, volume = _posterior_draw(loading, self.observed, standard["latent"])
        along, noise = latent[: len(root)], latent[len(root) :].reshape(-1, len(smooth))
        sites["state_noise"] = noise[0]
        sites["action_noise"], sites["dynamics_noise"] = jnp.split(noise[1:], 2)
        coefficients = temperature * (self.mean + root @ along)
        bounded, bend = coefficient_sites(terms, coefficients, temperature * self.sds)
        return sites | bounded, log_jacobian + volume + bend + jnp.log(stretch).sum()


def _posterior_draw(
    loading: jax.Array, observed: np.ndarray, standard: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The posterior of a standard normal seen through `loading`, and the map's log Jacobian."""
    identity = jnp.eye(len(loading))
    factor = jnp.linalg.cholesky(identity + loading @ loading.T)
    # I - Jᵀ L⁻ᵀ (L + I)⁻¹ J is a square root of (I + JᵀJ)⁻¹, and its determinant is 1 / det L.
    inner = solve_triangular(factor + identity, loading @ standard, lower=True)
    weighted = cho_solve((factor, True), observed) - solve_triangular(factor.T, inner)
    return standard + loading.T @ weighted, -jnp.log(jnp.diag(factor)).sum()
