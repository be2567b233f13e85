"""The methods of `Posterior` that draw."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from bayes_irl.data.argument_types import ArrayLike, Columns, Label, Labels
from bayes_irl.data.checking import type_checked
from bayes_irl.engines.fit import Fit
from bayes_irl.results import scores
from bayes_irl.results.summaries import check_name
from bayes_irl.spaces.survey import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@type_checked
class PlotMethods:
    _fit: Fit

    def plot_reward(
        self,
        actions: Labels | None = None,
        states: Labels | None = None,
        *,
        order: str = "auto",
        along: Columns | None = None,
        at: Mapping | pd.Series | None = None,
        between: ArrayLike | None = None,
        prob: float = 0.9,
        name: str = "reward",
    ) -> "Figure":
        """The reward's band along the states, with its floor drawn apart, a panel an action.

        Args:
            actions: By default the four most chosen.
            states: Finite ones, by default all.
            order: Of finite states: "states" for their own, or "mean" to rank them. "auto" ranks
                many states unless they move along a line.
            along: The column of a continuous state that varies, by default the first.
            at: Its other columns mapped to values. Those left out stay at a central logged state.
            between: A low and a high end for `along`, by default its logged range.
            prob: The band's mass.
            name: "reward" or "least_squares_reward".
        """
        from bayes_irl.results.plots import bands, canvas

        check_name(name, bands.REWARDS)
        view = View(states, order, along, at, between)
        return canvas.show(bands.band_panels(self._fit, name, view, actions, prob))

    def plot_policy(
        self,
        actions: Labels | None = None,
        states: Labels | None = None,
        *,
        order: str = "auto",
        along: Columns | None = None,
        at: Mapping | pd.Series | None = None,
        between: ArrayLike | None = None,
        prob: float = 0.9,
    ) -> "Figure":
        """As `plot_reward`, for the policy, with the MLE policy and the observed frequencies."""
        from bayes_irl.results.plots import bands, canvas

        view = View(states, order, along, at, between)
        return canvas.show(bands.band_panels(self._fit, "policy", view, actions, prob))

    def plot_map(
        self,
        name: str = "reward",
        action: Label | None = None,
        *,
        along: Columns | None = None,
        at: Mapping | pd.Series | None = None,
    ) -> "Figure":
        """The mean and sd of a summary over the states' coordinates, or `along` two columns.

        `action` defaults to the most chosen, and the "potential" needs none.
        """
        from bayes_irl.results.plots import canvas, maps

        return canvas.show(maps.map_panels(self._fit, name, View(along=along, at=at), action))

    def plot_coverage(self, *, along: Columns | None = None) -> "Figure":
        """How many choices were logged in each state, or `along` one or two continuous columns."""
        from bayes_irl.results.plots import canvas, maps

        scores.require_log(self._fit, "A plot of coverage")
        return canvas.show(maps.coverage_panels(self._fit, View(along=along)))

    def plot_people(self, features: Labels | None = None, prob: float = 0.9) -> "Figure":
        """How people differ: any types' shares, and a panel for each of the `features` that vary.

        A spread is drawn as the population's density, over each person's own estimate. Types are
        drawn as their coefficients' bands. By default it shows up to six features.
        """
        from bayes_irl.results.plots import canvas, people

        return canvas.show(people.people_panels(self._fit.whole, features, prob))
