"""The posterior as an ArviZ DataTree, whose large variables are drawn when first used."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core import indexing

from bayes_irl.data.labels import match
from bayes_irl.engines.closed_form.tabular.evidence import has_default_potential
from bayes_irl.engines.closed_form.tabular.model import Draws
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.engines.prior_draws import draw_prior
from bayes_irl.errors import InputError
from bayes_irl.memory import require_memory
from bayes_irl.progress import progress_bar
from bayes_irl.results.fitted import TERMS, Fitted

DIMENSIONS = {
    "coefficients": ("feature",),
    "residual_scale": ("term",),
    "reward": ("state", "action"),
    "least_squares_reward": ("state", "action"),
    "potential": ("state",),
    "policy": ("state", "action"),
}
CHOICES = ("chain", "draw", "choice")
# ArviZ has no weights for observations, so a long log is sampled to keep its arrays small.
MOST_CHOICES = 10_000


class _Deferred(xr.backends.BackendArray):
    def __init__(
        self, shape: tuple[int, ...], compute: Callable[[], np.ndarray], dtype: type
    ) -> None:
        self.shape, self.dtype, self._compute = shape, np.dtype(dtype), cache(compute)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda basic: self._compute()[basic]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self._compute(),)

    def __deepcopy__(self, memo: dict) -> "_Deferred":
        return self


def deferred(
    dimensions: tuple[str, ...],
    shape: tuple[int, ...],
    compute: Callable[[], np.ndarray],
    dtype: type = float,
) -> xr.Variable:
    """A variable whose values are computed once, when something first reads them."""
    lazy: Any = indexing.LazilyIndexedArray(_Deferred(shape, compute, dtype))
    return xr.Variable(dimensions, indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy)))


def coordinate(labels: pd.Index) -> np.ndarray:
    """Labels as ArviZ can plot and save them: those of several parts or mixed types are text."""
    if labels.nlevels > 1:
        return np.array([f"({', '.join(map(str, label))})" for label in labels], dtype=object)
    values = labels.to_numpy()
    return values if values.dtype.kind in "iufM" else np.array(list(map(str, labels)), dtype=object)


def posterior_tree(fitted: Fitted) -> xr.DataTree:
    problem, result = fitted.problem, fitted.result
    leading = (fitted.chains, result.n_draws // fitted.chains)
    coordinates = _coordinates(fitted, leading)

    def collect(name: str) -> np.ndarray:
        shape = [len(coordinates[axis]) for axis in DIMENSIONS[name]]
        require_memory(
            result.n_draws * math.prod(shape),
            f"Holding every draw of the {name.replace('_', ' ')}",
            "Use `summary`, which streams, or fit with fewer `draws`.",
        )
        held = np.empty((result.n_draws, *shape))
        with progress_bar("Drawing", result.n_draws, "draws", fitted.progress) as bar:
            for positions, draws in result.batches():
                values = fitted.unit(name) * fitted.finder.values(name, draws)
                held[positions] = np.moveaxis(values, -1, 0)
                bar.update(len(positions))
        return held.reshape(*leading, *shape)

    variables = {}
    small = {"coefficients": result.coefficient_draws, "residual_scale": result.scale_draws}
    for name, dimensions in DIMENSIONS.items():
        shape = (*leading, *(len(coordinates[axis]) for axis in dimensions))
        if name not in small:
            variables[name] = deferred(
                ("chain", "draw", *dimensions), shape, partial(collect, name)
            )
        elif len(small[name]):
            values = problem.temperature * small[name].T.reshape(shape)
            variables[name] = xr.Variable(("chain", "draw", *dimensions), values)
    if not fitted.model.n_features:
        del coordinates["feature"]

    statistics = result.statistics if isinstance(result, Samples) else {}
    tree = with_statistics(xr.Dataset(variables, coordinates), statistics)
    if fitted.demos is not None:
        for name, group in _choice_groups(fitted, leading).items():
            tree[name] = group
    return tree


def prior_tree(fitted: Fitted, draws: int, seed: int) -> xr.DataTree:
    """The groups `prior` and, given a log, `prior_predictive` and `observed_data`."""
    model, rng = fitted.model, np.random.default_rng([seed, 8])
    if not has_default_potential(model):
        raise InputError(
            "With a `potential_prior`, the prior has no direct sampler. Run NUTS on "
            '`numpyro_model` with its factor "choices" blocked, or fit without that prior.'
        )
    require_memory(
        draws * (4 * model.counts.size + MOST_CHOICES), "These prior draws", "Lower `draws`."
    )
    with progress_bar("Drawing", draws, "draws", fitted.progress) as bar:
        drawn = draw_prior(model, draws, rng, bar.update)
    variables = {}
    for name, dimensions in DIMENSIONS.items():
        if name != "least_squares_reward" and len(values := fitted.finder.values(name, drawn)):
            values = fitted.unit(name) * np.moveaxis(values, -1, 0)[None]
            variables[name] = ("chain", "draw", *dimensions), values
    coordinates = _coordinates(fitted, (1, draws))
    if not model.n_features:
        del coordinates["feature"]
    groups = {"prior": xr.Dataset(variables, coordinates)}
    if fitted.demos is not None:
        state, action = sampled_choices(fitted)
        simulated = _simulate(fitted.finder.values("policy", drawn), state, rng)
        groups["prior_predictive"] = _by_choice(
            fitted, state, xr.Variable(CHOICES, simulated[None])
        )
        groups["observed_data"] = _by_choice(fitted, state, xr.Variable("choice", action))
    return xr.DataTree.from_dict(groups)


def sampled_choices(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """The state and action of every choice, or in a long log of `MOST_CHOICES` random ones.

    The sample depends on the log alone, so that any two fits of it can be compared.
    """
    assert fitted.demos is not None
    states = pd.unique(match(fitted.demos.states, fitted.problem.states))
    actions = pd.unique(match(fitted.demos.actions, fitted.problem.actions))
    ends = np.cumsum(fitted.model.counts[np.ix_(states, actions)])
    total = max(round(ends[-1]), 1)
    chosen = np.random.default_rng(0).choice(total, min(total, MOST_CHOICES), replace=False)
    pairs = np.searchsorted(ends, (np.sort(chosen) + 0.5) * ends[-1] / total)
    return states[pairs // len(actions)], actions[pairs % len(actions)]


def _choice_groups(fitted: Fitted, leading: tuple[int, int]) -> dict[str, xr.Dataset]:
    """The unit is one choice: leaving out a state's whole count would ask another question."""
    result, (state, action) = fitted.result, sampled_choices(fitted)
    shape = (*leading, len(state))

    def collect(values: Callable[[Draws], np.ndarray], dtype: type) -> np.ndarray:
        require_memory(math.prod(shape), "Holding every draw of each choice", "Lower `draws`.")
        held: np.ndarray = np.empty((result.n_draws, len(state)), dtype)
        with progress_bar("Drawing", result.n_draws, "draws", fitted.progress) as bar:
            for positions, draws in result.batches():
                held[positions] = values(draws)
                bar.update(len(positions))
        return held.reshape(shape)

    def log_likelihood() -> np.ndarray:
        return collect(lambda draws: draws.log_policy[state, action].T, float)

    def predictive() -> np.ndarray:
        rng = np.random.default_rng([result.approximation.seed, 7])
        return collect(
            lambda draws: _simulate(fitted.finder.values("policy", draws), state, rng), int
        )

    variables = {
        "log_likelihood": deferred(CHOICES, shape, log_likelihood),
        "posterior_predictive": deferred(CHOICES, shape, predictive, int),
        "observed_data": xr.Variable("choice", action),
    }
    return {name: _by_choice(fitted, state, each) for name, each in variables.items()}


