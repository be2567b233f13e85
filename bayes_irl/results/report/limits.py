"""The report's sections on how far to trust it: identification, coverage and checks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayes_irl.inference.samples import Samples
from bayes_irl.problem.continuous import ContinuousMDP
from bayes_irl.problem.display import counted
from bayes_irl.problem.mdp import DecisionProblem
from bayes_irl.results import scores
from bayes_irl.results.checks import Checks
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.plots import bands, comparisons, maps
from bayes_irl.results.refits import closed_form_of, with_scales
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.sensitivity import Sensitivity
from bayes_irl.results.summaries import summarise
from bayes_irl.results.trouble import identify
from bayes_irl.results.wording import joined, label, number, percent, quoted, share_of

FEW_ROWS = 8
CALIBRATION_CAPTION = (
    "Actions that are given a probability should be chosen about that often. The bars show how "
    "far chance alone would move a point, if choices were independent."
)
PREDICTORS = ["this posterior", "each state's own frequencies", "uniform choice"]


def identification(fitted: Fitted) -> Section:
    share, names = None, fitted.feature_names
    if fitted.model.priors.has_residual:
        floors = bands.reward_floor(fitted) / (fitted.band("reward").sd + 1e-300)
        share = float(np.median(floors[fitted.problem.available]))
    free = names[identify(fitted).unidentified] if len(names) else None
    section = identification_section(fitted.problem, share, free)
    return section if fitted.demos is not None else replace(section, findings=[])


def identification_section(
    problem: DecisionProblem | ContinuousMDP, share: float | None, free: pd.Index | None
) -> Section:
    """The floor's `share` of a band, given a residual, and the `free` features, given any."""
    sentences, findings = [], []
    shaping = (
        "Choices cannot tell a reward from a shaped one, which pays a bonus for reaching some "
        "states and takes it back on leaving them. "
        if problem.discount > 0
        else "Choices show only the differences between the rewards of a state's actions. "
    )
    if share is not None:
        outlook = (
            "With unlimited data, and a residual of the size found here, the typical reward band "
            f"would keep {percent(share)} of its width."
        )
        gain = " only a little" if share > 0.6 else ", though not to nothing"
        outlook = f"More data would narrow the reward's bands{gain}. {outlook}"
        sentences.append(
            f"{shaping}This fit settles that by favouring rewards that lie close to "
            f"{'0' if free is None else 'the features'}, and what remains in doubt is the "
            f"floor of each band. {outlook} The policy has no such floor."
        )
        findings.append(outlook)
    else:
        sentences.append(
            f"{shaping}This fit settles that by assuming that the features explain everything, so "
            "its bands leave out any doubt about that assumption."
        )
    if free is not None:
        sentences.append(
            f"Some combination of {joined(map(quoted, free))} changes no logged choice, so the "
            "prior alone sets it. Contrasts that leave that combination out are unaffected."
            if len(free)
            else "Every combination of the features affects the choices, so none is pure shaping."
        )
    sentences.append(
        f"The discount ({problem.discount:.10g}) and the temperature ({problem.temperature:g}) "
        "were assumed, not learnt. The temperature only sets the reward's unit, but another "
        "discount can change the estimates."
    )
    return Section("What is not identified", sentences, findings=findings)


def more_data(fitted: Fitted, checks: Checks) -> Section | None:
    if fitted.demos is None:
        return None
    problem, visits = fitted.problem, fitted.model.visits
    band, information, _ = checks.replicated
    live = ~problem.is_terminal
    best = np.argsort(-information, kind="stable")
    best = best[problem.available.sum(axis=1)[best] > 1][:FEW_ROWS]
    unseen = np.count_nonzero(visits[live] == 0)
    sentence = (
        f"The log covers {share_of(live.sum() - unseen, live.sum(), 'state')} where an action is "
        f"taken, with a median of {counted(np.median(visits[visits > 0]), 'choice')} in each. "
    )
    sentence += "In the others, the estimates rest on the model. " * bool(unseen)
    sentence += (
        "The table ranks states by how much one more choice there is expected to tell about the "
        "reward. It does not weigh how hard a state is to reach."
    )
    actions = np.diff(band.quantiles, axis=0)[0][best].argmax(axis=1)
    lower, upper = band.quantiles[:, best, actions]
    columns = {
        "choices so far": [f"{count:,.0f}" for count in visits[best]],
        "least certain action": [label(problem.actions[action], 40) for action in actions],
        "its probability": [
            f"{low:.1%} to {high:.1%}" for low, high in zip(lower, upper, strict=True)
        ],
        "bits per choice": [number(each, each) for each in information[best] / np.log(2)],
    }
    frame = pd.DataFrame(columns, problem.states.to_flat_index()[best].rename("state"))
    tables = [Table(frame, "The most informative states to observe next, with 90% bands.")]
    figure = Figure(maps.coverage_panels(fitted), "How the logged choices spread over the states.")
    named = joined(map(quoted, frame.index[:3]))
    findings = [f"New observations would teach the most in state{'s' * (len(best) > 1)} {named}."]
    count = min(len(best), 1)
    return Section(
        "Where more data would help most", [sentence], [figure], tables[:count], findings[:count]
    )


