"""Draws of a model's terms and chances from their priors, through NumPyro."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from bayes_irl.errors import EndlessError
from bayes_irl.model.model import Model

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_terms import TermInputs

# The draws are made once, and optimising their code would take seconds longer than it saves.
UNOPTIMISED = {"xla_backend_optimization_level": 0}


def draw_terms(
    model: Model, terms: TermInputs, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The coefficients, the scales, the reward and the chances, at temperature 1, draws last."""
    import jax
    from numpyro import handlers, sample

    from bayes_irl.model.numpyro_terms import chance_priors

    def draw(key: jax.Array) -> tuple[tuple[jax.Array, ...], dict]:
        with handlers.trace() as sites, handlers.seed(rng_seed=key):
            coefficients, explained, residual = terms.sample(None)
            parts = coefficients, sites["residual_scale"]["value"], explained + residual.sample()
            return parts, {name: sample(name, prior) for name, prior in priors.items()}

    with jax.enable_x64(True):
        priors, keys = chance_priors(model), jax.random.split(jax.random.key(seed), count)
        compiled = jax.jit(jax.vmap(draw, out_axes=-1), compiler_options=UNOPTIMISED)
        drawn, chances = jax.device_get(compiled(keys))
    if model.lapse is not None:
        chances.setdefault("lapse", np.full(count, model.lapse.fixed))
    coefficients, scales, reward = (each / model.temperature for each in drawn)
    return coefficients, scales, reward, chances


@contextmanager
def paying_cycles() -> Iterator[None]:
    """Blames the prior for a reward that has no finite value."""
    try:
        yield
    except EndlessError as error:
        raise EndlessError(
            "At a discount of 1 some cycle pays under a draw from the prior, which thus implies no "
            "behaviour. Give a `coefficient_prior` that keeps every step costly."
        ) from error
