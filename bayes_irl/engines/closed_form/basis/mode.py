"""The posterior over rewards, by linearising the soft Bellman equation around the fitted Q.

The reward is the features' part plus a Gaussian process residual, and Q = reward + γ E[value(s')].
Around a Q the value is linear in Q and the log-likelihood quadratic, so the model is Gaussian.
Solving it and moving Q there, until Q stays, is Fisher scoring.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import eigh, lapack, solve_triangular

from bayes_irl.engines.closed_form.ascent import Proposal, climb
from bayes_irl.engines.closed_form.basis.gaussian import BasisPriors, Gaussian
from bayes_irl.engines.closed_form.basis.likelihood import BasisLikelihood, Expansion
from bayes_irl.engines.closed_form.basis.scales import ScaleSampler, Weighed
from bayes_irl.linalg.floats import TINY
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.dynamics import Dynamics

_ROUNDS = 40
_ADAPTIVE_ROUNDS = 10
# In temperatures: the most that a step may change a typical logit.
_LARGEST_STEP = 1.5
_LEAST_DAMPING = 0.1
# The prior moves from round to round, so only a step that makes some far-out choice all but
# impossible is cut short. There would be no way back from that.
_SPARE_NATS = 10.0
# The search ends on a step this short, in squared standard errors over all directions, once no
# coefficient's information has changed by more than this share.
_NEAR, _STEADY = 0.05, 0.2
_LEAST_SIGNAL_TO_NOISE = 2.0
_FEW_SETTINGS = 16
# Of a column's information, the share that sums over a long log can get wrong.
_ROUND_OFF = 1e-11

type Position = tuple[np.ndarray, Expansion]  # a Q, and the likelihood around it


@dataclass(frozen=True)
class BasisModel:
    likelihood: BasisLikelihood
    dynamics: Dynamics
    priors: BasisPriors

    @property
    def design(self) -> Design:
        return self.likelihood.design

    def expand(self, q: np.ndarray) -> Expansion:
        """One pass over the log, which leaves out the soft value if nothing reads it."""
        needs_value = bool(self.dynamics.steps or self.design.n_features or self.priors.potential)
        return self.likelihood.expand(q, value=needs_value)

    def chance(self, name: str) -> float:
        """The "lapse" or the "discount"."""
        return self.likelihood.lapse if name == "lapse" else self.dynamics.discount

    def at(self, name: str, value: float) -> Self:
        if name == "lapse":
            return replace(self, likelihood=replace(self.likelihood, lapse=value))
        return replace(self, dynamics=replace(self.dynamics, discount=value))


class LinearisedBasis:
    """The model around one Q."""

    def __init__(self, model: BasisModel, q: np.ndarray, expansion: Expansion):
        self.model, self.q, self.expansion = model, q, expansion
        self.lookahead = model.dynamics.lookahead(model.design)
        self.bellman = np.eye(self.lookahead.shape[1]) - expansion.value_slope @ self.lookahead
        self.slope = np.linalg.solve(self.bellman, expansion.value_slope)
        self.offset = np.linalg.solve(self.bellman, expansion.value_offset)
        scale = np.sqrt(np.maximum(np.diag(expansion.information), 0))
        scale[scale**2 <= TINY] = 1.0  # a feature that the actions share has no information
        # Cholesky with pivots stops where the rest is round-off.
        scaled = expansion.information / np.outer(scale, scale)
        factor, order, rank, _ = lapack.dpstrf(scaled, tol=_ROUND_OFF, lower=True)
        self._root = np.tril(factor[:, :rank])[order.argsort()].T * scale
        self._pivots = order[:rank] - 1

    def potential(self, reward: np.ndarray) -> np.ndarray:
        return reward @ self.slope.T + self.offset

    def soft_q(self, reward: np.ndarray) -> np.ndarray:
        return reward + self.potential(reward) @ self.lookahead.T

    def whitened(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients (p, m) of the log likelihood in Q, as changes of what `gaussian` observes."""
        return solve_triangular(self._root[:, self._pivots], gradients[self._pivots], trans="T")

    def gaussian(self, error_roots: np.ndarray, gradient: np.ndarray, gain: float = 1) -> Gaussian:
        """The Gaussian model, with the data's precision multiplied by `gain` squared."""
        loading = self._root + self._root @ self.lookahead @ self.slope
        observed = self._root @ (self.q - self.lookahead @ self.offset) + self.whitened(gradient)
        loading, observed = gain * loading, gain * observed
        if self.model.priors.potential is not None:
            rows, targets = self.model.priors.potential
            loading = np.vstack([loading, rows @ self.slope])
            observed = np.r_[observed, targets - rows @ self.offset]
        return Gaussian(loading, observed, self.expansion.overlap, error_roots, self.model.priors)


