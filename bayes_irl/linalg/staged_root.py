"""A root of a sparse matrix's inverse, as a few sparse products with no substitution.

Under nested dissection the Cholesky factor's diagonal blocks are small and apart. Inverting those
leaves one product for each size of block.
"""

from itertools import pairwise

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse import csgraph

from bayes_irl.linalg.dissection import dissect
from bayes_irl.linalg.solvers import find_hubs, superlu

# The separators of parts up to each of these sizes share a product. More would save little fill.
PART_SIZES = (32, 512, 8192)
# Up to this size, one dense product is as quick.
MOST_WHOLE = 300


def find_stages(matrix: sparse.csr_array) -> list[np.ndarray]:
    """The unknowns of each product, for symmetric matrices with the entries of this one."""
    if matrix.shape[0] <= MOST_WHOLE:
        return [np.arange(matrix.shape[0])]
    node, parent, depth = dissect(sparse.csr_array(abs(matrix) + abs(matrix.T)), find_hubs(matrix))
    sizes = np.bincount(node, minlength=len(parent))
    for level in range(depth.max(), 0, -1):
        np.add.at(sizes, parent[depth == level], sizes[depth == level])
    order = np.argsort(-node, stable=True)
    stage = np.searchsorted(PART_SIZES, sizes[node[order]])
    return [order[stage == each] for each in np.unique(stage)[::-1]]


def staged_root(
    matrix: sparse.csr_array, stages: list[np.ndarray]
) -> tuple[np.ndarray, sparse.csr_array]:
    """The `sds` and the `rows` that make a positive definite `matrix` the precision of x.

    Draw x with independent normal entries of those sds, and set `x[stage] = rows[stage] @ x` for
    each stage in turn. No such step changes a volume.
    """
    order, ends = np.concatenate(stages[::-1]), np.cumsum([0, *map(len, stages[::-1])])
    factor = superlu(matrix[order][:, order], "NATURAL").U
    pivots, rank = np.abs(factor.diagonal()), np.argsort(order)
    upper = sparse.csr_array(sparse.diags_array(1 / factor.diagonal()) @ factor)
    blocks = [upper[start:stop, start:stop] for start, stop in pairwise(ends)]
    given = sparse.eye_array(len(order)) - (upper - sparse.block_diag(blocks))
    rows = sparse.block_diag([_inverse(each) for each in blocks], "csr") @ given
    return pivots[rank] ** -0.5, sparse.csr_array(rows)[rank][:, rank]


def _inverse(upper: sparse.csr_array) -> sparse.csr_array:
    """Of a triangular matrix that falls into small blocks."""
    labels = csgraph.connected_components(upper, directed=False)[1]
    order, ends = np.argsort(labels, stable=True), np.cumsum([0, *np.bincount(labels)])
    ordered, rank = upper[order][:, order], np.argsort(order)
    inverses = [
        scipy.linalg.solve_triangular(ordered[a:b, a:b].toarray(), np.eye(b - a))
        for a, b in pairwise(ends)
    ]
    return sparse.block_diag(list(map(sparse.coo_array, inverses)), "csr")[rank][:, rank]
