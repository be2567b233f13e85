"""What an engine returns, and the one thing that results may ask."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import ArrayLike, FeatureSet, States, Values
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import product_index
from bayes_irl.engines.estimates import (
    ContinuousPolicy,
    ContinuousReward,
    LeastSquaresReward,
    Policy,
)
from bayes_irl.engines.findings import (
    Identification,
    Interval,
    TaskFloor,
    Verdict,
    band_levels,
    drawn_band,
    why_no_evidence,
)
from bayes_irl.engines.panelists import Panelists
from bayes_irl.engines.population import Population
from bayes_irl.engines.rewards import DrawnRewards
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.errors import InputError
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.memory import require_memory
from bayes_irl.model.model import QUANTITIES, VERDICT_QUANTITIES, Model
from bayes_irl.model.terms.people import PersonEffects
from bayes_irl.model.terms.term import ColumnTerm
from bayes_irl.spaces.space import Space
from bayes_irl.spaces.survey import ChoiceRows, StateList, Survey
from bayes_irl.spaces.tabular.modes import Modes

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

# Enough for a mean over the draws, though not for the ends of a band.
FEW_DRAWS = 200
# Draws past this many values are read in pieces. Each takes a pass over them, so few are made.
HELD_VALUES, MOST_PIECES = 2**25, 8
NO_TASKS = "This needs the posterior of several tasks, which `fit_tasks` returns."


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(ABC):
    """A `model`'s posterior, as an engine found it under some `settings`.

    Answers are in the reward's units, with any draws on the last axis, one chain after another.
    The "policy" is that of the choices, with any lapses.
    A quantity over states is read at a `StateList` from the `survey`, and is 0 at unavailable
    pairs. "coefficients" always means the features' own. A further term goes by its name.

    The methods that are not abstract have defaults for a fit that lacks the ability.
    """

    # As many folds as a report can wait for.
    affordable_folds: ClassVar[int]
    model: Model
    settings: Settings
    # Sentences, for a loaded fit that lacks its priors or the user's functions.
    why_no_refit: str | None = None
    # None where all people are taken to be alike.
    population: Population | None = None

    # Making one.

    @classmethod
    @abstractmethod
    def run(cls, model: Model, settings: Settings, given: Chains | None = None) -> Self:
        """`given` draws of the model's sites take the place of NUTS's."""

    @classmethod
    @abstractmethod
    def numpyro_inputs(cls, model: Model) -> Inputs:
        """What `reward_model` takes, for a user's own inference."""

    @staticmethod
    @abstractmethod
    def fit_policy(
        demos: Demonstrations,
        space: Space,
        features: FeatureSet | None,
        penalty: float,
        floor: float,
    ) -> Policy | ContinuousPolicy:
        """Algorithm 1's first step."""

    @staticmethod
    @abstractmethod
    def shape_reward(
        policy: object,
        space: Space,
        features: FeatureSet | None,
        weights: Values | Callable | None,
        ridge: float,
        states: Demonstrations | States | None,
        potential_basis: FeatureSet | ArrayLike | None,
        /,
    ) -> LeastSquaresReward | ContinuousReward:
        """Algorithm 1's second step."""

    def refit(self, model: Model, draws: int | None = None) -> Self:
        """Another model's closed form, from the same seed and by default with as many draws.

        People stay in or out as they are here, with as many types, so that the two compare.
        """
        return self._run_again(replace(model, people=self._settled(model.people)), draws)

    @cached_property
    def with_population(self) -> Self:
        """The fit itself, or one with the people whom `people="auto"` found too alike to matter."""
        effects = self.model.people
        if self.population is not None or effects is None or not self.model.has_people:
            return self
        return self._run_again(replace(self.model, people=replace(effects, is_optional=False)))

    def require_refit(self) -> None:
        if self.why_no_refit:
            raise InputError(f"This needs a new fit. {self.why_no_refit}")

    def closed_form(self) -> Self:
        """The fit itself, or the closed form of the model that NUTS sampled."""
        return self._run_again(self.model) if self.statistics else self

    def settle(self) -> None:  # noqa: B027
        """Work out whatever the default summaries take from random draws, to save it."""

    def thinned(self) -> Self:
        """The same posterior with `FEW_DRAWS`, where that saves time."""
        return self

    @property
    def unsampled(self) -> Self:
        """The same posterior, whose survey's `sample` is the whole log."""
        return self

    # What it is about.

    @property
    def space(self) -> Space:
        return self.model.task.space

    @property
    def demos(self) -> Demonstrations | None:
        return self.model.task.likelihood.demos

    @property
    def feature_names(self) -> pd.Index:
        return self.model.coefficients.features.names

    @property
    @abstractmethod
    def survey(self) -> Survey: ...

    @property
    def task_names(self) -> pd.Index:
        """Empty unless it was fitted to several tasks."""
        return pd.Index([])

    def in_task(self, name: Hashable) -> Fit:
        """The same posterior, as it shows in one task."""
        raise InputError(NO_TASKS)

    def task_floors(self) -> list[TaskFloor]:
        raise InputError(NO_TASKS)

    @property
    def whole(self) -> Fit:
        """The fit itself, or that of all the tasks if this shows only one."""
        return self

    @property
    def views(self) -> list[Fit]:
        """The fit as it shows in each of the user's MDPs."""
        return [self]

    @property
    def face(self) -> Fit:
        """The fit as the user meets it."""
        return self

    @cached_property
    def effects(self) -> dict[str, ColumnTerm]:
        """The user's further terms."""
        terms = (term for term in self.model.terms[1:] if term.scales)
        return {term.name: term for term in terms if isinstance(term, ColumnTerm)}

    @cached_property
    def rows(self) -> dict[str, pd.Index]:
        """The labels of each quantity that is not over states, named for its dimension."""
        scales = pd.Index([scale.name for scale in self.model.scales], name="term")
        rows = {"coefficients": self.feature_names.rename("feature"), "residual_scale": scales}
        rows |= {name: pd.Index([name]) for name in self.model.chances}
        for name, term in self.effects.items():
            rows[name] = term.features.names.rename(f"{name}_column")
        for name, axes in ({} if self.population is None else self.population.axes).items():
            # In the draws the varying features need a dimension of their own, but not in a table.
            named = [a.rename("feature") if a.name == "varying_feature" else a for a in axes]
            rows[name] = product_index(named)
        return rows

    @property
    def axes(self) -> dict[str, tuple[pd.Index, ...]]:
        """The `rows`, with an index for each dimension of the draws."""
        own = {} if self.population is None else self.population.axes
        own = own | dict.fromkeys([*self.model.chances, *VERDICT_QUANTITIES], ())
        return {name: own.get(name, (rows,)) for name, rows in self.rows.items()}

    @property
    def names(self) -> tuple[str, ...]:
        """Every quantity."""
        return tuple(dict.fromkeys([*QUANTITIES, *self.rows]))

    # The posterior.

    def band(self, name: str, prob: float = 0.9, states: StateList | None = None) -> Marginals:
        """The mean, the sd, and as `quantiles` the ends of the central band. None: the default."""
        if name in self.model.chances:
            return drawn_band(self.chance_draws(name)[None], prob, "hazen")
        if (population := self.population) is None or name not in population.axes:
            return self._band(name, prob, states)
        unit = self.model.temperature ** population.is_in_reward_units(name)
        mean, sd, ends = population.band(name, band_levels(prob))
        return Marginals(unit * mean.ravel(), unit * sd.ravel(), unit * ends.reshape(2, -1))

    def draws(self, name: str, states: StateList | None = None) -> np.ndarray:
        """All of them at once."""
        if name in self.model.chances:
            return self.chance_draws(name)[None]
        if (population := self.population) is None or name not in population.axes:
            return self._draws(name, states)
        size, what = len(self.rows[name]), f"Holding every draw of the {name.replace('_', ' ')}"
        require_memory(2 * size * population.n_draws, what, "Use `summary`, or fewer `draws`.")
        unit = self.model.temperature ** population.is_in_reward_units(name)
        return unit * population.draws(name).reshape(size, -1)

    def chance_draws(self, name: str) -> np.ndarray:
        """(draws,) of the "lapse" or the "discount", whether or not it is learnt."""
        chance, known = self.model.chances.get(name), {"lapse": 0, "discount": self.space.discount}
        if chance is not None and chance.is_learnt:
            return self._learnt_chance_draws(name)
        return np.full(
            self.settings.n_draws, known[name] if chance is None else chance.fixed, float
        )

    def policy_lapses(self) -> np.ndarray:
        """(draws,) of the lapse as the policy has it: 0 where it is `left_out`."""
        return self.chance_draws("lapse") * ("lapse" not in self.left_out)

    @property
    def left_out(self) -> tuple[str, ...]:
        """Any of "lapse" and "smooth" that the model allows for, but that could move no band.

        Their own draws then say what the log allows, and all else takes them as 0.
        """
        return ("lapse",)

    def _learnt_chance_draws(self, name: str) -> np.ndarray:
        return np.zeros(self.settings.n_draws)

    @abstractmethod
    def _band(self, name: str, prob: float, states: StateList | None) -> Marginals:
        """Of a quantity of the mean person's."""

    @abstractmethod
    def _draws(self, name: str, states: StateList | None) -> np.ndarray: ...

    @abstractmethod
    def reward_function(self, draw: int | None) -> Callable[[StateList], np.ndarray]:
        """One draw's reward (n, A), or the mean's, quick enough to ask at each step of an agent."""

    def advantage_function(self, draw: int | None) -> Callable[[StateList], np.ndarray]:
        """As `reward_function`, shaped into the temperature times the log policy that is meant."""
        drawn = self._advantages
        return partial(rows_at, drawn.mean(axis=0) if draw is None else drawn[draw])

    @cached_property
    def _advantages(self) -> np.ndarray:
        rewards = self.rewards()
        shape = rewards.n_draws, *rewards.counts.shape
        require_memory(
            math.prod(shape), "Holding every draw's advantage", "Fit with fewer `draws`."
        )
        held = np.empty(shape)
        for batch in rewards.posterior(rewards.n_draws):
            held[batch.positions] = self.model.temperature * batch.log_policy
        return held

    def pieces(self, states: StateList) -> list[StateList]:
        """The `states`, in runs at which all the draws of a NUTS fit can be held."""
        count = min(1 + self.settings.n_draws * states.available.size // HELD_VALUES, MOST_PIECES)
        return [states.take(rows) for rows in np.array_split(np.arange(len(states.keys)), count)]

    @abstractmethod
    def scan_policies(self, states: StateList, visit: Callable[[np.ndarray], None]) -> Marginals:
        """The policy's 90% band from enough draws for a check. `visit` gets each batch of them."""

    @abstractmethod
    def mean_policy(self, states: StateList, rough: bool = False) -> np.ndarray:
        """(n, A). A `rough` one may take a short cut that is good enough for a fold's score."""

    @abstractmethod
    def floor(self, states: StateList) -> np.ndarray:
        """The reward's sd (n, A) if the policy were known. It is estimated apart from the band."""

    @property
    @abstractmethod
    def mode(self) -> np.ndarray:
        """The closed form's, of the coefficients."""

    @property
    def mode_policy(self) -> np.ndarray | None:
        """(S, A) at the `mode`, where the coefficients are all that is learnt."""
        return None

    def coefficient_draws(self) -> np.ndarray:
        """(K, any number) for a function of the coefficients: more, where they are cheap."""
        return self.draws("coefficients")

    def coefficient_sum(self, weights: np.ndarray, prob: float) -> Interval:
        return Interval.of_draws(weights @ self.coefficient_draws(), prob)

    @abstractmethod
    def pair_sum(self, name: str, states: StateList, weights: np.ndarray, prob: float) -> Interval:
        """Of the "reward" or the "policy", under the survey's `pair_weights`."""

    @abstractmethod
    def sum_floor(self, states: StateList, weights: np.ndarray) -> float:
        """As `floor`, for such a sum of rewards."""

    def is_shaped(self, states: StateList, weights: np.ndarray) -> bool:
        """Whether such a sum can change without changing any choice."""
        return self.survey.is_shaped(weights)

    # People. Each of these needs a `population`.

    def panelists(self, rows: ChoiceRows) -> Panelists:
        """Those who made some `rows` of the fitted log, as the fit knows them."""
        population, people = self.population, self.demos and self.demos.to_log().people
        assert population is not None and people
        values = self._functions_at(population.surface.vectors, rows.states)
        return Panelists.fitted(population, values, rows, people.choices)

    def new_panelists(self, rows: ChoiceRows, people: pd.Index | None) -> Panelists:
        """Those who made any `rows`, as strangers. Only their covariates are found by name."""
        population, effects = self.population, self.model.people
        assert population is not None and effects is not None
        if effects.covariates is not None and people is None:
            raise InputError(
                "This fit predicts people from their `covariates`, but the log does not say who "
                "chose. Name that column in `person`."
            )
        given = None if effects.covariates is None else effects.covariates.of(people)
        values = self._functions_at(population.surface.vectors, rows.states)
        return Panelists.new(population, values, rows, given)

    @abstractmethod
    def _functions_at(self, vectors: np.ndarray, states: StateList) -> np.ndarray:
        """From functions (p, C) as the space holds them to (n, A, C), up to a level by state."""

    # Point estimates.

    @abstractmethod
    def mle(self, states: StateList) -> np.ndarray:
        """The penalised maximum-likelihood policy (n, A)."""

    @property
    @abstractmethod
    def mle_policy(self) -> np.ndarray | ContinuousPolicy:
        """The same, as the user gets it."""

    @property
    @abstractmethod
    def least_squares(self) -> LeastSquaresReward | ContinuousReward:
        """Algorithm 1 applied to it."""

    def sound_least_squares(self) -> np.ndarray | None:
        """Its coefficients, if they are quick to find and rest on enough data to show unasked."""
        return None

    # How far to trust it.

    @property
    @abstractmethod
    def converged(self) -> bool:
        """Whether the closed form did, for the mean person."""

    @property
    def all_converged(self) -> bool:
        return self.converged and (self.population is None or self.population.converged)

    @property
    @abstractmethod
    def statistics(self) -> dict[str, np.ndarray]:
        """NUTS's, each (chains, draws). The closed form has none."""

    @abstractmethod
    def watched_rewards(self) -> np.ndarray:
        """NUTS's draws (pairs, draws) at an even sample: enough to see chains that sit apart."""

    @property
    @abstractmethod
    def identification(self) -> Identification: ...

    @abstractmethod
    def verdict(self, weights: np.ndarray) -> Verdict:
        """Whether the data or the prior set a weighted sum of the coefficients."""

    def set_by_data(self) -> np.ndarray:
        """(K,) whether each coefficient's own `verdict` is the data."""
        alone = np.eye(len(self.feature_names))
        return np.array([self.verdict(each).identified_by == "data" for each in alone])

    @abstractmethod
    def trouble(self) -> list[str]:
        """What only this kind of fit can know to be wrong, in plain sentences."""

    def fold_notes(self) -> list[str]:
        """What a refit to part of the log still takes from the whole."""
        return []

    # What not every kind of fit has.

    def logit_slopes(self, policy: np.ndarray) -> np.ndarray | None:
        """The log policy's derivatives (n, A, K) in the coefficients, at the default states."""
        return None

    def leading_features(self, states: StateList, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions and values (n, A, k) of all, or of the `wanted` number that count most."""
        values = self.survey.columns(self.model.coefficients.features, states)
        return np.arange(values.shape[2]), values

    def leverages(self) -> np.ndarray | None:
        """(n,) how far each default state's own choices set its policy, if there are no slopes."""
        return None

    def why_no_evidence(self, model: Model) -> str | None:
        """What keeps the evidence of a fit of `model` from being computed, as a clause."""
        return why_no_evidence(model)

    def why_held_out(self, model: Model) -> str | None:
        """Why checks compare fits of `model` by held-out scores and not by their evidence."""
        return self.why_no_evidence(model)

    @abstractmethod
    def log_evidence(self) -> float: ...

    def residual_gain(self) -> float:
        """The log evidence at the learnt residual's median scales, less the features' alone."""
        raise _needs_listed_states("The evidence")

    def added_residual_gain(self, model: Model) -> float:
        """The `residual_gain` of a `model` that is this one with all those scales learnt."""
        return self.refit(model).residual_gain()

    @abstractmethod
    def log_policies(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches (n, A, draws) at the survey's `counted` states, each after its positions."""

    @abstractmethod
    def prior_draws(self, count: int, seed: int) -> dict[str, np.ndarray]:
        """Draws of each quantity that has a prior.

        "counted_policy" is at the survey's `counted` states, if those are not the default ones.
        """

    def smooth_modes(self) -> Modes:
        raise _needs_listed_states("The smooth term")

    def smooth_lengths(self) -> np.ndarray:
        raise _needs_listed_states("The smooth term")

    def rewards(self) -> DrawnRewards:
        """Whole rewards, under which other policies and problems can be solved."""
        raise _needs_listed_states("Solving for another policy or problem")

    # For the kinds of fit.

    def _run_again(self, model: Model, draws: int | None = None) -> Self:
        self.require_refit()
        return self.run(model, replace(self._closed_form_settings(draws), progress=False))

    def _settled(self, effects: PersonEffects | None) -> PersonEffects | None:
        """With all that was left to the engine as this fit has it."""
        if effects is None or (population := self.population) is None:
            return None
        varying, types = population.moving[population.own_varying], population.n_types
        if types == 1 and not len(varying):
            return None
        found = replace(effects, varying=varying, correlated=population.correlated, types=types)
        return replace(found, is_optional=False)

    def _closed_form_settings(self, draws: int | None = None) -> Settings:
        return replace(
            self.settings, method="closed_form", chains=1, draws=draws or self.settings.draws
        )

    def _part(self, name: str, joined: np.ndarray) -> np.ndarray:
        """One column term's rows of values (K, ...) for all of them. One of scale 0 has zeros."""
        if name in (places := self.model.places):
            return joined[places[name]]
        return np.zeros((len(self.effects[name]), *joined.shape[1:]))


def rows_at(table: np.ndarray, states: StateList) -> np.ndarray:
    return table[states.keys]


def _needs_listed_states(what: str) -> InputError:
    return InputError(f"{what} needs a finite MDP. Fit binned states (`bins`) with `MDP.estimate`.")
