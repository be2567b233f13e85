"""What a league's games can and cannot tell, read from the graph of who beat whom."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.spaces.survey import CANCELLED


class WinGraph:
    """Arrays are over the unknowns. An advantage is a node with no edge."""

    def __init__(self, league: League) -> None:
        self._league, size = league, len(league.is_item)
        pairing, side = np.nonzero(league.counts)
        beaten = league.sides[pairing, side], league.sides[pairing, 1 - side]
        self._beat = sparse.csr_array((np.ones(len(side)), beaten), (size, size))
        # Items that games connect, and those that wins connect both ways.
        self.groups = connected_components(self._beat, connection="weak")[1]
        self._circles = connected_components(self._beat, connection="strong")[1]

    @property
    def unconnected(self) -> np.ndarray:
        """The items that no chain of games links to the base."""
        return self._league.is_item & (self.groups != self.groups[0])

    @cached_property
    def open_ends(self) -> np.ndarray:
        """(2, unknowns) whether a coefficient is unbounded below, and above.

        An item is bounded below if a chain of wins leads from it to the base. An advantage is if
        its holder ever won.
        """
        league = self._league
        ends = np.tile(league.is_item & ~self.unconnected, (2, 1))
        for side, graph in enumerate((self._beat.T, self._beat)):
            ends[side, breadth_first_order(graph, 0, return_predecessors=False)] = False
        for index in np.flatnonzero(~league.is_item):
            edges = league.odds.transposed[[index]].toarray().T * [1, -1]
            won, lost = (league.counts[sign * edges > 0].any() for sign in (1, -1))
            ends[:, index] = lost and not won, won and not lost
        return ends

    def is_free(self, weights: np.ndarray) -> bool:
        """Whether a sum of the unknowns can change without changing any game's chances."""
        return self._is_uneven(weights, self.groups)

    def is_open(self, weights: np.ndarray) -> bool:
        """Whether the games bound such a sum on one side at most."""
        others = self.open_ends.any(axis=0) & ~self._league.is_item
        return self._is_uneven(weights, self._circles) or bool(weights[others].any())

    @property
    def levels(self) -> sparse.csr_array:
        """(unknowns, groups) a root of the covariance of each group's mean, at a spread of 1."""
        items, sizes = np.flatnonzero(self._league.is_item), np.bincount(self.groups)
        entries = sizes[self.groups[items]] ** -0.5, (items, self.groups[items])
        return sparse.csr_array(entries, (len(self.groups), len(sizes)))

    def _is_uneven(self, weights: np.ndarray, parts: np.ndarray) -> bool:
        totals = np.bincount(parts, weights * self._league.is_item)
        return bool(np.abs(totals).max() > CANCELLED * np.abs(weights).max())
