"""The shaping operator B = E - discount * P, and the systems that are built from it."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bayes_irl.linalg.blocks import Blocks
from bayes_irl.linalg.solvers import (
    DenseSystem,
    IterativeSystem,
    Method,
    SparseSolver,
    System,
    choose_method,
    find_hubs,
)
from bayes_irl.spaces.levels import Levels
from bayes_irl.spaces.space import require_endless
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.spaces.tabular.stencil import Stencil


class Process:
    """Dynamics as arrays. Values over pairs are (S, A, ...), with any batch axis last.

    Potentials are held as *coordinates*, `potential = basis @ coordinates`. The basis is the
    identity, except for a discount near 1 with no terminal state. There the first coordinate is
    the reward per step that a constant potential pays, and the others are relative to the first
    state. No number then grows as 1 / (1 - discount), so round-off cannot stall a solve.
    """

    def __init__(
        self, transitions: sparse.csr_array, discount: float, available: np.ndarray
    ) -> None:
        self.transitions, self.discount, self.available = transitions, discount, available
        self.n_states, self.n_actions = available.shape
        self.live = available.any(axis=1)
        self._terminal_identity = sparse.diags_array((~self.live).astype(float)).tocsr()

        copy = self.averager(available.astype(float)).T
        shaping = sparse.csr_array(copy - self.continuation)
        graph = sparse.csr_array(copy.T @ abs(shaping))
        hubs = find_hubs(graph)
        self.method: Method = choose_method(graph, hubs)

        self.basis = sparse.eye_array(self.n_states, format="csr")
        if discount > 0.99 and self.live.all():
            level = np.full((self.n_states, 1), 1 / (1 - discount))
            self.basis = sparse.hstack([sparse.csr_array(level), self.basis[:, 1:]], "csr")
            per_step = sparse.csr_array(available.reshape(-1, 1).astype(float))
            shaping = sparse.hstack([per_step, shaping[:, 1:]], "csr")
            hubs[0] = self.n_states > 1
        indices = sparse.safely_cast_index_arrays(shaping, np.int32)
        self.shaping = sparse.csr_array((shaping.data, *indices), shaping.shape)
        self._shaping_transposed = self.shaping.T
        self._policy_solver = SparseSolver(hubs, is_symmetric=False)
        self._normal_solver = SparseSolver(hubs, is_symmetric=True)

    @classmethod
    def of(cls, problem: TabularSpace) -> Self:
        require_endless(problem, "This call")
        return cls(problem.transitions, problem.discount, problem.available)

    @classmethod
    def of_graph(cls, moves: sparse.csr_array, discount: float, available: np.ndarray) -> Self:
        """For what leads where. A horizon allows a discount of 1, with no end to the episode."""
        return cls(moves, min(discount, 0.5), available)

    @cached_property
    def loading(self) -> np.ndarray:
        """`available` as numbers."""
        return self.available.astype(float)

    @cached_property
    def levels(self) -> Levels:
        return Levels.of(self.transitions, self.discount, self.available)

    @property
    def continuation(self) -> sparse.csr_array:
        """The discounted moves into live states."""
        return sparse.csr_array(self.transitions @ sparse.diags_array(self.discount * self.live))

    def shape(self, coordinates: np.ndarray) -> np.ndarray:
        """B f: the reward that a potential adds, from (S, ...) to (S, A, ...)."""
        return (self.shaping @ coordinates).reshape(*self.available.shape, *coordinates.shape[1:])

    def gather(self, pairs: np.ndarray) -> np.ndarray:
        """The transpose of `shape`, from (S, A, ...) to (S, ...)."""
        return self._shaping_transposed @ pairs.reshape(self.available.size, *pairs.shape[2:])

    def potential_variances(self, covariance: sparse.csr_array) -> np.ndarray:
        """(S,) from the diagonal and the first row of the coordinates' `covariance`."""
        own, level = self.basis.diagonal(), self.basis[:, [0]].toarray()[:, 0]
        first, level[0] = covariance[[0]].toarray()[0], 0
        return own**2 * covariance.diagonal() + level * (2 * own * first + level * first[0])

    def averager(self, weights: np.ndarray) -> sparse.csr_array:
        """The (S, S·A) matrix that sums each state's pairs with the given weights."""
        columns = np.arange(weights.size, dtype=np.int32)
        starts = np.arange(0, weights.size + 1, self.n_actions, dtype=np.int32)
        return sparse.csr_array((weights.ravel(), columns, starts), (self.n_states, weights.size))

    def policy_system(self, policy: np.ndarray) -> System:
        """M = I - discount * P_policy, which takes coordinates to the policy's expected reward."""
        matrix = self.averager(policy) @ self.shaping
        if not self.live.all():
            matrix = matrix + self._terminal_identity
        if self.method == "sparse":
            return self._policy_solver.factorise(matrix)
        if self.method == "dense":
            return DenseSystem(matrix.toarray())
        return IterativeSystem(matrix.dot, matrix.diagonal(), matrix.T.dot)

    def normal_matrix(self, weights: Blocks, precision: sparse.csr_array) -> sparse.csr_array:
        """BᵀWB + precision, for symmetric `weights` W and a `precision` (S, S)."""
        prior = precision + self._terminal_identity
        if self.stencil is not None:
            return self.stencil.normal_matrix(weights, prior)
        weighted, rows = self._normal_factors(weights)
        return weighted.T.tocsr() @ rows + prior

    def normal_system(self, weights: Blocks, precision: sparse.csr_array) -> System:
        """Of the `normal_matrix`."""
        if self.method == "sparse":
            return self._normal_solver.factorise(self.normal_matrix(weights, precision))
        prior = precision + self._terminal_identity
        if self.method == "iterative":
            # The product is far denser than its factors, so it is never formed.
            weighted, rows = self._normal_factors(weights)
            columns, scale = weighted.T.tocsr(), weighted.multiply(rows).sum(axis=0)
            return IterativeSystem(
                lambda x: columns @ (rows @ x) + prior @ x, scale + prior.diagonal()
            )
        if self._dense_shaping is None:
            return DenseSystem(self.normal_matrix(weights, precision).toarray())
        root = self._dense_shaping * np.sqrt(weights.diagonal).reshape(-1, 1)
        lefts, rights = (each.toarray() for each in self._low_rank_factors(weights))
        return DenseSystem(root.T @ root + lefts.T @ rights + prior.toarray())

    def normal_inverse(
        self, weights: Blocks, precision: sparse.csr_array
    ) -> sparse.csr_array | None:
        """That matrix's inverse on the stencil's pattern, where that is cheap."""
        if self.stencil is None:
            return None
        return self._normal_solver.selected_inverse(self.normal_matrix(weights, precision))

    def _normal_factors(self, weights: Blocks) -> tuple[sparse.csr_array, sparse.csr_array]:
        """L and R such that BᵀWB = LᵀR."""
        lefts, rights = self._low_rank_factors(weights)
        weighted = sparse.diags_array(weights.diagonal.ravel()) @ self.shaping
        return sparse.vstack([weighted, lefts], "csr"), sparse.vstack([self.shaping, rights], "csr")

    def _low_rank_factors(self, weights: Blocks) -> list[sparse.csr_array]:
        """The same for the weights without their diagonal."""
        none = sparse.csr_array((0, self.n_states))
        return [
            sparse.vstack([none, *(self.averager(x[side]) @ self.shaping for x in weights.factors)])
            for side in (0, 1)
        ]

    @cached_property
    def stencil(self) -> Stencil | None:
        return Stencil.of(self.shaping, self.n_actions) if self.method == "sparse" else None

    @cached_property
    def _dense_shaping(self) -> np.ndarray | None:
        """B as an array, where it is so full that a dense product is the faster."""
        full = self.shaping.nnz > 0.05 * self.available.size * self.n_states
        return self.shaping.toarray() if full else None
