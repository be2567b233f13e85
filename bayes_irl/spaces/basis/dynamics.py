"""The expected basis at the next state, by regression, with the regression's uncertainty.

One logged next state in place of the expectation would put noise into the regressors of the
least squares and bias it. Each column of the basis gets its own Gaussian process regression on
the current state, shrunk by its evidence: fine columns average out under noisy dynamics and are
shrunk hard, while under deterministic dynamics nothing is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_irl.linalg.shrinkage import RegressionErrors
from bayes_irl.linalg.solvers import covariance_root
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import BLOCK_ROWS, Design
from bayes_irl.spaces.basis.grams import RowBlock, weighted_gram
from bayes_irl.spaces.basis.log import ContinuousLog, Moves, thin
from bayes_irl.spaces.basis.resolution import Resolution

_SAMPLE_ROWS = 5000
_ALLOWED_DEVIANCE = 3.0
_CLEAR_SIGNAL = 16.0  # a squared t statistic
# A lone move has a leverage of 1 and no residual. This lets its error be doubled at most.
_MOST_LEVERAGE = 0.75
_SIGNAL_TO_NOISE = np.geomspace(1e-4, 1e8, 37)


@dataclass(frozen=True)
class NextColumns:
    """One action's regression. Coefficients in `directions` are independent given the data."""

    matrix: np.ndarray  # (m, m): from the coefficients of f to those of E[f(s') | s]
    directions: np.ndarray  # (m, m)
    variances: np.ndarray  # (m, m): posterior variance by direction and column, per unit of noise
    prior_share: np.ndarray  # (m, m): the part of the posterior variance due to shrinkage
    gram: np.ndarray  # (m, m): the sums of products of the basis with itself
    cross: np.ndarray  # (m, m): and with the basis at the next state
    noise: RegressionErrors  # a sample of the moves, and their residuals
    departure: np.ndarray | float = 0.0  # (m, m): of `matrix` from the regression's own

    def with_matrix(self, matrix: np.ndarray) -> "NextColumns":
        """With a better estimate. What it takes out may have been real, so that counts as error."""
        return replace(self, matrix=matrix, departure=matrix - self.matrix)

    @cached_property
    def _inputs(self) -> np.ndarray:
        return self.noise.inputs @ self.directions

    def error_covariance(self, *potentials: np.ndarray) -> np.ndarray:
        """Joint covariance of the errors in `matrix @ f`, for each f, stacked."""
        influence = np.hstack([self._influence(f) for f in potentials])
        shrinkage = np.block(
            [[np.diag(self.prior_share @ (f * g)) for g in potentials] for f in potentials]
        )
        rotation = np.kron(np.eye(len(potentials)), self.directions)
        removed = np.ravel([np.dot(self.departure, f) for f in potentials])
        covariance = rotation @ (influence.T @ influence + shrinkage) @ rotation.T
        return covariance + np.outer(removed, removed)

    def noise_products(self, potentials: np.ndarray, seen_by: np.ndarray) -> np.ndarray:
        """Expected inner products (K, K) of the noise in `seen_by @ matrix @ f`, for K rows f."""
        root = np.linalg.qr(seen_by @ self.directions, mode="r")
        noises = np.array([(self._influence(f) @ root.T).ravel() for f in potentials])
        return noises @ noises.T

    def _influence(self, potential: np.ndarray) -> np.ndarray:
        distinct, members = self._shrinkages
        return self._inputs * (self.noise.errors @ (members * potential).T @ distinct.T)

    @cached_property
    def _shrinkages(self) -> tuple[np.ndarray, np.ndarray]:
        """The few distinct columns (m, g) of `variances`, and where (g, m) each stands."""
        distinct, which = np.unique(self.variances, axis=1, return_inverse=True)
        return distinct, which.ravel() == np.arange(distinct.shape[1])[:, None]

    def moment_covariance(self, moment: np.ndarray) -> np.ndarray:
        """Covariance of the error in `matrix.T @ moment`."""
        rotated = self.directions.T @ moment
        influence = self.noise.errors * (self._inputs @ (rotated[:, None] * self.variances))
        return influence.T @ influence + np.diag(rotated**2 @ self.prior_share)


@dataclass(frozen=True)
class Dynamics:
    steps: list[NextColumns]  # by action; empty where the discount is 0
    discount: float
    resolution: Resolution | None = None
    log: ContinuousLog | None = None  # the one that the steps were learnt from, if not simulated

    def lookahead(self, design: Design) -> np.ndarray:
        """(p, m): from a potential to its discounted expectation after each action."""
        matrix = np.zeros((design.size, design.basis.size))
        for action, step in enumerate(self.steps):
            matrix[design.part(action)] = self.discount * step.matrix
        return matrix

    def surprises(self, design: Design, block: RowBlock, weights: np.ndarray) -> np.ndarray:
        """Sums (k, m) of the discounted basis where each logged move led, less its expectation.

        The `weights` are (k, n).
        """
        now, log = block.columns[:, : design.basis.size], self.log
        sums = np.zeros((len(weights), design.basis.size))
        if log is not None:
            actions, after = log.choices.actions[block.rows], log.next_state[block.rows]
            for action, step in enumerate(self.steps):
                rows = (actions == action) & (after >= 0)
                reached = _reached(design, log.states[after[rows]], log.ended[after[rows]])
                sums += weights[:, rows] @ reached - weights * rows @ now @ step.matrix
        return self.discount * sums

    def error_roots(self, design: Design, potential: np.ndarray) -> np.ndarray:
        """(A, m, m): roots of the covariance of the error in `lookahead @ potential`."""
        roots = np.zeros((design.n_actions, len(potential), len(potential)))
        for action in range(len(self.steps)):
            roots[action] = covariance_root(self.error_covariance(action, potential))
        return roots

    def error_covariance(self, action: int, *potentials: np.ndarray) -> np.ndarray:
        """Joint covariance of the errors in one action's `lookahead @ f`, for each f, stacked.

        They come from the regression, and from the part that the basis leaves out.
        """
        step = self.steps[action]
        covariance = step.error_covariance(*potentials)
        if self.resolution is not None:
            covariance += self.resolution.error_covariance(np.array(potentials) @ step.matrix.T)
        return self.discount**2 * covariance


