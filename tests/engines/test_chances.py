"""Lapses and a learnt discount, against quadrature and simulated experts."""

import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from numpyro.distributions import Beta
from scipy import stats
from scipy.special import softmax

import bayes_irl as birl
from bayes_irl.engines.closed_form.tabular import approximate, marginals, widening
from bayes_irl.results.report.chances import chances
from benchmarks.improvement_calibration import fitted
from benchmarks.real_scenarios import RealScenario, simulate
from benchmarks.scenarios import Scenario
from benchmarks.scenarios import simulate as simulate_clean
from tests.dense import random_mdp, value_iteration


def one_feature(seed, lapse=0.0):
    rng = np.random.default_rng(seed)
    mdp, feature = random_mdp(rng, discount=0.8), rng.normal(size=7)
    policy = (1 - lapse) * mdp.solve(6 * feature).policy + lapse / 3
    return mdp.simulate(policy, 60, 20, rng), mdp, feature


def assert_matches(posterior, name, values, mass):
    mean = mass @ values
    sd, row = np.sqrt(mass @ (values - mean) ** 2), posterior.summary(name).iloc[0]
    assert abs(row["mean"] - mean) < 0.25 * sd
    assert row["sd"] == pytest.approx(sd, rel=0.15)


def test_a_learnt_lapse_matches_quadrature():
    demos, mdp, feature = one_feature(1, 0.2)
    priors = {"coefficient_prior": distributions.Normal(0, 5), "lapse": distributions.Beta(2, 8)}
    posterior = birl.fit(demos, mdp, {"x": feature}, residual=None, **priors)
    sizes, rates = np.linspace(2, 14, 121), np.linspace(0.002, 0.6, 150)[:, None, None]
    policies = (mdp.solve(size * feature).policy for size in sizes)
    logs = [np.tensordot(np.log((1 - rates) * x + rates / 3), demos.counts(mdp)) for x in policies]
    mass = softmax(logs + stats.beta.logpdf(rates.ravel(), 2, 8) - sizes[:, None] ** 2 / 50)
    assert_matches(posterior, "coefficients", sizes, mass.sum(axis=1))
    assert_matches(posterior, "lapse", rates.ravel(), mass.sum(axis=0))
    assert (
        posterior.summary("policy")["lower"].min() > posterior.summary("lapse")["lower"].item() / 4
    )


def test_a_learnt_discount_matches_quadrature():
    demos, mdp, feature = one_feature(2)
    priors = {
        "coefficient_prior": distributions.Normal(0, 5),
        "discount_prior": distributions.Beta(6, 2),
    }
    posterior = birl.fit(demos, mdp, {"x": feature}, residual=None, **priors)
    sizes, discounts = np.geomspace(3, 16, 40), np.linspace(0.27, 0.99, 19)
    worlds = [mdp.replace(discount=each) for each in discounts]
    logs = [
        [np.vdot(demos.counts(mdp), np.log(each.solve(size * feature).policy)) for each in worlds]
        for size in sizes
    ]
    logs += stats.beta.logpdf(discounts, 6, 2) + (np.log(sizes) - sizes**2 / 50)[:, None]
    mass = softmax(logs)
    assert_matches(posterior, "coefficients", sizes, mass.sum(axis=1))
    assert_matches(posterior, "discount", discounts, mass.sum(axis=0))


def test_the_discounts_slope_is_that_of_the_evidence():
    problem = simulate(RealScenario("grid", 25, 200, "white", "unknown discount"), 0)
    arguments = {"residual": birl.Residual(0.5, 0.1), "people": None, "lapse": 0}
    prior, discounts = distributions.Uniform(0.5, 0.98), np.linspace(0.51, 0.97, 24)
    fits = (
        birl.fit(problem.demos, problem.mdp.replace(discount=each), problem.features, **arguments)
        for each in discounts
    )
    mass = softmax([each.log_evidence() for each in fits])
    posterior = birl.fit(
        problem.demos, problem.mdp, problem.features, discount_prior=prior, **arguments
    )
    assert_matches(posterior, "discount", discounts, mass)


