"""Bands for combinations of coefficients or rewards, and whether the data identify them."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Label, Weights
from bayes_irl.data.arguments import real_array
from bayes_irl.data.labels import listing, locate, show
from bayes_irl.engines.findings import Verdict, band_levels
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.results.summaries import check_prob
from bayes_irl.spaces.survey import StateList, checked_weights

CONTRASTED = ("coefficients", "reward", "policy")


def contrast(fit: Fit, weights: Weights, of: str, prob: float) -> pd.Series:
    if of not in CONTRASTED:
        raise InputError(f"`of` must be one of {listing(CONTRASTED)}, but it is {of!r}.")
    check_prob(prob)
    if of == "coefficients":
        vector = _feature_weights(fit.feature_names, weights, "weights")
        band, verdict = fit.coefficient_sum(vector, prob)._asdict(), fit.verdict(vector)
    else:
        states, table = fit.survey.pair_weights(weights)
        band = fit.pair_sum(of, states, table, prob)._asdict()
        if of == "reward":
            band["sd_floor"] = min(fit.sum_floor(states, table), band["sd"])
        verdict = _pair_verdict(fit, of, states, table)
    return pd.Series(band | verdict._asdict(), name=of)


def ratio(fit: Fit, numerator: Weights, denominator: Weights, prob: float) -> pd.Series:
    check_prob(prob)
    top = _feature_weights(fit.feature_names, numerator, "numerator")
    bottom = _feature_weights(fit.feature_names, denominator, "denominator")
    draws = fit.coefficient_draws()
    ratios = (top @ draws) / (bottom @ draws)
    verdict = max(map(fit.verdict, (top, bottom)), key=lambda each: each.identified_by != "data")
    divisor = fit.coefficient_sum(bottom, prob)
    if verdict.identified_by == "data" and divisor.lower < 0 < divisor.upper:
        verdict = Verdict("prior", "The denominator may be 0, so the data do not bound the ratio.")
    ends = np.quantile(ratios, [0.5, *band_levels(prob)]).tolist()
    band = dict(zip(["median", "lower", "upper"], ends, strict=True))
    band["probability_positive"] = float(np.mean(ratios > 0))
    return pd.Series(band | verdict._asdict(), name="ratio")


def probability(
    fit: Fit, first: Label, second: Label, state: object, of: str | None, prob: float
) -> pd.Series:
    of = of or ("coefficients" if state is None else "reward")
    if of in CONTRASTED and (state is None) != (of == "coefficients"):
        raise InputError("Give a `state` to compare two actions, and none to compare two features.")
    key = None if state is None else fit.survey.state_key(state)
    if not isinstance(key, Hashable):
        raise InputError(
            f"`state` must be one label, not a {type(key).__name__}. A label of several parts is a "
            "tuple, and `contrast` takes weights."
        )
    if first == second:
        raise InputError(f"Name two different things to compare, not {show(first)} twice.")
    keys = (first, second) if state is None else ((key, first), (key, second))
    found = contrast(fit, dict(zip(keys, (1, -1), strict=True)), of, prob)
    found = found.rename({"probability_positive": "probability"})
    return found[["probability", *found.index.drop("probability")]]


def _pair_verdict(fit: Fit, of: str, states: StateList, table: np.ndarray) -> Verdict:
    survey = fit.survey
    if of == "reward" and not fit.model.has_residual:
        used, features = table.any(axis=1), fit.model.coefficients.features
        explained = np.tensordot(table[used], survey.columns(features, states.take(used)), 2)
        if not explained.any():
            return Verdict("prior", "The features make it 0, whatever the data.")
        return fit.verdict(explained)
    if of == "reward" and fit.is_shaped(states, table):
        return Verdict(
            "prior",
            "Shaping changes it and no choice. It is pinned down only by the assumption that the "
            "residual is small, so no amount of data takes its sd below `sd_floor`.",
        )
    if note := survey.why_unseen(states.take(table.any(axis=1))):
        return Verdict("prior", note)
    if of == "policy":
        return Verdict("data", "Choices show the policy directly.")
    return Verdict("data", "Shaping leaves it alone, so choices pin it down.")


def _feature_weights(names: pd.Index, weights: Weights, argument: str) -> np.ndarray:
    """(K,) from a feature's name, from names mapped to weights, or from a weight for each."""
    if not len(names):
        raise InputError('This fit has no features. Use `contrast(weights, of="reward")`.')
    if isinstance(weights, Hashable):
        weights = {weights: 1.0}
    if isinstance(weights, Mapping | pd.Series):
        keys = pd.Index(list(weights.keys()), tupleize_cols=False)
        values = real_array([value for _, value in weights.items()], argument)
        vector = np.bincount(locate(keys, names, "feature", argument), values, len(names))
    else:
        vector = real_array(weights, argument)
        if vector.shape != names.shape:
            raise InputError(f"`{argument}` needs a number for each of {listing(names)}.")
    return checked_weights(vector, argument)
