"""Values over states that have coordinates, and the data's coverage."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bayes_irl.data.display import counted
from bayes_irl.errors import InputError
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.plots import canvas
from bayes_irl.results.plots.bands import MOST_NAMED, action_position, is_ordered, leading_actions
from bayes_irl.results.plots.canvas import BLUE, Panel, literal
from bayes_irl.results.summaries import check_request
from bayes_irl.spaces.tabular.space import TabularSpace

MAPPED = ("reward", "least_squares_reward", "policy", "potential")
BLANK = "#DDDDDD"


def draw_map(
    problem: TabularSpace, values: np.ndarray, title: str, key: str, scale: str, axes: Axes
) -> None:
    """`values` (S,) are NaN where blank. `scale` is "signed", "counts" or a colour map's name."""
    assert problem.coordinates is not None
    across, up = problem.coordinates.T
    names = ["x", "y"]
    states = problem.states
    if states.nlevels == 2 and np.array_equal(states.to_frame().to_numpy(), problem.coordinates):
        names = [literal(name or axis) for name, axis in zip(states.names, names, strict=True)]
    if names[0].lower() == "row":
        across, up, names = up, across, names[::-1]
    paint(across, up, names, values, title, key, scale, axes)
    if names[1].lower() == "row":
        axes.invert_yaxis()


def paint(
    across: np.ndarray,
    up: np.ndarray,
    names: list[str],
    values: np.ndarray,
    title: str,
    key: str,
    scale: str,
    axes: Axes,
) -> None:
    """As `draw_map`, at any points: as cells if they lie on a grid, and otherwise as dots."""
    special = {"signed": ("RdBu", CenteredNorm()), "counts": ("cividis", LogNorm())}
    colours, norm = special.get(scale, (scale, None))
    style: dict[str, Any] = {"cmap": colormaps[colours].with_extremes(bad=BLANK), "norm": norm}
    (xs, column), (ys, row) = (np.unique(each, return_inverse=True) for each in (across, up))
    cells = len(np.unique(row * len(xs) + column))
    drawn: Any
    if cells == len(values) and len(xs) * len(ys) <= 4 * cells and min(len(xs), len(ys)) > 1:
        grid = np.full((len(ys), len(xs)), np.nan)
        grid[row, column] = values
        drawn = axes.pcolormesh(xs, ys, grid, rasterized=True, **style)
    else:
        area = np.clip(12_000 / len(values), 2, 120)
        style |= {"linewidths": 0, "plotnonfinite": True, "rasterized": True}
        drawn = axes.scatter(across, up, area, values, **style)
    whole = bool(np.all(np.r_[across, up] % 1 == 0))
    axes.locator_params(integer=whole, nbins=6)
    axes.set(xlabel=names[0], ylabel=names[1], title=title)
    bar = axes.figure.colorbar(drawn, ax=axes, label=key)
    if scale == "counts":
        _count_ticks(bar.ax, np.nanmax(values) / np.nanmin(values))


def map_panels(fitted: Fitted, name: str = "reward", action: Any = None) -> list[Panel]:
    """The mean and the sd. `action` is by default the most chosen."""
    problem = fitted.problem
    check_request(name, 0.9, MAPPED)
    if problem.coordinates is None:
        raise InputError(
            "A map needs the states' positions. Give the MDP `coordinates`, or use `plot_reward`."
        )
    mean, sd, _ = fitted.band(name)
    blank, chosen = problem.is_terminal, None
    if name != "potential":
        position = leading_actions(fitted, 1)[0]
        if action is not None:
            position = action_position(action, problem.actions)
        mean, sd, blank = mean[:, position], sd[:, position], ~problem.available[:, position]
        chosen = problem.actions[position]
    return mean_and_sd(
        partial(draw_map, problem), name, chosen, np.where(blank, np.nan, [mean, sd])
    )


def mean_and_sd(draw: Callable[..., None], name: str, action: Any, both: np.ndarray) -> list[Panel]:
    """Two maps of the summary `name`. `draw` takes `draw_map`'s arguments from `values` on."""
    what = "probability" if name == "policy" else name.replace("_", " ")
    title = what.capitalize() + ("" if action is None else f" of {canvas.action_title(action, 14)}")
    return [
        partial(draw, both[0], f"{title}: mean", what, "viridis"),
        partial(draw, both[1], f"{title}: sd", "standard deviation", "magma_r"),
    ]


def coverage_panels(fitted: Fitted) -> list[Panel]:
    problem, visits = fitted.problem, fitted.model.visits
    live = np.flatnonzero(~problem.is_terminal)
    unseen = int(np.sum(visits[live] == 0))
    title = f"Logged choices (none in {counted(unseen, 'state')})" if unseen else "Logged choices"

    def draw(axes: Axes) -> None:
        if len(live) <= MOST_NAMED:
            axes.barh(np.arange(len(live)), visits[live], 0.6, color=BLUE)
            canvas.name_rows(axes, list(problem.states[live]), "state")
            axes.set(xlabel="choices", title="Logged choices")
            return
        if is_ordered(problem):
            states = live[problem.states[live].argsort()]
            places, name = problem.states[states].to_numpy(float), "state"
        else:
            states = live[np.argsort(-visits[live])]
            places, name = np.arange(1, len(live) + 1), "states, from the most visited"
        heights = np.maximum(visits[states], 0.6)
        axes.fill_between(places, 0.6, heights, step="mid", color=BLUE, lw=0, rasterized=True)
        axes.set(yscale="log", ylim=(0.6, 1.5 * heights.max()))
        axes.set(xlabel=name, ylabel="choices", title=title)
        axes.locator_params(axis="x", nbins=6, integer=bool(np.all(places % 1 == 0)))
        _count_ticks(axes, visits.max())

    if problem.coordinates is None:
        return [draw]
    logged = np.where(visits > 0, visits, np.nan)
    heading = "Where choices were logged" + " (grey: none)" * bool(unseen)
    return [partial(draw_map, problem, logged, heading, "choices", "counts"), draw]


def _count_ticks(axes: Axes, ratio: float) -> None:
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if ratio > 200 else (1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
