"""The two steps of the IRL paper's Algorithm 1: fit a policy, then find its reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FeatureSet, PolicyLike, Values
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.features import align_features
from bayes_irl.data.labels import listing
from bayes_irl.engines.closed_form.tabular.least_squares import Projection
from bayes_irl.engines.closed_form.tabular.policy import (
    FLOOR,
    PENALTY,
    linear_policy,
    tabular_policy,
)
from bayes_irl.errors import InputError
from bayes_irl.front.continuous_policy import (
    ContinuousPolicy,
    ContinuousReward,
    continuous_least_squares,
    fit_continuous_policy,
)
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace


@type_checked
@dataclass(frozen=True, eq=False)
class Policy:
    """A fitted policy. `np.asarray` gives its `probabilities` (S, A), 0 at terminal states.

    `coefficients` are those of a linear policy's logits, and None for a tabular one.
    """

    probabilities: np.ndarray
    states: pd.Index
    actions: pd.Index
    coefficients: pd.Series | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.probabilities, dtype=dtype, copy=copy)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.probabilities, self.states, self.actions)

    labelled_policy = to_frame

    def __repr__(self) -> str:
        return f"Policy\n{self.to_frame().round(3)!r}"


@dataclass(frozen=True, eq=False)
class LeastSquaresReward:
    """`reward` (S, A), `potential` (S,) and `coefficients` (K,), in the reward's units."""

    reward: np.ndarray
    potential: np.ndarray
    coefficients: np.ndarray
    feature_names: pd.Index


@type_checked
def fit_policy(
    demos: Demonstrations,
    mdp: TabularSpace | ContinuousMDP,
    features: FeatureSet | None = None,
    *,
    penalty: float = PENALTY,
    floor: float | None = None,
) -> Policy | ContinuousPolicy:
    """The penalised maximum-likelihood policy, with no probability under `floor`.

    Without `features` it is a table, and `penalty` is that many made-up choices in each state,
    spread over its actions. With them it is a softmax of linear logits, and `penalty` multiplies a
    weak ridge. A feature of the state alone then gets a coefficient for each action but the first.
    With a `ContinuousMDP` the result is a function from states (n, d) to probabilities (n, A).

    `floor` is 1e-6 by default. Linear logits have none unless you give one, since it holds their
    coefficients back.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=5)
    >>> np.asarray(fit_policy(world.demos, world.mdp)).shape
    (25, 5)
    """
    if floor is None:
        floor = FLOOR if features is None else 0.0
    _require_at_least_zero(penalty, "penalty")
    _require_at_least_zero(floor, "floor")
    most = mdp.n_actions if isinstance(mdp, ContinuousMDP) else mdp.available.sum(axis=1).max()
    if floor * most > 1:
        raise InputError(f"`floor` is {floor:g}, so the probabilities would sum to more than 1.")
    if isinstance(mdp, ContinuousMDP):
        if features is not None or penalty != PENALTY:
            raise InputError(
                "With a ContinuousMDP the penalty is learnt and the logits are on its `basis`. "
                "Leave out `features` and `penalty`."
            )
        return fit_continuous_policy(demos, mdp, floor)
    counts = demos.counts(mdp)
    if features is None:
        return Policy(
            tabular_policy(counts, mdp.available, penalty, floor), mdp.states, mdp.actions
        )

    aligned, columns = align_features(features, mdp), {}
    if not len(aligned.names):
        raise InputError("`features` is empty. Leave it out for a tabular policy.")
    for name, feature in zip(aligned.names, np.moveaxis(aligned.values, 2, 0), strict=True):
        first = feature[np.arange(mdp.n_states), mdp.available.argmax(axis=1), None]
        if ((feature != first) & mdp.available).any() or mdp.n_actions == 1:
            columns[name] = feature
            continue
        for position, action in list(enumerate(mdp.actions))[1:]:
            columns[f"{name}:{action}"] = feature * (np.arange(mdp.n_actions) == position)
    design = np.stack(list(columns.values()), axis=2)
    policy, coefficients = linear_policy(counts, mdp.available, design, penalty, floor)
    return Policy(policy, mdp.states, mdp.actions, pd.Series(coefficients, list(columns)))


@type_checked
def least_squares_reward(
    policy: PolicyLike | ContinuousPolicy,
    mdp: TabularSpace | ContinuousMDP,
    features: FeatureSet | None = None,
    weights: Values | Callable | None = None,
    ridge: float = 0.0,
) -> LeastSquaresReward | ContinuousReward:
    """Of all the rewards that make `policy` (S, A) soft-optimal, the nearest to the features.

    Without features that is the smallest. Distance is a sum of squares over the pairs with
    `weights` (S, A; default 1), plus `ridge` times the potential's sum of squares. With a
    `ContinuousMDP` both are means over the logged states, the pairs count as often as the policy
    takes them, and `.reward` and `.potential` are functions of the states.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=5)
    >>> least_squares_reward(world.policy, world.mdp, world.features).coefficients.round(6)
    array([ 0.5, -0.4, -1. ,  0.9])
    """
    _require_at_least_zero(ridge, "ridge")
    if isinstance(mdp, ContinuousMDP):
        return continuous_least_squares(policy, mdp, features, weights, ridge)
    log_policy = log_of_policy(policy, mdp)
    aligned = align_features(features, mdp)
    weights = mdp.pair_array(1.0 if weights is None else cast(Values, weights), "weights")
    if (weights < 0).any():
        raise InputError(f"`weights` is negative at {mdp.describe_pair(np.argmin(weights))}.")
    weightless = ~weights.any(axis=1) & ~mdp.is_terminal
    if weightless.any() and ridge == 0:
        raise InputError(
            f"`weights` is 0 for every action in the states {listing(mdp.states[weightless])}, "
            "which leaves their potential open. Give them some weight, or set `ridge` above 0."
        )
    project = Projection(Process.of(mdp), aligned.values, weights, ridge)
    return LeastSquaresReward(*project(mdp.temperature * log_policy), aligned.names)


def log_of_policy(policy: Any, mdp: TabularSpace) -> np.ndarray:
    """The logarithm (S, A) of a user's policy, with 0 at unavailable pairs."""
    return np.log(np.where(mdp.available, mdp.policy_array(policy, "policy", positive=True), 1))


def _require_at_least_zero(value: float, name: str) -> None:
    if not 0 <= value < np.inf:
        raise InputError(f"`{name}` must be a finite number that is 0 or more, not {value!r}.")
