"""A fit of several tasks, and the same fit as it shows in one of them."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NoReturn, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import orth

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.features import DenseFeatures
from bayes_irl.data.labels import listing, show
from bayes_irl.engines.findings import Identification, TaskFloor, Verdict
from bayes_irl.engines.fit import Fit
from bayes_irl.engines.layered_fit import LayeredFit
from bayes_irl.errors import InputError
from bayes_irl.model.likelihoods import Choices, Likelihood
from bayes_irl.model.model import ModelTask
from bayes_irl.model.terms.noise import PairNoise
from bayes_irl.model.terms.term import ColumnTerm, Term
from bayes_irl.spaces.layers import Changes
from bayes_irl.spaces.survey import ChoiceRows, StateList
from bayes_irl.spaces.tabular.modes import Modes
from bayes_irl.spaces.tabular.task_logs import task_log
from bayes_irl.spaces.tabular.tasks import TaskBlock, TaskSpace

# Of one choice or the largest: the information in a direction that only round-off shows.
UNSEEN = 1e-11
# Of a unit vector: a part in one task that is only round-off.
NO_PART = 1e-5
# Counting the free directions takes time as the cube of the states.
MOST_STATES = 2_500


@dataclass(frozen=True, eq=False, kw_only=True)
class TasksFit(LayeredFit):
    _views: dict[int, "OneTask"] = field(default_factory=dict, repr=False, init=False)

    @property
    def space(self) -> TaskSpace:
        return cast(TaskSpace, self.model.task.space)

    @property
    def task_names(self) -> pd.Index:
        return self.space.names

    def in_task(self, name: Hashable) -> "OneTask":
        return self.in_block(self.space.block(name))

    @property
    def views(self) -> list[Fit]:
        return list(map(self.in_block, self.space.blocks))

    def in_block(self, block: TaskBlock) -> "OneTask":
        if block.states[0] not in self._views:
            self._views[block.states[0]] = OneTask.of(self, block)
        return self._views[block.states[0]]

    def task_floors(self) -> list[TaskFloor]:
        return self.floors_of(self.space.blocks)

    def floors_of(self, blocks: list[TaskBlock]) -> list[TaskFloor]:
        states, found = self.survey.at(), []
        free = self._free(states) if len(self.latent.layers.pairs) <= MOST_STATES else None
        for block in blocks:
            own = states.take(block.states)
            cells = self.latent.layers.cells(own.keys)[own.available]
            roots = self.floor_root_at(own), self.floor_root
            rewards = (self.latent.reward(x)[cells] for x in roots)
            floors = (np.linalg.norm(x - x.mean(axis=0)) / np.sqrt(len(cells)) for x in rewards)
            alone, floor = (self.model.temperature * x * self.model.has_residual for x in floors)
            if free is None:
                found.append(TaskFloor(None, None, float(alone), float(floor), None))
                continue
            ranks = (np.linalg.matrix_rank(x[cells], NO_PART) for x in (self._free(own), free))
            constant = np.linalg.lstsq(free[cells], np.ones(len(cells)))[0]
            has_constant = bool(np.allclose(free[cells] @ constant, 1, atol=NO_PART))
            found.append(TaskFloor._make([*map(int, ranks), alone, floor, has_constant]))
        return found

    def _free(self, states: StateList) -> np.ndarray:
        """(cells, any) the changes of the pairs' rewards that no choice in `states` shows."""
        layers, counts = self.latent.layers, 1.0 * states.available
        # Each is shaping in every task, so it is some shaping where its pair is first paid.
        cells = layers.cells(states.keys)[states.available]
        paid = sparse.csr_array(layers.from_pairs[cells].T)
        pairs = np.flatnonzero(np.diff(paid.indptr))
        shaping = cast(sparse.csr_array, layers.shaping())[cells[paid.indices[paid.indptr[pairs]]]]
        outer = layers.from_pairs[:, pairs]
        inner = orth(shaping[:, np.unique(shaping.indices)].toarray())
        # They are the same under any policy, and the reward 0 keeps every action in play.
        solved = layers.solve(np.zeros(outer.shape[0]), states.keys)
        solved = solved or self.latent.solve(self.centre, states.keys)
        sizes, axes = np.linalg.eigh(solved.information(Changes(outer, inner), counts, counts))
        return outer @ (inner @ axes[:, sizes < UNSEEN * sizes.max(initial=1)])

    def rewards(self) -> NoReturn:
        raise InputError(
            f"Say which of the tasks {listing(self.task_names)} this is about, as in "
            f"`posterior.task({show(self.task_names[0])}).counterfactual(...)`."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class OneTask(LayeredFit):
    """Its model is only that task's, and its draws are those of the fit of `all` of them."""

    all: TasksFit
    block: TaskBlock
    rows_of_parts: np.ndarray

    @classmethod
    def of(cls, whole: TasksFit, block: TaskBlock) -> Self:
        model, latent = whole.model, whole.latent
        places = whole.space.places[block.states, None], block.actions

        def own(term: Term) -> Term:
            if isinstance(term, ColumnTerm):
                features = cast(DenseFeatures, term.features)
                return replace(
                    term, features=replace(features, values=features.values[block.pairs])
                )
            if isinstance(term, PairNoise):
                weights = None if term.weights is None else np.asarray(term.weights)[places]
                anchors = np.flatnonzero(block.actions == term.anchor)
                return replace(term, weights=weights, anchor=next(map(int, anchors), None))
            return term

        demos = task_log(cast(Demonstrations, whole.demos), block)
        task = ModelTask(block.problem, Likelihood() if demos is None else Choices(demos))
        pairs = np.ravel_multi_index(places, latent.layers.pairs.shape).ravel()
        rows = np.append(range(latent.n_columns), latent.n_columns + pairs)
        rows = rows[: None if latent.has_noise else latent.n_columns].astype(int)
        return cls(
            model=replace(model, terms=tuple(map(own, model.terms)), tasks=(task,)),
            settings=whole.settings,
            why_no_refit="Ask the posterior of all the tasks, not that of one.",
            population=whole.population,
            drawn=whole.drawn._replace(parts=whole.drawn.parts[rows]),
            diagnosis=whole.diagnosis,
            sampler_statistics=whole.statistics,
            all=whole,
            block=block,
            rows_of_parts=rows,
        )

    @property
    def whole(self) -> Fit:
        return self.all

    @cached_property
    def rows(self) -> dict[str, pd.Index]:
        return self.all.rows

    def _draws(self, name: str, states: StateList | None) -> np.ndarray:
        return self.all.draws(name) if name in self.rows else super()._draws(name, states)

    @cached_property
    def floor_root(self) -> np.ndarray:
        return self.all.floor_root[self.rows_of_parts]

    @cached_property
    def identification(self) -> Identification:
        return self.all.identification

    def verdict(self, weights: np.ndarray) -> Verdict:
        return self.all.verdict(weights)

    def smooth_modes(self) -> Modes:
        return self.all.smooth_modes()

    def panelists(self, rows: ChoiceRows) -> NoReturn:
        raise InputError("People span the tasks. Ask the posterior of all the tasks for this.")

    def _functions_at(self, vectors: np.ndarray, states: StateList) -> np.ndarray:
        among_all = self.all.survey.at().take(self.block.states[states.keys])
        return self.all._functions_at(vectors, among_all)[:, self.block.actions]
