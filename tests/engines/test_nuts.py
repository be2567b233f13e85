import math
from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import distributions, handlers
from numpyro.infer.util import log_density

import bayes_irl as birl
from bayes_irl.engines import tabular_run
from bayes_irl.engines.nuts import chains, kernel, sparse_setup
from bayes_irl.engines.nuts.chance_whitening import KNOTS, ChanceMap, ChanceWhitening
from bayes_irl.engines.nuts.inputs import tabular_inputs
from tests.dense import random_problem, value_iteration


def test_the_numpyro_model_is_the_density_that_it_claims():
    rng = np.random.default_rng(0)
    demos, mdp, features, _ = random_problem(rng, irregular=True, temperature=2.0)
    priors = {
        "coefficient_prior": distributions.Normal(0.5, 2.0),
        "potential_prior": distributions.Normal(1.0, 3.0),
    }

    def both(sites):
        reward = sites["state_scale"] * sites["state_noise"][:, None]
        reward = reward + sites["action_scale"] * sites["action_noise"]
        reward += sites["coefficients"][0] * features["first"]
        reward += sites["coefficients"][1] * features["second"][:, None]
        log_policy, value = value_iteration(mdp, reward)
        standard = [(sites["coefficients"] - 0.5) / 2, (value - 1) / 3, sites["state_noise"]]
        standard += [sites["action_noise"], sites["state_scale"] / 2, sites["action_scale"] / 2]
        by_hand = demos.counts(mdp)[mdp.available] @ log_policy[mdp.available]
        by_hand -= sum(np.sum(np.square(each)) for each in standard) / 2
        with jax.enable_x64(True):
            density = jax.jit(
                lambda x: log_density(birl.numpyro_model, (demos, mdp, features), priors, x)[0]
            )
            return float(density(sites)) - by_hand

    shapes = {"coefficients": 2, "state_noise": 7, "action_noise": (7, 3)}
    points = [
        {name: rng.normal(size=shape) for name, shape in shapes.items()}
        | {"state_scale": rng.random(), "action_scale": rng.random()}
        for _ in range(2)
    ]
    assert both(points[0]) == pytest.approx(both(points[1]), abs=1e-6)


@pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning")
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("kind", ["following", "fixed and estimated", "bent"])
@pytest.mark.slow
def test_the_whitening_reports_its_true_jacobian(kind, monkeypatch):
    rng = np.random.default_rng(1)
    case = {"discount": 0.999} if kind == "bent" else {"irregular": True}
    demos, mdp, features, _ = random_problem(rng, states=4, temperature=1.5, **case)
    options = {"residual": birl.Residual(smooth="learnt"), "lapse": 0}
    if kind == "following":
        options |= {"lapse": distributions.Beta(1, 9)}
        options |= {"discount_prior": distributions.Uniform(0.5, 0.95)}
    if kind == "fixed and estimated":
        monkeypatch.setattr(sparse_setup, "MOST_FOLLOWING_WORK", 0)
        mdp = birl.MDP.estimate(demos, 0.9, support=mdp)
        mdp.uncertainty = replace(mdp.uncertainty, shared=np.full(mdp.available.shape, 0.5))
    mixture = birl.fit(demos, mdp, features, people=None, **options)._fit.result
    with jax.enable_x64(True):
        inputs = tabular_inputs(mixture.model, mixture, restored=False)
        whitening = sparse_setup.sparse_whitening(mixture, inputs)
        assert (whitening.anchor is not None) == (kind == "bent")
        size = sum(map(math.prod, whitening.shapes(inputs).values()))
        maps = {n: ChanceMap.matching(x, mixture.tables[n]) for n, x in inputs.chances.items()}
        drifts = {name: rng.normal(size=(2 * len(KNOTS) + 1, size)) / 3 for name in maps}
        inputs, whitening = jax.device_put((inputs, ChanceWhitening(whitening, maps, drifts)))
        shapes = whitening.shapes(inputs)
        zeros, unravel = ravel_pytree({name: np.zeros(shape) for name, shape in shapes.items()})

        def mapped(flat):
            sites, log_jacobian = whitening.colour(unravel(flat), inputs)
            return ravel_pytree({name: sites[name] for name in shapes})[0], log_jacobian

        jacobian = jax.jit(jax.jacfwd(mapped, has_aux=True))
        results = jax.device_get([jacobian(rng.normal(size=zeros.size)) for _ in range(4)])
    gaps = [np.linalg.slogdet(matrix)[1] - claimed for matrix, claimed in results]
    assert np.ptp(gaps) < 1e-5


