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
from bayes_irl.results.scores import Rows, cross_validate, usable_folds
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


class Checks:
    """The checks of one fit, each run when first asked for."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    def table(self) -> pd.DataFrame:
        require_log(self.fitted, "A model check")
        return pd.DataFrame(self.all).set_index("name").rename_axis("check")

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
            real = _misfit(counts[seen][None], chances)
            worse += int(np.sum(_misfit(simulated, chances) >= real))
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
        if (reason := why_no_evidence(free)) is None:
            mixture = (fitted if free is model else refit(fitted, free)).result.approximation
            # A Bayes factor would charge for the scales' wide prior, and so miss small residuals.
            middle = np.array([mixture.scales.quantile(axis, np.array(0.5)) for axis in (0, 1)])
            statistic = log_evidence_at(mixture, middle) - log_evidence_at(mixture, np.zeros(2))
            measure, passed = "gain in log evidence from a residual", statistic < STRONG_EVIDENCE
            basis = (
                "a residual changes the log evidence by "
                f"{number(statistic, 1 + abs(statistic) / 2)}; the threshold is {STRONG_EVIDENCE:g}"
            )
        else:
            folds = usable_folds(fitted.demos, fitted.problem, 2)
            if folds < 2:
                return None
            alone, both = (
                cross_validate(fitted, folds, 0, each)
                for each in (with_scales(model, (0, 0)), free)
            )
            gain, error = both.mean(both.scores[0] - alone.scores[0])
            statistic = gain / (error + 1e-300)
            measure, passed = "held-out gain of a residual, in standard errors", statistic < 2
            basis = (
                f"a residual changes the held-out score by {number(statistic, 1)} standard errors; "
                f"that stands in for the evidence, because {reason}"
            )
        finding = f"The log shows no sign of a missing feature ({basis})."
        if not passed:
            remedy = (
                "The bands treat it as noise. If it goes together with a feature, that feature's "
                "coefficient is biased, and may even have the wrong sign."
            )
            if free is not model:
                remedy = "Unless both residual scales are learnt, the bands may be too narrow."
            finding = f"The features miss something that affects the choices ({basis}). {remedy}"
        return Check("features", bool(passed), statistic, measure, finding)

    @cached_property
    def frequencies(self) -> Check | None:
        """The log's misfit to each draw, against that of a log simulated from the draw."""
        if self.fitted.demos is None:
            return None
        tail = self.replicated.tail
        verb = "reproduces" if tail >= RARE else "does not reproduce"
        finding = (
            f"The model {verb} how often each action is chosen in each state: "
            f"{percent(tail) if tail else 'none'} of the logs simulated from it fit as badly as "
            "the real one."
        )
        return Check("frequencies", tail >= RARE, tail, "posterior predictive p-value", finding)

    @cached_property
    def repeats(self) -> Check | None:
        """Habit, memory and differences between episodes all change how often actions repeat."""
        if self.fitted.demos is None:
            return None
        problem = self.fitted.problem
        rows = Rows.of(self.fitted.demos, problem)
        state, action = np.divmod(rows.pair, problem.n_actions)
        before = np.roll(action, 1)[rows.follows]
        modelled = self.replicated.policy.mean[state[rows.follows], before]
        variance = modelled @ (1 - modelled)
        if variance < 10:
            return None
        repeated = action[rows.follows] == before
        # A policy that merely misfits must not pass for memory, so raw frequencies get a say.
        model = self.fitted.model
        raw = model.counts[state[rows.follows], before] / model.visits[state[rows.follows]]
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


def _misfit(counts: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """A chi-squared statistic for each draw, from arrays (draws, states, actions).

    How often a state is visited depends on what was chosen there, which biases the usual statistic
    over many thinly visited states. Products of distinct choices' errors have mean 0 regardless.
    """
    visits = counts.sum(axis=2, keepdims=True)
    expected = visits * policy
    own = counts * (1 - 2 * policy) + expected * policy
    return np.einsum("dsa,dsa->d", (counts - expected) ** 2 - own, 1 / (expected + 5))
