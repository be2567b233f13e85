"""The fit in the latent vector, as people need it. A reward is its parts.

Logits are wanted later at situations that no one has listed yet. So a vector of them holds its
values at the logged situations, and then a recipe: a change of the parts that is pushed, and
weights on exact solutions.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_irl.engines.closed_form.layered.approximate import Approximation, Tick
from bayes_irl.engines.closed_form.layered.gaussian import Precision
from bayes_irl.engines.closed_form.layered.latent import Latent
from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.engines.closed_form.people.pooled import Pooled
from bayes_irl.linalg.softmax import average
from bayes_irl.spaces.layers import Solved

# The exact solutions that one fit of the people may ask for.
SLOTS = 2_000


class Recipes(NamedTuple):
    """The parts at the `centre`, and at each of the `anchors` (parts, any) that were solved."""

    centre: np.ndarray
    anchors: np.ndarray

    def at(self, latent: Latent, vectors: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The logits (n, A, C) of `vectors`, at any situations."""
        changes, weights = np.split(vectors[-len(self.centre) - SLOTS :], [len(self.centre)])
        central = latent.solve(self.centre, keys)
        logits = pushed(latent, central, changes)
        for slot in np.flatnonzero(weights.any(axis=1)):
            solved = latent.solve(self.anchors[:, slot], keys, central, self.centre)
            logits += solved.log_policy[..., None] * weights[slot]
        return logits


def pushed(latent: Latent, solved: Solved, changes: np.ndarray) -> np.ndarray:
    """The action values' slopes (n, A, m) in `changes` (parts, m)."""
    batches = latent.layers.batches(changes.shape[1])
    none = np.zeros((*solved.log_policy.shape, 0))
    return np.dstack([none, *(solved.push(latent.reward(changes[:, each])) for each in batches)])


@dataclass(eq=False)
class LayeredPooled(Pooled):
    """The offsets act on the logged choices alone, so the fit's reward is the mean person's."""

    fit: Approximation
    panel: Panel
    tick: Tick
    learns_lapse: bool = False
    _anchors: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        fit, problem = self.fit, self.fit.problem
        latent = self.latent = problem.latent
        size, self._solved = latent.n_columns, fit.point.solved
        self.available, self.lapse = problem.states.available, problem.lapse
        self.columns, self._centre = np.eye(latent.n_parts, size), latent.parts(fit.point.vector)
        self.coefficients, self.covariance = self._centre[:size], fit.covariance
        self.prior = latent.prior.stretched(fit.precision.sds[:size])
        self.tangent = self._tangent
        self.logits = self._solved.log_policy + problem.offset
        self.is_linear, self.has_residual = not latent.model.task.space.discount, latent.has_noise

    @property
    def recipes(self) -> Recipes:
        return Recipes(self._centre, np.reshape(self._anchors, (-1, len(self._centre))).T)

    def refit(self, offset: np.ndarray) -> Self:
        fit = self.fit.refit_far(self.fit.problem.moved(offset=offset), self.tick)
        return type(self)(fit, self.panel, self.tick, self.learns_lapse)

    def at(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[: self.available.size].reshape(*self.available.shape, vectors.shape[1])

    def respond(self, rewards: np.ndarray) -> np.ndarray:
        values = pushed(self.latent, self._solved, rewards).reshape(self.available.size, -1)
        return np.vstack([values, rewards, np.zeros((SLOTS, rewards.shape[1]))])

    def values(self, rewards: np.ndarray) -> np.ndarray:
        return average(self.policy, pushed(self.latent, self._solved, rewards))

    def absorb(self, changes: np.ndarray) -> np.ndarray:
        scores = self.expected[..., None] * changes
        scores -= self.policy[..., None] * scores.sum(axis=1, keepdims=True)
        slopes = self.fit.problem.pull(self._solved, scores)
        return self.latent.load(self._of_residual.covariance_times(slopes))

    def solve(self, rewards: np.ndarray) -> np.ndarray:
        keys, size = self.fit.problem.states.keys, self.available.size
        vectors = np.zeros((size + len(rewards) + SLOTS, rewards.shape[1]))
        for vector, parts in zip(vectors.T, self._centre + rewards.T, strict=True):
            solved = self.latent.solve(parts, keys, self._solved, self._centre)
            vector[:size] = solved.log_policy.ravel()
            vector[size + len(rewards) + len(self._anchors)] = 1
            self._anchors.append(parts)
        return vectors

    def _tangent(self, reward: np.ndarray, changes: np.ndarray) -> np.ndarray:
        keys = self.fit.problem.states.keys
        solved = self.latent.solve(self._centre + reward, keys, self._solved, self._centre)
        return np.dstack([solved.log_policy, pushed(self.latent, solved, changes)])

    @cached_property
    def _of_residual(self) -> Precision:
        """With the coefficients held."""
        variances = self.fit.precision.sds**2
        variances[: self.latent.n_columns] = 0
        return Precision(self.fit.curvature, variances)
