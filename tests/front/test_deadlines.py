"""Fits with a horizon, against the likelihood and the answers worked out with `solve`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import Normal
from scipy.optimize import minimize
from scipy.special import logsumexp

import bayes_irl as birl
from bayes_irl.results.checks import Checks
from bayes_irl.results.report.estimates import residual
from bayes_irl.spaces.horizon import survey
from tests.laplace import laplace_widths

T, FIRST, TRUTH = 5, 20, np.array([1.6, -0.8, 2.0])
# A chore of three parts, which ends once they are all done. Work moves it on 4 times in 5.
MOVES = np.stack([np.eye(4), 0.2 * np.eye(4) + 0.8 * np.eye(4, k=1)], axis=1)
CHORE = birl.MDP(
    MOVES,
    1,
    2.0,
    actions=["rest", "work"],
    terminal=[3],
    horizon=T,
    first_step=FIRST,
    final_value=[-6, -4, -2, 0],
)


def features(steps=T):
    weekend = (np.arange(steps) % 3 == 2)[:, None, None] * np.array([1, 0])
    return {"rest": np.array([[1, 0]]), "backlog": np.arange(3, -1, -1), "weekend": weekend}


def policy_of(coefficients, mdp=CHORE, change=0):
    reward = mdp.checked_features(features(mdp.horizon)).values @ coefficients
    return mdp.solve(reward + change).policy


@pytest.fixture(scope="module")
def demos():
    entry = np.tile([FIRST, FIRST, FIRST + 2], 300)
    return CHORE.simulate(policy_of(TRUTH), 900, steps=4, initial=0, entry=entry)


@pytest.fixture(scope="module")
def plain(demos):
    prior = Normal(0, 5)
    return birl.fit(demos, CHORE, features(), residual=None, coefficient_prior=prior, draws=100)


def test_the_mode_is_that_of_the_likelihood_of_late_and_short_episodes(demos, plain):
    frame = demos.to_frame()
    cells = frame["step"] - FIRST, frame["state"], 1 * (frame["action"] == "work")
    best = minimize(lambda x: x @ x / 50 - np.log(policy_of(x)[cells]).sum(), TRUTH)
    table = plain.summary()
    np.testing.assert_allclose(table["mode"], best.x, atol=2e-3)
    assert (np.abs(table["mean"] - TRUTH) < 3 * table["sd"]).all()
    widths = laplace_widths(lambda x: x @ x / 50 - np.log(policy_of(x)[cells]).sum(), best.x)
    # The fixture's 100 draws are too few to place a band's ends.
    bands = birl.fit(
        demos, CHORE, features(), residual=None, coefficient_prior=Normal(0, 5)
    ).summary()
    np.testing.assert_allclose(bands["upper"] - bands["lower"], widths, rtol=0.1)
    assert plain.score(demos) == pytest.approx(np.log(policy_of(best.x)[cells]).mean(), abs=1e-4)
    policy = plain.summary("policy")
    assert policy.index.names == ["step", "state", "action"]
    np.testing.assert_allclose(policy["mean"], policy_of(best.x).ravel(), atol=0.005)
    pd.testing.assert_frame_equal(plain.summary("policy", states=(22, 1)), policy.loc[[22], [1], :])


@pytest.mark.parametrize("horizon", [3, T, 7])
def test_a_moved_deadline_is_answered_as_solving_each_draw_would(plain, horizon):
    moved, change = CHORE.replace(horizon=horizon), np.zeros((horizon, 4, 2))
    change[1, :, 1] = 1
    bonus = pd.Series({(FIRST + 1, "work"): 1.0}).rename_axis(["step", "action"])
    answer = plain.counterfactual(moved, bonus, features={"weekend": features(horizon)["weekend"]})
    drawn = plain.draws.posterior["coefficients"].to_numpy()[0, 0]
    policy = policy_of(drawn, moved, change)
    np.testing.assert_allclose(answer.draws("policy")[0].reshape(policy.shape), policy, atol=1e-9)
    reward = moved.checked_features(features(horizon)).values @ drawn + change
    value = moved.solve(reward).value[[0, 2], 0] @ [2 / 3, 1 / 3]
    assert answer.draws("value")[0, 1] == pytest.approx(value)
    entry = np.tile([FIRST, FIRST, FIRST + 2], 10_000)
    frame = moved.simulate(policy, len(entry), initial=0, entry=entry).to_frame()
    rates = pd.crosstab(frame["step"], frame["action"]) / len(entry)
    np.testing.assert_allclose(answer.draws("step_rates")[0], rates, atol=0.01)
    shared = answer.draws("policy_change")[0].reshape(policy.shape)[:T]
    np.testing.assert_allclose(shared, policy[:T] - policy_of(drawn)[:horizon], atol=1e-9)


def test_it_can_be_sent_to_another_process(plain):
    assert pickle.loads(pickle.dumps(plain)).summary("policy").equals(plain.summary("policy"))


def test_values_and_transfers(plain):
    drawn = plain.draws.posterior["coefficients"].to_numpy()[0, 0]
    idle = plain.value(np.array([[1, 0]]), initial=1).draws("value")[0]
    assert idle == pytest.approx([drawn @ [T, 2 * T, 1] - 4] * 2)
    longer = CHORE.replace(horizon=8, final_value=None)
    there = plain.transfer(longer, features(8)).draws("policy")[0]
    np.testing.assert_allclose(there.ravel(), policy_of(drawn, longer).ravel(), atol=1e-9)


def test_the_residual_is_shared_by_the_steps_and_survives_saving(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MOST_LISTED", 0)
    missing = np.array([[0, 0], [0, 3], [0, 0], [0, 0]])
    demos = CHORE.simulate(policy_of(TRUTH, change=missing), 3000, initial=0)
    posterior = birl.fit(demos, CHORE, features(), people=None, draws=100)
    assert (FIRST, 1) not in posterior.summary("potential").index
    work = posterior.summary("reward", states=[0, 1])["mean"].unstack().diff(axis=1)["work"]
    assert np.ptp(work[:, 1] - work[:, 0]) < 1e-9
    assert work[FIRST, 1] - work[FIRST, 0] == pytest.approx(3, abs=0.5)
    assert posterior.check()["result"]["features"] == "flagged"
    posterior.save(tmp_path / "fit.nc")
    loaded = birl.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary("policy"), posterior.summary("policy"))
    np.testing.assert_array_equal(loaded.mdp.solve(0).value, CHORE.solve(0).value)


def test_logs_and_questions_that_do_not_suit_the_horizon_are_refused(demos, plain):
    frame = demos.to_frame()
    dated = frame.assign(step=pd.to_datetime(frame["step"], unit="D"))
    for call, message in (
        (lambda: birl.fit(demos, CHORE.replace(first_step=0)), "row 0: a choice is logged at step"),
        (lambda: birl.fit(demos, CHORE.replace(horizon=4)), "step 24, but the MDP's steps are 20"),
        (lambda: birl.fit(birl.Demonstrations(frame), CHORE), "Name its `step` column"),
        (lambda: birl.fit(birl.Demonstrations(dated, **demos.columns), CHORE), "whole numbers"),
        (lambda: plain.counterfactual(CHORE.replace(horizon=6)), "'weekend' changes from step to"),
        (lambda: plain.counterfactual(CHORE.replace(first_step=0)), "keep the fitted `first_step`"),
        (lambda: plain.transfer(CHORE.replace(horizon=None, discount=0.5)), "needs one too"),
        (lambda: plain.probability("rest", "work", state=0), "must say at which step"),
        (lambda: plain.plot_policy(states=[0, 1], along="step"), "a plot runs either"),
    ):
        with pytest.raises(birl.InputError, match=message):
            call()


@pytest.mark.slow
def test_types_are_found_and_averaged_over(tmp_path):
    kinds = TRUTH + np.array([[-3, 0, 0], [3, 0, 0]])
    frames = [
        CHORE.simulate(policy_of(each), 1200, seed=number, initial=0)
        .to_frame()
        .assign(person=lambda frame, number=number: 2 * (frame["episode"] // 8) + number)
        for number, each in enumerate(kinds)
    ]
    demos = birl.Demonstrations(pd.concat(frames), episode="episode", step="step", person="person")
    people = birl.People(types=2)
    posterior = birl.fit(demos, CHORE, features(), people=people, residual=None, draws=200)
    found = posterior.summary("type_coefficients").xs("rest", level="feature").sort_values("mean")
    assert (np.abs(found["mean"] - kinds[:, 0]) < 3 * found["sd"]).all()
    # The score of the mixture at its central values, worked out with `solve`.
    frame, types = demos.to_frame(), posterior.summary("type_coefficients")["mean"].unstack()
    cells = frame["step"] - FIRST, frame["state"], 1 * (frame["action"] == "work")
    logs = [np.log(policy_of(each)[cells]) for each in types[list(features())].to_numpy()]
    by_person = np.column_stack([np.bincount(frame["person"], each) for each in logs])
    score = logsumexp(by_person, 1, posterior.summary("type_shares")["mean"].to_numpy()).sum()
    posterior.save(tmp_path / "fit.nc")
    loaded = birl.load(tmp_path / "fit.nc")
    assert loaded.score(demos) == pytest.approx(score / len(demos), abs=0.005)
    answer = posterior.counterfactual(CHORE.replace(horizon=3)).summary("policy")
    truth = np.mean([policy_of(each, CHORE.replace(horizon=3)) for each in kinds], axis=0)
    assert (np.abs(answer["mean"] - truth.ravel()) <= 3 * answer["sd"]).all()


def test_the_report_lists_each_residual_once_and_not_at_each_step():
    world = birl.datasets.gridworld(size=3, terrains=2, episodes=1, action_residual=1.0)
    mdp = world.mdp.replace(horizon=4)
    demos = mdp.simulate(mdp.solve(world.reward).policy, 200)
    fit = birl.fit(demos, mdp, world.features, people=None, lapse=0, draws=50)._fit
    table = residual(fit, Checks(fit)).tables[-1].frame
    assert len(table) == 5 and table.index.is_unique and table.index.isin(mdp.states).all()
