"""Priors, from the user's NumPyro distributions to plain arrays at temperature 1.

The closed form reads only the arrays, so it never has to import JAX.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import scipy.linalg
from scipy import sparse

from bayes_irl.data.argument_types import Distribution as AnyDistribution
from bayes_irl.errors import InputError
from bayes_irl.spaces.space import Space

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

# A feature's typical difference may be worth about this many temperatures.
COEFFICIENT_WIDTH = 10.0
# In temperatures: where a learnt scale's density is tabulated.
SCALE_GRID = np.geomspace(1e-6, 1e4, 8_001)
# The log density of a scale that its prior rules out. Minus infinity could not be interpolated.
IMPOSSIBLE = -1e30
# In squared temperatures: stands in for a variance of 0, where a formula needs a finite number.
LEAST_VARIANCE = 1e-10
# A smooth residual has few degrees of freedom to learn its scale from, so its prior must allow both
# "next to nothing" and "the whole reward": a median in temperatures, and the sd of its logarithm.
SMOOTH_SCALE = 0.3, 1.5


class GaussianPrior(ABC):
    """A Gaussian whose precision is `root.T @ root`, with `root` lower triangular.

    A kind whose `root` would be dense makes it only if it is read.
    """

    description: str

    if TYPE_CHECKING:  # At run time a property would shadow a subclass's field.

        @property
        def mean(self) -> np.ndarray: ...

        @property
        def root(self) -> sparse.csr_array: ...

    @staticmethod
    def independent(mean: np.ndarray, sd: np.ndarray, temperature: float) -> RootPrior:
        """From means and standard deviations at temperature 1."""
        words = (
            f"Normal({span(temperature * mean)}, {span(temperature * sd)})" if len(sd) else "none"
        )
        return RootPrior(mean, _diagonal(1 / sd), words)

    @staticmethod
    def joined(priors: Sequence[GaussianPrior]) -> GaussianPrior:
        if len(priors) == 1:
            return priors[0]
        root = sparse.csr_array(sparse.block_diag([each.root for each in priors]))
        mean = np.concatenate([each.mean for each in priors])
        return RootPrior(mean, root, priors[0].description)

    def cost(self, value: np.ndarray) -> float:
        """Minus the log density, up to a constant."""
        return 0.5 * float(np.sum(self.whiten(value - self.mean) ** 2))

    def covariance_root(self) -> np.ndarray:
        return np.linalg.inv(self.root.toarray())

    @abstractmethod
    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        """From deviations (K, ...) about the mean to standard normals."""

    @abstractmethod
    def colour(self, normal: np.ndarray) -> np.ndarray:
        """The inverse of `whiten`."""

    @abstractmethod
    def stretched(self, factors: np.ndarray | float) -> Self:
        """With each value's deviation from the mean multiplied by its factor."""


@dataclass(frozen=True)
class RootPrior(GaussianPrior):
    """One that is held as its `root`."""

    mean: np.ndarray
    root: sparse.csr_array
    description: str

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        return self.root @ deviations

    def colour(self, normal: np.ndarray) -> np.ndarray:
        return scipy.linalg.solve_triangular(self.root.toarray(), normal, lower=True)

    def stretched(self, factors: np.ndarray | float) -> Self:
        return replace(self, root=self.root @ _diagonal(np.ones(len(self.mean)) / factors))


@dataclass(frozen=True)
class Scale:
    """A term's standard deviation: `fixed`, or learnt with a `log_density` on `SCALE_GRID`."""

    name: str
    fixed: float | None
    log_density: np.ndarray | None
    description: str
    # Makes the NumPyro distribution, in the reward's units. Without it, the table stands in.
    distribution: Callable[[], Distribution] | None = None

    @classmethod
    def half_normal(cls, name: str, width: float, temperature: float) -> Self:
        words = f"HalfNormal({temperature * width:g})"
        exact = partial(numpyro_distribution, "HalfNormal", temperature * width)
        return cls(name, None, -0.5 * (SCALE_GRID / width) ** 2, words, exact)

    @classmethod
    def log_normal(cls, name: str, median: float, spread: float, temperature: float) -> Self:
        logs = np.log(SCALE_GRID)
        log_density = -(((logs - np.log(median)) / spread) ** 2) / 2 - logs
        words = f"LogNormal(log {median * temperature:g}, {spread:g})"
        exact = partial(numpyro_distribution, "LogNormal", np.log(median * temperature), spread)
        return cls(name, None, log_density, words, exact)

    @classmethod
    def at(cls, name: str, value: float, temperature: float) -> Self:
        """Fixed at a `value` in the reward's units."""
        return cls(name, value / temperature, None, f"fixed at {value:g}")

    @property
    def is_learnt(self) -> bool:
        return self.fixed is None

    def log_prob(self, scale: np.ndarray) -> np.ndarray:
        """The log density, up to `log_normaliser`."""
        assert self.log_density is not None
        return np.interp(scale, SCALE_GRID, self.log_density)

    def log_normaliser(self) -> float:
        return float(np.log(np.trapezoid(np.exp(self.log_prob(SCALE_GRID)), SCALE_GRID)))

    def cumulative(self) -> np.ndarray:
        """The distribution function on `SCALE_GRID`."""
        assert self.log_density is not None
        mass = np.cumsum(np.exp(self.log_density - self.log_density.max()) * SCALE_GRID)
        return mass / mass[-1]

    def quantile(self, level: np.ndarray | float) -> np.ndarray:
        if self.log_density is None:
            return np.full(np.shape(level), self.fixed)
        return np.asarray(np.interp(level, self.cumulative(), SCALE_GRID))

    def stretched(self, factor: float) -> Self:
        if self.fixed is not None:
            return replace(self, fixed=factor * self.fixed)
        log_density = self.log_prob(SCALE_GRID / factor) - np.log(factor)
        return replace(self, log_density=log_density, distribution=None)


