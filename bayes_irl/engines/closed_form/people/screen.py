"""Whether unlike people could move a band, from the scores of the pooled fit alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from bayes_irl.engines.closed_form.people.departures import ALWAYS_CORRELATED
from bayes_irl.engines.closed_form.people.pooled import Correction, Pooled, orthonormal
from bayes_irl.engines.closed_form.screening import NEGLIGIBLE, PLAIN_EVIDENCE
from bayes_irl.linalg.softmax import average
from bayes_irl.model.terms.people import MOST_VARYING, SPREAD_FREEDOM

# In standard errors: a spread this plain is brought in, since it moves the policy if nothing else.
PLAIN = 4.0
# All choices together, on one unit of a coefficient: information that is only round-off.
NO_INFORMATION = 1e-8
# A usual spread, as a share of its coefficient. A coefficient counts as this many units at least.
USUAL_SHARE, SMALL_COEFFICIENT = 0.3, 0.3
LEVELS = np.linspace(0, 1, 401)[1::2, None]
# The widest spread that is looked at: in standard errors past the estimate, and in prior scales.
REACH, PRIOR_REACH = 6.0, 10.0
# Of a spread's effect on the fit: the largest share that may be of second order in its variance.
SECOND_ORDER = 0.5
# Past this many pairs, the exact solves behind a fit of each person take many gigabytes.
MOST_PAIRS = 1_000_000
# In a coefficient's sds: an effect that even all the axes together could not make felt.
UNFELT = 0.03


class SpreadPosterior(NamedTuple):
    """Each axis's posterior, as a `mass` at `values` (levels, axes)."""

    values: np.ndarray
    mass: np.ndarray
    log_factors: np.ndarray  # (axes,) the log Bayes factors against 0

    def moment(self, power: int) -> np.ndarray:
        return np.sum(self.mass * self.values**power, axis=0)

    def take(self, axes: np.ndarray) -> "SpreadPosterior":
        return SpreadPosterior(*(each[..., axes] for each in self))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(axes, count) at even quantiles, each axis in an order of its own."""
        levels, cumulative = (np.arange(count) + 0.5) / count, np.cumsum(self.mass, axis=0)[:-1]
        places = np.array([np.searchsorted(each, levels) for each in cumulative.T])
        return rng.permuted(np.take_along_axis(self.values.T, places, axis=1), axis=1)


@dataclass(frozen=True, eq=False)
class Screen:
    """A spread along each of some `_axes` is looked at as if it were the only one."""

    pooled: Pooled
    widths: np.ndarray  # (features,) of the spreads' priors

    @cached_property
    def _usual(self) -> np.ndarray:
        """(features,) spreads, over their widths."""
        sizes = np.abs(self.pooled.coefficients[: len(self.widths)]) / self.widths
        return USUAL_SHARE * np.maximum(sizes, SMALL_COEFFICIENT)

    @cached_property
    def _axes(self) -> np.ndarray:
        """(features, axes): each feature alone, and then all together in some patterns of signs.

        Spreads that go together can all but cancel in each feature's score, as when some people
        are simply more decisive than others, and still bias the mean.
        """
        count = len(self.widths)
        if count == 1:
            return np.diag(self.widths)
        signs = np.sign(self.pooled.coefficients[:count, None])
        if count <= ALWAYS_CORRELATED:
            signs = np.array(list(product([1], *[[1, -1]] * (count - 1)))).T
        together = signs * self._usual[:, None] / np.linalg.norm(self._usual)
        return self.widths[:, None] * np.hstack([np.eye(count), together])

    @cached_property
    def _slopes(self) -> np.ndarray:
        return self.pooled.slopes[..., : len(self.widths)] @ self._axes

    @cached_property
    def _scores(self) -> np.ndarray:
        """(people, axes)"""
        return self.pooled.scores(self._slopes)

    @cached_property
    def _information(self) -> np.ndarray:
        pooled = self.pooled
        telling = (1 - pooled.lapse) * pooled.policy * pooled.meant
        return pooled.panel.visits @ average(telling, self._slopes**2)

    @cached_property
    def _curvature(self) -> np.ndarray:
        """Minus each person's second derivatives. Lapses make them depend on what was chosen."""
        pooled, squares = self.pooled, self._slopes**2
        if not pooled.lapse:
            return self._information
        doubt = (1 - pooled.meant[..., None]) * squares
        return pooled.scores(average(pooled.policy, squares)[:, None] - doubt)

    @cached_property
    def _total(self) -> np.ndarray:
        return self.pooled.panel.weights @ self._information + NO_INFORMATION

    @cached_property
    def _precision(self) -> np.ndarray:
        """Of each variance over its squared width, were each person's likelihood Gaussian."""
        return self.pooled.panel.weights @ self._information**2 / 2 + NO_INFORMATION**2

    @cached_property
    def _excess(self) -> np.ndarray:
        """(people, axes) the slope of each one's log likelihood in a variance."""
        return (self._scores**2 - self._curvature) / 2

    @cached_property
    def _estimate(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the same, by one step from 0, and the standard error."""
        weights, scores, precision = self.pooled.panel.weights, self._scores, self._precision
        # On a thin log the fitted residual follows each person's own choices, which biases their
        # score. A draw of it stands to the log as the truth does.
        drawn = [replace(self, pooled=each)._excess for each in self.pooled.mirrored()]
        excess = np.mean(drawn or [self._excess], axis=0)
        # The fitted mean has taken up some of the scores' spread.
        slope = weights @ excess + precision / self._total
        # Rare choices make the excess vary more than a Gaussian's would.
        excess -= weights @ excess / weights.sum()
        excess -= scores * (weights @ (excess * scores)) / (weights @ scores**2 + NO_INFORMATION)
        return slope / precision, np.sqrt(np.maximum(weights @ excess**2, precision)) / precision

    def _posterior(self, scales: np.ndarray) -> SpreadPosterior:
        """Of those variances, under half t priors on their roots."""
        estimate, error = self._estimate
        reach = np.minimum(np.sqrt(np.maximum(estimate, 0) + REACH * error), PRIOR_REACH * scales)
        spreads = LEVELS * reach
        log_mass = stats.t.logpdf(spreads, SPREAD_FREEDOM, scale=scales)
        log_mass += (
            np.log(2 * reach / len(LEVELS)) + spreads**2 * (estimate - spreads**2 / 2) / error**2
        )
        return SpreadPosterior(spreads**2, softmax(log_mass, axis=0), logsumexp(log_mass, axis=0))

    @cached_property
    def _variances(self) -> np.ndarray:
        """Of each feature alone, under the model's own prior."""
        return self._posterior(np.ones(self._axes.shape[1])).moment(1)[: len(self.widths)]

    @cached_property
    def _usual_posterior(self) -> SpreadPosterior:
        """Under a prior of usual spreads. The patterns of signs share one feature's odds."""
        count, patterns = len(self.widths), self._axes.shape[1] - len(self.widths)
        scales = np.append(self._usual, np.full(patterns, np.linalg.norm(self._usual)))
        variances = self._posterior(scales)
        variances.log_factors[count:] -= np.log(max(patterns, 1))
        return variances

    @property
    def chance_alike(self) -> float:
        """That no coefficient has a spread, if that was as likely as not before the log."""
        log_factors = self._usual_posterior.log_factors
        # The spreads are in all the features at once, or along any one axis.
        either = log_factors[self.varying].sum(), logsumexp(log_factors, b=1 / len(log_factors))
        return float(expit(-max(either)))

    @cached_property
    def _likely(self) -> SpreadPosterior:
        """Under a prior by which a spread is as likely as not to be 0, and otherwise a usual one.

        The model's own is wide, so as to follow the data. By it, a spread that the data cannot see
        would always seem to matter.
        """
        values, mass, log_factors = self._usual_posterior
        # A log that cannot tell a spread of one unit from none is taken to have none.
        chances = expit(log_factors) * (self._precision > 1)
        values, mass = np.vstack([0 * chances, values]), np.vstack([1 - chances, chances * mass])
        return SpreadPosterior(values, mass, log_factors).take(self._tried)

    @cached_property
    def _tried(self) -> np.ndarray:
        return np.append(self.varying, np.arange(len(self.widths), self._axes.shape[1]))

    @property
    def spreads(self) -> np.ndarray:
        """A first guess at each, which is never 0."""
        least = np.minimum(self._estimate[1][: len(self.widths)], 1) / len(LEVELS)
        return self.widths * np.sqrt(np.maximum(self._variances, least))

    @cached_property
    def varying(self) -> np.ndarray:
        """The features that can move a choice: as many as may vary, by how much they might."""
        total = self._total[: len(self.widths)]
        order = np.argsort(-self._variances * total, kind="stable")
        return np.sort(order[total[order] > 2 * NO_INFORMATION][:MOST_VARYING])

    def repeats(self, varying: np.ndarray) -> bool:
        """Whether some combination of these features moves no choice."""
        slopes = self._slopes[..., varying]
        return orthonormal(self.pooled.information(slopes, slopes)).shape[1] < len(varying)

    def offsets(self, varying: np.ndarray) -> np.ndarray:
        """(n, A, V) how each small variance moves the log policy of a state's visitors."""
        panel, slopes = self.pooled.panel, self._slopes[..., varying]
        visits = self.pooled.counts.sum(axis=1, keepdims=True)
        visitors = panel.visits.T @ (panel.weights[:, None] * self._scores[:, varying])
        visitors /= np.where(visits > 0, visits, 1)
        return self.pooled.centred(slopes * (visitors[:, None] + slopes / 2))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self.offsets(self._tried)

    @property
    def _is_plain(self) -> bool:
        estimate, error = self._estimate
        return bool((estimate > PLAIN * error)[self._tried].any())

    @cached_property
    def _sampling(self) -> np.ndarray:
        """(K, tried) the sd that a unit spread gives the mean, since the people are a sample."""
        sds = np.sqrt(2 * self._precision) / self._total
        shared = len(self.pooled.coefficients) - len(self.widths)
        return np.pad(self._axes * sds, [(0, shared), (0, 0)])[:, self._tried]

    def _bias(self, offsets: np.ndarray) -> np.ndarray:
        """(K, m) of the pooled coefficients, under `offsets` (n, A, m) that it does not know of."""
        pooled = self.pooled
        return pooled.covariance @ pooled.information(pooled.slopes, pooled.unabsorbed(offsets))

    @property
    def matters(self) -> bool:
        if not len(self.varying) or self._is_plain:
            return bool(len(self.varying))
        variances = self._likely.moment(1)
        bias = self._bias(self._offsets @ variances[:, None])[:, 0]
        errors = self._sampling**2 @ variances + bias**2
        return bool((errors > NEGLIGIBLE * np.diag(self.pooled.covariance)).any())

    @property
    def is_slight(self) -> bool:
        """Whether all likely spreads act to first order, and no one need be fitted to show them."""
        likely, pooled = self._likely, self.pooled
        is_shown = self._is_plain or likely.log_factors.max() > PLAIN_EVIDENCE
        if is_shown and pooled.available.size <= MOST_PAIRS:
            return False
        # A variance acts through a person's whole log, and through each choice's own log odds.
        by_choice = np.tensordot(pooled.expected, np.square(self._slopes**2), 2)
        reach = ((2 * self._precision + by_choice) / self._total)[self._tried]
        return bool((likely.moment(2) * reach <= SECOND_ORDER * likely.moment(1)).all())

    def first_order(self, count: int, rng: np.random.Generator) -> Correction:
        """From `count` pooled draws to the mean person's, with the spreads integrated out."""
        pooled, offsets = self.pooled, self._offsets
        bias = self._bias(offsets)
        sds, likely = np.sqrt(np.diag(pooled.covariance))[:, None], self._likely
        biases, varies = (
            np.flatnonzero(
                (np.abs(effect) * np.sqrt(likely.moment(power)) > UNFELT * sds).any(axis=0)
            )
            for effect, power in ((bias, 2), (self._sampling, 1))
        )
        bias, offsets = bias[:, biases], offsets[..., biases]
        coefficients = np.hstack([-bias, self._sampling[:, varies]])
        rewards = pooled.columns @ coefficients
        if pooled.has_residual and len(biases):
            rewards[:, : len(biases)] -= pooled.absorb(
                offsets - np.tensordot(pooled.slopes, bias, 1)
            )
        variances = likely.draw(count, rng)
        errors = np.sqrt(variances[varies]) * rng.standard_normal((len(varies), count))
        means = np.append(likely.moment(1)[biases], np.zeros(len(varies)))
        return Correction.of(
            pooled, coefficients, rewards, np.vstack([variances[biases], errors]), means
        )
