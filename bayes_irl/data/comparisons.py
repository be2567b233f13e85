"""Tables with a row for each pair of items that was compared."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import Column, Columns, Frame, Label
from bayes_irl.data.choices import Choosers, OneShot, labelled_rows
from bayes_irl.data.coding import require_columns
from bayes_irl.data.features import Features, named_features
from bayes_irl.data.labels import (
    as_index,
    distinct_labels,
    factorize,
    listing,
    locate,
    match,
    spelled_alike,
)
from bayes_irl.data.log import no_choices
from bayes_irl.data.offers import Offers, TableForm
from bayes_irl.data.sparse_features import SparseFeatures, dense_features
from bayes_irl.data.table import InputTable, as_list, stack
from bayes_irl.errors import InputError

SIDES = ["first", "second"]


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparisonForm(TableForm):
    """The columns, as `fit_comparisons` names them. Once fitted it knows the `items`."""

    kind = "comparisons"
    first: Column
    second: Column
    wins: Columns | None
    winner: Column | None
    advantage: Hashable
    person: Columns | None
    weight: Column | None
    items: pd.Index | None = None
    traits: np.ndarray | None = None  # (items, K), or None where each item has its own strength
    base: int = 0  # the item whose strength is 0

    @property
    def named(self) -> list[Hashable]:
        named = [self.first, self.second, *as_list(self.winner), *as_list(self.wins)]
        named += [self.advantage, *as_list(self.person), *as_list(self.weight)]
        return [name for name in named if not isinstance(name, bool | np.bool_)]

    def problem(
        self, table: InputTable, items: Frame | None, base: Mapping | Label | None
    ) -> OneShot:
        """Pairs of items are the states, and the actions are "first" and "second"."""
        choosers = Choosers.read(table, self.person, self.weight)
        table = choosers.table
        pairs, names = self._pairs(table)
        outcomes = _outcomes(table, pairs, names, self.wins, self.winner)
        if not outcomes.any():
            raise no_choices(table.source)
        edge = _advantage(table, self.advantage)
        if edge is not None and self.wins is None and self.winner is None and (edge >= 0).all():
            raise InputError(
                "advantage needs `wins` or `winner`, or else the first item always won. Or give a "
                "column that is 1 where the winner had the advantage and -1 where the loser had it."
            )
        if edge is None:
            # The order within a pair must not give the winner away.
            swapped = pairs[:, :1] > pairs[:, 1:]
            pairs, outcomes = (np.where(swapped, a[:, ::-1], a) for a in (pairs, outcomes))
        # Games of one pair are one state, unless a column gives them different advantages.
        kind, edges = pd.factorize(np.zeros(len(pairs)) if edge is None else edge, sort=True)
        shape = len(names), len(names), len(edges)
        codes, state = np.unique(np.ravel_multi_index((*pairs.T, kind), shape), return_inverse=True)
        keys = np.column_stack(np.unravel_index(codes, shape))
        pairs = keys[:, :2]
        form, columns = self._with_items(names, items, base)
        if edge is not None and "advantage" in columns:
            raise InputError("An item or a feature is called 'advantage' already. Rename it.")
        values = form._features(pairs, None if edge is None else edges[keys[:, 2]])
        features = form._named([*columns, *["advantage"] * (edge is not None)], values)
        states = pd.MultiIndex([names, names, edges], keys.T, names=[*SIDES, "advantage"])
        if isinstance(self.advantage, bool | np.bool_):
            states = states.droplevel("advantage")
        actions = pd.Index(SIDES)
        demos = choosers.demonstrations(states, actions, state[:, None], np.arange(2), outcomes)
        return OneShot(states, actions, np.ones(pairs.shape, bool), demos, features)

    def offers(self, table: InputTable, with_choices: bool) -> Offers:
        """Each row is an occasion, and stands for its first item."""
        assert self.items is not None
        require_columns(table, [self.first, self.second], "the fit uses")
        person = self.person if all(map(table.has, as_list(self.person))) else None
        weight = self.weight if with_choices and table.has(self.weight) else None
        choosers = Choosers.read(table, person, weight)
        table, size = choosers.table, len(choosers.table)
        pairs, names = self._pairs(table)
        counts = np.zeros(pairs.shape)
        if with_choices:
            counts = _outcomes(table, pairs, names, self.wins, self.winner)
        places = locate(names, self.items, "item, which the fit never saw:", table.source)
        features = self._features(places[pairs], _advantage(table, self.advantage))
        weights = np.ones(size) if choosers.weight is None else choosers.weight
        code, people = choosers.who()
        dense = features if isinstance(features, np.ndarray) else np.zeros((*pairs.shape, 0))
        offered = pd.Index(SIDES), np.ones(pairs.shape, bool), dense
        rows = table.frame.index, 2 * np.arange(size)
        offers = Offers(*offered, counts, counts.sum(axis=1), weights, people, code, *rows)
        return offers if features is dense else offers._replace(matrix=features)

    def _pairs(self, table: InputTable) -> tuple[np.ndarray, pd.Index]:
        columns = table.column(self.first, "first"), table.column(self.second, "second")
        sides = table.as_labels(*columns)
        table.check_labels(sides)
        codes, names = spelled_alike(*factorize(stack(sides[:1], sides[1:])), "item")
        pairs = codes.reshape(2, -1).T
        table.refuse(pairs[:, 0] == pairs[:, 1], sides[1], "That compares an item with itself.")
        return pairs, names

    def _with_items(
        self, names: pd.Index, items: Frame | None, base: Mapping | Label | None
    ) -> tuple[Self, list[Hashable]]:
        """The form that knows them, and the names of the features that describe them."""
        if items is not None:
            traits = labelled_rows(InputTable(items, "features"), "item", names, base)[1]
            return replace(self, items=names, traits=np.column_stack([*traits.values()])), [*traits]
        if isinstance(base, Mapping):
            raise InputError("Without `features`, `base` must be one of the items.")
        place = 0 if base is None else int(locate(as_index([base]), names, "item", "base")[0])
        return replace(self, items=names, base=place), [f"{x}" for x in names.delete(place)]

    def _features(
        self, pairs: np.ndarray, edges: np.ndarray | None
    ) -> np.ndarray | sparse.csr_array:
        """(S, 2, K), or sparse (2S, K) where each item has its own strength."""
        assert self.items is not None
        advantage = None if edges is None else np.outer(edges, [1.0, 0.0])
        if self.traits is not None:
            values = self.traits[pairs]
            return values if advantage is None else np.dstack([values, advantage])
        flags = sparse.eye_array(len(self.items), format="csr")
        flags = flags[:, np.delete(np.arange(len(self.items)), self.base)][pairs.ravel()]
        if advantage is None:
            return flags
        return sparse.hstack([flags, sparse.csr_array(advantage.reshape(-1, 1))], format="csr")

    def _named(self, names: list[Hashable], values: np.ndarray | sparse.csr_array) -> Features:
        assert self.items is not None
        if isinstance(values, np.ndarray):
            return named_features(names, values, self)
        # Any symmetric prior treats two items alike, so they are no variable.
        if len(self.items) == len(SIDES):
            return named_features(names, dense_features(values, len(SIDES)), self)
        variable = np.where(np.arange(len(names)) < len(self.items) - 1, 0, -1)
        index = distinct_labels(names, "features")
        return SparseFeatures(index, values, len(SIDES), variable, self)


def _advantage(table: InputTable, advantage: Hashable) -> np.ndarray | None:
    """How much of the advantage each row's first item has, or None where there is none."""
    if isinstance(advantage, bool | np.bool_):
        return np.ones(len(table)) if advantage else None
    if not table.has(advantage):
        raise InputError(
            f"`advantage` must be True, False or one of the columns "
            f"{listing(table.frame.columns, 30)}, but it is {advantage!r}."
        )
    return table.numbers(table.column(advantage, "advantage"))


def _outcomes(
    table: InputTable,
    pairs: np.ndarray,
    names: pd.Index,
    wins: Columns | None,
    winner: Column | None,
) -> np.ndarray:
    """The wins of each row's first and second item, (n, 2)."""
    if wins is not None and (winner is not None or len(as_list(wins)) != 2):
        raise InputError("Give either `winner`, one column, or `wins`, a column for each side.")
    if wins is not None:
        return np.column_stack([table.counts(column) for column in table.untyped(wins, "wins")])
    if winner is None:
        return np.tile([1.0, 0.0], (len(pairs), 1))
    column = table.column(winner, "winner")
    codes, labels = table.labels([column])
    won = pairs == match(labels, names)[codes, None]
    fault = "It must name one of the row's two items. For a tie, give each half a win in `wins`."
    table.refuse(~won.any(axis=1), column, fault)
    return won.astype(float)
