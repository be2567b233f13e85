"""The IRL paper's Algorithm 1 over listed states: fit a policy, then find its reward."""

from typing import cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FeatureSet, PolicyLike, Values
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import listing
from bayes_irl.engines.estimates import LeastSquaresReward, Policy, require_room
from bayes_irl.engines.mle_policy import linear_policy, tabular_policy
from bayes_irl.engines.projection import Projection
from bayes_irl.errors import InputError
from bayes_irl.spaces.space import Space
from bayes_irl.spaces.tabular.features import align_features
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace


def fit_policy(
    demos: Demonstrations, space: Space, features: FeatureSet | None, penalty: float, floor: float
) -> Policy:
    mdp = cast(TabularSpace, space)
    require_room(floor, mdp.available.sum(axis=1).max())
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


def shape_reward(
    policy: object, space: Space, features: FeatureSet | None, given_weights: object, ridge: float
) -> LeastSquaresReward:
    mdp = cast(TabularSpace, space)
    log_policy = mdp.log_of_policy(cast(PolicyLike, policy))
    aligned = align_features(features, mdp)
    weights = mdp.pair_array(
        1.0 if given_weights is None else cast(Values, given_weights), "weights"
    )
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
