"""The posterior of the lapse rate or of the discount, from fits at a few values of it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logsumexp

from bayes_irl.engines.closed_form.basis.gaussian import Conditional
from bayes_irl.engines.closed_form.basis.mode import LinearisedBasis, Peak
from bayes_irl.engines.closed_form.chances import (
    NEAR,
    WANTED,
    Slope,
    lapse_factor,
    learn_chance,
    screen_lapses,
)
from bayes_irl.linalg.tables import at_scores
from bayes_irl.model.chances import LOGITS, Chance

# In the square root of the lapse rate: the rungs, and the longest first step that needs no other.
_RUNGS, _SHORT = np.arange(1, 10) / 10, 0.02
# The climb goes on while the rate at this normal score could lie beyond the last rung.
_FAR_SCORE = 2.0
_MOST_FITS, _POINTS_BETWEEN = 14, 8
# A fit that is this many nats behind after so many rounds is not worth more of them.
_HOPELESS, _TRIAL_ROUNDS = 6.0, 3
# In squared standard errors: a trial that lands this near has its evidence to about a nat.
_TRIAL_TOLERANCE = 0.2
# A finite difference's step, as a share of the way to a discount of 1, and the settings it uses.
_STEP, _SLOPE_SETTINGS = 0.01, 32


class Path(NamedTuple):
    """One chance's posterior as a `table`, and fits at rising `values` of it."""

    table: np.ndarray
    values: np.ndarray
    peaks: list[Peak]
    log_evidence: float = 0.0  # over all values

    @classmethod
    def of(cls, table: np.ndarray, peaks: dict[float, Peak]) -> Self:
        return cls(table, np.array(values := sorted(peaks)), [peaks[each] for each in values])

    @property
    def median(self) -> float:
        return float(at_scores(self.table, 0))

    def nearest(self, score: float) -> Peak:
        return self.peaks[np.abs(self.values - at_scores(self.table, score)).argmin()]

    def moves(self, old: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
        """Of the mode's coefficients, reward, error and Q, as the chance goes to `new` values."""
        modes = zip(*((*peak.weighed.mean, peak.q) for peak in self.peaks), strict=True)
        weights = _blend(self.values, new) - _blend(self.values, old)
        return [weights @ np.vstack(each) for each in modes]


def lapse_path(start: Peak, lapse: Chance) -> tuple[Path, bool]:
    """The path, whose first fit has no lapses, and whether they matter.

    A smooth residual can pass for lapses, and gives way only near their true rate. So the evidence
    can be all but flat up to a sharp peak, which no step from 0 foresees. It takes real fits.
    """
    model = start.linear.model
    peaks = {0.0: start.refit(model.at("lapse", 0.0)) if model.likelihood.lapse else start}
    sds = peaks[0].coefficient_sds()

    def fit(rate: float) -> None:
        near = min(peaks, key=lambda each: abs(each - rate))
        there, sharper = model.at("lapse", rate), (1 - near) / (1 - rate)
        found = peaks[near].refit(there, sharper, _TRIAL_ROUNDS, _TRIAL_TOLERANCE)
        best = max(peak.log_evidence for peak in peaks.values())
        is_wanted = found.log_evidence > best - _HOPELESS or not lapse.is_optional
        is_finished = found.converged and not found.is_rough
        peaks[rate] = found.refit(there) if is_wanted and not is_finished else found

    def weigh(is_open: bool) -> tuple[bool, np.ndarray]:
        """If the evidence `is_open`, it stays level past the last fit."""
        _, values, fits, _ = path = Path.of(np.zeros(0), peaks)
        roots, gains = _lapse_evidence(path)
        means = np.vstack([each.weighed.mean.coefficients for each in fits])
        rates, moves = roots**2, _blend(values, roots**2) @ (means - means[0]) / sds
        if is_open:
            rates, gains, moves = np.r_[rates, 1], np.r_[gains, gains[-1]], np.r_[moves, moves[-1:]]
        return screen_lapses(lapse, rates[1:], gains[1:] - gains[0], moves[1:])

    # The least standard error of the rate's root is half of this, even were each lapse marked.
    # Between nearer fits the evidence would differ more by its own error than by the rate.
    finest = model.design.choices.counts.sum() ** -0.5
    for root in np.r_[finest, _RUNGS] if finest < _SHORT else _RUNGS:
        fit(root**2)
        if root >= _RUNGS[0] and at_scores(weigh(True)[1], _FAR_SCORE) < root**2:
            break
    matters, table = weigh(False)
    while (matters or not lapse.is_optional) and len(peaks) < _MOST_FITS:
        reach = max(NEAR * np.ptp(at_scores(table, np.array([-1, 1])) ** 0.5) / 2, finest)
        wanted = at_scores(table, np.array(WANTED))
        gaps = np.abs(wanted[:, None] ** 0.5 - np.sqrt(list(peaks))).min(axis=1)
        if (gaps < reach).all():
            break
        fit(wanted[gaps >= reach][0])
        matters, table = weigh(False)
    roots, gains = _lapse_evidence(path := Path.of(table, peaks))
    evidence = gains[0] + lapse_factor(lapse, roots[1:] ** 2, gains[1:] - gains[0])
    return path._replace(log_evidence=evidence), matters


def _lapse_evidence(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Square roots of rates, and the log evidence at each."""
    return _filled(path.values**0.5, np.array([each.log_evidence for each in path.peaks]))


def discount_path(start: Peak, discount: Chance, tilt: float) -> Path:
    """`tilt` is added to the slope of the prior's log density."""
    model = start.linear.model
    discount = replace(discount, log_density=discount.log_prob(LOGITS) + tilt * expit(LOGITS))
    peaks = {model.dynamics.discount: start}

    def fit(value: float) -> Slope:
        if value not in peaks:
            near = peaks[min(peaks, key=lambda each: abs(each - value))]
            peaks[value] = near.refit(model.at("discount", value))
        return _discount_slope(peaks[value])

    found = learn_chance(discount, model.dynamics.discount, fit)
    path = Path.of(found.table, peaks)
    return path._replace(log_evidence=path.nearest(0).log_evidence + found.log_factor)


def volume_slope(peak: Peak, count: int) -> float:
    """How fast the first `count` coefficients' posterior loses log volume as the discount rises.

    A lower discount weakens the features' effects, so more of a wide prior explains the log. That
    would favour low discounts, whatever the truth, by this much.
    """

    def volume(part: Conditional) -> float:
        return np.linalg.slogdet(np.linalg.inv(part.precision)[:count, :count])[1] / 2

    step, weights, parts = _around(peak)
    below, _, above = (weights @ list(map(volume, each)) for each in parts)
    return float(below - above) / (2 * step)


def _discount_slope(peak: Peak) -> Slope:
    step, weights, parts = _around(peak)
    logs = np.array([[part.log_evidence for part in each] for each in parts])
    below, _, above = logsumexp(logs - logs[1], axis=1, b=weights)
    slope, information = (above - below) / (2 * step), max(-(above + below) / step**2, 0)
    value, coefficients = peak.linear.model.dynamics.discount, peak.weighed.mean.coefficients[0]
    return Slope(value, slope, information, coefficients, peak.coefficient_sds())


def _around(peak: Peak) -> tuple[float, np.ndarray, Iterator[Iterator[Conditional]]]:
    """A step in the discount, some settings' weights, and their posteriors at -1, 0 and 1 steps.

    That needs no pass over the log, whose likelihood depends on Q alone. The dynamics' error keeps
    its size: it is a cautious one, and would favour low discounts.
    """
    linear, weighed = peak.linear, peak.weighed.thinned(_SLOPE_SETTINGS)
    value = linear.model.dynamics.discount

    def at(discount: float) -> Iterator[Conditional]:
        other = LinearisedBasis(linear.model.at("discount", discount), linear.q, linear.expansion)
        gaussian = other.gaussian(peak.gaussian.error_roots, linear.expansion.gradient)
        return map(gaussian.given, weighed.scales)

    step = _STEP * (1 - value)
    return step, weighed.weights, map(at, value + step * np.arange(-1, 2))


def _blend(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Weights (values, knots) that run straight between the knots, and on past the outer ones."""
    rows = np.eye(len(knots))
    if len(knots) == 1:
        return np.ones((len(values), 1))
    below = np.clip(np.searchsorted(knots, values) - 1, 0, len(knots) - 2)
    share = ((values - knots[below]) / np.diff(knots)[below])[:, None]
    return (1 - share) * rows[below] + share * rows[below + 1]


def _filled(knots: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points between the knots, on parabolas that bend as the lesser of the two ends' do.

    A spline would swing beside a sharp peak, and a monotone one could not peak between knots.
    """
    widths, rises = np.diff(knots), np.diff(values)
    bends = np.diff(rises / widths) / (widths[1:] + widths[:-1]) if len(widths) > 1 else [0.0]
    bends = np.pad(bends, 1, "edge")[: len(knots)]
    bends = np.median([bends[1:], bends[:-1], 0 * widths], axis=0)
    share = np.arange(1, _POINTS_BETWEEN + 1)[:, None] / _POINTS_BETWEEN
    between = values[:-1] + share * (rises - (1 - share) * bends * widths**2)
    return np.r_[knots[0], (knots[:-1] + share * widths).T.flat], np.r_[values[0], between.T.flat]
