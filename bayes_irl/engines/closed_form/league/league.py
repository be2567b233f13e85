"""A model of comparisons, as sparse arrays at temperature 1.

The *unknowns* are the base's strength, and then one for each feature: a strength, or the advantage.
Their priors are independent, so the posterior's precision is as sparse as the schedule.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.sparse_features import SparseFeatures
from bayes_irl.engines.closed_form.spreads import Spreads, joined_prior
from bayes_irl.linalg.sparse_gaussian import Sums
from bayes_irl.model.category_prior import CategoryPrior
from bayes_irl.model.model import Model
from bayes_irl.spaces.tabular.space import TabularSpace


@dataclass(frozen=True, eq=False)
class League:
    source: Model

    @staticmethod
    def describes(model: Model) -> bool:
        """Whether the items' strengths, under their default prior, are all that is learnt."""
        term, space = model.coefficients, model.task.space
        has_more = model.has_residual or model.chances or model.has_people or model.potential_prior
        return (
            isinstance(term.features, SparseFeatures)
            and isinstance(term.prior, CategoryPrior)
            and model.task.likelihood.demos is not None
            and not (has_more or space.discount or space.horizon or len(model.columns) > 1)
            and bool(cast(TabularSpace, space).available.all())
        )

    @property
    def space(self) -> TabularSpace:
        return cast(TabularSpace, self.source.task.space)

    @property
    def demos(self) -> Demonstrations:
        return cast(Demonstrations, self.source.task.likelihood.demos)

    @property
    def features(self) -> SparseFeatures:
        return cast(SparseFeatures, self.source.coefficients.features)

    @cached_property
    def counts(self) -> np.ndarray:
        """(S, 2) the wins of each pairing's first item and its second."""
        return self.demos.counts(self.space)

    @cached_property
    def is_item(self) -> np.ndarray:
        """Of each unknown."""
        return np.append(True, self.source.coefficients.group >= 0)

    @cached_property
    def spreads(self) -> Spreads:
        return cast(Spreads, joined_prior(self.source, None)[1])

    def prior_precision(self, spread: float) -> np.ndarray:
        sds = np.append(1, cast(CategoryPrior, self.source.coefficients.prior).sds)
        return np.where(self.is_item, spread, sds) ** -2.0

    @cached_property
    def unknowns(self) -> Sums:
        return Sums(sparse.eye_array(len(self.is_item)))

    @cached_property
    def coefficients(self) -> Sums:
        """Each strength less the base's, and the advantage."""
        base = sparse.csr_array(-1.0 * self.is_item[1:, None])
        return Sums(sparse.hstack([base, sparse.eye_array(base.shape[0])]))

    @cached_property
    def rewards(self) -> Sums:
        """The distinct ones. An item has the same few in all its pairings."""
        return Sums(self.features.matrix[self._distinct[1]] @ self.coefficients.matrix)

    @property
    def reward_rows(self) -> np.ndarray:
        """(S, 2) each pair's place among the `rewards`."""
        return self._distinct[2].reshape(-1, 2)

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, ...]:
        """Rows of features are told apart by their products with a random vector."""
        matrix = self.features.matrix
        return np.unique(matrix @ np.random.default_rng(0).random(matrix.shape[1]), True, True)

    @cached_property
    def feature_odds(self) -> sparse.csr_array:
        """(S, K) from the coefficients to the log odds that each pairing's first item wins."""
        return self.features.matrix[::2] - self.features.matrix[1::2]

    @cached_property
    def odds(self) -> Sums:
        return Sums(self.feature_odds @ self.coefficients.matrix)
