"""The user's names for states, actions and episodes: listing, ordering and matching them."""

import difflib
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from datetime import date
from itertools import islice
from numbers import Real

import numpy as np
import pandas as pd

from bayes_irl.data.slips import likely_slips
from bayes_irl.errors import InputError, warn

# A leading zero or plus sign marks a name ("007"), not a quantity.
PLAIN_NUMBER = r"-?(?:0|[1-9]\d{0,30})(?:[.,]\d+)?"
# In short codes (genotypes, chess pieces) the case often carries the meaning.
SHORT_CODE = "[A-Za-z]{1,2}"


def show(label: object) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(show, label))})"
    text = repr(label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label)
    return text if len(text) <= 80 else text[:77] + "..."


def listing(labels: Iterable[object], most: int = 8) -> str:
    first = list(islice(labels, most + 1))
    return ", ".join(map(show, first[:most])) + (", ..." if len(first) > most else "")


def loose(label: Hashable) -> Hashable:
    """What is left of a label without letter case and width, stray spaces and a number's type."""
    if isinstance(label, tuple):
        return tuple(map(loose, label))
    if isinstance(label, date):
        label = str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    if not isinstance(label, str):
        return label
    text = " ".join(unicodedata.normalize("NFKC", label).split()).casefold()
    if re.fullmatch(PLAIN_NUMBER, text):
        return int(text) if text.lstrip("-").isdigit() else float(text.replace(",", "."))
    return {"true": True, "false": False}.get(text, text)


def as_index(labels: Iterable) -> pd.Index:
    """An index of plain type: a MultiIndex for a frame or for tuples of one length."""
    if isinstance(labels, pd.DataFrame):
        labels = pd.MultiIndex.from_frame(labels)
    if isinstance(labels, np.ndarray) and labels.ndim == 2:
        labels = pd.MultiIndex.from_arrays(labels.T)
    if isinstance(labels, pd.MultiIndex):
        return labels if labels.nlevels > 1 else labels.get_level_values(0)
    if not isinstance(labels, pd.Index | pd.Series | np.ndarray | range):
        labels = list(labels)
    index = pd.Index(labels, tupleize_cols=False)
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index), name=index.name, tupleize_cols=False)
    if index.dtype == object and len(index):
        lengths = {len(label) if isinstance(label, tuple) else 0 for label in index}
        if len(lengths) == 1 and min(lengths) > 1:
            return pd.MultiIndex.from_tuples(list(index))
        return index.infer_objects()
    if hasattr(index.dtype, "numpy_dtype") and not index.hasnans:
        return pd.Index(index.to_numpy(), name=index.name)
    return index


def distinct_labels(labels: object, name: str, size: int | None = None) -> pd.Index:
    """Validate the argument `states` or `actions`. None stands for 0, 1, ..."""
    if labels is None and size is not None:
        return pd.RangeIndex(size)
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise InputError(f"{name} must be a list of labels, in order, not {show(labels)}.")
    index = as_index(labels)
    if size is not None and len(index) != size:
        raise InputError(f"{name} has {len(index)} labels, but the transitions have {size} {name}.")
    if any(index.get_level_values(level).hasnans for level in range(index.nlevels)):
        raise InputError(f"{name} holds a missing label (None or NaN). Give each one a name.")
    if not index.is_unique:
        repeated = index[index.duplicated()].unique()
        raise InputError(f"{name} repeats {listing(repeated)}. Give each label once.")
    return index


def factorize(columns: Sequence[pd.Series]) -> tuple[np.ndarray, pd.Index]:
    """Codes (-1 where any part is missing) and sorted labels, for labels of one or more columns."""
    parts = [_factorize_column(column) for column in columns]
    if len(parts) == 1:
        return parts[0]
    known = np.flatnonzero(np.all([codes >= 0 for codes, _ in parts], axis=0))
    joint = np.zeros(len(known), dtype=np.int64)
    for codes, level in parts:
        # Ranking after each column keeps the joint code within 64 bits.
        distinct, joint = np.unique(joint * len(level) + codes[known], return_inverse=True)
    example = np.empty(len(distinct), dtype=np.int64)
    example[joint] = known
    labels = pd.MultiIndex(
        levels=[level.to_flat_index() for _, level in parts],
        codes=[codes[example] for codes, _ in parts],
        names=[column.name for column in columns],
        verify_integrity=False,
    )
    all_codes = np.full(len(columns[0]), -1, dtype=np.int64)
    all_codes[known] = joint
    return all_codes, labels


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        codes, found = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"Column {show(column.name)} holds lists or arrays, which cannot be labels. "
            "Use tuples, or one column for each part."
        ) from error
    if isinstance(found, pd.CategoricalIndex) and not found.ordered:
        found = found.astype(found.categories.dtype)
    try:
        order = found.argsort()
    except TypeError:
        keys = [
            (0, label, "") if isinstance(label, Real) else (1, 0, repr(label)) for label in found
        ]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    rank = np.full(len(found) + 1, -1, dtype=np.int64)
    rank[order] = np.arange(len(found))
    labels = as_index(found[order])
    # A blank cell turns a column of whole numbers into floats.
    if labels.dtype.kind == "f" and np.all((np.abs(labels) < 2**53) & (np.floor(labels) == labels)):
        labels = labels.astype(np.int64)
    return rank[codes], labels


