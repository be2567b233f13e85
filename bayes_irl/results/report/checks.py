"""The report's section on held-out choices and on the model checks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayes_irl.data.display import counted
from bayes_irl.results import scores
from bayes_irl.results.checks import Check, Checks
from bayes_irl.results.continuous_checks import ContinuousChecks
from bayes_irl.results.plots.comparisons import draw_calibration
from bayes_irl.results.refits import with_scales
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.scores import HeldOut
from bayes_irl.results.wording import joined, number

TITLE = "Checks"
CLEAR_GAIN = 2.0  # in standard errors
CALIBRATION_CAPTION = (
    "Actions that are given a probability should be chosen about that often. The bars show how "
    "far chance alone would move a point, if choices were independent."
)


def finite_checks(checks: Checks, large: bool) -> Section:
    fitted = checks.fitted
    folds = 0 if fitted.demos is None else scores.usable_folds(fitted.demos)
    if folds < 2:
        sentence = "There are no choices to hold out, so no prediction was tested."
        return _with_checks(Section(TITLE, [sentence]), checks.all)
    model, notes = fitted.model, scores.caveats(fitted.method, fitted.model.uncertainty is not None)
    if large and model.priors.learnt.any():
        model = with_scales(model, tuple(fitted.result.approximation.scales.moment(1)))
        notes.append("To save time, that refit kept the residual's scales from the whole log.")
    held = scores.cross_validate(fitted, folds, 0, model, used=1 if large else None)
    split = f"{folds} parts, and {'one' if large else 'each'} was predicted by a fit to the others"
    # A state that is seen once has no frequencies left when its choice is held out.
    rival = "each state's own frequencies" if checks.states_recur else None
    section = _held_out(held, split, notes, rival)
    return _with_checks(section, checks.all)


def continuous_checks(checks: ContinuousChecks) -> Section:
    if isinstance(held := checks.halves, HeldOut):
        split = "halves, and each was predicted by a fit to the other"
        section = _held_out(held, split, scores.caveats(checks.fit.method), "the MLE policy")
        return _with_checks(section, checks.all)
    scored = checks.fit.score(checks.slicer.sample, by_episode=False)
    sentence = (
        f"Over {counted(scored.choices.sum(), 'logged choice')}, the model "
        f"{_typical(_named_scores(scored, 'the MLE policy'))} These choices were used in the fit, "
        "so this can show a model that is too rigid, but not one that is too free."
    )
    panel = partial(draw_calibration, scored, title="Logged choices")
    sentences = [f"No choices were held out. {held}", sentence]
    section = Section(TITLE, sentences, [Figure([panel], CALIBRATION_CAPTION)])
    return _with_checks(section, checks.all)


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


def _held_out(held: HeldOut, split: str, notes: list[str], rival: str | None) -> Section:
    """`split` says how the log was divided, and `rival` names the MLE policy if it is shown."""
    table, units = _named_scores(held, rival), "episodes" if held.by_episode else "choices"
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
    return f"gives the chosen action a typical probability of {own}, against {others}."
