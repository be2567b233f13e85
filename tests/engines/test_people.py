"""People who differ, against exact integrals, simulated truth and a published posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp, softmax

import bayes_irl as birl
from bayes_irl.engines.closed_form.people.screen import Screen
from benchmarks import scenarios
from benchmarks.people_problems import Scenario, kiosk, machines, shop, soft_policies


def errors(table, truth):
    return np.abs(table["mean"] - truth) / table["sd"]


@pytest.mark.parametrize("lapse", [0, 0.05])
def test_a_dynamic_population_matches_exact_integration(lapse):
    """Every person's likelihood is solved exactly on a grid, and the rest importance sampled."""
    (demos, mdp, features), *_ = Scenario(machines, 0.3, 150, 50, lapse=lapse).simulate(0)
    keywords = {"residual": None, "people": birl.People(), "lapse": lapse, "draws": 4000}
    posterior = birl.fit(demos, mdp, features, **keywords)
    found = pd.concat([posterior.summary(), posterior.summary("spread")])

    axes = np.linspace(-0.15, 0.45, 41), np.linspace(-2, 16, 61)
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=2).reshape(-1, 2)
    rewards = np.einsum("ksa,nk->nsa", np.array(list(features.values())), points)
    moves = mdp.transitions.toarray().reshape(20, 2, 20)
    frame = demos.to_frame()
    counts = np.zeros((150, 20, 2))
    np.add.at(counts, (frame["episode"], frame["state"], frame["action"]), 1)
    chances = (1 - lapse) * soft_policies(moves, 0.95, rewards) + lapse / 2
    logs = np.einsum("isa,nsa->in", counts, np.log(chances))
    likelihood, units = np.exp(logs - logs.max(axis=1)[:, None]), posterior._fit.model.people.units

    proposal = stats.multivariate_t(found["mean"], np.diag((1.3 * found["sd"]) ** 2), df=6)
    drawn = proposal.rvs(6000, np.random.default_rng(0))
    drawn = drawn[(drawn[:, 2:] > 0).all(axis=1)]
    first, second = (
        softmax(stats.norm.logpdf(axis[:, None], drawn[:, k], drawn[:, 2 + k]), axis=0)
        for k, axis in enumerate(axes)
    )
    density = np.log(likelihood @ (first[:, None] * second).reshape(len(points), -1)).sum(axis=0)
    density += stats.norm.logpdf(drawn[:, :2], 0, 10 * units).sum(axis=1)
    density += stats.t.logpdf(drawn[:, 2:], 4, scale=units).sum(axis=1) + 2 * np.log(2)
    weights = softmax(density - proposal.logpdf(drawn))
    mean = weights @ drawn
    sd = np.sqrt(weights @ (drawn - mean) ** 2)
    assert (np.abs(found["mean"] - mean) < 0.2 * sd).all()
    np.testing.assert_allclose(found["sd"], sd, rtol=0.1)
    evidence = logsumexp(density - proposal.logpdf(drawn)) - np.log(6000) + logs.max(axis=1).sum()
    assert posterior.log_evidence() == pytest.approx(evidence, abs=1)
    # As strangers, the same people are scored by their marginal likelihood.
    masses = (first[:, None] * second).reshape(len(points), -1) @ weights
    marginal = np.sum(np.log(likelihood @ masses) + logs.max(axis=1))
    assert len(frame) * posterior.score(demos) == pytest.approx(marginal, abs=1.5)


def test_the_default_finds_the_mean_of_machines_that_differ():
    arguments, mean, spread, own = Scenario(machines, 0.3, 200, 50).simulate(1)
    assert errors(birl.fit(*arguments, people=None, lapse=0).summary(), mean).max() > 4
    posterior = birl.fit(*arguments)
    assert errors(posterior.summary(), mean).max() < 2.5
    assert errors(posterior.summary("spread"), spread).max() < 2.5
    each = posterior.summary("person_coefficients")
    assert np.mean((each["lower"] < own.ravel()) & (own.ravel() < each["upper"])) > 0.8
    # The policy is that of a person with the mean coefficients.
    demos, mdp, features = arguments
    truth = mdp.solve(sum(value * features[name] for name, value in enumerate(mean))).policy
    assert errors(posterior.summary("policy"), truth.ravel()).max() < 3


