"""A space as results read it: at a list of states, along a line, over a plane, and by region."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import ArrayLike, Columns, Labels, NamedFeatures, States, Weights
from bayes_irl.data.arguments import real_array
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted
from bayes_irl.data.labels import as_index, listing, locate, match
from bayes_irl.data.log import Log
from bayes_irl.errors import InputError
from bayes_irl.spaces.space import PairValues, Space

# Of the largest weight: what is left of weights that cancel.
CANCELLED = 1e-9
# As many labels as an axis has room for.
MOST_NAMED = 14


class StateList(NamedTuple):
    """Some n states. Only their own space and its `Fit` know what the `keys` mean."""

    keys: np.ndarray
    available: np.ndarray  # (n, A), all False at a terminal state
    # (n, A) the logged choices. None without a log, and where a state's own tell next to nothing.
    counts: np.ndarray | None = None

    @property
    def live(self) -> np.ndarray:
        return self.available.any(axis=1)

    def take(self, rows: np.ndarray | slice | list[int]) -> "StateList":
        counts = None if self.counts is None else self.counts[rows]
        return StateList(self.keys[rows], self.available[rows], counts)

    def counts_at(self, keys: np.ndarray) -> np.ndarray:
        """The choices (n, A) in any states. One that is not in this list has none."""
        assert self.counts is not None
        rows = pd.Index(self.keys).get_indexer(keys)
        return self.counts[rows] * (rows >= 0)[:, None]


class ChoiceRows(NamedTuple):
    """The rows of a log that hold a choice."""

    states: StateList
    pair: np.ndarray  # the state's position times the number of actions, plus the action's
    before: np.ndarray  # the action of the episode's step before, or -1
    times: np.ndarray  # how many choices the row holds
    weight: np.ndarray  # how many it stands for, under any sampling weights
    episode: np.ndarray
    person: np.ndarray  # a position among the log's people. All 0 if it has none.

    @classmethod
    def of(
        cls, log: Log, rows: np.ndarray, states: StateList, pair: np.ndarray, before: np.ndarray
    ) -> Self:
        """From positions in a `log`, with a `pair` and a `before` for each."""
        none = np.zeros(len(log.count), int)
        episode = none if log.episode is None else log.episode
        columns = log.count, log.weighted_count, episode, log.people.code if log.people else none
        return cls(states, pair, before, *(each[rows] for each in columns))

    @property
    def state(self) -> np.ndarray:
        return self.pair // self.states.available.shape[1]

    @property
    def action(self) -> np.ndarray:
        return self.pair % self.states.available.shape[1]

    @property
    def counts(self) -> np.ndarray:
        pairs = self.states.available
        return np.bincount(self.pair, self.weight, pairs.size).reshape(pairs.shape)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.states, *(each[rows] for each in self[1:]))

    def by_person(self, values: np.ndarray) -> sparse.csr_array:
        """(people, rows) sums each person's rows, times their `values`."""
        return sparse.csr_array((values, (self.person, np.arange(len(values)))))

    def by_state(self, policies: np.ndarray, elsewhere: np.ndarray) -> np.ndarray:
        """(n, A) the mean of each row's policy over a state's choices, where it has any."""
        shape = len(elsewhere), len(policies)
        member = sparse.csr_array((self.weight, (self.state, np.arange(shape[1]))), shape)
        visits = member.sum(axis=1)[:, None]
        return np.divide(member @ policies, visits, out=elsewhere.copy(), where=visits > 0)


class View(NamedTuple):
    """The keywords with which a user asks for a plot. Each space takes only some."""

    states: Labels | None = None
    order: str = "auto"
    along: Columns | None = None
    at: Mapping | pd.Series | None = None
    between: ArrayLike | None = None

    def refuse(self, names: Sequence[str], remedy: str) -> None:
        for name in names:
            value, default = getattr(self, name), self._field_defaults[name]
            if value is not None and (default is None or value != default):
                raise InputError(f"`{name}` {remedy}")


