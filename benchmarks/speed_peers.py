"""Time bayes_irl beside econirl, on the 1,024-state grid and on the bus data.

uv run --group peers python benchmarks/speed_peers.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import bayes_irl as birl

REPEATS = 5

OUR_BUS = """
import bayes_irl as birl
bus = birl.datasets.bus_engines()
table = birl.fit(bus.demos, bus.mdp, bus.features, {}).summary("coefficients")
print(*table["mode"].round(3))
"""
THEIR_BUS = """
import sys, numpy as np, pandas as pd, econirl
saved = np.load(sys.argv[1])
reward = econirl.RewardSpec.state_action_dependent(saved["features"], names=["RC", "theta"])
model = econirl.{}
frame = pd.DataFrame({{name: saved[name] for name in ("episode", "state", "action")}})
model.fit(frame, state="state", action="action", id="episode", transitions=saved["transitions"])
print(*np.round(list(model.params_.values()), 3))
"""


def as_arrays(world):
    """The inputs as econirl wants them: numbered, dense, and with no feature of the state alone."""
    mdp, log = world.mdp, world.demos.to_log()
    chosen = log.action >= 0
    features = [
        mdp.discount * mdp.on_entry(each) if np.ndim(each) == 1 else mdp.pair_array(each, name)
        for name, each in world.features.items()
    ]
    moves = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, mdp.n_states)
    return {
        "episode": log.episode[chosen],
        "state": mdp.states.get_indexer(log.states)[log.state[chosen]],
        "action": mdp.actions.get_indexer(log.actions)[log.action[chosen]],
        "features": np.stack(features, axis=2),
        "transitions": moves.transpose(1, 0, 2),
    }


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def grid():
    import econirl
    import pandas as pd

    world = birl.datasets.gridworld(32, terrains=9, episodes=1000, steps=100)
    arrays = as_arrays(world)
    frame = pd.DataFrame({name: arrays[name] for name in ("episode", "state", "action")})

    def theirs():
        reward = econirl.RewardSpec.state_action_dependent(
            arrays["features"], names=list(world.features)
        )
        model = econirl.CCP(1024, 5, world.mdp.discount, reward, num_policy_iterations=3)
        model.fit(
            frame, state="state", action="action", id="episode", transitions=arrays["transitions"]
        )
        return np.array([model.params_[name] for name in world.features])

    def ours(**options):
        posterior = birl.fit(world.demos, world.mdp, world.features, progress=False, **options)
        return posterior.summary("coefficients")["mean"].to_numpy()

    calls = {
        "econirl `CCP(num_policy_iterations=3)`": theirs,
        "`residual=None`": lambda: ours(residual=None),
        "default": ours,
    }
    # The first round warms up, and the rest take turns so that a slow spell hits all alike.
    rounds = [{name: timed(call) for name, call in calls.items()} for _ in range(REPEATS + 1)][1:]
    seconds = {name: statistics.median(each[name][1] for each in rounds) for name in calls}
    print("| fit | seconds | times faster | RMS error of the coefficients |\n" + "| --- " * 4 + "|")
    for name in calls:
        error = np.sqrt(np.mean((rounds[0][name][0] - world.coefficients) ** 2))
        ratio = next(iter(seconds.values())) / seconds[name]
        print(f"| {name} | {seconds[name]:.3f} | {ratio:.1f} | {error:.4f} |")


def bus():
    programs = {
        "econirl `CCP(num_policy_iterations=3)`": THEIR_BUS.format(
            "CCP(utility=reward, num_policy_iterations=3)"
        ),
        "econirl `NFXP`": THEIR_BUS.format("NFXP(utility=reward)"),
        "`residual=None`": OUR_BUS.format("residual=None"),
        "default": OUR_BUS.format(""),
    }
    print("\n| whole process | seconds | RC and θ11 |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "bus.npz")
        np.savez(saved, **as_arrays(birl.datasets.bus_engines()))
        for name, program in programs.items():
            command = [sys.executable, "-c", program, saved]
            runs = [
                timed(lambda run=command: subprocess.run(run, capture_output=True, check=True))
                for _ in range(3)
            ]
            seconds = statistics.median(each[1] for each in runs)
            print(f"| {name} | {seconds:.1f} | {runs[0][0].stdout.decode().splitlines()[-1]} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    grid()
    bus()
