"""Posterior draws as whole worlds: a reward, dynamics, and the behaviour that they imply."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayes_irl.decisions.dynamics import DynamicsSampler
from bayes_irl.engines.rewards import DrawnRewards, RewardBatch
from bayes_irl.spaces.horizon.countdown import known_dynamics
from bayes_irl.spaces.tabular.stack import Stack

MOST_POPULATION_FLOOR_DRAWS = 100
# In temperatures: an error in the dynamics whose sd is only round-off.
NO_ERROR = 1e-8


class Worlds(NamedTuple):
    """A batch at temperature 1, with the draws first.

    `policy` and `potential` are exactly soft-optimal for `reward + slack` under `dynamics`. The
    `slack` is the part of a draw's error in estimated dynamics that the drawn dynamics miss, and
    all that a mesh does. The reward and the potential lack the `constants`, which change no choice.
    Each draw's discount is that of its `dynamics`.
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
    scales: np.ndarray  # (draws, scales) of the residual
    lapse: np.ndarray  # (draws,)
    mesh: int = 0  # which version lists any continuous states


class WorldSampler:
    """Streams `n_draws` worlds, `size` at a time. Every pass gives the same ones."""

    def __init__(self, rewards: DrawnRewards, n_draws: int, size: int) -> None:
        self._rewards, self._problem, self._size = rewards, rewards.problem, size
        self._known = known_dynamics(self._problem)
        # On a mesh each solve starts from the last one's factors, so no two can run at once.
        self.is_sequential = self._problem.is_approximate
        self.n_draws, self.origins = n_draws, rewards.origins(n_draws)
        most = n_draws if rewards.population is None else MOST_POPULATION_FLOOR_DRAWS
        self.n_floor_draws = min(n_draws, most, rewards.most_floor_draws)

    def posterior(self) -> Iterator[Worlds]:
        problem = self._problem
        rng = np.random.default_rng([self._rewards.seed, 20])
        sampler = None if problem.uncertainty is None else DynamicsSampler(problem)
        error_sd = self._rewards.dynamics_sd
        for batch in self._batches():
            worlds = self._as_known(batch)._replace(rng=rng.spawn(1)[0])
            if problem.is_approximate:
                yield worlds._replace(slack=_slack(batch, worlds.dynamics))
                continue
            if sampler is None:
                policy, potential = worlds.dynamics.soft_optimum(batch.reward, batch.potential)
                yield worlds._replace(policy=policy, potential=potential)
                continue
            # The choices say something of the dynamics' error, which the draw must respect.
            error = _slack(batch, worlds.dynamics)
            standard = rng.standard_normal(error.shape)
            np.divide(error, error_sd, out=standard, where=error_sd > NO_ERROR)
            moves = sampler.draw(len(error), rng, (batch.potential, standard))
            dynamics = Stack(problem, moves, batch.discount)
            yield worlds._replace(dynamics=dynamics, slack=_slack(batch, dynamics))

    def floor(self) -> Iterator[Worlds]:
        """Worlds that endless data could not tell apart: one policy, and rewards shaped apart."""
        return map(self._as_known, self._rewards.floor(self.n_floor_draws, self._size))

    def person(self, worlds: Worlds, deviations: np.ndarray) -> Worlds:
        """The worlds of people whose coefficients are `deviations` (draws, m) from the mean."""
        coefficients, reward, constants = self._rewards.personal(deviations)
        reward += worlds.reward
        policy, potential = worlds.dynamics.soft_optimum(reward + worlds.slack, worlds.potential)
        return worlds._replace(
            coefficients=worlds.coefficients + coefficients,
            reward=reward,
            policy=policy,
            potential=potential,
            constants=worlds.constants + constants,
        )

    def centre(self, floor: bool) -> RewardBatch:
        """The mean of the posterior's draws, or of the floor's, as a batch of one."""
        count = self.n_floor_draws if floor else self.n_draws
        batches = self._rewards.floor(count, self._size) if floor else self._batches()
        means: list[np.ndarray] = [np.zeros(1)] * len(RewardBatch._fields)
        for batch in batches:
            means = [
                mean + part.sum(axis=0, keepdims=True) / count
                for mean, part in zip(means, batch, strict=True)
            ]
        return RewardBatch(*means)

    def copies(self, centre: RewardBatch, count: int) -> Iterator[Worlds]:
        """Of one draw, under the fitted dynamics. Only a `person` in them is exactly optimal.

        Their scales are 0, so that no fresh residual sets them apart.
        """
        for positions in np.array_split(np.arange(count), -(-count // self._size)):
            batch = RewardBatch(positions, *(part.repeat(len(positions), 0) for part in centre[1:]))
            worlds = self._as_known(batch)
            yield worlds._replace(slack=_slack(batch, worlds.dynamics), scales=0 * batch.scales)

    def _as_known(self, batch: RewardBatch) -> Worlds:
        dynamics = self._known.stack(len(batch.positions), batch.discount)
        return Worlds(
            **{name: part for name, part in batch._asdict().items() if name in Worlds._fields},
            slack=np.zeros(batch.reward.shape),
            policy=np.exp(batch.log_policy) * dynamics.available,
            dynamics=dynamics,
            rng=None,
        )

    def _batches(self) -> Iterator[RewardBatch]:
        """The fit's draws, regrouped into batches of one size."""
        held: list[np.ndarray] = []
        for new in self._rewards.posterior(self.n_draws):
            held = (
                [np.concatenate(both) for both in zip(held, new, strict=True)] if held else [*new]
            )
            while len(held[0]) >= self._size:
                yield RewardBatch(*(part[: self._size] for part in held))
                held = [part[self._size :] for part in held]
        if len(held[0]):
            yield RewardBatch(*held)


def _slack(batch: RewardBatch, dynamics: Stack) -> np.ndarray:
    return batch.log_policy + dynamics.shaping(batch.potential) - batch.reward
