"""The max-min problem, and a certificate for any candidate answer.

    L(v, w) = start·v + Σ share · (w · (reward − shaping v) − α f(w))

is maximised over ratios w, one for each logged pair, and minimised over values v.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_irl.decisions.pro_rl.regularizer import Regularizer
from bayes_irl.decisions.pro_rl.rows import Pairs


@dataclass(frozen=True)
class Iterate:
    """A value and a ratio within their classes, and multipliers for the classes' constraints.

    Any multipliers give a true certificate, and the right ones give a tight one.
    """

    value: np.ndarray  # (S,)
    ratio: np.ndarray  # (P,)
    excess: np.ndarray  # (S,) flow dropped at the lower bound, or (< 0) made at the upper
    price: np.ndarray  # (P,) the advantage that would make each ratio best on its own
    floor_price: np.ndarray  # (F,) ≥ 0


@dataclass(frozen=True)
class Saddle:
    """The objective and the two classes. A basis of None means a table."""

    pairs: Pairs
    start: np.ndarray  # (S,) flow that enters at each state
    regularization: float
    regularizer: Regularizer
    lowest: float  # bounds on values
    highest: float
    ceiling: np.ndarray  # (P,) bounds on ratios
    floor_weights: sparse.csr_array  # (F, P) with rows that sum to 1: floor_weights @ w ≥ floor
    floor: np.ndarray  # (F,)
    value_basis: np.ndarray | None  # (S, K), orthonormal, spanning the constants
    ratio_basis: np.ndarray | None  # (P, J), the same under the weights `pairs.share`

    @property
    def tabular(self) -> bool:
        return self.value_basis is None and self.ratio_basis is None

    @property
    def has_action(self) -> np.ndarray:
        return np.bincount(self.pairs.state, minlength=len(self.start)) > 0

    def clip_value(self, value: np.ndarray) -> np.ndarray:
        """A table within bounds. Flow only enters a state without actions, so it is the lowest."""
        return np.where(self.has_action, np.clip(value, self.lowest, self.highest), self.lowest)

    def advantage(self, value: np.ndarray) -> np.ndarray:
        return self.pairs.reward - self.pairs.shaping @ value

    def imbalance(self, ratio: np.ndarray) -> np.ndarray:
        """Flow into each state less flow out of it, which is the gradient of L in v."""
        return self.start - (self.pairs.share * ratio) @ self.pairs.shaping

    def best_ratio(self, advantage: np.ndarray) -> np.ndarray:
        """The ratio that maximises L pair by pair."""
        if self.regularization == 0:
            return np.where(advantage > 0, self.ceiling, 0.0)
        return self.regularizer.ratio_at(advantage / self.regularization, self.ceiling)

    def earnings(self, ratio: np.ndarray, advantage: np.ndarray) -> float:
        cost = self.regularization * self.regularizer.cost(ratio)
        return float(self.pairs.share @ (ratio * advantage - cost))

    def objective(self, value: np.ndarray, ratio: np.ndarray) -> float:
        return float(self.start @ value) + self.earnings(ratio, self.advantage(value))

    def lower_bound(self, ratio: np.ndarray, excess: np.ndarray) -> float:
        """At most the minimum of L(v, ratio) over the value class."""
        flow = self.imbalance(ratio)
        if self.value_basis is not None:
            # No value in the class tells two flows apart if their projections agree.
            flow = excess + self.value_basis @ (self.value_basis.T @ (flow - excess))
        worst = np.minimum(self.lowest * flow, self.highest * flow).sum()
        return self.earnings(ratio, self.pairs.reward) + float(worst)

    def upper_bound(self, candidate: Iterate) -> float:
        """At least the maximum of L(candidate.value, w) over the ratio class."""
        share, basis = self.pairs.share, self.ratio_basis
        price = self.advantage(candidate.value) + candidate.floor_price @ self.floor_weights / share
        if basis is not None:
            price = candidate.price + basis @ (basis.T @ (share * (price - candidate.price)))
        fixed = self.start @ candidate.value - candidate.floor_price @ self.floor
        return float(fixed) + self.earnings(self.best_ratio(price), price)

    def errors(self, candidate: Iterate) -> tuple[float, float]:
        """Bounds on how far the value is from its minimum and the ratio from its max-min."""
        lower = self.lower_bound(candidate.ratio, candidate.excess)
        value_error = self.objective(candidate.value, candidate.ratio) - lower
        return max(value_error, 0.0), max(self.upper_bound(candidate) - lower, 0.0)

    def gap(self, candidate: Iterate) -> float:
        return float(np.nan_to_num(sum(self.errors(candidate)), nan=np.inf))
