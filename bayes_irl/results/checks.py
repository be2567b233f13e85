"""Tests of what the model assumes about the log."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from bayes_irl.inference.evidence import log_evidence_at, why_no_evidence
from bayes_irl.numerics.quantiles import Marginals, StreamingMarginals
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.refits import refit, require_log, with_few_draws, with_scales
from bayes_irl.results.scores import HeldOut, Rows, cross_validate, usable_folds
from bayes_irl.results.wording import number, percent

# Odds of 20 to 1, a tail of 1% and three standard errors: each is rare by chance.
STRONG_EVIDENCE = 3.0
RARE = 0.01
MANY_ERRORS = 3.0


class Check(NamedTuple):
    name: str
    passed: bool
    statistic: float
    measure: str
    finding: str


class Replicated(NamedTuple):
    """What one pass over the draws tells about the choices."""

    policy: Marginals  # with a 90% band
    information: np.ndarray  # (S,) what one more choice would tell about the reward, in nats
    tail: float  # the share of simulated logs that fit their draw worse than the real one does


def check_table(checks: list[Check]) -> pd.DataFrame:
    return pd.DataFrame(checks).set_index("name").rename_axis("check")


class Checks:
    """The checks of one fit over finite states, each run when first asked for."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    def table(self) -> pd.DataFrame:
        require_log(self.fitted, "A model check")
        return check_table(self.all)

    @property
    def all(self) -> list[Check]:
        return [check for check in (self.features, self.frequencies, self.repeats) if check]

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
        """The features alone, against the features with a residual of learnt size."""
        fitted, model = self.fitted, self.fitted.model
        if fitted.demos is None or not model.n_features:
            return None
        free = model if model.priors.learnt.all() else with_scales(model, ("learnt", "learnt"))
        if reason := why_no_evidence(free):
            if usable_folds(fitted.demos, 2) < 2:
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
    def frequencies(self) -> Check | None:
        if self.fitted.demos is None:
            return None
        return frequencies_check(self.replicated.tail, "each state")

    @cached_property
    def repeats(self) -> Check | None:
        if self.fitted.demos is None:
            return None
        problem, model = self.fitted.problem, self.fitted.model
        rows = Rows.of(self.fitted.demos, problem)
        state, action = np.divmod(rows.pair, problem.n_actions)
        state, before = state[rows.follows], np.roll(action, 1)[rows.follows]
        modelled = self.replicated.policy.mean[state, before]
        raw = model.counts[state, before] / model.visits[state]
        return repeats_check(action[rows.follows] == before, modelled, raw)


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
    finding = f"The log shows no sign of a missing feature ({basis})."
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


def repeats_check(repeated: np.ndarray, modelled: np.ndarray, raw: np.ndarray) -> Check | None:
    """Habit, memory and differences between episodes all change how often actions repeat.

    For each choice that follows another: whether it `repeated` that one, and the chance of it under
    the model and under a `raw` policy, which knows nothing of the reward.
    """
    variance = modelled @ (1 - modelled)
    if variance < 10:
        return None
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
    return Check("repeats", passed, statistic, "excess repeats, in standard errors", finding)


def misfit(counts: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """A chi-squared statistic for each draw, from arrays (draws, states, actions).

    How often a state is visited depends on what was chosen there, which biases the usual statistic
    over many thinly visited states. Products of distinct choices' errors have mean 0 regardless.
    """
    visits = counts.sum(axis=2, keepdims=True)
    expected = visits * policy
    own = counts * (1 - 2 * policy) + expected * policy
    return np.einsum("dsa,dsa->d", (counts - expected) ** 2 - own, 1 / (expected + 5))
