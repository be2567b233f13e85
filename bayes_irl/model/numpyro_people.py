"""People who differ, as NumPyro sites at temperature 1, and the likelihood of their choices.

Person i's coefficients are θ + d[type] + Γ zᵢ + L uᵢ, where θ is the population's mean.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.linalg import solve_triangular
from numpyro import distributions as dist
from scipy.linalg import helmert

from bayes_irl.model.likelihoods import Multinomial
from bayes_irl.model.numpyro_terms import standard_normal
from bayes_irl.model.terms.people import SHARE_WIDTH, SPREAD_FREEDOM, PriorWidths

# Before the name of each of the people's sites.
SCOPE = "people/"


class Differences(NamedTuple):
    """How people differ from their mean, in m moving coefficients of which V have a spread."""

    types: jax.Array  # (T, m) d, which averages to 0 under the population's shares
    share_logits: jax.Array  # (1 + Z, T)
    effects: jax.Array  # (Z, V) Γ, which is 0 where there are types
    root: jax.Array  # (V, V) L


class PopulationPrior(NamedTuple):
    """The `priors` are by site. One over types is on T − 1 contrasts, since their sum is idle."""

    priors: dict[str, dist.Distribution]
    contrasts: np.ndarray  # (T − 1, T), orthonormal
    varying: np.ndarray  # (V, m) picks those with a spread from the moving coefficients
    regressors: np.ndarray  # (N, 1 + Z): 1, and the standardised covariates
    weights: np.ndarray  # (N,)

    @classmethod
    def of(
        cls,
        widths: PriorWidths,
        varying: np.ndarray,
        n_types: int,
        correlated: bool,
        covariates: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        """`widths` are those of the moving coefficients, and `varying` positions among them."""

        def normal(rows: int, sds: np.ndarray) -> dist.Distribution:
            return dist.Normal(0.0, np.tile(sds, (rows, 1))).to_event()

        count, extra = len(varying), covariates.shape[1]
        spreads = dist.StudentT(SPREAD_FREEDOM, 0.0, widths.spreads[varying])
        priors = {
            "types": normal(n_types - 1, widths.types),
            "share_logits": normal(1 + extra, np.full(n_types - 1, SHARE_WIDTH)),
            "effects": normal(extra * (n_types == 1), widths.types[varying]),
            "spreads": dist.FoldedDistribution(spreads).to_event(),
        }
        if correlated:
            priors["correlation_root"] = dist.LKJCholesky(count, 1.0)
        return cls(
            {SCOPE + name: prior for name, prior in priors.items() if all(prior.shape())},
            helmert(n_types),
            np.eye(len(widths.types))[varying],
            np.column_stack([np.ones(len(weights)), covariates]),
            weights,
        )

    def sample(self) -> Differences:
        return self.at({site: numpyro.sample(site, prior) for site, prior in self.priors.items()})

    def at(self, sites: Mapping[str, jax.Array]) -> Differences:
        def site(name: str, *shape: int) -> jax.Array:
            return sites.get(SCOPE + name, jnp.zeros(shape))

        (count, size), free, width = (
            self.varying.shape,
            len(self.contrasts),
            self.regressors.shape[1],
        )
        types = self.contrasts.T @ site("types", free, size)
        logits = site("share_logits", width, free) @ self.contrasts
        shares = self.weights @ jnp.exp(self.log_shares(logits)) / self.weights.sum()
        correlations = sites.get(SCOPE + "correlation_root", jnp.eye(count))
        root = site("spreads", count)[:, None] * correlations
        return Differences(types - shares @ types, logits, site("effects", width - 1, count), root)

    def log_shares(self, logits: jax.Array) -> jax.Array:
        """(N, T) each person's chance of each type, before their choices are seen."""
        return jax.nn.log_softmax(self.regressors @ logits)


class Locator(NamedTuple):
    """The location (F,) of the closed form's surface that best matches the mean person."""

    offset: np.ndarray
    on_coefficients: np.ndarray  # (F, m)
    on_log_policy: np.ndarray  # (F, n, A)
    moving: np.ndarray  # (m, F) the location's change with each moving coefficient

    def __call__(self, coefficients: jax.Array, log_policy: jax.Array) -> jax.Array:
        own = self.offset + self.on_coefficients @ coefficients
        return own + jnp.tensordot(self.on_log_policy, log_policy, 2)


