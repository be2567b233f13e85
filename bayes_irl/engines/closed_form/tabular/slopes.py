"""How the log evidence changes with the lapse rate and the discount, at one fit."""

import numpy as np

from bayes_irl.engines.closed_form.chances import Slope, screen_lapses, screened_rates
from bayes_irl.engines.closed_form.tabular.common_draws import CommonDraws
from bayes_irl.engines.closed_form.tabular.lapses import nearby_policies
from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual
from bayes_irl.engines.closed_form.tabular.moments import Moments, multiplier_of
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average, total
from bayes_irl.linalg.threads import by_rows
from bayes_irl.model.likelihoods import behaviour, uniform_policy

# Of the score's sampling error, where no residual has drawn any.
SCORE_DRAWS = 64


def lapses_matter(found: Moments, shift: np.ndarray) -> tuple[bool, np.ndarray]:
    """For a fit without them, whose log policy has the deviations `shift`. Also their rate's table.

    The gain in evidence is the mean gain in the likelihood, plus what all else would gain by
    following the change in the score.
    """
    linear, model = found.linear, found.linear.model
    assert model.source.lapse is not None
    rates = screened_rates(model.counts.sum())
    available = model.process.available

    def at_rates(rows: slice) -> list[np.ndarray]:
        """Each state's gain (S, rates), and the change in its score (S, A, rates)."""
        chosen, counts = model.counts[rows] > 0, model.counts[rows]
        policies = nearby_policies(found.state.logits[rows], shift[rows], available[rows])
        # How much likelier a lapse makes each choice than the policy does.
        odds = uniform_policy(available[rows])[chosen, None]
        odds = odds / (policies[chosen] + np.sqrt(TINY)) - 1
        means, even = (
            np.empty((2, len(rates), len(odds))),
            np.full(odds.shape[1], 1 / odds.shape[1]),
        )
        for index, rate in enumerate(rates):
            ratios = 1 + rate * odds
            means[:, index] = np.log(ratios) @ even, 1 - (1 - rate) / ratios @ even
        gains, slipped = np.zeros((2, *chosen.shape, len(rates)))
        gains[chosen], slipped[chosen] = (counts[chosen] * means).mT
        return [total(gains), total(slipped)[:, None] * linear.policy[rows, :, None] - slipped]

    gains, score = by_rows(at_rates, shift)
    change, moved = linear.answer(np.zeros(score.shape), score)
    gains = gains.sum(axis=0) + np.einsum("sar,sar->r", score, moved.shift) / 2
    # One step cannot follow a long ridge, as where lapses and a low cost explain the same choices.
    # The curvature along that ridge limits how fast the evidence can fall.
    information = _lapse_information(linear, np.ones(available.shape))
    gains = np.maximum(gains, min(gains[0] / rates[0], 0) * rates - information * rates**2 / 2)
    return screen_lapses(model.source.lapse, rates, gains, change.T / _sds(linear))


def lapse_slope(found: Moments, common: CommonDraws) -> Slope:
    linear, model, rate = found.linear, found.linear.model, found.linear.model.lapse
    meant = found.state.allocation.meant(model, found.state.logits)
    assert meant is not None
    slope = np.vdot(model.counts, 1 - meant - rate) / (rate * (1 - rate))
    information = _lapse_information(linear, meant)
    return Slope(rate, slope, information, found.point.coefficients, _sds(linear))


def _lapse_information(linear: Linearised, meant: np.ndarray) -> float:
    """The curvature of the log evidence in the rate, as all else follows it."""
    model, available, rate = linear.model, linear.process.available, linear.model.lapse
    chances = behaviour(linear.policy, available, rate)
    # The rate's effect on the chance of each choice. That on its logarithm can overflow.
    own, visits = uniform_policy(available) - linear.policy, model.visits[:, None]
    step = linear.answer(np.zeros(own.shape), -visits * meant * own)
    own += chances * meant * step.response.shift
    information = np.vdot(visits / (chances + np.sqrt(TINY)), own**2)
    return float(information + linear.prior_curvature(step))


def discount_slope(found: Moments, common: CommonDraws) -> Slope:
    """A change in the discount acts as a reward: that change, times the next state's potential."""
    linear, point, process = found.linear, found.point, found.linear.process
    system, policy = process.policy_system(linear.policy), linear.policy

    def ahead(coordinates: np.ndarray) -> np.ndarray:
        values = process.basis @ coordinates
        # Where no episode ends, the potential's level is large and moves nothing.
        values = values - values.mean(axis=0) * process.live.all()
        return (process.continuation @ values).reshape(*policy.shape, *values.shape[1:])

    def advantage(reward: np.ndarray) -> np.ndarray:
        return reward - process.shape(system.solve(average(policy, reward), tolerance=1e-4))

    reward, multiplier = ahead(point.coordinates), multiplier_of(linear, point, system)
    score = point.score - policy * total(point.score)[:, None]
    slope = np.vdot(score - policy * multiplier[:, None], reward)
    # The gradient and the potential vary together. The score's own error gives most of that, with
    # little noise, and the Bellman equation's curvature the rest.
    normal = np.random.default_rng(0).standard_normal((*policy.shape, SCORE_DRAWS))
    errors = linear.score_noise(normal if common.noise is None else common.noise.choices)
    moved = linear.answer(np.zeros(errors.shape), errors).response
    slope -= np.vdot(errors, advantage(ahead(moved.coordinates))) / errors.shape[2]
    if isinstance(linear, WithResidual) and common.noise is not None:
        moved = linear.perturb(common.noise)
        bent = (multiplier[:, None] * policy)[..., None] * moved.shift
        slope -= np.vdot(bent, advantage(ahead(moved.coordinates))) / bent.shape[2]

    step = linear.answer(-reward, np.zeros(policy.shape))
    information = np.vdot(linear.information, step.response.shift**2) + linear.prior_curvature(step)
    discount = process.discount
    return Slope(
        discount, slope / discount, information / discount**2, point.coefficients, _sds(linear)
    )


def _sds(linear: Linearised) -> np.ndarray:
    return np.linalg.norm(linear.coefficient_root, axis=1)
