"""Dynamics from counts of moves: the posterior mean under a Dirichlet prior, and its spread."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_irl.spaces.tabular import dynamics_prior
from bayes_irl.spaces.tabular.dynamics_prior import normalise_rows, scale_rows, state_sums

# Where the support is unknown, this many states stand for "anywhere", to keep the storage sparse.
STAND_INS = 16
# A smaller chance of going there stays out of the matrix, and counts only as variance.
LEAST_STORED_SHARE = 0.02
MOST_UNTRIED_WEIGHT = 5


@dataclass(frozen=True)
class DynamicsUncertainty:
    """How far the true dynamics may lie from the estimated ones."""

    totals: np.ndarray  # (S, A): each pair's moves plus the prior's weight
    elsewhere: np.ndarray  # (S, A): the chance of an unseen move that the matrix leaves out
    arrivals: np.ndarray  # (S,): where such a move would lead
    prior: float  # the prior's weight, in moves per pair: the median over the actions

    def variance(self, transitions: sparse.csr_array, values: np.ndarray) -> np.ndarray:
        """The variance (S, A) of the expected next value, averaged over `values` (S, draws)."""
        centred = values - self.arrivals @ values
        squares = np.mean(centred**2, axis=1)
        expected = np.mean((transitions @ centred) ** 2, axis=1)
        spread = np.maximum(transitions @ squares - expected, 0)
        spread += self.elsewhere.ravel() * (self.arrivals @ squares + expected)
        return spread.reshape(self.totals.shape) / (self.totals + 1)

    def third_moment(self, transitions: sparse.csr_array, values: np.ndarray) -> np.ndarray:
        """The third central moment (S, A) of the expected next value, for `values` (S,)."""
        centred = values - self.arrivals @ values
        first, second, third = (transitions @ centred**power for power in (1, 2, 3))
        of_one_move = (third - 3 * first * second + 2 * first**3).reshape(self.totals.shape)
        return 2 * of_one_move / ((self.totals + 1) * (self.totals + 2))

    def variance_gradient(
        self, transitions: sparse.csr_array, values: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The gradient (S,) in `values` (S,) of the variances' sum with `weights` (S, A)."""
        centred, scaled = values - self.arrivals @ values, (weights / (self.totals + 1)).ravel()
        return 2 * (
            centred * (scaled @ transitions) - (scaled * (transitions @ centred)) @ transitions
        )


def estimate_dynamics(
    counts: sparse.csr_array,
    available: np.ndarray,
    support: sparse.csr_array | None,
    prior: float | None,
) -> tuple[sparse.csr_array, DynamicsUncertainty]:
    """The posterior mean (S·A, S) of the dynamics, from counts of the same shape.

    `prior` is the prior's weight in moves per pair. `None` learns it from the counts, along with
    how alike a state's actions are.
    """
    counts = sparse.csr_array(counts, dtype=float)
    counts.eliminate_zeros()
    moves, live = counts.sum(axis=1), available.ravel()
    centre = dynamics_prior.first_centre(counts, support, learn=prior is None)
    if prior is None:
        centre = dynamics_prior.follow_other_actions(counts, centre)
    weight = np.full(len(moves), prior) if prior else dynamics_prior.fit_weight(counts, centre)
    totals = moves + weight
    transitions = scale_rows(counts + scale_rows(centre.near, weight), live / totals)

    elsewhere = weight * centre.far * live / totals
    stored = elsewhere > LEAST_STORED_SHARE
    if stored.any():
        scattered = bool(np.median(centre.far[moves > 0]) > 0.7) if moves.any() else False
        stand_ins = _stand_ins(centre.arrivals, ~available.any(axis=1), scattered)
        anywhere = state_sums(counts).T @ stand_ins
        transitions = transitions + scale_rows(anywhere, elsewhere * stored)
    transitions = normalise_rows(transitions)
    transitions.eliminate_zeros()
    # However well the prior fits the other pairs, one that was never tried stays uncertain.
    totals = np.where(moves == 0, prior or np.minimum(weight, MOST_UNTRIED_WEIGHT), totals)
    totals, left_out = (
        totals.reshape(available.shape),
        (elsewhere * ~stored).reshape(available.shape),
    )
    return transitions, DynamicsUncertainty(
        totals, left_out, centre.arrivals, float(np.median(weight))
    )


def _stand_ins(arrivals: np.ndarray, terminal: np.ndarray, scattered: bool) -> sparse.csr_array:
    """For each state, a systematic sample (S, S) of `arrivals`.

    Where moves are `scattered`, much rests on these samples, and each state gets its own so that
    their errors cancel. Where moves are local, one shared sample keeps the solves cheap.
    """
    size = len(arrivals)
    if size <= 2 * STAND_INS:
        return sparse.csr_array(np.tile(arrivals, (size, 1)))
    order = np.argsort(arrivals, kind="stable")
    golden = (np.sqrt(5) - 1) / 2
    phases = (0.5 + scattered * golden * np.argsort(order)) % 1

    def sample(among: np.ndarray, count: int) -> sparse.csr_array:
        mass = np.cumsum(arrivals[among])
        levels = mass[-1] * (np.arange(count) + phases[:, None]) / count
        places = (
            np.repeat(np.arange(size), count),
            among[np.searchsorted(mass[:-1], levels)].ravel(),
        )
        return sparse.csr_array(
            (np.full(levels.size, mass[-1] / count), places), shape=(size, size)
        )

    # Ending can cost far more than any other move, so no sample may leave it out.
    live = sample(order[~terminal[order]], STAND_INS)
    return live + sample(np.flatnonzero(terminal), 1) if terminal.any() else live
