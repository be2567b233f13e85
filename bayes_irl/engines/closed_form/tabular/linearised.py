"""The Gaussian model that results from linearising the log policy.

The unknowns are the coefficients, the potential and a `shift` of the log policy. The shift
averages to 0 under the policy, and the log likelihood is `score·shift - ½ Σ information·shift²`.
The shift is eliminated state by state, which leaves one sparse system in the potential and a small
dense one in the coefficients.
"""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from bayes_irl.engines.closed_form.tabular.model import Smooth, TabularModel
from bayes_irl.engines.closed_form.tabular.state_weights import (
    of_choices,
    of_known_policy,
    of_lapsing_choices,
)
from bayes_irl.engines.closed_form.tabular.unknowns import Point, Response, Step
from bayes_irl.linalg.blocks import Blocks
from bayes_irl.linalg.softmax import average, inner, like
from bayes_irl.linalg.solvers import TIGHT, System
from bayes_irl.linalg.threads import by_rows
from bayes_irl.model.priors import LEAST_VARIANCE

# Stands in for endless data, where the formulas need a finite number.
ENDLESS = 1e18
# Of an iterative solve for a draw: far under the draw's own spread.
DRAW_TOLERANCE = 3e-3


class Linearised(ABC):
    """What the linear models with and without a residual share."""

    def __init__(
        self,
        model: TabularModel,
        policy: np.ndarray,
        scales: np.ndarray,
        dynamics_variance: np.ndarray,
        known: bool,
    ) -> None:
        self.model, self.process, self.policy, self.known = model, model.process, policy, known
        self.scales, self.dynamics_variance = scales, dynamics_variance
        self.state_variance = float(scales[0] ** 2)
        self.action_variance = scales[1] ** 2 / model.priors.weights * self.process.available
        self.own_error, self.shared_error = model.dynamics_parts(dynamics_variance)
        self.pair_variance = self.action_variance + self.own_error
        self.shared_variance = self.state_variance + self.shared_error
        self.information = model.likelihood.information(policy, model.meant) * (not known)

    @cached_property
    def system(self) -> System:
        return self.process.policy_system(self.policy)

    def release(self) -> None:
        """Free the largest arrays. They are worked out again if they are needed after all."""
        for name in ("system", "per_coefficient", "smooth"):
            vars(self).pop(name, None)

    @abstractmethod
    def respond(
        self,
        offset: np.ndarray,
        score: np.ndarray | None = None,
        slope: np.ndarray | None = None,
        tolerance: float = TIGHT,
    ) -> Response:
        """Solve at fixed coefficients.

        `offset` is the residual before the move, `score` the gradient of the log likelihood and
        `slope` that of any other cost, such as its prior's, in the potential.
        """

    def with_smooth(self, model: TabularModel) -> "WithResidual":
        """For the same `model` with a smooth term of size 0, which changes no solution."""
        return WithResidual(model, self.policy, self.scales, self.dynamics_variance, self.known)

    def residual(self, dual: np.ndarray, *, reported: bool = False) -> np.ndarray:
        """The residual that a dual stands for. The `reported` one leaves out dynamics error."""
        noise, smooth = self.noise(reported=reported) @ dual, self.model.smooth
        if smooth is not None:
            noise += smooth.residual(dual)
        return noise

    def noise(self, *, reported: bool = False) -> Blocks:
        """The residual's covariance without the smooth term."""
        variance = self.action_variance if reported else self.pair_variance
        by_state = self.state_variance if reported else self.shared_variance[:, None]
        return Blocks(variance, ((by_state * self.process.loading, self.process.loading),))

    def score_noise(self, normal: np.ndarray) -> np.ndarray:
        """Draws (S, A, draws) of the score's sampling error, from standard normal ones."""
        root = np.sqrt(self.information)
        return Blocks(root, ((-self.policy, root),)) @ normal

    @cached_property
    def per_coefficient(self) -> Response:
        """How the solution moves with each coefficient, one column each."""
        return self.respond(-self.model.centred, tolerance=1e-8)

    @cached_property
    def coefficient_information(self) -> np.ndarray:
        """The data's precision (K, K), summed from squares so that nothing cancels."""
        moved = self.per_coefficient
        misfit = self.model.potential_root @ moved.coordinates
        information = inner(moved.shift, self.information[..., None] * moved.shift)
        return information + self._prior_inner(moved.dual, moved.dual) + misfit.T @ misfit

    def _prior_inner(self, duals: np.ndarray, others: np.ndarray) -> np.ndarray | float:
        """The product of two residuals under their prior's precision."""
        return inner(duals, self.residual(others))

    @cached_property
    def coefficient_root(self) -> np.ndarray:
        """A triangular R whose R @ R.T is the coefficients' covariance."""
        if self.model.n_features == 0:
            return np.zeros((0, 0))
        spreads = self.model.differences
        values, vectors = np.linalg.eigh(self.coefficient_information / np.outer(spreads, spreads))
        # Round-off must not pass for information, however wide the prior is.
        values[values < 1e-14 * values.max()] = 0
        data = np.sqrt(values)[:, None] * vectors.T * spreads
        stacked = np.vstack([data, self.model.priors.coefficients.root.toarray()])
        upper = np.linalg.qr(stacked, mode="r")
        upper *= np.sign(np.diag(upper))[:, None]
        return scipy.linalg.solve_triangular(upper, np.eye(len(upper)))

    def offset(self, point: Point) -> np.ndarray:
        shaped = point.log_policy + self.process.shape(point.coordinates)
        return shaped - self.model.known_reward(point.coefficients)

    def step(self, point: Point, held: np.ndarray | None = None, tolerance: float = 1e-8) -> Step:
        """Move to the mean, keeping the combination `held @ coefficients` as it is."""
        model, moved, root = self.model, self.per_coefficient, self.coefficient_root
        slope = (
            model.potential_root.T @ model.potential_misfit(point.coordinates)
            - point.error_gradient
        )
        fixed = self.respond(self.offset(point), point.score, slope, tolerance)
        prior = model.priors.coefficients
        gradient = self._gradient(fixed, point.score, slope)
        gradient -= prior.root.T @ (prior.root @ (point.coefficients - prior.mean))
        whitened = root.T @ gradient
        if held is not None:
            normal = root.T @ held
            whitened -= normal * (normal @ whitened) / (normal @ normal)
        change = root @ whitened
        return Step(change, fixed.plus(moved, change))

    def answer(self, offset: np.ndarray, score: np.ndarray) -> Step:
        """How the mean moves with changes (S, A, ...) in the offset and the score."""
        fixed, root = self.respond(offset, score, tolerance=1e-6), self.coefficient_root
        change = root @ (root.T @ self._gradient(fixed, score, 0.0))
        return Step(change, fixed.plus(self.per_coefficient, change))

    def prior_curvature(self, step: Step) -> float:
        """The squared length of one `answer`, in the priors' standard deviations."""
        model, (change, (coordinates, _, dual)) = self.model, step
        parts = model.priors.coefficients.root @ change, model.potential_root @ coordinates
        return float(np.vdot(dual, self.residual(dual)) + sum(each @ each for each in parts))

    def _gradient(
        self, fixed: Response, score: np.ndarray, slope: np.ndarray | float
    ) -> np.ndarray:
        """In the coefficients, without their prior, after the `fixed` move of all else."""
        moved = self.per_coefficient
        return (
            inner(moved.shift, score - like(self.information, score) * fixed.shift)
            - self._prior_inner(moved.dual, fixed.dual)
            - moved.coordinates.T @ (slope + self.model.potential_precision @ fixed.coordinates)
        )


