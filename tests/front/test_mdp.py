import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayes_irl as birl

P = np.random.default_rng(0).dirichlet(np.ones(4), (4, 2))
TABLE = pd.DataFrame(
    [
        ("on", "wait", "on", 0.75),
        ("on", "wait", "idle", 0.25),
        ("on", "stop", "off", 1),
        ("idle", "wait", "on", 1),
    ],
    columns=["state", "action", "next_state", "probability"],
)
LOG = pd.DataFrame(
    {
        "step": range(4),
        "state": ["on", "idle", "on", "off"],
        "action": ["wait", "wait", "stop", None],
    }
)


def test_solve_matches_value_iteration():
    reward, value = np.random.default_rng(1).normal(size=(4, 2)), np.zeros(4)
    for _ in range(400):
        quality = reward + 0.9 * P @ value
        value = 2 * logsumexp(quality / 2, axis=1) * [1, 1, 1, 0]
    solution = birl.MDP(P, 0.9, temperature=2, terminal=[3]).solve(reward)
    np.testing.assert_allclose(solution.value, value, atol=1e-9)
    np.testing.assert_allclose(solution.policy[:3], np.exp((quality - value[:, None]) / 2)[:3])
    assert not solution.policy[3].any()


def test_simulation_follows_the_policy_and_the_dynamics():
    mdp, policy = birl.MDP(P, 0.9, terminal=[3]), np.tile([0.3, 0.7], (4, 1))
    demos = mdp.simulate(policy, episodes=5000, steps=8, seed=0, initial=1)
    visits = demos.counts(mdp).sum(axis=1)
    expected = (visits[:, None] * policy)[:, :, None] * P
    found = demos.transition_counts(mdp.states, mdp.actions).toarray().reshape(P.shape)
    assert (np.abs(found - expected) <= 4 * np.sqrt(expected)).all()
    assert demos.initial_counts(mdp).tolist() == [0, 5000, 0, 0]
    ends = demos.to_frame().groupby("episode").last()
    assert ((ends["next_state"] == 3) | (ends["step"] == 7)).all()
    again = mdp.simulate(policy, episodes=5000, steps=8, seed=0, initial={1: 1})
    pd.testing.assert_frame_equal(demos.to_frame(), again.to_frame())


def test_from_table_in_any_row_order():
    for table in (TABLE, TABLE.iloc[::-1]):
        mdp = birl.MDP.from_table(table, 0.9, terminal=["off"])
        assert (list(mdp.states), list(mdp.actions)) == (["idle", "off", "on"], ["stop", "wait"])
        assert mdp.available.tolist() == [[False, True], [False, False], [True, True]]
        assert mdp.transitions.toarray()[4:].tolist() == [[0, 1, 0], [0.25, 0, 0.75]]


@pytest.mark.parametrize(
    ("table", "keywords", "message"),
    [
        (TABLE, {"terminal": None}, "no moves from the states 'off'"),
        (TABLE.iloc[1:], {}, "dynamics table: .* 'on', action 'wait' sum to 0.25"),
        (TABLE.assign(probability=[75, 25, 100, 100]), {}, "row 0: .* from 0 to 1"),
        (TABLE, {"states": ["on", "off", "idel"]}, "row 3: unknown state 'idle'"),
    ],
)
def test_bad_tables_are_refused(table, keywords, message):
    with pytest.raises(birl.InputError, match=message):
        birl.MDP.from_table(table, 0.9, **{"terminal": ["off"]} | keywords)


def test_estimate_approaches_the_truth():
    demos = birl.MDP(P, 0.9).simulate(np.full((4, 2), 0.5), episodes=500, steps=100, seed=0)
    mdp = birl.MDP.estimate(demos, 0.9)
    np.testing.assert_allclose(mdp.transitions.toarray(), P.reshape(8, 4), atol=0.04)
    assert mdp.uncertainty is not None


def test_a_log_that_stops_is_not_a_terminal_state():
    demos = birl.Demonstrations(LOG, step="step")
    assert not birl.MDP.estimate(demos, 0.9).is_terminal.any()
    assert birl.MDP.estimate(demos, 0.9, terminal=["off"]).terminal.tolist() == ["off"]


def test_every_form_of_support_gives_the_same_estimate():
    demos = birl.Demonstrations(LOG, step="step")
    known = birl.MDP.from_table(TABLE, 0.9, terminal=["off"])
    possible = known.transitions > 0
    forms = [known, TABLE.iloc[:, :3], possible, possible.toarray().reshape(3, 2, 3)]
    for support in forms:
        mdp = birl.MDP.estimate(demos, 0.9, support=support, prior=2, terminal=["off"])
        np.testing.assert_allclose(mdp.transitions.toarray()[4:], [[0, 1, 0], [2 / 3, 0, 1 / 3]])
        np.testing.assert_array_equal(mdp.available, known.available)
    with pytest.raises(birl.InputError, match="to state 'idle', which `support` rules out"):
        birl.MDP.estimate(demos, 0.9, support=TABLE.drop(index=1), terminal=["off"])


def test_estimate_needs_to_know_where_choices_led():
    with pytest.raises(birl.InputError, match="order of the rows is never relied on"):
        birl.MDP.estimate(birl.Demonstrations(LOG), 0.9)
    with pytest.raises(birl.InputError, match="step_size"):
        birl.MDP.estimate(birl.Demonstrations(LOG.assign(step=[0, 5, 10, 15]), step="step"), 0.9)


def test_a_fitted_policy_is_simulated_by_its_labels():
    mdp = birl.MDP(P, 0.9, actions=["go", "stop"])
    always_go = birl.fit_policy(mdp.simulate([[1, 0]], 20, 20), mdp, penalty=0)
    reordered = birl.MDP(P[:, ::-1], 0.9, actions=["stop", "go"])
    assert reordered.simulate(always_go, 5, 5).actions.tolist() == ["go"]


def test_labels_that_may_be_states_or_actions_must_say_which():
    mdp, toll = birl.MDP(P, 0.9), pd.Series({0: 0.0, 1: -1.0})
    with pytest.raises(birl.InputError, match="0, 1 may be states or actions"):
        mdp.solve(toll)
    assert mdp.pair_array(toll.rename_axis("action"), "toll").tolist() == [[0, -1]] * 4


def test_terminal_flags_may_be_zeros_and_ones():
    assert birl.MDP(P, 0.9, terminal=[0, 0, 0, 1]).terminal.tolist() == [3]
    assert birl.MDP(P, 0.9, terminal=[0, 1]).terminal.tolist() == [0, 1]
