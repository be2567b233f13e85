"""Block LU without pivoting between fronts, for matrices that are definite or diagonally dominant.

SuperLU works a column and a right-hand side at a time, and on a large grid takes many times as
long. The libraries that work in dense blocks are under the GPL, or have no wheels.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_irl.errors import SolveError
from bayes_irl.linalg.fronts import Batch, Depth, Fronts
from bayes_irl.linalg.threads import in_parallel

# More right-hand sides than this gain little from sharing a pass, and are shared among threads.
MOST_COLUMNS = 10
# By one thread at a time. The first touch of a page is slow enough to share.
ZEROED_ENTRIES = 4_000_000
SINGULAR = (
    "A linear system over the states is singular. With a discount of 1 this means that "
    "some episode practically never ends: lower `discount`, or narrow the priors."
)


class Block(NamedTuple):
    """Of a batch of fronts [[A, B], [C, D]]."""

    inverse: np.ndarray  # (m, p, p) A⁻¹
    lower: np.ndarray  # (m, b, p) C A⁻¹
    upper: np.ndarray  # (m, p, b) A⁻¹ B

    def transposed(self) -> "Block":
        return Block(self.inverse.mT, self.upper.mT, self.lower.mT)


class FrontalSystem:
    def __init__(self, values: np.ndarray, fronts: Fronts, is_symmetric: bool) -> None:
        """`values` are the matrix's, at each entry of the fronts' pattern."""
        self._fronts, self._blocks = fronts, []
        buffers = _buffers(fronts.depths)
        entries = _zeroed(next(buffers))
        for depth in fronts.depths:
            entries[depth.places] += values[depth.own]
            entries[depth.padding] = 1
            eliminate = partial(_eliminate, entries, is_symmetric)
            entries, blocks = _zeroed(next(buffers, np.zeros(0))), []
            for block, places, remainder in in_parallel(eliminate, depth.batches):
                np.add.at(entries, places, remainder)
                blocks.append(block)
            self._blocks.append(blocks)

    def solve(
        self, rhs: np.ndarray, *, transpose: bool = False, tolerance: float = 0
    ) -> np.ndarray:
        columns = rhs.reshape(len(rhs), -1)
        parts = np.array_split(columns, max(-(-columns.shape[1] // MOST_COLUMNS), 1), axis=1)
        solved = list(in_parallel(partial(self._substitute, transpose), parts))
        return (np.hstack(solved) if len(solved) > 1 else solved[0]).reshape(rhs.shape)

    def _substitute(self, transpose: bool, rhs: np.ndarray) -> np.ndarray:
        fronts, count = self._fronts, rhs.shape[1]
        solution, updates = np.zeros((fronts.n_slots, count)), np.empty((fronts.n_updates, count))
        solution[fronts.slot] = rhs
        steps = []
        for depth, collector, blocks in zip(
            fronts.depths, fronts.collectors, self._blocks, strict=True
        ):
            solution[depth.slots] -= collector @ updates
            for batch, block in zip(depth.batches, blocks, strict=True):
                (m, p, b), block = batch.shape, block.transposed() if transpose else block
                own = solution[batch.slots].reshape(m, p, count)
                np.matmul(block.lower, own, out=updates[batch.updates].reshape(m, b, count))
                steps.append((batch, block, own))
        for batch, block, own in reversed(steps):
            known = block.upper @ solution.take(batch.boundary, axis=0)
            np.subtract(block.inverse @ own, known, out=own)
        return solution.take(fronts.slot, axis=0)

    def selected_inverse(self) -> sparse.csr_array:
        """The inverse's entries on the matrix's own pattern, by Takahashi's equations."""
        pattern, above = self._fronts.pattern, np.zeros(0)
        values = np.empty(pattern.nnz)
        depths = self._fronts.depths[::-1]
        for depth, blocks, entries in zip(
            depths, self._blocks[::-1], _buffers(depths), strict=True
        ):
            invert = partial(_invert, above, entries)
            list(in_parallel(invert, list(zip(depth.batches, blocks, strict=True))))
            values[depth.own], above = entries[depth.places], entries
        return sparse.csr_array((values, pattern.indices, pattern.indptr))

    def log_determinant(self) -> float:
        inverses = (block.inverse for blocks in self._blocks for block in blocks)
        return -float(sum(np.linalg.slogdet(each)[1].sum() for each in inverses))


def _buffers(depths: list[Depth]) -> Iterator[np.ndarray]:
    """Room for each depth's fronts, which lasts until the next but one. Fresh pages cost more."""
    both = np.empty((2, max(each.size for each in depths)))
    return (both[index % 2, : each.size] for index, each in enumerate(depths))


def _zeroed(entries: np.ndarray) -> np.ndarray:
    stretches = np.array_split(entries, 1 + len(entries) // ZEROED_ENTRIES)
    list(in_parallel(lambda each: each.fill(0), stretches))
    return entries


def _eliminate(
    entries: np.ndarray, is_symmetric: bool, batch: Batch
) -> tuple[Block, np.ndarray, np.ndarray]:
    """Also the places of the Schur complement one depth up, and its entries."""
    m, p, b = batch.shape
    front = entries[batch.entries].reshape(m, p + b, p + b)
    try:
        inverse = np.linalg.inv(front[:, :p, :p])
    except np.linalg.LinAlgError as error:
        raise SolveError(SINGULAR) from error
    lower = front[:, p:, :p] @ inverse
    upper = lower.mT if is_symmetric else inverse @ front[:, :p, p:]
    remainder = lower @ front[:, :p, p:]
    np.subtract(front[:, p:, p:], remainder, out=remainder)
    return Block(inverse, lower, upper), batch.places().ravel(), remainder.ravel()


def _invert(above: np.ndarray, entries: np.ndarray, task: tuple[Batch, Block]) -> None:
    """Fill in the inverse over a batch's fronts, from that over their parents'."""
    batch, (inverse, lower, upper) = task
    m, p, b = batch.shape
    front = entries[batch.entries].reshape(m, p + b, p + b)
    front[:, p:, p:] = known = above.take(batch.places())
    front[:, p:, :p] = left = known @ -lower
    front[:, :p, p:] = left.mT if upper.base is lower else -upper @ known
    front[:, :p, :p] = inverse - upper @ left
