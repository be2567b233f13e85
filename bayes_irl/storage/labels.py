"""Labels as plain data, and back again with the same types."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from bayes_irl.errors import InputError


def _timestamp(label: Any) -> list:
    moment = pd.Timestamp(label)
    return [moment.isoformat(), moment.unit, getattr(moment.tz, "key", None)]


def _from_timestamp(parts: list) -> pd.Timestamp:
    moment = pd.Timestamp(parts[0]).as_unit(parts[1])
    return moment.tz_convert(parts[2]) if parts[2] else moment


def _each(labels: Any) -> list:
    return [pack_label(label) for label in labels]


def _from_each(parts: list) -> tuple:
    return tuple(map(unpack_label, parts))


# A subclass comes before its parent, since the first match wins.
KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, _each, _from_each),
    "set": (frozenset, _each, lambda parts: frozenset(_from_each(parts))),
    "timestamp": (pd.Timestamp, _timestamp, _from_timestamp),
    "datetime": (datetime.datetime, _timestamp, lambda x: _from_timestamp(x).to_pydatetime()),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda x: str(pd.Timedelta(x)), pd.Timedelta),
    "period": (
        pd.Period,
        lambda x: [x.ordinal, x.freqstr],
        lambda x: pd.Period(ordinal=x[0], freq=x[1]),
    ),
    "interval": (
        pd.Interval,
        lambda x: _each([x.left, x.right, x.closed]),
        lambda parts: pd.Interval(*_from_each(parts)),
    ),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "missing": (type(pd.NA), lambda x: None, lambda x: pd.NA),
    "no time": (type(pd.NaT), lambda x: None, lambda x: pd.NaT),
}


def pack_label(label: Any) -> Any:
    if isinstance(label, np.number | np.bool | np.str_):
        label = label.item()
    if label is None or type(label) in (str, int, float, bool):
        return label
    for name, (kind, pack, _) in KINDS.items():
        if isinstance(label, kind):
            return [name, pack(label)]
    raise InputError(
        f"The label {label!r} is a {type(label).__name__}, which cannot be saved without running "
        "code on loading. Use text, numbers, dates, or tuples of them."
    )


def unpack_label(packed: Any) -> Any:
    return KINDS[packed[0]][2](packed[1]) if isinstance(packed, list | tuple) else packed


def pack_index(index: pd.Index) -> dict[str, Any]:
    """A tree of plain values, arrays and simpler indexes."""
    packed: dict[str, Any] = {"names": _each(index.names)}
    if isinstance(index, pd.MultiIndex):
        return packed | {"levels": list(index.levels), "codes": list(map(np.asarray, index.codes))}
    if isinstance(index, pd.CategoricalIndex):
        codes = np.asarray(index.codes)
        return packed | {"categories": index.categories, "codes": codes, "ordered": index.ordered}
    if isinstance(index, pd.RangeIndex):
        return packed | {"range": [index.start, index.stop, index.step]}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM":
        return packed | {"values": index.to_numpy()}
    return packed | {"labels": _each(index), "dtype": str(index.dtype)}


def unpack_index(packed: dict[str, Any]) -> pd.Index:
    if "levels" in packed:
        index = pd.MultiIndex(packed["levels"], packed["codes"])
    elif "categories" in packed:
        parts = packed["codes"], packed["categories"], packed["ordered"]
        index = pd.CategoricalIndex(pd.Categorical.from_codes(*parts))
    elif "range" in packed:
        index = pd.RangeIndex(*packed["range"])
    elif "values" in packed:
        index = pd.Index(packed["values"])
    else:
        labels = list(_from_each(packed["labels"]))
        index = pd.Index(labels, dtype=packed["dtype"], tupleize_cols=False)
    return index.set_names(list(_from_each(packed["names"])))
