"""The posterior of a league's unknowns: slightly skewed Gaussians, one for each of a few spreads.

An unbeaten item has a long upper tail. So each unknown gets a square of its *innovation*,
the part that the others do not predict. A sum then has the third moment Σ weight³ · third.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtr, ndtri

from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.closed_form.league.propagation import Propagated, quadrature_pieces
from bayes_irl.engines.closed_form.league.sandwich import lacking_scores
from bayes_irl.engines.findings import Interval, band_levels
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.quantiles import Marginals, mixture_marginals
from bayes_irl.linalg.sparse_gaussian import (
    BLOCK,
    FactoredGaussian,
    IterativeGaussian,
    Sums,
    TrendedGaussian,
    block_sizes,
)
from bayes_irl.linalg.threads import in_parallel

# Up to this many unknowns, the variances are exact. A node's factor and inverse then take 100 MB.
MOST_EXACT = 2_500
# Over all the nodes. An sd that they had to find alone would be off by 4%.
PROBES = 256


@dataclass(frozen=True, eq=False)
class Ratings:
    """At temperature 1. The middle one of the `nodes` is at the spread's median."""

    league: League
    nodes: tuple[Propagated, ...]
    weights: np.ndarray
    density: np.ndarray  # of the spread's logarithm, as `learn_spreads` gives it
    mode: np.ndarray
    converged: bool
    seed: int

    @property
    def centre(self) -> Propagated:
        return self.nodes[len(self.nodes) // 2]

    @cached_property
    def gaussians(self) -> list[TrendedGaussian]:
        league, found = self.league, list[TrendedGaussian]()
        for place, (node, probes) in enumerate(zip(self.nodes, self._probes, strict=True)):
            parts = league.odds, node.sites.precision, league.prior_precision(node.spread)
            plain = (
                FactoredGaussian(*parts)
                if len(league.is_item) <= MOST_EXACT
                else IterativeGaussian(*parts, probes, [self.seed, 51, place])
            )
            found.append(TrendedGaussian(plain, node.spread * league.trends, league.doubt))
        return found

    @property
    def central_gaussian(self) -> TrendedGaussian:
        return self.gaussians[len(self.nodes) // 2]

    def moments(self, sums: Sums) -> np.ndarray:
        """(3, nodes, rows) the mean, the variance and the third moment of each of the `sums`."""
        cubes = sums.matrix.power(3)
        variances = np.array([*in_parallel(lambda each: each.variances(sums), self.gaussians)])
        if self._lacking is not None:
            variances += sums.mean_squares(self._sandwich_probes)
        means = [sums.matrix @ node.mean for node in self.nodes]
        return np.array([means, variances, [cubes @ node.third for node in self.nodes]])

    def marginals(self, moments: np.ndarray, levels: np.ndarray) -> Marginals:
        """The Gaussians' quantiles, with the Cornish-Fisher term for their skew."""
        means, variances, thirds = moments
        mean, sd, ends = mixture_marginals(self.weights, means, variances, levels)
        skew = self.weights @ (thirds / (6 * variances + TINY))
        return Marginals(mean, sd, ends + np.multiply.outer(ndtri(levels) ** 2 - 1, skew))

    def chances(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd of each probability whose log odds have these `moments`."""
        means, variances, thirds = moments
        sds, bends = np.sqrt(variances), thirds / (6 * variances)
        mean, variance = np.empty((2, means.shape[1]))
        for rows, points, weights in quadrature_pieces(variances.max(axis=0)):
            at, mass = points[:, None, None], np.outer(weights, self.weights)
            chances = expit(means[:, rows] + sds[:, rows] * at + bends[:, rows] * (at**2 - 1))
            mean[rows] = np.tensordot(mass, chances, 2)
            variance[rows] = np.tensordot(mass, (chances - mean[rows]) ** 2, 2)
        return mean, np.sqrt(variance)

    def interval(self, weights: np.ndarray, prob: float) -> Interval:
        """Of one sum of the unknowns. Its variance takes a solve, and so is exact at any size."""
        solved = np.hstack([each.solve(weights[:, None]) for each in self.gaussians])
        variances = weights @ solved
        if self._lacking is not None:
            variances += np.sum((self._lacking @ solved[:, len(self.nodes) // 2]) ** 2)
        means, thirds = np.array([(weights @ x.mean, weights**3 @ x.third) for x in self.nodes]).T
        moments = np.array([means, variances, thirds])
        mean, sd, ends = self.marginals(moments[..., None], band_levels(prob))
        # The normal score z at which mean + sd · (z + bend · (z² - 1)) is 0.
        bend = thirds / (6 * variances**1.5 + TINY)
        gap = bend - means / np.sqrt(variances + TINY)
        score = 2 * gap / (1 + np.sqrt(np.maximum(1 + 4 * bend * gap, 0)))
        positive = min(self.weights @ ndtr(-score), 1.0)
        return Interval(*map(float, [*mean, *sd, *ends[:, 0], positive]))

    def draws(self, count: int) -> np.ndarray:
        """(unknowns, count), from each node in proportion to its weight and in a random order."""
        rng = np.random.default_rng([self.seed, 52])
        levels = (rng.permutation(count) + 0.5) / count
        origins = np.searchsorted(np.cumsum(self.weights), levels)
        blocks = [
            (index, own[start : start + BLOCK])
            for index in range(len(self.nodes))
            for own in [np.flatnonzero(origins == index)]
            for start in range(0, len(own), BLOCK)
        ]
        gaussians, drawn = self.gaussians, np.empty((len(self.mode), count))

        def draw(block: tuple[int, np.ndarray]) -> np.ndarray:
            (index, positions), node = block, self.nodes[block[0]]
            own = np.random.default_rng([self.seed, 53, positions[0]])
            gaussian, root = gaussians[index].plain, gaussians[index].root
            values, variance = gaussian.draw(own, len(positions)), gaussian.conditional[:, None]
            squares = variance * (gaussian.precision @ values) ** 2
            values += node.mean[:, None] + node.third[:, None] / (6 * variance) * (squares - 1)
            values += root @ own.standard_normal((root.shape[1], len(positions)))
            return values if self._lacking is None else values + self._sandwich(own, len(positions))

        for (_, positions), values in zip(blocks, in_parallel(draw, blocks), strict=True):
            drawn[:, positions] = values
        return drawn

    def log_evidence(self) -> float:
        """Expectation propagation's at the median spread, and from there by Chib's identity."""
        league, node = self.league, self.centre
        volume = np.log(league.prior_precision(node.spread)).sum()
        volume -= self.central_gaussian.log_determinant()
        there = node.log_mass + (node.sites.shift @ (league.odds.matrix @ node.mean) + volume) / 2
        spreads = replace(league.spreads, values=np.array([node.spread]))
        return float(there + spreads.log_prior_over_posterior(self.density))

    @property
    def _probes(self) -> list[int]:
        return [BLOCK * max(round(PROBES * each / BLOCK), 1) for each in self.weights]

    @cached_property
    def _lacking(self) -> sparse.csr_array | None:
        return lacking_scores(self.league, self.centre.mean)

    def _sandwich(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws (unknowns, count) of what sampling weights add."""
        assert self._lacking is not None
        scores = self._lacking.T @ rng.standard_normal((self._lacking.shape[0], count))
        return self.central_gaussian.solve(scores)

    @cached_property
    def _sandwich_probes(self) -> list[np.ndarray]:
        rng = np.random.default_rng([self.seed, 54])
        return [self._sandwich(rng, size) for size in block_sizes(PROBES)]
