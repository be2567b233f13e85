"""Checks and reports claim no more than a choice table, a comparison or a thin log can show."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import softmax

import bayes_irl as birl
from bayes_irl.results.score_tests import ScoreTests
from benchmarks.check_rates_thin import games, trips


def results(posterior):
    return posterior.check()["result"].to_dict()


def test_one_choice_an_occasion_tests_shares_and_calibration_only():
    table = trips(101).check()
    assert table["result"].to_dict() == {
        "features": "not testable",
        "frequencies": "not testable",
        "shares": "passed",
        "calibration": "passed",
    }
    assert table["passed"].dtype == bool and table["passed"].all()
    assert "not testable" in table.loc["features", "finding"]
    assert results(trips(101, car=1, constants=True))["shares"] == "not testable"
    assert set(results(trips(101, count=12)).values()) == {"not testable"}
    curved = trips(101, curve=0.4, constants=True).check().loc["calibration"]
    assert curved["result"] == "flagged" and "“fare”" in curved["finding"]


def test_a_reversed_price_is_flagged_in_the_report(tmp_path):
    posterior = trips(102, car=4, dearer=2)
    assert posterior.summary().loc["fare", "lower"] > 0
    posterior.report(tmp_path / "trips.html")
    html = (tmp_path / "trips.html").read_text(encoding="utf-8")
    assert "“car” is chosen" in html.partition("<nav>")[0] and "not testable" in html
    for untrue in ("no sign of", "seems to be missing", "least squares", "own frequencies"):
        assert untrue not in html


def test_comparisons_are_tested_item_by_item_unless_each_has_a_strength():
    assert results(games(103, 40, 600, by_age=True, talent=0.8))["shares"] == "flagged"
    assert results(games(103, 40, 600, by_age=True))["shares"] == "passed"
    # Two coefficients fit two pairings exactly, however many games there are.
    chain = pd.DataFrame({"one": ["a", "b"], "two": ["b", "c"], "won": 900, "lost": 400})
    posterior = birl.fit_comparisons(chain, "one", "two", wins=["won", "lost"], draws=100)
    assert set(results(posterior).values()) == {"not testable"}


def test_a_short_walk_cannot_pass_for_a_complete_model():
    world = birl.datasets.gridworld(size=7, episodes=6, steps=8)
    found = results(birl.fit(world.demos, world.mdp, world.features, residual=None, draws=100))
    assert {found[name] for name in ("features", "frequencies", "repeats")} == {"not testable"}


@pytest.mark.parametrize("discount", [0, 0.9])
def test_the_score_test_agrees_with_a_likelihood_ratio(discount):
    rng = np.random.default_rng(0)
    mdp = birl.MDP(rng.dirichlet(np.full(12, 0.2), (12, 3)), discount)
    features = rng.normal(size=(12, 3, 2)) + [0.5, 0] * np.arange(3)[:, None]
    counts = rng.multinomial(3000, mdp.solve(features @ [0.5, -0.3] + [0, 0.03, 0]).policy)

    def policy(theta):
        logits = np.log(mdp.solve(features @ theta[:2]).policy)
        return softmax(logits + np.r_[theta[2:], 0, 0, 0][:3], axis=1)

    def cost(theta):
        return -np.sum(counts * np.log(policy(theta))) / counts.sum()

    null, free = (optimize.minimize(cost, np.zeros(size), tol=1e-6) for size in (2, 4))
    # A point a little off the maximum must give the same answer.
    near, demos = policy(null.x + 0.01), mdp.simulate(policy(null.x), 1, 1)
    named = dict(enumerate(np.moveaxis(features, 2, 0)))
    with warnings.catch_warnings(action="ignore", category=birl.FitWarning):
        slopes = birl.fit(demos, mdp, named, residual=None, draws=10)._fit.logit_slopes(near)
    tests = ScoreTests(mdp.available, slopes, counts, near)
    found = stats.chi2.isf(tests.pooled(np.tile(np.arange(3), (12, 1))).p_value, 2)
    assert found == pytest.approx(2 * counts.sum() * (null.fun - free.fun), rel=0.05)


def test_least_squares_is_shown_only_where_every_action_is_well_counted(world):
    assert "least_squares" not in repr(trips(104, count=100))
    rich = world.mdp.simulate(world.policy, 4000, 25)
    posterior = birl.fit(rich, world.mdp, world.features, residual=None, draws=100)
    assert "least_squares" in repr(posterior) and "least_squares" in posterior._repr_html_()
    assert np.allclose(posterior.least_squares.coefficients, world.coefficients, atol=0.1)


def test_billions_of_counted_choices_are_split_and_reported(tmp_path):
    table = pd.DataFrame({"one": list("xxy"), "two": list("yzz"), "won": 4e9})
    table["lost"] = [2e9, 1e9, 2e9]
    posterior = birl.fit_comparisons(table, "one", "two", wins=["won", "lost"], draws=100)
    folds = posterior.demos.folds(3)
    assert sum(len(test) for _, test in folds) == 17e9
    assert [len(test) for _, test in folds] == pytest.approx([17e9 / 3] * 3, rel=1e-4)
    exact = -(12 * stats.entropy([2, 1]) + 5 * stats.entropy([4, 1])) / 17
    assert posterior.cross_validate(3).loc["posterior", "score"] == pytest.approx(exact)
    assert posterior.check()["passed"].all()
    posterior.report(tmp_path / "report.html")
    assert "17,000,000,000 choices" in (tmp_path / "report.html").read_text(encoding="utf-8")
