"""Which choices were lapses, on average over the posterior.

Log odds that are wide open have two modes under lapses: the pair's choices were all lapses, or some
were meant. A Gaussian would swing between the two. So a pair that leans to the first is dismissed:
all its choices then count as lapses for good.
"""

from typing import NamedTuple, Self

import numpy as np

from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.linalg.softmax import softmax
from bayes_irl.linalg.threads import by_rows
from bayes_irl.model.likelihoods import Multinomial, uniform_policy

# In nats: the standard deviation of log odds that are wide open.
WIDE_OPEN = 1.5
# In standard errors: the most by which lapses alone exceed their expected count.
MOST_EXCESS = 3.0
# The repeats that show an expert to be deterministic, and the share of the lapses that may have
# been meant after all.
FEWEST_REPEATS, DOUBTFUL = 20, 0.1


class Allocation(NamedTuple):
    """Both are (S, A)."""

    gap: np.ndarray  # the mean share of choices that were meant, less that at the mean logits
    dismissed: np.ndarray

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape), np.zeros(shape, bool))

    def meant(self, model: TabularModel, logits: np.ndarray) -> np.ndarray | None:
        if not model.lapse:
            return None
        central = model.likelihood.meant(softmax(logits, model.process.available)[0])
        return np.clip(central + self.gap, 0, 1) * ~(self.dismissed & on_floor(model))

    def following(self, model: TabularModel, logits: np.ndarray, shift: np.ndarray) -> Self:
        """From the mean `logits`, and deviations (S, A, draws) from them."""
        available, likelihood = model.process.available, model.likelihood

        def averages(rows: slice) -> list[np.ndarray]:
            policies = nearby_policies(logits[rows], shift[rows], available[rows])
            own = Multinomial(model.counts[rows]).with_lapse(model.lapse, available[rows])
            return [
                np.einsum("sad->sa", own.meant(policies)) / policies.shape[2],
                _sds(shift[rows]),
            ]

        meant, sds = by_rows(averages, shift)
        leaning = (sds > WIDE_OPEN) & (meant < 0.5) & on_floor(model)
        gap = meant - likelihood.meant(softmax(logits, available)[0])
        return type(self)(gap, self.dismissed | leaning)


def nearby_policies(logits: np.ndarray, shift: np.ndarray, available: np.ndarray) -> np.ndarray:
    """(S, A, 2 · draws). Wide-open log odds are drawn in, so that they stay in their own mode."""
    shift = shift / np.maximum(_sds(shift) / WIDE_OPEN, 1)[..., None]
    return softmax(logits[..., None] + np.dstack([shift, -shift]), available)[0]


def _sds(shift: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("sad,sad->sa", shift, shift) / shift.shape[2])


def on_floor(model: TabularModel) -> np.ndarray:
    """Marks (S, A) the pairs whose choices lapses alone could account for."""
    expected = model.lapse * model.visits[:, None] * uniform_policy(model.process.available)
    # The root of a count has a standard error of a half.
    return np.sqrt(model.counts) < np.sqrt(expected) + MOST_EXCESS / 2


def seems_deterministic(model: TabularModel, policy: np.ndarray) -> bool:
    """Whether states were met again and again, and but for lapses always with the same choice."""
    meant = model.counts * (model.likelihood.meant(policy) if model.meant is None else model.meant)
    usual = meant.max(axis=1) * (model.process.available.sum(axis=1) > 1)
    others, lapses = meant.sum() - meant.max(axis=1).sum(), np.sum(model.counts - meant)
    # One choice of a heavily weighted person is no repeat.
    demos = model.source.task.likelihood.demos
    once = 1 if demos is None else np.max(demos.to_log().sampling_weight)
    return bool(np.maximum(usual - once, 0).sum() >= FEWEST_REPEATS and others <= DOUBTFUL * lapses)
