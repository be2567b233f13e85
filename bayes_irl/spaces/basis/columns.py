"""Functions of a continuous state, as combinations of a fixed set of columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.scaling import LINEAR_RANGE, column_scaling, squash, unsquash
from bayes_irl.linalg.solvers import covariance_root

_CANDIDATES = 10_000
_WIDTH_IN_SPACINGS = 12.0
# Kernels are worked out so many at a time, which stay in the processor's cache.
_CACHED_VALUES = 50_000
_FEATURE_COLUMNS, _RESOLVED = 24, 0.02


def matern(distance: np.ndarray) -> np.ndarray:
    """The Matérn 5/2 correlation at a distance given in length scales."""
    # In place, since the temporaries would cost more than the arithmetic.
    values = 5 / 3 * distance
    values += 5**0.5
    values *= distance
    values += 1
    values *= np.exp(-(5**0.5) * distance)
    return values


@dataclass(frozen=True)
class Basis:
    """A constant, then radial columns from smooth to rough, then any extra and feature columns.

    A combination of the constant and radial columns interpolates its own values at the knots,
    so a Gaussian process prior on those values is a prior on the combination.
    """

    centre: np.ndarray  # (d,)
    scale: np.ndarray  # (d,)
    knots: np.ndarray  # (k, d), scaled
    spacing: float  # the farthest that a logged state lies from a knot, scaled
    at_knots: np.ndarray  # (k, k): the first k columns at the knots; orthogonal, mean square 1
    mixing: np.ndarray  # (k + 1, k): kernels and a constant to the first k columns
    extra: Callable[[np.ndarray], np.ndarray] | None = None
    extra_mixing: np.ndarray | None = None  # (outputs + 1, e)
    features: Callable[[np.ndarray], np.ndarray] | None = None  # (n, d) to (n, A, K)
    feature_mixing: np.ndarray | None = None  # (k + e + A K, f)
    stretch: np.ndarray | float = 1.0  # (d,): how much each standardised column counts
    reach: float | None = None  # `spacing` as it would be without the stretch
    extra_variance: float = 0.0  # what learning the extra columns leaves wrong in each logit
    linear_range: np.ndarray | float = LINEAR_RANGE  # (d,): where each tail is drawn in

    @property
    def n_extras(self) -> int:
        return 0 if self.extra_mixing is None else self.extra_mixing.shape[1]

    @property
    def size(self) -> int:
        from_features = 0 if self.feature_mixing is None else self.feature_mixing.shape[1]
        return len(self.knots) + self.n_extras + from_features

    def standardised(self, states: np.ndarray) -> np.ndarray:
        """States in standard deviations, with long tails drawn in."""
        return squash((states - self.centre) / self.scale, self.linear_range)

    def in_own_units(self, standardised: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * unsquash(standardised, self.linear_range)

    def scaled(self, states: np.ndarray) -> np.ndarray:
        return self.standardised(states) * self.stretch

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """The columns (n, size) at states (n, d)."""
        columns = self._radial(self.scaled(states) / self._width)
        if self.extra is not None and self.extra_mixing is not None:
            extra = self.extra(states) @ self.extra_mixing[:-1] + self.extra_mixing[-1]
            columns = np.hstack([columns, extra])
        if self.features is not None and self.feature_mixing is not None:
            joined = np.hstack([columns, self.features(states).reshape(len(states), -1)])
            columns = np.hstack([columns, joined @ self.feature_mixing])
        return columns

    def _radial(self, points: np.ndarray) -> np.ndarray:
        columns, knots = np.empty((len(points), len(self.knots))), self.knots / self._width
        # Past the outermost knots the rough columns would swing to many times their size.
        limit, step = 2 * np.abs(self.at_knots).max(axis=0), 1 + _CACHED_VALUES // len(knots)
        for start in range(0, len(points), step):
            part = matern(cdist(points[start : start + step], knots)) @ self.mixing[:-1]
            part += self.mixing[-1]
            # Twice as quick as np.clip.
            np.minimum(np.maximum(part, -limit, out=part), limit, out=columns[start : start + step])
        return columns

    def gap(self, states: np.ndarray) -> np.ndarray:
        """How far states (n, d) lie outside the logged region, in standard deviations."""
        nearest = cdist(self.standardised(states), self.knots / self.stretch).min(axis=1)
        return np.maximum(nearest - (self.reach or self.spacing), 0.0)

    def nearness(self, states: np.ndarray) -> np.ndarray:
        """Weights (n, k) that share each state out among the knots around it."""
        distances = cdist(self.scaled(states), self.knots) / self.spacing
        return softmax(-2 * distances**2, axis=1)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Length scales from the finest that the knots resolve to all but polynomial."""
        if len(self.knots) == 1:
            return np.ones(1)
        return np.geomspace(2 * self.spacing, 6 * self._distances.max(), 12)

    def covariance(self, length: float) -> np.ndarray:
        """Covariance (size, size) of the coefficients of a Gaussian process.

        Its level has variance 1, and so has its variation about that level, whatever the length.
        """
        count = len(self.knots)
        to_columns = np.zeros((self.size, count))
        to_columns[1:count] = self.at_knots.T[1:]
        radial = to_columns @ matern(self._distances / length) @ to_columns.T
        # Extra columns come ordered by importance.
        shares = 1 / np.arange(1, self.n_extras + 1)
        # At long lengths the rough columns' variance is round-off, and could be negative.
        others = np.r_[1.0, np.full(count - 1, 1e-12), shares / max(shares.sum(), 1)]
        from_features = self.size - len(others)
        others = np.r_[others, np.ones(from_features) / max(from_features, 1)]
        return radial / (np.trace(radial) + TINY) + np.diag(others)

    @cached_property
    def roots(self) -> list[np.ndarray]:
        """A root of the `covariance` at each of the `lengths`."""
        return [covariance_root(self.covariance(length)) for length in self.lengths]

    def variation(self, length: float) -> float:
        """The variance over the knots of a Matérn field whose own is 1."""
        return float(1 - matern(self._distances / length).mean()) or 1.0

    def multiplier(self, at_knots: np.ndarray) -> np.ndarray:
        """The matrix that multiplies a combination by a function given at the knots (k,)."""
        count = len(self.knots)
        matrix = np.eye(self.size) * at_knots.mean()
        matrix[:count, :count] = self.at_knots.T @ (at_knots[:, None] * self.at_knots) / count
        return matrix

    def knot_states(self) -> np.ndarray:
        """The knots (k, d) in the states' own units."""
        return self.in_own_units(self.knots / self.stretch)

    def with_extra(
        self,
        extra: Callable[[np.ndarray], np.ndarray],
        states: np.ndarray,
        limit: int | None = None,
    ) -> "Basis":
        """This basis with up to `limit` principal components of `extra` over `states` added."""
        values = extra(states)
        mean = values.mean(axis=0)
        _, singular, directions = np.linalg.svd(values - mean, full_matrices=False)
        keep = np.flatnonzero(singular > 1e-8 * singular[0])[:limit]
        mixing = directions[keep].T * np.sqrt(len(values)) / singular[keep]
        return replace(self, extra=extra, extra_mixing=np.vstack([mixing, -mean @ mixing]))

    def with_features(
        self, features: Callable[[np.ndarray], np.ndarray], states: np.ndarray
    ) -> "Basis":
        """This basis with the parts of `features` that it cannot follow over `states` added.

        The value inherits every bump, kink and jump of the reward. The new columns keep the size
        that those parts have in features of unit spread.
        """
        tables = features(states)
        if not tables.size:
            return self
        values = tables.reshape(len(states), -1)
        spreads = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
        columns, units = self(states), np.diag(1 / spreads / np.sqrt(tables.shape[1]))
        fit = np.linalg.lstsq(columns, values @ units)[0]
        _, singular, directions = np.linalg.svd(values @ units - columns @ fit, full_matrices=False)
        keep = np.flatnonzero(singular > _RESOLVED * np.sqrt(len(states)))[:_FEATURE_COLUMNS]
        if not keep.size:
            return self
        mixing = np.vstack([-fit, units]) @ directions[keep].T
        return replace(self, features=features, feature_mixing=mixing)

    def without_features(self) -> "Basis":
        return replace(self, features=None, feature_mixing=None)

    def radial_part(self) -> "Basis":
        return replace(self.without_features(), extra=None, extra_mixing=None)

    @property
    def _width(self) -> float:
        return _WIDTH_IN_SPACINGS * self.spacing

    @cached_property
    def _distances(self) -> np.ndarray:
        return cdist(self.knots, self.knots)


