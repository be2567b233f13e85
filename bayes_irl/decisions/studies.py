"""A question, the listed problem that it is put in, and the draws that it is put to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from bayes_irl.data.argument_types import Labels, States
from bayes_irl.decisions.averaging import Answerer, answerer_for
from bayes_irl.decisions.planning import EveryOther
from bayes_irl.decisions.questions import Question
from bayes_irl.decisions.worlds import WorldSampler
from bayes_irl.engines.estimates import MeshPolicy
from bayes_irl.engines.rewards import DrawnRewards
from bayes_irl.spaces.horizon.countdown import draws_at_once
from bayes_irl.spaces.space import Space
from bayes_irl.spaces.survey import positions
from bayes_irl.spaces.tabular.space import TabularSpace


class Scene(NamedTuple):
    """The fit's `rewards` over listed states, and the `problem` to act on them in."""

    rewards: DrawnRewards
    problem: TabularSpace
    start: np.ndarray
    # (A,) as in `Venue`
    unmoved: np.ndarray | None = None
    places: np.ndarray | None = None  # (S - 1, d) where continuous states lie, in their sds


type Ask[Kind: Question] = Callable[[Scene], Kind]


@dataclass(frozen=True, eq=False)
class Study[Kind: Question]:
    """Answers by state are at the states that `shown` lists. `space` is the user's own."""

    space: Space
    shown: TabularSpace
    rewards: DrawnRewards
    question: Kind
    n_draws: int

    @cached_property
    def worlds(self) -> WorldSampler:
        size = min(draws_at_once(self.rewards.problem), draws_at_once(self.shown))
        return WorldSampler(self.rewards, self.n_draws, size)

    @cached_property
    def answerer(self) -> Answerer:
        return answerer_for(self.worlds, self.question, self.rewards.cubature)

    @property
    def counts(self) -> np.ndarray:
        """(S, A) the logged choices."""
        return self.rewards.counts

    @property
    def has_learnt_dynamics(self) -> bool:
        return self.shown.uncertainty is not None

    @property
    def trouble(self) -> list[str]:
        """What is wrong with the listing of the states, in plain sentences."""
        return []

    def leading(self, order: np.ndarray, count: int) -> np.ndarray:
        """The first `count` of some shown states, less any that lie close to an earlier one."""
        return order[:count]

    def at(self, states: States | Labels) -> "tuple[Study[Kind], np.ndarray]":
        """A study that shows the user's `states`, and their positions in it."""
        return self, positions(cast(Labels, states), self.shown.states, "state")


class Stage:
    """Where questions are put. A finite problem is its own one `scene`."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    def study[Kind: Question](
        self, ask: Ask[Kind], n_draws: int, second_half: bool = False
    ) -> Study[Kind]:
        """The `second_half` is every other draw, and not those that `EveryOther` gives first."""
        rewards, question = self.scene.rewards, ask(self.scene)
        problem = question.venue.problem if question.venue else self.scene.problem
        rewards = EveryOther(rewards, 1) if second_half else rewards
        return Study(problem, problem, rewards, question, n_draws)

    def policy(self, table: np.ndarray) -> np.ndarray | MeshPolicy:
        """A policy over the `scene`'s states, as the user gets it."""
        problem = self.scene.problem
        return table.reshape(*[len(problem.steps)] * bool(problem.horizon), -1, problem.n_actions)

    def shown(self, table: np.ndarray) -> np.ndarray:
        """Values (S, A) over the `scene`'s states, at those that a study shows."""
        return table
