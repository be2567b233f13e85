"""What the fits of one task over listed states share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import cast

import numpy as np

from bayes_irl.engines import tabular_two_step
from bayes_irl.engines.fit import Fit
from bayes_irl.spaces.survey import StateList
from bayes_irl.spaces.tabular.space import TabularSpace


@dataclass(frozen=True, eq=False, kw_only=True)
class ListedFit(Fit):
    affordable_folds = 5

    fit_policy = staticmethod(tabular_two_step.fit_policy)
    shape_reward = staticmethod(tabular_two_step.shape_reward)

    @property
    @abstractmethod
    def mle_policy(self) -> np.ndarray: ...

    def mle(self, states: StateList) -> np.ndarray:
        return self.mle_policy[states.keys]

    def _functions_at(self, vectors: np.ndarray, states: StateList) -> np.ndarray:
        pairs = cast(TabularSpace, self.model.task.space).available.shape
        return vectors.reshape(*pairs, -1)[states.keys]