def match(wanted: pd.Index, known: pd.Index) -> np.ndarray:
    """Positions of `wanted` in `known`, or -1. An exact match wins over a unique loose one."""
    if wanted.nlevels > 1 and None not in wanted.names and set(wanted.names) == set(known.names):
        wanted = wanted.reorder_levels(known.names)
    if wanted.nlevels == known.nlevels and not getattr(known, "is_overlapping", False):
        positions = known.get_indexer(wanted)
    else:
        positions = np.full(len(wanted), -1)
    missed = np.flatnonzero(positions < 0)
    if len(missed):
        by_spelling: dict[Hashable, int] = {}
        for position, key in enumerate(map(loose, known)):
            by_spelling[key] = -1 if key in by_spelling else position
        positions[missed] = [by_spelling.get(loose(label), -1) for label in wanted[missed]]
    return positions


def nearest(label: object, known: Iterable) -> str:
    """The valid labels most like `label`, for a message."""
    index = as_index(known)
    if isinstance(label, Real) and index.dtype.kind in "iuf":
        return listing(index[np.argsort(np.abs(index.to_numpy(float) - float(label)))[:3]])
    by_text = {show(other).casefold(): other for other in index[:20_000]}
    close = difflib.get_close_matches(show(label).casefold(), by_text, n=3, cutoff=0)
    return listing(by_text[text] for text in close)


def unknown_label(label: object, known: pd.Index, kind: str, where: str) -> InputError:
    return InputError(
        f"{where}: unknown {kind} {show(label)}. The nearest valid ones are "
        f"{nearest(label, known)}. Correct it"
        + (f", or add it to the problem's {kind}s." if kind in ("state", "action") else ".")
    )


def locate(wanted: pd.Index, known: pd.Index, kind: str, where: str) -> np.ndarray:
    """Like `match`, but refuses a label that is not known."""
    positions = match(wanted, known)
    if (positions < 0).any():
        raise unknown_label(wanted[np.argmin(positions)], known, kind, where)
    return positions


def in_one_width(column: pd.Series) -> pd.Series:
    """Names with one spelling for those that differ only in width, or in the kind of a space."""
    if column.dtype.kind != "O":
        return column
    names = pd.Series(column.dropna().unique()).astype(str)
    plain = names.str.normalize("NFKC")
    return column if plain.nunique() == names.nunique() else _merged(column, names, plain)


def in_one_case(column: pd.Series) -> pd.Series:
    """Names with one spelling for those that differ only in letter case, unless they are codes."""
    if column.dtype.kind != "O":
        return column
    names = pd.Series(column.dropna().unique()).astype(str)
    folded = names.str.casefold()
    if folded.is_unique or names.str.fullmatch(SHORT_CODE).all():
        return column
    # Keys such as "aB3x" show that the case carries meaning.
    if names.str.contains("[a-z][A-Z]").any():
        return column
    return _merged(column, names, folded)


def _merged(column: pd.Series, names: pd.Series, keys: pd.Series) -> pd.Series:
    """With the first in sorted order for all the `names` that share a key."""
    first = names.groupby(keys).transform("min")
    return column.astype(object).map(dict(zip(column.dropna().unique(), first, strict=True)))


def merge_spellings(labels: pd.Index, uses: np.ndarray, kind: str, remedy: str = "") -> pd.Index:
    """Keep the most used of labels that differ only in case or spacing, and warn of slips."""
    parts = labels.to_frame(index=False)
    if all(dtype.kind in "iufbmM" for dtype in parts.dtypes):
        return labels
    for _, part in parts.items():
        for rare, common in likely_slips(pd.Series(uses).groupby(part, sort=False).sum().to_dict()):
            warn(
                f"The {kind} {show(rare)} occurs only once, and is much like {show(common)}. It is "
                f"read as another {kind}: correct it if it is a slip."
            )
    kept: dict[Hashable, int] = {}
    merged = []
    for position in np.argsort(-uses, kind="stable"):
        key = loose(labels[position])
        # As names, 1.1 and 1.10 differ.
        is_decimal = isinstance(key, float) and not key.is_integer()
        winner = kept.setdefault(labels[position] if is_decimal else key, position)
        if winner != position:
            merged.append(f"{show(labels[position])} as {show(labels[winner])}")
    if not merged:
        return labels
    remedy = f"If they differ, {remedy or f'list them all in `{kind}s`'}"
    if all(re.fullmatch(SHORT_CODE, str(label)) for label in labels):
        raise InputError(
            f"It is unclear whether to read the {kind} {merged[0]}. {remedy}; "
            "if not, spell them alike."
        )
    warn(f"Reading the {kind} {', '.join(merged[:5])}. {remedy}.")
    return labels[np.sort(list(kept.values()))]


def spelled_alike(codes: np.ndarray, labels: pd.Index, kind: str) -> tuple[np.ndarray, pd.Index]:
    """The result of `factorize`, with each label's spellings merged."""
    kept = merge_spellings(labels, np.bincount(codes[codes >= 0]), kind, "rename them")
    return np.append(match(labels, kept), -1)[codes], kept


def product_index(axes: Sequence[pd.Index]) -> pd.Index:
    """Every combination, with the last axis changing fastest. A label's parts keep their levels."""
    if len(axes) == 1:
        return axes[0]
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    levels = [
        axis.get_level_values(level)[rows]
        for axis, rows in zip(axes, places, strict=True)
        for level in range(axis.nlevels)
    ]
    return pd.MultiIndex.from_arrays(levels)
