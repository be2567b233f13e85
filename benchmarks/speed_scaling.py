"""Time and peak memory of the default fit with its reward summary, a process for each problem.

uv run python benchmarks/speed_scaling.py [CASE ...]
"""

import resource
import subprocess
import sys
import time

import numpy as np
from scenarios import scattered_moves

import bayes_irl as birl

CASES = ("grid-1024", "grid-10000", "random-10000", "grid-100000")


def problem(family, states):
    """Eight indicator features, a true residual, and episodes of 100 steps."""
    episodes = max(1000, states // 10)
    world = birl.datasets.gridworld(
        int(np.ceil(states**0.5)),
        terrains=9,
        episodes=episodes,
        steps=100,
        state_residual=0.3,
        action_residual=0.3,
    )
    if family == "grid":
        return world, world.demos, world.mdp
    mdp = birl.MDP(scattered_moves(states, 5, 5, np.random.default_rng(0)), 0.95)
    return world, mdp.simulate(mdp.solve(world.reward).policy, episodes, 100), mdp


def measure(case):
    family, states = case.split("-")
    world, demos, mdp = problem(family, int(states))
    times = []
    for _ in range(5 if mdp.n_states < 2000 else 1):
        start = time.perf_counter()
        posterior = birl.fit(demos, mdp, world.features, progress=False)
        fitted = time.perf_counter()
        posterior.summary("reward")
        times.append((fitted - start, time.perf_counter() - start))
    fit, whole = np.median(times, axis=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    table = posterior.summary("coefficients")
    worst = ((table["mean"] - world.coefficients) / table["sd"]).abs().max()
    print(
        f"| {family} | {mdp.n_states:,} | {demos.n_choices:,} | {fit:.2f} | {whole:.2f} "
        f"| {peak:.2f} | {worst:.1f} |"
    )


if __name__ == "__main__":
    if len(sys.argv) == 2:
        measure(sys.argv[1])
    else:
        print(
            "| dynamics | states | steps | fit, s | with summary, s | peak GB | worst error, sd |"
        )
        print("| --- " * 7 + "|", flush=True)
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, case], check=True)
