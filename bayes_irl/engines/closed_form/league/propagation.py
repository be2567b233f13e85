"""Parallel expectation propagation, with a site on the log odds of each pairing.

A site stands for all of a pairing's games. It is the line through their score that fits best under
the tilted distribution, which by Stein's identity matches that one's mean and variance. Unlike a
difference of precisions it needs no cavity, so estimated variances cannot make it negative.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

from bayes_irl.engines.closed_form.ascent import Proposal, climb
from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.sparse_gaussian import FactoredGaussian, IterativeGaussian, TrendedGaussian
from bayes_irl.linalg.threads import in_parallel

# Up to this many unknowns, a dense inverse costs a round no more than its probes would.
MOST_FACTORED = 500
# A site hardly depends on its variance, and probes estimate only a part of that.
PROBES = 16
MOST_ROUNDS = 200
# In posterior standard deviations.
TOLERANCE = 0.01
# In nats: what a step towards the mode must promise.
LEAST_GAIN = 1e-8
# All sites move at once and can overshoot together. The steps then shrink, down to this share.
SHORTEST_STEP = 0.1
# Points and weights for a standard normal, each after the largest variance that it serves: the
# likelihood bends over about one unit of log odds, and the points must resolve that.
_GRID = np.linspace(-6, 6, 64)
RULES = {0.5: hermegauss(6), 2.0: hermegauss(16), np.inf: (_GRID, np.exp(-(_GRID**2) / 2))}
# The values that are worked on at a time, which fit a processor's cache.
PIECE_VALUES = 50_000


class OddsSites(NamedTuple):
    """Each is exp(shift · odds - precision · odds² / 2)."""

    precision: np.ndarray
    shift: np.ndarray

    @classmethod
    def at(cls, counts: np.ndarray, odds: np.ndarray) -> Self:
        """Laplace's: the log likelihood's expansion about some log `odds`."""
        games, chances = counts.sum(axis=1), expit(odds)
        precision = games * chances * expit(-odds)
        return cls(precision, counts[:, 0] - games * chances + precision * odds)

    def gaussian(self, league: League, spread: float, seed: int = 0) -> TrendedGaussian:
        """Of the unknowns. One `seed` gives the same probes, so the rounds have a fixed point."""
        parts = league.odds, self.precision, league.prior_precision(spread)
        plain = (
            FactoredGaussian(*parts)
            if len(league.is_item) <= MOST_FACTORED
            else IterativeGaussian(*parts, PROBES, [seed, 50])
        )
        return TrendedGaussian(plain, spread * league.trends)

    def mean(self, league: League, gaussian: TrendedGaussian) -> np.ndarray:
        """Of the unknowns, under the `gaussian` of these sites."""
        return gaussian.solve(league.odds.transposed @ self.shift[:, None])[:, 0]


class TiltedOdds(NamedTuple):
    """Of each pairing's log odds, with its games in the place of its site."""

    precision: np.ndarray
    shift: np.ndarray
    third: np.ndarray  # the third central moment
    log_mass: np.ndarray  # of the likelihood over the site


class Propagated(NamedTuple):
    spread: float
    sites: OddsSites
    mean: np.ndarray  # of each unknown
    variance: np.ndarray
    third: np.ndarray
    log_mass: float  # what the sites lack of the likelihoods' mass
    converged: bool


