"""A continuous problem at a list of points, as a finite one that takes functions as arguments."""

from collections.abc import Callable, Mapping
from typing import Self, cast

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import FeatureSet, PolicyLike, Values
from bayes_irl.data.arguments import real_array
from bayes_irl.data.features import DenseFeatures, Features
from bayes_irl.data.labels import as_index, listing, locate, show
from bayes_irl.errors import InputError
from bayes_irl.spaces.basis.space import ContinuousMDP, policy_function
from bayes_irl.spaces.space import StateFunction
from bayes_irl.spaces.tabular.space import MDPKeywords, TabularSpace

# Of the states. Unlike moves may end up alike at a mesh's edge.
ALL_BUT_EDGES = 0.9


class Chain(TabularSpace):
    """Its states are the `points` (n, d) of a `source`, and then the end of the episode.

    The end is listed even if nothing leads there, so that any two problems share their states.
    """

    is_approximate = True
    source: ContinuousMDP
    columns: pd.Index
    points: np.ndarray

    @classmethod
    def of(
        cls,
        source: ContinuousMDP,
        columns: pd.Index,
        points: np.ndarray,
        transitions: sparse.csr_array,
        beside: ContinuousMDP | None = None,
    ) -> Self:
        """A point is terminal only if it is so in any problem `beside` it too."""
        terminal = np.append(
            source.is_terminal(points) & (beside or source).is_terminal(points), True
        )
        # Only messages show these. Two points may round alike, so each has its number too.
        rows = enumerate(points.tolist())
        labels = [f"{', '.join(f'{x:.4g}' for x in point)} (#{row})" for row, point in rows]
        labels.append("the end")
        chain = cls(
            transitions, source.discount, source.temperature, labels, source.actions, terminal
        )
        chain.source, chain.columns, chain.points = source, columns, points
        return chain

    @property
    def can_end(self) -> bool:
        return bool(self.is_terminal[self.transitions.indices].any())

    def replace(self, **changes: MDPKeywords) -> Self:
        changed = super().replace(**changes)
        changed.source, changed.columns, changed.points = self.source, self.columns, self.points
        return changed

    def evaluated(self, function: StateFunction) -> np.ndarray:
        """A function's values (S, ...), with 0 at terminal states, where it may be undefined."""
        live = np.flatnonzero(~self.is_terminal)
        found = function(self.points[live])
        values = np.zeros((self.n_states, *found.shape[1:]))
        values[live] = found
        return values

    def aligned(
        self, value: Values, actions: pd.Index, name: str, spare_labels: bool = False
    ) -> np.ndarray:
        """From a function, a number, a number for each action, or a dict of those by action."""
        if isinstance(value, Mapping | pd.Series):
            array = np.full(self.available.shape, np.nan)
            places = locate(as_index(list(value.keys())), self.actions, "action", name)
            for place, (key, each) in zip(places, value.items(), strict=True):
                array[:, place] = self.aligned(each, actions, f"{name}[{show(key)}]")[:, place]
            return array
        if callable(value):
            return self.evaluated(self.source.pair_function(value, name))
        array = real_array(value, name)
        if array.shape not in ((), (self.n_actions,), self.available.shape):
            raise InputError(
                f"{name} has shape {array.shape}, but the states are continuous. Give a function "
                f"from states (n, d) to (n, {self.n_actions}), or a dict by action."
            )
        return np.broadcast_to(array, self.available.shape).copy()

    def checked_features(self, given: FeatureSet | None) -> Features:
        names, function = self.source.feature_function(cast(Mapping | None, given))
        return DenseFeatures(names, self.evaluated(function) * self.available[..., None])

    def policy_array(self, policy: PolicyLike, name: str, positive: bool = False) -> np.ndarray:
        given = getattr(policy, "policy", policy)
        if callable(given):
            given = policy_function(cast(Callable, given), self.source, self.columns, name)
        array = self.aligned(cast(Values, given), self.actions, name)
        is_labelled = hasattr(given, "keys")
        return super().policy_array(np.nan_to_num(array) if is_labelled else array, name, positive)

    def describe_pairs(self, chosen: np.ndarray) -> str:
        if not len(actions := self.actions[used := chosen.any(axis=0)]):
            return "no action"
        is_everywhere = chosen[~self.is_terminal][:, used].mean() > ALL_BUT_EDGES
        return listing(actions) + ("" if is_everywhere else " in some states")

    def describe_pair(self, pair: int | np.integer) -> str:
        state, action = divmod(int(pair), self.n_actions)
        return f"the state {self.points[state].tolist()}, action {show(self.actions[action])}"