class Line(NamedTuple):
    """States to draw bands along."""

    states: StateList
    title: str
    places: np.ndarray | None  # on the axis, if the states are numbers
    order: str  # "states", "mean", or "auto" for that of the mean if they are many
    is_curve: bool = False  # whether there are further states between these
    binned: tuple[np.ndarray, np.ndarray] | None = None  # places (b,) and the choices (b, A) there


class Sheet(NamedTuple):
    """Points on a map."""

    points: np.ndarray  # (n, 2): across, and up
    titles: list[str]
    downward: bool = False


class Tally(NamedTuple):
    """The logged choices (n,) on a map, under labels, at n numbers or between n + 1 of them."""

    visits: np.ndarray
    where: Sheet | np.ndarray | pd.Index
    title: str = "state"
    unseen: int = 0  # how many states with a choice to make have none logged


class Words(NamedTuple):
    """How checks and reports speak of a space."""

    state: str  # one of the default states
    region: str  # what choices are counted over
    mle: str  # the maximum-likelihood policy's name
    about_mle: str
    about_policy: str
    about_residual: str = ""
    action: str = "action"
    place: str = "state"  # what has a reward of its own, whatever the step or the destination


@dataclass(frozen=True, eq=False)
class Survey(ABC):
    """A space, and any log of choices in it."""

    words: ClassVar[Words]
    # Whether an action means the same in every state, so that choosing it again is a repeat.
    has_repeats: ClassVar[bool] = True
    space: Space
    demos: Demonstrations | None

    @abstractmethod
    def at(self, given: States | Labels | None = None) -> StateList:
        """The user's states, or else the default ones."""

    def counted(self) -> StateList:
        """The states of the `sample`, with its counts if there is a log."""
        return self.at()

    def in_log_order(self, demos: Demonstrations) -> tuple[np.ndarray, np.ndarray]:
        """The `counted` states and the actions, in an order that every fit of the log shares."""
        return np.arange(len(self.counted().keys)), logged(demos.actions, self.space.actions)

    def at_rewards(self, given: States | Labels | None = None) -> StateList:
        """As `at`, for a table of rewards, which need not repeat those that layers share."""
        return self.at(given)

    def places(self) -> tuple[StateList, Callable[[StateList], pd.Index]]:
        """A state for each that has a residual of its own, and what names some of those."""
        return self.at_rewards(), self.names

    def observed(self, state: object, step: int) -> StateList:
        """One state as an environment shows it, some steps into an episode. It must be quick."""
        raise InputError(f"An environment's observation cannot name one of {self.size()}.")

    @property
    def can_end(self) -> bool:
        """Whether a fit knows of any way to end an episode. If not, the reward's zero is free."""
        return True

    def final_value(self, state: StateList) -> float:
        """What one state is worth once any deadline has passed."""
        return 0.0

    @abstractmethod
    def labels(self, states: StateList) -> pd.Index:
        """As a table's index."""

    def relabelled(self, table: pd.DataFrame, states: StateList) -> pd.DataFrame:
        """A `table` with a row for each pair, as it is shown. Actions may be mere slots."""
        return table

    def action_label(self, states: StateList, row: int, action: int) -> Hashable:
        """What an action is called in one of the `states`."""
        return self.space.actions[action]

    @abstractmethod
    def names(self, states: StateList) -> pd.Index:
        """As they read in a sentence."""

    @abstractmethod
    def coordinates(self, states: StateList) -> dict[str, pd.Index]:
        """For ArviZ: "state" itself, and any further labels on that dimension."""

    @abstractmethod
    def columns(self, features: NamedFeatures, states: StateList) -> np.ndarray:
        """The features' values (n, A, K)."""

    def mean_variance(self, weights: PairValues | None) -> float:
        """The typical variance of a pair's noise at scale 1, under the residual's `weights`."""
        return 1.0

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """The data and the problem, a line for each."""

    @abstractmethod
    def size(self) -> str:
        """The states, as in "25 states"."""

    def scope(self) -> str:
        """The states and the actions, as in "25 states and 5 actions"."""
        return f"{self.size()} and {counted(self.space.n_actions, self.words.action)}"

    @abstractmethod
    def extent(self) -> tuple[str, pd.DataFrame | None]:
        """What the log covers: sentences, and any table of the logged values."""

    def state_key(self, state: object) -> object:
        """The user's one state, as `pair_weights` would have it named."""
        return state

    @abstractmethod
    def pair_weights(self, weights: Weights) -> tuple[StateList, np.ndarray]:
        """The user's weights on pairs, as states and a table (n, A)."""

    @abstractmethod
    def is_shaped(self, table: np.ndarray) -> bool:
        """Whether some shaping changes the sum of rewards under a table of `pair_weights`."""

    def why_unseen(self, states: StateList) -> str | None:
        """A sentence, if the log shows nothing of some of the `states`."""
        if states.counts is None or (seen := states.counts.any(axis=1)).all():
            return None
        names = listing(self.names(states.take(~seen)))
        return f"No choice was logged in the states {names}, so the model fills in."

    def is_outside(self, states: StateList) -> np.ndarray:
        """(n,) where a fit can only extrapolate."""
        return np.zeros(len(states.keys), bool)

    @property
    @abstractmethod
    def action_counts(self) -> np.ndarray:
        """(A,) how often each was chosen."""

    @abstractmethod
    def choices(self, demos: Demonstrations) -> ChoiceRows:
        """Any log, checked against the space."""

    @abstractmethod
    def sample(self) -> ChoiceRows:
        """The survey's own log, or as much of it as a check needs."""

    @abstractmethod
    def regions(self, sample: ChoiceRows) -> tuple[np.ndarray, str]:
        """The region (n,) that each state's choices are counted in, and all regions in words."""

    @abstractmethod
    def locate_region(self, members: StateList) -> str:
        """Where a region is, as in "in state 3"."""

    @abstractmethod
    def line(self, view: View) -> Line: ...

    def overview(self) -> tuple[list[View], str]:
        """The lines that a report draws, and what its captions must add."""
        return [View()], ""

    @property
    @abstractmethod
    def has_plane(self) -> bool: ...

    @abstractmethod
    def plane(self, view: View) -> tuple[StateList, Sheet]: ...

    @abstractmethod
    def tallies(self, view: View) -> list[Tally]:
        """How the log spreads over the states."""


