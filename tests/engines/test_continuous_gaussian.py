"""The linear Gaussian step and the regression of the dynamics, against dense formulas."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

import bayes_irl as birl
from bayes_irl.engines.closed_form.basis.gaussian import BasisPriors, Gaussian
from bayes_irl.engines.closed_form.basis.policy import floored_log_policy
from bayes_irl.engines.closed_form.basis.scales import ScaleSampler
from bayes_irl.model.priors import GaussianPrior, Scale
from bayes_irl.spaces.basis.columns import radial_basis
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.dynamics import regress
from bayes_irl.spaces.basis.log import ChoiceArrays, Moves
from bayes_irl.spaces.basis.network import Network, average
from bayes_irl.spaces.basis.pooling import pooled
from bayes_irl.spaces.basis.space import ContinuousMDP


def test_posterior_and_evidence_match_the_textbook():
    rng = np.random.default_rng(0)
    basis = radial_basis(rng.normal(size=(50, 1)), 5)
    loading, observed, overlap = (
        rng.normal(size=(7, 12)),
        rng.normal(size=7),
        rng.normal(size=(2, 12)),
    )
    errors, factors = rng.normal(size=(2, 5, 5)) / 5, rng.normal(size=(2, 5, 5))
    learnt = Scale.half_normal("scale", 1.0, 1.0)
    wide = GaussianPrior.independent(np.zeros(2), np.array([2.0, 5.0]), 1.0)
    model = Gaussian(
        loading, observed, overlap, errors, BasisPriors(basis, wide, None, (learnt,) * 2, factors)
    )

    def dense(scales):
        kernel = basis.covariance(basis.lengths[scales.length])
        residual = scales.state**2 * np.kron(np.ones((2, 2)), kernel)
        residual += scales.action**2 * block_diag(*(factors @ kernel @ factors.mT))
        orthogonal = np.eye(12)
        orthogonal[:2, 2:] = -overlap[:, 2:]
        reward = orthogonal @ block_diag(np.diag([4.0, 25.0]), residual) @ orthogonal.T
        acting = reward + block_diag(np.zeros((2, 2)), *(errors @ errors.mT))
        marginal = np.eye(7) + loading @ acting @ loading.T
        gain = reward @ loading.T @ np.linalg.inv(marginal)
        evidence = multivariate_normal(cov=marginal).logpdf(observed)
        return gain @ observed, reward - gain @ loading @ reward, evidence

    one, other = model.priors.setting(0.7, 0.3, 4), model.priors.setting(0.1, 1.5, 9)
    mean, covariance, evidence = dense(one)
    np.testing.assert_allclose(model.given(one).mean().reward[0], mean, atol=1e-8)
    gained = model.given(one).log_evidence - model.given(other).log_evidence
    np.testing.assert_allclose(gained, evidence - dense(other)[2], atol=1e-8)
    drawn = model.draw([other, other, one], np.array([10, 0, 40_000]), rng).reward[10:]
    sd = np.sqrt(np.diag(covariance))
    assert np.abs((np.cov(drawn.T) - covariance) / np.outer(sd, sd)).max() < 4 * np.sqrt(2 / 40_000)


@pytest.mark.parametrize("size", [20, 170])
def test_the_sampled_scales_match_a_grid_and_follow_a_small_change(size):
    """The larger basis is past the work at which the search has fewer points."""
    rng = np.random.default_rng(0)
    basis = radial_basis(rng.normal(size=(1000, 2)), size)
    prior = Scale.log_normal("scale", 0.3, 1.5, 1.0)
    none, alike = GaussianPrior.independent(np.ones(0), np.ones(0), 1.0), [np.eye(size)] * 3
    priors = BasisPriors(basis, none, None, (prior, prior), np.array(alike))
    loading = 5 * rng.normal(size=(40, 3 * size))
    reward = (basis.roots[4] @ (rng.normal(size=(size, 1)) + rng.normal(size=(size, 3)) / 3)).T
    observed = loading @ reward.ravel() + rng.normal(size=40)
    first = Gaussian(loading, observed, loading[:0], np.zeros((3, size, size)), priors)
    sampler, model = ScaleSampler(priors, rng), first.moved(rng.normal(size=40) / 50)
    before, after = sampler.weigh(first, True), sampler.weigh(model, True)
    assert after.scales is before.scales

    logs, step = np.linspace(-3.5, 2, 12, retstep=True)
    grid = [priors.setting(*np.exp(x), n) for *x, n in product(logs, logs, range(12))]
    parts = [model.given(each).dual() for each in grid]
    densities = norm(np.log(0.3), 1.5).logpdf(np.log([each.values for each in grid])).sum(axis=1)
    densities += [each.log_evidence for each in parts] + np.log(step**2 / 12)
    assert abs(after.log_evidence - logsumexp(densities)) < 0.4
    mean = softmax(densities) @ model.means(parts).reward
    # In squared standard errors over all directions, as near as the search itself gets.
    assert np.sum((loading @ (after.mean.reward[0] - mean)) ** 2) < 0.05


def test_regressed_expectation_is_unbiased_and_knows_its_error():
    rng = np.random.default_rng(0)
    wide, at = np.linspace(-4, 4, 400)[:, None], np.linspace(-1.5, 1.5, 7)[:, None]
    basis = radial_basis(wide, 20)
    potential = np.linalg.lstsq(basis(wide), np.cos(wide[:, 0]))[0]
    exact = np.cos(0.6 * at[:, 0]) * np.exp(-(0.5**2) / 2)
    scores = []
    for _ in range(40):
        states = rng.normal(size=(1000, 1))
        after = 0.6 * states + 0.5 * rng.normal(size=states.shape)
        design = Design(ChoiceArrays(states, *np.zeros((3, 1000), int), 2), basis)
        step = regress(Moves(states, after, np.zeros(1000, bool), np.ones(1000)), design)
        variance = np.diag(basis(at) @ step.error_covariance(potential) @ basis(at).T)
        scores.append((basis(at) @ step.matrix @ potential - exact) / np.sqrt(variance))
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.2


def test_actions_that_do_the_same_get_one_expectation_and_a_real_effect_is_kept():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(6000, 1)), np.arange(6000) % 3
    # The third action adds noise, which is no shift.
    after = 0.6 * states + np.array([0.4, 0.4, 0.8])[actions, None] * rng.normal(size=states.shape)
    moves = [
        Moves(states[a::3], after[a::3], np.zeros(2000, bool), np.ones(2000)) for a in range(3)
    ]
    basis, at = radial_basis(states, 20), np.linspace(-1.5, 1.5, 30)[:, None]
    design = Design(ChoiceArrays(states, actions, np.ones(6000), actions, 3), basis)
    potential = np.linalg.lstsq(basis(after), np.cos(after[:, 0]))[0]

    def expected(steps):
        return [basis(at) @ step.matrix @ potential for step in steps]

    never = ContinuousMDP(3, 0.9).is_terminal
    first, second = expected(pooled(moves[:2], design, never, rng))
    alone = expected(regress(each, design) for each in moves[:2])
    assert np.std(first - second) < np.std(alone[0] - alone[1]) / 4
    for found, sd in zip(expected(pooled(moves, design, never, rng)), (0.4, 0.4, 0.8), strict=True):
        np.testing.assert_allclose(found, np.cos(0.6 * at[:, 0]) * np.exp(-(sd**2) / 2), atol=0.05)


@pytest.mark.parametrize("discount", [0, 0.9])
def test_the_prior_of_an_indicator_ignores_the_number_of_actions(discount):
    states = np.random.default_rng(0).normal(size=(200, 1))

    def width(count):
        mdp = ContinuousMDP(count, discount)
        demos = birl.Demonstrations(
            pd.DataFrame({"state": states[:, 0], "action": np.arange(200) % count})
        )
        features = mdp.checked_features({"first": lambda s: s**0 * np.eye(count)[0]})
        return mdp.typical_differences(features, demos).item()

    assert width(2) == width(3) == width(20)


def test_the_average_of_two_networks_has_their_mean_logits():
    rng = np.random.default_rng(0)
    states, shapes = rng.normal(size=(50, 3)), [(4, 5), (6, 5), (6, 2)]
    scaler = radial_basis(states, 5)
    pair = [Network(scaler, tuple(rng.normal(size=shape) for shape in shapes)) for _ in range(2)]
    mean = np.mean([network.logits(states) for network in pair], axis=0)
    np.testing.assert_allclose(average(*pair).logits(states), mean)


def test_floor_holds_and_keeps_the_odds_among_likely_actions():
    policy = np.exp(floored_log_policy(np.array([[0.0, -1.0, -600.0], [900.0, 0.0, 0.0]]), 1e-4))
    assert 1e-4 <= policy.min() < 2e-4 and policy[1, 0] > 0.999
    np.testing.assert_allclose(policy[0, 0] / policy[0, 1], np.e)
