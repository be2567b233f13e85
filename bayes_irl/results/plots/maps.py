"""Values over a plane of states, and the data's coverage."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bayes_irl.data.argument_types import Label
from bayes_irl.data.display import counted
from bayes_irl.data.labels import as_index, locate
from bayes_irl.engines.fit import Fit
from bayes_irl.results.plots import canvas
from bayes_irl.results.plots.bands import REWARDS, Style, leading_actions
from bayes_irl.results.plots.canvas import BLUE, Panel, escaped
from bayes_irl.results.summaries import check_name
from bayes_irl.spaces.survey import Sheet, Tally, View

MAPPED = (*REWARDS, "policy", "potential")
BLANK = "#DDDDDD"
# Where a logarithmic axis of counts starts, so that one choice shows and none does not.
NO_CHOICE = 0.6


def paint(sheet: Sheet, values: np.ndarray, title: str, key: str, scale: str, axes: Axes) -> None:
    """As cells if the points lie on a grid, and otherwise as dots.

    `values` (n,) are NaN where blank. `scale` is "signed", "counts" or a colour map's name.
    """
    special = {"signed": ("RdBu", CenteredNorm()), "counts": ("cividis", LogNorm())}
    colours, norm = special.get(scale, (scale, None))
    style: Style = {"cmap": colormaps[colours].with_extremes(bad=BLANK), "norm": norm}
    across, up = sheet.points.T
    (xs, column), (ys, row) = (np.unique(each, return_inverse=True) for each in (across, up))
    cells = len(np.unique(row * len(xs) + column))
    drawn: ScalarMappable
    if cells == len(values) and len(xs) * len(ys) <= 4 * cells and min(len(xs), len(ys)) > 1:
        grid = np.full((len(ys), len(xs)), np.nan)
        grid[row, column] = values
        drawn = axes.pcolormesh(xs, ys, grid, rasterized=True, **style)
    else:
        area = np.clip(12_000 / len(values), 2, 120)
        style |= {"linewidths": 0, "plotnonfinite": True, "rasterized": True}
        drawn = axes.scatter(across, up, area, values, **style)
    axes.locator_params(integer=bool(np.all(sheet.points % 1 == 0)), nbins=6)
    axes.set(xlabel=escaped(sheet.titles[0]), ylabel=escaped(sheet.titles[1]), title=title)
    if sheet.downward:
        axes.invert_yaxis()
    bar = axes.figure.colorbar(drawn, ax=axes, label=key)
    if scale == "counts":
        _count_ticks(bar.ax, np.nanmax(values) / np.nanmin(values))


def map_panels(fit: Fit, name: str, view: View, action: Label | None = None) -> list[Panel]:
    """The mean and the sd, by default of the most chosen action. Outside the log they are blank."""
    check_name(name, MAPPED)
    (states, sheet), actions = fit.survey.plane(view), fit.space.actions
    what = "probability" if name == "policy" else name.replace("_", " ")
    both, shown, title = np.array(fit.band(name, 0.9, states)[:2]), states.live, what.capitalize()
    if name != "potential":
        position = leading_actions(fit, 1)[0]
        if action is not None:
            position = locate(as_index([action]), actions, "action", "`action`")[0]
        both, shown = both[..., position], states.available[:, position]
        title += f" of {canvas.action_title(actions[position], 14)}"
    mean, sd = np.where(shown & ~fit.survey.is_outside(states), both, np.nan)
    return [
        partial(paint, sheet, mean, f"{title}: mean", what, "viridis"),
        partial(paint, sheet, sd, f"{title}: sd", "standard deviation", "magma_r"),
    ]


def coverage_panels(fit: Fit, view: View) -> list[Panel]:
    return [partial(_draw_tally, each) for each in fit.survey.tallies(view)]


def _draw_tally(tally: Tally, axes: Axes) -> None:
    visits, where, title, unseen = tally
    if isinstance(where, Sheet):
        heading = "Where choices were logged" + " (grey: none)" * (not visits.all())
        paint(where, np.where(visits > 0, visits, np.nan), heading, "choices", "counts", axes)
    elif isinstance(where, pd.Index):
        axes.barh(np.arange(len(visits)), visits, 0.6, color=BLUE)
        canvas.name_rows(axes, list(where), title)
        axes.set(xlabel="choices", title="Logged choices")
    elif len(where) > len(visits):
        axes.stairs(visits, where, fill=True, color=BLUE)
        axes.set(xlabel=escaped(title), ylabel="choices", title="Logged choices")
        axes.locator_params(nbins=6)
    else:
        heights = np.maximum(visits, NO_CHOICE)
        axes.fill_between(where, NO_CHOICE, heights, step="mid", color=BLUE, lw=0, rasterized=True)
        heading = "Logged choices" + f" (none in {counted(unseen, 'state')})" * bool(unseen)
        axes.set(yscale="log", ylim=(NO_CHOICE, 1.5 * heights.max()))
        axes.set(xlabel=escaped(title), ylabel="choices", title=heading)
        axes.locator_params(axis="x", nbins=6, integer=bool(np.all(where % 1 == 0)))
        _count_ticks(axes, visits.max())


def _count_ticks(axes: Axes, ratio: float) -> None:
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if ratio > 200 else (1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
