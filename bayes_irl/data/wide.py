"""Tables with a row for each occasion, and a column for each alternative's attribute."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Column, Label, Several
from bayes_irl.data.cells import holds_numbers, is_marker, is_text, tidy
from bayes_irl.data.labels import (
    as_index,
    distinct_labels,
    factorize,
    listing,
    locate,
    match,
    show,
)
from bayes_irl.data.log import no_choices
from bayes_irl.data.picks import AVAILABILITY
from bayes_irl.data.table import InputTable, header_key
from bayes_irl.errors import InputError

# A column's name for each alternative, or None where it has none.
type ColumnEach = list[Hashable | None]


class WideTable(NamedTuple):
    """The arguments of `long_choices`. Any outside option is the last alternative."""

    alternatives: pd.Index
    codes: pd.Index  # what `chosen` calls them
    chosen: Column | ColumnEach | None
    attributes: dict[Hashable, ColumnEach]
    available: ColumnEach | None
    has_outside: bool

    @classmethod
    def of(
        cls,
        chosen: Column | Mapping | None,
        alternatives: Several,
        attributes: Mapping,
        available: str | Mapping | None,
        outside: Label | None,
    ) -> Self:
        if not isinstance(alternatives, Mapping):
            alternatives = {name: name for name in distinct_labels(alternatives, "alternatives")}
        pairs = sorted(alternatives.items(), key=lambda pair: outside in pair)
        if outside is not None and not any(outside in pair for pair in pairs):
            pairs.append((outside, outside))
        codes = as_index([code for code, _ in pairs])
        names = distinct_labels([name for _, name in pairs], "alternatives")
        if len(names) < 2:
            raise InputError("`alternatives` must name at least two, or one beside an `outside`.")
        inside = len(names) - (outside is not None)

        def each(given: object, argument: str) -> ColumnEach:
            columns: ColumnEach = [None] * len(names)
            if isinstance(given, str) and "{}" in given:
                columns[:inside] = [given.replace("{}", str(name)) for name in names[:inside]]
            elif isinstance(given, Mapping) and given:
                keys = as_index(list(given))
                places = match(keys, codes)
                if (places < 0).any() or (match(keys, names) >= 0).all():
                    places = locate(keys, names, "alternative", argument)
                for place, column in zip(places, given.values(), strict=True):
                    columns[place] = column
            else:
                raise InputError(
                    f'{argument} must be a pattern such as "{{}}_time", or a dict from alternative '
                    f"to column, not {show(given)}."
                )
            return columns

        is_several = isinstance(chosen, Mapping) or (isinstance(chosen, str) and "{}" in chosen)
        return cls(
            names,
            codes,
            each(chosen, "`chosen`") if is_several else chosen,
            {
                name: each(given, f"`attributes`: {show(name)}")
                for name, given in attributes.items()
            },
            None if available is None else each(available, "`available`"),
            outside is not None,
        )

    @property
    def named(self) -> list[Hashable]:
        chosen = self.chosen if isinstance(self.chosen, list) else [self.chosen]
        lists = [chosen, *self.attributes.values(), self.available or []]
        return [name for names in lists for name in names if name is not None]

    @property
    def _flags_later(self) -> np.bool_:
        """Whether an attribute may flag what was on offer, for `fit_choices` to go by."""
        return np.any(
            [AVAILABILITY.search(header_key(name)) is not None for name in self.attributes]
        )

    def lengthened(self, table: InputTable) -> pd.DataFrame:
        if not len(table):
            raise no_choices(table.source)
        offered = np.ones((len(table), len(self.alternatives)), bool)
        for place, column in self._columns(table, self.available or [], "available").items():
            offered[:, place] = table.flags(column, "Put 1 where it was on offer, otherwise 0.")
        rows, places = np.nonzero(offered)
        made: dict[Hashable, object] = {"occasion": rows + 1}
        made["alternative"] = self.alternatives.to_flat_index()[places]
        if self.chosen is not None:
            made["chosen"] = self._picks(table, offered)[offered]
        if self.available is not None:
            made["available"] = np.ones(len(rows), int)
        used = set(map(header_key, self.named))
        others = [name for name in table.frame.columns if header_key(name) not in used]
        others += [n for n in table.frame.index.names if n is not None and not table.has(n)]
        if "occasion" in map(header_key, others):
            del made["occasion"]
        keys = pd.Index([header_key(name) for name in (*made, *self.attributes, *others)])
        if not keys.is_unique:
            raise InputError(
                f"The long table would have two columns called {listing(keys[keys.duplicated()])}. "
                f"Rename that of {table.source}, or that in `attributes`."
            )
        for name, columns in self.attributes.items():
            made[name] = self._attribute(table, name, columns, offered)[offered]
        for name in others:
            made[name] = _typed(table, table.column(name, "table")).array.take(rows)
        long = pd.DataFrame(made)
        # Text that is still to be read as numbers keeps its file's notation.
        long.attrs = {k: v for k, v in table.frame.attrs.items() if k in ("delimiter", "decimal")}
        return long

    def _columns(self, table: InputTable, names: ColumnEach, role: str) -> dict[int, pd.Series]:
        for name, alternative in zip(names, self.alternatives, strict=False):
            if name is not None and not table.has(name):
                raise InputError(
                    f"{table.source} has no column {show(name)}, for the {role} of "
                    f"{show(alternative)}. Its columns are {listing(table.frame.columns, 30)}. If "
                    "that alternative has none, give a dict from the others to their columns."
                )
        return {i: table.column(name, role) for i, name in enumerate(names) if name is not None}

    def _picks(self, table: InputTable, offered: np.ndarray) -> np.ndarray:
        fault = "But that alternative was not on offer, by `available`. Correct one of them."
        if isinstance(self.chosen, list):
            counts = np.zeros(offered.shape)
            for place, column in self._columns(table, self.chosen, "choices").items():
                filled = _filled(column, offered[:, place], only_blanks=True)
                counts[:, place] = table.counts(filled)
                table.refuse((counts[:, place] > 0) & ~offered[:, place], column, fault)
            if self.has_outside and self.chosen[-1] is None:
                if (counts > 1).any():
                    raise InputError("With counts, `chosen` needs a column for `outside` too.")
                counts[:, -1] = ~counts.any(axis=1)
            return counts if (counts % 1).any() else counts.astype(int)
        (column,) = table.columns([self.chosen], "chosen")
        codes, labels = factorize([column])
        places = match(labels, self.codes)
        places = np.where(places < 0, match(labels, self.alternatives), places)
        blank = len(self.codes) - 1 if self.has_outside else -1
        places = np.append(np.where((places < 0) & is_marker(labels), blank, places), blank)[codes]
        remedy = (
            f"It must be one of {listing(self.codes, 30)}. For codes, give `alternatives` as a "
            "dict from code to name. If it means that none was chosen, name that in `outside`."
        )
        table.refuse(places < 0, column, remedy)
        table.refuse(~offered[np.arange(len(table)), places], column, fault)
        return (places[:, None] == np.arange(len(self.codes))).astype(int)

    def _attribute(
        self, table: InputTable, name: Hashable, names: ColumnEach, offered: np.ndarray
    ) -> np.ndarray:
        columns = self._columns(table, names, show(name))
        fault = "Fill it in. If it was not on offer, name the flags that say so in `available`."
        if any(holds_numbers(column[offered[:, i]].dropna()) for i, column in columns.items()):
            values = np.zeros(offered.shape)
            for place, column in columns.items():
                values[:, place] = table.numbers(_filled(column, offered[:, place]), blanks=True)
                table.refuse(np.isnan(values[:, place]) & ~self._flags_later, column, fault)
            return values
        labels = np.full(offered.shape, None)
        for place, column in columns.items():
            labels[:, place] = column.to_numpy(object)
        return labels


def _filled(column: pd.Series, offered: np.ndarray, only_blanks: bool = False) -> pd.Series:
    """With 0 where the alternative was not on offer, since such a cell may hold anything."""
    spare = ~offered & (column.isna() | is_marker(column) | (not only_blanks))
    if not spare.any():
        return column
    return column.astype(object).mask(spare, "0" if is_text(column) else 0).infer_objects()


def _typed(table: InputTable, column: pd.Series) -> pd.Series:
    """Numbers where a column plainly holds them. What is unclear is left until a fit needs it."""
    with suppress(InputError):
        (column,) = table.as_labels(tidy(column))
    is_plain = hasattr(column.dtype, "numpy_dtype") and not column.hasnans
    return column.astype(column.dtype.numpy_dtype) if is_plain else column
