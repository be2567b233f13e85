"""Results cover a user's own term, and a prior that the closed form only stands in for."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist

import bayes_irl as birl

EFFECTS, SLOPE = np.array([1.0, -1.0, 0.6, -0.6]), -0.8
GROUPS = list("abcd")
pytestmark = pytest.mark.filterwarnings("ignore::bayes_irl.errors.FitWarning")


def group(x):
    return np.clip(np.floor(x + 2), 0, 3)


def logged(x):
    yes = np.random.default_rng(1).logistic(size=len(x)) < SLOPE * x + EFFECTS[group(x).astype(int)]
    return birl.Demonstrations(pd.DataFrame({"x": x, "action": yes * 1}), state="x")


def problem(kind):
    """One logit, over 16 listed states or a continuous one: the log, the MDP and any column."""
    if kind == "finite":
        x = np.arange(-15, 16, 2) / 8
        mdp = birl.MDP(np.full((16, 2, 16), 1 / 16), 0, states=x)
        return logged(np.repeat(x, 100)), mdp, lambda values: np.outer(values(x), [0, 1])
    mdp = birl.ContinuousMDP(2, 0, basis=lambda x: np.sin(x * [1, 2]))
    demos = logged(np.random.default_rng(0).uniform(-2, 2, 1600))
    return demos, mdp, lambda values: lambda x: np.outer(values(x[:, 0]), [0, 1])


def fits(kind, size, **keywords):
    """With the groups as a term, and as features under the prior that a `size` of 1 gives them."""
    demos, mdp, column = problem(kind)
    groups = {name: column(lambda x, k=k: group(x) == k) for k, name in enumerate(GROUPS)}

    class Groups(birl.RandomEffects):
        name, scale = "group", size

        def columns(self, mdp):
            return groups

    features = {"x": column(lambda x: x)}
    keywords = {"coefficient_prior": dist.Normal(0, 1), "residual": None} | keywords
    return (
        birl.fit(demos, mdp, features, terms=[Groups()], **keywords),
        birl.fit(demos, mdp, features | groups, **keywords),
    )


@pytest.fixture(scope="module", params=["finite", "continuous"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def pair(kind):
    return fits(kind, 1.0)


def test_a_term_is_summarised_apart_from_the_features(pair):
    posterior, joined = pair
    expected = joined.summary()[["mean", "sd"]]
    found = pd.concat(posterior.summary(name) for name in ("coefficients", "group"))
    assert list(found.index) == ["x", *GROUPS]
    np.testing.assert_allclose(found[["mean", "sd"]], expected, atol=0.03)
    assert posterior.summary("residual_scale")["mean"].to_dict() == pytest.approx(
        {"state": 0, "action": 0, "group": 1}
    )
    drawn = posterior.draws.posterior
    assert drawn["group"].dims[2:] == ("group_column",) and drawn.sizes["feature"] == 1
    np.testing.assert_allclose(drawn["group"].mean(("chain", "draw")), found["mean"][1:], atol=0.04)
    assert posterior.contrast("x")["sd"] == pytest.approx(expected.loc["x", "sd"], rel=0.1)
    assert list(posterior.features.names) == ["x"]
    assert posterior.least_squares.coefficients.shape == (1,)
    with pytest.raises(birl.InputError, match="unknown feature 'a'"):
        posterior.contrast("a")


def test_checks_and_the_report_cover_a_term(pair, tmp_path):
    posterior = pair[0]
    assert posterior.check()["passed"][["features", "frequencies"]].tolist() == [False, True]
    assert 'Effects of the term "group"' in repr(posterior)
    posterior.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The term “group”" in re.findall("<h2>(.*)</h2>", html) and "by group" in html


def test_sensitivity_stretches_a_term_with_the_residual():
    moved = fits("finite", 1.0, draws=20)[0].sensitivity(prior_widths=[0.05]).coefficients
    by_hand = fits("finite", 0.05, draws=20)[0].summary()[moved.columns]
    np.testing.assert_allclose(moved.loc["residual prior × 0.05"], by_hand, rtol=1e-6)


def test_a_counterfactual_changes_the_features_and_keeps_the_term():
    tables = [
        each.counterfactual(coefficients={"x": 0.0}).summary("policy")
        for each in fits("finite", 1.0, draws=400)
    ]
    np.testing.assert_allclose(tables[0]["mean"], tables[1]["mean"], atol=0.02)
    assert np.ptp(tables[0]["mean"].xs(1, level="action")) > 0.3


def test_a_term_of_scale_zero_has_no_effects(kind):
    assert not fits(kind, 0.0, draws=20)[0].summary("group").any(axis=None)


def test_results_say_where_a_gaussian_stands_in_for_the_prior():
    demos, mdp, column = problem("finite")
    narrow = {"coefficient_prior": dist.Normal(0, 0.02), "residual": None, "draws": 20}
    gaussian = birl.fit(demos, mdp, {"x": column(lambda x: x)}, **narrow)
    assert "mode" in gaussian.summary() and "holding the estimate back" in gaussian.trouble[0]
    model = gaussian._fit.model
    terms = (replace(model.coefficients, is_gaussian=False), *model.terms[1:])
    other = birl.Posterior(gaussian._fit.refit(replace(model, terms=terms)))
    assert "mode" not in other.summary() and not other.trouble
    assert "a Gaussian in place" in other.cross_validate(2).attrs["notes"][-1]
    assert "a Gaussian in place" in other.sensitivity(prior_widths=[]).findings[-1]
    with pytest.raises(birl.InputError, match="does not hold its prior"):
        other.prior_predictive()


def test_finite_states_are_picked_by_label_and_refuse_continuous_keywords():
    posterior = fits("finite", 1.0, draws=20)[0]
    states = posterior.mdp.states[[5, 2]]
    whole = posterior.summary("policy")
    pd.testing.assert_frame_equal(posterior.summary("policy", states=states), whole.loc[states])
    drawn = posterior.draws.posterior["reward"].sel(state=states.to_numpy())
    np.testing.assert_array_equal(posterior.draws_at(states).posterior["reward"], drawn)
    for plot in (posterior.plot_reward, posterior.plot_map, posterior.plot_coverage):
        with pytest.raises(birl.InputError, match="`along` is for continuous states"):
            plot(along="x")
