"""Comparisons as a second task, with no future, whose rewards are sums of the first's.

Each pair of segments is a state, and each verdict an action. The two segments are paid half of the
difference between their rewards, one each way, so that a tie is likeliest between equals. That is
Davidson's model, and without ties it is Bradley and Terry's.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import NamedFeatures, Values
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted
from bayes_irl.data.features import DenseFeatures, Features
from bayes_irl.data.preferences import FIRST, SECOND, TIE, VERDICTS
from bayes_irl.linalg.softmax import softmax
from bayes_irl.spaces.layers import Layers, Solved
from bayes_irl.spaces.tabular.layers import EndlessLayers
from bayes_irl.spaces.tabular.space import MDPKeywords, TabularSpace
from bayes_irl.spaces.tabular.survey import TabularSurvey
from bayes_irl.spaces.tabular.tasks import TaskSpace, TaskSurvey

if TYPE_CHECKING:
    from bayes_irl.spaces.tabular.jax_bellman import ComparedTwin

TASKS = pd.Index(["choices", "comparisons"], name="task")


def segment_sums(
    stretches: Demonstrations, problem: TabularSpace, discount: float | None
) -> sparse.csr_array:
    """(segments, S · A) from a reward to each segment's discounted sum of it."""
    log = stretches.to_log()
    assert log.episode is not None
    pair, _ = stretches.check_choices(problem.states, problem.actions, problem.available)
    elapsed = np.arange(len(pair)) - np.searchsorted(log.episode, log.episode)
    weights = log.is_choice * float(problem.discount if discount is None else discount) ** elapsed
    shape = log.episode.max() + 1, problem.available.size
    return sparse.csr_array((weights, (log.episode, pair)), shape)


class ComparedSpace(TaskSpace):
    """A `problem`, and the distinct `pairs` (n, 2) of its `stretches` that were compared."""

    def __init__(
        self,
        problem: TabularSpace,
        stretches: Demonstrations,
        pairs: np.ndarray,
        has_ties: bool,
        own_discount: float | None,
        sharpness: float,
    ) -> None:
        self.problem, self.stretches, self.pairs = problem, stretches, pairs
        self.has_ties, self.own_discount, self.sharpness = has_ties, own_discount, sharpness
        names, verdicts = stretches.people, VERDICTS[: 2 + has_ties]
        stay = sparse.kron(sparse.eye_array(len(pairs)), np.ones((len(verdicts), 1)), "csr")
        labels = pd.Index([f"{names[one]} or {names[other]}" for one, other in pairs])
        labels = labels if labels.is_unique else pd.RangeIndex(len(pairs))
        judged = TabularSpace(stay, 0.0, problem.temperature, labels, verdicts)
        super().__init__(TASKS, [problem, judged], same_reward=False)
        self.places[problem.n_states :] = 0

    def at_sharpness(self, sharpness: float) -> Self:
        other = copy.copy(self)
        other.sharpness, layers = sharpness, copy.copy(self.layers)
        layers.gains = np.where(layers.sharpened, sharpness, 1)
        vars(other)["layers"] = layers
        return other

    @cached_property
    def spread(self) -> sparse.csr_array:
        """(cells, cells) adds the verdicts' rewards to the problem's own, at a sharpness of 1."""
        own, judged = self.blocks
        cells = np.arange(self.available.size).reshape(self.available.shape)
        sums = segment_sums(self.stretches, self.problem, self.own_discount)
        half = ((sums[self.pairs[:, 0]] - sums[self.pairs[:, 1]]) / 2).tocoo()
        first, second = cells[judged.pairs][half.row].T[[FIRST, SECOND]]
        kept = np.append(cells[own.states], cells[judged.pairs][:, TIE:])
        paid = cells[own.pairs].ravel()[half.col]
        entries = np.r_[kept, first, second], np.r_[kept, paid, paid]
        values = np.r_[np.ones(len(kept)), half.data, -half.data]
        return sparse.csr_array((values, entries), (cells.size, cells.size))

    @cached_property
    def layers(self) -> ComparedLayers:
        return ComparedLayers(self)

    def lifted(self, features: Features) -> Features:
        """From the problem's own."""
        values = np.zeros((*self.available.shape, len(features.names)))
        values[self.blocks[0].pairs] = features.values
        spread = self.spread @ values.reshape(self.available.size, -1)
        return DenseFeatures(
            features.names, spread.reshape(values.shape), features.variable, features.source
        )

    def typical_differences(
        self, features: NamedFeatures, demos: Demonstrations | None
    ) -> np.ndarray:
        whole = self.checked_features(features)
        own = DenseFeatures(whole.names, whole.values[self.blocks[0].pairs])
        return self.problem.typical_differences(own, None)

    def checked_weights(self, given: Values | Callable) -> np.ndarray:
        weights = np.ones(self.layers.pairs.shape)
        weights[self.blocks[0].pairs] = self.problem.checked_weights(given)
        return weights

    def survey(self, demos: Demonstrations | None) -> ComparedSurvey:
        assert demos is not None
        return ComparedSurvey(self, demos, demos.counts(self))

    def replace(self, **changes: MDPKeywords) -> Self:
        rest = self.stretches, self.pairs, self.has_ties, self.own_discount, self.sharpness
        return type(self)(self.problem.replace(**changes), *rest)


