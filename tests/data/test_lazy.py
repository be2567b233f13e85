import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.errors import InputError
from bayes_irl.spaces.tabular.space import TabularSpace

ENGINES = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "duckdb": duckdb.from_df,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}
ORDERED = {"episode": "episode", "step": "step"}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    # The workers talk over TCP but live in threads, so that no test waits on a process to start.
    options |= {"processes": False, "protocol": "tcp"}
    with LocalCluster(host="127.0.0.1", **options) as local, Client(local) as client:
        yield client


@pytest.fixture(scope="module")
def log():
    """Shuffled episodes of uneven length, with gaps and with no action in their last rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(400) // 20, "step": np.arange(400) % 20})
    frame = frame.sample(frac=0.8, random_state=0).reset_index(drop=True)
    is_last = frame["step"] == frame.groupby("episode")["step"].transform("max")
    return frame.assign(
        name="bus " + frame["episode"].astype(str),
        clock=np.arange(len(frame)) + np.arange(len(frame)) // 7,
        date=pd.date_range("2020-01-01", periods=20, freq="MS")[frame["step"]],
        digits=lambda log: log["date"].dt.strftime("%Y%m%d").astype(int),
        seconds=frame["step"] / 10,
        state=rng.integers(3, size=len(frame)) + 2**60,
        later=rng.integers(3, size=len(frame)) + 2**60,
        miles=rng.random(len(frame)),
        colour=pd.Categorical(rng.choice(["blue", "red"], len(frame))),
        action=pd.Series(rng.choice(["a", "b"], len(frame))).mask(is_last),
        n=rng.integers(1, 4, len(frame)),
    )


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "columns",
    [
        ORDERED,
        {"episode": "name", "step": "date", "count": "n"},
        {"episode": ["name", "episode"], "step": "seconds", "state": "colour"},
        {"state": ["colour", "miles"], "bins": {"miles": 3}, **ORDERED},
        {"episode": "episode", "next_state": "later"},
        {"step": "clock", "action": "colour"},
        {"episode": "episode", "step": "digits"},
    ],
    ids=["plain", "dates", "fractions", "bins", "next state", "one episode", "YYYYMMDD"],
)
def test_every_engine_gives_the_counts_of_pandas(log, engine, columns, monkeypatch):
    monkeypatch.setattr("bayes_irl.data.lazy_frame.ROWS_PER_PART", 200)
    expected, found = (Demonstrations(f, **columns) for f in (log, ENGINES[engine](log)))
    states, actions = expected.states, expected.actions
    assert (list(found.states), list(found.actions)) == (list(states), list(actions))
    assert (len(found), found.n_episodes) == (len(expected), expected.n_episodes)
    anywhere = np.full((len(states), 2, len(states)), 1 / len(states))
    mdp = TabularSpace(anywhere, 0.9, states=states, actions=actions)
    for count in (
        lambda demos: demos.counts(mdp),
        lambda demos: demos.initial_counts(mdp),
        lambda demos: demos.transition_counts(states, actions).toarray(),
    ):
        np.testing.assert_array_equal(count(found), count(expected))
    if engine in ("lazy polars", "duckdb", "dask"):
        assert len(found.to_frame()) <= 3 * len(states) * (len(states) + 1)


@pytest.mark.parametrize("engine", ["lazy polars", "duckdb", "dask"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": [0, 1, 1]}, "episode 7, step 1.* duplicated step"),
        ({"state": [0, np.nan, 0]}, "step 1.* blank or NaN"),
        ({"action": ["a", None, "a"]}, "step 1.* blank or NaN action"),
        ({"action": ["a", "", "a"]}, "step 1.* blank or NaN action"),
        ({"n": [1, -1, 1]}, "step 1.* count"),
        ({"step": ["x", "y", "z"]}, "must be a number or a date"),
        ({"n": 0}, "is empty"),
    ],
)
def test_bad_lazy_logs_are_refused(engine, changes, message):
    columns = {"episode": 7, "step": [0, 1, 2], "state": 0, "action": "a", "n": 1}
    with pytest.raises(InputError, match=message):
        Demonstrations(ENGINES[engine](pd.DataFrame(columns | changes)), count="n", **ORDERED)


def test_dask_counts_on_the_workers(log, cluster):
    def executed():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = executed()
    Demonstrations(ENGINES["dask"](log), **ORDERED)
    assert executed() > before
