"""Over listed states: what the data identify, and sums that are exact where all is Gaussian."""

import numpy as np
from scipy.sparse.linalg import spsolve
from scipy.special import ndtr

from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.findings import (
    MOSTLY_PRIOR,
    ONE_SIDED,
    PINNED,
    Identification,
    Interval,
    Verdict,
    band_levels,
)
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.quantiles import mixture_marginals
from bayes_irl.model.priors import COEFFICIENT_WIDTH

# The data's precision in a direction, as a multiple of the default prior's.
NO_INFORMATION, LITTLE_INFORMATION = 1e-6, 1.0
# Of the largest eigenvalue: one that is only round-off.
ROUND_OFF = 1e-14
# A feature's squared share in the free directions, or in the weak ones, that makes it so too.
FREE_SHARE, WEAK_SHARE = 1e-6, 0.1
# Of a contrast's length: a part in the cone of separation that is more than the solver's error.
SEPARATED = 1e-4
# In prior standard deviations: a contrast that moves this far along an open end is open too.
OPEN_DRIFT = 0.5


class Directions:
    """The directions in which the features' coefficients can move, by what the data say of each."""

    def __init__(self, mixture: Mixture) -> None:
        self._mixture, model = mixture, mixture.model
        self._count = count = len(model.source.coefficients)
        # Further terms are integrated out under their priors, as the noise terms already are.
        root, joined = model.priors.coefficients.root.toarray()[count:, count:], mixture.information
        hidden = np.linalg.solve(joined[count:, count:] + root.T @ root, joined[count:, :count])
        information = joined[:count, :count] - joined[:count, count:] @ hidden
        self._widths = widths = COEFFICIENT_WIDTH / model.differences[:count]
        values, vectors = np.linalg.eigh(information * np.outer(widths, widths))
        free = values < max(NO_INFORMATION, ROUND_OFF * values.max(initial=0))
        self._free, self._weak = vectors[:, free], vectors[:, ~free & (values < LITTLE_INFORMATION)]

    def identification(self, mean: np.ndarray) -> Identification:
        """`mean` is the posterior's, of the joined coefficients at temperature 1."""
        priors = self._mixture.model.priors
        below, above = self._mixture.shape.open_ends[:, : self._count]
        unidentified = np.sum(self._free**2, axis=1) > FREE_SHARE
        weak = (np.sum(self._weak**2, axis=1) > WEAK_SHARE) & ~(unidentified | below | above)
        widths = np.linalg.norm(priors.coefficients.covariance_root(), axis=1)
        distance = np.abs(mean - priors.coefficients.mean) / widths
        if (spreads := priors.spreads) is not None:
            # A learnt spread grows to fit, so only its own prior can hold the categories back.
            strain = np.append(spreads.values / spreads.widths, 0)[spreads.group]
            distance = np.where(spreads.group < 0, distance, strain)
        return Identification(unidentified, weak, below, above, distance[: self._count])

    def verdict(self, weights: np.ndarray) -> Verdict:
        mixture, shape = self._mixture, self._mixture.shape
        size = np.linalg.norm(weights * self._widths)
        if np.linalg.norm(weights * self._widths @ self._free) > np.sqrt(FREE_SHARE) * size:
            return Verdict("prior", "It can change without changing any logged choice.")
        weights = padded(mixture, weights)
        root = mixture.model.priors.coefficients.root
        prior_variance = np.sum(spsolve(root.T.tocsc(), weights) ** 2)
        if np.any(weights[shape.open_ends.any(axis=0)]):
            # A contrast can cancel the open direction, as between two actions that are both chosen.
            drift, span = np.ptp(shape.paths @ weights, axis=1).max(initial=0), shape.open_span
            separated = span is not None and np.linalg.norm(span @ weights) > SEPARATED * size
            if separated or drift > OPEN_DRIFT * np.sqrt(prior_variance):
                return ONE_SIDED
        if (
            np.sum((weights @ mixture.heaviest.coefficient_root) ** 2)
            > MOSTLY_PRIOR * prior_variance
        ):
            return Verdict("prior", "The data say less about it than the prior does.")
        return PINNED


def padded(mixture: Mixture, weights: np.ndarray) -> np.ndarray:
    """Weights on the features, as weights on the joined coefficients."""
    return np.pad(weights, (0, mixture.model.n_features - len(weights)))


def exact_sum(mixture: Mixture, name: str, weights: np.ndarray, prob: float) -> Interval:
    """Of the joined "coefficients" or of the "reward", where that is a mixture of Gaussians."""
    model, parts, shares = mixture.model, mixture.components, mixture.weights.ravel()
    means = np.array([np.vdot(weights, getattr(part, name)) for part in parts])
    if name == "reward":
        constants = weights.sum(axis=1) @ model.constants
        means += [constants @ part.coefficients for part in parts]
        variances = np.array([reward_variance(part.linearised(model), weights) for part in parts])
    else:
        variances = np.array([np.sum((weights @ part.coefficient_root) ** 2) for part in parts])
    mean, sd, (lower, upper) = mixture_marginals(shares, means, variances, band_levels(prob))
    positive = min(float(shares @ ndtr(means / np.sqrt(variances + TINY))), 1.0)
    mean, sd, lower, upper = (
        model.source.temperature * np.array([mean, sd, lower, upper])
    ).tolist()
    return Interval(mean, sd, lower, upper, positive)


def reward_variance(linear: Linearised, weights: np.ndarray) -> float:
    """Of a weighted sum of rewards: through the coefficients, and then given them."""
    moved = linear.model.features + linear.residual(linear.per_coefficient.dual, reported=True)
    variance = np.sum((np.tensordot(weights, moved, 2) @ linear.coefficient_root) ** 2)
    if isinstance(linear, WithResidual):
        spread = linear.residual(weights, reported=True)
        variance += max(np.vdot(spread, weights - linear.respond(spread).dual), 0)
    return float(variance)
