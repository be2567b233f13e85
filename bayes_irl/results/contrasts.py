"""Bands for combinations of coefficients or rewards, and whether the data identify them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.data.labels import as_index, listing, locate, show
from bayes_irl.data.transitions import real_array
from bayes_irl.errors import InputError
from bayes_irl.results.summaries import check_request

CONTRASTED = ("coefficients", "reward", "policy")
# A posterior that keeps this share of the prior's variance is mostly the prior.
MOSTLY_PRIOR = 0.5


class Verdict(NamedTuple):
    identified_by: str  # "data" or "prior", or "unknown" where a saved file does not tell
    note: str


PINNED = Verdict("data", "The choices pin it down, given these features.")
WEAK = Verdict("prior", "The data say less about it than the prior does.")
ONE_SIDED = Verdict("prior", "The data bound it on one side at most.")
SEEN = Verdict("data", "Choices show the policy directly.")
UNSHAPED = Verdict("data", "Shaping leaves it alone, so choices pin it down.")
SHAPED = Verdict(
    "prior",
    "Shaping changes it and no choice. It is pinned down only by the assumption that the "
    "residual is small, so no amount of data takes its sd below `sd_floor`.",
)

type Band = dict[str, float]


class Contrasts(ABC):
    """The questions, which are the same for any states. A subclass finds bands and verdicts."""

    def __init__(self, feature_names: pd.Index) -> None:
        self.feature_names = feature_names

    @abstractmethod
    def coefficient_draws(self) -> np.ndarray:
        """(K, draws), in the reward's units."""

    @abstractmethod
    def coefficient_verdict(self, weights: np.ndarray) -> Verdict: ...

    @abstractmethod
    def over_pairs(self, weights: Any, of: str, prob: float) -> tuple[Band, Verdict]:
        """A weighted sum of the "reward" or the "policy", from the user's `weights`."""

    def coefficient_band(self, weights: np.ndarray, prob: float) -> Band:
        return band_of_draws(weights @ self.coefficient_draws(), prob)

    def state_key(self, state: Any) -> Hashable:
        """The user's state, as `weights` would name it."""
        return state

    def contrast(self, weights: Any, of: str, prob: float) -> pd.Series:
        if of not in CONTRASTED:
            raise InputError(f"`of` must be one of {listing(CONTRASTED)}, but it is {of!r}.")
        check_request(of, prob)
        if of == "coefficients":
            vector = self._feature_weights(weights, "weights")
            band, verdict = self.coefficient_band(vector, prob), self.coefficient_verdict(vector)
        else:
            band, verdict = self.over_pairs(weights, of, prob)
        return pd.Series(band | verdict._asdict(), name=of)

    def ratio(self, numerator: Any, denominator: Any, prob: float) -> pd.Series:
        check_request("coefficients", prob)
        top = self._feature_weights(numerator, "numerator")
        bottom = self._feature_weights(denominator, "denominator")
        draws = self.coefficient_draws()
        ratios = (top @ draws) / (bottom @ draws)
        verdicts = map(self.coefficient_verdict, (top, bottom))
        verdict = max(verdicts, key=lambda each: each.identified_by != "data")
        divisor = self.coefficient_band(bottom, prob)
        if verdict.identified_by == "data" and divisor["lower"] < 0 < divisor["upper"]:
            note = "The denominator may be 0, so the data do not bound the ratio."
            verdict = Verdict("prior", note)
        ends = np.quantile(ratios, [0.5, (1 - prob) / 2, (1 + prob) / 2]).tolist()
        band = dict(zip(["median", "lower", "upper"], ends, strict=True))
        band["probability_positive"] = float(np.mean(ratios > 0))
        return pd.Series(band | verdict._asdict(), name="ratio")

    def probability(
        self, first: Any, second: Any, state: Any, of: str | None, prob: float
    ) -> pd.Series:
        of = of or ("coefficients" if state is None else "reward")
        if of in CONTRASTED and (state is None) != (of == "coefficients"):
            raise InputError(
                "Give a `state` to compare two actions, and none to compare two features."
            )
        key = None if state is None else self.state_key(state)
        for name, label in (("first", first), ("second", second), ("state", key)):
            if not isinstance(label, Hashable):
                raise InputError(
                    f"`{name}` must be one label, not a {type(label).__name__}. A label of several "
                    "parts is a tuple, and `contrast` takes weights."
                )
        if first == second:
            raise InputError(f"Name two different things to compare, not {show(first)} twice.")
        keys = (first, second) if state is None else ((key, first), (key, second))
        found = self.contrast(dict(zip(keys, (1, -1), strict=True)), of, prob)
        found = found.rename({"probability_positive": "probability"})
        return found[["probability", *found.index.drop("probability")]]

    def set_by_data(self) -> np.ndarray:
        """(K,) whether the data, more than the prior, set each coefficient."""
        verdicts = map(self.coefficient_verdict, np.eye(len(self.feature_names)))
        return np.array([verdict.identified_by == "data" for verdict in verdicts])

    def explained_verdict(self, features: np.ndarray, weights: np.ndarray) -> Verdict:
        """On `weights` (S, A) of a reward that its `features` (S, A, K) explain in full."""
        explained = np.tensordot(weights, features, 2)
        if not explained.any():
            return Verdict("prior", "The features make it 0, whatever the data.")
        return self.coefficient_verdict(explained)

    def _feature_weights(self, weights: Any, name: str) -> np.ndarray:
        """(K,) from a feature's name, from names mapped to weights, or from a weight for each."""
        names = self.feature_names
        if not len(names):
            raise InputError('This fit has no features. Use `contrast(weights, of="reward")`.')
        if isinstance(weights, Hashable):
            weights = {weights: 1.0}
        if isinstance(weights, Mapping | pd.Series):
            keys = pd.Index(list(weights.keys()), tupleize_cols=False)
            values = real_array([value for _, value in weights.items()], name)
            vector = np.bincount(locate(keys, names, "feature", name), values, len(names))
        else:
            vector = real_array(weights, name)
            if vector.shape != names.shape:
                raise InputError(f"`{name}` needs a number for each of {listing(names)}.")
        return checked_weights(vector, name)


def read_pairs(weights: Any, actions: pd.Index) -> tuple[list, np.ndarray, np.ndarray]:
    """The states, the actions' positions and the numbers in {(state, action): number}."""
    keys = list(weights) if isinstance(weights, Mapping) else []
    if not keys or not all(isinstance(key, tuple) and len(key) == 2 for key in keys):
        raise InputError("`weights` must map pairs to numbers, as in {(state, action): 1}.")
    chosen = locate(as_index([key[1] for key in keys]), actions, "action", "weights")
    return [key[0] for key in keys], chosen, real_array(list(weights.values()), "weights")


def checked_weights(vector: np.ndarray, name: str) -> np.ndarray:
    if not (np.isfinite(vector).all() and vector.any()):
        raise InputError(f"`{name}` must be finite numbers that are not all 0.")
    return vector


def named_band(mean: Any, sd: Any, ends: np.ndarray, positive: Any) -> Band:
    names = ["mean", "sd", "lower", "upper", "probability_positive"]
    return dict(zip(names, map(float, [mean, sd, *ends, min(positive, 1)]), strict=True))


def band_of_draws(
    values: np.ndarray, prob: float, method: Literal["linear", "weibull"] = "linear"
) -> Band:
    ends = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], method=method)
    return named_band(values.mean(), values.std(ddof=1), ends, np.mean(values > 0))
