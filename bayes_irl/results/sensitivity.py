"""How a fit moves when the discount or a prior is changed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Numbers
from bayes_irl.data.wording import joined, number
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.model.chances import LOGITS, Chance
from bayes_irl.model.model import Model
from bayes_irl.model.priors import IMPOSSIBLE
from bayes_irl.progress import progress_bar
from bayes_irl.results import scores
from bayes_irl.results.check_findings import MANY_ERRORS, STRONG_EVIDENCE
from bayes_irl.results.scores import HeldOut
from bayes_irl.results.summaries import check_prob, summarise

DISCOUNTS = (0.5, 0.9, 0.99)
WIDTHS = (0.25, 4)
AS_FITTED = "as fitted"
STRETCHED = " prior × "
FOLDS = 3
# In standard deviations: a result that moves further than this depends on the setting.
LARGE_SHIFT = 0.5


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

    discount: float  # the posterior mean, if it `learns_discount`
    learns_discount: bool
    coefficients: pd.DataFrame
    reward: np.ndarray  # its mean
    converged: bool
    evidence: float | None
    held_out: HeldOut | None


def find_sensitivity(
    fit: Fit, discounts: Numbers | None, widths: Numbers, prob: float
) -> Sensitivity:
    check_prob(prob)
    fit.require_refit()
    models = _models(fit, discounts, widths)
    reason = next(filter(None, map(fit.why_held_out, models.values())), None)
    folds = scores.usable_folds(fit, FOLDS) if reason else 0
    notes = [f"Held-out scores stand in for the evidence, because {reason}."] * (folds > 1)
    fits, base, states = {}, fit.closed_form(), fit.survey.at()
    with progress_bar("Refitting", len(models), "fits", fit.settings.progress) as bar:
        for name, model in models.items():
            other, held_out = base if model is fit.model else fit.refit(model), None
            try:
                held_out = scores.cross_validate(other, model, folds) if folds > 1 else None
            except InputError as error:
                notes = [f"Held-out scores are missing. {error}"]
            fits[name] = Refit(
                other.chance_draws("discount").mean() if model.discount else other.space.discount,
                model.discount is not None,
                summarise(other, "coefficients", prob).drop(columns="mode", errors="ignore"),
                other.reward_function(None)(states),
                other.all_converged,
                None if reason else other.log_evidence(),
                held_out,
            )
            bar.update()
    notes += ["Every row, the first included, is from the closed form."] * bool(fit.statistics)
    reward_sd = base.band("reward", states=states).sd
    return _compare(fits, reward_sd, notes + scores.stand_in_notes(fit))


def _models(fit: Fit, discounts: Numbers | None, widths: Numbers) -> dict[str, Model]:
    """The fitted model, and each change that bears on it."""
    model = fit.model
    own, models = model.task.space.discount, {AS_FITTED: model}
    if discounts is None:
        discounts = DISCOUNTS if own > 0 and fit.space.network is None else ()
    for each in _numbers(discounts, "discounts"):
        if each != own or model.discount is not None:
            models[f"discount {each:.10g}"] = model.with_discount(each)
    factors = _numbers(widths, "prior_widths")
    if not all(0 < factor < np.inf for factor in factors):
        raise InputError(f"`prior_widths` must be positive factors, such as 0.5 and 2: {widths!r}.")
    priors: dict[Literal["coefficients", "residual", "potential", "people"], bool] = {
        "coefficients": len(model.coefficients) > 0,
        "residual": model.has_residual,
        "potential": model.potential_prior is not None,
        "people": fit.population is not None,
    }
    for prior, is_present in priors.items():
        for factor in factors * is_present:
            name = f"{prior.removesuffix('s')}{STRETCHED}{factor:g}"
            models[name] = model.stretched(prior, factor)
    for name, chance in model.chances.items():
        for factor in factors * (chance.is_learnt and name not in fit.left_out):
            changed: dict = {name: _stretched(chance, factor)}
            models[f"{name}{STRETCHED}{factor:g}"] = replace(model, **changed)
    return models


def _stretched(chance: Chance, factor: float) -> Chance:
    """A lapse is a size, so its odds are multiplied. A discount's log odds keep their median."""
    middle = chance.logit_quantile(0.5)
    is_size = chance.name == "lapse"
    before = LOGITS - np.log(factor) if is_size else middle + (LOGITS - middle) / factor
    inside = (LOGITS[0] <= before) & (before <= LOGITS[-1]) | is_size
    log_density = np.where(inside, chance.log_prob(before), IMPOSSIBLE)
    return replace(chance, log_density=log_density, is_optional=False, distribution=None)


def _compare(fits: dict[str, Refit], reward_sd: np.ndarray, notes: list[str]) -> Sensitivity:
    rows = {name: _row(fits[AS_FITTED], each, reward_sd) for name, each in fits.items()}
    settings = pd.DataFrame.from_dict(rows, orient="index").rename_axis("setting")
    findings = [*_movements(settings), *_favoured_discount(fits)]
    if not settings["converged"].all():
        failed = joined(settings.index[~settings["converged"]])
        findings.append(f"These fits did not converge, so their rows may be wrong: {failed}.")
    tables = {name: each.coefficients for name, each in fits.items()}
    return Sensitivity(settings, pd.concat(tables, names=["setting"]), findings + notes)


def _row(base: Refit, other: Refit, reward_sd: np.ndarray) -> dict[str, float]:
    row: dict[str, float] = {"discount": other.discount}
    if other.evidence is not None:
        row["log_evidence"] = other.evidence
    if other.held_out is not None:
        row["held_out_score"] = other.held_out.table()["score"].iloc[0]
    if len(before := base.coefficients):
        change = (other.coefficients["mean"] - before["mean"]).to_numpy()
        row["coefficient_shift"] = _shifts(change, before["sd"].to_numpy()).max()
    shifts = _shifts(other.reward - base.reward, reward_sd)
    return row | {"reward_shift": np.sqrt(np.mean(shifts**2)), "converged": other.converged}


def _numbers(given: Numbers, name: str) -> list[float]:
    values = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(value, Real) for value in values):
        raise InputError(f"`{name}` must be a list of numbers, but it is {given!r}.")
    return [float(value) for value in values]


def _shifts(change: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return np.abs(change[sd > 0]) / sd[sd > 0] if sd.any() else np.zeros(1)


def _movements(settings: pd.DataFrame) -> list[str]:
    of_prior = settings.index.str.contains(STRETCHED)
    of_discount = ~of_prior & (settings.index != AS_FITTED)
    what, column = "a coefficient", "coefficient_shift"
    if column not in settings:
        what, column = "the reward", "reward_shift"
    findings = []
    for rows, changed in ((of_prior, "the priors"), (of_discount, "the discount")):
        if rows.any():
            shifts = settings[column][rows]
            verdict = "depends on" if shifts.max() > LARGE_SHIFT else "hardly depends on"
            findings.append(
                f"The result {verdict} {changed}: {what} moves by up to "
                f"{shifts.max():.2f} standard deviations ({shifts.idxmax()})."
            )
    return findings


def _favoured_discount(fits: dict[str, Refit]) -> list[str]:
    tried = [each for name, each in fits.items() if not (STRETCHED in name or each.learns_discount)]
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
