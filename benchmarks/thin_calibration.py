"""Bands on the residual's scales, and the screen for people, on large logs with few steps a state.

uv run python benchmarks/thin_calibration.py --logs 10 1 2   # two of the worlds
"""

import argparse
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import sparse

import bayes_irl as birl
from bayes_irl.engines.closed_form.people.screen import Screen

COEFFICIENTS = np.array([0.5, -0.3, 0.2])
STEPS = 100


def linked(ahead, discount, scale, rng):
    """Each pair leads to one of the states `ahead` (S, A, 3). The MDP, features and reward."""
    states, actions, _ = ahead.shape
    chances = rng.dirichlet([2, 2, 2], states * actions).ravel()
    moves = sparse.csr_array((chances, (np.arange(ahead.size) // 3, ahead.ravel())))
    features = rng.normal(size=(3, states, actions))
    residual = scale * (rng.normal(size=(states, 1)) + rng.normal(size=(states, actions)))
    reward = np.tensordot(COEFFICIENTS, features, 1) + residual
    return birl.MDP(moves, discount), dict(zip("xyz", features, strict=True)), reward


def ring(states, scale, rng, discount=0.9):
    """Two actions lead a few states either way."""
    ahead = np.arange(states)[:, None, None] + np.array([[-3, -2, -1], [1, 2, 3]])
    return linked(ahead % states, discount, scale, rng)


class World(NamedTuple):
    kind: str
    states: int
    scale: float
    steps: int  # for each state

    def simulate(self, seed):
        """The arguments of a fit, and the true reward."""
        kind, states, scale, steps = self
        episodes, rng = states * steps // STEPS, np.random.default_rng(seed)
        if kind.startswith("grid"):
            world = birl.datasets.gridworld(
                round(states**0.5),
                terrains=9,
                episodes=episodes,
                steps=STEPS,
                slip=0.2 if kind == "grid" else 0.0,
                state_residual=scale,
                action_residual=scale,
                seed=seed,
            )
            return (world.demos, world.mdp, world.features), world.reward
        if kind == "ring":
            mdp, features, reward = ring(states, scale, rng)
        else:
            mdp, features, reward = linked(
                rng.integers(states, size=(states, 4, 3)), 0.9, scale, rng
            )
        demos = mdp.simulate(mdp.solve(reward).policy, episodes, STEPS, rng)
        return (demos, mdp, features), reward


WORLDS = [
    World("grid", 22_500, 0.3, 10),
    World("grid", 22_500, 0.1, 10),
    World("grid", 22_500, 0.8, 10),
    World("grid", 22_500, 0.3, 3),
    World("grid", 22_500, 0.3, 30),
    World("grid, no slips", 10_000, 0.8, 10),
    World("ring", 22_500, 0.5, 10),
    World("random", 10_000, 0.5, 10),
    World("grid", 100_489, 0.3, 10),
    World("grid", 4_900, 2.0, 10),
]


def screened(*arguments, **keywords):
    """A fit that leaves people out, and the z scores of the screen that would bring them in."""
    scores = []

    def matters(screen):
        scores.extend(np.divide(*screen._estimate))
        return False

    with patch.object(Screen, "matters", property(matters)):
        return birl.fit(*arguments, progress=False, **keywords), np.array(scores)


def row(world, logs):
    scales, rewards, screens = [], [], []
    for seed in range(100, 100 + logs):
        arguments, reward = world.simulate(seed)
        posterior, scores = screened(*arguments)
        scales.append(posterior.summary("residual_scale").loc[["state", "action"]])
        bands = posterior.summary("reward")
        rewards.append(
            np.mean((bands["lower"] < reward.ravel()) & (reward.ravel() < bands["upper"]))
        )
        screens.append(scores)
    mean, sd, lower, upper = (
        np.array([each[name] for each in scales]) / world.scale - (name != "sd")
        for name in ("mean", "sd", "lower", "upper")
    )
    cells = [
        f"{world.kind}, {world.states:,}, {world.scale}, {world.steps}",
        ", ".join(f"{each:+.1%}" for each in mean.mean(axis=0)),
        ", ".join(f"{each:.1%}" for each in sd.mean(axis=0)),
        f"{np.sum((lower < 0) & (upper > 0))} of {mean.size}",
        f"{np.abs(mean / sd).max():.1f}",
        f"{100 * np.mean(rewards):.0f}",
        f"{np.mean(screens):+.1f} ({np.std(screens):.1f})",
    ]
    return " | ".join(cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", default=range(1, len(WORLDS) + 1))
    parser.add_argument("--logs", type=int, default=10)
    options = parser.parse_args()
    for number in options.numbers:
        print(f"| {number} | {row(WORLDS[number - 1], options.logs)} |", flush=True)
