"""The closed form against dense Laplace fits, quadrature, published answers and simulated truth."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from scipy import optimize, stats
from scipy.special import log_expit

import bayes_irl as birl
from bayes_irl.engines.closed_form.tabular import marginals, variances
from bayes_irl.linalg import solvers, threads
from bayes_irl.linalg.multifrontal import FrontalSystem
from bayes_irl.spaces.tabular import process
from benchmarks.scenarios import Scenario, simulate
from tests.dense import design_matrix, random_problem, residual_covariance, shaping_matrix

WIDE = distributions.Normal(0.0, 1e4)


def policy_jacobian(mdp, policy):
    """The log policy's derivative in the reward, over the available pairs."""
    shaping, owner = shaping_matrix(mdp), np.nonzero(mdp.available)[0]
    averager = (np.flatnonzero(~mdp.is_terminal)[:, None] == owner) * policy[mdp.available]
    return np.eye(len(owner)) - shaping @ np.linalg.solve(averager @ shaping, averager)


@pytest.mark.parametrize("scales", [(0.4, 0.6), (0.5, 0.0), (0.0, 0.5)])
@pytest.mark.parametrize("case", [{"discount": 0.995}, {"irregular": True}])
def test_mode_and_covariance_match_a_dense_laplace_fit(scales, case):
    rng = np.random.default_rng(0)
    demos, mdp, features, _ = random_problem(rng, episodes=8, states=5, **case)
    weights, open_to = rng.uniform(0.5, 2, (5, 3)), mdp.available
    residual, prior = birl.Residual(*scales, weights), distributions.Normal(0.0, 1.0)
    posterior = birl.fit(demos, mdp, features, residual=residual, coefficient_prior=prior)
    values, vectors = np.linalg.eigh(residual_covariance(mdp, *scales, weights))
    to_reward = np.hstack([design_matrix(mdp, features), vectors * np.sqrt(np.abs(values))])
    counts = demos.counts(mdp)

    def cost(unknowns):
        reward = np.zeros(open_to.shape)
        reward[open_to] = to_reward @ unknowns
        policy = mdp.solve(reward).policy
        slope = counts[open_to] @ policy_jacobian(mdp, policy) @ to_reward
        return unknowns @ unknowns / 2 - counts[open_to] @ np.log(policy[open_to]), unknowns - slope

    mode = optimize.minimize(cost, np.zeros(to_reward.shape[1]), jac=True).x
    table = posterior.summary()
    assert (np.abs(table["mode"] - mode[:2]) < 0.05 * table["sd"]).all()

    policy = posterior._fit.result.heaviest.policy
    jacobian = policy_jacobian(mdp, policy) @ to_reward
    information = jacobian.T * (counts.sum(axis=1)[:, None] * policy)[open_to] @ jacobian
    covariance = np.linalg.inv(information + np.eye(len(mode)))
    found = posterior._fit._finder._variances("reward")[0].reward[open_to]
    np.testing.assert_allclose(found, np.diag(to_reward @ covariance @ to_reward.T), rtol=1e-6)


def test_learnt_scales_match_the_dense_evidence_of_a_known_policy():
    _, mdp, features, reward = random_problem(np.random.default_rng(1), 1, (0.6, 0.4), states=12)
    prior = distributions.Normal(0.0, 2.0)
    policy = mdp.solve(reward).policy
    residual = birl.Residual(smooth=0)
    posterior = birl.condition_on_policy(
        policy, mdp, features, residual=residual, coefficient_prior=prior
    )
    contrasts = np.linalg.svd(shaping_matrix(mdp))[0][:, 12:].T
    design, grid = design_matrix(mdp, features), np.linspace(0.05, 3.95, 40)

    def log_density(state, action):
        covariance = residual_covariance(mdp, state, action) + 4 * design @ design.T
        seen = stats.multivariate_normal(cov=contrasts @ covariance @ contrasts.T)
        return seen.logpdf(contrasts @ reward.ravel()) - (state**2 + action**2) / 2

    mass = np.exp([[log_density(state, action / 4) for action in grid] for state in grid])
    mass /= mass.sum()
    means = np.array([mass.sum(1) @ grid, mass.sum(0) @ grid / 4])
    sds = np.sqrt([mass.sum(1) @ grid**2, mass.sum(0) @ grid**2 / 16] - means**2)
    table = posterior.summary("residual_scale")
    np.testing.assert_allclose(table[["mean", "sd"]], np.transpose([means, sds]), rtol=0.03)


@pytest.mark.parametrize("rare", [0, 1, 4])
def test_a_rare_action_gets_the_skewed_band_of_quadrature(rare):
    frame = pd.DataFrame({"state": 0, "action": [0] * 200 + [1] * rare})
    mdp, grid = birl.MDP(np.ones((1, 2, 1)), 0.5), np.linspace(-100, 10, 50_001)
    with warnings.catch_warnings(action="ignore"):
        posterior = birl.fit(
            birl.Demonstrations(frame),
            mdp,
            {"rare": [[0, 1]]},
            residual=None,
            coefficient_prior=distributions.Normal(0.0, 15.0),
            draws=20_000,
        )
    mass = np.cumsum(np.exp(200 * log_expit(-grid) + rare * log_expit(grid) - grid**2 / 450))
    band = posterior.summary().loc["rare", ["lower", "upper"]]
    np.testing.assert_allclose(np.interp(band, grid, mass / mass[-1]), [0.05, 0.95], atol=0.015)
    assert any("'rare' unbounded below" in each for each in posterior.trouble) == (rare == 0)


