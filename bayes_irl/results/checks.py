"""Tests of what the model assumes about the log."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from bayes_irl.engines.closed_form.tabular.evidence import log_evidence_at, why_no_evidence
from bayes_irl.linalg.quantiles import Marginals, StreamingMarginals
from bayes_irl.results import pools
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.refits import refit, require_log, with_few_draws, with_scales
from bayes_irl.results.score_tests import PoolTest, ScoreTests, dispersion_information
from bayes_irl.results.scores import ChoiceRows, HeldOut, cross_validate, usable_folds
from bayes_irl.results.wording import number, percent

# Odds of 20 to 1, a tail of 1% and three standard errors: each is rare by chance.
STRONG_EVIDENCE = 3.0
RARE = 0.01
MANY_ERRORS = 3.0
# A check has power if it would see odds that are off by a factor of 2, at `MANY_ERRORS`: as a shift
# of the log odds, or as the standard deviation of noise in them.
SHIFT_INFORMATION = (MANY_ERRORS / np.log(2)) ** 2
NOISE_INFORMATION = (MANY_ERRORS / np.log(2) ** 2) ** 2

QUESTIONS = {
    "features": "Whether a feature is missing",
    "frequencies": "Whether the model reproduces the choices state by state",
    "shares": "Whether each alternative is chosen as often as the model expects",
    "calibration": "Whether choices follow each feature as the model expects",
    "repeats": "Whether choices depend on more than the state",
}
BIAS = (
    "A missing feature that goes together with a fitted one biases its coefficient, and may even "
    "reverse its sign."
)


class Check(NamedTuple):
    name: str
    passed: bool  # False only if flagged
    statistic: float
    measure: str
    finding: str
    testable: bool = True

    @property
    def result(self) -> str:
        return "flagged" if not self.passed else "passed" if self.testable else "not testable"

    def unless(self, reason: str | None) -> "Check":
        """With a `reason` why the check has no power, a pass means nothing. A flag still stands."""
        return untestable(self.name, reason) if reason and self.passed else self


def untestable(name: str, reason: str) -> Check:
    finding = f"{QUESTIONS[name]} is not testable on this log, because {reason}."
    return Check(name, True, np.nan, "", finding + f" {BIAS}" * (name == "features"), False)


class Replicated(NamedTuple):
    """What one pass over the draws tells about the choices."""

    policy: Marginals  # with a 90% band
    information: np.ndarray  # (S,) what one more choice would tell about the reward, in nats
    tail: float  # the share of simulated logs that fit their draw worse than the real one does


def check_table(checks: list[Check]) -> pd.DataFrame:
    table = pd.DataFrame(checks).set_index("name").rename_axis("check").drop(columns="testable")
    table.insert(0, "result", [check.result for check in checks])
    return table


class Checks:
    """The checks of one fit over finite states, each run when first asked for."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    def table(self) -> pd.DataFrame:
        require_log(self.fitted, "A model check")
        return check_table(self.all)

    @property
    def all(self) -> list[Check]:
        if self.fitted.demos is None:
            return []
        # Pooling finds what counts by state are too thin to show, and suits one-shot choices.
        pooled = self.why_too_thin or not self.fitted.problem.discount
        more = (self.shares, self.calibration) if pooled else ()
        return [each for each in (self.features, self.frequencies, *more, self.repeats) if each]

    @cached_property
    def score_tests(self) -> ScoreTests:
        model = self.fitted.model
        return ScoreTests(model.process, model.features, model.counts, self.replicated.policy.mean)

    @cached_property
    def states_recur(self) -> bool:
        return bool(self.fitted.model.visits.max() > 1)

    @cached_property
    def why_too_thin(self) -> str | None:
        """What keeps the counts in single states from testing the model, as a clause."""
        tests = self.score_tests
        if not self.states_recur:
            return "no state or occasion holds more than one choice"
        if tests.dispersion_information() >= NOISE_INFORMATION:
            return None
        if dispersion_information(tests.visits, tests.policy).sum() >= NOISE_INFORMATION:
            return "the coefficients are free to fit almost any counts"
        return "too few uncertain choices were made more than once in the same state"

    @cached_property
    def replicated(self) -> Replicated:
        fitted = with_few_draws(self.fitted)
        result, model = fitted.result, fitted.model
        rng = np.random.default_rng([result.approximation.seed, 6])
        counts, seen = np.round(model.counts), np.round(model.counts).any(axis=1)
        visits = counts[seen].sum(axis=1)

        stream = StreamingMarginals(result.n_draws, np.array([0.05, 0.95]))
        entropy, worse = np.zeros(len(counts)), 0
        for _, draws in result.batches():
            policy = fitted.finder.values("policy", draws)
            stream.add(policy)
            entropy -= np.einsum("sad,sad->s", policy, draws.log_policy) / result.n_draws
            chances = np.moveaxis(policy[seen], -1, 0)
            simulated = rng.multinomial(visits.astype(int), chances / (1 + 1e-13))
            real = misfit(counts[seen][None], chances)
            worse += int(np.sum(misfit(simulated, chances) >= real))
        band = stream.result()
        information = np.maximum(entr(np.maximum(band.mean, 0)).sum(axis=1) - entropy, 0)
        return Replicated(band, information, float(worse / result.n_draws))

    @cached_property
    def features(self) -> Check | None:
        if self.fitted.demos is None or not self.fitted.model.n_features:
            return None
        if self.states_recur and (check := self._against_residual()):
            return check.unless(self.why_too_thin)
        return untestable("features", self.why_too_thin or "it is too short to split in two")

    def _against_residual(self) -> Check | None:
        """The features alone, against the features with a residual of learnt size."""
        fitted, model = self.fitted, self.fitted.model
        free = model if model.priors.learnt.all() else with_scales(model, ("learnt", "learnt"))
        if reason := why_no_evidence(free):
            if usable_folds(require_log(fitted, "A model check"), 2) < 2:
                return None
            alone, both = (
                cross_validate(fitted, 2, 0, each) for each in (with_scales(model, (0, 0)), free)
            )
            why = f"; that stands in for the evidence, because {reason}"
            return held_out_features_check(alone, both, free is model, why)
        mixture = (fitted if free is model else refit(fitted, free)).result.approximation
        # A Bayes factor would charge for the scales' wide prior, and so miss small residuals.
        middle = np.array([mixture.scales.quantile(axis, np.array(0.5)) for axis in (0, 1)])
        gain = log_evidence_at(mixture, middle) - log_evidence_at(mixture, np.zeros(2))
        basis = (
            f"a residual changes the log evidence by {number(gain, 1 + abs(gain) / 2)}; the "
            f"threshold is {STRONG_EVIDENCE:g}"
        )
        measure = "gain in log evidence from a residual"
        return _features_check(gain, STRONG_EVIDENCE, measure, basis, free is model)

    @cached_property
    def frequencies(self) -> Check:
        # With one choice in each state, the statistic is 0 but for round-off.
        tail = self.replicated.tail if self.states_recur else 1.0
        return frequencies_check(tail, "each state").unless(self.why_too_thin)

    @cached_property
    def shares(self) -> Check:
        grouped = pools.by_alternative(self.fitted.problem, self.score_tests.offered)
        return self._pooled(
            "shares",
            [grouped],
            "Each alternative is chosen about as often as the model expects",
            "Some alternatives are not chosen as often as the model expects",
            f"Add a constant for each alternative, or what sets them apart. {BIAS}",
        )

    @cached_property
    def calibration(self) -> Check | None:
        fitted, offered = self.fitted, self.score_tests.offered
        if not fitted.model.n_features:
            return None
        features = fitted.feature_names, fitted.model.features
        return self._pooled(
            "calibration",
            pools.along_features(fitted.problem, *features, offered),
            "Choices follow each feature about as the model expects",
            "Choices do not follow the features as the model expects",
            "That feature's effect may be curved, or it may stand in for one that is missing.",
        )

    def _pooled(
        self, name: str, groupings: Iterable[pools.Pools], good: str, bad: str, remedy: str
    ) -> Check:
        found = [(self.score_tests.pooled(each.numbers), each.names) for each in groupings]
        reason = None
        if max((test.information for test, _ in found), default=0) < NOISE_INFORMATION:
            reason = "the coefficients are free to fit those counts, or there are too few of them"
        if not found:
            return untestable(name, "no feature takes enough values to show a curve")
        test, names = min(found, key=lambda each: each[0].p_value)
        p_value = min(test.p_value * len(found), 1.0)  # Bonferroni's correction
        passed = p_value >= RARE
        finding = f"{good}." if passed else f"{bad}: {_furthest_off(test, names)}. {remedy}"
        return Check(name, passed, p_value, "p-value of a score test", finding).unless(reason)

    @cached_property
    def repeats(self) -> Check | None:
        demos = require_log(self.fitted, "A model check")
        if "step" not in demos.columns:
            return None
        problem, model = self.fitted.problem, self.fitted.model
        rows = ChoiceRows.of(demos, problem)
        state, action = np.divmod(rows.pair, problem.n_actions)
        state, before = state[rows.follows], np.roll(action, 1)[rows.follows]
        modelled = self.replicated.policy.mean[state, before]
        raw = model.counts[state, before] / model.visits[state]
        own = np.minimum(rows.weight[rows.follows] / model.visits[state], 1)
        return repeats_check(action[rows.follows] == before, modelled, raw, own)


