"""What was observed of the policy."""

from abc import ABC
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayes_irl.data.demonstrations import Demonstrations

if TYPE_CHECKING:
    import jax


class Likelihood(ABC):  # noqa: B024
    """A log of choices in `demos`, or else the policy itself in `log_policy`."""

    demos: Demonstrations | None = None
    log_policy: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Choices(Likelihood):
    """Each logged action is a draw from the policy at its state."""

    demos: Demonstrations


@dataclass(frozen=True, eq=False)
class KnownPolicy(Likelihood):
    """The policy is given exactly, as logarithms (S, A) that are 0 at unavailable pairs."""

    log_policy: np.ndarray


class Multinomial(NamedTuple):
    """`Choices` as `counts` (n, A) at n states. Both engines read the log through it."""

    counts: np.ndarray

    def log_prob[Array: (np.ndarray, "jax.Array")](self, log_policy: Array) -> Array:
        return log_policy.ravel() @ self.counts.ravel()

    def information(self, policy: np.ndarray) -> np.ndarray:
        """Fisher's, about changes of the log policy that average to 0 under it."""
        return np.einsum("sa->s", self.counts)[:, None] * policy

    def score(self, policy: np.ndarray) -> np.ndarray:
        """The gradient of `log_prob` in the logits."""
        return self.counts - self.information(policy)
