"""The clock of a log: what orders its rows, and which of them follow one another directly."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import Duration
from bayes_irl.data.labels import show
from bayes_irl.data.table import InputTable
from bayes_irl.errors import InputError

# Months, and days around a change of clocks, vary in length. A skipped step is twice as long.
LONGEST_STEP = 1.5
# Whole numbers from here on are times and not a count: a spreadsheet's day numbers, or seconds.
SMALLEST_TIME = 10_000
# A length of time as pandas or a stopwatch writes it: "2 days 03:00:00", "2 days", "51:00:00".
DURATION = r"-?\d+ days?(?:,? \+?[\d:.]+)?|\d+:\d\d:[\d.]+"

type Formula = Callable  # arithmetic that suits both an array and a lazy expression


def _unchanged[Steps](steps: Steps) -> Steps:
    return steps


class Clock(NamedTuple):
    """How to read steps. `time` maps them to a scale on which they are evenly spaced."""

    counts_in_ones: bool = False
    has_dates: bool = False
    time: Formula = _unchanged

    def longest_step(self, step_size: Duration | None, shortest: float) -> float:
        """The time below which two rows are consecutive, given the `shortest` time between rows."""
        if step_size is None:
            return LONGEST_STEP * (1 if self.counts_in_ones else shortest)
        number = float(step_size) if isinstance(step_size, Real) else None
        try:
            size = pd.Timedelta(step_size).total_seconds() if number is None else number
        except ValueError:
            size = np.nan
        if not size > 0:
            raise InputError(
                "step_size must be a positive number, or a duration such as '7D' ('31D' for "
                f"months), not {show(step_size)}."
            )
        if number is None and not self.has_dates:
            raise InputError(
                f"step_size is the duration {show(step_size)}, but the steps are numbers. Give a "
                "number in their unit."
            )
        return LONGEST_STEP * size


def numeric_clock(span: Callable[[Formula], tuple[float, float]], is_whole: bool) -> Clock:
    """The clock of numeric steps. `span(formula)` is the formula's least and greatest value."""

    def within(formula: Formula, low: float, high: float) -> bool:
        least, greatest = span(formula)
        return low <= least and greatest <= high

    def year_and_part(parts: int, base: int) -> Clock | None:
        """2023.01 to 2023.12 count months, and 2023.1 to 2023.4 quarters."""

        def digits(steps: np.ndarray) -> np.ndarray:
            return (steps * base + 0.5) // 1

        is_exact = within(lambda steps: steps * base - digits(steps), -0.02, 0.02)
        if is_exact and within(lambda steps: digits(steps) % base, 1, parts):
            return Clock(time=lambda steps: parts * (steps // 1) + digits(steps) % base)
        return None

    first, last = span(_unchanged)
    if not (is_whole or within(lambda steps: steps % 1, 0, 0)):
        are_years = 1800 <= first <= last < 2200
        return (are_years and (year_and_part(12, 100) or year_and_part(4, 10))) or Clock()
    if 1800_01 <= first <= last <= 2199_12 and within(lambda steps: steps % 100, 1, 12):
        return Clock(time=lambda steps: 12 * (steps // 100) + steps % 100)
    if (
        1800_01_01 <= first <= last <= 2199_12_31
        and within(lambda steps: steps // 100 % 100, 1, 12)
        and within(lambda steps: steps % 100, 1, 31)
    ):
        return Clock(time=_day_number)
    return Clock(counts_in_ones=first < SMALLEST_TIME)


def _day_number(dates: np.ndarray) -> np.ndarray:
    """Days from YYYYMMDD. A year that starts in March ends with its leap day."""
    months = 12 * (dates // 10_000) + dates // 100 % 100 - 3
    year, month = months // 12, months % 12
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 + dates % 100


def step_times(table: InputTable, column: pd.Series) -> tuple[np.ndarray, Clock]:
    """The steps as evenly spaced numbers (seconds for dates), and the clock of those numbers."""
    table.check_labels([column])
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.array.asi8, Clock(counts_in_ones=True)
    if isinstance(column.dtype, pd.CategoricalDtype):
        names = column.cat.categories
        plain = column.astype(names.dtype)
        if not (column.cat.ordered and names.dtype.kind == "O"):
            return step_times(table, plain)
        if names.is_monotonic_increasing:
            # DuckDB calls all categories ordered, but alphabetical order says less than dates do.
            with suppress(InputError):
                return step_times(table, plain)
        return column.cat.codes.to_numpy(np.int64), Clock(counts_in_ones=True)
    if column.dtype.kind == "O":
        numbers = pd.to_numeric(column, errors="coerce")
        if numbers.notna().mean() > 0.5:
            table.refuse(numbers.isna(), column, "The other steps are numbers, so put one there.")
            column = numbers
        else:
            column = _dates(table, column)
    if column.dtype.kind in "mM":
        return (column - column.min()).dt.total_seconds().to_numpy(float), Clock(has_dates=True)
    is_whole = column.dtype.kind in "iu"
    steps = column.to_numpy(np.int64) if is_whole else table.numbers(column)
    clock = numeric_clock(lambda formula: ((x := formula(steps)).min(), x.max()), is_whole)
    return clock.time(steps), Clock(clock.counts_in_ones)


def _dates(table: InputTable, column: pd.Series) -> pd.Series:
    """Parse dates or durations. If the day may come first or second, the column must settle it."""
    codes, found = pd.factorize(column)
    text = pd.Series(found).astype(str).str.strip()
    if text.str.fullmatch(DURATION).all():
        durations = pd.to_timedelta(text, errors="coerce")
        if durations.notna().all():
            return durations.take(codes)
    iso = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if iso.notna().all():
        return iso.take(codes)
    if (periods := _periods(text)).notna().all():
        return periods.take(codes)
    if (is_short := text.str.fullmatch(r"([^\W\d]+\.?|\d\d?)[ ./-]([^\W\d]+|\d\d?)")).any():
        if (months := _short_months(text)) is not None:
            return months.take(codes)
        fault = "That may be a month or a day. Write the dates as YYYY-MM or YYYY-MM-DD."
        table.refuse((is_short & text.str.contains(r"\d")).to_numpy()[codes], column, fault)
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
    dates = iso.fillna(dates.where(text.str.contains(r"\d\D+\d|\d{4}")))
    fault = "A step must be a number or a date. Number the steps, or write dates as YYYY-MM-DD."
    table.refuse(dates.isna().to_numpy()[codes], column, fault)
    return dates.take(codes)


def _periods(text: pd.Series) -> pd.Series:
    """The first days of quarters, months and weeks written as 2023Q1, 2023m1 and 2023-W01."""
    parts = text.str.upper().str.extract(r"^(\d{4})[ -]?([QMW])(\d\d?)$")
    year, unit, number = (parts[part] for part in parts)
    month = number.where(unit == "M", number.map({"1": "1", "2": "4", "3": "7", "4": "10"}))
    months = pd.to_datetime(year + " " + month, format="%Y %m", errors="coerce")
    weeks = pd.to_datetime(year + " " + number + " 1", format="%G %V %u", errors="coerce")
    return months.mask(unit == "W", weeks)


def _short_months(text: pd.Series) -> pd.Series | None:
    """Jan-23 or 01/23 as months, if they are evenly spaced so. Days without a year are not."""
    spaced = text.str.replace(r"\W+", " ", regex=True)
    for form in ("%b %y", "%B %y", "%m %y"):
        dates = pd.to_datetime(spaced, format=form, errors="coerce")
        gaps = np.diff(np.unique(12 * dates.dt.year + dates.dt.month))
        if dates.notna().all() and len(set(gaps)) <= 1:
            return dates
    return None
