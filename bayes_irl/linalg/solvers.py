"""Square linear systems over the states, solved in the way that suits the state graph."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from bayes_irl.errors import SolveError
from bayes_irl.linalg.dissection import dissect
from bayes_irl.linalg.fronts import Fronts
from bayes_irl.linalg.multifrontal import SINGULAR, FrontalSystem
from bayes_irl.linalg.threads import in_parallel

type Method = Literal["sparse", "dense", "iterative"]

MOST_DENSE_STATES = 1_000
MOST_HUBS = 64
MOST_ITERATIONS = 20_000
TIGHT = 1e-11
FEWEST_SHARED_COLUMNS = 8
# LAPACK's banded LU beats SuperLU up to a band this many times as wide as a row has entries.
WIDEST_BAND = 8
# Dense fronts beat SuperLU from this many entries, if some separator is this wide. One that is
# wider than this many times the root of the size, as in a tree, is no sign of fill-in.
FEWEST_FRONTAL_ENTRIES, NARROWEST_SEPARATOR, WIDEST_SEPARATOR = 100_000, 48, 16


class System(Protocol):
    """A matrix that is ready to be solved against, one right-hand side per column."""

    def solve(
        self, rhs: np.ndarray, *, transpose: bool = False, tolerance: float = TIGHT
    ) -> np.ndarray: ...

    def log_determinant(self) -> float: ...


def find_hubs(graph: sparse.csr_array) -> np.ndarray:
    """Mark the few states that much of the graph leads to, such as a restart."""
    size = graph.shape[0]
    sources = np.bincount(graph.indices, minlength=size)
    beyond_the_few = np.sort(sources)[-min(MOST_HUBS + 1, size // 2 + 1)]
    return sources > max(12, 3 * np.median(sources), beyond_the_few)


def choose_method(graph: sparse.csr_array, hubs: np.ndarray) -> Method:
    """Factorise where the state graph has small separators, and iterate where it mixes globally."""
    size = graph.shape[0]
    local = graph[~hubs][:, ~hubs]
    both_ways = (local + local.T).tocoo()
    links = np.count_nonzero(both_ways.row < both_ways.col)
    # A tree has wide levels and yet no fill-in.
    if links <= 1.1 * size and np.diff(local.indptr).max() <= 40:
        return "sparse"
    bandwidth = Band.of(both_ways.tocsr()).width
    if size <= MOST_DENSE_STATES:
        return "sparse" if bandwidth <= 3 * np.sqrt(size) else "dense"
    return "sparse" if bandwidth <= 8 * np.sqrt(size) else "iterative"


def superlu(matrix: sparse.sparray, ordering: str) -> sparse_linalg.SuperLU:
    # Our matrices are positive definite or diagonally dominant, so they need no pivoting.
    try:
        return sparse_linalg.splu(
            matrix.tocsc(),
            permc_spec=ordering,
            diag_pivot_thresh=0,
            relax=1,
            panel_size=1,
            options={"SymmetricMode": True},
        )
    except RuntimeError as error:
        raise SolveError(SINGULAR) from error


class Ordering:
    """A fill-reducing order, found on the first matrix and reused for the later ones."""

    def __init__(self, hubs: np.ndarray) -> None:
        self._hubs = hubs
        self._order: np.ndarray | None = None

    def of(self, matrix: sparse.sparray) -> np.ndarray:
        if self._order is None:
            # Minimum degree takes quadratic time on dense columns, so hubs simply go last.
            local = np.flatnonzero(~self._hubs)
            found = superlu(matrix[local][:, local], "MMD_AT_PLUS_A").perm_c
            self._order = np.concatenate([local[np.argsort(found)], np.flatnonzero(self._hubs)])
        return self._order


class SparseSystem:
    def __init__(self, matrix: sparse.sparray, ordering: Ordering) -> None:
        self._order = ordering.of(matrix)
        self._rank = np.empty(len(self._order), np.int32)
        self._rank[self._order] = np.arange(len(self._order))
        rows = matrix.tocsr()[self._order]
        ordered = sparse.csr_array((rows.data, self._rank[rows.indices], rows.indptr), rows.shape)
        self._factors = superlu(ordered, "NATURAL")

    def solve(
        self, rhs: np.ndarray, *, transpose: bool = False, tolerance: float = TIGHT
    ) -> np.ndarray:
        return self._factors.solve(rhs[self._order], "T" if transpose else "N")[self._rank]

    def log_determinant(self) -> float:
        return float(np.log(np.abs(self._factors.U.diagonal())).sum())


class Band(NamedTuple):
    """An order that keeps the entries of a symmetric `pattern` near the diagonal."""

    pattern: sparse.csr_array
    order: np.ndarray
    rank: np.ndarray
    width: int

    @classmethod
    def of(cls, pattern: sparse.csr_array) -> Self:
        order = csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True)
        rank, (rows, columns) = np.argsort(order), pattern.tocoo().coords
        return cls(pattern, order, rank, int(np.abs(rank[rows] - rank[columns]).max(initial=0)))

    def values(self, matrix: sparse.csr_array) -> np.ndarray | None:
        """As LAPACK packs them, or None if the matrix has some beyond the band."""
        rows, columns = np.repeat(self.rank, np.diff(matrix.indptr)), self.rank[matrix.indices]
        width, size = self.width, len(self.rank)
        if np.abs(rows - columns).max(initial=0) > width:
            return None
        # Each column's band comes after room for the rows that pivoting swaps.
        places = 3 * width * columns + 2 * width + rows
        return np.bincount(places, matrix.data, (3 * width + 1) * size).reshape(size, -1).T


class BandedSystem:
    def __init__(self, values: np.ndarray, band: Band) -> None:
        self._band, self._width = band, (width := band.width)
        self._factors, self._pivots, status = lapack.dgbtrf(values, width, width, overwrite_ab=True)
        if status:
            raise SolveError(SINGULAR)

    def solve(
        self, rhs: np.ndarray, *, transpose: bool = False, tolerance: float = TIGHT
    ) -> np.ndarray:
        if not rhs.size:
            return np.zeros(rhs.shape)
        given = self._factors, self._width, self._width, rhs[self._band.order], self._pivots.copy()
        return lapack.dgbtrs(*given, trans=transpose)[0][self._band.rank]

    def log_determinant(self) -> float:
        return float(np.log(np.abs(self._factors[2 * self._width])).sum())


class SparseSolver:
    """Factorises matrices with much the same entries, in a way that it finds on the first."""

    def __init__(self, hubs: np.ndarray, is_symmetric: bool) -> None:
        self._hubs, self._is_symmetric = hubs, is_symmetric
        self._layout: Band | Fronts | Ordering | None = None
        self._for_inverses: Fronts | None = None

    def factorise(self, matrix: sparse.sparray) -> System:
        matrix = matrix.tocsr()
        if (layout := self._layout) is None:
            layout = self._layout = self._lay_out(matrix)
        if isinstance(layout, Ordering):
            return SparseSystem(matrix, layout)
        if (values := layout.values(matrix)) is None:
            # The earlier matrices lacked some entries, as under a policy with chances of 0.
            self._layout = self._lay_out(_pattern(matrix) + _pattern(layout.pattern))
            return self.factorise(matrix)
        if isinstance(layout, Band):
            return BandedSystem(values, layout)
        return FrontalSystem(values, layout, self._is_symmetric)

    def _lay_out(self, matrix: sparse.csr_array) -> Band | Fronts | Ordering:
        pattern, size = _symmetric_pattern(matrix), len(self._hubs)
        if (
            not self._hubs.any()
            and (band := Band.of(pattern)).width * size <= WIDEST_BAND * pattern.nnz
        ):
            return band
        is_large = pattern.nnz >= FEWEST_FRONTAL_ENTRIES
        return is_large and self._fronts(pattern, NARROWEST_SEPARATOR) or Ordering(self._hubs)

    def _fronts(self, pattern: sparse.csr_array, narrowest: int) -> Fronts | None:
        tree = dissect(pattern, self._hubs)
        widest = np.bincount(tree.node)[1:].max()
        suits = narrowest <= widest <= WIDEST_SEPARATOR * np.sqrt(len(self._hubs))
        return Fronts(pattern, tree) if suits else None

    def selected_inverse(self, matrix: sparse.csr_array) -> sparse.csr_array | None:
        """At least where the matrix has an entry. None if its separators are too wide."""
        fronts = self._for_inverses
        if fronts is None or (values := fronts.values(matrix)) is None:
            if (fronts := self._fronts(_symmetric_pattern(matrix), 0)) is None:
                return None
            self._for_inverses = fronts
            return self.selected_inverse(matrix)
        return FrontalSystem(values, fronts, self._is_symmetric).selected_inverse()


def _symmetric_pattern(matrix: sparse.csr_array) -> sparse.csr_array:
    pattern = _pattern(matrix)
    pattern = sparse.csr_array(pattern + pattern.T + sparse.eye_array(matrix.shape[0], dtype=bool))
    pattern.sort_indices()
    return pattern


def _pattern(matrix: sparse.csr_array) -> sparse.csr_array:
    parts = np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr
    return sparse.csr_array(parts, matrix.shape, copy=True)


class DenseSystem:
    def __init__(self, matrix: np.ndarray) -> None:
        self._factors = scipy.linalg.lu_factor(matrix, check_finite=False)

    def solve(
        self, rhs: np.ndarray, *, transpose: bool = False, tolerance: float = TIGHT
    ) -> np.ndarray:
        # SciPy changes the pivots while it solves, so threads may not share them.
        factors = self._factors[0], self._factors[1].copy()
        return scipy.linalg.lu_solve(factors, rhs, trans=int(transpose), check_finite=False)

    def log_determinant(self) -> float:
        return float(np.log(np.abs(self._factors[0].diagonal())).sum())


class IterativeSystem:
    """SciPy's Krylov solvers with a diagonal preconditioner. No `transposed` means symmetric."""

    def __init__(
        self,
        multiply: Callable[[np.ndarray], np.ndarray],
        diagonal: np.ndarray,
        transposed: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._multiply, self._transposed = multiply, transposed
        self._diagonal = diagonal[:, None]

    def solve(
        self, rhs: np.ndarray, *, transpose: bool = False, tolerance: float = TIGHT
    ) -> np.ndarray:
        columns = rhs.reshape(len(rhs), -1)
        # Only two parts, since a product costs less for each column the more it takes.
        parts = np.array_split(columns, 1 + (columns.shape[1] >= FEWEST_SHARED_COLUMNS), axis=1)
        solved = in_parallel(partial(self._iterate, transpose, tolerance), parts)
        return np.hstack(list(solved)).reshape(rhs.shape)

    def _iterate(self, transpose: bool, tolerance: float, columns: np.ndarray) -> np.ndarray:
        # Copies of one matrix down a diagonal share its spectrum, so one Krylov run solves all
        # the columns at once. Equal norms make the tolerance hold for each.
        norms = np.linalg.norm(columns, axis=0)
        norms[norms == 0] = 1
        multiply = self._transposed if transpose and self._transposed else self._multiply

        def stacked(apply: Callable[[np.ndarray], np.ndarray]) -> sparse_linalg.LinearOperator:
            return sparse_linalg.LinearOperator(
                (columns.size,) * 2, lambda x: apply(x.reshape(columns.shape)).ravel(), dtype=float
            )

        # BiCGSTAB is quick but can break down; GCROT is slower and cannot.
        nonsymmetric = (sparse_linalg.bicgstab, sparse_linalg.gcrotmk)
        for krylov in nonsymmetric if self._transposed else (sparse_linalg.cg,):
            solution, status = krylov(
                stacked(multiply),
                (columns / norms).ravel(),
                rtol=tolerance,
                maxiter=1_000 if self._transposed else MOST_ITERATIONS,
                M=stacked(lambda x: x / self._diagonal),
            )
            if status == 0:
                return solution.reshape(columns.shape) * norms
        raise SolveError(
            "The iterative solve over the states did not converge. The usual cause is a discount "
            "very near 1 with dynamics that mix slowly: lower `discount`."
        )

    def log_determinant(self) -> float:
        raise TypeError("An iterative solve gives no determinant.")


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """A square matrix L with L Lᵀ = covariance, whose null directions stay exactly null."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-200))  # its square must not underflow
    strengths, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    strengths[strengths < 1e-13] = 0.0  # the root would magnify round-off to 1e-8
    return scale[:, None] * vectors * np.sqrt(strengths)
