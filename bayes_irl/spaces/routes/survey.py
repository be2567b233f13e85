"""A network as results read it: by (destination, link) for choices, and by link for rewards.

A link alone has the key of a situation whose destination is one past the last link.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Labels, NamedFeatures, States, Weights
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted
from bayes_irl.data.features import Features
from bayes_irl.data.labels import as_index, listing, locate, show
from bayes_irl.data.network import RoadNetwork
from bayes_irl.data.wording import quoted, share_of
from bayes_irl.errors import InputError
from bayes_irl.spaces import survey
from bayes_irl.spaces.routes.layers import RouteLayers
from bayes_irl.spaces.space import PairValues
from bayes_irl.spaces.survey import ChoiceRows, StateList, Survey, Tally, View, Words


@dataclass(frozen=True, eq=False)
class RouteSurvey(Survey):
    words = Words(
        state="pair of a link and a destination",
        region="link on the way to one destination",
        mle="each link's own frequencies",
        about_mle="",
        about_policy="",
        about_residual="Here the term by state belongs to the link entered, and the term by "
        "action to the turn. All destinations share both.",
    )
    has_repeats = False
    network: RoadNetwork
    layers: RouteLayers

    @property
    def _size(self) -> int:
        return len(self.network.links)

    def at(self, given: States | Labels | None = None) -> StateList:
        if given is None:
            return self.sample().states
        wanted = _listed(given)
        if wanted.nlevels == 1:
            return self.at_rewards(given)
        if wanted.nlevels != 2:
            raise InputError("`states` must list links, or pairs (destination, link).")
        if set(wanted.names) == {"destination", "link"}:
            wanted = wanted.reorder_levels(["destination", "link"])
        destination, link = self._positions(wanted, "`states`")
        self.layers.graph.require_ways(link, destination, self.network.links, "In `states`")
        keys = destination * self._size + link
        counts = self.sample().states.counts_at(keys)
        return StateList(keys, self.layers.junctions(keys).available, counts)

    def at_rewards(self, given: States | Labels | None = None) -> StateList:
        link = np.arange(self._size)
        if given is not None:
            if (wanted := _listed(given)).nlevels > 1:
                return self.at(given)
            link = locate(wanted, self.network.links, "link", "`states`")
        return StateList(self._size**2 + link, self.network.available[link], self.turn_counts[link])

    def in_log_order(self, demos: Demonstrations) -> tuple[np.ndarray, np.ndarray]:
        """The log's actions are links, and not a link's turns. The links are sorted already."""
        return np.arange(len(self.counted().keys)), np.arange(self.space.n_actions)

    def _positions(self, pairs: pd.Index, where: str) -> list[np.ndarray]:
        levels = map(pairs.get_level_values, range(2))
        return [locate(as_index(each), self.network.links, "link", where) for each in levels]

    def labels(self, states: StateList) -> pd.Index:
        links, codes = self.network.links, np.divmod(states.keys, self._size)
        if (codes[0] == self._size).all():
            return links[codes[1]].rename("link")
        return pd.MultiIndex([links, links], codes, names=["destination", "link"])

    def relabelled(self, table: pd.DataFrame, states: StateList) -> pd.DataFrame:
        rows, _ = pairs = states.available.nonzero()
        labels = self.labels(states)[rows].to_frame(index=False)
        labels["next_link"] = self.network.links[
            self.network.ahead[states.keys % self._size][pairs]
        ]
        return table[states.available.ravel()].set_axis(pd.MultiIndex.from_frame(labels))

    def names(self, states: StateList) -> pd.Index:
        return self.labels(states).to_flat_index()

    def coordinates(self, states: StateList) -> dict[str, pd.Index]:
        labels = self.labels(states)
        parts = {str(name): labels.get_level_values(name) for name in labels.names}
        return {"state": pd.RangeIndex(len(labels))} | parts

    def action_label(self, states: StateList, row: int, action: int) -> Hashable:
        return (
            f"link {self.network.links[self.network.ahead[states.keys[row] % self._size, action]]}"
        )

    def columns(self, features: NamedFeatures, states: StateList) -> np.ndarray:
        values = cast(Features, features).values[states.keys % self._size]
        return values * states.available[..., None]

    def mean_variance(self, weights: PairValues | None) -> float:
        return 1.0 if weights is None else np.mean(1 / np.asarray(weights)[self.network.available])

    def facts(self) -> dict[str, str]:
        trips = cast(Demonstrations, self.demos).describe().replace("episode", "trip")
        destinations = counted(len(np.unique(self.at().keys // self._size)), "destination")
        turns = counted(self.network.available.sum(), "turn")
        problem = f"routes over {self.size()} and {turns}, temperature {self.space.temperature:g}"
        return {"Data": f"{trips}, to {destinations}", "Problem": problem}

    def size(self) -> str:
        return counted(self._size, "link")

    def extent(self) -> tuple[str, None]:
        seen, live = (int(x.any(axis=1).sum()) for x in (self.turn_counts, self.network.available))
        sentence = f"The trips leave {share_of(seen, live, 'link')} that have a turn."
        return sentence + " On the others, the estimates rest on the model." * bool(
            seen < live
        ), None

    def pair_weights(self, weights: Weights) -> tuple[StateList, np.ndarray]:
        labels, ahead, values = survey.read_pairs(weights, self.network.links)
        given = self.at(labels)
        link = given.keys % self._size
        place = self.network.turn(link, ahead)
        if (closed := (place < 0) | ~given.available[np.arange(len(link)), place]).any():
            state, action = labels[closed.argmax()], self.network.links[ahead[closed.argmax()]]
            raise InputError(f"weights: {show(state)} has no turn into link {show(action)}.")
        _, first, row = np.unique(given.keys, return_index=True, return_inverse=True)
        states = given.take(first)
        if given.keys[0] >= self._size**2:
            states, row = self.at_rewards(), link
        table = np.zeros(states.available.shape)
        np.add.at(table, (row, place), values)
        return states, survey.checked_weights(table, "weights")

    def is_shaped(self, table: np.ndarray) -> bool:
        """It is not if the turns add up to loops, as two routes with the same ends do."""
        graph = self.layers.graph
        if table.shape != graph.ahead.shape:
            return True
        net = table.sum(axis=1) - np.bincount(graph.head, table[graph.available], graph.size)
        return np.abs(net).max() > survey.CANCELLED * np.abs(table).max()

    def why_unseen(self, states: StateList) -> str | None:
        link = states.keys % self._size
        if not len(unseen := link[~self.turn_counts[link].any(axis=1)]):
            return None
        return (
            f"No trip left the links {listing(self.network.links[unseen])}, so the model fills in."
        )

    @property
    def action_counts(self) -> np.ndarray:
        return self.turn_counts.sum(axis=0)

    @cached_property
    def turn_counts(self) -> np.ndarray:
        """(S, A) how often each turn was made."""
        rows, counts = self.sample(), np.zeros(self.network.ahead.shape)
        np.add.at(counts, rows.states.keys % self._size, rows.counts)
        return counts

    def choices(self, demos: Demonstrations) -> ChoiceRows:
        log = demos.to_log()
        if list(log.states.names) != ["destination", "link"]:
            raise InputError("This is no log of trips. Pass a table like the one that was fitted.")
        rows = np.flatnonzero(log.is_choice)
        destination, link = (
            each[log.state[rows]] for each in self._positions(log.states, log.source)
        )
        ahead = locate(log.actions, self.network.links, "link", log.source)[log.action[rows]]
        keys, state = np.unique(destination * self._size + link, return_inverse=True)
        place, available = self.network.turn(link, ahead), self.layers.junctions(keys).available
        if (closed := (place < 0) | ~available[state, place]).any():
            where = log.take(rows).where(closed)[1]
            raise InputError(f"{where}: this network has no such turn towards the destination.")
        pair = state * available.shape[1] + place
        counts = np.bincount(pair, log.weighted_count[rows], available.size)
        states = StateList(keys, available, counts.reshape(available.shape))
        return ChoiceRows.of(log, rows, states, pair, np.full(len(rows), -1))

    def sample(self) -> ChoiceRows:
        return self._sample

    @cached_property
    def _sample(self) -> ChoiceRows:
        return self.choices(cast(Demonstrations, self.demos))

    def regions(self, sample: ChoiceRows) -> tuple[np.ndarray, str]:
        return np.arange(len(sample.states.keys)), "each link on the way to each destination"

    def locate_region(self, members: StateList) -> str:
        destination, link = map(quoted, self.labels(members)[0])
        return f"on link {link} on the way to {destination}"

    def line(self, view: View) -> NoReturn:
        raise InputError(
            "Links lie along no line. Use `flows().plot()` for a map, or `summary` for a table."
        )

    @property
    def has_plane(self) -> bool:
        return False

    def plane(self, view: View) -> NoReturn:
        raise InputError("For a map of a network, use `flows().plot()`.")

    def tallies(self, view: View) -> list[Tally]:
        view.refuse(["along"], "is for continuous states. Leave it out.")
        visits = self.turn_counts.sum(axis=1)[self.network.available.any(axis=1)]
        ranks, unseen = np.arange(1, len(visits) + 1), int(np.sum(visits == 0))
        return [Tally(np.sort(visits)[::-1], ranks, "links, from the most driven", unseen)]


def _listed(given: object) -> pd.Index:
    if not len(wanted := survey.one_or_several(given)):
        raise InputError("`states` is empty. Name at least one link, or (destination, link).")
    return wanted
