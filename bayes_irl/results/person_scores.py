"""A score test of whether each person's choices err in a direction of their own.

A missing feature moves the choices of all who visit a state alike, so each region's mean error is
taken out first. Under the model, what is left of two choices by one person is then uncorrelated.
Choices in a row are not paired, which keeps most of a habit from passing for a taste.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from bayes_irl.engines.panelists import OwnPolicies
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average
from bayes_irl.spaces.survey import ChoiceRows


class PersonTest(NamedTuple):
    p_value: float
    information: float  # about the variance, among people, of a coefficient on the direction


class PersonScores:
    """`regions` (n,) numbers the rows' states. `is_ordered` is whether the rows have steps."""

    def __init__(
        self, rows: ChoiceRows, own: OwnPolicies, regions: np.ndarray, is_ordered: bool
    ) -> None:
        # One choice alone says nothing of its region, so all such regions make one.
        is_alone = np.bincount(regions[rows.state], rows.times, regions.max() + 1) <= 1
        regions = np.where(is_alone[regions], regions.max() + 1, regions)
        self.rows, self.own, self.state = rows, own, rows.state
        self.region = region = regions[self.state]
        who, first_rows = np.unique(rows.person, return_index=True)
        self.by_person, self.weights = rows.by_person(rows.times)[who], own.weights[first_rows]
        places = np.arange(len(region))
        self.by_region = sparse.csr_array((rows.times, (region, places)))
        visits = self.by_region.sum(axis=1)
        others = np.where(visits > 1, visits - 1, np.inf)
        self.shares = 1 / (others[:, None] + 1)

        follows = is_ordered & (rows.before[1:] >= 0) & (np.diff(rows.episode) == 0)
        pairs = 2 * rows.times[:-1] * (follows & (np.diff(rows.person) == 0))
        # It sums a value for each row but the first, where that makes a pair with the one before.
        self.by_sequel = self.by_person[:, 1:] @ sparse.diags_array(pairs, dtype=float)
        cells = np.unique(rows.person * (regions.max() + 1) + region, return_inverse=True)[1]
        # For each row: how many choices in its region it is paired with.
        fellows = np.bincount(cells, rows.times)[cells] - 1.0
        fellows[1:] -= pairs * (np.diff(region) == 0)
        # Taking out a region's mean leaves two errors there with a negative covariance. This gives
        # its size over each person's pairs, from the regions' sums of squares.
        covariances = fellows / (others * (others + 1))[region], (places, region)
        self.shared = self.by_person @ sparse.csr_array(covariances)

    def along(self, direction: np.ndarray) -> PersonTest:
        """`direction` (n, A) is a change of the logits. Draws of the own policies are averaged."""
        expected = average(direction[self.state], self.own.draws)
        errors = direction.ravel()[self.rows.pair, None] - expected
        errors -= (self.shares * (self.by_region @ errors))[self.region]
        squares, sequels, weights = errors**2, errors[1:] * errors[:-1], self.weights
        total, size = self.by_person @ errors, self.by_person @ squares
        products = total**2 - size - self.by_sequel @ sequels
        scores = np.sum(weights * (products + self.shared @ (self.by_region @ squares)), axis=1)
        paired = size**2 - self.by_person @ squares**2 - self.by_sequel @ sequels**2
        variance = 2 * np.sum(weights * paired)
        if variance <= np.sqrt(TINY):
            return PersonTest(1.0, 0.0)
        # That is the variance at one draw. A mean over draws has less, as the scores' squares show.
        excess = scores.sum() / np.sqrt(min(variance, scores @ scores + TINY))
        # A chi-squared distribution with the same skew (Pearson's approximation).
        freedom = variance / 2 * (variance / (2 * np.sum(weights * paired * size))) ** 2
        tail = chdtrc(freedom, max(freedom + excess * np.sqrt(2 * freedom), 0))
        return PersonTest(float(tail), variance / 4)
