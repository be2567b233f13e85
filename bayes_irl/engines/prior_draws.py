"""Rewards drawn from the prior, and the behaviour that each would cause."""

from collections.abc import Callable

import numpy as np

from bayes_irl.engines.closed_form.tabular.model import Draws, TabularModel
from bayes_irl.spaces.tabular.bellman import solve_bellman


def draw_prior(
    model: TabularModel,
    draws: int,
    rng: np.random.Generator,
    tick: Callable[[], object] = lambda: None,
) -> Draws:
    """Draws at temperature 1. The prior on the potential must be too wide to matter."""
    priors, process = model.priors, model.process
    shape = process.available.shape
    normal = rng.standard_normal((model.n_features, draws))
    deviations = priors.coefficients.covariance_root() @ normal
    if (categories := priors.categories) is not None:
        shares = np.abs(rng.standard_normal((len(categories.widths), draws)))
        deviations *= categories.stretch(categories.widths[:, None] * shares)
    coefficients = priors.coefficients.mean[:, None] + deviations
    scales = np.array([prior.quantile(rng.random(draws)) for prior in priors.scales])
    reward = model.explained(coefficients)
    log_policy, potential = np.empty(reward.shape), np.empty((process.n_states, draws))
    for draw, (state_scale, action_scale) in enumerate(scales.T):
        residual = action_scale * rng.standard_normal(shape) / np.sqrt(priors.weights)
        residual += state_scale * rng.standard_normal((process.n_states, 1))
        reward[..., draw] += residual * process.available
        solution = solve_bellman(process, reward[..., draw])
        log_policy[..., draw], potential[:, draw] = solution.log_policy, solution.value
        tick()
    return Draws(coefficients, scales, reward, log_policy, potential)
