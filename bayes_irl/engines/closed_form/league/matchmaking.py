"""The prior for a schedule in which like meets like.

There the strengths lie mostly along the schedule's smooth modes, of which the games tell little.
One spread for all patterns would be learnt from the small gaps between rivals, and would shrink the
long range away. So the modes get variances of their own, by empirical Bayes.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import softmax

from bayes_irl.engines.closed_form.league import feedback
from bayes_irl.engines.closed_form.league.approximate import ItemStrengths
from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.closed_form.league.propagation import OddsSites, find_mode
from bayes_irl.engines.closed_form.league.schedule import SmoothModes, most_modes, smooth_modes
from bayes_irl.engines.closed_form.spreads import spread_density
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.threads import one_blas_thread
from bayes_irl.model.model import Model

# In log odds: the sd over the items of all the modes together. The prior on it lies midway between
# a flat one, which widens the bands of any divided league, and one that is flat in the logarithm,
# which hides a trend that the games only hint at.
SIZES, SIZE_POWER = np.geomspace(0.005, 5, 24), 0.5
# A mode's share falls as a power of 1 - likeness: 0 suits divisions, and 2 or more a ladder.
POWERS = np.array([0.0, 1, 2, 4])
# One Gaussian stands in for a mixture over those, whose tails are heavier. Its variances are so
# many times the mixture's, or it would shrink a large trend more than the mixture does.
ALLOWANCE = 1.5
# The likelihood is expanded this many times, each at the mode under the last round's prior.
ROUNDS = 4
# Over the square of the spread: a mode that adds less variance than this is left out.
NEGLIGIBLE = 0.2
# The room for modes counts as filled at this share, since a few are dropped as too narrow.
FULL = 0.9


class Trend(NamedTuple):
    """What the games say of the sizes of k modes, by Laplace's method."""

    sites: OddsSites
    information: np.ndarray  # (k, k) with the rest of the strengths integrated out
    variances: np.ndarray  # (k,) of their learnt prior
    sizes: np.ndarray  # (k,)
    spread: float  # of the rest
    dispersion: float


def with_schedule(model: Model) -> Model:
    """The same model, unless it compares items whose schedule may follow their strengths."""
    if not League.has_items(model):
        return model
    league = League(model)
    with one_blas_thread():
        modes = smooth_modes(league)
        if not len(modes.likeness):
            return model
        gains, doubt = _gains(league, modes, _learn_trend(league, modes))
    if not (kept := gains > NEGLIGIBLE).any():
        return model
    return league.with_trends(modes.vectors[:, kept] * np.sqrt(gains[kept]), doubt).source


def lacks_modes(league: League) -> bool:
    """Whether the modes that mattered filled the room for them."""
    return league.trends.shape[1] > FULL * most_modes(league)


def _gains(
    league: League, modes: SmoothModes, trend: Trend
) -> tuple[np.ndarray, np.ndarray | None]:
    """What each mode adds to the variance, over the spread's square, and any doubt of the trend."""
    sizes, variances = trend.sizes, ALLOWANCE * trend.variances
    seen = feedback.scatter(league, trend.sites, modes, sizes, trend.dispersion)
    if seen.is_own_doing:
        return 0 * variances, None
    information = sizes @ trend.information @ sizes / league.is_item.sum()
    likeness = np.average(modes.likeness, weights=sizes**2 + TINY)
    share, error = feedback.true_share(seen, information / trend.dispersion, likeness)
    doubt = error * (modes.vectors @ sizes) if error else None
    if share == 1:
        return variances / trend.spread**2, doubt
    # A prior with this much more precision leaves just that share of each mode.
    precision = trend.information.diagonal() * (1 / share - 1)
    square = max(seen.settled_spread(share * (1 - share) * information), trend.spread) ** 2
    return 1 / (1 / (variances + square) + precision) / square - 1, doubt


def _learn_trend(league: League, modes: SmoothModes) -> Trend:
    count, spreads = league.is_item.sum(), league.spreads
    # A floor under the gaps, since a very long chain's are lost in the eigensolver's error.
    shares = softmax(-np.outer(POWERS, np.log(np.maximum(1 - modes.likeness, 1e-9))), axis=1)
    candidates = count * np.multiply.outer(SIZES**2, shares)
    spread, variances, mode = 1.0, count * shares[0], np.zeros(len(league.is_item))
    for _ in range(ROUNDS):
        sds = np.sqrt(variances)
        trended = league.with_trends(modes.vectors * sds / spread)
        mode = find_mode(trended, spread, mode)[0]
        sites = OddsSites.at(league.counts, league.odds.matrix @ mode)
        gaussian = sites.gaussian(trended, spread)
        information = gaussian.information / np.outer(sds, sds)
        score = gaussian.size_scores(league.odds.transposed @ sites.shift) / sds
        variances = _mean_variances(candidates, information, score)
        rest = ItemStrengths.of(trended, spread, mode, gaussian)
        rest = rest._replace(mean=rest.mean[:count], variance=rest.variance[:count])
        spread = float(spreads.quantile(spread_density((rest,), spreads, 0)[None], 0.5)[0])
    sizes = np.linalg.solve(information + np.diag(1 / variances), score)
    dispersion = feedback.dispersion(league, sites, mode, gaussian.variances(league.odds))
    return Trend(sites, information, variances, sizes, spread, dispersion)


def _mean_variances(
    candidates: np.ndarray, information: np.ndarray, score: np.ndarray
) -> np.ndarray:
    """The posterior mean (k,) of some `candidates` (SIZES, POWERS, k)."""

    def log_evidence(sds: np.ndarray) -> float:
        lower = cholesky(np.eye(len(sds)) + information * np.outer(sds, sds), lower=True)
        whitened = solve_triangular(lower, sds * score, lower=True)
        return float(whitened @ whitened / 2 - np.log(lower.diagonal()).sum())

    logs = np.apply_along_axis(log_evidence, 2, np.sqrt(candidates))
    return np.tensordot(softmax(logs + SIZE_POWER * np.log(SIZES)[:, None]), candidates, 2)
