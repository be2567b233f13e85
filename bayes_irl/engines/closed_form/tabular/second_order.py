"""What the linear model's evidence misses in the residual's scales, to second order.

With few choices a state that is a few percent of a scale. It does not shrink as the states grow,
but the scale's band does. In a move `u` of the logits, the log likelihood's exact nonlinear part is
`-Σ (visits + multiplier)·excess(u)`, and each state's excess acts as a reward on the states before.
Its difference from the linear model's quadratic adds its mean and half its variance to the log
evidence. A few draws give the slopes of those two in the variances.
"""

from typing import NamedTuple

import numpy as np

from bayes_irl.engines.closed_form.tabular.linearised import DRAW_TOLERANCE, Noise, WithResidual
from bayes_irl.engines.closed_form.tabular.scales import (
    ScaleBias,
    ScaleScore,
    dual_squares,
    variance_directions,
)
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import inner, softmax, total
from bayes_irl.linalg.solvers import System

# One in this many of the common draws is used. Two draws add about 2% to a scale's variance.
THINNING = 6
# The terms are a few percent of what they correct, so their solves can be rough.
TOLERANCE = 1e-2
# In temperatures. Past this action scale choices are all but deterministic, and the expansion would
# drive the scale up without end. So it then widens the band rather than moves it.
HALF_TRUSTED = 2.0


class _Bend(NamedTuple):
    """What draws (S, A, draws) of the logits do beyond their linear effect."""

    odd: np.ndarray  # the part of the policy's change that turns with the draw's sign
    even: np.ndarray  # the part that does not
    passed: np.ndarray  # the move of the logits that the excess of later states brings
    swing: np.ndarray  # (S, 1, draws) the change in the multiplier


class SecondOrder(NamedTuple):
    """Around a mean with these `logits`, `excess` (S,) and `multiplier` (S,)."""

    linear: WithResidual
    system: System  # the policy's
    logits: np.ndarray
    excess: np.ndarray
    multiplier: np.ndarray

    def scale_bias(
        self, score: ScaleScore, dual: np.ndarray, noise: Noise, shifts: np.ndarray
    ) -> ScaleBias:
        """`shifts` are the linear model's draws under this `noise`."""
        linear, count = self.linear, shifts.shape[2] // THINNING
        shifts = np.ascontiguousarray(shifts[..., :count])
        bend, tilt = self._bend(shifts), -(self.multiplier[:, None] * linear.policy)[..., None]

        # The mean: the likelihood's true curvature, along the moves that each term's noise makes.
        *moves, following = self._moves(dual, noise, count)
        sds = np.where(linear.scales > 0, linear.scales, np.inf)[:, None]
        of_multiplier = np.array([np.einsum("sad,sad->s", each, tilt * each) for each in moves])
        of_spread, of_excess = (
            np.array([np.einsum("sad,sad->s", each, part) for each in moves]) / sds
            for part in (self._flattening(shifts, bend), self._passing(shifts, bend))
        )
        by_state = np.array([of_multiplier, of_spread, of_excess]) / (2 * count)

        # The variance: how far the residual follows the score's errors, and how its mean moves.
        skew = self._skew(bend)
        centred = (skew - skew.mean(axis=2, keepdims=True)) * np.sqrt(count / (count - 1))
        errors = np.concatenate([tilt * shifts, centred], axis=2)
        moved = linear.respond(np.zeros(errors.shape), errors, tolerance=TOLERANCE)
        drift = (self._skew(self._bend(shifts + moved.shift[..., :count] / 2)) - skew).mean(axis=2)
        terms = np.array(
            [
                *by_state.sum(axis=2),
                *(
                    dual_squares(linear, each) / (2 * count)
                    for each in np.split(moved.dual, 2, axis=2)
                ),
                inner(following, drift),
            ]
        )
        # Each order is smaller than the one before by about the variance of a logit, in the states
        # that tell of the scales.
        ratio = 2 * np.average(self.excess, weights=total(dual**2) + TINY)
        sampling = np.cov(by_state.sum(axis=0)) * len(self.excess)
        size = np.mean(linear.action_variance[linear.process.available])
        slope, trust = terms.sum(axis=0), 1 / (1 + (size / HALF_TRUSTED**2) ** 2)
        error = ratio**2 * terms.T @ terms + (1 - trust) ** 2 * np.outer(slope, slope) + sampling
        return ScaleBias(score.scales, score.trace, trust * slope, error)

    def _moves(self, dual: np.ndarray, noise: Noise, count: int) -> list[np.ndarray]:
        """The draws' part from each noise term at a scale of 1, and the mean's slopes in them."""
        linear = self.linear
        sds = np.sqrt(linear.process.available / linear.model.priors.weights)
        rewards = (
            linear.process.loading[..., None] * noise.state[:, None, :count],
            sds[..., None] * noise.action[..., :count],
            variance_directions(linear, dual),
        )
        moved = linear.respond(-np.concatenate(rewards, axis=2), tolerance=DRAW_TOLERANCE)
        return np.split(moved.shift, [count, 2 * count], axis=2)

    @property
    def _visits(self) -> np.ndarray:
        return total(self.linear.information)[:, None, None]

    @property
    def _occupancy(self) -> np.ndarray:
        """The visits that the start states and the policy imply. Fisher's takes the logged ones."""
        return self._visits + self.multiplier[:, None, None]

    def _pass_on(self, rewards: np.ndarray) -> np.ndarray:
        """The move of the logits under rewards (S, draws) that a state's actions share."""
        process = self.linear.process
        values = self.system.solve(rewards, tolerance=TOLERANCE)
        return rewards[:, None] * process.available[..., None] - process.shape(values)

    def _pass_back(self, score: np.ndarray) -> np.ndarray:
        """The transpose of `_pass_on`, as (S, 1, draws), for a score that sums to 0 in a state."""
        pull = self.linear.process.gather(score)
        return -self.system.solve(pull, transpose=True, tolerance=TOLERANCE)[:, None]

    def _bend(self, shifts: np.ndarray) -> _Bend:
        available, policy = self.linear.process.available, self.linear.policy[..., None]
        (up, up_excess), (down, down_excess) = (
            softmax(self.logits[..., None] + each, available) for each in (shifts, -shifts)
        )
        excess = ((up_excess + down_excess) / 2 - self.excess[:, None]) * available.any(1)[:, None]
        swing = self._pass_back(self._visits * policy * shifts)
        return _Bend((up - down) / 2, (up + down) / 2 - policy, self._pass_on(excess), swing)

    def _skew(self, bend: _Bend) -> np.ndarray:
        """The score's part of second order in the draws."""
        passed = self._visits * self.linear.policy[..., None] * bend.passed
        return -self._occupancy * bend.even - passed - bend.swing * bend.odd

    def _flattening(self, shifts: np.ndarray, bend: _Bend) -> np.ndarray:
        """The score's part of third order within a state: the mean policy overstates the news."""
        return self._occupancy * (self.linear.policy[..., None] * shifts - bend.odd)

    def _passing(self, shifts: np.ndarray, bend: _Bend) -> np.ndarray:
        """The score's part of third order between states."""
        (odd, even, passed, swing), visits = bend, self._visits
        policy = self.linear.policy[..., None]
        overlap = np.einsum("sad,sad->sd", odd, passed)
        # Through the excess, through the swing, and through the policy's own change.
        score = odd * self._pass_back(visits * (policy * passed + even) + swing * odd)
        score += visits * policy * self._pass_on(overlap)
        score += swing * policy * passed + visits * (odd * passed - policy * overlap[:, None])
        return -score
