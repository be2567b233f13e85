"""Logs that flag the move which ended an episode."""

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars
import pytest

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
    counts = demos.outcome_counts(demos.states, demos.actions, demos.states == "out")
    assert counts.toarray()[:4].tolist() == OUTCOMES


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("episode", ["episode", None])
def test_every_engine_finds_the_same_ends(engine, episode):
    shuffled = LOG.sample(frac=1, random_state=0)
    demos = birl.Demonstrations(ENGINES[engine](shuffled), **ORDER | {"episode": episode})
    check_outcomes(demos)
    mdp = birl.MDP.estimate(demos, 0.9)
    assert demos.initial_counts(mdp)[:3].tolist() == [3, 2, 0]


@pytest.mark.parametrize("words", [("yes", "No"), (1, 0), (1.0, 0.0), ("TRUE", "FALSE")])
def test_flags_in_any_spelling_and_file(words, tmp_path):
    log = LOG.assign(done=LOG["done"].astype(object).map(dict(zip([True, False], words))))  # noqa: B905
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