@pytest.mark.slow
def test_the_engines_agree_and_new_data_need_no_new_compilation(monkeypatch):
    def fit(seed, **options):
        world = birl.datasets.gridworld(
            4, terrains=3, episodes=30, state_residual=0.3, action_residual=0.5, seed=seed
        )
        simple = {"residual": birl.Residual(smooth=0), "people": None, "lapse": 0}
        return birl.fit(world.demos, world.mdp, world.features, **simple, **options)

    closed, nuts = fit(0), fit(0, method="nuts", draws=600)
    assert not jax.config.jax_enable_x64
    for name in ("coefficients", "residual_scale", "reward", "least_squares_reward", "policy"):
        ours, exact = closed.summary(name), nuts.summary(name)
        assert (np.abs(ours["mean"] - exact["mean"]) < 0.2 * exact["sd"]).all()
        assert np.median(ours["sd"] / exact["sd"]) == pytest.approx(1, abs=0.15)
        assert exact["r_hat"].max() < 1.02
    assert nuts.draws.posterior["reward"].shape == (4, 600, 16, 5)
    whole = nuts.summary("reward")
    monkeypatch.setattr("bayes_irl.engines.fit.HELD_VALUES", 50_000)
    assert len(nuts._fit.pieces(nuts._fit.survey.at())) == 4
    assert nuts.summary("reward").equals(whole)

    compiled = kernel.compiled_transition()._cache_size()
    monkeypatch.setattr(chains, "WINDOWS", (1,))  # these draws need not be good
    monkeypatch.setattr(chains, "RETRIES", 0)
    with pytest.warns(birl.FitWarning) as caught:
        short, again = (fit(1, method="nuts", draws=12).summary() for _ in range(2))
    assert any("Raise `draws`" in str(each.message) for each in caught)
    assert kernel.compiled_transition()._cache_size() == compiled
    assert short.equals(again)


@pytest.mark.slow
def test_nuts_on_the_bus_data_matches_quadrature(real_data):
    bus, wide = birl.datasets.bus_engines(), distributions.Normal(0.0, 1e3)
    table = birl.fit(
        bus.demos,
        bus.mdp,
        bus.features,
        method="nuts",
        residual=None,
        coefficient_prior=wide,
        draws=500,
    ).summary()
    sd = np.array([1.442, 0.587])
    error = sd / np.sqrt(table["ess_bulk"])
    assert (np.abs(table["mean"] - [10.610, 2.511]) < 3 * error).all()
    assert (np.abs(table["sd"] - sd) < 3 * error).all()
    assert (table["r_hat"] < 1.01).all()


def test_the_numpyro_model_traces_with_a_scale_prior_and_fits_estimated_dynamics_once(monkeypatch):
    world, fits = birl.datasets.gridworld(3), []
    mdp = birl.MDP.estimate(world.demos, 0.9, support=world.mdp)
    residual, fit = birl.Residual(distributions.HalfNormal(0.5), 0.0), tabular_run.fit_closed_form
    monkeypatch.setattr(
        tabular_run, "fit_closed_form", lambda *a, **k: fits.append(a) or fit(*a, **k)
    )

    def policy(key):
        traced = handlers.trace(handlers.seed(birl.numpyro_model, key))
        return traced.get_trace(world.demos, mdp, residual=residual)["policy"]["value"]

    with jax.enable_x64(True):
        for wrapped in (policy, lambda key: policy(key)):
            assert jax.eval_shape(wrapped, jax.random.PRNGKey(0)).shape == (9, 5)
    assert len(fits) == 1
