"""Listed states as results read them. A state's key is its position."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Labels, NamedFeatures, States, Values, Weights
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted
from bayes_irl.data.features import Features
from bayes_irl.data.labels import as_index, locate
from bayes_irl.data.observations import StateFinder
from bayes_irl.data.wording import label, quoted, share_of
from bayes_irl.errors import InputError
from bayes_irl.spaces import survey
from bayes_irl.spaces.space import PairValues
from bayes_irl.spaces.survey import ChoiceRows, Line, Sheet, StateList, Survey, Tally, View, Words
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace

ORDERS = ("auto", "states", "mean")
# States lie along a line if a typical move passes at most this many, or this share of them all.
SHORT_MOVE, SHORT_SHARE = 2, 0.05
FOR_CONTINUOUS = (
    ("along", "at", "between"),
    "is for continuous states, and these are finite. Leave it out. A plot along them takes "
    "`states` and `order`.",
)


@dataclass(frozen=True, eq=False)
class TabularSurvey(Survey):
    words = Words(
        state="state",
        region="state",
        mle="each state's own frequencies",
        about_mle="The MLE policy is each state's own frequency, slightly smoothed.",
        about_policy="Where a state has few choices, its estimate leans on the features and on "
        "other states, so it need not follow the observed frequency.",
    )
    space: TabularSpace
    counts: np.ndarray  # (S, A), all 0 without a log

    def at(self, given: States | Labels | None = None) -> StateList:
        space, counts = self.space, None if self.demos is None else self.counts
        whole = StateList(np.arange(space.n_states), space.available, counts)
        if given is None:
            return whole
        return whole.take(survey.positions(cast(Labels, given), space.states, "state"))

    def in_log_order(self, demos: Demonstrations) -> tuple[np.ndarray, np.ndarray]:
        return survey.logged(demos.states, self.space.states), super().in_log_order(demos)[1]

    def observed(self, state: object, step: int) -> StateList:
        key = self._find_state(state, "The environment's observation")
        return StateList(np.array([key]), self.space.available[key, None])

    @property
    def can_end(self) -> bool:
        return self.space.can_end

    @cached_property
    def _find_state(self) -> StateFinder:
        # The extra end's label is made up, so an environment may use it for a state of its own.
        return StateFinder(self.space.states[: self.space.n_states - self.space.has_extra_end])

    def labels(self, states: StateList) -> pd.Index:
        is_whole = np.array_equal(states.keys, np.arange(self.space.n_states))
        return self.space.states if is_whole else self.space.states[states.keys]

    def names(self, states: StateList) -> pd.Index:
        return self.labels(states).to_flat_index()

    def coordinates(self, states: StateList) -> dict[str, pd.Index]:
        return {"state": self.labels(states)}

    def columns(self, features: NamedFeatures, states: StateList) -> np.ndarray:
        return cast(Features, features).at(states.keys)

    def mean_variance(self, weights: PairValues | None) -> float:
        return 1.0 if weights is None else np.mean(1 / np.asarray(weights)[self.space.available])

    def facts(self) -> dict[str, str]:
        space, data = self.space, "an exactly known policy"
        if self.demos is not None:
            visited = np.count_nonzero(self._visits)
            data = f"{self.demos.describe()}, from {visited:,} of {self.size()}"
        problem = (
            f"{self.size()}, {counted(space.n_actions, 'action')}, discount {space.discount:.10g}, "
            f"temperature {space.temperature:g}, "
            f"{'known' if space.uncertainty is None else 'estimated'} dynamics"
        )
        return {"Data": data, "Problem": problem}

    def size(self) -> str:
        return counted(self.space.n_states, "state")

    def extent(self) -> tuple[str, None]:
        seen, live = self._visits[self._visits > 0], np.sum(~self.space.is_terminal)
        sentence = (
            f"The log covers {share_of(len(seen), live, 'state')} where an action is taken, with a "
            f"median of {counted(np.median(seen), 'choice')} in each."
        )
        rest = " In the others, the estimates rest on the model."
        return sentence + rest * bool(len(seen) < live), None

    def pair_weights(self, weights: Weights) -> tuple[StateList, np.ndarray]:
        space = self.space
        if isinstance(weights, Mapping):
            labels, actions, values = survey.read_pairs(weights, space.actions)
            states = locate(as_index(labels), space.states, "state", "weights")
            pairs = states * space.n_actions + actions
            if (missing := ~space.available.ravel()[pairs]).any():
                raise InputError(
                    f"weights: {space.describe_pair(pairs[missing][0])} is unavailable, so it has "
                    "no reward. Leave it out."
                )
            table = np.bincount(pairs, values, space.available.size).reshape(self.counts.shape)
        else:
            table = space.pair_array(cast(Values, weights), "weights")
        return self.at(), survey.checked_weights(table, "weights")

    def is_shaped(self, table: np.ndarray) -> bool:
        return np.abs(self._process.gather(table)).max() > survey.CANCELLED * np.abs(table).max()

    @property
    def action_counts(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    def choices(self, demos: Demonstrations) -> ChoiceRows:
        space, log = self.space, demos.to_log()
        if demos is not self.demos:
            demos.counts(space)  # which holds the log's moves to the dynamics
        pair, _ = demos.check_choices(space.states, space.actions, space.available)
        chosen = log.is_choice
        episode = np.zeros(len(chosen), int) if log.episode is None else log.episode
        follows = np.roll(chosen, 1) & (np.diff(episode, prepend=-1) == 0)
        before = np.where(follows, np.roll(pair, 1) % space.n_actions, -1)
        return ChoiceRows.of(log, np.flatnonzero(chosen), self.at(), pair[chosen], before[chosen])

    def sample(self) -> ChoiceRows:
        assert self.demos is not None
        return self.choices(self.demos)

    def regions(self, sample: ChoiceRows) -> tuple[np.ndarray, str]:
        return sample.states.keys, f"each {self.words.region}"

    def locate_region(self, members: StateList) -> str:
        return f"in state {quoted(self.names(members)[0])}"

    def line(self, view: View) -> Line:
        view.refuse(*FOR_CONTINUOUS)
        if view.order not in ORDERS:
            raise InputError(
                f'`order` must be "auto", "states" or "mean", but it is {view.order!r}.'
            )
        states, name = self.at(view.states), self.space.states.name
        places = self.labels(states).to_numpy(float) if self._are_numbers else None
        order = "states" if view.order == "auto" and self._lie_in_line else view.order
        return Line(states, "state" if name is None else label(name, 22), places, order)

    @property
    def has_plane(self) -> bool:
        return self.space.coordinates is not None

    def plane(self, view: View) -> tuple[StateList, Sheet]:
        view.refuse(*FOR_CONTINUOUS)
        labels, points, titles = self.space.states, self.space.coordinates, ["x", "y"]
        if points is None:
            raise InputError(
                "A map needs the states' positions. Give the MDP `coordinates`, or use "
                "`plot_reward`."
            )
        if labels.nlevels == 2 and np.array_equal(labels.to_frame().to_numpy(), points):
            titles = [
                label(name or axis, 22) for name, axis in zip(labels.names, "xy", strict=True)
            ]
        if titles[0].lower() == "row":
            points, titles = points[:, ::-1], titles[::-1]
        return self.at(), Sheet(points, titles, downward=titles[1].lower() == "row")

    def tallies(self, view: View) -> list[Tally]:
        view.refuse(*FOR_CONTINUOUS)
        live = ~self.space.is_terminal
        visits, labels = self._visits[live], self.space.states[live]
        unseen = int(np.sum(visits == 0))
        if len(visits) <= survey.MOST_NAMED:
            along = Tally(visits, labels)
        elif self._lie_in_line:
            along = Tally(visits[labels.argsort()], np.sort(labels.to_numpy(float)), unseen=unseen)
        else:
            ranks = np.arange(1, len(visits) + 1)
            along = Tally(np.sort(visits)[::-1], ranks, "states, from the most visited", unseen)
        if not self.has_plane:
            return [along]
        return [Tally(self._visits, self.plane(view)[1], unseen=unseen), along]

    @cached_property
    def _visits(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @cached_property
    def _process(self) -> Process:
        return Process.of(self.space)

    @property
    def _are_numbers(self) -> bool:
        return self.space.states.nlevels == 1 and self.space.states.dtype.kind in "iuf"

    @cached_property
    def _lie_in_line(self) -> bool:
        """Whether the states are numbers that mostly move a little at a time, as mileage does."""
        if not self._are_numbers:
            return False
        space = self.space
        rank, moves = space.states.argsort().argsort(), space.transitions.tocoo()
        jumps = moves.data * np.abs(rank[moves.col] - rank[moves.row // space.n_actions])
        mean_jump = np.bincount(moves.row, jumps, moves.shape[0]).reshape(space.available.shape)
        shortest = np.where(mean_jump > 0, mean_jump, np.inf).min(axis=1)[~space.is_terminal]
        return bool(np.median(shortest) <= max(SHORT_MOVE, SHORT_SHARE * space.n_states))
