"""The IRL paper's Algorithm 1 over continuous states: fit a policy, then find its reward."""

from collections.abc import Callable
from typing import cast

import numpy as np

from bayes_irl.data.argument_types import ArrayLike, FeatureSet, States, Values
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.basis.least_squares import Shaped, shape_policy
from bayes_irl.engines.closed_form.basis.model import all_moves, can_end, estimate_dynamics
from bayes_irl.engines.closed_form.basis.policy import SoftmaxPolicy, fit_softmax
from bayes_irl.engines.closed_form.basis.selection import SAMPLE_ROWS, choose_basis
from bayes_irl.engines.estimates import ContinuousPolicy, ContinuousReward, require_room
from bayes_irl.engines.mle_policy import PENALTY
from bayes_irl.errors import FitWarning, InputError, warn
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.known import GivenPolicy
from bayes_irl.spaces.basis.log import ContinuousLog
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.space import Space, StateFunction


def fit_policy(
    demos: Demonstrations, space: Space, features: FeatureSet | None, penalty: float, floor: float
) -> ContinuousPolicy:
    mdp = cast(ContinuousMDP, space)
    require_room(floor, mdp.n_actions)
    if features is not None or penalty != PENALTY:
        raise InputError(
            "With a ContinuousMDP the penalty is learnt and the logits are on its `basis`. "
            "Leave out `features` and `penalty`."
        )
    log, rng = ContinuousLog.of(demos, mdp), np.random.default_rng(0)
    design, start = choose_basis(log.choices, mdp.basis, rng)
    softmax = fit_softmax(design, rng, floor, start=start)
    if not softmax.converged:
        message = "The policy fit did not converge. The choices may be all but deterministic."
        warn(message, FitWarning)
    return ContinuousPolicy(softmax, demos, log.columns, mdp.actions)


def shape_reward(
    policy: object,
    space: Space,
    features: FeatureSet | None,
    weights: Values | Callable | None,
    ridge: float,
    states: Demonstrations | States | None,
    potential_basis: FeatureSet | ArrayLike | None,
) -> ContinuousReward:
    mdp = cast(ContinuousMDP, space)
    if potential_basis is not None:
        raise InputError(
            "`potential_basis` is for finite states. Give ContinuousMDP your `basis` instead."
        )
    names, columns = mdp.feature_function(mdp.checked_features(features))
    is_fitted = isinstance(policy, ContinuousPolicy) and policy.actions.equals(mdp.actions)
    if not is_fitted or states is not None:
        policy = _on_basis(GivenPolicy.of(policy, mdp, states), mdp, columns)
    assert isinstance(policy, ContinuousPolicy)
    reward, potential, coefficients = shaped(
        policy, mdp, columns, mdp.weight_function(weights), ridge
    )
    basis = policy.softmax.basis
    return ContinuousReward(coefficients, names, mdp, policy.columns, basis, reward, potential)


def _on_basis(given: GivenPolicy, mdp: ContinuousMDP, columns: StateFunction) -> ContinuousPolicy:
    """What the radial functions cannot follow of the log policy and the features joins them."""

    def both(states: np.ndarray) -> np.ndarray:
        return np.dstack([given.log_policy(states), columns(states)])

    choices, kind = given.log.choices, mdp.basis if callable(mdp.basis) else "radial"
    sample = choices.thinned(SAMPLE_ROWS).states
    plain = choose_basis(choices, kind, np.random.default_rng(0)).design
    basis = plain.basis.with_features(both, sample)
    logits = np.linalg.lstsq(basis(sample), given.log_policy(sample), rcond=1e-8)[0].T.ravel()
    softmax = SoftmaxPolicy(basis, logits, floor=0.0, converged=True)
    return ContinuousPolicy(softmax, given.visits, given.log.columns, mdp.actions)


def shaped(
    policy: ContinuousPolicy,
    mdp: ContinuousMDP,
    columns: StateFunction,
    weights: StateFunction | None,
    ridge: float,
) -> Shaped:
    """The reward and the potential on the policy's basis, and the `columns`' coefficients."""
    log, rng = ContinuousLog.of(policy.demos, mdp), np.random.default_rng(0)
    moves = all_moves(log, mdp, rng)
    levelled = not (ridge or can_end(moves))
    design = Design(log.choices, policy.softmax.basis, columns, levelled=levelled)
    dynamics = estimate_dynamics(log, mdp, moves, design, rng)
    found = shape_policy(policy.softmax, design, dynamics, weights, ridge)
    reward, potential, coefficients = (mdp.temperature * part[0] for part in found)
    return Shaped(reward[design.n_features :], potential, coefficients)
