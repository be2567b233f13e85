"""Checks of the counts, arrays, seeds and paths that calls in every layer take."""

import os
from pathlib import Path

import numpy as np

from bayes_irl.data.argument_types import FilePath, Seed
from bayes_irl.data.labels import show
from bayes_irl.errors import InputError


def require_count(value: int, name: str, least: int) -> None:
    if value < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {show(value)}.")


def real_array(value: object, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {'text' if array.dtype.kind in 'SU' else array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers, but {error}.") from error


def as_path(path: FilePath) -> Path:
    # Unlike `Path.expanduser`, this leaves alone a name that merely starts with a tilde.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def random_generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except ValueError as error:
        message = f"`seed` must be a whole number of at least 0, not {show(seed)}."
        raise InputError(message) from error
