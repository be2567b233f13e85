"""A posterior over continuous states as the contents of an archive, and back.

As in `results.storage`, the field names of the records are part of the file format.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import listing, show
from bayes_irl.engines.closed_form.basis.draws import ContinuousDraws
from bayes_irl.engines.closed_form.basis.policy import SoftmaxPolicy
from bayes_irl.errors import InputError
from bayes_irl.front.continuous_policy import ContinuousReward
from bayes_irl.results.continuous import ContinuousFit
from bayes_irl.results.slices import Slicer
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.log import thin
from bayes_irl.spaces.basis.network import Network
from bayes_irl.spaces.basis.resolution import Ripples
from bayes_irl.spaces.basis.space import ContinuousMDP
from bayes_irl.storage import functions
from bayes_irl.storage.archive import write_archive
from bayes_irl.storage.records import pack_log, readable_groups, record, unpack_log

_LAST_STATES = 200


class Parts(NamedTuple):
    """All that a `ContinuousPosterior` answers from."""

    fit: ContinuousFit
    demos: Demonstrations
    features: dict
    settings: dict[str, str]
    least_squares: ContinuousReward


def save_continuous(parts: Parts, path: Any) -> None:
    fit, demos, features, settings, estimate = parts
    mdp, result, slicer = fit.mdp, fit.result, Slicer(fit, demos)
    logged = np.unique(np.vstack([fit.shown, slicer.sample.states]), axis=0)
    # The states where episodes stop are the ones that tell one `terminal` from another.
    log = demos.to_log()
    last = np.delete(slicer.log.states, log.state[log.action >= 0], axis=0)
    drawn = np.vstack([slicer.default_states(), last[thin(len(last), _LAST_STATES)]])
    extra = result.basis.extra

    def pack(function: Any, checked: Any) -> dict[str, Any] | None:
        return function and functions.pack_function(function, checked, logged, drawn)

    contents = {
        "kind": "continuous",
        "problem": {name: getattr(mdp, name) for name in ("actions", "discount", "temperature")},
        "log": pack_log(demos),
        "settings": settings,
        "fit": record(fit, "mdp", "features", "result"),
        "known_states": np.vstack([logged, drawn]),
        "features": [
            pack(each, mdp.pair_function(each, "a feature")) for each in features.values()
        ],
        "terminal": pack(mdp.terminal, mdp.is_terminal),
        "simulator": mdp.simulator and {"moves": functions.simulated_moves(mdp, fit.shown)},
        "basis_choice": mdp.basis if isinstance(mdp.basis, str) else pack(extra, extra),
        "basis": record(result.basis, "extra", "features"),
        "network": extra.layers if isinstance(extra, Network) else None,
        "draws": record(result, "basis", "mle", "ripples"),
        "ripples": result.ripples and record(result.ripples),
        "mle": record(result.mle, "basis"),
        "least_squares": [estimate.coefficients, *estimate.on_basis],
    }
    tree, reward = fit.tree(None), fit.band("reward", 0.9, fit.shown)
    write_archive(path, contents, readable_groups(tree, reward))


def restore_continuous(
    contents: dict[str, Any], features: Any, terminal: Any, simulator: Any, basis: Any
) -> Parts:
    """Each function that is given is checked, and takes the place of its saved values."""
    fields = contents["fit"]
    mdp = _problem(contents, terminal, simulator, basis)
    features = _features(contents, mdp, features)
    columns = Basis(**contents["basis"])
    if contents["network"] is not None:
        columns = replace(columns, extra=Network(columns, tuple(contents["network"])))
    elif callable(mdp.basis):
        columns = replace(columns, extra=mdp.basis)
    function, plain = mdp.feature_function(features)[1], columns.without_features()
    result = ContinuousDraws(
        replace(columns, features=function),
        mle=SoftmaxPolicy(plain, **contents["mle"]),
        ripples=Ripples(**contents["ripples"]) if contents.get("ripples") else None,
        **contents["draws"],
    )
    fit = ContinuousFit(mdp, features=function, result=result, **fields)
    coefficients, reward, potential = contents["least_squares"]
    estimate = ContinuousReward(
        coefficients, fit.feature_names, mdp, fit.columns, plain, reward, potential
    )
    return Parts(fit, unpack_log(contents["log"]), features, contents["settings"], estimate)


def _problem(contents: dict[str, Any], terminal: Any, simulator: Any, basis: Any) -> ContinuousMDP:
    known, choice = contents["known_states"], contents["basis_choice"]
    saved = {
        "terminal": functions.unpack_function(
            contents["terminal"], known, "`terminal`", "terminal"
        ),
        "simulator": contents["simulator"] and functions.AbsentSimulator(**contents["simulator"]),
        "basis": choice
        if isinstance(choice, str)
        else functions.unpack_function(choice, known, "your own basis", "basis"),
    }
    given = {"terminal": terminal, "simulator": simulator, "basis": basis}
    given = {name: function for name, function in given.items() if function is not None}
    for name in given:
        if not callable(saved[name]):
            raise InputError(
                f"`{name}`: the saved fit was made with no such function. Leave it out."
            )
    mdp = ContinuousMDP(**contents["problem"], **saved | given)
    for name, function in (("terminal", mdp.is_terminal), ("basis", basis)):
        if name in given:
            functions.check_same(saved[name], function, known, f"`{name}`")
    if "simulator" in given:
        functions.check_simulator(contents["simulator"]["moves"], mdp, contents["fit"]["shown"])
    return mdp


def _features(contents: dict[str, Any], mdp: ContinuousMDP, given: Any) -> dict:
    known, names = contents["known_states"], contents["fit"]["feature_names"]
    features = {
        name: functions.unpack_function(packed, known, f"the feature {show(name)}", "features")
        for name, packed in zip(names, contents["features"], strict=True)
    }
    mdp.feature_function(given)
    for name, function in (given or {}).items():
        if name not in features:
            raise InputError(
                f"`features`: the saved fit has no feature {show(name)}. It has "
                f"{listing(names, 30) or 'none'}."
            )
        what = f"`features`: {show(name)}"
        functions.check_same(features[name], mdp.pair_function(function, what), known, what)
        features[name] = function
    return features
