"""Many states with few choices each, where a small bias in each state outgrows the bands."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats
from scipy.special import expit

import bayes_irl as birl
from bayes_irl.engines.closed_form.people import outcome
from bayes_irl.engines.closed_form.people.screen import Screen

TRUTH = np.array([0.5, -0.3, 0.2])


def ring(states, scale, seed, discount=0.9):
    """Two actions lead a few states either way. Returns the problem and the residual."""
    rng = np.random.default_rng(seed)
    ahead = np.arange(states)[:, None, None] + np.array([[-3, -2, -1], [1, 2, 3]])
    chances = rng.dirichlet([2, 2, 2], 2 * states)
    moves = sparse.csr_array(
        (chances.ravel(), ahead.ravel() % states, 3 * np.arange(2 * states + 1))
    )
    features = dict(zip("xyz", rng.normal(size=(3, states, 2)), strict=True))
    residual = scale * (rng.normal(size=(states, 1)) + rng.normal(size=(states, 2)))
    return birl.MDP(moves, discount), features, residual


def screened(monkeypatch, seed, spread):
    """The screen's z scores, for people whose first coefficient is off by ± `spread`."""
    mdp, features, residual = ring(10_000, 0.6, seed)
    frames = []
    for group, sign in enumerate((1, -1)):
        reward = np.tensordot(TRUTH + np.array([sign * spread, 0, 0]), list(features.values()), 1)
        policy = mdp.solve(reward + residual).policy
        frame = mdp.simulate(policy, 1000, 50, 2 * seed + group + 100).to_frame()
        frames.append(frame.assign(episode=frame["episode"] + 1000 * group))
    found = []

    class Watched(Screen):
        @property
        def matters(self):
            found.append(np.divide(*self._estimate))
            return False

    monkeypatch.setattr(outcome, "Screen", Watched)
    birl.fit(birl.Demonstrations(pd.concat(frames), episode="episode"), mdp, features, lapse=None)
    return found[0]


def test_the_action_scale_matches_exact_integration():
    """Without a future, each state's log odds are integrated on their own."""
    mdp, features, residual = ring(10_000, 0.5, 0, discount=0)
    demos = mdp.simulate(mdp.solve(TRUTH[0] * features["x"] + residual).policy, 60_000, 1, 1)
    keywords = {"residual": birl.Residual(state=0.0), "people": None, "lapse": None}
    found = birl.fit(demos, mdp, {"x": features["x"]}, **keywords).summary("residual_scale")

    counts, gaps = demos.counts(mdp), np.diff(features["x"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)

    def cost(at):
        chance = expit(at[0] * gaps + np.sqrt(2) * at[1] * nodes)
        likelihood = chance ** counts[:, 1:] * (1 - chance) ** counts[:, :1]
        return -np.log(likelihood @ weights).sum()

    exact = optimize.minimize(cost, [0.5, 0.5], tol=0.1).x[1]
    assert found.loc["action", "mean"] == pytest.approx(exact, abs=found.loc["action", "sd"] / 2)


def test_the_screen_finds_no_spread_among_alike_people(monkeypatch):
    assert np.abs(screened(monkeypatch, 0, 0.0)).max() < 3


@pytest.mark.slow
def test_the_screen_is_standard_normal_and_sees_a_small_spread(monkeypatch):
    alike = np.array([screened(monkeypatch, seed, 0.0) for seed in range(1, 13)])
    assert abs(alike.mean()) < 0.5 and 0.7 < alike.std() < 1.3
    assert np.mean([screened(monkeypatch, seed, 0.15)[0] for seed in range(3)]) > 4


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "episodes", "slip"), [(0.3, 1000, 0.0), (0.8, 500, 0.2)])
def test_the_scales_bands_hold_the_truth(scale, episodes, slip):
    errors = []
    for seed in range(8):
        world = birl.datasets.gridworld(
            100,
            episodes=episodes,
            steps=100,
            slip=slip,
            state_residual=scale,
            action_residual=scale,
            seed=seed,
        )
        posterior = birl.fit(world.demos, world.mdp, world.features, people=None, lapse=None)
        table = posterior.summary("residual_scale").loc[["state", "action"]]
        errors.append((table["mean"] - scale) / table["sd"])
    assert np.abs(np.mean(errors, axis=0)).max() < 1
    assert np.sum(np.square(errors)) < stats.chi2.ppf(0.995, np.size(errors))
