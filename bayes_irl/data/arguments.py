"""Checks of the counts, seeds and paths that calls in every layer take."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from bayes_irl.data.labels import show
from bayes_irl.errors import InputError


def require_count(value: Any, name: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {show(value)}.")


def as_path(path: Any, name: str = "`path`") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} must be the path of a file, not {type(path).__name__}.")
    # Unlike `Path.expanduser`, this leaves alone a name that merely starts with a tilde.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        message = f"`seed` must be a whole number of at least 0, not {show(seed)}."
        raise InputError(message) from error
