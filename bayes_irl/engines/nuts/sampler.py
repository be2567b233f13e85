"""NUTS on the NumPyro model, in variables under which the closed form is a standard normal.

It still samples the exact model, since the map is one to one and its Jacobian is counted.
"""

from typing import Protocol

import jax
from numpyro.infer.util import log_density

from bayes_irl.engines.nuts.chains import WARMUP, run_chains
from bayes_irl.engines.nuts.kernel import Target
from bayes_irl.engines.nuts.whitening_maps import Sites
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.model.numpyro_model import Inputs, recorded, reward_model
from bayes_irl.progress import progress_bar


class Whitening(Protocol):
    """A pytree that maps standard normal variables to the model's sites."""

    def shapes(self, inputs: Inputs) -> dict[str, tuple[int, ...]]:
        """Those of the variables that NUTS moves."""

    def colour(self, standard: Sites, inputs: Inputs) -> tuple[Sites, jax.Array]:
        """The sites, with any guess at the potential's "coordinates", and the log Jacobian."""


def sample_nuts(inputs: Inputs, whitening: Whitening, settings: Settings) -> Chains:
    """Call it inside `jax.enable_x64`."""
    with progress_bar("Sampling", WARMUP + settings.draws, "draws", settings.progress) as bar:
        sites, statistics = run_chains(
            target_of(inputs, whitening),
            (inputs, whitening),
            chains=settings.chains,
            draws=settings.draws,
            seed=settings.seed,
            tick=bar.update,
        )
    joined = {name: x.reshape(settings.n_draws, *x.shape[2:]) for name, x in sites.items()}
    return Chains(joined, statistics)


def target_of(inputs: Inputs, whitening: Whitening) -> Target[tuple[Inputs, Whitening]]:
    return Target(_energy, tuple(sorted(whitening.shapes(inputs).items())))


def _energy(standard: Sites, data: tuple[Inputs, Whitening]) -> tuple[jax.Array, Sites]:
    inputs, whitening = data
    sites, log_jacobian = whitening.colour(standard, inputs)
    start = jax.lax.stop_gradient(sites.get("coordinates"))
    density, trace = log_density(reward_model, (inputs, None, start), {}, sites)
    # The policy follows from its logarithm, and that from the reward and the potential, unless
    # errors in the dynamics acted too.
    implied = ("policy",) if inputs.tasks[0].errors else ("policy", "log_policy")
    record = {name: x for name, x in recorded(trace).items() if name not in implied}
    return -density - log_jacobian, record