def regress(moves: Moves, design: Design) -> NextColumns:
    """Regress the basis at the next state, or zero where the episode ends, on the current one."""
    basis, size = design.basis, design.basis.size
    gram, cross, squares = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
    for now, after, counts in _blocks(moves, design, slice(None)):
        gram += weighted_gram(now, counts)
        cross += (counts[:, None] * now).T @ after
        squares += counts @ after**2
    total, sums = gram[0, 0], (gram.copy(), cross.copy())
    mean_now, mean_after = gram[0] / total, cross[0] / total
    gram -= total * np.outer(mean_now, mean_now)
    cross -= total * np.outer(mean_now, mean_after)
    squares -= total * mean_after**2

    # One imagined small move keeps a handful of moves from passing for certainty.
    squares += 1.0 / total

    # Shrink towards "a share of the column stays put": all for small steps, none for resets.
    spread = np.diag(gram) + 1e-9 * total  # the constant column has none
    stays = np.clip(np.diag(cross) / spread, 0.0, 1.0)
    removed = 2 * stays * np.diag(cross) - stays**2 * spread
    is_real = removed * total > _CLEAR_SIGNAL * squares
    squares = np.maximum(squares - removed * is_real, 1.0 / total)
    stays *= is_real
    cross -= gram * stays

    fits = [_shrink(gram, cross, squares, total, basis, length) for length in basis.lengths[1::3]]
    fits = fits or [_shrink(gram, cross, squares, total, basis, basis.lengths[0])]
    _, directions, variances, ratio, noise = max(fits, key=lambda fit: fit[0])
    matrix = directions @ (variances * (directions.T @ cross)) + np.diag(stays)
    matrix[0] += mean_after - mean_now @ matrix

    prior_share = noise * variances**2 / ratio
    prior_share[:, 0] *= moves.ended.any()  # otherwise a constant is known to stay one
    # The intercept takes the place of the one direction that is constant over the states.
    directions[0] -= mean_now @ directions
    directions[:, 0] = np.eye(size)[0]
    variances[0], prior_share[0] = 1 / total, 0.0
    sample = thin(len(moves.states), _SAMPLE_ROWS)
    now, after, counts = map(np.concatenate, zip(*_blocks(moves, design, sample), strict=True))
    leverage = np.minimum((now @ directions) ** 2 @ variances, _MOST_LEVERAGE)
    errors = (after - now @ matrix) / np.sqrt(1 - leverage)
    errors *= np.sqrt(counts * total / counts.sum())[:, None]
    return NextColumns(
        matrix, directions, variances, prior_share, *sums, RegressionErrors(now, errors, total)
    )


def _shrink(
    gram: np.ndarray,
    cross: np.ndarray,
    squares: np.ndarray,
    total: float,
    basis: Basis,
    length: float,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """At one length scale: evidence, directions, variances, and each column's ratio and noise."""
    root = covariance_root(basis.covariance(length)[1:, 1:])
    strengths, vectors = np.linalg.eigh(root.T @ gram[1:, 1:] @ root)
    directions = np.zeros_like(gram)
    directions[1:, 1:] = root @ vectors
    # In a long log, round-off can turn a strength or an unexplained sum negative.
    strengths = np.r_[0.0, np.maximum(strengths, 0.0)]
    variances = 1 / (strengths[:, None] + 1 / _SIGNAL_TO_NOISE)
    unexplained = squares[:, None] - (directions.T @ cross).T ** 2 @ variances
    unexplained = np.maximum(unexplained, 1e-12 * squares[:, None])
    evidence = -total * np.log(unexplained) - np.log1p(np.outer(strengths, _SIGNAL_TO_NOISE)).sum(0)
    # The least shrinkage that the data allow: at the peak itself a weak signal is often zeroed,
    # and its error with it.
    allowed = evidence > evidence.max(axis=1, keepdims=True) - _ALLOWED_DEVIANCE
    best = len(_SIGNAL_TO_NOISE) - 1 - allowed[:, ::-1].argmax(axis=1)
    noise = unexplained[np.arange(len(best)), best] / total
    # Potentials are mostly made of the smooth columns, so those choose the length scale.
    importance = 1 / np.arange(1, len(best) + 1) ** 2
    score = float(importance @ evidence.max(axis=1))
    return score, directions, variances[:, best], _SIGNAL_TO_NOISE[best], noise


def _blocks(
    moves: Moves, design: Design, rows: slice | np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    states, next_states, ended, counts = (array[rows] for array in moves)
    for start in range(0, len(states), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        now = design.basis_at(states[block])
        yield now, _reached(design, next_states[block], ended[block]), counts[block]


def _reached(design: Design, states: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """The basis at next states, or 0 where the episode is over and features may be undefined."""
    columns = np.zeros((len(states), design.basis.size))
    columns[~ended] = design.basis_at(states[~ended])
    return columns
