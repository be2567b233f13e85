"""How often the default fit's bands hold a simulated truth, beside two simpler posteriors.

uv run python benchmarks/calibration.py [NUMBER ...]

Numbers pick scenarios. Each cell is the coverage in percent, its Monte Carlo error across
replications, and in brackets the band's mean width.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from scenarios import Scenario, simulate
from tqdm import tqdm

import bayes_irl as birl

SCENARIOS = [
    Scenario("grid", 36, 1000, 0.999, "none", replications=40),
    Scenario("grid", 36, 100, 0.95, "prior", replications=100),
    Scenario("grid", 100, 3, 0.95, "state missing"),
    Scenario("grid", 100, 10, 0.95, "pair missing"),
    Scenario("grid", 100, 30, 0.95, "complete"),
    Scenario("grid", 100, 1000, 0.5, "state missing"),
    Scenario("grid", 1024, 3, 0.999, "state missing", replications=24),
    Scenario("grid", 1024, 100, 0.95, "prior", replications=24),
    Scenario("grid", 4096, 10, 0.95, "pair missing", replications=12),
    Scenario("random", 100, 10, 0.9, "prior"),
    Scenario("random", 100, 300, 0.99, "complete"),
    Scenario("random", 1024, 10, 0.95, "state missing", replications=16),
    Scenario("engine", 60, 100, 0.999, "state missing", replications=100),
    Scenario("engine", 60, 100, 0.95, "pair missing", replications=100),
    Scenario("masked", 100, 30, 0.99, "pair missing"),
    Scenario("masked", 100, 10, 0.9, "none", replications=40),
    Scenario("grid", 64, 300, 0.95, "state missing", "support"),
    Scenario("grid", 1024, 20, 0.95, "pair missing", "support", replications=20),
    Scenario("grid", 64, 300, 0.95, "pair missing", "estimated"),
    Scenario("random", 100, 100, 0.9, "pair missing", "estimated"),
    Scenario("masked", 40, 30, 0.99, "prior", "support"),
    Scenario("engine", 60, 100, 0.95, "pair missing", "estimated"),
    Scenario("grid", 1024, 20, 0.95, "pair missing", "estimated", replications=16),
    Scenario("shuffled", 1024, 20, 0.95, "pair missing", "estimated", replications=16),
    Scenario("shuffled", 100, 50, 0.95, "pair missing", "estimated"),
    Scenario("masked", 40, 30, 0.99, "prior", "estimated", replications=24),
]
NAMES = ["coefficients", "least_squares_reward", "policy", "reward"]
PROBS = [0.5, 0.9]
# The simpler posteriors miss by so much that few replications show it.
BASELINE_SHARE = 3


def held(posterior, problem, stand_ins):
    """Coverage and mean width (quantity, prob, 2). `stand_ins` maps quantities to their bands."""
    fitted, available = posterior._fit, problem.mdp.available
    fitted.find_bands(sorted(set(stand_ins.values())), PROBS)
    found = np.full((len(NAMES), len(PROBS), 2), np.nan)
    for name, stand_in in stand_ins.items():
        truth = problem.truth[name]
        counted = available if truth.ndim == 2 else np.ones(len(truth), bool)
        if name == "policy":
            counted = available & (available.sum(axis=1, keepdims=True) > 1)
        for column, prob in enumerate(PROBS if counted.any() else []):
            lower, upper = fitted.band(stand_in, prob).quantiles
            inside, width = (lower <= truth) & (truth <= upper), upper - lower
            found[NAMES.index(name), column] = 100 * inside[counted].mean(), width[counted].mean()
    return found


def replicate(scenario, seed, baselines=True):
    """The figures (method, quantity, prob, 2) of one replication, and whether it converged."""
    problem, itself = simulate(scenario, seed), {name: name for name in NAMES}
    inputs, quiet = (problem.mdp, problem.features), {"progress": False, "seed": seed}
    found = np.full((3, len(NAMES), len(PROBS), 2), np.nan)
    with warnings.catch_warnings(action="ignore", category=birl.FitWarning):
        posterior = birl.fit(problem.demos, *inputs, **quiet)
        found[0] = held(posterior, problem, itself)
        if baselines:
            # The paper gives one band, on the reward, and none on the policy.
            paper = birl.Residual(state=0.0)
            plug_in = birl.condition_on_policy(
                posterior.mle_policy, *inputs, residual=paper, **quiet
            )
            bands = {"coefficients": "coefficients", "reward": "reward"}
            found[1] = held(plug_in, problem, bands | {"least_squares_reward": "reward"})
        if baselines and problem.features:
            exact = problem.mdp.replace(transitions=problem.mdp.transitions)
            bare = birl.fit(problem.demos, exact, problem.features, residual=None, **quiet)
            found[2] = held(bare, problem, itself | {"least_squares_reward": "reward"})
    return found, posterior._fit.converged


def cell(figures):
    figures = figures[~np.isnan(figures[:, 0])]
    if not len(figures):
        return "–"
    coverage, width = figures.mean(axis=0)
    return f"{coverage:.1f} ± {figures[:, 0].std(ddof=1) / len(figures) ** 0.5:.1f} ({width:.2f})"


def study(scenario):
    count = scenario.replications
    runs = [replicate(scenario, seed, seed < count // BASELINE_SHARE) for seed in range(count)]
    return np.array([run[0] for run in runs]), sum(not run[1] for run in runs)


def print_table(title, header, rows):
    print(f"\n## {title.replace('_', ' ').capitalize()}\n")
    for row in (["#", *header], ["---"] * (len(header) + 1), *rows):
        print("|", " | ".join(str(each).replace("_", " ") for each in row), "|")


def main(numbers):
    chosen = [SCENARIOS[number - 1] for number in numbers]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        results = list(zip(numbers, chosen, tqdm(pool.map(study, chosen)), strict=True))
    rows = [[number, *vars(scenario).values(), failed] for number, scenario, (_, failed) in results]
    print_table("scenarios", [*vars(chosen[0]), "not converged"], rows)
    columns = {"50%": (0, 0), "90%": (0, 1), "plug-in, 90%": (1, 1), "features only, 90%": (2, 1)}
    for index, name in enumerate(NAMES):
        rows = [
            [number, *(cell(found[:, method, index, prob]) for method, prob in columns.values())]
            for number, _, (found, _) in results
        ]
        print_table(name, columns, rows)


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or list(range(1, len(SCENARIOS) + 1)))