class FeaturesOnly(Linearised):
    """No residual, so the Bellman equation holds exactly."""

    def __init__(self, model: TabularModel, policy: np.ndarray, known: bool) -> None:
        super().__init__(model, policy, np.zeros(2), np.zeros(policy.shape), known)
        if known:
            self.information = ENDLESS * self.process.available / policy.size

    def respond(
        self,
        offset: np.ndarray,
        score: np.ndarray | None = None,
        slope: np.ndarray | None = None,
        tolerance: float = TIGHT,
    ) -> Response:
        coordinates = -self.system.solve(average(self.policy, offset), tolerance=tolerance)
        shift = -offset - self.process.shape(coordinates)
        return Response(coordinates, shift, np.zeros(shift.shape))

    def _prior_inner(self, duals: np.ndarray, others: np.ndarray) -> float:
        return 0.0


class SmoothPart(NamedTuple):
    """The smooth term's weights at fixed coefficients, which Woodbury's identity eliminates."""

    term: Smooth
    per_mode: np.ndarray  # (S, M) how the coordinates move with each of them
    coupling: sparse.csr_array  # (S, S) from coordinates to the dual that the term reads
    information: np.ndarray  # (M, M) the data's precision about them
    covariance: np.ndarray  # (M, M) their posterior's
    log_determinant: float


