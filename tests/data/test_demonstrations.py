import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.errors import InputError
from bayes_irl.spaces.tabular.space import TabularSpace

ANYWHERE = TabularSpace(np.full((3, 2, 3), 1 / 3), 0.9, actions=["a", "b"])
ORDERED = {"episode": "episode", "step": "step"}
LOG = pd.DataFrame(
    [(1, 0, 0, "a"), (1, 1, 1, "b"), (1, 3, 0, "b"), (1, 4, 2, None), (2, 5, 1, "a")],
    columns=["episode", "step", "state", "action"],
)


def moves(demos):
    frame = demos.to_frame().dropna()
    return list(zip(frame["state"], frame["next_state"], strict=True))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from("xyz"), st.integers(0, 6)),
        st.tuples(st.integers(0, 2), st.integers(0, 1), st.integers(1, 3)),
        min_size=2,
    ),
    st.sampled_from([ORDERED, {"episode": "episode"}, {}]),
    st.integers(0, 100),
)
def test_row_order_changes_nothing_and_counts_match_a_plain_loop(rows, columns, seed):
    frame = pd.DataFrame(
        [(*key, state, "ab"[action], n) for key, (state, action, n) in rows.items()],
        columns=["episode", "step", "state", "action", "n"],
    )
    counts, moved = np.zeros((3, 2)), np.zeros((6, 3))
    for (episode, step), (state, action, n) in rows.items():
        counts[state, action] += n
        if (episode, step + 1) in rows and "step" in columns:
            moved[2 * state + action, rows[episode, step + 1][0]] += n
    demos = Demonstrations(frame, count="n", **columns)
    shuffled = Demonstrations(frame.sample(frac=1, random_state=seed), count="n", **columns)
    for other in (shuffled, Demonstrations(demos.to_frame(), **demos.columns)):
        pd.testing.assert_frame_equal(other.to_frame(), demos.to_frame())
        np.testing.assert_array_equal(other.counts(ANYWHERE), counts)
        found = other.transition_counts(ANYWHERE.states, ANYWHERE.actions)
        np.testing.assert_array_equal(found.toarray(), moved)
    tests = []
    for (train, test), (_, same) in zip(demos.folds(2, 0), shuffled.folds(2, 0), strict=True):
        pd.testing.assert_frame_equal(test.to_frame(), same.to_frame())
        np.testing.assert_array_equal(train.counts(ANYWHERE) + test.counts(ANYWHERE), counts)
        tests.append(test.counts(ANYWHERE))
    np.testing.assert_array_equal(sum(tests), counts)


def test_no_move_crosses_an_episode_or_a_gap():
    demos = Demonstrations(LOG, **ORDERED)
    assert moves(demos) == [(0, 1), (0, 2)]
    assert (len(demos), demos.n_episodes) == (4, 2)
    assert demos.initial_counts(ANYWHERE).tolist() == [1, 1, 0]
    assert Demonstrations(LOG.dropna()).initial_counts(ANYWHERE) is None


def test_folds_keep_episodes_whole():
    for train, test in Demonstrations(LOG, **ORDERED).folds(2, seed=1):
        assert not set(train.to_frame()["episode"]) & set(test.to_frame()["episode"])
    with pytest.raises(InputError, match="2 episodes"):
        Demonstrations(LOG, **ORDERED).folds(3, seed=0)


@pytest.mark.parametrize(
    ("steps", "step_size"),
    [
        ([0.1, 0.2, 0.30000001, 0.5], None),
        ([1990, 1995, 2000, 2010], 5),
        (["9", "10", "11", "13"], None),
        (pd.to_datetime(["2024-01-31", "2024-02-29", "2024-03-31", "2024-05-31"]), None),
        (pd.PeriodIndex(["2023Q3", "2023Q4", "2024Q1", "2024Q3"], freq="Q"), None),
        (["30/12/2023", "31/12/2023", "01/01/2024", "03/01/2024"], None),
        (["12/30/2023", "12/31/2023", "1/1/2024", "1/3/2024"], "1D"),
        (["01/11/2023", "01/12/2023", "01/01/2024", "01/03/2024"], None),
        (["1.11.2023", "2.11.2023", "3.11.2023", "4.12.2023"], None),
        (["Nov 2023", "Dec 2023", "Jan 2024", "Mar 2024"], None),
        ([45231, 45261, 45292, 45352], None),
        ([202311, 202312, 202401, 202403], None),
        ([202311.0, 202312.0, 202401.0, 202403.0], 1),
        ([20231230, 20231231, 20240101, 20240103], None),
        ([20240228, 20240229, 20240301, 20240303], None),
        ([20230227, 20230228, 20230301, 20230303], None),
        ([1700000000, 1700000060, 1700000120, 1700000240], None),
        ([200098, 200099, 200100, 200102], None),
        (["2023m11", "2023m12", "2024M01", "2024m3"], None),
        ([2023.11, 2023.12, 2024.01, 2024.03], None),
        ([2023.3, 2023.4, 2024.1, 2024.3], None),
        ([2023.5, 2023.75, 2024.0, 2024.5], None),
        (["2023Q3", "2023 q4", "2024-Q1", "2024Q3"], None),
        (["2020-W52", "2020-W53", "2021-W01", "2021-W03"], None),
    ],
)
def test_steps_of_every_kind_show_their_gap(steps, step_size):
    frame = pd.DataFrame({"step": steps, "state": range(4), "action": "a"}).iloc[::-1]
    assert moves(Demonstrations(frame, step="step", step_size=step_size)) == [(0, 1), (1, 2)]


