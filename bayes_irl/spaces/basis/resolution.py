"""How much of a function the basis leaves out, and where, judged from the part that it holds.

The radial columns run from smooth to rough. As in a spectral method, the fall in a function's
energy from their second quarter to their last half is taken to go on past the last column.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from bayes_irl.linalg.floats import TINY
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import Design

_FEWEST_KNOTS = 8
# The fall that a function with jumps has in two dimensions. At 1 the rest would have no sum.
_SLOWEST_FALL = 0.7


class Resolution:
    def __init__(self, design: Design):
        self._basis = basis = design.basis
        knots, states = len(basis.knots), design.sample_states
        sample = design.sample.columns
        self._columns = columns = sample[:, : basis.size]

        def beyond(count: int) -> np.ndarray:
            """The columns, less their fit to the first `count` and to all that are not radial."""
            coarse = np.hstack([sample[:, :count], sample[:, knots:]])
            coarse = orth(coarse / (np.linalg.norm(coarse, axis=0) + TINY), 1e-7)
            return columns - coarse @ (coarse.T @ columns)

        is_exact = knots < _FEWEST_KNOTS or len(np.unique(states, axis=0)) <= knots
        self._rough = beyond(knots // 2) * (not is_exact)
        self._middle = np.linalg.qr(beyond(knots // 4) - self._rough, mode="r")
        nearness = basis.nearness(states).T + TINY
        self._local_mean = nearness / nearness.sum(axis=1, keepdims=True)

    def left_out(self, functions: np.ndarray) -> np.ndarray:
        """The mean square (k,) that the basis leaves out near each knot, over functions (J, m)."""
        # At most m functions have the same mean squares.
        functions = np.linalg.qr(functions, mode="r") * np.sqrt(
            min(functions.shape) / len(functions)
        )
        # A function can't owe more error to a network than all of its variation.
        variation = (self._columns @ functions.T).var(axis=0).mean()
        learnt = min(self._basis.extra_variance, variation)
        return self._local_mean @ (self._tail(functions) ** 2).mean(axis=1) + learnt

    def error_covariance(self, functions: np.ndarray) -> np.ndarray:
        """Joint covariance of the errors in the coefficients of functions (J, m), stacked.

        The first function is the look ahead in Q.

        A least-squares fit and the choices weigh the states differently, so what the basis leaves
        out shows within it too: as an independent error of that size at each knot.
        """
        rough, basis = self._tail(functions), self._basis
        to_columns = np.zeros((basis.size, len(basis.knots)))
        to_columns[: len(basis.knots)] = basis.at_knots.T / len(basis.knots)
        products = np.einsum("kn,ni,nj->ijk", self._local_mean, rough, rough, optimize=True)
        joint = np.block([[to_columns * each @ to_columns.T for each in row] for row in products])
        # A network's columns hold some of the log's noise, which must not pass for reward.
        learnt = len(basis.knots) + np.arange(basis.n_extras)
        joint[learnt, learnt] += basis.extra_variance / max(basis.n_extras, 1)
        return joint

    def _tail(self, functions: np.ndarray) -> np.ndarray:
        """The rough half (n, J) of each function, scaled to the size of all that is rougher."""
        rough, middle = self._rough @ functions.T, self._middle @ functions.T
        fall = min(np.sum(rough**2) / (np.sum(middle**2) + TINY), _SLOWEST_FALL)
        return rough * np.sqrt(fall / (1 - fall))


@dataclass(frozen=True)
class TruncationError:
    """Draws of a Gaussian field, too fine for the basis, that stands for what it leaves out.

    Each draw is one plane wave. It has a part shared by the actions, and then one for each.
    """

    variances: dict[str, np.ndarray]  # (k, A + 1) near each knot, for each function
    frequencies: np.ndarray  # (J, d)
    amplitudes: np.ndarray  # (2, A + 1, J): standard normals, for the cosine and the sine

    def take(self, draws: np.ndarray | list[int]) -> "TruncationError":
        return TruncationError(self.variances, self.frequencies[draws], self.amplitudes[..., draws])

    def values(self, function: str, basis: Basis, states: np.ndarray) -> np.ndarray:
        """The draws (n, A, J) at states (n, d)."""
        # A random ripple needs few digits, and in single precision a sine is ten times as quick.
        phases = (basis.scaled(states) @ self.frequencies.T).astype(np.float32)[:, None]
        amplitudes = self.amplitudes.astype(np.float32)
        waves = amplitudes[0] * np.cos(phases)
        waves += amplitudes[1] * np.sin(phases)
        sds = np.sqrt(basis.nearness(states) @ self.variances[function])
        waves *= sds.astype(np.float32)[:, :, None]
        return waves[:, :1] + waves[:, 1:]


def draw_truncation_error(
    design: Design, functions: dict[str, np.ndarray], rng: np.random.Generator
) -> TruncationError:
    """The truncation error of named draws (J, p) of functions of the state and action."""
    resolution, n_actions, variances = Resolution(design), design.n_actions, {}
    for name, vectors in functions.items():
        by_action = np.stack([vectors[:, design.part(action)] for action in range(n_actions)])
        shared = by_action.mean(axis=0)
        # Independent parts lose some of their variance when their mean is taken out.
        own = (by_action - shared) * np.sqrt(n_actions / (n_actions - 1))
        variances[name] = np.column_stack([resolution.left_out(part) for part in (shared, *own)])
    directions = rng.standard_normal((len(vectors), design.basis.knots.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    amplitudes = rng.standard_normal((2, n_actions + 1, len(vectors)))
    return TruncationError(variances, np.pi / design.basis.spacing * directions, amplitudes)
