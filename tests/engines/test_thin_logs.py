"""Many states with few choices each, where a small bias in each state outgrows the bands."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import bayes_irl as birl
from benchmarks.thin_calibration import World, ring, screened


def screen_scores(seed, spread):
    """For people whose first coefficient is off by ± `spread`."""
    rng, frames = np.random.default_rng(seed), []
    mdp, features, reward = ring(10_000, 0.6, rng)
    for group, sign in enumerate((1, -1)):
        policy = mdp.solve(reward + sign * spread * features["x"]).policy
        frame = mdp.simulate(policy, 1000, 50, rng).to_frame()
        frames.append(frame.assign(episode=frame["episode"] + 1000 * group))
    demos = birl.Demonstrations(pd.concat(frames), episode="episode")
    return screened(demos, mdp, features, lapse=None, residual=birl.Residual(smooth=0))[1]


def test_the_action_scale_matches_exact_integration():
    """Without a future, each state's log odds are integrated on their own."""
    mdp, features, reward = ring(10_000, 0.5, np.random.default_rng(0), discount=0)
    demos = mdp.simulate(mdp.solve(reward).policy, 60_000, 1, 1)
    keywords = {"residual": birl.Residual(state=0.0), "people": None, "lapse": None}
    found = birl.fit(demos, mdp, {"x": features["x"]}, **keywords).summary("residual_scale")

    counts, gaps = demos.counts(mdp), np.diff(features["x"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)

    def cost(at):
        chance = expit(at[0] * gaps + np.sqrt(2) * at[1] * nodes)
        likelihood = chance ** counts[:, 1:] * (1 - chance) ** counts[:, :1]
        return -np.log(likelihood @ weights).sum()

    exact = optimize.minimize(cost, [0.5, 0.5], tol=0.1).x[1]
    assert found.loc["action", "mean"] == pytest.approx(exact, abs=found.loc["action", "sd"])


def test_the_screen_finds_no_spread_among_alike_people():
    assert np.abs(screen_scores(0, 0.0)).max() < 3


@pytest.mark.slow
def test_the_screen_is_standard_normal_and_sees_a_small_spread():
    alike = np.array([screen_scores(seed, 0.0) for seed in range(1, 13)])
    assert abs(alike.mean()) < 0.5 and 0.7 < alike.std() < 1.3
    assert np.mean([screen_scores(seed, 0.15)[0] for seed in range(3)]) > 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "world", [World("grid, no slips", 10_000, 0.3, 10), World("grid", 10_000, 0.8, 5)]
)
def test_the_scales_bands_hold_the_truth(world):
    errors = []
    for seed in range(8):
        posterior = birl.fit(*world.simulate(seed)[0], people=None, lapse=None)
        table = posterior.summary("residual_scale").loc[["state", "action"]]
        errors.append((table["mean"] - world.scale) / table["sd"])
    assert np.abs(np.mean(errors, axis=0)).max() < 1
    assert np.sum(np.square(errors)) < stats.chi2.ppf(0.995, np.size(errors))
