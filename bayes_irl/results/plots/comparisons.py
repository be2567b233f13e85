"""One estimate against another, and predictions against what happened."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.results.plots import canvas
from bayes_irl.results.plots.canvas import BLUE, GREY, VERMILION, Panel
from bayes_irl.results.scores import HeldOut
from bayes_irl.results.summaries import summarise
from bayes_irl.spaces.survey import MOST_NAMED

CALIBRATION_BINS = 12


def clearest_first(table: pd.DataFrame) -> np.ndarray:
    """A summary's rows, by how many of their sds they lie from 0."""
    return np.argsort(-(table["mean"].abs() / table["sd"]).to_numpy(), kind="stable")


def draw_intervals(tables: dict[str, pd.DataFrame], title: str, unit: str, axes: Axes) -> None:
    """The bands of one or two summaries with the same rows, the clearest of them if many."""
    first = next(iter(tables.values()))
    rows = np.sort(clearest_first(first)[:MOST_NAMED])
    for index, (name, table) in enumerate(tables.items()):
        places = np.arange(len(rows)) + 0.3 * (index - (len(tables) - 1) / 2)
        colour, marker = [(BLUE, "o"), (VERMILION, "s")][index]
        axes.hlines(places, table["lower"].iloc[rows], table["upper"].iloc[rows], colour, lw=2)
        axes.plot(table["mean"].iloc[rows], places, marker, color=colour, ms=4.5, label=name)
    axes.axvline(0, color=GREY, linewidth=0.7, linestyle=":")
    canvas.name_rows(axes, list(first.index[rows]), str(first.index.name))
    axes.set(xlabel=unit, title=title if len(rows) == len(first) else f"The {len(rows)} clearest")
    if len(tables) > 1:
        canvas.legend(axes)


def engine_panels(one: Fit, other: Fit, prob: float = 0.9) -> list[Panel]:
    """Two fits of the same model, one by each engine."""
    if not _are_alike(one, other):
        raise InputError("`other` must be a fit with the same states, actions and features.")
    if one.settings.method == other.settings.method:
        raise InputError('This needs one fit by each engine: fit with `method="nuts"` too.')
    fits = (
        {"closed form": other, "NUTS": one}
        if one.statistics
        else {"closed form": one, "NUTS": other}
    )
    available = one.survey.at().available
    rewards = [each.band("reward", prob) for each in fits.values()]

    def scatter(moment: str, axes: Axes) -> None:
        x, y = (getattr(each, moment)[available] for each in rewards)
        axes.plot(y, x, ".", color=BLUE, ms=5 if len(x) < 500 else 2, alpha=0.6, rasterized=True)
        axes.axline((x.mean(), x.mean()), slope=1, color=GREY, linewidth=0.8)
        axes.set(xlabel="NUTS", ylabel="closed form", title=f"The reward's {moment}, pair by pair")
        axes.locator_params(nbins=5)
        if moment == "sd":
            axes.set(xlim=(0, 1.1 * y.max()), ylim=(0, 1.1 * x.max()))

    titles = {"coefficients": "Coefficients"} if len(one.feature_names) else {}
    is_learnt = all(any(scale.is_learnt for scale in fit.model.scales) for fit in fits.values())
    if is_learnt and one.rows["residual_scale"].equals(other.rows["residual_scale"]):
        titles["residual_scale"] = "Residual scales"
    panels: list[Panel] = []
    for name, title in titles.items():
        tables = {engine: summarise(fit, name, prob) for engine, fit in fits.items()}
        panels.append(partial(draw_intervals, tables, title, f"mean and {100 * prob:g}% band"))
    return [*panels, partial(scatter, "mean"), partial(scatter, "sd")]


def _are_alike(one: Fit, other: Fit) -> bool:
    def parts(fit: Fit) -> list[np.ndarray]:
        states = fit.survey.at()
        return [states.keys, fit.survey.columns(fit.model.coefficients.features, states)]

    return all(map(np.array_equal, parts(one), parts(other)))


def draw_calibration(held_out: HeldOut, axes: Axes, title: str = "Held-out choices") -> None:
    """Pairs are pooled by predicted probability, so that each pool expects as many choices."""
    predicted, offered, chosen = held_out.forecasts[:, np.argsort(held_out.forecasts[0])]
    # An action that is nearly certain says no more than its rare alternatives do.
    spread = offered * predicted * (1 - predicted) + 1e-12
    pools = (CALIBRATION_BINS * (np.cumsum(spread) - spread / 2) / spread.sum()).astype(int)
    pools = np.unique(pools, return_inverse=True)[1]
    times = np.bincount(pools, offered)
    x, y = np.bincount(pools, offered * predicted) / times, np.bincount(pools, chosen) / times
    errors = 1.645 * np.sqrt(np.bincount(pools, spread)) / times
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8, label="perfect calibration")
    errors = np.minimum(errors, np.abs([y, 1 - y]))
    axes.errorbar(x, y, errors, fmt="o", color=BLUE, ms=4, lw=1, label="pooled, 90% band")
    axes.set(xlabel="predicted probability", ylabel="observed frequency", title=title)
    canvas.legend(axes)
