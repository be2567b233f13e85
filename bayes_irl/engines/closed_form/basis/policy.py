"""The penalised maximum-likelihood policy on a basis."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from bayes_irl.engines.closed_form.basis.gaussian import BasisPriors
from bayes_irl.engines.closed_form.basis.likelihood import BasisLikelihood
from bayes_irl.engines.closed_form.basis.mode import BasisModel, Peak, find_peak
from bayes_irl.engines.closed_form.basis.scales import ScaleSampler
from bayes_irl.engines.mle_policy import FLOOR
from bayes_irl.model.priors import GaussianPrior, Scale
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import Design, evaluate
from bayes_irl.spaces.basis.dynamics import Dynamics
from bayes_irl.spaces.space import StateFunction

_START_ROWS = 10_000
# The logits' size is known only to within a few powers of ten: a median, and the sd of its log.
_LOGIT_SCALE = 1.0, 2.0
# In squared standard errors over all directions: what the last step may leave of a point estimate.
_TOLERANCE = 1.0


@dataclass(frozen=True)
class SoftmaxPolicy:
    basis: Basis
    logits: np.ndarray  # (A m,)
    floor: float
    converged: bool

    def log_probabilities(self, states: np.ndarray) -> np.ndarray:
        logits = evaluate(self.basis, self.logits[None], states)[..., 0]
        return floored_log_policy(logits, self.floor)

    def probabilities(self, states: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(states))


class Start(NamedTuple):
    """Logits (A m,) to search from, and any proposal for their scales that came with them."""

    logits: np.ndarray
    sampler: ScaleSampler | None = None

    @classmethod
    def near(cls, logits: StateFunction, design: Design) -> Self:
        # The knots hold the fit where the sample has no states.
        states = np.vstack([design.sample_states, design.basis.knot_states()])
        columns, values = design.basis(states), logits(states)
        values -= values.mean(axis=1, keepdims=True)
        return cls(design.project(columns.T @ columns, columns.T @ values).T.ravel())


def fit_softmax(
    design: Design,
    rng: np.random.Generator,
    floor: float = FLOOR,
    known: np.ndarray | None = None,
    start: Start | None = None,
) -> SoftmaxPolicy:
    """Any `known` log policy (n, A) takes the place of the choices."""
    peak = find_logits(BasisLikelihood(design, known=known), start, rng)
    return SoftmaxPolicy(design.basis, peak.q, floor, peak.converged)


def find_logits(likelihood: BasisLikelihood, start: Start | None, rng: np.random.Generator) -> Peak:
    """Logits that are a Gaussian process, with its size and length set by evidence.

    That is the reward model with no features and no look ahead.
    """
    design = likelihood.design
    if start is None and len(design.choices.states) > 3 * _START_ROWS:
        sample = Design(design.choices.thinned(_START_ROWS), design.basis)
        start = Start(fit_softmax(sample, rng).logits)
    priors = BasisPriors(
        design.basis,
        GaussianPrior.independent(np.ones(0), np.ones(0), 1.0),
        None,
        (Scale.at("state", 0.0, 1.0), Scale.log_normal("action", *_LOGIT_SCALE, 1.0)),
        np.tile(np.eye(design.basis.size), (design.n_actions, 1, 1)),
    )
    logits, sampler = start or Start(np.zeros(design.size))
    model = BasisModel(likelihood, Dynamics([], 0.0), priors)
    return find_peak(model, logits, sampler or ScaleSampler(priors, rng), _TOLERANCE)


def floored_log_policy(logits: np.ndarray, floor: float = FLOOR) -> np.ndarray:
    return log_softmax(floored_logits(logits, floor), axis=1)


def floored_logits(logits: np.ndarray, floor: float = FLOOR) -> np.ndarray:
    """Centre logits (n, A, ...) and clamp them, so that no probability is under `floor`.

    They are centred on the largest. Centred on their mean, one hopeless action would push all the
    others past the upper clamp and erase the differences among them.
    """
    with np.errstate(divide="ignore"):
        span = np.log((1 - floor) / (logits.shape[1] - 1)) - np.log(floor)
    return np.maximum(centred := logits - logits.max(axis=1, keepdims=True), -span, out=centred)
