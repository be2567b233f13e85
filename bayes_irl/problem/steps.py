"""The clock of a log: what orders its rows, and which of them follow one another directly."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_irl.errors import InputError
from bayes_irl.problem.labels import show
from bayes_irl.problem.table import Table

# Months, and days around a change of clocks, vary in length. A skipped step is twice as long.
LONGEST_STEP = 1.5


def step_times(table: Table, column: pd.Series) -> tuple[np.ndarray, bool]:
    """The steps as numbers (seconds for dates), and whether they count 1, 2, 3."""
    table.check_labels([column])
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.array.asi8, True
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered and column.cat.categories.dtype.kind == "O":
            return column.cat.codes.to_numpy(np.int64), True
        column = column.astype(column.cat.categories.dtype)
    if column.dtype.kind == "O":
        numbers = pd.to_numeric(column, errors="coerce")
        if numbers.notna().mean() > 0.5:
            table.refuse(numbers.isna(), column, "The other steps are numbers, so put one there.")
            column = numbers
        else:
            column = _dates(table, column)
    if column.dtype.kind in "mM":
        return (column - column.min()).dt.total_seconds().to_numpy(float), False
    if column.dtype.kind in "iu":
        return column.to_numpy(np.int64), True
    times = table.numbers(column)
    return times, bool((times == np.floor(times)).all())


def _dates(table: Table, column: pd.Series) -> pd.Series:
    """Parse dates. Where the day may come first or second, the whole column must settle it."""
    codes, found = pd.factorize(column)
    text = pd.Series(found).astype(str).str.strip()
    iso = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if iso.notna().all():
        return iso.take(codes)
    parts = text.str.extract(r"^(\d{1,2})([./-])(\d{1,2})\2(\d{2,4})\b")
    first, second = parts[0].astype(float), parts[2].astype(float)
    day_first = bool((first > 12).any() or (parts[1] == ".").any())
    month_first = bool((second > 12).any())
    if not (day_first or month_first):
        # Within a year, both readings of 01/02 to 01/09 give the same order and the same gaps.
        # Over several years, a part that is always 1 is the first of the month.
        if parts[3].nunique() == 1:
            day_first, month_first = second.nunique() == 1, first.nunique() == 1
            month_first &= not day_first
        else:
            day_first, month_first = bool((first == 1).all()), bool((second == 1).all())
    if day_first and (second > 12).any():
        fault = "Other dates here have the day first. Write them all as YYYY-MM-DD."
        table.refuse((second > 12).to_numpy()[codes], column, fault)
    if not (day_first or month_first):
        fault = "That may be day/month or month/day. Write the dates as YYYY-MM-DD."
        table.refuse((first.notna() & (first != second)).to_numpy()[codes], column, fault)
    dates = pd.to_datetime(text, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    dates = iso.fillna(dates.where(text.str.contains(r"\d\D+\d|\d{4}|\D-\d\d$")))
    fault = "A step must be a number or a date. Number the steps, or write dates as YYYY-MM-DD."
    table.refuse(dates.isna().to_numpy()[codes], column, fault)
    return dates.take(codes)


def longest_step(step_size: Any, is_counter: bool, shortest: float) -> float:
    """The time below which two rows are consecutive, given the `shortest` time between rows."""
    if step_size is None:
        return LONGEST_STEP * (1 if is_counter else shortest)
    try:
        is_number = isinstance(step_size, int | float | np.integer | np.floating)
        size = float(step_size) if is_number else pd.Timedelta(step_size).total_seconds()
    except ValueError:
        size = np.nan
    if not size > 0:
        raise InputError(
            f"step_size must be a positive number or a duration like '7D', not {show(step_size)}."
        )
    return LONGEST_STEP * size
