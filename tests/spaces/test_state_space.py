"""States that are built from counters and memory, against a walk that keeps them by hand."""

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl

MEMORIES = {
    "pushes": birl.Count("push", most=3, reset="wait"),
    "last": birl.LastAction(),
    "been": birl.Visited(["b", "c"]),
}


def base(**keywords):
    moves = np.random.default_rng(0).dirichlet(np.ones(4), (4, 3))
    available = np.ones((4, 3), bool)
    available[1, 2] = False
    labels = ["a", "b", "c", "out"], ["push", "pull", "wait"]
    return birl.MDP(moves, 0.9, 2.0, *labels, ["out"], available, **keywords)


def after(state, action, place):
    here, pushes, _, been = state
    pushes = 0 if action == "wait" else min(pushes + (action == "push"), 3)
    return place, pushes, action, been or here in "bc"


def test_the_dynamics_are_those_written_by_hand():
    plain, rows, seen = base(), [], set()
    moves, waiting = plain.transitions.toarray().reshape(4, 3, 4), [("a", 0, "none", False)]
    while waiting:
        if (state := waiting.pop()) in seen:
            continue
        seen.add(state)
        for a in np.flatnonzero(plain.available[s := plain.states.get_loc(state[0])]):
            for place, chance in pd.Series(moves[s, a], plain.states).items():
                waiting.append(after(state, plain.actions[a], place))
                rows.append((state, a, waiting[-1], chance))
    mdp = birl.StateSpace(plain, MEMORIES, initial="a").mdp
    assert set(mdp.states) == seen and len(seen) < 4 * 4 * 4 * 2
    expected = np.zeros(mdp.transitions.shape)
    for state, a, later, chance in rows:
        expected[3 * mdp.states.get_loc(state) + a, mdp.states.get_loc(later)] = chance
    np.testing.assert_allclose(mdp.transitions.toarray(), expected)
    assert mdp.states.names == ["state", "pushes", "last", "been"]


@pytest.mark.parametrize("deadline", [{}, {"horizon": 4, "final_value": {"a": 3}}])
def test_memories_that_no_reward_uses_change_nothing(deadline):
    plain = base(**deadline)
    space = birl.StateSpace(plain, MEMORIES)
    reward = np.random.default_rng(1).normal(size=(4, 4, 3) if deadline else (4, 3))
    solution = space.mdp.solve(space.features({"reward": reward})["reward"])
    own = plain.states.get_indexer(space.table["state"])
    np.testing.assert_allclose(solution.policy, plain.solve(reward).policy[..., own, :], atol=1e-9)


def test_lifting_restores_the_memories_of_a_simulated_log():
    space = birl.StateSpace(base(), MEMORIES)
    policy = space.mdp.solve(space.on("push", space.table["pushes"])).policy
    whole = space.mdp.simulate(policy, 200, 12, initial=space.starts).to_frame()
    for state, later in (("state", "next_state"), (["last", "state"], ["next_last", "next_state"])):
        shuffled = whole.sample(frac=1, random_state=0)
        demos = birl.Demonstrations(shuffled, state, "action", "episode", "step", later)
        pd.testing.assert_frame_equal(space.lift(demos).to_frame(), whole)


CAREERS = pd.DataFrame(
    {
        "who": [1, 1, 1, 1, 2, 2],
        "age": [15, 16, 17, 18, 17, 18],
        "years": [9, 10, 11, 12, 10, 10],
        "last": ["none", "school", "school", "school", "work", "work"],
        "action": ["school", "school", "school", "work", "work", "school"],
    }
)


def careers(frame, state, start=(9, 10)):
    memories = {"years": birl.Count("school", most=11, start=start)}
    memories["last"] = birl.LastAction("school")
    space = birl.StateSpace(["school", "work"], memories, discount=1, horizon=5, first_step=16)
    return space.lift(birl.Demonstrations(frame, state, episode="who", step="age")).to_frame()


def test_earlier_rows_and_logged_columns_set_the_memories():
    lifted = careers(CAREERS, ["years", "last"])
    assert lifted["step"].tolist() == [16, 17, 18, 17, 18]
    assert lifted["years"].tolist() == [10, 11, 11, 10, 10]
    assert lifted["last"].tolist() == ["school"] * 3 + ["none"] * 2
    assert careers(CAREERS[:4], "years")["last"].tolist() == ["school"] * 3


@pytest.mark.parametrize(
    ("frame", "state", "message"),
    [
        (CAREERS, "years", "row 4: the step before this one is not in the log, so 'last'"),
        (CAREERS.loc[[0, 1, 3]], "years", "row 3: the step before"),
        (CAREERS, "last", "'years' has several starts"),
        (CAREERS[:4].assign(years=[9, 9, 10, 11]), "years", "row 1: 'years' is 9, but the rows"),
        (CAREERS[:4].assign(years=[2, 3, 4, 5]), "years", "row 1: the state .3, 'school'. cannot"),
        (CAREERS.assign(last="nap"), ["years", "last"], "row 0: 'last' is 'nap', which is none"),
        (CAREERS[:1], "years", "from step 16 on, is empty"),
    ],
)
def test_a_log_whose_memories_are_unknown_or_wrong_is_refused(frame, state, message):
    with pytest.raises(birl.InputError, match=message):
        careers(frame, state)


def test_bad_memories_are_refused():
    many = {str(n): birl.Count(most=999, start=range(999)) for n in range(3)}
    estimated = birl.MDP.estimate(birl.Demonstrations(CAREERS[:4], "last", step="age"), 0.5)
    for problem, memories, message in (
        (base(), {"n": birl.Count("shove", most=2)}, "`n`: unknown action 'shove'"),
        (base(), {"n": birl.Count(most=2, start=5)}, "n: start`: unknown count 5"),
        (base(), {"state": birl.LastAction()}, "named as the states are"),
        (base(), {"n": 3}, "must map names to a Count"),
        (base(), many, "past the limit"),
        (["a", "b"], MEMORIES, "needs a list of actions and a `discount`"),
        (estimated, {"n": birl.Count(most=2)}, "these were estimated"),
    ):
        with pytest.raises(birl.InputError, match=message):
            birl.StateSpace(problem, memories)
    with pytest.raises(birl.InputError, match="name its `step` column"):
        birl.StateSpace(base(), MEMORIES).lift(birl.Demonstrations(CAREERS, "last"))
