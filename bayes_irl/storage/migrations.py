"""From the contents of each earlier format to those of the next, in plain values alone."""

import re
from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayes_irl.storage.records import TAG, THE_MODEL, Tree

NO_PRIORS = (
    "The file is from before bayes_irl saved a continuous fit's priors. Call `fit(posterior.demos, "
    "posterior.mdp, posterior.features, ...)` with the keywords of the first fit, after passing "
    "any Python functions back to `load`."
)


def _from_1(old: Tree) -> Tree:
    """Format 2 added parts to a continuous fit."""
    if old["kind"] == "finite":
        return old
    basis = {"feature_mixing": None, "stretch": 1.0, "reach": None, "extra_variance": 0.0}
    return old | {
        "fit": old["fit"] | {"log_trouble": [], "whole_columns": []},
        "basis": old["basis"] | basis | {"linear_range": 3.0},
        "draws": old["draws"] | {"faint": False},
        "ripples": None,
    }


def _from_2(old: Tree) -> Tree:
    """Format 3 holds a model of terms and tasks, and tags each record."""
    return _finite_from_2(old) if old["kind"] == "finite" else _continuous_from_2(old)


def _from_3(old: Tree) -> Tree:
    """Format 4 only added kinds of record, and lets NUTS leave out its log policies."""
    return old


def _from_4(old: Tree) -> Tree:
    """Format 5 only added the prior for a schedule in which like meets like."""
    return old


MIGRATIONS: dict[int, Callable[[Tree], Tree]] = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}


def _finite_from_2(old: Tree) -> Tree:
    priors, mixture, samples = old["priors"], old["closed_form"], old["samples"]
    uncertainty = old["uncertainty"] and _record("dynamics uncertainty", old["uncertainty"])
    space = _record("mdp", old["problem"], uncertainty=uncertainty)
    likelihood = _record("known policy", log_policy=old["model"]["known_log_policy"])
    is_default = priors["potential"]["description"].endswith("too wide to matter")
    model = _model(
        _record("task", space=space, likelihood=_choices(old["log"]) if old["log"] else likelihood),
        _record(
            "features", names=old["feature_names"], values=old["model"]["features"], variable=None
        ),
        priors["coefficients"],
        priors["scales"],
        priors["weights"],
        None if is_default else priors["potential"],
    )
    # Its features were not centred, and its draws were the linear model's own.
    result = _record(
        "mixture",
        mixture,
        arrays=_record("arrays", model=THE_MODEL, centring=False, spreads=None, offset=0.0),
        components=[
            _record("component", each, error_gradient=each["push"], spreads=None)
            for each in mixture["components"]
        ],
        scales=_record("scale posterior", mixture["scales"]),
        shape=_record("skew", mixture["shape"], open_span=None, stretched=False, stratified=False),
        spread_density=None,
        consistent=False,
        correction=None,
    )
    chains = samples["chains"] if samples else 1
    if samples:
        stored, statistics = _record("draws", samples["stored"]), _mapping(samples["statistics"])
        result = _record(
            "samples", samples, approximation=result, stored=stored, statistics=statistics
        )
    settings = _settings(bool(samples), mixture["n_draws"], chains, mixture["seed"])
    fit = _record(
        "finite fit",
        model=THE_MODEL,
        settings=settings,
        result=result,
        population=None,
        bands=_mapping({}),
    )
    return {"model": model, "fit": fit}