class ComparedLayers(Layers):
    """The `sharpened` cells are multiplied by their `gains` as they are solved.

    The problem's own states come first, and only they need a Bellman solve.
    """

    is_tied = True

    def __init__(self, space: ComparedSpace) -> None:
        self.available, self._space, judged = space.available, space, space.blocks[1]
        self.pairs, self.work = space.available[: space.problem.n_states], space.available.size
        self.own = EndlessLayers(self.moves(), space.discount, self.pairs)
        self.from_pairs = space.spread[:, : self.pairs.size] @ self.own.from_pairs
        sharpened = np.zeros(space.available.shape, bool)
        sharpened[judged.states[:, None], judged.actions[:TIE]] = True
        self.sharpened = sharpened.ravel()
        self.gains = np.where(self.sharpened, space.sharpness, 1)

    def columns(self, values: np.ndarray) -> np.ndarray:
        return self._space.spread @ values.reshape(self.work, values.shape[2])

    def cells(self, keys: np.ndarray) -> np.ndarray:
        return np.arange(self.work).reshape(self.available.shape)[keys]

    def solve(
        self, reward: np.ndarray, keys: np.ndarray, near: Solved | None = None
    ) -> Solved | None:
        own, logits = np.split(
            (self.gains * reward).reshape(self.available.shape), [len(self.pairs)]
        )
        if keys.min() >= len(own):
            return ComparedSolved(self, keys, None, logits)
        start = near.own if isinstance(near, ComparedSolved) else None
        solved = self.own.solve(own.ravel(), np.arange(len(own)), start)
        return solved and ComparedSolved(self, keys, solved, logits)

    def twin(self, keys: np.ndarray) -> ComparedTwin:
        from bayes_irl.spaces.tabular.jax_bellman import ComparedTwin

        own, judged = self.own.twin(np.arange(len(self.pairs))), self.available[len(self.pairs) :]
        return ComparedTwin(own, judged, keys, self.sharpened, self._space.sharpness)

    def shaping(self) -> sparse.csr_array:
        """A verdict has no future, so it hides only what its outcomes share."""
        judged = self.available[len(self.pairs) :]
        shared = sparse.kron(sparse.eye_array(len(judged)), np.ones((judged.shape[1], 1)))
        shared = sparse.diags_array(judged.ravel() / self.gains[self.pairs.size :]) @ shared
        return sparse.block_diag([self.own.shaping(), shared], "csr")

    def moves(self) -> sparse.csr_array:
        return self._space.transitions[: self.pairs.size, : len(self.pairs)]


class ComparedSolved(Solved):
    """The problem's `own` solution is at all of its states, and the `logits` are the verdicts'.

    It is None where only verdicts are asked for.
    """

    layers: ComparedLayers

    def __init__(
        self, layers: ComparedLayers, keys: np.ndarray, own: Solved | None, logits: np.ndarray
    ) -> None:
        self.layers, self._keys, self.own = layers, keys, own
        available = layers.available[len(layers.pairs) :]
        levels = softmax(logits, available)[1]
        chosen = 0.0 * layers.pairs if own is None else own.log_policy
        self.log_policy = np.vstack([chosen, (logits - levels[:, None]) * available])[keys]
        self.value = np.append(chosen[:, 0] if own is None else own.value, levels)[keys]

    def push(self, changes: np.ndarray) -> np.ndarray:
        layers, size = self.layers, self.layers.pairs.size
        slopes = (layers.gains[:, None] * changes).reshape(*layers.available.shape, -1)
        if self.own is not None:
            slopes[: len(layers.pairs)] = self.own.push(changes[:size])
        return slopes[self._keys]

    def pull(self, weights: np.ndarray) -> np.ndarray:
        layers = self.layers
        whole = np.zeros((len(layers.available), *weights.shape[1:]))
        whole[self._keys] = weights
        slopes = whole.reshape(layers.work, -1)
        if self.own is not None:
            slopes[: layers.pairs.size] = self.own.pull(whole[: len(layers.pairs)])
        return layers.gains[:, None] * slopes


@dataclass(frozen=True, eq=False)
class ComparedSurvey(TaskSurvey):
    words = TaskSurvey.words._replace(
        region="state or pair of segments", mle="each state's or pair's own frequencies"
    )
    space: ComparedSpace

    def facts(self) -> dict[str, str]:
        space, (own, judged) = self.space, self.space.blocks
        choices, verdicts = self.counts[own.pairs], self.counts[judged.pairs].sum(axis=0)
        ties = f", with {counted(verdicts[TIE], 'tie')}" if space.has_ties else ""
        segments = counted(len(np.unique(space.pairs)), "segment")
        data = f"{counted(verdicts.sum(), 'comparison')} of {segments}{ties}"
        if choices.any():
            data = f"{counted(choices.sum(), 'choice')}, and {data}"
        return TabularSurvey(space.problem, None, choices).facts() | {"Data": data}

    def size(self) -> str:
        return counted(self.space.problem.n_states, "state")

    def scope(self) -> str:
        return f"{self.size()} and {counted(self.space.problem.n_actions, 'action')}"
