"""Tests of what the model assumes about the log."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.data.log import Log
from bayes_irl.data.wording import action_name, number, percent
from bayes_irl.engines.fit import Fit
from bayes_irl.engines.panelists import OwnPolicies
from bayes_irl.errors import InputError
from bayes_irl.model.model import Model
from bayes_irl.results import check_findings as findings
from bayes_irl.results import pools, scores
from bayes_irl.results.check_findings import BIAS, NOISE_INFORMATION, RARE, Check, Way, untestable
from bayes_irl.results.habits import Sequels, is_strong
from bayes_irl.results.person_scores import PersonScores
from bayes_irl.results.replication import Replicated, replicate
from bayes_irl.results.score_tests import LEAST_VARIANCE, ScoreTests, dispersion_information
from bayes_irl.results.scores import HeldOut
from bayes_irl.spaces.survey import ChoiceRows

# The features, and the actions, along which people are compared, and the features that are paired.
MOST_DIRECTIONS, MOST_PAIRED = 12, 4
# A smaller chance would let one choice outweigh a person's others.
RAREST = 1e-4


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
        found = self.features, self._frequencies(), *more, self._repeats(), self._people
        return [each for each in found if each]

    def held_out(self, model: Model, folds: int) -> HeldOut:
        """Cross-validation, which a check and the report may share."""
        if (model, folds) not in self._held_out:
            self._held_out[model, folds] = scores.cross_validate(self.fit, model, folds)
        return self._held_out[model, folds]

    @cached_property
    def sample(self) -> ChoiceRows:
        """Under sampling weights, people are kept with a chance in proportion to theirs.

        What is left is a plain sample of the population, which is what every test assumes.
        """
        rows, log = self.fit.survey.sample(), self._log
        if log.weight is None:
            return rows
        rng, weights = np.random.default_rng([self.fit.settings.seed, 37]), rows.weight / rows.times
        if log.people is None:
            times = rng.binomial(np.ceil(rows.times).astype(int), weights / weights.max())
        else:
            levels = rng.random(len(log.people.labels))[rows.person]
            times = rows.times * (levels < weights / weights.max())
        return rows._replace(times=1.0 * times, weight=1.0 * times).take(times > 0)

    @cached_property
    def replicated(self) -> Replicated:
        own = None if self.fit.population is None else self._own.mean
        return replicate(self.fit, self.sample, self._regions.numbers, own)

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
        tests, region = self.score_tests, self.fit.survey.words.region
        if not self.states_recur:
            return f"no {region} holds more than one choice"
        if tests.dispersion_information(self.fit.leverages()) >= NOISE_INFORMATION:
            return None
        if dispersion_information(tests.visits, tests.policy).sum() >= NOISE_INFORMATION:
            return "the coefficients are free to fit almost any counts"
        return f"too few uncertain choices were made more than once in the same {region}"

    @property
    def features(self) -> Check | None:
        return None if isinstance(self._features, str) else self._features

    @property
    def _log(self) -> Log:
        return scores.require_log(self.fit, "A model check").to_log()

    @cached_property
    def _own(self) -> OwnPolicies:
        """Of each row of the sample. The error of a choice from their mean is 0 on average."""
        fit, rows = self.fit, self.sample
        if fit.population is None:
            return OwnPolicies.known(self.replicated.visitors[rows.state])
        return fit.panelists(rows).policies(np.random.default_rng([fit.settings.seed, 38]))

    @cached_property
    def _regions(self) -> Regions:
        return Regions(*self.fit.survey.regions(self.sample))

    @cached_property
    def _slopes(self) -> np.ndarray | None:
        return self.fit.logit_slopes(self.replicated.visitors)

    @cached_property
    def _features(self) -> Check | str | None:
        """The check, or why the refits that it takes cannot be made."""
        if self.fit.demos is None or not len(self.fit.feature_names):
            return None
        try:
            if self.states_recur and (check := self._against_residual()):
                return findings.with_cause(check, self._people).unless(self.why_too_thin)
        except InputError as error:
            return str(error)
        return untestable("features", self.why_too_thin or "it is too short to split in two")

    def _against_residual(self) -> Check | None:
        """The features alone, against the features with a residual of learnt size."""
        fit, model = self.fit, self.fit.model
        names = [scale.name for scale in model.scales]
        learnt = all(scale.is_learnt for scale in model.scales)
        free = model if learnt else model.with_scales(dict.fromkeys(names, "learnt"))
        if not (reason := fit.why_held_out(free)):
            gain = fit.residual_gain() if learnt else fit.added_residual_gain(free)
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
            f"{action_name(fit.survey.action_label(members, 0, action))} is "
            f"{percent(tests.counts[region, action] / (tests.visits[region] or 1))} of the choices "
            f"and the model expects {percent(tests.policy[region, action])}."
        )
        words = self._regions.words, worst, fit.survey.words.action
        check = findings.frequencies(self.replicated.tail, *words)
        return check.unless(self.why_too_thin)

    def _shares(self) -> Check:
        noun = "item" if pools.compares_items(self.fit.survey) else "alternative"
        return self._pooled(
            "shares",
            [pools.by_alternative(self.fit.survey, self.score_tests.offered)],
            f"Each {noun} is chosen about as often as the model expects",
            f"Some {noun}s are not chosen as often as the model expects",
            f"Add a constant for each {noun}, or what sets them apart. {BIAS}",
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

    @property
    def _has_sequels(self) -> bool:
        return self._log.step is not None and self.fit.survey.has_repeats

    @cached_property
    def _sequels(self) -> Sequels:
        return Sequels.of(self.fit, self.sample)

    @property
    def shows_habit(self) -> bool:
        """Whether repeats are plainly too many or too few. The raw frequencies are asked first."""
        if self.fit.demos is None or not self._has_sequels or self.fit.space.is_smooth:
            return False
        follows, repeated, raw, _ = self._sequels
        if not is_strong(repeated, raw):
            return False
        return is_strong(repeated, self._own.mean[follows, self.sample.before[follows]])

    def _repeats(self) -> Check | None:
        if not self._has_sequels:
            return None
        rows = self.sample
        follows, repeated, raw, own = self._sequels
        if not follows.any():
            return untestable("repeats", "no choice follows another")
        state, before = rows.state[follows], rows.before[follows]
        modelled = self._own.mean[follows, before]
        # The raw policy knows nothing of people, who repeat themselves if they differ.
        raw = raw + modelled - self.replicated.visitors[state, before]
        has_population = self.fit.population is not None
        check = findings.repeats(repeated, modelled, raw, own, has_population)
        return findings.with_cause(check, self._people)

    @cached_property
    def _people(self) -> Check | None:
        fit, people = self.fit, self._log.people
        if people is None or np.sum(people.choices > 1) < 2:
            return None
        is_ordered = self._log.step is not None
        tests = PersonScores(self.sample, self._own, self._regions.numbers, is_ordered)
        found = [(tests.along(values), way) for way, values in self._directions()]
        found.sort(key=lambda each: each[0].p_value)
        p_value = min(found[0][0].p_value * len(found), 1.0)  # Bonferroni's correction
        # A feature is named where one stands out, since the model can let that vary.
        flagged = (way for test, way in found if test.p_value * len(found) < RARE)
        way = next((way for way in flagged if way.kind == "feature"), found[0][1])
        reason = None
        if max(t.information for t, way in found if way.kind == "action") < NOISE_INFORMATION:
            reason = "too few people made several uncertain choices where others chose too"
        return findings.people(p_value, way, fit.population is not None).unless(reason)

    def _directions(self) -> Iterator[tuple[Way, np.ndarray]]:
        """Changes (n, A) of the logits in which people might differ."""
        fit, states, policy = self.fit, self.sample.states, self.replicated.policy.mean
        if len(fit.feature_names):
            yield from self._feature_directions()
        order = np.argsort(-self.sample.counts.sum(axis=0), kind="stable")
        for action in order[: 1 if len(order) == 2 else MOST_DIRECTIONS]:
            constant = np.broadcast_to(np.arange(len(order)) == action, policy.shape)
            yield Way("action", (fit.space.actions[action],)), 1.0 * constant
        yield Way("scale"), np.log(np.maximum(policy, RAREST)) * states.available

    def _feature_directions(self) -> Iterator[tuple[Way, np.ndarray]]:
        """Those that weigh most in the choices, and pairs whose spreads were taken to be apart."""
        fit, slopes, population = self.fit, self._slopes, self.fit.population
        names, mode = fit.feature_names, fit.mode
        if slopes is None:
            few, values = fit.leading_features(self.sample.states, MOST_DIRECTIONS)
            slopes, names, mode = values - values[:, :1], names[few], mode[few]
        sizes = np.tensordot(self.sample.counts, slopes**2, 2) ** 0.5
        order = np.argsort(-sizes * np.abs(mode), kind="stable")
        scaled = {k: slopes[..., k] / sizes[k] for k in order[sizes[order] > 0][:MOST_DIRECTIONS]}
        varying = [] if population is None else population.moving[population.own_varying]
        for each, values in scaled.items():
            yield Way("feature", (names[each],), each in varying), values
        if population is not None and not population.correlated:
            for one, other in combinations([k for k in scaled if k in varying][:MOST_PAIRED], 2):
                for sign in (1, -1):
                    yield (
                        Way("pair", (names[one], names[other])),
                        scaled[one] + sign * scaled[other],
                    )
