"""The report's section on held-out choices and on the model checks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayes_irl.data.display import counted
from bayes_irl.data.wording import joined, number
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.results import scores
from bayes_irl.results.check_findings import Check
from bayes_irl.results.checks import Checks
from bayes_irl.results.plots.comparisons import draw_calibration
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.scores import HeldOut

TITLE = "Checks"
FOLDS = 5
CLEAR_GAIN = 2.0  # in standard errors
AS_STRANGERS = (
    "The model scores all of a person's choices together, so it can learn their tastes as it goes. "
    "The other predictors take all people to be alike."
)
CALIBRATION_CAPTION = (
    "Whatever is given a probability should be chosen about that often. The bars show how "
    "far chance alone would move a point, if choices were independent."
)


def checks_section(checks: Checks, large: bool) -> Section:
    if (folds := scores.usable_folds(checks.fit, FOLDS)) < 2:
        section = Section(TITLE, ["There are no choices to hold out, so no prediction was tested."])
        return _with_checks(section, checks.all)
    # A state that is seen once has no frequencies left when its choice is held out.
    rival = checks.fit.survey.words.mle if checks.states_recur else None
    try:
        section = _held_out(checks.fit, *_cross_validated(checks, folds, large), rival)
    except InputError as error:
        section = _in_sample(checks, str(error), rival)
    return _with_checks(section, checks.all)


def _cross_validated(checks: Checks, folds: int, large: bool) -> tuple[HeldOut, str, list[str]]:
    """The scores, how the log was divided, and notes on the refits."""
    fit, model, notes = checks.fit, checks.fit.model, scores.caveats(checks.fit)
    notes = [AS_STRANGERS] * (fit.population is not None) + notes
    split = f"{folds} parts, and {'one' if large else 'each'} was predicted by a fit to the others"
    if not large:
        return checks.held_out(model, folds), split, notes
    if any(scale.is_learnt for scale in model.scales):
        means = fit.band("residual_scale").mean
        model = model.with_scales(dict(zip(fit.rows["residual_scale"], means, strict=True)))
        notes.append("To save time, that refit kept the residual's scales from the whole log.")
    return scores.cross_validate(fit, model, folds, used=1), split, notes


def _in_sample(checks: Checks, reason: str, rival: str | None) -> Section:
    demos = scores.require_log(checks.fit, "A score")
    scored = scores.score_rows(checks.fit, demos, checks.sample, "choices")
    sentence = (
        f"Over {counted(scored.parts.sum(), 'logged choice')}, the model "
        f"{_typical(_named_scores(scored, rival))} These choices were used in the fit, "
        "so this can show a model that is too rigid, but not one that is too free."
    )
    panel = partial(draw_calibration, scored, title="Logged choices")
    sentences = [f"No choices were held out. {reason}", sentence]
    return Section(TITLE, sentences, [Figure([panel], CALIBRATION_CAPTION)])


def _with_checks(section: Section, found: list[Check]) -> Section:
    if not found:
        return section
    columns = {
        "result": [check.result for check in found],
        "finding": [check.finding for check in found],
    }
    frame = pd.DataFrame(columns, pd.Index([check.name for check in found], name="check"))
    table = Table(frame, "Tests of what the model assumes.", prose=True)
    flagged = [check.finding for check in found if not check.passed]
    return replace(section, tables=[*section.tables, table], warnings=flagged)


def _held_out(fit: Fit, held: HeldOut, split: str, notes: list[str], rival: str | None) -> Section:
    """`split` says how the log was divided, and `rival` names the MLE policy if it is shown."""
    table, units = _named_scores(held, rival), str(held.unit)
    if "sharpness" in fit.rows and units != "people":
        units = "comparisons" if fit.face.demos is None else f"{units} and comparisons"
    differences = table[["difference", "difference_se"]]
    (gap, error), (guess_gap, guess_error) = differences.iloc[[1, -1]].to_numpy()
    verb = "better than" if gap < 0 else "worse than"
    verb = verb if abs(gap) > CLEAR_GAIN * error else "about as well as"
    finding = f"The model predicts held-out {units} {verb} {table.index[1]}. It {_typical(table)}"
    if guess_gap >= -CLEAR_GAIN * guess_error:
        finding += " It is not clearly better than guessing."
    columns = {
        "log score": [number(each, 0.001) for each in table["score"]],
        "typical probability": [f"{each:.1%}" for each in np.exp(table["score"])],
        "against this posterior": [
            "" if name == table.index[0] else f"{number(gap, 0.001)} ± {number(error, 0.001)}"
            for name, gap, error in differences.itertuples()
        ],
    }
    caption = (
        "The log score is the mean log probability of a held-out choice, and higher is better. The "
        "typical probability is its exponential, and ± is one standard error."
    )
    shown = Table(pd.DataFrame(columns, table.index), caption)
    figures = [Figure([partial(draw_calibration, held)], CALIBRATION_CAPTION)]
    method = " ".join([f"The {units} were split into {split}.", *notes])
    figures = figures * bool(held.forecasts.size)
    return Section(TITLE, [method, finding], figures, [shown], [finding])


def _named_scores(scored: HeldOut, rival: str | None) -> pd.DataFrame:
    names = pd.Index(["this posterior", rival, "uniform choice"], name="predictor")
    return scored.table().set_axis(names)[names.notna()]


def _typical(table: pd.DataFrame) -> str:
    chances = np.exp(table["score"])
    others = joined(f"{chance:.1%} for {name}" for name, chance in chances.iloc[1:].items())
    own = f"{chances.iloc[0]:.1%}"
    return f"gives the choice that was made a typical probability of {own}, against {others}."
