"""Time and peak memory of the default fit with its reward summary, a process for each problem.

uv run python benchmarks/speed_scaling.py [--beside CHECKOUT] [CASE ...]

`--beside` names a checkout of another version, which then takes turns with this one.
"""

import resource
import sys
import time

import numpy as np
from processes import case_parser, in_a_process
from scenarios import scattered_moves

import bayes_irl as birl

CASES = (
    "grid-1024",
    "grid-10000",
    "random-10000",
    "grid-22500",
    "grid-100000",
    "grid-100489",
    "grid-1000000",
)
# Version 0.2.0 needs 43 kB a state.
MOST_STATES_BESIDE = 200_000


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
    return mdp.n_states, demos.n_choices, fit, whole, peak, worst


if __name__ == "__main__":
    options = case_parser(CASES).parse_args()
    if options.alone:
        print(*measure(*options.cases))
        sys.exit()
    headings = ["dynamics", "states", "steps", "fit, s", "with summary, s", "peak GB"]
    headings += ["worst error, sd", "times faster"]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|", flush=True)
    for case in options.cases:
        states, steps, fit, whole, peak, worst = in_a_process("--alone", case)
        ratio = ""
        if options.beside and states <= MOST_STATES_BESIDE:
            ratio = f"{in_a_process('--alone', case, checkout=options.beside)[3] / whole:.1f}"
        sizes = f"{case.partition('-')[0]} | {states:,.0f} | {steps:,.0f}"
        print(
            f"| {sizes} | {fit:.2f} | {whole:.2f} | {peak:.2f} | {worst:.1f} | {ratio} |",
            flush=True,
        )
