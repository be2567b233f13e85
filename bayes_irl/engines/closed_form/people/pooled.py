"""What people need of an engine: its fit of one shared reward, with known offsets in the logits.

The offsets turn the mean person's policy into that of each state's visitors. The residual is then
fitted to what unlike people leave unexplained.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.linalg.softmax import average, softmax
from bayes_irl.model.likelihoods import Multinomial
from bayes_irl.model.priors import GaussianPrior

# Of the largest: a direction of the residual that only repeats the others.
REPEATED = 1e-4


class Loadings(NamedTuple):
    """What one unit of each of a location's F parts changes."""

    coefficients: np.ndarray  # (K, F) all the column terms'
    rewards: np.ndarray  # (p, F), the columns' part and the residual's together
    logits: np.ndarray  # (p, F)
    precision: np.ndarray  # (F, F) of the prior


class Correction(NamedTuple):
    """What people add to each of J pooled draws: 1 + F columns, times their `weights`.

    The first column has the weight 1, and moves the mean.
    """

    weights: np.ndarray  # (1 + F, J)
    coefficients: np.ndarray  # (K, 1 + F)
    rewards: np.ndarray  # (p, 1 + F)
    logits: np.ndarray  # (p, 1 + F)
    log_evidence: float  # less that of the pooled fit

    @classmethod
    def of(
        cls,
        pooled: "Pooled",
        coefficients: np.ndarray,
        rewards: np.ndarray,
        weights: np.ndarray,
        means: np.ndarray,
    ) -> Self:
        """From F small changes, whose `weights` (F, J) are draws with these `means`."""
        coefficients, rewards = (np.column_stack([x @ means, x]) for x in (coefficients, rewards))
        weights = weights - weights.mean(axis=1, keepdims=True)
        weights = np.vstack([np.ones(weights.shape[1]), weights])
        return cls(weights, coefficients, rewards, pooled.respond(rewards), 0.0)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The weights of some draws. Further draws use them again."""
        return self.weights[:, positions % self.weights.shape[1]]


class Pooled(ABC):
    """At the fit's centre. Rewards and logits are vectors (p,), as the space holds a function."""

    panel: Panel
    available: np.ndarray  # (n, A) at the states that the panel counts
    columns: np.ndarray  # (p, K) the reward that each coefficient pays
    coefficients: np.ndarray  # (K,)
    covariance: np.ndarray  # (K, K)
    prior: GaussianPrior
    logits: np.ndarray  # (n, A), with the offsets
    is_linear: bool  # whether the logits are the reward
    has_residual: bool
    lapse: float = 0.0  # the chance of a uniformly random choice, which the logits leave out
    learns_lapse: bool = False  # whether the people's own choices may move it

    # From a change (p,) of the reward, the logits and their slopes (n, A, 1 + m) in further changes
    # (p, m). Where there is one, types with no spread are solved exactly at each step.
    tangent: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @abstractmethod
    def refit(self, offset: np.ndarray) -> Self:
        """With other offsets (n, A)."""

    @abstractmethod
    def at(self, vectors: np.ndarray) -> np.ndarray:
        """From (p, m) to values (n, A, m)."""

    @abstractmethod
    def respond(self, rewards: np.ndarray) -> np.ndarray:
        """The logits' slopes (p, m) in changes (p, m) of the reward."""

    @abstractmethod
    def values(self, rewards: np.ndarray) -> np.ndarray:
        """(n, m) the discounted future of rewards (p, m), under the fit's policy."""

    @abstractmethod
    def absorb(self, changes: np.ndarray) -> np.ndarray:
        """How the residual (p, m) would move, were the log's logits to change by (n, A, m)."""

    @abstractmethod
    def solve(self, rewards: np.ndarray) -> np.ndarray:
        """The logits (p, G) of one person, without offsets, after changes (p, G) of the reward."""

    def mirrored(self) -> Iterator[Self]:
        """The fit at a draw of its residual, and at that draw's mirror image.

        There are none where the residual follows no one's own choices enough to show.
        """
        return iter(())

    @cached_property
    def policy(self) -> np.ndarray:
        return softmax(self.logits, self.available)[0]

    @cached_property
    def counts(self) -> np.ndarray:
        return (self.panel.weights @ self.panel.counts).reshape(self.available.shape)

    @cached_property
    def likelihood(self) -> Multinomial:
        return Multinomial(self.counts).with_lapse(self.lapse, self.available)

    @cached_property
    def meant(self) -> np.ndarray:
        """(n, A) the share of each pair's choices that were no lapse."""
        return self.likelihood.meant(self.policy)

    @cached_property
    def expected(self) -> np.ndarray:
        """(n, A) the counts that the fit expects, as far as lapses let them tell of the policy."""
        return self.likelihood.information(self.policy)

    def scores(self, changes: np.ndarray) -> np.ndarray:
        """Each person's (N, m), for changes (n, A, m) of the log policy."""
        return self.panel.counts @ (self.meant[..., None] * changes).reshape(self.meant.size, -1)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Changes (n, A, m) of the logits, as changes of the log policy."""
        return (values - average(self.policy, values)[:, None]) * self.available[..., None]

    def effect(self, rewards: np.ndarray) -> np.ndarray:
        """On the log policy (n, A, m), of changes (p, m) of the reward."""
        return self.centred(self.at(self.respond(rewards)))

    def information(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Fisher's (m, m), between changes (n, A, m) of the log policy."""
        return np.tensordot(left * self.expected[..., None], right, ([0, 1], [0, 1]))

    @cached_property
    def slopes(self) -> np.ndarray:
        """(n, A, K) of the log policy in the coefficients."""
        return self.effect(self.columns)

    def unabsorbed(self, changes: np.ndarray) -> np.ndarray:
        """What the residual would leave of `changes` (n, A, m) of the log policy."""
        return changes - self.effect(self.absorb(changes)) if self.has_residual else changes

    def directions(self, own: np.ndarray, changes: np.ndarray) -> Loadings:
        """The coefficients at the positions `own`, and then the ways in which all else would
        follow `changes` (n, A, m) of the log policy.

        Those ways hold what of the residual can stand in for unlike people or for their mean.
        """
        count, prior = len(self.coefficients), (self.prior.root.T @ self.prior.root).toarray()
        others, size = np.setdiff1d(np.arange(count), own), changes.shape[2]
        targets = np.concatenate([changes, self.slopes[..., others]], axis=2)
        residual = self.absorb(targets) if self.has_residual else np.zeros((1, targets.shape[2]))
        residual = np.broadcast_to(residual, (len(self.columns), targets.shape[2]))
        taken = self.effect(residual)
        left = self.information(targets, targets - taken)
        following = np.linalg.solve(
            left[size:, size:] + prior[np.ix_(others, others)], left[size:, :size]
        )
        mixing = np.vstack([np.eye(size), -following])
        coefficients = np.zeros((count, size))
        coefficients[others] = following
        # What a way shares with a coefficient must act as that does, on each person differently.
        whole = taken @ mixing + self.slopes @ coefficients
        slopes = self.slopes[..., own]
        coefficients[own] = -np.linalg.solve(
            self.information(slopes, slopes) + prior[np.ix_(own, own)],
            self.information(slopes, whole),
        )
        whole += slopes @ coefficients[own]
        noise = mixing.T @ self.information(taken, targets - taken) @ mixing
        noise = (noise + noise.T) / 2
        kept = orthonormal(
            self.information(whole, whole) + coefficients.T @ prior @ coefficients + noise
        )
        coefficients = np.hstack([np.eye(count)[:, own], coefficients @ kept])
        rewards = self.columns @ coefficients
        rewards[:, len(own) :] += residual @ (mixing @ kept)
        # The residual's precision came from a difference, which can dip below 0.
        values, axes = np.linalg.eigh(kept.T @ noise @ kept)
        noise = np.pad(axes * np.abs(values) @ axes.T, (len(own), 0))
        precision = coefficients.T @ prior @ coefficients + noise
        return Loadings(coefficients, rewards, self.respond(rewards), precision)


def orthonormal(gram: np.ndarray) -> np.ndarray:
    """Combinations (m, fewer) that span what some m directions do, and are orthonormal."""
    sizes = np.sqrt(np.maximum(np.diag(gram), 0))
    unit = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    values, axes = np.linalg.eigh(gram * np.outer(unit, unit))
    kept = values > REPEATED
    return unit[:, None] * axes[:, kept] / np.sqrt(values[kept])
