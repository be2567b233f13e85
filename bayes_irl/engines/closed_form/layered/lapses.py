"""The lapse rate: a screen from the fit without it, and fits at a few rates where it matters."""

from typing import NamedTuple, Self

import numpy as np

from bayes_irl.engines.closed_form.chances import (
    Slope,
    learn_chance,
    screen_lapses,
    screened_rates,
)
from bayes_irl.engines.closed_form.layered.approximate import Approximation, Tick
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import total
from bayes_irl.linalg.tables import at_scores
from bayes_irl.model.likelihoods import behaviour, uniform_policy

# The rates at which a whole fit may be tried, where the screen finds no lapses.
LEAST_TRIED, MOST_TRIED = 0.01, 0.2


class Lapses(NamedTuple):
    """The fit nearest the median of the rate's `table`, and the `means` at some `rates`."""

    central: Approximation
    table: np.ndarray | None = None
    rates: np.ndarray = np.zeros(0)  # none where the rate is known, or was left out
    means: np.ndarray = np.zeros(0)  # (rates, coordinates)
    log_factor: float = 0.0

    @classmethod
    def of(cls, plain: Approximation, tick: Tick) -> Self:
        """From the fit without lapses, or with those that are known."""
        problem, chance = plain.problem, plain.problem.latent.model.lapse
        if chance is None or not chance.is_learnt:
            return cls(plain)
        rates = screened_rates(problem.counts.sum())
        gains, moves = _one_step(plain, rates)
        matters, table = screen_lapses(chance, rates, gains, moves)
        # A residual can stand in for lapses, and one step at its present scales would not show it.
        hidden = rates[(gains + plain.cost_of_residual > 0) & (rates < MOST_TRIED)]
        if not matters and plain.profiles and hidden.max(initial=0) > LEAST_TRIED:
            tried = plain.refit(problem.moved(lapse=hidden[-1]), tick)
            if tried.whole_evidence > plain.whole_evidence:
                return cls._learnt(tried, float(hidden[-1]), tick)
        if chance.is_optional and not matters:
            return cls(plain, table)
        return cls._learnt(plain, float(at_scores(table, 0)), tick)

    def around(self, central: Approximation, tick: Tick) -> Self:
        """With another fit at the same rate in the centre, such as one with people's offsets."""
        if central is self.central or not len(self.rates):
            return self._replace(central=central)
        again = self._learnt(central, central.problem.lapse, tick)
        return again._replace(central=central)

    @classmethod
    def _learnt(cls, start: Approximation, first: float, tick: Tick) -> Self:
        fits, problem, chance = [start], start.problem, start.problem.latent.model.lapse
        assert chance is not None

        def nearest(rate: float) -> Approximation:
            return min(fits, key=lambda each: abs(each.problem.lapse - rate))

        def fit(rate: float) -> Slope:
            fits.append(nearest(rate).refit(problem.moved(lapse=rate), tick))
            return _slope(fits[-1])

        found = learn_chance(chance, first, fit)
        fits = sorted(fits[1:], key=lambda each: each.problem.lapse)
        rates = np.array([each.problem.lapse for each in fits])
        means = np.array([each.point.vector for each in fits])
        return cls(nearest(found.median), found.table, rates, means, found.log_factor)

    def drift(self, lapses: np.ndarray) -> np.ndarray:
        """(coordinates, draws) how far the mean is from the central fit's, at some rates."""
        weights = np.array([np.interp(lapses, self.rates, row) for row in np.eye(len(self.rates))])
        return (self.means - self.central.point.vector).T @ weights


def _one_step(fit: Approximation, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log evidence that each rate gains, and how many sds it moves each coefficient."""
    problem, point, available = fit.problem, fit.point, fit.problem.states.available
    policy, gains, scores = np.mean(point.policies, axis=0), [], []
    logs = np.log(np.maximum(policy, TINY))
    for rate in rates:
        likelihood = problem.likelihood.with_lapse(rate, available)
        gains.append(likelihood.log_prob(logs) - problem.likelihood.log_prob(logs))
        scores.append(likelihood.score(policy) - problem.likelihood.score(policy))
    slopes = problem.pull(point.solved, np.dstack(scores))
    steps = fit.precision.covariance_times(slopes)
    sds = np.sqrt(np.diag(fit.covariance))
    moves = (problem.latent.coefficient_loading @ steps).T / sds
    return np.array(gains) + np.sum(slopes * steps, axis=0) / 2, moves


def _slope(fit: Approximation) -> Slope:
    problem, point, available = fit.problem, fit.point, fit.problem.states.available
    slips, counts = uniform_policy(available), problem.counts
    slope, information, across = 0.0, 0.0, np.zeros(counts.shape)
    for policy in point.policies:
        chances = behaviour(policy, available, problem.lapse) + ~available
        each = (slips - policy) / chances
        slope, information = slope + np.vdot(counts, each), information + np.vdot(counts, each**2)
        meant = -counts * policy * slips / chances**2
        across += meant - total(meant)[:, None] * policy
    count, latent = len(point.policies), problem.latent
    pulled = problem.pull(point.solved, across[..., None] / count)[:, 0]
    # The reward can take up some of a change in the rate.
    left = max(information / count - pulled @ fit.precision.covariance_times(pulled), 0)
    coefficients = latent.parts(point.vector)[: latent.n_columns]
    return Slope(problem.lapse, slope / count, left, coefficients, np.diag(fit.covariance) ** 0.5)
