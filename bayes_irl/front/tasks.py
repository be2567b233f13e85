"""One decision maker, logged in several environments."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FeatureSet
from bayes_irl.data.checking import KeywordsOf, type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.features import DenseFeatures, Features
from bayes_irl.data.labels import listing, show
from bayes_irl.errors import InputError
from bayes_irl.front.fit import fit
from bayes_irl.front.posterior import Posterior
from bayes_irl.model.terms.random_effects import RandomEffects
from bayes_irl.spaces.space import Space, require_endless
from bayes_irl.spaces.tabular.space import TabularSpace, require_known_dynamics
from bayes_irl.spaces.tabular.task_logs import joined_log
from bayes_irl.spaces.tabular.tasks import TaskSpace

NOT_FOR_TASKS = (
    "demos",
    "mdp",
    "features",
    "formula",
    "preferences",
    "discount_prior",
    "potential_prior",
)
type TaskKeywords = Annotated[Any, KeywordsOf(fit, but=NOT_FOR_TASKS)]


@type_checked
@dataclass(frozen=True, eq=False)
class Task:
    """A log, the MDP in which it was made, and the features' values there, as `fit` takes them."""

    demos: Demonstrations
    mdp: TabularSpace
    features: FeatureSet | None = None


@type_checked
def fit_tasks(tasks: Mapping, *, same_reward: bool, **keywords: TaskKeywords) -> Posterior:
    """The posterior over one reward, from logs in several environments.

    Args:
        tasks: Names mapped to `Task`s. They may differ in states, actions, dynamics and discount.
        same_reward: True says that a state's label means one place in every task, and that the
            whole reward is shared. A task without features then takes the first task's that has
            any. False shares the coefficients and the scales, and gives each task its own residual.
        **keywords: Those of `fit`, but for `preferences`, `discount_prior` and `potential_prior`.

    Returns:
        A posterior whose states are (task, state). `summary(name, task=)` and `task(name)` read it
        in one task, and `task_floors()` says what the tasks identify together.

    >>> import bayes_irl as birl
    >>> small, large = birl.datasets.gridworld(size=3), birl.datasets.gridworld(size=4)
    >>> tasks = {
    ...     "small": birl.Task(small.demos, small.mdp, small.features),
    ...     "large": birl.Task(large.demos, large.mdp, large.features),
    ... }
    >>> posterior = birl.fit_tasks(tasks, same_reward=False, residual=None, draws=100)
    >>> len(posterior.summary("policy", task="small"))
    45
    """
    keywords["terms"] = [_InEachTask(each) for each in keywords.get("terms", ())]
    return fit(*joined_tasks(tasks, same_reward), **keywords)


def joined_tasks(
    tasks: Mapping, same_reward: bool
) -> tuple[Demonstrations, TaskSpace, Features | None]:
    """One log, one space and one set of features, as `fit` takes them."""
    if not tasks:
        raise InputError("`tasks` is empty. Map a name to each `Task(demos, mdp, features)`.")
    for name, task in tasks.items():
        with in_task(name):
            if not isinstance(task, Task):
                raise InputError(f"give a `Task(demos, mdp, features)`, not {type(task).__name__}.")
            require_endless(task.mdp, "`fit_tasks`")
            require_known_dynamics(task.mdp, "`fit_tasks`")
            task.demos.counts(task.mdp)
    names = pd.Index(list(tasks), tupleize_cols=False, name="task")
    space = TaskSpace(names, [task.mdp for task in tasks.values()], same_reward)
    demos = joined_log(space, [task.demos for task in tasks.values()])
    return demos, space, _joined(space, [task.features for task in tasks.values()])


class _InEachTask(RandomEffects):
    """A user's term, whose effects are shared where the whole reward is."""

    def __init__(self, term: RandomEffects) -> None:
        self._term, self.name, self.scale = term, getattr(term, "name", ""), term.scale

    def columns(self, mdp: Space) -> FeatureSet:
        space, columns = cast(TaskSpace, mdp), dict[Hashable, np.ndarray]()
        for task, block in zip(space.names, space.blocks, strict=True):
            with in_task(task):
                own = block.problem.checked_features(self._term.columns(block.problem))
            for name, values in zip(own.names, np.moveaxis(own.values, 2, 0), strict=True):
                key = name if space.same_reward else f"{task}: {name}"
                columns.setdefault(key, np.zeros(space.available.shape))[block.pairs] = values
        return columns


def _joined(space: TaskSpace, given: Sequence[FeatureSet | None]) -> Features | None:
    checked: dict[int, Features] = {}
    for number, (name, problem) in enumerate(zip(space.names, space.problems, strict=True)):
        with in_task(name):
            if len((own := problem.checked_features(given[number])).names):
                checked[number] = own
    if not checked:
        return None
    leader, first = next(iter(checked.items()))
    values = np.zeros((*space.available.shape, len(first.names)))
    by_place = np.full((*space.layers.pairs.shape, len(first.names)), np.nan)
    for number, own in reversed(checked.items()):
        block = space.blocks[number]
        if len(odd := first.names.symmetric_difference(own.names, sort=False)):
            raise InputError(
                f"The tasks {listing(space.names[[leader, number]])} differ in the features "
                f"{listing(odd)}. Give each feature in every task, and 0 where it does not occur."
            )
        values[block.pairs] = own.values[..., own.names.get_indexer(first.names)]
        state, action = np.nonzero(
            space.available & np.isin(range(len(values)), block.states)[:, None]
        )
        by_place[space.places[state], action] = values[state, action]
    for number in sorted(set(range(len(given))) - checked.keys()):
        states = space.blocks[number].states
        values[states] = np.where(
            space.available[states, :, None], by_place[space.places[states]], 0
        )
        if np.isnan(values[states]).any():
            pair = np.isnan(values[..., 0]).argmax()
            raise InputError(
                f"Task {show(space.names[number])} has no `features`, and no other task gives them "
                f"for {space.describe_pair(pair)}. Give its own."
            )
    return DenseFeatures(first.names, values, first.variable)


@contextmanager
def in_task(name: Hashable) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Task {show(name)}: {error}") from error
