"""Reading a table from CSV, TSV, Parquet or a workbook, as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd
from pyarrow import ArrowException

from bayes_irl.data.argument_types import FilePath
from bayes_irl.data.arguments import as_path
from bayes_irl.data.cells import INVISIBLE, tidy
from bayes_irl.data.labels import listing, show
from bayes_irl.data.limits import LIMITS, check_size
from bayes_irl.data.table import header_key
from bayes_irl.errors import InputError, warn
from bayes_irl.io.parquet import is_parquet, load_parquet

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

UNPACKERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEADER_SEARCH_ROWS = 200
# Room for delimiters that trail a row but not the header.
SPARE_CELLS = 8
GIVE_ENCODING = (
    'Save it as UTF-8, or name its code page: encoding="cp1252" (Western), "cp1250" (Central '
    'European), "cp1251" (Cyrillic), "gbk" (Chinese), "cp932" (Japanese) or another. A table from '
    "Stata, SAS or SPSS can be read with pandas, and passed as a frame."
)
# What Western text has beyond ASCII: an accent beside a plain letter, or a sign, each on its own.
# Other scripts come in runs when they are read as Windows-1252, and ð, ý and þ are Turkish as well.
_ACCENT = "(?:ç[ãõ]|ää|öö|éé|[äöü]ß|[à-ïñ-öø-üßœ])"
WESTERN = re.compile(
    rf"(?i)(?<![^\0-~])(?:(?<=[a-z])’?{_ACCENT}|{_ACCENT}(?=[a-z])|(?<=[a-z] )[àéè](?= [a-z])"
    r"|(?<=\d)[ªº]|(?<=m)[²³]|\xa0?[€£°µ‘’“”–—…«»¿¡©®™½×±]|\xa0)(?![^\0-~])"
)


@dataclass(frozen=True)
class FileOptions:
    """What to say where a file alone does not settle how to read it."""

    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @classmethod
    def pop_from(cls, keywords: dict) -> Self:
        return cls(*(keywords.pop(field.name, None) for field in fields(cls)))


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Report a library's failure to read `path` as bad input."""
    failures: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, ArrowException, *faults)
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except failures as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} cannot be read: {cause} (check it, or save it again).") from error


