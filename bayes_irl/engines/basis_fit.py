"""A fit over continuous states, by either engine."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import listing
from bayes_irl.engines import basis_two_step, findings
from bayes_irl.engines.basis_prior import draw_prior
from bayes_irl.engines.basis_run import basis_model_inputs, run_basis
from bayes_irl.engines.basis_worlds import MeshRewards
from bayes_irl.engines.batching import position_batches
from bayes_irl.engines.closed_form.basis.draws import ContinuousDraws
from bayes_irl.engines.closed_form.basis.model import column_function, weight_function
from bayes_irl.engines.estimates import ContinuousPolicy, ContinuousReward
from bayes_irl.engines.findings import MOSTLY_PRIOR, Identification, Interval, Verdict
from bayes_irl.engines.fit import FEW_DRAWS, Fit
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.errors import InputError
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.memory import require_memory
from bayes_irl.model.model import Model
from bayes_irl.spaces.basis.chain import Chain
from bayes_irl.spaces.basis.design import evaluate
from bayes_irl.spaces.basis.log import ContinuousLog, thin
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.basis.survey import CHECKED_ROWS, KEPT_ROWS, BasisSurvey
from bayes_irl.spaces.basis.trouble import log_trouble
from bayes_irl.spaces.space import StateFunction
from bayes_irl.spaces.survey import StateList

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

SHOWN_STATES = 200
WATCHED_STRIDE = 10
# The values that are worked out at a time.
PIECE_VALUES = 4_000_000
# Fewer choices of an action barely bound how costly it is.
FEW_CHOICES = 10
# A rough mean policy reads about so many draws times states, from at least so many draws.
ROUGH_VALUES, ROUGH_DRAWS = 400_000, 12


@dataclass(frozen=True, eq=False, kw_only=True)
class BasisFit(Fit):
    # Each fold learns its own basis and dynamics, which costs as much as the fit did.
    affordable_folds = 2
    result: ContinuousDraws
    shown: np.ndarray  # (n, d): the states to read it at when none are given
    whole_columns: Sequence[int] = ()  # the state columns that hold only whole numbers
    log_trouble: Sequence[str] = ()
    reads_every_row: bool = False
    # Only a loaded fit sets the rest. Its functions may answer at `default_states` alone.
    lacks_functions: bool = False
    lacks_correlations: bool = False  # of the coefficients' prior
    # Its coefficients, and then `on_basis`. To find it again takes every function at every row.
    saved_least_squares: Sequence[np.ndarray] | None = None

    fit_policy = staticmethod(basis_two_step.fit_policy)
    shape_reward = staticmethod(basis_two_step.shape_reward)

    @classmethod
    def run(cls, model: Model, settings: Settings, given: Chains | None = None) -> Self:
        mdp = cast(ContinuousMDP, model.task.space)
        log = ContinuousLog.of(cast(Demonstrations, model.task.likelihood.visits), mdp)
        if model.task.likelihood.demos is None and settings.method == "nuts":
            raise InputError(
                "Given a policy function the posterior has a closed form only. Leave `method` out."
            )
        result, population = run_basis(model, log, settings, given)
        return cls(
            model=model,
            settings=settings,
            result=result,
            population=population,
            shown=np.unique(log.choices.thinned(SHOWN_STATES).states, axis=0),
            whole_columns=np.flatnonzero((log.choices.states % 1 == 0).all(axis=0)).tolist(),
            log_trouble=log_trouble(log, mdp, result.basis),
        )

    @classmethod
    def numpyro_inputs(cls, model: Model) -> Inputs:
        return basis_model_inputs(model)

    @cached_property
    def survey(self) -> BasisSurvey:
        mdp, demos = (
            cast(ContinuousMDP, self.space),
            cast(Demonstrations, self.model.task.likelihood.visits),
        )
        rows = KEPT_ROWS if self.lacks_functions else CHECKED_ROWS
        rows = len(demos.to_log().state) if self.reads_every_row else rows
        shape = self.result.basis, self.shown, self.whole_columns
        return BasisSurvey(mdp, demos, *shape, rows, shows_choices=self.demos is not None)

    @cached_property
    def unsampled(self) -> Self:
        return replace(self, reads_every_row=True)

    def rebound(self, model: Model) -> Self:
        """With another `model`'s functions, wherever its own are held."""
        result, own = self.result, cast(ContinuousMDP, model.task.space).basis
        plain = replace(result.mle.basis, extra=own) if callable(own) else result.mle.basis
        basis = replace(result.basis, extra=plain.extra, features=column_function(model))
        result = replace(result, basis=basis, mle=replace(result.mle, basis=plain))
        return replace(self, model=model, result=result)

    def default_states(self) -> tuple[np.ndarray, np.ndarray]:
        """Every state that summaries, draws, plots, checks and the report read unasked.

        First come the logged ones, and then the plots' grids, where a function may be undefined.
        """
        return self.survey.default_states()

    @cached_property
    def rows(self) -> dict[str, pd.Index]:
        rows = super().rows
        return rows | {"least_squares_coefficients": rows["coefficients"]}

    @property
    def left_out(self) -> tuple[str, ...]:
        return tuple(self.result.left_out)

    def _learnt_chance_draws(self, name: str) -> np.ndarray:
        return self.result.chances[name]

    def _band(self, name: str, prob: float, states: StateList | None) -> Marginals:
        levels, pieces = findings.band_levels(prob), self._in_pieces(name, states)
        return Marginals.joined(Marginals.of_draws(values, levels) for values in pieces)

    def _draws(self, name: str, states: StateList | None) -> np.ndarray:
        if name not in self.rows:
            size = 2 * self.settings.n_draws * (states or self.survey.at()).available.size
            remedy = "Use `summary`, or fewer `states`."
            require_memory(size, "Holding every draw at these states", remedy)
        return np.concatenate(list(self._in_pieces(name, states)))

    def reward_function(self, draw: int | None) -> Callable[[StateList], np.ndarray]:
        drawn = self.result.mean_reward() if draw is None else self.result.take([draw])
        return partial(self._mean_at, drawn, "reward")

    def advantage_function(self, draw: int | None) -> Callable[[StateList], np.ndarray]:
        kept = thin(self.settings.n_draws, FEW_DRAWS) if draw is None else [draw]
        return partial(self._mean_at, self.result.take(kept), "advantage")

    def _mean_at(self, drawn: ContinuousDraws, name: str, states: StateList) -> np.ndarray:
        values = drawn.values(name, states.keys, self._columns(states.keys)).mean(axis=2)
        return self.model.temperature * values * states.available

    @cached_property
    def _columns(self) -> StateFunction:
        return column_function(self.model)

    def __getstate__(self) -> dict[str, object]:
        """`_columns` is a closure, which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    def pieces(self, states: StateList) -> list[StateList]:
        size = 1 + PIECE_VALUES // (self.settings.n_draws * self.space.n_actions)
        return [
            states.take(slice(start, start + size)) for start in range(0, len(states.keys), size)
        ]

    def scan_policies(self, states: StateList, visit: Callable[[np.ndarray], None]) -> Marginals:
        few = self.result.take(thin(self.settings.n_draws, FEW_DRAWS))
        policy = np.concatenate(list(self._policies(few, states)))
        for batch in np.array_split(policy, 1 + policy.size // PIECE_VALUES, axis=2):
            visit(batch)
        return Marginals.of_draws(policy, findings.band_levels(0.9))

    def mean_policy(self, states: StateList, rough: bool = False) -> np.ndarray:
        result, count = self.result, max(ROUGH_VALUES // len(states.keys), ROUGH_DRAWS)
        if rough and count < self.settings.n_draws:
            # Many states mean a long log, whose few draws serve once they have the mean of all.
            few = result.take(thin(self.settings.n_draws, count))
            chances = {name: np.full(count, each.mean()) for name, each in result.chances.items()}
            result = replace(few, q=few.q - few.q.mean(axis=0) + self._mean_q, chances=chances)
        return np.vstack([each.mean(axis=2) for each in self._policies(result, states)])

    def _policies(self, drawn: ContinuousDraws, states: StateList) -> Iterator[np.ndarray]:
        settings = self._closed_form_settings(len(drawn.q))
        return replace(self, result=drawn, settings=settings)._in_pieces("policy", states)

    def floor(self, states: StateList) -> np.ndarray:
        return np.vstack([each.std(axis=2) for each in self._in_pieces("floor", states)])

    @property
    def mode(self) -> np.ndarray:
        return self.model.temperature * self._part("coefficients", self.result.mode)

    def pair_sum(self, name: str, states: StateList, weights: np.ndarray, prob: float) -> Interval:
        return Interval.of_draws(self._summed(name, states, weights), prob)

    def sum_floor(self, states: StateList, weights: np.ndarray) -> float:
        return float(self._summed("floor", states, weights).std(ddof=1))

    def _functions_at(self, vectors: np.ndarray, states: StateList) -> np.ndarray:
        columns = self._columns(states.keys)
        return evaluate(self.result.basis, vectors.T, states.keys, columns)

    def mle(self, states: StateList) -> np.ndarray:
        return self.result.mle.probabilities(states.keys) * states.available

    @property
    def mle_policy(self) -> ContinuousPolicy:
        survey = self.survey
        return ContinuousPolicy(
            self.result.mle, survey.demos, survey.log.columns, self.space.actions
        )

    @cached_property
    def least_squares(self) -> ContinuousReward:
        policy, mdp = self.mle_policy, self.survey.space
        if self.saved_least_squares is None:
            functions = self._columns, weight_function(self.model)
            reward, potential, joined = basis_two_step.shaped(policy, mdp, *functions, 0.0)
            coefficients = self._part("coefficients", joined)
        else:
            coefficients, reward, potential = self.saved_least_squares
        labels = self.feature_names, mdp, policy.columns
        return ContinuousReward(coefficients, *labels, policy.softmax.basis, reward, potential)

    @property
    def converged(self) -> bool:
        return self.result.converged

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        return self.result.statistics

    def watched_rewards(self) -> np.ndarray:
        states = self.survey.at().take(slice(None, None, WATCHED_STRIDE))
        return np.concatenate(self.draws("reward", states))

    @property
    def identification(self) -> Identification:
        result = self.result
        unidentified, share, distance = (
            self._part("coefficients", each)
            for each in (result.unidentified, result.prior_share, result.prior_distance)
        )
        weak = (share > MOSTLY_PRIOR) & ~unidentified
        # A larger reward takes each coefficient farther from 0, on whichever side it may lie.
        low, high = np.quantile(self.draws("coefficients"), findings.band_levels(0.9), axis=1)
        is_open = result.is_unbounded & ~unidentified
        below, above = is_open & (low < 0), is_open & (high > 0)
        return Identification(unidentified, weak & ~is_open, below, above, distance)

    def verdict(self, weights: np.ndarray) -> Verdict:
        if self.lacks_correlations and np.count_nonzero(weights) > 1:
            note = "A saved file lacks the prior's correlations. Fit again for a verdict."
            return Verdict("unknown", note)
        # The contrast's variance, split over combinations that prior and posterior both keep apart.
        kept, directions = self._kept_variance
        parts = kept * (weights @ directions) ** 2
        if parts[kept > MOSTLY_PRIOR].sum() > MOSTLY_PRIOR * parts.sum():
            note = "Its band comes mostly from what the data say less about than the prior."
            return Verdict("prior", note)
        is_open = self.result.is_unbounded or weights[self._never_varied].any()
        return findings.ONE_SIDED if is_open else findings.PINNED

    def trouble(self) -> list[str]:
        found = list(self.log_trouble)
        if self.result.blind_within_noise and self.identification.unidentified.any():
            found.append(
                "A feature may only seem to change no choice, since its effect is within the noise "
                "of the learnt dynamics. If the actions do influence it, keep it: a longer log or "
                "a `simulator` may identify it."
            )
        if self.demos is not None and (rare := self.survey.action_counts < FEW_CHOICES).any():
            found.append(
                f"The log holds fewer than {FEW_CHOICES} choices of "
                f"{listing(self.space.actions[rare])}, which barely bounds how costly that is. The "
                "prior shapes the bands, and the closed form's are rough."
            )
        if self.result.is_unbounded:
            found.append(
                "But for any lapses, the log may hold only best choices: a reward several times as "
                "large explains it as well. So the prior sets the reward's size. Read signs and "
                "`ratio`s of coefficients, and not their values."
            )
        if not self.converged:
            found.append(
                "The fit did not converge, so its means and bands may be wrong. That happens when "
                "the choices are all but deterministic, or the features alone cannot explain them. "
                "Keep the default residual, or use narrower priors."
            )
        return found

    def why_no_evidence(self, model: Model) -> str | None:
        if reason := super().why_no_evidence(model):
            return reason
        is_lost = self.result.log_evidence is None
        return "this file is of an older format, which does not hold it" if is_lost else None

    def why_held_out(self, model: Model) -> str | None:
        return (
            "with continuous states the evidence leans on a cautious allowance for the errors of "
            "the basis and the dynamics"
        )

    def log_evidence(self) -> float:
        return cast(float, self.result.log_evidence)

    def log_policies(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        states, count = self.survey.counted().keys, self.settings.n_draws
        columns, size = self._columns(states), 1 + PIECE_VALUES // len(states)
        for positions in position_batches(count, size):
            yield positions, np.log(self.result.take(positions).values("policy", states, columns))

    def prior_draws(self, count: int, seed: int) -> dict[str, np.ndarray]:
        self.require_refit()
        states = np.vstack([self.shown, self.survey.counted().keys])
        drawn = draw_prior(self.model, self.survey, states, count, seed)
        unit, joined, shown = self.model.temperature, drawn["coefficients"], len(self.shown)
        drawn |= {name: unit * self._part(name, joined) for name in ("coefficients", *self.effects)}
        drawn |= {name: unit * drawn[name][:shown] for name in ("reward", "potential")}
        drawn["policy"], drawn["counted_policy"] = np.split(drawn["policy"], [shown])
        return drawn | {"residual_scale": unit * drawn["residual_scale"]}

    def smooth_lengths(self) -> np.ndarray:
        """(draws, 2): the residual's length scale, and the basis's `variation` at it."""
        basis, rng = self.result.basis, np.random.default_rng([self.settings.seed, 56])
        table = np.column_stack([basis.lengths, list(map(basis.variation, basis.lengths))])
        return rng.choice(table, FEW_DRAWS, p=self.result.lengths)

    def rewards_on(self, chain: Chain, visits: np.ndarray, draws: np.ndarray | None) -> MeshRewards:
        """Some `draws`, or all, at a chain whose states stand for so many logged `visits`."""
        draws = np.arange(self.settings.n_draws) if draws is None else draws
        fit = self.model, self.result, self.population, self.settings.seed
        return MeshRewards(*fit, chain, visits, draws)

    def central_policy(self, states: np.ndarray) -> np.ndarray:
        """(n, A) under the mean of Q."""
        columns = self._columns(states)
        return softmax(evaluate(self.result.basis, self._mean_q, states, columns)[..., 0], axis=1)

    @cached_property
    def _mean_q(self) -> np.ndarray:
        return self.result.q.mean(axis=0, keepdims=True)

    def _in_pieces(self, name: str, states: StateList | None) -> Iterator[np.ndarray]:
        """The draws of a quantity or of the "floor", at each of the `pieces` in turn."""
        result, unit = self.result, 1.0 if name == "policy" else self.model.temperature
        if name == "residual_scale":
            yield unit * result.residual_scale.T
        elif name == "least_squares_coefficients":
            yield unit * self._part("coefficients", result.least_squares_coefficients.T)
        elif name in self.rows:
            yield unit * self._part(name, result.coefficients.T)
        else:
            for piece in self.pieces(states or self.survey.at()):
                values = unit * result.values(name, piece.keys, self._columns(piece.keys))
                values[~piece.live] = 0.0
                yield values

    def _summed(self, name: str, states: StateList, weights: np.ndarray) -> np.ndarray:
        total, start = np.zeros(1), 0
        for values in self._in_pieces(name, states):
            total = total + np.tensordot(weights[start : start + len(values)], values, 2)
            start += len(values)
        return total

    @cached_property
    def _kept_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """The share of the prior's variance that each direction keeps, and those directions."""
        root = self.model.coefficients.prior.covariance_root()
        white = np.linalg.solve(root, self._part("coefficients", self.result.coefficients.T))
        kept, directions = np.linalg.eigh(np.atleast_2d(np.cov(white)))
        return kept, root @ directions

    @cached_property
    def _never_varied(self) -> np.ndarray:
        """(K,) the features that only an action which was never chosen would have changed."""
        values = self.survey.columns(self.model.coefficients.features, self.survey.at())
        chosen = values[:, self.survey.action_counts > 0]
        return (np.ptp(chosen, axis=(0, 1)) == 0) & (np.ptp(values, axis=(0, 1)) > 0)
