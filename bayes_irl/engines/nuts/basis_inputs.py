"""The NumPyro model's inputs over continuous states, on the closed form's basis."""

import numpy as np
from numpyro import distributions as dist
from scipy.special import log_softmax

from bayes_irl.engines.closed_form.basis.chances import Chances
from bayes_irl.engines.closed_form.basis.mode import Peak
from bayes_irl.model.likelihoods import Multinomial, uniform_policy
from bayes_irl.model.model import Model
from bayes_irl.model.numpyro_model import Inputs, TaskInputs
from bayes_irl.model.numpyro_terms import Dense, Smoothness, TermInputs, Tilted, chance_priors
from bayes_irl.spaces.basis.jax_bellman import ProjectedBellman
from bayes_irl.spaces.basis.log import thin

# The soft value's curvature is taken at this many logged states for each column of the basis.
ROWS_PER_COLUMN, FEWEST_ROWS = 10, 500


def basis_inputs(model: Model, chances: Chances) -> Inputs:
    peak, left_out = chances.central, () if chances.screened is None else ("lapse",)
    design, priors = peak.linear.model.design, peak.linear.model.priors
    choices, temperature = design.choices, model.temperature
    # (p, A, m): each action's basis coefficients within a reward, and those less their fit to the
    # features, which a smooth residual could otherwise mimic.
    placed = np.eye(design.size)[:, design.n_features :].reshape(design.size, design.n_actions, -1)
    apart = placed.copy()
    apart[: design.n_features] = -peak.gaussian.overlap.transpose(1, 0, 2)
    loadings = {
        "state": Dense(apart.sum(axis=1)),
        "action": Dense(np.einsum("pai,aij->paj", apart, priors.action_factors)),
    }
    error = Dense(temperature * np.einsum("pai,aij->paj", placed, peak.gaussian.error_roots))
    factors = [np.linalg.svd(root)[:2] for root in priors.basis.roots]
    smoothness = Smoothness(np.array([left * singular @ left.T for left, singular in factors]))
    terms = TermInputs.of(model, np.eye(design.size, design.n_features), loadings, smoothness)

    judged, potential_prior = np.zeros((0, design.basis.size)), dist.Normal()
    if prior := model.potential_prior:
        judged = design.sample.columns[:, : design.basis.size]
        width = np.sqrt(len(judged)) / prior.root[0, 0]
        potential_prior = dist.Normal(temperature * prior.mean[0], temperature * width)
    counts = choices.counts[:, None] * np.eye(design.n_actions)[choices.actions]
    likelihood = Multinomial(counts)
    if model.lapse and not left_out:
        slips = uniform_policy(np.ones(counts.shape, bool))
        likelihood = Multinomial(counts, slips, model.lapse.fixed or 0.0)
    task = TaskInputs(_projected_bellman(peak, judged), likelihood, error)
    learnt = chance_priors(model, left_out)
    if chances.tilt:
        learnt["discount"] = Tilted(learnt["discount"], chances.tilt)
    return Inputs(terms, (task,), potential_prior, temperature, None, learnt)


def _projected_bellman(peak: Peak, judged: np.ndarray) -> ProjectedBellman:
    linear, design = peak.linear, peak.linear.model.design
    states, size = design.choices.states, design.basis.size
    rows = thin(len(states), max(ROWS_PER_COLUMN * size, FEWEST_ROWS))
    sample = design.columns(np.vstack([states[rows], design.basis.knot_states()]))
    basis = sample[:, :size]
    return ProjectedBellman(
        np.vstack([block.columns for block in design.blocks()]),
        design.places,
        linear.model.dynamics.discount,
        linear.lookahead,
        linear.expansion.value_slope,
        linear.expansion.value_offset,
        np.linalg.inv(linear.bellman),
        sample,
        log_softmax(sample @ (design.places @ linear.q).T, axis=1),
        design.project(basis.T @ basis, basis.T),
        judged,
    )
