"""Time and peak memory of the default fit on continuous states, a process for each case.

uv run python benchmarks/continuous_scale.py [--beside CHECKOUT] [CASE ...]

A case is DIMENSIONS-STEPS, in 1, 2, or 4 or more dimensions. `--beside` names a checkout of another
version, which then takes turns with this one, and whose figures stand in brackets. The error and
the share of 90% bands that hold the truth are for the least-squares reward at logged states.
"""

import resource
import sys
import time

import numpy as np
from continuous_problems import (
    FEATURES,
    Twin,
    log_columns,
    logged_pairs,
    squared_error,
    steering,
    to_frame,
)
from processes import case_parser, in_a_process

from bayes_irl import ContinuousMDP, Demonstrations, fit

CASES = ("1-2000", "2-50000", "5-5000", "12-30000", "8-100000")


def measure(case):
    """Up to two dimensions there are three actions and three features, and else four and none."""
    dimension, steps = map(int, case.split("-"))
    problem, features = (steering(dimension), FEATURES) if dimension < 3 else (Twin(dimension), {})
    frame = to_frame(*problem.episodes(steps, np.random.default_rng(0)))
    start, spent = time.perf_counter(), time.process_time()
    demos = Demonstrations(frame, **log_columns(frame))
    posterior = fit(demos, ContinuousMDP(problem.n_actions, 0.9), features, progress=False)
    seconds, busy = time.perf_counter() - start, time.process_time() - spent
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    states, actions = logged_pairs(frame)
    # The features are complete, so with them the least squares gives the true reward.
    truth = problem.reward(states) if features else problem.truth()(states)
    table = posterior.summary("least_squares_reward", states=states)
    error = np.sqrt(squared_error(table["mean"].to_numpy(), truth, actions))
    held = np.mean((table["lower"] < truth.ravel()) & (truth.ravel() < table["upper"]))
    return seconds, busy, peak, error, held


if __name__ == "__main__":
    options = case_parser(CASES).parse_args()
    if options.alone:
        print(*measure(*options.cases))
        sys.exit()
    forms = {"fit, s": ".2f", "CPU s": ".2f", "peak GB": ".2f", "RMS error": ".3f", "held": ".0%"}
    headings = ["dimensions", "steps", *forms, "times faster"]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|", flush=True)
    for case in options.cases:
        runs = [
            in_a_process("--alone", case, checkout=each)
            for each in dict.fromkeys([None, options.beside])
        ]
        cells = [f"{int(size):,}" for size in case.split("-")]
        for form, (own, *others) in zip(forms.values(), zip(*runs, strict=True), strict=True):
            cells.append(f"{own:{form}}" + "".join(f" ({each:{form}})" for each in others))
        ratio = f"{runs[1][0] / runs[0][0]:.1f}" if options.beside else ""
        print("|", " | ".join([*cells, ratio]), "|", flush=True)
