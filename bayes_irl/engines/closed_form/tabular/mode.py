"""The posterior mode over rewards at given scales, by Fisher scoring with a line search."""

from typing import NamedTuple

import numpy as np

from bayes_irl.engines.closed_form.tabular.linearised import FeaturesOnly, Linearised, linearise
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.points import Point
from bayes_irl.errors import SolveError
from bayes_irl.linalg.solvers import System
from bayes_irl.spaces.tabular.bellman import SoftSolution, solve_bellman


class Candidate(NamedTuple):
    coefficients: np.ndarray
    pull: np.ndarray
    solution: SoftSolution
    log_likelihood: float
    log_posterior: float


class Mode(NamedTuple):
    best: Candidate
    linear: Linearised
    converged: bool


def evaluate(
    linear: Linearised,
    coefficients: np.ndarray,
    pull: np.ndarray,
    start: np.ndarray | None = None,
    system: System | None = None,
) -> Candidate:
    """The exact log posterior of one reward, under the scales of `linear`."""
    model, residual = linear.model, linear.residual(pull)
    solution = solve_bellman(
        model.process, model.explained(coefficients) + residual, start, system=system
    )
    log_likelihood = float(np.vdot(model.counts, solution.log_policy))
    cost = (
        model.priors.coefficients.cost(coefficients)
        + model.priors.potential.cost(solution.value)
        + 0.5 * float(np.vdot(pull, residual))
    )
    return Candidate(coefficients, pull, solution, log_likelihood, log_likelihood - cost)


def point_of(model: TabularModel, candidate: Candidate) -> Point:
    solution = candidate.solution
    score = model.counts - model.visits[:, None] * solution.policy
    return Point(candidate.coefficients, solution.coordinates, solution.log_policy, score)


def find_mode(
    linear: Linearised,
    start: Candidate,
    *,
    tolerance: float,
    held: np.ndarray | None = None,
    rounds: int = 200,
) -> Mode:
    """Climb from `start` until a step promises less than `tolerance` in log posterior.

    `linear` gives the scales, and `held` a combination of coefficients that may not move.
    """
    model, best = linear.model, start
    length = 1.0
    for _ in range(rounds):
        linear = linearise(model, best.solution.policy, linear.scales, linear.dynamics_variance)
        change, (coordinates, shift, pull) = linear.step(point_of(model, best), held)
        pull = pull - best.pull
        slope = float(
            np.vdot(linear.information * shift, shift)
            + np.vdot(pull, linear.residual(pull))
            + np.sum((model.priors.coefficients.root @ change) ** 2)
            + np.sum((model.potential_root @ coordinates) ** 2)
        )
        round_off = 1e-13 * abs(best.log_posterior)
        if slope < 2 * max(tolerance, round_off):
            return Mode(best, linear, True)

        # A step that would lift a logged state's probability far above 1 is sure to fail.
        rising = (shift > 1) & (model.visits > 0)[:, None]
        room = (8 - best.solution.log_policy[rising]) / shift[rising]
        length = min(1.0, 2 * length, room.min(initial=1))
        system = linear.system if isinstance(linear, FeaturesOnly) else None
        for _ in range(30):
            try:
                trial = evaluate(
                    linear,
                    best.coefficients + length * change,
                    best.pull + length * pull,
                    best.solution.coordinates + length * coordinates,
                    system,
                )
                gain = trial.log_posterior - best.log_posterior
            except SolveError:
                gain = -np.inf
            if gain > 0.15 * length * slope:
                break
            # The peak of the parabola through what is known, kept within reason.
            length *= np.clip(0.5 / (1 - gain / (length * slope)), 0.1, 0.7)
        else:
            return Mode(best, linear, slope < 1e-3 + 1e3 * round_off)
        best = trial
    return Mode(best, linear, False)
