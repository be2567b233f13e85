"""The sparse fit of many items, against the dense fit, dense algebra and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from scipy import sparse, stats
from scipy.special import expit

import bayes_irl as birl
from bayes_irl.data.limits import LIMITS
from bayes_irl.engines import league_fit
from bayes_irl.engines.closed_form.league import mixture, propagation
from bayes_irl.linalg.sparse_gaussian import FactoredGaussian, IterativeGaussian, Sums
from bayes_irl.model.category_prior import CategoryPrior

pytestmark = pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
BAND = ["mean", "sd", "lower", "upper"]


def season(seed, items, games, size=None, repeats=1, noise=0.0):
    """With a `size`, items play only within leagues of so many."""
    rng, size = np.random.default_rng(seed), size or items
    strengths, home = 1.3 * rng.normal(size=items), np.arange(games) % items
    away = home - home % size + (home + rng.integers(1, size, games)) % size
    edge = rng.choice([0, 1, -1], games)
    odds = strengths[home] - strengths[away] + 0.4 * edge + noise * rng.normal(size=games)
    won = rng.binomial(repeats, expit(odds))
    columns = {"home": home, "away": away, "edge": edge, "won": won, "lost": repeats - won}
    return pd.DataFrame(columns), strengths


def fit(games, **keywords):
    keywords = {"wins": ["won", "lost"], "advantage": "edge"} | keywords
    return birl.fit_comparisons(games, "home", "away", **keywords)


def assert_alike(found, expected, share):
    errors = (found[BAND] - expected[BAND]).abs().max(axis=1)
    assert (errors <= share * expected["sd"] + 1e-9).all()


@pytest.fixture(scope="module")
def both():
    """Two unconnected leagues with ties, an unbeaten item and a temperature."""
    games = season(0, 24, 400, size=12)[0].astype({"won": float, "lost": float})
    games.loc[::10, ["won", "lost"]] = 0.5
    games = pd.concat([games, pd.DataFrame([(24, x, 0, 1, 0) for x in range(4)], columns=[*games])])
    keywords = {"temperature": 2.0, "base": 3, "draws": 4000}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(league_fit, "MOST_DENSE", 0)
        found = fit(games, **keywords)
    return games, found, fit(games, **keywords)


@pytest.mark.parametrize("name", ["coefficients", "reward", "policy", "potential"])
def test_summaries_match_the_dense_fit(both, name):
    _, found, dense = both
    assert_alike(found.summary(name), dense.summary(name), 0.25)
    for column in {"mode", "mle", "sd_floor"}.intersection(dense.summary(name)):
        np.testing.assert_allclose(
            found.summary(name)[column], dense.summary(name)[column], atol=0.05
        )


def test_other_answers_match_the_dense_fit(both):
    games, found, dense = both
    assert found.trouble == dense.trouble
    assert found.log_evidence() == pytest.approx(dense.log_evidence(), abs=0.5)
    assert found.score(games) == pytest.approx(dense.score(games), abs=0.002)
    predicted = (each.predict(games[:50])[["mean", "sd"]] for each in (found, dense))
    np.testing.assert_allclose(*predicted, atol=0.02)
    for weights in ({"1": 1, "2": -1}, {"13": 1, "14": -1}, "13", "24", "advantage"):
        one, other = found.contrast(weights), dense.contrast(weights)
        assert one["note"] == other["note"]
        assert one["probability_positive"] == pytest.approx(other["probability_positive"], abs=0.02)
    assert found.least_squares.coefficients[:11] == pytest.approx(
        dense.least_squares.coefficients[:11]
    )
    neutral = (x.counterfactual(coefficients={"advantage": 0}, draws=400) for x in (found, dense))
    assert_alike(*(each.summary("action_rates") for each in neutral), 0.5)


def test_draws_follow_the_bands_and_survive_saving(both, tmp_path):
    _, found, _ = both
    draws, table = found.draws.posterior["coefficients"][0].to_numpy(), found.summary()
    assert np.mean(draws < table["lower"].to_numpy(), axis=0) == pytest.approx(0.05, abs=0.015)
    assert np.mean(draws > table["upper"].to_numpy(), axis=0) == pytest.approx(0.05, abs=0.015)
    assert stats.skew(draws[:, table.index == "24"]) > 0.1
    found.save(tmp_path / "fit.nc")
    loaded = birl.load(tmp_path / "fit.nc")
    assert loaded.summary("policy").equals(found.summary("policy"))
    np.testing.assert_array_equal(loaded.draws.posterior["coefficients"][0], draws)


def test_probes_and_conjugate_gradients_match_the_factor(monkeypatch):
    games, strengths = season(1, 400, 3000, size=20, repeats=3)
    exact = fit(games)
    monkeypatch.setattr(propagation, "MOST_FACTORED", 0)
    monkeypatch.setattr(mixture, "MOST_EXACT", 0)
    found = fit(games)
    assert_alike(found.summary(), exact.summary(), 0.2)
    assert_alike(found.summary("policy"), exact.summary("policy"), 0.2)
    assert found.log_evidence() == pytest.approx(exact.log_evidence(), abs=2)
    lower, upper = found.summary("policy").xs("first", level="action")[BAND[2:]].to_numpy().T
    home, away, edge = found.mdp.states.to_frame().to_numpy().T
    truth = expit(strengths[home.astype(int)] - strengths[away.astype(int)] + 0.4 * edge)
    assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(0.9, abs=0.03)


def test_both_gaussians_match_dense_algebra():
    rng = np.random.default_rng(2)
    rows = sparse.random_array((200, 40), density=0.06, rng=rng, data_sampler=rng.normal)
    parts = Sums(rows), rng.random(200), rng.uniform(0.5, 1, 40)
    dense = rows.toarray()
    covariance = np.linalg.inv(dense.T * parts[1] @ dense + np.diag(parts[2]))
    variances = np.sum(dense @ covariance * dense, axis=1)
    for each, error in (
        (FactoredGaussian(*parts), 1e-9),
        (IterativeGaussian(*parts, 2000, [0]), 0.05),
    ):
        np.testing.assert_allclose(each.solve(np.eye(40)), covariance, atol=1e-7)
        np.testing.assert_allclose(each.variances(parts[0]), variances, rtol=error)
        np.testing.assert_allclose(np.cov(each.draw(rng, 20_000)), covariance, atol=0.03)
        expected = -np.linalg.slogdet(covariance)[1]
        assert each.log_determinant() == pytest.approx(expected, abs=5 * error)


def test_the_category_prior_has_its_covariance():
    variable, sds = np.array([0, -1, 1, 0, 0, 1]), np.array([2, 3, 0.5, 2, 2, 0.5])
    prior = CategoryPrior(sds, variable, "")
    expected = np.outer(sds, sds) * (np.eye(6) + (variable[:, None] == variable) * (variable >= 0))
    np.testing.assert_allclose(prior.colour(np.eye(6)), np.linalg.cholesky(expected), atol=1e-12)
    np.testing.assert_allclose(prior.covariance_root(), np.linalg.cholesky(expected), atol=1e-12)


def test_the_check_finds_pairings_with_odds_of_their_own(tmp_path):
    plain, noisy = (fit(season(3, 80, 600, repeats=6, noise=each)[0]) for each in (0, 0.8))
    assert plain.check()["result"].to_dict() == {"features": "passed", "frequencies": "passed"}
    assert noisy.check().loc["features", "result"] == "flagged"
    plain.report(tmp_path / "report.html")
    assert "most chosen of 80" in (tmp_path / "report.html").read_text(encoding="utf-8")
    rng = np.random.default_rng(3)
    won = rng.binomial(50, expit(-np.diff(rng.normal(size=81))))
    chain = pd.DataFrame({"home": range(80), "away": range(1, 81), "won": won, "lost": 50 - won})
    assert set(fit(chain, advantage=False).check()["result"]) == {"not testable"}


def test_weights_that_bear_on_the_games_widen_the_bands(monkeypatch):
    games = season(4, 30, 2000)[0]
    games["weight"] = np.where(games["home"] % 10 == 1, 8.0, 1.0)
    dense = fit(games, weight="weight").summary()
    monkeypatch.setattr(league_fit, "MOST_DENSE", 0)
    found = fit(games, weight="weight")
    assert_alike(found.summary(), dense, 0.3)
    assert found.contrast("11")["sd"] == pytest.approx(dense.loc["11", "sd"], rel=0.1)


def test_what_needs_dense_features_is_refused_past_their_limit(monkeypatch):
    games = season(5, 80, 400)[0].assign(judge=np.arange(400) % 7)
    monkeypatch.setitem(LIMITS, "flags of items in pairings", 10_000)
    for keywords in (
        {"method": "nuts"},
        {"residual": birl.Residual()},
        {"coefficient_prior": distributions.Normal(0, 1)},
        {"person": "judge", "people": birl.People()},
    ):
        with pytest.raises(birl.InputError, match="needs dense features"):
            fit(games, **keywords)
    assert "people" in fit(games, person="judge", people=None).check().index
