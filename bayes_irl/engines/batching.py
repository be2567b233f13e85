"""Draws taken a few at a time, or only some of them, so that memory and time stay bounded."""

import numpy as np


def position_batches(count: int, size: int) -> list[np.ndarray]:
    """The positions 0 to `count` - 1 in order, at most `size` in each batch."""
    return np.split(np.arange(count), range(size, count, size))


def evenly_spread(count: int, total: int) -> np.ndarray:
    """The positions of `count` draws among a `total`."""
    return np.arange(count) * total // count