def _furthest_off(test: PoolTest, names: list[str]) -> str:
    error = 300 * abs(test.observed - test.expected)
    observed, expected = (number(100 * each, error) for each in (test.observed, test.expected))
    return (
        f"{names[test.worst]} is chosen {observed}% of the times that it is on offer, and the "
        f"model expects {expected}%"
    )


def held_out_features_check(alone: HeldOut, both: HeldOut, learnt: bool, why: str = "") -> Check:
    """From the scores of the features `alone`, and of `both` them and a residual."""
    gain = both.gain_over(alone)
    basis = (
        f"a residual changes the held-out score by {number(gain, 1)} standard errors; the "
        f"threshold is {MANY_ERRORS:g}{why}"
    )
    measure = "held-out gain of a residual, in standard errors"
    # Two folds predict each other, so their errors go together and the standard error is small.
    return _features_check(gain, MANY_ERRORS, measure, basis, learnt)


def _features_check(gain: float, limit: float, measure: str, basis: str, learnt: bool) -> Check:
    """`learnt` is whether the fit itself learnt both of the residual's scales."""
    passed = bool(gain < limit)
    finding = (
        f"The log shows no sign of a missing feature ({basis}). One that is weak, or that the "
        "fitted features can imitate, would not show."
    )
    if not passed:
        remedy = (
            "The bands treat it as noise. If it goes together with a feature, that feature's "
            "coefficient is biased, and may even have the wrong sign."
            if learnt
            else "Unless both residual scales are learnt, the bands may be too narrow."
        )
        finding = f"The features miss something that affects the choices ({basis}). {remedy}"
    return Check("features", passed, gain, measure, finding)


