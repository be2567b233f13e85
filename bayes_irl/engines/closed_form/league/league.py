"""A model of comparisons, as sparse arrays at temperature 1.

The *unknowns* are the base's strength, and then one for each feature: a strength, or the advantage.
But for a few `trends` their priors are independent, so the precision is as sparse as the schedule.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
from scipy import sparse

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.sparse_features import SparseFeatures
from bayes_irl.engines.closed_form.spreads import Spreads, joined_prior
from bayes_irl.linalg.sparse_gaussian import Sums
from bayes_irl.model.category_prior import CategoryPrior, TrendedPrior
from bayes_irl.model.model import Model
from bayes_irl.spaces.tabular.space import TabularSpace


@dataclass(frozen=True, eq=False)
class League:
    source: Model

    @staticmethod
    def has_items(model: Model) -> bool:
        """Whether a log compares items that have strengths under their default prior."""
        term = model.coefficients
        return (
            isinstance(term.features, SparseFeatures)
            and isinstance(term.prior, CategoryPrior | TrendedPrior)
            and model.task.likelihood.demos is not None
            and not (model.task.space.discount or model.task.space.horizon)
            and bool(cast(TabularSpace, model.task.space).available.all())
        )

    @staticmethod
    def describes(model: Model) -> bool:
        """Whether the items' strengths are all that is learnt."""
        has_more = model.has_residual or model.chances or model.has_people or model.potential_prior
        return League.has_items(model) and not (has_more or len(model.columns) > 1)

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
        """Of each unknown, apart from the `trends`."""
        return np.where(self.is_item, spread, np.append(1, self._plain_prior.sds)) ** -2.0

    @cached_property
    def trends(self) -> np.ndarray:
        """(unknowns, k) each adds to the strengths, times the spread and a standard normal."""
        if not isinstance(prior := self.source.coefficients.prior, TrendedPrior):
            return np.zeros((len(self.is_item), 0))
        return self._centred(prior.trends)

    @property
    def doubt(self) -> np.ndarray | None:
        """(unknowns, 1) see `TrendedPrior`."""
        prior = self.source.coefficients.prior
        if not isinstance(prior, TrendedPrior) or prior.doubt is None:
            return None
        return self._centred(prior.doubt[:, None])

    def _centred(self, leads: np.ndarray) -> np.ndarray:
        """From columns of coefficients to the unknowns, whose items add up to 0."""
        leads = np.pad(leads, [(1, 0), (0, 0)])
        return leads - np.outer(self.is_item, leads[self.is_item].mean(axis=0))

    def with_trends(self, trends: np.ndarray, doubt: np.ndarray | None = None) -> Self:
        """Each must add up to 0 over the items."""
        plain, others = self._plain_prior, self.source.terms[1:]
        words = f"{plain.description}; rivals may be alike"
        leads = self.coefficients.matrix
        prior = TrendedPrior(plain, leads @ trends, None if doubt is None else leads @ doubt, words)
        term = replace(self.source.coefficients, prior=prior)
        other = type(self)(replace(self.source, terms=(term, *others)))
        # Nothing else that was worked out depends on the trends.
        vars(other).update(vars(self) | {"source": other.source, "trends": trends})
        return other

    def trend_sizes(self, values: np.ndarray) -> np.ndarray:
        """(k,) the likeliest multiples of the `trends` in some `values` of the unknowns."""
        trends = self.trends
        return np.linalg.solve(np.eye(trends.shape[1]) + trends.T @ trends, trends.T @ values)

    def prior_pull(self, spread: float, values: np.ndarray) -> np.ndarray:
        """The prior's whole precision times some `values` of the unknowns."""
        return self.prior_precision(spread) * (values - self.trends @ self.trend_sizes(values))

    def prior_variances(self, spread: float, sums: Sums) -> np.ndarray:
        own = sums.squares @ (1 / self.prior_precision(spread))
        return own + spread**2 * sums.squared_norms(self.trends)

    @property
    def _plain_prior(self) -> CategoryPrior:
        prior = self.source.coefficients.prior
        return prior.plain if isinstance(prior, TrendedPrior) else cast(CategoryPrior, prior)

    @cached_property
    def sides(self) -> np.ndarray:
        """(S, 2) the unknowns of each pairing's first item and its second."""
        odds = self.odds.matrix.tocoo()
        sides, own = np.empty((odds.shape[0], 2), int), self.is_item[odds.col]
        sides[odds.row[own], 1 * (odds.data[own] < 0)] = odds.col[own]
        return sides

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