@pytest.mark.parametrize(
    ("discount", "table_ix", "tolerance"),
    [(0.9999, [10.0750, 2.2930], 0.002), (0.0, [7.6358, 71.5133], 0.02)],
)
def test_the_bus_mode_is_rusts_table_ix(real_data, discount, table_ix, tolerance):
    bus = birl.datasets.bus_engines(discount=discount)
    table = birl.fit(
        bus.demos, bus.mdp, bus.features, residual=None, coefficient_prior=WIDE
    ).summary()
    np.testing.assert_allclose(table["mode"], table_ix, atol=tolerance)
    if discount:
        assert (np.abs(table["mean"] - [10.610, 2.511]) < 0.15 * np.array([1.442, 0.587])).all()
        np.testing.assert_allclose(table["sd"], [1.442, 0.587], rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("residual", [birl.Residual(), None])
def test_buses_that_were_never_replaced_leave_the_cost_unbounded(real_data, residual):
    bus = birl.datasets.bus_engines(groups=(1, 2))
    with pytest.warns(birl.FitWarning):
        posterior = birl.fit(bus.demos, bus.mdp, bus.features, residual=residual)
    assert any("'replacement_cost' unbounded above" in each for each in posterior.trouble)
    assert np.isfinite(posterior.summary("reward").to_numpy()).all()
    assert posterior.summary().loc["replacement_cost", "upper"] > 30


def test_the_iterative_solver_and_drawn_variances_match_the_direct_ones(monkeypatch):
    problem = simulate(Scenario("random", 600, 10, 0.95, "state missing"), 0)
    direct = birl.fit(problem.demos, problem.mdp, problem.features)
    expected = direct.summary(), direct.summary("reward")
    monkeypatch.setattr(process, "choose_method", lambda *_: "iterative")
    monkeypatch.setattr(variances, "MOST_EXACT_STATES", 0)
    iterative = birl.fit(problem.demos, problem.mdp, problem.features)
    for exact, found in zip(
        expected, (iterative.summary(), iterative.summary("reward")), strict=True
    ):
        assert (np.abs(found["mean"] - exact["mean"]) < 0.05 * exact["sd"]).all()
        np.testing.assert_allclose(found["sd"], exact["sd"], rtol=0.12)
    np.testing.assert_allclose(found["sd_floor"], exact["sd_floor"], rtol=0.25)


@pytest.mark.parametrize(
    ("scenario", "most"),
    [
        (Scenario("grid", 36, 100, 0.95, "prior"), 0.93),
        # Every cell slips alike, which no log can prove, so these bands are wide.
        (Scenario("grid", 64, 300, 0.95, "state missing", "support"), 0.95),
    ],
    ids=["known dynamics", "estimated dynamics"],
)
@pytest.mark.slow
def test_a_slice_of_the_calibration_study(scenario, most):
    shares = []
    for seed in range(10):
        problem = simulate(scenario, seed)
        with warnings.catch_warnings(action="ignore", category=birl.FitWarning):
            posterior = birl.fit(problem.demos, problem.mdp, problem.features, draws=200)
        counted = (problem.mdp.available & (problem.truth["policy"] < 1)).ravel()
        held = []
        for name, truth in problem.truth.items():
            table = posterior.summary(name)
            inside = ((table["lower"] <= truth.ravel()) & (truth.ravel() <= table["upper"])).values
            held.append(inside.mean() if truth.ndim == 1 else inside[counted].mean())
        shares.append(held)
    error = np.std(shares, axis=0, ddof=1) / np.sqrt(len(shares))
    mean = np.mean(shares, axis=0)
    assert ((0.87 - 2 * error < mean) & (mean < most + 2 * error)).all()


@pytest.mark.parametrize("discount", [0.95, 0.999])
def test_fronts_threads_and_selected_inversion_change_no_variance(discount, monkeypatch):
    world = birl.datasets.gridworld(12, discount=discount, episodes=400, state_residual=0.3)
    residual = birl.Residual(state=0.3, action=0.1, smooth=0.2)
    mixture = birl.fit(world.demos, world.mdp, world.features, residual=residual)._fit.result
    expected = variances.variances(mixture.heaviest.linearised(mixture.model), 0, None, False)
    beside_a_band = variances.variances(mixture.heaviest.linearised(mixture.model), 0, None)
    np.testing.assert_allclose(beside_a_band.reward, expected.reward, rtol=1e-7)

    for name in ("WIDEST_BAND", "FEWEST_FRONTAL_ENTRIES", "NARROWEST_SEPARATOR"):
        monkeypatch.setattr(solvers, name, 0)
    monkeypatch.setattr(threads, "STRETCH_ENTRIES", 1_000)
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    linear = mixture.heaviest.linearised(replace(mixture.model))
    assert isinstance(linear.system, FrontalSystem)
    for found, by_unit_solves in zip(variances.variances(linear, 0, None), expected, strict=True):
        np.testing.assert_allclose(found, by_unit_solves, rtol=1e-7)


@pytest.mark.slow
def test_one_factorisation_gives_a_large_maps_bands(monkeypatch):
    world = birl.datasets.gridworld(
        92, episodes=2500, steps=100, state_residual=0.3, action_residual=0.3, seed=5
    )
    posterior = birl.fit(world.demos, world.mdp, world.features)
    finder, levels = posterior._fit._finder, np.array([0.05, 0.95])
    assert finder._typical_component() is not None
    table, truth = posterior.summary("reward"), world.reward.ravel()
    assert ((table["lower"] < truth) & (truth < table["upper"])).mean() == pytest.approx(
        0.9, abs=0.015
    )
    monkeypatch.setattr(marginals, "CLOSE_SCALES", 0)
    each = marginals.MarginalFinder(finder.result).find(["reward"], levels)["reward"]
    ends = each.quantiles.reshape(2, -1).T
    assert (table[["lower", "upper"]] - ends).abs().div(table["sd"], axis=0).max(axis=None) < 0.02
