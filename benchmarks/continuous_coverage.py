"""How often 90% bands hold the fine-grid truth, over repeated logs, under default settings.

Usage: OMP_NUM_THREADS=1 python benchmarks/continuous_coverage.py [multiple of the number of logs]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
from continuous_problems import (
    FEATURES,
    Problem,
    log_columns,
    logged_pairs,
    random_residual,
    steering,
    to_frame,
)

import bayes_irl as birl

LOGS = {(1, 2_000): 150, (2, 2_000): 100, (1, 50_000): 80, (2, 50_000): 50}
COLUMNS = ["policy", "least-squares reward", "its coefficients", "coefficients"]


def held(table, truth):
    return np.mean((table["lower"] < truth.ravel()) & (truth.ravel() < table["upper"]))


def solved(problem, features):
    return problem, *problem.least_squares(features.values())


@cache
def without_residual(dimension, case):
    return solved(steering(dimension), FEATURES if case == "complete" else {})


def one_log(dimension, steps, case, index, kind=Problem):
    rng = np.random.default_rng([dimension, steps, len(case), index])
    features = {} if case == "none" else FEATURES
    problem, reward, coefficients = (
        solved(steering(dimension, random_residual(dimension, rng), kind), features)
        if case == "incomplete"
        else without_residual(dimension, case)
    )
    frame = to_frame(*problem.episodes(steps, rng))
    demos = birl.Demonstrations(frame, **log_columns(frame))
    posterior = birl.fit(demos, birl.ContinuousMDP(3, problem.discount), features, progress=False)
    states = logged_pairs(frame, 300)[0]
    truths = {
        "policy": np.exp(problem.spline(problem.log_policy)(states)),
        "least_squares_reward": problem.spline(reward)(states),
    }
    if features:
        truths["least_squares_coefficients"] = coefficients
        truths["coefficients"] = problem.best_coefficients(features.values())
    return [held(posterior.summary(name, states=states), true) for name, true in truths.items()]


def repeat(study, arguments, logs):
    """The shares (logs, quantities) that `study(*arguments, index)` gives."""
    with ProcessPoolExecutor(2) as pool:
        return np.array(list(pool.map(partial(study, *arguments), range(max(round(logs), 2)))))


def print_header(*labels):
    print("|", " | ".join([*labels, "logs", *COLUMNS]), "|")
    print("| --- " * (len(labels) + 1 + len(COLUMNS)) + "|")


def print_row(labels, shares):
    errors = shares.std(axis=0, ddof=1) / np.sqrt(len(shares))
    cells = [f"{100 * m:.0f} ± {100 * e:.0f}" for m, e in zip(shares.mean(0), errors, strict=True)]
    blanks = [""] * (len(COLUMNS) - len(cells))
    print("|", " | ".join([*labels, str(len(shares)), *cells, *blanks]), "|", flush=True)


if __name__ == "__main__":
    multiple = float(sys.argv[1]) if len(sys.argv) > 1 else 1
    print_header("d", "steps", "features")
    for (dimension, steps), logs in LOGS.items():
        for case in ("none", "complete", "incomplete"):
            shares = repeat(one_log, (dimension, steps, case), multiple * logs)
            print_row([str(dimension), f"{steps:,}", case], shares)
