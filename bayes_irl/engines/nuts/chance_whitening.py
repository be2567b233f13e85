"""The whitening for a learnt lapse or discount, around any whitening at their medians.

Each is a map of its normal score under the closed form. The inner variables drift with it, to
wherever the model's own energy has the slope that it has at the centre.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import distributions as dist
from scipy.optimize import minimize
from scipy.special import logit

from bayes_irl.engines.nuts.kernel import VAST, state_at
from bayes_irl.engines.nuts.sampler import Whitening, target_of
from bayes_irl.engines.nuts.whitening_maps import LEAST_WIDTH, Sites
from bayes_irl.linalg.tables import at_scores
from bayes_irl.model.numpyro_model import Inputs

# The normal scores at which the drift is found, on each side of 0.
KNOTS = np.array([0.75, 1.5, 2.25, 3.0])
# Of a prior's range: how far inside it a table's ends are taken to lie.
INSIDE = 1e-12
# The search's steps and its last slope, and a precision that keeps it from running down a tail.
MOST_STEPS, FLAT, RIDGE = 40, 0.03, 0.01


class ChanceMap(NamedTuple):
    """From a normal score to a value between two bounds. Each tail has a slope of its own."""

    low: float
    width: float
    centre: float  # this and the slopes are of the log odds between the bounds
    left: float
    right: float

    @classmethod
    def matching(cls, prior: dist.Distribution, table: np.ndarray) -> Self:
        low = max(float(getattr(prior.support, "lower_bound", 0)), 0.0)
        width = min(float(getattr(prior.support, "upper_bound", 1)), 1.0) - low
        free = logit(
            np.clip((at_scores(table, np.arange(-2, 3)) - low) / width, INSIDE, 1 - INSIDE)
        )
        left, _, _, right = np.maximum(np.diff(free), LEAST_WIDTH)
        return cls(low, width, free[2], left, right)

    def __call__(self, score: jax.Array | np.ndarray) -> tuple[jax.Array, jax.Array]:
        """The value and the log Jacobian."""
        mean, skew = (self.right + self.left) / 2, (self.right - self.left) / 2
        bend = jnp.hypot(score, 1)
        free = self.centre + mean * score + skew * (bend - 1)
        volume = jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)
        value = self.low + self.width * jax.nn.sigmoid(free)
        return value, volume + jnp.log(mean + skew * score / bend)


class ChanceWhitening(NamedTuple):
    """A shift has no volume, so a poor drift costs speed and not accuracy.

    The `inner` whitening is given spaces at the sampled discount, which it may follow or ignore.
    """

    inner: Whitening
    maps: dict[str, ChanceMap]
    drifts: dict[str, np.ndarray]  # (knots, n) of the inner variables, joined, from left to right

    def shapes(self, inputs: Inputs) -> dict[str, tuple[int, ...]]:
        return self.inner.shapes(inputs) | dict.fromkeys(self.maps, ())

    def colour(self, standard: Sites, inputs: Inputs) -> tuple[Sites, jax.Array]:
        joined, split = ravel_pytree({n: x for n, x in standard.items() if n not in self.maps})
        chances, log_jacobian = {}, jnp.zeros(())
        for name, each in self.maps.items():
            chances[name], volume = each(standard[name])
            log_jacobian += volume
            # The drift is straight in the value between two knots, and goes on past the last.
            knots, drift = each(np.r_[-KNOTS[::-1], 0, KNOTS])[0], self.drifts[name]
            passed = (chances[name] - knots[:-1]) / jnp.diff(knots)
            passed = passed.at[1:].max(0).at[:-1].min(1)
            joined += drift[0] + passed @ jnp.diff(drift, axis=0)
        if "discount" in chances:
            inputs = inputs.at_discount(chances["discount"])
        sites, volume = self.inner.colour(split(joined), inputs)
        return sites | chances, log_jacobian + volume


def with_chances(inner: Whitening, inputs: Inputs, tables: Mapping[str, np.ndarray]) -> Whitening:
    """`tables` holds the closed form's posterior of each of the chances that `inputs` learns."""
    if not inputs.chances:
        return inner
    maps = {name: ChanceMap.matching(each, tables[name]) for name, each in inputs.chances.items()}
    size = target_of(inputs, inner).size
    still = ChanceWhitening(inner, maps, dict.fromkeys(maps, np.zeros((2 * len(KNOTS) + 1, size))))
    target, data = target_of(inputs, still), jax.device_put((inputs, cast(Whitening, still)))
    names = np.concatenate([np.full(math.prod(shape), name) for name, shape in target.shapes])
    is_inner = ~np.isin(names, list(maps))

    def at(joined: np.ndarray, **scores: float) -> tuple[float, np.ndarray]:
        position = np.zeros(target.size)
        position[is_inner] = joined
        for name, score in scores.items():
            position[names == name] = score
        state = state_at(target, data, position)
        return float(state.energy), np.asarray(state.gradient)[is_inner]

    # In many dimensions the centre is not the mode, and the drift must not slide towards that.
    tilt, drifts = at(np.zeros(size))[1], {}
    for name in maps:
        left, right = (_follow(at, tilt, name, side * KNOTS) for side in (-1, 1))
        drifts[name] = np.array(left[::-1] + right[1:])
    return still._replace(drifts=drifts)


def _follow(
    at: Callable[..., tuple[float, np.ndarray]], tilt: np.ndarray, name: str, scores: np.ndarray
) -> list[np.ndarray]:
    """The inner variables at a score of 0, and then at each of the `scores`."""

    def cost(joined: np.ndarray, start: np.ndarray, score: float) -> tuple[float, np.ndarray]:
        value, gradient = at(joined, **{name: score})
        if value == VAST or not np.isfinite(gradient).all():
            return np.inf, np.zeros(len(joined))
        away = joined - start
        return value - tilt @ joined + RIDGE * away @ away / 2, gradient - tilt + RIDGE * away

    path, options = [np.zeros(len(tilt))], {"maxiter": MOST_STEPS, "gtol": FLAT}
    for score in scores:
        start = 2 * path[-1] - path[-2:][0]
        found = minimize(cost, start, (start, score), "L-BFGS-B", jac=True, options=options)
        path.append(found.x)
    return path
