"""The reward's and the policy's bands, along a line of states."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bayes_irl.data.argument_types import Labels
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.linalg.floats import TINY
from bayes_irl.results.plots import canvas
from bayes_irl.results.plots.canvas import BLUE, GREY, ORANGE, SKY, VERMILION, Panel, escaped
from bayes_irl.results.summaries import check_prob, reward_floor
from bayes_irl.spaces.survey import MOST_NAMED, Line, View, positions

REWARDS = ("reward", "least_squares_reward")
MOST_ACTIONS = 4
# More states than this would hide each other, so an even sample of them is drawn.
MOST_DRAWN = 250
# Of a band's width: a floor that would be too thin to see.
THIN_FLOOR = 0.01
# Matplotlib's keywords are of many types.
type Style = dict[str, Any]
RING: Style = {"facecolors": "none", "edgecolors": GREY, "linewidths": 0.7}


class Layout(NamedTuple):
    """Where a line's `states` go: in a named row each, or at `places` along the horizontal axis."""

    states: np.ndarray
    places: np.ndarray
    names: list[object] | None
    title: str
    joined: bool = False  # whether neighbours on the axis are neighbours in the problem

    def band(self, axes: Axes, ends: np.ndarray, colour: str, name: str) -> None:
        low, high = ends[:, self.states]
        style: Style = {"color": colour, "label": name}
        if self.names is not None:
            axes.barh(self.places, high - low, 0.6, low, **style)
            axes.use_sticky_edges = False
        else:
            style["step"] = None if self.joined else "mid"
            axes.fill_between(self.places, low, high, linewidth=0, **style)

    def centre(self, axes: Axes, values: np.ndarray, colour: str) -> None:
        style: Style = {"color": colour, "label": "posterior mean", "zorder": 4}
        if self.names is not None:
            axes.plot(values[self.states], self.places, "|", markersize=11, mew=1.8, **style)
        else:
            axes.plot(self.places, values[self.states], linewidth=1.3, **style)

    def dots(self, axes: Axes, places: np.ndarray, values: np.ndarray, style: Style) -> None:
        x, y = (places, values) if self.names is None else (values, places)
        axes.scatter(x, y, zorder=3, **style)

    def finish(self, axes: Axes, quantity: str, title: str) -> None:
        if self.names is None:
            axes.set(xlabel=self.title, ylabel=quantity, title=title)
            axes.locator_params(axis="x", nbins=6, integer=bool(np.all(self.places % 1 == 0)))
        else:
            canvas.name_rows(axes, self.names, self.title)
            axes.set(xlabel=quantity, title=title)
        canvas.legend(axes)


def leading_actions(fit: Fit, most: int = MOST_ACTIONS) -> np.ndarray:
    """The most chosen actions, in their own order."""
    states = fit.survey.at()
    uses = fit.mle(states).sum(axis=0) if fit.demos is None else fit.survey.action_counts
    offered = np.flatnonzero(states.available.any(axis=0))
    return np.sort(offered[np.argsort(-uses[offered], kind="stable")[:most]])


def band_panels(
    fit: Fit, name: str, view: View, actions: Labels | None = None, prob: float = 0.9
) -> list[Panel]:
    """The band of the "policy" or of one of the `REWARDS`, a panel an action."""
    check_prob(prob)
    line, known = fit.survey.line(view), fit.space.actions
    states, drawn = line.states, line.states.available
    chosen = leading_actions(fit) if actions is None else positions(actions, known, "action")
    if name == "policy" and view.states is None:
        # A forced action has probability 1 and tells nothing, so it is drawn for want of others.
        telling = drawn & (drawn.sum(axis=1, keepdims=True) > 1)
        drawn = np.where(telling.any(axis=0), telling, drawn)
    if not drawn[:, chosen].any():
        raise InputError("None of these actions is available in these states. Choose others.")
    band, blank = fit.band(name, prob, states), np.where(drawn, 0, np.nan)
    floor = reward_floor(fit, states, band) if name == "reward" else np.zeros(drawn.shape)
    shares, outside = floor / (band.sd + TINY), fit.survey.is_outside(states) & states.live
    what = "probability" if name == "policy" else name.replace("_", " ")
    heading = "Choosing" if name == "policy" else f"{what.capitalize()} of"

    def draw(action: int, axes: Axes) -> None:
        mean, ends = (band.mean + blank)[:, action], (band.quantiles + blank)[..., action]
        layout = _lay_out(fit, line, np.flatnonzero(drawn[:, action]), mean)
        layout.band(axes, ends, SKY, f"{100 * prob:g}% band")
        if (share := shares[:, action])[layout.states].max() > THIN_FLOOR:
            layout.band(axes, mean + share * (ends - mean), ORANGE, "floor: no data removes it")
        layout.centre(axes, mean, BLUE if name == "policy" else "black")
        if name == "policy":
            _draw_log(line, layout, (fit.mle(states) + blank)[:, action], action, axes)
        if outside.any():
            style: Style = {"color": GREY, "alpha": 0.12, "lw": 0, "zorder": 0, "step": "mid"}
            style |= {"transform": axes.get_xaxis_transform(), "label": "outside the log"}
            axes.fill_between(layout.places, 0, 1.0 * outside[layout.states], **style)
        layout.finish(axes, what, f"{heading} {canvas.action_title(known[action])}")

    return [partial(draw, action) for action in dict.fromkeys(chosen) if drawn[:, action].any()]


def _lay_out(fit: Fit, line: Line, states: np.ndarray, mean: np.ndarray) -> Layout:
    title, count = escaped(line.title), len(states)
    if line.is_curve and line.places is not None:
        return Layout(np.arange(len(mean)), line.places, None, title, joined=True)
    ranked = line.order == "mean" or (line.order == "auto" and count > MOST_NAMED)
    if ranked:
        states = states[np.argsort(mean[states], kind="stable")]
    if count <= MOST_NAMED:
        names = list(fit.survey.names(line.states.take(states)))
        return Layout(states, np.arange(count), names, title)
    if ranked or line.places is None:
        places = np.arange(1, count + 1)
        title = "states, ranked by the mean" if ranked else "states, in their order"
    else:
        states = states[line.places[states].argsort()]
        places = line.places[states]
    drawn = np.unique(np.linspace(0, count - 1, min(count, MOST_DRAWN)).round().astype(int))
    if len(drawn) < count:
        title += f" ({len(drawn)} of {count:,} drawn)"
    return Layout(states[drawn], places[drawn], None, title, joined=not ranked)


def _draw_log(line: Line, layout: Layout, mle: np.ndarray, action: int, axes: Axes) -> None:
    """The observed frequencies, at the states or in bins between them, and the MLE policy."""
    own, largest = line.states.counts, 36 if layout.names is None else 70
    observed = line.binned if own is None else (layout.places, own[layout.states])
    if observed is not None and observed[1].any():
        seen = observed[1].any(axis=1)
        places, counts = (each[seen] for each in observed)
        visits = counts.sum(axis=1)
        area = {"s": largest * (0.1 + 0.9 * visits / visits.max())}
        style = RING | area | {"label": "observed (area: visits)"}
        layout.dots(axes, places, counts[:, action] / visits, style)
        if not line.is_curve:
            cross: Style = {"marker": "x", "color": VERMILION, "linewidths": 0.7, "s": largest / 5}
            layout.dots(axes, places, mle[layout.states][seen], cross | {"label": "MLE policy"})
    if line.is_curve:
        axes.plot(layout.places, mle, "--", color=VERMILION, linewidth=1, label="MLE policy")
