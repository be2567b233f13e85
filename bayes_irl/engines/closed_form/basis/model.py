"""From a log, a `ContinuousMDP` and the user's priors to the model's arrays."""

from typing import Any

import numpy as np

from bayes_irl.engines.closed_form.basis.gaussian import BasisPriors
from bayes_irl.engines.closed_form.basis.policy import log_normal_scale
from bayes_irl.errors import InputError
from bayes_irl.model import priors
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.dynamics import Dynamics
from bayes_irl.spaces.basis.log import ContinuousLog, Moves
from bayes_irl.spaces.basis.pooling import pooled
from bayes_irl.spaces.basis.resolution import Resolution
from bayes_irl.spaces.basis.space import ContinuousMDP, StateFunction
from bayes_irl.spaces.levels import Levels

_RESIDUAL_MEDIAN, _RESIDUAL_SPREAD = 0.3, 1.5


def all_moves(log: ContinuousLog, mdp: ContinuousMDP, rng: np.random.Generator) -> list[Moves]:
    """Where each action leads. A problem with no look ahead needs none."""
    if mdp.discount and mdp.simulator is None and (log.next_state < 0).all():
        raise InputError(
            "The log does not show where any choice led. Name the column that orders each episode "
            "in `step`, or the `next_state` columns, or give ContinuousMDP a `simulator`."
        )
    moves = [log.moves(action, mdp, rng) for action in range(mdp.n_actions if mdp.discount else 0)]
    if mdp.discount == 1 and not can_end(moves):
        raise InputError(
            "With discount 1 the episodes must end, but no move reaches a terminal state. Give "
            "ContinuousMDP `terminal`, or a discount under 1."
        )
    return moves


def can_end(moves: list[Moves]) -> bool:
    """If not, a constant in the reward changes no choice."""
    return any(each.ended.any() for each in moves)


def estimate_dynamics(
    log: ContinuousLog,
    mdp: ContinuousMDP,
    moves: list[Moves],
    design: Design,
    rng: np.random.Generator,
) -> Dynamics:
    """Each action's expected next basis."""
    steps = pooled(moves, design, mdp.is_terminal, rng) if moves else []
    return Dynamics(steps, mdp.discount, Resolution(design), None if mdp.simulator else log)


def weight_function(weights: Any, mdp: ContinuousMDP) -> StateFunction | None:
    """The user's weights as a function from states to positive values (n, A)."""
    if weights is None:
        return None
    function = mdp.pair_function(weights, "weights")

    def positive(states: np.ndarray) -> np.ndarray:
        values = function(states)
        if (faulty := (values <= 0).any(axis=1)).any():
            raise InputError(
                f"weights must be positive, but they are {values[faulty.argmax()].tolist()} at the "
                f"state {states[faulty.argmax()].tolist()}. Use a small weight instead."
            )
        return values

    return positive


def resolve_priors(
    design: Design,
    mdp: ContinuousMDP,
    moves: list[Moves],
    residual: priors.Residual,
    coefficient_prior: Any,
    potential_prior: Any,
) -> BasisPriors:
    """The user's priors, with the defaults filled in."""
    basis, temperature = design.basis, mdp.temperature
    if coefficient_prior is None:
        assert design.features is not None
        values = design.features(design.choices.thinned(20_000).states)
        levels = _levels(values.shape[:2], mdp.discount, can_end(moves))
        spreads, values = (
            priors.feature_spreads(values, levels.available, levels),
            levels.split(values)[0],
        )
        # A feature that is 0 for half the pairs has many all but equal values around its median.
        spreads = np.maximum(
            spreads, np.abs(values - values.mean(axis=(0, 1))).mean(axis=(0, 1)) / 10
        )
        coefficients = priors.default_coefficient_prior(spreads, temperature)
    else:
        coefficients = priors.gaussian_prior(
            coefficient_prior, design.n_features, temperature, "coefficient_prior"
        )
    # A smooth residual has few degrees of freedom to learn its scale from, so its prior must
    # allow both "next to nothing" and "the whole reward".
    state, action = (
        log_normal_scale(_RESIDUAL_MEDIAN, _RESIDUAL_SPREAD, temperature)
        if isinstance(given, str) and given == "learnt"
        else priors.scale_prior(given, temperature, f"Residual({name}=...)")
        for name, given in (("state", residual.state), ("action", residual.action))
    )
    weights = weight_function(residual.weights, mdp)
    at_knots = np.ones((len(basis.knots), mdp.n_actions))
    if weights is not None:
        at_knots = weights(basis.knot_states())
    factors = np.array([basis.multiplier(column**-0.5) for column in at_knots.T])
    potential, description = None, "flat"
    if potential_prior is not None:
        # One Gaussian factor on the mean square distance, however many columns there are.
        prior = priors.gaussian_prior(potential_prior, 1, temperature, "potential_prior")
        columns = design.sample.columns[:, : basis.size]
        rows = np.linalg.qr(columns, mode="r") * prior.root[0, 0] / np.sqrt(len(columns))
        potential, description = (rows, rows[:, 0] * prior.mean[0]), prior.description
    return BasisPriors(basis, coefficients, (state, action), factors, potential, description)


def _levels(shape: tuple[int, ...], discount: float, ends: bool) -> Levels:
    """Which constants cannot affect choices, among sampled states by actions."""
    available = np.ones(shape, dtype=bool)
    if not discount:
        return Levels.by_state(available)
    return Levels.none(available) if ends else Levels(np.zeros(shape[0], int), available, discount)
