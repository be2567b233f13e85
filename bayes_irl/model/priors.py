"""Priors, from the user's NumPyro distributions to plain arrays at temperature 1."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import scipy.linalg
from scipy import sparse

from bayes_irl.data.argument_types import Distribution, Values
from bayes_irl.data.checking import type_checked
from bayes_irl.errors import InputError
from bayes_irl.model.categories import Categories
from bayes_irl.spaces.levels import ENDING, Levels

# A feature's typical difference may be worth about this many temperatures.
COEFFICIENT_WIDTH = 10.0
SCALE_GRID = np.geomspace(1e-6, 1e4, 8_001)


@type_checked
@dataclass(frozen=True)
class Residual:
    """The part of the reward that the features leave unexplained.

    `state` is the standard deviation of a term that a state's actions share, and `action` that of
    a term for each pair, both in the reward's units. Each is a number (fixed), a NumPyro
    distribution (learnt), or "learnt", which is `HalfNormal(temperature)`. `weights` (S, A)
    divide the variance of the per-pair term.

    >>> Residual(state=0.0, action=1.0)
    Residual(state=0.0, action=1.0, weights=None)
    """

    state: float | Literal["learnt"] | Distribution = "learnt"
    action: float | Literal["learnt"] | Distribution = "learnt"
    weights: Values | Callable | None = None


@dataclass(frozen=True)
class GaussianPrior:
    """A Gaussian whose precision is `root.T @ root`."""

    mean: np.ndarray
    root: sparse.csr_array
    description: str

    def cost(self, value: np.ndarray) -> float:
        """Minus the log density, up to a constant."""
        return 0.5 * float(np.sum((self.root @ (value - self.mean)) ** 2))

    def covariance_root(self) -> np.ndarray:
        return np.linalg.inv(self.root.toarray())


@dataclass(frozen=True)
class ScalePrior:
    """A residual scale: `fixed`, or learnt with `log_density` tabulated on `SCALE_GRID`."""

    fixed: float | None
    log_density: np.ndarray | None
    description: str
    distribution: Any = None  # the user's own, in the reward's units

    def log_prob(self, scale: np.ndarray) -> np.ndarray:
        assert self.log_density is not None
        return np.interp(scale, SCALE_GRID, self.log_density)

    def quantile(self, level: np.ndarray) -> np.ndarray:
        if self.log_density is None:
            return np.full(np.shape(level), self.fixed)
        mass = np.cumsum(np.exp(self.log_density - self.log_density.max()) * SCALE_GRID)
        return np.interp(level, mass / mass[-1], SCALE_GRID)


@dataclass(frozen=True)
class TabularPriors:
    coefficients: GaussianPrior
    potential: GaussianPrior
    scales: tuple[ScalePrior, ScalePrior]  # state, action
    weights: np.ndarray
    categories: Categories | None = None  # whose spreads `coefficients` is conditional on

    def at(self, spreads: np.ndarray) -> Self:
        """The priors at other spreads of the categories."""
        assert self.categories is not None
        root = self.coefficients.root @ _diagonal(1 / self.categories.stretch(spreads))
        return replace(
            self,
            coefficients=replace(self.coefficients, root=root),
            categories=replace(self.categories, spreads=spreads),
        )

    @property
    def has_residual(self) -> bool:
        return any(scale.fixed != 0 for scale in self.scales)

    @property
    def learnt(self) -> np.ndarray:
        return np.array([scale.fixed is None for scale in self.scales])

    @property
    def learnt_axes(self) -> list[int]:
        return np.flatnonzero(self.learnt).tolist()


def feature_spreads(
    features: np.ndarray, available: np.ndarray, levels: Levels | None = None
) -> np.ndarray:
    """The typical difference that each feature (S, A, K) makes, in its own units.

    It is a quantile of the differences that are not zero, so that neither a rare indicator nor an
    outlier distorts it. They are taken within states, from the median, and from 0 where `levels`
    says that a constant matters. The smallest counts, since a narrow prior does the more harm.
    """
    levels = levels or Levels.none(available)
    spreads, medians = np.ones(features.shape[2]), levels.medians(features)
    state, choices = available.nonzero()[0], available.sum(axis=1)
    middles = np.array([np.maximum(choices - 1, 0) // 2, choices // 2])[:, state]
    for index in range(len(spreads)):
        feature = np.where(available, features[:, :, index], np.inf)
        values = feature[available]
        centred = values - medians[state, index]
        # From the state's middle actions, and not its mean, which depends on how many there are.
        within = (values - np.sort(feature, axis=1)[state, middles]) / 2
        differences = values[levels.groups[state] == ENDING], centred, within
        size = np.abs(values).max(initial=0)
        round_off = 1e-9 * np.abs(centred).max(initial=0) + 1e-13 * size
        real = [np.abs(each)[np.abs(each) > round_off] for each in differences]
        # Half of the differences from a median can be slivers, as when half the values are 0.
        shares = 0.5, 0.75, 0.5
        typical = [np.quantile(x, share) for x, share in zip(real, shares, strict=True) if x.size]
        spreads[index] = min(typical, default=size or 1.0)
    return spreads


def default_coefficient_prior(
    spreads: np.ndarray, temperature: float, categories: Categories | None = None
) -> GaussianPrior:
    root, widths = _diagonal(spreads / COEFFICIENT_WIDTH), temperature * COEFFICIENT_WIDTH / spreads
    if categories is None:
        return GaussianPrior(np.zeros(len(spreads)), root, _describe(np.zeros(1), widths))
    words = (
        f"categories alike, with a spread ~ HalfNormal({_span(temperature * categories.widths)})"
    )
    if (others := categories.variable < 0).any():
        words += f"; others {_describe(np.zeros(1), widths[others])}"
    return GaussianPrior(np.zeros(len(spreads)), categories.root(root), words)


def default_potential_prior(n_states: int, discount: float, temperature: float) -> GaussianPrior:
    """Too wide to matter: values grow with the horizon, and all states pull on their level."""
    horizon = 1e6 if discount == 1 else 1 / (1 - discount)
    width = 1e8 * horizon * np.sqrt(n_states)
    return GaussianPrior(
        np.zeros(n_states),
        _diagonal(np.full(n_states, 1 / width)),
        f"Normal(0, {width * temperature:.0e}), too wide to matter",
    )


def gaussian_prior(given: Any, size: int, temperature: float, name: str) -> GaussianPrior:
    """Read a NumPyro `Normal` or `MultivariateNormal` over `size` values."""
    import jax
    from numpyro import distributions

    wrappers = (distributions.Independent, distributions.ExpandedDistribution)
    base = given
    while isinstance(base, wrappers):
        base = base.base_dist
    joint = (distributions.MultivariateNormal, distributions.LowRankMultivariateNormal)
    if not isinstance(base, (distributions.Normal, *joint)):
        raise InputError(
            f"`{name}` must be a NumPyro Normal or MultivariateNormal, but it is a "
            f"{type(base).__name__}. For other priors, extend `numpyro_model`."
        )
    shape = tuple(given.shape())
    if shape != (size,) and (isinstance(base, joint) or shape not in [(), (1,)]):
        raise InputError(f"`{name}` has shape {shape}, but it must describe {size} values.")
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        mean = np.broadcast_to(np.asarray(base.loc, float), (size,))
        factor = np.asarray(base.scale_tril if isinstance(base, joint) else base.scale, float)
    widths = np.diag(factor) if isinstance(base, joint) else np.broadcast_to(factor, (size,))
    if not (np.isfinite(mean).all() and np.isfinite(factor).all() and (widths > 0).all()):
        raise InputError(f"`{name}` needs a finite mean and a finite, positive definite spread.")
    if isinstance(base, joint):
        root = scipy.linalg.solve_triangular(factor, np.eye(size), lower=True)
        description = "MultivariateNormal"
        return GaussianPrior(mean / temperature, sparse.csr_array(root * temperature), description)
    return GaussianPrior(
        mean / temperature, _diagonal(temperature / widths), _describe(mean, widths)
    )


def scale_prior(given: Any, temperature: float, name: str) -> ScalePrior:
    if isinstance(given, str) and given == "learnt":
        return ScalePrior(None, -0.5 * SCALE_GRID**2, f"HalfNormal({temperature:g})")
    if isinstance(given, Real) and 0 <= float(given) < np.inf:
        return ScalePrior(float(given) / temperature, None, f"fixed at {float(given):g}")
    if not hasattr(given, "log_prob") or given.shape() != () or given.is_discrete:
        raise InputError(
            f'`{name}` must be "learnt", a number that is 0 or more, or a NumPyro distribution '
            f"over one positive number, but it is {given!r}."
        )
    import jax

    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        if given.support.check(-1e-9):
            raise InputError(f"`{name}` allows negative scales. Use a prior such as HalfNormal.")
        inside = np.asarray(given.support.check(SCALE_GRID * temperature))
        log_density = np.full(len(SCALE_GRID), -1e30)
        log_density[inside] = given.log_prob(SCALE_GRID[inside] * temperature)
    if not inside.any():
        raise InputError(f"`{name}` must allow scales between 1e-6 and 1e4 times the temperature.")
    parameters = ", ".join(
        f"{float(getattr(given, key)):g}" for key in given.arg_constraints if hasattr(given, key)
    )
    log_density = np.maximum(np.nan_to_num(log_density, nan=-1e30), -1e30)
    return ScalePrior(None, log_density, f"{type(given).__name__}({parameters})", given)


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    size = len(values)
    return sparse.csr_array((values, np.arange(size), np.arange(size + 1)), shape=(size, size))


def _describe(mean: np.ndarray, widths: np.ndarray) -> str:
    return f"Normal({_span(mean)}, {_span(widths)})" if len(widths) and len(mean) else "none"


def _span(values: np.ndarray) -> str:
    low, high = f"{values.min():.3g}", f"{values.max():.3g}"
    return low if low == high else f"{low} to {high}"
