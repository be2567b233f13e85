"""Take a user's functions out of a fit to save it, and put them back on loading."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from bayes_irl.data.labels import listing, show
from bayes_irl.engines.basis_fit import BasisFit
from bayes_irl.errors import InputError
from bayes_irl.model.terms.noise import PairNoise
from bayes_irl.model.terms.random_effects import RandomEffects
from bayes_irl.model.terms.term import ColumnTerm, Term
from bayes_irl.spaces.basis.log import thin
from bayes_irl.spaces.basis.space import ContinuousMDP, FeatureFunctions
from bayes_irl.spaces.space import StateFunction
from bayes_irl.storage import stand_ins
from bayes_irl.storage.migrations import NO_PRIORS
from bayes_irl.storage.stand_ins import AbsentSimulator, Remembered

LAST_STATES = 200


class Place(NamedTuple):
    """Where a function belongs: an `argument` of `load`, and any `key` within that."""

    argument: str
    key: Hashable
    what: str  # as a message names it
    checked: Callable[[Callable], StateFunction]  # makes a function's results arrays


type Swap = Callable[[Place, Callable], Callable]


def without_functions(fit: BasisFit) -> BasisFit:
    """With each function's values at the default states in its place."""
    logged, grids = fit.default_states()
    # The states where episodes stop are the ones that tell one `terminal` from another.
    log = fit.survey.demos.to_log()
    last = np.delete(fit.survey.log.states, log.state[log.action >= 0], axis=0)
    drawn = np.vstack([grids, last[thin(len(last), LAST_STATES)]])

    def swap(place: Place, function: Callable) -> Callable:
        if place.argument == "simulator":
            return AbsentSimulator(stand_ins.simulated_moves(fit.survey.space, fit.shown))
        return stand_ins.remember(function, place.checked(function), logged, drawn)

    estimate = fit.least_squares
    return replace(
        _swapped(fit, swap),
        saved_least_squares=(estimate.coefficients, *estimate.on_basis),
        why_no_refit=NO_PRIORS if fit.why_no_refit == NO_PRIORS else None,
    )


def with_functions(
    fit: BasisFit, given: Mapping[str, Callable], features: Mapping, terms: Sequence[RandomEffects]
) -> BasisFit:
    """Each function that is passed is checked, and takes the place of its saved values."""
    mdp = cast(ContinuousMDP, fit.space)
    passed: dict[tuple[str, Hashable], Callable] = {(name, None): f for name, f in given.items()}
    passed |= {("features", name): f for name, f in mdp.checked_features(features).items()}
    for term in terms:
        columns = mdp.checked_features(term.columns(mdp))
        passed |= {("terms", (getattr(term, "name", None), name)): f for name, f in columns.items()}
    missing = []

    def swap(place: Place, saved: Callable) -> Callable:
        if (function := passed.pop(place[:2], None)) is None:
            if isinstance(saved, Remembered | AbsentSimulator):
                missing.append(place.argument)
            if isinstance(saved, Remembered):
                return replace(saved, what=place.what, argument=place.argument)
            return saved
        if isinstance(saved, AbsentSimulator):
            stand_ins.check_simulator(saved.moves, mdp.replace(simulator=function), fit.shown)
        else:
            what = f"`{place.argument}`" + ("" if place.key is None else f": {show(place.key)}")
            stand_ins.check_same(saved, place.checked(function), fit.shown, what)
        return function

    whole = _swapped(fit, swap)
    for argument, key in passed:
        if argument == "features":
            known = listing(fit.feature_names, 30) or "none"
            raise InputError(
                f"`features`: the saved fit has no feature {show(key)}. It has {known}."
            )
        raise InputError(
            f"`{argument}`: the saved fit was made with no such function. Leave it out."
        )
    reason = fit.why_no_refit
    if missing and not reason:
        arguments = ", ".join(f"{name}=..." for name in dict.fromkeys(missing))
        reason = f"A file cannot hold Python functions. Pass them with `load(path, {arguments})`."
    lacking = bool(set(missing) - {"simulator", "weights"})
    return replace(whole, why_no_refit=reason, lacks_functions=lacking)


def _swapped(fit: BasisFit, swap: Swap) -> BasisFit:
    mdp = cast(ContinuousMDP, fit.space)

    def on_pairs(argument: str, key: Hashable, what: str, function: Callable) -> Callable:
        return swap(Place(argument, key, what, lambda f: mdp.pair_function(f, what)), function)

    def term_with(term: Term) -> Term:
        if isinstance(term, PairNoise) and callable(term.weights):
            return replace(term, weights=on_pairs("weights", None, "`weights`", term.weights))
        if not isinstance(term, ColumnTerm):
            return term
        is_own, functions = term is fit.model.coefficients, FeatureFunctions()
        for name, function in cast(FeatureFunctions, term.features).items():
            where = ("features", name) if is_own else ("terms", (term.name, name))
            functions[name] = on_pairs(*where, f"the feature {show(name)}", function)
        return replace(term, features=functions)

    places = (
        Place("terminal", None, "`terminal`", lambda f: mdp.replace(terminal=f).is_terminal),
        Place("basis", None, "your own basis", lambda f: f),
        Place("simulator", None, "the simulator", lambda f: f),
    )
    own = {p.argument: swap(p, f) for p in places if callable(f := getattr(mdp, p.argument))}
    task = replace(fit.model.task, space=mdp.replace(**own))
    return fit.rebound(
        replace(fit.model, terms=tuple(map(term_with, fit.model.terms)), tasks=(task,))
    )
