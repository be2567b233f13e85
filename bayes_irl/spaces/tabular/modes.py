"""The slowly varying functions on the dynamics' graph, of which a smooth residual is made.

Its covariance is the Matérn kernel (1 + length² L / 4)⁻², where L is the graph's Laplacian. That is
rough enough for patches with edges, which the heat kernel is not. A large graph has too many modes
to hold. So they are sought among diffused copies of a few vectors: random ones, which sample every
length, and those in which the caller needs the kernel to be right.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse import csgraph

from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average
from bayes_irl.linalg.solvers import IterativeSystem, SparseSolver, System, find_hubs
from bayes_irl.spaces.levels import ENDING
from bayes_irl.spaces.tabular.process import Process

# The vectors that are diffused, of which the caller may give half, and how often each is.
SEEDS, DIFFUSIONS = 12, 4
LENGTHS = 9
# The roughest kernel falls off at this share of the mean eigenvalue: on a grid, within two cells.
ROUGHEST = 0.25
# The slowest modes are each found whole, and the others stand for many.
FOUND_WHOLE = 8
# Of a vector's length: a part that the earlier ones lack only by round-off.
NOTHING_NEW = 1e-6
# What is missing resembles a given feature more often than the kernel expects, since one map shapes
# both. No log can show that. So the sd along the features gains this share, for the smoothest few.
RESEMBLANCE, MOST_RESEMBLED = 0.4, 8


class Modes(NamedTuple):
    """Orthonormal `vectors` (S, M), their `eigenvalues`, and how many modes each stands for.

    Any further `vectors` resemble the features, and take their variances from the modes'.
    """

    vectors: np.ndarray
    eigenvalues: np.ndarray
    multiplicities: np.ndarray
    lengths: np.ndarray  # those that the prior allows, each as likely, from rough to smooth
    shares: np.ndarray  # (M, vectors) of each mode's variance in each vector's

    @property
    def is_local(self) -> bool:
        """Whether any mode is slow. In a graph that mixes at once, smooth is the same as white."""
        return len(self.vectors.T) > 0 and self.lengths[-1] > self.lengths[0]

    def sds(self, lengths: np.ndarray) -> np.ndarray:
        """(lengths, vectors) of their weights, if the modes give a state a mean variance of 1."""
        return (self.spectrum(lengths) @ self.shares / self.variance(lengths)[:, None]) ** 0.5

    def spectrum(self, lengths: np.ndarray) -> np.ndarray:
        """(lengths, M) the modes' variances, before any scaling."""
        return (1 + lengths[:, None] ** 2 * self.eigenvalues / 4) ** -2

    def variance(self, lengths: np.ndarray) -> np.ndarray:
        """(lengths,) a state's mean variance under that `spectrum`."""
        return self.spectrum(lengths) @ self.multiplicities / len(self.vectors)

    def resembling(self, process: Process, features: np.ndarray) -> Self:
        """With further vectors along the state means of the `features` (S, A, K)."""
        live, options = process.live, np.maximum(process.available.sum(axis=1, keepdims=True), 1)
        means = average(process.available / options, features)
        sizes = np.linalg.norm(means, axis=0) + TINY
        span = _span(live[:, None] * (means - means[live].mean(axis=0)) / sizes)
        overlap = self.vectors.T @ span
        middle = self.sds(self.lengths[[LENGTHS // 2]]).T * overlap
        _, strengths, axes = np.linalg.svd(middle, full_matrices=False)
        axes = axes[strengths > NOTHING_NEW][:MOST_RESEMBLED].T
        return self._replace(
            vectors=np.hstack([self.vectors, span @ axes]),
            shares=np.hstack([self.shares, (RESEMBLANCE * overlap @ axes) ** 2]),
        )


def find_modes(process: Process, wanted: np.ndarray | None = None, constant: bool = False) -> Modes:
    """`wanted` (S, any) are vectors, the most important first. A `constant` is one more mode."""
    graph, size = _graph(process), process.n_states
    laplacian = sparse.csr_array(csgraph.laplacian(graph))
    _, parts = csgraph.connected_components(graph, directed=False)
    constants = sparse.csr_array((np.bincount(parts)[parts] ** -0.5, (np.arange(size), parts)))
    if constants.shape[1] == size:
        return Modes(np.zeros((size, 0)), np.zeros(0), np.zeros(0), np.ones(LENGTHS), np.eye(0))
    roughest = ROUGHEST * laplacian.trace() / (size - constants.shape[1])

    def new_part(block: np.ndarray, known: np.ndarray) -> np.ndarray:
        """An orthonormal basis of what the constants and the `known` lack."""
        block = block / (np.linalg.norm(block, axis=0) + TINY)
        for _ in range(2):
            block = block - constants @ (constants.T @ block) - known @ (known.T @ block)
        return _span(block)

    basis = np.zeros((size, 0))
    if size <= SEEDS * DIFFUSIONS + constants.shape[1]:
        probes, basis = np.sqrt(size) * np.eye(size), new_part(np.eye(size), basis)
    else:
        given = basis if wanted is None else wanted[:, : SEEDS // 2]
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (size, SEEDS - given.shape[1]))
        solver = SparseSolver(find_hubs(graph), is_symmetric=True)

        def diffuser(rate: float) -> System:
            matrix = sparse.csr_array(laplacian + rate * sparse.eye_array(size))
            if process.method == "iterative":
                return IterativeSystem(matrix.dot, matrix.diagonal())
            return solver.factorise(matrix)

        # No graph of this size is much slower than a chain.
        widest, slow = diffuser(roughest / size**2), new_part(probes[:, :1], basis)
        for _ in range(2):
            slow = new_part(widest.solve(slow, tolerance=1e-3), basis)
        slowest = min(np.vdot(slow, laplacian @ slow), roughest)
        block = new_part(np.hstack([given, probes]), basis)
        rates = np.geomspace(roughest, slowest, DIFFUSIONS)[:-1]
        for system in (*map(diffuser, rates), widest):
            block = new_part(system.solve(block, tolerance=1e-3), basis)
            basis = np.hstack([basis, block])

    eigenvalues, rotation = scipy.linalg.eigh(basis.T @ (laplacian @ basis))
    vectors = basis @ rotation
    multiplicities = np.maximum(np.mean((probes.T @ vectors) ** 2, axis=0), 1)
    multiplicities[:FOUND_WHOLE] = 1
    rates = np.geomspace(roughest, min(max(eigenvalues[0], roughest / size**2), roughest), LENGTHS)
    if constant:
        vectors = np.column_stack([process.live / np.sqrt(process.live.sum()), vectors])
        eigenvalues, multiplicities = np.append(0, eigenvalues), np.append(1, multiplicities)
    return Modes(vectors, eigenvalues, multiplicities, np.sqrt(2 / rates), np.eye(len(eigenvalues)))


def lacks_step_cost(process: Process, features: np.ndarray) -> bool:
    """Whether a constant reward would move choices, and no feature (S, A, K) stands for one."""
    if not (process.levels.groups == ENDING)[process.live].all():
        return False
    columns, ones = features[process.available], np.ones(process.available.sum())
    return not np.allclose(columns @ np.linalg.lstsq(columns, ones)[0], ones)


def _span(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis, for `columns` that had a length of 1 before any part was taken out."""
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > NOTHING_NEW]


def _graph(process: Process) -> sparse.csr_array:
    """The chance of a move between two live states under random actions, either way."""
    available = process.available
    moves = process.averager(available / np.maximum(available.sum(axis=1, keepdims=True), 1))
    moves = sparse.csr_array(moves @ process.transitions)
    moves.setdiag(0)
    # A state that many lead to, such as a restart, does not make them each other's neighbours.
    moves = moves @ sparse.diags_array(process.live / np.maximum(moves.sum(axis=0), 1) ** 2)
    graph = sparse.csr_array(moves + moves.T) / 2
    graph.eliminate_zeros()
    return graph
