"""Logs that flag the move which ended an episode."""

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars
import pytest
from scipy.special import expit, logsumexp

import bayes_irl as birl

ORDER = {"episode": "episode", "step": "step", "terminated": "done"}
ENGINES = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: polars.from_pandas(frame).lazy(),
    "duckdb": duckdb.from_df,
    "dask": lambda frame: dask.dataframe.from_pandas(frame, npartitions=2),
}
# An end in place, an end in a state of its own, a cut, an end with no last row, a flagged last row.
LOG = pd.DataFrame(
    [
        *[(0, "a", "go", False), (0, "b", "stop", True), (0, "b", None, None)],
        *[(1, "b", "go", True), (1, "out", None, False)],
        *[(2, "a", "stop", True)],
        *[(3, "a", "go", False), (3, "a", "go", False), (3, "out", None, True)],
        *[(4, "b", "go", False), (4, "a", None, False)],
    ],
    columns=["episode", "state", "action", "done"],
).assign(step=range(11), done=lambda log: log["done"].astype("boolean"))
# Rows: (a, go), (a, stop), (b, go), (b, stop). Columns: a, b, out, an end that is not shown.
OUTCOMES = [[1, 1, 1, 0], [0, 0, 0, 1], [1, 0, 1, 0], [0, 0, 0, 1]]


def check_outcomes(demos):
    assert (demos.terminal.tolist(), demos.n_episodes, demos.n_choices) == (["out"], 5, 7)
    counts = demos.outcome_counts(demos.states, demos.actions, np.asarray(demos.states == "out"))
    assert counts.toarray()[:4].tolist() == OUTCOMES


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("episode", ["episode", None])
def test_every_engine_finds_the_same_ends(engine, episode):
    shuffled = LOG.sample(frac=1, random_state=0)
    demos = birl.Demonstrations(ENGINES[engine](shuffled), **ORDER | {"episode": episode})
    check_outcomes(demos)
    mdp = birl.MDP.estimate(demos, 0.9)
    assert demos.initial_counts(mdp)[:3].tolist() == [3, 2, 0]


@pytest.mark.parametrize("words", [("yes", "No"), (1, 0), ("TRUE", "FALSE")])
def test_flags_in_any_spelling_and_file(words, tmp_path):
    log = LOG.assign(done=LOG["done"].astype(object).map({True: words[0], False: words[1]}))
    log.to_csv(tmp_path / "log.csv", index=False)
    log.to_parquet(tmp_path / "log.parquet")
    for engine in ("pandas", "polars", "duckdb"):
        check_outcomes(birl.Demonstrations(ENGINES[engine](log), **ORDER))
    for name in ("log.csv", "log.parquet"):
        check_outcomes(birl.read_demonstrations(tmp_path / name, **ORDER))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([2, *[0] * 10], "true or false"),
        ([np.nan, *[0] * 10], "true or false"),
        ([1, *[0] * 10], "only an episode's last move"),
    ],
)
def test_bad_flags_are_refused(engine, flags, message):
    with pytest.raises(birl.InputError, match=message):
        birl.Demonstrations(ENGINES[engine](LOG.assign(done=flags)), **ORDER)


def test_flags_survive_frames_and_folds():
    demos = birl.Demonstrations(LOG, **ORDER)
    check_outcomes(birl.Demonstrations(demos.to_frame(), **demos.columns))
    for train, test in demos.folds(2):
        assert train.to_frame()["terminated"].sum() + test.to_frame()["terminated"].sum() == 4


def test_ends_alone_do_not_show_the_dynamics():
    demos = birl.Demonstrations(LOG.dropna(), terminated="done")
    with pytest.raises(birl.InputError, match="step"):
        birl.MDP.estimate(demos, 0.9)
    numbered = birl.Demonstrations(pd.concat([LOG.dropna()] * 5), "step", terminated="done")
    with pytest.raises(birl.InputError, match="step"):
        birl.fit(numbered, birl.ContinuousMDP(["go", "stop"], 0.9))


@pytest.mark.parametrize(
    ("labels", "end"),
    [
        ({"a": 3, "b": 7}, 8),
        ({"a": "End", "b": "b"}, "(end)"),
        ({"a": (0, "x"), "b": (1, "y")}, (2, "end")),
    ],
)
def test_the_extra_end_is_listed_last_under_a_new_label(labels, end):
    log = LOG[LOG["state"] != "out"]
    demos = birl.Demonstrations(log.assign(state=log["state"].map(labels.get)), **ORDER)
    mdp = birl.MDP.estimate(demos, 0.9, available=np.ones((2, 2)), coordinates=[[0, 0], [1, 0]])
    assert (list(mdp.states), list(mdp.terminal)) == ([*labels.values(), end], [end])


def test_a_declared_end_takes_the_flagged_moves_and_must_be_reached():
    log, labels = LOG[LOG["state"] != "out"], {"states": ["gone", "a", "b"], "terminal": ["gone"]}
    flagged = birl.Demonstrations(log, **ORDER)
    support = np.ones((3, 2, 3))
    for mdp in (birl.MDP.estimate(flagged, 0.9, support=s, **labels) for s in (None, support)):
        assert mdp.n_states == 3
        assert mdp.transitions.toarray()[[3, 5]].argmax(axis=1).tolist() == [0, 0]
    for unflagged, terminal in ((log, ["gone"]), (LOG, ["gone", "out"])):
        demos = birl.Demonstrations(unflagged, episode="episode", step="step")
        with pytest.raises(birl.InputError, match="terminal state 'gone'.*`terminated`"):
            birl.MDP.estimate(demos, 0.9, states=["a", "b", *terminal], terminal=terminal)
    with pytest.raises(birl.InputError, match="in which of the terminal states"):
        birl.MDP.estimate(flagged, 0.9, states=["a", "b", "c", "d"], terminal=["c", "d"])


