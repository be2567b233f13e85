"""A fit in the latent vector, by either engine: of tasks, deadlines, routes or preferences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn, Self, cast

import numpy as np

from bayes_irl.engines.batching import evenly_spread
from bayes_irl.engines.closed_form.layered.draws import Diagnosis, Drawn
from bayes_irl.engines.closed_form.layered.floors import floor_root
from bayes_irl.engines.closed_form.layered.latent import Latent
from bayes_irl.engines.closed_form.layered.pooled import Recipes, pushed
from bayes_irl.engines.expansion import ExpandedDraws
from bayes_irl.engines.findings import Identification, Interval, Verdict, band_levels, drawn_band
from bayes_irl.engines.fit import FEW_DRAWS, Fit
from bayes_irl.engines.identification import Freedoms
from bayes_irl.engines.layered_run import run_layered
from bayes_irl.engines.layered_worlds import LayeredRewards
from bayes_irl.engines.mle_policy import FLOOR, PENALTY, tabular_policy
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.errors import InputError
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals
from bayes_irl.linalg.softmax import average
from bayes_irl.memory import require_memory
from bayes_irl.model.likelihoods import behaviour
from bayes_irl.model.model import Model
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.layers import BATCH_VALUES, Solved
from bayes_irl.spaces.survey import StateList, Survey, Surveyed
from bayes_irl.spaces.tabular.modes import Modes
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.survey import TabularSurvey

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

# A band on the policy takes a solve for each draw. It uses fewer draws past this much `work`.
SOLVED_WORK, FEWEST_SOLVED = 400_000_000, 39
WATCHED_PAIRS = 100
# Of a sum's sd under one unit of noise in each reward: a floor that is only round-off.
NO_FLOOR = 1e-3
# Of its prior's variance: a sum with an open coefficient in it that keeps this much is open too.
OPEN_SHARE = 0.02


def _needs_one_problem(what: str) -> NoReturn:
    raise InputError(f"{what} needs a log of choices in one endless MDP, and nothing else.")


@dataclass(frozen=True, eq=False, kw_only=True)
class LayeredFit(Fit):
    """It holds draws of the reward's parts, and solves each when a policy is asked for."""

    affordable_folds = 5
    drawn: Drawn
    diagnosis: Diagnosis
    recipes: Recipes | None = None  # with a population
    sampler_statistics: dict[str, np.ndarray] = field(default_factory=dict)
    _bands: dict[tuple[str, float, bytes], Marginals] = field(
        default_factory=dict, repr=False, init=False
    )

    @classmethod
    def run(cls, model: Model, settings: Settings, given: Chains | None = None) -> Self:
        if given is not None:
            _needs_one_problem("`from_numpyro`")
        latent, survey = Latent(model), _survey(model)
        fit = cls(model=model, settings=settings, **run_layered(latent, survey, settings)._asdict())
        vars(fit).update({"survey": survey} | ({} if model.sharpness else {"latent": latent}))
        return fit

    @classmethod
    def numpyro_inputs(cls, model: Model) -> Inputs:
        _needs_one_problem("`numpyro_model`")

    @staticmethod
    def fit_policy(*_: object) -> NoReturn:
        _needs_one_problem("`fit_policy`")

    @staticmethod
    def shape_reward(*_: object) -> NoReturn:
        _needs_one_problem("The least-squares reward")

    @cached_property
    def latent(self) -> Latent:
        return Latent(self.model)

    @cached_property
    def survey(self) -> Survey:
        return _survey(self.model)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in super().names if name != "least_squares_reward")

    # The draws, at temperature 1.

    def reward_draws(self, positions: np.ndarray | slice) -> np.ndarray:
        """(cells, draws)"""
        return self.latent.reward(self.drawn.parts[:, positions])

    @cached_property
    def centre(self) -> np.ndarray:
        """The parts' mean."""
        return self.drawn.parts.mean(axis=1)

    def spread_out(self, count: int | None = None) -> np.ndarray:
        """The positions of at most `count` draws, and no more than it is affordable to solve."""
        total, affordable = self.settings.n_draws, SOLVED_WORK // self.latent.layers.work
        count = min(count or total, total, max(affordable, FEWEST_SOLVED))
        return evenly_spread(count, total)

    def solutions(self, keys: np.ndarray, positions: np.ndarray) -> Iterator[Solved]:
        """Of the draws at some `positions`, each solved exactly."""
        central = self.latent.solve(self.centre, keys)
        for position in positions:
            yield self.latent.solve(self.drawn.parts[:, position], keys, central, self.centre)

    def _batches(
        self, name: str, states: StateList, positions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions, and the draws there of a quantity over `states`, in the reward's units."""
        layers, unit = self.latent.layers, self.model.temperature
        size = BATCH_VALUES // max(states.available.size, layers.from_pairs.shape[0]) + 1
        solutions, lapses = self.solutions(states.keys, positions), self.policy_lapses()
        with progress_bar("Drawing", len(positions), "draws", self.settings.progress) as bar:
            for batch in np.split(positions, range(size, len(positions), size)):
                if name == "reward":
                    values = unit * self._at(states, self.reward_draws(batch))
                elif name == "potential":
                    values = unit * np.column_stack([next(solutions).value for _ in batch])
                else:
                    meant = np.dstack([np.exp(next(solutions).log_policy) for _ in batch])
                    meant *= states.available[..., None]
                    values = behaviour(meant, states.available, lapses[batch])
                yield batch, values
                bar.update(len(batch))

    def _at(self, states: StateList, rewards: np.ndarray) -> np.ndarray:
        """From (cells, m) to (n, A, m)."""
        return rewards[self.latent.layers.cells(states.keys)] * states.available[..., None]

    def _streamed(
        self,
        name: str,
        prob: float,
        states: StateList,
        positions: np.ndarray,
        visit: Callable[[np.ndarray], None] = lambda _: None,
    ) -> Marginals:
        kept = StreamingMarginals.held(len(positions), band_levels(prob))
        size = states.available.size * kept
        require_memory(size, "This summary", "Ask for fewer `states`, or fit with fewer `draws`.")
        stream = StreamingMarginals(len(positions), band_levels(prob))
        for _, values in self._batches(name, states, positions):
            stream.add(values)
            visit(values)
        return stream.result()

    # What any fit answers.

    def thinned(self) -> Self:
        return self if self.statistics or self.settings.n_draws <= FEW_DRAWS else self._with_few

    @cached_property
    def _with_few(self) -> Self:
        few = self._like(drawn=self.drawn.take(slice(FEW_DRAWS)))
        vars(few)["settings"] = self._closed_form_settings(FEW_DRAWS)
        return few

    def _like(self, **changes: object) -> Self:
        """A copy that keeps what was worked out from the model."""
        other = replace(self, **changes)  # type: ignore[arg-type]
        kept = vars(self).keys() & {"latent", "survey", "floor_root"}
        vars(other).update({name: vars(self)[name] for name in kept})
        return other

    def _band(self, name: str, prob: float, states: StateList | None) -> Marginals:
        if name in self.rows:
            return drawn_band(self._draws(name, None), prob, "weibull")
        states = states or self.survey.at()
        if (key := (name, prob, states.keys.tobytes())) not in self._bands:
            self._bands[key] = self._found_band(name, prob, states)
        return self._bands[key]

    def _found_band(self, name: str, prob: float, states: StateList) -> Marginals:
        if name == "reward":
            return self._streamed(name, prob, states, np.arange(self.settings.n_draws))
        if (expansion := self._expansion(states)) is None:
            return self._streamed(name, prob, states, self.spread_out())
        unit = 1.0 if name == "policy" else self.model.temperature
        return Marginals(*(unit * each for each in expansion.marginals(name, band_levels(prob))))

    def _expansion(self, states: StateList) -> ExpandedDraws | None:
        """Where the coefficients are all that is drawn, and a quadratic in them is enough."""
        if (latent := self.latent).has_noise or self.model.sharpness:
            return None
        central = latent.solve(self.centre, states.keys)

        def solve(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = latent.solve(coefficients, states.keys, central, self.centre)
            return found.log_policy, found.value

        draws = self.drawn.parts, self.policy_lapses()
        return ExpandedDraws.quadratic(solve, states.available, *draws, len(self.spread_out()))

    def _draws(self, name: str, states: StateList | None) -> np.ndarray:
        count, unit = self.settings.n_draws, self.model.temperature
        if name == "residual_scale":
            return unit * self.scale_draws
        if name in self.rows:
            return unit * self._part(name, self.drawn.parts)
        states = states or self.survey.at()
        remedy = "Use `summary`, which streams, or fit with fewer `draws`."
        require_memory(
            2 * count * states.available.size, f"Holding every draw of the {name}", remedy
        )
        batches = self._batches(name, states, np.arange(count))
        return np.concatenate([values for _, values in batches], axis=-1)

    @cached_property
    def scale_draws(self) -> np.ndarray:
        """(scales, draws) as `Model.scales` lists them. One that was left out is 0."""
        drawn, ones = self.drawn.scales, np.ones(self.settings.n_draws)
        return np.array([drawn.get(x.name, (x.fixed or 0.0) * ones) for x in self.model.scales])

    @property
    def left_out(self) -> tuple[str, ...]:
        return self.diagnosis.left_out

    def _learnt_chance_draws(self, name: str) -> np.ndarray:
        assert self.drawn.lapse is not None
        return self.drawn.lapse

    def smooth_modes(self) -> Modes:
        assert self.latent.modes is not None
        return self.latent.modes

    def smooth_lengths(self) -> np.ndarray:
        return self.drawn.scales["smooth_length"]

    def reward_function(self, draw: int | None) -> Callable[[StateList], np.ndarray]:
        parts = self.centre if draw is None else self.drawn.parts[:, draw]
        return partial(self._cells_at, self.model.temperature * self.latent.reward(parts[:, None]))

    def _cells_at(self, reward: np.ndarray, states: StateList) -> np.ndarray:
        return self._at(states, reward)[..., 0]

    def scan_policies(self, states: StateList, visit: Callable[[np.ndarray], None]) -> Marginals:
        positions = self.spread_out(FEW_DRAWS)
        if (expansion := self._expansion(states)) is None:
            return self._streamed("policy", 0.9, states, positions, visit)
        for policy in (expansion := expansion.take(positions)).policies():
            visit(policy)
        return expansion.marginals("policy", band_levels(0.9))

    def mean_policy(self, states: StateList, rough: bool = False) -> np.ndarray:
        positions = self.spread_out(FEW_DRAWS if rough else None)
        batches = self._batches("policy", states, positions)
        return np.sum([values.sum(axis=2) for _, values in batches], axis=0) / len(positions)

    def log_policies(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        states = self.survey.at()
        for positions, policy in self._batches("policy", states, np.arange(self.settings.n_draws)):
            yield positions, np.log(np.maximum(policy, TINY)) * states.available[..., None]

    @cached_property
    def floor_root(self) -> np.ndarray:
        """(parts, any) of the covariance if the policy were known."""
        return self.floor_root_at(self.survey.at())

    def floor_root_at(self, states: StateList) -> np.ndarray:
        """The same, if it were known only at some `states`."""
        variances = self.latent.variances(list(self.diagnosis.own))
        return floor_root(self.latent, self.centre, variances, states, self.settings.seed)

    def floor(self, states: StateList) -> np.ndarray:
        return self.spread_of(self.floor_root, states)

    def spread_of(self, root: np.ndarray, states: StateList) -> np.ndarray:
        """The reward's sd (n, A), from a `root` of the parts' covariance."""
        latent = self.latent
        parts = (latent.reward(root[:, each]) for each in latent.layers.batches(root.shape[1]))
        variances = sum(np.sum(each**2, axis=1, keepdims=True) for each in parts)
        return self.model.temperature * self._at(states, np.sqrt(variances))[..., 0]

    def _on_parts(self, states: StateList, weights: np.ndarray) -> np.ndarray:
        """Weights on rewards, as weights on the parts in the reward's units."""
        latent, cells = self.latent, self.latent.layers.cells(states.keys)[states.available]
        on_cells = np.bincount(cells, weights[states.available], len(latent.columns))
        return self.model.temperature * latent.on_parts(on_cells)

    def pair_sum(self, name: str, states: StateList, weights: np.ndarray, prob: float) -> Interval:
        if name == "reward":
            sums = self._on_parts(states, weights) @ self.drawn.parts
        else:
            batches = self._batches(name, states, self.spread_out())
            sums = np.concatenate([np.tensordot(weights, values, 2) for _, values in batches])
        return Interval.of_draws(sums, prob, "weibull")

    def sum_floor(self, states: StateList, weights: np.ndarray) -> float:
        return float(np.linalg.norm(self._on_parts(states, weights) @ self.floor_root))

    def is_shaped(self, states: StateList, weights: np.ndarray) -> bool:
        size = self.model.temperature * np.linalg.norm(weights)
        return bool(self.sum_floor(states, weights) > NO_FLOOR * size)

    @property
    def mode(self) -> np.ndarray:
        return self.model.temperature * self._part("coefficients", self.diagnosis.mode)

    def _functions_at(self, vectors: np.ndarray, states: StateList) -> np.ndarray:
        assert self.recipes is not None
        return self.recipes.at(self.latent, vectors, states.keys)

    def mle(self, states: StateList) -> np.ndarray:
        counts = np.zeros(states.available.shape)
        if self.demos is not None:
            counts = self.survey.sample().states.counts_at(states.keys)
        return tabular_policy(counts, states.available, PENALTY, FLOOR)

    @property
    def mle_policy(self) -> np.ndarray:
        return self.mle(self.survey.at())

    @property
    def least_squares(self) -> NoReturn:
        self.shape_reward()

    @property
    def converged(self) -> bool:
        return self.diagnosis.converged

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        return self.sampler_statistics

    def watched_rewards(self) -> np.ndarray:
        parts = self.drawn.parts[np.ptp(self.drawn.parts, axis=1) > 0]
        return parts[:: max(len(parts) // WATCHED_PAIRS, 1)]

    @cached_property
    def _freedoms(self) -> Freedoms:
        latent, features = self.latent, self.model.coefficients.features
        sds = np.sqrt(latent.variances(list(self.diagnosis.own)))[: latent.n_columns]
        differences = self.space.typical_differences(features, self.demos)
        return Freedoms(self.diagnosis.information, latent.prior.stretched(sds), differences)

    @cached_property
    def identification(self) -> Identification:
        mean = self.centre[: self.latent.n_columns]
        found = self._freedoms.identification(mean, self.diagnosis.open_ends)
        # A learnt spread grows to fit its categories.
        return found._replace(distance=found.distance * (self.model.coefficients.group < 0))

    def verdict(self, weights: np.ndarray) -> Verdict:
        variance = float(np.var(weights @ self.drawn.parts[: len(weights)]))
        is_open = weights[self.diagnosis.open_ends[:, : len(weights)].any(axis=0)].any()
        is_wide = variance > OPEN_SHARE * self._freedoms.prior_variance(weights)
        return self._freedoms.verdict(weights, variance, bool(is_open and is_wide))

    def trouble(self) -> list[str]:
        if self.statistics:
            return []
        if not self.converged:
            return [
                "The closed form did not converge, so its means and bands may be wrong. "
                'Use `method="nuts"`, or narrower priors.'
            ]
        rough = (
            "The posterior is far from Gaussian, so the closed form's bands are rough. "
            'For exact ones use `method="nuts"`.'
        )
        apart = (
            "The log bears on more of the residual than can be solved for together, so the bands "
            "are rough. Use coarser states, or compare a fit with `residual=None`."
        )
        return [rough] * bool(self.diagnosis.open_ends.any()) + [apart] * self.diagnosis.is_rough

    def logit_slopes(self, policy: np.ndarray) -> np.ndarray | None:
        """None unless the log is counted at the default states."""
        latent, states = self.latent, self.survey.sample().states
        if not np.array_equal(states.keys, self.survey.at().keys):
            return None
        features = np.eye(latent.n_parts, len(self.feature_names))
        slopes = pushed(latent, latent.solve(self.centre, states.keys), features)
        return slopes - average(policy, slopes)[:, None]

    def why_no_evidence(self, model: Model) -> str | None:
        is_gaussian = model.coefficients.is_gaussian
        return None if is_gaussian else "the prior on the coefficients is not Gaussian"

    def log_evidence(self) -> float:
        return self.diagnosis.log_evidence + self.diagnosis.log_factor

    def residual_gain(self) -> float:
        model = self.model.with_scales({scale.name: 0.0 for scale in self.model.scales})
        return self.diagnosis.log_evidence - self.refit(model, FEW_DRAWS).diagnosis.log_evidence

    def added_residual_gain(self, model: Model) -> float:
        free = self.refit(model, FEW_DRAWS)
        if self.model.has_residual or self.effects or self.statistics:
            return free.residual_gain()
        return free.diagnosis.log_evidence - self.diagnosis.log_evidence

    def prior_draws(self, count: int, seed: int) -> dict[str, np.ndarray]:
        _needs_one_problem("A draw from the prior")

    def rewards(self) -> LayeredRewards:
        if (horizon := self.space.horizon) is not None:
            logged, size = self.survey.sample().states, cast(TabularSpace, self.space).n_states
            counts = np.zeros((horizon * size, self.space.n_actions))
            counts[logged.keys] = logged.counts
        elif self.space.layers is None:
            counts = cast(TabularSurvey, self.survey).counts
        elif self.space.network is not None:
            raise InputError("On a network, use `flows` and `routes`, with `closed` or a `toll`.")
        else:
            _needs_one_problem("Solving for another policy or problem")
        lapses = self.policy_lapses()
        return LayeredRewards(
            self.latent,
            self.drawn._replace(lapse=lapses),
            self.scale_draws,
            lambda: self.floor_root,
            counts,
            self.settings.seed,
            self.population,
        )


def _survey(model: Model) -> Survey:
    space, demos = model.task.space, model.task.likelihood.demos
    if space.layers is not None:
        return cast(Surveyed, space).survey(demos)
    problem = cast(TabularSpace, space)
    counts = np.zeros(problem.available.shape) if demos is None else demos.counts(problem)
    return TabularSurvey(problem, demos, counts)
