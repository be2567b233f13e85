"""Coverage of the coefficients over random linear Gaussian problems, with learnt dynamics.

Usage: OMP_NUM_THREADS=1 python benchmarks/continuous_linear.py [problems [first seed]]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from continuous_linear_problems import random_problem
from continuous_problems import log_columns, to_frame

import bayes_irl as birl

# Three dimensions come up half as often, since each such fit trains networks.
DIMENSIONS, STEPS = (1, 2, 1, 2, 3), (1_500, 6_000, 24_000)


def one_problem(seed):
    """A row for each coefficient. Dimensions and lengths of log take turns."""
    rng, dimension, steps = np.random.default_rng(seed), DIMENSIONS[seed % 5], STEPS[seed % 3]
    problem = random_problem(dimension, rng)
    frame = to_frame(*problem.episodes(steps, rng))
    demos = birl.Demonstrations(frame, **log_columns(frame))
    mdp = birl.ContinuousMDP(len(problem.pushes), problem.discount)
    try:
        with warnings.catch_warnings(action="ignore", category=birl.FitWarning):
            posterior = birl.fit(demos, mdp, problem.features, progress=False)
    except birl.InputError as error:  # a short log may hardly show some action
        print(f"Problem {seed} is refused: {error}")
        return None
    named = any("cannot identify" in message for message in posterior.trouble)
    return posterior.summary().assign(
        truth=problem.coefficients, seed=seed, dimension=dimension, steps=steps, named=named
    )


def figures(rows):
    widths = rows["upper"] - rows["lower"]
    held = rows["truth"].between(rows["lower"], rows["upper"])
    signed = (rows["lower"] * rows["truth"] > 0) & (rows["upper"] * rows["truth"] > 0)
    return {
        "problems": rows["seed"].nunique(),
        "coefficients": len(rows),
        "held": f"{held.mean():.1%}",
        "worst, in sds": f"{((rows['mean'] - rows['truth']).abs() / rows['sd']).max():.1f}",
        "median error": f"{(rows['mean'] - rows['truth']).abs().median():.3f}",
        "median width": f"{widths.median():.2f}",
        "90th percentile": f"{widths.quantile(0.9):.2f}",
        "sign settled": f"{signed.mean():.0%}",
    }


def print_table(rows):
    groups = {f"{key}-D": group for key, group in rows.groupby("dimension")}
    groups |= {f"{key:,} steps": group for key, group in rows.groupby("steps")}
    groups |= {"identified": rows[~rows["named"]], "all": rows}
    names = figures(rows)
    print("| |", " | ".join(names), "|\n" + "| --- " * (len(names) + 1) + "|")
    for label, group in groups.items():
        print(f"| {label} |", " | ".join(map(str, figures(group).values())), "|")


if __name__ == "__main__":
    count, first = map(int, sys.argv[1:] + ["101", "70000"][len(sys.argv) - 1 :])
    print_table(pd.concat(map(one_problem, range(first, first + count))))