def log_likelihood(counts: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Of each pairing's `counts` (n, 2), at log `odds` (..., n)."""
    surprise = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
    return counts[:, 0] * odds - (counts[:, 0] + counts[:, 1]) * surprise


def find_mode(league: League, spread: float, start: np.ndarray) -> tuple[np.ndarray, bool]:
    """Of the unknowns by Newton's method, and whether it was reached."""
    pull, counts, odds = partial(league.prior_pull, spread), league.counts, league.odds

    def propose(here: np.ndarray, _: float) -> Proposal[np.ndarray]:
        sites = OddsSites.at(counts, at := odds.matrix @ here)
        gradient = odds.transposed @ (sites.shift - sites.precision * at) - pull(here)
        step = sites.gaussian(league, spread).solve(gradient[:, None])[:, 0]
        slope, before = float(gradient @ step), log_likelihood(counts, at)

        def take(share: float) -> tuple[np.ndarray, float]:
            there = here + share * step
            gain = np.sum(log_likelihood(counts, odds.matrix @ there) - before)
            return there, float(gain - (there - here) @ pull(there + here) / 2)

        return Proposal(slope, 1.0, take, slope < LEAST_GAIN, slope < TOLERANCE**2)

    return climb(propose, start, MOST_ROUNDS)


def propagate(
    league: League, spread: float, sites: OddsSites, seed: int, tick: Callable[[], object]
) -> tuple[Propagated, TrendedGaussian]:
    """The posterior at one `spread`, starting from some `sites`."""
    odds, at_first = league.odds, league.prior_variances(spread, league.odds)
    step, last, before = 1.0, np.inf, None
    for _ in range(MOST_ROUNDS):
        tick()
        gaussian = sites.gaussian(league, spread, seed)
        mean, variance = sites.mean(league, gaussian), gaussian.variances(league.unknowns)
        # Without a site, its log odds can be no wider than under the prior. An estimate might be.
        widest = 1 / (sites.precision + 1 / at_first)
        odds_variance = np.minimum(gaussian.variances(odds), widest)
        tilted = tilt(league.counts, sites, odds.matrix @ mean, odds_variance)
        sds, moved = np.sqrt(variance), np.inf
        if before is not None:
            moved = np.abs((np.array([mean, sds]) - before) / sds).max() / step
        if moved < TOLERANCE:
            break
        step = np.clip(step * (0.5 if moved > last else 1.1), SHORTEST_STEP, 1.0)
        before, last = np.array([mean, sds]), moved
        sites = OddsSites(*(a + step * (b - a) for a, b in zip(sites, tilted, strict=False)))
    # To first order each pairing passes its skew on to its own unknowns, as far as they follow it.
    passed = odds.transposed.power(3) @ (tilted.third / odds_variance**3)
    third = gaussian.plain.conditional**3 * passed
    log_mass = float(tilted.log_mass.sum())
    found = Propagated(spread, sites, mean, variance, third, log_mass, bool(moved < TOLERANCE))
    return found, gaussian


def tilt(
    counts: np.ndarray, sites: OddsSites, mean: np.ndarray, variance: np.ndarray
) -> TiltedOdds:
    """By quadrature over each pairing's marginal, whose `mean` and `variance` include its site."""

    def moments(piece: tuple[np.ndarray, np.ndarray, np.ndarray]) -> tuple[np.ndarray, ...]:
        rows, points, weights = piece
        own, odds = counts[rows], mean[rows] + np.sqrt(variance[rows]) * points[:, None]
        logs = log_likelihood(own, odds)
        logs -= (sites.shift[rows] - sites.precision[rows] / 2 * odds) * odds
        mass = np.exp(logs - (top := logs.max(axis=0))) * weights[:, None]
        mass /= (total := mass.sum(axis=0))
        chances = expit(odds)
        centre, chance = (np.einsum("pn,pn->n", mass, each) for each in (odds, chances))
        odds -= centre
        mass *= odds
        games, spread = own[:, 0] + own[:, 1], np.einsum("pn,pn->n", mass, odds)
        precision = games * np.einsum("pn,pn->n", mass, chances - chance) / (spread + TINY)
        # Round-off can leave a hopeless side a slope just under 0.
        precision = np.abs(precision)
        shift = own[:, 0] - games * chance + precision * centre
        return rows, precision, shift, np.einsum("pn,pn->n", mass, odds**2), top + np.log(total)

    found = np.empty((len(TiltedOdds._fields), len(mean)))
    for rows, *parts in in_parallel(moments, list(quadrature_pieces(variance))):
        found[:, rows] = parts
    return TiltedOdds(*found)


def quadrature_pieces(variance: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some rows of log odds at a time, with the points and weights that suit their `variance`."""
    rule = np.searchsorted(list(RULES), variance)
    for index, (points, weights) in enumerate(RULES.values()):
        rows, size = np.flatnonzero(rule == index), PIECE_VALUES // len(points)
        for start in range(0, len(rows), size):
            yield rows[start : start + size], points, weights / weights.sum()
