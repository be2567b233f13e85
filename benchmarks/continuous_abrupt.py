"""Coverage where the smooth prior is wrong: dynamics with no noise, and a kinked policy.

Usage: OMP_NUM_THREADS=1 python benchmarks/continuous_abrupt.py [multiple of the number of logs]
"""

import sys
from functools import cache

import numpy as np
import pandas as pd
from continuous_coverage import held, print_header, print_row, repeat
from continuous_problems import log_columns, logged_pairs
from mountain_car import Car
from scipy.special import softmax

import bayes_irl as birl

the_car = cache(Car)


def car_log(trips, index):
    car = the_car()
    frame = car.frame(trips, np.random.default_rng([trips, index]))
    mdp = birl.ContinuousMDP(3, car.discount, terminal=car.arrived)
    demos = birl.Demonstrations(frame, **log_columns(frame))
    posterior = birl.fit(demos, mdp, car.features, progress=False)
    states = logged_pairs(frame, 300)[0]
    # The features are complete, so the least squares gives the true reward.
    truths = {
        "policy": car.policy(states),
        "least_squares_reward": car.reward(states),
        "least_squares_coefficients": car.coefficients,
        "coefficients": car.coefficients,
    }
    return [held(posterior.summary(name, states=states), true) for name, true in truths.items()]


def kinked_policy(states):
    """Two of the columns matter, through their absolute values."""
    return softmax(np.abs(states[:, :2]) * 5, axis=1)


def kinked_log(rows, dimension, index):
    rng = np.random.default_rng([rows, dimension, index])
    states, fresh = (rng.normal(size=(count, dimension)) for count in (rows, 300))
    frame = pd.DataFrame(states).assign(action=1 * (rng.random(rows) < kinked_policy(states)[:, 1]))
    demos = birl.Demonstrations(frame, state=list(range(dimension)))
    posterior = birl.fit(demos, birl.ContinuousMDP(2, 0), progress=False)
    return [held(posterior.summary("policy", states=fresh), kinked_policy(fresh))]


STUDIES = {
    "mountain car, 60 trips": (car_log, (60,), 60),
    "mountain car, 250 trips": (car_log, (250,), 60),
    "mountain car, 2,000 trips": (car_log, (2000,), 20),
    "kinks, 20 columns, 3,000 rows": (kinked_log, (3000, 20), 10),
    "kinks, 10 columns, 20,000 rows": (kinked_log, (20_000, 10), 10),
}

if __name__ == "__main__":
    multiple = float(sys.argv[1]) if len(sys.argv) > 1 else 1
    print_header("problem")
    for name, (one_log, arguments, logs) in STUDIES.items():
        print_row([name], repeat(one_log, arguments, multiple * logs))
