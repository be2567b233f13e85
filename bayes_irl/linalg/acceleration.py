"""Anderson acceleration of a fixed-point iteration, one step at a time.

SciPy's version owns the loop. Here the caller caps each step and keeps each round's by-products.
"""

import numpy as np

from bayes_irl.linalg.floats import TINY

MEMORY = 5
# Rounds that barely differ would be extrapolated until round-off showed.
LONGEST_REACH = 30
# Past rounds are often collinear, or equal, and the mix would be singular.
RIDGE = 1e-4
# A bad round halves the steps, down to this share. Each other round lengthens them by this factor.
LEAST_RELAXATION, RECOVERY = 0.1, 1.2


class Anderson:
    def __init__(self) -> None:
        self._history: list[tuple[np.ndarray, np.ndarray]] = []
        self._relaxation = 1.0

    def restart(self) -> None:
        """Forget the past and take shorter steps, after a round that made matters worse."""
        self._history, self._relaxation = [], max(self._relaxation / 2, LEAST_RELAXATION)

    def moves(
        self, before: list[np.ndarray], after: list[np.ndarray], weights: list[np.ndarray | float]
    ) -> list[np.ndarray]:
        """How to move each array of `before`, which one round took to `after`.

        `weights` say how much each entry's error counts.
        """
        spread = [np.broadcast_to(w, part.shape) for w, part in zip(weights, before, strict=True)]
        here, there, weight = (
            np.concatenate([part.ravel() for part in parts]) for parts in (before, after, spread)
        )
        gap = there - here
        move = self._relaxation * gap
        if self._history:
            weighted = np.empty((len(self._history), len(gap)))
            for row, (_, old) in zip(weighted, self._history, strict=True):
                np.subtract(gap, old, out=row)
                row *= weight
            gram = weighted @ weighted.T
            gram += np.diag(RIDGE * np.diag(gram) + TINY)
            mix = np.linalg.solve(gram, weighted @ (gap * weight))
            mixed = move.copy()
            for share, (place, old) in zip(mix, self._history, strict=True):
                mixed -= share * (here - place + self._relaxation * (gap - old))
            # Where the rounds' steps grow, the mix looks for a fixed point behind them.
            if np.abs(mix).max() < LONGEST_REACH and mixed @ (gap * weight**2) > 0:
                move = mixed
        self._relaxation = min(RECOVERY * self._relaxation, 1.0)
        self._history = [*self._history[1 - MEMORY :], (here, gap)]
        pieces = np.split(move, np.cumsum([part.size for part in before])[:-1])
        return [piece.reshape(part.shape) for piece, part in zip(pieces, before, strict=True)]
