"""The inputs that `speed_calls.py` times. Each function returns the names that its calls use.

Only what version 0.2.0 had is imported here, so that it can be given the same inputs.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import bayes_irl as birl

SEED = 41
ATTRIBUTES = ["cost", "time", "wait", "comfort", "changes", "walk"]
MODES = ["bus", "car", "rail", "bike"]
LOG_FILE = """
[log]
file = "log.csv"
state = ["row", "column"]
episode = "episode"
step = "step"
[dynamics]
estimate = true
discount = 0.9
[features]
file = "features.csv"
state = ["row", "column"]
"""


def gridworld(size, episodes, seed=SEED, **more):
    scales = {"state_residual": 0.2, "action_residual": 0.15}
    shape = {"discount": 0.93, "terrains": 7, "steps": 80, "slip": 0.15} | scales | more
    return birl.datasets.gridworld(size, episodes=episodes, seed=seed, **shape)


def grid(size, episodes):
    """With its tables also as files in the working folder."""
    world = gridworld(size, episodes)
    mdp, log = world.mdp, world.demos.to_frame()
    log.to_csv("log.csv", index=False)
    pd.DataFrame(world.features, mdp.states).to_csv("features.csv")
    Path("model.toml").write_text(LOG_FILE)
    moves = mdp.transitions.tocoo()
    state, action = np.divmod(moves.row, mdp.n_actions)
    table = {"state": state, "action": action, "next_state": moves.col, "probability": moves.data}
    rewarded = pd.DataFrame(table).assign(reward=world.reward[state, action])
    return {
        "world": world,
        "mdp": mdp,
        "demos": world.demos,
        "features": world.features,
        "log": log,
        "columns": {"state": ["row", "column"], "episode": "episode", "step": "step"},
        "moves": pd.DataFrame(table),
        "rewarded": rewarded.sample(80 * episodes, replace=True, random_state=SEED),
        "aimless": np.full(world.policy.shape, 1 / mdp.n_actions),
        "toll": np.broadcast_to(-1.0 * (mdp.actions == "stay"), world.policy.shape),
        "held_out": mdp.simulate(world.policy, episodes // 4, 80, SEED + 1),
        "elsewhere": gridworld(size, 1, SEED + 1),
    }


def choices(occasions, each=0):
    """Four modes with six attributes. If people make `each` choices, three tastes vary."""
    rng, shape = np.random.default_rng(SEED), (occasions, len(MODES))
    values, person = rng.normal(size=(*shape, len(ATTRIBUTES))), np.arange(occasions) // (each or 1)
    spreads = np.array([0.4, 0.3, 0, 0.3, 0, 0]) * bool(each)
    tastes = [-1, -0.7, -0.4, 0.5, -0.2, 0.1] + spreads * rng.normal(size=(occasions, 6))[person]
    chosen = np.argmax(np.einsum("sak,sk->sa", values, tastes) + rng.gumbel(size=shape), axis=1)
    table = pd.DataFrame(values.reshape(-1, len(ATTRIBUTES)), columns=ATTRIBUTES)
    table["occasion"], table["person"] = np.repeat([range(occasions), person], len(MODES), axis=1)
    table["alternative"] = np.tile(MODES, occasions)
    table["chosen"] = 1 * (chosen[:, None] == np.arange(len(MODES))).ravel()
    wide = pd.DataFrame(values[..., 0], columns=MODES).assign(took=np.array(MODES)[chosen])
    return {"table": table, "wide": wide, "attributes": ATTRIBUTES, "modes": MODES}


def games(items, count):
    rng = np.random.default_rng(SEED)
    strength, first = rng.normal(size=items), rng.integers(items, size=count)
    pairs = np.column_stack([first, (first + rng.integers(1, items, count)) % items])
    upset = strength[pairs] @ [1, -1] < rng.logistic(size=count)
    pairs[upset] = pairs[upset, ::-1]
    return {"table": pd.DataFrame(pairs, columns=["winner", "loser"])}


def walkers(size, kinds, each):
    """`kinds` of people, whose coefficients differ by 30%, with `each` episodes for a kind."""
    world, rng = gridworld(size, 1, terrains=4), np.random.default_rng(SEED)
    mdp, columns, logs = world.mdp, np.column_stack(list(world.features.values())), []
    for kind in range(kinds):
        reward = columns @ (world.coefficients.to_numpy() * rng.normal(1, 0.3, 3))
        log = mdp.simulate(mdp.solve(reward).policy, each, 60, rng).to_frame()
        logs.append(log.assign(episode=log["episode"] + kind * each))
    log = pd.concat(logs, ignore_index=True)
    demos = birl.Demonstrations(log, state=["row", "column"], episode="episode", step="step")
    return {"demos": demos, "mdp": mdp, "features": world.features}


def town(size, trips, destinations):
    return {"town": birl.datasets.town(size, trips, destinations, link_residual=0.2, seed=SEED)}


def deadline(size, horizon, episodes):
    world = gridworld(size, 1)
    mdp = world.mdp.replace(horizon=horizon)
    demos = mdp.simulate(mdp.solve(world.reward).policy, episodes, seed=SEED)
    return {"demos": demos, "mdp": mdp, "features": world.features}


def tasks(size, episodes):
    worlds = {f"town {k}": gridworld(size + k, episodes, SEED + k) for k in range(3)}
    return {"tasks": {key: birl.Task(x.demos, x.mdp, x.features) for key, x in worlds.items()}}


def verdicts(size, segments, count):
    from task_problems import judged, random_pairs, random_segments, returns

    world, rng = gridworld(size, 1), np.random.default_rng(SEED)
    mdp = birl.MDP(world.mdp.transitions, world.mdp.discount)
    clips = random_segments(rng, mdp, segments, steps=8)
    table = judged(rng, random_pairs(rng, clips, count), returns(clips, mdp, world.reward))
    names = {"clips": clips, "table": table, "preferences": birl.Preferences(clips, table)}
    return names | {"mdp": mdp, "features": world.features}


def heater(episodes):
    """Two continuous columns, with a chooser who heats when it is cold and cheap."""
    rng, rows = np.random.default_rng(SEED), []
    warmth, price = rng.normal(size=(2, episodes))
    for step in range(40):
        heats = rng.logistic(size=episodes) < -1.5 * warmth - price
        row = {"warmth": warmth, "price": price, "action": np.where(heats, "heat", "wait")}
        rows.append(pd.DataFrame(row | {"episode": range(episodes), "step": step}))
        warmth = 0.8 * warmth + heats - 0.5 + 0.2 * rng.normal(size=episodes)
        price = 0.9 * price + 0.4 * rng.normal(size=episodes)
    log = pd.concat(rows, ignore_index=True)
    demos = birl.Demonstrations(log, state=["warmth", "price"], episode="episode", step="step")
    return {"demos": demos, "mdp": birl.ContinuousMDP(["heat", "wait"], 0.9), "features": None}


def lake(size):
    import gymnasium
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    env = gymnasium.make("FrozenLake-v1", desc=generate_random_map(size, 0.95, seed=SEED))
    mdp = birl.MDP.from_gymnasium(env, 0.9)
    features = {"far": np.arange(mdp.n_states) / mdp.n_states}
    demos = mdp.simulate(mdp.solve(features["far"]).policy, 20 * size, 50, SEED)
    return {"env": env, "demos": demos, "mdp": mdp, "features": features}
