"""ArviZ's own functions work on the draws, and its leave-one-out matches true refits."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpyro import distributions as dist

import bayes_irl as birl
from bayes_irl.results import draws, priors
from bayes_irl.results.report.limits import diagnostics

COUNTS = np.array([[9, 3, 2], [1, 6, 4]])
MDP = birl.MDP(np.random.default_rng(0).dirichlet([1, 1], (2, 3)), 0.8, actions=["a", "b", "c"])
FEATURES = {"first": np.array([[1, 0, 0], [0, 1, 0]]), "last": np.array([[0, 0, 1]])}


def fit(counts=COUNTS, features=FEATURES, mdp=MDP, **keywords):
    frame = pd.DataFrame({"state": np.repeat([0, 1], 3), "action": list("abcabc")})
    demos = birl.Demonstrations(frame.assign(count=counts.ravel()), count="count")
    return birl.fit(demos, mdp, features, **{"residual": birl.Residual(0.3, 0.5)} | keywords)


@pytest.fixture(scope="module")
def true_loo():
    """Without lapses, which some of these fits would bring in and others leave out."""
    fits = [fit(COUNTS - x.reshape(2, 3), lapse=0, draws=4000) for x in np.eye(6, dtype=int)]
    chances = [each.summary("policy")["mean"].iloc[pair] for pair, each in enumerate(fits)]
    return COUNTS.ravel() @ np.log(chances)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords", [{"draws": 2000}, {"method": "nuts", "chains": 2, "draws": 400}]
)
def test_loo_matches_leaving_each_choice_out(true_loo, keywords):
    posterior = fit(lapse=0, **keywords)
    found = az.loo(posterior.draws)
    assert found.n_data_points == COUNTS.sum()
    # Leaving nothing out would be wrong by over 2.
    assert found.elpd == pytest.approx(true_loo, abs=0.4)
    if posterior.method == "nuts":
        assert len(posterior.plot_engines().axes) == 3
        az.plot_rank(posterior.draws, var_names=["coefficients"])
        pyplot.close("all")
        assert "R-hat is 1.0" in diagnostics(posterior._fit, []).sentences[0]


def test_compare_prefers_the_feature_that_matters():
    fits = {name: fit(4 * COUNTS, {name: each}, residual=None) for name, each in FEATURES.items()}
    assert az.compare({name: each.draws for name, each in fits.items()}).index[0] == "first"


def test_a_long_log_is_sampled_alike_for_every_fit():
    one = fit(10**7 * COUNTS, draws=20, residual=None).draws
    order = [2, 0, 1]
    moves = MDP.transitions.toarray().reshape(2, 3, 2)[:, order]
    shuffled = birl.MDP(moves, 0.8, actions=MDP.actions[order])
    other = fit(10**7 * COUNTS, None, shuffled, draws=20, seed=7).draws
    assert one.log_likelihood["chosen"].shape == (1, 20, draws.MOST_CHOICES)
    chosen = one.observed_data["chosen"].values
    assert (MDP.actions[chosen] == shuffled.actions[other.observed_data["chosen"].values]).all()
    assert np.bincount(chosen) / len(chosen) == pytest.approx(COUNTS.sum(0) / 25, abs=0.02)


def test_an_end_that_the_problem_lacks_adds_no_observation():
    rows = [("x", "a", "y", 0), ("y", "b", "x", 0), ("y", "a", "away", 1)]
    frame = pd.DataFrame(rows * 5, columns=["state", "action", "next_state", "ended"])
    demos = birl.Demonstrations(frame, next_state="next_state", terminated="ended")
    mdp = birl.MDP(np.full((3, 2, 3), 1 / 3), 0.8, 1, ["end", "x", "y"], ["a", "b"], "end")
    assert birl.fit(demos, mdp, draws=20).draws.observed_data.sizes["choice"] == 15


def test_predictive_draws_follow_the_policy():
    posterior = fit()
    simulated = posterior.draws.posterior_predictive["chosen"]
    first = simulated.values[..., simulated["choice_state"].values == 0].ravel()
    expected = posterior.summary("policy").loc[0, "mean"].to_numpy()
    assert np.bincount(first) / len(first) == pytest.approx(expected, abs=0.015)


def test_prior_draws_have_the_priors_moments_and_are_soft_optimal():
    mdp = MDP.replace(temperature=2.0, available=np.array([[1, 1, 1], [0, 1, 1]]))
    posterior = fit(COUNTS * mdp.available, mdp=mdp, coefficient_prior=dist.Normal(1.0, 0.4))
    tree = posterior.prior_predictive(600)
    reward = tree.prior["reward"].values[0]
    assert reward[:, 0, 0].mean() == pytest.approx(1, abs=0.1)
    assert reward[:, 0, 0].var() == pytest.approx(0.4**2 + 0.3**2 + 0.5**2, rel=0.2)
    assert np.allclose(tree.prior["policy"][0, 3], mdp.solve(reward[3]).policy)
    simulated = tree.prior_predictive["chosen"]
    assert simulated.values[..., simulated["choice_state"].values == 1].min() == 1


@pytest.mark.parametrize("plot", ["forest", "dist", "trace", "rank", "pair", "ppc_pava"])
def test_arviz_plots_show_the_labels(plot):
    predictive = plot == "ppc_pava"
    keywords = {"data_type": "categorical"} if predictive else {"var_names": ["coefficients"]}
    if plot == "rank":
        keywords["method"] = "envelope"  # The default method compares several chains.
    getattr(az, f"plot_{plot}")(fit(draws=100).draws, **keywords)
    texts = [each.get_text() for each in pyplot.gcf().findobj(pyplot.Text)]
    pyplot.close("all")
    assert any(("chosen 2" if predictive else "last") in text for text in texts)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_draws_hold_the_prior_and_power_scaling_finds_one_that_is_too_strong():
    mdp = MDP.replace(temperature=2.0)
    strong = dist.MultivariateNormal(np.array([-3.0, 1.0]), np.array([[0.2, 0.1], [0.1, 0.3]]))
    residual = birl.Residual(0.3, dist.Gamma(3.0, 9.0))
    tree = fit(4 * COUNTS, mdp=mdp, coefficient_prior=strong, residual=residual).draws
    drawn, seen = (tree[group]["coefficients"].values[0] for group in ("prior", "posterior"))
    assert drawn.mean(axis=0) == pytest.approx([-3, 1], abs=0.06)
    assert np.cov(drawn.T) == pytest.approx(np.array(strong.covariance_matrix), abs=0.04)
    scales = tree.posterior["residual_scale"].values[0, :, 1]
    exact = strong.log_prob(seen), residual.action.log_prob(scales)
    for name, density in zip(("coefficients", "residual_scale"), exact, strict=True):
        assert np.ptp(tree.log_prior[name].values[0] - np.array(density)) < 0.01
    az.plot_prior_posterior(tree, var_names=["coefficients", "residual_scale"])
    assert any("last" in each.get_text() for each in pyplot.gcf().findobj(pyplot.Text))
    pyplot.close("all")
    assert az.psense_summary(tree, var_names="coefficients")["prior"].iloc[0] > 0.05
    weak = az.psense_summary(fit(4 * COUNTS, residual=None).draws, var_names="coefficients")
    assert (weak["prior"] < 0.02).all() and (weak["likelihood"] > 0.05).all()


@pytest.mark.slow
def test_the_prior_of_categories_and_of_the_users_own_family():
    games = pd.DataFrame({"winner": list("abcab"), "loser": list("bcacc")})
    drawn = birl.fit_comparisons(games, draws=4000).draws.prior["coefficients"].values[0]
    # The spread is HalfNormal(5), and each coefficient is a difference of two strengths.
    assert np.cov(drawn.T) == pytest.approx(np.array([[50, 25], [25, 50]]), rel=0.2)
    model = fit(draws=20)._fit.model
    for given in (dist.Laplace(2.0, 0.5), dict.fromkeys(FEATURES, dist.Laplace(2.0, 0.5))):
        term = model.build(model.task, FEATURES, None, given).coefficients
        prior, values = priors._given_prior(term), np.array([[1.0, 2.0], [3.0, 0.5]])
        means = prior.draw(2000, np.random.default_rng(0)).mean(axis=1)
        assert means == pytest.approx([2, 2], abs=0.15)
        assert prior.log_density(values) == pytest.approx([-4, -3])


def test_continuous_states_have_a_log_likelihood_that_agrees_with_the_score():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"state": rng.normal(size=200)})
    demos = birl.Demonstrations(frame.assign(action=rng.logistic(size=200) < frame["state"]))
    posterior = birl.fit(demos, birl.ContinuousMDP([False, True], 0), draws=200)
    chances = np.exp(posterior.draws.log_likelihood["chosen"]).mean(["chain", "draw"])
    assert float(np.log(chances).mean()) == pytest.approx(posterior.score(demos))
