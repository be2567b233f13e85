"""The decision problem: dynamics, discount, temperature and labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.alignment import align
from bayes_irl.data.argument_types import (
    ArrayLike,
    FeatureSet,
    Flags,
    Frame,
    LabelledPolicy,
    Labels,
    NamedFeatures,
    PolicyLike,
    Several,
    Transitions,
    Values,
)
from bayes_irl.data.arguments import real_array, require_count
from bayes_irl.data.checking import KeywordsOf, type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted, facts_html
from bayes_irl.data.features import Features
from bayes_irl.data.labels import as_index, distinct_labels, listing, locate, show
from bayes_irl.data.limits import check_size
from bayes_irl.errors import InputError
from bayes_irl.spaces.levels import Levels, typical_differences
from bayes_irl.spaces.space import Space
from bayes_irl.spaces.tabular.estimation import DynamicsUncertainty
from bayes_irl.spaces.tabular.features import align_features
from bayes_irl.spaces.tabular.transitions import (
    SUM_TOLERANCE,
    moves_to_end,
    normalise,
    pair_rows,
)

type MDPKeywords = Annotated[Any, KeywordsOf(TabularSpace)]


@type_checked
class TabularSpace(Space):
    """A validated finite decision problem. `bayes_irl.MDP` describes the arguments.

    `transitions` is sparse (S*A, S), with the pair (s, a) in row s*A + a. The rows of terminal
    states and of unavailable pairs are empty, and the others sum to 1. With `has_extra_end`,
    the last state was added to stand for the end of an episode, and arrays may leave it out.
    """

    is_smooth = False
    # Whether it only stands for another problem, in which a fit's draws obey the Bellman equation.
    is_approximate = False

    def __init__(
        self,
        transitions: Transitions,
        discount: float,
        temperature: float = 1.0,
        states: Several | None = None,
        actions: Several | None = None,
        terminal: Labels | None = None,
        available: Flags | None = None,
        *,
        coordinates: ArrayLike | Mapping | Frame | None = None,
        horizon: int | None = None,
        final_value: Values | None = None,
        first_step: int = 0,
    ) -> None:
        super().__init__(discount, temperature)
        self.transitions: sparse.csr_array = pair_rows(transitions)
        self.n_states: int = self.transitions.shape[1]
        self.n_actions: int = self.transitions.shape[0] // self.n_states
        self.states: pd.Index = distinct_labels(states, "states", self.n_states)
        self.actions: pd.Index = distinct_labels(actions, "actions", self.n_actions)
        self.is_terminal: np.ndarray = terminal_mask(terminal, self.states)
        self.available: np.ndarray = available_mask(
            available, self.states, self.actions, self.is_terminal
        )
        self.coordinates: np.ndarray | None = map_coordinates(coordinates, self.states)
        self.uncertainty: DynamicsUncertainty | None = None
        self.has_extra_end = False
        normalise(self.transitions, self.available.ravel(), self.describe_pair, "transitions")
        self.horizon, self.first_step = None if horizon is None else int(horizon), int(first_step)
        self.final_value = self._checked_deadline(final_value)
        if self.discount == 1 and horizon is None:
            self._check_episodes_end()

    @property
    def terminal(self) -> pd.Index:
        """The labels of the terminal states."""
        return self.states[self.is_terminal]

    @property
    def can_end(self) -> bool:
        return bool(self.is_terminal.any())

    @property
    def steps(self) -> pd.Index:
        """The steps at which choices are made, as the log numbers them. Empty without a horizon."""
        return pd.RangeIndex(self.first_step, self.first_step + (self.horizon or 0), name="step")

    @property
    def n_potentials(self) -> int:
        return self.n_states

    def checked_features(self, given: FeatureSet | None) -> Features:
        return align_features(given, self)

    def checked_weights(self, given: Values | Callable) -> np.ndarray:
        weights = np.where(self.available, self.pair_array(cast(Values, given), "weights"), 1.0)
        if (weights <= 0).any():
            pair = np.argmin(weights)
            raise InputError(
                f"The residual's `weights` must be positive, but {self.describe_pair(pair)} has "
                f"{weights.flat[pair]:g}. Use a small weight for a pair that is nearly free."
            )
        return weights

    def typical_differences(
        self, features: NamedFeatures, demos: Demonstrations | None
    ) -> np.ndarray:
        levels = Levels.of(self.transitions, self.discount, self.available)
        typical = partial(typical_differences, available=self.available, levels=levels)
        return self.checked_features(features).differences(typical)

    def arrays(self, features: NamedFeatures, demos: Demonstrations) -> tuple[np.ndarray, ...]:
        moves = self.transitions @ np.arange(1, self.n_states + 1)
        return demos.counts(self), moves, self.checked_features(features).values

    def __repr__(self) -> str:
        ends = f" ({self.is_terminal.sum():,} terminal)" if self.is_terminal.any() else ""
        origin = "" if self.uncertainty is None else ", estimated dynamics"
        deadline = "" if self.horizon is None else f"horizon {self.horizon:,}, "
        return (
            f"{type(self).__name__}({counted(self.n_states, 'state')}{ends}, "
            f"{counted(self.n_actions, 'action')}, {deadline}"
            f"discount {self.discount:.10g}, temperature {self.temperature:g}{origin})"
        )

    def _repr_html_(self) -> str:
        facts = {
            "States": f"{self.n_states:,}: {listing(self.states)}",
            "Actions": f"{self.n_actions:,}: {listing(self.actions)}",
            "Terminal": listing(self.terminal) or "none",
            "Available pairs": f"{self.available.sum():,} of {self.available.size:,}",
            "Discount": f"{self.discount:.10g}",
            "Temperature": f"{self.temperature:g}",
            "Dynamics": "known" if self.uncertainty is None else "estimated",
        }
        if self.horizon is not None:
            facts["Horizon"] = f"steps {self.steps[0]} to {self.steps[-1]}"
        return facts_html(type(self).__name__, facts)

    def describe_pair(self, pair: int | np.integer) -> str:
        """Name the pair in row `pair`, for a message."""
        state, action = divmod(int(pair), self.n_actions)
        return f"state {show(self.states[state])}, action {show(self.actions[action])}"

    def describe_pairs(self, chosen: np.ndarray) -> str:
        """Name the pairs `chosen` (S, A) as a whole."""
        return counted(int(chosen.sum()), "pair")

    def pair_array(self, value: Values, name: str) -> np.ndarray:
        """A reward or feature as (S, A) floats, 0 where the action is unavailable.

        `value` is a number, an array (S,) or (S, A), or a pandas or xarray object, which is
        aligned by label. `name` is what messages call it.
        """
        # Estimated dynamics know only the logged states, which a table may well go beyond.
        array = self.aligned(value, self.actions, name, self.uncertainty is not None)
        array[~self.available] = 0
        if not np.isfinite(array).all():
            pair = np.argmin(np.isfinite(array))
            held = "missing or NaN" if np.isnan(array.flat[pair]) else "infinite"
            raise InputError(
                f"{name} is {held} at {self.describe_pair(pair)}. Give a finite number there, "
                "or rule the action out with the MDP's `available`."
            )
        return array

    def policy_array(self, policy: PolicyLike, name: str, positive: bool = False) -> np.ndarray:
        """A policy as (S, A) probabilities, with rows of zeros at terminal states.

        With `positive`, a zero for an available action is refused. A fitted or improved policy
        is aligned by its own labels.
        """
        given = policy.labelled_policy() if isinstance(policy, LabelledPolicy) else policy
        array = self.aligned(given, self.actions, name)
        array[self.is_terminal[:, None] | (np.isnan(array) & ~self.available)] = 0
        faults = {
            "Probabilities must be finite and at least 0.": ~(np.isfinite(array) & (array >= 0)),
            "That action is unavailable there, so give it 0.": ~self.available & (array > 1e-12),
            "Its logarithm is needed, so every available action must have a positive probability. "
            "Use fit_policy, which has a floor, or mix in a little of the uniform policy.": (
                self.available & (array == 0) & positive
            ),
        }
        for fault, faulty in faults.items():
            if faulty.any():
                pair = np.argmax(faulty)
                raise InputError(
                    f"{name} is {array.flat[pair]:g} at {self.describe_pair(pair)}. {fault}"
                )
        array[~self.available] = 0
        sums = np.where(self.is_terminal, 1, array.sum(axis=1))
        worst = np.argmax(np.abs(sums - 1))
        if abs(sums[worst] - 1) > SUM_TOLERANCE:
            raise InputError(
                f"{name} sums to {sums[worst]:.6g}, not 1, in state {show(self.states[worst])}. "
                "Give a row of action probabilities for each state."
            )
        return array / sums[:, None]

    def log_of_policy(self, policy: PolicyLike) -> np.ndarray:
        """The logarithm (S, A) of a policy, with 0 at unavailable pairs."""
        return np.log(np.where(self.available, self.policy_array(policy, "policy", True), 1))

    def state_array(self, value: Values, name: str, missing: float = np.nan) -> np.ndarray:
        """A value for each state, terminal ones too, as (S,) floats; `missing` where left out."""
        array = self.aligned(value, pd.Index(["any"]), name)[:, 0]
        if hasattr(value, "keys"):
            array[np.isnan(array)] = missing
        if not np.isfinite(array).all():
            state = self.states[np.argmin(np.isfinite(array))]
            raise InputError(f"{name} is missing or not finite at state {show(state)}.")
        return array

    def on_entry(self, value: Values) -> np.ndarray:
        """The (S, A) reward or feature that pays `value` (S,) on entering a state.

        This is how to reward reaching a terminal state, where nothing is earned. A mapping or
        Series may leave out the states that pay 0.
        """
        expected = self.transitions @ self.state_array(value, "value", missing=0)
        return expected.reshape(self.n_states, self.n_actions)

    def replace(self, **changes: MDPKeywords) -> Self:
        """A copy with some of the constructor's arguments changed."""
        arguments = {
            "transitions": self.transitions,
            "discount": self.discount,
            "temperature": self.temperature,
            "states": self.states,
            "actions": self.actions,
            "terminal": self.is_terminal,
            "available": self.available | self.is_terminal[:, None],
            "coordinates": self.coordinates,
        }
        if changes.get("horizon", self.horizon) is not None:
            deadline = ("horizon", "final_value", "first_step")
            arguments |= {name: getattr(self, name) for name in deadline}
        changed = type(self)(**arguments | changes)
        if "transitions" not in changes:
            changed.uncertainty = self.uncertainty
        changed.has_extra_end = self.has_extra_end and changed.states.equals(self.states)
        return changed

    def aligned(
        self, value: Values, actions: pd.Index, name: str, spare_labels: bool = False
    ) -> np.ndarray:
        """`align` with the states, but an array may lack the extra end, which then gets 0."""
        if self.has_extra_end and not (hasattr(value, "keys") or hasattr(value, "dims")):
            array = real_array(value, name)
            if array.shape[:1] == (self.n_states - 1,):
                value = np.concatenate([array, np.zeros_like(array[:1])])
        return align(value, self.states, actions, name, spare_labels)

    def _checked_deadline(self, final_value: Values | None) -> np.ndarray | None:
        if self.horizon is None:
            if final_value is not None or self.first_step:
                name = "first_step" if final_value is None else "final_value"
                raise InputError(f"`{name}` means nothing without a `horizon`. Give one.")
            return None
        require_count(self.horizon, "horizon", 1)
        remedy = "Use a shorter horizon, or coarser states."
        check_size(self.horizon * self.available.size, "state-action pairs", "horizon", remedy)
        if final_value is None:
            return None
        return self.state_array(final_value, "final_value", missing=0) * ~self.is_terminal

    def _check_episodes_end(self) -> None:
        if len(trapped := self.never_ending(self.available)):
            cause = (
                f"every policy must stay for ever among the states {listing(trapped)}"
                if self.is_terminal.any()
                else "there is no terminal state"
            )
            raise InputError(
                f"discount 1 needs a way to end the episode from every state, but {cause}. Use a "
                "discount below 1, or list the end states in `terminal`."
            )

    def never_ending(self, taken: np.ndarray) -> pd.Index:
        """The states from which the pairs `taken` (S, A) lead to no terminal state."""
        return self.states[np.isinf(moves_to_end(self.transitions, taken))]


