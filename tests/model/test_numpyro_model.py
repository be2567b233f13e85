"""The one NumPyro model: any prior on the coefficients, several tasks, and a user's extension."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions, handlers
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy.special import softmax

import bayes_irl as birl
from bayes_irl.engines.nuts.whitening_maps import _into
from bayes_irl.engines.tabular_run import tabular_model_inputs
from bayes_irl.model.likelihoods import Choices
from bayes_irl.model.model import Model, ModelTask
from bayes_irl.model.numpyro_model import reward_model
from tests.dense import random_problem, value_iteration

pytestmark = pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
constraints = distributions.constraints


@pytest.fixture(scope="module")
def logit():
    """One state and three actions, whose posterior a grid gives exactly."""
    mdp = birl.MDP(np.ones((1, 3, 1)), 0, temperature=2.0)
    demos = mdp.simulate([[0.45, 0.3, 0.25]], 60, 1)
    return demos, mdp, {"second": [[0, 1, 0]], "third": [[0, 0, 1]]}


def by_quadrature(logit, log_prior):
    second, third = np.meshgrid(*[np.linspace(-5.995, 5.995, 1200)] * 2, indexing="ij")
    policy = softmax(np.stack([0 * second, second, third], axis=-1) / 2, axis=-1)
    mass = softmax(np.log(policy) @ logit[0].counts(logit[1])[0] + log_prior(second, third))
    mean = np.array([np.sum(mass * each) for each in (second, third)])
    return mean, np.sqrt([np.sum(mass * each**2) for each in (second, third)] - mean**2)


@pytest.mark.slow
def test_nuts_takes_positive_and_sparse_priors(logit, tmp_path):
    prior = {"second": distributions.HalfCauchy(1.0), "third": distributions.Laplace(0.0, 0.3)}
    with pytest.raises(birl.InputError, match='method="nuts"'):
        birl.fit(*logit, residual=None, coefficient_prior=prior)
    posterior = birl.fit(*logit, residual=None, coefficient_prior=prior, method="nuts")
    mean, sd = by_quadrature(
        logit, lambda a, b: np.where(a > 0, -np.log1p(a**2), -np.inf) - np.abs(b) / 0.3
    )
    table = posterior.summary()
    assert (np.abs(table["mean"] - mean) < 4 * sd / np.sqrt(table["ess_bulk"])).all()
    np.testing.assert_allclose(table["sd"], sd, rtol=0.1)
    assert "mode" not in table and "HalfCauchy(1); Laplace(0, 0.3)" in str(posterior)
    assert posterior.prior_predictive(50).prior["coefficients"][0, :, 0].min() > 0
    posterior.save(tmp_path / "fit.nc")
    assert str(birl.load(tmp_path / "fit.nc")) == str(posterior)


def test_a_dict_of_normals_needs_no_sampler(logit):
    given = birl.fit(
        *logit, residual=None, coefficient_prior={"third": distributions.Normal(1, 0.2)}
    )
    prior = distributions.Normal(np.array([0, 1]), np.array([40, 0.2]))
    expected = birl.fit(*logit, residual=None, coefficient_prior=prior)
    np.testing.assert_allclose(given.summary(), expected.summary(), atol=1e-6)
    with pytest.raises(birl.InputError, match="thrid"):
        birl.fit(*logit, coefficient_prior={"thrid": distributions.Normal()})
    with pytest.raises(birl.InputError, match="such as `Normal"):
        birl.fit(*logit, coefficient_prior=distributions.Normal)
    with pytest.raises(birl.InputError, match="continuous"):
        birl.fit(*logit, coefficient_prior=distributions.Poisson(1.0), method="nuts")


@pytest.mark.parametrize(
    "support",
    [
        constraints.positive,
        constraints.less_than(1),
        constraints.interval(-1, 0.5),
        constraints.ordered_vector,
    ],
)
def test_the_map_into_a_support_reports_its_true_jacobian(support):
    def bend(free):
        return _into(support, free, jnp.array([0.5, 2.0]))

    with jax.enable_x64(True):
        points = np.random.default_rng(0).normal(size=(4, 2))
        matrices, claimed = jax.vmap(jax.jacfwd(bend, has_aux=True))(points)
        assert np.all(support.check(jax.vmap(bend)(points)[0]))
        assert np.ptp(np.linalg.slogdet(matrices)[1] - np.asarray(claimed)) < 1e-9


def test_tasks_share_one_reward():
    rng = np.random.default_rng(0)
    problems = [random_problem(rng, states=4, discount=each) for each in (0.5, 0.9)]
    features, sites = problems[0][2], {"coefficients": np.array([0.3, -0.7])}
    reward = 0.3 * features["first"] - 0.7 * features["second"][:, None]
    with jax.enable_x64(True):
        one, other = (
            tabular_model_inputs(Model.build(ModelTask(mdp, Choices(demos)), features, None))
            for demos, mdp, *_ in problems
        )
        both = one._replace(tasks=one.tasks + other.tasks)
        trace = log_density(reward_model, (both,), {}, sites)[1]
    for site, (demos, mdp, *_) in zip(("choices", "task_1/choices"), problems, strict=True):
        expected = np.vdot(demos.counts(mdp), value_iteration(mdp, reward)[0])
        assert float(trace[site]["fn"].log_factor) == pytest.approx(expected)


@pytest.mark.slow
def test_an_extension_becomes_a_posterior(logit, tmp_path):
    def tied():
        shared = numpyro.sample("shared", distributions.Normal(0.0, 1.0))
        with handlers.scope(prefix="shop"):
            birl.numpyro_model(*logit, residual=None, coefficients=shared * np.ones(2))

    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(tied), num_warmup=100, num_samples=1000, progress_bar=False)
        mcmc.run(jax.random.key(0))
        with pytest.raises(birl.InputError, match="prefix"):
            birl.from_numpyro(mcmc, *logit, residual=None)
        posterior = birl.from_numpyro(mcmc, *logit, residual=None, prefix="shop/")
    mean, sd = by_quadrature(logit, lambda a, b: np.where(a == b, -(a**2) / 2, -np.inf))
    np.testing.assert_allclose(posterior.summary()[["mean", "sd"]].T, [mean, sd], atol=0.08)
    rates = posterior.counterfactual(coefficient_change={"third": 2 * np.log(2)}).draws("policy")
    np.testing.assert_allclose(rates[:, 0, 2], 2 * rates[:, 0, 1])
    posterior.report(tmp_path / "report.html")
    assert "from your own model" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("space", ["finite", "continuous"])
def test_any_draws_of_the_sites_keep_their_reward(space):
    """The features hold a constant, which the engines take out."""
    rng = np.random.default_rng(0)
    demos, mdp, features, _ = random_problem(rng, states=4, temperature=2.0)
    features, states = {"first": features["first"] + 50}, {}
    values = features["first"]
    if space == "continuous":
        mdp, states = birl.ContinuousMDP(3, 0.5, 2.0), {"states": np.arange(4)}
        features = {"first": lambda x: values[x[:, 0].astype(int)]}
    given = {"residual": None, "coefficient_prior": distributions.Normal(1.0, 0.1)}
    with jax.enable_x64(True):
        sample = Predictive(birl.numpyro_model, num_samples=20)
        drawn = jax.device_get(sample(jax.random.key(0), demos, mdp, features, **given))
    posterior = birl.from_numpyro(drawn, demos, mdp, features, residual=None)
    expected = drawn["coefficients"].mean() * values.ravel()
    np.testing.assert_allclose(posterior.summary("reward", **states)["mean"], expected, rtol=1e-6)
    with pytest.raises(birl.InputError, match="different `discount`, `residual`"):
        birl.from_numpyro(drawn, demos, mdp.replace(discount=0.1), features)


def test_draws_of_a_model_with_categories_come_back():
    world = birl.datasets.gridworld(3, episodes=5)
    problem = world.demos, world.mdp, birl.indicator_features(world.terrain)
    with jax.enable_x64(True):
        sample = Predictive(birl.numpyro_model, num_samples=20)
        drawn = jax.device_get(sample(jax.random.key(0), *problem, residual=None))
    means = birl.from_numpyro(drawn, *problem, residual=None).summary()["mean"]
    np.testing.assert_allclose(means, drawn["coefficients"].mean(axis=0), rtol=1e-6)


def test_draws_of_another_model_are_refused(logit):
    demos, mdp, features = logit
    with jax.enable_x64(True):
        drawn = Predictive(birl.numpyro_model, num_samples=20)(jax.random.key(0), *logit)
        with pytest.raises(birl.InputError, match="there are 2 features"):
            birl.numpyro_model(*logit, coefficients=np.ones(3))
    with pytest.raises(birl.InputError, match=r"different `features`\."):
        birl.from_numpyro(drawn, demos, mdp, dict(reversed(features.items())))
    with pytest.raises(birl.InputError, match=r"different `demos`\."):
        birl.from_numpyro(drawn, mdp.simulate([[0.2, 0.3, 0.5]], 60, 1), mdp, features)
    with pytest.raises(birl.InputError, match="shape"):
        birl.from_numpyro(drawn | {"reward": drawn["reward"][:15]}, *logit)


@pytest.mark.slow
def test_factors_work_whatever_the_order_of_imports():
    script = (
        "import arviz; from numpyro.distributions import Normal\n"
        "import bayes_irl.model.numpyro_model, numpyro; numpyro.factor('x', 0.0)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
