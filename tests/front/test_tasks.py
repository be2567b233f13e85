"""One reward in several environments."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl
from bayes_irl.engines import tasks_fit
from bayes_irl.engines.closed_form.layered import problem
from bayes_irl.results.report.tasks import tasks as tasks_section
from bayes_irl.spaces.layers import Layers
from tests.laplace import laplace_widths

STATES, ACTIONS = list("abcdef"), ["go", "wait", "turn"]
QUICK = {"draws": 200, "people": None, "lapse": None, "progress": False}


def world(seed, discount=0.9, states=STATES, actions=ACTIONS):
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.full(len(states), 0.3), (len(states), len(actions)))
    return birl.MDP(moves, discount, states=states, actions=actions)


def task(mdp, reward, features=None, episodes=100, seed=0):
    return birl.Task(mdp.simulate(mdp.solve(reward).policy, episodes, 20, seed), mdp, features)


REWARD = np.random.default_rng(5).normal(0, 0.7, (6, 3))


@pytest.fixture(scope="module")
def shared():
    tasks = {"old": task(world(0), REWARD), "new": task(world(1, 0.7), REWARD)}
    return tasks, birl.fit_tasks(tasks, same_reward=True, **QUICK)


@pytest.fixture(scope="module")
def unlike():
    """Other states, other actions in another order, and an end."""
    rng, tasks = np.random.default_rng(3), {}
    small = world(3, 0.8, ["p", "q", "r", "s"], ["turn", "jump"]).replace(terminal="s")
    for name, mdp in {"large": world(2), "small": small}.items():
        features = {key: rng.normal(size=mdp.available.shape) for key in ("price", "view")}
        tasks[name] = task(mdp, features["view"] - 0.5 * features["price"], features, 300)
    tasks["small"] = replace(tasks["small"], features=dict(reversed(features.items())))
    return tasks


def test_the_mode_is_that_of_the_tasks_own_likelihoods(unlike):
    def cost(price, view):
        total = 0
        for each in unlike.values():
            reward = price * each.features["price"] + view * each.features["view"]
            policy = each.mdp.solve(reward).policy + ~each.mdp.available
            total -= np.sum(each.demos.counts(each.mdp) * np.log(policy))
        return total

    from scipy.optimize import minimize

    best = minimize(lambda x: cost(*x), [0, 0], method="Nelder-Mead", options={"xatol": 1e-5})
    posterior = birl.fit_tasks(unlike, same_reward=False, residual=None, **QUICK)
    np.testing.assert_allclose(posterior.summary()["mode"], best.x, atol=1e-3)
    bands, widths = posterior.summary(), laplace_widths(lambda x: cost(*x), best.x)
    np.testing.assert_allclose(bands["upper"] - bands["lower"], widths, rtol=0.1)
    table = posterior.summary("policy", task="small")
    assert table.index[:2].tolist() == [("p", "turn"), ("p", "jump")]
    joint = posterior.summary("policy").loc["small"].loc[table.index]
    np.testing.assert_allclose(table["mean"], joint["mean"], atol=1e-8)


def test_one_task_is_a_plain_fit():
    grid = birl.datasets.gridworld(size=3, terrains=3, state_residual=0.4, action_residual=0.3)
    keywords = QUICK | {"residual": birl.Residual(0.4, 0.3, smooth=0), "draws": 1000}
    plain = birl.fit(grid.demos, grid.mdp, grid.features, **keywords)
    tasks = {"grid": birl.Task(grid.demos, grid.mdp, grid.features)}
    joint = birl.fit_tasks(tasks, same_reward=True, **keywords)
    for name in ("coefficients", "reward", "policy", "potential"):
        ours, theirs = joint.summary(name, task="grid"), plain.summary(name)
        assert ours.index.equals(theirs.index)
        assert ((ours["mean"] - theirs["mean"]).abs() / theirs["sd"]).max() < 0.25
        np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.2)
    floors = (each.summary("reward")["sd_floor"] for each in (joint, plain))
    np.testing.assert_allclose(*floors, rtol=0.1)
    assert joint.log_evidence() == pytest.approx(plain.log_evidence(), abs=0.5)


def test_two_worlds_leave_only_a_constant(shared):
    floors = shared[1].task_floors()
    assert floors["free_alone"].tolist() == [6, 6] and floors["free"].tolist() == [1, 1]
    assert floors["constant_is_free"].all() and (floors["removed"] > 0.99).all()
    found = shared[1].summary("reward", task="new")["mean"].to_numpy()
    assert np.std(found - REWARD.ravel()) < 0.3 * REWARD.std()
    weights = {("a", "go"): 1, ("b", "go"): -1}
    assert shared[1].task("old").contrast(weights, "reward")["identified_by"] == "data"


def test_the_same_world_twice_removes_nothing():
    tasks = {seed: task(world(0), REWARD, seed=seed) for seed in (1, 2)}
    posterior = birl.fit_tasks(tasks, same_reward=True, **QUICK)
    floors = posterior.task_floors()
    assert floors["free"].tolist() == [6, 6] and floors["removed"].max() < 1e-3
    weights = {("a", "go"): 1, ("b", "go"): -1}
    assert posterior.task(1).contrast(weights, "reward")["identified_by"] == "prior"


def test_many_unknowns_are_solved_for_by_iteration_to_the_same_answer(monkeypatch):
    tasks = {"old": task(world(0), REWARD), "new": task(world(1, 0.7), REWARD)}
    keywords = QUICK | {"same_reward": False, "draws": 2000, "residual": birl.Residual(0.5, 0.5)}
    dense = birl.fit_tasks(tasks, **keywords).summary("reward", task="new")
    monkeypatch.setattr(Layers, "most_joint", 10)
    monkeypatch.setattr(problem, "PRECONDITIONED", 5)
    monkeypatch.setattr(tasks_fit, "MOST_STATES", 5)
    iterated = birl.fit_tasks(tasks, **keywords)
    found = iterated.summary("reward", task="new")
    assert ((found["mean"] - dense["mean"]).abs() < 0.05 * dense["sd"]).all()
    np.testing.assert_allclose(found["sd"], dense["sd"], rtol=0.1)
    np.testing.assert_allclose(found["sd_floor"], dense["sd_floor"], rtol=0.1)
    assert iterated.task_floors()["removed"].max() < 0.05
    assert len(tasks_section(iterated._fit).findings) == 1


def test_a_task_answers_what_if(shared):
    tasks, posterior = shared
    with pytest.raises(birl.InputError, match=r"posterior.task\('old'\)"):
        posterior.counterfactual(reward_change={"go": 1.0})
    with pytest.raises(birl.InputError, match="which of the tasks 'old', 'new' this log"):
        posterior.score(tasks["new"].demos)
    other = world(7)
    table = posterior.task("old").counterfactual(other, draws=100).summary("policy")
    errors = (table["mean"] - other.solve(REWARD).policy.ravel()) / table["sd"]
    assert errors.abs().max() < 4 and table["sd_floor"].max() < 1e-3
    assert posterior.task("new").score(tasks["new"].demos) > np.log(1 / 3)


def test_a_task_too_small_for_a_smooth_term_transfers_that_of_all():
    small, large = (birl.datasets.gridworld(size, episodes=40, steps=10) for size in (3, 4))
    tasks = {len(x.policy): birl.Task(x.demos, x.mdp, x.features) for x in (small, large)}
    posterior = birl.fit_tasks(tasks, same_reward=False, **QUICK)
    moved = (posterior.task(name).transfer(large.mdp, large.features, draws=20) for name in tasks)
    assert np.array_equal(*(each.draws("reward") for each in moved))


def test_it_is_saved_whole(shared, tmp_path):
    shared[1].task("new").save(tmp_path / "tasks.nc")
    loaded = birl.load(tmp_path / "tasks.nc")
    pd.testing.assert_frame_equal(loaded.summary("reward"), shared[1].summary("reward"))
    pd.testing.assert_frame_equal(loaded.task_floors(), shared[1].task_floors())


def test_a_task_without_features_takes_the_shared_ones():
    cost = pd.DataFrame(REWARD, STATES, ACTIONS)
    backwards = world(1, states=STATES[::-1])
    tasks = {1: task(world(0), REWARD, {"cost": cost}), 2: task(backwards, cost)}
    posterior = birl.fit_tasks(tasks, same_reward=True, residual=None, **QUICK)
    np.testing.assert_allclose(posterior.task(2).features.values[..., 0], REWARD[::-1])
    assert posterior.summary().loc["cost", "mean"] == pytest.approx(1, abs=0.1)


def test_bad_tasks_are_refused(unlike):
    large, small = unlike.values()
    estimated = birl.MDP.estimate(large.demos, 0.9)
    named = birl.Demonstrations(large.demos.to_frame(), step="step", person="episode")
    for other, same, message in [
        (small, True, "no two tasks share a state"),
        (replace(small, features={"price": 1.0}), False, "differ in the features 'view'"),
        (replace(small, features=None), False, "Task 'b' has no `features`"),
        (replace(small, demos=large.demos), False, "Task 'b': .*state"),
        (replace(large, mdp=large.mdp.replace(temperature=2)), True, "same one"),
        (replace(large, mdp=large.mdp.replace(horizon=30)), True, "Task 'b': .*deadline"),
        (birl.Task(large.demos, estimated), True, "Task 'b': .*estimated"),
        (replace(large, demos=named), True, "`person` column"),
        ((large.demos, large.mdp), True, "Task 'b': give a `Task"),
    ]:
        with pytest.raises(birl.InputError, match=message):
            birl.fit_tasks({"a": large, "b": other}, same_reward=same)
    with pytest.raises(birl.InputError, match="fit_tasks: there is no argument `discount_prior`"):
        birl.fit_tasks(unlike, same_reward=False, discount_prior=None)


def people_tasks(count=60, lapse=0.0):
    rng, tasks = np.random.default_rng(0), {}
    tastes = 1 + 0.5 * rng.standard_normal(count)
    for seed in (0, 1):
        mdp, frames = world(seed), []
        for person, taste in enumerate(tastes):
            policy = (1 - lapse) * mdp.solve(taste * REWARD).policy + lapse / 3
            frames.append(mdp.simulate(policy, 1, 40, rng).to_frame().assign(person=person))
        demos = birl.Demonstrations(pd.concat(frames), step="step", person="person")
        tasks[seed] = birl.Task(demos, mdp, {"gain": REWARD})
    return tasks, tastes


@pytest.mark.slow
def test_a_person_is_one_across_tasks():
    tasks, tastes = people_tasks()
    posterior = birl.fit_tasks(tasks, same_reward=True, draws=200, progress=False)
    own, spread = posterior.summary("person_coefficients"), posterior.summary("spread").iloc[0]
    assert len(own) == 60 and np.corrcoef(own["mean"], tastes)[0, 1] > 0.85
    assert spread["lower"] < tastes.std() < spread["upper"]
    alike = birl.fit_tasks(tasks, same_reward=True, **QUICK)
    assert posterior.task(1).score(tasks[1].demos) > alike.task(1).score(tasks[1].demos)


def test_lapses_are_learnt():
    tasks = {}
    for seed in (0, 1):
        policy = 0.85 * (mdp := world(seed)).solve(4 * REWARD).policy + 0.05
        tasks[seed] = birl.Task(mdp.simulate(policy, 100, 20, seed), mdp, {"gain": REWARD})
    posterior = birl.fit_tasks(tasks, same_reward=True, draws=200, people=None, progress=False)
    for name, truth in (("lapse", 0.15), ("coefficients", 4)):
        row = posterior.summary(name).iloc[0]
        assert abs(row["mean"] - truth) < 3 * row["sd"] < 0.4 * truth


@pytest.mark.slow
def test_the_report_says_what_the_tasks_remove(shared, tmp_path):
    shared[1].report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Together the tasks remove" in page and "but for a constant" in page
    assert "a discount of 0.9 or 0.7" in page


def test_a_model_file_lists_tasks(tmp_path):
    text = "[fit]\ndraws = 50\n[priors]\nresidual = false\n[tasks]\nsame_reward = true\n"
    for name, slip in (("dry", 0.0), ("icy", 0.5)):
        text += (
            f'[tasks.{name}.dataset]\nname = "gridworld"\nsize = 3\nterrains = 2\nslip = {slip}\n'
        )
    (path := tmp_path / "tasks.toml").write_text(text)
    model = birl.read_model(path)
    posterior = birl.fit(model.demos, model.mdp, model.features, **model.keywords)
    assert posterior.task_floors()["free_alone"].to_dict() == {"dry": 9, "icy": 9}
    for old, new, message in [("same_reward = true", "", "same_reward"), ("slip", "slop", "dry")]:
        path.write_text(text.replace(old, new))
        with pytest.raises(birl.InputError, match=message):
            birl.read_model(path)
