"""The report's sections on the coefficients, and on the effects of further terms."""

from functools import partial

import numpy as np
import pandas as pd

from bayes_irl.data.wording import joined, number, quoted, span
from bayes_irl.engines.fit import Fit
from bayes_irl.model.terms.random_effects import StepCost
from bayes_irl.results.plots.comparisons import clearest_first, draw_intervals
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.summaries import summarise

MOST_ROWS = 60
MOST_NAMED = 4


def band_columns(table: pd.DataFrame) -> pd.DataFrame:
    """A summary's mean, sd and band as text, each row rounded to suit its own sd."""
    rows = [
        (number(row.mean, row.sd), number(row.sd, row.sd), span(row.lower, row.upper, row.sd))
        for row in table[["mean", "sd", "lower", "upper"]].itertuples()
    ]
    return pd.DataFrame(rows, table.index, ["mean", "sd", "90% band"])


def coefficients(fit: Fit) -> Section | None:
    if not len(fit.feature_names):
        return None
    table, point = summarise(fit, "coefficients"), fit.sound_least_squares()
    by_data, order = fit.set_by_data(), clearest_first(table)
    ranked = table.iloc[order[by_data[order]]]
    findings, noun = [], "coefficient" if fit.population is None else "mean coefficient"
    for rows, verb in (
        (ranked[ranked["lower"] > 0], "positive"),
        (ranked[ranked["upper"] < 0], "negative"),
    ):
        if len(rows):
            named = [
                _with_band(row, first=not place) for place, (_, row) in enumerate(rows.iterrows())
            ]
            subject = f"The {noun} is" if len(rows) == 1 else f"The {noun}s are"
            findings.append(f"{subject} {verb} for {joined(named, MOST_NAMED)}.")
    if len(unsure := ranked[(ranked["lower"] <= 0) & (ranked["upper"] >= 0)]):
        findings.append(
            f"The data leave the {noun}'s sign open for {joined(map(quoted, unsure.index))}: "
            f"{'the 90% band includes' if len(unsure) == 1 else 'the 90% bands include'} 0."
        )
    if not by_data.all():
        names = joined(map(quoted, table.index[~by_data]))
        findings.append(f"The prior, more than the data, sets the band of {names}.")

    shown = band_columns(table)
    caption = "“Set by” tells whether the data or the prior mostly decide the band."
    if point is not None:
        shown["least squares"] = list(map(number, point, table["sd"]))
        caption += " “Least squares” is a noisier estimate, from the choices' frequencies alone."
    shown["set by"] = np.where(by_data, "data", "prior")
    sentence = (
        "A coefficient is the reward for one unit of its feature. Other things being equal, "
        f"{number(fit.space.temperature * np.log(2))} more reward for an {fit.survey.words.action} "
        "doubles its odds of being chosen. A 90% band holds the true value with probability 0.9, "
        "if the model is right."
    )
    if fit.population is not None:
        sentence += " People differ, and these are the means over them."
    # A band that the prior sets would dwarf the others.
    drawn = table[by_data] if by_data.any() else table
    panel = partial(draw_intervals, {"": drawn}, "Coefficients", "reward per unit of the feature")
    left_out = " Those that the prior sets are left out." * (len(drawn) < len(table))
    figure = Figure([panel], f"Posterior means and 90% bands.{left_out}")
    return Section("Coefficients", [sentence], [figure], [_table(shown, order, caption)], findings)


def effects(fit: Fit, name: str) -> Section:
    table = summarise(fit, name)
    sentence = (
        f"The term {quoted(name)} adds each of its columns to the reward, times an effect. The "
        "effects share one scale, so those that the log says little about are drawn towards 0."
    )
    if name == StepCost.name:
        sentence = "The episodes' lengths call for a reward of each step, which no feature gives."
    panel = partial(draw_intervals, {"": table}, "Effects", "reward per unit of the column")
    shown = _table(band_columns(table), clearest_first(table), "The effect of each column.")
    figure = Figure([panel], "Posterior means and 90% bands.")
    return Section(f"The term {quoted(name)}", [sentence], [figure], [shown])


def _table(shown: pd.DataFrame, order: np.ndarray, caption: str) -> Table:
    if len(shown) > MOST_ROWS:
        caption += (
            f" These are the {MOST_ROWS} of {len(shown):,} that lie most clearly away from 0."
        )
    return Table(shown.iloc[np.sort(order[:MOST_ROWS])], caption)


def _with_band(row: pd.Series, first: bool) -> str:
    # Few digits, yet enough that a band which excludes 0 does not seem to end there.
    error = min(3 * row["sd"], 9 * abs(row["lower"]), 9 * abs(row["upper"]))
    band = f"{'90% band ' * first}{span(row['lower'], row['upper'], error)}"
    return f"{quoted(row.name)} ({number(row['mean'], error)}; {band})"
