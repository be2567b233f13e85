"""Expectation propagation at a few values of the items' spread, mixed."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.interpolate import PchipInterpolator

from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.closed_form.league.mixture import Ratings
from bayes_irl.engines.closed_form.league.propagation import (
    OddsSites,
    Propagated,
    find_mode,
    propagate,
)
from bayes_irl.engines.closed_form.spreads import GRID, NEGLIGIBLE, Strengths, learn_spreads
from bayes_irl.linalg.sparse_gaussian import TrendedGaussian

# The logarithms of the spreads, over a fit's own, at which it works out the evidence's slope.
# They are finest near its own, and reach across the `GRID`.
OFFSETS = 0.02 * np.sinh(np.linspace(-1, 1, 81) * np.arcsinh(np.ptp(GRID) / 0.02))
# Under this sd of the spread's logarithm, the bands are as good as quadratic in it.
NARROW = 0.1


class ItemStrengths(Strengths):
    """Each item is taken as an axis, since the principal ones would cost a dense matrix.

    The slope is still exact at the fit's own spread, and `learn_spreads` refits where it matters.
    """

    @classmethod
    def of(cls, league: League, spread: float, mean: np.ndarray, gaussian: TrendedGaussian) -> Self:
        """The axes are what the trends leave of each strength, and then the trends' sizes."""
        items, sizes = league.is_item, league.trend_sizes(mean)
        mean = np.append((mean - league.trends @ sizes)[items], sizes) / spread
        rest = gaussian.plain.variances(league.unknowns) + np.sum(gaussian.rest_root**2, axis=1)
        variance = np.append(rest[items] / spread**2, np.sum(gaussian.size_root**2, axis=1))
        return cls(spread, np.zeros((0, 0)), mean, np.minimum(variance, 1))

    def slope(self, spreads: np.ndarray) -> np.ndarray:
        slopes = super().slope(self.spread * np.exp(OFFSETS))
        return PchipInterpolator(OFFSETS, slopes)(np.log(spreads / self.spread))

    def moves(self, spread: np.ndarray) -> bool:
        """Whether any one item does. Among thousands, some combination always would."""
        mean, variance = self.at(spread)
        shifts = (mean - self.mean) / np.sqrt(self.variance), np.log(variance / self.variance) / 2
        return bool(np.abs(shifts).max() > NEGLIGIBLE)


def fit_league(league: League, seed: int, tick: Callable[[], object]) -> Ratings:
    spreads, fits = league.spreads, list[Propagated]()
    mode, _ = find_mode(league, spreads.values[0], np.zeros(len(league.is_item)))
    first = OddsSites.at(league.counts, league.odds.matrix @ mode)

    def fit(spread: float) -> tuple[Propagated, TrendedGaussian]:
        near = min(fits, key=lambda each: abs(np.log(each.spread / spread)), default=None)
        found = propagate(league, spread, first if near is None else near.sites, seed, tick)
        fits.append(found[0])
        return found

    def strengths(values: np.ndarray) -> list[Strengths]:
        found, gaussian = fit(values[0])
        return [ItemStrengths.of(league, found.spread, found.mean, gaussian)]

    density = learn_spreads(spreads, strengths)
    low, median, high = spreads.quantile(density, np.array([-1, 0, 1]))[0]
    scores, weights = hermegauss(3 if np.log(high / low) / 2 < NARROW else 5)
    nodes = tuple(fit(spread)[0] for spread in spreads.quantile(density, scores)[0])
    mode, is_found = find_mode(league, median, nodes[len(nodes) // 2].mean)
    converged = is_found and all(each.converged for each in nodes)
    return Ratings(league, nodes, weights / weights.sum(), density, mode, converged, seed)
