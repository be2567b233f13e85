"""The search for the posterior's mode: Fisher scoring with a line search, for either algebra."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Armijo's rule: a step must gain this share of what its slope promises.
SUFFICIENT_GAIN = 0.15
# A failed step shrinks to the peak of the parabola through what is known, but within these factors.
SHRINK_RANGE = 0.1, 0.7
MOST_CUTS = 30


class Proposal[Position](NamedTuple):
    """The step from a position to the mean of the model as linearised there."""

    slope: float  # of the log posterior along it, which is also its squared length in sds
    longest: float  # the largest share of it that is worth trying
    take: Callable[[float], tuple[Position, float]]  # where a share leads, and what that gains
    is_done: bool
    is_near: bool  # whether to count the search as converged if it can go no further


def climb[Position](
    propose: Callable[[Position, float], Proposal[Position]], position: Position, rounds: int
) -> tuple[Position, bool]:
    """The mode, and whether it was reached. `propose` is told the share of the last step."""
    share = 1.0
    for _ in range(rounds):
        step = propose(position, share)
        if step.is_done:
            return position, True
        share = step.longest
        for _ in range(MOST_CUTS):
            trial, gain = step.take(share)
            if gain > SUFFICIENT_GAIN * share * step.slope:
                break
            share *= np.clip(0.5 / (1 - gain / (share * step.slope)), *SHRINK_RANGE)
        else:
            return position, step.is_near
        position = trial
    return position, False
