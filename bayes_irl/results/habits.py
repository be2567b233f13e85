"""Choices that follow another, and what the states' own frequencies expect of their repeats."""

from typing import NamedTuple, Self

import numpy as np

from bayes_irl.engines.fit import Fit
from bayes_irl.spaces.survey import ChoiceRows

# Repeats this many standard errors from what is expected, and this far in log odds, bias a fit.
PLAIN, STRONG = 4.0, 0.25


class Sequels(NamedTuple):
    """`follows` marks them among some rows. The others have a value for each."""

    follows: np.ndarray
    repeated: np.ndarray
    raw: np.ndarray  # the chance of a repeat, under a policy that knows nothing of the reward
    own: np.ndarray  # the share of that chance that comes from the choice itself

    @classmethod
    def of(cls, fit: Fit, rows: ChoiceRows) -> Self:
        follows, counts = rows.before >= 0, rows.states.counts
        state = rows.state[follows]
        repeat = state * rows.states.available.shape[1] + rows.before[follows]
        if counts is None:
            raw, own = fit.mle(rows.states).take(repeat), np.zeros(len(state))
        else:
            visits = counts.sum(axis=1)[state]
            raw, own = counts.take(repeat) / visits, np.minimum(rows.weight[follows] / visits, 1)
        return cls(follows, rows.pair[follows] == repeat, raw, own)


def is_strong(repeated: np.ndarray, chances: np.ndarray) -> bool:
    excess, variance = abs(np.sum(repeated - chances)), chances @ (1 - chances)
    return bool(excess > max(PLAIN * np.sqrt(variance + 1), STRONG * variance))
