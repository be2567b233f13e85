"""The closed form's bands beside NUTS's, on the bus data at discount 0.9999.

uv run python benchmarks/bus_bands.py FOLDER

NUTS takes some minutes for each set of groups, so its fits are kept in FOLDER and used again. Each
figure is the largest gap between the two engines' ends, as a share of the width of NUTS's band.
"""

import sys
from pathlib import Path

import bayes_irl as birl

GROUPS = {"4": [4], "3": [3], "1 to 4": [1, 2, 3, 4]}
CHANGES = (-3, 2)
OUTCOMES = ("action_rates", "state_rates", "value", "value_change")


def gap(ours, exact):
    width = exact["upper"] - exact["lower"]
    ends = (ours[["lower", "upper"]] - exact[["lower", "upper"]]).abs().max(axis=1)
    return (ends / width)[width > 0].max()


def gaps(ours, exact):
    found = {
        name: gap(ours.summary(name), exact.summary(name)) for name in ("coefficients", "policy")
    }
    for change in CHANGES:
        changed = [
            each.counterfactual(coefficient_change={"replacement_cost": change})
            for each in (ours, exact)
        ]
        for name in OUTCOMES:
            found[name] = max(found.get(name, 0), gap(*(each.summary(name) for each in changed)))
    return found


if __name__ == "__main__":
    for title, groups in GROUPS.items():
        bus, kept = birl.datasets.bus_engines(groups), Path(sys.argv[1]) / f"groups {title}.nc"
        if not kept.exists():
            birl.fit(bus.demos, bus.mdp, bus.features, method="nuts", chains=2, draws=3000).save(
                kept
            )
        found = gaps(birl.fit(bus.demos, bus.mdp, bus.features), birl.load(kept))
        print(title, {name: round(float(value), 2) for name, value in found.items()}, flush=True)
