"""Draws of the true dynamics behind estimated ones."""

import numpy as np
from scipy import sparse

from bayes_irl.spaces.tabular.estimation import STAND_INS
from bayes_irl.spaces.tabular.space import TabularSpace

# Every possible move keeps this share of its estimate, so that an episode can always end.
KEPT_SHARE = 1e-6


class DynamicsSampler:
    """The Dirichlet posterior of each pair's next state.

    A pair whose stored row leaves out some unseen moves gets one more entry for them, whose
    destination is drawn anew each time.
    """

    def __init__(self, problem: TabularSpace) -> None:
        assert problem.uncertainty is not None
        self._problem, self._arrivals = problem, problem.uncertainty.arrivals
        elsewhere = (problem.uncertainty.elsewhere * problem.available).reshape(-1, 1)
        stored = sparse.diags_array(1 - elsewhere[:, 0]) @ problem.transitions
        moves = sparse.hstack([stored, sparse.csr_array(elsewhere)], "csr")
        self._mean, self._target = moves.data, moves.indices
        self._lengths = np.diff(moves.indptr)
        self._starts = moves.indptr[:-1][self._lengths > 0]
        self._pair = np.repeat(np.arange(len(self._lengths)), self._lengths)
        self._total = problem.uncertainty.totals.ravel()[self._pair]

    def draw(
        self,
        size: int,
        rng: np.random.Generator,
        given: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> sparse.csr_array:
        """Block-diagonal dynamics (size·S·A, size·S).

        `given` holds potentials (size, S), and the error (size, S, A), in standard deviations,
        that each pair's expected next potential is to have.
        """
        n_states = self._problem.n_states
        target = np.tile(self._target, (size, 1))
        unseen = self._target == n_states
        # A few shared destinations keep the factorisations sparse.
        places = rng.choice(n_states, (size, STAND_INS), p=self._arrivals)
        picks = rng.integers(STAND_INS, size=(size, unseen.sum()))
        target[:, unseen] = np.take_along_axis(places, picks, axis=1)

        # Gamma variates of small shape underflow, so they are drawn as logarithms.
        shape = np.broadcast_to(self._mean * self._total, target.shape)
        logs = np.log(rng.gamma(shape + 1)) - rng.exponential(size=shape.shape) / shape
        chance = np.exp(logs - self._by_pair(logs, np.maximum))
        chance /= self._by_pair(chance)
        if given is not None:
            onward = np.take_along_axis(given[0], target, axis=1)
            chance = self._conditioned(chance, onward, given[1].reshape(size, -1)[:, self._pair])
        chance += KEPT_SHARE * (self._mean - chance)

        columns = target + n_states * np.arange(size)[:, None]
        starts = np.append(0, np.cumsum(np.tile(self._lengths, size)))
        return sparse.csr_array(
            (chance.ravel(), columns.ravel(), starts), (len(starts) - 1, size * n_states)
        )

    def _conditioned(self, chance: np.ndarray, onward: np.ndarray, error: np.ndarray) -> np.ndarray:
        """Move each row along its regression on the next potential, as one would a Gaussian."""
        centred = onward - self._by_pair(self._mean * onward)
        spread = np.sqrt(self._by_pair(self._mean * centred**2))
        varies = spread > 1e-10 * (1 + np.abs(onward))
        standard = np.divide(centred, spread, out=np.zeros_like(centred), where=varies)
        miss = error / np.sqrt(self._total + 1) - self._by_pair(chance * standard)
        chance = np.maximum(chance + miss * self._mean * standard, 0)
        return chance / self._by_pair(chance)

    def _by_pair(self, entries: np.ndarray, reduce: np.ufunc = np.add) -> np.ndarray:
        """Each entry replaced by the sum, or another reduction, over its pair's entries."""
        reduced = reduce.reduceat(entries, self._starts, axis=1)
        return np.repeat(reduced, self._lengths[self._lengths > 0], axis=1)
