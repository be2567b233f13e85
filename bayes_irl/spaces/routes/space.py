"""The space of route choice: a network, on which each trip heads for its own destination."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FeatureSet, NamedFeatures, Values
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted
from bayes_irl.data.features import DenseFeatures, Features, indicated_variables
from bayes_irl.data.labels import distinct_labels
from bayes_irl.data.network import RoadNetwork
from bayes_irl.data.trips import TripColumns
from bayes_irl.errors import InputError
from bayes_irl.spaces.levels import typical_differences
from bayes_irl.spaces.routes.graph import TurnGraph
from bayes_irl.spaces.routes.layers import RouteLayers
from bayes_irl.spaces.routes.survey import RouteSurvey
from bayes_irl.spaces.space import Space


class RouteSpace(Space):
    """A link's actions are its turns, numbered in the order of the links that they enter.

    `columns` say how tables of trips are read. `destinations` is how many the fitted trips have,
    which sets the cost of a solve.
    """

    is_smooth = False
    network: RoadNetwork

    def __init__(
        self, network: RoadNetwork, columns: TripColumns, destinations: int, temperature: float
    ) -> None:
        super().__init__(1.0, temperature)
        self.network, self.columns, self.destinations = network, columns, destinations
        self.n_actions = network.ahead.shape[1]
        self.actions = pd.RangeIndex(self.n_actions)

    def __repr__(self) -> str:
        links, turns = len(self.network.links), self.network.available.sum()
        return f"RouteSpace({counted(links, 'link')}, {counted(turns, 'turn')})"

    @cached_property
    def layers(self) -> RouteLayers:
        return RouteLayers(TurnGraph(self.network.ahead), self.destinations)

    def survey(self, demos: Demonstrations | None) -> RouteSurvey:
        return RouteSurvey(self, demos, self.network, self.layers)

    @property
    def n_potentials(self) -> int:
        return len(self.network.links)

    def replace(self, **changes: object) -> Self:
        if changes.pop("discount", 1) != 1:
            raise InputError("Route choice has a discount of 1, and can have no other.")
        names = "network", "columns", "destinations", "temperature"
        arguments: dict = {name: getattr(self, name) for name in names} | changes
        return type(self)(**arguments)

    def checked_features(self, given: FeatureSet | None) -> Features:
        shape = self.network.ahead.shape
        if isinstance(given, Features) and given.values.shape[:2] == shape:
            return given
        if not isinstance(given := {} if given is None else given, Mapping):
            raise InputError("The features of a network must map names to values by link or turn.")
        values = np.zeros((*shape, len(given)))
        for place, (name, each) in enumerate(given.items()):
            values[..., place] = self.network.by_turn(each, f"feature {name!r}")
        names = distinct_labels([str(x) if isinstance(x, str) else x for x in given], "features")
        return DenseFeatures(
            names.to_flat_index(), values, indicated_variables(list(given), values)
        )

    def checked_weights(self, given: Values | Callable) -> np.ndarray:
        weights = self.network.by_turn(given, "The residual's `weights`", missing=1.0)
        if (weights[self.network.available] <= 0).any():
            raise InputError("The residual's `weights` must be positive.")
        return np.where(self.network.available, weights, 1.0)

    def typical_differences(
        self, features: NamedFeatures, demos: Demonstrations | None
    ) -> np.ndarray:
        return typical_differences(self.checked_features(features).values, self.network.available)

    def arrays(self, features: NamedFeatures, demos: Demonstrations) -> tuple[np.ndarray, ...]:
        rows = self.survey(demos).sample()
        values = self.checked_features(features).values
        return rows.states.keys, rows.counts, self.network.ahead, values