class WithResidual(Linearised):
    """The paper's normal equations, with the log policy's sampling noise added to the residual."""

    def __init__(
        self,
        model: TabularModel,
        policy: np.ndarray,
        scales: np.ndarray,
        dynamics_variance: np.ndarray,
        known: bool,
    ) -> None:
        super().__init__(model, policy, scales, dynamics_variance, known)
        available, shared = self.process.available, self.shared_variance
        if known:
            self.pair_variance = np.maximum(self.pair_variance, LEAST_VARIANCE) * available
            weights = of_known_policy(available, self.pair_variance, shared)
        elif model.lapse:
            weights = of_lapsing_choices(policy, self.information, self.pair_variance, shared)
        else:
            weights = of_choices(policy, model.visits, self.pair_variance, shared)
        self.weights, self.weigh, levels = weights, weights.matrix(), weights.levels
        # Weights of this size multiply the error of an iterative solve.
        self.sharpness = max(1.0, float(np.sqrt(np.median(levels[-1].weight[self.process.live]))))

    @cached_property
    def system(self) -> System:
        return self.process.normal_system(self.weigh, self.model.potential_precision)

    def with_smooth(self, model: TabularModel) -> "WithResidual":
        other = copy(self)
        other.model = model
        vars(other).pop("smooth", None)
        return other

    @cached_property
    def smooth(self) -> SmoothPart | None:
        if (term := self.model.smooth) is None:
            return None
        eye, vectors, weighed = np.eye(len(term.sds)), term.modes.vectors, self.weigh @ term.loading
        coupling = self.process.averager(weighed) @ self.process.shaping
        coupled = coupling.T @ vectors
        per_mode = self.system.solve(coupled, tolerance=1e-8 / self.sharpness)
        information = vectors.T * average(weighed, term.loading) @ vectors - coupled.T @ per_mode
        values, axes = np.linalg.eigh((information + information.T) / 2)
        information = axes * np.maximum(values, 0) @ axes.T
        precision = eye + term.sds[:, None] * information * term.sds
        covariance = term.sds[:, None] * np.linalg.inv(precision) * term.sds
        volume = np.linalg.slogdet(precision)[1]
        return SmoothPart(term, per_mode, coupling, information, covariance, volume)

    def respond(
        self,
        offset: np.ndarray,
        score: np.ndarray | None = None,
        slope: np.ndarray | None = None,
        tolerance: float = TIGHT,
    ) -> Response:
        pull, noise = None if score is None else self.weights.pull(), self.noise()

        def before(rows: slice) -> list[np.ndarray]:
            dual = self.weigh.times(offset[rows], rows)
            if pull is not None and score is not None:
                dual += pull.times(score[rows], rows)
            return [dual]

        (dual,) = by_rows(before, offset)
        gradient = self.process.gather(dual)
        if slope is not None:
            gradient += slope
        coordinates = -self.system.solve(gradient, tolerance=tolerance / self.sharpness)
        if (part := self.smooth) is not None:
            read = part.term.read(dual) + part.term.modes.vectors.T @ (part.coupling @ coordinates)
            weights = part.covariance @ read
            coordinates += part.per_mode @ weights
        shift = self.process.shape(coordinates)
        if part is not None:
            shift -= part.term.reward(weights)

        def after(rows: slice) -> list[np.ndarray]:
            """In place, since these are the largest arrays of a fit."""
            moved, own = shift[rows], dual[rows]
            own += self.weigh.times(moved, rows)
            moved += offset[rows]
            np.subtract(noise.times(own, rows), moved, out=moved)
            return []

        by_rows(after, offset)
        return Response(coordinates, shift, dual)

    def prior_residual(self, noise: "Noise") -> np.ndarray:
        """Draws (S, A, draws) of the reported residual from its prior."""
        sds, by_state = np.sqrt(self.action_variance), self.scales[0] * self.process.loading

        def some(rows: slice) -> list[np.ndarray]:
            shared = np.einsum("sa,sd->sad", by_state[rows], noise.state[rows])
            shared += sds[rows, :, None] * noise.action[rows]
            return [shared]

        (reported,) = by_rows(some, noise.action)
        if (term := self.model.smooth) is not None:
            reported += term.reward(term.sds[:, None] * noise.smooth)
        return reported

    def perturb(self, noise: "Noise", residual: np.ndarray | None = None) -> Response:
        """Draw deviations from the mean at fixed coefficients, by solving with perturbed data.

        A caller who has the `prior_residual` may pass it.
        """
        available = self.process.available[..., None]
        offset = self.prior_residual(noise) if residual is None else residual.copy()
        offset *= -1
        if noise.dynamics is not None:
            offset -= np.sqrt(self.own_error)[..., None] * noise.dynamics
        if noise.shared is not None:
            offset -= (np.sqrt(self.shared_error)[:, None] * noise.shared)[:, None] * available
        slope = self.model.potential_root.T @ noise.potential
        return self.respond(offset, self.score_noise(noise.choices), slope, DRAW_TOLERANCE)

    def log_evidence(self, point: Point) -> float:
        """The log evidence of the linear model, up to terms that the scales do not touch."""
        change, (coordinates, shift, dual) = self.step(point)
        misfit = self.model.potential_misfit(point.coordinates + coordinates)
        peak = (
            np.vdot(point.score - 0.5 * self.information * shift, shift)
            - 0.5 * np.vdot(dual, self.residual(dual))
            - 0.5 * misfit @ misfit
            + np.sum(point.error_gradient * coordinates)
            - self.model.priors.coefficients.cost(point.coefficients + change)
        )
        volume = self.system.log_determinant() + self.weights.log_determinant
        volume += 0 if self.smooth is None else self.smooth.log_determinant
        return float(peak - 0.5 * volume + np.log(np.diag(self.coefficient_root)).sum())


