import gymnasium
import minari
import numpy as np
import pytest
from scipy.special import logsumexp

import bayes_irl as birl


@pytest.mark.parametrize(
    ("name", "n_terminal"), [("FrozenLake-v1", 5), ("Taxi-v4", 4), ("CliffWalking-v1", 1)]
)
def test_values_match_the_environments_own_table(name, n_terminal):
    env = gymnasium.make(name)
    mdp = birl.MDP.from_gymnasium(env, discount=0.8)
    assert (mdp.n_states, len(mdp.terminal)) == (env.observation_space.n, n_terminal)
    reward, onward = np.zeros(mdp.available.shape), np.zeros((*mdp.available.shape, mdp.n_states))
    for pair in np.ndindex(reward.shape):
        for probability, next_state, paid, terminated in env.unwrapped.P[pair[0]][pair[1]]:
            reward[pair] += probability * paid
            onward[pair][next_state] += probability * (not terminated)
    value = np.zeros(mdp.n_states)
    for _ in range(130):
        value = logsumexp(reward + 0.8 * onward @ value, axis=1)
    starts = env.unwrapped.initial_state_distrib > 0
    np.testing.assert_allclose(mdp.solve(reward).value[starts], value[starts], atol=1e-8)


def test_an_ending_in_a_state_that_stays_in_play_gets_an_extra_state():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    env.unwrapped.P[0][0] = [(1.0, 0, 0.0, True)]
    mdp = birl.MDP.from_gymnasium(env, discount=0.9)
    assert (mdp.n_states, mdp.is_terminal[0], mdp.transitions[0, 16]) == (17, False, 1)


def test_an_environment_without_a_table_is_refused():
    with pytest.raises(birl.InputError, match="MDP.estimate"):
        birl.MDP.from_gymnasium(gymnasium.make("CartPole-v1"), discount=0.9)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_tells_termination_from_truncation(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("FrozenLake-v1", max_episode_steps=4))
    rng, counts, holes = np.random.default_rng(0), np.zeros((16, 4)), set()
    for episode in range(12):
        (state, _), terminated, truncated = env.reset(seed=episode), False, False
        while not (terminated or truncated):
            counts[state, action := rng.integers(4)] += 1
            state, _, terminated, truncated, _ = env.step(action)
        holes |= {state} if terminated else set()
    env.create_dataset("lake/random-v0")
    demos = birl.Demonstrations.from_minari("lake/random-v0")
    np.testing.assert_array_equal(demos.counts(birl.MDP.from_gymnasium(env, 0.9)), counts)
    assert demos.n_episodes == 12
    assert set(birl.MDP.estimate(demos, 0.9).terminal) == holes != set()
