"""What a fit over continuous states returns."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from bayes_irl.data.argument_types import FilePath, ReportSection, Several, States
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import listing
from bayes_irl.errors import InputError
from bayes_irl.front.continuous_policy import (
    ContinuousPolicy,
    ContinuousReward,
    continuous_least_squares,
)
from bayes_irl.front.examining import TITLE
from bayes_irl.front.posterior import Posterior
from bayes_irl.front.refitting import Refitting
from bayes_irl.front.slicing import Slicing
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.continuous_checks import MOST_ROWS, ContinuousChecks
from bayes_irl.results.continuous_contrasts import ContinuousContrasts
from bayes_irl.results.continuous_refits import Recipe
from bayes_irl.results.files import checked_path, write_csv
from bayes_irl.results.printing import headline_tables
from bayes_irl.results.scores import has_episodes
from bayes_irl.results.sensitivity import Sensitivity
from bayes_irl.results.slices import SAMPLE_ROWS
from bayes_irl.spaces.basis.space import ContinuousMDP

if TYPE_CHECKING:
    import xarray as xr


@type_checked
class ContinuousPosterior(Slicing, Refitting, Posterior):  # type: ignore[misc]
    """The posterior from `fit` with a `ContinuousMDP`. It can be read at any states.

    >>> import bayes_irl as birl, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> price = rng.uniform(0, 4, 500)
    >>> frame = pd.DataFrame({"price": price, "action": rng.logistic(size=500) < 2 - price})
    >>> mdp = birl.ContinuousMDP([False, True], discount=0)
    >>> posterior = birl.fit(birl.Demonstrations(frame, state="price"), mdp)
    >>> posterior.summary("policy", states=[0.5, 3.5])["mean"].round(1).tolist()
    [0.2, 0.8, 0.8, 0.2]
    """

    def __init__(
        self,
        fit: ContinuousFit,
        demos: Demonstrations,
        features: Mapping | None,
        weights: Any,
        settings: dict[str, str],
        recipe: Recipe | None = None,
    ) -> None:
        """A loaded posterior has no `recipe`, and so cannot be refitted."""
        self._recipe = recipe
        self._fit, self._demos, self._settings = fit, demos, settings
        self._features, self._weights = dict(features or {}), weights

    @property
    def _fitted(self) -> NoReturn:  # type: ignore[override]
        raise InputError(
            "This needs a finite MDP: it is not available for continuous states. Compare fits with "
            "`cross_validate`, work from `draws_at`, or fit binned states (`bins`) with "
            "`MDP.estimate`."
        )

    @property
    def mdp(self) -> ContinuousMDP:  # type: ignore[override]
        return self._fit.mdp

    @property
    def demos(self) -> Demonstrations:
        return self._demos

    @property
    def features(self) -> dict:  # type: ignore[override]
        return self._features

    @property
    def method(self) -> str:
        return self._fit.method

    @cached_property
    def trouble(self) -> list[str]:
        return self._fit.trouble()

    @property
    def mle_policy(self) -> ContinuousPolicy:  # type: ignore[override]
        """The penalised maximum-likelihood policy, a function from states to probabilities."""
        fit = self._fit
        return ContinuousPolicy(fit.result.mle, self._demos, fit.columns, fit.mdp.actions)

    @cached_property
    def least_squares(self) -> ContinuousReward:  # type: ignore[override]
        """Algorithm 1's point estimate from `mle_policy`."""
        return continuous_least_squares(self.mle_policy, self.mdp, self._features, self._weights, 0)

    def summary(
        self, name: str = "coefficients", prob: float = 0.9, *, states: States | None = None
    ) -> pd.DataFrame:
        """As `Posterior.summary`, at `states`: an array (n, d) or a table with the state columns.

        Without `states` it takes up to 200 of the logged ones. `name` may also be
        "least_squares_coefficients": those of the features in the least-squares reward.
        """
        return self._fit.summary(name, prob, states)

    @cached_property
    def draws(self) -> "xr.DataTree":
        """The draws as ArviZ data, at up to 200 of the logged states."""
        return self._fit.tree(None)

    def draws_at(self, states: States) -> "xr.DataTree":
        """The draws as ArviZ data, at `states`: an array (n, d) or a table."""
        return self._fit.tree(states)

    def score(self, demos: Demonstrations) -> float:
        """The mean log predictive probability of the choices in `demos`. Higher is better."""
        return float(self.compare_scores(demos).loc["posterior", "score"])

    def compare_scores(self, demos: Demonstrations) -> pd.DataFrame:
        """`score` on held-out `demos`, beside that of the MLE policy and of uniform choice."""
        return self._fit.score_log(demos, has_episodes(demos)).table()

    def export(
        self,
        path: FilePath,
        name: str = "coefficients",
        prob: float = 0.9,
        *,
        states: States | None = None,
    ) -> None:
        """Write a `summary` as CSV. A label that looks like a formula gets a leading apostrophe."""
        write_csv(self.summary(name, prob, states=states), path)

    def report(  # type: ignore[override]
        self,
        path: FilePath,
        *,
        title: str = TITLE,
        sensitivity: Sensitivity | None = None,
        sections: Several | ReportSection = (),
    ) -> None:
        """Write the findings, slices, maps and checks as one self-contained HTML file.

        Pass the result of `sensitivity()` to include it, and any `sections` of your own.
        """
        from bayes_irl.results.report.continuous import write_report
        from bayes_irl.results.report.limits import sensitivity_sections
        from bayes_irl.results.report.page import checked_sections

        checked_path(path)
        more = [*sensitivity_sections(sensitivity), *checked_sections(sections)]
        by_data = self._contrasts.set_by_data()
        write_report(path, self._checks, by_data, self._facts(), self.trouble, title, more)

    def save(self, path: FilePath) -> None:
        """Write everything, the log included, to one netCDF file that `load` reads back.

        Of your Python functions it holds only the values at the default states: see `load`.
        """
        from bayes_irl.front.continuous_storage import Parts, save_continuous

        checked_path(path)
        parts = Parts(self._fit, self._demos, self._features, self._settings, self.least_squares)
        save_continuous(parts, path)

    @cached_property
    def _contrasts(self) -> ContinuousContrasts:
        prior = self._recipe.priors.coefficients if self._recipe else None
        correlated = self._settings["Coefficient prior"] == "MultivariateNormal"
        return ContinuousContrasts(self._fit, prior, correlated)

    @cached_property
    def _checks(self) -> ContinuousChecks:  # type: ignore[override]
        if self._recipe is not None:
            return ContinuousChecks(self._slicer, self._refits, MOST_ROWS)
        from bayes_irl.storage.functions import Remembered

        # A file holds the values of the user's functions at a sample of the log only.
        functions = [*self._features.values(), self.mdp.terminal, self.mdp.basis]
        lacking = any(isinstance(each, Remembered) for each in functions)
        return ContinuousChecks(self._slicer, None, SAMPLE_ROWS if lacking else MOST_ROWS)

    def _facts(self) -> dict[str, str]:
        facts = {
            "Data": f"{self._demos.describe()}, at {listing(self._fit.columns)}",
            "Problem": self.mdp.describe(),
            "Basis": self._fit.describe_basis(),
        }
        return facts | self._settings

    def _tables(self) -> dict[str, pd.DataFrame]:
        return headline_tables(self.summary, bool(self._features), self._fit.has_residual)
