"""Lapses, a learnt discount and an anchor over continuous states."""

import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import Beta, Normal, Uniform
from scipy.special import expit, softmax

import bayes_irl as birl
from bayes_irl.engines.closed_form.basis.likelihood import BasisLikelihood
from bayes_irl.spaces.basis.columns import radial_basis
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.log import ChoiceArrays
from benchmarks.continuous_problems import COEFFICIENTS, FEATURES, log_columns, steering, to_frame

MDP = birl.ContinuousMDP(3, 0.9)
AT = np.linspace(-0.8, 1.0, 7)[:, None]


def logged(problem, steps):
    frame = to_frame(*problem.episodes(steps, np.random.default_rng(0)))
    return birl.Demonstrations(frame, **log_columns(frame))


def errors_in_sds(table, truth):
    return np.abs(table["mean"] - np.ravel(truth)) / table["sd"]


def test_the_gradient_and_information_under_lapses_match_finite_differences():
    rng = np.random.default_rng(0)
    states, actions, counts = rng.normal(size=(40, 1)), np.arange(40) % 3, rng.uniform(1, 2, 40)
    basis = radial_basis(states, 4)
    design, q = (
        Design(ChoiceArrays(states, actions, counts, actions, 3), basis),
        rng.normal(size=12),
    )

    def chances(q):
        return 0.8 * softmax(basis(states) @ q.reshape(3, 4).T, axis=1) + 0.2 / 3

    slopes = np.array([np.log(chances(q + h) / chances(q - h)) / 2e-6 for h in 1e-6 * np.eye(12)])
    found = BasisLikelihood(design, 0.2).expand(q)
    np.testing.assert_allclose(found.gradient, slopes[:, range(40), actions] @ counts, atol=1e-6)
    fisher = np.einsum("ina,jna,na,n->ij", slopes, slopes, chances(q), counts)
    np.testing.assert_allclose(found.information, fisher, atol=1e-6)

    likelihood, deviations = BasisLikelihood(design, 0.2), rng.normal(size=(5, 12)) / 100
    around = [likelihood.expand(q + each).gradient for each in (*deviations, *-deviations)]
    gain = np.mean(around, axis=0) - found.gradient
    np.testing.assert_allclose(likelihood.skew_gradient(q, deviations), gain, atol=1e-5)


def test_the_posterior_of_a_lapse_rate_and_a_slope_matches_quadrature():
    rng = np.random.default_rng(0)
    states = rng.normal(size=1500)
    actions = 1 * (rng.random(1500) < 0.85 * expit(2.5 * states) + 0.075)
    slopes, rates = np.linspace(1, 6, 150), np.linspace(0.002, 0.4, 100)
    chosen = expit(np.outer(slopes, states * (2 * actions - 1)))
    logs = np.array([np.log((1 - rate) * chosen + rate / 2).sum(axis=1) for rate in rates])
    mass = softmax(logs - slopes**2 / 50)
    fit = birl.fit(
        birl.Demonstrations(pd.DataFrame({"state": states, "action": actions})),
        birl.ContinuousMDP(2, 0),
        {"slope": lambda s: s * [0, 1]},
        residual=None,
        lapse=Uniform(0, 0.4),
        coefficient_prior=Normal(0, 5),
    )
    for name, grid, axis in (("coefficients", slopes, 0), ("lapse", rates, 1)):
        mean = mass.sum(axis) @ grid
        sd, table = np.sqrt(mass.sum(axis) @ (grid - mean) ** 2), fit.summary(name).iloc[0]
        assert abs(table["mean"] - mean) < 0.2 * sd and table["sd"] == pytest.approx(sd, rel=0.15)


def test_lapses_that_a_residual_could_pass_for_are_found_by_default(tmp_path):
    problem = steering(1, coefficients=3 * COEFFICIENTS, lapse=0.15)
    fit = birl.fit(logged(problem, 4000), MDP, FEATURES, draws=300)
    assert errors_in_sds(fit.summary(), 3 * COEFFICIENTS).max() < 3 and not fit.trouble
    assert errors_in_sds(lapse := fit.summary("lapse"), 0.15).item() < 3 > 100 * lapse["sd"].item()
    policy = 0.85 * np.exp(problem.spline(problem.log_policy)(AT)) + 0.05
    assert errors_in_sds(fit.summary("policy", states=AT), policy).max() < 3.5
    fit.save(tmp_path / "fit.nc")
    loaded = birl.load(tmp_path / "fit.nc")
    for name in ("lapse", "policy"):
        pd.testing.assert_frame_equal(loaded.summary(name), fit.summary(name))


def test_a_clean_log_leaves_lapses_out_and_a_fixed_rate_is_kept():
    demos = logged(steering(1, coefficients=3 * COEFFICIENTS), 2000)
    default, none, fixed = (
        birl.fit(demos, MDP, FEATURES, draws=100, lapse=each) for each in ("auto", 0, 0.03)
    )
    np.testing.assert_allclose(default.summary()["mode"], none.summary()["mode"])
    assert 0 < default.summary("lapse")["upper"].item() < 0.03
    least = [fit.summary("policy")["lower"].min() for fit in (default, fixed)]
    assert least[0] < 1e-3 and least[1] == pytest.approx(0.01, abs=1e-3)


