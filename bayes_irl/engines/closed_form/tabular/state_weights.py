"""Each state's own part of the linear model: its shift and its noise, integrated out.

What is left is a weight matrix on the state's offsets. It is `Σ contrast·(e - centre)(e - centre)ᵀ`
for differences between actions, plus `weight·direction·directionᵀ` for each of one or two levels.
Nothing divides by a count or a probability.
"""

from typing import NamedTuple

import numpy as np

from bayes_irl.linalg.blocks import Blocks
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average, total
from bayes_irl.model.priors import LEAST_VARIANCE


class Level(NamedTuple):
    direction: np.ndarray  # (S, A)
    weight: np.ndarray  # (S,)
    # (S, A): the dual loses the direction, times this weighted sum of the score.
    reading: np.ndarray | None = None


class StateWeights(NamedTuple):
    """The first level's direction is the centre."""

    contrast: np.ndarray
    levels: tuple[Level, ...]
    damping: np.ndarray | None  # the share of the score that the dual takes, if there is a log
    log_determinant: float

    def matrix(self) -> Blocks:
        factors = [(each.direction * each.weight[:, None], each.direction) for each in self.levels]
        # The contrast is a multiple of the centre.
        factors[0] = factors[0][0] - self.contrast, factors[0][1]
        return Blocks(self.contrast, tuple(factors))

    def pull(self) -> Blocks:
        """From a score to the dual that it alone brings about."""
        if self.damping is None:
            return Blocks(np.zeros(self.contrast.shape))
        factors = ((-x.direction, x.reading) for x in self.levels if x.reading is not None)
        return Blocks(self.damping, tuple(factors))

    def noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws (S, A, count) whose covariance is the weight matrix."""
        noise = np.sqrt(self.contrast)[..., None] * rng.standard_normal(
            (*self.contrast.shape, count)
        )
        noise -= self.levels[0].direction[..., None] * total(noise)[:, None]
        for direction, weight, _ in self.levels:
            sizes = np.sqrt(weight)[:, None] * rng.standard_normal((len(weight), count))
            noise += direction[..., None] * sizes[:, None]
        return noise

    def explained(self, own: np.ndarray, shared: float) -> np.ndarray:
        """The diagonal of D W D, where D has the variances `own` (S, A) and `shared`."""
        centre = self.levels[0].direction
        found = own**2 * self.contrast * (1 - 2 * centre)
        found += (centre * own) ** 2 * total(self.contrast)[:, None]
        for direction, weight, _ in self.levels:
            found += weight[:, None] * (direction * own + shared * total(direction)[:, None]) ** 2
        return found


def of_known_policy(
    available: np.ndarray, variance: np.ndarray, shared: np.ndarray
) -> StateWeights:
    """The noise has a `variance` (S, A) for each pair, and one (S,) `shared` by a state."""
    live = available.any(axis=1)
    contrast = available / np.maximum(variance, LEAST_VARIANCE)
    mass = total(contrast) + ~live
    level_variance = 1 / mass + shared
    volume = np.log(variance[available]).sum() + np.log(mass * level_variance)[live].sum()
    level = Level(contrast / mass[:, None], live / level_variance)
    return StateWeights(contrast, (level,), None, volume)


def of_choices(
    policy: np.ndarray, visits: np.ndarray, variance: np.ndarray, shared: np.ndarray
) -> StateWeights:
    """Without lapses the information is a multiple of the policy, and one level is enough."""
    live, information = policy.any(axis=1), visits[:, None] * policy
    damping = 1 / (1 + information * variance)
    mass = average(policy, damping) + ~live
    centre = policy * damping / mass[:, None]
    level_variance = np.maximum(average(centre, policy * variance) + shared, LEAST_VARIANCE)
    weight = live / level_variance
    reading = policy * damping * variance * (weight * (1 - visits * shared))[:, None]
    volume = np.log(mass * level_variance)[live].sum() - np.log(damping).sum()
    return StateWeights(information * damping, (Level(centre, weight, reading),), damping, volume)


def of_lapsing_choices(
    policy: np.ndarray, information: np.ndarray, variance: np.ndarray, shared: np.ndarray
) -> StateWeights:
    """A second level then stands for the policy's sum of 1."""
    live, damping = policy.any(axis=1), 1 / (1 + information * variance)
    contrast, damped = information * damping, policy * damping
    mass, shared = total(contrast)[:, None], shared[:, None]
    centre = np.where(mass > TINY, contrast / (mass + TINY), policy)
    stiffness, share = 1 + shared * mass, total(damped)[:, None]
    gain = shared / stiffness
    level_variance = total(policy * damped * variance)[:, None] + gain * share**2
    level_variance = np.maximum(level_variance, LEAST_VARIANCE / stiffness)
    weight = live[:, None] / level_variance
    levels = (
        Level(centre, (mass / stiffness)[:, 0], gain * mass * damping),
        Level(
            damped - gain * share * contrast,
            weight[:, 0],
            weight * (gain * share * damping + damped * variance),
        ),
    )
    volume = np.log(stiffness * level_variance)[live].sum() - np.log(damping).sum()
    return StateWeights(contrast, levels, damping, volume)
