"""People who differ, in logs that are blind to some spread or that strain the search."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_softmax, logsumexp, softmax

import bayes_irl as birl
from bayes_irl.engines.closed_form.people import rounds
from benchmarks.people_problems import Scenario, machines

pytestmark = pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")


def shoppers(own, choices, rng):
    levels = [range(len(own)), range(choices), range(3)]
    names = ["who", "occasion", "alternative"]
    table = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)
    offers = rng.normal(size=(len(own), choices, 3, 2))
    appeal = np.einsum("ntak,nk->nta", offers, own) + rng.gumbel(size=offers.shape[:3])
    table[["x", "y"]] = offers.reshape(-1, 2)
    return table.assign(chosen=(appeal == appeal.max(axis=2, keepdims=True)).ravel())


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return shoppers(rng.normal(-1, 0.5, (100, 2)), 10, rng)


def test_a_repeated_feature_shares_the_mean_and_the_spread():
    (demos, mdp, features), *_ = Scenario(machines, 0.3, 60, 60).simulate(0)
    simple = {"residual": birl.Residual(smooth=0), "lapse": 0}
    once = birl.fit(demos, mdp, features, people=birl.People(), **simple)
    mean, spread, together = once.summary().loc[1], once.summary("spread").loc[1], []
    # Where the search stops along such a ridge depends a little on the seed.
    for seed in range(3):
        twice = birl.fit(demos, mdp, features | {2: features[1]}, seed=seed, **simple)
        assert twice.contrast({1: 1, 2: 1})["mean"] == pytest.approx(mean["mean"], abs=mean["sd"])
        together.append(np.linalg.norm(twice._fit.draws("spread")[1:], axis=0))
    assert np.median(together) == pytest.approx(spread["mean"], abs=spread["sd"])


def test_a_spread_that_the_log_cannot_see_keeps_its_prior(table):
    people = birl.People(correlated=True, varying=["x", "age"])
    posterior = birl.fit_choices(
        table.assign(age=table["who"]), features=["x", "y", "age"], person="who", people=people
    )
    prior = posterior._fit.model.people.units[2] * stats.t.ppf(0.975, 4)
    assert posterior.summary("spread").loc["age", "upper"] == pytest.approx(prior, rel=0.3)


def test_people_who_weigh_nothing_bring_in_no_first_states():
    (demos, mdp, features), *_ = Scenario(machines, 0.5, 150, 20, settled=True).simulate(0)
    frame = demos.to_frame()
    frame["weight"] = np.where(frame["episode"] == 0, 1e6, 1)
    weighted = birl.Demonstrations(frame, episode="episode", step="step", weight="weight")
    posterior = birl.fit(weighted, mdp, features, residual=None, people=birl.People())
    assert "started" not in str(posterior)
    prior = posterior._fit.model.people.units * stats.t.ppf(0.975, 4)
    assert (posterior.summary("spread")["mean"] < prior).all()


def test_membership_under_a_spread_matches_exact_integration():
    rng = np.random.default_rng(2)
    own = np.where(rng.random((60, 1)) < 0.35, [-2, 1.0], [0, -0.5])
    table = shoppers(own + 0.3 * rng.normal(size=(60, 2)), 10, rng)
    people = birl.People(types=2, varying=["x"])
    posterior = birl.fit_choices(table, features=["x", "y"], person="who", people=people, draws=100)
    population = posterior._fit.population

    points, weights = np.polynomial.hermite_e.hermegauss(11)
    own = np.tile(population.draws("type_coefficients"), (11, 1, 1, 1))
    own[:, :, 0] += np.outer(points, population.drawn.root)[:, None]
    logits = np.tensordot(table[["x", "y"]].to_numpy().reshape(60, 10, 3, 2), own, (3, 2))
    logs = log_softmax(logits, axis=2)[table["chosen"].to_numpy().reshape(60, 10, 3)]
    logs = logsumexp(logs.reshape(60, 10, 11, 2, -1).sum(axis=1), 1, weights[:, None, None])
    exact = softmax(logs + np.log(population.draws("type_shares")), axis=1).reshape(120, -1)
    found = posterior.summary("membership")
    np.testing.assert_allclose(found["mean"], exact.mean(axis=1), atol=0.03)
    np.testing.assert_allclose(found["sd"], exact.std(axis=1), atol=0.03)


def test_types_are_numbered_from_the_largest_share_down(table):
    posterior = birl.fit_choices(
        table, features=["x", "y"], person="who", people=birl.People(types=5)
    )
    assert posterior.summary("type_shares")["mean"].is_monotonic_decreasing


def test_the_default_warns_if_the_search_breaks_down(monkeypatch):
    def break_down(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(rounds, "find_centre", break_down)
    arguments = Scenario(machines, 0.3, 60, 60).simulate(0).arguments
    assert any("differ did not converge" in each for each in birl.fit(*arguments).trouble)
    with pytest.raises(birl.SolveError, match="people=None"):
        birl.fit(*arguments, people=birl.People())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
@pytest.mark.parametrize("seed", [0, 3])
def test_the_mean_does_not_run_along_a_ridge(seed):
    """20 episodes of an optimal taxi driver who slips. A step and a wrong move both cost."""
    import acting_agents as agents

    rng, env = np.random.default_rng([3, 16]), agents.make("Taxi-v4")
    rule, mdp, features, _ = agents.problem("Taxi-v4", rng)
    demos = agents.logged(env, agents.slipping(rule, 6, rng), rng)
    table = birl.fit(demos, mdp, features, draws=100, seed=seed).summary()
    costs = table.loc[["pays -1", "pays -10"], "mean"]
    assert costs.between(-40, -1).all()
