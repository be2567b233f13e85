"""The closed form beside NUTS, on the bus data and on a grid with a residual.

uv run python benchmarks/engines_agree.py
"""

import numpy as np
import pandas as pd
from numpyro import distributions

import bayes_irl as birl


def compare(title, world, **options):
    tables = {}
    for method in ("closed_form", "nuts"):
        posterior = birl.fit(world.demos, world.mdp, world.features, method=method, **options)
        tables[method] = posterior.summary("coefficients")
        if options.get("residual", True):
            tables[method] = pd.concat([tables[method], posterior.summary("residual_scale")])
    closed, nuts = tables.values()
    for name in closed.index:
        ours, exact = closed.loc[name], nuts.loc[name]
        print(
            f"| {title} | {name} | {ours['mean']:.3f} ({ours['sd']:.3f}) "
            f"| {exact['mean']:.3f} ({exact['sd']:.3f}) "
            f"| {exact['sd'] / np.sqrt(exact['ess_bulk']):.3f} | {exact['r_hat']:.3f} |",
            flush=True,
        )
        title = ""


if __name__ == "__main__":
    print(
        "| problem | | closed form | NUTS | its Monte Carlo error | R-hat |\n" + "| --- " * 6 + "|"
    )
    bus = birl.datasets.bus_engines()
    compare("bus, no residual", bus, residual=None, coefficient_prior=distributions.Normal(0, 1e3))
    compare("bus, default", bus)
    residual = {"state_residual": 0.3, "action_residual": 0.5}
    compare("grid, default", birl.datasets.gridworld(10, episodes=40, steps=25, **residual))
