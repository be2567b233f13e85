"""A state column on a scale where evenly spread knots resolve its bulk as well as its tails."""

import numpy as np

LINEAR_RANGE = 3.0
_SHORTER_RANGES = (3.0, 2.0, 1.4, 1.0, 0.7, 0.5)
# A normal column fills about 20 cells, an exponential one 23, and a log-normal one 30 or more.
_MOST_CELLS = 26
_QUARTILES_IN_SDS = 1.349


def squash(standard: np.ndarray, linear_range: np.ndarray | float) -> np.ndarray:
    """Unchanged near 0, and logarithmic far beyond `linear_range`."""
    return linear_range * np.arcsinh(standard / linear_range)


def unsquash(squashed: np.ndarray, linear_range: np.ndarray | float) -> np.ndarray:
    return linear_range * np.sinh(squashed / linear_range)


def column_scaling(values: np.ndarray) -> tuple[float, float, float]:
    """The centre, scale and linear range for values (n,), with tails drawn in no more than needed.

    >>> column_scaling(np.exp(2 * np.random.default_rng(0).normal(size=1000)))[2] < LINEAR_RANGE
    True
    """
    # A few far values must not set the scale.
    trimmed = np.clip(values, *np.quantile(values, [0.01, 0.99]))
    spread = trimmed.std() if np.ptp(trimmed) else values.std() if np.ptp(values) else 1.0
    scaling = trimmed.mean(), spread, LINEAR_RANGE
    sample = np.sort(values)[:: 1 + len(values) // 10_000]
    if np.ptp(np.quantile(sample, [0.25, 0.75])) == 0:
        sample = np.unique(sample)  # mostly one value, as with the many who own nothing
    low, median, high = np.quantile(sample, [0.25, 0.5, 0.75])
    for linear_range in _SHORTER_RANGES:
        centre, scale, reach = scaling
        if low == high or _cells(squash((sample - centre) / scale, reach)) <= _MOST_CELLS:
            break
        scaling = median, (high - low) / _QUARTILES_IN_SDS, linear_range
    return scaling


def _cells(values: np.ndarray) -> int:
    """How many cells the values fill, if four span their middle half. Gaps need no knots."""
    return len(np.unique(np.floor(4 * values / np.ptp(np.quantile(values, [0.25, 0.75])))))
