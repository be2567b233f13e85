"""The linear Gaussian model that one round of the closed form solves, at any scales.

Observations are `loading @ (coefficients, residual + dynamics error)` plus unit noise.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, solve_triangular

from bayes_irl.engines.closed_form.spreads import Spreads
from bayes_irl.model.priors import GaussianPrior, Scale
from bayes_irl.spaces.basis.columns import Basis


@dataclass(frozen=True)
class BasisPriors:
    basis: Basis
    coefficients: GaussianPrior
    spreads: Spreads | None  # the learnt scales of column terms, at which `coefficients` holds
    scales: tuple[Scale, ...]  # all of the residual's: by state, by action, and the column terms'
    action_factors: np.ndarray  # (A, m, m): each multiplies by 1 / sqrt(weight)
    # Rows (k, m) and targets (k,) of a Gaussian factor on the potential, with unit noise.
    potential: tuple[np.ndarray, np.ndarray] | None = None

    def at(self, values: np.ndarray) -> "BasisPriors":
        """With the coefficients' prior at these `values` of the `scales`."""
        if self.spreads is None:
            return self
        learnt = values[2:][[scale.is_learnt for scale in self.scales[2:]]]
        coefficients = self.coefficients.stretched(self.spreads.stretch(learnt))
        return replace(
            self, coefficients=coefficients, spreads=replace(self.spreads, values=learnt)
        )

    def setting(self, state: float, action: float, length: int) -> "Setting":
        """With the column terms' scales as they stand."""
        learnt = iter(self.spreads.values if self.spreads else ())
        others = (next(learnt) if each.is_learnt else each.fixed for each in self.scales[2:])
        return Setting(np.array([state, action, *others]), length)

    @cached_property
    def coefficient_precision(self) -> np.ndarray:
        return (self.coefficients.root.T @ self.coefficients.root).toarray()

    @cached_property
    def log_volume(self) -> float:
        """The log determinant of the root of `coefficient_precision`."""
        return np.log(self.coefficients.root.diagonal()).sum()


class Setting(NamedTuple):
    values: np.ndarray  # of the priors' scales
    length: int  # an index into the basis's lengths

    @property
    def state(self) -> float:
        return self.values[0]

    @property
    def action(self) -> float:
        return self.values[1]


class Rewards(NamedTuple):
    coefficients: np.ndarray  # (J, K)
    reward: np.ndarray  # (J, p)
    error: np.ndarray  # (J, p): the error of the dynamics, which acts like a reward


class Dual(NamedTuple):
    """The posterior mean at one setting, in a form that takes little room."""

    scales: Setting
    log_evidence: float
    shift: np.ndarray  # (K,): of the coefficients from their prior's mean
    weights: np.ndarray  # (rows,): the inverse covariance times what the coefficients leave


