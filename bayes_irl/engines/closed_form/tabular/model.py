"""Everything that an engine needs, as arrays at temperature 1."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayes_irl.data.features import Features
from bayes_irl.errors import InputError
from bayes_irl.model import priors
from bayes_irl.model.categories import Categories
from bayes_irl.model.priors import Residual, TabularPriors
from bayes_irl.spaces.levels import Levels
from bayes_irl.spaces.tabular.estimation import DynamicsUncertainty
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace


@dataclass(frozen=True)
class TabularModel:
    """`features` is (S, A, K) and `counts` (S, A).

    `known_log_policy` (S, A) is set where the policy is given exactly, and `counts` is then 0.

    With `centring`, the engines work on the `centred` features, and their rewards and potentials
    lack the features' constants until `restored` adds them.
    """

    process: Process
    features: np.ndarray
    counts: np.ndarray
    priors: TabularPriors
    uncertainty: DynamicsUncertainty | None = None
    known_log_policy: np.ndarray | None = None
    centring: bool = False
    variable: np.ndarray | None = None  # as in `Features`

    def at(self, spreads: np.ndarray | None) -> Self:
        """The model at other spreads of its categories, if it has any."""
        if spreads is None:
            return self
        other = replace(self, priors=self.priors.at(spreads))
        # No cached property depends on the coefficients' prior, and some are costly.
        vars(other).update(vars(self) | {"priors": other.priors})
        return other

    @property
    def n_features(self) -> int:
        return self.features.shape[2]

    @property
    def features_only(self) -> bool:
        """Whether the coefficients alone decide the policy."""
        return not self.priors.has_residual and self.uncertainty is None

    @cached_property
    def visits(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @cached_property
    def spreads(self) -> np.ndarray:
        return priors.feature_spreads(self.features, self.process.available, self.process.levels)

    @cached_property
    def levels(self) -> Levels:
        return self.process.levels if self.centring else Levels.none(self.process.available)

    @property
    def centred(self) -> np.ndarray:
        """The features without the constants that cannot affect choices."""
        return self._split[0]

    @property
    def constants(self) -> np.ndarray:
        """(S, K) what `centred` leaves out."""
        return self._split[1]

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        return self.levels.split(self.features)

    @cached_property
    def potential_root(self) -> sparse.csr_array:
        """The root of the potential's prior precision, acting on coordinates."""
        return sparse.csr_array(self.priors.potential.root @ self._live_basis)

    @cached_property
    def potential_precision(self) -> sparse.csr_array:
        return sparse.csr_array(self.potential_root.T @ self.potential_root)

    @cached_property
    def _live_basis(self) -> sparse.csr_array:
        return self.process.basis @ sparse.diags_array(self.process.live.astype(float))

    def explained(self, coefficients: np.ndarray) -> np.ndarray:
        """The centred features' part of the reward, from (K, ...) to (S, A, ...)."""
        pairs = self.process.available
        flat = self.centred.reshape(pairs.size, self.n_features) @ coefficients
        return flat.reshape(*pairs.shape, *coefficients.shape[1:])

    def restored(self, name: str, values: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """An engine's "reward" or "potential", as that of the user's own features."""
        lift = self.levels.reward if name == "reward" else self.levels.potential
        return values + lift(self.constants @ coefficients)

    def potential_misfit(self, coordinates: np.ndarray) -> np.ndarray:
        """How far a potential lies from its prior mean, in prior standard deviations."""
        return self.priors.potential.root @ (
            self.process.basis @ coordinates - self.priors.potential.mean
        )

    def dynamics_variance(self, coordinates: np.ndarray) -> np.ndarray:
        """The variance (S, A) of the error in reward that estimated dynamics amount to.

        `coordinates` is (S, draws), and the result is the mean over those draws.
        """
        if self.uncertainty is None:
            return np.zeros(self.counts.shape)
        process = self.process
        variance = self.uncertainty.variance(process.transitions, process.basis @ coordinates)
        return process.discount**2 * variance

    def dynamics_third_moment(self, coordinates: np.ndarray) -> np.ndarray:
        """That error's third central moment (S, A), at one potential's `coordinates` (S,)."""
        assert self.uncertainty is not None
        values = self.process.discount * (self.process.basis @ coordinates)
        return self.uncertainty.third_moment(self.process.transitions, values)

    def dynamics_push(self, coordinates: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The log evidence's gradient in the coordinates, from its `slopes` in those variances."""
        assert self.uncertainty is not None
        process = self.process
        values = (process.basis @ coordinates) * process.live
        gradient = self.uncertainty.variance_gradient(process.transitions, values, slopes)
        return process.discount**2 * (process.basis.T @ (gradient * process.live))


class Draws(NamedTuple):
    """A batch of posterior draws at temperature 1, with the draws on the last axis."""

    coefficients: np.ndarray  # (K, draws)
    scales: np.ndarray  # (2, draws): state, action
    reward: np.ndarray  # (S, A, draws)
    log_policy: np.ndarray  # (S, A, draws), 0 at unavailable pairs
    potential: np.ndarray  # (S, draws)


def checked_residual(residual: Residual | None, n_features: int) -> Residual:
    if residual is None:
        if n_features == 0:
            raise InputError(
                "With `residual=None` the features explain the whole reward, but there are none. "
                "Give `features`, or keep the default residual."
            )
        residual = Residual(0.0, 0.0)
    if not isinstance(residual, Residual):
        raise InputError(f"`residual` must be a Residual or None, but it is {residual!r}.")
    return residual


def resolve_priors(
    problem: TabularSpace,
    features: Features,
    residual: Residual | None,
    coefficient_prior: Any,
    potential_prior: Any,
) -> TabularPriors:
    """The user's priors, with the defaults filled in."""
    temperature, available = problem.temperature, problem.available
    residual = checked_residual(residual, len(features.names))
    weights = np.ones(available.shape)
    if residual.weights is not None:
        weights = np.where(available, problem.pair_array(residual.weights, "weights"), 1.0)  # type: ignore[arg-type]
        if (weights <= 0).any():
            pair = np.argmin(weights)
            raise InputError(
                f"The residual's `weights` must be positive, but {problem.describe_pair(pair)} has "
                f"{weights.flat[pair]:g}. Use a small weight for a pair that is nearly free."
            )
    categories = None
    if coefficient_prior is None:
        if features.variable is not None:
            categories = Categories.of(features.variable, features.values)
        levels = Levels.of(problem.transitions, problem.discount, available)
        spreads = priors.feature_spreads(features.values, available, levels)
        coefficients = priors.default_coefficient_prior(spreads, temperature, categories)
    else:
        coefficients = priors.gaussian_prior(
            coefficient_prior, len(features.names), temperature, "coefficient_prior"
        )
    if potential_prior is None:
        potential = priors.default_potential_prior(problem.n_states, problem.discount, temperature)
    else:
        potential = priors.gaussian_prior(
            potential_prior, problem.n_states, temperature, "potential_prior"
        )
    scales = (
        priors.scale_prior(residual.state, temperature, "Residual(state=...)"),
        priors.scale_prior(residual.action, temperature, "Residual(action=...)"),
    )
    return TabularPriors(coefficients, potential, scales, weights, categories)
