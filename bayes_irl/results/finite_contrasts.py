"""Contrasts over finite states, which are exact where the posterior is Gaussian."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import spsolve
from scipy.special import ndtr

from bayes_irl.data.labels import as_index, listing, locate
from bayes_irl.engines.closed_form.tabular.linearised import Linearised, WithResidual, linearise
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.errors import InputError
from bayes_irl.linalg.quantiles import mixture_marginals
from bayes_irl.model.priors import COEFFICIENT_WIDTH
from bayes_irl.results import contrasts
from bayes_irl.results.contrasts import MOSTLY_PRIOR, Band, Contrasts, Verdict
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.trouble import Identification, identify


class FiniteContrasts(Contrasts):
    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted.feature_names)
        self.fitted = fitted

    def coefficient_draws(self) -> np.ndarray:
        return self.fitted.problem.temperature * self.fitted.finder.coefficient_draws

    def coefficient_band(self, weights: np.ndarray, prob: float) -> Band:
        exact = _exact_band(self.fitted, weights, "coefficients", prob)
        return exact or super().coefficient_band(weights, prob)

    def coefficient_verdict(self, weights: np.ndarray) -> Verdict:
        model, mixture = self.fitted.model, self.fitted.result.approximation
        found = self._identification
        size = np.linalg.norm(weights * COEFFICIENT_WIDTH / model.spreads)
        if np.linalg.norm(weights @ found.free_directions) > 1e-3 * size:
            return Verdict("prior", "It can change without changing any logged choice.")
        prior_variance = np.sum(spsolve(model.priors.coefficients.root.T.tocsc(), weights) ** 2)
        if np.any(weights[found.unbounded_above | found.unbounded_below]):
            # A contrast can cancel the open direction, as between two actions that are both chosen.
            drift = np.ptp(mixture.shape.paths @ weights, axis=1).max(initial=0)
            span = mixture.shape.open_span
            separated = span is not None and np.linalg.norm(span @ weights) > 1e-4 * size
            if separated or drift > 0.5 * np.sqrt(prior_variance):
                return contrasts.ONE_SIDED
        variance = np.sum((weights @ mixture.heaviest.coefficient_root) ** 2)
        return contrasts.WEAK if variance > MOSTLY_PRIOR * prior_variance else contrasts.PINNED

    def over_pairs(self, weights: Any, of: str, prob: float) -> tuple[Band, Verdict]:
        fitted, model = self.fitted, self.fitted.model
        table = contrasts.checked_weights(_pair_weights(fitted, weights), "weights")
        band = _exact_band(fitted, table, of, prob) or _drawn_band(fitted, table, of, prob)
        if of == "policy":
            return band, self._if_visited(table, contrasts.SEEN)
        floor = fitted.unit(of) * np.sqrt(_variance(_with_endless_data(fitted), table))
        band["sd_floor"] = min(float(floor), band["sd"])
        if not model.priors.has_residual:
            return band, self.explained_verdict(model.features, table)
        if np.abs(model.process.gather(table)).max() > 1e-9 * np.abs(table).max():
            return band, contrasts.SHAPED
        return band, self._if_visited(table, contrasts.UNSHAPED)

    @cached_property
    def _identification(self) -> Identification:
        return identify(self.fitted)

    def _if_visited(self, weights: np.ndarray, verdict: Verdict) -> Verdict:
        unvisited = weights.any(axis=1) & (self.fitted.model.visits == 0)
        if self.fitted.demos is None or not unvisited.any():
            return verdict
        states = listing(self.fitted.problem.states[unvisited])
        note = f"No choice was logged in the states {states}, so the model fills in."
        return Verdict("prior", note)


def _pair_weights(fitted: Fitted, weights: Any) -> np.ndarray:
    problem = fitted.problem
    if not isinstance(weights, Mapping):
        return problem.pair_array(weights, "weights")
    labels, actions, values = contrasts.read_pairs(weights, problem.actions)
    states = locate(as_index(labels), problem.states, "state", "weights")
    pairs = states * problem.n_actions + actions
    if (missing := ~problem.available.ravel()[pairs]).any():
        pair = problem.describe_pair(pairs[missing][0])
        raise InputError(f"weights: {pair} is unavailable, so it has no reward. Leave it out.")
    return np.bincount(pairs, values, problem.available.size).reshape(problem.available.shape)


def _exact_band(fitted: Fitted, weights: np.ndarray, of: str, prob: float) -> Band | None:
    """None unless the quantity's posterior is a mixture of Gaussians."""
    result, levels = fitted.result, np.array([1 - prob, 1 + prob]) / 2
    if not (isinstance(result, Mixture) and result.has_gaussian(of)):
        return None
    parts, shares = result.components, result.weights.ravel()
    means = np.array([np.vdot(weights, getattr(part, of)) for part in parts])
    if of == "reward":
        constants = weights.sum(axis=1) @ result.model.constants
        means += [constants @ part.coefficients for part in parts]
    variances = np.array(
        [
            np.sum((weights @ part.coefficient_root) ** 2)
            if of == "coefficients"
            else _variance(part.linearised(result.model), weights)
            for part in parts
        ]
    )
    (mean, sd, ends), unit = mixture_marginals(shares, means, variances, levels), fitted.unit(of)
    positive = shares @ ndtr(means / np.sqrt(variances + 1e-300))
    return contrasts.named_band(unit * mean, unit * sd, unit * ends, positive)


def _drawn_band(fitted: Fitted, weights: np.ndarray, of: str, prob: float) -> Band:
    batches = (fitted.finder.values(of, draws) for _, draws in fitted.result.batches())
    values = np.concatenate([np.tensordot(weights, each, 2) for each in batches])
    return contrasts.band_of_draws(fitted.unit(of) * values, prob, "weibull")


def _variance(linear: Linearised, weights: np.ndarray) -> float:
    """Of a weighted sum of rewards: through the coefficients, and then given them."""
    moved = linear.model.features + linear.residual(linear.per_coefficient.pull, reported=True)
    variance = np.sum((np.tensordot(weights, moved, 2) @ linear.coefficient_root) ** 2)
    if isinstance(linear, WithResidual):
        spread = linear.residual(weights, reported=True)
        variance += max(np.vdot(spread, weights - linear.respond(spread).pull), 0)
    return float(variance)


def _with_endless_data(fitted: Fitted) -> Linearised:
    mixture = fitted.result.approximation
    scales, policy = np.sqrt(mixture.scales.moment(2)), mixture.heaviest.policy
    return linearise(fitted.model, policy, scales, np.zeros(policy.shape), known=True)
