"""Algorithm 1 of the IRL paper: the shaping of a reward that lies nearest to the features."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_irl.numerics.process import Process
from bayes_irl.numerics.softmax import like

# A feature that shaping reproduces to this relative accuracy is pure shaping.
PURE_SHAPING = 1e-7


class Projected(NamedTuple):
    reward: np.ndarray  # (S, A, ...)
    potential: np.ndarray  # (S, ...), the one that was added
    coefficients: np.ndarray  # (K, ...)


class Projection:
    """Minimises ‖reward + B f - features·θ‖² under `weights`, plus `ridge`·‖f‖², over f and θ.

    Where a combination of features is pure shaping, many solutions tie. The one with the smallest
    reward is taken, so the result depends on neither the input's shaping nor the features' units.
    """

    def __init__(
        self, process: Process, features: np.ndarray, weights: np.ndarray, ridge: float = 0.0
    ) -> None:
        self._process, self._weights, self._ridge = process, weights * process.available, ridge
        precision = sparse.csr_array(ridge * (process.basis.T @ process.basis))
        nothing = np.zeros(weights.shape)
        self._system = process.normal_system(self._weights, nothing, nothing[:, 0], precision)

        size = features.shape[2]
        self._roots = np.sqrt(self._weights).reshape(-1, 1)
        weighted = self._roots * features.reshape(weights.size, size)
        norms = np.linalg.norm(weighted, axis=0)
        norms[norms == 0] = 1
        self._feature_coordinates = self._shaping_for(features)
        left, singular, right = np.linalg.svd(
            np.vstack(
                [self._misfit(features, self._feature_coordinates) / norms, np.zeros((size, size))]
            ),
            full_matrices=False,
        )
        kept = singular > PURE_SHAPING
        self._left = left[: len(left) - size, kept]
        self._right = right[kept].T / singular[kept] / norms[:, None]
        ties = right[~kept].T / norms[:, None]
        left, singular, right = np.linalg.svd(weighted @ ties, full_matrices=False)
        kept = singular > PURE_SHAPING
        self._tie_left, self._tie_right = left[:, kept], ties @ (right[kept].T / singular[kept])

    def __call__(self, reward: np.ndarray) -> Projected:
        """Project a reward (S, A), or a batch of them (S, A, draws)."""
        if reward.ndim == 2:
            return Projected(*(part[..., 0] for part in self(reward[..., None])))
        process = self._process
        coordinates = self._shaping_for(reward)
        coefficients = self._right @ (self._left.T @ self._misfit(reward, coordinates))
        coordinates -= self._feature_coordinates @ coefficients
        shaped = reward + process.shape(coordinates)
        if self._tie_left.size:
            overlap = self._tie_left.T @ (self._roots * shaped.reshape(len(self._roots), -1))
            tie = -self._tie_right @ overlap
            coefficients += tie
            coordinates -= self._feature_coordinates @ tie
            shaped = reward + process.shape(coordinates)
        return Projected(shaped, process.basis @ coordinates, coefficients)

    def _shaping_for(self, rewards: np.ndarray) -> np.ndarray:
        return -self._system.solve(self._process.gather(like(self._weights, rewards) * rewards))

    def _misfit(self, rewards: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """What shaping leaves of each reward, as columns whose squares sum to the objective."""
        left = rewards + self._process.shape(coordinates)
        misfit = self._roots * left.reshape(len(self._roots), rewards.shape[2])
        if self._ridge == 0:
            return misfit
        return np.vstack([misfit, np.sqrt(self._ridge) * (self._process.basis @ coordinates)])