type GivenScale = float | Literal["learnt"] | AnyDistribution


def read_scale(name: str, given: GivenScale, space: Space, argument: str) -> Scale:
    """The scale that a user asked for in `argument`."""
    temperature = space.temperature
    if isinstance(given, str) and given == "learnt":
        if space.is_smooth:
            return Scale.log_normal(name, *SMOOTH_SCALE, temperature)
        return Scale.half_normal(name, 1.0, temperature)
    if isinstance(given, Real) and 0 <= float(given) < np.inf:
        return Scale.at(name, float(given), temperature)
    if isinstance(given, str | Real) or not is_one_number(given):
        raise InputError(
            f'`{argument}` must be "learnt", a number that is 0 or more, or a NumPyro '
            f"distribution over one positive number, but it is {given!r}."
        )
    return _tabulated(name, given, temperature, argument)


def is_one_number(given: object) -> bool:
    from numpyro.distributions import Distribution

    return isinstance(given, Distribution) and given.shape() == () and not given.is_discrete


def _tabulated(name: str, given: Distribution, temperature: float, argument: str) -> Scale:
    if tabulate(given, np.array([-1e-9])) > IMPOSSIBLE:
        raise InputError(f"`{argument}` allows negative scales. Use a prior such as HalfNormal.")
    log_density = tabulate(given, SCALE_GRID * temperature)
    if not (log_density > IMPOSSIBLE).any():
        raise InputError(
            f"`{argument}` must allow scales between 1e-6 and 1e4 times the temperature."
        )
    return Scale(name, None, log_density, describe(given), partial(unwrapped, given))


def tabulate(given: Distribution, values: np.ndarray) -> np.ndarray:
    """The log density, which is `IMPOSSIBLE` outside the support."""
    import jax

    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        inside = np.asarray(given.support.check(values))
        log_density = np.full(len(values), IMPOSSIBLE)
        if inside.any():
            log_density[inside] = given.log_prob(values[inside])
    return np.maximum(np.nan_to_num(log_density, nan=IMPOSSIBLE), IMPOSSIBLE)


def unwrapped(given: Distribution) -> Distribution:
    """The distribution under any `expand` and `to_event`."""
    from numpyro.distributions import ExpandedDistribution, Independent

    while isinstance(given, Independent | ExpandedDistribution):
        given = given.base_dist
    return given


def is_gaussian(given: Distribution) -> bool:
    from numpyro.distributions import LowRankMultivariateNormal, MultivariateNormal, Normal

    return isinstance(unwrapped(given), Normal | MultivariateNormal | LowRankMultivariateNormal)


def check_covers(given: Distribution, size: int, argument: str) -> None:
    """Refuse a distribution that is over neither `size` values nor any one of them."""
    from numpyro.distributions import Distribution

    if not isinstance(given, Distribution):
        raise InputError(f"`{argument}` must be a NumPyro distribution, such as `Normal(0, 1)`.")
    shape = tuple(given.shape())
    if shape != (size,) and (unwrapped(given).event_shape or shape not in [(), (1,)]):
        raise InputError(f"`{argument}` has shape {shape}, but it must describe {size} values.")


def read_gaussian(
    given: Distribution, size: int, temperature: float, argument: str
) -> GaussianPrior:
    """A NumPyro `Normal` or `MultivariateNormal` over `size` values."""
    import jax

    base = unwrapped(given)
    if not is_gaussian(given):
        raise InputError(
            f"`{argument}` must be a NumPyro Normal or MultivariateNormal, but it is a "
            f"{type(base).__name__}. For other priors, extend `numpyro_model`."
        )
    check_covers(given, size, argument)
    is_joint = bool(base.event_shape)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        mean = np.broadcast_to(np.asarray(base.loc, float), (size,)) / temperature
        factor = np.asarray(base.scale_tril if is_joint else base.scale, float) / temperature
    widths = np.diag(factor) if is_joint else np.broadcast_to(factor, (size,))
    if not (np.isfinite(mean).all() and np.isfinite(factor).all() and (widths > 0).all()):
        raise InputError(
            f"`{argument}` needs a finite mean and a finite, positive definite spread."
        )
    if not is_joint:
        return GaussianPrior.independent(mean, widths, temperature)
    root = scipy.linalg.solve_triangular(factor, np.eye(size), lower=True)
    return RootPrior(mean, sparse.csr_array(root), "MultivariateNormal")


def describe(given: Distribution) -> str:
    base = unwrapped(given)
    values = (np.ravel(getattr(base, key, [])) for key in base.arg_constraints)
    name = type(base).__name__
    inner = [describe(base.base_dist)] if name.endswith("TruncatedDistribution") else []
    return f"{name}({', '.join(inner + [span(each) for each in values if each.size])})"


def span(values: np.ndarray) -> str:
    low, high = f"{values.min():.3g}", f"{values.max():.3g}"
    return low if low == high else f"{low} to {high}"


def numpyro_distribution(family: str, *parameters: float) -> Distribution:
    from numpyro import distributions

    return getattr(distributions, family)(*parameters)


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    size = len(values)
    return sparse.csr_array((values, np.arange(size), np.arange(size + 1)), shape=(size, size))
