"""The convex function f that charges for a density ratio."""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root

from bayes_irl.errors import InputError

Elementwise = Callable[[np.ndarray], np.ndarray]

# A ratio of 0 is evaluated here instead, so that w·log w needs no special case.
NEARLY_ZERO = 1e-14


class Regularizer:
    """A strongly convex f on ratios w ≥ 0, given with its derivative. Both act elementwise.

    >>> entropy = Regularizer(lambda w: w * np.log(w), lambda w: np.log(w) + 1)
    >>> entropy.ratio_at(np.array([1.0]), np.array([10.0])).round(6)
    array([1.])
    """

    def __init__(self, function: Elementwise, derivative: Elementwise) -> None:
        self._function, self._derivative = function, derivative

    def cost(self, ratio: np.ndarray) -> np.ndarray:
        return self._function(np.maximum(ratio, NEARLY_ZERO))

    def slope(self, ratio: np.ndarray | float) -> np.ndarray:
        return self._derivative(np.maximum(ratio, NEARLY_ZERO))

    def curvature(self, ratio: np.ndarray) -> np.ndarray:
        ratio = np.maximum(ratio, 1e-8)
        return (self.slope(1.001 * ratio) - self.slope(0.999 * ratio)) / (0.002 * ratio)

    def change(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """f(end) − f(start), without the cancellation that would stall a line search."""
        step = end - start
        by_midpoint = step * self.slope((start + end) / 2)
        return np.where(abs(step) < 1e-4 * start, by_midpoint, self.cost(end) - self.cost(start))

    def ratio_at(self, slope: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        """The w in [0, ceiling] that maximises w·slope − f(w)."""
        with np.errstate(over="ignore"):
            ratio = np.where(slope >= self.slope(ceiling), ceiling, 0.0)
            inside = (ratio == 0) & (slope > self.slope(0.0))
            # A table narrows each root's bracket, which leaves a few steps to take.
            grid = np.geomspace(NEARLY_ZERO, 2 * ceiling.max(), 2000)
            above = np.searchsorted(self.slope(grid), slope[inside])
            root = find_root(
                lambda guess, target: self.slope(guess) - target,
                (grid[above - 1], grid[above]),
                args=(slope[inside],),
                tolerances={"xatol": NEARLY_ZERO},
            )
        ratio[inside] = np.minimum(root.x, ceiling[inside])
        return ratio

    def check(self, largest: float) -> None:
        """Refuse what is plainly not a strongly convex function and its derivative."""
        ratio = np.concatenate([[0.0], np.geomspace(1e-3, largest, 200)])
        cost, slope = self.cost(ratio), self.slope(ratio)
        if not all(np.shape(x) == ratio.shape and np.isfinite(x).all() for x in (cost, slope)):
            raise InputError(
                "regularizer: both functions must map an array of ratios to as many finite "
                f"numbers, for ratios from 0 to {largest:g}."
            )
        if np.any(np.diff(slope) <= 0):
            raise InputError(
                "regularizer must be strongly convex, but its derivative does not rise "
                f"all the way from 0 to {largest:g}. Try adding a multiple of w²."
            )
        chord, slack = np.diff(cost) / np.diff(ratio), 1e-6 * (slope[-1] - slope[0])
        if np.any((chord < slope[:-1] - slack) | (chord > slope[1:] + slack)):
            raise InputError(
                "regularizer: the second function is not the derivative of the first. "
                "Pass (f, derivative of f)."
            )


class Quadratic(Regularizer):
    """f(w) = w²/2, in closed form."""

    def __init__(self) -> None:
        super().__init__(lambda ratio: ratio**2 / 2, lambda ratio: ratio)

    def curvature(self, ratio: np.ndarray) -> np.ndarray:
        return np.ones_like(ratio)

    def change(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return (end - start) * (end + start) / 2

    def ratio_at(self, slope: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        return np.clip(slope, 0, ceiling)
