"""The shaping operator as a small dense block for each state, where all have few successors."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayes_irl.linalg.blocks import Blocks
from bayes_irl.linalg.threads import by_rows

# A state's squared block may have this many entries for each of its own in the operator. Past that,
# sparse products are as quick, and need less memory.
MOST_GROWTH = 8
# Its square does not underflow, which would be slow.
NEXT_TO_NOTHING = 1e-100


class Stencil(NamedTuple):
    """Each state's pairs lead to at most m coordinates."""

    blocks: np.ndarray  # (S, A, m)
    pattern: sparse.csr_array  # (S, S) of the normal equations
    places: np.ndarray  # (S, m, m) where any two of a state's coordinates meet among its entries

    @classmethod
    def of(cls, shaping: sparse.csr_array, n_actions: int) -> Self | None:
        size = shaping.shape[1]
        parts = np.ones(shaping.nnz, bool), shaping.indices, shaping.indptr[::n_actions]
        reach = sparse.csr_array(parts, (size, size), copy=True)
        reach.sum_duplicates()
        reach = sparse.csr_array(reach + sparse.eye_array(size, dtype=bool))
        counts = np.diff(reach.indptr)[:, None]
        width = int(counts.max())
        if size * width**2 > MOST_GROWTH * shaping.nnz:
            return None
        # A state with fewer repeats its last, with entries of 0.
        columns = reach.indices[reach.indptr[:-1, None] + np.minimum(np.arange(width), counts - 1)]
        pattern = sparse.csr_array(reach.T.tocsr() @ reach)
        pattern.sort_indices()
        pattern.data = np.arange(pattern.nnz, dtype=pattern.indices.dtype)

        def read(matrix: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
            shape = size, rows.shape[1], width
            across = np.repeat(columns, rows.shape[1], axis=0)
            return matrix[np.repeat(rows, width), across.ravel()].reshape(shape)

        blocks = read(shaping, np.arange(shaping.shape[0], dtype=columns.dtype).reshape(size, -1))
        blocks *= (np.arange(width) < counts)[:, None]
        return cls(blocks, pattern, read(pattern, columns))

    def normal_matrix(self, weights: Blocks, prior: sparse.csr_array) -> sparse.csr_array:
        """BᵀWB + prior, with an entry wherever the pattern has one."""

        def some(rows: slice) -> list[np.ndarray]:
            return [self.blocks[rows].mT @ weights.times(self.blocks[rows], rows)]

        (own,) = by_rows(some, self.places)
        values = np.bincount(self.places.ravel(), own.ravel(), self.pattern.nnz)
        # A sum of sparse matrices would drop an entry of 0.
        values[values == 0] = NEXT_TO_NOTHING
        return sparse.csr_array((values, self.pattern.indices, self.pattern.indptr)) + prior

    def variances(self, blocks: np.ndarray, covariance: sparse.csr_array) -> np.ndarray:
        """(S, A) of the `blocks` times coordinates, whose `covariance` is known on the pattern."""
        values = covariance.data
        if covariance.nnz > self.pattern.nnz:
            values = covariance[self.pattern.tocoo().coords]

        def some(rows: slice) -> list[np.ndarray]:
            spread = blocks[rows] @ values[self.places[rows]]
            return [np.einsum("sam,sam->sa", spread, blocks[rows])]

        return by_rows(some, self.places)[0]
