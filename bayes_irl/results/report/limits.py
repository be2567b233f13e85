"""The report's sections on how far to trust it: identification, coverage and convergence."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.data.display import counted
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.errors import InputError
from bayes_irl.results.checks import Checks
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.plots import comparisons, maps
from bayes_irl.results.plots.canvas import Panel
from bayes_irl.results.pools import compares_items
from bayes_irl.results.refits import closed_form_of
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.sensitivity import Sensitivity
from bayes_irl.results.summaries import summarise
from bayes_irl.results.trouble import identify
from bayes_irl.results.wording import joined, label, number, percent, quoted, share_of
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.spaces.tabular.space import TabularSpace

FEW_ROWS = 8
ENGINES_CAPTION = "NUTS against the closed form, which approximates the same posterior."


def identification(fitted: Fitted) -> Section:
    share, names = None, fitted.feature_names
    if fitted.model.priors.has_residual:
        floors = fitted.reward_floor() / (fitted.band("reward").sd + 1e-300)
        share = float(np.median(floors[fitted.problem.available]))
    free = names[identify(fitted).unidentified] if len(names) else None
    section = identification_section(fitted.problem, share, free)
    return section if fitted.demos is not None else replace(section, findings=[])


def identification_section(
    problem: TabularSpace | ContinuousMDP, share: float | None, free: pd.Index | None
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
            else "Every combination of the features affects the choices."
        )
    sentences.append(
        f"The discount ({problem.discount:.10g}) and the temperature ({problem.temperature:g}) "
        "were assumed, not learnt. The temperature only sets the reward's unit, but another "
        "discount can change the estimates."
        if problem.discount
        else f"Each choice is taken to stand alone. The temperature ({problem.temperature:g}) was "
        "assumed, not learnt, and only sets the reward's unit."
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
    where = "the pairing" if compares_items(problem) else "state"
    findings = [f"New observations would teach the most in {where}{'s' * (len(best) > 1)} {named}."]
    count = min(len(best), 1)
    return Section(
        "Where more data would help most", [sentence], [figure], tables[:count], findings[:count]
    )


def sensitivity_sections(found: Any) -> list[Section]:
    """One section, or none for None."""
    if found is None:
        return []
    if not isinstance(found, Sensitivity):
        raise InputError("`sensitivity` must be the result of `posterior.sensitivity()`.")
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
    table = Table(shown, caption)
    return [Section("Sensitivity", found.findings, tables=[table], findings=findings)]


def diagnostics(fitted: Fitted, trouble: list[str]) -> Section:
    result = fitted.result
    if not isinstance(result, Samples):
        return closed_form_diagnostics(result.converged, trouble)
    table = pd.concat([summarise(fitted, name, 0.9) for name in ("coefficients", "residual_scale")])
    panels = comparisons.engine_panels(closed_form_of(fitted), fitted)
    return nuts_diagnostics(table, result.statistics["diverging"], trouble, panels)


def closed_form_diagnostics(converged: bool, trouble: list[str]) -> Section:
    outcome = "converged" if converged else "did not converge"
    return _diagnosed(f"The posterior was approximated in closed form, which {outcome}.", trouble)


def nuts_diagnostics(
    table: pd.DataFrame, diverging: np.ndarray, trouble: list[str], engines: list[Panel]
) -> Section:
    """`table` sums up the coefficients and the residual's scales. `engines` may be empty."""
    sentence = (
        f"The posterior was sampled by NUTS, with {counted(diverging.sum(), 'divergence')} in "
        f"{diverging.size:,} draws. Among the coefficients and the residual's scales, the largest "
        f"R-hat is {table['r_hat'].max():.3f} and the smallest effective sample is "
        f"{table['ess_bulk'].min():,.0f}."
    )
    figures = [Figure(engines, ENGINES_CAPTION)] if engines else []
    return replace(_diagnosed(sentence, trouble), figures=figures)


def _diagnosed(sentence: str, trouble: list[str]) -> Section:
    verdict = "The fit's warnings open this page." if trouble else "The fit raised no warning."
    return Section("Diagnostics", [f"{sentence} {verdict}"], warnings=trouble)
