"""The posterior as an ArviZ DataTree, whose large variables are drawn when first used."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core import indexing

from bayes_irl.inference.samples import Samples
from bayes_irl.numerics.memory import require_memory
from bayes_irl.numerics.progress import progress_bar
from bayes_irl.results.fitted import TERMS, Fitted

DIMENSIONS = {
    "coefficients": ("feature",),
    "residual_scale": ("term",),
    "reward": ("state", "action"),
    "least_squares_reward": ("state", "action"),
    "potential": ("state",),
    "policy": ("state", "action"),
}


class _Deferred(xr.backends.BackendArray):
    def __init__(self, shape: tuple[int, ...], compute: Callable[[], np.ndarray]) -> None:
        self.shape, self.dtype, self._compute = shape, np.dtype(float), cache(compute)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda basic: self._compute()[basic]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self._compute(),)

    def __deepcopy__(self, memo: dict) -> "_Deferred":
        return self


def deferred(
    dimensions: tuple[str, ...], shape: tuple[int, ...], compute: Callable[[], np.ndarray]
) -> xr.Variable:
    """A variable whose values are computed once, when something first reads them."""
    lazy = indexing.LazilyIndexedArray(_Deferred(shape, compute))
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
    coordinates = {
        "chain": np.arange(leading[0]),
        "draw": np.arange(leading[1]),
        "feature": coordinate(fitted.feature_names),
        "term": coordinate(TERMS),
        "state": coordinate(problem.states),
        "action": coordinate(problem.actions),
    }

    def collect(names: list[str], solved: bool) -> dict[str, np.ndarray]:
        shapes = {name: [len(coordinates[axis]) for axis in DIMENSIONS[name]] for name in names}
        require_memory(
            result.n_draws * sum(np.prod(shape) for shape in shapes.values()),
            f"Holding every draw of the {names[0].replace('_', ' ')}",
            "Use `summary`, which streams, or fit with fewer `draws`.",
        )
        held = {name: np.empty((result.n_draws, *shape)) for name, shape in shapes.items()}
        with progress_bar("Drawing", result.n_draws, "draws", fitted.progress) as bar:
            for positions, draws in result.batches(solved=solved):
                for name in names:
                    values = fitted.unit(name) * fitted.finder.values(name, draws)
                    held[name][positions] = np.moveaxis(values, -1, 0)
                bar.update(len(positions))
        return {name: values.reshape(*leading, *shapes[name]) for name, values in held.items()}

    solved = cache(lambda: collect(["policy", "potential"], True))

    def compute(name: str) -> Callable[[], np.ndarray]:
        if name in ("policy", "potential"):
            return lambda: solved()[name]
        return lambda: collect([name], False)[name]

    variables = {}
    small = {"coefficients": result.coefficient_draws, "residual_scale": result.scale_draws}
    for name, dimensions in DIMENSIONS.items():
        shape = (*leading, *(len(coordinates[axis]) for axis in dimensions))
        if name not in small:
            variables[name] = deferred(("chain", "draw", *dimensions), shape, compute(name))
        elif len(small[name]):
            values = problem.temperature * small[name].T.reshape(shape)
            variables[name] = xr.Variable(("chain", "draw", *dimensions), values)
    if not fitted.model.n_features:
        del coordinates["feature"]

    attributes = {"inference_library": "bayes_irl", "method": fitted.method}
    groups = {"posterior": xr.Dataset(variables, coordinates, attributes)}
    if isinstance(result, Samples):
        statistics = {name: (("chain", "draw"), each) for name, each in result.statistics.items()}
        indices = {axis: coordinates[axis] for axis in ("chain", "draw")}
        groups["sample_stats"] = xr.Dataset(statistics, indices)
    return xr.DataTree.from_dict(groups)
