"""Small random problems, and plain dense formulas to test the package against."""

import numpy as np
from scipy.special import logsumexp

import bayes_irl as birl


def random_mdp(rng, states=7, actions=3, discount=0.9, irregular=False, **keywords):
    """With `irregular`, the last state is terminal and some actions are unavailable."""
    transitions = rng.dirichlet(np.full(states, 0.5), (states, actions))
    if irregular:
        available = rng.random((states, actions)) < 0.75
        available[np.arange(states), rng.integers(actions, size=states)] = True
        keywords |= {"available": available, "terminal": [states - 1]}
    return birl.MDP(transitions, discount, **keywords)


def random_problem(rng, episodes=40, scales=(0.3, 0.3), **keywords):
    """The log, the MDP, two features and the true reward."""
    mdp = random_mdp(rng, **keywords)
    shape = mdp.available.shape
    features = {"first": rng.normal(size=shape), "second": rng.normal(size=shape[0])}
    reward = features["first"] - 0.5 * features["second"][:, None]
    reward += scales[0] * rng.normal(size=(shape[0], 1)) + scales[1] * rng.normal(size=shape)
    return mdp.simulate(mdp.solve(reward).policy, episodes, 15, rng), mdp, features, reward


def shaping_matrix(mdp):
    """B, with a row for each available pair and a column for each state that is not terminal."""
    copy = np.repeat(np.eye(mdp.n_states), mdp.n_actions, axis=0)
    full = copy - mdp.discount * mdp.transitions.toarray()
    return full[mdp.available.ravel()][:, ~mdp.is_terminal]


def design_matrix(mdp, features):
    columns = [mdp.pair_array(each, name)[mdp.available] for name, each in (features or {}).items()]
    return np.array(columns).reshape(len(columns), mdp.available.sum()).T


def residual_covariance(mdp, state, action, weights=1.0):
    owner = np.nonzero(mdp.available)[0]
    own = action**2 / np.broadcast_to(weights, mdp.available.shape)[mdp.available]
    return state**2 * (owner[:, None] == owner) + np.diag(own)


def value_iteration(mdp, reward):
    """The soft-optimal log policy (minus infinity where unavailable) and value."""
    moves = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    value, live = np.zeros(mdp.n_states), ~mdp.is_terminal
    for _ in range(100_000):
        worth = np.where(mdp.available, reward + mdp.discount * moves @ value, -np.inf)
        new = np.zeros(mdp.n_states)
        new[live] = mdp.temperature * logsumexp(worth[live] / mdp.temperature, axis=1)
        if np.abs(new - value).max() < 1e-13:
            break
        value = new
    return (worth - new[:, None]) / mdp.temperature, new
