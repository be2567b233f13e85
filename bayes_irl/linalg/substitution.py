"""A sparse LU that solves for hundreds of right-hand sides at once.

SuperLU takes them one at a time. Rows at one height of the elimination tree do not depend on each
other, so here each height is one sparse product with all the columns, which is five times as fast.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from bayes_irl.linalg.solvers import TIGHT, Ordering, SparseSystem, find_hubs

# With fewer entries on the right than this for each height, Python's overhead outweighs the gain.
FEWEST_ENTRIES = 1_000

type Heights = list[tuple[slice, sparse.csr_array]]


class Schedule:
    """What all matrices with the entries of one nonsingular `pattern` share."""

    def __init__(self, pattern: sparse.csr_array) -> None:
        self.ordering = Ordering(find_hubs(pattern))
        order = self.ordering.of(pattern)
        heights = _heights(sparse.tril((abs(pattern) + abs(pattern.T))[order][:, order], -1, "csr"))
        self.by_height = np.argsort(heights, kind="stable")
        self.bounds = np.append(0, np.cumsum(np.bincount(heights)))
        # The factors, cut into heights, of only the latest system: they are as large again.
        self.latest: tuple[object, dict[bool, list[Heights]]] = None, {}


def _heights(lower: sparse.csr_array) -> np.ndarray:
    """Of each row in the elimination tree, by Liu's algorithm."""
    starts, columns = lower.indptr.tolist(), lower.indices.tolist()
    ancestors, heights = [-1] * lower.shape[0], [0] * lower.shape[0]
    for row, (first, last) in enumerate(pairwise(starts)):
        for node in columns[first:last]:
            while ancestors[node] not in (-1, row):
                ancestors[node], node = row, ancestors[node]
            ancestors[node], heights[row] = row, max(heights[row], heights[node] + 1)
    return np.array(heights)


class WideSystem(SparseSystem):
    """For a matrix that needs no pivoting."""

    def __init__(self, matrix: sparse.sparray, schedule: Schedule) -> None:
        super().__init__(matrix, schedule.ordering)
        self._schedule = schedule

    @cached_property
    def pivots(self) -> np.ndarray:
        """In the matrix's own order. One that was 0 on the diagonal is 0."""
        is_diagonal = self._factors.perm_r == np.arange(len(self._rank))
        return (self._factors.U.diagonal() * is_diagonal)[self._rank]

    def solve(
        self, rhs: np.ndarray, *, transpose: bool = False, tolerance: float = TIGHT
    ) -> np.ndarray:
        if (
            rhs.ndim == 1
            or rhs.shape[1] < 8
            or rhs.size < FEWEST_ENTRIES * len(self._schedule.bounds)
        ):
            return super().solve(rhs, transpose=transpose)
        if self._schedule.latest[0] is not self._factors:
            self._schedule.latest = self._factors, {}
        if transpose not in (blocks := self._schedule.latest[1]):
            blocks[transpose] = self._triangles(transpose)
        (forward, backward), order = blocks[transpose], self._order[self._schedule.by_height]
        solution = np.ascontiguousarray(rhs[order])
        for rows, block in forward:
            solution[rows] -= block @ solution
        solution /= self.pivots[order, None]
        for rows, block in reversed(backward):
            solution[rows] -= block @ solution
        return solution[np.argsort(order)]

    def _triangles(self, transpose: bool) -> list[Heights]:
        """The strict triangles of L D U, the lower first, each cut into its heights."""
        by_height, bounds = self._schedule.by_height, self._schedule.bounds
        lower, upper = sparse.csc_array(self._factors.L), sparse.csc_array(self._factors.U)
        upper.data = upper.data / upper.diagonal()[upper.indices]
        rank, cut = np.argsort(by_height).astype(np.int32), []
        for triangle in (upper.T, lower.T) if transpose else (lower, upper):
            rows = triangle.tocsr()[by_height]
            rows = sparse.csr_array((rows.data, rank[rows.indices], rows.indptr), rows.shape)
            rows.data[rows.indices == np.repeat(np.arange(len(rank)), np.diff(rows.indptr))] = 0
            rows.eliminate_zeros()
            cut.append([(slice(*ends), _rows(rows, *ends)) for ends in pairwise(bounds)])
        return cut


def _rows(matrix: sparse.csr_array, first: int, last: int) -> sparse.csr_array:
    """Slicing takes several times as long."""
    starts = matrix.indptr[first : last + 1]
    entries = slice(starts[0], starts[-1])
    parts = matrix.data[entries], matrix.indices[entries], starts - starts[0]
    return sparse.csr_array(parts, (last - first, matrix.shape[1]))
