"""Functions of a continuous state that are plain data, so a file can hold them without code."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "signed": lambda distance: distance,
    "absolute": np.abs,
    "above": lambda distance: np.maximum(distance, 0),
    "below": lambda distance: np.maximum(-distance, 0),
}


@dataclass(frozen=True, eq=False)
class PowerFeature:
    """A feature: a power of one column's distance from a centre, times a factor for each action.

    >>> square = PowerFeature(np.array([0, -1]), column=0, centre=20, power=2)
    >>> square(np.array([[17.0]])).tolist()
    [[0.0, -9.0]]
    """

    factors: np.ndarray  # (A,)
    column: int | None = None  # None where the state makes no difference
    centre: float = 0.0
    power: float = 1.0
    part: str = "signed"

    def __call__(self, states: np.ndarray) -> np.ndarray:
        if self.column is None:
            return np.tile(self.factors, (len(states), 1))
        distance = PARTS[self.part](states[:, self.column] - self.centre)
        # The power 0 marks where the part is not 0. The fit refuses values that overflow.
        with np.errstate(all="ignore"):
            return np.outer(distance**self.power if self.power else distance != 0, self.factors)


@dataclass(frozen=True, eq=False)
class Outside:
    """Whether any column of the states is at most `below` (d,), or at least `above` (d,)."""

    below: np.ndarray
    above: np.ndarray

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return ((states <= self.below) | (states >= self.above)).any(axis=1)
