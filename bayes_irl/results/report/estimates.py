"""The report's sections on what was learnt over the states: reward, policy and residual."""

from functools import partial

import numpy as np
import pandas as pd

from bayes_irl.data.display import counted
from bayes_irl.data.wording import action_name, label, number, percent, quoted, share_of, span
from bayes_irl.engines.fit import Fit
from bayes_irl.results.checks import Checks
from bayes_irl.results.plots import bands, maps
from bayes_irl.results.report.coefficients import band_columns
from bayes_irl.results.report.page import Figure, Section, Table
from bayes_irl.results.summaries import summarise
from bayes_irl.spaces.survey import StateList, View

FEW_ROWS = 5
RESIDUAL_TITLE = "What the features leave unexplained"


def reward(fit: Fit) -> Section:
    survey, states, band = fit.survey, fit.survey.at(), fit.band("reward")
    mean, ends = np.where(states.available, band.mean, np.nan), []
    for pair in (np.nanargmax(mean), np.nanargmin(mean)):
        state, action = divmod(int(pair), fit.space.n_actions)
        sd, (lower, upper) = band.sd[state, action], band.quantiles[:, state, action]
        ends.append(
            f"{action_name(fit.space.actions[action])} in state "
            f"{quoted(survey.names(states.take([state]))[0])}, at "
            f"{number(mean[state, action], sd)} ({span(lower, upper, sd)})"
        )
    width = np.median(np.diff(band.quantiles, axis=0)[0][states.available])
    sentence = (
        f"Over {counted(states.live.sum(), survey.words.state)}, the estimated reward is highest "
        f"for {ends[0]}, and lowest for {ends[1]}. The median 90% band is {number(width, width)} "
        "wide. Bands hold for one state and action at a time, so pairs near an extreme may well "
        "rank differently."
    )
    caption = (
        "The reward with its 90% band. Any orange part is the floor, which would remain with "
        "unlimited data; the blue part is what more data can remove."
    )
    return Section("Reward", [sentence + _whose(fit, "reward")], _figures(fit, "reward", caption))


def policy(fit: Fit) -> Section:
    if fit.demos is None:
        sentence = "The policy was given, and is taken as exact."
        if fit.whole.demos is not None:
            sentence = "No choices were logged. This is how one who seeks this reward would act."
        return Section("Policy", [sentence], _figures(fit, "policy", "The policy."))
    survey, band = fit.survey, fit.band("policy")
    choosing, uses = survey.at().available.sum(axis=1) > 1, survey.action_counts
    best, rivals = (np.arange(len(choosing)), band.mean.argmax(axis=1)), band.quantiles[1].copy()
    rivals[best] = 0
    clear = (band.quantiles[0][best] > rivals.max(axis=1)) & choosing
    sentence = (
        f"The most common choice is {action_name(fit.space.actions[uses.argmax()])}, at "
        f"{percent(uses.max() / uses.sum())} of the log. In "
        f"{share_of(int(clear.sum()), int(choosing.sum()), survey.words.state)} with a choice to "
        "make, one action is clearly the most likely: its band lies above those of the others. "
        f"{survey.words.about_policy}"
    )
    caption = f"The probability of choosing an action. {survey.words.about_mle}"
    if fit.population is not None:
        sentence += _whose(fit, "policy")
        sentence += (
            " The observed frequencies mix all who came to a state, so they can differ from it."
        )
    return Section("Policy", [sentence], _figures(fit, "policy", caption))


def residual(fit: Fit, checks: Checks) -> Section:
    check, survey, states = checks.features, fit.survey, fit.survey.at_rewards()
    verdict, findings = [] if check is None else [check.finding], []
    if check is not None and not check.testable:
        findings = verdict
    elif check is not None and all(each.passed for each in checks.all):
        # Held-out scores miss even a strong feature too often for their pass to open the page.
        passed = "No feature seems to be missing, though a weak one could go unnoticed."
        findings = [] if fit.why_held_out(fit.model) else [passed]
    if not fit.model.has_residual:
        sentence = "This fit assumes that the features explain the whole reward."
        return Section(RESIDUAL_TITLE, [sentence, *verdict], findings=findings)
    scales = summarise(fit, "residual_scale")
    size = np.sqrt((scales["mean"] ** 2 + scales["sd"] ** 2) @ _unit_variances(fit, states))
    action, spread = survey.words.action, _explained(fit, states)[states.available].std()
    sentences = [
        "The residual is the part of the reward that no feature accounts for. It has a term that "
        f"each {fit.survey.words.place}'s {action}s share and a term for each {action}"
        f"{', beside your own' * bool(fit.effects)}, and its typical size is {number(size, size)}.",
        f"The features' part varies with a standard deviation of {number(spread, spread)}."
        if len(fit.feature_names)
        else "This fit has no features, so the residual is the whole reward.",
        survey.words.about_residual,
    ]
    if fit.model.smooth is not None:
        sentences.append(
            "A smooth term, which is alike in nearby states, "
            + (
                "could move no band, and was left out."
                if "smooth" in fit.left_out
                else "is in too."
            )
        )
    titles = {"smooth": "smooth", "state": f"by {fit.survey.words.place}", "action": f"by {action}"}
    shown = band_columns(scales).set_axis([titles.get(x, f"by {x}") for x in scales.index])
    shown["scale is"] = ["learnt" if scale.is_learnt else "fixed" for scale in fit.model.scales]
    tables, figures = [Table(shown, "The standard deviation of each term of the residual.")], []
    is_smooth = fit.model.smooth is not None and "smooth" not in fit.left_out
    if is_smooth or (check is not None and not check.passed):
        tables.append(_largest(fit))
        figures = [_residual_map(fit)] if survey.has_plane else []
    return Section(
        RESIDUAL_TITLE, [" ".join(filter(None, sentences)), *verdict], figures, tables, findings
    )


