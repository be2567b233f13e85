"""Reading a table from CSV, TSV, Parquet or a workbook, as people save them."""

import gzip
import io
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bayes_irl.errors import InputError
from bayes_irl.front.cells import INVISIBLE, CellReader, tidy
from bayes_irl.problem.arguments import as_path
from bayes_irl.problem.labels import listing, show
from bayes_irl.problem.limits import LIMITS, check_size
from bayes_irl.problem.table import find_column, header_key

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEADER_SEARCH_ROWS = 200
# Room for delimiters that trail a row but not the header.
SPARE_CELLS = 8


@dataclass(frozen=True)
class FileOptions:
    """What to say where a file alone does not settle how to read it."""

    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @classmethod
    def pop_from(cls, keywords: dict[str, Any]) -> Self:
        return cls(*(keywords.pop(field.name, None) for field in fields(cls)))


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Report a library's failure to read `path` as bad input."""
    failures: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, *faults)
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except failures as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} cannot be read: {cause} (check it, or save it again).") from error


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq") or path.is_dir()


def read_text(path: Path, encoding: str | None = None) -> str:
    import chardet

    with reading(path, LookupError):
        _check_bytes(path.stat().st_size, path)
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data = file.read(LIMITS["bytes of text or workbook"] + 1)
        _check_bytes(len(data), path)
        if encoding is None:
            found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)
            encoding = found["encoding"]
        if encoding is None:
            raise InputError(
                f"{path} is not text. Save it as UTF-8, or correct its extension. A table from "
                "Stata, SAS or SPSS can be read with pandas, and passed as a frame."
            )
        return data.decode(encoding)


def _check_bytes(size: int, path: Path) -> None:
    check_size(size, "bytes of text or workbook", str(path), "Convert it to Parquet.")


def frame_or_file(
    source: Any,
    labels: Sequence[Sequence[Any]],
    numbers: Sequence[Any] | None,
    options: FileOptions,
) -> Any:
    """The table in a file, as `read_table` gives it, or else `source` as it is."""
    is_path = isinstance(source, str | os.PathLike)
    return read_table(source, labels, numbers, options) if is_path else source


def read_table(
    path: Any,
    labels: Sequence[Sequence[Any]] = (),
    numbers: Sequence[Any] | None = (),
    options: FileOptions | None = None,
) -> pd.DataFrame:
    """A file's table, indexed by row number, with the file's name in `attrs["source"]`.

    The header is the first row that has the most of the columns named. Each list in `labels`
    names columns that hold the same kind of label. `numbers` names the numeric columns, or is
    None for all the others. The rest stay text, and a column that is absent is passed over.
    """
    path, options = as_path(path), options or FileOptions()
    if is_parquet(path):
        with reading(path):
            frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
        frame = frame.reset_index(drop=not any(frame.index.names))
        frame.index += 1
        frame.attrs = {"source": str(path)}
        return frame
    expected = {header_key(name) for group in [*labels, numbers or ()] for name in group}
    if path.suffix.lower() in WORKBOOKS:
        grid, delimiter = _workbook_grid(path, expected, options.sheet), ""
    else:
        grid, delimiter = _text_grid(path, expected, options.encoding)
    text = _under_header(grid, str(path))
    reader, frame = CellReader(text, delimiter, options.decimal), text.copy()

    def present(names: Sequence[Any]) -> list[Any]:
        keys = set(map(header_key, text.columns))
        found = [name for name in names if header_key(name) in keys]
        return [find_column(list(text.columns), name, "", str(path)) for name in found]

    labelled = [present(group) for group in labels]
    for group in filter(None, labelled):
        for column in reader.labels([text[name] for name in group]):
            frame[column.name] = column
    others = [name for name in text.columns if not any(name in group for group in labelled)]
    for name in present(others if numbers is None else numbers):
        frame[name] = reader.numbers(text[name])
    return frame


