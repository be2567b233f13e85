"""The reward's error in four dimensions, beside that of the best binning of the same log.

Usage: python benchmarks/continuous_binning.py
"""

import numpy as np
import pandas as pd
from continuous_problems import Twin, log_columns, logged_pairs, squared_error, to_frame

import bayes_irl as birl

STEPS = 20_000


def binned_errors(frame, truth, bins, cut):
    """Algorithm 1 on a grid of bins, under the same weights, at several penalties."""
    columns = log_columns(frame)
    codes = [cut(frame[name], bins, labels=False) for name in columns["state"]]
    frame = frame.assign(cell=np.ravel_multi_index(codes, [bins] * len(codes)))
    demos = birl.Demonstrations(frame, **columns | {"state": "cell"})
    mdp = birl.MDP.estimate(demos, 0.9)
    rows = frame.dropna()
    cells, visits = mdp.states.get_indexer(rows["cell"]), demos.counts(mdp).sum(axis=1)
    true = truth(rows[columns["state"]].to_numpy())
    for penalty in (1, 4, 16):
        policy = birl.fit_policy(demos, mdp, penalty=penalty)
        weights = (visits[:, None] + 0.01) * np.asarray(policy)
        reward = birl.least_squares_reward(policy, mdp, weights=weights).reward
        yield squared_error(reward[cells], true, rows["action"].to_numpy(dtype=int))


if __name__ == "__main__":
    problem = Twin(4)
    frame, truth = to_frame(*problem.episodes(STEPS, np.random.default_rng(0))), problem.truth()
    print("| method | root mean square error |\n| --- | --- |")
    for bins in range(2, 8):
        best = min(min(binned_errors(frame, truth, bins, cut)) for cut in (pd.cut, pd.qcut))
        print(f"| {bins} bins a column | {np.sqrt(best):.3f} |", flush=True)
    demos = birl.Demonstrations(frame, **log_columns(frame))
    posterior = birl.fit(demos, birl.ContinuousMDP(4, 0.9), progress=False)
    states, actions = logged_pairs(frame, STEPS)
    point = posterior.least_squares.reward(states)
    mean = posterior.summary("least_squares_reward", states=states)["mean"].to_numpy()
    for name, estimate in (("Algorithm 1", point), ("posterior mean", mean)):
        error = np.sqrt(squared_error(estimate, truth(states), actions))
        print(f"| continuous, {name} | {error:.3f} |")