class Noise(NamedTuple):
    """Standard normal draws for each source of uncertainty, with the draws last."""

    state: np.ndarray
    action: np.ndarray
    choices: np.ndarray
    potential: np.ndarray
    dynamics: np.ndarray | None
    smooth: np.ndarray
    shared: np.ndarray | None  # the dynamics' error that a state's actions have in common

    @classmethod
    def draw(cls, model: TabularModel, draws: int, rng: np.random.Generator) -> "Noise":
        states, pairs = (len(model.counts), draws), (*model.counts.shape, draws)
        shapes = states, pairs, pairs, states
        dynamics = None if model.uncertainty is None else rng.standard_normal(pairs)
        state, action, choices, potential = (rng.standard_normal(shape) for shape in shapes)
        smooth = rng.standard_normal((0 if model.smooth is None else len(model.smooth.sds), draws))
        is_shared = model.uncertainty is not None and model.uncertainty.shared is not None
        shared = rng.standard_normal(states) if is_shared else None
        return cls(state, action, choices, potential, dynamics, smooth, shared)


def linearise(
    model: TabularModel,
    policy: np.ndarray,
    scales: np.ndarray,
    dynamics_variance: np.ndarray,
    *,
    known: bool = False,
) -> Linearised:
    """The linear model around `policy`. `known` takes the limit of endless data."""
    known = known or model.known_log_policy is not None
    if scales.any() or dynamics_variance.any() or model.smooth is not None:
        return WithResidual(model, policy, scales, dynamics_variance, known)
    return FeaturesOnly(model, policy, known)
