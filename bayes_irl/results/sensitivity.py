"""How a fit moves when the discount or a prior is changed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.engines.closed_form.tabular.evidence import (
    has_default_potential,
    log_evidence,
    why_no_evidence,
)
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.errors import InputError
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.progress import progress_bar
from bayes_irl.results import refits
from bayes_irl.results.checks import MANY_ERRORS, STRONG_EVIDENCE
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.continuous_refits import Refits
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.scores import HeldOut, cross_validate, usable_folds
from bayes_irl.results.summaries import check_request, summarise
from bayes_irl.results.wording import joined, number

DISCOUNTS = (0.5, 0.9, 0.99)
WIDTHS = (0.25, 4)
AS_FITTED = "as fitted"
PRIORS = {"coefficient": "coefficients", "residual": "scales", "potential": "potential"}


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


class Refit(NamedTuple):
    """What is kept of one fit. It has an `evidence`, or `held_out` scores, or neither."""

    discount: float
    coefficients: pd.DataFrame
    reward: Marginals
    converged: bool
    evidence: float | None
    held_out: HeldOut | None


def finite_sensitivity(fitted: Fitted, discounts: Any, widths: Any, prob: float) -> Sensitivity:
    check_request("coefficients", prob)
    base = refits.closed_form_of(fitted)
    model, priors = base.model, base.model.priors
    models = {AS_FITTED: model}
    models |= _discounts(partial(refits.with_discount, base), discounts, base.problem.discount)
    present = model.n_features > 0, priors.has_residual, not has_default_potential(model)
    models |= _widths(partial(refits.with_wider_prior, model), widths, present)
    reason = next(filter(None, map(why_no_evidence, models.values())), None)
    folds = 0 if fitted.demos is None or reason is None else usable_folds(fitted.demos, 3)

    def run(changed: TabularModel) -> Refit:
        other = base if changed is model else refits.refit(base, changed)
        mixture = other.result.approximation
        return Refit(
            changed.process.discount,
            summarise(other, "coefficients", prob),
            other.band("reward"),
            mixture.converged,
            None if reason else log_evidence(mixture),
            cross_validate(other, folds, 0) if folds > 1 else None,
        )

    notes = [f"Held-out scores stand in for the evidence, because {reason}."] * (folds > 1)
    return _compare(models, run, notes, fitted.method, fitted.progress)


def continuous_sensitivity(
    fit: ContinuousFit, base: Refits, discounts: Any, widths: Any, prob: float
) -> Sensitivity:
    check_request("coefficients", prob)
    plans = {AS_FITTED: base} | _discounts(base.with_discount, discounts, fit.mdp.discount)
    has_potential = base.recipe.potential_prior is not None
    present = len(fit.feature_names) > 0, fit.has_residual, has_potential
    plans |= _widths(base.with_wider_prior, widths, present)
    notes: list[str] = []

    def run(plan: Refits) -> Refit:
        other, held_out = fit if plan is base and fit.method != "nuts" else plan.run(), None
        try:
            held_out = plan.cross_validate(2, 0)
        except InputError as error:
            notes[:] = [f"Held-out scores are missing. {error}"]
        table = other.summary("coefficients", prob, None)
        reward = other.band("reward", prob, fit.shown)
        return Refit(plan.mdp.discount, table, reward, other.result.converged, None, held_out)

    return _compare(plans, run, notes, fit.method, base.recipe.progress)


def _discounts[Plan](change: Callable[[float], Plan], given: Any, own: float) -> dict[str, Plan]:
    if given is None:
        given = DISCOUNTS if own > 0 else ()
    discounts = _numbers(given, "discounts")
    return {f"discount {each:.10g}": change(each) for each in discounts if each != own}


def _widths[Plan](
    change: Callable[[str, float], Plan], given: Any, present: tuple[bool, bool, bool]
) -> dict[str, Plan]:
    """`present` tells which of the `PRIORS` bear on the fit."""
    factors = _numbers(given, "prior_widths")
    if not all(0 < factor < np.inf for factor in factors):
        raise InputError(f"`prior_widths` must be positive factors, such as 0.5 and 2: {given!r}.")
    return {
        f"{name} prior × {factor:g}": change(which, factor)
        for name, which in compress(PRIORS.items(), present)
        for factor in factors
    }


def _compare[Plan](
    plans: dict[str, Plan],
    run: Callable[[Plan], Refit],
    notes: list[str],
    method: str,
    progress: bool,
) -> Sensitivity:
    fits = {}
    with progress_bar("Refitting", len(plans), "fits", progress) as bar:
        for name, plan in plans.items():
            fits[name] = run(plan)
            bar.update()
    rows = {name: _row(fits[AS_FITTED], each) for name, each in fits.items()}
    settings = pd.DataFrame.from_dict(rows, orient="index").rename_axis("setting")
    findings = [*_movements(settings), *_favoured_discount(fits)]
    if not settings["converged"].all():
        failed = joined(settings.index[~settings["converged"]])
        findings.append(f"These fits did not converge, so their rows may be wrong: {failed}.")
    findings += notes
    if method == "nuts":
        findings.append("Every row, the first included, is from the closed form.")
    tables = {name: each.coefficients.drop(columns="mode") for name, each in fits.items()}
    return Sensitivity(settings, pd.concat(tables, names=["setting"]), findings)


def _row(base: Refit, other: Refit) -> dict[str, Any]:
    row: dict[str, Any] = {"discount": other.discount}
    if other.evidence is not None:
        row["log_evidence"] = other.evidence
    if other.held_out is not None:
        row["held_out_score"] = other.held_out.table()["score"].iloc[0]
    if len(before := base.coefficients):
        change = (other.coefficients["mean"] - before["mean"]).to_numpy()
        row["coefficient_shift"] = _shifts(change, before["sd"].to_numpy()).max()
    shifts = _shifts(other.reward.mean - base.reward.mean, base.reward.sd)
    return row | {"reward_shift": np.sqrt(np.mean(shifts**2)), "converged": other.converged}


def _numbers(given: Any, name: str) -> list[float]:
    values = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(value, Real) for value in values):
        raise InputError(f"`{name}` must be a list of numbers, but it is {given!r}.")
    return [float(value) for value in values]


def _shifts(change: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return np.abs(change[sd > 0]) / sd[sd > 0] if sd.any() else np.zeros(1)


def _movements(settings: pd.DataFrame) -> list[str]:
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
    return findings


def _favoured_discount(fits: dict[str, Refit]) -> list[str]:
    tried = [each for name, each in fits.items() if name.startswith((AS_FITTED, "discount"))]
    evidence = {each.discount: each.evidence for each in tried if each.evidence is not None}
    scores = {each.discount: each.held_out for each in tried if each.held_out is not None}
    if len(evidence) > 1:
        best = max(evidence, key=lambda discount: evidence[discount])
        behind = {discount: evidence[best] - each for discount, each in evidence.items()}
        limit, unit = STRONG_EVIDENCE, "in log evidence"
    elif len(scores) > 1:
        best = max(scores, key=lambda discount: scores[discount].table()["score"].iloc[0])
        behind = {discount: scores[best].gain_over(each) for discount, each in scores.items()}
        limit, unit = MANY_ERRORS, "standard errors of the held-out score"
    else:
        return []
    del behind[best]
    close = [f"{discount:.10g}" for discount in sorted(behind) if behind[discount] < limit]
    if len(close) == len(behind):
        return ["The log rules out none of the discounts tried."]
    rivals = f"by {number(min(behind.values()), 1)} {unit}"
    if close:
        rivals = f"but it does not rule out {joined(close)}"
    return [f"Of the discounts tried, the log favours {best:.10g}, {rivals}."]
