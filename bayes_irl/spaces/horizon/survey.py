"""A problem with a deadline as results read it. A key is that of a situation in a `Lattice`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from bayes_irl.data.alignment import unnested
from bayes_irl.data.argument_types import Labels, NamedFeatures, States, Values, Weights
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted
from bayes_irl.data.features import Features
from bayes_irl.data.labels import as_index, locate
from bayes_irl.data.wording import label, quoted, share_of
from bayes_irl.errors import InputError
from bayes_irl.spaces import survey
from bayes_irl.spaces.horizon.lattice import Lattice
from bayes_irl.spaces.space import PairValues
from bayes_irl.spaces.survey import ChoiceRows, Line, Sheet, StateList, Survey, Tally, View
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.steps import logged_steps, step_array
from bayes_irl.spaces.tabular.survey import TabularSurvey

# With more pairs than this over all the steps, results list only the logged situations.
MOST_LISTED = 50_000


@dataclass(frozen=True, eq=False)
class HorizonSurvey(Survey):
    words = TabularSurvey.words._replace(
        state="situation",
        region="situation",
        mle="the frequencies at each step in each state",
        about_mle="The MLE policy is the frequency at each step in each state, slightly smoothed.",
        about_policy="A situation is a state at a step. Where one has few choices, its estimate "
        "leans on the features and on other steps, so it need not follow the observed frequency.",
        about_residual="The residual is the same at every step.",
    )
    space: TabularSpace

    def at(self, given: States | Labels | None = None) -> StateList:
        if given is None:
            return self.sample().states
        return self._listed(self._find(cast(Labels, given)))

    def places(self) -> tuple[StateList, Callable[[StateList], pd.Index]]:
        """Each state at the first step, with the choices of all the steps."""
        return self._pooled.at(), self._pooled.names

    def observed(self, state: object, step: int) -> StateList:
        keys, available, _ = self._pooled.observed(state, step)
        return StateList(step * self.space.n_states + keys, available)

    def final_value(self, state: StateList) -> float:
        values = self.space.final_value
        return 0.0 if values is None else values[state.keys[0] % self.space.n_states]

    def labels(self, states: StateList) -> pd.Index:
        step, state = np.divmod(states.keys, self.space.n_states)
        own = self.space.states[state]
        parts = [own.get_level_values(level) for level in range(own.nlevels)]
        names = own.names if own.nlevels > 1 else ["state"]
        return pd.MultiIndex.from_arrays([self.space.steps[step], *parts], names=["step", *names])

    def names(self, states: StateList) -> pd.Index:
        step, state = np.divmod(states.keys, self.space.n_states)
        places = zip(self.space.states[state], self.space.steps[step], strict=True)
        return pd.Index([f"{label(each)} at step {time}" for each, time in places])

    def coordinates(self, states: StateList) -> dict[str, pd.Index]:
        return {"state": self.labels(states), "step": self.labels(states).get_level_values(0)}

    def columns(self, features: NamedFeatures, states: StateList) -> np.ndarray:
        values = cast(Features, features).values
        step, state = np.divmod(states.keys, self.space.n_states)
        return values[state] if values.ndim == 3 else values[step, state]

    def mean_variance(self, weights: PairValues | None) -> float:
        return self._pooled.mean_variance(weights)

    def facts(self) -> dict[str, str]:
        facts, steps = self._pooled.facts(), self.space.steps
        deadline = f"{counted(len(steps), 'step')} ({steps[0]} to {steps[-1]}), discount"
        return facts | {"Problem": facts["Problem"].replace("discount", deadline)}

    def size(self) -> str:
        return f"{counted(len(self.space.steps), 'step')}, {self._pooled.size()}"

    def extent(self) -> tuple[str, None]:
        shown, steps = int(self._visits.any(axis=1).sum()), len(self.space.steps)
        return f"{self._pooled.extent()[0]} It shows {share_of(shown, steps, 'step')}.", None

    def pair_weights(self, weights: Weights) -> tuple[StateList, np.ndarray]:
        space = self.space
        if isinstance(weights, Mapping):
            labels, actions, values = survey.read_pairs(weights, space.actions)
            if len(keys := self._find(labels)) != len(labels):
                raise InputError(
                    "With a `horizon`, `weights` must say at which step, as in "
                    "{((step, state), action): 1}."
                )
            if (missing := ~space.available[keys % space.n_states, actions]).any():
                pair = (keys % space.n_states * space.n_actions + actions)[missing][0]
                raise InputError(f"weights: {space.describe_pair(pair)} is unavailable.")
            keys, rows = np.unique(keys, return_inverse=True)
            table = np.zeros((len(keys), space.n_actions))
            np.add.at(table, (rows, actions), values)
        else:
            table = Lattice.whole(space).at(step_array(space, cast(Values, weights), "weights"))
            table = table[keys := np.flatnonzero(table.any(axis=1))]
        return self._listed(keys), survey.checked_weights(table, "weights")

    def is_shaped(self, table: np.ndarray) -> bool:
        # The last step shows how the rewards of a state's actions differ, and may show no more.
        return np.abs(table.sum(axis=1)).max() > survey.CANCELLED * np.abs(table).max()

    @property
    def action_counts(self) -> np.ndarray:
        return self._pooled.action_counts

    def choices(self, demos: Demonstrations) -> ChoiceRows:
        space, log = self.space, demos.to_log()
        step, rows = logged_steps(space, log), self._pooled.choices(demos)
        if (faulty := log.is_choice & ((step < 0) | (step >= len(space.steps)))).any():
            row, where = log.where(faulty)
            raise InputError(
                f"{where}: a choice is logged at step {step[row] + space.first_step}, but the "
                f"MDP's steps are {space.steps[0]} to {space.steps[-1]}. Correct its `first_step` "
                "or its `horizon`, or leave the row out."
            )
        keys = step[log.is_choice] * space.n_states + rows.state
        is_small = len(space.steps) * space.available.size <= MOST_LISTED
        listed = np.arange(len(space.steps) * space.n_states) if is_small else np.unique(keys)
        states = StateList(listed, space.available[listed % space.n_states])
        positions = listed.searchsorted(keys)
        rows = rows._replace(states=states, pair=positions * space.n_actions + rows.action)
        return rows._replace(states=states._replace(counts=rows.counts))

    def sample(self) -> ChoiceRows:
        return self._sample

    def regions(self, sample: ChoiceRows) -> tuple[np.ndarray, str]:
        return np.arange(len(sample.states.keys)), "each state at each step"

    def locate_region(self, members: StateList) -> str:
        step, state = divmod(int(members.keys[0]), self.space.n_states)
        return f"in state {quoted(self.space.states[state])} at step {self.space.steps[step]}"

    def line(self, view: View) -> Line:
        """Along the steps in one state, or `at` one step along the states."""
        space = self.space
        view.refuse(("between",), "is for continuous states, and these are finite. Leave it out.")
        if view.along is None and (view.at is not None or self._are_several(view.states)):
            step, line = self._step(view), self._pooled.line(view._replace(at=None))
            states = self._listed(step * space.n_states + line.states.keys)
            return line._replace(states=states, title=f"{line.title}, at step {space.steps[step]}")
        if (
            view.along not in (None, "step")
            or view.at is not None
            or self._are_several(view.states)
        ):
            raise InputError(
                'With a `horizon`, a plot runs either `along="step"` in one of the `states`, or '
                'along the states `at={"step": ...}`.'
            )
        state = self._steadiest if view.states is None else self._pooled.at(view.states).keys[0]
        states = self._listed(np.arange(len(space.steps)) * space.n_states + state)
        title = f"step, in state {quoted(space.states[state])}"
        return Line(states, title, space.steps.to_numpy(float), "states", is_curve=True)

    def overview(self) -> tuple[list[View], str]:
        note = " These run along the steps in one state, and along the states at one step."
        return [View(), View(at={})], note + " Any map is of that step."

    @property
    def has_plane(self) -> bool:
        return self._pooled.has_plane

    def plane(self, view: View) -> tuple[StateList, Sheet]:
        step, (states, sheet) = self._step(view), self._pooled.plane(view._replace(at=None))
        titles = [f"{sheet.titles[0]}, at step {self.space.steps[step]}", sheet.titles[1]]
        return self._listed(step * self.space.n_states + states.keys), sheet._replace(titles=titles)

    def tallies(self, view: View) -> list[Tally]:
        edges = np.append(self.space.steps, self.space.steps[-1] + 1) - 0.5
        return [*self._pooled.tallies(view), Tally(self._visits.sum(axis=1), edges, "step")]

    @cached_property
    def _sample(self) -> ChoiceRows:
        assert self.demos is not None
        return self.choices(self.demos)

    @cached_property
    def _pooled(self) -> TabularSurvey:
        """Of all the steps together."""
        space, demos = self.space, self.demos
        counts = np.zeros(space.available.shape) if demos is None else demos.counts(space)
        return TabularSurvey(space, demos, counts)

    @cached_property
    def _visits(self) -> np.ndarray:
        """(T, S)."""
        rows, size = self.sample(), len(self.space.steps) * self.space.n_states
        visits = np.bincount(rows.states.keys[rows.state], rows.weight, size)
        return visits.reshape(-1, self.space.n_states)

    @property
    def _steadiest(self) -> int:
        """The state that the log shows best over the whole horizon."""
        choosing = self.space.available.sum(axis=1) > 1
        return int(np.argmax(np.log1p(self._visits).sum(axis=0) * choosing))

    def _step(self, view: View) -> int:
        """The step that a plot is `at`, by default the one with the most states logged."""
        at = {} if view.at is None else dict(view.at)
        if at.keys() - {"step"}:
            raise InputError('With a `horizon`, `at` names only the step, as in {"step": 3}.')
        if not at:
            return int(np.count_nonzero(self._visits, axis=1).argmax())
        return int(locate(as_index([at["step"]]), self.space.steps, "step", "`at`")[0])

    def _are_several(self, states: Labels | None) -> bool:
        return states is not None and len(self._pooled.at(states).keys) > 1

    def _listed(self, keys: np.ndarray) -> StateList:
        available = self.space.available[keys % self.space.n_states]
        return StateList(keys, available, self.sample().states.counts_at(keys))

    def _find(self, given: Labels) -> np.ndarray:
        """The keys of some (step, state), or of some states at every step."""
        space, labels = self.space, unnested(survey.one_or_several(given))
        if labels.nlevels != space.states.nlevels + 1:
            states = survey.positions(labels, space.states, "state")
            return (np.arange(len(space.steps))[:, None] * space.n_states + states).ravel()
        step = locate(labels.get_level_values(0), space.steps, "step", "`states`")
        state = locate(as_index(labels.droplevel(0)), space.states, "state", "`states`")
        return step * space.n_states + state
