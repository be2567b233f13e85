"""A network as an engine sees it. Each destination is a layer, and each turn a cell.

The key of a situation is its destination times the number of links, plus its link.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from bayes_irl.errors import InputError
from bayes_irl.spaces.cycles import costly_coefficients
from bayes_irl.spaces.layers import Changes, Layers, Solved
from bayes_irl.spaces.routes.graph import TurnGraph
from bayes_irl.spaces.routes.sketch import DrawnTrips
from bayes_irl.spaces.routes.values import Points, RouteValues

if TYPE_CHECKING:
    from bayes_irl.spaces.routes.jax_values import RouteTwin

# Turns times destinations times directions: past this, drawn trips give the information.
MOST_EXACT = 100_000_000


class Junctions(NamedTuple):
    """n situations, and the points whose values they need."""

    keys: np.ndarray
    available: np.ndarray  # (n, A)
    points: Points
    here: np.ndarray  # (n,) positions among the points
    ahead: np.ndarray  # the same for the link that each available pair enters
    turns: np.ndarray  # of each available pair


class RouteLayers(Layers):
    def __init__(self, graph: TurnGraph, destinations: int) -> None:
        self.graph, self.pairs, count = graph, graph.available, len(graph.head)
        places = np.ones(count), np.flatnonzero(self.pairs), np.arange(count + 1)
        self.from_pairs = sparse.csr_array(places, (count, self.pairs.size))
        self.work = count * destinations
        self._last: Junctions | None = None

    def columns(self, values: np.ndarray) -> np.ndarray:
        return values[self.pairs]

    def cells(self, keys: np.ndarray) -> np.ndarray:
        return self.graph.turns[keys % self.graph.size]

    def groups(self) -> np.ndarray:
        return np.maximum(self.graph.ahead, 0)

    def start(self, columns: np.ndarray) -> np.ndarray:
        graph = self.graph
        return costly_coefficients(
            columns[graph.on_cycle], lambda each: graph.is_finite(columns @ each)
        )

    def feasible(self, reward: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return self.graph.without_paying_cycles(reward, centre)

    def shaping(self) -> sparse.csr_array:
        links = sparse.eye_array(self.graph.size, format="csr")
        return links[self.graph.tail] - links[self.graph.head]

    def junctions(self, keys: np.ndarray) -> Junctions:
        """A turn is available if the destination can still be reached after it."""
        if self._last is not None and np.array_equal(self._last.keys, keys):
            return self._last
        graph, size = self.graph, self.graph.size
        destination, link = np.divmod(keys, size)
        if (destination == size).any():
            raise InputError("A choice depends on where the trip ends. Give (destination, link).")
        ahead = graph.ahead[link]
        available = (ahead >= 0) & (link != destination)[:, None]
        available &= graph.reaches(ahead, destination)
        needed = np.append(keys, (size * destination[:, None] + ahead)[available])
        distinct, places = np.unique(needed, return_inverse=True)
        points, turns = Points(*np.divmod(distinct, size)), graph.turns[link][available]
        here, entered = np.split(places, [len(keys)])
        self._last = Junctions(keys.copy(), available, points, here, entered, turns)
        return self._last

    def solve(
        self, reward: np.ndarray, keys: np.ndarray, near: Solved | None = None
    ) -> SolvedRoutes | None:
        junctions = self.junctions(keys)
        values = RouteValues.solve(self.graph, reward, junctions.points)
        return None if values is None else SolvedRoutes(self, junctions, reward, values)

    def twin(self, keys: np.ndarray) -> RouteTwin:
        from bayes_irl.spaces.routes.jax_values import RouteTwin

        junctions = self.junctions(keys)
        return RouteTwin.of(self.graph, keys, junctions.available)


class SolvedRoutes(Solved):
    def __init__(
        self, layers: RouteLayers, junctions: Junctions, reward: np.ndarray, values: RouteValues
    ) -> None:
        self.layers, self._junctions, self._values = layers, junctions, values
        self._reward = reward
        self.value = values.values[junctions.here]
        action_values = self._at_pairs(reward, values.values)
        self.log_policy = (action_values - self.value[:, None]) * junctions.available

    def _at_pairs(self, reward: np.ndarray, values: np.ndarray) -> np.ndarray:
        junctions = self._junctions
        result = np.zeros(junctions.available.shape + reward.shape[1:])
        result[junctions.available] = reward[junctions.turns] + values[junctions.ahead]
        return result

    def push(self, changes: np.ndarray) -> np.ndarray:
        return self._at_pairs(changes, self._values.push(changes))

    def pull(self, weights: np.ndarray) -> np.ndarray:
        junctions, values = self._junctions, self._values
        columns = [
            np.bincount(junctions.turns, each, len(values.graph.head))
            + values.flows(np.bincount(junctions.ahead, each, len(values.values)))
            for each in weights[junctions.available].T
        ]
        return np.column_stack(columns)

    def sketch(self, counts: np.ndarray) -> DrawnTrips | None:
        if (starts := self._starts(counts)) is None:
            return None
        return DrawnTrips.of(
            self._values, self._reward, starts, starts.sum() / (counts.sum() + starts.sum())
        )

    def information(
        self, changes: Changes, expected: np.ndarray, counts: np.ndarray
    ) -> np.ndarray | sparse.sparray:
        """Of whole trips it is their log likelihood's curvature, which only their ends affect."""
        if (starts := self._starts(counts)) is None:
            return super().information(changes, expected, counts)
        matrix = changes.matrix()
        if matrix.shape[1] * self.layers.work <= MOST_EXACT:
            return self._values.covariance(starts, matrix)
        root = DrawnTrips.of(self._values, self._reward, starts).root(self._reward) @ matrix
        return (root.T @ root).toarray()

    def _starts(self, counts: np.ndarray) -> np.ndarray | None:
        """How many trips start at each point, or None if the `counts` are not of whole trips."""
        junctions, size = self._junctions, len(self._values.values)
        leave = np.bincount(junctions.here, counts.sum(axis=1), size)
        starts = leave - np.bincount(junctions.ahead, counts[junctions.available], size)
        starts[(np.abs(starts) < 1e-9 * leave) | np.equal(*junctions.points)] = 0
        return None if (starts < 0).any() else starts
