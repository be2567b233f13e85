"""The Gaussian whose mean gradient is 0, and whose precision is the mean information.

That is the variational fit. Where a solve is too dear to average over, it is Laplace's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_irl.engines.closed_form.layered.gaussian import Curvature, Precision, even_noise
from bayes_irl.engines.closed_form.layered.problem import Around, Evaluated, LayeredProblem
from bayes_irl.engines.closed_form.layered.scales import Profile, is_open
from bayes_irl.engines.closed_form.spreads import FIRST_LEVEL
from bayes_irl.errors import SolveError
from bayes_irl.spaces.layers import Sketch

type Tick = Callable[[], object]

MOST_ROUNDS, MOST_STEPS = 20, 40
# In squared sds: a step that is not worth taking, to the mode and to the mean.
AT_MODE, AT_MEAN, LONG = 1e-5, 1e-2, 2_000
# In sds: a round that moves no coefficient or scale further is the last. A scale may also move
# by this share of itself.
SETTLED, SLIGHT = 0.15, 0.03
# A quadratic holds only so far, so a round changes a variance by at most this factor.
MOST_GROWTH = 9.0
# The mirrored pairs of deviations that are averaged over, and the `work` that they may take.
FEWEST_PAIRS, MOST_PAIRS, PAIRS_WORK = 8, 24, 10_000_000
# With a sketch: the pairs, the steps of a round, and the move in sds after which it is made anew.
SKETCHED_PAIRS, SKETCHED_STEPS, STALE = 32, 6, 1.0


@dataclass(frozen=True, eq=False)
class Approximation:
    """At the scales' mean variances, of which each source adds its `own`."""

    problem: LayeredProblem
    point: Evaluated
    curvature: Curvature
    precision: Precision
    own: list[np.ndarray]
    profiles: dict[int, Profile]
    converged: bool

    @classmethod
    def afresh(cls, problem: LayeredProblem, tick: Tick) -> Self:
        """The columns are fitted first, which takes only their small system."""
        latent, count = problem.latent, problem.latent.n_columns
        own = [x.scale.quantile(2 * FIRST_LEVEL) ** 2 * x.shares.mean(0) for x in latent.sources]
        vector = np.zeros(len(latent))
        vector[:count] = latent.prior.root @ (
            latent.layers.start(latent.columns) - latent.prior.mean
        )
        found = cls._of_columns(problem, vector, own, tick)
        return found.refit(problem, tick) if latent.sources or found.noise.size else found

    @classmethod
    def _of_columns(
        cls, problem: LayeredProblem, vector: np.ndarray, own: list[np.ndarray], tick: Tick
    ) -> Self:
        """The mode in the columns, with the rest of the `vector` held."""
        variances = problem.latent.variances(own)
        variances[problem.latent.n_columns :] = 0
        if (point := problem.at(vector)) is None:
            raise SolveError("The values are not finite even where the search starts.")
        for _ in range(MOST_ROUNDS):
            curvature = problem.curvature(point.solved, point.expected, problem.counts, variances)
            precision = Precision(curvature, variances)
            before, (point, converged) = point, problem.peak(point, precision, None, AT_MODE, 4)
            tick()
            move = point.vector - before.vector
            if converged and move @ curvature.times(move) < SETTLED**2:
                break
        return cls(problem, point, curvature, precision, own, {}, converged)

    def refit_far(self, problem: LayeredProblem, tick: Tick) -> Self:
        """For a change that may take the columns far past where this quadratic holds."""
        near = self._of_columns(problem, self.point.vector, self.own, tick)
        return replace(self, point=near.point).refit(problem, tick)

    def refit(self, problem: LayeredProblem, tick: Tick) -> Self:
        """From this fit as a start."""
        latent, own, profiles = problem.latent, list(self.own), dict(self.profiles)
        point = problem.at(self.point.vector, near=self.point.solved)
        assert point is not None
        # A fit of the columns alone leaves misfits that would pass for huge scales.
        is_cold = self.precision.sds.min(initial=1) == 0
        expected = point.expected if is_cold else self.point.expected
        sketch, deviations, moves = None, None, [np.inf]
        for number in range(MOST_ROUNDS):
            # Near the end one sketch is kept, or else its noise would never let the rounds settle.
            if latent.has_noise and (number < 3 or max(moves) > STALE):
                sketch = _blurred(problem, point.solved.sketch(problem.counts), deviations)
            if sketch is None:
                variances = latent.variances(own)
                curvature = problem.curvature(point.solved, expected, problem.counts, variances)
            else:
                curvature = problem.sketched(sketch, point.vector, latent.variances(own))
            precision, moves = Precision(curvature, latent.variances(own)), [0.0]
            slope = _slope(problem, point, curvature)
            for index, source in enumerate(latent.sources):
                if number and is_open(source):
                    profile = profiles[index] = Profile.of(source, own[index], precision, slope)
                    growth = np.clip(profile.variances / own[index], 1 / MOST_GROWTH, MOST_GROWTH)
                    change = np.abs(np.log(growth)) @ own[index] / own[index].sum() / 2
                    moves.append(change / max(profile.log_spread, SLIGHT / SETTLED))
                    if moves[-1] > SETTLED / 3:
                        own[index] = growth * own[index]
                        precision = Precision(curvature, latent.variances(own))
            if number or not is_cold:
                deviations = self._around(problem, point, precision, sketch is not None)
            sketch = _blurred(problem, sketch, deviations)
            around: Around = sketch or deviations
            start = problem.at(point.vector, around, point.solved)
            assert start is not None
            steps = MOST_STEPS if sketch is None else SKETCHED_STEPS
            point, converged = problem.peak(start, precision, around, _near(point), steps)
            # Wide draws meet walls, which make the next ones narrow. A mean of the two ends that.
            expected = point.expected if number < 2 else (expected + point.expected) / 2
            sds = np.sqrt(np.diag(_covariance(problem, precision)))
            shift = latent.coefficient_loading @ (point.vector - start.vector)
            moves.extend(np.abs(shift) / sds)
            moves.append(SETTLED * (sketch is not None and not converged))
            tick()
            if number and max(moves) < SETTLED:
                break
        converged = converged and max(moves) < 3 * SETTLED
        return type(self)(problem, point, curvature, precision, own, profiles, bool(converged))

    @cached_property
    def noise(self) -> np.ndarray:
        """The same in every round, so that the rounds can settle."""
        latent = self.problem.latent
        count = min(PAIRS_WORK // latent.layers.work, MOST_PAIRS)
        rng = np.random.default_rng([self.problem.seed, 42])
        return even_noise(len(latent), count * (count >= FEWEST_PAIRS), rng)

    def _around(
        self, problem: LayeredProblem, point: Evaluated, precision: Precision, is_sketched: bool
    ) -> np.ndarray:
        """Mirrored deviations, short of any pairs that are solved and have no finite values."""
        if is_sketched:
            rng = np.random.default_rng([problem.seed, 42])
            half = precision.deviations(even_noise(len(point.vector), SKETCHED_PAIRS, rng))
            return np.hstack([half, -half])
        half = precision.deviations(self.noise)
        if problem.latent.model.task.space.discount == 1:
            both = [[problem.solve(point.vector + s * x) for s in (1, -1)] for x in half.T]
            half = half[:, [None not in each for each in both]]
        return np.hstack([half, -half])

    @cached_property
    def covariance(self) -> np.ndarray:
        """(K, K) of the coefficients."""
        return _covariance(self.problem, self.precision)

    @cached_property
    def slope(self) -> np.ndarray:
        return _slope(self.problem, self.point, self.curvature)

    @cached_property
    def mode(self) -> Evaluated:
        """At these variances."""
        if len(self.point.policies) == 1 and self.point.sketch is None:
            start = self.point
        else:
            start = self.problem.at(self.point.vector, near=self.point.solved) or self.point
        tolerance = _near(self.point) if self.problem.latent.has_noise else AT_MODE
        return self.problem.peak(start, self.precision, None, tolerance, MOST_STEPS)[0]

    @property
    def log_evidence(self) -> float:
        """Laplace's, at these variances."""
        cost = np.sum((self.mode.vector / self.precision.sds) ** 2) + self.precision.log_determinant
        return self.mode.log_likelihood - float(cost) / 2

    @property
    def whole_evidence(self) -> float:
        """Over all the scales."""
        return self.log_evidence + sum(each.log_factor for each in self.profiles.values())

    @property
    def cost_of_residual(self) -> float:
        """In nats: about the most that the evidence could gain if the residual were not needed."""
        size, sds = self.problem.latent.n_columns, self.precision.sds
        return float(np.sum((self.point.vector / sds)[size:] ** 2))


def _near(point: Evaluated) -> float:
    """A step's squared length adds up over the coordinates, so a long vector allows for more."""
    return AT_MEAN * max(len(point.vector) / LONG, 1)


def _blurred(
    problem: LayeredProblem, sketch: Sketch | None, deviations: np.ndarray | None
) -> Sketch | None:
    if sketch is None or deviations is None:
        return sketch
    return sketch.blurred(problem.latent.reward(problem.latent.load(deviations)))


def _covariance(problem: LayeredProblem, precision: Precision) -> np.ndarray:
    rows = problem.latent.coefficient_loading
    return rows @ precision.covariance_times(rows.T.toarray())


def _slope(problem: LayeredProblem, point: Evaluated, curvature: Curvature) -> np.ndarray:
    """Of the quadratic at 0, for the scales' evidence.

    It leaves out the pull of the Bellman equation's own curvature. That acts even where no choice
    was logged, but only over a short way, and would seem to favour ever larger scales.
    """
    if point.sketch is not None:
        return point.gradient + curvature.times(point.vector)
    return problem.pull(point.solved, point.score[..., None])[:, 0] + curvature.times(point.vector)
