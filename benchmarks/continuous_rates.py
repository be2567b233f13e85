"""The squared error of Algorithm 1's reward against the number of steps, and its log-log slope.

Usage: python benchmarks/continuous_rates.py
"""

import numpy as np
from continuous_problems import log_columns, logged_pairs, squared_error, steering, to_frame

import bayes_irl as birl

LOGS = {1_000: 10, 10_000: 5, 100_000: 2, 1_000_000: 1}
SMOOTHNESS = 2.5  # that of the Matérn prior


def finite():
    """Nine states and three actions, with random dynamics and a random reward."""
    rng = np.random.default_rng(0)
    mdp = birl.MDP(rng.dirichlet(np.ones(9), (9, 3)), 0.9)
    policy = mdp.solve(rng.normal(size=(9, 3)) / 2).policy
    truth = birl.least_squares_reward(policy, mdp).reward

    def error(steps, seed):
        fitted = birl.fit_policy(mdp.simulate(policy, steps // 100, 100, seed), mdp)
        return np.mean((birl.least_squares_reward(fitted, mdp).reward - truth) ** 2)

    return error


def continuous(dimension):
    problem, mdp = steering(dimension), birl.ContinuousMDP(3, 0.9)
    truth = problem.truth()

    def error(steps, seed):
        frame = to_frame(*problem.episodes(steps, np.random.default_rng([steps, seed])))
        policy = birl.fit_policy(birl.Demonstrations(frame, **log_columns(frame)), mdp)
        states, actions = logged_pairs(frame, 20_000)
        estimate = birl.least_squares_reward(policy, mdp).reward(states)
        return squared_error(estimate, truth(states), actions)

    return error


if __name__ == "__main__":
    print(f"| states | {' | '.join(f'{steps:,}' for steps in LOGS)} | slope | theory |")
    print("| --- " * (len(LOGS) + 3) + "|")
    for dimension in range(3):
        error, repeats = (continuous(dimension), 1) if dimension else (finite(), 5)
        errors = [np.mean([error(n, k) for k in range(repeats * logs)]) for n, logs in LOGS.items()]
        slope = np.polyfit(np.log(list(LOGS)), np.log(errors), 1)[0]
        theory = -2 * SMOOTHNESS / (2 * SMOOTHNESS + dimension)
        name, figures = f"{dimension}-D" if dimension else "finite", [f"{e:.1e}" for e in errors]
        print(f"| {name} | {' | '.join(figures)} | {slope:.2f} | {theory:.2f} |", flush=True)
