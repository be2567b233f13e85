"""Bands along lines, and maps over planes, through a continuous state space."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayes_irl.errors import InputError
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.results.plots import bands, canvas, maps
from bayes_irl.results.plots.canvas import BLUE, GREY, SKY, VERMILION, Panel, literal
from bayes_irl.results.slices import Slicer
from bayes_irl.results.summaries import check_request

REWARDS = ("reward", "least_squares_reward")
_BINS = 24
_MOST_HELD = 3


def chosen_actions(slicer: Slicer, actions: Any, most: int = bands.MOST_ACTIONS) -> np.ndarray:
    """The positions of the given actions, or else of the `most` chosen."""
    if actions is not None:
        return bands.positions(actions, slicer.fit.mdp.actions, "action")
    return np.sort(np.argsort(-slicer.fit.action_counts, kind="stable")[:most])


def line_panels(
    slicer: Slicer,
    name: str,
    actions: Any = None,
    along: Any = None,
    at: Any = None,
    between: Any = None,
    prob: float = 0.9,
) -> list[Panel]:
    """The band of the policy or of a reward along one column, a panel an action."""
    fit, columns = slicer.fit, slicer.columns(along, 1)
    states = slicer.states(columns, at, between)
    live = ~fit.mdp.is_terminal(states)
    if not live.any():
        raise InputError("Every state of this slice is terminal. Change `at` or `between`.")
    mean, sd, ends = fit.band(name, prob, states)
    blank = np.where(live, 0, np.nan)[:, None]
    band = Marginals(mean + blank, sd, ends + blank)
    places, outside = states[:, columns[0]], slicer.is_outside(states)
    title = literal(fit.columns[columns[0]], 40) + _held(slicer, states[0], columns)
    layout = bands.Layout(np.arange(len(states)), places, None, title, joined=True)
    floor = fit.band("floor", prob, states).sd if name == "reward" else np.zeros(sd.shape)
    what = "probability" if name == "policy" else name.replace("_", " ")

    def draw(action: int, axes: Axes) -> None:
        heading = "Choosing" if name == "policy" else f"{what.capitalize()} of"
        if name == "policy":
            layout.band(axes, band.quantiles[..., action], SKY, f"{100 * prob:g}% band")
            layout.centre(axes, band.mean[:, action], BLUE)
            mle = (fit.result.mle.probabilities(states) + blank)[:, action]
            axes.plot(places, mle, "--", color=VERMILION, linewidth=1, label="MLE policy")
            # With more columns, the choices near a line are too few to count.
            if len(slicer.varying) == 1:
                _draw_frequencies(slicer, columns[0], places, action, axes)
        else:
            bands.draw_reward(band, floor, prob, action, layout, axes)
        if (outside & live).any():
            style: dict[str, Any] = {"color": GREY, "alpha": 0.12, "lw": 0, "zorder": 0}
            style |= {"transform": axes.get_xaxis_transform(), "label": "outside the log"}
            axes.fill_between(places, 0, 1.0 * (outside & live), step="mid", **style)
        layout.finish(axes, what, f"{heading} {canvas.action_title(fit.mdp.actions[action])}")

    return [partial(draw, action) for action in chosen_actions(slicer, actions)]


def plane_panels(
    slicer: Slicer, name: str = "reward", action: Any = None, along: Any = None, at: Any = None
) -> list[Panel]:
    """The mean and the sd over two columns, blank at terminal states and outside the log."""
    check_request(name, 0.9, maps.MAPPED)
    fit, columns = slicer.fit, slicer.columns(along, 2)
    states = slicer.states(columns, at)
    blank = fit.mdp.is_terminal(states) | slicer.is_outside(states)
    if blank.all():
        raise InputError(
            "This plane is terminal, or outside the logged region, everywhere. Change `at`, or "
            "use `plot_reward`, which extrapolates."
        )
    (mean, sd, _), chosen = fit.band(name, 0.9, states), None
    if name != "potential":
        position = chosen_actions(slicer, None, 1)[0]
        if action is not None:
            position = bands.action_position(action, fit.mdp.actions)
        mean, sd, chosen = mean[:, position], sd[:, position], fit.mdp.actions[position]
    names = [literal(each, 40) for each in fit.columns[columns]]
    names[0] += _held(slicer, states[0], columns)
    draw = partial(maps.paint, states[:, columns[0]], states[:, columns[1]], names)
    return maps.mean_and_sd(draw, name, chosen, np.where(blank, np.nan, [mean, sd]))


def coverage_panels(slicer: Slicer, along: Any = None) -> list[Panel]:
    """Counts of the logged choices along one column, or over two."""
    several = len(slicer.varying) > 1 if along is None else np.size(along) > 1
    columns, choices = slicer.columns(along, 1 + several), slicer.choices
    names = [literal(each, 40) for each in slicer.fit.columns[columns]]
    counts, edges = np.histogramdd(choices.states[:, columns], _BINS, weights=choices.counts)

    def draw(axes: Axes) -> None:
        axes.stairs(counts, edges[0], fill=True, color=BLUE)
        axes.set(xlabel=names[0], ylabel="choices", title="Logged choices")
        axes.locator_params(nbins=6)

    if not several:
        return [draw]
    centres = np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges), indexing="ij")
    values = np.where(counts > 0, counts, np.nan).ravel()
    across, up = (each.ravel() for each in centres)
    heading = "Where choices were logged"
    return [partial(maps.paint, across, up, names, values, heading, "choices", "counts")]


def _draw_frequencies(
    slicer: Slicer, column: int, places: np.ndarray, action: int, axes: Axes
) -> None:
    """The share of each bin's choices, drawn at the mean of its states."""
    states, actions, counts, *_ = slicer.choices
    visits, chosen, sums = (
        np.histogram(states[:, column], _BINS, (places[0], places[-1]), weights=weights)[0]
        for weights in (counts, counts * (actions == action), counts * states[:, column])
    )
    if (seen := visits > 0).any():
        area = 36 * (0.1 + 0.9 * visits[seen] / visits.max())
        x, y = sums[seen] / visits[seen], chosen[seen] / visits[seen]
        axes.scatter(x, y, area, label="observed (area: visits)", zorder=3, **bands.RING)


def _held(slicer: Slicer, state: np.ndarray, columns: list[int]) -> str:
    """A second line for an axis, which says where the other columns are held."""
    parts = [
        f"{literal(name, 12)} {slicer.rounded(column, value)}"
        for column, (name, value) in enumerate(zip(slicer.fit.columns, state, strict=True))
        if column not in columns
    ]
    if len(parts) > _MOST_HELD:
        parts[_MOST_HELD - 1 :] = [f"{len(parts) - _MOST_HELD + 1} more"]
    return f"\nat {', '.join(parts)}" if parts else ""
