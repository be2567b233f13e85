"""One estimate against another, and predictions against what happened."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_irl.results.fitted import Fitted
from bayes_irl.results.plots import canvas
from bayes_irl.results.plots.bands import MOST_NAMED
from bayes_irl.results.plots.canvas import BLUE, GREY, VERMILION, Panel
from bayes_irl.results.scores import HeldOut
from bayes_irl.results.summaries import summarise

CALIBRATION_BINS = 12


def draw_intervals(tables: dict[str, pd.DataFrame], title: str, unit: str, axes: Axes) -> None:
    """The bands of one or two summaries with the same rows, the clearest of them if many."""
    first = next(iter(tables.values()))
    clarity = (first["mean"].abs() / first["sd"]).to_numpy()
    rows = np.sort(np.argsort(-clarity, kind="stable")[:MOST_NAMED])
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


def engine_panels(closed_form: Fitted, nuts: Fitted, prob: float = 0.9) -> list[Panel]:
    engines = {"closed form": closed_form, "NUTS": nuts}
    available = nuts.problem.available

    def scatter(moment: str, axes: Axes) -> None:
        x, y = (getattr(each.band("reward", prob), moment)[available] for each in engines.values())
        axes.plot(y, x, ".", color=BLUE, ms=5 if len(x) < 500 else 2, alpha=0.6, rasterized=True)
        axes.axline((x.mean(), x.mean()), slope=1, color=GREY, linewidth=0.8)
        axes.set(xlabel="NUTS", ylabel="closed form", title=f"The reward's {moment}, pair by pair")
        axes.locator_params(nbins=5)
        if moment == "sd":
            axes.set(xlim=(0, 1.1 * y.max()), ylim=(0, 1.1 * x.max()))

    panels: list[Panel] = []
    for name, title, present in (
        ("coefficients", "Coefficients", nuts.model.n_features > 0),
        ("residual_scale", "Residual scales", nuts.model.priors.learnt.any()),
    ):
        if present:
            tables = {engine: summarise(each, name, prob) for engine, each in engines.items()}
            panels.append(partial(draw_intervals, tables, title, f"mean and {100 * prob:g}% band"))
    return [*panels, partial(scatter, "mean"), partial(scatter, "sd")]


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
