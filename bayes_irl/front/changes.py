"""The arguments of `counterfactual` and `transfer`, checked and turned into one question each."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import cast

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import ByFeature, FeatureSet, Flags, Values
from bayes_irl.data.choice_table import ChoiceForm
from bayes_irl.data.coding import FeatureCoding
from bayes_irl.data.features import Features
from bayes_irl.data.labels import as_index, listing, match, nearest, show
from bayes_irl.decisions.questions import Change, Embedding, Relocation, TimedChange, Venue
from bayes_irl.decisions.residuals import (
    FreshResidual,
    UnitDraw,
    effects_of,
    field_at,
    independent,
    modes_of,
    smooth_on,
)
from bayes_irl.decisions.studies import Scene
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.model.terms.random_effects import RandomEffects, StepCost, effects_term
from bayes_irl.spaces.space import Space, require_endless
from bayes_irl.spaces.tabular.formula_features import coded_alike
from bayes_irl.spaces.tabular.space import TabularSpace, require_known_dynamics
from bayes_irl.spaces.tabular.steps import by_step, unrolled


def read_venue(
    fit: Fit, scene: Scene, discount: float | None, available: Flags | Callable | None = None
) -> Venue:
    """As in `fit`, a learnt discount takes the place of the one in `mdp`."""
    fitted, problem = scene.rewards.problem, scene.problem
    _check_deadlines(fitted, problem)
    if keeps_discount := discount is None and fit.model.discount is not None:
        discount = fitted.discount
    replaced: dict[str, object] = (
        {} if discount in (None, problem.discount) else {"discount": discount}
    )
    if available is not None:
        flags = _filled(available, problem, "available", problem.available)
        opened = (flags == 1) & ~problem.available & ~problem.is_terminal[:, None]
        if opened.any():
            raise InputError(
                f"`available` opens {problem.describe_pair(np.argmax(opened))}, which has no "
                "dynamics and no fitted reward. Keep it False, or give an `mdp` that says where "
                "it leads, and its `new_reward`."
            )
        replaced["available"] = flags
    problem = problem.replace(**replaced) if replaced else problem
    return Venue(fitted, problem, keeps_discount, scene.unmoved)


def _check_deadlines(fitted: TabularSpace, problem: TabularSpace) -> None:
    if fitted.horizon is None:
        require_endless(problem, "A fit without a horizon")
    elif problem.horizon is None:
        raise InputError("The fit has a `horizon`, so `mdp` needs one too. It may be a long one.")
    else:
        require_known_dynamics(problem, "An `mdp` with a `horizon`")


def _embedding(fitted: TabularSpace, problem: TabularSpace) -> Embedding:
    positions = []
    for kind in ("states", "actions"):
        old, new = getattr(fitted, kind), getattr(problem, kind)
        positions.append(match(old, new))
        if (positions[-1] < 0).any():
            raise InputError(
                f"`mdp` lacks the fitted {kind} {listing(old[positions[-1] < 0], 5)}: its own are "
                f"{listing(new, 5)}. Give it the same labels, as `posterior.mdp.replace(...)` "
                "does, and rule things out with `available` or `terminal`. "
                "For another place, use `transfer`."
            )
    return Embedding(problem, *positions)


def read_change(
    fit: Fit,
    venue: Venue,
    initial: np.ndarray,
    *,
    reward_change: Values | Callable | None,
    coefficients: ByFeature | None,
    coefficient_change: ByFeature | None,
    features: FeatureSet | None,
    new_reward: Values | Callable | None,
) -> Change:
    fitted, problem, names = venue.fitted, venue.problem, fit.feature_names
    embedding = _embedding(fitted, problem)
    if problem.first_step != fitted.first_step:
        raise InputError(f"`mdp` must keep the fitted `first_step`, which is {fitted.first_step}.")
    starts = initial.reshape(-1, fitted.n_states)[: problem.horizon].any(axis=0)
    if problem.is_terminal[embedding.states[starts]].all():
        raise InputError("Every initial state is terminal in `mdp`. Give another `initial`.")
    words = _describe(venue, embedding, fit.model.discount is not None)
    offset = _new_reward(new_reward, fitted, embedding)
    if reward_change is not None:

        def read(part: Values, name: str) -> np.ndarray:
            return problem.pair_array(_filled(part, problem, name, 0.0), name)

        change = by_step(problem, reward_change, "reward_change", read, missing=0.0)
        offset = offset + (change if len(change) > 1 else change[0])
        words.append(f"the reward of {problem.describe_pairs(change.any(axis=0))}")

    given = problem.checked_features(None) if features is None else _coded(fit, problem, features)
    old = np.moveaxis(embedding.pairs(np.moveaxis(_columns(fit, venue, given), -1, 0)), 0, -1)
    new = old + np.zeros((*given.values.shape[:-1], 1))
    if features is not None:
        new[..., _find(given.names, names, "features")] = given.values
        words.append(f"the values of {listing(given.names)}")
    per_coefficient = new - old
    fixed = _by_feature(coefficients, names, "coefficients")
    moved = _by_feature(coefficient_change, names, "coefficient_change")
    if both := sorted(fixed.keys() & moved.keys()):
        raise InputError(
            f"{listing(names[both])} is in both `coefficients` and `coefficient_change`. Keep one."
        )
    for index, number in (fixed | moved).items():
        offset = offset + number * new[..., index]
        how = f"set to {number:g}" if index in fixed else f"moved by {number:+g}"
        words.append(f"the coefficient of {show(names[index])} {how}")
    per_coefficient[..., list(fixed)] = -old[..., list(fixed)]
    kind = Change if problem.horizon is None else TimedChange
    return kind(venue, embedding, offset, per_coefficient, initial, words)


def _coded(fit: Fit, problem: TabularSpace, features: FeatureSet | None) -> Features:
    """After a formula, the user gives its columns, since each may enter several features."""
    source = fit.model.feature_source
    if isinstance(source, FeatureCoding):
        return coded_alike(problem, features, source)
    if isinstance(source, ChoiceForm) and source.coding and source.coding.formula:
        raise InputError(
            "This fit's formula makes its features from a choice table, so they cannot be given "
            "here. Pass a changed table to `shares` or `predict`."
        )
    return problem.checked_features(features)


def _columns(fit: Fit, venue: Venue, given: Features) -> np.ndarray:
    """The fitted features. If they change over time, any steps that are new repeat the last."""
    if fit.model.has_functions:
        return venue.fitted.checked_features(fit.model.coefficients.features).values
    if (problem := venue.problem).horizon is None:
        return fit.survey.columns(fit.model.coefficients.features, fit.survey.at())
    terms = [cast(Features, term.features) for term in fit.model.columns]
    for term in terms:
        if term.values.ndim == 4 and problem.horizon > len(term.values):
            names = term.names[np.ptp(term.values, axis=0).any(axis=(0, 1))]
            if len(unknown := names[match(names, given.names) < 0]):
                raise InputError(
                    f"`mdp` adds steps, and {listing(unknown)} changes from step to step. Give its "
                    "values over the new horizon in `features`."
                )
    values = terms[0].values
    steps = np.minimum(np.arange(problem.horizon), len(values) - 1)
    return values if values.ndim == 3 else values[steps]


def read_relocation(
    fit: Fit,
    venue: Venue,
    scene: Scene,
    space: Space,
    features: FeatureSet | None,
    terms: Sequence[RandomEffects],
    weights: Values | Callable | None,
) -> Relocation:
    """`space` is the user's, which the `scene` lists."""
    problem, names = venue.problem, fit.feature_names
    given = _coded(fit, problem, features)
    by_steps = given.values if given.values.ndim == 4 else given.values[None]
    found = _find(given.names, names, "features") if len(given.names) else np.zeros(0, int)
    if len(missing := names.delete(found)):
        raise InputError(
            f"`features` lacks {listing(missing)}. Give every fitted feature's values in the new "
            "`mdp`, and 0 for one that does not occur there."
        )
    loading = _unanchored(fit, problem)
    noise = independent
    if scene.places is not None:
        noise = partial(field_at, scene.places, lengths=fit.smooth_lengths())
    drawn = _effects(fit, space, problem, terms) | {
        "state": noise(np.ones((problem.n_states, 1))),
        "action": noise(loading / np.sqrt(_weights(fit, problem, weights))),
    }
    if fit.model.smooth is not None and "smooth" not in fit.left_out:
        modes = modes_of(problem, by_steps.mean(axis=0))
        drawn["smooth"] = smooth_on(modes, fit.smooth_modes(), loading, fit.smooth_lengths())
    scales = [scale.name for scale in fit.model.scales]
    by_scale = {index: drawn[name] for index, name in enumerate(scales) if name in drawn}
    residual = FreshResidual(problem, by_scale, fit.settings.seed)
    columns = unrolled(problem, by_steps[..., found.argsort()])
    return Relocation(venue, columns, residual, scene.start)


