"""The posterior over the residual's scales and length, by adaptive importance sampling."""

from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import qmc, t

from bayes_irl.engines.closed_form.basis.gaussian import (
    BasisPriors,
    Dual,
    Gaussian,
    Rewards,
    Setting,
)
from bayes_irl.linalg.threads import one_blas_thread
from bayes_irl.model.priors import SCALE_GRID

_NEGLIGIBLE = 5.0  # in log weight
# A proposal keeps this share of its last covariance, so that a few heavy points cannot collapse it.
_KEPT = 0.05
# The settings that draws come from, and the most work on choosing them: points times rows cubed.
_DRAWN_SETTINGS, _MOST_WORK = 128, 4e9
_ROUNDING_VARIANCE = 1 / 12  # of a number that is rounded to a whole one
# In one round. Each about halves the proposal's width, and a long log's posterior needs four.
_MOST_MOVES = 4
# The weights stand while so many settings all gain the same evidence, to within so many nats.
_SENTINELS, _EVEN = 4, 0.25
_LOG_RANGE = np.log(SCALE_GRID[[0, -1]])


class Weighed(NamedTuple):
    """The settings of the scales that carry weight, and the posterior mean over them."""

    scales: list[Setting]
    weights: np.ndarray
    mean: Rewards
    log_evidence: float  # of the Gaussian model

    def thinned(self, count: int) -> Self:
        """With at most `count` settings. The large ones get many, since they set a band's ends."""
        if len(self.scales) <= count:
            return self
        sizes = np.linalg.norm([each.values for each in self.scales], axis=1)
        order = sizes.argsort()
        weights = self.weights[order]
        mass = np.cumsum(weights * np.sqrt(sizes[order]))
        starts = np.unique(np.searchsorted(mass, mass[-1] * np.arange(count) / count))
        sums = np.add.reduceat(weights, starts)
        middles = np.searchsorted(np.cumsum(weights), np.cumsum(sums) - sums / 2)
        return self._replace(scales=[self.scales[i] for i in order[middles]], weights=sums)


class _Sentinels(NamedTuple):
    """A few settings that stand for all those of a `whole` weighing, as they were then."""

    whole: Weighed
    few: Weighed
    log_evidences: np.ndarray

    @classmethod
    def of(cls, whole: Weighed, duals: list[Dual], model: Gaussian) -> Self:
        few = whole.thinned(_SENTINELS)
        own = [each for setting in few.scales for each in duals if each.scales is setting]
        few = few._replace(mean=_mean(model, own, few.weights))
        return cls(whole, few, np.array([each.log_evidence for each in own]))

    def carried_to(self, model: Gaussian) -> Weighed | None:
        """The whole weighing, moved as the few move, unless their evidence moves unevenly."""
        whole, few, before = self
        duals = [model.given(each).dual() for each in few.scales]
        gains = np.array([each.log_evidence for each in duals]) - before
        if np.ptp(gains) > _EVEN:
            return None
        now = _mean(model, duals, softmax(gains + np.log(few.weights)))
        mean = Rewards(
            *(x + new - old for x, new, old in zip(whole.mean, now, few.mean, strict=True))
        )
        gain = logsumexp(gains, b=few.weights)
        return whole._replace(mean=mean, log_evidence=whole.log_evidence + gain)


