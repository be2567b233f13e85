import subprocess
import sys

import numpy as np
import pytest
from numpyro import distributions

import bayes_irl as birl
from bayes_irl.engines.closed_form.tabular import approximate as closed_form
from bayes_irl.results.trouble import about_chains


@pytest.fixture(scope="module")
def world():
    return birl.datasets.gridworld(4, terrains=3, episodes=60, action_residual=0.4)


@pytest.fixture(scope="module")
def posterior(world):
    return birl.fit(world.demos, world.mdp, world.features)


def test_summaries_describe_the_draws(posterior):
    extras = {"coefficients": ["mode"], "reward": ["sd_floor"], "policy": ["mle"]}
    for name, variable in posterior.draws.posterior.data_vars.items():
        table, draws = posterior.summary(name), variable.values.reshape(1000, -1)
        assert list(table) == ["mean", "sd", "lower", "upper", *extras.get(name, [])]
        assert (np.abs(draws.mean(axis=0) - table["mean"]) < 0.2 * table["sd"]).all()
        inside = (table["lower"].values <= draws) & (draws <= table["upper"].values)
        assert inside.mean() == pytest.approx(0.9, abs=0.025)
    assert posterior.summary("reward").index[7] == (0, 1, "down")


def test_more_data_close_the_least_squares_band_but_not_the_floor(world, posterior):
    more = birl.fit(world.mdp.simulate(world.policy, 60_000, 5), world.mdp, world.features)
    reward, name = more.summary("reward"), "least_squares_reward"
    assert more.summary(name)["sd"].mean() < 0.2 * posterior.summary(name)["sd"].mean()
    assert reward["sd"].mean() == pytest.approx(reward["sd_floor"].mean(), rel=0.1)
    assert reward["sd_floor"].mean() > 0.1


def test_the_score_is_the_mean_log_predictive_probability(world, posterior):
    held_out = world.mdp.simulate(world.policy, 50, 10, seed=1)
    policy = posterior.draws.posterior["policy"].mean(["chain", "draw"]).values
    expected = np.vdot(held_out.counts(world.mdp), np.log(policy)) / 500
    assert posterior.score(held_out) == pytest.approx(expected, abs=0.003)


def test_one_seed_gives_one_result(world, posterior):
    same, other = (birl.fit(world.demos, world.mdp, world.features, seed=seed) for seed in (0, 1))
    assert same.summary("policy").equals(posterior.summary("policy"))
    assert not other.summary("policy").equals(posterior.summary("policy"))


def test_printing_shows_the_data_the_priors_and_the_result(posterior):
    for part in (
        "1,500 choices in 60 episodes",
        "Normal(0, 10)",
        "HalfNormal(1)",
        "road",
        "none found",
    ):
        assert part in str(posterior)


@pytest.mark.parametrize("residual", [birl.Residual(), None])
@pytest.mark.parametrize("prior", [None, distributions.Normal(0.0, 1e6)])
def test_unidentified_coefficients_are_named_and_harm_no_other(world, residual, prior):
    options = {"residual": residual, "coefficient_prior": prior}
    extra = {"constant": np.ones(16), "road again": world.features["road"]}
    with pytest.warns(birl.FitWarning, match="cannot identify 'road', 'constant', 'road again'"):
        padded = birl.fit(world.demos, world.mdp, world.features | extra, **options).summary()
    plain = birl.fit(world.demos, world.mdp, world.features, **options).summary().loc["sand"]
    assert padded.loc["sand", "mean"] == pytest.approx(plain["mean"], abs=0.1 * plain["sd"])
    assert padded.loc["constant", "sd"] == pytest.approx(10 if prior is None else 1e6, rel=0.05)


def test_a_prior_that_fights_the_data_is_reported(world):
    prior = distributions.Normal(5.0, 0.5)
    with pytest.warns(birl.FitWarning, match="holding the estimate back"):
        birl.fit(world.demos, world.mdp, world.features, residual=None, coefficient_prior=prior)


def test_a_failure_to_converge_is_reported(world, monkeypatch):
    real = closed_form.match_moments
    monkeypatch.setattr(
        closed_form,
        "match_moments",
        lambda *a, **k: real(*a, **k | {"rounds": 1, "tolerance": 1e-9}),
    )
    with pytest.warns(birl.FitWarning, match="did not converge"):
        posterior = birl.fit(world.demos, world.mdp, world.features)
    assert np.isfinite(posterior.summary("reward").to_numpy()).all()


def test_stuck_chains_and_divergences_are_reported():
    apart = np.random.default_rng(0).normal(size=(1, 400)) + np.repeat([0, 3], 200)
    trouble = about_chains({"the coefficients": apart}, None, np.eye(2, 200, dtype=bool))
    assert "R-hat" in trouble[0]
    assert "divergences in 2 of 400" in trouble[1]


def test_a_scale_prior_in_the_rewards_units_is_followed(world):
    residual = birl.Residual(distributions.Uniform(2.0, 2.2), 1.5)
    hot = world.mdp.replace(temperature=3.0)
    table = birl.fit(world.demos, hot, residual=residual).summary("residual_scale")
    assert 2 < table.loc["state", "lower"] < table.loc["state", "upper"] < 2.2
    assert table.loc["action"].tolist() == pytest.approx([1.5, 0, 1.5, 1.5], abs=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mcmc"}, "closed_form"),
        ({"draws": 2.5}, "`draws`"),
        ({"seed": -1}, "`seed`"),
        ({"residual": 0.5}, "Residual or None"),
        ({"residual": None, "features": None}, "there are none"),
        ({"residual": birl.Residual(state=-1)}, "0 or more"),
        ({"residual": birl.Residual(state=distributions.Normal())}, "negative scales"),
        ({"residual": birl.Residual(weights=0.0)}, "must be positive"),
        ({"coefficient_prior": distributions.Laplace()}, "Normal or MultivariateNormal"),
        ({"coefficient_prior": distributions.Normal(np.zeros(3))}, "2 values"),
        ({"method": "nuts", "draws": 10**8}, "Lower `draws`"),
        ({"demos": [1, 2]}, "must be Demonstrations"),
    ],
)
def test_bad_arguments(world, options, message):
    with pytest.raises(birl.InputError, match=message):
        birl.fit(**{"demos": world.demos, "mdp": world.mdp, "features": world.features} | options)


def test_draws_over_the_states_are_made_only_on_request(world):
    posterior = birl.fit(world.demos, world.mdp, world.features, draws=10)
    object.__setattr__(posterior._fit.result, "batches", None)
    assert posterior.draws.posterior["coefficients"].shape == (1, 10, 2)
    with pytest.raises(TypeError, match="not callable"):
        posterior.draws.posterior["reward"].to_numpy()


def test_a_closed_form_fit_imports_neither_jax_nor_arviz():
    program = (
        "import sys, bayes_irl as b; w = b.datasets.gridworld(3); "
        "str(b.fit(w.demos, w.mdp, w.features)); "
        "sys.exit(bool({'jax', 'arviz', 'matplotlib'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
