"""A model over continuous states, as arrays at temperature 1 for the dense algebra."""

from typing import cast

import numpy as np

from bayes_irl.engines.closed_form.basis.gaussian import BasisPriors
from bayes_irl.engines.closed_form.basis.likelihood import BasisLikelihood
from bayes_irl.engines.closed_form.basis.mode import BasisModel
from bayes_irl.engines.closed_form.basis.selection import SAMPLE_ROWS
from bayes_irl.engines.closed_form.spreads import joined_prior
from bayes_irl.errors import InputError
from bayes_irl.model.model import Model
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.dynamics import Dynamics
from bayes_irl.spaces.basis.log import ContinuousLog, Moves
from bayes_irl.spaces.basis.pooling import pooled
from bayes_irl.spaces.basis.resolution import Resolution
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.space import StateFunction


def column_function(model: Model) -> StateFunction:
    """From states (n, d) to the columns (n, A, K) of every column term."""
    mdp = cast(ContinuousMDP, model.task.space)
    features = (mdp.checked_features(term.features) for term in model.columns)
    first, *others = (mdp.feature_function(each)[1] for each in features)
    if not others:
        return first
    return lambda states: np.concatenate([each(states) for each in (first, *others)], axis=2)


def weight_function(model: Model) -> StateFunction | None:
    return cast(ContinuousMDP, model.task.space).weight_function(model.noise[1].weights)


def on_basis(
    model: Model, log: ContinuousLog, plain: Design, rng: np.random.Generator
) -> BasisModel:
    """The `model` on the basis of a `plain` design, which gains whatever its columns need."""
    mdp, columns = cast(ContinuousMDP, model.task.space), column_function(model)
    moves = all_moves(log, mdp, rng)
    basis = plain.basis.with_features(columns, log.choices.thinned(SAMPLE_ROWS).states)
    levelled = model.potential_prior is None and not can_end(moves)
    design = Design(log.choices, basis, columns, plain.tick, levelled, model.noise[1].anchor)
    design.borrow(plain)

    at_knots = np.ones((len(basis.knots), mdp.n_actions))
    if weights := weight_function(model):
        at_knots = weights(basis.knot_states())
    factors = np.array([basis.multiplier(column**-0.5) for column in at_knots.T])
    if design.anchor is not None:
        factors[design.anchor] = 0
    potential = None
    if prior := model.potential_prior:
        # One Gaussian factor on the mean square distance, however many columns there are.
        sample = design.sample.columns[:, : basis.size]
        rows = np.linalg.qr(sample, mode="r") * prior.root[0, 0] / np.sqrt(len(sample))
        potential = rows, rows[:, 0] * prior.mean[0]
    priors = BasisPriors(basis, *joined_prior(model, None), model.scales, factors, potential)
    lapse = (model.lapse and model.lapse.fixed) or 0.0
    likelihood = BasisLikelihood(design, lapse, known=model.task.likelihood.log_policy)
    return BasisModel(likelihood, estimate_dynamics(log, mdp, moves, design, rng), priors)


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
