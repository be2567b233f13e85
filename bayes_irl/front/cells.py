"""What the text in a table's cells means: blanks, numbers in any notation, and names."""

import numpy as np
import pandas as pd

from bayes_irl.errors import InputError
from bayes_irl.problem.labels import show

# What programs write for a missing value.
MISSING = ["", "NaN", "nan", "#N/A", "<NA>", "NaT", "\\N"]
MISSING += ["#VALUE!", "#DIV/0!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
# How R, Stata and databases write one. Among numbers it is a blank; among text it may be a name.
MAYBE_MISSING = ["NA", "N/A", "n/a", "NULL", "null", "."]
INVISIBLE = "\ufeff\u200b"
CURRENCY = "[$€£¥]"
# A number that could have either a decimal mark or a thousands separator, such as 1,234.
EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Codes that only look like numbers: 007, +44, 12e3, 1., or too many digits to hold exactly.
NAME_IN_DIGITS = r"^\+|^-?0\d|^\d+[eE]\d|[.,]$|^-?\d{19}"


def _notation(mark: str) -> str:
    """The pattern of a number whose decimal mark is `mark`."""
    separator = "[.' ’]" if mark == "," else "[,' ’]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"


def _bare(cells: pd.Series) -> pd.Series:
    """Numbers without their currency and percent signs, and with a plain minus in front."""
    cells = _plain(cells).str.replace(rf" ?{CURRENCY} ?| ?%$", "", regex=True)
    return cells.str.replace(r"^\((.+)\)$|^([^-]+)-$", r"-\1\2", regex=True)


def _marks_shown(cells: pd.Series) -> set[str]:
    """The decimal marks for which some cell has no other reading."""
    point, comma = (cells.str.fullmatch(_notation(mark)) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


class CellReader:
    """Types the columns of one file, whose notation for numbers it works out from all of them."""

    def __init__(self, text: pd.DataFrame, delimiter: str, decimal: str | None) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {show(decimal)}.")
        self._text, self._delimiter, self._decimal = text, delimiter, decimal

    def numbers(self, column: pd.Series) -> pd.Series:
        """Numbers in any common notation. A cell that is not one stays text, for the message."""
        (codes,), cells = _distinct([column])
        bare = _bare(cells)
        # Beside other words, "yes" and "no" are categories.
        if cells.str.fullmatch(r"(?i)true|false|yes|no|.*\d.*").all():
            bare = bare.replace(r"(?i)^(true|yes)$", "1", regex=True)
            bare = bare.replace(r"(?i)^(false|no)$", "0", regex=True)
        values = self._parse(bare, cells, [column]) / np.where(cells.str.endswith("%"), 100, 1)
        typed = values if values.notna().all() else values.astype(object).fillna(cells)
        return _fill(column, codes, typed)

    def labels(self, columns: list[pd.Series]) -> list[pd.Series]:
        """Numbers if every cell of the columns is plainly one, and otherwise the text as it is."""
        codes, cells = _distinct(columns)
        typed, spaced = cells, _plain(cells)
        # In a comma-separated file "1,2" is more likely a cell of a grid than a number.
        notation = (
            _notation(".") if self._delimiter == "," else f"{_notation('.')}|{_notation(',')}"
        )
        is_number = spaced.str.fullmatch(f"{notation}|-?inf") & ~spaced.str.contains(NAME_IN_DIGITS)
        is_marker = cells.isin(MAYBE_MISSING)
        if is_marker.any() and is_number.any() and (is_number | is_marker).all():
            return self.labels([column.mask(column.isin(MAYBE_MISSING)) for column in columns])
        if is_number.all() and spaced.str.fullmatch(r"-?\d+(?:\.00?)?").all():
            typed = spaced.str.replace(r"\.0+$", "", regex=True).astype("Int64")
        elif is_number.all():
            values = self._parse(spaced, cells, columns).where(~cells.str.endswith("inf"), np.inf)
            # Names such as 1.1 and 1.10 must not become one number.
            if values.notna().all() and values[values % 1 > 0].is_unique:
                typed = values
        elif cells.str.lower().isin(["true", "false"]).all():
            typed = (cells.str.lower() == "true").astype("boolean")
        return [_fill(column, own, typed) for column, own in zip(columns, codes, strict=True)]

    def _parse(self, bare: pd.Series, cells: pd.Series, columns: list[pd.Series]) -> pd.Series:
        mark = self._decimal or self._find_mark(bare, cells, columns)
        digits = bare.where(bare.str.fullmatch(_notation(mark)))
        digits = digits.str.replace(rf"[^\d{mark}eE+-]", "", regex=True).str.replace(",", ".")
        return digits.astype(float)

    def _find_mark(self, bare: pd.Series, cells: pd.Series, columns: list[pd.Series]) -> str:
        marks, unclear = _marks_shown(bare), bare.str.fullmatch(EITHER_WAY)
        if len(marks) == 2:
            is_comma = ~bare.str.fullmatch(_notation(".")) & bare.str.fullmatch(_notation(","))
            raise self._unclear(cells[is_comma], columns, "but other cells have a decimal point")
        if not marks and unclear.any():
            others = (_bare(column.dropna().drop_duplicates()) for _, column in self._text.items())
            numeric = (c for c in others if c.str.fullmatch(r"[\d.,' eE+-]+").all())
            marks = set().union(*map(_marks_shown, numeric))
            if self._delimiter != ";" and not bare[unclear].str.contains(",").any():
                # Outside semicolon files a point is a decimal point, unless commas cast doubt.
                marks = {"."} if self._delimiter == "," else marks | {"."}
            if len(marks) != 1:
                raise self._unclear(cells[unclear], columns, "which may be thousands or decimals")
        return marks.pop() if marks else "."

    def _unclear(self, cells: pd.Series, columns: list[pd.Series], fault: str) -> InputError:
        cell = cells.iloc[0]
        column = next(column for column in columns if (column == cell).any())
        return InputError(
            f"{self._text.attrs['source']}, row {(column == cell).idxmax()}: column "
            f"{show(column.name)} holds {show(cell)}, {fault}. Write all numbers alike and without "
            'thousands separators, or give the decimal mark as decimal = "." or ",".'
        )


def tidy(column: pd.Series) -> pd.Series:
    """A column as text without stray spaces, with accents composed and with blanks as NaN."""
    cells = _normalised(column.astype(str).str.strip(INVISIBLE).str.strip(), "NFC")
    return cells.mask(cells.isin(MISSING))


def _normalised(cells: pd.Series, form: str) -> pd.Series:
    return cells if cells.dropna().str.isascii().all() else cells.str.normalize(form)


def _plain(cells: pd.Series) -> pd.Series:
    """With ordinary digits, spaces and minus signs."""
    return _normalised(cells, "NFKC").str.replace("\u2212", "-")


def _distinct(columns: list[pd.Series]) -> tuple[list[np.ndarray], pd.Series]:
    """Each column's codes into the distinct cells, so that a cell is parsed only once."""
    codes, cells = pd.factorize(pd.concat(columns))
    return np.split(codes, len(columns)), pd.Series(cells)


def _fill(column: pd.Series, codes: np.ndarray, typed: pd.Series) -> pd.Series:
    return pd.Series(typed.array.take(codes, allow_fill=True), column.index, name=column.name)
