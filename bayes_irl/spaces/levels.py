"""Constants in a reward that cannot affect choices.

They are taken out before any arithmetic, since one as large as a Unix time drowns the differences
that do matter.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_irl.linalg.quantiles import quantile
from bayes_irl.linalg.softmax import like

ENDING = -1


class Levels(NamedTuple):
    """Groups of states whose rewards can all move by one constant without changing a choice.

    A group is a set of states that no move enters or leaves, so at a discount of 0 each state is
    one. Where episodes can end, a constant does matter, and `groups` (S,) holds `ENDING`.
    """

    groups: np.ndarray
    available: np.ndarray
    discount: float

    @classmethod
    def of(cls, transitions: sparse.csr_array, discount: float, available: np.ndarray) -> Self:
        states, actions = available.shape
        pair, to = transitions.nonzero()
        counted = available.ravel()[pair] & (discount > 0)
        moves = np.ones(counted.sum(), bool), (pair[counted] // actions, to[counted])
        _, groups = connected_components(sparse.csr_array(moves, (states, states)), directed=False)
        ending = np.isin(groups, groups[~available.any(axis=1)]) | (discount == 1)
        return cls(np.where(ending, ENDING, groups), available, discount)

    @classmethod
    def none(cls, available: np.ndarray) -> Self:
        """Every constant matters."""
        return cls(np.full(len(available), ENDING), available, 0.0)

    @classmethod
    def by_state(cls, available: np.ndarray) -> Self:
        """Those of choices that have no future."""
        return cls(np.arange(len(available)), available, 0.0)

    def medians(self, values: np.ndarray) -> np.ndarray:
        """The median (S, K) of `values` (S, A, K) over each state's group."""
        if self.available.any() and not np.ptp(self.groups):  # as in most problems
            return np.tile(quantile(values[self.available].T, 0.5), (len(values), 1))
        keys = self.groups[self.available.nonzero()[0]]
        medians = pd.DataFrame(values[self.available], copy=False).groupby(keys).median()
        return medians.reindex(self.groups, fill_value=0.0).to_numpy(float)

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (S, A, K): what can affect choices (S, A, K), and the constants (S, K)."""
        free = self.groups != ENDING
        constants = self.medians(values) * free[:, None] if free.any() else 0 * values[:, 0]
        return values - self.reward(constants) if constants.any() else values, constants

    def reward(self, constants: np.ndarray) -> np.ndarray:
        """Constants (S, ...) as a reward (S, A, ...)."""
        return constants[:, None] * like(self.available, constants[:, None])

    def potential(self, constants: np.ndarray) -> np.ndarray:
        """What constants (S, ...) add to the value of every policy."""
        return lifetime(constants, self.discount)


def lifetime(constants: np.ndarray, discount: np.ndarray | float) -> np.ndarray:
    """The worth of constants that are paid for ever. At a discount of 1 they can only be 0."""
    return constants / np.where(discount == 1, 1, 1 - discount)


def typical_differences(
    features: np.ndarray, available: np.ndarray, levels: Levels | None = None
) -> np.ndarray:
    """The typical difference that each feature (S, A, K) makes, in its own units.

    It is a quantile of the differences that are not zero, so that neither a rare indicator nor an
    outlier distorts it. They are taken within states, from the median, and from 0 where `levels`
    says that a constant matters. The smallest counts, since a narrow prior does the more harm.
    """
    levels = levels or Levels.none(available)
    spreads, medians = np.ones(features.shape[2]), levels.medians(features)
    state, choices = available.nonzero()[0], available.sum(axis=1)
    middles = np.array([np.maximum(choices - 1, 0) // 2, choices // 2])[:, state]
    is_ending, middles = levels.groups[state] == ENDING, middles + state * available.shape[1]
    for index in range(len(spreads)):
        feature = np.where(available, features[:, :, index], np.inf)
        values = feature[available]
        centred = np.abs(values - medians[:, index].take(state))
        # From the state's middle actions, and not its mean, which depends on how many there are.
        within = np.abs(values - np.sort(feature, axis=1).take(middles)) / 2
        size = np.abs(values).max(initial=0)
        round_off = 1e-9 * centred.max(initial=0) + 1e-13 * size
        real = [each[each > round_off] for each in (np.abs(values[is_ending]), centred, within)]
        # Half of the differences from a median can be slivers, as when half the values are 0.
        shares = 0.5, 0.75, 0.5
        typical = [quantile(x, share) for x, share in zip(real, shares, strict=True) if x.size]
        spreads[index] = min(typical, default=size or 1.0)
    return spreads
