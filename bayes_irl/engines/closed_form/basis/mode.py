"""The posterior over rewards, by linearising the soft Bellman equation around the fitted Q.

The reward is the features' part plus a Gaussian process residual, and Q = reward + γ E[value(s')].
Around a Q the value is linear in Q and the log-likelihood quadratic, so the model is Gaussian.
Solving it and moving Q there, until Q stays, is Fisher scoring.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh, solve_triangular

from bayes_irl.engines.closed_form.basis.gaussian import BasisPriors, Gaussian, Scales
from bayes_irl.engines.closed_form.basis.scales import ScaleSampler, Weighed
from bayes_irl.spaces.basis.design import Design, Expansion
from bayes_irl.spaces.basis.dynamics import Dynamics

_ROUNDS = 40
_ADAPTIVE_ROUNDS = 10
_LARGEST_STEP = 1.5
_CUTS, _SPARE_NATS = 6, 10.0
_LEAST_SIGNAL_TO_NOISE = 2.0


@dataclass(frozen=True)
class BasisModel:
    design: Design
    dynamics: Dynamics
    priors: BasisPriors

    def expand(self, q: np.ndarray) -> Expansion:
        """One pass over the log, which leaves out the soft value if nothing reads it."""
        needs_value = bool(self.dynamics.steps or self.design.n_features or self.priors.potential)
        return self.design.expand(q, value=needs_value)


class LinearisedBasis:
    """The model around one Q."""

    def __init__(self, model: BasisModel, q: np.ndarray, expansion: Expansion):
        self.model, self.q, self.expansion = model, q, expansion
        self.lookahead = model.dynamics.lookahead(model.design)
        self.bellman = np.eye(self.lookahead.shape[1]) - expansion.value_slope @ self.lookahead
        self.slope = np.linalg.solve(self.bellman, expansion.value_slope)
        self.offset = np.linalg.solve(self.bellman, expansion.value_offset)
        scale = np.sqrt(np.diag(expansion.information))
        scale[scale <= 1e-150] = 1.0
        strengths, vectors = np.linalg.eigh(expansion.information / np.outer(scale, scale))
        keep = strengths > 1e-12 * strengths[-1]
        self._root = (vectors[:, keep] * np.sqrt(strengths[keep])).T * scale
        self._whitener = (vectors[:, keep] / np.sqrt(strengths[keep])).T / scale

    def potential(self, reward: np.ndarray) -> np.ndarray:
        return reward @ self.slope.T + self.offset

    def soft_q(self, reward: np.ndarray) -> np.ndarray:
        return reward + self.potential(reward) @ self.lookahead.T

    def gaussian(self, error_roots: np.ndarray, gradient: np.ndarray, gain: float = 1) -> Gaussian:
        """The Gaussian model, with the data's precision multiplied by `gain` squared."""
        loading = self._root + self._root @ self.lookahead @ self.slope
        observed = self._root @ (self.q - self.lookahead @ self.offset) + self._whitener @ gradient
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


