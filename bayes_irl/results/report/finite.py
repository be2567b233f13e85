"""The report on a problem with finitely many states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_irl.problem.continuous import ContinuousMDP
from bayes_irl.problem.demonstrations import Demonstrations
from bayes_irl.problem.display import counted
from bayes_irl.problem.mdp import DecisionProblem
from bayes_irl.results.checks import Checks
from bayes_irl.results.files import checked_path
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.printing import facts
from bayes_irl.results.refits import with_few_draws
from bayes_irl.results.report import estimates, limits
from bayes_irl.results.report.checks import finite_checks
from bayes_irl.results.report.page import Section, settings_section, write_page
from bayes_irl.results.wording import quoted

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
    policy = checks.replicated.policy if large else fitted.band("policy")
    sections = [
        estimates.coefficients(fitted),
        estimates.reward(shown),
        estimates.policy(fitted, policy),
        estimates.residual(shown, checks.features),
        limits.identification(shown),
        limits.more_data(fitted, checks),
        finite_checks(checks, large),
        limits.diagnostics(fitted, trouble),
        *more,
        settings_section(_settings(fitted), notes),
    ]
    present = [section for section in sections if section is not None]
    states = counted(fitted.problem.n_states, "state")
    write_page(path, title, subtitle(fitted.problem, fitted.demos, states), present)


def subtitle(
    problem: DecisionProblem | ContinuousMDP, demos: Demonstrations | None, states: str
) -> str:
    source = "a policy that is known exactly"
    if demos is not None:
        source = counted(demos.n_choices, "logged choice")
        source += f" in {counted(demos.n_episodes, 'episode')}" if demos.n_episodes else ""
    future = f"a discount of {problem.discount:.10g} on" if problem.discount else "no thought for"
    return (
        f"Inferred from {source}, over {states} and "
        f"{counted(problem.n_actions, 'action')}. The decision maker is taken to favour the "
        f"actions that earn more, with {future} the future."
    )


def _settings(fitted: Fitted) -> dict[str, str]:
    lines, prior = facts(fitted), fitted.model.priors.coefficients
    # The printed form gives only the range of widths that differ.
    if " to " in prior.description and len(prior.mean) <= estimates.MOST_ROWS:
        both = fitted.problem.temperature * np.array([prior.mean, 1 / prior.root.diagonal()])
        lines["Coefficient prior"] = "; ".join(
            f"{quoted(name)} Normal({mean:.4g}, {sd:.4g})"
            for name, mean, sd in zip(fitted.feature_names, *both, strict=True)
        )
    return lines
