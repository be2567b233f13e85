"""How far apart four seeds put the posterior's means, on one log of each problem.

Usage: OMP_NUM_THREADS=1 python benchmarks/continuous_seeds.py

Cells are the largest range over the actions at the default states, in posterior sds.
"""

import numpy as np
from continuous_problems import FEATURES, Twin, log_columns, random_residual, steering, to_frame

import bayes_irl as birl

# Dimensions, steps, and whether the fit has the simulator.
CASES = [(1, 2000, False), (2, 2000, False), (2, 2000, True), (2, 20_000, False), (5, 5000, False)]
QUANTITIES = ("policy", "least_squares_reward", "reward")


def ranges(dimension, steps, simulated):
    rng = np.random.default_rng([dimension, steps, 2])
    if dimension < 3:
        problem, features = steering(dimension, random_residual(dimension, rng)), FEATURES
    else:
        problem, features = Twin(dimension), {}
    frame = to_frame(*problem.episodes(steps, rng))
    demos = birl.Demonstrations(frame, **log_columns(frame))
    mdp = birl.ContinuousMDP(problem.n_actions, 0.9, simulator=problem.step if simulated else None)
    fits = [birl.fit(demos, mdp, features, seed=seed, progress=False) for seed in range(4)]
    for name in QUANTITIES:
        means, sds = np.array([fit.summary(name)[["mean", "sd"]] for fit in fits]).T
        yield np.max(np.ptp(means, axis=1) / sds.mean(axis=1))


if __name__ == "__main__":
    print("| d | steps | dynamics | policy | least-squares reward | reward |")
    print("| --- " * 6 + "|")
    for dimension, steps, simulated in CASES:
        cells = " | ".join(f"{each:.2f}" for each in ranges(dimension, steps, simulated))
        source = "simulator" if simulated else "learnt"
        print(f"| {dimension} | {steps:,} | {source} | {cells} |", flush=True)
