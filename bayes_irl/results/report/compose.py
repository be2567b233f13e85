"""Which sections a report has, and in what order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_irl.data.argument_types import FilePath
from bayes_irl.data.wording import quoted
from bayes_irl.engines.fit import Fit
from bayes_irl.results import pools
from bayes_irl.results.checks import Checks
from bayes_irl.results.files import checked_path
from bayes_irl.results.printing import facts
from bayes_irl.results.report import alternatives, coefficients, estimates, limits, people, routes
from bayes_irl.results.report.chances import chances
from bayes_irl.results.report.checks import checks_section
from bayes_irl.results.report.page import Section, settings_section, write_page
from bayes_irl.results.report.tasks import comparisons, tasks

# Past this many pairs, the report economises on draws and refits so as not to outlast the fit.
LARGE = 5_000
MOST_TASKS = 4


def write_report(
    path: FilePath, checks: Checks, trouble: list[str], title: str, more: Sequence[Section]
) -> None:
    """`more` sections go before the settings."""
    checked_path(path)
    fit, notes = checks.fit, []
    large = fit.survey.at().available.size > LARGE
    shown = fit.thinned() if large else fit
    if shown is not fit:
        notes.append(
            f"To save time, the bands over states use {shown.settings.n_draws} draws, so their "
            "ends may differ a little from those of the posterior's own summaries."
        )
    one_shot = fit.face is fit and fit.demos is not None and not fit.space.discount
    one_shot = one_shot and (bool(fit.model.form) or checks.can_pool)
    # A log with no future may be such a table in all but name.
    is_table = one_shot and (
        bool(fit.model.form) or pools.compares_items(fit.survey) or not checks.states_recur
    )
    # The checks go first, since their pass over the draws also finds the policy's band.
    checked = checks_section(checks, large)
    # Rewards compare only within an occasion, and one choice there is no frequency.
    if fit.space.network is not None:
        learnt = [routes.logged_flows(fit)]
    else:
        learnt = [alternatives.shares(checks)] if is_table else _in_each_view(shown)
    has_states = fit.face is fit and (not is_table or checks.states_recur)
    sections = [
        coefficients.coefficients(fit),
        people.people(fit),
        chances(fit),
        *learnt,
        estimates.residual(shown.face, checks),
        *(coefficients.effects(fit, name) for name in fit.effects),
        limits.identification(shown.face),
        tasks(fit),
        comparisons(fit),
        limits.more_data(checks) if has_states else None,
        checked,
        limits.diagnostics(fit, trouble),
        *more,
        settings_section(_settings(fit), notes),
    ]
    write_page(path, title, _subtitle(fit), [each for each in sections if each])


def _in_each_view(fit: Fit) -> list[Section]:
    """The reward and the policy, in each of the first few tasks."""
    sections = []
    for number, view in enumerate(fit.views[:MOST_TASKS]):
        where = f" in {quoted(fit.task_names[number])}" if len(fit.task_names) else ""
        both = estimates.reward(view), estimates.policy(view)
        sections += [replace(each, title=each.title + where) for each in both]
    return sections


def _subtitle(fit: Fit) -> str:
    demos, space, survey = fit.demos, fit.face.space, fit.survey
    if space.network is not None:
        return routes.subtitle(fit)
    source = "a policy that is known exactly"
    if demos is not None:
        source = demos.describe().replace("choice", "logged choice", 1)
    if "sharpness" in fit.rows:
        source = survey.facts()["Data"]
    if fit.model.form is not None:
        who = "Each person" if fit.population else "Whoever chose"
        return (
            f"Inferred from {source}, over {survey.scope()}. {who} is taken to favour the "
            f"{survey.words.action}s with the higher reward, or utility."
        )
    future = f"a discount of {space.discount_in_words} on" if space.discount else "no thought for"
    if fit.model.discount is not None:
        future = "a learnt discount on"
    who = "The decision maker" if fit.population is None else "Each person"
    return (
        f"Inferred from {source}, over {survey.scope()}. {who} is taken to favour the "
        f"actions that earn more, with {future} the future."
    )


def _settings(fit: Fit) -> dict[str, str]:
    lines, term = facts(fit), fit.model.coefficients
    # The printed form gives only the range of widths that differ.
    is_own = term.is_gaussian and not (term.scales or fit.why_no_refit)
    if is_own and " to " in term.prior.description and len(term) <= coefficients.MOST_ROWS:
        both = fit.space.temperature * np.array([term.prior.mean, 1 / term.prior.root.diagonal()])
        lines["Coefficient prior"] = "; ".join(
            f"{quoted(name)} Normal({mean:.4g}, {sd:.4g})"
            for name, mean, sd in zip(fit.feature_names, *both, strict=True)
        )
    return lines
