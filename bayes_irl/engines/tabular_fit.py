"""A fit over listed states, by either engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from bayes_irl.engines import tabular_contrasts
from bayes_irl.engines.closed_form.tabular import evidence
from bayes_irl.engines.closed_form.tabular.lapses import seems_deterministic
from bayes_irl.engines.closed_form.tabular.marginals import MarginalFinder
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.model import Draws, TabularModel
from bayes_irl.engines.closed_form.tabular.step_cost import with_step_cost
from bayes_irl.engines.closed_form.tabular.unchosen import share_too_skewed
from bayes_irl.engines.estimates import LeastSquaresReward
from bayes_irl.engines.expansion import ExpandedDraws
from bayes_irl.engines.findings import Identification, Interval, Verdict, band_levels
from bayes_irl.engines.fit import FEW_DRAWS, rows_at
from bayes_irl.engines.listed_fit import ListedFit
from bayes_irl.engines.mle_policy import FLOOR, PENALTY, tabular_policy
from bayes_irl.engines.nuts.samples import Result, Samples
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.engines.tabular_run import draw_prior, run_tabular, tabular_model_inputs
from bayes_irl.engines.tabular_worlds import TabularRewards, with_endless_data
from bayes_irl.errors import SolveError
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals
from bayes_irl.linalg.softmax import average
from bayes_irl.memory import require_memory
from bayes_irl.model.likelihoods import behaviour
from bayes_irl.model.model import CHANCES, PEOPLE_QUANTITIES, QUANTITIES, Model
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.survey import StateList
from bayes_irl.spaces.tabular.bellman import solve_bellman
from bayes_irl.spaces.tabular.modes import Modes
from bayes_irl.spaces.tabular.occasions import SURVEYS
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.survey import TabularSurvey

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

# The logarithm of a smaller count is mostly that of the smoothing.
FEWEST_CHOICES = 5
# Of the pairs in logged states: those whose dynamics' error is too skewed for either engine.
MOST_TOO_SKEWED = 0.1
WATCHED_PAIRS = 100
# Past this many drawn values, saving does not wait for bands that were never asked for.
MOST_SETTLED_VALUES = 2_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class TabularFit(ListedFit):
    result: Result
    # Those found so far, by name and `prob`. Here "coefficients" are all column terms', joined.
    bands: dict[tuple[str, float], Marginals] = field(default_factory=dict, repr=False)

    @classmethod
    def run(cls, model: Model, settings: Settings, given: Chains | None = None) -> Self:
        model = with_step_cost(model) if given is None else model
        result, population = run_tabular(model, settings, given)
        return cls(model=model, settings=settings, result=result, population=population)

    @classmethod
    def numpyro_inputs(cls, model: Model) -> Inputs:
        return tabular_model_inputs(model)

    def closed_form(self) -> Self:
        """NUTS keeps the one that whitened it, though not that one's draws of a population."""
        if self.population is not None:
            return super().closed_form()
        return self._as_closed_form(self._mixture) if self.statistics else self

    def settle(self) -> None:
        is_quick = self._arrays.counts.size * self.result.n_draws <= MOST_SETTLED_VALUES
        self.find_bands(list(QUANTITIES) if is_quick else ["coefficients", "reward"], [0.9])

    def thinned(self) -> Self:
        return self if self.statistics or self.result.n_draws <= FEW_DRAWS else self._with_few_draws

    @cached_property
    def survey(self) -> TabularSurvey:
        survey = SURVEYS[form.kind] if (form := self.model.form) else TabularSurvey
        return survey(self._arrays.space, self.demos, self._arrays.counts)

    def _band(self, name: str, prob: float, states: StateList | None) -> Marginals:
        key = "coefficients" if name in self.effects else name
        self.find_bands([key], [prob])
        mean, sd, ends = self.bands[key, prob]
        mean, sd, *both = (self._pick(name, each, states) for each in (mean, sd, *ends))
        return Marginals(mean, sd, np.array(both))

    def find_bands(self, names: list[str], probs: list[float]) -> None:
        """Fill `bands` for several quantities at once, which shares one pass over the draws."""
        names = [name for name in names if any((name, prob) not in self.bands for prob in probs)]
        if not names:
            return
        levels, count = np.concatenate(list(map(band_levels, probs))), self.result.n_draws
        expansions = {name: self._expansion(name) for name in names}
        found = {name: each.marginals(name, levels) for name, each in expansions.items() if each}
        names = [name for name in names if name not in found]
        with progress_bar("Summarising", count, "draws", self.settings.progress) as bar:
            found |= self._finder.find(names, levels, bar.update)
        for name, marginals in found.items():
            mean, sd, quantiles = (self._unit(name) * each for each in marginals)
            for index, prob in enumerate(probs):
                self.bands[name, prob] = Marginals(mean, sd, quantiles[2 * index : 2 * index + 2])

    def _draws(self, name: str, states: StateList | None) -> np.ndarray:
        result = self.result
        if name in self.rows:
            small = result.scale_draws if name == "residual_scale" else result.coefficient_draws
            return self._unit(name) * self._pick(name, small, None)
        pairs = (states or self.survey.at()).available
        shape = (result.n_draws, *pairs.shape[: 1 if name == "potential" else 2])
        what = f"Holding every draw of the {name.replace('_', ' ')}"
        require_memory(
            math.prod(shape), what, "Use `summary`, which streams, or fit with fewer `draws`."
        )
        held = np.moveaxis(np.empty(shape), 0, -1)
        with progress_bar("Drawing", result.n_draws, "draws", self.settings.progress) as bar:
            for positions, draws in result.batches():
                held[..., positions] = self._values(name, draws, states)
                bar.update(len(positions))
        return held

    @property
    def left_out(self) -> tuple[str, ...]:
        arrays, model = self._arrays, self.model
        lapse = model.lapse is not None and not arrays.lapse
        smooth = model.smooth is not None and arrays.smooth is None
        return ("lapse",) * lapse + ("smooth",) * smooth

    def _learnt_chance_draws(self, name: str) -> np.ndarray:
        drawn = getattr(self.result.stored, name) if isinstance(self.result, Samples) else None
        return self._table_draws(name) if drawn is None else drawn

    def smooth_modes(self) -> Modes:
        assert self._mixture.model.smooth is not None
        return self._mixture.model.smooth.modes

    def smooth_lengths(self) -> np.ndarray:
        """(draws,) of the smooth term's length, as `Modes.sds` takes it."""
        return self._table_draws("smooth_length")

    def _table_draws(self, name: str) -> np.ndarray:
        mixture = self._mixture
        return (
            replace(mixture, n_draws=self.result.n_draws) if self.statistics else mixture
        ).table_draws(name)

    def reward_function(self, draw: int | None) -> Callable[[StateList], np.ndarray]:
        return partial(
            rows_at, self._mean_reward if draw is None else self._reward_draws[..., draw]
        )

    @cached_property
    def _mean_reward(self) -> np.ndarray:
        """Most of the work in a Gaussian's band is in its variance."""
        if not self._is_exact("reward"):
            return self.band("reward").mean
        return self.model.temperature * self._mixture.average(self._finder.means("reward"))

    @cached_property
    def _reward_draws(self) -> np.ndarray:
        return self.draws("reward")

    def scan_policies(self, states: StateList, visit: Callable[[np.ndarray], None]) -> Marginals:
        few = self.thinned()
        if expansion := self._expansion("policy"):
            expansion = expansion.take(np.arange(few.result.n_draws))
            for policy in expansion.policies():
                visit(policy[states.keys])
            band = expansion.marginals("policy", band_levels(0.9))
        else:
            stream = StreamingMarginals(few.result.n_draws, band_levels(0.9))
            for _, draws in few.result.batches():
                stream.add(policy := self._values("policy", draws, None))
                visit(policy[states.keys])
            band = stream.result()
        # A large report then needs no second pass.
        few.bands.setdefault(("policy", 0.9), band)
        return few.band("policy", states=states)

    def mean_policy(self, states: StateList, rough: bool = False) -> np.ndarray:
        if rough and not self.statistics and self._mixture.is_gaussian:
            # Each Gaussian is linearised at its mean policy, which spares a pass over the draws.
            available = self._arrays.space.available
            policies = [behaviour(x.policy, available, x.lapse) for x in self._mixture.components]
            return self._mixture.average(policies)[states.keys]
        return self.band("policy", states=states).mean

    def floor(self, states: StateList) -> np.ndarray:
        return self._floor[states.keys]

    @cached_property
    def _floor(self) -> np.ndarray:
        return self.model.temperature * self._finder.floor

    @property
    def mode(self) -> np.ndarray:
        return self.model.temperature * self._part("coefficients", self._mixture.mode)

    @cached_property
    def mode_policy(self) -> np.ndarray | None:
        model, space = self.model, self._arrays.space
        learns_more = model.has_residual or any(x.is_learnt for x in model.chances.values())
        if learns_more or not model.coefficients.is_gaussian:
            return None
        reward = self.survey.columns(model.coefficients.features, self.survey.at()) @ self.mode
        policy = solve_bellman(Process.of(space), reward / model.temperature).policy
        return behaviour(policy, space.available, self._arrays.lapse)

    def coefficient_draws(self) -> np.ndarray:
        return self.model.temperature * self._part("coefficients", self._finder.coefficient_draws)

    def coefficient_sum(self, weights: np.ndarray, prob: float) -> Interval:
        if not self._is_exact("coefficients"):
            return super().coefficient_sum(weights, prob)
        joined = tabular_contrasts.padded(self._mixture, weights)
        return tabular_contrasts.exact_sum(self._mixture, "coefficients", joined, prob)

    def pair_sum(self, name: str, states: StateList, weights: np.ndarray, prob: float) -> Interval:
        if self._is_exact(name):
            return tabular_contrasts.exact_sum(self._mixture, name, weights, prob)
        batches = (self._values(name, draws, None) for _, draws in self.result.batches())
        sums = np.concatenate([np.tensordot(weights, each, 2) for each in batches])
        return Interval.of_draws(sums, prob, "weibull")

    def sum_floor(self, states: StateList, weights: np.ndarray) -> float:
        variance = tabular_contrasts.reward_variance(with_endless_data(self._mixture), weights)
        return self.model.temperature * variance**0.5

    @cached_property
    def mle_policy(self) -> np.ndarray:
        arrays, available = self._arrays, self._arrays.space.available
        if arrays.known_log_policy is not None:
            return np.exp(arrays.known_log_policy) * available
        return tabular_policy(arrays.counts, available, PENALTY, FLOOR)

    @cached_property
    def least_squares(self) -> LeastSquaresReward:
        log_policy = np.log(np.where(self._arrays.space.available, self.mle_policy, 1))
        reward, potential, joined = self._finder.projection(self.model.temperature * log_policy)
        coefficients = self._part("coefficients", joined)
        return LeastSquaresReward(reward, potential, coefficients, self.feature_names)

    def sound_least_squares(self) -> np.ndarray | None:
        """They rest on the log frequency of every pair, so each must be well counted.

        Unlike people bias them.
        """
        available = self._arrays.space.available
        counts = self._arrays.counts[available & (available.sum(axis=1, keepdims=True) > 1)]
        is_thin = self.demos is not None and (counts < FEWEST_CHOICES).any()
        return None if is_thin or self.population else self.least_squares.coefficients

    @property
    def converged(self) -> bool:
        return self._mixture.converged

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        return self.result.statistics if isinstance(self.result, Samples) else {}

    def watched_rewards(self) -> np.ndarray:
        assert isinstance(self.result, Samples)
        rewards = self.result.stored.reward.reshape(-1, self.result.n_draws)
        return rewards[:: max(len(rewards) // WATCHED_PAIRS, 1)]

    @cached_property
    def identification(self) -> Identification:
        self.find_bands(["coefficients"], [0.9])
        mean = self.bands["coefficients", 0.9].mean / self.model.temperature
        return self._directions.identification(mean)

    def verdict(self, weights: np.ndarray) -> Verdict:
        return self._directions.verdict(weights)

    def trouble(self) -> list[str]:
        found, shape, central = [], self._mixture.shape, self._mixture.heaviest
        skewed = share_too_skewed(self._arrays, central.dynamics_variance, central.coordinates)
        if skewed > MOST_TOO_SKEWED:
            found.append(
                "The estimated dynamics are too uncertain: actions that were never chosen may make "
                "rare and costly moves, so the bands on the policy may be too narrow. Give the "
                "dynamics or their `support`."
            )
        if self._mixture.is_plainly_smooth and len(self.feature_names):
            found.append(
                "The features miss a part of the reward that varies smoothly over the states. The "
                "bands allow for it only if it is little like them. The report maps it: if it "
                "follows a feature, that coefficient takes some of it up."
            )
        words = self.survey.words
        if seems_deterministic(central.model_in(self._arrays), central.policy):
            found.append(
                f"{'But for lapses, the' if central.lapse else 'The'} log shows one {words.action} "
                f"in each {words.state}, as from a deterministic expert. Any larger multiple of "
                "the reward explains that as well, so the prior sets its size. Read signs and "
                "ratios, not sizes."
            )
        if self.statistics:
            return found
        if not self.converged:
            found.append(
                "The closed form did not converge, so its means and bands may be wrong. "
                'Use `method="nuts"`, or narrower priors.'
            )
        elif not shape.complete or (shape.open_ends.any() and not shape.is_gaussian):
            found.append(
                "The posterior is far from Gaussian, so the closed form's bands are rough. "
                'For exact ones use `method="nuts"`.'
            )
        return found

    def fold_notes(self) -> list[str]:
        shared = (
            "The folds share the dynamics, which were estimated from the whole log. Only the "
            "choices are held out."
        )
        return [] if self._arrays.uncertainty is None else [shared]

    def logit_slopes(self, policy: np.ndarray) -> np.ndarray:
        """Each is the feature's advantage."""
        process = self._arrays.process
        features = self._arrays.features[..., self.model.places["coefficients"]]
        if process.discount and features.size:
            values = process.policy_system(policy).solve(average(policy, features))
            features = features - process.shape(values)
        # Subtracting one action's value first leaves exact zeros where the actions do not differ.
        features = features - features[np.arange(len(policy)), policy.argmax(axis=1), None]
        return features - average(policy, features)[:, None]

    def why_no_evidence(self, model: Model) -> str | None:
        return evidence.why_no_evidence(
            self._arrays if model is self.model else TabularModel.of(model)
        )

    def log_evidence(self) -> float:
        return evidence.log_evidence(self._mixture)

    def residual_gain(self) -> float:
        """A Bayes factor would charge for the scales' wide prior, and so miss small residuals."""
        both = alone = self._mixture
        if self.effects:
            alone = self.refit(self.model.with_scales(dict.fromkeys(self.effects, 0.0)))._mixture
        alone = replace(alone, model=alone.model.moved(smooth=None))
        middle = np.array([both.scales.quantile(axis, np.array(0.5)) for axis in (0, 1)])
        gain = evidence.log_evidence_at(both, middle) - evidence.log_evidence_at(alone, np.zeros(2))
        # Two fits of a population each have offsets of their own, which these make up for.
        people = [each.correction.log_evidence if each.correction else 0 for each in (both, alone)]
        return gain + people[0] - people[1]

    def log_policies(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        available = self._arrays.space.available[..., None]
        for positions, draws in self.result.batches():
            if draws.lapse is None:
                yield positions, draws.log_policy
            else:
                yield positions, np.log(self._finder.values("policy", draws) + ~available)

    def prior_draws(self, count: int, seed: int) -> dict[str, np.ndarray]:
        drawn = draw_prior(self._mixture, count, seed, self.settings.progress)
        undrawn = ("least_squares_reward", *PEOPLE_QUANTITIES, *CHANCES)
        names = (name for name in self.names if name not in undrawn)
        chances = {name: getattr(drawn, name) for name in self.model.chances}
        return {name: self._values(name, drawn, None) for name in names} | chances

    def rewards(self) -> TabularRewards:
        return TabularRewards(self.result, self.population)

    @property
    def _mixture(self) -> Mixture:
        return self.result.approximation

    @property
    def _arrays(self) -> TabularModel:
        return self.result.model

    @cached_property
    def _finder(self) -> MarginalFinder:
        return MarginalFinder(self.result)

    def _expansion(self, name: str) -> ExpandedDraws | None:
        """What gives a quantity's draws without solving each, if they are needed at all."""
        arrays = self._arrays
        is_decided = arrays.features_only and arrays.known_log_policy is None
        is_decided = is_decided and self._mixture.consistent
        if name not in ("reward", "policy", "potential") or not is_decided or self._is_exact(name):
            return None
        if name == "reward" or not (self.model.discount or arrays.process.discount):
            draws = self.result.coefficient_draws, self.policy_lapses()
            return ExpandedDraws(arrays.process.available, arrays.centred, arrays.constants, *draws)
        return self._quadratic

    @cached_property
    def _quadratic(self) -> ExpandedDraws | None:
        arrays, process, near = self._arrays, self._arrays.process, self._mixture.heaviest
        if self.model.discount or self.statistics:
            return None
        system = process.policy_system(near.policy)

        def solve(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reward = arrays.explained(coefficients)
            found = solve_bellman(process, reward, near.coordinates, system=system)
            return found.log_policy, arrays.restored("potential", found.value, coefficients)

        draws = self.result.coefficient_draws, self.policy_lapses()
        try:
            return ExpandedDraws.quadratic(solve, process.available, *draws, self.result.n_draws)
        except SolveError:
            return None

    @cached_property
    def _directions(self) -> tabular_contrasts.Directions:
        return tabular_contrasts.Directions(self._mixture)

    @cached_property
    def _with_few_draws(self) -> Self:
        return self._as_closed_form(replace(self._mixture, n_draws=FEW_DRAWS))

    def _as_closed_form(self, mixture: Mixture) -> Self:
        settings = self._closed_form_settings(mixture.n_draws)
        return replace(self, settings=settings, result=mixture, bands={})

    def _is_exact(self, name: str) -> bool:
        return not self.statistics and self._mixture.has_gaussian(name)

    def _unit(self, name: str) -> float:
        """What a quantity at temperature 1 is multiplied by."""
        return 1.0 if name == "policy" else self.model.temperature

    def _values(self, name: str, draws: Draws, states: StateList | None) -> np.ndarray:
        values = self._finder.values("coefficients" if name in self.effects else name, draws)
        return self._unit(name) * self._pick(name, values, states)

    def _pick(self, name: str, values: np.ndarray, states: StateList | None) -> np.ndarray:
        """A quantity's own rows among the engine's: a term's, or those of some states."""
        if name == "coefficients" or name in self.effects:
            return self._part(name, values)
        return values if states is None or name == "residual_scale" else values[states.keys]