def read_text(path: Path, encoding: str | None = None, remedy: str = GIVE_ENCODING) -> str:
    """A file's text. A table has too few words to tell code pages apart, but for plain Western."""
    with reading(path, LookupError, zlib.error, lzma.LZMAError):
        _check_bytes(path.stat().st_size, path)
        with UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
            data = file.read(LIMITS["bytes of text or workbook"] + 1)
        _check_bytes(len(data), path)
        try:
            # Despite its home, this only tells UTF-8, UTF-16 and UTF-32 apart by the first bytes.
            return data.decode(encoding or json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            text = data.decode("cp1252", "replace")
            if encoding is None and WESTERN.sub("", text).isascii():
                near = show(text[max(error.start - 8, 0) : error.start + 8])
                warn(
                    f"{path} is read as Windows-1252, so that line {line} has {near}. To be sure, "
                    "save it as UTF-8, or give a table its `encoding`."
                )
                return text
            raise InputError(
                f"{path}, line {line} is not text in {encoding or 'UTF-8'}. {remedy}"
            ) from error


def _empty(path: Path) -> InputError:
    return InputError(f"{path} is empty. It needs a header and at least one row.")


def _check_bytes(size: int, path: Path) -> None:
    check_size(size, "bytes of text or workbook", str(path), "Convert it to Parquet.")


def frame_or_file[Loaded](
    source: Loaded | FilePath, names: Sequence[Hashable], options: FileOptions
) -> Loaded | pd.DataFrame:
    """The table in a file, as `read_table` gives it, or else `source` as it is."""
    return read_table(source, names, options) if isinstance(source, str | os.PathLike) else source


def read_table(path: FilePath, names: Sequence[Hashable], options: FileOptions) -> pd.DataFrame:
    """A file's cells for `InputTable` to read, indexed by row number.

    The header is the first row that has the most of the columns in `names`.
    """
    path, expected, delimiter = as_path(path), set(map(header_key, names)), ","
    if is_parquet(path):
        with reading(path):
            frame = load_parquet(path)
    elif path.suffix.lower() in WORKBOOKS:
        frame, delimiter = _under_header(_workbook_grid(path, expected, options.sheet), path), ""
    else:
        grid, delimiter = _text_grid(path, expected, options.encoding)
        frame = _under_header(grid, path)
    frame.attrs = {"source": str(path), "delimiter": delimiter, "decimal": options.decimal}
    return frame


def _find_header(rows: Sequence[Sequence[object]], expected: set[str]) -> tuple[int, int]:
    """The position of the header among the first rows, and how many expected names it has."""
    keys = [
        {header_key(str(cell).strip().strip(INVISIBLE + "\"'")) for cell in row} - {""}
        for row in rows
    ]
    scores = [len(row & expected) for row in keys] or [0]
    ranks = scores if max(scores) else [len(row) for row in keys] or [0]
    return ranks.index(max(ranks)), max(scores)


def _header_and_delimiter(lines: list[str], expected: set[str]) -> tuple[int, str]:
    """The delimiter is the one that gives a line the most expected names, and then most cells."""
    found = {}
    for mark in DELIMITERS:
        rows = [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines]
        header, score = _find_header(rows, expected)
        found[header, mark] = score, len(rows[header])
    return max(found, key=found.__getitem__)


def _text_grid(path: Path, expected: set[str], encoding: str | None) -> tuple[pd.DataFrame, str]:
    text = read_text(path, encoding).rstrip("\x1a").replace("\0", "")
    lines = [m[0] for m in islice(re.finditer(r"[^\r\n]*(\r\n?|\n|$)", text), HEADER_SEARCH_ROWS)]
    with reading(path, csv.Error):
        header, delimiter = _header_and_delimiter(lines, expected)
    if not lines[header].strip():
        raise _empty(path)
    with reading(path):
        grid = pd.read_csv(
            io.BytesIO(("\n" * header + text[sum(map(len, lines[:header])) :]).encode()),
            sep=delimiter,
            names=range(lines[header].count(delimiter) + SPARE_CELLS),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=f'{delimiter} "' in text,
        )
    return grid.iloc[header:], delimiter


def _workbook_grid(path: Path, expected: set[str], sheet: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    with reading(path, CalamineError):
        _check_bytes(path.stat().st_size, path)
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(
                    f"{path} has no sheet {show(sheet)}. It has {listing(book.sheet_names)}."
                )
            names = book.sheet_names if sheet is None else [sheet]
            sheets = {name: _sheet_rows(book, name) for name in names}
    found = {
        n: _find_header(rows[:HEADER_SEARCH_ROWS], expected) for n, rows in sheets.items() if rows
    }
    if not found:
        raise _empty(path)
    most = max(score for _, score in found.values())
    best = [name for name, (_, score) in found.items() if score == most]
    if len(best) > 1 and most:
        raise InputError(f"{path} has the columns in the sheets {listing(best)}. Give `sheet`.")
    grid = pd.DataFrame(sheets[best[0]], dtype=object).iloc[found[best[0]][0] :]
    return grid.map(_cell_text)


def _sheet_rows(book: "CalamineWorkbook", name: str) -> list[list]:
    """A sheet's cells. One merged down a column, as an episode's name often is, fills each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A stored 1.234 is known to be no thousand, which a fourth decimal puts beyond doubt.
    return re.sub(r"^(-?[1-9]\d*\.\d{3})$", r"\g<1>0", repr(cell)).removesuffix(".0")


def _under_header(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The named columns of a grid whose first row is the header, less its blank rows."""
    cells.index += 1
    grid = pd.DataFrame({position: tidy(cells[position]) for position in cells.columns})
    header = grid.iloc[0].dropna()
    if header.empty:
        raise _empty(path)
    # Files joined end to end repeat their header.
    repeats = pd.concat([grid[position] == name for position, name in header.items()], axis=1)
    grid = grid[grid.notna().any(axis=1) & ~repeats.all(axis=1)]
    if len(grid) and _is_totals_row(grid):
        warn(f"{path}, row {grid.index[-1]} is a row of totals: left out.")
        grid = grid.iloc[:-1]
    overflow = grid.loc[:, header.index.max() + 1 :].notna().any(axis=1)
    if overflow.any():
        raise InputError(
            f"{path}, row {overflow.idxmax()} has more cells than the header. Name every column, "
            "and put quotes around cells that hold the delimiter."
        )
    return cells.loc[grid.index, header.index].set_axis(list(header), axis=1)


def _is_totals_row(grid: pd.DataFrame) -> bool:
    """Whether the last row opens with "Total", which no row above has in that column."""
    last = grid.iloc[-1].dropna()
    opens_so = re.fullmatch(r"(?i)((grand )?totals?|sum):?", last.iloc[0])
    return bool(opens_so and (grid[last.index[0]] == last.iloc[0]).sum() == 1)
