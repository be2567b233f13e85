"""What a fit returns."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import (
    FilePath,
    Label,
    Labels,
    NamedFeatures,
    ReportSection,
    Several,
    States,
    Weights,
)
from bayes_irl.data.arguments import require_count
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.estimates import ContinuousPolicy, ContinuousReward, LeastSquaresReward
from bayes_irl.engines.fit import Fit
from bayes_irl.front.methods.checks import CheckMethods
from bayes_irl.front.methods.decisions import DecisionMethods
from bayes_irl.front.methods.plots import PlotMethods
from bayes_irl.model.model import PEOPLE_QUANTITIES
from bayes_irl.results import contrasts, printing, scores
from bayes_irl.results.checks import Checks
from bayes_irl.results.decisions import Counterfactual, Improvement
from bayes_irl.results.files import write_csv
from bayes_irl.results.sensitivity import Sensitivity
from bayes_irl.results.summaries import check_prob, summarise
from bayes_irl.results.tasks import floors_table
from bayes_irl.results.trouble import find_trouble
from bayes_irl.spaces.space import Space

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@type_checked
class Posterior(CheckMethods, DecisionMethods, PlotMethods):
    """A posterior over rewards, from `fit` or `condition_on_policy`. Print it for an overview.

    >>> import bayes_irl as birl
    >>> world = birl.datasets.gridworld(size=4)
    >>> posterior = birl.fit(world.demos, world.mdp, world.features)
    >>> list(posterior.summary("coefficients"))
    ['mean', 'sd', 'lower', 'upper', 'mode']
    >>> posterior.draws.posterior["reward"].dims
    ('chain', 'draw', 'state', 'action')
    >>> posterior.check()["passed"].to_dict()
    {'features': True, 'frequencies': True, 'repeats': True, 'people': True}
    >>> posterior.contrast({"orchard": 1, "road": -1})["identified_by"]
    'data'
    >>> round(posterior.probability("orchard", "mud")["probability"], 2)
    1.0

    With a `ContinuousMDP` it can be read at any states, and plotted along any column:

    >>> rng = np.random.default_rng(0)
    >>> frame = pd.DataFrame(rng.uniform(0, 4, (500, 2)), columns=["price", "wait"])
    >>> frame["action"] = np.where(rng.logistic(size=500) < 2 - frame["price"], "buy", "leave")
    >>> demos = birl.Demonstrations(frame, state=["price", "wait"])
    >>> posterior = birl.fit(demos, birl.ContinuousMDP(["buy", "leave"], discount=0), draws=200)
    >>> posterior.summary("policy", states=[[0.5, 2]])["mean"].round(1).tolist()
    [0.8, 0.2]
    >>> figure = posterior.plot_policy("buy", along="price", at={"wait": 1})
    >>> figure.axes[0].get_xlabel().splitlines()
    ['price', 'at wait 1.00']
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, self._checks = fit, Checks(fit.whole)

    def __repr__(self) -> str:
        return printing.as_text(self._fit.whole, self.trouble)

    def _repr_html_(self) -> str:
        return printing.as_html(self._fit.whole, self.trouble)

    @property
    def mdp(self) -> Space:
        return self._fit.space

    @property
    def demos(self) -> Demonstrations | None:
        """The log, or None where the policy was given."""
        return self._fit.demos

    @property
    def features(self) -> NamedFeatures:
        """In a form that `fit` takes again."""
        return self._fit.model.coefficients.features

    @property
    def method(self) -> str:
        return self._fit.settings.method

    @cached_property
    def trouble(self) -> list[str]:
        """Everything that bears on how far to trust the result, in plain sentences."""
        return find_trouble(self._checks)

    @property
    def mle_policy(self) -> np.ndarray | ContinuousPolicy:
        """The penalised maximum-likelihood policy: (S, A), or a function of continuous states."""
        return self._fit.mle_policy

    @property
    def least_squares(self) -> LeastSquaresReward | ContinuousReward:
        """Algorithm 1's point estimate from `mle_policy`. It is biased where data are thin."""
        return self._fit.least_squares

    def summary(
        self,
        name: str = "coefficients",
        prob: float = 0.9,
        *,
        states: States | Labels | None = None,
        task: Label | None = None,
    ) -> pd.DataFrame:
        """The `mean`, `sd`, and the `lower` and `upper` ends of a central band of mass `prob`.

        `name` is "coefficients" (which adds `mode`, under a Gaussian prior), "reward" (adds
        `sd_floor`, the sd that no data can remove), "least_squares_reward", "potential", "policy"
        (adds `mle`), "residual_scale", "lapse", "discount", or that of one of your `terms`. NUTS
        adds `r_hat` and `ess_bulk`. The policy includes any lapses. Unavailable actions and
        terminal states have rows of zeros.

        Where people differ, those are about the population's mean. "spread" is each coefficient's
        sd among people, and "person_coefficients" each person's own. If `people="auto"` left people
        out, these two take one more fit, in closed form. `People(types=)` adds "type_shares",
        "type_coefficients" and "membership", `correlated` adds "correlation", and `covariates`
        "covariate_effects".

        Finite `states` are a list of labels, by default all. Continuous ones are an array (n, d)
        or a table with the state columns, by default up to 200 logged ones. With those, `name` may
        also be "least_squares_coefficients": the features' in the least-squares reward.

        After `fit_tasks`, states are (task, state), or those of one `task` under their own labels.
        """
        fit = self._fit if task is None else self._fit.whole.in_task(task)
        if name in PEOPLE_QUANTITIES:
            return summarise(fit.whole, name, prob)
        survey = fit.survey
        at = survey.at_rewards if name == "reward" else survey.at
        return summarise(fit, name, prob, at(states))

    def task(self, name: Label) -> "Posterior":
        """After `fit_tasks`: the same posterior in one task, under that task's own labels.

        Use it for plots, scores and counterfactuals. Its checks, its report and its saved file are
        still those of all the tasks.
        """
        return Posterior(self._fit.whole.in_task(name))

    def task_floors(self) -> pd.DataFrame:
        """After `fit_tasks`: what endless data would leave unknown of each task's reward.

        `free` counts the directions in which it can change without changing a choice in any task,
        and `constant_is_free` says whether a constant is among them. `floor` is the typical sd that
        they leave in the reward less its mean. `free_alone` and `floor_alone` are the same without
        the other tasks, and `removed` is the share of the floor that those take away.
        """
        return floors_table(self._fit.whole)

    def export(
        self,
        path: FilePath,
        name: str = "coefficients",
        prob: float = 0.9,
        *,
        states: States | Labels | None = None,
    ) -> None:
        """Write a `summary` as CSV. A label that looks like a formula gets a leading apostrophe."""
        write_csv(self.summary(name, prob, states=states), path)

    @cached_property
    def draws(self) -> "xr.DataTree":
        """The draws as ArviZ data. Variables by state or by person are computed when first read."""
        from bayes_irl.results.draws import posterior_tree

        return posterior_tree(self._fit)

    def draws_by(self, unit: Literal["choice", "person"]) -> "xr.DataTree":
        """`draws`, with the group `log_likelihood` by this `unit`, which `az.loo` leaves out.

        In `draws` itself the unit is the person if the log names several in `person`, and
        otherwise the choice, so that all fits of one log compare. Without `person`, each episode
        is one.
        """
        from bayes_irl.results.draws import posterior_tree

        scores.require_log(self._fit, "The log likelihood")
        return posterior_tree(self._fit, unit=unit)

    def draws_at(self, states: States | Labels) -> "xr.DataTree":
        """The draws as ArviZ data, at `states` as `summary` takes them."""
        from bayes_irl.results.draws import posterior_tree

        return posterior_tree(self._fit, self._fit.survey.at(states)).load()

    def prior_predictive(self, draws: int = 200, seed: int = 0) -> "xr.DataTree":
        """ArviZ data with draws from the prior, and the choices they make in the logged states.

        They are those of a person with the population's mean.
        """
        from bayes_irl.results.draws import prior_tree

        require_count(draws, "draws", 1)
        require_count(seed, "seed", 0)
        return prior_tree(self._fit, draws, seed)

    def save(self, path: FilePath) -> None:
        """Write everything, the log included, to one netCDF file that `load` reads back.

        If writing fails, a file that was there before is left whole. Of your Python functions of
        continuous states, it holds only the values at the default states: see `load`.
        """
        from bayes_irl.storage.files import save

        save(self._fit.whole, path)

    def contrast(self, weights: Weights, of: str = "coefficients", prob: float = 0.9) -> pd.Series:
        """A weighted sum `of` the "coefficients", the "reward" or the "policy", with its band.

        `weights` maps features, or else (state, action) pairs, to numbers, or is an array (K,) or
        (S, A). A continuous state is a number or a tuple of them. `identified_by` is "data" or
        "prior", and `note` says why. A contrast of rewards adds `sd_floor`, the sd that no data
        can remove.
        """
        return contrasts.contrast(self._fit, weights, of, prob)

    def ratio(self, numerator: Weights, denominator: Weights, prob: float = 0.9) -> pd.Series:
        """The median and band of a ratio of coefficients, such as a willingness to pay.

        Each argument is a feature's name, or weights as in `contrast`.
        """
        return contrasts.ratio(self._fit, numerator, denominator, prob)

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
        return contrasts.probability(self._fit, first, second, state, of, prob)

    def plot_engines(self, other: "Posterior | None" = None, prob: float = 0.9) -> "Figure":
        """The closed form against NUTS. A NUTS fit needs no `other`."""
        from bayes_irl.results.plots import canvas, comparisons

        check_prob(prob)
        fit = self._fit if other is not None else self._fit.whole
        theirs = fit.closed_form() if other is None else other._fit
        return canvas.show(comparisons.engine_panels(fit, theirs, prob))

    def report(
        self,
        path: FilePath,
        *,
        title: str = "The reward behind the choices",
        sensitivity: Sensitivity | None = None,
        counterfactual: Counterfactual | None = None,
        improvement: Improvement | None = None,
        sections: Several | ReportSection = (),
    ) -> None:
        """Write the findings, plots and checks as one self-contained HTML file.

        Pass the results of `sensitivity()`, `counterfactual(...)` and `improve_policy()` to include
        them, and any `sections` of your own.
        """
        from bayes_irl.results.report.compose import write_report
        from bayes_irl.results.report.decisions import decision_sections
        from bayes_irl.results.report.limits import sensitivity_section
        from bayes_irl.results.report.page import checked_sections

        more = [] if sensitivity is None else [sensitivity_section(sensitivity)]
        more += decision_sections(self._fit, counterfactual, improvement)
        write_report(path, self._checks, self.trouble, title, more + checked_sections(sections))
