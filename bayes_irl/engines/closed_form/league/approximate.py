"""Expectation propagation at a few values of the items' spread, mixed."""

from collections.abc import Callable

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

# The logarithms of the spreads, over a fit's own, at which it works out the evidence's slope.
# They are finest near its own, and reach across the `GRID`.
OFFSETS = 0.02 * np.sinh(np.linspace(-1, 1, 81) * np.arcsinh(np.ptp(GRID) / 0.02))
# Under this sd of the spread's logarithm, the bands are as good as quadratic in it.
NARROW = 0.1


class ItemStrengths(Strengths):
    """Each item is taken as an axis, since the principal ones would cost a dense matrix.

    The slope is still exact at the fit's own spread, and `learn_spreads` refits where it matters.
    """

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

    def fit(spread: float) -> Propagated:
        near = min(fits, key=lambda each: abs(np.log(each.spread / spread)), default=None)
        fits.append(propagate(league, spread, first if near is None else near.sites, seed, tick))
        return fits[-1]

    def strengths(values: np.ndarray) -> list[Strengths]:
        found, items = fit(spread := values[0]), league.is_item
        variance = np.minimum(found.variance[items] / spread**2, 1)
        return [ItemStrengths(spread, np.zeros((0, 0)), found.mean[items] / spread, variance)]

    density = learn_spreads(spreads, strengths)
    low, median, high = spreads.quantile(density, np.array([-1, 0, 1]))[0]
    scores, weights = hermegauss(3 if np.log(high / low) / 2 < NARROW else 5)
    nodes = tuple(map(fit, spreads.quantile(density, scores)[0]))
    mode, is_found = find_mode(league, median, nodes[len(nodes) // 2].mean)
    converged = is_found and all(each.converged for each in nodes)
    return Ratings(league, nodes, weights / weights.sum(), density, mode, converged, seed)