def greedy_log(name, episodes, lapse):
    """An optimal expert at Gymnasium's own reward, which is returned too."""
    env, rng = gymnasium.make(name), np.random.default_rng(0)
    mdp, table = birl.MDP.from_gymnasium(env, 0.99), env.unwrapped.P
    reward = np.zeros(mdp.available.shape)
    reward[: len(table)] = [
        [sum(x[0] * x[2] for x in table[s][a]) for a in mdp.actions] for s in table
    ]
    best = value_iteration(mdp.replace(temperature=1e-4), reward)[0].argmax(axis=1)
    rows = []
    for episode in range(episodes):
        state, over = env.reset(seed=episode)[0], False
        while not over:
            action = rng.integers(4) if rng.random() < lapse else best[state]
            rows.append((episode, len(rows), state, action))
            state, _, ended, cut, _ = env.step(action)
            over = ended or cut
    log = pd.DataFrame(rows, columns=["episode", "step", "state", "action"])
    return birl.Demonstrations(log, episode="episode", step="step"), mdp, reward


def test_an_expert_who_slips_is_not_taken_to_like_the_cliff():
    demos, mdp, reward = greedy_log("CliffWalking-v1", 100, 0.1)
    with pytest.warns(birl.FitWarning):
        posterior = birl.fit(demos, mdp, {"cliff": reward == -100, "step": np.ones(mdp.n_states)})
    assert posterior.summary().loc["cliff", "mean"] < 0
    assert posterior.summary().loc["step", "upper"] < 0
    assert posterior.summary("lapse").eval("lower < 0.1 < upper and sd < 0.02").item()
    trouble = " ".join(posterior.trouble)
    assert (
        "But for lapses" in trouble and "unbounded below" in trouble and "converge" not in trouble
    )


