"""Save a fit, and load one from a file of any format."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import xarray as xr

from bayes_irl.data.argument_types import FilePath
from bayes_irl.engines.basis_fit import BasisFit
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.model.terms.random_effects import RandomEffects
from bayes_irl.results.draws import LONG, MOST_UNASKED, posterior_tree
from bayes_irl.results.files import checked_path
from bayes_irl.storage.archive import FORMAT_VERSION, read_archive, write_archive
from bayes_irl.storage.functions import with_functions, without_functions
from bayes_irl.storage.migrations import MIGRATIONS
from bayes_irl.storage.records import from_records, to_records


def save(fit: Fit, path: FilePath) -> None:
    checked_path(path)
    fit.settle()
    readable = _readable_groups(fit.face)
    if fit.model.has_functions:
        fit = without_functions(cast(BasisFit, fit))
    write_archive(path, to_records(fit), readable)


def load(
    path: FilePath,
    subclasses: Mapping[type, type],
    functions: Mapping[str, Callable],
    features: Mapping,
    terms: Sequence[RandomEffects],
) -> Fit:
    """`subclasses` is as in `from_records`. The rest are the functions that were passed back."""
    contents, version = read_archive(path)
    for old in range(version, FORMAT_VERSION):
        contents = MIGRATIONS[old](contents)
    fit = from_records(contents, subclasses)
    if fit.model.has_functions:
        return with_functions(cast(BasisFit, fit), functions, features, terms)
    for name in [*functions, *["features"] * bool(features), *["terms"] * bool(terms)]:
        raise InputError(f"`{name}`: {path} has finite states, and is whole. Leave it out.")
    return fit


def _readable_groups(fit: Fit) -> dict[str, xr.Dataset]:
    """The small draws and the reward's band, for readers that have only xarray or ArviZ."""
    tree = posterior_tree(fit)
    posterior = tree["posterior"].to_dataset()
    mean, sd, (lower, upper) = fit.band("reward")
    band = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
    large = [name for name, each in posterior.data_vars.items() if each.size > MOST_UNASKED]
    groups = {
        "posterior": posterior.drop_vars(large).drop_dims(LONG, errors="ignore"),
        "reward": xr.Dataset(
            {name: (("state", "action"), values) for name, values in band.items()},
            {**posterior["state"].coords, "action": posterior["action"]},
            {"prob": 0.9},
        ),
    }
    if "sample_stats" in tree:
        groups["sample_stats"] = tree["sample_stats"].to_dataset()
    return groups