def _simulate(policy: np.ndarray, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An action's position (draws, choices) in each of the given states, from (S, A, draws)."""
    edges = np.cumsum(policy, axis=1)
    level = rng.random((len(state), policy.shape[2])) * edges[state, -1]
    action = np.zeros(level.shape, int)
    for position in range(policy.shape[1] - 1):
        action += edges[state, position] <= level
    return action.T


def _by_choice(fitted: Fitted, state: np.ndarray, variable: xr.Variable) -> xr.Dataset:
    coordinates: dict[Any, Any] = {axis: np.arange(size) for axis, size in variable.sizes.items()}
    coordinates["choice_state"] = "choice", coordinate(fitted.problem.states)[state]
    sizes = {"choices_in_log": round(fitted.model.counts.sum())}
    return xr.Dataset({"chosen": variable}, coordinates, sizes)


def _coordinates(fitted: Fitted, leading: tuple[int, int]) -> dict[str, np.ndarray]:
    return {
        "chain": np.arange(leading[0]),
        "draw": np.arange(leading[1]),
        "feature": coordinate(fitted.feature_names),
        "term": coordinate(TERMS),
        "state": coordinate(fitted.problem.states),
        "action": coordinate(fitted.problem.actions),
    }


def with_statistics(posterior: xr.Dataset, statistics: dict[str, np.ndarray]) -> xr.DataTree:
    """The tree of a posterior and of NUTS's statistics (chains, draws), if NUTS ran."""
    method = "nuts" if statistics else "closed_form"
    groups = {"posterior": posterior.assign_attrs(inference_library="bayes_irl", method=method)}
    if statistics:
        variables = {name: (("chain", "draw"), each) for name, each in statistics.items()}
        indices = {axis: posterior[axis] for axis in ("chain", "draw")}
        groups["sample_stats"] = xr.Dataset(variables, indices)
    return xr.DataTree.from_dict(groups)