def _continuous_from_2(old: Tree) -> Tree:
    fit, draws, words = old["fit"], old["draws"], old["settings"]

    def function(packed: Tree | str | None) -> Tree | str | None:
        if not isinstance(packed, dict):
            return packed
        if packed["kind"] == "values":
            states = old["known_states"][: len(packed["values"])]
            return _record("function values", states=states, values=packed["values"])
        return _record(
            {"term": "power feature", "outside": "outside"}[packed["kind"]], packed["fields"]
        )

    own_basis = function(old["basis_choice"])
    space = _record(
        "continuous mdp",
        old["problem"],
        simulator=old["simulator"] and _record("simulated moves", old["simulator"]),
        terminal=function(old["terminal"]),
        basis=own_basis,
    )
    # Only words were kept of the priors, and the draws tell their widths and which were learnt.
    root = sparse.diags_array(np.sqrt(draws["prior_share"] / draws["coefficients"].var(axis=0)))
    scales = zip(
        draws["residual_scale"].T,
        (words["Residual scales"].removeprefix("state ").split(", action ") * 2),
        strict=False,
    )
    potential = _gaussian(sparse.eye_array(1), words["Potential prior"])
    functions = list(map(function, old["features"]))
    model = _model(
        _record("task", space=space, likelihood=_choices(old["log"])),
        _record("feature functions", names=fit["feature_names"], functions=functions),
        _gaussian(root, words["Coefficient prior"]),
        [
            {"fixed": None if np.ptp(each) else each[0], "log_density": None, "description": text}
            for each, text in scales
        ],
        None,
        None if words["Potential prior"] == "flat" else potential,
    )

    plain = _record("basis", old["basis"], extra=None, feature_mixing=None)
    if old["network"] is not None:
        plain = plain | {"extra": _record("network", scaler=plain, layers=old["network"])}
    ripples = old["ripples"]
    result = _record(
        "continuous draws",
        draws,
        basis=plain | {"feature_mixing": old["basis"]["feature_mixing"]},
        extrapolation=draws["strays"],
        mle=_record("softmax policy", old["mle"], basis=plain),
        statistics=_mapping(draws["statistics"]),
        truncation=ripples
        and _record("truncation error", ripples, variances=_mapping(ripples["variances"])),
        blind_within_noise=draws["faint"],
    )
    seed, chains = int(re.findall(r"\d+", words["Method"])[-1]), draws["chains"]
    fit = _record(
        "continuous fit",
        fit,
        model=THE_MODEL,
        settings=_settings(bool(draws["statistics"]), len(draws["q"]) // chains, chains, seed),
        result=result,
        population=None,
        why_no_refit=NO_PRIORS,
        lacks_correlations=words["Coefficient prior"] == "MultivariateNormal",
        least_squares=old["least_squares"],
    )
    return {"model": model, "fit": fit}


def _model(
    task: Tree,
    features: Tree,
    prior: Tree,
    scales: list[Tree],
    weights: np.ndarray | None,
    potential: Tree | None,
) -> Tree:
    state, action = (
        {"name": name, "scales": [_record("scale", scale, name=name)]}
        for name, scale in zip(("state", "action"), scales, strict=True)
    )
    coefficients = _record(
        "coefficients",
        name="coefficients",
        scales=[],
        features=features,
        prior=_record("gaussian prior", prior),
        group=np.full(len(prior["mean"]), -1),
        is_gaussian=True,
    )
    terms = [
        coefficients,
        _record("state noise", state),
        _record("pair noise", action, weights=weights),
    ]
    potential = potential and _record("gaussian prior", potential)
    return _record("model", terms=terms, tasks=[task], potential_prior=potential, people=None)


def _choices(log: Tree) -> Tree:
    """A log listed the states where episodes ended, and did not flag the moves."""
    terminated = None
    if log["terminal"] is not None:
        terminated = np.append(log["states"].isin(log["terminal"]), False)[log["next_state"]]
    log = _record("log", log, terminated=terminated, persons=None, person=None, weight=None)
    return _record("choices", demonstrations=_record("demonstrations", log=log))


def _gaussian(root: sparse.sparray, description: str) -> Tree:
    return {
        "mean": np.zeros(root.shape[0]),
        "root": sparse.csr_array(root),
        "description": description,
    }


def _settings(is_nuts: bool, draws: int, chains: int, seed: int) -> Tree:
    method = "nuts" if is_nuts else "closed_form"
    return _record("settings", method=method, draws=draws, chains=chains, seed=seed)


def _mapping(values: Tree) -> Tree:
    return _record("mapping", items=[list(pair) for pair in values.items()])


def _record(tag: str, same: Tree | None = None, /, **changed: object) -> Tree:
    """Keys that the schema does not list are ignored."""
    return {TAG: tag} | (same or {}) | changed
