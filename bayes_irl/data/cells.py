"""What the text in a table's cells means: blanks, numbers in any notation, flags and names.

The rules are the same whether the text comes from a file, a frame or a lazy frame. Each works on
a column's distinct cells, so that a cell is parsed only once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_irl.data.labels import show
from bayes_irl.errors import InputError

# What programs write for a missing value.
MISSING = ["", "NaN", "nan", "#N/A", "<NA>", "NaT", "\\N"]
MISSING += ["#VALUE!", "#DIV/0!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
# How R, Stata and databases write one. Among numbers it is a blank; among text it may be a name.
MAYBE_MISSING = ["NA", "N/A", "n/a", "NULL", "null", "."]
FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0}
# These are flags where a number is called for, but may as well be the codes of categories.
INITIALS = {word[0]: flag for word, flag in FLAGS.items()}
INVISIBLE = "\ufeff\u200b"
CURRENCY = "[$€£¥]"
# A number that could have either a decimal mark or a thousands separator, such as 1,234.
EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Codes that only look like numbers: 007, +44, 12e3, 1., or too many digits to hold exactly.
NAME_IN_DIGITS = r"^\+|^-?0\d|^\d+[eE]\d|[.,]$|^-?\d{19}"


def tidy(column: pd.Series) -> pd.Series:
    """A column whose text has no stray spaces, has its accents composed, and is NaN if blank."""
    if isinstance(column.dtype, pd.ArrowDtype):
        plain = pa.array(column).to_pandas(integer_object_nulls=True)
        column = plain.set_axis(column.index).rename(column.name)
    if column.dtype == object and pd.api.types.infer_dtype(column) == "decimal":
        column = column.map("{:f}".format, na_action="ignore")
    if not is_text(column):
        return column.mask(column.isin([""])) if column.dtype == object else column
    (codes,), found = _distinct([column])
    cells = _normalised(found.str.strip(INVISIBLE).str.strip(), "NFC")
    # In names of one width, such as the boards "X  " and " X ", a space may be a sign of its own.
    if found.str.len().nunique() == 1 and not cells.is_unique:
        return column
    cells = cells.mask(cells.isin(MISSING))
    return column if cells.equals(found) else _fill(column, codes, cells)


def is_text(column: pd.Series) -> bool:
    values = column.cat.categories if column.dtype == "category" else column
    return values.dtype.kind == "O" and pd.api.types.infer_dtype(values) == "string"


def is_marker(cells: pd.Series | pd.Index) -> np.ndarray:
    """Which cells hold text such as "NA", which may be a blank or a name."""
    if cells.dtype.kind != "O":
        return np.zeros(len(cells), dtype=bool)
    return np.array(cells.isin(MAYBE_MISSING))


def holds_numbers(column: pd.Series) -> bool:
    """Whether a tidy column is meant as numbers, and not as categories.

    One number is enough, so that a slip of the pen is refused and makes no categories.
    """
    if column.dtype.kind != "O" or column.dtype == "category":
        return column.dtype != "category"
    cells = _distinct([column])[1]
    cells = cells[~is_marker(cells)]
    are_flags = len(cells) > 0 and cells.str.lower().isin(FLAGS).all()
    return bool(are_flags or _bare(cells).str.fullmatch(_notation(".,")).any())


@dataclass(frozen=True)
class CellReader:
    """Types the tidy columns of one table, whose notation it works out from all of its text."""

    frame: pd.DataFrame
    refuse: Callable[[pd.Series, pd.Series, str], None]

    def __post_init__(self) -> None:
        if self._decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {show(self._decimal)}.")

    @property
    def _decimal(self) -> str | None:
        return self.frame.attrs.get("decimal")

    @property
    def _delimiter(self) -> str:
        """A frame's text is read as it would be in the CSV file that the frame saves."""
        return self.frame.attrs.get("delimiter", ",")

    def numbers(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's number, or else NaN, and whether the cell is blank."""
        if column.dtype.kind != "O":
            return column.to_numpy(float, na_value=np.nan), column.isna().to_numpy()
        (codes,), cells = _distinct([column])
        values = self._parse(_bare(cells), cells, [column])
        values /= np.where(cells.str.endswith("%"), 100, 1)
        # Among other numbers, a lone letter is a slip.
        words = FLAGS | INITIALS if values.dropna().isin([0, 1]).all() else FLAGS
        values = values.fillna(cells[values.isna()].str.lower().map(words).astype(float))
        if not is_text(column):
            # A number that is stored as one has no notation to doubt.
            stored = pd.Series(pd.factorize(column)[1].to_numpy(object))
            values = pd.to_numeric(stored.mask(stored.map(type).eq(str)), "coerce").fillna(values)
        return np.append(values.astype(float), np.nan)[codes], np.append(is_marker(cells), True)[
            codes
        ]

    def labels(self, columns: Sequence[pd.Series]) -> list[pd.Series]:
        """Columns that hold one kind of label: as numbers if all their text plainly is so."""
        texts = [column for column in columns if is_text(column)]
        if not texts:
            return list(columns)
        codes, cells = _distinct(texts)
        if is_marker(cells).all() and len(texts) == len(columns):
            return texts
        typed = self._plain_values(cells, texts)
        if typed is None:
            # The state 3 is the next state "3" of a column that also holds "end".
            return [_written(column) for column in columns]
        own = iter(codes)
        return [_fill(c, next(own), typed) if is_text(c) else c for c in columns]

    def _plain_values(self, cells: pd.Series, columns: list[pd.Series]) -> pd.Series | None:
        known = cells[~is_marker(cells)]
        if len(known) and known.str.lower().isin(["true", "false"]).all():
            return (known.str.lower() == "true").astype("boolean").reindex(cells.index)
        spaced = _plain(known)
        # In a comma-separated file "1,2" is more likely a cell of a grid than a number.
        number = _notation("." if self._delimiter == "," else ".,") + "|-?inf"
        if not spaced.str.fullmatch(number).all() or spaced.str.contains(NAME_IN_DIGITS).any():
            return None
        if spaced.str.fullmatch(r"-?\d+(?:\.00?)?").all():
            return spaced.str.replace(r"\.0+$", "", regex=True).astype("Int64").reindex(cells.index)
        values = self._parse(spaced, known, columns).where(~known.str.endswith("inf"), np.inf)
        # Names such as 1.1 and 1.10 must not become one number.
        are_numbers = (
            values.notna().all() and values[(values % 1 > 0) & ~spaced.duplicated()].is_unique
        )
        return values.reindex(cells.index) if are_numbers else None

    def _parse(self, bare: pd.Series, cells: pd.Series, columns: list[pd.Series]) -> pd.Series:
        mark = self._decimal or self._find_mark(bare, cells, columns)
        digits = bare.where(bare.str.fullmatch(_notation(mark)))
        digits = digits.str.replace(rf"[^\d{mark}eE+-]", "", regex=True).str.replace(",", ".")
        return digits.astype(float)

    def _find_mark(self, bare: pd.Series, cells: pd.Series, columns: list[pd.Series]) -> str:
        marks, unclear = _marks_shown(bare), bare.str.fullmatch(EITHER_WAY)
        if len(marks) == 2:
            is_comma = ~bare.str.fullmatch(_notation(".")) & bare.str.fullmatch(_notation(","))
            self._ask(cells[is_comma], columns, "Other cells have a decimal point")
        if not marks and unclear.any():
            has_commas = bare[unclear].str.contains(",").any()
            if self._delimiter == "," and not has_commas:
                return "."
            marks = set().union(*map(_marks_shown, self._numeric_text()))
            if self._delimiter != ";" and not has_commas:
                # Outside semicolon files a point is a decimal point, unless commas cast doubt.
                marks |= {"."}
            if len(marks) != 1:
                self._ask(cells[unclear], columns, "That may be thousands or decimals")
        return marks.pop() if marks else "."

    def _numeric_text(self) -> Iterator[pd.Series]:
        for _, column in self.frame.items():
            if is_text(column):
                cells = _bare(_distinct([tidy(column)])[1])
                if cells.str.fullmatch(r"[\d.,' eE+-]+").all():
                    yield cells

    def _ask(self, cells: pd.Series, columns: list[pd.Series], fault: str) -> None:
        remedy = "Write all numbers alike and without thousands separators"
        if "decimal" in self.frame.attrs:
            remedy += ', or give the decimal mark as decimal = "." or ","'
        for column in columns:
            self.refuse(column.isin(cells), column, f"{fault}. {remedy}.")


def _notation(marks: str) -> str:
    """The pattern of a number whose decimal mark is one of `marks`."""
    patterns = []
    for mark in marks:
        separator = "[.' ’]" if mark == "," else "[,' ’]"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+)"
        patterns.append(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")
    return f"(?:{'|'.join(patterns)})"


def _bare(cells: pd.Series) -> pd.Series:
    """Numbers without their currency and percent signs, and with a plain minus in front."""
    cells = _plain(cells).str.replace(rf" ?{CURRENCY} ?| ?%$", "", regex=True)
    return cells.str.replace(r"^\((.+)\)$|^([^-]+)-$", r"-\1\2", regex=True)


def _marks_shown(cells: pd.Series) -> set[str]:
    """The decimal marks for which some cell has no other reading."""
    point, comma = (cells.str.fullmatch(_notation(mark)) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _normalised(cells: pd.Series, form: str) -> pd.Series:
    return cells.str.normalize(form) if cells.str.contains(r"[^ -~]").any() else cells


def _plain(cells: pd.Series) -> pd.Series:
    """With ordinary digits, spaces and minus signs."""
    return _normalised(cells, "NFKC").str.replace("\u2212", "-")


def _written(column: pd.Series) -> pd.Series:
    if column.dtype.kind not in "iuf":
        return column
    return column.astype(str).str.removesuffix(".0").mask(column.isna())


def _distinct(columns: Sequence[pd.Series]) -> tuple[list[np.ndarray], pd.Series]:
    """Each column's codes into the distinct cells, and those as text."""
    try:
        codes, cells = pd.factorize(pd.concat(columns))
    except TypeError as error:
        raise InputError(
            f"Column {show(columns[0].name)} holds lists or arrays. Give each part a column."
        ) from error
    return np.split(codes, len(columns)), pd.Series(cells).astype(str)


def _fill(column: pd.Series, codes: np.ndarray, cells: pd.Series) -> pd.Series:
    """`column` with new cells. Categories stay categories, in the same order."""
    filled = pd.Series(cells.array.take(codes, allow_fill=True), column.index, name=column.name)
    if column.dtype != "category":
        return filled
    if cells.dtype.kind == "O":
        order = tidy(column.cat.categories.to_series())
    else:
        order = filled.iloc[np.argsort(column.cat.codes)]
    return filled.astype(pd.CategoricalDtype(order.dropna().unique(), column.cat.ordered))
