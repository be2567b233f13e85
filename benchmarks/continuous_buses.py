"""Rust's bus group 4 with the mileage left unbinned, beside his Table IX.

Usage: python benchmarks/continuous_buses.py [closed_form | nuts]
"""

import sys

import numpy as np

import bayes_irl as birl

FEATURES = {
    "replacement_cost": lambda miles: np.tile([0, -1], (len(miles), 1)),
    "running_cost": lambda miles: miles / 5000 * [-0.001, 0],
}


def fit_buses(**options):
    panel = birl.datasets.bus_engines().panel.query("month > 0")
    demos = birl.Demonstrations(panel, state="mileage", episode="bus", step="month")
    return birl.fit(demos, birl.ContinuousMDP(["keep", "replace"], 0.9999), FEATURES, **options)


if __name__ == "__main__":
    method = sys.argv[1] if len(sys.argv) > 1 else "closed_form"
    print("| residual | replacement cost | running cost |\n| --- | --- | --- |")
    for name, residual in (("learnt (default)", birl.Residual()), ("none", None)):
        table = fit_buses(residual=residual, method=method).summary()
        cells = [
            f"{row.mean:.2f} ({row.lower:.2f} to {row.upper:.2f})" for row in table.itertuples()
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    print("| Table IX | 10.075 | 2.293 |")