def _find_header(rows: Sequence[Sequence[Any]], expected: set[str]) -> tuple[int, int]:
    """The position of the header among the first rows, and how many expected names it has."""
    keys = [
        {header_key(str(cell).strip().strip(INVISIBLE + "\"'")) for cell in row} - {""}
        for row in rows
    ]
    scores = [len(row & expected) for row in keys] or [0]
    ranks = scores if max(scores) else [len(row) for row in keys] or [0]
    return ranks.index(max(ranks)), max(scores)


def _text_grid(path: Path, expected: set[str], encoding: str | None) -> tuple[pd.DataFrame, str]:
    import clevercsv

    text = read_text(path, encoding).rstrip("\x1a").replace("\0", "")
    lines = [
        line[0]
        for line in islice(re.finditer(r"[^\r\n]*(\r\n?|\n|$)", text), HEADER_SEARCH_ROWS + 20)
    ]
    pieces = [re.split(f"[{DELIMITERS}]", line) for line in lines[:HEADER_SEARCH_ROWS]]
    header, _ = _find_header(pieces, expected)
    if not lines[header].strip():
        raise InputError(f"{path} is empty. It needs a header and at least one row.")
    # Title rows would mislead the sniffer, and only a mark in the header can be the delimiter.
    candidates = [mark for mark in DELIMITERS if mark in lines[header]] or [","]
    sample = "".join(line for line in lines[header : header + 20] if line.strip())
    dialect = clevercsv.Sniffer().sniff(sample[:20_000], delimiters=candidates)
    delimiter = (dialect and dialect.delimiter) or candidates[0]
    with reading(path):
        grid = pd.read_csv(
            io.BytesIO(("\n" * header + text[sum(map(len, lines[:header])) :]).encode()),
            sep=delimiter,
            names=range(lines[header].count(delimiter) + SPARE_CELLS),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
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
        raise InputError(f"{path} is empty. It needs a header and at least one row.")
    most = max(score for _, score in found.values())
    best = [name for name, (_, score) in found.items() if score == most]
    if len(best) > 1 and most:
        raise InputError(f"{path} has the columns in the sheets {listing(best)}. Give `sheet`.")
    grid = pd.DataFrame(sheets[best[0]], dtype=object).iloc[found[best[0]][0] :]
    return grid.map(_cell_text)


def _sheet_rows(book: Any, name: str) -> list[list[Any]]:
    """A sheet's cells. One merged down a column, as an episode's name often is, fills each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A stored 1.234 is known to be no thousand, which a fourth decimal puts beyond doubt.
    return re.sub(r"^(-?[1-9]\d*\.\d{3})$", r"\g<1>0", repr(cell)).removesuffix(".0")


def _under_header(grid: pd.DataFrame, source: str) -> pd.DataFrame:
    """The named columns of a grid whose first row is the header, less its blank rows."""
    grid = pd.DataFrame({position: tidy(grid[position]) for position in grid.columns})
    grid.index += 1
    header = grid.iloc[0].dropna()
    if header.empty:
        raise InputError(f"{source} is empty. It needs a header and at least one row.")
    # Files joined end to end repeat their header.
    repeats = pd.concat([grid[position] == name for position, name in header.items()], axis=1)
    grid = grid[grid.notna().any(axis=1) & ~repeats.all(axis=1)]
    if len(grid) and _is_totals_row(grid):
        warnings.warn(f"{source}, row {grid.index[-1]} is a row of totals: left out.", stacklevel=4)
        grid = grid.iloc[:-1]
    overflow = grid.loc[:, header.index.max() + 1 :].notna().any(axis=1)
    if overflow.any():
        raise InputError(
            f"{source}, row {overflow.idxmax()} has more cells than the header. Name every column, "
            "and put quotes around cells that hold the delimiter."
        )
    table = grid[header.index].set_axis(list(header), axis=1)
    table.attrs = {"source": source}
    return table


def _is_totals_row(grid: pd.DataFrame) -> bool:
    """Whether the last row opens with "Total", which no row above has in that column."""
    last = grid.iloc[-1].dropna()
    opens_so = re.fullmatch(r"(?i)((grand )?totals?|sum):?", last.iloc[0])
    return bool(opens_so and (grid[last.index[0]] == last.iloc[0]).sum() == 1)
