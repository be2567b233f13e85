"""Bands for combinations of coefficients or rewards, and whether the data identify them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.linalg import spsolve
from scipy.special import ndtr

from bayes_irl.errors import InputError
from bayes_irl.inference.linearised import Linearised, WithResidual, linearise
from bayes_irl.inference.mixture import Mixture
from bayes_irl.inference.priors import COEFFICIENT_WIDTH
from bayes_irl.numerics.quantiles import mixture_marginals
from bayes_irl.problem.labels import as_index, listing, locate, show
from bayes_irl.problem.transitions import real_array
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.summaries import check_request
from bayes_irl.results.trouble import Identification, identify

CONTRASTED = ("coefficients", "reward", "policy")
# A posterior that keeps this share of the prior's variance is mostly the prior.
MOSTLY_PRIOR = 0.5


class Verdict(NamedTuple):
    identified_by: str  # "data" or "prior"
    note: str


def contrast(fitted: Fitted, weights: Any, of: str, prob: float) -> pd.Series:
    if of not in CONTRASTED:
        raise InputError(f"`of` must be one of {listing(CONTRASTED)}, but it is {of!r}.")
    check_request(of, prob)
    if of == "coefficients":
        vector = feature_weights(fitted, weights, "weights")
    else:
        vector = _pair_weights(fitted, weights)
    band = _band(fitted, vector, of, prob)
    variance = (band["sd"] / fitted.unit(of)) ** 2
    if of == "coefficients":
        verdict = coefficient_verdict(fitted, identify(fitted), vector)
    elif of == "policy":
        verdict = _visited_verdict(fitted, vector, "Choices show the policy directly.")
    else:
        floor = np.sqrt(min(_variance(_with_endless_data(fitted), vector), variance))
        band["sd_floor"] = float(fitted.unit(of) * floor)
        verdict = _reward_verdict(fitted, vector)
    return pd.Series(band | verdict._asdict(), name=of)


def ratio(fitted: Fitted, numerator: Any, denominator: Any, prob: float) -> pd.Series:
    check_request("coefficients", prob)
    top = feature_weights(fitted, numerator, "numerator")
    bottom = feature_weights(fitted, denominator, "denominator")
    draws = fitted.result.coefficient_draws
    levels = [0.5, (1 - prob) / 2, (1 + prob) / 2]
    ratios = (top @ draws) / (bottom @ draws)
    verdicts = [coefficient_verdict(fitted, identify(fitted), each) for each in (top, bottom)]
    verdict = max(verdicts, key=lambda each: each.identified_by == "prior")
    divisor = _band(fitted, bottom, "coefficients", prob)
    if verdict.identified_by == "data" and divisor["lower"] < 0 < divisor["upper"]:
        verdict = Verdict("prior", "The denominator may be 0, so the data do not bound the ratio.")
    band = dict(
        zip(["median", "lower", "upper"], np.quantile(ratios, levels).tolist(), strict=True)
    )
    signed = {"probability_positive": float(np.mean(ratios > 0))}
    return pd.Series(band | signed | verdict._asdict(), name="ratio")


def probability(
    fitted: Fitted, first: Any, second: Any, state: Any, of: str | None, prob: float
) -> pd.Series:
    of = of or ("coefficients" if state is None else "reward")
    if (state is None) != (of == "coefficients"):
        raise InputError("Give a `state` to compare two actions, and none to compare two features.")
    if first == second:
        raise InputError(f"Name two different things to compare, not {show(first)} twice.")
    keys = (first, second) if state is None else ((state, first), (state, second))
    found = contrast(fitted, dict(zip(keys, (1, -1), strict=True)), of, prob)
    found = found.rename({"probability_positive": "probability"})
    return found[["probability", *found.index.drop("probability")]]


def feature_weights(fitted: Fitted, weights: Any, name: str) -> np.ndarray:
    """(K,) from a feature's name, from names mapped to weights, or from a weight for each."""
    names = fitted.feature_names
    if not len(names):
        raise InputError('This fit has no features. Use `contrast(weights, of="reward")`.')
    if not isinstance(weights, Mapping | pd.Series | list | np.ndarray):
        weights = {weights: 1.0}
    if isinstance(weights, list | np.ndarray):
        vector = real_array(weights, name)
        if vector.shape != names.shape:
            raise InputError(f"`{name}` needs a number for each of {listing(names)}.")
    else:
        keys = pd.Index(list(weights.keys()), tupleize_cols=False)
        values = real_array([value for _, value in weights.items()], name)
        vector = np.bincount(locate(keys, names, "feature", name), values, len(names))
    return _checked(vector, name)


