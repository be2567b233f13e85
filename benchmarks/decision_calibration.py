"""How often 90% bands on counterfactuals and on the gain hold the truth.

    python benchmarks/decision_calibration.py [--replications N] [SCENARIO ...]

Each replication draws a reward from the prior of the fit on a 4 by 4 grid, simulates a log, fits,
and asks two questions: what if the two left columns were icy, and can we do better? The truth is
worked out with dense solves. Monte Carlo errors are taken across replications.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpyro import distributions as dist
from tqdm import trange

import bayes_irl as birl

SIZE, STEPS, DRAWS = 4, 25, 99
DIRICHLET_WEIGHT = 3.0
GRID = birl.datasets.gridworld(SIZE, terrains=4, discount=0.9)
SHAPE = (SIZE**2, 5, SIZE**2)
SLIPPERY = GRID.mdp.transitions.toarray().reshape(SHAPE)
ICE = birl.datasets.gridworld(SIZE, slip=0.8).mdp.transitions.toarray().reshape(SHAPE)
IS_ICY = np.arange(SIZE**2) % SIZE < 2
START = np.full(SIZE**2, 1 / SIZE**2)


class Scenario(NamedTuple):
    episodes: int
    truth: str  # the dynamics: "grid", "dirichlet" (from the estimate's prior) or "inert"
    told: str  # what the fit gets: "truth", "support", "nothing" or "plug-in"
    replications: int


SCENARIOS = {
    "known-500": Scenario(20, "grid", "truth", 300),
    "known-20000": Scenario(800, "grid", "truth", 400),
    "estimated-1000": Scenario(40, "dirichlet", "support", 300),
    "plug-in-1000": Scenario(40, "dirichlet", "plug-in", 100),
    # No action changes where one goes, so every difference that the log shows is luck.
    "inert-1000": Scenario(40, "inert", "nothing", 100),
}


def true_dynamics(kind: str, rng: np.random.Generator) -> np.ndarray:
    if kind == "grid":
        return SLIPPERY
    support = SLIPPERY > 0
    weights = rng.gamma(DIRICHLET_WEIGHT * support / support.sum(axis=2, keepdims=True))
    weights += 1e-12 * support
    if kind == "inert":
        weights[:] = weights[:, :1]
    return weights / weights.sum(axis=2, keepdims=True)


def told_dynamics(told: str, truth: birl.MDP, demos: birl.Demonstrations) -> birl.MDP:
    if told == "truth":
        return truth
    if told == "nothing":
        return birl.MDP.estimate(demos, truth.discount, states=truth.states, actions=truth.actions)
    estimate = birl.MDP.estimate(demos, truth.discount, support=GRID.mdp, prior=DIRICHLET_WEIGHT)
    return estimate if told == "support" else estimate.replace(transitions=estimate.transitions)


def iced(mdp: birl.MDP) -> birl.MDP:
    moves = mdp.transitions.toarray().reshape(SHAPE)
    return mdp.replace(transitions=np.where(IS_ICY[:, None, None], ICE, moves))


def chain(mdp: birl.MDP, policy: np.ndarray) -> np.ndarray:
    return np.einsum("sa,sat->st", policy, mdp.transitions.toarray().reshape(SHAPE))


def earned(mdp: birl.MDP, reward: np.ndarray, policy: np.ndarray) -> float:
    system = np.eye(SIZE**2) - mdp.discount * chain(mdp, policy)
    return START @ np.linalg.solve(system, (policy * reward).sum(axis=1))


def replicate(scenario: Scenario, seed: int) -> list[dict]:
    rng = np.random.default_rng([seed, 1000])  # a stream that the fit does not use
    features = np.stack(list(GRID.features.values()), axis=1)
    state_scale, action_scale = np.abs(rng.normal(size=2))
    reward = features @ rng.normal(size=features.shape[1]) + state_scale * rng.normal(size=SIZE**2)
    reward = reward[:, None] + action_scale * rng.normal(size=SHAPE[:2])
    truth = GRID.mdp.replace(transitions=true_dynamics(scenario.truth, rng))
    behaviour = truth.solve(reward).policy
    demos = truth.simulate(behaviour, scenario.episodes, STEPS, rng)

    mdp = told_dynamics(scenario.told, truth, demos)
    posterior = birl.fit(
        demos, mdp, GRID.features, coefficient_prior=dist.Normal(), draws=DRAWS, seed=seed,
        progress=False,
    )  # fmt: skip
    what_if = posterior.counterfactual(iced(mdp), initial=START)
    better = posterior.improve_policy(initial=START)

    on_ice = iced(truth)
    policy, before = on_ice.solve(reward).policy, earned(truth, reward, behaviour)
    rates = START @ np.linalg.matrix_power(chain(on_ice, policy), 2**30)
    change = earned(on_ice, reward, policy) - before
    checks = {
        "reward": (posterior.summary("reward"), reward.ravel()),
        "counterfactual policy": (what_if.summary("policy"), policy.ravel()),
        "long-run action rates": (what_if.summary("action_rates"), rates @ policy),
        "change in value": (what_if.summary("value_change")[:1], change),
        "gain": (better.summary()[:1], earned(truth, reward, better.policy) - before),
    }
    return [
        {
            "quantity": name,
            "covered": ((band["lower"] <= true) & (true <= band["upper"])).mean(),
            "width": (band["upper"] - band["lower"]).mean(),
            "floor": band["sd_floor"].sum() / band["sd"].sum(),
            "error": (band["mean"] - true).mean(),
            "truth": np.mean(true),
        }
        for name, (band, true) in checks.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS)
    parser.add_argument("--replications", type=int, help="in place of each scenario's own")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", birl.FitWarning)
    print("| scenario | quantity | coverage, % | width | floor share | truth | mean less truth |")
    print("| --- " * 7 + "|")
    for name in arguments.scenarios or SCENARIOS:
        count = arguments.replications or SCENARIOS[name].replications
        seeds = trange(count, desc=name, leave=False, disable=None)
        rows = pd.DataFrame([row for seed in seeds for row in replicate(SCENARIOS[name], seed)])
        for quantity, group in rows.groupby("quantity", sort=False):
            mean, error = group.mean(numeric_only=True), group.sem(numeric_only=True)
            level = f"{mean['truth']:.2f} | {mean['error']:+.3f} ± {error['error']:.3f}"
            print(
                f"| {name} | {quantity} | {100 * mean['covered']:.1f} ± "
                f"{100 * error['covered']:.1f} | {mean['width']:.3g} | {mean['floor']:.0%} | "
                f"{level if quantity in ('gain', 'change in value') else ' | '} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