class Guide(NamedTuple):
    """Each person's likelihood as each type (N, T), as a quadratic around a location of 0.

    It only places the draws of u, and so changes the sampler's speed and not its target.
    """

    slope: np.ndarray  # (N, T, V)
    across: np.ndarray  # (N, T, V, F) how that falls with the location
    precision: np.ndarray  # (N, T, V, V) and with the varying coefficients

    def sample(self, means: jax.Array, root: jax.Array) -> tuple[jax.Array, jax.Array]:
        """u (N, T, V) at mean locations (N, T, F), and the log of its density over the guide's."""
        noise = standard_normal(SCOPE + "noise", (len(means), len(root)))[:, None]
        slope = (self.slope - jnp.sum(self.across * means[:, :, None], axis=-1)) @ root
        precision = jnp.tensordot(self.precision, root[:, None, :, None] * root[:, None], 2)
        factor = jnp.linalg.cholesky(jnp.eye(len(root)) + precision)
        white = solve_triangular(factor, slope[..., None], lower=True) + noise[..., None]
        latent = solve_triangular(factor, white, trans=1, lower=True)[..., 0]
        volume = jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1))
        return latent, jnp.sum((noise**2 - latent**2) / 2 - volume, axis=-1)


class Multiquadrics(NamedTuple):
    """The M curves of the closed form's surface, as `Curves` describes them."""

    centre: np.ndarray  # (m,)
    whitener: np.ndarray
    anchors: np.ndarray
    mixing: np.ndarray

    def __call__(self, moving: jax.Array) -> jax.Array:
        points = (moving - self.centre) @ self.whitener
        squares = jnp.sum(points**2, axis=-1, keepdims=True) + jnp.sum(self.anchors**2, axis=1)
        return jnp.sqrt(1 + squares - 2 * points @ self.anchors.T) @ self.mixing


class PersonRows(NamedTuple):
    """The states in which each person chose, in P padded runs of W. Long axes last is quickest."""

    person: np.ndarray  # (P,), sorted
    state: np.ndarray  # (P, W)
    counts: np.ndarray  # (A, P, W)
    available: np.ndarray  # (A, P, W)
    surface: np.ndarray  # (P, V + M, A, W) the logits' slopes in the varying parts and the curves

    def log_prob(
        self, log_policies: jax.Array, inputs: jax.Array | None, lapse: float | None
    ) -> jax.Array:
        """(P, T) under policies (T, n, A) that each person's `inputs` (N, T, V + M) move."""
        own = log_policies.mT[..., self.state]
        if inputs is not None:
            # As a matrix product, its gradient would transpose the whole surface each time.
            moves = jnp.sum(inputs[self.person][..., None, None] * self.surface[:, None], axis=2)
            own += moves.transpose(1, 2, 0, 3)
            own = jax.nn.log_softmax(own, axis=1, where=self.available)
        own = jnp.where(self.available, own, 0)
        if lapse is not None:
            slips = self.available / self.available.sum(axis=0)
            own = Multinomial(self.counts, slips, lapse).log_chances(own)
        return jnp.sum(self.counts * own, axis=(1, 3)).T


class PeopleLikelihood(NamedTuple):
    """Each type's policy is solved exactly. A person's differs from it as the surface says."""

    population: PopulationPrior
    moving: np.ndarray  # (m,) positions among the coefficients
    rewards: np.ndarray  # (m, ...) what each of those pays
    rows: PersonRows
    locator: Locator
    guide: Guide
    curves: Multiquadrics | None  # None if no one looks ahead, so that logits are linear

    def log_prob(
        self,
        coefficients: jax.Array,
        log_policy: jax.Array,
        after: Callable[[jax.Array, bool], jax.Array],
        lapse: float | None,
    ) -> jax.Array:
        """From the mean person's coefficients and log policy, with the types summed out.

        `after` gives the log policy after a change of the reward, and is told whether to solve.
        All people share any `lapse`.
        """
        population, locator = self.population, self.locator
        types, logits, effects, root = differences = population.sample()
        location = locator(coefficients[self.moving], log_policy)
        joint, log_policies = population.log_shares(logits), log_policy[None]
        if len(types) > 1:
            changes = jnp.tensordot(types, self.rewards, 1)
            log_policies = jax.vmap(lambda each: after(each, self.curves is not None))(changes)

        own, inputs = jnp.zeros((*joint.shape, 0)), None
        if len(root):
            shifts = (population.regressors[:, 1:] @ effects)[:, None]
            means = location + (types + shifts @ population.varying) @ locator.moving
            latent, log_weights = self.guide.sample(means, root)
            joint += log_weights
            own = inputs = shifts + latent @ root.T
            if self.curves is not None:
                centres = locator.moving @ location + types
                bends = self.curves(centres + own @ population.varying) - self.curves(centres)
                inputs = jnp.concatenate([own, bends], axis=2)
        by_run = self.rows.log_prob(log_policies, inputs, lapse)
        joint += jax.ops.segment_sum(by_run, self.rows.person, len(joint), indices_are_sorted=True)

        drawn = {"location": location, "own": own, "membership": jax.nn.softmax(joint)}
        for name, value in (drawn | differences._asdict()).items():
            numpyro.deterministic(f"{SCOPE}drawn_{name}", value)
        return population.weights @ jax.nn.logsumexp(joint, axis=1)
