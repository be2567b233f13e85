"""Whether pairings have log odds of their own, beyond what the items' strengths explain."""

import numpy as np
from scipy.special import expit

from bayes_irl.engines.closed_form.league.mixture import Ratings
from bayes_irl.linalg.floats import TINY


def leverages(ratings: Ratings) -> np.ndarray:
    """(S,) the share of each pairing's log odds that its own games decide."""
    variances = ratings.central_gaussian.variances(ratings.league.odds)
    return np.minimum(ratings.centre.sites.precision * variances, 1)


def noise_gain(ratings: Ratings) -> float:
    """What the best such noise would add to the log evidence. It takes no refit.

    Noise makes the pairings' squared scores exceed their expectation. Their sum is taken as a
    scaled chi-squared with the right mean and variance, and the gain is that of freeing its scale.
    A lone game cannot tell noise from a smaller spread, so it is left out.
    """
    league, node = ratings.league, ratings.centre
    recurs = league.counts.sum(axis=1) > 1
    odds, left = (league.odds.matrix @ node.mean)[recurs], 1 - leverages(ratings)[recurs]
    precision, shift = (each[recurs] for each in node.sites)
    expected = precision @ left
    ratio = np.sum((shift - precision * odds) ** 2) / (expected + TINY)
    if ratio <= 1:
        return 0.0
    kurtosis = precision * (1 - 6 * expit(odds) * expit(-odds))
    variance = 2 * precision**2 @ left + np.maximum(kurtosis, 0) @ left**2
    return float(expected**2 / (variance + TINY) * (ratio - 1 - np.log(ratio)))
