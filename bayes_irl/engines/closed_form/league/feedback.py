"""What the games overstate of a trend, where their own results steered the pairing.

A lucky item rises and meets stronger rivals, so its place in the schedule holds some of its luck.
The trend then fits that luck, and the items' scores scatter about it *less* than chance allows.

Say that the true trend is a share q of the one that the games show. The luck that places absorbed,
as a share of an item's noise, is then q(1 - q) times the trend's information per item.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, logsumexp, softmax

from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.closed_form.league.propagation import OddsSites
from bayes_irl.engines.closed_form.league.schedule import SmoothModes
from bayes_irl.linalg.floats import TINY

# A squared score counts for at most this many typical ones, so that a runaway champion hides
# nothing. What that leaves of a normal's mean square is known, and a few rounds settle the rest.
CAP, CAP_ROUNDS = 2.5**2, 10
CAPPED_MEAN = chdtr(3, CAP) + CAP * chdtrc(1, CAP)
# A dispersion of 1 counts for so many pairings, since those of a chain cannot show any other.
FIRST_PAIRINGS = 20
# Past this shortfall, places hold about all of the luck.
ALL_ABSORBED = 0.8
# The values of q that are tried.
SHARES = np.linspace(0.005, 0.995, 100)
# A running rating absorbs at least this share of the luck. All magnitudes above it are as likely.
LEAST_ABSORBED = 0.02
# Each as likely: what a fixed schedule's scatter has in excess, as strengths differ from places.
EXCESSES = np.geomspace(0.02, 20, 40)
# The relative error of a predicted shortfall, since ratings are of many kinds.
SLACK = 0.3
# A doubt of q under this changes no band.
NEGLIGIBLE = 0.02


class Scatter(NamedTuple):
    """Of the items' scores about a trend, as a share of what chance alone would give."""

    found: float  # by the likelihood's own noise, and the next two by the games' real noise
    shortfall: float  # against a fixed schedule whose strengths lie exactly on the trend
    error: float  # its standard error, on such a schedule
    noise: float  # the mean variance of a score

    @property
    def is_own_doing(self) -> bool:
        """Whether the table's results alone made the schedule, as in a Swiss tournament.

        It then tells nothing that they do not, and independent strengths are the right prior.
        """
        return self.shortfall > ALL_ABSORBED

    def settled_spread(self, absorbed: float) -> float:
        """Where the evidence is level, if the trend makes up the `absorbed` share of the spread.

        With a = spread² · noise, Fisher's identity is (1 - absorbed)(1 + a)² = a · found + a + 1.
        """
        left = 1 - min(absorbed, ALL_ABSORBED)
        ratio = np.roots([left, 2 * left - self.found - 1, left - 1]).max()
        return float(np.sqrt(ratio / self.noise))


def dispersion(league: League, sites: OddsSites, mode: np.ndarray, variances: np.ndarray) -> float:
    """The games' noise over the likelihood's, given the `variances` of the pairings' log odds.

    Ties make it smaller, and weights or matches of several games larger.
    """
    misfit = sites.shift - sites.precision * (league.odds.matrix @ mode)
    expected = sites.precision @ np.maximum(1 - sites.precision * variances, 0)
    at_first = FIRST_PAIRINGS * sites.precision.mean() + TINY
    return float((misfit @ misfit + at_first) / (expected + at_first))


def scatter(
    league: League, sites: OddsSites, modes: SmoothModes, sizes: np.ndarray, dispersion: float
) -> Scatter:
    """About the trend that has these `sizes` of the `modes`."""
    odds, weights = league.odds, sites.precision
    misfit = sites.shift - weights * (odds.matrix @ (modes.vectors @ sizes))
    for edge in odds.transposed[np.flatnonzero(~league.is_item)].toarray():  # any advantage
        misfit -= weights * edge * (edge @ misfit) / (edge**2 @ weights + TINY)
    own, rival = league.sides.ravel(), league.sides[:, ::-1].ravel()
    games = np.repeat(league.counts.sum(axis=1), 2)
    # An item's trend is the mean of these over its rivals, which the luck of the draw blurs.
    places = modes.vectors @ (sizes / modes.likeness)
    sums = np.array([np.bincount(own, games * places[rival] ** x, len(places)) for x in range(3)])
    kept = sums[0] > 0
    played, total, square = sums[:, kept]
    blur = (square / played - (total / played) ** 2) / np.maximum(played - 1, 1)
    noise = (weights @ odds.squares)[kept] + TINY
    squares = (odds.transposed @ misfit)[kept] ** 2 / noise
    found, expected = squares.mean(), 1 + np.mean(blur * noise) / dispersion
    for _ in range(CAP_ROUNDS):
        found = np.minimum(squares, CAP * found).mean() / CAPPED_MEAN
    error = expected * np.sqrt(2 / len(noise))
    return Scatter(found, expected - found / dispersion, error, noise.mean())


def true_share(seen: Scatter, information: float, likeness: float) -> tuple[float, float]:
    """An estimate of q, and its root mean square error.

    At even odds the schedule was fixed beforehand, and q is 1. While that stays the likelier it is
    the estimate, and otherwise the posterior mean is.
    """

    def log_density(predicted: np.ndarray) -> np.ndarray:
        sds = np.hypot(seen.error, SLACK * predicted)
        return -(((seen.shortfall - predicted) / sds) ** 2) / 2 - np.log(sds)

    absorbed = SHARES * (1 - SHARES) * information
    steered = log_density(absorbed + (1 - SHARES) ** 2 * information * (1 - likeness))
    steered -= np.log((1 - SHARES) * -np.log(LEAST_ABSORBED) * len(SHARES))
    steered[absorbed < LEAST_ABSORBED] = -np.inf
    fixed = logsumexp(log_density(-EXCESSES)) - np.log(len(EXCESSES))
    weights, shares = softmax(np.append(steered, fixed)), np.append(SHARES, 1)
    estimate = 1.0 if weights[-1] > 0.5 else float(weights @ shares)
    error = float(np.sqrt(weights @ (shares - estimate) ** 2))
    return estimate, error if error > NEGLIGIBLE else 0.0
