"""One estimate of all the actions' dynamics, in which they differ only as far as the moves show.

Choices reveal the potential through the differences among the actions' dynamics. Separate
regressions differ by noise too, in every column and direction. The choices do not follow that
noise, which passes for strong evidence that the potential is flat: errors in a regressor.
"""

import numpy as np

from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.shrinkage import RegressionErrors, shrunk
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.dynamics import NextColumns, regress
from bayes_irl.spaces.basis.log import Moves
from bayes_irl.spaces.basis.shifts import shifted_columns
from bayes_irl.spaces.space import StateFunction


def pooled(
    moves: list[Moves], design: Design, is_terminal: StateFunction, rng: np.random.Generator
) -> list[NextColumns]:
    """The model of shifts, corrected by what all the actions' moves say, and then by each one's.

    Each action keeps the error of its own regression, which is as much as the model can be wrong
    by without the moves showing it.
    """
    steps = [regress(each, design) for each in moves]
    prior = design.basis.covariance(design.basis.lengths[0])  # what the shifts miss may be rough
    shifted = shifted_columns(moves, design, is_terminal, rng)
    # The moves that go on, over those that the model expects to: an action itself may end them.
    survivals = [
        step.cross[0, 0] / max(step.gram[0] @ matrix[:, 0], step.cross[0, 0], TINY)
        for step, matrix in zip(steps, shifted, strict=True)
    ]

    gram, cross = np.zeros((2, *prior.shape))
    for step, survival, matrix in zip(steps, survivals, shifted, strict=True):
        gram += survival**2 * step.gram
        cross += survival * (step.cross - survival * step.gram @ matrix)
    inputs, errors, totals = zip(*(step.noise for step in steps), strict=True)
    noise = RegressionErrors(np.vstack(inputs), np.vstack(errors), sum(totals))
    shared = shrunk(gram, cross, prior, noise, alike=True)

    can_end = any(each.ended.any() for each in moves)

    def corrected(step: NextColumns, matrix: np.ndarray, own_moves: Moves) -> NextColumns:
        noise = step.noise
        if can_end and not own_moves.ended.any():
            noise = _with_unseen_ends(noise, matrix)
        own = shrunk(step.gram, step.cross - step.gram @ matrix, prior, noise, alike=True)
        return step.with_matrix(matrix + own)

    return [
        corrected(step, survival * (matrix + shared), each)
        for step, survival, matrix, each in zip(steps, survivals, shifted, moves, strict=True)
    ]


def _with_unseen_ends(noise: RegressionErrors, matrix: np.ndarray) -> RegressionErrors:
    """With the noise that the ends which `matrix` expects would have made in the constant column.

    An action that happened never to end an episode shows none there. The least chance of an end
    would then pass for a sure misfit, and all the columns would lose their shrinkage with it.
    """
    errors, chances = noise.errors.copy(), np.abs(1 - noise.inputs @ matrix[:, 0])
    errors[:, 0] = np.sqrt(chances * noise.total / len(chances))
    return noise._replace(errors=errors)
