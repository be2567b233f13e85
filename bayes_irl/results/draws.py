"""Draws as ArviZ's DataTree. The large variables are drawn when first used."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.memory import require_memory
from bayes_irl.results.lazy import deferred_dataset, plain_labels
from bayes_irl.results.pointwise import (
    CHOICES,
    MOST_CHOICES,
    Observations,
    Pointwise,
    observation_groups,
)
from bayes_irl.results.priors import marginal_priors
from bayes_irl.spaces.survey import StateList

# The dimensions that may be too long to draw unasked.
LONG = {"state", "action", "person"}
# Nor is any other variable with more values than this, as the strengths of many items have.
MOST_UNASKED = 5_000_000


def posterior_tree(
    fit: Fit, states: StateList | None = None, unit: Pointwise | None = None
) -> xr.DataTree:
    """At the default states, it has the groups by choice too if there is a log."""
    leading = fit.settings.chains, fit.settings.draws
    shown = states or fit.survey.at()

    def by_chain(name: str) -> np.ndarray:
        values = np.moveaxis(fit.draws(name, shown), -1, 0)
        shape = map(len, fit.axes[name]) if name in fit.rows else values.shape[1:]
        return values.reshape(*leading, *shape)

    def is_large(name: str) -> bool:
        is_long = bool(LONG.intersection(dimensions[name]))
        return is_long or len(fit.rows[name]) * fit.settings.n_draws > MOST_UNASKED

    dimensions = _dimensions(fit)
    large = {n: (each, partial(by_chain, n)) for n, each in dimensions.items() if is_large(n)}
    small = {n: (each, by_chain(n)) for n, each in dimensions.items() if n not in large}
    posterior = deferred_dataset(large, _coordinates(fit, shown, leading).assign(small))
    attributes = {"inference_library": "bayes_irl", "method": fit.settings.method}
    groups = {"posterior": posterior.assign_attrs(attributes)}
    if fit.statistics:
        statistics = {name: (CHOICES[:2], each) for name, each in fit.statistics.items()}
        groups["sample_stats"] = xr.Dataset(statistics, {n: posterior[n] for n in CHOICES[:2]})
    if states is None and (counted := fit.survey.counted()).counts is not None:
        groups |= observation_groups(fit, counted, leading, unit)
    if states is None:
        groups |= _prior_groups(fit, _coordinates(fit, shown, leading), dimensions)
    return xr.DataTree.from_dict(groups)


def _prior_groups(
    fit: Fit, coordinates: xr.Dataset, dimensions: dict[str, tuple[Hashable, ...]]
) -> dict[str, xr.Dataset]:
    """The groups `prior` and `log_prior`, of the short quantities, with as many draws."""
    priors = {name: each for name, each in marginal_priors(fit).items() if name in dimensions}

    def drawn(name: str) -> np.ndarray:
        rng = np.random.default_rng([fit.settings.seed, 9, *name.encode()])
        values = priors[name].draw(fit.settings.n_draws, rng)
        return values.T.reshape([coordinates.sizes[each] for each in dimensions[name]])

    def density(name: str, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return function(fit.draws(name)).reshape(fit.settings.chains, -1)

    groups: dict[str, dict] = {
        "prior": {name: (dimensions[name], partial(drawn, name)) for name in priors},
        "log_prior": {
            name: (CHOICES[:2], partial(density, name, each.log_density))
            for name, each in priors.items()
            if each.log_density
        },
    }
    return {name: deferred_dataset(x, coordinates)[list(x)] for name, x in groups.items() if x}


def prior_tree(fit: Fit, draws: int, seed: int) -> xr.DataTree:
    """The groups `prior` and, given a log, `prior_predictive` and `observed_data`."""
    model, states = fit.model, fit.survey.at()
    if model.potential_prior is not None:
        raise InputError(
            "With a `potential_prior`, the prior has no direct sampler. Run NUTS on "
            '`numpyro_model` with its factor "choices" blocked, or fit without that prior.'
        )
    if not (model.coefficients.is_gaussian or model.coefficients.distributions):
        raise InputError(
            "This posterior does not hold its prior on the coefficients, which is in your own "
            "model or was lost in saving. Use NumPyro's `Predictive`, or call this on a new `fit`."
        )
    size = draws * (4 * states.available.size + MOST_CHOICES)
    require_memory(size, "These prior draws", "Lower `draws`.")
    try:
        drawn = fit.prior_draws(draws, seed)
    except NotImplementedError as error:
        raise InputError("NumPyro cannot draw from an improper prior. Use a proper one.") from error
    variables = {
        name: (dimensions, np.moveaxis(drawn[name], -1, 0)[None])
        for name, dimensions in _dimensions(fit).items()
        if name in drawn
    }
    prior = _coordinates(fit, states, (1, draws)).assign(variables)
    groups = {"prior": prior[list(variables)]}
    if (counted := fit.survey.counted()).counts is not None:
        seen = Observations(fit, counted, (1, draws))
        policies, rng = (
            drawn.get("counted_policy", drawn["policy"]),
            np.random.default_rng([seed, 8]),
        )
        simulated = np.vstack(
            [seen.simulate(policies[seen.state, :, each, None], rng) for each in range(draws)]
        )
        groups["prior_predictive"] = seen.coordinates.assign(chosen=(CHOICES, simulated[None]))
        groups["observed_data"] = seen.observed
    return xr.DataTree.from_dict(groups)


def _dimensions(fit: Fit) -> dict[str, tuple[Hashable, ...]]:
    """Of each quantity that is not empty."""
    own: dict[str, tuple[Hashable, ...]] = dict.fromkeys(fit.names, ("state", "action"))
    own["potential"] = ("state",)
    own |= {name: tuple(map(_dimension, axes)) for name, axes in fit.axes.items()}
    empty = [name for name, rows in fit.rows.items() if not len(rows)]
    return {name: ("chain", "draw", *each) for name, each in own.items() if name not in empty}


def _dimension(axis: pd.Index) -> Hashable:
    """Only people have labels of several parts, which have no one name."""
    return axis.name if axis.nlevels == 1 else "person"


def _coordinates(fit: Fit, states: StateList, leading: tuple[int, int]) -> xr.Dataset:
    axes = {_dimension(axis): axis for each in fit.axes.values() for axis in each if len(axis)}
    axes |= {"chain": pd.RangeIndex(leading[0]), "draw": pd.RangeIndex(leading[1])}
    axes["action"] = fit.space.actions
    labelled = {name: (name, plain_labels(each)) for name, each in axes.items()}
    on_states = {
        n: ("state", plain_labels(each)) for n, each in fit.survey.coordinates(states).items()
    }
    return xr.Dataset(coords=labelled | on_states)
