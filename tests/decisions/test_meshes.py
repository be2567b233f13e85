"""Questions about continuous states, against a fine grid that shares no code with the package."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr, expit, logsumexp, softmax

import bayes_irl as birl
from bayes_irl.decisions import meshes
from bayes_irl.spaces.basis import mesh

GRID, NOISE = np.linspace(-5, 5, 301), 0.35
PUSHES = {"rest": 0.0, "down": -0.5, "up": 0.5, "leap": 1.0}
ACTIONS = ["rest", "down", "up"]
FEATURES = {
    "distance": lambda states: states[:, 0] ** 2,
    "effort": lambda states: np.tile([0, 1, 1], (len(states), 1)),
}
AT, START = np.array([-0.5, 0.0, 0.7]), [0.3]
ASKED = {"initial": START, "draws": 20}


def mover(keep=0.7):
    return lambda x, action, rng: keep * x + PUSHES[action] + rng.normal(0, NOISE, x.shape)


def too_high(states):
    return states[:, 0] > 1


class Grid:
    def __init__(self, change=0.0, keep=0.7, discount=0.9, actions=ACTIONS, edge=np.inf):
        means = keep * GRID[:, None] + [PUSHES[each] for each in actions]
        self.moves = softmax(-(((GRID - means[..., None]) / NOISE) ** 2) / 2, axis=2)
        self.moves *= discount * np.clip(0.5 + (edge - GRID) / (GRID[1] - GRID[0]), 0, 1)
        self.reward = -(GRID[:, None] ** 2) - 0.5 * (np.array(actions) != "rest") + change
        value = np.zeros(len(GRID))
        for _ in range(150):
            value = logsumexp(q := self.reward + self.moves @ value, axis=1)
        self.policy = softmax(q, axis=1)

    def at(self, states):
        return np.column_stack([np.interp(states, GRID, each) for each in self.policy.T])

    def value(self, policy=None):
        policy = self.policy if policy is None else policy
        chain, earned = np.einsum("sa,sat->st", policy, self.moves), (policy * self.reward).sum(1)
        steps = np.column_stack([earned, earned + entr(policy).sum(axis=1)])
        values = np.linalg.solve(np.eye(len(GRID)) - chain, steps)
        return np.array([np.interp(START[0], GRID, each) for each in values.T])

    def log(self, episodes, steps, edge=np.inf):
        rng, rows = np.random.default_rng(0), []
        x, episode = rng.uniform(-1.5, min(edge, 1.5), episodes), np.arange(episodes)
        for step in range(steps):
            chosen = (np.log(self.at(x)) + rng.gumbel(size=(len(x), 3))).argmax(axis=1)
            after = 0.7 * x + np.array([0, -0.5, 0.5])[chosen] + rng.normal(0, NOISE, len(x))
            row = {"episode": episode, "step": step, "x": x, "to": after, "over": after > edge}
            rows.append(pd.DataFrame(row | {"action": np.array(ACTIONS)[chosen]}))
            x, episode = after[after <= edge], episode[after <= edge]
        keywords = {"episode": "episode", "step": "step", "next_state": ["to"]}
        return birl.Demonstrations(pd.concat(rows), ["x"], terminated="over", **keywords)


@pytest.fixture(autouse=True)
def few_versions(monkeypatch):
    monkeypatch.setattr(meshes, "VERSIONS", 5)
    for name in ("NODES", "FINE_NODES"):
        monkeypatch.setattr(mesh, name, (60, 100))


@cache
def fitted(simulator=None, steps=20):
    mdp = birl.ContinuousMDP(ACTIONS, 0.9, simulator=simulator)
    return birl.fit(Grid().log(300, steps), mdp, FEATURES, residual=None, draws=80)


def assert_near(table, truth, most_sd):
    """Within 4 of its own sds, which must be small."""
    assert table["sd"].max() < most_sd
    assert (np.abs(table["mean"] - np.ravel(truth)) <= 4 * table["sd"] + 1e-9).all()


def toll(states):
    return -np.exp(-(states[:, 0] ** 2))


CHANGES = {
    "reward": (
        {"reward_change": {"up": toll}},
        {"change": np.outer(toll(GRID[:, None]), [0, 0, 1])},
    ),
    "coefficient": ({"coefficients": {"effort": 0}}, {"change": np.array([0, 0.5, 0.5])}),
    "feature": (
        {"features": {"distance": lambda x: (x[:, 0] - 0.3) ** 2}},
        {"change": (GRID**2 - (GRID - 0.3) ** 2)[:, None]},
    ),
    "discount": ({"discount": 0.5}, {"discount": 0.5}),
    "closed": ({"available": {"up": False}}, {"change": np.array([0, 0, -100])}),
    "simulator": ({"mdp": birl.ContinuousMDP(ACTIONS, 0.9, 1, mover(0.4))}, {"keep": 0.4}),
    "end": ({"mdp": birl.ContinuousMDP(ACTIONS, 0.9, terminal=too_high)}, {"edge": 1.0}),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_counterfactual_is_the_grids(name):
    keywords, truth = CHANGES[name][0], Grid(**CHANGES[name][1])
    answer = fitted().counterfactual(**keywords, **ASKED)
    assert_near(answer.summary("policy", states=AT), truth.at(AT), 0.03)
    assert_near(answer.summary("value_change"), truth.value() - Grid().value(), 0.4)
    assert len(answer.changes) >= 1 and not answer.trouble


def test_no_change_changes_nothing_and_keeps_the_fitted_policy():
    posterior = fitted()
    answer = posterior.counterfactual(draws=80)
    assert "nothing" in repr(answer) and np.abs(answer.draws("value_change")).max() < 1e-6
    own = posterior.summary("policy")["mean"]
    pd.testing.assert_series_equal(answer.summary("policy")["mean"], own, atol=1e-6)
    np.testing.assert_allclose(answer.draws("state_rates").sum(axis=1), 1)


def test_a_new_action_needs_a_simulator_and_a_reward():
    posterior, actions = fitted(), ["leap", *ACTIONS]
    with pytest.raises(birl.InputError, match="adds the action 'leap'.*`simulator`"):
        posterior.counterfactual(birl.ContinuousMDP(actions, 0.9))
    wider = birl.ContinuousMDP(actions, 0.9, simulator=mover())
    with pytest.raises(birl.InputError, match="opens 'leap'.*`new_reward`"):
        posterior.counterfactual(wider)
    answer = posterior.counterfactual(wider, new_reward=lambda x: -0.5 - x[:, 0] ** 2, **ASKED)
    truth = Grid(actions=actions)
    assert_near(answer.summary("policy", states=AT), truth.at(AT), 0.03)
    assert_near(answer.summary("value_change"), truth.value() - Grid().value(), 0.4)


def test_the_mesh_follows_a_simulator_out_of_the_logged_region_and_says_so():
    moved = {"distance": lambda x: (x[:, 0] - 3) ** 2}
    far = birl.ContinuousMDP(ACTIONS, 0.9, simulator=mover(0.9))
    with pytest.warns(birl.FitWarning, match="leaves the logged region"):
        answer = fitted().counterfactual(far, features=moved, **ASKED)
    truth = Grid((GRID**2 - (GRID - 3) ** 2)[:, None], keep=0.9)
    assert answer.summary("region_rates").loc["outside", "mean"] > 0.5
    assert_near(answer.summary("value_change"), truth.value() - Grid().value(), 2.5)
    assert "leaves the logged region" in repr(answer)


def test_policies_are_valued_improved_and_planned():
    posterior, grid = fitted(), Grid()

    def homing(states):
        return softmax(2 * states * [0, 1, -1], axis=1)

    gain = grid.value(homing(GRID[:, None])) - grid.value()
    assert_near(posterior.compare_policies(homing, **ASKED).summary(), gain, 0.15)
    value = np.zeros(len(GRID))
    for _ in range(150):
        value = (grid.reward + grid.moves @ value).max(axis=1)
    best = np.interp(START[0], GRID, value) - grid.value()[0]
    for new in (posterior.improve_policy(**ASKED), posterior.plan(0.5, initial=START, draws=40)):
        gain = grid.value(new.policy(GRID)) - grid.value()
        assert_near(new.summary(), gain, 0.25)
        assert gain[0] > 0.9 * best and new.act(-1.2) == "up"
        assert new.to_frame()["count"].sum() == len(posterior.demos)


@pytest.mark.slow
def test_a_transfer_may_have_other_state_columns():
    def step(states, action, rng):
        return np.column_stack([mover(0.4)(states[:, 0], action, rng), states[:, 1] / 2])

    mdp, start = birl.ContinuousMDP(ACTIONS, 0.9, simulator=step), {"y": START, "idle": [0.0]}
    moved, truth = fitted().transfer(mdp, FEATURES, initial=start, draws=20), Grid(keep=0.4)
    assert_near(moved.summary("policy", states={"y": AT, "idle": 0 * AT}), truth.at(AT), 0.03)
    assert_near(moved.summary("value"), truth.value(), 0.4)


@pytest.mark.slow
def test_ends_that_only_the_log_shows(monkeypatch):
    # Each mesh learns the ends anew, and an sd over five of them is too rough. So as shipped:
    monkeypatch.undo()
    mdp, demos = birl.ContinuousMDP(ACTIONS, 0.9), Grid(edge=1.0).log(600, 15, edge=1.0)
    posterior = birl.fit(demos, mdp, FEATURES, residual=None, draws=40)
    answer, truth = posterior.counterfactual(reward_change=-1, **ASKED), Grid(-1.0, edge=1.0)
    assert_near(answer.summary("policy", states=AT), truth.at(AT), 0.15)
    assert_near(answer.summary("value_change"), truth.value() - Grid(edge=1.0).value(), 0.8)


@pytest.mark.slow
def test_a_discount_of_one_with_an_action_that_was_never_seen_to_end():
    before, after = (Grid(cost, discount=1, edge=1.0) for cost in (-1.5, -2.0))
    demos, mdp = before.log(1500, 60, edge=1.0), birl.ContinuousMDP(ACTIONS, 1, terminal=too_high)
    assert not demos.to_frame().query("action == 'down'")["terminated"].any()
    features = FEATURES | {"step": lambda states: np.ones(len(states))}
    posterior = birl.fit(demos, mdp, features, residual=None, draws=40)
    assert_near(posterior.summary("policy", states=AT), before.at(AT), 0.03)
    answer = posterior.counterfactual(reward_change=-0.5, **ASKED)
    assert_near(answer.summary("value_change"), after.value() - before.value(), 0.1)
    with pytest.raises(birl.InputError, match="some cycle pays"):
        posterior.counterfactual(reward_change=5, **ASKED)


def test_choices_without_a_future_are_averaged_over_the_logged_occasions():
    rng = np.random.default_rng(0)
    price = rng.uniform(0, 4, 400)
    frame = pd.DataFrame({"price": price, "action": 1 * (rng.logistic(size=400) < 2 - price)})
    features = {"buy": lambda x: x**0 * [0, 1], "price": lambda x: x * [0, 1]}
    demos, mdp = birl.Demonstrations(frame, ["price"]), birl.ContinuousMDP(2, 0, temperature=2)
    posterior = birl.fit(demos, mdp, features, residual=None, draws=20)
    dearer = posterior.counterfactual(features={"price": lambda x: (x + 1) * [0, 1]})
    constant, slope = posterior.draws.posterior["coefficients"].to_numpy()[0].T / 2
    rates = expit(constant + slope * (price[:, None] + 1)).mean(axis=0)
    np.testing.assert_allclose(dearer.draws("action_rates")[:, 1], rates, atol=1e-6)


@pytest.mark.slow
def test_a_loaded_posterior_answers_alike_and_reports(tmp_path):
    posterior = fitted()
    posterior.save(tmp_path / "fit.nc")
    loaded = birl.load(tmp_path / "fit.nc", features=FEATURES)
    both = [each.counterfactual(discount=0.5, **ASKED) for each in (posterior, loaded)]
    pd.testing.assert_frame_equal(*(each.summary("value_change") for each in both))
    assert loaded.log_evidence() == posterior.log_evidence()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", birl.FitWarning)
        better = posterior.improve_policy(**ASKED)
        posterior.report(tmp_path / "page.html", counterfactual=both[0], improvement=better)
    assert "the discount from 0.9 to 0.5" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.counterfactual(birl.MDP([[[1.0]]], 0.5)), "must be a ContinuousMDP"),
        (lambda p: p.counterfactual(reward_change=np.ones((7, 3))), "Give a function"),
        (lambda p: p.counterfactual(available={"jump": False}), "unknown action 'jump'"),
        (lambda p: p.counterfactual(initial=[[0, 1]]), "initial has shape"),
        (lambda p: p.value(lambda x: x[:, 0] > 0), "a row of probabilities"),
    ],
)
def test_bad_questions_are_refused(call, message):
    with pytest.raises(birl.InputError, match=message):
        call(fitted())