@dataclass(frozen=True)
class Peak:
    """Where the rounds ended."""

    linear: LinearisedBasis
    gaussian: Gaussian
    weighed: Weighed
    q: np.ndarray  # (p,)
    converged: bool
    sampler: ScaleSampler
    potential: np.ndarray  # (m,), which sets how much the dynamics' errors matter
    is_rough: bool  # whether it ended early on a `tolerance`, a longer step away from `linear`

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation, at this lapse rate and discount."""
        here = self.linear.expansion
        gain = np.sum(self.linear.whitened(here.gradient) ** 2) / 2
        return here.log_likelihood + gain + self.weighed.log_evidence

    def coefficient_sds(self) -> np.ndarray:
        scales, weights = self.weighed.thinned(_FEW_SETTINGS)[:2]
        variances = [np.diag(np.linalg.inv(self.gaussian.given(x).precision)) for x in scales]
        return np.sqrt(weights @ variances)

    def refit(
        self, model: BasisModel, sharper: float = 1, rounds: int = _ROUNDS, tolerance: float = 0
    ) -> "Peak":
        """That of a model much like its own, whose Q may be about so many times `sharper`."""
        # An unfinished search has not tried its last step.
        q = sharper * (self.q if self.converged else self.linear.q)
        search = _Search(model, q, copy(self.sampler), tolerance, sharper * self.potential)
        if self.converged and model.dynamics is self.linear.model.dynamics:
            search.follow(self.linear.expansion)
        return _climb(search, q, rounds)

    def shifted(self, change: np.ndarray) -> Self:
        """With the coefficients' mode moved."""
        mean = self.weighed.mean._replace(coefficients=self.weighed.mean.coefficients + change)
        return replace(self, weighed=self.weighed._replace(mean=mean))


def find_peak(
    model: BasisModel, q: np.ndarray, sampler: ScaleSampler, tolerance: float = 0
) -> Peak:
    """The mode in Q, from `q`. Each round averages over the scales.

    It ends early on a step that should land within a `tolerance`, in squared standard errors.
    """
    return _climb(_Search(model, q, sampler, tolerance), q, _ROUNDS)


def _climb(search: "_Search", q: np.ndarray, rounds: int) -> Peak:
    _, converged = climb(search.propose, (q, search.first), rounds)
    linear, gaussian, weighed, step = search.last
    # What follows needs one prior on the coefficients, so it takes their scales' mean.
    mean = weighed.weights @ [each.values for each in weighed.scales]
    linear.model = replace(search.model, priors=search.model.priors.at(mean))
    q = linear.q + step
    gaussian.forget()
    return Peak(
        linear, gaussian, weighed, q, converged, search.sampler, search.potential, search.is_rough
    )