class Gaussian:
    def __init__(
        self,
        loading: np.ndarray,
        observed: np.ndarray,
        overlap: np.ndarray,
        error_roots: np.ndarray,
        priors: BasisPriors,
    ):
        count = len(priors.coefficients.mean)
        self.priors, self.error_roots = priors, error_roots
        self.on_coefficients = loading[:, :count]
        self.on_errors = _by_action(loading[:, count:], len(error_roots))
        # A smooth residual could mimic the features, so its fit to them is taken out of it.
        self.overlap = _by_action(overlap[:, count:], len(error_roots))
        self.on_actions = self.on_errors - self.on_coefficients @ self.overlap
        self.observed = observed - self.on_coefficients @ priors.coefficients.mean
        self._on_state = self.on_actions.sum(axis=0)
        self._on_own = self.on_actions @ priors.action_factors
        self._noise = np.eye(len(loading))
        _add_squares(self._noise, self.on_errors @ error_roots)
        self._parts: dict[int, np.ndarray] = {}

    def moved(self, change: np.ndarray) -> Self:
        """With a `change` in the first observations. It shares the work on the covariance."""
        other = copy(self)
        other.observed = self.observed + np.pad(change, (0, len(self.observed) - len(change)))
        return other

    def forget(self) -> None:
        """Free the covariance's parts, which for all the lengths can take 200 MB."""
        self._parts.clear()

    def given(self, scales: Setting) -> "Conditional":
        if scales.length not in self._parts:
            root, parts = self.priors.basis.roots[scales.length], np.zeros((2, *self._noise.shape))
            _add_squares(parts[0], self._on_state[None] @ root)
            _add_squares(parts[1], self._on_own @ root)
            self._parts[scales.length] = parts.reshape(2, -1)
        covariance = scales.values[:2] ** 2 @ self._parts[scales.length]
        covariance += self._noise.ravel()
        covariance[:: len(self._noise) + 1] *= 1 + 1e-12  # lest round-off break Cholesky
        # The transpose is in LAPACK's order, and so is factored in place.
        square = covariance.reshape(self._noise.shape).T
        factor = cholesky(square, lower=True, overwrite_a=True, check_finite=False)
        return Conditional(self, scales, factor)

    def means(self, duals: Sequence[Dual]) -> Rewards:
        """One for each setting. Together they cost little more than one does."""
        settings, _, shifts, weights = zip(*duals, strict=True)
        return self._rewards(np.array(shifts).T, *self.explain(settings, np.array(weights).T))

    def draw(
        self, settings: Sequence[Setting], counts: np.ndarray, rng: np.random.Generator
    ) -> Rewards:
        """So many draws at each setting in turn, by moving draws of the prior to fit the data."""
        own = [settings[index] for index in np.repeat(range(len(settings)), counts)]
        (n_actions, rows, size), noise = self.on_actions.shape, rng.standard_normal
        residual = self._colour(own, noise((size, len(own))), noise((n_actions, size, len(own))))
        error = self.error_roots @ noise((n_actions, size, len(own)))
        misfit = self.observed[:, None] - noise((rows, len(own)))
        misfit -= (self.on_actions @ residual + self.on_errors @ error).sum(axis=0)
        shift, ends = noise((self.on_coefficients.shape[1], len(own))), np.cumsum(counts)
        for index in np.flatnonzero(counts).tolist():
            part, at = self.given(settings[index]), slice(ends[index] - counts[index], ends[index])
            upper = np.linalg.cholesky(part.precision).T
            shift[:, at] = part.shift[:, None] + np.linalg.solve(upper, shift[:, at])
            misfit[:, at] = part.weights(misfit[:, at] - self.on_coefficients @ shift[:, at])
        more_residual, more_error = self.explain(own, misfit)
        return self._rewards(shift, residual + more_residual, error + more_error)

    def explain(
        self, settings: Sequence[Setting], weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean residual and error (A, m, J) from dual `weights` (rows, J) at J settings."""
        state, action = self._on_state.T @ weights, self._on_own.mT @ weights
        for root, at, values in self._by_length(settings):
            state[:, at] = values[0] * (root.T @ state[:, at])
            action[..., at] = values[1] * (root.T @ action[..., at])
        error = self.error_roots @ (self.error_roots.mT @ (self.on_errors.mT @ weights))
        return self._colour(settings, state, action), error

    def _colour(
        self, settings: Sequence[Setting], state: np.ndarray, action: np.ndarray
    ) -> np.ndarray:
        residual = np.empty(action.shape)
        for root, at, values in self._by_length(settings):
            own = self.priors.action_factors @ (root @ action[..., at])
            residual[..., at] = values[0] * (root @ state[:, at]) + values[1] * own
        return residual

    def _by_length(
        self, settings: Sequence[Setting]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each length's root, the positions of the settings that have it, and their scales."""
        values = np.array([each.values for each in settings])
        lengths = np.array([each.length for each in settings])
        for length in np.unique(lengths):
            at = np.flatnonzero(lengths == length)
            yield self.priors.basis.roots[length], at, values[at].T

    def _rewards(self, shift: np.ndarray, residual: np.ndarray, error: np.ndarray) -> Rewards:
        coefficients = self.priors.coefficients.mean[:, None] + shift
        reward = np.vstack([coefficients - (self.overlap @ residual).sum(axis=0), *residual])
        return Rewards(coefficients.T, reward.T, np.vstack([0 * coefficients, *error]).T)


class Conditional:
    """The posterior at one setting of the scales."""

    def __init__(self, model: Gaussian, scales: Setting, factor: np.ndarray):
        self.model, self.scales, self.factor = model, scales, factor
        stacked = np.column_stack([model.on_coefficients, model.observed])
        whitened = solve_triangular(factor, stacked, lower=True, check_finite=False)
        loading, observed = whitened[:, :-1], whitened[:, -1]
        self.information = loading.T @ loading
        priors = model.priors.at(scales.values)
        self.precision = self.information + priors.coefficient_precision
        self.shift = np.linalg.solve(self.precision, loading.T @ observed)
        self._misfit = observed - loading @ self.shift
        log_det = 2 * np.log(np.diag(factor)).sum() + np.linalg.slogdet(self.precision)[1]
        self.log_evidence = priors.log_volume - (observed @ self._misfit + log_det) / 2

    def dual(self) -> Dual:
        weights = solve_triangular(self.factor.T, self._misfit, check_finite=False)
        return Dual(self.scales, self.log_evidence, self.shift, weights)

    def mean(self) -> Rewards:
        return self.model.means([self.dual()])

    def weights(self, misfit: np.ndarray) -> np.ndarray:
        return cho_solve((self.factor, True), misfit, check_finite=False)

    def follow(self, changes: np.ndarray) -> np.ndarray:
        """How the residual and the error (p, m) move at fixed coefficients, as the data do."""
        changes = np.pad(changes, [(0, len(self.factor) - len(changes)), (0, 0)])
        settings = [self.scales] * changes.shape[1]
        residual, error = self.model.explain(settings, self.weights(changes))
        return np.vstack([-(self.model.overlap @ residual).sum(axis=0), *(residual + error)])


def _by_action(matrix: np.ndarray, n_actions: int) -> np.ndarray:
    return np.stack(np.split(matrix, n_actions, axis=1))


def _add_squares(total: np.ndarray, blocks: np.ndarray) -> None:
    """Add each block times its transpose to the upper triangle, which is all that is factored."""
    for block in blocks if total.size else ():
        blas.dsyrk(1.0, block.T, 1.0, total.T, trans=True, lower=True, overwrite_c=True)
