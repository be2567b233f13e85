"""A fit as the contents of an archive, and back.

The field names of the records here are part of the file format. To change one, raise
`FORMAT_VERSION` and migrate the older contents on loading.
"""

from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.log import Log
from bayes_irl.engines.closed_form.tabular.mixture import Component, Mixture
from bayes_irl.engines.closed_form.tabular.model import Draws, TabularModel
from bayes_irl.engines.closed_form.tabular.profile import Shape
from bayes_irl.engines.closed_form.tabular.scales import ScalePosterior
from bayes_irl.engines.nuts.samples import Result, Samples
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.model.categories import Categories
from bayes_irl.model.priors import GaussianPrior, ScalePrior, TabularPriors
from bayes_irl.results.draws import posterior_tree
from bayes_irl.results.fitted import Fitted
from bayes_irl.spaces.tabular.estimation import DynamicsUncertainty
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace
from bayes_irl.storage.archive import write_archive
from bayes_irl.storage.labels import pack_label, unpack_label


def record(value: Any, *without: str) -> dict[str, Any]:
    """A dataclass's fields by name."""
    return {
        each.name: getattr(value, each.name) for each in fields(value) if each.name not in without
    }


def pack_log(demos: Demonstrations) -> dict[str, Any]:
    # The source is a path on the user's machine, which has no place in a file that they share.
    log = demos.to_log()
    return record(log, "source") | {"state_name": pack_label(log.state_name)}


def unpack_log(packed: dict[str, Any]) -> Demonstrations:
    named = {"source": "the saved log", "state_name": unpack_label(packed["state_name"])}
    packed = packed | named
    # Formats 1 and 2 list the states where episodes ended, and do not flag the moves.
    if (terminal := packed.pop("terminal", None)) is not None:
        is_terminal = np.append(packed["states"].isin(terminal), False)
        packed["terminated"] = is_terminal[packed["next_state"]]
    return Demonstrations.from_log(Log(**packed))


def save_fitted(fitted: Fitted, path: Any) -> None:
    problem, model, result = fitted.problem, fitted.model, fitted.result
    mixture, priors = result.approximation, model.priors
    arguments = ("transitions", "discount", "temperature", "states", "actions", "coordinates")
    contents = {
        "kind": "finite",
        "problem": {name: getattr(problem, name) for name in arguments}
        | {"terminal": problem.is_terminal, "available": problem.available},
        "has_extra_end": problem.has_extra_end,
        "uncertainty": problem.uncertainty and record(problem.uncertainty),
        "log": None if fitted.demos is None else pack_log(fitted.demos),
        "feature_names": fitted.feature_names,
        "model": record(model, "process", "priors", "uncertainty"),
        "priors": {
            "coefficients": record(priors.coefficients),
            "potential": record(priors.potential),
            "scales": [record(scale, "distribution") for scale in priors.scales],
            "weights": priors.weights,
            "categories": priors.categories and record(priors.categories),
        },
        "closed_form": record(mixture, "model")
        | {
            "components": [component._asdict() for component in mixture.components],
            "scales": record(mixture.scales),
            "shape": mixture.shape._asdict(),
        },
        "samples": None,
    }
    if isinstance(result, Samples):
        contents["samples"] = record(result, "approximation") | {"stored": result.stored._asdict()}
    write_archive(path, contents, readable_groups(posterior_tree(fitted), fitted.band("reward")))


def restore_fitted(contents: dict[str, Any], kind: type[TabularSpace]) -> Fitted:
    problem = kind(**contents["problem"])
    # The constructor scales the rows to sum to 1 once more, which can move their last digit.
    problem.transitions = contents["problem"]["transitions"]
    problem.uncertainty = contents["uncertainty"] and DynamicsUncertainty(**contents["uncertainty"])
    problem.has_extra_end = contents.get("has_extra_end", False)
    saved = contents["priors"]
    state, action = (ScalePrior(**scale) for scale in saved["scales"])
    gaussians = GaussianPrior(**saved["coefficients"]), GaussianPrior(**saved["potential"])
    categories = saved.get("categories") and Categories(**saved["categories"])
    model = TabularModel(
        Process.of(problem),
        priors=TabularPriors(*gaussians, (state, action), saved["weights"], categories),
        uncertainty=problem.uncertainty if problem.discount > 0 else None,
        **contents["model"],
    )
    saved = contents["closed_form"]
    parts = {
        "components": tuple(Component(**component) for component in saved["components"]),
        "scales": ScalePosterior(tuple(saved["scales"]["edges"]), saved["scales"]["mass"]),
        "shape": Shape(**saved["shape"]),
    }
    mixture = Mixture(model, **saved | parts)
    result: Result = mixture
    if saved := contents["samples"]:
        result = Samples(mixture, **saved | {"stored": Draws(**saved["stored"])})
    demos = contents["log"] and unpack_log(contents["log"])
    return Fitted(problem, demos, contents["feature_names"], result)


def readable_groups(tree: xr.DataTree, reward: Marginals) -> dict[str, xr.Dataset]:
    """The small draws and the reward's band, for readers that have only xarray or ArviZ."""
    posterior = tree["posterior"].to_dataset()
    mean, sd, (lower, upper) = reward
    band = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
    groups = {
        "posterior": posterior.drop_dims(["state", "action"]),
        "reward": xr.Dataset(
            {name: (("state", "action"), values) for name, values in band.items()},
            {**posterior["state"].coords, "action": posterior["action"]},
            {"prob": 0.9},
        ),
    }
    if "sample_stats" in tree:
        groups["sample_stats"] = tree["sample_stats"].to_dataset()
    return groups
