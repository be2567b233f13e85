"""Algorithm 1 of the IRL paper: the shaping of a reward that lies nearest to the features."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_irl.linalg.blocks import Blocks
from bayes_irl.linalg.softmax import like
from bayes_irl.linalg.solvers import DenseSystem
from bayes_irl.spaces.levels import Levels
from bayes_irl.spaces.tabular.process import Process

# A feature that shaping reproduces to this relative accuracy is pure shaping.
PURE_SHAPING = 1e-7
ROUND_OFF = 1e-14


class Projected(NamedTuple):
    reward: np.ndarray  # (S, A, ...)
    potential: np.ndarray  # (S, ...), the one that was added
    coefficients: np.ndarray  # (K, ...)


class DenseShaping:
    """Potentials `basis` (S, m) @ coordinates, whose `shaping` is an array (S, A, m)."""

    def __init__(self, shaping: np.ndarray, basis: np.ndarray) -> None:
        self._shaping, self.basis = shaping, sparse.csr_array(basis)
        self.available = np.ones(shaping.shape[:2], dtype=bool)
        self.levels = Levels.none(self.available)

    def shape(self, coordinates: np.ndarray) -> np.ndarray:
        return self._shaping @ coordinates

    def gather(self, pairs: np.ndarray) -> np.ndarray:
        return np.tensordot(self._shaping, pairs, ([0, 1], [0, 1]))

    def normal_system(self, weights: Blocks, precision: sparse.csr_array) -> DenseSystem:
        normal = self.gather(weights @ self._shaping) + precision.toarray()
        # Columns that no weight reaches stay at 0. A first one that is constant must stay exact.
        rough = np.arange(1, len(normal))
        normal[rough, rough] += 1e-10 * np.trace(normal) / len(normal)
        return DenseSystem(normal)


class Projection:
    """Minimises ‖reward + B f - features·θ‖² under `weights`, plus `ridge`·‖f‖², over f and θ.

    Where a combination of features is pure shaping, many solutions tie. The one with the smallest
    reward is taken, so the result depends on neither the input's shaping nor the features' units.
    """

    def __init__(
        self,
        process: Process | DenseShaping,
        features: np.ndarray,
        weights: np.ndarray,
        ridge: float = 0.0,
    ) -> None:
        self._process, self._weights, self._ridge = process, weights * process.available, ridge
        precision = sparse.csr_array(ridge * (process.basis.T @ process.basis))
        self._system = process.normal_system(Blocks(self._weights), precision)

        # Under a ridge, the potential that makes up for a constant has a price.
        self._levels = Levels.none(process.available) if ridge else process.levels
        centred, self._constants = self._levels.split(features)
        size = features.shape[2]
        self._roots = np.sqrt(self._weights).reshape(-1, 1)
        weighted = self._roots * features.reshape(weights.size, size)
        norms = np.linalg.norm(self._roots * centred.reshape(weights.size, size), axis=0)
        # What centring leaves of a constant is round-off, which must not be scaled up to a feature.
        norms = np.maximum(norms, ROUND_OFF / PURE_SHAPING * np.linalg.norm(weighted, axis=0))
        norms[norms == 0] = 1
        self._feature_coordinates = self._shaping_for(centred)
        left, singular, right = np.linalg.svd(
            np.vstack(
                [self._misfit(centred, self._feature_coordinates) / norms, np.zeros((size, size))]
            ),
            full_matrices=False,
        )
        kept = singular > PURE_SHAPING
        self._left = left[: len(left) - size, kept]
        self._right = right[kept].T / singular[kept] / norms[:, None]
        ties = right[~kept].T / norms[:, None]
        ties /= np.maximum(np.linalg.norm(np.abs(weighted) @ np.abs(ties), axis=0), 1)
        left, singular, right = np.linalg.svd(weighted @ ties, full_matrices=False)
        kept = singular > PURE_SHAPING
        self._tie_left, self._tie_right = left[:, kept], ties @ (right[kept].T / singular[kept])

    def __call__(self, reward: np.ndarray) -> Projected:
        """Project a reward (S, A), or a batch of them (S, A, draws)."""
        if reward.ndim == 2:
            return Projected(*(part[..., 0] for part in self(reward[..., None])))
        coordinates = self._shaping_for(reward)
        coefficients = self._right @ (self._left.T @ self._misfit(reward, coordinates))

        def projected() -> Projected:
            moved = coordinates - self._feature_coordinates @ coefficients
            constants = self._constants @ coefficients
            shaped, potential = reward + self._process.shape(moved), self._process.basis @ moved
            # A compressed continuous problem has no constants, and no potential by state.
            if constants.any():
                shaped = shaped + self._levels.reward(constants)
                potential = potential + self._levels.potential(constants)
            return Projected(shaped, potential, coefficients)

        if self._tie_left.size:
            shaped = self._roots * projected().reward.reshape(len(self._roots), -1)
            coefficients -= self._tie_right @ (self._tie_left.T @ shaped)
        return projected()

    def _shaping_for(self, rewards: np.ndarray) -> np.ndarray:
        return -self._system.solve(self._process.gather(like(self._weights, rewards) * rewards))

    def _misfit(self, rewards: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """What shaping leaves of each reward, as columns whose squares sum to the objective."""
        left = rewards + self._process.shape(coordinates)
        misfit = self._roots * left.reshape(len(self._roots), rewards.shape[2])
        if self._ridge == 0:
            return misfit
        return np.vstack([misfit, np.sqrt(self._ridge) * (self._process.basis @ coordinates)])
