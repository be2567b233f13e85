"""Bands on the answers to a question that is put to every posterior draw."""

from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Labels, States
from bayes_irl.data.checking import type_checked
from bayes_irl.data.labels import product_index
from bayes_irl.data.wording import percent
from bayes_irl.decisions.averaging import Answered
from bayes_irl.decisions.studies import Study
from bayes_irl.engines.findings import band_levels
from bayes_irl.engines.fit import Fit
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals
from bayes_irl.memory import require_memory
from bayes_irl.progress import progress_bar
from bayes_irl.results.summaries import band_table, check_name, check_prob, pair_index, state_index

COUNTED = pd.Index(["reward only", "with entropy"], name="counting")
REGIONS = pd.Index(["inside", "outside"], name="logged region")
BY_STATE = ("policy", "reward", "state_rates")
MOST_HELD_VALUES = 2_000_000
# The share of visits outside the logged region past which an answer warns that it is a guess.
MOST_OUTSIDE = 0.05
# A standard deviation this small, relative to its quantity's unit, is round-off.
ROUND_OFF = 1e-9


@type_checked
class Outcomes:
    """What counterfactuals, transfers, policy values and improvements share.

    Small quantities keep their draws. Large ones keep their 90% bands, and are solved again for
    any other.
    """

    def __init__(self, fit: Fit, study: Study) -> None:
        self._fit, self._study, self._shown = fit, study, study.shown
        self.mdp, self.n_draws, self._answerer = study.space, study.n_draws, study.answerer
        self._elsewhere: Outcomes | None = None
        self._held: dict[str, np.ndarray] = {}
        self._bands = {0.9: self._find_bands(0.9)}

    @property
    def names(self) -> tuple[str, ...]:
        """The quantities that `summary` and `draws` know."""
        return tuple(self._bands[0.9])

    @property
    def is_for_population(self) -> bool:
        """Whether the fit's people differ, so that every quantity is an average over them."""
        return self._fit.population is not None

    @property
    def has_learnt_dynamics(self) -> bool:
        """Whether the bands carry the error of dynamics that were estimated."""
        return self._study.has_learnt_dynamics

    @property
    def rates_title(self) -> str:
        return "Long-run action rates" if self.mdp.horizon is None else "Action rates"

    @property
    def states(self) -> pd.Index:
        """Those that the tables list by default."""
        return self._shown.states

    @property
    def trouble(self) -> list[str]:
        """Reasons to doubt the answers, in plain sentences."""
        share = self._bands[0.9]["region_rates"].mean[1] if "region_rates" in self.names else 0
        leaves = (
            f"The policy leaves the logged region: {percent(share)} of its moves start or end "
            "outside it, or are unlike any in the log. The reward and any learnt dynamics are only "
            "a guess there, so the bands may miss."
        )
        return [leaves] * bool(share > MOST_OUTSIDE) + self._study.trouble

    def summary(
        self, name: str = "policy", prob: float = 0.9, *, states: States | Labels | None = None
    ) -> pd.DataFrame:
        """The `mean`, `sd`, `lower`, `upper` and `sd_floor`, the sd that no data could remove.

        `name` is "policy", "state_rates", "action_rates" or "value", and in a transfer also
        "reward". Where two things are compared, each with "_change" added is the first less the
        second. Values have a row without the entropy bonus and a row with it. Where people differ,
        each is the mean over people of their own. A horizon adds "step_rates", the chance that an
        episode takes each action at each step.

        `states` are as in `Posterior.summary`. Continuous ones that are new take another solve,
        and each one's rate is the share of choices made nearer to it than to the others. They add
        "region_rates", the shares of moves inside and outside the logged region.
        """
        check_name(name, self.names)
        check_prob(prob)
        if states is not None and name.removesuffix("_change") in BY_STATE:
            there, rows = self._at(name, states)
            table = Outcomes.summary(there, name, prob)
            return table.iloc[np.arange(len(table)).reshape(there._shape(name))[rows].ravel()]
        if name in self._held:
            stream = self._stream(self.n_draws, prob)
            stream.add(np.moveaxis(self._held[name], 0, -1))
            band = stream.result()
        else:
            if prob not in self._bands:
                self._bands[prob] = self._find_bands(prob)
            band = self._bands[prob][name]
        table = band_table(band, self._index(name), sd_floor=self._floor[name])
        if name == "value_change":
            table["prob_positive"] = np.mean(self._held[name] > self._round_off(name), axis=0)
        return table

    def draws(self, name: str, *, states: States | Labels | None = None) -> np.ndarray:
        """Every draw of a quantity, with the draws first, and in one order for all quantities."""
        check_name(name, self.names)
        if states is not None and name.removesuffix("_change") in BY_STATE:
            there, rows = self._at(name, states)
            return Outcomes.draws(there, name)[:, rows]
        if name in self._held:
            return self._held[name].copy()
        shape = self._shape(name)
        remedy = "Use `summary`, which streams, or ask for fewer `draws`."
        require_memory(self.n_draws * prod(shape), f"Holding every draw of {name!r}", remedy)
        values = np.empty((self.n_draws, *shape))
        for positions, answers in self._answers(self._answerer.posterior(), self.n_draws):
            values[positions] = answers[name]
        return values

    def _leading(self, sizes: np.ndarray, count: int) -> np.ndarray:
        """The positions of the `count` states whose `sizes` are largest."""
        return self._study.leading(np.argsort(-sizes, kind="stable"), count)

    def is_from(self, fit: Fit) -> bool:
        return fit.whole is self._fit.whole

    @cached_property
    def floor_share(self) -> pd.Series:
        """For each quantity, the share of its bands' total width that no data could remove."""
        shares = {}
        for name, band in self._bands[0.9].items():
            is_exact = band.sd.max() <= self._round_off(name)
            shares[name] = 0.0 if is_exact else self._floor[name].sum() / band.sd.sum()
        return pd.Series(shares, name="floor_share")

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._bands[0.9][name].mean.shape

    def _at(self, name: str, states: States | Labels) -> "tuple[Outcomes, np.ndarray]":
        """The outcomes that list the `states`, and a quantity's rows for them, at every step."""
        there = self._elsewhere or self
        study, rows = there._study.at(states)
        if study is not there._study:
            there = self._elsewhere = Outcomes(self._fit, study)
        firsts = np.arange(0, there._shape(name)[0], study.shown.n_states)
        return there, (firsts[:, None] + rows).ravel()

    @cached_property
    def _floor(self) -> dict[str, np.ndarray]:
        spreads = {name: band.sd for name, band in self._bands[0.9].items()}
        fitted = self._study.rewards.problem
        has_estimates = self._shown.uncertainty or fitted.uncertainty or fitted.is_approximate
        if self._fit.whole.demos is None and not has_estimates:
            return spreads
        count = self._study.worlds.n_floor_draws
        streams = {name: self._stream(count, 0.9) for name in spreads}
        for _, answers in self._answers(self._answerer.floor(), count):
            for name, values in answers.items():
                streams[name].add(np.moveaxis(values, 0, -1))
        floors = {name: stream.result().sd for name, stream in streams.items()}
        # The two are estimated apart, and must not cross by their own errors.
        return {
            name: np.minimum(floor, spreads[name]) * (floor > self._round_off(name))
            for name, floor in floors.items()
        }

    def _find_bands(self, prob: float) -> dict[str, Marginals]:
        size = (self.mdp.horizon or 1) * (self._shown.available.size + self._shown.n_states)
        tails = StreamingMarginals.held(self.n_draws, band_levels(prob))
        require_memory(4 * size * tails, "These bands", "Raise `prob`, or ask for fewer `draws`.")
        streams: dict[str, StreamingMarginals] = {}
        for positions, answers in self._answers(self._answerer.posterior(), self.n_draws):
            for name, values in answers.items():
                if name not in streams:
                    streams[name] = self._stream(self.n_draws, prob)
                    if values[0].size <= max(MOST_HELD_VALUES // self.n_draws, len(COUNTED)):
                        self._held[name] = np.empty((self.n_draws, *values.shape[1:]))
                streams[name].add(np.moveaxis(values, 0, -1))
                if name in self._held:
                    self._held[name][positions] = values
        return {name: stream.result() for name, stream in streams.items()}

    def _answers(self, batches: Answered, count: int) -> Answered:
        with progress_bar("Solving", count, "draws", self._fit.settings.progress) as bar:
            for positions, answers in batches:
                yield positions, answers
                bar.update(len(positions))

    @staticmethod
    def _stream(count: int, prob: float) -> StreamingMarginals:
        return StreamingMarginals(count, band_levels(prob))

    def _round_off(self, name: str) -> float:
        if not name.startswith("value"):
            return ROUND_OFF * (self.mdp.temperature if name == "reward" else 1)
        return ROUND_OFF * (self.mdp.temperature + np.abs(self._held["value"]).mean())

    def _index(self, name: str) -> pd.Index:
        match name.removesuffix("_change"):
            case "policy" | "reward" if self.mdp.horizon is not None:
                situations = product_index([self._shown.steps, state_index(self.states)])
                return pair_index(situations, self.mdp.actions)
            case "step_rates":
                actions = self.mdp.actions.to_flat_index().rename("action")
                return product_index([self._shown.steps, actions])
            case "policy" | "reward":
                return pair_index(self.states, self.mdp.actions)
            case "state_rates":
                return state_index(self.states)
            case "action_rates":
                return self.mdp.actions.to_flat_index().rename("action")
            case "region_rates":
                return REGIONS
        return COUNTED
