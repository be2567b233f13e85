"""The report on a problem with continuous states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.data.display import counted
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.continuous_checks import ContinuousChecks
from bayes_irl.results.continuous_refits import Refits
from bayes_irl.results.plots import comparisons, slices
from bayes_irl.results.report import estimates, limits
from bayes_irl.results.report.checks import continuous_checks
from bayes_irl.results.report.finite import subtitle
from bayes_irl.results.report.page import Figure, Section, Table, settings_section, write_page
from bayes_irl.results.slices import Slicer
from bayes_irl.results.wording import joined, quoted, span

MOST_SLICES = 4
SHADED = " Shading marks states outside the logged region, where a band is only a guess."


def write_report(
    path: Any,
    checks: ContinuousChecks,
    by_data: np.ndarray,
    facts: dict[str, str],
    trouble: list[str],
    title: str,
    more: Sequence[Section],
) -> None:
    """`by_data` marks the coefficients that the data set."""
    fit, slicer, sections = checks.fit, checks.slicer, []
    if len(fit.feature_names):
        table = fit.summary("coefficients", 0.9, None)
        sections.append(estimates.coefficient_section(table, by_data, fit.mdp.temperature))
    sections += [
        _reward(slicer),
        _policy(slicer),
        _residual(fit),
        _identification(fit),
        _coverage(slicer),
        continuous_checks(checks),
        _diagnostics(fit, checks.refits, trouble),
        *more,
        settings_section(facts),
    ]
    actions = counted(fit.mdp.n_actions, "action")
    size = f"a continuous state ({joined(map(quoted, fit.columns))}) and {actions}"
    write_page(path, title, subtitle(fit.mdp, slicer.demos, size), sections)


def _reward(slicer: Slicer) -> Section:
    fit = slicer.fit
    band, states = fit.band("reward", 0.9, fit.shown), slicer.names(fit.shown)
    extremes = estimates.reward_extremes(band, band.sd >= 0, states, fit.mdp.actions)
    sentence = f"These figures are taken over {counted(len(states), 'logged state')}. {extremes}"
    return Section("Reward", [sentence], _figures(slicer, "reward", estimates.REWARD_CAPTION))


def _policy(slicer: Slicer) -> Section:
    fit = slicer.fit
    band, choosing = fit.band("policy", 0.9, fit.shown), np.ones(len(fit.shown), bool)
    sentence = estimates.clear_choices(
        band, choosing, fit.action_counts, fit.mdp.actions, "sampled state"
    )
    sentence += (
        " The fit is smooth. The bands allow for detail that it rounds off, but can be too narrow "
        "right where the true policy changes abruptly."
    )
    caption = (
        "The probability of choosing an action. The MLE policy is a smooth fit to the choices, "
        "which uses neither the features nor the dynamics."
    )
    return Section("Policy", [sentence], _figures(slicer, "policy", caption))


def _figures(slicer: Slicer, name: str, caption: str) -> list[Figure]:
    """A map of the leading columns, and a slice along each of the first few."""
    fit, columns, figures = slicer.fit, slicer.varying[:MOST_SLICES], []
    actions = slices.chosen_actions(slicer, None, 2 if len(columns) > 1 else 4)
    if any(slicer.is_outside(slicer.states([column])).any() for column in columns):
        caption += SHADED
    caption += estimates.which_actions(len(actions), fit.mdp.n_actions)
    if len(columns) > 1:
        what = "reward" if name == "reward" else "probability"
        figures.append(
            Figure(
                slices.plane_panels(slicer, name),
                f"The {what} of the most chosen action, and its uncertainty. Grey states are "
                "terminal, or outside the logged region.",
            )
        )
        caption += " Each panel varies one column, and holds the rest at a central logged state."
    if len(columns) < len(slicer.varying):
        caption += f" Only {len(columns)} of the {len(slicer.varying)} columns are drawn."
    panels = [
        panel
        for column in columns
        for panel in slices.line_panels(
            slicer, name, fit.mdp.actions[actions], [fit.columns[column]]
        )
    ]
    return [*figures, Figure(panels, caption)]


def _residual(fit: ContinuousFit) -> Section:
    if not fit.has_residual:
        return Section(estimates.RESIDUAL_TITLE, [estimates.NO_RESIDUAL])
    scales, spread = fit.summary("residual_scale", 0.9, None), None
    if len(fit.feature_names):
        spread = np.std(fit.features(fit.shown) @ fit.band("coefficients", 0.9, fit.shown).mean)
    size = np.linalg.norm(scales[["mean", "sd"]])
    sentence = f"{estimates.residual_size(float(size), spread)} Both terms are smooth in the state."
    return Section(estimates.RESIDUAL_TITLE, [sentence], tables=[estimates.scale_table(scales)])


def _identification(fit: ContinuousFit) -> Section:
    share, names = None, fit.feature_names
    if fit.has_residual:
        table = fit.summary("reward", 0.9, None)
        share = float((table["sd_floor"] / table["sd"]).median())
    free = names[fit.result.unidentified] if len(names) else None
    return limits.identification_section(fit.mdp, share, free)


def _coverage(slicer: Slicer) -> Section:
    fit, states = slicer.fit, slicer.choices.states
    ends = np.quantile(states, [0, 0.05, 0.95, 1], axis=0).T
    rows = [
        (span(low, high, sd / 3), span(least, most, sd / 3))
        for (least, low, high, most), sd in zip(ends, states.std(axis=0), strict=True)
    ]
    ranges = pd.DataFrame(rows, fit.columns.rename("column"), ["middle 90%", "all"])
    lower, upper = fit.band("policy", 0.9, fit.shown).quantiles
    row, action = np.unravel_index(np.argmax(upper - lower), upper.shape)
    sentence = (
        "Beyond the states that the log visits, the bands widen but are only a guess. "
        f"Of {counted(len(fit.shown), 'logged state')}, the policy is least certain in "
        f"{quoted(slicer.names(fit.shown)[row])}, where {quoted(fit.mdp.actions[action])} has a "
        f"probability of {lower[row, action]:.1%} to {upper[row, action]:.1%}."
    )
    figure = Figure(
        slices.coverage_panels(slicer), "How the logged choices spread over the states."
    )
    table = Table(ranges, "The logged values of each state column.")
    return Section("What the log covers", [sentence], [figure], [table])


def _diagnostics(fit: ContinuousFit, refits: Refits | None, trouble: list[str]) -> Section:
    if fit.method != "nuts":
        return limits.closed_form_diagnostics(fit.result.converged, trouble)
    table = pd.concat(fit.summary(name, 0.9, None) for name in ("coefficients", "residual_scale"))
    panels = [] if refits is None else comparisons.engine_panels(refits.run(), fit)
    return limits.nuts_diagnostics(table, fit.result.statistics["diverging"], trouble, panels)
