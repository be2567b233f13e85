"""The MCMC engine: NUTS on the NumPyro model, whitened by the closed form."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpyro.infer.util import log_density

from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.model import Draws
from bayes_irl.engines.numpyro_model import Inputs, choice_model, known_policy_model
from bayes_irl.engines.nuts.chains import Target, run_chains
from bayes_irl.engines.nuts.colouring import colour, standard_shapes
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.engines.nuts.whitening import Whitening, make_whitening

RECORDED = ("coefficients", "residual_scale", "reward", "log_policy", "potential")


def sample_nuts(
    mixture: Mixture,
    temperature: float,
    chains: int,
    tick: Callable[[int], object] = lambda count: None,
) -> Samples:
    """Sample the model that `mixture` approximates, with its seed and its draws for each chain."""
    draws = mixture.n_draws
    with jax.enable_x64(True):
        inputs = Inputs.of(mixture.model, temperature, mixture)
        # Stored draws are those of the centred features, as the closed form's are.
        inputs = inputs._replace(constants=np.zeros(np.shape(inputs.constants)))
        records, statistics = run_chains(
            Target(_energy, _record),
            (inputs, make_whitening(mixture, inputs)),
            standard_shapes(inputs),
            chains=chains,
            draws=draws,
            seed=mixture.seed,
            tick=tick,
        )
    records.setdefault("residual_scale", np.zeros((chains, draws, 2)))
    for name, values in records.items():
        values /= 1 if name == "log_policy" else temperature
        records[name] = np.moveaxis(values.reshape(chains * draws, *values.shape[2:]), 0, -1)
    return Samples(mixture, Draws(*(records[name] for name in RECORDED)), chains, statistics)


def _run(standard: dict[str, jax.Array], data: tuple[Inputs, Whitening]) -> tuple[jax.Array, Any]:
    inputs, whitening = data
    sites, log_jacobian = colour(standard, inputs, whitening)
    if inputs.known_log_policy is None:
        start = {"start": jax.lax.stop_gradient(sites.pop("coordinates"))}
        density, trace = log_density(choice_model, (inputs,), start, sites)
    else:
        density, trace = log_density(known_policy_model, (inputs,), {}, sites)
    return density + log_jacobian, trace


def _energy(standard: dict[str, jax.Array], data: tuple[Inputs, Whitening]) -> jax.Array:
    return -_run(standard, data)[0]


def _record(standard: dict[str, jax.Array], data: tuple[Inputs, Whitening]) -> dict[str, jax.Array]:
    trace = _run(standard, data)[1]
    return {name: trace[name]["value"] for name in RECORDED if name in trace}