def test_lapses_do_not_pass_for_a_spread():
    arguments = Scenario(machines, 0.0, 200, 50, lapse=0.05).simulate(0).arguments
    posterior = birl.fit(*arguments)
    assert "fitted as alike" in str(posterior)
    assert errors(posterior.summary("lapse"), 0.05).max() < 2.5


def test_spreads_that_cancel_in_each_features_score_are_found():
    """Both of a machine's costs are high, or both are low."""
    arguments, mean, *_ = Scenario(machines, 0.3, 200, 50, "two types").simulate(9)
    assert errors(birl.fit(*arguments, people=None, lapse=0).summary(), mean).max() > 3
    assert errors(birl.fit(*arguments, lapse=0).summary(), mean).max() < 2


def test_the_default_allows_for_people_who_are_not_gaussian():
    arguments, mean, *_ = Scenario(machines, 0.3, 200, 50, "two types").simulate(31)
    gaussian = birl.fit(*arguments, people=birl.People(correlated=True), lapse=0)
    assert errors(gaussian.summary(), mean).max() > 2.5
    assert errors(birl.fit(*arguments, lapse=0).summary(), mean).max() < 1.6


def test_people_who_are_alike_leave_the_pooled_fit_as_it_is():
    arguments = Scenario(shop, 0.0, 400, 50).simulate(0).arguments
    default, pooled = birl.fit(*arguments), birl.fit(*arguments, people=None)
    assert (np.abs(default.summary() - pooled.summary())["mean"] < 0.005).all()
    assert (default.summary()["sd"] < 1.15 * pooled.summary()["sd"]).all()
    assert (default.summary("spread")["upper"] < 0.2).all()


def test_long_logs_give_the_textbook_band_on_a_mean_of_few_people():
    """Each person is then known exactly, so the band is Student's, with or without a residual."""
    arguments, _, _, own = Scenario(shop, 0.3, 16, 3000).simulate(0)
    error = own.std(axis=0, ddof=1) / 4
    for keywords in ({}, {"residual": None, "people": birl.People()}):
        table = birl.fit(*arguments, **keywords).summary()
        assert (np.abs(table["mean"] - own.mean(axis=0)) < 0.4 * error).all()
        width = (table["upper"] - table["lower"]) / 2
        np.testing.assert_allclose(width, stats.t.ppf(0.95, 15) * error, rtol=0.2)


def test_continuous_states_have_people_too():
    arguments, mean, spread, _ = Scenario(kiosk, 0.5, 150, 40).simulate(0)
    posterior = birl.fit(*arguments, draws=400)
    assert errors(posterior.summary(), mean).max() < 2.5
    assert errors(posterior.summary("spread"), spread).max() < 2.5
    assert (posterior.summary("spread")["lower"] > spread / 2).all()


def panel(own, choices, rng, weight=1.0):
    """A table of choices among three alternatives, by people with coefficients `own` (N, 2)."""
    features = rng.normal(size=(len(own), choices, 3, 2))
    appeal = np.einsum("icak,ik->ica", features, own) + rng.gumbel(size=features.shape[:3])
    person, occasion, alternative = np.indices(appeal.shape).reshape(3, -1)
    columns = {"person": person, "occasion": occasion, "alternative": alternative}
    columns |= {"a": features[..., 0].ravel(), "b": features[..., 1].ravel()}
    chosen = (appeal == appeal.max(axis=2, keepdims=True)).ravel()
    return pd.DataFrame(columns).assign(chosen=chosen, weight=(weight * np.ones(len(own)))[person])


def fit_panel(table, **keywords):
    return birl.fit_choices(table, features=["a", "b"], person="person", **keywords)


def test_sampling_weights_do_not_pass_for_a_deterministic_expert():
    rng = np.random.default_rng(0)
    table = panel(np.tile([1.0, -1.0], (200, 1)), 5, rng, np.repeat([1, 5], 100))
    assert not fit_panel(table, weight="weight", people=None).trouble


