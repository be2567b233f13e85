"""Schedules in which like meets like, against simulated truth and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from comparison_problems import centred_draws, covered, season
from scipy import sparse

import bayes_irl as birl
from bayes_irl.engines import league_fit
from bayes_irl.engines.closed_form.league import mixture, propagation, schedule
from bayes_irl.linalg.sparse_gaussian import FactoredGaussian, Sums, TrendedGaussian
from bayes_irl.model.category_prior import CategoryPrior, TrendedPrior

pytestmark = pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
BAND = ["mean", "sd", "lower", "upper"]


def fit(games, **keywords):
    return birl.fit_comparisons(games, "home", "away", winner="winner", advantage=True, **keywords)


def has_trends(posterior):
    return "rivals may be alike" in str(posterior)


def assert_alike(found, expected, share):
    errors = (found[BAND] - expected[BAND]).abs().max(axis=1)
    assert (errors <= share * expected["sd"]).all()


@pytest.mark.parametrize(
    ("kind", "items", "games"),
    [("matched", 150, 3000), ("matched", 40, 800), ("cups", 120, 6000), ("ongoing", 150, 3000)],
)
def test_bands_hold_the_truth_where_like_meets_like(kind, items, games):
    held = []
    for seed in range(5):
        table, strengths = season(kind, items, games, 1.5, 0.3, seed)
        ends = np.quantile(centred_draws(fit(table, draws=400)), [0.05, 0.95], axis=0)
        held.append(covered(*ends, strengths - strengths.mean()))
    assert 0.8 < np.mean(held) < 0.98


@pytest.mark.parametrize("kind", ["random", "swiss", "elo"])
def test_a_schedule_that_knows_no_more_than_the_table_keeps_the_plain_prior(kind):
    assert not has_trends(fit(season(kind, 150, 3000, 1.5, 0.3)[0]))


def test_the_dense_and_the_sparse_fit_agree_whatever_the_base(monkeypatch):
    games = season("rated", 40, 1200, 1.5, 0.3)[0]
    dense = fit(games, temperature=2.0)
    assert has_trends(dense)
    monkeypatch.setattr(league_fit, "MOST_DENSE", 0)
    found, other = fit(games, temperature=2.0), fit(games, temperature=2.0, base=7)
    assert_alike(found.summary(), dense.summary(), 0.15)
    assert found.log_evidence() == pytest.approx(dense.log_evidence(), abs=0.5)
    leads = (each.contrast({"1": 1, "2": -1})[BAND].to_list() for each in (found, other))
    np.testing.assert_allclose(*leads, atol=0.01)


def test_lanczos_and_conjugate_gradients_match_the_factors(monkeypatch):
    games = season("tiers", 300, 6000, 1.5, 0.3)[0]
    exact = fit(games)
    monkeypatch.setattr(schedule, "MOST_DENSE", 0)
    monkeypatch.setattr(propagation, "MOST_FACTORED", 0)
    monkeypatch.setattr(mixture, "MOST_EXACT", 0)
    assert_alike(fit(games).summary(), exact.summary(), 0.1)


def test_a_doubt_is_in_the_draws_and_survives_saving(tmp_path):
    found = fit(season("ongoing", 50, 1000, 1.5, 0.3)[0], draws=4000)
    assert found._fit.model.coefficients.prior.doubt is not None
    draws = found.draws.posterior["coefficients"][0]
    np.testing.assert_allclose(draws.std("draw"), found.summary()["sd"], rtol=0.06)
    assert found.contrast("9")["sd"] == pytest.approx(found.summary().loc["9", "sd"])
    found.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        birl.load(tmp_path / "fit.nc").summary("policy"), found.summary("policy")
    )


def test_more_divisions_than_modes_are_warned_of(monkeypatch):
    games = season("cups", 200, 6000, 1.5)[0]
    assert not any("divisions" in sentence for sentence in fit(games).trouble)
    monkeypatch.setattr(schedule, "MOST_MODES", 4)
    assert any("divisions" in sentence for sentence in fit(games).trouble)


def test_trends_match_dense_algebra():
    rng = np.random.default_rng(0)
    rows = sparse.random_array((60, 12), density=0.2, rng=rng, data_sampler=rng.normal).toarray()
    own, trends = rng.uniform(0.5, 1, 12), rng.normal(size=(12, 3))
    prior = np.diag(1 / own) + trends @ trends.T
    found = TrendedGaussian(FactoredGaussian(Sums(rows), np.ones(60), own), trends)
    precision = rows.T @ rows + np.linalg.inv(prior)
    np.testing.assert_allclose(found.solve(precision), np.eye(12), atol=1e-9)
    volume = np.linalg.slogdet(precision @ prior)[1]
    assert found.log_determinant() - np.log(own).sum() == pytest.approx(volume)

    plain = CategoryPrior(np.ones(12), np.zeros(12, int), "")
    wider = TrendedPrior(plain, trends, None, "").stretched(2.0)
    for root in wider.covariance_root(), wider.colour(np.eye(12)):
        np.testing.assert_allclose(root @ root.T, 4 * (np.eye(12) + 1 + trends @ trends.T))
    np.testing.assert_allclose(wider.whiten(wider.colour(trends)), trends)