class Surveyed(Protocol):
    """A space with `layers` makes its own survey."""

    def survey(self, demos: Demonstrations | None) -> Survey: ...


def one_or_several(labels: object) -> pd.Index:
    """A tuple is one label, of several parts."""
    if isinstance(labels, str | tuple) or not isinstance(labels, Iterable):
        return as_index([labels])
    return as_index(labels)


def positions(labels: Labels, known: pd.Index, kind: str, argument: str = "") -> np.ndarray:
    """Of one label, or of a list of them. The `argument` is by default the plural of `kind`."""
    argument = f"`{argument or kind + 's'}`"
    if not len(wanted := one_or_several(labels)):
        raise InputError(f"{argument} is empty. Name at least one {kind}.")
    return locate(wanted, known, kind, argument)


def logged(labels: pd.Index, known: pd.Index) -> np.ndarray:
    """The positions of a log's `labels`, once each. What it shows after an end may have none."""
    found = pd.unique(match(labels, known))
    return found[found >= 0]


def read_pairs(weights: object, actions: pd.Index) -> tuple[list[Hashable], np.ndarray, np.ndarray]:
    """The states, the actions' positions and the numbers in {(state, action): number}."""
    given = weights if isinstance(weights, Mapping) else {}
    if not given or not all(isinstance(key, tuple) and len(key) == 2 for key in given):
        raise InputError("`weights` must map pairs to numbers, as in {(state, action): 1}.")
    chosen = locate(as_index([key[1] for key in given]), actions, "action", "weights")
    return [key[0] for key in given], chosen, real_array(list(given.values()), "weights")


def checked_weights(weights: np.ndarray, name: str) -> np.ndarray:
    if not (np.isfinite(weights).all() and weights.any()):
        raise InputError(f"`{name}` must be finite numbers that are not all 0.")
    return weights
