"""Dynamics, or just their support, from a table with a row for each move."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import Column, Columns, Labels, Several
from bayes_irl.data.labels import distinct_labels, factorize, listing, merge_spellings
from bayes_irl.data.limits import check_size
from bayes_irl.data.table import InputTable, stack
from bayes_irl.errors import InputError
from bayes_irl.spaces.tabular.space import terminal_mask


class MoveTable(NamedTuple):
    """Labels, and a sparse (S*A, S) matrix over them."""

    states: pd.Index
    actions: pd.Index
    matrix: sparse.csr_array

    def listed_pairs(self, terminal: Labels | None, source: str) -> np.ndarray:
        """Booleans (S, A) for the pairs that have a move. Only terminal states may have none."""
        listed = (np.diff(self.matrix.indptr) > 0).reshape(len(self.states), len(self.actions))
        stuck = ~listed.any(axis=1) & ~terminal_mask(terminal, self.states)
        if stuck.any():
            raise InputError(
                f"{source} has no moves from the states {listing(self.states[stuck])}. If episodes "
                "end there, list them in `terminal`. Otherwise add their rows or correct the label."
            )
        return listed


def read_moves(
    table: InputTable,
    state: Columns,
    action: Columns,
    next_state: Columns,
    probability: Column | None,
    state_labels: Several | None = None,
    action_labels: Several | None = None,
) -> MoveTable:
    """Add up the table's probabilities by move, or count its rows if `probability` is None."""
    now, later = table.states(state, next_state)
    chosen = table.columns(action, "action")
    if not len(table):
        raise InputError(f"{table.source} has no rows. Give one for each possible move.")
    table.check_labels([*now, *chosen, *later])
    weights = np.ones(len(table))
    if probability is not None:
        column = table.column(probability, "probability")
        weights = table.numbers(column)
        table.refuse((weights < 0) | (weights > 1 + 1e-9), column, "It must be from 0 to 1.")
    both = stack(now, later)
    later = [column[len(table) :] for column in both]
    states = table_labels(both, state_labels, "state")
    actions = table_labels(chosen, action_labels, "action")
    shape = (len(states) * len(actions), len(states))
    check_size(shape[0], "state-action pairs", table.source, "Use coarser states.")
    pairs = table.positions(now, states, "state") * len(actions)
    pairs += table.positions(chosen, actions, "action")
    entries = (pairs, table.positions(later, states, "state"))
    return MoveTable(states, actions, sparse.csr_array((weights, entries), shape=shape))


def table_labels(columns: list[pd.Series], given: Several | None, kind: str) -> pd.Index:
    """The labels given, or else those in the columns."""
    if given is not None:
        return distinct_labels(given, f"{kind}s")
    codes, labels = factorize(columns)
    return merge_spellings(labels, np.bincount(codes), kind)
