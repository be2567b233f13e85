"""Algorithm 1 for continuous states: fit a policy, then find its least-squares reward."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import States
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import listing
from bayes_irl.engines.closed_form.basis.least_squares import shape_policy
from bayes_irl.engines.closed_form.basis.model import (
    all_moves,
    can_end,
    estimate_dynamics,
    weight_function,
)
from bayes_irl.engines.closed_form.basis.policy import SoftmaxPolicy, fit_softmax
from bayes_irl.engines.closed_form.basis.selection import choose_basis
from bayes_irl.errors import FitWarning, InputError, warn
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import Design, evaluate
from bayes_irl.spaces.basis.log import ContinuousLog
from bayes_irl.spaces.basis.space import ContinuousMDP, state_array


@type_checked
@dataclass(frozen=True, eq=False)
class ContinuousPolicy:
    """A fitted policy. Call it on states (n, d), or a table of them, for probabilities (n, A)."""

    softmax: SoftmaxPolicy
    demos: Demonstrations
    columns: pd.Index
    actions: pd.Index

    def __call__(self, states: States) -> np.ndarray:
        return self.softmax.probabilities(state_array(states, self.columns))

    def __repr__(self) -> str:
        return f"ContinuousPolicy(from {listing(self.columns)} to {listing(self.actions)})"


@type_checked
@dataclass(frozen=True, eq=False, repr=False)
class ContinuousReward:
    """A least-squares reward, in the reward's units. `coefficients` (K,) are the features'."""

    coefficients: np.ndarray
    feature_names: pd.Index
    _mdp: ContinuousMDP
    _columns: pd.Index
    _basis: Basis
    _reward: np.ndarray
    _potential: np.ndarray

    @property
    def on_basis(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights that the reward and the potential give the basis functions."""
        return self._reward, self._potential

    def reward(self, states: States) -> np.ndarray:
        """The reward (n, A) at states (n, d). It is 0 at terminal ones."""
        states = state_array(states, self._columns)
        live = ~self._mdp.is_terminal(states)
        return evaluate(self._basis, self._reward[None], states)[..., 0] * live[:, None]

    def potential(self, states: States) -> np.ndarray:
        """The potential (n,) at states (n, d). It is 0 at terminal ones."""
        states = state_array(states, self._columns)
        return self._basis(states) @ self._potential * ~self._mdp.is_terminal(states)

    def __repr__(self) -> str:
        named = dict(zip(self.feature_names, self.coefficients.round(4).tolist(), strict=True))
        return f"ContinuousReward(coefficients={named})"


def fit_continuous_policy(
    demos: Demonstrations, mdp: ContinuousMDP, floor: float
) -> ContinuousPolicy:
    log, rng = ContinuousLog.of(demos, mdp), np.random.default_rng(0)
    softmax = fit_softmax(
        Design(log.choices, choose_basis(log.choices, mdp.basis, rng)), rng, floor
    )
    if not softmax.converged:
        message = "The policy fit did not converge. The choices may be all but deterministic."
        warn(message, FitWarning)
    return ContinuousPolicy(softmax, demos, log.columns, mdp.actions)


def continuous_least_squares(
    policy: Any, mdp: ContinuousMDP, features: Any, weights: Any, ridge: float
) -> ContinuousReward:
    if not (isinstance(policy, ContinuousPolicy) and policy.actions.equals(mdp.actions)):
        raise InputError(
            "With a ContinuousMDP, `policy` must come from `fit_policy` with the same actions: "
            "its log says which states the least squares is taken over."
        )
    log, basis = ContinuousLog.of(policy.demos, mdp), policy.softmax.basis
    names, function = mdp.feature_function(features)
    rng = np.random.default_rng(0)
    moves = all_moves(log, mdp, rng)
    design = Design(log.choices, basis, function, levelled=not (ridge or can_end(moves)))
    shaped = shape_policy(
        policy.softmax,
        design,
        estimate_dynamics(log, mdp, moves, design, rng),
        weight_function(weights, mdp),
        ridge,
    )
    reward, potential, coefficients = (mdp.temperature * part[0] for part in shaped)
    return ContinuousReward(
        coefficients, names, mdp, log.columns, basis, reward[len(names) :], potential
    )
