"""A log of states and actions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import Column, Columns, Duration, Frame, MinariDataset
from bayes_irl.data.arguments import random_generator
from bayes_irl.data.checking import KeywordsOf, type_checked
from bayes_irl.data.display import counted, facts_html
from bayes_irl.data.environments import minari_frame
from bayes_irl.data.labels import listing, match, show, unknown_label
from bayes_irl.data.log import Log, LogColumns, encode
from bayes_irl.data.log_frame import frame_columns, log_frame
from bayes_irl.data.table import InputTable, as_list, is_lazy
from bayes_irl.errors import InputError, warn


@runtime_checkable
class Labelled(Protocol):
    """What counting a log needs of an MDP."""

    states: pd.Index
    actions: pd.Index
    n_states: int
    n_actions: int
    available: np.ndarray
    is_terminal: np.ndarray
    has_extra_end: bool
    discount: float
    transitions: sparse.csr_array

    @property
    def uncertainty(self) -> object: ...

    def describe_pair(self, pair: int) -> str: ...


_SET_BY_MINARI = ("frame", "state", "action", "episode", "step", "terminated")
type MinariKeywords = Annotated[Any, KeywordsOf(Demonstrations, but=_SET_BY_MINARI)]


@type_checked
class Demonstrations:
    """Logged choices, from a pandas, Polars, Arrow, DuckDB or Dask frame, in any row order.

    The arguments name columns. `state`, `action`, `episode` and `next_state` may each be a list
    of columns. `step` (numbers or dates) orders the rows of an episode, and without `next_state`
    it tells where each choice led: to the state of the following step, never across a gap.
    `step_size` is the usual time between steps; it defaults to 1 for whole numbers that start
    below 10,000, and otherwise to the shortest time in the log. `count` is for rows that stand for
    several choices. `bins` maps numeric state columns to their edges, or to a number of equal bins;
    a bin is labelled by its lower edge. An episode's last row may have no action. `terminated`
    flags the moves that ended an episode; any other episode was merely cut short.

    `person` names the column or columns that say who chose. Episodes lie within a person, and
    without `person` each episode is one. `weight` holds sampling weights, one for each person.
    They change whom an estimate stands for, their scale changes nothing, and 0 leaves a person out.

    >>> frame = pd.DataFrame(
    ...     {"day": [2, 1, 3], "state": ["worn", "new", "new"], "action": ["fix", "run", None]}
    ... )
    >>> demos = Demonstrations(frame, step="day")
    >>> demos
    Demonstrations(2 choices in 1 episode, 2 states, 2 actions)
    >>> demos.to_frame()["next_state"].tolist()
    ['worn', 'new', nan]
    """

    def __init__(
        self,
        frame: Frame,
        state: Columns = "state",
        action: Columns = "action",
        episode: Columns | None = None,
        step: Column | None = None,
        next_state: Columns | None = None,
        count: Column | None = None,
        *,
        bins: Mapping | None = None,
        step_size: Duration | None = None,
        terminated: Column | None = None,
        person: Columns | None = None,
        weight: Column | None = None,
    ) -> None:
        columns = LogColumns(
            state,
            action,
            episode,
            step,
            next_state,
            count,
            bins,
            step_size,
            terminated,
            person,
            weight,
        )
        if is_lazy(frame):
            from bayes_irl.data.lazy import reduce_lazily

            self._log: Log = reduce_lazily(frame, columns, "the log")
        else:
            self._log = encode(InputTable(frame, "the log"), columns)

    @classmethod
    def from_log(cls, log: Log) -> Self:
        """Wrap a log that is already encoded."""
        demos = cls.__new__(cls)
        demos._log = log
        return demos

    def to_log(self) -> Log:
        """The encoded log, which `from_log` takes."""
        return self._log

    @classmethod
    def from_minari(cls, dataset: MinariDataset | str, **keywords: MinariKeywords) -> Self:
        """The episodes of a Minari data set with discrete actions, or of the local one so named.

        An observation of several parts gives the state columns `state_0`, `state_1` and so on.
        Its terminations are the log's `terminated`. A truncation is not an end. `person` and
        `weight` name keys of the episodes' metadata or of their `infos`.
        """
        keys = [*as_list(keywords.get("person")), *as_list(keywords.get("weight"))]
        frame, state = minari_frame(dataset, keys)
        return cls(frame, state, "action", "episode", "step", terminated="terminated", **keywords)

    @property
    def terminal(self) -> pd.Index | None:
        """The states that are only ever an end, or None if the log does not flag ends."""
        log = self._log
        if log.terminated is None:
            return None
        in_play = np.r_[-1, log.state[log.action >= 0], log.next_state[~log.terminated]]
        return log.states[np.setdiff1d(log.next_state[log.terminated], in_play)]

    @property
    def states(self) -> pd.Index:
        """The states seen, next states included, in sorted order."""
        return self._log.states

    @property
    def actions(self) -> pd.Index:
        """The actions seen, in sorted order."""
        return self._log.actions

    @property
    def n_choices(self) -> int:
        """How many choices the log stands for. A row without an action is not a choice."""
        return round(self._weights().sum())

    @property
    def n_episodes(self) -> int | None:
        """The number of episodes, or None if the log names neither episodes nor steps."""
        if self._log.episode is None and self._log.step is None:
            return self._log.reduced_episodes
        return len(self._episode_starts())

    @property
    def people(self) -> pd.Index:
        """Those who chose, in sorted order: the `person`s, or else the episodes."""
        return pd.Index([]) if self._log.people is None else self._log.people.labels

    @property
    def n_people(self) -> int:
        return len(self.people)

    def __len__(self) -> int:
        return self.n_choices

    def describe(self) -> str:
        """The log's size, as in "480 choices in 20 episodes by 5 people"."""
        episodes = f" in {counted(self.n_episodes, 'episode')}" if self.n_episodes else ""
        people = "" if self._log.person is None else f" by {counted(self.n_people, 'person')}"
        weighted = "" if self._log.weight is None else " with weights"
        return counted(self.n_choices, "choice") + episodes + people + weighted

    def __repr__(self) -> str:
        states, actions = counted(len(self.states), "state"), counted(len(self.actions), "action")
        return f"Demonstrations({self.describe()}, {states}, {actions})"

    def _repr_html_(self) -> str:
        facts = {
            "Choices": f"{self.n_choices:,}",
            "Episodes": "not named" if self.n_episodes is None else f"{self.n_episodes:,}",
            "States": f"{len(self.states):,}: {listing(self.states)}",
            "Actions": f"{len(self.actions):,}: {listing(self.actions)}",
        }
        if self._log.person is not None:
            facts["People"] = f"{self.n_people:,}: {listing(self.people)}"
        if self._log.weight is not None:
            facts["Weights"] = f"worth {counted(self._log.weighted_count.sum(), 'choice')}"
        return facts_html("Demonstrations", facts)

    def counts(self, mdp: Labelled) -> np.ndarray:
        """How often each action was chosen in each state, (S, A), checked against `mdp`.

        Under sampling weights the counts add up to the effective number of choices.
        """
        log, weights = self._log, self._log.weighted_count
        pair, next_state = self.check_choices(mdp.states, mdp.actions, mdp.available)
        moved, ended = self._outcomes(next_state, mdp.is_terminal)
        if mdp.uncertainty is None and mdp.discount > 0:
            faulty = ended & ((mdp.transitions @ mdp.is_terminal)[pair] == 0)
            if moved.any():
                faulty[moved] = mdp.transitions[pair[moved], next_state[moved]] == 0
            if faulty.any():
                row, where = log.where(faulty)
                reachable = mdp.states[mdp.transitions[[pair[row]]].indices]
                target = f"state {show(mdp.states[next_state[row]])}"
                raise InputError(
                    f"{where}: the log moves from {mdp.describe_pair(pair[row])} to "
                    f"{'a `terminal` state' if ended[row] else target}, which the dynamics rule "
                    f"out (they lead to {listing(reachable)}). Correct the log or the dynamics, or "
                    "estimate the dynamics from the log with MDP.estimate."
                )
        return np.bincount(pair, weights, mdp.available.size).reshape(mdp.available.shape)

    def check_choices(
        self, states: pd.Index, actions: pd.Index, available: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Refuse unknown labels and unavailable actions. Returns each row's pair and next state."""
        state, action, next_state = self.positions(states, actions)
        pair = state * len(actions) + np.maximum(action, 0)
        if (faulty := (self._weights() > 0) & ~available.ravel()[pair]).any():
            row, where = self._log.where(faulty)
            fault = (
                "that action is unavailable there. Correct the log, or the MDP"
                if available[state[row]].any()
                else "that state is terminal. Leave the action blank there, or correct `terminal`"
            )
            raise InputError(
                f"{where}: action {show(actions[action[row]])} is logged in state "
                f"{show(states[state[row]])}, but {fault}."
            )
        if self._log.episode is None and self.n_episodes is None:
            self._check_blank_actions(~available.any(axis=1)[state])
        return pair, next_state

    def check_shows_moves(self) -> None:
        """Refuse a log that never tells where a choice led, and warn of one that seldom does."""
        log, weights = self._log, self._weights()
        moves = weights[log.shows_outcome].sum()
        is_ordered = log.step is not None or log.starts is not None
        remedy = (
            "Name the column that orders each episode in `step` (the order of the rows is never "
            "relied on), or name a `next_state` column."
            if not is_ordered
            else "No move is inferred across a gap in the steps. If consecutive steps are further "
            "apart than was assumed, give the log's `step_size`."
        )
        if weights[~log.ended].any() and not log.shows_outcome[~log.ended].any():
            raise InputError(f"{log.source} does not show where any choice led. {remedy}")
        if is_ordered and moves < (weights.sum() - (self.n_episodes or 0)) / 2:
            message = f"{log.source} shows where only {moves:,.0f} of {len(self):,} choices led."
            warn(f"{message} {remedy}")

    def transition_counts(self, states: pd.Index, actions: pd.Index) -> sparse.csr_array:
        """How often each pair led to each state, as a sparse (S*A, S) matrix.

        A move that ended its episode counts only if it led to one of `terminal`.
        """
        terminal = match(self.states[:0] if self.terminal is None else self.terminal, states)
        return self.outcome_counts(states, actions, np.isin(range(len(states)), terminal))[:, :-1]

    def outcome_counts(
        self, states: pd.Index, actions: pd.Index, is_terminal: np.ndarray
    ) -> sparse.csr_array:
        """Moves (S*A, S + 1). The last column has the ends that show no terminal state."""
        state, action, next_state = self.positions(states, actions)
        moved, ended = self._outcomes(next_state, is_terminal)
        rows, target = moved | ended, np.where(ended, len(states), next_state)
        entries = (state[rows] * len(actions) + action[rows], target[rows])
        shape = (len(states) * len(actions), len(states) + 1)
        return sparse.csr_array((self._log.count[rows], entries), shape=shape)

    def initial_counts(self, mdp: Labelled) -> np.ndarray | None:
        """How many episodes start in each state, (S,), or None if the log has no steps."""
        log, state = self._log, self.positions(mdp.states, mdp.actions)[0]
        if (opens := log.openings) is None:
            return None
        return np.bincount(state, opens * log.sampling_weight, mdp.n_states)

    def label_uses(self) -> tuple[np.ndarray, np.ndarray]:
        """How many rows show each of `states`, and each of `actions`."""
        log = self._log
        entered = np.bincount(log.next_state + 1, log.count, len(log.states) + 1)[1:]
        return (
            np.maximum(np.bincount(log.state, log.count, len(log.states)), entered),
            np.bincount(np.maximum(log.action, 0), self._weights(), len(log.actions)),
        )

    @property
    def columns(self) -> dict[str, str | list[str]]:
        """The columns of `to_frame()`: `Demonstrations(d.to_frame(), **d.columns)` rebuilds `d`."""
        return frame_columns(self._log)

    def to_frame(self) -> pd.DataFrame:
        """The log as a pandas frame, in an order that the order of the input cannot change.

        The columns are `person`, `episode`, `step`, `state`, `action`, `next_state`, `count`,
        `terminated` and `weight`, as far as they are known. A person or a state of several columns
        keeps their names, with `next_` in front for the next state. An episode of several columns
        becomes a number.
        """
        return log_frame(self._log)

    def folds(self, k: int, seed: int = 0) -> list[tuple[Self, Self]]:
        """`k` pairs (train, test), split by person, or else by episode, or else by choice."""
        log, weights = self._log, self._weights()
        rng = random_generator(seed)
        unit, units, code = "choices", len(self), None
        for name, codes in (("episodes", log.episode), ("people", log.person)):
            if codes is not None and len(found := np.unique(codes[log.is_choice])) > 1:
                unit, units, code, chose = name, len(found), codes, found
        if not 2 <= k <= units:
            raise InputError(f"The number of folds must be from 2 to the {units} {unit}, not {k}.")
        if code is not None:
            fold_of = np.zeros(code.max() + 1, dtype=int)
            fold_of[chose] = rng.permutation(units) % k
            tests = [fold_of[code] == fold for fold in range(k)]
            return [(self._part(~test, log.count), self._part(test, log.count)) for test in tests]
        pairs, left = [], np.floor(weights).astype(np.int64)
        fraction_fold = rng.integers(k, size=len(left))
        for fold in range(k):
            # NumPy's exact split stops at 1e9. Past that, chance alone makes the folds equal.
            drawn = (
                rng.multivariate_hypergeometric(left, int(left.sum() // (k - fold)))
                if left.sum() < 10**9
                else rng.binomial(left, 1 / (k - fold))
            )
            left = left - drawn
            test = drawn + (weights % 1) * (fraction_fold == fold)
            pairs.append((self._part(weights > test, weights - test), self._part(test > 0, test)))
        return pairs

    def _part(self, rows: np.ndarray, count: np.ndarray) -> Self:
        if self._log.reduced_episodes is not None:
            # The part's episodes cannot be counted, and only they explain a blank action.
            rows = rows & self._log.is_choice
        part = replace(self._log, count=count, starts=None, reduced_episodes=None).take(rows)
        return self.from_log(part.without_unused_labels())

    def _weights(self) -> np.ndarray:
        return np.where(self._log.is_choice, self._log.count, 0.0)

    def _outcomes(
        self, next_state: np.ndarray, is_terminal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which rows lead to their `next_state`, and which to an end that is not shown there."""
        log = self._log
        ended = log.shows_outcome & log.ended & ~np.append(is_terminal, False)[next_state]
        return log.shows_outcome & ~ended, ended

    def _episode_starts(self) -> np.ndarray:
        episode = self._log.episode
        return np.flatnonzero(np.diff([0] if episode is None else episode, prepend=-1))

    def positions(self, states: pd.Index, actions: pd.Index) -> list[np.ndarray]:
        """Each row's state, action and next state in the given labels; -1 where blank."""
        log = self._log
        in_states, in_actions = match(log.states, states), match(log.actions, actions)
        positions = []
        # What the log shows after an end need not be one of the problem's states.
        for codes, found, labels, known, kind, is_needed in (
            (log.state, in_states, log.states, states, "state", True),
            (log.action, in_actions, log.actions, actions, "action", True),
            (log.next_state, in_states, log.states, states, "state", ~log.ended),
        ):
            positions.append(np.append(found, -1)[codes])
            if (faulty := (positions[-1] < 0) & (codes >= 0) & is_needed).any():
                row, where = log.where(faulty)
                raise unknown_label(labels[codes[row]], known, kind, where)
        return positions

    def _check_blank_actions(self, is_terminal: np.ndarray) -> None:
        """With no episodes named, only a terminal state or the table's end explains a blank."""
        faulty = (self._log.action < 0) & ~is_terminal
        if faulty.sum() > 1 or (faulty.any() and not self._log.ends_blank):
            raise InputError(
                f"{self._log.where(faulty)[1]}: the action is blank or NaN, and the state is not "
                "terminal. If an episode ends there, name the columns `episode` and `step`. "
                "Otherwise fill it in, or remove the row."
            )
