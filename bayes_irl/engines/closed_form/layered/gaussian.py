"""A quadratic log likelihood in the latent vector, and its posterior under any variances."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, splu

from bayes_irl.linalg.conjugate import Iterated, conjugate_gradients
from bayes_irl.linalg.softmax import like
from bayes_irl.linalg.threads import in_parallel

# Relative errors of an iterative solve: for a covariance's few columns, and for a step or draws.
FEW_COLUMNS, FINE, ROUGH = 16, 1e-5, 1e-2
PROBES = 64


class Curvature(NamedTuple):
    """The information: a `matrix` among the `joint` coordinates, and a `diagonal` for the rest.

    With a `root` R the information is RᵀR, and those two only precondition it.
    """

    joint: np.ndarray
    matrix: np.ndarray | sparse.sparray
    diagonal: np.ndarray  # (coordinates,), 0 at the joint ones
    root: LinearOperator | None = None
    tolerance: float = ROUGH

    @classmethod
    def of_root(
        cls, root: sparse.sparray, changes: sparse.sparray, variances: np.ndarray, most: int
    ) -> "Curvature":
        """From one on the rewards that the coordinates pay. The `most` telling are joint."""
        whole = sparse.csc_array(root @ changes)
        diagonal = (whole * whole).sum(axis=0)
        joint = np.sort(np.argsort(-variances * diagonal, kind="stable")[:most])
        diagonal[joint] = 0
        matrix = (whole[:, joint].T @ whole[:, joint]).toarray()
        factored = aslinearoperator(root) @ aslinearoperator(changes)
        return cls(joint, matrix, diagonal, factored if diagonal.any() else None)

    def times(self, vector: np.ndarray) -> np.ndarray:
        if self.root is not None:
            return self.root.T @ (self.root @ vector)
        product = self.diagonal * vector
        product[self.joint] = self.matrix @ vector[self.joint]
        return product


class Precision:
    """The posterior's, of the vector over its prior `sds`. A coordinate of variance 0 stays 0."""

    def __init__(self, curvature: Curvature, variances: np.ndarray) -> None:
        self.sds, self._joint = np.sqrt(variances), curvature.joint
        self._diagonal, sds = 1 + variances * curvature.diagonal, self.sds[self._joint]
        self._dense, self._sparse, self._root = None, None, curvature.root
        self._tolerance = curvature.tolerance
        if isinstance(curvature.matrix, np.ndarray):
            matrix = sds[:, None] * curvature.matrix
            matrix *= sds
            matrix[np.diag_indices(len(sds))] += 1
            self._dense = scipy.linalg.cholesky(matrix.T, True, True, check_finite=False)
            self._pivots = np.diag(self._dense) ** 2
        else:
            stretch = sparse.diags_array(sds)
            matrix = stretch @ curvature.matrix @ stretch + sparse.eye_array(len(sds))
            # With no pivoting, this is the factorisation L D Lᵀ.
            self._sparse = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
            self._pivots = self._sparse.U.diagonal()

    @property
    def log_determinant(self) -> float:
        direct = float(np.log(self._pivots).sum() + np.log(self._diagonal).sum())
        if self._root is None:
            return direct
        noise = np.random.default_rng(0).standard_normal((len(self.sds), PROBES))
        probes = noise * np.sqrt(self._diagonal)[:, None]
        probes[self._joint] = cast(np.ndarray, self._dense) @ noise[self._joint]
        runs = self._iterate(self._root, probes)
        return direct + float(np.mean([each.log_determinant() for each in runs]))

    def solve(self, values: np.ndarray) -> np.ndarray:
        if self._root is None or not values.size:
            return self._solve_directly(values)
        columns = values.reshape(len(values), -1)
        runs = self._iterate(self._root, columns)
        return np.hstack([each.solution for each in runs]).reshape(values.shape)

    def _iterate(self, root: LinearOperator, columns: np.ndarray) -> Iterator[Iterated]:
        """Many columns go in two halves. Narrower runs would slow each one's products."""
        sds, count = self.sds[:, None], columns.shape[1]
        solve = partial(
            conjugate_gradients,
            lambda x: x + sds * (root.T @ (root @ (sds * x))),
            self._solve_directly,
            tolerance=FINE if 1 < count <= FEW_COLUMNS else self._tolerance,
        )
        return in_parallel(solve, np.array_split(columns, 1 + (count > FEW_COLUMNS), axis=1))

    def _solve_directly(self, values: np.ndarray) -> np.ndarray:
        solved, joint = values / like(self._diagonal, values), values[self._joint]
        if self._sparse is None:
            joint = scipy.linalg.cho_solve((self._dense, True), joint, check_finite=False)
        solved[self._joint] = joint if self._sparse is None else self._sparse.solve(joint)
        return solved

    def covariance_times(self, slopes: np.ndarray) -> np.ndarray:
        """How far (coordinates, ...) further `slopes` of the log likelihood move the mean."""
        sds = like(self.sds, slopes)
        return sds * self.solve(sds * slopes)

    def deviations(self, noise: np.ndarray) -> np.ndarray:
        """From standard normal `noise` (coordinates, draws) to draws about the mean."""
        if (root := self._root) is not None:
            # Perturb the data as well as the prior. The same noise must give the same draws.
            rng, sds = np.random.default_rng(noise[0].copy().view(np.uint64)), self.sds[:, None]
            errors = rng.standard_normal((root.shape[0], noise.shape[1]))
            return sds * self.solve(noise + sds * (root.T @ errors))
        drawn, joint = noise / np.sqrt(self._diagonal)[:, None], noise[self._joint]
        if (factor := self._sparse) is None:
            joint = scipy.linalg.solve_triangular(self._dense, joint, "T", True, check_finite=False)
        else:
            joint = factor.solve((factor.L @ (self._pivots[:, None] ** 0.5 * joint))[factor.perm_r])
        drawn[self._joint] = joint
        drawn *= self.sds[:, None]
        return drawn

    def log_evidence(self, slope: np.ndarray) -> float:
        """Up to a constant, if the log likelihood has this `slope` at 0."""
        return float(slope @ self.covariance_times(slope) - self.log_determinant) / 2


def even_noise(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """(size, count) standard noise whose second moments are as exact as its shape allows."""
    if not size * count:
        return np.zeros((size, count))
    left, _, right = np.linalg.svd(rng.standard_normal((size, count)), full_matrices=False)
    return np.sqrt(max(size, count)) * left @ right
