"""The choice of basis, and the penalised maximum-likelihood policy on it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from bayes_irl.inference import priors
from bayes_irl.inference.continuous.closed_form import Model, find_peak
from bayes_irl.inference.continuous.design import Design, Tick, evaluate
from bayes_irl.inference.continuous.dynamics import Dynamics
from bayes_irl.inference.continuous.gaussian import Priors
from bayes_irl.inference.continuous.network import mean_log_probability, train_network
from bayes_irl.inference.policy import FLOOR
from bayes_irl.numerics.basis import Basis, radial_basis
from bayes_irl.problem.continuous import StateFunction
from bayes_irl.problem.continuous_log import Choices, thin

_MOST_KNOTS, _MOST_UNKNOWNS = 200, 1000
_NETWORK_COLUMNS = 24
_START_ROWS = 10_000
_TRAINING_ROWS, _HELD_OUT_ROWS = 200_000, 30_000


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


def log_normal_scale(median: float, spread: float, temperature: float) -> priors.ScalePrior:
    """A scale known only to within a few powers of ten."""
    logs = np.log(priors.SCALE_GRID)
    log_density = -(((logs - np.log(median)) / spread) ** 2) / 2 - logs
    return priors.ScalePrior(
        None, log_density, f"LogNormal(log {median * temperature:g}, {spread:g})"
    )


def choose_basis(
    choices: Choices,
    kind: str | StateFunction,
    rng: np.random.Generator,
    tick: Tick = lambda count: None,
) -> Basis:
    """Radial functions, joined by a network's last layer if it predicts held-out choices better."""
    count, dimension = choices.states.shape
    sample = choices.states[thin(count, _START_ROWS)]
    if callable(kind):
        return radial_basis(choices.states, 1).with_extra(kind, sample)
    # A little more than the rate at which a twice differentiable policy can be resolved.
    total = choices.counts.sum()
    size = min(16 + 2.2 * total ** (dimension / (4 + dimension)), 4 + total / 10, _MOST_KNOTS)
    basis = radial_basis(choices.states, int(min(size, _MOST_UNKNOWNS / choices.n_actions)))
    if kind == "radial" or count < 20 or (kind == "auto" and (dimension < 3 or count < 2000)):
        return basis

    training, held_out = _split(choices, rng)
    network = train_network(training, held_out, basis, rng, tick)
    if kind == "auto":
        radial = fit_softmax(Design(training, basis, tick=tick), rng)
        rivals = radial.log_probabilities(held_out.states), network.logits(held_out.states)
        if np.argmax([mean_log_probability(logits, held_out) for logits in rivals]) == 0:
            return basis
    return basis.with_extra(network, sample, _NETWORK_COLUMNS)


def fit_softmax(design: Design, rng: np.random.Generator, floor: float = FLOOR) -> SoftmaxPolicy:
    """The policy whose logits are a Gaussian process, with its size and length set by evidence.

    That is the reward model with no features and no look ahead.
    """
    start, count = np.zeros(design.size), len(design.choices.states)
    if count > 3 * _START_ROWS:
        sample = design.choices.take(thin(count, _START_ROWS))
        start = fit_softmax(Design(sample, design.basis), rng).logits
    model_priors = Priors(
        design.basis,
        priors.default_coefficient_prior(np.ones(0), 1.0),
        (priors.scale_prior(0.0, 1.0, "state"), log_normal_scale(1.0, 2.0, 1.0)),
        np.tile(np.eye(design.basis.size), (design.n_actions, 1, 1)),
    )
    peak = find_peak(Model(design, Dynamics([], 0.0), model_priors), start, rng)
    return SoftmaxPolicy(design.basis, peak.q, floor, peak.converged)


def floored_log_policy(logits: np.ndarray, floor: float = FLOOR) -> np.ndarray:
    """Centre logits (n, A, ...) and clamp them, so that no probability is under `floor`.

    They are centred on the largest. Centred on their mean, one hopeless action would push all the
    others past the upper clamp and erase the differences among them.
    """
    with np.errstate(divide="ignore"):
        span = np.log((1 - floor) / (logits.shape[1] - 1)) - np.log(floor)
    return log_softmax(np.maximum(logits - logits.max(axis=1, keepdims=True), -span), axis=1)


def _split(choices: Choices, rng: np.random.Generator) -> tuple[Choices, Choices]:
    """Hold out a quarter of the episodes, or of 20 stretches of a log that has few."""
    count = len(choices.states)
    groups = np.unique(choices.episodes, return_inverse=True)[1]
    if groups.max() < 20:
        groups = np.arange(count) * 20 // count
    is_held = (rng.permutation(groups.max() + 1) % 4 == 0)[groups]
    training, held_out = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    return (
        choices.take(training[thin(len(training), _TRAINING_ROWS)]),
        choices.take(held_out[thin(len(held_out), _HELD_OUT_ROWS)]),
    )
