"""The model checks on choice tables, comparisons and thin logs: false alarms and power.

python benchmarks/check_rates_thin.py [--runs 100]
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_irl as birl

QUICK = {"draws": 200, "progress": False}


def trips(seed, count=800, car=0.0, dearer=0.0, curve=0.0, quality=0.0, constants=False):
    """Three modes. The fit leaves out the `car`'s appeal, a `curve` in fare, and `quality`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"occasion": np.arange(count).repeat(3)})
    table["alternative"] = ["bus", "car", "rail"] * count
    is_car = table["alternative"] == "car"
    comfort, table["wait"], fare = rng.normal(size=(3, len(table)))
    table["fare"] = fare + dearer * is_car + (quality > 0) * comfort
    appeal = -0.6 * table["fare"] - 0.4 * table["wait"] + rng.gumbel(size=len(table))
    appeal += car * is_car + curve * table["fare"] ** 2 + quality * comfort
    table["chosen"] = appeal == appeal.groupby(table["occasion"]).transform("max")
    features = ["fare", "wait"] + ["alternative"] * constants
    return birl.fit_choices(table, features=features, **QUICK)


def games(seed, players, count, by_age=False, talent=0.0, circle=0.0):
    """Strength is age plus `talent`. With `circle`, three styles beat each other in a ring."""
    rng = np.random.default_rng(seed)
    age, gift = rng.normal(size=(2, players))
    strength, one = 0.7 * age + talent * gift, rng.integers(players, size=count)
    two = (one + rng.integers(1, players, count)) % players
    odds = strength[one] - strength[two] + circle * ((one - two + 1) % 3 - 1)
    won = rng.random(count) < expit(odds)
    table = pd.DataFrame({"winner": np.where(won, one, two), "loser": np.where(won, two, one)})
    features = pd.DataFrame({"age": age}) if by_age else None
    return birl.fit_comparisons(table, features=features, **QUICK)


def walks(seed, without=None):
    world = birl.datasets.gridworld(size=12, episodes=20, steps=10, seed=seed)
    features = {name: each for name, each in world.features.items() if name != without}
    return birl.fit(world.demos, world.mdp, features, **QUICK)


LOGS = {
    "800 trips, true model": trips,
    "100 trips, true model": partial(trips, count=100),
    "800 trips, true model with constants": partial(trips, car=1, constants=True),
    "800 trips, the car's appeal (0.5) left out": partial(trips, car=0.5),
    "800 trips, a dear car's appeal (4) left out": partial(trips, car=4, dearer=2),
    "800 trips, fare² (0.15) left out": partial(trips, curve=0.15),
    "800 trips, comfort that goes with fare left out": partial(trips, quality=2),
    "900 games of 60 players, a strength each": partial(games, players=60, count=900),
    "900 games of 10 players, a strength each": partial(games, players=10, count=900),
    "the same, with styles that beat each other (0.7)": partial(
        games, players=10, count=900, circle=0.7
    ),
    "900 games of 60 players, by age": partial(games, players=60, count=900, by_age=True),
    "the same, talent (0.5) left out": partial(
        games, players=60, count=900, by_age=True, talent=0.5
    ),
    "200 steps over 144 states, true model": walks,
    "the same, orchard (0.9) left out": partial(walks, without="orchard"),
}
CHECKS = ["features", "frequencies", "shares", "calibration", "repeats"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore", birl.FitWarning)
    print(f"| log ({runs} runs) | {' | '.join(CHECKS)} |\n" + "| --- " * (len(CHECKS) + 1) + "|")
    for name, fit in LOGS.items():
        results = pd.DataFrame(fit(seed).check()["result"] for seed in range(runs))
        results = results.reindex(columns=CHECKS)
        flagged, passed = (results == "flagged").sum(), (results == "passed").sum()
        cells = [f"{a} / {b}" if a + b else "–" for a, b in zip(flagged, passed, strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
