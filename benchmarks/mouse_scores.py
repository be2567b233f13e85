"""Held-out scores on two mice in a binary maze, beside smoothed action counts.

    python benchmarks/mouse_scores.py mouse_labyrinth.csv

The log is from Rosenberg, Zhang, Perona and Meister (github.com/markusmeister/
Rosenberg-2021-Repository), with the columns session, bout, step, node and action. Node n has the
children 2n + 1 and 2n + 2, nodes from 63 are leaves, 116 is the water port and 127 the exit.
"""

import argparse

import numpy as np
import pandas as pd

import bayes_irl as birl

EXIT, WATER, FIRST_LEAF = 127, 116, 63
PENALTIES = (1, 3, 10, 30, 100)


def maze():
    moves = [(node, "back", (node - 1) // 2 if node else EXIT) for node in range(EXIT)]
    for side in (0, 1):
        moves += [(node, f"child{side}", 2 * node + 1 + side) for node in range(FIRST_LEAF)]
    table = pd.DataFrame(moves, columns=["state", "action", "next_state"]).assign(probability=1)
    return birl.MDP.from_table(table, 0.9, terminal=[EXIT])


def predictors(train, mdp):
    def posterior(features, **keywords):
        fitted = birl.fit(train, mdp, features, progress=False, **keywords)
        return fitted.summary("policy")["mean"].to_numpy().reshape(mdp.available.shape)

    features = {"water": mdp.states == WATER, "leaf": mdp.states >= FIRST_LEAF, "step": 1.0}
    uniform = mdp.available / np.maximum(mdp.available.sum(axis=1, keepdims=True), 1)
    policies = {
        "posterior: water, leaf and step features": posterior(features),
        "posterior: no features": posterior(None),
        "posterior: the features, no residual": posterior(features, residual=None),
    }
    for penalty in PENALTIES:
        smoothed = birl.fit_policy(train, mdp, penalty=penalty)
        policies[f"counts, smoothed by {penalty}"] = np.asarray(smoothed)
    return policies | {"uniform choice": uniform}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    path, mdp = parser.parse_args().log, maze()
    demos = birl.read_demonstrations(path, "node", episode=["session", "bout"], step="step")
    bouts = []
    for train, test in demos.folds(5, seed=0):
        rows = test.to_frame().dropna(subset="action")
        pairs = mdp.states.get_indexer(rows["state"]), mdp.actions.get_indexer(rows["action"])
        logs = {name: np.log(policy[pairs]) for name, policy in predictors(train, mdp).items()}
        bouts.append(pd.DataFrame(logs).assign(choices=1).groupby(rows["episode"].values).sum())
    sums = pd.concat(bouts)
    choices = sums.pop("choices")
    print("| predictor | nats per choice | against the first | standard error |")
    print("| --- | --- | --- | --- |")
    for name in sums:
        gaps = sums[name] - sums.iloc[:, 0]
        score, gap = sums[name].sum() / choices.sum(), gaps.sum() / choices.sum()
        error = (gaps - gap * choices).sem() / choices.mean()
        print(f"| {name} | {score:.4f} | {gap:+.4f} | {error:.4f} |")


if __name__ == "__main__":
    main()
