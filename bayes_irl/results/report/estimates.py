"""The report's sections on what was learnt: coefficients, reward, policy and residual."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.results.checks import Checks
from bayes_irl.results.finite_contrasts import FiniteContrasts
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.plots import bands, maps
from bayes_irl.results.plots.comparisons import draw_intervals
from bayes_irl.results.printing import sound_least_squares
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.summaries import summarise
from bayes_irl.results.wording import (
    action_name,
    joined,
    label,
    number,
    percent,
    quoted,
    share_of,
    span,
)

MOST_ROWS = 60
MOST_NAMED = 4
FEW_ROWS = 5
REWARD_CAPTION = (
    "The reward with its 90% band. Any orange part is the floor, which would remain with "
    "unlimited data; the blue part is what more data can remove."
)
RESIDUAL_TITLE = "What the features leave unexplained"
NO_RESIDUAL = "This fit assumes that the features explain the whole reward."


def band_columns(table: pd.DataFrame) -> pd.DataFrame:
    """A summary's mean, sd and band as text, each row rounded to suit its own sd."""
    rows = [
        (number(row.mean, row.sd), number(row.sd, row.sd), span(row.lower, row.upper, row.sd))
        for row in table[["mean", "sd", "lower", "upper"]].itertuples()
    ]
    return pd.DataFrame(rows, table.index, ["mean", "sd", "90% band"])


def coefficients(fitted: Fitted) -> Section | None:
    if not fitted.model.n_features:
        return None
    table, by_data = summarise(fitted, "coefficients", 0.9), FiniteContrasts(fitted).set_by_data()
    temperature = fitted.problem.temperature
    return coefficient_section(table, by_data, temperature, sound_least_squares(fitted))


