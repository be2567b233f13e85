"""A constant that cannot affect choices changes no coefficient, however large it is."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions, handlers

import bayes_irl as birl
from tests.dense import random_problem, value_iteration

UNIX = 1.7e9
BAND = ["mean", "sd", "lower", "upper"]


def shifted(features, constant=UNIX):
    return features | {"first": features["first"] + constant}


def problem(discount=0.9, **keywords):
    return random_problem(np.random.default_rng(0), 20, states=4, discount=discount, **keywords)


@pytest.mark.parametrize("discount", [0.0, 0.999])
def test_a_fit_and_all_that_is_built_on_it_ignore_a_constant(discount, tmp_path):
    demos, mdp, features, _ = problem(discount, temperature=2.0)
    features["second"] = np.outer(features["second"], [1, 0, 0])
    constant = UNIX + 1e6 * np.arange(4)[:, None] * (discount == 0)
    plain, moved = (
        birl.fit(demos, mdp, each, draws=50) for each in (features, shifted(features, constant))
    )
    moved.save(tmp_path / "fit.nc")
    moved = birl.load(tmp_path / "fit.nc")
    assert moved.trouble == plain.trouble
    np.testing.assert_array_equal(moved.features.values[..., 0], features["first"] + constant)
    for ask in (
        lambda fit: fit.summary("coefficients"),
        lambda fit: fit.summary("policy"),
        lambda fit: fit.least_squares.coefficients,
        lambda fit: fit.contrast({(1, 0): 1, (1, 2): -1}, of="reward")[BAND].astype(float),
        lambda fit: fit.counterfactual(coefficient_change={"first": 1}).summary("policy")[BAND],
    ):
        np.testing.assert_allclose(ask(moved), ask(plain), atol=1e-4)

    # The reward and the potential are still those of the features as given.
    drawn, exact = plain.draws.posterior["coefficients"][0, :, 0], plain.summary().loc["first"]
    first = {
        name: exact
        if plain._fit.result.has_gaussian(name)
        else {"mean": float(drawn.mean()), "sd": float(drawn.std(ddof=1))}
        for name in ("reward", "potential")
    }
    reward, paid = (constant[:, 0] * each["mean"] for each in first.values())
    for name, expected in ("reward", reward.repeat(3)), ("potential", paid / (1 - discount)):
        np.testing.assert_allclose(moved.summary(name)["mean"], expected, rtol=1e-4)
    sd = constant[1, 0] * first["potential"]["sd"]
    assert moved.contrast({(1, 0): 1}, of="reward")["mean"] == pytest.approx(reward[1], rel=1e-4)
    assert moved.summary("potential")["sd"][1] == pytest.approx(sd / (1 - discount), rel=1e-4)


@pytest.mark.parametrize("irregular", [False, True])
def test_draws_and_counterfactuals_are_those_of_the_given_features(irregular):
    """Where episodes end, as they do once a state is made terminal, the constant matters."""
    demos, mdp, features, _ = problem(0.6, irregular=irregular)
    features = shifted(features, 3.0)
    posterior = birl.fit(demos, mdp, features, residual=None, draws=10)
    drawn = posterior.draws.posterior.isel(chain=0)
    rewards = np.einsum("sak,dk->dsa", posterior.features.values, drawn["coefficients"])
    np.testing.assert_allclose(drawn["reward"], rewards, atol=1e-8)
    values = np.array([value_iteration(mdp, reward)[1] for reward in rewards])
    np.testing.assert_allclose(drawn["potential"], values, atol=1e-6)

    ending = mdp.replace(terminal=[2, 3])
    policies = [ending.solve(reward * ending.available).policy for reward in rewards]
    found = posterior.counterfactual(mdp=ending, initial=0).summary("policy")["mean"]
    np.testing.assert_allclose(found, np.mean(policies, axis=0).ravel(), atol=1e-6)
    worth = posterior.counterfactual(coefficient_change={"first": 0}, initial=0).summary("value")
    assert worth["mean"].iloc[1] == pytest.approx(values[:, 0].mean())


def test_the_steps_of_the_paper_ignore_a_constant():
    demos, mdp, features, reward = problem()
    policy, moved = mdp.solve(reward).policy, shifted(features)
    for ask in (
        lambda each: birl.fit_policy(demos, mdp, each).coefficients,
        lambda each: birl.least_squares_reward(policy, mdp, each).coefficients,
        lambda each: birl.condition_on_policy(policy, mdp, each).summary()[BAND],
    ):
        np.testing.assert_allclose(ask(moved), ask(features), atol=1e-4)
    plain, found = (birl.least_squares_reward(policy, mdp, each) for each in (features, moved))
    paid = UNIX * found.coefficients[0]
    np.testing.assert_allclose(found.reward - paid, plain.reward, atol=1e-4)
    np.testing.assert_allclose(found.potential - paid / 0.1, plain.potential, atol=1e-4)


def test_the_numpyro_model_ignores_a_constant_and_refuses_32_bits():
    demos, mdp, features, _ = problem()
    given = {"residual": None, "coefficients": np.array([0.5, -1.0])}
    with jax.enable_x64(True):
        plain, moved = (
            handlers.trace(birl.numpyro_model).get_trace(demos, mdp, each, **given)
            for each in (features, shifted(features))
        )
    for name, gain in ("policy", 0), ("reward", 0.5 * UNIX), ("potential", 5 * UNIX):
        found = np.asarray(moved[name]["value"]) - gain
        np.testing.assert_allclose(found, plain[name]["value"], atol=1e-4)
    with pytest.raises(birl.InputError, match="enable_x64"):
        birl.numpyro_model(demos, mdp, features, **given)


def test_a_prior_on_the_potential_sees_the_constant():
    demos, mdp, features, _ = problem()
    prior = distributions.Normal(0.0, 1.0)
    posterior = birl.fit(demos, mdp, shifted(features, 1e3), residual=None, potential_prior=prior)
    assert np.abs(posterior.summary("potential")["mean"]).max() < 5


def test_times_that_differ_by_occasion():
    rng = np.random.default_rng(0)
    trips = pd.DataFrame({"occasion": np.arange(200).repeat(3), "alternative": [0, 1, 2] * 200})
    trips["arrival"] = rng.integers(60, size=600)
    appeal = (rng.gumbel(size=600) - 0.05 * trips["arrival"]).groupby(trips["occasion"])
    trips["chosen"] = appeal.rank() == 3
    dated = trips.assign(arrival=trips["arrival"] + UNIX + 86_400 * trips["occasion"])
    plain, moved = (birl.fit_choices(each, features="arrival") for each in (trips, dated))
    pd.testing.assert_frame_equal(moved.summary(), plain.summary())
    # Calibration follows a feature's own values, which only a shared constant leaves in order.
    late = birl.fit_choices(trips.assign(arrival=trips["arrival"] + UNIX), features="arrival")
    expected = plain.check()["statistic"]
    np.testing.assert_allclose(late.check()["statistic"], expected, atol=1e-6)
    assert moved.check()["statistic"]["shares"] == pytest.approx(expected["shares"])


@pytest.mark.parametrize("actions", [2, 3, 40])
def test_an_action_indicator_has_one_prior_however_many_actions_there_are(actions):
    mdp = birl.MDP(np.full((2, actions, 2), 0.5), 0.9)
    demos = birl.Demonstrations(pd.DataFrame({"state": 0, "action": list(range(actions)) * 9}))
    posterior = birl.fit(demos, mdp, {"first": np.eye(1, actions)}, residual=None)
    assert "Coefficient prior: Normal(0, 20)" in repr(posterior)