@pytest.mark.parametrize("lapse", [0, 0.1])
@pytest.mark.slow
def test_an_expert_who_means_only_best_choices_gets_open_bands_and_no_wrong_sign(lapse):
    demos = logged(steering(1, coefficients=1000 * COEFFICIENTS, lapse=lapse), 500)
    with pytest.warns(birl.FitWarning):
        fit = birl.fit(demos, MDP, FEATURES, draws=200)
    trouble, table = " ".join(fit.trouble), fit.summary()
    # Without lapses these 500 choices may be blind to a combination of all three features.
    named = "unbounded" in trouble or (not lapse and "'distance', 'effort', 'bump'" in trouble)
    assert "only best choices" in trouble and named
    assert (np.where(COEFFICIENTS > 0, table["upper"], -table["lower"]) > 5).all()


def test_a_learnt_discount_is_found_and_carried_into_the_bands():
    problem = steering(1, coefficients=2 * COEFFICIENTS, discount=0.6)
    demos, keywords = logged(problem, 10_000), {"residual": None, "draws": 400}
    mdp = birl.ContinuousMDP(3, 0.9, simulator=problem.step)
    fit = birl.fit(demos, mdp, FEATURES, discount_prior=Beta(4, 1.5), **keywords)
    known = birl.fit(demos, mdp.replace(discount=0.6), FEATURES, **keywords)
    assert errors_in_sds(fit.summary("discount"), 0.6).item() < 3
    for name in ("coefficients", "least_squares_coefficients"):
        assert errors_in_sds(fit.summary(name), 2 * COEFFICIENTS).max() < 3
    assert fit.summary().loc["bump", "sd"] > 1.5 * known.summary().loc["bump", "sd"]
    # Each draw's potential is the one that its own reward and discount give.
    draws = fit.draws_at(AT).posterior.isel(chain=0)
    for index in draws["discount"].values.argsort()[[20, 200, 380]]:
        draw = draws.isel(draw=index)
        own = steering(
            1, coefficients=draw["coefficients"].values, discount=draw["discount"].item()
        )
        chain = np.einsum("sa,sat->st", policy := np.exp(own.log_policy), own.transitions)
        paid = (policy * (own.reward(own.grid) - own.log_policy)).sum(axis=1)
        value = np.linalg.solve(np.eye(len(chain)) - own.discount * chain, paid)
        np.testing.assert_allclose(
            draw["potential"], own.spline(value[:, None])(AT)[:, 0], rtol=0.1
        )


def test_a_log_that_cannot_tell_the_discount_leaves_it_at_its_prior():
    # The discount only multiplies the coefficient, which is small beside its default prior.
    rng = np.random.default_rng(0)
    states = rng.normal(size=400)
    log = pd.DataFrame({"state": states, "action": 1 * (rng.random(400) < expit(-0.1 * states))})
    features = {"level": lambda s: s[:, 0]}
    mdp = birl.ContinuousMDP(
        2, 0.9, simulator=lambda s, a, rng: 0.1 * s * a + rng.normal(0, 0.01, s.shape)
    )
    fit = birl.fit(
        birl.Demonstrations(log), mdp, features, residual=None, discount_prior=Beta(8, 4)
    )
    assert fit.summary("discount")["mean"].item() == pytest.approx(8 / 12, abs=0.015)


def test_counts_in_the_millions_give_finite_bands():
    frame = to_frame(*steering(1).episodes(40, np.random.default_rng(1), length=20))
    demos = birl.Demonstrations(frame.assign(n=1e7), **log_columns(frame), count="n")
    with pytest.warns(birl.FitWarning):
        table = birl.fit(demos, birl.ContinuousMDP(3, 0), FEATURES, draws=50, lapse=0).summary()
    assert table.abs().to_numpy().max() < 100


def test_an_anchor_earns_what_the_features_say_and_nothing_more():
    problem = steering(1, lambda s: np.sin(2 * s) * [0, 0.8, -0.5])
    fit = birl.fit(
        logged(problem, 3000), MDP, FEATURES, residual=birl.Residual(anchor=0), draws=200
    )
    states = np.r_[AT, [[6.0]]]
    draws = fit.draws_at(states).posterior.isel(chain=0)
    columns = np.dstack([f(states).reshape(8, -1) * np.ones(3) for f in FEATURES.values()])
    residual = draws["reward"].values - np.moveaxis(columns @ draws["coefficients"].values.T, 2, 0)
    assert np.abs(residual[..., 0]).max() < 1e-8 < 0.05 < residual[..., 1:].std(axis=0).min()
    assert errors_in_sds(fit.summary("reward", states=AT), problem.reward(AT)).max() < 3


@pytest.mark.filterwarnings("ignore:The chains", "ignore:NUTS had divergences")
@pytest.mark.slow
def test_nuts_agrees_with_the_closed_form_on_all_three():
    demos = logged(steering(1, coefficients=2 * COEFFICIENTS, discount=0.8, lapse=0.1), 1500)
    keywords = {"lapse": Beta(2, 10), "discount_prior": Beta(8, 2), "people": None}
    keywords["residual"] = birl.Residual(action=0.1, anchor=0)
    closed = birl.fit(demos, MDP, FEATURES, **keywords)
    fit = birl.fit(demos, MDP, FEATURES, method="nuts", chains=1, draws=500, **keywords)
    for name in ("coefficients", "lapse", "discount"):
        sampled, table = fit.summary(name), closed.summary(name)
        assert (errors_in_sds(sampled, table["mean"]) < 0.5).all(), name
        np.testing.assert_allclose(sampled["sd"], table["sd"], rtol=0.3)