def _whose(fit: Fit, what: str) -> str:
    sentence = f" This is the {what} of a person with the mean coefficients."
    return sentence * (fit.population is not None)


def _figures(fit: Fit, name: str, caption: str) -> list[Figure]:
    """Any map, and the bands along each of the survey's lines."""
    survey, (views, note), count = fit.survey, fit.survey.overview(), fit.space.n_actions
    # Where there are maps too, two actions are enough to show what the bands are like.
    chosen = bands.leading_actions(fit, 2 if survey.has_plane else bands.MOST_ACTIONS)
    if any(survey.is_outside(survey.line(view).states).any() for view in views):
        caption += " Shading marks states outside the logged region, where a band is only a guess."
    if len(chosen) < count:
        which = len(chosen) if fit.demos is None else f"the {len(chosen)} most chosen"
        caption += f" These are {which} of the {count:,} actions."
    actions = fit.space.actions[chosen]
    panels = [panel for view in views for panel in bands.band_panels(fit, name, view, actions)]
    if not survey.has_plane:
        return [Figure(panels, caption + note)]
    mapped = (
        f"The {'reward' if name == 'reward' else 'probability'} of the most chosen action, and its "
        "uncertainty. Any grey states lack that action, or lie outside the logged region."
    )
    return [Figure(maps.map_panels(fit, name, View()), mapped), Figure(panels, caption + note)]


def _unit_variances(fit: Fit, states: StateList) -> list[float]:
    """What each of the residual's terms adds to a typical pair's variance, at a scale of 1."""
    columns = (fit.survey.columns(term.features, states) for term in fit.effects.values())
    further = [np.mean(np.sum(each[states.available] ** 2, axis=1)) for each in columns]
    smooth = [float("smooth" not in fit.left_out)] * (len(fit.model.scales) - 2 - len(further))
    return [1.0, fit.survey.mean_variance(fit.model.noise[1].weights), *smooth, *further]


def _explained(fit: Fit, states: StateList) -> np.ndarray:
    features = fit.survey.columns(fit.model.coefficients.features, states)
    return features @ fit.band("coefficients").mean


def _unexplained(fit: Fit, states: StateList) -> np.ndarray:
    return (fit.band("reward", states=states).mean - _explained(fit, states)) * states.available


def _largest(fit: Fit) -> Table:
    states, names = fit.survey.places()
    left = _unexplained(fit, states)
    rows = np.argsort(-np.abs(left).max(axis=1), kind="stable")
    rows = rows[states.live[rows]][:FEW_ROWS]
    actions = np.abs(left[rows]).argmax(axis=1)
    frame = pd.DataFrame(index=names(states.take(rows)).rename(noun := fit.survey.words.place))
    frame[fit.survey.words.action] = [
        label(fit.survey.action_label(states, *each)) for each in zip(rows, actions, strict=True)
    ]
    frame["mean residual"] = left[rows, actions]
    if states.counts is not None:
        frame[f"choices in the {noun}"] = [
            f"{each:,.0f}" for each in states.counts[rows].sum(axis=1)
        ]
    return Table(
        frame, f"The {noun}s that the features miss most. What they share may be a feature."
    )


def _residual_map(fit: Fit) -> Figure:
    states, sheet = fit.survey.plane(View())
    shown = states.live & ~fit.survey.is_outside(states)
    offered = np.where(shown, states.available.sum(axis=1), np.nan)
    values = _unexplained(fit, states).sum(axis=1) / offered
    panel = partial(maps.paint, sheet, values, "Unexplained reward", "reward", "signed")
    caption = "The mean residual of each state. A pattern here suggests a missing feature."
    return Figure([panel], caption)
