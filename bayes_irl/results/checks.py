"""Tests of what the model assumes about the log."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.data.wording import action_name, number, percent
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.model.model import Model
from bayes_irl.results import check_findings as findings
from bayes_irl.results import pools, scores
from bayes_irl.results.check_findings import BIAS, NOISE_INFORMATION, RARE, Check, untestable
from bayes_irl.results.replication import Replicated, replicate
from bayes_irl.results.score_tests import LEAST_VARIANCE, ScoreTests, dispersion_information
from bayes_irl.results.scores import HeldOut
from bayes_irl.spaces.survey import ChoiceRows


class Regions(NamedTuple):
    numbers: np.ndarray  # (n,) that of each of the sample's states
    words: str


class Checks:
    """The checks of one fit, each run when first asked for."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self._held_out: dict[tuple[Model, int], HeldOut] = {}

    def table(self) -> pd.DataFrame:
        scores.require_log(self.fit, "A model check")
        table = pd.DataFrame(self.all).set_index("name").rename_axis("check")
        table.insert(0, "result", [check.result for check in self.all])
        if isinstance(self._features, str):
            table.attrs["notes"] = [f'The check "features" was left out. {self._features}']
        return table.drop(columns="testable")

    @cached_property
    def all(self) -> list[Check]:
        if self.fit.demos is None:
            return []
        # Pooling finds what counts by state are too thin to show, and suits one-shot choices.
        pooled = self.can_pool and (self.why_too_thin or not self.fit.space.discount)
        more = (self._shares(), self._calibration()) if pooled else ()
        found = self.features, self._frequencies(), *more, self._repeats()
        return [each for each in found if each]

    def held_out(self, model: Model, folds: int) -> HeldOut:
        """Cross-validation, which a check and the report may share."""
        if (model, folds) not in self._held_out:
            self._held_out[model, folds] = scores.cross_validate(self.fit, model, folds)
        return self._held_out[model, folds]

    @cached_property
    def sample(self) -> ChoiceRows:
        return self.fit.survey.sample()

    @cached_property
    def replicated(self) -> Replicated:
        return replicate(self.fit, self.sample, self._regions.numbers)

    @cached_property
    def score_tests(self) -> ScoreTests:
        """Of the counts in each region."""
        counts, policy = self.replicated.counts, self.replicated.chances
        slopes = np.zeros((*counts.shape, 0)) if self._slopes is None else self._slopes
        return ScoreTests(self.replicated.available, slopes, counts, policy)

    @property
    def can_pool(self) -> bool:
        """Whether each state is a region of its own, where the coefficients' effect is known."""
        return self._slopes is not None

    @property
    def states_recur(self) -> bool:
        return bool(self.replicated.counts.sum(axis=1).max() > 1)

    @cached_property
    def why_too_thin(self) -> str | None:
        """What keeps the counts in single regions from testing the model, as a clause."""
        tests = self.score_tests
        if not self.states_recur:
            return "no state or occasion holds more than one choice"
        if tests.dispersion_information() >= NOISE_INFORMATION:
            return None
        if dispersion_information(tests.visits, tests.policy).sum() >= NOISE_INFORMATION:
            return "the coefficients are free to fit almost any counts"
        region = self.fit.survey.words.region
        return f"too few uncertain choices were made more than once in the same {region}"

    @property
    def features(self) -> Check | None:
        return None if isinstance(self._features, str) else self._features

    @cached_property
    def _regions(self) -> Regions:
        return Regions(*self.fit.survey.regions(self.sample))

    @cached_property
    def _slopes(self) -> np.ndarray | None:
        return self.fit.logit_slopes(self.replicated.policy.mean)

    @cached_property
    def _features(self) -> Check | str | None:
        """The check, or why the refits that it takes cannot be made."""
        if self.fit.demos is None or not len(self.fit.feature_names):
            return None
        try:
            if self.states_recur and (check := self._against_residual()):
                return check.unless(self.why_too_thin)
        except InputError as error:
            return str(error)
        return untestable("features", self.why_too_thin or "it is too short to split in two")

    def _against_residual(self) -> Check | None:
        """The features alone, against the features with a residual of learnt size."""
        fit, model = self.fit, self.fit.model
        names = [scale.name for scale in model.scales]
        learnt = all(scale.is_learnt for scale in model.scales)
        free = model if learnt else model.with_scales(dict.fromkeys(names, "learnt"))
        if not (reason := fit.why_no_evidence(free)):
            gain = (fit if learnt else fit.refit(free)).residual_gain()
            return findings.features_by_evidence(gain, learnt)
        if scores.usable_folds(fit, 2) < 2:
            return None
        alone = model.with_scales(dict.fromkeys(names, 0.0)) if model.has_residual else model
        gain = self.held_out(free, 2).gain_over(self.held_out(alone, 2))
        return findings.features_by_score(gain, learnt, reason)

    def _frequencies(self) -> Check:
        fit, tests = self.fit, self.score_tests
        spread = np.sqrt(tests.expected * (1 - tests.policy) + LEAST_VARIANCE)
        errors = np.abs(tests.counts - tests.expected) / spread * (tests.offered > 0)
        region, action = map(int, np.unravel_index(errors.argmax(), errors.shape))
        members = self.sample.states.take(self._regions.numbers == region)
        worst = (
            f"It is furthest off {fit.survey.locate_region(members)}, where "
            f"{action_name(fit.space.actions[action])} is "
            f"{percent(tests.counts[region, action] / (tests.visits[region] or 1))} of the choices "
            f"and the model expects {percent(tests.policy[region, action])}."
        )
        # With one choice in each state, the statistic is 0 but for round-off.
        tail = self.replicated.tail if self.states_recur else 1.0
        return findings.frequencies(tail, self._regions.words, worst).unless(self.why_too_thin)

    def _shares(self) -> Check:
        return self._pooled(
            "shares",
            [pools.by_alternative(self.fit.survey, self.score_tests.offered)],
            "Each alternative is chosen about as often as the model expects",
            "Some alternatives are not chosen as often as the model expects",
            f"Add a constant for each alternative, or what sets them apart. {BIAS}",
        )

    def _calibration(self) -> Check | None:
        if not len(self.fit.feature_names):
            return None
        features = self.fit.model.coefficients.features
        return self._pooled(
            "calibration",
            pools.along_features(self.fit.survey, features, self.score_tests.offered),
            "Choices follow each feature about as the model expects",
            "Choices do not follow the features as the model expects",
            "That feature's effect may be curved, or it may stand in for one that is missing.",
        )

    def _pooled(
        self, name: str, groupings: Iterable[pools.Pools], good: str, bad: str, remedy: str
    ) -> Check:
        found = [(self.score_tests.pooled(each.numbers), each.names) for each in groupings]
        if not found:
            return untestable(name, "no feature takes enough values to show a curve")
        reason = None
        if max(test.information for test, _ in found) < NOISE_INFORMATION:
            reason = "the coefficients are free to fit those counts, or there are too few of them"
        test, names = min(found, key=lambda each: each[0].p_value)
        p_value = min(test.p_value * len(found), 1.0)  # Bonferroni's correction
        error = 300 * abs(test.observed - test.expected)
        observed, expected = (number(100 * each, error) for each in (test.observed, test.expected))
        passed, finding = p_value >= RARE, f"{good}."
        if not passed:
            finding = (
                f"{bad}: {names[test.worst]} is chosen {observed}% of the times that it is on "
                f"offer, and the model expects {expected}%. {remedy}"
            )
        return Check(name, passed, p_value, "p-value of a score test", finding).unless(reason)

    def _repeats(self) -> Check | None:
        if scores.require_log(self.fit, "A model check").to_log().step is None:
            return None
        rows, counts = self.sample, self.sample.states.counts
        follows = rows.before >= 0
        if not follows.any():
            return untestable("repeats", "no choice follows another")
        state, action = np.divmod(rows.pair[follows], self.fit.space.n_actions)
        before = rows.before[follows]
        if counts is None:
            raw, own = self.fit.mle(rows.states)[state, before], np.zeros(len(state))
        else:
            visits = counts.sum(axis=1)[state]
            raw, own = counts[state, before] / visits, np.minimum(rows.weight[follows] / visits, 1)
        modelled = self.replicated.policy.mean[state, before]
        return findings.repeats(action == before, modelled, raw, own)
