"""The part of `ContinuousPosterior` that plots it, along lines and over planes."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from bayes_irl.data.argument_types import ArrayLike, Columns, Label, Labels
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.slices import Slicer
from bayes_irl.results.summaries import check_request

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@type_checked
class Slicing:
    """`along` names the state columns that vary, by default the first, and `at` holds the others.

    `at` maps columns to values. Those that it leaves out stay at a central logged state.

    >>> import bayes_irl as birl, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> frame = pd.DataFrame(rng.uniform(0, 4, (200, 2)), columns=["price", "wait"])
    >>> frame["action"] = np.where(rng.logistic(size=200) < 2 - frame["price"], "buy", "leave")
    >>> demos = birl.Demonstrations(frame, state=["price", "wait"])
    >>> posterior = birl.fit(demos, birl.ContinuousMDP(["buy", "leave"], discount=0), draws=200)
    >>> figure = posterior.plot_policy("buy", along="price", at={"wait": 1})
    >>> figure.axes[0].get_xlabel().splitlines()
    ['price', 'at wait 1.00']
    """

    _fit: ContinuousFit
    _demos: Demonstrations

    @cached_property
    def _slicer(self) -> Slicer:
        return Slicer(self._fit, self._demos)

    def plot_reward(
        self,
        actions: Labels | None = None,
        *,
        along: Columns | None = None,
        at: Mapping | pd.Series | None = None,
        between: ArrayLike | None = None,
        prob: float = 0.9,
        name: str = "reward",
    ) -> "Figure":
        """The reward's band along one column, with its floor drawn apart, a panel an action.

        `actions` defaults to the four most chosen, and `between`, a low and a high end, to the
        column's logged range. `name` may also be "least_squares_reward".
        """
        from bayes_irl.results.plots import canvas, slices

        check_request(name, prob, slices.REWARDS)
        panels = slices.line_panels(self._slicer, name, actions, along, at, between, prob)
        return canvas.show(panels)

    def plot_policy(
        self,
        actions: Labels | None = None,
        *,
        along: Columns | None = None,
        at: Mapping | pd.Series | None = None,
        between: ArrayLike | None = None,
        prob: float = 0.9,
    ) -> "Figure":
        """As `plot_reward`, for the policy, with the MLE policy."""
        from bayes_irl.results.plots import canvas, slices

        check_request("policy", prob)
        panels = slices.line_panels(self._slicer, "policy", actions, along, at, between, prob)
        return canvas.show(panels)

    def plot_map(
        self,
        name: str = "reward",
        action: Label | None = None,
        *,
        along: Columns | None = None,
        at: Mapping | pd.Series | None = None,
    ) -> "Figure":
        """The mean and sd of a summary over two columns, by default for the most chosen action."""
        from bayes_irl.results.plots import canvas, slices

        return canvas.show(slices.plane_panels(self._slicer, name, action, along, at))

    def plot_coverage(self, *, along: Columns | None = None) -> "Figure":
        """How many choices were logged along one column, or over two."""
        from bayes_irl.results.plots import canvas, slices

        return canvas.show(slices.coverage_panels(self._slicer, along))
