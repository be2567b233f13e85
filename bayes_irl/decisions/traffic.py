"""Where trips go on a network, under each posterior draw, and after a closure or a toll."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayes_irl.data.features import Features
from bayes_irl.engines.batching import evenly_spread
from bayes_irl.engines.cubature import VERSIONS, Cubature
from bayes_irl.engines.fit import Fit
from bayes_irl.engines.layered_fit import LayeredFit
from bayes_irl.errors import EndlessError
from bayes_irl.spaces.routes.graph import TurnGraph
from bayes_irl.spaces.routes.space import RouteSpace
from bayes_irl.spaces.routes.values import Points, RouteValues

# By default: the turns times destinations that all the draws may solve, and the range of the draws.
AFFORDABLE, FEWEST_DRAWS, MOST_DRAWS = 2e9, 50, 400
MOST_RETREATS = 30
# A factorisation costs as much as this many destinations, and any solve as this many turns in all.
FACTORISATION, OVERHEAD = 30, 200_000


class Demand(NamedTuple):
    points: Points  # the origins
    trips: np.ndarray  # (n,)


def logged_demand(fit: Fit) -> Demand:
    """The fitted trips, by origin and destination."""
    rows, size = fit.survey.sample(), cast(RouteSpace, fit.space).layers.graph.size
    first = np.diff(rows.episode, prepend=-1) != 0
    keys, pair = np.unique(rows.states.keys[rows.state[first]], return_inverse=True)
    trips = np.bincount(pair, rows.weight[first])
    return Demand(Points(*np.divmod(keys, size)), trips)


class Driver(NamedTuple):
    """At temperature 1. The `share` is of the population."""

    share: float
    coefficients: np.ndarray  # (K,)
    reward: np.ndarray  # (T,)


@dataclass(frozen=True, eq=False)
class Roadworks:
    """Links that are `closed` (S,), and a `toll` (T,) on each turn.

    The toll is taken from the reward, or else is added to the feature at the position `unit`.
    """

    space: RouteSpace
    closed: np.ndarray
    toll: np.ndarray
    unit: int | None = None

    @classmethod
    def none(cls, space: RouteSpace) -> Self:
        graph = space.layers.graph
        return cls(space, np.zeros(graph.size, bool), np.zeros(len(graph.head)))

    @cached_property
    def is_open(self) -> np.ndarray:
        """(T,) the turns that remain."""
        return ~self.closed[self.space.layers.graph.head]

    @cached_property
    def graph(self) -> TurnGraph:
        whole = self.space.layers.graph
        if not self.closed.any():
            return whole
        return TurnGraph(np.where(whole.laid_out(self.is_open), whole.ahead, -1))

    def reward(self, driver: Driver) -> np.ndarray:
        """Of the turns that remain."""
        price = -1 / self.space.temperature if self.unit is None else driver.coefficients[self.unit]
        return (driver.reward + price * self.toll)[self.is_open]

    def solve(self, driver: Driver, points: Points) -> RouteValues:
        if (solved := RouteValues.solve(self.graph, self.reward(driver), points)) is None:
            raise EndlessError(
                "Under some posterior draws this toll makes a cycle pay, so that trips would never "
                "end. Use a smaller subsidy, or a `unit` that is surely a cost."
            )
        return solved


class Traffic:
    """`n_draws` of a fit to trips, spread evenly over all its draws."""

    def __init__(self, fit: Fit, n_draws: int) -> None:
        self.fit, self.space, self.n_draws = (
            cast(LayeredFit, fit),
            cast(RouteSpace, fit.space),
            n_draws,
        )
        self.graph = self.space.layers.graph
        self.columns = cast(Features, fit.model.coefficients.features).values[self.graph.available]

    @classmethod
    def affordable(cls, fit: Fit, points: Points, share: float = 1.0) -> Self:
        layers, people = cast(RouteSpace, fit.space).layers, fit.population
        work = len(layers.graph.head) * (len(np.unique(points.destination)) + FACTORISATION)
        work = (work + OVERHEAD) * (1 if people is None else Cubature(people, layers.work).n_points)
        count = np.clip(share * AFFORDABLE / work, FEWEST_DRAWS, MOST_DRAWS)
        return cls(fit, min(int(count), fit.settings.n_draws))

    def populations(self) -> Iterator[list[Driver]]:
        """For each draw, the people who stand for all."""
        fit, population = self.fit, self.fit.population
        coefficients = fit.draws("coefficients") / self.space.temperature
        cubature = None if population is None else Cubature(population, self.space.layers.work)
        centre = fit.latent.reward(fit.centre)
        for draw in evenly_spread(self.n_draws, fit.settings.n_draws):
            reward = self._finite(fit.reward_draws(np.array([draw]))[:, 0], centre)
            mean = Driver(1.0, coefficients[:, draw], reward)
            if cubature is None or population is None:
                yield [mean]
                continue
            (deviations,), (shares,) = cubature.small(np.array([draw % VERSIONS]), np.array([draw]))
            changes = deviations @ np.eye(len(coefficients))[population.moving]
            yield [self._person(mean, *each) for each in zip(shares, changes, strict=True)]

    def _person(self, mean: Driver, share: float, change: np.ndarray) -> Driver:
        reward = self._finite(mean.reward + self.columns @ change, mean.reward)
        return Driver(share, mean.coefficients + change, reward)

    def _finite(self, reward: np.ndarray, centre: np.ndarray) -> np.ndarray:
        for _ in range(MOST_RETREATS):
            if self.graph.is_finite(reward):
                break
            reward = self.graph.without_paying_cycles(reward, centre)
        return reward

    def assign(
        self, people: list[Driver], demand: Demand, works: Roadworks
    ) -> dict[str, np.ndarray]:
        """The expected flows, and the features' totals and the value of an average trip."""
        graph, turns, value = self.graph, np.zeros(len(self.graph.head)), 0.0
        for driver in people:
            solved = works.solve(driver, demand.points)
            # Turns that lie beyond a destination cancel, but for round-off.
            turns[works.is_open] += driver.share * np.maximum(solved.flows(demand.trips), 0)
            value += driver.share * np.average(solved.values, weights=demand.trips)
        starts = np.bincount(demand.points.link, demand.trips, graph.size)
        return {
            "flows": starts + np.bincount(graph.head, turns, graph.size),
            "turn_flows": turns,
            "totals": turns @ self.columns / demand.trips.sum(),
            "value": np.array([self.space.temperature * value]),
        }

    def likeliest(
        self, origin: int, destination: int, count: int, works: Roadworks
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Routes without loops, as their links, and their probabilities (routes, draws)."""
        graph, point = works.graph, Points(np.array([destination]), np.array([origin]))
        centre = np.mean([_mean_reward(people, works) for people in self.populations()], axis=0)
        # The order under the mean reward is nearly that of the mean probabilities.
        routes = _best_routes(graph, centre, origin, destination, 3 * count)
        turns = [graph.turns[x[:-1]][graph.ahead[x[:-1]] == x[1:, None]] for x in routes]
        chances = np.zeros((len(routes), self.n_draws))
        for draw, people in enumerate(self.populations()):
            for driver in people:
                reward, (value,) = works.reward(driver), works.solve(driver, point).values
                chances[:, draw] += driver.share * np.exp([reward[x].sum() - value for x in turns])
        order = np.argsort(-chances.mean(axis=1), kind="stable")[:count]
        return [routes[each] for each in order], chances[order]


def _mean_reward(people: list[Driver], works: Roadworks) -> np.ndarray:
    return np.sum([driver.share * works.reward(driver) for driver in people], axis=0)


def _best_routes(
    graph: TurnGraph, reward: np.ndarray, origin: int, destination: int, count: int
) -> list[np.ndarray]:
    """By Yen's algorithm. A turn costs minus its log probability, which is never negative."""
    leads = np.flatnonzero(graph.leading_to(destination))
    solved = RouteValues.solve(graph, reward, Points(np.full(len(leads), destination), leads))
    if solved is None:
        raise EndlessError("This toll makes a cycle pay, so that trips would never end.")
    values = np.full(graph.size, np.nan)
    values[leads] = solved.values
    cost = values[graph.tail] - reward - values[graph.head]
    kept = np.isfinite(cost) & (graph.tail != destination)
    ends = graph.tail[kept].astype(np.int32), graph.head[kept].astype(np.int32)
    # SciPy reads a cost of 0 as no turn at all.
    costs = sparse.csr_array((np.maximum(cost[kept], 1e-12), ends), (graph.size,) * 2)
    routes = []
    for before in csgraph.yen(costs, origin, destination, count, return_predecessors=True)[1]:
        route = [destination]
        while route[-1] != origin:
            route.append(before[route[-1]])
        routes.append(np.array(route[::-1]))
    return routes
