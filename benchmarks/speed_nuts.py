"""Effective draws per second of `method="nuts"`, beside default NUTS on the unwhitened model.

uv run python benchmarks/speed_nuts.py [whitened] [plain] [large]

Times include compilation and warm-up. The lowest effective sample size is taken over the
coefficients, both scales and every reward.
"""

import sys
import time

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import bayes_irl as birl
from bayes_irl.results.convergence import chain_diagnostics

NAMES = ("coefficients", "residual_scale", "reward")


def grid(size):
    return birl.datasets.gridworld(
        size, terrains=9, episodes=1000, steps=100, state_residual=0.3, action_residual=0.3
    )


def whitened(world):
    posterior = birl.fit(world.demos, world.mdp, world.features, method="nuts", progress=False)
    draws, statistics = posterior.draws.posterior, posterior.draws.sample_stats
    return [draws[name].values for name in NAMES], statistics.n_steps, statistics.diverging


def plain(world):
    # One chain needs no vectorising, which would make every chain wait for the longest path.
    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(birl.numpyro_model), num_warmup=500, num_samples=500, progress_bar=False)
        key = jax.random.key(0)
        mcmc.run(key, world.demos, world.mdp, world.features, extra_fields=["num_steps"])
        draws, extra = jax.device_get((mcmc.get_samples(True), mcmc.get_extra_fields()))
    return [draws[name] for name in NAMES], extra["num_steps"], extra["diverging"]


def row(name, sampler, world):
    start = time.perf_counter()
    draws, steps, diverging = sampler(world)
    seconds = time.perf_counter() - start
    chains, count = draws[0].shape[:2]
    values = np.hstack([each.reshape(chains * count, -1) for each in draws]).T
    found = chain_diagnostics(values, chains)
    lowest = found["ess_bulk"].min()
    print(
        f"| {name} | {world.mdp.n_states:,} | {chains} × {count:,} | {seconds:.0f} "
        f"| {np.mean(steps):.0f} | {lowest:.0f} | {lowest / seconds:.2f} "
        f"| {found['r_hat'].max():.3f} | {int(np.sum(diverging))} |",
        flush=True,
    )


if __name__ == "__main__":
    print(
        "| sampler | states | draws | seconds | steps a draw | lowest ESS | ESS/s "
        "| R-hat | divergences |"
    )
    print("| --- " * 9 + "|")
    cases = {
        "whitened": ('`method="nuts"`', whitened, 10),
        "plain": ("NumPyro's defaults, unwhitened", plain, 10),
        "large": ('`method="nuts"`', whitened, 32),
    }
    for case in sys.argv[1:] or cases:
        name, sampler, size = cases[case]
        row(name, sampler, grid(size))
