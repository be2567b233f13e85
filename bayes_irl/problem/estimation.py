"""Dynamics from counts of moves: the posterior mean under a Dirichlet prior, and its spread."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

# Where the support is unknown, this many states stand for "anywhere", to keep the storage sparse.
STAND_INS = 16
LEAST_STORED_SHARE = 0.02
MOST_WEIGHT = 100
MOST_UNTRIED_WEIGHT = 5


@dataclass(frozen=True)
class DynamicsUncertainty:
    """How far the true dynamics may lie from the estimated ones."""

    totals: np.ndarray  # (S, A): each pair's moves plus the prior's weight
    elsewhere: np.ndarray  # (S, A): the chance of an unseen move that the matrix leaves out
    arrivals: np.ndarray  # (S,): where such a move would lead
    prior: float  # the prior's weight, in moves per pair

    def variance(self, transitions: sparse.csr_array, values: np.ndarray) -> np.ndarray:
        """The variance (S, A) of the expected next value, averaged over `values` (S, draws)."""
        centred = values - self.arrivals @ values
        squares = np.mean(centred**2, axis=1)
        expected = np.mean((transitions @ centred) ** 2, axis=1)
        spread = np.maximum(transitions @ squares - expected, 0)
        spread += self.elsewhere.ravel() * (self.arrivals @ squares + expected)
        return spread.reshape(self.totals.shape) / (self.totals + 1)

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

    The prior is centred on the uniform distribution over `support`. Without one, it is centred on
    where the state's other actions led, mixed with where any move led. `prior` is its weight in
    moves per pair, and `None` estimates it from the counts.
    """
    n_states, n_actions = available.shape
    counts = sparse.csr_array(counts, dtype=float)
    counts.eliminate_zeros()
    moves, live = counts.sum(axis=1), available.ravel()
    # Each pair has about one vote. By raw counts, the favourite actions would set the prior, and
    # the rare ones would seem to lead to better places than they do.
    votes = _scale_rows(counts, 1 / (moves + 1))
    arrivals = votes.sum(axis=0) + 0.5
    arrivals /= arrivals.sum()

    same_state = sparse.kron(sparse.eye_array(n_states), np.ones((1, n_actions)), "csr")
    if support is None:
        others = sparse.csr_array(same_state.T @ (same_state @ votes) - votes)
        others.data[others.data < 1e-12] = 0
        others.eliminate_zeros()
    else:
        others = sparse.csr_array(support != 0, dtype=float)
    weight, novelty = _fit_prior(counts, others, arrivals, support is None)
    weight = prior or weight
    share = weight / np.maximum(others.sum(axis=1) + novelty, 1e-300)
    totals = moves + weight
    transitions = _scale_rows(counts + _scale_rows(others, share * live), live / totals)

    elsewhere = share * novelty * live / totals
    stored = elsewhere > LEAST_STORED_SHARE
    if stored.any():
        anywhere = same_state.T @ _stand_ins(arrivals, scattered=novelty > n_actions)
        transitions = transitions + _scale_rows(anywhere, elsewhere * stored)
    transitions = _scale_rows(transitions, 1 / np.maximum(transitions.sum(axis=1), 1e-300))
    transitions.eliminate_zeros()
    # However well the prior fits the other pairs, one that was never tried stays uncertain.
    totals[moves == 0] = prior or min(weight, MOST_UNTRIED_WEIGHT)
    shape = available.shape
    left_out = (elsewhere * ~stored).reshape(shape)
    return transitions, DynamicsUncertainty(totals.reshape(shape), left_out, arrivals, weight)


def _fit_prior(
    counts: sparse.csr_array, others: sparse.csr_array, arrivals: np.ndarray, open_support: bool
) -> tuple[float, float]:
    """The prior's weight, and the weight of `arrivals` beside `others` in its centre.

    Both come from second moments. Those make the estimate the best linear predictor of the true
    dynamics, Dirichlet or not, and any other shrinkage would bias the coefficients.
    """
    tried = np.flatnonzero(counts.sum(axis=1))
    counts, others = counts[tried], others[tried]
    moves, votes = counts.sum(axis=1), others.sum(axis=1)
    own_overlap, own_square = (counts * others).sum(axis=1), (others * others).sum(axis=1)
    far_overlap, cross = counts @ arrivals, others @ arrivals

    def products(novelty: float) -> tuple[np.ndarray, np.ndarray]:
        """For each pair, centre·frequencies and centre·centre."""
        total = votes + novelty
        square = own_square + 2 * novelty * cross + novelty**2 * (arrivals @ arrivals)
        return (own_overlap + novelty * far_overlap) / (total * moves), square / total**2

    def misfit(log_novelty: float) -> float:
        overlap, square = products(np.exp(log_novelty))
        return float(np.sum(square - 2 * overlap))

    novelty = 0.0
    if open_support:
        novelty = float(np.exp(optimize.minimize_scalar(misfit, bounds=np.log([0.1, 1e4])).x))
    overlap, square = (each[moves > 1] for each in products(novelty))
    # The chance that two moves of one pair agree gives its distance from the centre, without bias.
    agreeing = ((counts * counts).sum(axis=1) - moves)[moves > 1] / (moves * (moves - 1))[moves > 1]
    # One made-up pair, with a weight of 1, settles it where the log says nothing.
    share = (np.sum(agreeing - 2 * overlap + square) + 0.5) / (np.sum(1 - square) + 1)
    return float(np.clip(1 / max(share, 1e-9) - 1, 0.01, MOST_WEIGHT)), novelty


def _stand_ins(arrivals: np.ndarray, scattered: bool) -> sparse.csr_array:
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
    levels = (np.arange(STAND_INS) + phases[:, None]) / STAND_INS
    picks = order[np.searchsorted(np.cumsum(arrivals[order])[:-1], levels)]
    places = np.repeat(np.arange(size), STAND_INS), picks.ravel()
    return sparse.csr_array((np.full(picks.size, 1 / STAND_INS), places), shape=(size, size))


def _scale_rows(matrix: sparse.sparray, factors: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(factors) @ matrix)
