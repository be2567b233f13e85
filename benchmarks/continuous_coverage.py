"""How often 90% bands hold the fine-grid truth, over repeated logs, under default settings.

Usage: python benchmarks/continuous_coverage.py [multiple of the number of logs]
"""

import sys

import numpy as np
from continuous_problems import (
    FEATURES,
    log_columns,
    logged_pairs,
    random_residual,
    steering,
    to_frame,
)

import bayes_irl as birl

LOGS = {(1, 2_000): 60, (2, 2_000): 40, (1, 50_000): 30, (2, 50_000): 12}


def held(table, truth):
    return np.mean((table["lower"] < truth.ravel()) & (truth.ravel() < table["upper"]))


def truths(problem, features):
    reward, coefficients = problem.least_squares(features.values())
    return problem.spline(reward), coefficients, problem.best_coefficients(features.values())


def one_log(problem, features, truth, steps, rng):
    frame = to_frame(*problem.episodes(steps, rng))
    demos = birl.Demonstrations(frame, **log_columns(frame))
    posterior = birl.fit(demos, birl.ContinuousMDP(3, problem.discount), features, progress=False)
    states = logged_pairs(frame, 300)[0]
    shares = [held(posterior.summary("least_squares_reward", states=states), truth[0](states))]
    if features:
        shares.append(held(posterior.summary("least_squares_coefficients"), truth[1]))
        shares.append(held(posterior.summary("coefficients"), truth[2]))
    return shares


def study(dimension, steps, case, logs):
    rng = np.random.default_rng([dimension, steps, len(case)])
    features, shares = {} if case == "none" else FEATURES, []
    for index in range(logs):
        if index == 0 or case == "incomplete":
            residual = [random_residual(dimension, rng)] * (case == "incomplete")
            problem = steering(dimension, *residual)
            truth = truths(problem, features)
        shares.append(one_log(problem, features, truth, steps, rng))
    return np.array(shares)


def cells(shares):
    errors = shares.std(axis=0, ddof=1) / np.sqrt(len(shares))
    texts = [
        f"{100 * m:.0f} ± {100 * e:.0f}" for m, e in zip(shares.mean(axis=0), errors, strict=True)
    ]
    return " | ".join((texts + ["", ""])[:3])


if __name__ == "__main__":
    multiple = float(sys.argv[1]) if len(sys.argv) > 1 else 1
    print(
        "| d | steps | features | logs | least-squares reward | its coefficients | coefficients |"
    )
    print("| --- " * 7 + "|")
    for (dimension, steps), count in LOGS.items():
        for case in ("none", "complete", "incomplete"):
            logs = max(round(multiple * count), 2)
            shares = study(dimension, steps, case, logs)
            print(f"| {dimension} | {steps:,} | {case} | {logs} | {cells(shares)} |", flush=True)