@pytest.mark.parametrize("name", ["CliffWalking-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("lapse", [0.0, 0.1])
def test_ten_episodes_without_features_converge(name, lapse):
    demos, mdp, _ = greedy_log(name, 10, lapse)
    with warnings.catch_warnings(action="ignore", category=birl.FitWarning):
        trouble = " ".join(birl.fit(demos, mdp).trouble)
    assert "converge" not in trouble
    assert lapse or "deterministic expert" in trouble


def test_a_large_cost_of_each_step_is_brought_in():
    demos, mdp, _ = greedy_log(max(x for x in gymnasium.registry if "Taxi" in x), 10, 0.0)
    with pytest.warns(birl.FitWarning):
        posterior = birl.fit(demos, mdp, draws=100)
    assert "converge" not in " ".join(posterior.trouble)
    # Only a cost above the entropy of a random choice makes an end worth reaching.
    assert posterior.summary("step_cost")["upper"].item() < -np.log(6)
    plain = birl.least_squares_reward(posterior.mle_policy, mdp)
    np.testing.assert_allclose(posterior.least_squares.reward, plain.reward, atol=1e-8)


@pytest.mark.parametrize("seed", [13, 15])
def test_a_large_residual_on_a_thin_log_is_not_taken_for_lapses(seed):
    problem = simulate_clean(Scenario("random", 100, 10, 0.9, "prior"), seed)
    posterior = birl.fit(problem.demos, problem.mdp, problem.features, people=None)
    table = posterior.summary()
    assert posterior.summary("lapse")["lower"].item() < 0.001
    assert (np.abs(table["mean"] - problem.truth["coefficients"]) < 3 * table["sd"]).all()


@pytest.mark.slow
def test_lapses_are_found_where_a_low_cost_explains_nearly_as_much():
    problem = simulate(RealScenario("engine", 60, 100, expert="lapses"), 21)
    posterior = birl.fit(problem.demos, problem.mdp, problem.features, people=None)
    for name in ("coefficients", "lapse"):
        table, truth = posterior.summary(name), problem.truth[name]
        assert ((table["lower"] < truth) & (truth < table["upper"])).all()


@pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
def test_frequent_lapses_in_a_short_log_are_found(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import acting_agents as agents

    rng = np.random.default_rng([3, 16])
    rule, mdp, features, _ = agents.problem("Taxi-v4", rng)
    demos = agents.logged(agents.make("Taxi-v4"), agents.slipping(rule, 6, rng), rng)
    lapse = birl.fit(demos, mdp, features, people=None, draws=100).summary("lapse").iloc[0]
    assert 0.02 < lapse["lower"] < agents.EPSILON < lapse["upper"]


def test_an_action_whose_chance_underflows_does_not_upset_the_screen_for_lapses():
    world = birl.datasets.gridworld(3)
    ruinous = np.zeros(world.policy.shape)
    ruinous[0, 0] = -1
    policy = world.mdp.solve(world.reward + 1000 * ruinous).policy
    features = dict(world.features.items()) | {"ruin": ruinous}
    prior = {"ruin": distributions.Normal(1000.0, 1.0)}
    demos = world.mdp.simulate(policy, 200, 20)
    with pytest.warns(birl.FitWarning, match="cannot identify 'ruin'"):
        table = birl.fit(demos, world.mdp, features, coefficient_prior=prior).summary().drop("ruin")
    assert (np.abs(table["mean"] - world.coefficients) < 3 * table["sd"]).all()


@pytest.mark.slow
def test_a_fit_that_runs_away_says_so():
    """Estimated dynamics tie the cells that no log can enter into a closed cluster."""
    with pytest.warns(birl.FitWarning):
        *_, posterior = fitted("cliff-estimated", "greedy", 200, 0, alike=True)
    table = posterior.summary()
    assert np.isfinite(table.to_numpy()).all()
    assert "converge" in " ".join(posterior.trouble) or (table["upper"] < 0).all()


def test_habit_is_named():
    problem = simulate(RealScenario("grid", 36, 100, expert="sticky"), 0)
    with pytest.warns(birl.FitWarning, match="Make the last action part of the state"):
        birl.fit(problem.demos, problem.mdp, problem.features)


@pytest.mark.parametrize(
    "given", [{"lapse": distributions.Beta(2, 10)}, {"discount_prior": distributions.Beta(40, 2)}]
)
def test_they_are_saved(given, tmp_path):
    demos, mdp, feature = one_feature(3, 0.1)
    residual = birl.Residual(0.0, 0.1, smooth=0.2)
    given = {"lapse": 0, "people": None, "draws": 100} | given
    posterior = birl.fit(demos, mdp, {"x": feature}, residual=residual, **given)
    posterior.save(tmp_path / "fit.nc")
    loaded = birl.load(tmp_path / "fit.nc")
    for name in ("coefficients", "lapse", "discount", "residual_scale", "policy", "potential"):
        pd.testing.assert_frame_equal(loaded.summary(name, 0.8), posterior.summary(name, 0.8))
    assert loaded.draws["posterior"]["lapse" if given["lapse"] else "discount"].shape == (1, 100)


def test_the_report_gives_them_a_section():
    demos, mdp, feature = one_feature(3, 0.1)
    given = {"lapse": 0.1, "discount_prior": distributions.Beta(8, 2)}
    posterior = birl.fit(demos, mdp, {"x": feature}, residual=None, **given)
    findings = chances(posterior._fit).findings
    assert "10% of choices were made at random" in findings[0]
    assert "The discount was learnt" in findings[1]
    assert "learnt discount" in str(posterior)


def test_a_model_file_gives_their_priors(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text(
        '[dataset]\nname = "gridworld"\nsize = 3\n[priors]\nlapse = 0.1\n'
        'discount = { uniform = [0.8, 0.99] }\nresidual = { smooth = 0.2, anchor = "stay" }'
    )
    keywords = birl.read_model(path).keywords
    assert keywords["lapse"] == 0.1 and keywords["discount_prior"].low == 0.8
    assert keywords["residual"] == birl.Residual(smooth=0.2, anchor="stay")
    path.write_text(path.read_text().replace("[0.8, 0.99]", "[0.99, 0.8]"))
    with pytest.raises(birl.InputError, match="rising"):
        birl.read_model(path)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lapse": 1.0}, "from 0 to just under 1"),
        ({"lapse": "learnt"}, "lapse"),
        ({"lapse": distributions.Normal(0.1, 0.1)}, "outside 0 to 1"),
        ({"discount_prior": distributions.Uniform(0.9, 1.2)}, "outside 0 to 1"),
        ({"discount_prior": distributions.Uniform(0.9, 0.9001)}, "too narrow"),
        ({"discount_prior": 0.9}, "discount_prior"),
    ],
)
def test_bad_priors_are_refused(given, message):
    world = birl.datasets.gridworld(size=3)
    with pytest.raises(birl.InputError, match=message):
        birl.fit(world.demos, world.mdp, world.features, **given)


@pytest.mark.slow
def test_slight_lapses_may_borrow_their_averages(monkeypatch):
    world = birl.datasets.gridworld(40, episodes=600, steps=80, state_residual=0.2, seed=3)
    problem = world.demos, world.mdp, world.features
    quick = birl.fit(*problem, lapse=Beta(2, 400), people=None)
    for module in (approximate, marginals, widening):
        monkeypatch.setattr(module, "SLIGHT_LAPSE", 0)
    whole = birl.fit(*problem, lapse=Beta(2, 400), people=None)
    for name in ("coefficients", "reward"):
        one, other = quick.summary(name), whole.summary(name)
        gaps = (one - other)[["lower", "upper"]].abs().div(other["sd"], axis=0).max(axis=None)
        assert 0 < gaps < 0.1
