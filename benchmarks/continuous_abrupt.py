"""Coverage where the smooth prior is wrong: dynamics with no noise, and a kinked policy.

Usage: python benchmarks/continuous_abrupt.py [multiple of the number of logs]
"""

import sys
from functools import cache, cached_property

import numpy as np
import pandas as pd
from continuous_coverage import held, print_header, print_row, repeat
from continuous_problems import log_columns, logged_pairs
from scipy.ndimage import map_coordinates
from scipy.special import softmax

import bayes_irl as birl


class Car:
    """The mountain car of the notebook, with its expert solved on a grid of 241 by 161 states."""

    discount, goal = 0.95, 0.5
    low, high, shape = np.array([-1.2, -0.07]), np.array([0.6, 0.07]), np.array([241, 161])
    coefficients = np.array([2.0, 0.5, 0.4])
    features = {
        "time": lambda states: -np.ones(len(states)),
        "fuel": lambda states: -np.tile([1, 0, 1], (len(states), 1)),
        "speed": lambda states: -((states[:, 1] / 0.05) ** 2),
    }

    def arrived(self, states):
        return states[:, 0] >= self.goal

    def drive(self, states, action):
        x, v = states.T
        for _ in range(5):
            new_v = np.clip(v + (action - 1) * 0.001 - 0.0025 * np.cos(3 * x), -0.07, 0.07)
            new_x = np.clip(x + new_v, -1.2, 0.6)
            x, v = np.where(x >= self.goal, [x, v], [new_x, new_v * (new_x > -1.2)])
        return np.column_stack([x, v])

    def reward(self, states):
        tables = [feature(states).reshape(len(states), -1) for feature in self.features.values()]
        return sum(weight * table for weight, table in zip(self.coefficients, tables, strict=True))

    def _ahead(self, value, after):
        cells = (after - self.low) / (self.high - self.low) * (self.shape - 1)
        values = map_coordinates(value.reshape(self.shape), cells.T, order=1, mode="nearest")
        return self.discount * values * ~self.arrived(after)

    @cached_property
    def value(self):
        axes = map(np.linspace, self.low, self.high, self.shape)
        grid = np.dstack(np.meshgrid(*axes, indexing="ij")).reshape(-1, 2)
        reward, moves = self.reward(grid).T, [self.drive(grid, action) for action in range(3)]
        value = np.zeros(len(grid))
        for _ in range(200):
            value = np.logaddexp.reduce(reward + [self._ahead(value, after) for after in moves])
        return value

    def policy(self, states):
        ahead = [self._ahead(self.value, self.drive(states, action)) for action in range(3)]
        return softmax(self.reward(states) + np.transpose(ahead), axis=1)

    def frame(self, trips, rng):
        states = np.column_stack([rng.uniform(-1.1, 0.3, trips), np.zeros(trips)])
        episodes, rows = np.arange(trips), []
        for step in range(101):
            live = ~self.arrived(states) & (step < 100)
            actions = (np.log(self.policy(states)) + rng.gumbel(size=(len(states), 3))).argmax(1)
            row = pd.DataFrame(states).add_prefix("x").assign(episode=episodes, step=step)
            rows.append(row.assign(action=np.where(live, actions, np.nan)))
            if not live.any():
                break
            states, episodes = self.drive(states, actions)[live], episodes[live]
        return pd.concat(rows, ignore_index=True)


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
