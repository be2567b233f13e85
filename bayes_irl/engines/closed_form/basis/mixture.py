"""Draws around one mode: a mixture of Gaussians over the residual's scales."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayes_irl.engines.closed_form.basis.gaussian import Gaussian
from bayes_irl.engines.closed_form.basis.mode import Peak
from bayes_irl.engines.closed_form.basis.scales import Weighed
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.threads import one_blas_thread
from bayes_irl.model.priors import RootPrior

_SKEW_DRAWS = 32
# Each setting of the scales costs a factorisation, and only an sd is read from these draws.
_TRIAL_SETTINGS, _FLOOR_SETTINGS = 8, 32


@dataclass(frozen=True)
class Sample:
    """Draws from either engine."""

    coefficients: np.ndarray  # (J, K)
    reward: np.ndarray  # (J, p)
    error: np.ndarray  # (J, p)
    q: np.ndarray  # (J, p)
    scales: np.ndarray  # (J, scales), as `Model.scales` lists them
    # Each draw's own "lapse" and "discount" (J,), where they are learnt.
    chances: dict[str, np.ndarray] = field(default_factory=dict)


def draw(peak: Peak, count: int, rng: np.random.Generator) -> Sample:
    """Draws of the mixture, moved from its mode to the posterior's mean."""
    linear, few = peak.linear, peak.weighed.thinned(_TRIAL_SETTINGS)
    trial = _mixture(peak, peak.gaussian, few, _SKEW_DRAWS, rng)
    skew = linear.model.likelihood.skew_gradient(linear.q, trial.q - peak.q)
    change = linear.whitened(skew)
    # The skew is of second order, so it runs away where the logits are known only to within many
    # units. The posterior is then cut off on one side, and its mean about one sd from its mode.
    (typical,) = peak.weighed.thinned(1).scales
    tilted, plain = peak.gaussian.moved(change), peak.gaussian
    shift = tilted.given(typical).mean().reward - plain.given(typical).mean().reward
    change /= max(np.max(np.abs(shift) / (trial.reward.std(axis=0) + TINY)), 1)
    weighed = peak.sampler.refined(plain, peak.weighed, count, rng)
    sample = _mixture(peak, plain.moved(change), weighed, count, rng)
    plain.forget()
    return sample


def draw_floor(peak: Peak, count: int, rng: np.random.Generator) -> Sample:
    """Deviations of the reward that remain once the policy and dynamics are known."""
    linear = peak.linear
    sharp = linear.gaussian(0 * peak.gaussian.error_roots, 0 * linear.q, gain=300)
    sharp.observed, prior = np.zeros_like(sharp.observed), sharp.priors.coefficients
    centred = RootPrior(0 * prior.mean, prior.root, prior.description)
    sharp.priors = replace(sharp.priors, coefficients=centred)
    return _mixture(peak, sharp, peak.weighed.thinned(_FLOOR_SETTINGS), count, rng)


@one_blas_thread()
def _mixture(
    peak: Peak, model: Gaussian, weighed: Weighed, count: int, rng: np.random.Generator
) -> Sample:
    scales, weights = weighed.scales, weighed.weights
    edges = np.floor(np.r_[0, np.cumsum(weights)] * count + rng.random())
    shares = np.diff(edges).astype(int)
    order = rng.permutation(count)
    coefficients, reward, error = (each[order] for each in model.draw(scales, shares, rng))
    drawn_scales = np.repeat([each.values for each in scales], shares, axis=0)[order]
    return Sample(coefficients, reward, error, peak.linear.soft_q(reward + error), drawn_scales)