def terminal_mask(terminal: Labels | None, states: pd.Index) -> np.ndarray:
    """Booleans (S,) from one label, a list of labels or a mask."""
    mask = np.zeros(len(states), dtype=bool)
    if terminal is None:
        return mask
    is_tuple = isinstance(terminal, tuple) and not all(isinstance(t, tuple) for t in terminal)
    is_one = isinstance(terminal, str) or (is_tuple and states.nlevels > 1)
    if is_one or not isinstance(terminal, Iterable):
        terminal = [terminal]
    labels = as_index(terminal)
    # Zeros and ones for every state are a mask too, and not the states 0 and 1 over and over.
    is_mask = labels.dtype == bool or (labels.has_duplicates and set(labels) == {0, 1})
    if is_mask and len(labels) == len(states):
        keys = terminal.index if isinstance(terminal, pd.Series) else states
        mask[locate(keys, states, "state", "terminal")] = labels
    elif len(labels):
        mask[locate(labels, states, "state", "terminal")] = True
    if mask.all():
        raise InputError("terminal lists every state, which leaves nothing to choose.")
    return mask


def available_mask(
    available: Flags | None, states: pd.Index, actions: pd.Index, is_terminal: np.ndarray
) -> np.ndarray:
    """Booleans (S, A), all False in terminal rows."""
    flags = align(True if available is None else available, states, actions, "available")
    flags[is_terminal] = 0
    if not np.isin(flags, (0, 1)).all():
        state, action = np.argwhere(~np.isin(flags, (0, 1)))[0]
        raise InputError(
            f"available must be True or False for every pair, but is {flags[state, action]} at "
            f"state {show(states[state])}, action {show(actions[action])}."
        )
    stuck = ~flags.any(axis=1) & ~is_terminal
    if stuck.any():
        raise InputError(
            f"No action is available in the states {listing(states[stuck])}. "
            "Give each an action, or list it in `terminal`."
        )
    return flags.astype(bool)


def map_coordinates(coordinates: object, states: pd.Index) -> np.ndarray | None:
    if coordinates is None:
        on_grid = states.nlevels == 2 and all(level.dtype.kind in "iuf" for level in states.levels)
        return states.to_frame(allow_duplicates=True).to_numpy(float) if on_grid else None
    array = real_array(coordinates, "coordinates").copy()
    if array.shape != (len(states), 2) or not np.isfinite(array).all():
        raise InputError(f"coordinates must be finite numbers of shape ({len(states)}, 2).")
    return array


def require_known_dynamics(problem: TabularSpace, what: str) -> None:
    if problem.uncertainty is not None:
        raise InputError(
            f"{what} takes the dynamics as known, but these were estimated. To treat the estimate "
            "as exact, pass `mdp.replace(transitions=mdp.transitions)`."
        )
