"""The log likelihood of the latent vector, and the search for its posterior's peak."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator

from bayes_irl.engines.closed_form.ascent import Proposal, climb
from bayes_irl.engines.closed_form.layered.gaussian import FINE, Curvature, Precision
from bayes_irl.engines.closed_form.layered.latent import Latent
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import average, softmax, total
from bayes_irl.model.likelihoods import Multinomial
from bayes_irl.spaces.layers import Sketch, Solved
from bayes_irl.spaces.survey import StateList

# Random scores, whose squares tell which coordinates the log says most about.
PROBES = 16
# Where systems are solved by iteration, the coordinates that precondition them jointly.
PRECONDITIONED = 700

# What to average over: deviations (coordinates, any) that are each solved, or a blurred sketch.
type Around = np.ndarray | Sketch | None


class Evaluated(NamedTuple):
    """A `vector` and its solution. The rest are means over any deviations from it."""

    vector: np.ndarray
    solved: Solved
    log_likelihood: float
    gradient: np.ndarray
    score: np.ndarray  # (n, A) the slope in the logits
    expected: np.ndarray  # (n, A) the counts that Fisher's information weighs
    policies: list[np.ndarray]  # of the choices that were meant, at each deviation
    sketch: Sketch | None = None  # that gave the means, which are then only of the first two


@dataclass(frozen=True, eq=False)
class LayeredProblem:
    """The log's `counts` (n, A) at some `states`, where the logits have a known `offset`."""

    latent: Latent
    states: StateList
    counts: np.ndarray
    seed: int
    lapse: float = 0.0
    offset: np.ndarray | float = 0.0

    def moved(self, **changes: np.ndarray | float) -> Self:
        return replace(self, **changes)  # type: ignore[arg-type]

    @cached_property
    def likelihood(self) -> Multinomial:
        return Multinomial(self.counts).with_lapse(self.lapse, self.states.available)

    def solve(self, vector: np.ndarray, near: Solved | None = None) -> Solved | None:
        return self.latent.layers.solve(self.reward(vector), self.states.keys, near)

    def reward(self, vector: np.ndarray) -> np.ndarray:
        return self.latent.reward(self.latent.parts(vector))

    def pull(self, solved: Solved, scores: np.ndarray) -> np.ndarray:
        """From slopes (n, A, m) in the logits to slopes (coordinates, m)."""
        batches = self.latent.layers.batches(scores.shape[2])
        return np.hstack([self.latent.gather(solved.pull(scores[..., each])) for each in batches])

    def at(
        self, vector: np.ndarray, deviations: Around = None, near: Solved | None = None
    ) -> Evaluated | None:
        """None if some value is not finite."""
        if (solved := self.solve(vector, near)) is None:
            return None
        if deviations is not None and not isinstance(deviations, np.ndarray):
            point, (gain, slope) = self._point(vector, solved), deviations.gain(self.reward(vector))
            return point._replace(
                log_likelihood=point.log_likelihood + gain,
                gradient=point.gradient + self.latent.gather(slope),
                sketch=deviations,
            )
        if deviations is None or not deviations.size:
            return self._point(vector, solved)
        points = []
        for moved in vector + deviations.T:
            if (there := self.solve(moved, solved)) is None:
                return None
            points.append(self._point(moved, there)[2:-1])
        *parts, policies = zip(*points, strict=True)
        height, gradient, score, expected = (np.mean(each, axis=0) for each in parts)
        each = [policy for (policy,) in policies]
        return Evaluated(vector, solved, float(height), gradient, score, expected, each)

    def _point(self, vector: np.ndarray, solved: Solved) -> Evaluated:
        likelihood, available = self.likelihood, self.states.available
        logits = solved.log_policy + self.offset
        policy, levels = softmax(logits, available)
        height = float(likelihood.log_prob((logits - levels[:, None]) * available))
        score = likelihood.score(policy)
        gradient = self.pull(solved, score[..., None])[:, 0]
        expected = likelihood.information(policy)
        return Evaluated(vector, solved, height, gradient, score, expected, [policy])

    def curvature(
        self, solved: Solved, expected: np.ndarray, counts: np.ndarray, variances: np.ndarray
    ) -> Curvature:
        """Among the coordinates that have a variance, at any situations that were `solved`."""
        latent, joint = self.latent, np.flatnonzero(variances)
        diagonal, most = np.zeros(len(latent)), max(latent.layers.most_joint, latent.n_columns)
        root = None
        if len(joint) > most:
            if latent.layers.is_tied:
                root, most = self._root(solved, expected), max(PRECONDITIONED, latent.n_columns)
            signs = np.random.default_rng([self.seed, 41]).choice([-1, 1], (*counts.shape, PROBES))
            scores = np.sqrt(expected)[..., None] * signs
            shares = expected / np.maximum(total(expected), TINY)[:, None]
            scores -= shares[..., None] * total(scores)[:, None]
            diagonal = np.mean(self.pull(solved, scores) ** 2, axis=1)
            told = np.where(np.arange(len(latent)) < latent.n_columns, np.inf, variances * diagonal)
            joint = np.sort(np.argsort(-told, kind="stable")[:most])
            diagonal[joint] = 0
        if not len(joint):
            return Curvature(joint, np.zeros((0, 0)), diagonal)
        matrix = solved.information(latent.changes(joint), expected, counts)
        return Curvature(joint, matrix, diagonal, root, FINE)

    def _root(self, solved: Solved, expected: np.ndarray) -> LinearOperator:
        """R such that RᵀR is the information, from a solve each way and with no matrix."""
        latent, roots = self.latent, np.sqrt(expected)[..., None]
        shares = expected / np.maximum(total(expected), TINY)[:, None]
        outer, inner = latent.changes()

        def forwards(vectors: np.ndarray) -> np.ndarray:
            slopes = solved.push(outer @ (inner @ vectors.reshape(len(latent), -1)))
            return (roots * (slopes - average(shares, slopes)[:, None])).reshape(expected.size, -1)

        def backwards(rows: np.ndarray) -> np.ndarray:
            scores = roots * rows.reshape(*expected.shape, -1)
            return self.pull(solved, scores - shares[..., None] * total(scores)[:, None])

        shape = expected.size, len(latent)
        return LinearOperator(shape, forwards, backwards, forwards, float, backwards)

    def sketched(self, sketch: Sketch, vector: np.ndarray, variances: np.ndarray) -> Curvature:
        latent, root = self.latent, sketch.root(self.reward(vector))
        changes = latent.changes().matrix()
        return Curvature.of_root(root, changes, variances, latent.layers.most_joint)

    def peak(
        self,
        start: Evaluated,
        precision: Precision,
        deviations: Around,
        tolerance: float,
        steps: int,
    ) -> tuple[Evaluated, bool]:
        """Of the log posterior's mean over the `deviations`, to a `tolerance` in squared sds.

        Each step is the `precision`'s, bent by L-BFGS to fit the slopes that were met on the way.
        """
        sds, history = precision.sds, list[tuple[np.ndarray, np.ndarray]]()
        inverse = np.divide(1, sds, out=np.zeros(len(sds)), where=sds > 0)

        def height(point: Evaluated) -> float:
            return point.log_likelihood - float(np.sum((inverse * point.vector) ** 2)) / 2

        def slope(point: Evaluated) -> np.ndarray:
            return sds * point.gradient - inverse * point.vector

        def bent(gradient: np.ndarray, depth: int) -> np.ndarray:
            if not depth:
                return precision.solve(gradient)
            move, fall = history[depth - 1]
            along = move @ gradient / (move @ fall)
            step = bent(gradient - along * fall, depth - 1)
            return step + move * (along - fall @ step / (move @ fall))

        visited: list[Evaluated] = []

        def propose(point: Evaluated, _: float) -> Proposal[Evaluated]:
            if visited:
                before = visited.pop()
                move, fall = inverse * (point.vector - before.vector), slope(before) - slope(point)
                history.extend([(move, fall)] * bool(move @ fall > 0))
            visited.append(point)
            step = bent(slope(point), len(history))

            def take(share: float) -> tuple[Evaluated, float]:
                trial = self.at(point.vector + share * sds * step, deviations, point.solved)
                if trial is None or not np.isfinite(height(trial)):
                    return point, -np.inf
                return trial, height(trial) - height(point)

            length = float(slope(point) @ step)
            return Proposal(length, 1.0, take, length < tolerance, length < 100 * tolerance)

        return climb(propose, start, steps)
