"""Checks of the counts and seeds that calls in every layer take."""

from numbers import Integral
from typing import Any

import numpy as np

from bayes_irl.errors import InputError
from bayes_irl.problem.labels import show


def require_count(value: Any, name: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {show(value)}.")


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        message = f"`seed` must be a whole number of at least 0, not {show(seed)}."
        raise InputError(message) from error
