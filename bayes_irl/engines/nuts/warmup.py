"""What the warm-up learns: the Gaussian that stands in for the target, and the step."""

from typing import NamedTuple, Self

import numpy as np

from bayes_irl.engines.nuts.kernel import MOST_DOUBLINGS, ChainState, Reference

TARGET_ACCEPTANCE = 0.85
FIRST_STEP = 0.3
# The times at which NUTS is sure to see that a standard normal's motion has turned back.
TURNED = np.pi * np.array([1.1, 1.9])
# Three of these steps get there. Fewer cannot.
LONGEST_STEP = TURNED[0] / 3
# The log step moves by this much for each unit of acceptance, over the root of the iteration.
GAIN = 1.5
# The draws that the last reference counts for.
REMEMBERED = 5


def stopping(step: float) -> float:
    """The nearest step at which some doubling of the path ends where it has `TURNED`.

    Otherwise one path falls short of half a turn and the next passes a whole one. Near a Gaussian,
    NUTS then goes round ten times or more.
    """
    ends = TURNED[:, None] / (2 ** np.arange(2, MOST_DOUBLINGS + 1) - 1)
    steps = np.clip(step, *ends)
    return steps[np.argmin(np.abs(np.log(steps / step)))]


class StepSearch:
    """Robbins and Monro's search for the step that has the target acceptance, in one chain."""

    def __init__(self, step: float) -> None:
        self._logs = [np.log(step)]

    @property
    def step(self) -> float:
        return stopping(np.exp(self._logs[-1]))

    @property
    def average(self) -> float:
        """Of the later half."""
        return np.exp(np.mean(self._logs[len(self._logs) // 2 :]))

    def update(self, acceptance: float) -> None:
        # The chance of rejection goes as the square of the step, which `stopping` may have moved.
        rejection = (1 - acceptance) * (np.exp(self._logs[-1]) / self.step) ** 2
        change = GAIN * (1 - TARGET_ACCEPTANCE - rejection) / np.sqrt(len(self._logs))
        self._logs.append(min(self._logs[-1] + change, np.log(LONGEST_STEP)))


class DrawSums(NamedTuple):
    """Sums over draws, of the position and the gradient in the units of the reference."""

    draws: int
    sums: np.ndarray  # (2, n)
    squares: np.ndarray

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(0, np.zeros((2, size)), np.zeros((2, size)))

    @classmethod
    def of(cls, state: ChainState, reference: Reference) -> Self:
        position, gradient = np.asarray(state.position), np.asarray(state.gradient)
        both = np.array([(position - reference.mean) / reference.sd, gradient * reference.sd])
        return cls(1, both, both**2)

    def plus(self, other: Self) -> Self:
        sums, squares = self.sums + other.sums, self.squares + other.squares
        return type(self)(self.draws + other.draws, sums, squares)

    def refit(self, reference: Reference) -> Reference:
        """The Gaussian whose gradients best match the target's, by the Fisher divergence.

        Unlike the draws' own moments, it is exact from a few draws of a Gaussian target.
        """
        means = self.sums / self.draws
        position, gradient = self.squares - self.draws * means**2 + REMEMBERED
        variance = np.sqrt(position / gradient)
        shift = means[0] - variance * means[1]
        return Reference(reference.mean + reference.sd * shift, reference.sd * np.sqrt(variance))
