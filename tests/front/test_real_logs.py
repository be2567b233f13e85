"""Real tables load as they are, and give their published answers."""

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl


def test_icu_sepsis_returns_at_discount_one(real_data):
    moves, states, clinicians = (
        real_data / f"icu_sepsis_{name}.csv" for name in ("transitions", "states", "policy")
    )
    states, clinicians = pd.read_csv(states), pd.read_csv(clinicians)
    listed = birl.MDP.from_table(moves, 1, probability="prob", terminal=[713, 714, 715])
    # An action without listed dynamics moves as the mean of its state's listed ones.
    rows = listed.transitions.toarray().reshape(716, 25, 716)
    mean = rows.sum(axis=1) / np.maximum(listed.available.sum(axis=1), 1)[:, None]
    transitions = np.where(listed.available[:, :, None], rows, mean[:, None])
    mdp = listed.replace(transitions=transitions, available=None)
    reward = mdp.on_entry(states["reward_on_entry"])

    def expected_return(policy):
        policy = mdp.policy_array(policy, "policy")
        chain = (policy[:, :, None] * transitions).sum(axis=1)
        value = np.linalg.solve(np.eye(716) - chain, (policy * reward).sum(axis=1))
        return states["initial_prob"] @ value

    policies = [
        1 / 25,
        clinicians.set_index(["state", "action"])["expert_prob"],
        mdp.replace(temperature=1e-5).solve(reward).policy,
    ]
    assert list(map(expected_return, policies)) == pytest.approx([0.78, 0.78, 0.88], abs=0.005)


def test_the_mouse_log_fits_and_turns_towards_the_water_port(real_data):
    path = real_data / "mouse_labyrinth.csv"
    demos = birl.read_demonstrations(path, "node", episode=["session", "bout"], step="step")
    assert (demos.n_episodes, len(demos)) == (116, pd.read_csv(path)["action"].count())
    moves = [(node, "back", (node - 1) // 2 if node else 127) for node in range(127)]
    moves += [(node, f"child{side}", 2 * node + 1 + side) for node in range(63) for side in (0, 1)]
    maze = pd.DataFrame(moves, columns=["state", "action", "next_state"]).assign(probability=1)
    mdp = birl.MDP.from_table(maze, 0.9, terminal=[127])
    features = {"water": mdp.states == 116, "leaf": mdp.states >= 63}
    policy = birl.fit(demos, mdp, features, draws=200).summary("policy")
    logged = pd.read_csv(path).query("node == 57")["action"].value_counts(normalize=True)
    band = policy.loc[(57, "child1")]
    assert policy["upper"][57, "child0"] < band["lower"] < logged["child1"] < band["upper"]


def test_the_bus_panel_fits_with_estimated_dynamics(real_data):
    demos = birl.read_demonstrations(
        real_data / "bus_engines" / "panel.csv", "state", "decision", "bus_id", "period"
    )
    assert (demos.n_episodes, len(demos)) == (104, 8260)
    mdp = birl.MDP.estimate(demos, 0.95)
    features = {"replacement": np.array([[0, -1]]), "running": np.outer(mdp.states, [-0.001, 0])}
    summary = birl.fit(demos, mdp, features, residual=None).summary("coefficients")
    assert (summary["lower"] > 0).all()