class ScaleSampler:
    """The proposal moves while the weights are uneven and then stays, so that rounds converge."""

    def __init__(self, priors: BasisPriors, rng: np.random.Generator):
        self.priors = priors
        self.learnt = [index for index, scale in enumerate(priors.scales) if scale.fixed is None]
        self._fixed = np.array([scale.fixed or 0.0 for scale in priors.scales])
        self._has_noise = any(scale.fixed != 0 for scale in priors.scales[:2])
        self._lengths = len(priors.basis.lengths) if self._has_noise else 1
        dimension = len(self.learnt) + 1
        count = 1 if self._lengths == 1 and not self.learnt else 16 * 2**dimension
        actions, size, _ = priors.action_factors.shape
        # Where points are dear, half as many must give as many effective ones.
        self._enough = count / 5
        if count * ((actions - 1) * size) ** 3 > _MOST_WORK:
            count = (count + 1) // 2
        self._standard = _standard_points(dimension, count, rng)
        quartiles = [priors.scales[i].quantile(np.array([0.25, 0.75])) for i in self.learnt]
        low, high = np.log(np.reshape(quartiles, (-1, 2))).T
        self._centre = np.r_[(self._lengths - 1) / 2, (low + high) / 2]
        # The quartiles coincide if a prior lies off the end of the grid.
        self._spread = np.diag(np.r_[self._lengths / 4, 0.7 * (high - low) + 1e-3])
        self.settled = count == 1
        self._sentinels: _Sentinels | None = None
        normalisers = sum(priors.scales[index].log_normaliser() for index in self.learnt)
        self._log_total = np.log(count * self._lengths) + normalisers

    @one_blas_thread()
    def weigh(self, model: Gaussian, adapt: bool) -> Weighed:
        if self._sentinels and (carried := self._sentinels.carried_to(model)):
            return carried
        weighed = self._weigh(model, adapt)
        for _ in range(_MOST_MOVES):
            if adapt and not self.settled:
                weighed = self._weigh(model, adapt)
        return weighed

    @one_blas_thread()
    def refined(
        self, model: Gaussian, last: Weighed, draws: int, rng: np.random.Generator
    ) -> Weighed:
        """With a point for each draw. The search's few leave the far tail of a scale to chance."""
        count = min(draws, max(_MOST_WORK / max(len(model.observed), 1) ** 3, _DRAWN_SETTINGS))
        if not 1 < len(self._standard) < count:
            return last
        other = copy(self)
        other._move(*self._weighed_points)
        standard = _standard_points(len(self._centre), 2 ** round(np.log2(count)), rng)
        _, settings, log_weights = other._placed(standard)
        log_weights += [model.given(each).log_evidence for each in settings]
        return last._replace(scales=settings, weights=softmax(log_weights)).thinned(_DRAWN_SETTINGS)

    def _placed(self, standard: np.ndarray) -> tuple[np.ndarray, list[Setting], np.ndarray]:
        """The proposal's points, their settings, and their log weights before the evidence."""
        # A long log ties the scales closely to the length, so they follow it as it is rounded.
        width = np.sqrt(self._spread[0, 0] ** 2 + _ROUNDING_VARIANCE)
        lengths = np.round(self._centre[0] + width * standard[:, 0])
        steps = np.c_[(lengths - self._centre[0]) / self._spread[0, 0], standard[:, 1:]]
        points = self._centre + steps @ self._spread.T
        inside = (lengths >= 0) & (lengths < self._lengths)
        inside &= ((points[:, 1:] > _LOG_RANGE[0]) & (points[:, 1:] < _LOG_RANGE[1])).all(axis=1)
        # In order of length, whose matrices then stay in the processor's cache.
        rows = np.flatnonzero(inside)[lengths[inside].argsort(kind="stable")]
        points, volume = points[rows], np.log([width, *self._spread.diagonal()[1:]]).sum()
        log_weights = volume - t.logpdf(standard[rows], 4).sum(axis=1)
        values = np.tile(self._fixed, (len(points), 1))
        for logs, index in zip(points.T[1:], self.learnt, strict=True):
            values[:, index] = np.exp(logs)
            log_weights += self.priors.scales[index].log_prob(values[:, index]) + logs
        return points, list(map(Setting, values, map(int, lengths[rows]))), log_weights

    def _weigh(self, model: Gaussian, adapt: bool) -> Weighed:
        if len(self._standard) == 1:
            only = model.given(Setting(self._fixed, 0))
            return Weighed([only.scales], np.ones(1), only.mean(), only.log_evidence)
        points, settings, log_weights = self._placed(self._standard)
        # Only each point's mean is kept: all their factorisations would take gigabytes.
        found, best = {}, -np.inf
        for index, part in enumerate(map(model.given, settings)):
            log_weights[index] += part.log_evidence
            best = max(best, log_weights[index])
            if best - log_weights[index] < _NEGLIGIBLE:
                found[index] = part.dual()
        log_evidence = logsumexp(log_weights) - self._log_total
        # Far from the mode they can be so large that a few nats more or less are round-off.
        log_weights -= best
        self._weighed_points = points, log_weights
        self.settled = _effective_size(log_weights) > self._enough
        if adapt and not self.settled:
            self._move(points, log_weights)
        keep = np.flatnonzero(log_weights > -_NEGLIGIBLE)
        weights = softmax(log_weights[keep])
        duals = [found[int(index)] for index in keep]
        mean = _mean(model, duals, weights)
        weighed = Weighed([each.scales for each in duals], weights, mean, log_evidence)
        self._sentinels = _Sentinels.of(weighed, duals, model) if self.settled else None
        return weighed

    def _move(self, points: np.ndarray, log_weights: np.ndarray) -> None:
        # Flatten the weights until enough points count to give a spread.
        enough = min(3 * points.shape[1], np.isfinite(log_weights).sum() / 2)
        while _effective_size(log_weights) < enough:
            log_weights = 0.7 * log_weights
        weights = softmax(log_weights)
        self._centre = weights @ points
        deviations = points - self._centre
        covariance = deviations.T @ (weights[:, None] * deviations)
        self._spread = np.linalg.cholesky(covariance + _KEPT * self._spread @ self._spread.T)


def _mean(model: Gaussian, duals: list[Dual], weights: np.ndarray) -> Rewards:
    return Rewards(*(weights[None] @ each for each in model.means(duals)))


def _standard_points(dimension: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return t.ppf(qmc.Sobol(dimension, rng=rng).random(count), 4)


def _effective_size(log_weights: np.ndarray) -> float:
    return float(np.exp(2 * logsumexp(log_weights) - logsumexp(2 * log_weights)))