def test_known_dynamics_must_allow_the_ends():
    demos, labels = birl.Demonstrations(LOG, **ORDER), {"actions": ["go", "stop"]}
    mdp = birl.MDP(np.full((3, 2, 3), 1 / 3), 0.9, states=["a", "b", "c"], terminal="c", **labels)
    assert demos.counts(mdp).tolist() == [[3, 1], [2, 1], [0, 0]]
    with pytest.raises(birl.InputError, match="to a `terminal` state"):
        demos.counts(birl.MDP(np.full((2, 2, 2), 0.5), 0.9, states=["a", "b"], **labels))


def test_a_finite_fit_from_flags_and_cut_episodes(tmp_path):
    """The last move of an episode that was cut is lost, but that of one that ended is not."""
    rng, hazard = np.random.default_rng(0), np.array([[0.1, 1], [0.3, 1], [0.5, 1], [0.7, 1]])
    moves = np.zeros((5, 2, 5))
    moves[:4, :, :4], moves[:4, :, 4] = (1 - hazard[..., None]) / 4, hazard
    features = {"wage": np.tile([1.0, 0], (4, 1)), "pension": np.outer(range(4), [0, 1.0])}
    reward = np.vstack([0.8 * features["wage"] + 0.5 * features["pension"], [0, 0]])
    policy = birl.MDP(moves, 0.9, terminal=[4]).solve(reward).policy
    state = rng.integers(4, size=(20_000, 2))
    action = (rng.random(state.shape) < policy[state, 1]).astype(int)
    done = rng.random(state.shape) < hazard[state, action]
    columns = {"state": state, "action": action, "done": done}
    columns["episode"], columns["step"] = np.indices(state.shape)
    log = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    demos = birl.Demonstrations(log[(log["step"] == 0) | ~done[:, 0].repeat(2)], **ORDER)
    mdp = birl.MDP.estimate(demos, 0.9)
    np.testing.assert_allclose(mdp.on_entry({4: 1})[:4], hazard, atol=0.025)

    birl.fit(demos, mdp, features, residual=None).save(tmp_path / "fit.nc")
    posterior = birl.load(tmp_path / "fit.nc")
    summary = posterior.summary("coefficients")
    assert (np.abs(summary["mean"] - [0.8, 0.5]) < 3 * summary["sd"]).all()
    assert summary["sd"].max() < 0.05
    pd.testing.assert_frame_equal(posterior.demos.to_frame(), demos.to_frame())
    assert posterior.mdp.solve(reward[:4]).policy.shape == (5, 2)


@pytest.fixture(scope="module")
def careers():
    """Work, rest or retire. Work may end the episode, the more often the higher the state."""
    features = {
        "wage": lambda states: np.tile([1.0, 0, 0], (len(states), 1)),
        "pension": lambda states: np.outer(states, [0, 0, 1.0]),
    }

    def hazard(x):
        return np.column_stack([0.6 * expit(2 * x - 1), np.full(len(x), 0.05), np.ones(len(x))])

    grid, push = np.linspace(-6, 6, 121), np.array([0.5, -0.5, 0])
    moves = np.exp(-2 * (grid - (0.7 * grid[:, None] + push)[..., None]) ** 2)
    moves *= (1 - hazard(grid))[..., None] / moves.sum(axis=2, keepdims=True)
    q = reward = features["wage"](grid) + 0.6 * features["pension"](grid)
    for _ in range(150):
        q = reward + 0.9 * moves @ logsumexp(q, axis=1)
    rng, rows = np.random.default_rng(0), []
    x, episode = rng.normal(size=4000), np.arange(4000)
    for step in range(2):
        logits = np.column_stack([np.interp(x, grid, column) for column in q.T])
        action = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        done = rng.random(len(x)) < hazard(x)[np.arange(len(x)), action]
        row = {"episode": episode, "step": step, "state": x, "action": action, "done": done}
        rows.append(pd.DataFrame(row))
        x, episode = rng.normal(0.7 * x + push[action], 0.5)[~done], episode[~done]
    return birl.Demonstrations(pd.concat(rows, ignore_index=True), **ORDER), features


def test_a_continuous_fit_from_flags_and_cut_episodes(careers):
    demos, features = careers
    mdp = birl.ContinuousMDP(3, 0.9, basis="radial")
    summary = birl.fit(demos, mdp, features, residual=None, draws=200).summary("coefficients")
    assert (np.abs(summary["mean"] - [1, 0.6]) < 3 * summary["sd"]).all()
    assert (summary["lower"] > 0).all()


def test_a_simulator_must_end_episodes_that_the_log_ends(careers):
    mdp = birl.ContinuousMDP(3, 0.9, simulator=lambda states, *_: states, basis="radial")
    with pytest.raises(birl.InputError, match="in the simulator none"):
        birl.fit(careers[0], mdp)