def _pair_weights(fitted: Fitted, weights: Any) -> np.ndarray:
    problem = fitted.problem
    if not isinstance(weights, Mapping):
        return _checked(problem.pair_array(weights, "weights"), "weights")
    if not weights or not all(isinstance(key, tuple) and len(key) == 2 for key in weights):
        raise InputError("`weights` must map pairs to numbers, as in {(state, action): 1}.")
    states = locate(as_index([key[0] for key in weights]), problem.states, "state", "weights")
    actions = locate(as_index([key[1] for key in weights]), problem.actions, "action", "weights")
    pairs = states * problem.n_actions + actions
    if (missing := ~problem.available.ravel()[pairs]).any():
        pair = problem.describe_pair(pairs[missing][0])
        raise InputError(f"weights: {pair} is unavailable, so it has no reward. Leave it out.")
    summed = np.bincount(
        pairs, real_array(list(weights.values()), "weights"), problem.available.size
    )
    return _checked(summed.reshape(problem.available.shape), "weights")


def _checked(vector: np.ndarray, name: str) -> np.ndarray:
    if not (np.isfinite(vector).all() and vector.any()):
        raise InputError(f"`{name}` must be finite numbers that are not all 0.")
    return vector


def _band(fitted: Fitted, weights: np.ndarray, of: str, prob: float) -> dict[str, float]:
    """Exact for a mixture of Gaussians, and otherwise from the draws."""
    result, levels = fitted.result, np.array([1 - prob, 1 + prob]) / 2
    if isinstance(result, Mixture) and result.shape.is_gaussian and of != "policy":
        parts, shares = result.components, result.weights.ravel()
        means = np.array([np.vdot(weights, getattr(part, of)) for part in parts])
        variances = np.array(
            [
                np.sum((weights @ part.coefficient_root) ** 2)
                if of == "coefficients"
                else _variance(part.linearised(result.model), weights)
                for part in parts
            ]
        )
        mean, sd, ends = mixture_marginals(shares, means, variances, levels)
        positive = shares @ ndtr(means / np.sqrt(variances + 1e-300))
    else:
        if of == "coefficients":
            values = weights @ result.coefficient_draws
        else:
            batches = (fitted.finder.values(of, draws) for _, draws in result.batches())
            values = np.concatenate([np.tensordot(weights, each, 2) for each in batches])
        mean, sd, ends = values.mean(), values.std(ddof=1), np.quantile(values, levels)
        positive = np.mean(values > 0)
    band = fitted.unit(of) * np.array([mean, sd, *ends])
    names = ["mean", "sd", "lower", "upper", "probability_positive"]
    return dict(zip(names, [*band.tolist(), min(float(positive), 1.0)], strict=True))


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


def coefficient_verdict(fitted: Fitted, found: Identification, weights: np.ndarray) -> Verdict:
    model, mixture = fitted.model, fitted.result.approximation
    size = np.linalg.norm(weights * COEFFICIENT_WIDTH / model.spreads)
    if np.linalg.norm(weights @ found.free_directions) > 1e-3 * size:
        return Verdict("prior", "It can change without changing any logged choice.")
    prior_variance = np.sum(spsolve(model.priors.coefficients.root.T.tocsc(), weights) ** 2)
    if np.any(weights[found.unbounded_above | found.unbounded_below]):
        # A contrast can cancel the open direction, as between two actions that are both chosen.
        drift = np.ptp(mixture.shape.paths @ weights, axis=1).max(initial=0)
        if drift > 0.5 * np.sqrt(prior_variance):
            return Verdict("prior", "The data bound it on one side at most.")
    variance = np.sum((weights @ mixture.heaviest.coefficient_root) ** 2)
    if variance > MOSTLY_PRIOR * prior_variance:
        return Verdict("prior", "The data say less about it than the prior does.")
    return Verdict("data", "The choices pin it down, given these features.")


def _reward_verdict(fitted: Fitted, weights: np.ndarray) -> Verdict:
    model = fitted.model
    explained = np.tensordot(weights, model.features, 2)
    if not model.priors.has_residual:
        if not explained.any():
            return Verdict("prior", "The features make it 0, whatever the data.")
        return coefficient_verdict(fitted, identify(fitted), explained)
    if np.abs(model.process.gather(weights)).max() > 1e-9 * np.abs(weights).max():
        return Verdict(
            "prior",
            "Shaping changes it and no choice. It is pinned down only by the assumption that the "
            "residual is small, so no amount of data takes its sd below `sd_floor`.",
        )
    return _visited_verdict(fitted, weights, "Shaping leaves it alone, so choices pin it down.")


def _visited_verdict(fitted: Fitted, weights: np.ndarray, note: str) -> Verdict:
    unvisited = weights.any(axis=1) & (fitted.model.visits == 0)
    if fitted.demos is None or not unvisited.any():
        return Verdict("data", note)
    states = listing(fitted.problem.states[unvisited])
    return Verdict("prior", f"No choice was logged in the states {states}, so the model fills in.")
