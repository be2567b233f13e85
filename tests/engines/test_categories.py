"""The prior that treats categories alike, and coefficients that are bounded on one side."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit, log_expit

import bayes_irl as birl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
BAND = ["mean", "sd", "lower", "upper"]


def fit_games(rows, **keywords):
    games = pd.DataFrame(rows, columns=["one", "two", "won", "lost"])
    return birl.fit_comparisons(games, "one", "two", wins=["won", "lost"], **keywords)


def league(rng, items, games, spread):
    strengths = spread * rng.normal(size=items)
    one = np.append(np.arange(items), rng.integers(items, size=games - items))
    two = (one + rng.integers(1, items, games)) % items
    won = 1 * (rng.random(games) < expit(strengths[one] - strengths[two]))
    return np.column_stack([one, two, won, 1 - won]), strengths


def lead(posterior, one, other):
    weights = {one: 1, other: -1}
    known = {name: weights[name] for name in weights if name in posterior.features.names}
    return posterior.contrast(known)[BAND].astype(float)


@pytest.mark.parametrize("record", [(9, 7), (4, 0)])
def test_three_items_match_quadrature(record, tmp_path):
    rows = [("a", "b", 6, 4), ("c", "a", *record), ("c", "b", 2, 0)]
    fit_games(rows, draws=4000).save(tmp_path / "fit.nc")
    posterior = birl.load(tmp_path / "fit.nc")
    grid, spreads = 0.5 * np.sinh(np.linspace(-4.8, 4.8, 161)), np.geomspace(0.03, 25, 60)
    b, c = np.meshgrid(grid, grid, indexing="ij")
    likelihood = np.exp(
        sum(
            won * log_expit(odds) + lost * log_expit(-odds)
            for odds, (*_, won, lost) in zip([-b, c, c - b], rows, strict=True)
        )
    )
    prior = sum(
        weight * stats.multivariate_normal(cov=spread**2 * (np.eye(2) + 1)).pdf(np.dstack([b, c]))
        for spread, weight in zip(
            spreads, stats.halfnorm(scale=5).pdf(spreads) * np.gradient(spreads), strict=True
        )
    )
    mass = likelihood * prior * np.outer(np.gradient(grid), np.gradient(grid))
    for axis, name in enumerate("bc"):
        marginal = mass.sum(1 - axis) / mass.sum()
        band = posterior.summary().loc[name, ["lower", "upper"]]
        levels = np.interp(band, grid, np.cumsum(marginal) - marginal / 2)
        np.testing.assert_allclose(levels, [0.05, 0.95], atol=0.02)
    settings = posterior.sensitivity(prior_widths=[2]).settings
    assert settings["log_evidence"].iloc[0] == pytest.approx(np.log(mass.sum()), abs=0.2)


def test_bands_hold_the_truth_in_sparse_leagues():
    rng, shares = np.random.default_rng(0), []
    for _ in range(8):
        rows, strengths = league(rng, 25, 75, 1.2)
        draws = fit_games(rows).draws.posterior["coefficients"][0].to_numpy()
        draws = np.column_stack([np.zeros(len(draws)), draws])
        lower, upper = np.quantile(draws - draws.mean(axis=1, keepdims=True), [0.05, 0.95], axis=0)
        truth = strengths - strengths.mean()
        shares.append(np.mean((lower < truth) & (truth < upper)))
    assert np.mean(shares) == pytest.approx(0.9, abs=0.06)


def test_names_order_and_base_change_no_comparison():
    rng = np.random.default_rng(1)
    rows = np.vstack([league(rng, 20, 120, 1.0)[0], [(20, rival, 1, 0) for rival in range(5)]])
    expected = lead(fit_games(rows), "20", "7")
    renamed = rng.permutation(np.column_stack([20 - rows[:, :2], rows[:, 2:]]))
    np.testing.assert_allclose(lead(fit_games(renamed), "0", "13"), expected, atol=0.005)
    np.testing.assert_allclose(lead(fit_games(rows, base=7), "20", "7"), expected, atol=0.005)


def test_names_change_no_skewed_band():
    rows = league(np.random.default_rng(2), 15, 30, 3.0)[0]
    posterior, renamed = fit_games(rows), fit_games(np.hstack([14 - rows[:, :2], rows[:, 2:]]))
    for item in range(14):
        expected = lead(posterior, str(item), str(item + 1))
        found = lead(renamed, str(14 - item), str(13 - item))
        np.testing.assert_allclose(found, expected, atol=0.1 * expected["sd"])


def test_items_with_identical_records_are_treated_alike():
    names = [f"n{each}" for each in range(20)]
    posterior = fit_games([("a", "b", 50, 50)] + [("a", name, 3, 0) for name in names])
    bands = posterior.summary().loc[names, BAND]
    assert np.ptp(bands.to_numpy(), axis=0).max() < 0.02 * (bands["upper"] - bands["lower"]).min()
    warning = next(each for each in posterior.trouble if "unbounded below" in each)
    assert all(repr(name) in warning for name in names)


def test_the_base_changes_no_contrast_in_a_choice_table_or_a_dynamic_fit():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"occasion": np.arange(60).repeat(3), "alternative": [0, 1, 2] * 60})
    table["brand"] = rng.choice(list("abcdef"), len(table))
    appeal = table["brand"].isin(["a", "b"]) + rng.gumbel(size=len(table))
    table["chosen"] = appeal.groupby(table["occasion"]).rank() == 3
    world = birl.datasets.gridworld(size=4, episodes=8, steps=20)
    kinds = world.terrain.to_numpy()
    fits = {
        ("brand=a", "brand=e"): [
            birl.fit_choices(table, features="brand", base={"brand": base}) for base in "ac"
        ],
        ("mud", "road"): [
            birl.fit(world.demos, world.mdp, birl.indicator_features(kinds, base), residual=None)
            for base in ("mud", "sand")
        ],
    }
    for names, (one, other) in fits.items():
        expected = lead(one, *names)
        np.testing.assert_allclose(lead(other, *names), expected, atol=0.03 * expected["sd"])


def test_the_numpyro_model_and_the_prior_draws_are_hierarchical():
    posterior = fit_games([("a", "b", 3, 1), ("c", "a", 2, 2)], temperature=2.0)
    arguments = posterior.demos, posterior.mdp, posterior.features

    def difference(spread, b, c):
        sites = {"category_0_scale": spread, "coefficients": np.array([b, c])}
        with jax.enable_x64(True):
            found = float(log_density(birl.numpyro_model, arguments, {"residual": None}, sites)[0])
        prior = stats.multivariate_normal(cov=spread**2 * (np.eye(2) + 1)).logpdf([b, c])
        games = np.array([3, 1, 2, 2]) @ log_expit(np.array([-b, b, c, -c]) / 2)
        return found - prior - stats.halfnorm(scale=10).logpdf(spread) - games

    assert difference(0.7, 1.0, -0.4) == pytest.approx(difference(6.0, -2.0, 3.0), abs=1e-6)
    b, c = posterior.prior_predictive(draws=600).prior["coefficients"][0].to_numpy().T
    rng = np.random.default_rng(0)
    expected = np.sqrt(2) * 10 * rng.normal(size=20_000) * rng.normal(size=20_000)
    assert min(stats.ks_2samp(each, expected).pvalue for each in (b, c, b - c)) > 0.01


@pytest.mark.parametrize("count", [4, 25])
@pytest.mark.parametrize("discount", [0.0, 0.9])
def test_identical_records_get_the_band_of_quadrature(count, discount):
    """Each of many states has a feature for an action that was never chosen there."""
    mdp = birl.MDP(np.full((count, 2, count), 1 / count), discount)
    demos = birl.Demonstrations(pd.DataFrame({"state": np.arange(count).repeat(3), "action": 0}))
    features = {f"n{each}": np.outer(np.eye(count)[each], [0, 1]) for each in range(count)}
    prior = distributions.Normal(0.0, 100.0)
    posterior = birl.fit(demos, mdp, features, residual=None, coefficient_prior=prior)
    grid = np.linspace(-600, 20, 10_001)
    mass = np.cumsum(np.exp(3 * log_expit(-grid) - (grid / 100) ** 2 / 2))
    levels = np.interp(posterior.summary()[["lower", "upper"]], grid, mass / mass[-1])
    np.testing.assert_allclose(levels, np.tile([0.05, 0.95], (count, 1)), atol=0.005)
    warning = next(each for each in posterior.trouble if "unbounded below" in each)
    assert all(repr(name) in warning for name in features)


@pytest.mark.parametrize("prior", [None, distributions.Normal(0.0, 50.0)])
def test_items_that_are_unbounded_only_together_are_named(prior):
    rows = [("a", "b", 5, 5), ("c", "d", 2, 2), ("c", "a", 3, 0), ("b", "e", 1, 0)]
    posterior = fit_games(rows, coefficient_prior=prior)
    assert any("leave 'c', 'd' unbounded above" in each for each in posterior.trouble)
    assert any("leave 'e' unbounded below" in each for each in posterior.trouble)
    assert "one side" in posterior.contrast({"c": 1})["note"]
    assert "one side" not in posterior.contrast({"c": 1, "d": -1})["note"]
