"""What is known of a problem before its dynamics are estimated: labels and possible moves."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import Frame, Several, Transitions
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import distinct_labels, match, merge_spellings, show
from bayes_irl.data.limits import check_size
from bayes_irl.data.table import InputTable
from bayes_irl.errors import InputError
from bayes_irl.spaces.tabular.dynamics_table import MoveTable, read_moves
from bayes_irl.spaces.tabular.transitions import pair_rows


def logged_labels(
    demos: Demonstrations, states: Several | None, actions: Several | None
) -> tuple[pd.Index, pd.Index]:
    """The labels given, or else those of the log."""
    state_uses, action_uses = demos.label_uses()
    if states is None:
        states = merge_spellings(demos.states, state_uses, "state")
    if actions is None:
        actions = merge_spellings(demos.actions, action_uses, "action")
    labels = distinct_labels(states, "states"), distinct_labels(actions, "actions")
    remedy = "Group numeric states with the log's `bins`."
    check_size(len(labels[0]) * len(labels[1]), "state-action pairs", "the log", remedy)
    return labels


def read_support(
    support: Transitions | Frame,
    demos: Demonstrations,
    states: Several | None,
    actions: Several | None,
) -> MoveTable:
    """The possible moves, as ones in a sparse matrix, from a table, an array or a sparse matrix."""
    if isinstance(support, Frame):
        table = InputTable(support, "support")
        names = demos.columns["state"]
        state = "state" if table.has("state") or isinstance(names, str) else names
        next_state = "next_state" if state == "state" else [f"next_{name}" for name in names]
        probability = "probability" if table.has("probability") else None
        moves = read_moves(table, state, "action", next_state, probability, states, actions)
    else:
        matrix = pair_rows(support, "support")
        n_states = matrix.shape[1]
        states = _axis_labels(states, demos.states, n_states, "states")
        actions = _axis_labels(actions, demos.actions, matrix.shape[0] // n_states, "actions")
        moves = MoveTable(states, actions, matrix)
    if not (moves.matrix.data >= 0).all():
        raise InputError("support holds a negative number or NaN. Use True for a possible move.")
    return moves._replace(matrix=(moves.matrix > 0).astype(np.float64))


def _axis_labels(given: Several | None, logged: pd.Index, size: int, name: str) -> pd.Index:
    if given is not None:
        return distinct_labels(given, name, size)
    if (match(logged, pd.RangeIndex(size)) >= 0).all():
        return pd.RangeIndex(size)
    if len(logged) != size:
        raise InputError(
            f"support has {size} {name}, but the log shows {len(logged)}. Label them in `{name}`."
        )
    return logged


def check_within_support(counts: sparse.csr_array, support: MoveTable) -> None:
    outside = sparse.coo_array(counts - counts * support.matrix)
    if outside.data.any():
        first = np.argmax(outside.data != 0)
        state, action = divmod(int(outside.row[first]), len(support.actions))
        raise InputError(
            f"The log moves from state {show(support.states[state])}, action "
            f"{show(support.actions[action])} to state {show(support.states[outside.col[first]])}, "
            "which `support` rules out. Correct the log, or add the move to `support`."
        )