@pytest.mark.parametrize("form", ["%b-%y", "%B %y", "%m/%y"])
def test_months_with_short_years_are_not_read_as_days(form):
    steps = pd.date_range("1999-06", periods=30, freq="MS").strftime(form)
    demos = Demonstrations(pd.DataFrame({"t": steps, "state": range(30), "action": 0}), step="t")
    assert moves(demos) == [(month, month + 1) for month in range(29)]


def test_bins_and_states_of_several_columns():
    frame = LOG.assign(miles=[0, 9.9, 10, 30, 12])
    demos = Demonstrations(frame, ["miles", "state"], bins={"miles": [0, 10, 30]}, **ORDERED)
    assert demos.states.tolist() == [(0, 0), (0, 1), (10, 0), (10, 1), (10, 2)]
    assert demos.to_frame()["next_miles"].dropna().tolist() == [0, 10]
    assert Demonstrations(frame, "miles", bins={"miles": 3}).states.tolist() == [0, 10, 20]


def test_labels_of_mixed_kinds_keep_their_type():
    frame = pd.DataFrame({"state": ["NA", 7, (1, 2), 2.5], "action": [True, False, True, True]})
    assert Demonstrations(frame).states.tolist() == [2.5, 7, "NA", (1, 2)]


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (LOG, {"state": "place"}, "no column 'place'. Its columns are 'episode'"),
        (LOG.iloc[:0], {}, "is empty"),
        (LOG.to_numpy(), {}, "must be a data frame"),
        (LOG.assign(step=[0, 1, 1, 4, 5]), {}, "row 1: step 1 of episode 1 is duplicated in row 2"),
        (LOG.assign(state=[0, np.nan, 0, 0, 0]), {}, "row 1: column 'state' is blank or NaN"),
        (LOG.assign(state=[0, np.inf, 0, 0, 0]), {}, "row 1: column 'state' holds inf"),
        (LOG.assign(state=[[0]] * 5), {}, "lists or arrays"),
        (LOG.assign(action=[None, *"abab"]), {}, "row 0: the action is blank"),
        (LOG.assign(action=["", *"abab"]), {}, "row 0: the action is blank"),
        (LOG.assign(n=[1, 1, -1, 1, 1]), {"count": "n"}, "row 2: .* cannot be negative"),
        (LOG.assign(step=[f"0{d}/0{d + 1}/2024" for d in range(1, 6)]), {}, "day/month or month"),
        (LOG.assign(step=["Jan-30", "Jan-31", "Feb-01"] + ["Feb-02"] * 2), {}, "month or a day"),
        (LOG, {"step_size": "3D"}, "but the steps are numbers"),
        (LOG, {"step": ["episode", "step"]}, "Join a year and a month"),
        (LOG.assign(step=list("vwxyz")), {}, "must be a number or a date"),
        (LOG, {"bins": {"state": [0, 1]}}, "row 3: .* outside the bins"),
        (LOG, {"bins": {"state": 10**9}}, "past the limit"),
    ],
)
def test_bad_logs_are_refused(frame, arguments, message):
    with pytest.raises(InputError, match=message):
        Demonstrations(frame, **ORDERED | arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": ["a", "bb"]}, "row 1: unknown action 'b'. The nearest valid ones are 'bb'"),
        ({"states": [0, 1, 3]}, "row 3: unknown state 2. The nearest valid ones are 1, 3"),
        ({"available": [[1, 0], [1, 1], [1, 1]]}, "row 2: action 'b' .* unavailable"),
        ({"terminal": [1]}, "row 1: .* terminal"),
        ({"transitions": np.tile([0.5, 0.5, 0], (3, 2, 1))}, "row 2: .* to state 2, which the dyn"),
    ],
)
def test_a_log_that_contradicts_the_problem_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        Demonstrations(LOG, **ORDERED).counts(ANYWHERE.replace(**changes))


def test_without_episodes_a_blank_action_needs_a_terminal_state():
    demos = Demonstrations(LOG)
    assert demos.counts(ANYWHERE.replace(terminal=[2])).sum() == 4
    with pytest.raises(InputError, match="row 3: the action is blank"):
        demos.counts(ANYWHERE)