def _weights(fit: Fit, problem: TabularSpace, given: Values | Callable | None) -> np.ndarray:
    fitted = fit.model.noise[1].weights
    if given is None and fitted is not None and (np.asarray(fitted) != 1).any():
        raise InputError(
            "The fit's residual has `weights`, and its scale is relative to them. Give their "
            "values in the new `mdp` as `weights`."
        )
    return problem.checked_weights(1.0 if given is None else given)


def _unanchored(fit: Fit, problem: TabularSpace) -> np.ndarray:
    """Boolean (A,): the actions that have a residual."""
    if (position := fit.model.noise[1].anchor) is None:
        return np.ones(problem.n_actions, bool)
    anchor = fit.space.actions[[position]]
    if (found := match(anchor, problem.actions)[0]) < 0:
        raise InputError(
            f"`mdp` lacks the action {listing(anchor)}, which anchors the fit's residual. Its own "
            f"are {listing(problem.actions, 5)}."
        )
    return np.arange(problem.n_actions) != found


def _effects(
    fit: Fit, space: Space, problem: TabularSpace, terms: Sequence[RandomEffects]
) -> dict[str, UnitDraw]:
    brought_in = [StepCost(problem)] * (StepCost.name in fit.effects)
    made = [effects_term(space, each) for each in [*terms, *brought_in]]
    if sorted(names := [term.name for term in made]) != sorted(fit.effects):
        raise InputError(
            "`terms` must be the fit's own, so that they can make their columns in the new `mdp`. "
            f"The fit has {listing(fit.effects) or 'none'}, and `terms` has "
            f"{listing(names) or 'none'}."
        )
    return {term.name: effects_of(problem.checked_features(term.features).values) for term in made}


