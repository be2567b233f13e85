"""Time and peak memory of the default fit in eight dimensions, each size in a fresh process.

Usage: python benchmarks/continuous_scale.py [steps ...]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from continuous_problems import Twin, log_columns, logged_pairs, squared_error, to_frame

import bayes_irl as birl


def measure(steps):
    problem = Twin(8)
    frame = to_frame(*problem.episodes(steps, np.random.default_rng(0)))
    start = time.perf_counter()
    demos = birl.Demonstrations(frame, **log_columns(frame))
    posterior = birl.fit(demos, birl.ContinuousMDP(4, 0.9), progress=False)
    seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    states, actions = logged_pairs(frame)
    table, truth = posterior.summary("least_squares_reward", states=states), problem.truth()(states)
    error = np.sqrt(squared_error(table["mean"].to_numpy(), truth, actions))
    held = np.mean((table["lower"] < truth.ravel()) & (truth.ravel() < table["upper"]))
    return f"| {steps:,} | {seconds:.0f} | {gigabytes:.1f} | {error:.3f} | {held:.0%} |"


if __name__ == "__main__":
    print("| steps | seconds | peak GB | root mean square error | held by 90% bands |")
    print("| --- " * 5 + "|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for row in pool.map(measure, [int(n) for n in sys.argv[1:]] or [100_000, 1_000_000]):
            print(row, flush=True)
