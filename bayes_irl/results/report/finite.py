"""The report on a problem with finitely many states."""

from collections.abc import Sequence
from typing import Any

from bayes_irl.results.checks import Checks
from bayes_irl.results.files import checked_path
from bayes_irl.results.printing import facts
from bayes_irl.results.refits import with_few_draws
from bayes_irl.results.report import estimates, limits
from bayes_irl.results.report.page import Section, settings_section, write_page
from bayes_irl.results.sensitivity import Sensitivity

# Past this many pairs, the report economises on draws and refits so as not to outlast the fit.
LARGE = 5_000


def write_report(
    path: Any,
    checks: Checks,
    trouble: list[str],
    title: str,
    sensitivity: Sensitivity | None = None,
    more: Sequence[Section] = (),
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
    lines = facts(fitted)
    sections = [
        estimates.coefficients(fitted),
        estimates.reward(shown),
        estimates.policy(fitted, policy),
        estimates.residual(shown, checks.features),
        limits.identification(shown),
        limits.more_data(fitted, checks),
        limits.checks_and_diagnostics(fitted, checks, trouble, large),
        None if sensitivity is None else limits.sensitivity(sensitivity),
        *more,
        settings_section(lines, notes),
    ]
    subtitle = f"Inferred from {lines['Data']}. The problem has {lines['Problem']}."
    write_page(path, title, subtitle, [section for section in sections if section is not None])
