"""Whether the rarer actions of well-logged states share one floor, as they do under lapses.

A residual can imitate that floor, pair by pair, and a small step towards lapses then gains nothing.
So each pair's log odds are integrated exactly here, over what the rest of the log expects of them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtr, xlog1py, xlogy

from bayes_irl.engines.closed_form.screening import PLAIN_EVIDENCE
from bayes_irl.engines.closed_form.tabular.common_draws import CommonDraws
from bayes_irl.engines.closed_form.tabular.lapses import on_floor
from bayes_irl.engines.closed_form.tabular.linearised import WithResidual
from bayes_irl.engines.closed_form.tabular.moments import Moments
from bayes_irl.linalg.floats import TINY
from bayes_irl.model.likelihoods import uniform_policy

# Only the most visited pairs are read, at rates that are this ratio apart.
MOST_PAIRS, RATIO, HIGHEST_RATE = 400, 1.2, 0.6
# The shares of those pairs that may be meant always or never.
DETERMINED = np.array([0, 0.5, 0.9, 0.99])
# In nats: a typical sd of the log odds that leaves the residual free to imitate the floor.
IMITATING = 0.75
# The edges of a chance's cells, in standard errors from its frequency.
EDGES = np.linspace(-5, 5, 21)
NEARLY_SURE = 1 - 1e-12


class Floor(NamedTuple):
    rate: float
    dismissed: np.ndarray  # (S, A) the pairs to start from as never meant


def find_floor(found: Moments, common: CommonDraws, shift: np.ndarray) -> Floor | None:
    """One that is plain, for a fit without lapses whose log policy has the deviations `shift`."""
    linear, point, model = found.linear, found.point, found.linear.model
    available, options = model.process.available, model.process.available.sum(axis=1)
    # Pairs are picked by their visits alone. To pick the rarely chosen would itself make a floor.
    state, action = (available & ((options > 1) & (model.visits > 1))[:, None]).nonzero()
    if not (isinstance(linear, WithResidual) and common.noise is not None and len(state)):
        return None
    read = np.argsort(-model.visits[state], kind="stable")[:MOST_PAIRS]
    pairs = state[read], action[read]
    counts, visits = model.counts[pairs][:, None], model.visits[pairs[0], None]

    # As in `Unchosen`: the posterior of the log odds, without the pair's own likelihood.
    policy = np.clip(np.exp(found.state.logits[pairs]), TINY, NEARLY_SURE)
    others = 1 - np.minimum(linear.policy[pairs], NEARLY_SURE)
    deviations = shift[pairs] / others[:, None]
    variance = np.mean(deviations**2, axis=1) + TINY
    left = deviations - variance[:, None] * linear.score_noise(common.noise.choices)[pairs]
    variance *= variance / (np.mean(left**2, axis=1) + TINY)
    mean, sd = (logit(policy) - variance * point.score[pairs])[:, None], np.sqrt(variance)[:, None]

    angles = np.arcsin(np.sqrt(counts / visits)) + EDGES / (2 * np.sqrt(visits))
    edges = np.sin(np.clip(angles, 0, np.pi / 2)) ** 2
    chances = np.clip((edges[:, 1:] + edges[:, :-1]) / 2, TINY, NEARLY_SURE)

    def log_likelihood(chances: np.ndarray) -> np.ndarray:
        return xlogy(counts, chances) + xlog1py(visits - counts, -chances)

    top = log_likelihood(counts / visits)
    likelihood = np.exp(log_likelihood(chances) - top)
    slips, is_best = uniform_policy(available)[pairs][:, None], ndtr(mean / (sd + TINY))

    def log_evidence(rate: float) -> np.ndarray:
        """For each share of pairs that are determined, since the rest may be imitating too."""
        meant = np.clip((edges - rate * slips) / (1 - rate), 0, 1)
        mass = np.diff(ndtr((logit(meant) - mean) / (sd + TINY)), axis=1)
        # Beyond the cells, the likelihood counts as it is at their edge.
        own = np.sum(mass * likelihood, axis=1, keepdims=True) + np.exp(-(EDGES[0] ** 2) / 2)
        never, always = (
            np.exp(log_likelihood(np.clip(each + rate * slips, TINY, NEARLY_SURE)) - top)
            for each in (0, 1 - rate)
        )
        determined = (1 - is_best) * never + is_best * always
        # One of a state's counts follows from the others.
        return (1 - slips[:, 0]) @ np.log((1 - DETERMINED) * own + DETERMINED * determined)

    rates = HIGHEST_RATE / RATIO ** np.arange(max(np.log(visits.max()) / np.log(RATIO), 1))
    gains = np.array([log_evidence(rate) for rate in rates]) - log_evidence(0).max()
    if gains.max() < PLAIN_EVIDENCE + np.log(gains.size):
        return None
    row, column = np.unravel_index(gains.argmax(), gains.shape)
    is_all = DETERMINED[column] > 0.5 and np.median(sd) > IMITATING
    rarer = available & (model.counts < model.counts.max(axis=1, keepdims=True))
    return Floor(float(rates[row]), rarer & on_floor(model.moved(lapse=rates[row])) & is_all)