def _filled(
    value: Values | Callable, problem: TabularSpace, name: str, default: np.ndarray | float
) -> np.ndarray:
    """An (S, A) array, with `default` at the pairs that a labelled `value` leaves out."""
    array = problem.aligned(cast(Values, value), problem.actions, name)
    is_labelled = hasattr(value, "keys") or hasattr(value, "dims")
    return np.where(np.isnan(array), default, array) if is_labelled else array


def _new_reward(
    given: Values | Callable | None, fitted: TabularSpace, embedding: Embedding
) -> np.ndarray:
    problem = embedding.changed
    opened = problem.available & ~embedding.pairs(fitted.available)
    if given is not None and not opened.any():
        raise InputError(
            "`new_reward` is for pairs that `mdp` makes available, but there are none. "
            "To move the reward of the others, use `reward_change`."
        )
    array = problem.aligned(
        np.nan if given is None else cast(Values, given), problem.actions, "new_reward"
    )
    missing = opened & ~np.isfinite(array)
    if missing.any():
        raise InputError(
            f"`mdp` opens {problem.describe_pairs(missing)} that the fit knows no reward for, such "
            f"as {problem.describe_pair(np.argmax(missing))}. Give their reward in `new_reward`, "
            "or rule them out with `available`."
        )
    return np.where(opened, array, 0.0)


def _find(wanted: pd.Index, names: pd.Index, argument: str) -> np.ndarray:
    if not len(names):
        raise InputError(f"The fit has no features, so leave `{argument}` out.")
    found = match(wanted, names)
    if (found < 0).any():
        unknown = wanted[np.argmin(found)]
        raise InputError(
            f"`{argument}`: the fit has no feature {show(unknown)}. The nearest are "
            f"{nearest(unknown, names)}."
        )
    if len(set(found)) < len(found):
        raise InputError(f"`{argument}` names a feature twice: {listing(wanted)}. Keep one.")
    return found


def _by_feature(given: ByFeature | None, names: pd.Index, argument: str) -> dict[int, float]:
    if given is None:
        return {}
    for name, number in given.items():
        if not (isinstance(number, Real) and np.isfinite(float(number))):
            raise InputError(f"`{argument}`: {show(name)} needs a finite number, not {number!r}.")
    if not len(given):
        return {}
    found = _find(as_index(list(given.keys())).to_flat_index(), names, argument)
    return {int(i): float(number) for i, (_, number) in zip(found, given.items(), strict=True)}


def _final(problem: TabularSpace, embedding: Embedding) -> np.ndarray:
    """The final value of the fitted or the changed problem, over the changed one's states."""
    value = np.zeros(problem.n_states) if problem.final_value is None else problem.final_value
    return value if problem is embedding.changed else embedding.per_state(value)


def _describe(venue: Venue, embedding: Embedding, has_learnt_discount: bool) -> list[str]:
    fitted, problem = venue.fitted, venue.problem
    before = embedding.pairs(fitted.available)
    masks = {
        "the dynamics of {}": problem.available & before & ~embedding.same_moves(fitted),
        "{} ruled out": before & ~problem.available,
        "{} opened": problem.available & ~before,
    }
    words = [
        text.format(problem.describe_pairs(mask)) for text, mask in masks.items() if mask.any()
    ]
    if not np.array_equal(_final(fitted, embedding), _final(problem, embedding)):
        words.append("the final value")
    for name in ("discount", "temperature", "horizon"):
        old, new = getattr(fitted, name), getattr(problem, name)
        if name == "discount" and has_learnt_discount and not venue.keeps_discount:
            words.append(f"the discount from the learnt one to {new:.10g}")
        elif old != new:
            words.append(f"the {name} from {old:.10g} to {new:.10g}")
    return words
