"""Means, standard deviations and quantiles of Gaussian mixtures and of streams of draws."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.threads import by_rows

# A quantile is found once its level is this near, or its bracket this narrow (at a point mass).
LEVEL_TOLERANCE, BRACKET_TOLERANCE = 1e-7, 1e-12
MOST_STEPS = 60  # enough for bisection alone to reach round-off


class Marginals(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    quantiles: np.ndarray  # (levels, ...)

    @classmethod
    def of_draws(cls, values: np.ndarray, levels: np.ndarray) -> Self:
        """With the draws on the last axis."""
        # Sorting is vectorised, and so several times as fast as the selection in `np.quantile`.
        ordered, ranks = np.array(values, float, order="C"), levels * (values.shape[-1] - 1)
        ordered.sort()
        quantiles = np.array([_at_rank(ordered, rank) for rank in ranks])
        return cls(ordered.mean(axis=-1), ordered.std(axis=-1), quantiles)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Along their first axis."""
        means, sds, ends = zip(*parts, strict=True)
        return cls(np.concatenate(means), np.concatenate(sds), np.concatenate(ends, axis=1))


def quantile(values: np.ndarray, level: float) -> np.ndarray:
    """As `np.quantile` along the last axis, and several times as fast."""
    return _at_rank(np.sort(np.ascontiguousarray(values)), level * (values.shape[-1] - 1))


def _at_rank(ordered: np.ndarray, rank: float) -> np.ndarray:
    below, above = ordered[..., int(np.floor(rank))], ordered[..., int(np.ceil(rank))]
    return below + (rank % 1) * (above - below)


def mixture_marginals(
    weights: np.ndarray, means: np.ndarray, variances: np.ndarray, levels: np.ndarray
) -> Marginals:
    """`means` and `variances` have the components on their first axis."""
    shape, flat = means.shape[1:], [each.reshape(len(weights), -1) for each in (means, variances)]

    def of_entries(entries: slice) -> list[np.ndarray]:
        mean, sd, quantiles = _mixed(weights, flat[0][:, entries], flat[1][:, entries], levels)
        return [mean, sd, *quantiles]

    mean, sd, *quantiles = (each.reshape(shape) for each in by_rows(of_entries, flat[0].T))
    return Marginals(mean, sd, np.array(quantiles))


def _mixed(
    weights: np.ndarray, means: np.ndarray, variances: np.ndarray, levels: np.ndarray
) -> Marginals:
    mean = np.tensordot(weights, means, 1)
    sd = np.sqrt(np.tensordot(weights, variances + (means - mean) ** 2, 1))
    sds = np.sqrt(variances) + TINY
    quantiles = []
    for level in levels:
        each = means + ndtri(level) * sds
        low, high, guess = each.min(axis=0), each.max(axis=0), np.tensordot(weights, each, 1)
        # Newton's method, kept inside the bracket that the components' own quantiles give.
        # SciPy's `find_root` has no use for the density, and takes twice the time and memory.
        for _ in range(MOST_STEPS):
            with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
                standard = (guess - means) / sds
                miss = np.tensordot(weights, ndtr(standard), 1) - level
                is_narrow = high - low <= BRACKET_TOLERANCE * (1 + np.abs(guess))
                if np.all((np.abs(miss) < LEVEL_TOLERANCE) | is_narrow):
                    break
                density = np.tensordot(weights, np.exp(-0.5 * standard**2) / sds, 1)
                newton = guess - miss * np.sqrt(2 * np.pi) / density
            low, high = np.where(miss < 0, guess, low), np.where(miss < 0, high, guess)
            guess = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        quantiles.append(guess)
    return Marginals(mean, sd, np.array(quantiles))


class StreamingMarginals:
    """Exact sample quantiles from batches (..., draws), keeping only the tails that they need."""

    def __init__(self, draws: int, levels: np.ndarray) -> None:
        self._draws = draws
        # A new draw falls below the k-th of n with probability k / (n + 1).
        self._ranks = np.clip(np.asarray(levels) * (draws + 1) - 1, 0, draws - 1)
        self._kept = _kept(draws, levels)
        self._room, self._filled = self.held(draws, levels), 0
        self._shape: tuple[int, ...] | None = None

    @staticmethod
    def held(draws: int, levels: np.ndarray) -> int:
        """How many are held at a time: both tails, and enough to share the cost of a sort."""
        return min(3 * _kept(draws, levels) + 32, draws)

    def add(self, batch: np.ndarray) -> None:
        values = batch.reshape(math.prod(batch.shape[:-1]), batch.shape[-1])
        if self._shape is None:
            self._shape, self._origin = batch.shape[:-1], values[:, 0].copy()
            self._sums, self._held = np.zeros((2, len(values))), np.empty((len(values), self._room))
        centred = values - self._origin[:, None]
        self._sums[0] += np.einsum("nd->n", centred)
        self._sums[1] += np.einsum("nd,nd->n", centred, centred)
        while values.shape[1]:
            if self._filled == self._room:
                by_rows(self._keep_tails, self._held)
                self._filled = 2 * self._kept
            taken, values = np.split(values, [self._room - self._filled], axis=1)
            self._held[:, self._filled : self._filled + taken.shape[1]] = taken
            self._filled += taken.shape[1]

    def _keep_tails(self, rows: slice) -> list[np.ndarray]:
        held, kept = self._held[rows], self._kept
        held.sort(axis=1)
        held[:, kept : 2 * kept] = held[:, -kept:]
        return []

    def result(self) -> Marginals:
        assert self._shape is not None
        ordered = self._held[:, : self._filled]
        ordered.sort(axis=1)
        dropped = self._draws - self._filled
        quantiles = []
        for rank in self._ranks:
            place = rank - dropped if rank > self._draws / 2 else rank
            quantiles.append(_at_rank(ordered, place).reshape(self._shape))
        shift, squares = self._sums / self._draws
        variance = np.maximum(squares - shift**2, 0) * self._draws / max(self._draws - 1, 1)
        mean, sd = (each.reshape(self._shape) for each in (self._origin + shift, np.sqrt(variance)))
        return Marginals(mean, sd, np.array(quantiles))


def _kept(draws: int, levels: np.ndarray) -> int:
    """How many draws are kept in each tail."""
    return int(np.minimum(levels, 1 - np.asarray(levels)).max() * (draws + 1)) + 2