class _Search:
    """What one round hands to the next: the scales' sampler, the potential, and the last step."""

    last: tuple[LinearisedBasis, Gaussian, Weighed, np.ndarray]

    def __init__(
        self,
        model: BasisModel,
        q: np.ndarray,
        sampler: ScaleSampler,
        tolerance: float,
        potential: np.ndarray | None = None,
    ) -> None:
        self.model, self.first, self.sampler = model, model.expand(q), sampler
        self.potential = _first_potential(model, q, self.first) if potential is None else potential
        self._round, self._damping, self._tolerance = 0, 1.0, tolerance
        self._information: np.ndarray | None = None
        self.is_rough = False
        if not (model.dynamics.steps or model.design.n_features):
            self.follow(self.first)

    def follow(self, last: Expansion) -> None:
        """Take the potential as settled, so that one round may be enough."""
        self._information = self._on_coefficients(last)

    def _on_coefficients(self, here: Expansion) -> np.ndarray:
        information = np.diag(here.information)[: self.model.design.n_features]
        return information + np.diag(self.model.priors.coefficient_precision)

    def propose(self, position: Position, last_share: float) -> Proposal[Position]:
        (q, here), model, design = position, self.model, self.model.design
        linear, adapt = LinearisedBasis(model, q, here), self._round < _ADAPTIVE_ROUNDS
        gaussian = linear.gaussian(
            model.dynamics.error_roots(design, self.potential), here.gradient
        )
        weighed = self.sampler.weigh(gaussian, adapt)
        acting = (weighed.mean.reward + weighed.mean.error)[0]
        step = linear.soft_q(acting) - q
        slope = step @ here.information @ step

        # A far-out row that is nearly certain can hold a coefficient still for many short steps.
        # It shows in the coefficient's information, which falls at each of them.
        information, before = self._on_coefficients(here), self._information
        is_steady = before is not None and np.allclose(information, before, rtol=_STEADY, atol=0)
        # Newton's step errs by a share of itself, which is about its change in the logits.
        change = design.typical_change(step)
        self.is_rough = bool(slope >= _NEAR and slope * change**2 < self._tolerance)
        is_near = bool((slope < _NEAR or self.is_rough) and is_steady)
        if self._round > 3 and last_share * step @ here.information @ self.last[3] < -slope / 2:
            self._damping = max(self._damping / 2, _LEAST_DAMPING)  # the steps swing back and forth
        moved = linear.potential(acting) - self.potential
        self.potential = self.potential + (self._damping if self._round else 1) * moved
        self.last, self._information = (linear, gaussian, weighed, step), information
        self._round += 1

        def take(share: float) -> tuple[Position, float]:
            """The gain is the linear model's, with the exact likelihood in place of its own."""
            there = model.expand(q + share * step)
            gain = (
                there.log_likelihood - here.log_likelihood + share * (slope - here.gradient @ step)
            )
            return (q + share * step, there), gain + _SPARE_NATS

        longest = _LARGEST_STEP / max(change, _LARGEST_STEP / self._damping)
        is_done = is_near and (self.sampler.settled or not adapt)
        return Proposal(slope, longest, take, is_done, is_near)


def _first_potential(model: BasisModel, q: np.ndarray, expansion: Expansion) -> np.ndarray:
    """The potential if the look ahead, and no residual of the actions, explained the choices.

    The dynamics' error grows with the potential. From a flat one the rounds would take the dynamics
    as exact, their noise would rule out any other potential, and it would stay flat.
    """
    flat = np.zeros(model.design.basis.size)
    if not model.dynamics.steps:
        return flat
    linear, priors = LinearisedBasis(model, q, expansion), model.priors
    gaussian = linear.gaussian(model.dynamics.error_roots(model.design, flat), expansion.gradient)
    scales = priors.setting(
        float(priors.scales[0].quantile(0.5)), 0.0, len(priors.basis.roots) // 2
    )
    return linear.potential(gaussian.given(scales).mean().reward[0])


def blind_directions(peak: Peak) -> np.ndarray:
    """Combinations (K, B) of the coefficients that act on choices by regression noise alone.

    A feature that no action can influence is pure shaping, yet estimated dynamics make it look
    slightly influenced, and its coefficient would seem to be pinned near 0. The combinations are
    orthonormal under the prior's precision.
    """
    model = peak.linear.model
    count = model.design.n_features
    if not count:
        return np.zeros((0, 0))
    part = peak.gaussian.given(model.priors.setting(0.0, 0.0, 0))
    # Only noise that looks like the features' own effect on choices can pass for it.
    effects = np.linalg.qr(solve_triangular(part.factor, part.model.on_coefficients, lower=True))[0]
    seen = solve_triangular(part.factor.T, effects).T
    noise = sum(
        step.noise_products(peak.linear.slope[:, :count].T, seen @ loading)
        for step, loading in zip(model.dynamics.steps, part.model.on_errors, strict=False)
    )
    precision = model.priors.coefficient_precision
    # Even with no noise, information is none if it is far under the prior's, or is round-off.
    noise = model.dynamics.discount**2 * noise + 1e-7 * precision
    noise += 1e-12 * np.diag(np.diag(part.information))
    # Single features come first: a search over combinations would blur them with the others.
    alone = np.diag(part.information) < _LEAST_SIGNAL_TO_NOISE * np.diag(noise)
    rest = np.eye(count)[:, ~alone]
    ratios, vectors = eigh(rest.T @ part.information @ rest, rest.T @ noise @ rest)
    blind = np.hstack([np.eye(count)[:, alone], rest @ vectors[:, ratios < _LEAST_SIGNAL_TO_NOISE]])
    return blind @ np.linalg.inv(np.linalg.cholesky(blind.T @ precision @ blind)).T