def test_types_reach_the_mode_that_a_general_optimiser_finds():
    rng, types = np.random.default_rng(0), np.array([[1.0, -1.0], [-1.0, 0.3]])
    kind = (rng.random(300) < 0.3).astype(int)
    table = panel(types[kind], 10, rng)
    posterior = fit_panel(table, people=birl.People(types="auto"))
    features = table[["a", "b"]].to_numpy().reshape(300, 10, 3, 2)
    chosen = table["chosen"].to_numpy().reshape(300, 10, 3)

    def cost(values):
        logits = features @ values[:4].reshape(2, 2).T
        logs = np.einsum("ica,icat->it", chosen, logits - logsumexp(logits, axis=2, keepdims=True))
        return -logsumexp(logs - np.logaddexp(0, [-values[4], values[4]]), axis=1).sum()

    best = optimize.minimize(cost, np.append(types, 1.0), method="BFGS")
    found = posterior.summary("type_coefficients")
    assert errors(found, best.x[:4]).max() < 0.2
    hessian = optimize.approx_fprime(
        best.x, lambda at: optimize.approx_fprime(at, cost, 1e-4), 1e-4
    )
    np.testing.assert_allclose(found["sd"], np.sqrt(np.diag(np.linalg.inv(hessian)))[:4], rtol=0.1)
    assert errors(posterior.summary("type_shares"), softmax([best.x[4], 0])).max() < 0.2
    likeliest = posterior.summary("membership")["mean"].to_numpy().reshape(300, 2).argmax(axis=1)
    assert np.mean(likeliest == kind) > 0.95


def test_covariates_and_correlations_are_recovered():
    rng = np.random.default_rng(1)
    age = rng.normal(40, 10, 400)
    apart = rng.multivariate_normal([0, 0], [[0.36, 0.21], [0.21, 0.25]], 400)
    table = panel([1.0, -1.0] + np.outer(age - age.mean(), [0.05, 0]) + apart, 15, rng)
    people = birl.People(correlated=True, covariates=pd.DataFrame({"age": age}))
    posterior = fit_panel(table, people=people)
    truths = {"coefficients": [1, -1], "spread": [0.6, 0.5], "covariate_effects": [0.05, 0]}
    for name, truth in truths.items():
        assert errors(posterior.summary(name), truth).max() < 3
    between = posterior.summary("correlation").iloc[1]
    assert 0.3 < between["lower"] < 0.7 < between["upper"]


def test_units_and_the_temperature_only_rescale():
    rng = np.random.default_rng(2)
    table = panel(rng.normal([1, -1], 0.5, (60, 2)), 15, rng)
    plain, scaled = (
        fit_panel(table),
        fit_panel(table.assign(a=1e6 * table["a"] + 1e9), temperature=3),
    )
    for name in ("coefficients", "spread"):
        expected = plain.summary(name).mul([3e-6, 3], axis=0)
        assert errors(scaled.summary(name), expected["mean"]).max() < 0.05
        np.testing.assert_allclose(scaled.summary(name)["sd"], expected["sd"], rtol=0.05)


@pytest.mark.parametrize("people", [None, birl.People()])
def test_bands_allow_for_weights_that_depend_on_the_choices(people):
    """The reference is the scatter of the estimate over a bootstrap of the people."""
    rng = np.random.default_rng(3)
    table = panel(rng.normal([1, -1], 0.4 * (people is not None), (400, 2)), 6, rng)
    surprise = (table["b"] * table["chosen"]).groupby(table["person"]).transform("sum")
    table["weight"] = np.where(surprise > surprise.quantile(0.9), 10.0, 1.0)
    found = fit_panel(table, weight="weight", people=people).summary()
    again = fit_panel(table.eval("weight = 1000 * weight"), weight="weight", people=people)
    pd.testing.assert_frame_equal(again.summary(), found, rtol=1e-2)

    features = table[["a", "b"]].to_numpy().reshape(400, 6, 3, 2)
    chosen, weights = (
        table["chosen"].to_numpy().reshape(400, 6, 3),
        table["weight"].to_numpy()[::18],
    )
    if people is not None:
        # A spread can only add to what the pooled sandwich finds.
        assert (found["sd"] > fit_panel(table, weight="weight", people=None).summary()["sd"]).all()
        return

    def estimate(counts):
        values = found["mean"].to_numpy()
        for _ in range(4):
            policy = softmax(features @ values, axis=2)
            apart = features - np.einsum("ica,icak->ick", policy, features)[:, :, None]
            information = np.einsum(
                "i,ica,icak,ical->kl", counts, policy, apart, apart, optimize=True
            )
            values = values + np.linalg.solve(
                information, np.einsum("i,ica,icak->k", counts, chosen, apart)
            )
        return values

    scatter = np.std([estimate(weights * rng.poisson(1, 400)) for _ in range(150)], axis=0)
    np.testing.assert_allclose(found["sd"], scatter, rtol=0.2)


