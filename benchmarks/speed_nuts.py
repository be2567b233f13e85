"""Effective draws a second of `method="nuts"` and its peak memory, a process for each case.

uv run python benchmarks/speed_nuts.py [--beside CHECKOUT] [--draws N] [CASE ...]

A case is `fleet`, `grid-STATES`, or `plain-STATES` for NumPyro's defaults on the unwhitened model.
`--beside` names a checkout of another version, which then takes turns with this one. The chains
share as many threads as BLAS has, so leave `OMP_NUM_THREADS` and `OPENBLAS_NUM_THREADS` unset.

Times include the closed form, compilation and warm-up. The lowest bulk effective sample size (ESS)
and the highest R-hat are over the coefficients, the sampled scales and every reward.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
from processes import case_parser, in_a_process

import bayes_irl as birl
from bayes_irl.front.model_file import read_model

CASES = ("fleet", "grid-256", "grid-1024")
NAMES = ("coefficients", "residual_scale", "reward")


def grid(size):
    return birl.datasets.gridworld(
        size, terrains=9, episodes=1000, steps=100, state_residual=0.3, action_residual=0.3
    )


def whitened(world, draws):
    options = getattr(world, "keywords", {}) | {"method": "nuts", "draws": draws}
    posterior = birl.fit(world.demos, world.mdp, world.features, progress=False, **options)
    return posterior, posterior.draws.sample_stats.n_steps, posterior.draws.sample_stats.diverging


def plain(world, draws):
    import jax
    from numpyro.infer import MCMC, NUTS

    problem = world.demos, world.mdp, world.features
    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(birl.numpyro_model), num_warmup=500, num_samples=draws, progress_bar=False)
        mcmc.run(jax.random.key(0), *problem, extra_fields=["num_steps"])
        extra = jax.device_get(mcmc.get_extra_fields())
    return birl.from_numpyro(mcmc, *problem), extra["num_steps"], extra["diverging"]


def measure(case, draws):
    kind, _, states = case.partition("-")
    if kind == "fleet":
        world = read_model(Path(__file__).parents[1] / "models" / "fleet.toml")
    else:
        world = grid(round(int(states) ** 0.5))
    start = time.perf_counter()
    posterior, steps, diverging = (plain if kind == "plain" else whitened)(world, draws)
    seconds = time.perf_counter() - start
    # A scale that was left out has the closed form's draws, and no chain.
    left_out = list(getattr(getattr(posterior, "_fit", None), "left_out", ()))
    tables = {name: posterior.summary(name) for name in NAMES}
    tables["residual_scale"] = tables["residual_scale"].drop(left_out, errors="ignore")
    lowest = min(table["ess_bulk"].min() for table in tables.values())
    r_hat = max(table["r_hat"].max() for table in tables.values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return seconds, float(np.mean(steps)), lowest, r_hat, int(np.sum(diverging)), peak


def print_row(case, version, figures, other=None):
    seconds, steps, lowest, r_hat, divergences, peak = figures
    ratio = f"{lowest / seconds / (other[2] / other[0]):.1f}" if other else ""
    print(
        f"| {case} | {version} | {seconds:.1f} | {steps:.0f} | {lowest:.0f} "
        f"| {lowest / seconds:.2f} | {r_hat:.3f} | {divergences:.0f} | {peak:.2f} | {ratio} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = case_parser(CASES)
    parser.add_argument("--draws", type=int, default=1000, help="in each chain")
    options = parser.parse_args()
    if options.alone:
        print(*measure(*options.cases, options.draws))
        sys.exit()
    headings = ["case", "version", "seconds", "steps a draw", "lowest ESS", "ESS/s", "R-hat"]
    headings += ["divergences", "peak GB", "times the ESS/s"]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|", flush=True)
    for case in options.cases:
        alone = case, "--alone", "--draws", options.draws
        own, other = in_a_process(*alone), None
        if options.beside:
            print_row(case, "beside", other := in_a_process(*alone, checkout=options.beside))
        print_row(case, "this", own, other)
