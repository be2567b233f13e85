"""From preferences, and any log beside them, to a model in which they are a second task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FeatureSet
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.features import Features
from bayes_irl.data.log import Log
from bayes_irl.data.preferences import TIE, Preferences
from bayes_irl.errors import InputError
from bayes_irl.model.chances import learnt_sharpness
from bayes_irl.model.likelihoods import Choices
from bayes_irl.model.model import Model, ModelTask
from bayes_irl.model.terms.random_effects import RandomEffects
from bayes_irl.model.terms.ties import tie_term
from bayes_irl.spaces.space import Space, require_endless
from bayes_irl.spaces.tabular.comparisons import ComparedSpace
from bayes_irl.spaces.tabular.space import TabularSpace, require_known_dynamics
from bayes_irl.spaces.tabular.task_logs import joined_log


def compared_task(
    demos: Demonstrations | None,
    problem: TabularSpace,
    features: FeatureSet | None,
    terms: Sequence[RandomEffects],
    preferences: Preferences,
) -> tuple[ModelTask, Features, list[RandomEffects]]:
    """The task, and the features and terms as it takes them."""
    require_endless(problem, "`preferences`")
    require_known_dynamics(problem, "A fit with `preferences`")
    if not len(preferences):
        raise InputError("`preferences` has segments but no `comparisons`. Give some.")
    # A pair is one state whichever way round it was shown.
    pairs, state = np.unique(np.sort(preferences.pairs), axis=0, return_inverse=True)
    verdicts, is_turned = preferences.verdicts, np.greater(*preferences.pairs.T)
    action = np.where(is_turned & (verdicts != TIE), 1 - verdicts, verdicts)
    sharpness = 1.0 if isinstance(preferences.sharpness, str) else float(preferences.sharpness)
    rest = pairs, bool((verdicts == TIE).any()), preferences.discount, sharpness
    space = ComparedSpace(problem, preferences.stretches, *rest)
    judged, rows = space.problems[1], np.arange(len(state))
    # Each verdict is an episode, so that none seems to follow another.
    log = Log(
        *(judged.states, judged.actions, pd.RangeIndex(len(rows)), "the comparisons"),
        *(state, action, np.full(len(rows), -1), np.ones(len(rows)), rows),
        persons=preferences.persons,
        person=preferences.person,
    )
    if demos is not None:
        own = demos.to_log()
        log = log if own.step is None else replace(log, step=own.step[0 * rows])
        log = log if own.weight is None else replace(log, weight=log.count * own.weight.mean())
        if own.person is not None or log.person is not None:
            demos, log = Demonstrations.from_log(_named(own, "episode")), _named(log, "comparison")
    choices = Choices(joined_log(space, [demos, Demonstrations.from_log(log)]))
    lifted = space.lifted(problem.checked_features(features))
    return ModelTask(space, choices), lifted, [_Lifted(each) for each in terms]


def with_verdicts(model: Model, preferences: Preferences, has_log: bool) -> Model:
    """With the chance of a tie and the sharpness, where they are learnt."""
    space = cast(ComparedSpace, model.task.space)
    if space.has_ties:
        flags = np.zeros(space.available.shape)
        flags[space.blocks[1].states, space.blocks[1].actions[TIE]] = 1
        model = replace(model, terms=(*model.terms, tie_term(flags)))
    is_learnt = preferences.sharpness in ("learnt", "auto" if has_log else "learnt")
    return replace(model, sharpness=learnt_sharpness()) if is_learnt else model


def _named(log: Log, kind: str) -> Log:
    """A log that names no one gets a person for each episode, or else one in all."""
    if log.person is not None:
        return log
    person = 0 * log.state if log.episode is None else log.episode
    names = pd.Index([f"({kind} {number})" for number in range(person.max() + 1)])
    return replace(log, persons=names, person=person)


class _Lifted(RandomEffects):
    def __init__(self, term: RandomEffects) -> None:
        self._term, self.name, self.scale = term, getattr(term, "name", ""), term.scale

    def columns(self, mdp: Space) -> FeatureSet:
        problem = (space := cast(ComparedSpace, mdp)).problem
        return space.lifted(problem.checked_features(self._term.columns(problem)))