def test_a_first_state_that_suits_the_person_is_allowed_for():
    arguments, mean, spread, _ = Scenario(machines, 0.3, 600, 10, settled=True).simulate(0)
    posterior = birl.fit(*arguments, people=birl.People(varying=[1]), residual=None)
    assert "by where each started" in " ".join(str(posterior).split())
    assert errors(posterior.summary("spread"), spread[1:]).max() < 3


def test_electricity_matches_the_posterior_of_plain_nuts(real_data):
    data = birl.datasets.electricity()
    posterior = birl.fit_choices(data.table, **data.columns)
    expected = {
        "coefficients": (
            [-1.017, -0.235, 2.370, 1.689, -9.806, -9.951],
            [0.041, 0.027, 0.139, 0.101, 0.365, 0.354],
        ),
        "spread": (
            [0.226, 0.416, 1.924, 1.270, 2.569, 1.636],
            [0.021, 0.026, 0.129, 0.101, 0.210, 0.205],
        ),
    }
    for name, (mean, sd) in expected.items():
        table = posterior.summary(name)
        assert (np.abs(table["mean"] - mean) < 0.3 * np.array(sd)).all()
        np.testing.assert_allclose(table["sd"], sd, rtol=0.15)
    # lcl-choice 0.1.46 reaches -4304.51 with three classes.
    types = birl.fit_choices(data.table, **data.columns, people=birl.People(types=3))
    population = types._fit.population
    at_mode = population.log_likelihood + population.centre.log_shares(population.covariates)
    assert logsumexp(at_mode, axis=1).sum() > -4305.51


@pytest.mark.slow
def test_a_spread_that_comes_in_by_chance_leaves_the_mean_near_the_pooled_one(monkeypatch):
    scenario = scenarios.Scenario("grid", 1024, 20, 0.95, "pair missing", "support")
    problem = scenarios.simulate(scenario, 8)
    arguments = problem.demos, problem.mdp, problem.features
    first_order = birl.fit(*arguments, seed=8).summary()
    monkeypatch.setattr(Screen, "is_slight", False)
    table = birl.fit(*arguments, seed=8).summary()
    pooled = birl.fit(*arguments, people=None).summary()
    assert (table["sd"] > 1.2 * pooled["sd"]).any()
    for each in (table, first_order):
        assert (np.abs(each["mean"] - pooled["mean"]) < 0.75 * each["sd"]).all()


def test_slight_spreads_are_allowed_for_without_fitting_anyone(monkeypatch):
    """Against the whole fit of people, on logs that can neither show a spread nor rule one out."""
    found = []
    for seed in range(6):
        arguments = Scenario(shop, 0.15, 2000, 3).simulate(seed).arguments
        fit = birl.fit(*arguments)._fit
        if fit.population is None and fit.result.correction is not None:
            tables = [birl.fit(*arguments, people=people).summary() for people in ("auto", None)]
            with monkeypatch.context() as patch:
                patch.setattr(Screen, "is_slight", False)
                found.append([*tables, birl.fit(*arguments).summary()])
            if len(found) == 2:
                break
    slight, pooled, whole = (pd.concat(each) for each in zip(*found, strict=True))
    gaps = [((each["mean"] - whole["mean"]) / whole["sd"]).abs() for each in (slight, pooled)]
    assert gaps[0].max() < 0.35 and gaps[0].mean() < gaps[1].mean() / 2
    assert (slight["sd"] > 1.05 * pooled["sd"]).all()
    np.testing.assert_allclose(slight["sd"], whole["sd"], rtol=0.2)
