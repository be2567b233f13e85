"""The part of `Posterior` that checks, plots and reports on a fit."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import (
    FilePath,
    Label,
    Labels,
    Numbers,
    ReportSection,
    Several,
    States,
    Weights,
)
from bayes_irl.data.arguments import require_count
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.tabular.evidence import log_evidence, why_no_evidence
from bayes_irl.errors import InputError
from bayes_irl.results import scores
from bayes_irl.results.checks import Checks
from bayes_irl.results.contrasts import Contrasts
from bayes_irl.results.decisions import Counterfactual, Improvement
from bayes_irl.results.files import write_csv
from bayes_irl.results.finite_contrasts import FiniteContrasts
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.refits import closed_form_of, require_log
from bayes_irl.results.sensitivity import WIDTHS, Sensitivity, finite_sensitivity
from bayes_irl.results.summaries import check_request, summarise

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


TITLE = "The reward behind the choices"


@type_checked
class Examining:
    """Checks, contrasts, plots and the report.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=4)
    >>> posterior = birl.fit(world.demos, world.mdp, world.features)
    >>> posterior.check()["passed"].to_dict()
    {'features': True, 'frequencies': True, 'repeats': True}
    >>> posterior.contrast({"orchard": 1, "road": -1})["identified_by"]
    'data'
    >>> round(posterior.probability("orchard", "mud")["probability"], 2)
    1.0
    """

    _fitted: Fitted
    if TYPE_CHECKING:

        @property
        def trouble(self) -> list[str]: ...

    @cached_property
    def _checks(self) -> Checks:
        return Checks(self._fitted)

    @cached_property
    def _contrasts(self) -> Contrasts:
        return FiniteContrasts(self._fitted)

    def check(self) -> pd.DataFrame:
        """Tests of the model's assumptions: each one's `result`, and its `finding` in words.

        The rows are "features" (is one missing?), "frequencies" (does the model reproduce each
        state's choices, or each region's if states are continuous?) and, for a log with steps,
        "repeats" (do choices depend on more than the state?). One-shot choices and thin logs add
        "shares" (of the alternatives) and "calibration" (along each feature).

        A `result` is "passed", "flagged", or "not testable" where the log gives the check no
        power. `passed` is False only for a flag.
        """
        return self._checks.table()

    def compare_scores(self, demos: Demonstrations) -> pd.DataFrame:
        """`score` on held-out `demos`, beside that of the MLE policy and of uniform choice.

        Scores are in nats per choice. `difference` is from the posterior's, and the standard
        errors treat episodes as independent, or choices if there is only one episode.
        """
        return scores.score_log(self._fitted, demos).table()

    def cross_validate(self, folds: int = 5, seed: int = 0) -> pd.DataFrame:
        """The table of `compare_scores`, with each fold of episodes predicted from the others.

        Each fold is refitted in closed form. Estimated dynamics are not estimated again, so the
        folds share them; `attrs["notes"]` says so where it applies.
        """
        require_count(seed, "seed", 0)
        fitted = self._fitted
        table = scores.cross_validate(fitted, folds, seed).table()
        table.attrs["notes"] = scores.caveats(fitted.method, fitted.model.uncertainty is not None)
        return table

    def log_evidence(self) -> float:
        """The log probability of the logged choices under the prior, by Laplace's approximation.

        Of two fits to one log, the difference is the log Bayes factor. It depends on the priors'
        widths, and is rough where `trouble` calls the posterior far from Gaussian.
        """
        if reason := why_no_evidence(self._fitted.model):
            raise InputError(
                f"The evidence is not available, because {reason}. Given a log, compare fits "
                "with `cross_validate` instead."
            )
        return log_evidence(self._fitted.result.approximation)

    def sensitivity(
        self, discounts: Numbers | None = None, prior_widths: Numbers = WIDTHS, prob: float = 0.9
    ) -> Sensitivity:
        """Refit at other `discounts`, and with each prior stretched by each of `prior_widths`.

        The result's `settings` holds each refit's log evidence and how far the estimates moved,
        and `coefficients` their bands. `discounts` defaults to 0.5, 0.9 and 0.99.
        """
        return finite_sensitivity(self._fitted, discounts, prior_widths, prob)

    def prior_predictive(self, draws: int = 200, seed: int = 0) -> "xr.DataTree":
        """ArviZ data with draws from the prior, and the choices they make in the logged states."""
        from bayes_irl.results.draws import prior_tree

        require_count(draws, "draws", 1)
        require_count(seed, "seed", 0)
        return prior_tree(self._fitted, draws, seed)

    def contrast(self, weights: Weights, of: str = "coefficients", prob: float = 0.9) -> pd.Series:
        """A weighted sum `of` the "coefficients", the "reward" or the "policy", with its band.

        `weights` maps features, or else (state, action) pairs, to numbers, or is an array (K,) or
        (S, A). A continuous state is a number or a tuple of them. `identified_by` is "data" or
        "prior", and `note` says why. A contrast of rewards adds `sd_floor`, the sd that no data
        can remove.
        """
        return self._contrasts.contrast(weights, of, prob)

    def ratio(self, numerator: Weights, denominator: Weights, prob: float = 0.9) -> pd.Series:
        """The median and band of a ratio of coefficients, such as a willingness to pay.

        Each argument is a feature's name, or weights as in `contrast`.
        """
        return self._contrasts.ratio(numerator, denominator, prob)

    def probability(
        self,
        first: Label,
        second: Label,
        state: Label | States | None = None,
        of: str | None = None,
        prob: float = 0.9,
    ) -> pd.Series:
        """The `probability` that one feature beats another, and the `contrast` between them.

        With a `state`, the two are actions. They are compared by their reward, or with
        `of="policy"` by how likely they are to be chosen, which counts the future too.
        """
        return self._contrasts.probability(first, second, state, of, prob)

    def plot_reward(
        self,
        actions: Labels | None = None,
        states: Labels | None = None,
        *,
        order: str = "auto",
        prob: float = 0.9,
    ) -> "Figure":
        """The reward's band along the `states`, with its floor drawn apart, a panel an action.

        `actions` defaults to the four most chosen. `order` is "states" for their own order, or
        "mean" to rank them; "auto" ranks many states unless they move along a line.
        """
        from bayes_irl.results.plots import bands, canvas

        check_request("reward", prob)
        return canvas.show(bands.reward_panels(self._fitted, prob, actions, states, order))

    def plot_policy(
        self,
        actions: Labels | None = None,
        states: Labels | None = None,
        *,
        order: str = "auto",
        prob: float = 0.9,
    ) -> "Figure":
        """As `plot_reward`, for the policy, with the MLE policy and the observed frequencies."""
        from bayes_irl.results.plots import bands, canvas

        check_request("policy", prob)
        band = self._fitted.band("policy", prob)
        return canvas.show(bands.policy_panels(self._fitted, band, prob, actions, states, order))

    def plot_map(self, name: str = "reward", action: Label | None = None) -> "Figure":
        """The mean and sd of a summary over the states' coordinates, for one `action`.

        It defaults to the most chosen, and the "potential" needs none.
        """
        from bayes_irl.results.plots import canvas, maps

        return canvas.show(maps.map_panels(self._fitted, name, action))

    def plot_coverage(self) -> "Figure":
        """How many choices were logged in each state."""
        from bayes_irl.results.plots import canvas, maps

        require_log(self._fitted, "A plot of coverage")
        return canvas.show(maps.coverage_panels(self._fitted))

    def plot_engines(self, other: "Examining | None" = None, prob: float = 0.9) -> "Figure":
        """The closed form against NUTS. A NUTS fit holds both, and needs no `other`."""
        from bayes_irl.results.plots import canvas, comparisons

        check_request("reward", prob)
        mine = self._fitted
        theirs = closed_form_of(mine) if other is None else other._fitted
        if not np.array_equal(mine.model.features, theirs.model.features):
            raise InputError("The two fits must have the same states, actions and features.")
        return canvas.show(comparisons.engine_panels(mine, theirs, prob))

    def export(self, path: FilePath, name: str = "coefficients", prob: float = 0.9) -> None:
        """Write a `summary` as CSV. A label that looks like a formula gets a leading apostrophe."""
        write_csv(summarise(self._fitted, name, prob), path)

    def report(
        self,
        path: FilePath,
        *,
        title: str = TITLE,
        sensitivity: Sensitivity | None = None,
        counterfactual: Counterfactual | None = None,
        improvement: Improvement | None = None,
        sections: Several | ReportSection = (),
    ) -> None:
        """Write the findings, plots and checks as one self-contained HTML file.

        Pass the results of `sensitivity()`, `counterfactual(...)` and `improve_policy()` to include
        them, and any `sections` of your own.
        """
        from bayes_irl.results.report.decisions import decision_sections
        from bayes_irl.results.report.finite import write_report
        from bayes_irl.results.report.limits import sensitivity_sections
        from bayes_irl.results.report.page import checked_sections

        decided = decision_sections(self._fitted, counterfactual, improvement)
        more = [*sensitivity_sections(sensitivity), *decided, *checked_sections(sections)]
        write_report(path, self._checks, self.trouble, title, more)
