"""Writing a result to a file: whole or not at all, and with labels that stay text."""

import os
import re
from pathlib import Path
from uuid import uuid4

import pandas as pd

from bayes_irl.data.argument_types import FilePath
from bayes_irl.data.arguments import as_path
from bayes_irl.errors import InputError

# What a spreadsheet would run as a formula, even after leading blanks.
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")


def checked_path(path: FilePath, name: str = "`path`") -> Path:
    """A file that could be written. `name` is what messages call it."""
    target = as_path(path)
    if target.is_dir():
        raise InputError(f"{name}: {target} is a folder. Name a file.")
    if not target.parent.is_dir():
        raise InputError(f"{name}: the folder {target.parent} does not exist. Create it first.")
    if not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"{name}: the folder {target.parent} is not writable. Choose another.")
    return target


def write_atomically(path: FilePath, content: bytes) -> None:
    """A failure or an interruption leaves any earlier file as it was."""
    target = checked_path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"`path`: {target} is not an ordinary file. Choose another.")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"`path`: {target} is read-only. Choose another.")
    # Not made by `tempfile`: on Windows a file keeps the private access list of its first folder.
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        if target.exists():
            draft.touch(0o600)
            draft.chmod(target.stat().st_mode)
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(table: pd.DataFrame, path: FilePath) -> None:
    """With a byte-order mark, by which spreadsheets know UTF-8."""
    if checked_path(path).suffix.lower() != ".csv":
        raise InputError(f"`path` must end in .csv, but it is {path}.")
    flat = table.reset_index(allow_duplicates=True).map(_inert).rename(columns=_inert)
    write_atomically(path, flat.to_csv(index=False).encode("utf-8-sig"))


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
