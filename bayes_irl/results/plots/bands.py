"""The reward's and the policy's bands, along the states."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bayes_irl.data.labels import as_index, locate
from bayes_irl.errors import InputError
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.plots import canvas
from bayes_irl.results.plots.canvas import BLUE, GREY, ORANGE, SKY, VERMILION, Panel, literal
from bayes_irl.spaces.tabular.space import TabularSpace

MOST_NAMED = 14
MOST_ACTIONS = 4
# More states than this would hide each other, so an even sample of them is drawn.
MOST_DRAWN = 250
ORDERS = ("auto", "states", "mean")
RING: dict[str, Any] = {"facecolors": "none", "edgecolors": GREY, "linewidths": 0.7}


class Layout(NamedTuple):
    """Where states go: in a named row each, or else at `places` along the horizontal axis."""

    states: np.ndarray
    places: np.ndarray
    names: list[Any] | None
    title: str
    joined: bool = False  # whether neighbours on the axis are neighbours in the problem

    def band(self, axes: Axes, ends: np.ndarray, colour: str, name: str) -> None:
        low, high = ends[:, self.states]
        style: dict[str, Any] = {"color": colour, "label": name}
        if self.names is not None:
            axes.barh(self.places, high - low, 0.6, low, **style)
            axes.use_sticky_edges = False
        else:
            step: Any = None if self.joined else "mid"
            axes.fill_between(self.places, low, high, step=step, linewidth=0, **style)

    def centre(self, axes: Axes, values: np.ndarray, colour: str) -> None:
        style: dict[str, Any] = {"color": colour, "label": "posterior mean", "zorder": 4}
        if self.names is not None:
            axes.plot(values[self.states], self.places, "|", markersize=11, mew=1.8, **style)
        else:
            axes.plot(self.places, values[self.states], linewidth=1.3, **style)

    def dots(self, axes: Axes, values: np.ndarray, **style: Any) -> None:
        both = self.places, values[self.states]
        x, y = both if self.names is None else both[::-1]
        axes.scatter(x, y, zorder=3, **style)

    def finish(self, axes: Axes, quantity: str, title: str) -> None:
        if self.names is None:
            axes.set(xlabel=self.title, ylabel=quantity, title=title)
            axes.locator_params(axis="x", nbins=6, integer=bool(np.all(self.places % 1 == 0)))
        else:
            canvas.name_rows(axes, self.names, self.title)
            axes.set(xlabel=quantity, title=title)
        canvas.legend(axes)


def is_ordered(problem: TabularSpace) -> bool:
    """Whether the states are numbers that mostly move a little at a time, as mileage does."""
    if problem.states.nlevels > 1 or problem.states.dtype.kind not in "iuf":
        return False
    rank, moves = problem.states.argsort().argsort(), problem.transitions.tocoo()
    jumps = moves.data * np.abs(rank[moves.col] - rank[moves.row // problem.n_actions])
    mean_jump = np.bincount(moves.row, jumps, moves.shape[0]).reshape(problem.available.shape)
    shortest = np.where(mean_jump > 0, mean_jump, np.inf).min(axis=1)[~problem.is_terminal]
    return bool(np.median(shortest) <= max(2, 0.05 * problem.n_states))


def lay_out(problem: TabularSpace, states: np.ndarray, mean: np.ndarray, order: str) -> Layout:
    if order not in ORDERS:
        raise InputError(f'`order` must be "auto", "states" or "mean", but it is {order!r}.')
    labels, count = problem.states, len(states)
    title = "state" if labels.name is None else literal(labels.name)
    if order == "mean" or (order == "auto" and count > MOST_NAMED and not is_ordered(problem)):
        states, order = states[np.argsort(mean[states], kind="stable")], "mean"
    if count <= MOST_NAMED:
        return Layout(states, np.arange(count), list(labels[states]), title)
    places = np.arange(1, count + 1)
    if order == "mean":
        title = "states, ranked by the mean"
    elif labels.nlevels == 1 and labels.dtype.kind in "iuf":
        states = states[labels[states].argsort()]
        places = labels[states].to_numpy(float)
    else:
        title = "states, in their order"
    drawn = np.unique(np.linspace(0, count - 1, min(count, MOST_DRAWN)).round().astype(int))
    if len(drawn) < count:
        title += f" ({len(drawn)} of {count:,} drawn)"
    return Layout(states[drawn], places[drawn], None, title, order != "mean")


def positions(labels: Any, known: Any, kind: str) -> np.ndarray:
    """Of one label, or of a list of them."""
    single = isinstance(labels, str | tuple) or not np.iterable(labels)
    wanted = as_index([labels] if single else labels)
    if not len(wanted):
        raise InputError(f"`{kind}s` is empty. Name at least one {kind}.")
    return locate(wanted, known, kind, f"`{kind}s`")


def action_position(action: Any, known: Any) -> int:
    return int(locate(as_index([action]), known, "action", "`action`")[0])


def leading_actions(fitted: Fitted, most: int = MOST_ACTIONS) -> np.ndarray:
    """The most chosen actions, in their own order."""
    uses = (fitted.model.counts if fitted.demos is not None else fitted.mle_policy).sum(axis=0)
    offered = np.flatnonzero(fitted.problem.available.any(axis=0))
    return np.sort(offered[np.argsort(-uses[offered], kind="stable")[:most]])


def layouts(
    fitted: Fitted, mean: np.ndarray, drawn: np.ndarray, actions: Any, states: Any, order: str
) -> dict[int, Layout]:
    problem = fitted.problem
    shown = (
        np.arange(problem.n_states)
        if states is None
        else positions(states, problem.states, "state")
    )
    chosen = (
        leading_actions(fitted)
        if actions is None
        else positions(actions, problem.actions, "action")
    )
    found = {
        action: lay_out(problem, offered, mean[:, action], order)
        for action in chosen
        if len(offered := shown[drawn[shown, action]])
    }
    if not found:
        raise InputError("None of these actions is available in these states. Choose others.")
    return found


def draw_reward(
    band: Marginals, floor: np.ndarray, prob: float, action: int, layout: Layout, axes: Axes
) -> None:
    """One action's band, and inside it the part that the sd `floor` (S, A) accounts for."""
    share = np.minimum(floor / (band.sd + 1e-300), 1)[:, action]
    mean, ends = band.mean[:, action], band.quantiles[..., action]
    layout.band(axes, ends, SKY, f"{100 * prob:g}% band")
    if share[layout.states].max() > 0.01:
        layout.band(axes, mean + share * (ends - mean), ORANGE, "floor: no data removes it")
    layout.centre(axes, mean, "black")


