"""Coverage on awkward problems: no noise, kinks, long tails, and columns that no action moves.

Usage: OMP_NUM_THREADS=1 python benchmarks/continuous_stress.py [multiple of the number of logs]
"""

import sys
from functools import cache, partial

import numpy as np
import pandas as pd
from continuous_coverage import held, one_log, print_header, print_row, repeat
from continuous_problems import (
    PRICE_COEFFICIENTS,
    PRICE_FEATURES,
    Uncontrolled,
    log_columns,
    logged_pairs,
    long_tailed_prices,
    price_policy,
)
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


def price_log(spread, index):
    frame = long_tailed_prices(spread, np.random.default_rng([round(10 * spread), index]))
    demos = birl.Demonstrations(frame, **log_columns(frame))
    posterior = birl.fit(demos, birl.ContinuousMDP(2, 0.9), PRICE_FEATURES, progress=False)
    states = logged_pairs(frame, 300)[0]
    reward = (
        np.dstack([feature(states) for feature in PRICE_FEATURES.values()]) @ PRICE_COEFFICIENTS
    )
    # A probability under the floor is reported as the floor, so the far tail is left out.
    bulk = states[price_policy(states)[:, 1] > 1e-5]
    return [
        held(posterior.summary("policy", states=bulk), price_policy(bulk)),
        held(posterior.summary("least_squares_reward", states=states), reward),
        held(posterior.summary("least_squares_coefficients"), PRICE_COEFFICIENTS),
        held(posterior.summary("coefficients"), PRICE_COEFFICIENTS),
    ]


STUDIES = {
    "2-D, one column uncontrolled, 10,000 steps": (
        partial(one_log, kind=Uncontrolled),
        (2, 10_000, "incomplete"),
        50,
    ),
    "prices, log sd 1": (price_log, (1,), 60),
    "prices, log sd 2": (price_log, (2,), 60),
    "mountain car, 60 trips": (car_log, (60,), 50),
    "mountain car, 250 trips": (car_log, (250,), 50),
    "mountain car, 2,000 trips": (car_log, (2000,), 20),
    "kinks, 20 columns, 3,000 rows": (kinked_log, (3000, 20), 10),
    "kinks, 10 columns, 20,000 rows": (kinked_log, (20_000, 10), 10),
}

if __name__ == "__main__":
    multiple = float(sys.argv[1]) if len(sys.argv) > 1 else 1
    print_header("problem")
    for name, (study, arguments, logs) in STUDIES.items():
        print_row([name], repeat(study, arguments, multiple * logs))