def model_checks(fitted: Fitted, checks: Checks, large: bool) -> Section:
    held_out, found = _held_out(fitted, large), checks.all
    if not found:
        return held_out
    columns = {
        "result": ["passed" if check.passed else "flagged" for check in found],
        "finding": [check.finding for check in found],
    }
    frame = pd.DataFrame(columns, pd.Index([check.name for check in found], name="check"))
    table = Table(frame, "Tests of what the model assumes.", prose=True)
    flagged = [check.finding for check in found if not check.passed]
    return replace(held_out, tables=[*held_out.tables, table], warnings=flagged)


def sensitivity(found: Sensitivity) -> Section:
    settings = found.settings
    shown = pd.DataFrame(index=settings.index)
    for column, name, precision in (
        ("log_evidence", "change in log evidence", 1),
        ("held_out_score", "change in held-out score", 0.001),
    ):
        if column in settings:
            change = settings[column] - settings[column].iloc[0]
            shown[name] = [number(each, precision) for each in change]
    for column in settings.columns.intersection(["coefficient_shift", "reward_shift"]):
        shown[column.replace("_", " ")] = [number(each, 0.1) for each in settings[column]]
    caption = (
        "Each row is a refit. Shifts are in standard deviations of the original fit: the largest "
        "among the coefficients, and the root mean square over the reward."
    )
    findings = [" ".join(found.findings[:3])] if found.findings else []
    return Section("Sensitivity", found.findings, tables=[Table(shown, caption)], findings=findings)


def _held_out(fitted: Fitted, large: bool) -> Section:
    folds = 0 if fitted.demos is None else scores.usable_folds(fitted.demos, fitted.problem)
    if folds < 2:
        return Section("Checks", ["There are no choices to hold out, so no prediction was tested."])
    model, notes = fitted.model, scores.caveats(fitted)
    if large and model.priors.learnt.any():
        model = with_scales(model, tuple(fitted.result.approximation.scales.moment(1)))
        notes.append("To save time, that refit kept the residual's scales from the whole log.")
    held = scores.cross_validate(fitted, folds, 0, model, used=1 if large else None)
    table, units = held.table(), "episodes" if held.by_episode else "choices"
    method = (
        f"The {units} were split into {folds} parts, and {'one' if large else 'each'} was "
        "predicted by a fit to the others."
    )
    chance = [f"{each:.1%}" for each in np.exp(table["score"])]
    gap, error = table.loc["mle", ["difference", "difference_se"]]
    verb = (
        "better than"
        if gap < -2 * error
        else "worse than"
        if gap > 2 * error
        else "about as well as"
    )
    finding = (
        f"The model predicts held-out {units} {verb} each state's own frequencies do. It gives the "
        f"chosen action a typical probability of {chance[0]}, against {chance[1]} for those "
        f"frequencies and {chance[2]} for uniform choice."
    )
    if table.loc["uniform", "difference"] >= -2 * table.loc["uniform", "difference_se"]:
        finding += " It is not clearly better than guessing."
    columns = {
        "log score": [number(each, 0.001) for each in table["score"]],
        "typical probability": chance,
        "against this posterior": [
            "" if name == "posterior" else f"{number(gap, 0.001)} ± {number(error, 0.001)}"
            for name, gap, error in table[["difference", "difference_se"]].itertuples()
        ],
    }
    caption = (
        "The log score is the mean log probability of a held-out choice, and higher is better. The "
        "typical probability is its exponential, and ± is one standard error."
    )
    shown = Table(pd.DataFrame(columns, pd.Index(PREDICTORS, name="predictor")), caption)
    figure = Figure([partial(comparisons.draw_calibration, held)], CALIBRATION_CAPTION)
    figures = [figure] * bool(held.forecasts.size)
    return Section("Checks", [" ".join([method, *notes]), finding], figures, [shown], [finding])


def diagnostics(fitted: Fitted, trouble: list[str]) -> Section:
    result = fitted.result
    if not isinstance(result, Samples):
        return closed_form_diagnostics(result.converged, trouble)
    table = pd.concat([summarise(fitted, name, 0.9) for name in ("coefficients", "residual_scale")])
    panels = comparisons.engine_panels(closed_form_of(fitted), fitted)
    figure = Figure(panels, "NUTS against the closed form, which approximates the same posterior.")
    section = nuts_diagnostics(table, result.statistics["diverging"], trouble)
    return replace(section, figures=[figure])


def closed_form_diagnostics(converged: bool, trouble: list[str]) -> Section:
    outcome = "converged" if converged else "did not converge"
    return _diagnosed(f"The posterior was approximated in closed form, which {outcome}.", trouble)


def nuts_diagnostics(table: pd.DataFrame, diverging: np.ndarray, trouble: list[str]) -> Section:
    """`table` is the summary of the coefficients and the residual's scales."""
    sentence = (
        f"The posterior was sampled by NUTS, with {counted(diverging.sum(), 'divergence')} in "
        f"{diverging.size:,} draws. Among the coefficients and the residual's scales, the largest "
        f"R-hat is {table['r_hat'].max():.3f} and the smallest effective sample is "
        f"{table['ess_bulk'].min():,.0f}."
    )
    return _diagnosed(sentence, trouble)


def _diagnosed(sentence: str, trouble: list[str]) -> Section:
    verdict = "The fit's warnings open this page." if trouble else "The fit raised no warning."
    return Section("Diagnostics", [f"{sentence} {verdict}"], warnings=trouble)
