"""The features and ends that a model file declares as functions of a continuous state."""

import numpy as np
import pandas as pd

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import as_index, listing, locate, show
from bayes_irl.data.table import find_column
from bayes_irl.errors import InputError
from bayes_irl.front.model_schema import TomlTable, labels
from bayes_irl.spaces.basis.functions import PARTS, Outside, PowerFeature
from bayes_irl.spaces.basis.space import ContinuousMDP


def read_continuous(
    model: TomlTable, demos: Demonstrations, columns: list[str]
) -> tuple[ContinuousMDP, dict[str, PowerFeature]]:
    """The problem and the features. `columns` are the state's, as `[log]` names them."""
    section = {"actions": demos.actions} | model["continuous"]
    if "terminal" in section:
        section["terminal"] = _terminal(section["terminal"], columns)
    if isinstance(section["actions"], list):
        section["actions"] = labels(section["actions"])
    mdp = ContinuousMDP(**section)
    features = {
        name: _feature(given, columns, mdp.actions, f"[features.{name}]")
        for name, given in model.get("features", {}).items()
    }
    return mdp, features


def _position(name: str, columns: list[str], where: str) -> int:
    return columns.index(find_column(columns, name, where, "the state"))


def _terminal(given: dict[str, dict], columns: list[str]) -> Outside:
    below, above = np.full(len(columns), -np.inf), np.full(len(columns), np.inf)
    for name, ends in given.items():
        column = _position(name, columns, "continuous.terminal")
        below[column], above[column] = ends.get("below", -np.inf), ends.get("above", np.inf)
        if not (ends and below[column] < above[column]):
            raise InputError(
                f"[continuous.terminal] {name} needs `below`, `above` or both, with `below` the "
                "smaller. An episode ends on reaching either."
            )
    return Outside(below, above)


def _feature(given: TomlTable, columns: list[str], actions: pd.Index, where: str) -> PowerFeature:
    shape = {key: given[key] for key in ("centre", "power", "part") if key in given}
    power, part = shape.get("power", 1), shape.get("part", "signed")
    if not np.isfinite([power, shape.get("centre", 0), given.get("factor", 1)]).all():
        raise InputError(f"{where}: centre, power and factor must be finite.")
    if part not in PARTS:
        raise InputError(f"{where}: part must be one of {listing(PARTS)}, not {show(part)}.")
    if power < 0 or (part == "signed" and power % 1):
        raise InputError(
            f"{where}: power must be at least 0, and a whole number unless `part` is "
            f'"absolute", "above" or "below", but it is {power}.'
        )
    factors = np.full(len(actions), float(given.get("factor", 1)))
    if "actions" in given:
        if not given["actions"]:
            raise InputError(f"{where}: actions is empty. Leave it out to mean all of them.")
        chosen = locate(as_index(labels(given["actions"])), actions, "action", where)
        factors[~np.isin(np.arange(len(actions)), chosen)] = 0.0
    if "column" in given:
        return PowerFeature(
            factors, _position(given["column"], columns, where.strip("[]")), **shape
        )
    if shape:
        raise InputError(f"{where} has {listing(shape)} but no `column`. Name one of the state's.")
    return PowerFeature(factors)