def coefficient_section(
    table: pd.DataFrame, by_data: np.ndarray, temperature: float, point: np.ndarray | None = None
) -> Section:
    """`by_data` marks the rows that the data set. `point` is a least-squares estimate to show."""
    order = np.argsort(-(table["mean"].abs() / table["sd"]).to_numpy(), kind="stable")
    ranked = table.iloc[order[by_data[order]]]
    findings = []
    for rows, verb in (
        (ranked[ranked["lower"] > 0], "positive"),
        (ranked[ranked["upper"] < 0], "negative"),
    ):
        if len(rows):
            named = [
                _with_band(row, first=not place) for place, row in enumerate(rows.itertuples())
            ]
            subject = "The coefficient is" if len(rows) == 1 else "The coefficients are"
            findings.append(f"{subject} {verb} for {joined(named, MOST_NAMED)}.")
    if len(unsure := ranked[(ranked["lower"] <= 0) & (ranked["upper"] >= 0)]):
        findings.append(
            f"The data leave the coefficient's sign open for {joined(map(quoted, unsure.index))}: "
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
    if len(table) > MOST_ROWS:
        shown = shown.iloc[np.sort(order[:MOST_ROWS])]
        caption += (
            f" These are the {MOST_ROWS} of {len(table):,} that lie most clearly away from 0."
        )
    sentence = (
        "A coefficient is the reward for one unit of its feature. Other things being equal, "
        f"{number(temperature * np.log(2))} more reward for an action doubles its "
        "odds of being chosen. A 90% band holds the true value with probability 0.9, if the model "
        "is right."
    )
    # A band that the prior sets would dwarf the others.
    drawn = table[by_data] if by_data.any() else table
    panel = partial(draw_intervals, {"": drawn}, "Coefficients", "reward per unit of the feature")
    left_out = " Those that the prior sets are left out." * (len(drawn) < len(table))
    figure = Figure([panel], f"Posterior means and 90% bands.{left_out}")
    return Section("Coefficients", [sentence], [figure], [Table(shown, caption)], findings)


def reward_extremes(
    band: Marginals, available: np.ndarray, states: pd.Index, actions: pd.Index
) -> str:
    mean = np.where(available, band.mean, np.nan)
    ends = []
    for pair in (np.nanargmax(mean), np.nanargmin(mean)):
        state, action = divmod(int(pair), len(actions))
        sd, (lower, upper) = band.sd[state, action], band.quantiles[:, state, action]
        ends.append(
            f"{action_name(actions[action])} in state {quoted(states[state])}, at "
            f"{number(mean[state, action], sd)} ({span(lower, upper, sd)})"
        )
    width = np.median(np.diff(band.quantiles, axis=0)[0][available])
    return (
        f"The estimated reward is highest for {ends[0]}, and lowest for {ends[1]}. The median 90% "
        f"band is {number(width, width)} wide. Bands hold for one state and action at a time, so "
        "pairs near an extreme may well rank differently."
    )


def reward(fitted: Fitted) -> Section:
    problem, band = fitted.problem, fitted.band("reward")
    sentence = reward_extremes(band, problem.available, problem.states, problem.actions)
    panels = bands.reward_panels(fitted, actions=_actions(fitted))
    figures = [Figure(panels, REWARD_CAPTION + _which_actions(fitted))]
    if problem.coordinates is not None:
        caption = "The reward of the most chosen action, and its uncertainty, state by state."
        figures.insert(0, Figure(maps.map_panels(fitted), caption))
    return Section("Reward", [sentence], figures)


def clear_choices(
    band: Marginals, choosing: np.ndarray, uses: np.ndarray, actions: pd.Index, noun: str = "state"
) -> str:
    """`choosing` (S,) marks the states with a choice to make, and `uses` (A,) counts the log's."""
    states, best = np.arange(len(choosing)), band.mean.argmax(axis=1)
    rivals = band.quantiles[1].copy()
    rivals[states, best] = 0
    clear = (band.quantiles[0][states, best] > rivals.max(axis=1)) & choosing
    return (
        f"The most common choice is {action_name(actions[uses.argmax()])}, at "
        f"{percent(uses.max() / uses.sum())} of the log. In "
        f"{share_of(clear.sum(), choosing.sum(), noun)} with a choice to make, one action is "
        "clearly the most likely: its band lies above those of the others."
    )


def policy(fitted: Fitted, band: Marginals) -> Section:
    problem = fitted.problem
    panels = bands.policy_panels(fitted, band, actions=_actions(fitted))
    if fitted.demos is None:
        sentence = "The policy was given, and is taken as exact."
        return Section(
            "Policy", [sentence], [Figure(panels, f"The policy.{_which_actions(fitted)}")]
        )
    choosing, uses = problem.available.sum(axis=1) > 1, fitted.model.counts.sum(axis=0)
    sentence = (
        f"{clear_choices(band, choosing, uses, problem.actions)} Where a state has few choices, "
        "its estimate leans on the features and on other states, so it need not follow the "
        "observed frequency."
    )
    caption = (
        "The probability of choosing an action. The MLE policy is each state's own frequency, "
        f"slightly smoothed.{_which_actions(fitted)}"
    )
    return Section("Policy", [sentence], [Figure(panels, caption)])


def residual(fitted: Fitted, checks: Checks) -> Section:
    problem, model, check = fitted.problem, fitted.model, checks.features
    verdict, findings = [] if check is None else [check.finding], []
    if check is not None and not check.testable:
        findings = verdict
    elif check is not None and all(each.passed for each in checks.all):
        findings = ["No feature seems to be missing, though a weak one could go unnoticed."]
    if not model.priors.has_residual:
        return Section(RESIDUAL_TITLE, [NO_RESIDUAL, *verdict], findings=findings)
    scales, band = summarise(fitted, "residual_scale", 0.9), fitted.band("reward")
    explained = model.features @ fitted.band("coefficients").mean
    variance = (scales["mean"] ** 2 + scales["sd"] ** 2).to_numpy()
    size = np.sqrt(variance[0] + variance[1] * np.mean(1 / model.priors.weights[problem.available]))
    spread = explained[problem.available].std() if model.n_features else None
    sentence, shown = residual_size(size, spread), scale_table(scales)
    shown.frame["scale is"] = np.where(model.priors.learnt, "learnt", "fixed")
    tables, figures = [shown], []
    if check is not None and not check.passed:
        left = (band.mean - explained) * problem.available
        tables.append(_largest(fitted, left))
        if problem.coordinates is not None:
            offered = np.where(problem.is_terminal, np.nan, problem.available.sum(axis=1))
            values = left.sum(axis=1) / offered
            panel = partial(
                maps.draw_map, problem, values, "Unexplained reward", "reward", "signed"
            )
            caption = "The mean residual of each state. A pattern here suggests a missing feature."
            figures.append(Figure([panel], caption))
    return Section(RESIDUAL_TITLE, [sentence, *verdict], figures, tables, findings)


def residual_size(size: float, spread: float | None) -> str:
    """`spread` is the sd of the features' part, or None without features."""
    return (
        "The residual is the part of the reward that no feature accounts for. It has a term that "
        "a state's actions share and a term for each action, and its typical size is "
        f"{number(size, size)}. "
    ) + (
        "This fit has no features, so the residual is the whole reward."
        if spread is None
        else f"The features' part varies with a standard deviation of {number(spread, spread)}."
    )


def scale_table(scales: pd.DataFrame) -> Table:
    shown = band_columns(scales).set_axis(pd.Index(["by state", "by action"], name="term"))
    return Table(shown, "The standard deviation of each term of the residual.")


def _with_band(row: Any, first: bool) -> str:
    # Few digits, yet enough that a band which excludes 0 does not seem to end there.
    error = min(3 * row.sd, 9 * abs(row.lower), 9 * abs(row.upper))
    band = f"{'90% band ' * first}{span(row.lower, row.upper, error)}"
    return f"{quoted(row.Index)} ({number(row.mean, error)}; {band})"


def _largest(fitted: Fitted, left: np.ndarray) -> Table:
    problem = fitted.problem
    actions = np.abs(left).argmax(axis=1)
    states = np.argsort(-np.abs(left).max(axis=1), kind="stable")
    states = states[~problem.is_terminal[states]][:FEW_ROWS]
    columns = {
        "action": [label(problem.actions[action]) for action in actions[states]],
        "mean residual": left[states, actions[states]],
        "choices in the state": [f"{count:,.0f}" for count in fitted.model.visits[states]],
    }
    frame = pd.DataFrame(columns, problem.states.to_flat_index()[states].rename("state"))
    return Table(frame, "The states that the features miss most. What they share may be a feature.")


def _actions(fitted: Fitted) -> pd.Index:
    """Where there are maps too, two actions are enough to show what the bands are like."""
    most = bands.MOST_ACTIONS if fitted.problem.coordinates is None else 2
    return fitted.problem.actions[bands.leading_actions(fitted, most)]


def _which_actions(fitted: Fitted) -> str:
    return which_actions(len(_actions(fitted)), fitted.problem.n_actions)


def which_actions(shown: int, count: int) -> str:
    return f" These are the {shown} most chosen of the {count:,} actions." * (shown < count)
