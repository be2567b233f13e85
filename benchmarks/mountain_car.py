"""A soft-optimal driver of Gymnasium's mountain car. Nothing here uses bayes_irl."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.ndimage import map_coordinates
from scipy.special import softmax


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
