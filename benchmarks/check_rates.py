"""How often the model checks raise a flag on simulated gridworlds, rightly and wrongly.

python benchmarks/check_rates.py [--runs 20]
"""

import argparse

import numpy as np
import pandas as pd

import bayes_irl as birl


def run(seed):
    world = birl.datasets.gridworld(size=8, seed=seed)
    noise = np.random.default_rng([seed, 1]).normal(size=world.mdp.n_states)
    sets = {"true": world.features, "true and one of noise": world.features | {"noise": noise}}
    for name in ("orchard", "sand"):
        kept = {other: each for other, each in world.features.items() if other != name}
        sets[f"without {name} ({world.coefficients[name]:g})"] = kept
    rows = {}
    for name, features in sets.items():
        posterior = birl.fit(world.demos, world.mdp, features, progress=False)
        flags = ~posterior.check()["passed"]
        rows[name] = flags.to_dict() | {"highest evidence": posterior.log_evidence()}
    table = pd.DataFrame(rows).T
    table["highest evidence"] = table["highest evidence"] == table["highest evidence"].max()
    return table.astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    table = sum(map(run, range(runs)))
    print(f"| feature set ({runs} runs) | {' | '.join(table.columns)} |")
    print("| --- " * (table.shape[1] + 1) + "|")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(map(str, row))} |")


if __name__ == "__main__":
    main()
