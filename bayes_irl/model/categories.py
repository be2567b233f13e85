"""A prior on indicators' coefficients that treats all of a variable's categories alike.

Each category, the base included, has a strength drawn from Normal(0, spread), and a coefficient is
a strength less the base's. So a variable's coefficients have the covariance spread² (I + 11ᵀ). The
spread is learnt under a half-normal prior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtr

# In temperatures. Nearly flat over the spreads that choices can tell apart.
SPREAD_WIDTH = 5.0
# The logarithm of a spread, as a share of its prior's width.
GRID = np.linspace(-8, 4, 2_001)
# In posterior standard deviations: a change of spread that moves no contrast this far is ignored.
NEGLIGIBLE = 0.1
MOST_FITS = 15


@dataclass(frozen=True)
class Categories:
    """`variable` (K,) numbers the variable that each coefficient belongs to, or is -1.

    The others have an entry for each variable: the width of its spread's prior, and the spread
    that the coefficients' Gaussian prior stands at.
    """

    variable: np.ndarray
    widths: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, variable: np.ndarray, features: np.ndarray) -> Self:
        sizes = np.abs(features).max(axis=(0, 1))
        units = np.array([sizes[variable == each].max() or 1 for each in range(variable.max() + 1)])
        return cls(variable, SPREAD_WIDTH / units, 1 / units)

    def root(self, others: sparse.csr_array) -> sparse.csr_array:
        """The triangular root of the prior precision, with `others`' diagonal for the rest."""
        root = others.toarray()
        for index, spread in enumerate(self.spreads):
            members = np.flatnonzero(self.variable == index)
            factor = spread * np.linalg.cholesky(np.eye(len(members)) + 1)
            root[np.ix_(members, members)] = np.tril(np.linalg.inv(factor))
        return sparse.csr_array(root)

    def stretch(self, spreads: np.ndarray) -> np.ndarray:
        """How many times wider (K, ...) each coefficient's prior is at other `spreads` (G, ...)."""
        ratios = (spreads.T / self.spreads).T
        return np.concatenate([ratios, np.ones_like(ratios[:1])])[self.variable]

    def ranges(self, changes: np.ndarray) -> np.ndarray:
        """`changes` (n, K), with each variable's replaced by their range, which no base affects."""
        own = (changes[:, self.variable == each] for each in range(len(self.widths)))
        ranges = [each.max(axis=1, initial=0) - each.min(axis=1, initial=0) for each in own]
        return np.column_stack([changes[:, self.variable < 0], *ranges])

    def quantile(self, density: np.ndarray, score: float) -> np.ndarray:
        """The spreads at a normal `score` of their posterior `density` (G, GRID)."""
        mass = cumulative_trapezoid(density, GRID, initial=0)
        return self.widths * np.exp([np.interp(ndtr(score), each, GRID) for each in mass])

    def log_prior_over_posterior(self, density: np.ndarray) -> float:
        """At the current spreads. It turns the evidence there into that over all spreads."""
        places = np.log(self.spreads / self.widths)
        posterior = [np.interp(x, GRID, each) for x, each in zip(places, density, strict=True)]
        return float(np.sum(_log_prior(places) - np.log(posterior)))


class Strengths(NamedTuple):
    """One variable's Gaussian posterior at `spread`, on axes where its prior is standard normal."""

    spread: float
    axes: np.ndarray  # (members, K) in the coordinates where the posterior is standard normal
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def each(
        cls,
        categories: Categories,
        prior_root: sparse.csr_array,
        mean: np.ndarray,
        root: np.ndarray,
    ) -> list[Self]:
        """From the coefficients' posterior `mean`, and a `root` of their covariance."""
        found = []
        for index, spread in enumerate(categories.spreads):
            rows = prior_root[categories.variable == index]
            left, sds, axes = np.linalg.svd(rows @ root, full_matrices=False)
            found.append(cls(spread, axes, left.T @ (rows @ mean), np.minimum(sds**2, 1)))
        return found

    def at(self, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance at another spread, were the likelihood Gaussian."""
        shrink = 1 / (1 - self.variance + self.variance * (self.spread / spread) ** 2)
        return shrink * self.mean, shrink * self.variance

    def slope(self, spreads: np.ndarray) -> np.ndarray:
        """Of the log evidence in the log spread, by Fisher's identity."""
        mean, variance = self.at(spreads[:, None])
        return (mean**2 + variance).sum(axis=1) * (self.spread / spreads) ** 2 - len(self.mean)

    def moves(self, spread: np.ndarray) -> bool:
        """Whether the posterior is noticeably different at another spread."""
        mean, variance = self.at(spread)
        shift = np.linalg.norm((mean - self.mean) / np.sqrt(self.variance))
        return bool(max(shift, np.abs(np.log(variance / self.variance)).max() / 2) > NEGLIGIBLE)


def learn_spreads(
    categories: Categories, fit: Callable[[np.ndarray], list[Strengths]]
) -> np.ndarray:
    """The posterior density (G, GRID) of each log spread. `fit` gives the posterior at any spreads.

    A fit gives the evidence's slope at its own spreads, and roughly at others. More are made until
    there is one near the median and near each tail.
    """
    fits = [fit(categories.spreads)]
    while True:
        by_variable = list(zip(*fits, strict=True))
        density = np.array(list(map(_density, by_variable, categories.widths)))
        wanted = [categories.quantile(density, score) for score in (0, 2, -2)]
        reach = np.minimum(np.log(wanted[1] / wanted[2]) / 4, 0.3)
        for spreads in wanted:
            if len(fits) < MOST_FITS and not all(map(_covered, by_variable, spreads, reach)):
                fits.append(fit(spreads))
                break
        else:
            return density


def _covered(fits: tuple[Strengths, ...], spread: np.ndarray, reach: float) -> bool:
    return any(abs(np.log(spread / each.spread)) < reach or not each.moves(spread) for each in fits)


def _density(fits: tuple[Strengths, ...], width: float) -> np.ndarray:
    """Between two fits, the slope passes from what one says to what the other does."""
    ordered = sorted(fits, key=lambda each: each.spread)
    places = np.log([each.spread / width for each in ordered])
    slope = sum(
        np.interp(GRID, places, own) * each.slope(width * np.exp(GRID))
        for each, own in zip(ordered, np.eye(len(fits)), strict=True)
    )
    log_density = cumulative_trapezoid(slope, GRID, initial=0) + _log_prior(GRID)
    density = np.exp(log_density - log_density.max())
    return density / np.trapezoid(density, GRID)


def _log_prior(places: np.ndarray) -> np.ndarray:
    return places - np.exp(2 * places) / 2 + np.log(2 / np.pi) / 2
