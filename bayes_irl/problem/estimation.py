"""Dynamics from counts of moves: the posterior mean under a Dirichlet prior, and its spread."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse
from scipy.special import gammaln

# Where the support is unknown, this many states stand for "anywhere", to keep the storage sparse.
STAND_INS = 16
LEAST_STORED_SHARE = 0.02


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


def estimate_dynamics(
    counts: sparse.csr_array,
    available: np.ndarray,
    support: sparse.csr_array | None,
    prior: float | None,
) -> tuple[sparse.csr_array, DynamicsUncertainty]:
    """The posterior mean (S·A, S) of the dynamics, from counts of the same shape.

    The prior is centred on the uniform distribution over `support`. Without one, it is centred on
    where the state's other actions led, mixed with where any move led. `prior` is its weight in
    moves per pair, and `None` takes the weight under which the counts are most likely.
    """
    n_states, n_actions = available.shape
    counts = sparse.csr_array(counts, dtype=float)
    counts.eliminate_zeros()
    moves, live = counts.sum(axis=1), available.ravel()
    arrivals = counts.sum(axis=0) + 1
    arrivals /= arrivals.sum()

    if support is None:
        same_state = sparse.kron(sparse.eye_array(n_states), np.ones((1, n_actions)), "csr")
        others = sparse.csr_array(same_state.T @ (same_state @ counts) - counts)
        others.eliminate_zeros()
        weight, novelty = _most_likely(counts, others, arrivals, prior)
    else:
        others = sparse.csr_array(support != 0, dtype=float)
        weight, novelty = _most_likely(counts, others, None, prior)
    share = weight / np.maximum(others.sum(axis=1) + novelty, 1e-300)
    totals = moves + weight
    transitions = _scale_rows(counts + _scale_rows(others, share * live), live / totals)

    elsewhere = share * novelty * live / totals
    stored = elsewhere > LEAST_STORED_SHARE
    if stored.any():
        anywhere = sparse.csr_array(_stand_ins(arrivals)[None, :])
        transitions = transitions + sparse.csr_array((elsewhere * stored)[:, None]) @ anywhere
    transitions = _scale_rows(transitions, 1 / np.maximum(transitions.sum(axis=1), 1e-300))
    transitions.eliminate_zeros()
    shape = available.shape
    left_out = (elsewhere * ~stored).reshape(shape)
    return transitions, DynamicsUncertainty(totals.reshape(shape), left_out, arrivals, weight)


def _most_likely(
    counts: sparse.csr_array,
    others: sparse.csr_array,
    arrivals: np.ndarray | None,
    prior: float | None,
) -> tuple[float, float]:
    """The prior's weight, and that of `arrivals` within it, by Dirichlet-multinomial evidence."""
    seen = counts.tocoo()
    moves = counts.sum(axis=1)
    nearby = others[seen.row, seen.col] if seen.nnz else np.zeros(0)
    nearby_total = others.sum(axis=1)[seen.row]

    def weights(logs: np.ndarray) -> tuple[float, float]:
        weight = float(np.exp(logs[0])) if prior is None else prior
        return weight, 0.0 if arrivals is None else float(np.exp(logs[1]))

    def cost(logs: np.ndarray) -> float:
        weight, novelty = weights(logs)
        distant = 0 if arrivals is None else novelty * arrivals[seen.col]
        base = weight * (nearby + distant) / (nearby_total + novelty)
        evidence = np.sum(gammaln(base + seen.data) - gammaln(base))
        evidence -= np.sum(gammaln(weight + moves) - gammaln(weight))
        # A wide log-normal prior settles the weights where the counts say nothing.
        return float(logs @ logs / 18 - evidence)

    # A large weight would make a pair that was never tried look certain.
    bounds = [(np.log(0.01), np.log(10)), (np.log(0.5), np.log(1e4))]
    return weights(optimize.minimize(cost, np.zeros(2), method="L-BFGS-B", bounds=bounds).x)


def _stand_ins(arrivals: np.ndarray) -> np.ndarray:
    """A distribution on a few states, spread evenly from the least to the most visited."""
    if len(arrivals) <= 2 * STAND_INS:
        return arrivals
    order = np.argsort(arrivals, kind="stable")
    picks = np.searchsorted(np.cumsum(arrivals[order]), (np.arange(STAND_INS) + 0.5) / STAND_INS)
    return np.bincount(order[picks], minlength=len(arrivals)) / STAND_INS


def _scale_rows(matrix: sparse.sparray, factors: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(factors) @ matrix)
