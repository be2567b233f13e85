"""The learnt scales of column terms, such as the spread among a variable's categories.

Their posterior comes from the slope of the evidence, which any Gaussian fit gives by Fisher's
identity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtr

from bayes_irl.model.model import Model
from bayes_irl.model.priors import GaussianPrior, Scale

# The logarithm of a spread, as a share of its prior's width.
GRID = np.linspace(-8, 4, 2_001)
# In posterior standard deviations: a change of spread that moves no contrast this far is ignored.
NEGLIGIBLE = 0.1
MOST_FITS = 15
# The quantile of its prior that a scale starts from. A wide start would let the first fit run far.
FIRST_LEVEL = 0.16


@dataclass(frozen=True)
class Spreads:
    """`group` (K,) numbers the learnt scale of each joined coefficient, or is -1.

    Each has one of the `priors`, and one of the `values` that the coefficients' prior stands at.
    """

    group: np.ndarray
    priors: tuple[Scale, ...]
    values: np.ndarray

    @cached_property
    def widths(self) -> np.ndarray:
        """The priors' typical sizes, which for a half-normal is its parameter."""
        return np.array([prior.quantile(2 * ndtr(1) - 1) for prior in self.priors])

    def stretch(self, values: np.ndarray) -> np.ndarray:
        """How many times wider (K,) each coefficient's prior is at other `values` (G,)."""
        return np.append(values / self.values, 1)[self.group]

    def ranges(self, changes: np.ndarray) -> np.ndarray:
        """`changes` (n, K), with each group's replaced by their range, which no base affects."""
        own = (changes[:, self.group == each] for each in range(len(self.priors)))
        ranges = [each.max(axis=1, initial=0) - each.min(axis=1, initial=0) for each in own]
        return np.column_stack([changes[:, self.group < 0], *ranges])

    def quantile(self, density: np.ndarray, score: float | np.ndarray) -> np.ndarray:
        """The values (G, ...) at a normal `score` of their posterior `density` (G, GRID)."""
        mass = cumulative_trapezoid(density, GRID, initial=0)
        return (self.widths * np.exp([np.interp(ndtr(score), each, GRID) for each in mass]).T).T

    def log_prior(self, index: int, places: np.ndarray) -> np.ndarray:
        """The density of one scale's logarithm, at `places` on the `GRID`."""
        prior, values = self.priors[index], self.widths[index] * np.exp(places)
        return prior.log_prob(values) + np.log(values) - prior.log_normaliser()

    def log_prior_over_posterior(self, density: np.ndarray) -> float:
        """At the current values. It turns the evidence there into that over all values."""
        return sum(
            float(self.log_prior(index, place) - np.log(np.interp(place, GRID, density[index])))
            for index, place in enumerate(np.log(self.values / self.widths))
        )


def joined_prior(model: Model, values: np.ndarray | None) -> tuple[GaussianPrior, Spreads | None]:
    """The prior on all the column terms' coefficients, with their learnt scales at `values`."""
    learnt = tuple(scale for term in model.columns for scale in term.scales if scale.is_learnt)
    if values is None:
        values = np.array([scale.quantile(FIRST_LEVEL) for scale in learnt])
    numbers = {scale.name: number for number, scale in enumerate(learnt)}
    groups, factors = [], []
    for term in model.columns:
        sizes = [values[numbers[s.name]] if s.is_learnt else s.fixed for s in term.scales]
        groups.append(np.array([*(numbers.get(s.name, -1) for s in term.scales), -1])[term.group])
        factors.append(np.array([*sizes, 1.0])[term.group])
    prior = GaussianPrior.joined([term.prior for term in model.columns])
    if any(term.scales for term in model.columns):
        prior = prior.stretched(np.concatenate(factors))
    return prior, Spreads(np.concatenate(groups), learnt, values) if learnt else None


class Strengths(NamedTuple):
    """One group's Gaussian posterior at `spread`, on axes where its prior is standard normal."""

    spread: float
    axes: np.ndarray  # (members, K) in the coordinates where the posterior is standard normal
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def each(
        cls,
        spreads: Spreads,
        prior_root: sparse.csr_array,
        mean: np.ndarray,
        root: np.ndarray,
    ) -> list[Self]:
        """From the coefficients' posterior `mean`, and a `root` of their covariance."""
        found = []
        for index, spread in enumerate(spreads.values):
            rows = prior_root[spreads.group == index]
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


def learn_spreads(spreads: Spreads, fit: Callable[[np.ndarray], list[Strengths]]) -> np.ndarray:
    """The posterior density (G, GRID) of each log spread. `fit` gives the posterior at any spreads.

    A fit gives the evidence's slope at its own spreads, and roughly at others. More are made until
    there is one near the median and near each tail.
    """
    fits = [fit(spreads.values)]
    while True:
        by_group = list(zip(*fits, strict=True))
        density = np.array(
            [spread_density(each, spreads, index) for index, each in enumerate(by_group)]
        )
        wanted = [spreads.quantile(density, score) for score in (0, 2, -2)]
        reach = np.minimum(np.log(wanted[1] / wanted[2]) / 4, 0.3)
        for values in wanted:
            if len(fits) < MOST_FITS and not all(map(_covered, by_group, values, reach)):
                fits.append(fit(values))
                break
        else:
            return density


def _covered(fits: tuple[Strengths, ...], spread: np.ndarray, reach: float) -> bool:
    return any(abs(np.log(spread / each.spread)) < reach or not each.moves(spread) for each in fits)


def spread_density(fits: tuple[Strengths, ...], spreads: Spreads, index: int) -> np.ndarray:
    """Between two fits, the slope passes from what one says to what the other does."""
    ordered, width = sorted(fits, key=lambda each: each.spread), spreads.widths[index]
    places = np.log([each.spread / width for each in ordered])
    slope = sum(
        np.interp(GRID, places, own) * each.slope(width * np.exp(GRID))
        for each, own in zip(ordered, np.eye(len(fits)), strict=True)
    )
    log_density = cumulative_trapezoid(slope, GRID, initial=0) + spreads.log_prior(index, GRID)
    density = np.exp(log_density - log_density.max())
    return density / np.trapezoid(density, GRID)
