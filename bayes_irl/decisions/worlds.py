"""Posterior draws as whole worlds: a reward, dynamics, and the behaviour that they imply."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_irl.decisions.dynamics import DynamicsSampler
from bayes_irl.decisions.stack import KnownDynamics, Stack
from bayes_irl.engines.closed_form.tabular.linearised import Noise, WithResidual, linearise
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.nuts.samples import Result
from bayes_irl.linalg.softmax import log_softmax
from bayes_irl.spaces.tabular.space import TabularSpace

MOST_FLOOR_DRAWS = 250


class Worlds(NamedTuple):
    """A batch at temperature 1, with the draws first.

    `policy` and `potential` are exactly soft-optimal for `reward + slack` under `dynamics`. The
    `slack` is the part of a draw's error in estimated dynamics that the drawn dynamics miss, and
    is 0 for known ones. The reward and the potential lack the `constants`, which change no choice.
    """

    positions: np.ndarray
    coefficients: np.ndarray  # (draws, K)
    reward: np.ndarray  # (draws, S, A)
    slack: np.ndarray  # (draws, S, A)
    policy: np.ndarray  # (draws, S, A)
    potential: np.ndarray  # (draws, S)
    dynamics: Stack
    rng: np.random.Generator | None  # for more unknown dynamics; None where all count as known
    constants: np.ndarray  # (draws, S)


class WorldSampler:
    """Streams `n_draws` worlds, `size` at a time. Every pass gives the same ones."""

    def __init__(self, result: Result, problem: TabularSpace, n_draws: int, size: int) -> None:
        if isinstance(result, Mixture):
            result = replace(result, n_draws=n_draws, consistent=True)
        self._result, self._problem, self._size = result, problem, size
        self._known = KnownDynamics(problem)
        self.n_draws = n_draws
        self.n_floor_draws = min(n_draws, MOST_FLOOR_DRAWS)

    def posterior(self) -> Iterator[Worlds]:
        problem = self._problem
        rng = np.random.default_rng([self._result.approximation.seed, 20])
        sampler = None if problem.uncertainty is None else DynamicsSampler(problem)
        error_sd = np.sqrt(self._result.approximation.dynamics_variance)
        for positions, coefficients, reward, log_policy, potential in self._batches():
            size = len(positions)
            dynamics, slack = self._known.stack(size), np.zeros(reward.shape)
            if sampler is None:
                policy, potential = dynamics.soft_optimum(reward, potential)
            else:
                # The choices say something of the dynamics' error, which the draw must respect.
                error = log_policy + dynamics.shaping(potential) - reward
                standard = rng.standard_normal(error.shape)
                np.divide(error, error_sd, out=standard, where=error_sd > 1e-8)
                dynamics = Stack(problem, sampler.draw(size, rng, (potential, standard)))
                slack = log_policy + dynamics.shaping(potential) - reward
                policy = np.exp(log_policy) * problem.available
            constants = coefficients @ self._result.model.constants.T
            yield Worlds(
                positions, coefficients, reward, slack, policy, potential, dynamics, rng, constants
            )

    def floor(self) -> Iterator[Worlds]:
        """Worlds that endless data could not tell apart: one policy, and rewards shaped apart."""
        mixture = self._result.approximation
        model, centre = mixture.model, mixture.heaviest
        scales, available = np.sqrt(mixture.scales.moment(2)), self._problem.available
        linear = linearise(model, centre.policy, scales, np.zeros(available.shape), known=True)
        log_policy = log_softmax(centre.log_policy, available)
        rng = np.random.default_rng([mixture.seed, 21])
        for first in range(0, self.n_floor_draws, self._size):
            positions = np.arange(first, min(first + self._size, self.n_floor_draws))
            size = len(positions)
            change = linear.coefficient_root @ rng.standard_normal((model.n_features, size))
            coordinates = centre.coordinates[:, None] + linear.per_coefficient.coordinates @ change
            if isinstance(linear, WithResidual):
                coordinates += linear.perturb(Noise.draw(model, size, rng))[0].coordinates
            reward = log_policy + np.moveaxis(model.process.shape(coordinates), -1, 0)
            yield Worlds(
                positions,
                centre.coefficients + change.T,
                reward,
                np.zeros(reward.shape),
                np.broadcast_to(np.exp(log_policy) * available, reward.shape),
                (model.process.basis @ coordinates).T,
                self._known.stack(size),
                None,
                (centre.coefficients + change.T) @ model.constants.T,
            )

    def _batches(self) -> Iterator[list[np.ndarray]]:
        """The engine's draws, thinned evenly and regrouped into batches of one size."""
        place = np.full(self._result.n_draws, -1)
        place[np.arange(self.n_draws) * len(place) // self.n_draws] = np.arange(self.n_draws)
        held: list[np.ndarray] = []
        for positions, draws in self._result.batches():
            kept = place[positions] >= 0
            parts = draws.coefficients, draws.reward, draws.log_policy, draws.potential
            new = [np.moveaxis(part, -1, 0)[kept] for part in (place[positions], *parts)]
            held = [np.concatenate(both) for both in zip(held, new, strict=True)] if held else new
            while len(held[0]) >= self._size:
                yield [part[: self._size] for part in held]
                held = [part[self._size :] for part in held]
        if len(held[0]):
            yield held
