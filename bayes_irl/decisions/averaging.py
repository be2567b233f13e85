"""A question's answers in each world, averaged over the people who live in it.

Each person costs a solve, so a draw gets only a small cubature rule. What that rule misses of a
large one is found once, in the central world, and made good in every draw: a control variate.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from bayes_irl.decisions.questions import Answers, Question, Sides, with_changes
from bayes_irl.decisions.worlds import Worlds, WorldSampler
from bayes_irl.engines.cubature import VERSIONS, Cubature, Rule
from bayes_irl.engines.tabular_worlds import RewardBatch
from bayes_irl.linalg.threads import in_parallel

type Answered = Iterator[tuple[np.ndarray, Answers]]


class Answerer:
    """Streams the draws' positions and their answers, where all people are alike."""

    def __init__(self, worlds: WorldSampler, question: Question) -> None:
        self._worlds, self._question = worlds, question

    def posterior(self) -> Answered:
        return self._answered(self._answers, self._worlds.posterior())

    def floor(self) -> Answered:
        return self._answered(self._answers, self._worlds.floor())

    def _answers(self, worlds: Worlds) -> Answers:
        return with_changes(*self._question.put_to(worlds)(worlds))

    def _answered(self, answer: Callable[[Worlds], Answers], batches: Iterator[Worlds]) -> Answered:
        each = map if self._worlds.is_sequential else in_parallel
        return each(lambda worlds: (worlds.positions, answer(worlds)), batches)


class PopulationAnswerer(Answerer):
    def __init__(self, worlds: WorldSampler, question: Question, cubature: Cubature) -> None:
        super().__init__(worlds, question)
        self._cubature = cubature

    def posterior(self) -> Answered:
        origins, misses = self._worlds.origins, self._posterior_misses
        return self._answered(
            lambda worlds: self._averaged(worlds, origins[worlds.positions], misses),
            self._worlds.posterior(),
        )

    def floor(self) -> Answered:
        """Endless data would show the population. All draws share the central one."""
        misses = self._misses(floor=True)
        return self._answered(lambda each: self._averaged(each, None, misses), self._worlds.floor())

    def _averaged(self, worlds: Worlds, draws: np.ndarray | None, misses: Sides) -> Answers:
        versions, answer = worlds.positions % VERSIONS, self._question.put_to(worlds)
        rule, sides = self._cubature.small(versions, draws), None
        for deviations, weights in zip(rule.deviations.swapaxes(0, 1), rule.weights.T, strict=True):
            each = answer(self._worlds.person(worlds, deviations))
            sides = _added(sides, each, "d,d...->d...", weights)
        assert sides is not None
        for side, missed in zip(sides, misses, strict=False):
            for name, values in side.items():
                side[name] = _corrected(name, values, missed[name][versions])
        return with_changes(*sides)

    @cached_property
    def _posterior_misses(self) -> Sides:
        return self._misses(floor=False)

    def _misses(self, floor: bool) -> Sides:
        """What each version of the small rule misses in the central world.

        Only the spread of the floor's answers is of use, so there the versions need only agree.
        """
        if self._cubature.is_exact:
            return []
        centre = self._worlds.centre(floor)
        small = self._central(centre, self._cubature.small(np.arange(VERSIONS)))
        large = small if floor else self._central(centre, self._cubature.large())
        return [
            {name: exact[name].mean(axis=0) - rough[name] for name in exact}
            for exact, rough in zip(large, small, strict=True)
        ]

    def _central(self, centre: RewardBatch, rules: Rule) -> Sides:
        """One world's answers by each of several rules."""
        count, size = rules.weights.shape
        deviations = rules.deviations.reshape(count * size, -1)
        weights, sides = np.eye(count).repeat(size, axis=1) * rules.weights.ravel(), None
        for copies in self._worlds.copies(centre, count * size):
            people = self._worlds.person(copies, deviations[copies.positions])
            each = self._question.put_to(copies)(people)
            sides = _added(sides, each, "rd,d...->r...", weights[:, copies.positions])
        assert sides is not None
        return sides


def answerer_for(worlds: WorldSampler, question: Question, cubature: Cubature | None) -> Answerer:
    if cubature is None or question.is_linear:
        return Answerer(worlds, question)
    return PopulationAnswerer(worlds, question, cubature)


def _added(total: Sides | None, sides: Sides, product: str, weights: np.ndarray) -> Sides:
    weighed = [{k: np.einsum(product, weights, v) for k, v in side.items()} for side in sides]
    for side, before in zip(weighed, total or (), strict=False):
        for name in side:
            side[name] += before[name]
    return weighed


def _corrected(name: str, drawn: np.ndarray, missed: np.ndarray) -> np.ndarray:
    """A draw's answer, with what its rule `missed` at the centre. Shares stay shares."""
    if name in ("value", "reward", "step_rates"):
        return drawn + missed
    shares = np.maximum(drawn + missed, 0)
    totals = shares.sum(axis=-1, keepdims=True)
    return shares / np.where(totals > 0, totals, 1)
