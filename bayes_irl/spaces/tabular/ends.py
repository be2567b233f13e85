"""Where the ends of a log's episodes go in dynamics that are estimated from it."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import as_index, listing, loose, match, show
from bayes_irl.data.log import Log
from bayes_irl.errors import InputError
from bayes_irl.spaces.tabular.dynamics_prior import scale_rows
from bayes_irl.spaces.tabular.dynamics_table import MoveTable
from bayes_irl.spaces.tabular.space import map_coordinates


def shown_ends(demos: Demonstrations, states: pd.Index, support: MoveTable | None) -> np.ndarray:
    """Booleans (S,): the states that are only ever an end, in the log and by `support`."""
    if (terminal := demos.terminal) is None:
        return np.zeros(len(states), dtype=bool)
    flagged, found = demos.states.isin(terminal), match(demos.states, states)
    # Another spelling of the same state may be in play.
    is_end = np.isin(np.arange(len(states)), np.setdiff1d(found[flagged], found[~flagged]))
    if support is None:
        return is_end
    moves = sparse.coo_array(support.matrix)
    origins = moves.row // len(support.actions)
    return is_end & ~np.isin(np.arange(len(states)), origins[origins != moves.col])


def count_outcomes(
    demos: Demonstrations, states: pd.Index, actions: pd.Index, available: np.ndarray
) -> sparse.csr_array:
    """Moves (S*A, S + 1), with the ends that show no terminal state in the last column.

    The last move of a cut episode is lost, but would have been seen had it been an end. So that
    ends do not seem too common, they are thinned as the pair's other moves were.
    """
    log, is_terminal = demos.to_log(), ~available.any(axis=1)
    pair, _ = demos.check_choices(states, actions, available)
    counts = demos.outcome_counts(states, actions, is_terminal)
    if log.terminated is None:
        return counts
    went_on = log.count * ((log.action >= 0) & ~log.terminated)
    shown, made = (
        np.bincount(pair, each, available.size).reshape(available.shape)
        for each in (went_on * log.shows_outcome, went_on)
    )
    by_action = (shown.sum(axis=0) + 1) / (made.sum(axis=0) + 1)
    ends = sparse.csr_array(counts * np.append(is_terminal, True))
    return counts - ends + scale_rows(ends, ((shown + by_action) / (made + 1)).ravel())


def place_ends(
    outcomes: sparse.csr_array,
    states: pd.Index,
    is_terminal: np.ndarray,
    support: MoveTable | None,
    log: Log,
) -> sparse.csr_array:
    """Moves (S*A, S), or (S*A + A, S + 1) if some ends need a terminal state of their own."""
    counts, ends = outcomes[:, :-1], outcomes[:, [-1]]
    if support is not None:
        return counts + _within_support(ends.toarray().ravel(), support, is_terminal)
    unreached = is_terminal & (counts.sum(axis=0) == 0)
    if not ends.sum():
        # A log that reaches other ends, and is silent on no move, has simply not been there.
        is_complete = log.terminated is not None or (log.next_state >= 0)[log.action >= 0].all()
        if unreached.any() and not (is_complete and (is_terminal & ~unreached).any()):
            raise InputError(
                f"No logged move reaches the terminal state {listing(states[unreached])}, so the "
                "dynamics would never lead there. Flag the moves that ended an episode with the "
                "log's `terminated`, or log the state that each ended in. If none did end there, "
                "leave the state out, or say which moves are possible in `support`."
            )
        return counts
    if unreached.sum() > 1:
        raise InputError(
            f"The log does not show in which of the terminal states {listing(states[unreached])} "
            "the moves flagged in `terminated` ended. Log that state, or keep only one of them."
        )
    if unreached.any():
        return counts + ends @ sparse.csr_array(unreached[None, :])
    no_choices = sparse.csr_array((counts.shape[0] // len(states), len(states) + 1))
    return sparse.vstack([outcomes, no_choices], "csr")


def _within_support(
    ends: np.ndarray, support: MoveTable, is_terminal: np.ndarray
) -> sparse.csr_array:
    """Send each pair's ends to the one terminal state that it can reach."""
    exits = sparse.csr_array(support.matrix * is_terminal)
    if (faulty := (ends > 0) & (exits.sum(axis=1) != 1)).any():
        state, action = divmod(int(faulty.argmax()), len(support.actions))
        raise InputError(
            f"The log ends an episode from state {show(support.states[state])}, action "
            f"{show(support.actions[action])} without showing where, and `support` leads from "
            f"there to {exits.sum(axis=1)[faulty.argmax()]:g} terminal states. Log the state that "
            "it ended in, or give `support` one such move and list its state in `terminal`."
        )
    return scale_rows(exits, ends)


def with_end_label(states: pd.Index) -> pd.Index:
    """`states` and one more, of the same type: "end", or a number or time past the last."""
    parts = [_past(states.get_level_values(level)) for level in range(states.nlevels)]
    label = tuple(parts) if states.nlevels > 1 else parts[0]
    return as_index([*states, label]).set_names(states.names)


def with_end_position(coordinates: ArrayLike | None, states: pd.Index) -> np.ndarray | None:
    """The states' places on a map, if they have any, and one beside it for the extra end."""
    places = map_coordinates(coordinates, states)
    if places is None:
        return None
    rows = np.unique(places[:, 0])
    spacing = np.diff(rows).min() if len(rows) > 1 else 1
    return np.vstack([places, [rows[-1] + spacing, places[:, 1].min()]])


def _past(labels: pd.Index) -> object:
    if labels.dtype.kind in "iuf":
        return max(labels.tolist()) + 1
    if labels.dtype.kind in "mM":
        return labels.max() + pd.Timedelta(days=1)
    label, taken = "end", set(map(loose, labels))
    while label in taken:
        label = f"({label})"
    return label
