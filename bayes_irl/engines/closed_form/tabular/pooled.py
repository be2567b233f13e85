"""The fit over listed states, as people need it. A vector is a table (S, A), flattened."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.engines.closed_form.people.pooled import Correction, Pooled
from bayes_irl.engines.closed_form.tabular.approximate import Stages
from bayes_irl.engines.closed_form.tabular.linearised import (
    Linearised,
    Noise,
    WithResidual,
    linearise,
)
from bayes_irl.engines.closed_form.tabular.mixture import Mixture
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.scales import MOST_SMALL_PAIRS
from bayes_irl.linalg.softmax import average, log_softmax, softmax
from bayes_irl.linalg.solvers import System
from bayes_irl.spaces.tabular.bellman import solve_bellman

# In temperatures: a Bellman residual that no logit of a person would show.
TOLERANCE = 1e-7
# Of the states' mean excess, as a norm. Under it, the residual's error moves the screen for people
# by half a standard error at most.
SLIGHT_EXCESS = 0.2


@dataclass(eq=False)
class TabularPooled(Pooled):
    """The offsets are a known part of the reward, so the fit's policy is that of the visitors.

    People see it at the medians of the lapse and the discount. Only the last is mixed over them.
    """

    stages: Stages
    panel: Panel
    fit: Callable[[TabularModel], Stages]

    def __post_init__(self) -> None:
        mixture = self.mixture = self.stages.at_medians()
        parts, model, self.process = mixture.components, mixture.model, mixture.model.process
        self.available, self.prior = self.process.available, model.priors.coefficients
        self.columns = model.centred.reshape(self.available.size, -1)
        self.coefficients = mixture.average([each.coefficients for each in parts])
        roots = [each.coefficient_root for each in parts]
        self.covariance = mixture.average([root @ root.T for root in roots])
        self.logits = log_softmax(mixture.average([e.log_policy for e in parts]), self.available)
        self.coordinates = mixture.average([each.coordinates for each in parts])
        self.lapse, self.learns_lapse = model.lapse, "lapse" in mixture.tables
        self.is_linear, self.has_residual = self.process.discount == 0, not model.features_only

    def refit(self, offset: np.ndarray) -> Self:
        return replace(self, stages=self.fit(self.mixture.model.afresh(offset)))

    def at(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.reshape(*self.available.shape, vectors.shape[1])

    def respond(self, rewards: np.ndarray) -> np.ndarray:
        if self.is_linear:
            return rewards
        return rewards - self.process.shaping @ self._coordinates(rewards)

    def values(self, rewards: np.ndarray) -> np.ndarray:
        return self.process.basis @ self._coordinates(rewards)

    def absorb(self, changes: np.ndarray) -> np.ndarray:
        score = self._linear.information[..., None] * changes
        dual = self._linear.respond(np.zeros(changes.shape), score, tolerance=1e-8).dual
        return self._linear.residual(dual).reshape(self.available.size, -1)

    def solve(self, rewards: np.ndarray) -> np.ndarray:
        rewards = rewards - np.reshape(self.mixture.model.offset, (-1, 1))
        logits = self.logits.reshape(-1, 1) + rewards
        if self.is_linear:
            return logits
        whole = self.at(logits) + self.process.shape(self.coordinates)[..., None]
        starts = self.coordinates[:, None] + self._coordinates(rewards)
        solutions = (
            solve_bellman(self.process, reward, start, system=self._system, tolerance=TOLERANCE)
            for reward, start in zip(np.moveaxis(whole, -1, 0), starts.T, strict=True)
        )
        return np.column_stack([each.log_policy.ravel() for each in solutions])

    def mirrored(self) -> Iterator[Self]:
        mixture, model = self.mixture, self.mixture.model
        if model.uncertainty is not None or self.available.size <= MOST_SMALL_PAIRS:
            return
        log_policy = mixture.average([each.log_policy for each in mixture.components])
        excess = softmax(log_policy, self.available)[1][model.visits > 0]
        if not self.has_residual or np.linalg.norm(excess) < SLIGHT_EXCESS:
            return
        noise = Noise.draw(model, 1, np.random.default_rng([mixture.seed, 58]))
        shift = cast(WithResidual, self._linear).perturb(noise).shift[..., 0]
        for each in (shift, -shift):
            other = replace(self)
            other.logits, other.counts = self.logits + each, self.counts
            yield other

    def corrected(self, correction: Correction | None) -> Mixture:
        """The mean person's, whose reward has no offsets."""
        whole = self.stages.whole()
        if correction is None:
            return whole
        rewards, logits = correction.rewards.copy(), correction.logits.copy()
        rewards[:, 0] -= np.ravel(self.mixture.model.offset)
        logits[:, 0] += self.solve(np.zeros((len(logits), 1)))[:, 0] - self.logits.ravel()
        correction = correction._replace(rewards=rewards, logits=logits)
        return replace(
            whole, mode=whole.mode + correction.coefficients[:, 0], correction=correction
        )

    def _coordinates(self, rewards: np.ndarray) -> np.ndarray:
        return self._system.solve(average(self.policy, self.at(rewards)))

    @cached_property
    def _system(self) -> System:
        return self.process.policy_system(self.policy)

    @cached_property
    def _linear(self) -> Linearised:
        mixture, scales = self.mixture, np.sqrt(self.mixture.scales.moment(2))
        return linearise(mixture.model, self.policy, scales, mixture.dynamics_variance)
