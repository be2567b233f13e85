"""Linear Gaussian problems, and a random family of them. Nothing here uses bayes_irl."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, ndimage
from scipy.special import logsumexp

GRID_POINTS = {1: 201, 2: 61, 3: 35}
EDGE = 7.0  # in standard deviations of the state under random actions


@dataclass(frozen=True)
class LinearGaussian:
    """The next state is `matrix @ state + pushes[action] + noise * normal`."""

    matrix: np.ndarray  # (d, d)
    pushes: np.ndarray  # (A, d)
    noise: np.ndarray  # (d,)
    features: dict[str, Callable[[np.ndarray], np.ndarray]]
    coefficients: np.ndarray
    discount: float = 0.9

    @cached_property
    def spread(self):
        shocks = np.diag(self.noise**2) + self.pushes.T @ self.pushes / len(self.pushes)
        return np.sqrt(np.diag(linalg.solve_discrete_lyapunov(self.matrix, shocks)))

    def reward(self, states):
        tables = [feature(states).reshape(len(states), -1) for feature in self.features.values()]
        return sum(weight * table for weight, table in zip(self.coefficients, tables, strict=True))

    def q(self, states, ahead):
        """(n, A), from the spline `ahead` of the value that is expected around each grid point."""
        means = (states @ self.matrix.T)[:, None] + self.pushes
        cells = (means / self.spread + EDGE) / (2 * EDGE) * (len(ahead) - 1)
        at = np.moveaxis(cells, 2, 0)
        values = ndimage.map_coordinates(ahead, at, mode="nearest", prefilter=False)
        return self.reward(states) + self.discount * values

    @cached_property
    def ahead(self):
        """Value iteration on a grid, up to a constant. The noise blurs the value."""
        shape = [GRID_POINTS[len(self.noise)]] * len(self.noise)
        cell = 2 * EDGE * self.spread / (shape[0] - 1)
        grid = np.indices(shape).reshape(len(shape), -1).T * cell - EDGE * self.spread
        ahead, change = np.zeros(shape), np.inf
        while change > 1e-3:
            value = logsumexp(self.q(grid, ahead), axis=1).reshape(shape)
            blurred = ndimage.gaussian_filter(value, self.noise / cell, mode="nearest", truncate=6)
            last, ahead = ahead, ndimage.spline_filter(blurred, mode="nearest")
            change = np.ptp(ahead - last)
        return ahead

    def episodes(self, steps, rng, length=30):
        """States (episodes, length + 1, d) and actions (episodes, length)."""
        states, actions = [self.spread * rng.normal(size=(steps // length, len(self.noise)))], []
        for _ in range(length):
            q = self.q(states[-1], self.ahead)
            actions.append((q + rng.gumbel(size=q.shape)).argmax(axis=1))
            shocks = self.noise * rng.normal(size=states[-1].shape)
            states.append(states[-1] @ self.matrix.T + self.pushes[actions[-1]] + shocks)
        return np.stack(states, axis=1), np.stack(actions, axis=1)


def squared_distance(column, target):
    return lambda states: (states[:, column] - target) ** 2


def level(column):
    return lambda states: states[:, column]


def action_cost(costs):
    return lambda states: np.tile(costs, (len(states), 1))


def thermostat():
    """A room that can be cooled, left alone or heated."""
    features = {"distance": squared_distance(0, -0.4), "effort": action_cost([1.0, 0.0, 1.0])}
    pushes = np.array([[-0.6], [0.0], [0.6]])
    return LinearGaussian(np.array([[0.75]]), pushes, np.array([0.5]), features, np.r_[-0.8, -0.5])


def random_problem(dimension, rng):
    """Two to four actions, a cost of acting, and a linear or quadratic feature of each column."""
    n_actions = rng.integers(2, 5)
    matrix = np.eye(dimension) + 0.4 * rng.normal(size=(dimension, dimension))
    matrix *= rng.uniform(0.4, 0.9) / np.abs(linalg.eigvals(matrix)).max()
    pushes = rng.uniform(0.2, 0.7) * rng.normal(size=(n_actions, dimension))
    pushes -= pushes.mean(axis=0)
    features = {"effort": action_cost(1.0 * (np.arange(n_actions) > 0))}
    coefficients = [rng.uniform(-1, 0)]
    for column in range(dimension):
        if rng.random() < 0.25:
            features[f"level {column}"] = level(column)
            coefficients.append(rng.uniform(-1, 1))
        else:
            features[f"distance {column}"] = squared_distance(column, rng.uniform(-0.5, 0.5))
            coefficients.append(rng.uniform(-1, -0.2))
    noise, discount = rng.uniform(0.3, 0.7, dimension), rng.choice([0.8, 0.9, 0.95])
    return LinearGaussian(matrix, pushes, noise, features, np.array(coefficients), discount)
