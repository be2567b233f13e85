"""How a fit moves when the discount or a prior is changed."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.errors import InputError
from bayes_irl.inference.evidence import has_default_potential, log_evidence, why_no_evidence
from bayes_irl.inference.model import Model
from bayes_irl.numerics.progress import progress_bar
from bayes_irl.results import refits
from bayes_irl.results.checks import STRONG_EVIDENCE
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.scores import cross_validate, usable_folds
from bayes_irl.results.summaries import check_request, summarise
from bayes_irl.results.wording import joined, number

DISCOUNTS = (0.5, 0.9, 0.99)
AS_FITTED = "as fitted"


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """`settings` has a row for each refit, and `coefficients` one for each refit and feature.

    A shift is a change of the mean, in standard deviations of the original fit: the largest among
    the coefficients, and the root mean square over the reward. `findings` are sentences.
    """

    settings: pd.DataFrame
    coefficients: pd.DataFrame
    findings: list[str]

    def __repr__(self) -> str:
        return "\n".join([self.settings.to_string(float_format="{:.6g}".format), *self.findings])


def find_sensitivity(fitted: Fitted, discounts: Any, widths: Any, prob: float) -> Sensitivity:
    check_request("coefficients", prob)
    base = refits.closed_form_of(fitted)
    models = _variants(base, discounts, widths)
    reason = next(filter(None, map(why_no_evidence, models.values())), None)
    folds = 0 if fitted.demos is None else usable_folds(fitted.demos, fitted.problem, 3)
    rows, tables = {}, {}
    with progress_bar("Refitting", len(models), "fits", fitted.progress) as bar:
        for name, model in models.items():
            other = base if name == AS_FITTED else refits.refit(base, model)
            row: dict[str, Any] = {"discount": model.process.discount}
            if reason is None:
                row["log_evidence"] = log_evidence(other.result.approximation)
            elif folds > 1:
                row["held_out_score"] = cross_validate(other, folds, 0).table()["score"].iloc[0]
            if model.n_features:
                row["coefficient_shift"] = _shifts(base, other, "coefficients").max()
            row["reward_shift"] = np.sqrt(np.mean(_shifts(base, other, "reward") ** 2))
            rows[name] = row | {"converged": other.result.approximation.converged}
            tables[name] = summarise(other, "coefficients", prob).drop(columns="mode")
            bar.update()
    settings = pd.DataFrame.from_dict(rows, orient="index").rename_axis("setting")
    findings = _findings(settings)
    if "held_out_score" in settings:
        findings.append(f"Held-out scores stand in for the evidence, because {reason}.")
    if fitted.method == "nuts":
        findings.append("Every row, the first included, is from the closed form.")
    return Sensitivity(settings, pd.concat(tables, names=["setting"]), findings)


def _variants(base: Fitted, discounts: Any, widths: Any) -> dict[str, Model]:
    model, own = base.model, base.problem.discount
    if discounts is None:
        discounts = DISCOUNTS if own > 0 else ()
    models = {AS_FITTED: model}
    for discount in _numbers(discounts, "discounts"):
        if discount != own:
            models[f"discount {discount:.10g}"] = refits.with_discount(base, discount)
    priors = {
        "coefficient": ("coefficients", model.n_features > 0),
        "residual": ("scales", model.priors.has_residual),
        "potential": ("potential", not has_default_potential(model)),
    }
    factors = _numbers(widths, "prior_widths")
    if not all(0 < factor < np.inf for factor in factors):
        raise InputError(f"`prior_widths` must be positive factors, such as 0.5 and 2: {widths!r}.")
    for name, (which, matters) in priors.items():
        for factor in factors if matters else ():
            models[f"{name} prior × {factor:g}"] = refits.with_wider_prior(model, which, factor)
    return models


def _numbers(given: Any, name: str) -> list[float]:
    values = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(value, Real) for value in values):
        raise InputError(f"`{name}` must be a list of numbers, but it is {given!r}.")
    return [float(value) for value in values]


def _shifts(base: Fitted, other: Fitted, name: str) -> np.ndarray:
    before, after = base.band(name), other.band(name)
    varies = before.sd > 0
    return (
        np.abs(after.mean - before.mean)[varies] / before.sd[varies]
        if varies.any()
        else np.zeros(1)
    )


def _findings(settings: pd.DataFrame) -> list[str]:
    of_discount = settings.index.str.startswith("discount")
    of_prior = ~of_discount & (settings.index != AS_FITTED)
    what, column = "a coefficient", "coefficient_shift"
    if column not in settings:
        what, column = "the reward", "reward_shift"
    findings = []
    for rows, changed in ((of_prior, "the priors"), (of_discount, "the discount")):
        if rows.any():
            shifts = settings[column][rows]
            verdict = "depends on" if shifts.max() > 0.5 else "hardly depends on"
            findings.append(
                f"The result {verdict} {changed}: {what} moves by up to "
                f"{shifts.max():.2f} standard deviations ({shifts.idxmax()})."
            )
    if of_discount.any() and "log_evidence" in settings:
        evidence = settings[~of_prior].set_index("discount")["log_evidence"].sort_index()
        behind = evidence.max() - evidence
        close = behind.index[(behind < STRONG_EVIDENCE) & (behind.index != evidence.idxmax())]
        rivals = (
            f"but it does not rule out {joined(f'{each:.10g}' for each in close)}"
            if len(close)
            else f"by {number(behind.nsmallest(2).iloc[1], 1)} in log evidence"
        )
        findings.append(
            f"Of the discounts tried, the log favours {evidence.idxmax():.10g}, {rivals}."
        )
    if not settings["converged"].all():
        failed = joined(settings.index[~settings["converged"]])
        findings.append(f"These fits did not converge, so their rows may be wrong: {failed}.")
    return findings
