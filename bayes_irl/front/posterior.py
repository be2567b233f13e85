"""What a fit returns."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import FilePath
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations, require_demonstrations
from bayes_irl.data.features import Features
from bayes_irl.front.deciding import Deciding
from bayes_irl.front.examining import Examining
from bayes_irl.front.policy import LeastSquaresReward
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.notebook import lay_out_html
from bayes_irl.results.printing import facts, finite_tables, lay_out
from bayes_irl.results.summaries import summarise
from bayes_irl.results.trouble import find_trouble
from bayes_irl.spaces.tabular.space import TabularSpace

if TYPE_CHECKING:
    import xarray as xr


@type_checked
class Posterior(Examining, Deciding):
    """A posterior over rewards, from `fit` or `condition_on_policy`. Print it for an overview.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=5)
    >>> posterior = birl.fit(world.demos, world.mdp, world.features)
    >>> list(posterior.summary("coefficients"))
    ['mean', 'sd', 'lower', 'upper', 'mode']
    >>> posterior.draws.posterior["reward"].dims
    ('chain', 'draw', 'state', 'action')
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    @property
    def mdp(self) -> TabularSpace:
        return self._fitted.problem

    @property
    def demos(self) -> Demonstrations | None:
        """The log, or None where the policy was given."""
        return self._fitted.demos

    @property
    def features(self) -> Features:
        model = self._fitted.model
        return Features(self._fitted.feature_names, model.features, model.variable)

    @property
    def method(self) -> str:
        return self._fitted.method

    @cached_property
    def trouble(self) -> list[str]:
        """Everything that bears on how far to trust the result, in plain sentences."""
        return find_trouble(self._fitted)

    @property
    def mle_policy(self) -> np.ndarray:
        """The penalised maximum-likelihood policy (S, A), as `fit_policy` gives it."""
        return self._fitted.mle_policy

    @property
    def least_squares(self) -> LeastSquaresReward:
        """Algorithm 1's point estimate from `mle_policy`. It is biased where data are thin."""
        return LeastSquaresReward(*self._fitted.least_squares, self._fitted.feature_names)

    def summary(self, name: str = "coefficients", prob: float = 0.9) -> pd.DataFrame:
        """The `mean`, `sd`, and the `lower` and `upper` ends of a central band of mass `prob`.

        `name` is "coefficients" (which adds `mode`), "reward" (adds `sd_floor`, the sd that no
        data can remove), "least_squares_reward", "potential", "policy" (adds `mle`) or
        "residual_scale". NUTS adds `r_hat` and `ess_bulk`. All but the policy are in the reward's
        units. Unavailable actions and terminal states have rows of zeros.
        """
        return summarise(self._fitted, name, prob)

    @cached_property
    def draws(self) -> "xr.DataTree":
        """The draws as ArviZ data. Variables over the states are computed when first read."""
        from bayes_irl.results.draws import posterior_tree

        return posterior_tree(self._fitted)

    def score(self, demos: Demonstrations) -> float:
        """The mean log predictive probability of the choices in `demos`. Higher is better."""
        counts = require_demonstrations(demos).counts(self.mdp)
        policy = self._fitted.band("policy").mean[counts > 0]
        return float(counts[counts > 0] @ np.log(np.maximum(policy, 1e-300)) / counts.sum())

    def save(self, path: FilePath) -> None:
        """Write everything, the log included, to one netCDF file that `load` reads back.

        If writing fails, a file that was there before is left whole.
        """
        from bayes_irl.storage.records import save_fitted

        save_fitted(self._fitted, path)

    def __repr__(self) -> str:
        return lay_out(self._facts(), self._tables(), self.trouble)

    def _repr_html_(self) -> str:
        return lay_out_html(self._facts(), self._tables(), self.trouble)

    def _facts(self) -> dict[str, str]:
        return facts(self._fitted)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return finite_tables(self._fitted)