def radial_basis(states: np.ndarray, size: int, stretch: np.ndarray | float = 1.0) -> Basis:
    """A basis on at most `size` knots, spread evenly over the region that states (n, d) fill.

    A column with a small `stretch` (d,) counts for little, so the knots go to the others.

    >>> basis = radial_basis(np.linspace(0, 1, 50)[:, None], 8)
    >>> basis(np.array([[0.3]])).shape
    (1, 8)
    """
    centre, scale, linear_range = np.transpose([column_scaling(column) for column in states.T])
    # Sorted, so that the knots do not depend on the order of the rows.
    distinct = _distinct(states)
    step = 1 + len(distinct) // _CANDIDATES
    candidates = np.vstack([distinct[::step], distinct[-1:]])
    candidates = squash((candidates - centre) / scale, linear_range)
    knots, spacing = _spread_knots(candidates * stretch, size)
    reach = max(cdist(candidates, knots / stretch).min(axis=1).max(), spacing)

    count = len(knots)
    kernels = matern(cdist(knots, knots) / (_WIDTH_IN_SPACINGS * spacing))
    contrasts = np.linalg.qr(np.ones((count, 1)), mode="complete")[0][:, 1:]
    eigenvalues, vectors = np.linalg.eigh(contrasts.T @ kernels @ contrasts)
    shapes = np.sqrt(count) * contrasts @ vectors[:, ::-1]
    weights = shapes / eigenvalues[::-1]
    mixing = np.zeros((count + 1, count))
    mixing[-1, 0] = 1.0
    mixing[:-1, 1:] = weights
    mixing[-1, 1:] = -kernels.mean(axis=0) @ weights
    at_knots = np.hstack([np.ones((count, 1)), shapes])
    shape = {"stretch": stretch, "reach": reach, "linear_range": linear_range}
    return Basis(centre, scale, knots, spacing, at_knots, mixing, **shape)


def _distinct(states: np.ndarray) -> np.ndarray:
    """The sorted rows. Where the first column has no ties, that alone is far quicker to sort."""
    _, rows = np.unique(states[:, 0], return_index=True)
    return states[rows] if len(rows) == len(states) else np.unique(states, axis=0)


def _spread_knots(points: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    """Farthest-point sampling from the centre, and the distance left uncovered."""
    chosen = [int(np.linalg.norm(points, axis=1).argmin())]
    distance = cdist(points[chosen], points)[0]
    smallest = 1e-3 * distance.max()  # nearer knots would make their kernels all but singular
    spacing = distance.max()
    while len(chosen) < size and distance.max() > smallest:
        chosen.append(int(distance.argmax()))
        spacing = distance.max()
        distance = np.minimum(distance, cdist(points[chosen[-1:]], points)[0])
    return points[chosen], float(spacing) or 1.0
