"""The arguments of `counterfactual`, checked and turned into one change of problem and reward."""

from numbers import Real

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import ByFeature, FeatureSet, Flags, Values
from bayes_irl.data.display import counted
from bayes_irl.data.labels import as_index, listing, match, nearest, show
from bayes_irl.decisions.questions import Change, Embedding
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.spaces.tabular.features import align_features
from bayes_irl.spaces.tabular.space import TabularSpace


def changed_problem(
    fitted: TabularSpace, mdp: TabularSpace | None, discount: float | None, available: Flags | None
) -> Embedding:
    problem = fitted if mdp is None else mdp
    replaced: dict[str, object] = {} if discount is None else {"discount": discount}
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
    if replaced:
        problem = problem.replace(**replaced)
    positions = []
    for kind in ("states", "actions"):
        old, new = getattr(fitted, kind), getattr(problem, kind)
        positions.append(match(old, new))
        if (positions[-1] < 0).any():
            raise InputError(
                f"`mdp` lacks the fitted {kind} {listing(old[positions[-1] < 0], 5)}: its own are "
                f"{listing(new, 5)}. Give it the same labels, as `posterior.mdp.replace("
                "transitions=...)` does, and rule things out with `available` or `terminal`."
            )
    return Embedding(problem, *positions)


def read_change(
    fit: Fit,
    embedding: Embedding,
    initial: np.ndarray,
    *,
    reward_change: Values | None,
    coefficients: ByFeature | None,
    coefficient_change: ByFeature | None,
    features: FeatureSet | None,
    new_reward: Values | None,
) -> tuple[Change, list[str]]:
    """The change, and each of its parts in words."""
    fitted, problem, names = fit.rewards().problem, embedding.changed, fit.feature_names
    if problem.is_terminal[embedding.states[initial > 0]].all():
        raise InputError("Every initial state is terminal in `mdp`. Give another `initial`.")
    words = _describe(fitted, embedding)
    offset = _new_reward(new_reward, fitted, embedding)
    if reward_change is not None:
        filled = _filled(reward_change, problem, "reward_change", 0.0)
        change = problem.pair_array(filled, "reward_change")
        offset += change
        words.append(f"the reward of {counted((change != 0).sum(), 'pair')}")

    columns = fit.survey.columns(fit.model.coefficients.features, fit.survey.at())
    old = np.moveaxis(embedding.pairs(np.moveaxis(columns, 2, 0)), 0, 2)
    new = old.copy()
    if features is not None:
        given = align_features(features, problem)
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
        offset += number * new[..., index]
        how = f"set to {number:g}" if index in fixed else f"moved by {number:+g}"
        words.append(f"the coefficient of {show(names[index])} {how}")
    per_coefficient[..., list(fixed)] = -old[..., list(fixed)]
    return Change(fitted, embedding, offset, per_coefficient, initial), words


def _filled(
    value: Values, problem: TabularSpace, name: str, default: np.ndarray | float
) -> np.ndarray:
    """An (S, A) array, with `default` at the pairs that a labelled `value` leaves out."""
    array = problem.aligned(value, problem.actions, name)
    is_labelled = hasattr(value, "keys") or hasattr(value, "dims")
    return np.where(np.isnan(array), default, array) if is_labelled else array


def _new_reward(given: Values | None, fitted: TabularSpace, embedding: Embedding) -> np.ndarray:
    problem = embedding.changed
    opened = problem.available & ~embedding.pairs(fitted.available)
    if given is not None and not opened.any():
        raise InputError(
            "`new_reward` is for pairs that `mdp` makes available, but there are none. "
            "To move the reward of the others, use `reward_change`."
        )
    array = problem.aligned(np.nan if given is None else given, problem.actions, "new_reward")
    missing = opened & ~np.isfinite(array)
    if missing.any():
        raise InputError(
            f"`mdp` opens {counted(missing.sum(), 'pair')} that the fit knows no reward for, such "
            f"as {problem.describe_pair(np.argmax(missing))}. Give their reward in `new_reward`, "
            "or rule them out with `available`."
        )
    return np.where(opened, array, 0.0)


def _find(wanted: pd.Index, names: pd.Index, argument: str) -> np.ndarray:
    if not len(names):
        raise InputError(f"The fit has no features, so `{argument}` has nothing to change.")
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


def _describe(fitted: TabularSpace, embedding: Embedding) -> list[str]:
    problem, before = embedding.changed, embedding.pairs(fitted.available)
    masks = {
        "the dynamics of {}": problem.available & before & ~embedding.same_moves(fitted),
        "{} ruled out": before & ~problem.available,
        "{} opened": problem.available & ~before,
    }
    words = [text.format(counted(mask.sum(), "pair")) for text, mask in masks.items() if mask.any()]
    for name in ("discount", "temperature"):
        old, new = getattr(fitted, name), getattr(problem, name)
        if old != new:
            words.append(f"the {name} from {old:.10g} to {new:.10g}")
    return words