def frequencies_check(tail: float, where: str, worst: str = "") -> Check:
    """`tail` is the share of logs, one simulated from each draw, that misfit as the real one does.

    The sentence `worst` is added if the check fails.
    """
    passed = tail >= RARE
    finding = (
        f"The model {'reproduces' if passed else 'does not reproduce'} how often each action is "
        f"chosen in {where}: {percent(tail) if tail else 'none'} of the logs simulated from it fit "
        f"as badly as the real one. {'' if passed else worst}"
    )
    return Check("frequencies", passed, tail, "posterior predictive p-value", finding.strip())


def repeats_check(
    repeated: np.ndarray, modelled: np.ndarray, raw: np.ndarray, own: np.ndarray | float = 0.0
) -> Check:
    """Habit, memory and differences between episodes all change how often actions repeat.

    For each choice that follows another: whether it `repeated` that one, and the chance of it under
    the model and under a `raw` policy, which knows nothing of the reward. `own` is the share of the
    raw chance that comes from the choice itself, and so can show no excess.
    """
    variances = modelled * (1 - modelled)
    variance, reason = (
        variances.sum(),
        "too few uncertain choices follow another in a familiar state",
    )
    if variance < 10:
        return untestable("repeats", reason)
    information = np.sum(variances * (1 - own)) ** 2 / variance
    # A policy that merely misfits must not pass for memory, so the raw one gets a say.
    expected = np.clip(repeated.sum(), *sorted([modelled.sum(), raw.sum()]))
    statistic = float((repeated.sum() - expected) / np.sqrt(variance))
    rates = (
        f"{repeated.mean():.1%} of choices repeat the one before, and the model expects "
        f"{modelled.mean():.1%}"
    )
    passed = abs(statistic) < MANY_ERRORS
    finding = f"Actions repeat about as often as the states alone would explain ({rates})."
    if not passed:
        finding = (
            f"Choices seem to depend on more than the state ({rates}). Habit, memory or "
            "differences between episodes would do this, and can make the bands too narrow. "
            "Consider adding the previous action or the group to the state."
        )
    check = Check("repeats", passed, statistic, "excess repeats, in standard errors", finding)
    return check.unless(reason if information < SHIFT_INFORMATION else None)


def misfit(counts: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """A chi-squared statistic for each draw, from arrays (draws, states, actions).

    How often a state is visited depends on what was chosen there, which biases the usual statistic
    over many thinly visited states. Products of distinct choices' errors have mean 0 regardless.
    """
    visits = counts.sum(axis=2, keepdims=True)
    expected = visits * policy
    own = counts * (1 - 2 * policy) + expected * policy
    return np.einsum("dsa,dsa->d", (counts - expected) ** 2 - own, 1 / (expected + 5))