def reward_panels(
    fitted: Fitted, prob: float = 0.9, actions: Any = None, states: Any = None, order: str = "auto"
) -> list[Panel]:
    band, floor = fitted.band("reward", prob), fitted.reward_floor(prob)

    def draw(action: int, layout: Layout, axes: Axes) -> None:
        draw_reward(band, floor, prob, action, layout, axes)
        layout.finish(
            axes, "reward", f"Reward of {canvas.action_title(fitted.problem.actions[action])}"
        )

    return [
        partial(draw, *each)
        for each in layouts(
            fitted, band.mean, fitted.problem.available, actions, states, order
        ).items()
    ]


def policy_panels(
    fitted: Fitted,
    band: Marginals,
    prob: float = 0.9,
    actions: Any = None,
    states: Any = None,
    order: str = "auto",
) -> list[Panel]:
    visits, available = fitted.model.visits, fitted.problem.available
    # A forced action has probability 1 and tells nothing, so it is drawn only for want of others.
    telling = available & (available.sum(axis=1, keepdims=True) > 1)
    if states is None:
        available = np.where(telling.any(axis=0), telling, available)
    seen = np.where(visits > 0, 1, np.nan)[:, None]
    shares = seen * fitted.model.counts / np.maximum(visits, 1e-300)[:, None]

    def draw(action: int, layout: Layout, axes: Axes) -> None:
        layout.band(axes, band.quantiles[..., action], SKY, f"{100 * prob:g}% band")
        layout.centre(axes, band.mean[:, action], BLUE)
        if (most := visits[layout.states].max()) > 0:
            largest = 70 if layout.names is not None else 36
            area = largest * (0.1 + 0.9 * visits[layout.states] / most)
            layout.dots(axes, shares[:, action], s=area, label="observed (area: visits)", **RING)
            mle = (seen * fitted.mle_policy)[:, action]
            cross = {"marker": "x", "color": VERMILION, "linewidths": 0.7}
            layout.dots(axes, mle, s=largest / 5, label="MLE policy", **cross)
        layout.finish(
            axes, "probability", f"Choosing {canvas.action_title(fitted.problem.actions[action])}"
        )

    return [
        partial(draw, *each)
        for each in layouts(fitted, band.mean, available, actions, states, order).items()
    ]
