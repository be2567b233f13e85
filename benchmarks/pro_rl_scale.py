"""PRO-RL on a million rows over 10,000 states: gap, peak memory and time.

python benchmarks/pro_rl_scale.py
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import bayes_irl as birl

SIDE, ACTIONS, ROWS, DISCOUNT = 100, 5, 1_000_000, 0.95
STATES = SIDE**2
CASES = [
    ("grid", 0.1, None),
    ("grid", 0.01, None),
    ("grid", 0.1, 3.0),
    ("random", 0.1, None),
    ("random", 0.01, None),
    ("random", 0.1, 3.0),
]


def simulate(dynamics):
    """Uniform states and actions. The grid slips 1 time in 5; a random pair has 10 successors."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(STATES, size=ROWS), rng.integers(ACTIONS, size=ROWS)
    if dynamics == "grid":
        move = np.where(rng.random(ROWS) < 0.2, rng.integers(ACTIONS, size=ROWS), action)
        steps = np.array([[0, 0, 0, 1, -1], [0, 1, -1, 0, 0]])[:, move]
        next_state = np.ravel_multi_index(np.divmod(state, SIDE) + steps, (SIDE, SIDE), "clip")
    else:
        successors = rng.integers(STATES, size=(STATES, ACTIONS, 10))
        next_state = successors[state, action, rng.integers(10, size=ROWS)]
    reward = rng.random((STATES, ACTIONS))[state, action]
    log = {"state": state, "action": action, "reward": reward, "next_state": next_state}
    return pd.DataFrame(log), rng.integers(STATES, size=100_000)


def measure(case):
    dynamics, regularization, max_ratio = case
    log, first = simulate(dynamics)
    began = time.perf_counter()
    result = birl.pro_rl(log, first, DISCOUNT, regularization=regularization, max_ratio=max_ratio)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    return (
        f"| {dynamics} | {regularization:g} | {max_ratio or 'none'} | {result.gap:.0e} "
        f"| {megabytes:.0f} | {seconds:.1f} |"
    )


if __name__ == "__main__":
    print("| dynamics | regularization | cap | gap | peak MB | seconds |\n" + "| --- " * 6 + "|")
    # A process for each case, so that each has its own peak.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, CASES):
            print(line, flush=True)