def find_peak(
    model: BasisModel, q: np.ndarray, expansion: Expansion, rng: np.random.Generator
) -> Peak:
    """Fisher scoring from `q` and its `expansion`, averaging over the scales in each round."""
    design = model.design
    sampler = ScaleSampler(model.priors, rng)
    potential = _first_potential(model, q, expansion)
    longest, last_step = 1.0, np.zeros(design.size)
    prior_information = last_information = np.diag(model.priors.coefficient_precision)
    for round_ in range(_ROUNDS):
        linear = LinearisedBasis(model, q, expansion)
        error_roots = model.dynamics.error_roots(design, potential)
        adapt = round_ < _ADAPTIVE_ROUNDS
        gaussian = linear.gaussian(error_roots, expansion.gradient)
        weighed = sampler.weigh(gaussian, adapt)
        acting = (weighed.mean.reward + weighed.mean.error)[0]
        step = linear.soft_q(acting) - q
        # The step's squared length in standard errors, summed over every direction.
        length = step @ expansion.information @ step
        # A far-out row that is nearly certain can hold a coefficient still for many short steps.
        # It shows in the coefficient's information, which falls at each of them.
        information = np.diag(expansion.information)[: design.n_features] + prior_information
        is_steady = np.allclose(information, last_information, rtol=0.2, atol=0)
        last_information = information
        converged = round_ > 0 and length < 0.05 and is_steady
        if converged and (sampler.settled or not adapt):
            break
        if round_ > 3 and step @ expansion.information @ last_step < -length / 2:
            longest = max(longest / 2, 0.1)  # the steps are swinging back and forth
        share = min(longest, _LARGEST_STEP / max(design.typical_change(step), 1e-300))
        last_step, expansion = _safe_step(model, q, share * step, expansion)
        q = q + last_step
        potential += (longest if round_ else 1) * (linear.potential(acting) - potential)
    return Peak(linear, gaussian, weighed, linear.q + step, bool(converged))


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
    scales = Scales(float(priors.scales[0].quantile(np.array(0.5))), 0.0, len(priors.roots) // 2)
    return linear.potential(gaussian.given(scales).solve().reward[0])


def _safe_step(
    model: BasisModel, q: np.ndarray, step: np.ndarray, here: Expansion
) -> tuple[np.ndarray, Expansion]:
    """The step, and the expansion at its end.

    It is cut short if it makes a far-out choice all but impossible: there is no way back from that.
    """
    for cuts in range(_CUTS):
        taken = step / 4**cuts
        there = model.expand(q + taken)
        gain, cost = here.gradient @ taken, taken @ here.information @ taken / 2
        if there.log_likelihood > here.log_likelihood + gain - 3 * cost - _SPARE_NATS:
            break
    return taken, there


@dataclass(frozen=True)
class Sample:
    """Draws from either engine."""

    coefficients: np.ndarray  # (J, K)
    reward: np.ndarray  # (J, p)
    error: np.ndarray  # (J, p)
    q: np.ndarray  # (J, p)
    scales: np.ndarray  # (J, 2): state and action


def draw(peak: Peak, count: int, rng: np.random.Generator) -> Sample:
    """Draws of the Gaussian mixture, moved from its mode to the posterior's mean."""
    linear = peak.linear
    trial = _mixture(peak, peak.gaussian, 32, rng)
    gradient = linear.expansion.gradient + linear.model.design.skew_gradient(
        linear.q, trial.q - peak.q
    )
    return _mixture(peak, linear.gaussian(peak.gaussian.error_roots, gradient), count, rng)


def draw_floor(peak: Peak, count: int, rng: np.random.Generator) -> Sample:
    """Deviations of the reward that remain once the policy and dynamics are known."""
    linear = peak.linear
    sharp = linear.gaussian(0 * peak.gaussian.error_roots, 0 * linear.q, gain=300)
    sharp.observed, prior = np.zeros_like(sharp.observed), sharp.priors.coefficients
    sharp.priors = replace(sharp.priors, coefficients=replace(prior, mean=0 * prior.mean))
    return _mixture(peak, sharp, count, rng)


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
    part = peak.gaussian.given(Scales(0.0, 0.0, 0))
    # Only noise that looks like the features' own effect on choices can pass for it.
    effects = np.linalg.qr(solve_triangular(part.factor, part.model.on_coefficients, lower=True))[0]
    seen = solve_triangular(part.factor.T, effects).T
    noise = sum(
        step.noise_products(peak.linear.slope[:, :count].T, seen @ loading)
        for step, loading in zip(model.dynamics.steps, part.model.on_errors, strict=False)
    )
    precision = model.priors.coefficient_precision
    noise = model.dynamics.discount**2 * noise + 1e-7 * precision
    noise += 1e-12 * np.diag(np.diag(part.information))
    # Single features come first: a search over combinations would blur them with the others.
    alone = np.diag(part.information) < _LEAST_SIGNAL_TO_NOISE * np.diag(noise)
    rest = np.eye(count)[:, ~alone]
    ratios, vectors = eigh(rest.T @ part.information @ rest, rest.T @ noise @ rest)
    blind = np.hstack([np.eye(count)[:, alone], rest @ vectors[:, ratios < _LEAST_SIGNAL_TO_NOISE]])
    return blind @ np.linalg.inv(np.linalg.cholesky(blind.T @ precision @ blind)).T


def _mixture(peak: Peak, model: Gaussian, count: int, rng: np.random.Generator) -> Sample:
    scales, weights, _ = peak.weighed
    edges = np.floor(np.r_[0, np.cumsum(weights)] * count + rng.random())
    shares = np.diff(np.minimum(edges, count)).astype(int)
    shares[weights.argmax()] += count - shares.sum()
    solutions = [
        model.given(setting).solve(share, rng)
        for setting, share in zip(scales, shares, strict=True)
        if share
    ]
    order = rng.permutation(count)
    coefficients, reward, error = (
        np.vstack(arrays)[order] for arrays in zip(*solutions, strict=True)
    )
    drawn_scales = np.repeat(np.array(scales)[:, :2], shares, axis=0)[order]
    return Sample(coefficients, reward, error, peak.linear.soft_q(reward + error), drawn_scales)
