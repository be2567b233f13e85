"""The report on a problem with finitely many states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.display import counted
from bayes_irl.results import pools
from bayes_irl.results.checks import Checks
from bayes_irl.results.files import checked_path
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.printing import facts
from bayes_irl.results.refits import with_few_draws
from bayes_irl.results.report import alternatives, estimates, limits
from bayes_irl.results.report.checks import finite_checks
from bayes_irl.results.report.page import Section, settings_section, write_page
from bayes_irl.results.wording import quoted
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.tabular.space import TabularSpace

# Past this many pairs, the report economises on draws and refits so as not to outlast the fit.
LARGE = 5_000


def write_report(
    path: Any,
    checks: Checks,
    trouble: list[str],
    title: str,
    more: Sequence[Section],
) -> None:
    """`more` sections go before the settings."""
    checked_path(path)
    fitted = checks.fitted
    large = fitted.model.counts.size > LARGE
    shown = with_few_draws(fitted) if large else fitted
    notes = []
    if shown is not fitted:
        notes.append(
            f"To save time, the bands over states use {shown.result.n_draws} draws, so their ends "
            "may differ a little from those of the posterior's own summaries."
        )
    one_shot = fitted.demos is not None and not fitted.problem.discount
    is_table = one_shot and (pools.compares_items(fitted.problem) or not checks.states_recur)
    if is_table:
        # Rewards compare only within an occasion, and one choice there is no frequency.
        learnt = [alternatives.shares(checks)]
    else:
        policy = checks.replicated.policy if large else fitted.band("policy")
        learnt = [estimates.reward(shown), estimates.policy(fitted, policy)]
    sections = [
        estimates.coefficients(fitted),
        *learnt,
        estimates.residual(shown, checks),
        limits.identification(shown),
        None if is_table and not checks.states_recur else limits.more_data(fitted, checks),
        finite_checks(checks, large),
        limits.diagnostics(fitted, trouble),
        *more,
        settings_section(_settings(fitted), notes),
    ]
    present = [section for section in sections if section is not None]
    size = _size(fitted.problem, is_table)
    write_page(path, title, subtitle(fitted.problem, fitted.demos, size), present)


def _size(problem: TabularSpace, is_table: bool) -> str:
    if pools.compares_items(problem):
        items = counted(len(pools.alternatives(problem)[1]), "item")
        return f"{counted(problem.n_states, 'pairing')} of {items}"
    state, action = ("occasion", "alternative") if is_table else ("state", "action")
    return f"{counted(problem.n_states, state)} and {counted(problem.n_actions, action)}"


def subtitle(problem: TabularSpace | ContinuousMDP, demos: Demonstrations | None, size: str) -> str:
    source = "a policy that is known exactly"
    if demos is not None:
        source = counted(demos.n_choices, "logged choice")
        source += f" in {counted(demos.n_episodes, 'episode')}" if demos.n_episodes else ""
    future = f"a discount of {problem.discount:.10g} on" if problem.discount else "no thought for"
    return (
        f"Inferred from {source}, over {size}. The decision maker is taken to favour the "
        f"actions that earn more, with {future} the future."
    )


def _settings(fitted: Fitted) -> dict[str, str]:
    lines, prior = facts(fitted), fitted.model.priors.coefficients
    # The printed form gives only the range of widths that differ.
    if (
        " to " in prior.description
        and fitted.model.priors.categories is None
        and len(prior.mean) <= estimates.MOST_ROWS
    ):
        both = fitted.problem.temperature * np.array([prior.mean, 1 / prior.root.diagonal()])
        lines["Coefficient prior"] = "; ".join(
            f"{quoted(name)} Normal({mean:.4g}, {sd:.4g})"
            for name, mean, sd in zip(fitted.feature_names, *both, strict=True)
        )
    return lines
