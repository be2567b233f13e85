"""Fixed draws from the linear model, over which the closed form takes its averages."""

from typing import NamedTuple

import numpy as np

from bayes_irl.inference.linearised import Linearised, Noise
from bayes_irl.inference.model import Model
from bayes_irl.inference.points import Response


class Probes(NamedTuple):
    """Standard normal draws, with the draws last. `noise` is None without a residual."""

    noise: Noise | None
    coefficients: np.ndarray
    projector: np.ndarray  # (K, K) onto the directions of the coefficients that may vary

    @classmethod
    def draw(cls, model: Model, seed: int) -> "Probes":
        """Many for a small problem. In a large one the errors of separate states average out."""
        size, rng = model.n_features, np.random.default_rng([seed, 0])
        draws = int(np.clip(100_000 // model.counts.size, 16 if model.features_only else 24, 256))
        noise = None if model.features_only else Noise.draw(model, draws, rng)
        # Orthogonal rows give the coefficients their exact covariance, where there is room.
        normal = rng.standard_normal((max(draws, size), min(draws, size)))
        orthogonal = np.linalg.qr(normal)[0] * np.sqrt(max(draws, size))
        return cls(noise, orthogonal.T if size <= draws else orthogonal, np.zeros((size, size)))

    def vary_coefficients(self, linear: Linearised, deviations: Response) -> Response:
        """Add the coefficients' part to deviations that were drawn with them held fixed."""
        if not self.projector.any():
            return deviations
        change = self.projector @ linear.coefficient_root @ self.coefficients
        return deviations.plus(linear.per_coefficient, change)
