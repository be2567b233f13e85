"""AdamW on a small ReLU classifier. JAX takes longer to compile this than NumPy does to run it.

Each layer is (inputs + 1, outputs), with the bias in the last row.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_LEARNING_RATE = 4e-3
# Kingma and Ba's decay rates of the two moments, and their guard against division by 0.
_FIRST, _SECOND, _GUARD = 0.9, 0.999, 1e-8


def forward(layers: Sequence[np.ndarray], inputs: np.ndarray) -> list[np.ndarray]:
    """From inputs (n, d): those, each hidden layer's units, and the logits, all as (units + 1, n).

    The last row of each holds ones, so that a product adds the bias too.
    """
    values = [np.ones((inputs.shape[1] + 1, len(inputs)), layers[0].dtype)]
    values[0][:-1] = inputs.T
    for depth, layer in enumerate(layers, 1):
        units = np.empty((layer.shape[1] + 1, len(inputs)), layer.dtype)
        np.matmul(layer.T, values[-1], out=units[:-1])
        units[-1] = 1
        values.append(units if depth == len(layers) else np.maximum(units, 0, out=units))
    return values


class Adam:
    """Minimises the mean cross-entropy plus a group `lasso` on each input's weights.

    The lasso drops the inputs that do not matter. Single precision is ample beside a batch's noise.
    """

    def __init__(self, sizes: Sequence[int], lasso: float, decay: float, rng: np.random.Generator):
        self._lasso, self._decay, self._steps = float(lasso), float(decay), 0
        start = [rng.uniform(-1, 1, (n + 1, k)) / np.sqrt(n) for n, k in pairwise(sizes)]
        self._shapes = [layer.shape for layer in start]
        # The layers are views of one vector, so that a step is a few operations on it.
        self._weights = np.concatenate(start, axis=None, dtype=np.float32)
        self._gradient, self._first, self._second = np.zeros((3, len(self._weights)), np.float32)
        self.layers, self._slopes = self._layered(self._weights), self._layered(self._gradient)

    def run(self, inputs: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
        """A step for each batch of `inputs` (steps, n, d). The result is the layers' mean.

        That mean along the way is free of the noise of single steps.
        """
        total, targets = 0 * self._weights, classes[:, None] == np.c_[: self._shapes[-1][1]]
        for batch, target in zip(inputs, targets, strict=True):
            self._differentiate(batch, target)
            self._step()
            total += self._weights
        return self._layered(total / len(inputs))

    def _differentiate(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        *values, logits = forward(self.layers, inputs)
        errors = np.exp(logits[:-1] - logits[:-1].max(axis=0))
        errors = (errors / errors.sum(axis=0) - targets) / len(inputs)
        for depth in reversed(range(len(values))):
            np.matmul(values[depth], errors.T, out=self._slopes[depth])
            if depth:
                errors = self.layers[depth][:-1] @ errors
                errors *= values[depth][:-1] > 0
        first = self.layers[0][:-1]
        norms = np.sqrt(np.vecdot(first, first))[:, None]
        self._slopes[0][:-1] += self._lasso / (norms + _GUARD) * first

    def _step(self) -> None:
        self._steps += 1
        self._first += (1 - _FIRST) * (self._gradient - self._first)
        self._second += (1 - _SECOND) * (self._gradient**2 - self._second)
        size = np.sqrt(self._second / (1 - _SECOND**self._steps)) + _GUARD
        self._weights *= 1 - _LEARNING_RATE * self._decay
        self._weights -= _LEARNING_RATE / (1 - _FIRST**self._steps) * self._first / size

    def _layered(self, vector: np.ndarray) -> list[np.ndarray]:
        parts = np.split(vector, np.cumsum(np.prod(self._shapes, axis=1))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]
