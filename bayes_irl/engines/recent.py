"""NumPyro runs a model many times over, so a fit that its inputs need is made once and kept."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import lru_cache
from hashlib import sha256

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.model.model import Model

# A user's model may call ours for each of a few groups.
MOST_KEPT = 8
# Distributions are made anew in each run, and the closed form reads only their arrays.
UNREAD = ("distribution", "distributions")


@dataclass(frozen=True)
class _Keyed:
    key: Hashable
    model: Model = field(compare=False)


def remembered[Result](work: Callable[[Model], Result]) -> Callable[[Model], Result]:
    """Models are the same if their arrays are equal, and they share a space, log and functions."""
    kept = lru_cache(MOST_KEPT)(lambda keyed: work(keyed.model))
    return lambda model: kept(_Keyed(_key(model), model))


def _key(value: object) -> Hashable:
    if isinstance(value, sparse.csr_array):
        return _key((value.data, value.indices, value.indptr))
    if isinstance(value, np.ndarray):
        return value.shape, sha256(value.tobytes()).digest()
    if is_dataclass(value):
        return _key(
            [getattr(value, each.name) for each in fields(value) if each.name not in UNREAD]
        )
    if isinstance(value, Mapping):
        return _key(list(value.items()))
    return tuple(map(_key, value)) if isinstance(value, list | tuple | pd.Index) else value
