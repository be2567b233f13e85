"""Reducing a lazy frame to counts in its own engine, so that the log need not fit in memory."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from bayes_irl.errors import InputError
from bayes_irl.problem.binning import bin_edges, check_bins, outside_bins
from bayes_irl.problem.labels import show
from bayes_irl.problem.log import (
    BLANK_ACTION,
    FLAGS,
    GOES_ON,
    NOT_A_FLAG,
    Log,
    LogColumns,
    encode,
    no_choices,
)
from bayes_irl.problem.steps import Clock, Formula, numeric_clock
from bayes_irl.problem.table import Table, as_list, check_same_parts, find_column, is_dask

type Query = Callable[[Any], Any]

ROWS_PER_PART = 6_000_000


class LazyLog:
    """A lazy frame cut down to the log's columns, under names of the form `state0`, `step0`."""

    def __init__(self, frame: Any, columns: LogColumns, source: str) -> None:
        self.source = source
        self.native = frame
        self.sample: Any = nw.from_native(frame._meta if is_dask(frame) else frame)
        headers = self.sample.collect_schema().names()
        self.names: dict[str, list[str]] = {}
        self.original: dict[str, str] = {}
        for role in ("episode", "step", "state", "action", "next_state", "count", "terminated"):
            given = as_list(getattr(columns, role))
            self.names[role] = [f"{role}{part}" for part in range(len(given))]
            for short, name in zip(self.names[role], given, strict=True):
                self.original[short] = find_column(headers, name, role, source)
        self.edges: dict[str, np.ndarray] = {}
        self.schema = _select(self.sample, self.original, {}).collect_schema()

    def run(self, query: Query, by_episode: bool = False) -> pd.DataFrame:
        """The query's results on the parts of the log, stacked.

        With `by_episode`, no episode is split between parts.
        """
        select = partial(_select, original=self.original, edges=self.edges)
        episode = [self.original[name] for name in self.names["episode"]] if by_episode else None
        if is_dask(self.native):
            results = self._run_dask(select, query, episode)
        else:
            tables = (query(select(part)).collect().to_arrow() for part in self._parts(episode))
            results = [table.to_pandas(integer_object_nulls=True) for table in tables]
        if not (results := [result for result in results if result is not None and len(result)]):
            raise no_choices(self.source)
        return pd.concat(results, ignore_index=True)

    def _parts(self, episode: list[str] | None) -> list[Any]:
        """Polars holds an ordered window in memory, so it takes some episodes at a time."""
        if not (episode and self.sample.implementation.is_polars()):
            return [self.sample]
        import polars

        n_parts = self.sample.select(nw.len()).collect().item() // ROWS_PER_PART + 1
        share = polars.struct(episode).hash() % n_parts
        return [nw.from_native(self.native.filter(share == part)) for part in range(n_parts)]

    def _run_dask(self, select: Query, query: Query, episode: list[str] | None) -> list[Any]:
        """Dask has no ordered window, so whole episodes are first gathered into partitions."""
        import dask

        frame = self.native[list(dict.fromkeys(self.original.values()))]
        if episode:
            n_parts = max(frame.npartitions, 3 * len(frame) // ROWS_PER_PART)
            frame = frame.shuffle(episode, npartitions=n_parts)
        elif episode is not None:
            frame = frame.repartition(npartitions=1)
        tasks = [dask.delayed(_on_partition)(part, select, query) for part in frame.to_delayed()]
        return list(dask.compute(*tasks))


def _on_partition(partition: pd.DataFrame, select: Query, query: Query) -> pd.DataFrame | None:
    if partition.empty:
        return None
    # Nullable types keep whole numbers exact when they are shifted.
    columns = partition.reset_index(drop=True).items()
    exact = pd.DataFrame({k: v if v.dtype.kind == "f" else v.convert_dtypes() for k, v in columns})
    return query(select(nw.from_native(exact))).to_native()


def _select(frame: Any, original: dict[str, str], edges: dict[str, np.ndarray]) -> Any:
    schema, columns = frame.collect_schema(), {}
    for short, name in original.items():
        column = nw.col(name)
        if schema[name].is_float():
            column = column.fill_nan(None)
        elif schema[name] == nw.String:
            column = nw.when(column != "").then(column)
        elif schema[name] == nw.Date and short == "step0":
            column = column.cast(nw.Datetime)
        elif schema[name] in (nw.Categorical, nw.Enum) and frame.implementation.is_pandas():
            frame = nw.from_native(frame.to_native().astype({name: object}))
        if short in edges:
            passed = [(column >= float(edge)).cast(nw.Int32) for edge in edges[short][:-1]]
            column = nw.when(~column.is_null()).then(nw.sum_horizontal(passed) - 1)
        columns[short] = column
    return frame.select(**columns)


def reduce_lazily(frame: Any, columns: LogColumns, source: str) -> Log:
    """The `Log` of a Polars, DuckDB or Dask lazy frame: a row for each distinct move."""
    log = LazyLog(frame, columns, source)
    names = log.names
    _fit_bins(log, columns)
    if names["count"] and not log.schema["count0"].is_numeric():
        raise InputError(f"{source}: column {show(columns.count)} must hold numbers. Cast it.")
    is_close = _closeness(log, columns.step_size) if names["step"] else None
    mark = partial(_mark, names=names, is_close=is_close)
    counted = log.run(lambda frame: _count(mark(frame), names), by_episode=bool(names["step"]))
    _refuse_faults(log, counted, mark)

    for name in counted:
        if (edges := log.edges.get(name.removeprefix("next_"))) is not None:
            counted[name] = counted[name].astype(float).map(dict(enumerate(edges)))
    state, action = as_list(columns.state), as_list(columns.action)
    later = [f"next_state{part}" for part in range(len(state))] if "next_state0" in counted else []
    parts = {role: counted[names[role]] for role in ("state", "action")} | {"next": counted[later]}
    table = pd.concat([*parts.values(), counted[["weight", "ended"]]], axis=1)
    table.columns = pd.Index([*state, *action, *later, "(count)", "(ended)"])
    table.attrs["source"] = source
    ended = "(ended)" if names["terminated"] else None
    reduced = LogColumns(state, action, None, None, later or None, "(count)", None, None, ended)
    encoded = encode(Table(table, source, numbered=False), reduced)
    first, n_episodes = None, None
    if names["step"]:
        first = counted["is_first"].to_numpy(bool)
        n_episodes = int(counted["rows"][first].sum())
        first = first[encoded.row] * encoded.count
    elif names["episode"]:
        n_episodes = _count_episodes(log)
    merged = replace(encoded, row=None, ends_blank=False, starts=first, reduced_episodes=n_episodes)
    return merged.with_equal_rows_merged()


def _fit_bins(log: LazyLog, columns: LogColumns) -> None:
    state = as_list(columns.state)
    if log.names["next_state"]:
        check_same_parts(state, log.names["next_state"])
    for name, bins in check_bins(columns.bins, state).items():
        part = state.index(name)
        shorts = [log.names["state"][part], *log.names["next_state"][part : part + 1]]
        if not all(log.schema[short].is_numeric() for short in shorts):
            raise InputError(f"{log.source}: column {show(name)} must hold numbers to be binned.")
        ends = [nw.col(*shorts).min().name.suffix("<"), nw.col(*shorts).max().name.suffix(">")]
        found = log.run(lambda frame, ends=ends: frame.select(ends)).astype(float)  # type: ignore[misc]
        low, high = found.min(axis=None), found.max(axis=None)
        if not np.isfinite([low, high]).all():
            raise InputError(f"{log.source}: column {show(name)} is empty or holds an infinity.")
        edges = bin_edges(bins, low, high, name)
        if low < edges[0] or high > edges[-1]:
            raise InputError(
                f"{log.source}: column {show(name)} holds {low if low < edges[0] else high:g}. "
                + outside_bins(edges)
            )
        log.edges |= dict.fromkeys(shorts, edges)


def _with_neighbours(frame: Any, episode: list[str], **shifts: tuple[str, int]) -> Any:
    """Add columns that hold another row's value, each given as (column, rows back)."""
    if not frame.implementation.is_pandas():
        shifted = {new: nw.col(name).shift(rows) for new, (name, rows) in shifts.items()}
        return frame.with_columns(
            **{k: v.over(*episode, order_by="step0") for k, v in shifted.items()}
        )
    # Narwhals' ordered window scrambles pandas' nullable columns, so Dask's partitions avoid it.
    ordered = frame.to_native().sort_values("step0", ignore_index=True)
    grouped = ordered.groupby(episode, dropna=False) if episode else ordered
    columns = {new: grouped[name].shift(rows) for new, (name, rows) in shifts.items()}
    return nw.from_native(ordered.assign(**columns))


def _closeness(log: LazyLog, step_size: Any) -> Any:
    """The expression for whether the step `after` follows a row's own directly."""
    dtype, step = log.schema["step0"], nw.col("step0")
    if not (dtype.is_numeric() or dtype in (nw.Datetime, nw.Duration)):
        raise InputError(
            f"{log.source}: column {show(log.original['step0'])} holds {dtype}. In a lazy frame "
            "the steps must be numbers or dates, so cast it."
        )

    def span(formula: Formula) -> tuple[float, float]:
        ends = {"low": formula(step).min(), "high": formula(step).max()}
        found = log.run(lambda frame: frame.select(**ends)).astype(float)
        return found["low"].min(), found["high"].max()

    clock = numeric_clock(span, dtype.is_integer()) if dtype.is_numeric() else Clock(has_dates=True)
    elapsed, shortest = clock.time(nw.col("after")) - clock.time(step), 0.0
    if step_size is None and not clock.counts_in_ones:
        timed = partial(_with_neighbours, episode=log.names["episode"], after=("step0", -1))
        gaps = log.run(lambda frame: timed(frame).select(gap=elapsed.min()), True)["gap"].dropna()
        if not dtype.is_numeric():
            # DuckDB's intervals arrive as date offsets, which only a date can measure.
            gaps = [(pd.Timestamp(0) + gap - pd.Timestamp(0)).total_seconds() for gap in gaps]
        shortest = min(gaps, default=0.0)
    longest = float(clock.longest_step(step_size, float(shortest)))
    return elapsed < (timedelta(seconds=longest) if clock.has_dates else longest)


def _mark(frame: Any, names: dict[str, list[str]], is_close: Any) -> Any:
    """Add each row's weight, next state and `fault` (0 for none; see `_refuse_faults`)."""
    weight = nw.col("count0").cast(nw.Float64) if names["count"] else nw.lit(1.0)
    keys = [nw.col(name).is_null() for name in names["episode"] + names["step"] + names["state"]]
    faults = [nw.any_horizontal(keys, ignore_nulls=True)]
    frame = frame.with_columns(weight=weight)
    weight = nw.col("weight")
    faults.append(weight.is_null() | (weight < 0) | (weight == np.inf))
    frame = _with_flags(frame, bool(names["terminated"]))
    faults.append(nw.col("unflagged"))
    if names["step"]:
        inferred = [] if names["next_state"] else names["state"]
        shifts = {"before": ("step0", 1), "after": ("step0", -1)}
        shifts |= {f"next_{name}": (name, -1) for name in inferred}
        frame = _with_neighbours(frame, names["episode"], **shifts)
        has_next = ~nw.col("after").is_null()
        frame = frame.with_columns(
            is_followed=(has_next & is_close).fill_null(False), is_first=nw.col("before").is_null()
        )
        is_followed = nw.col("is_followed")
        faults.append(has_next & (nw.col("after") == nw.col("step0")))
        faults.append(is_followed & nw.col("action0").is_null())
        if names["terminated"]:
            frame = _close_episodes(frame, names["episode"])
            faults.append(nw.col("goes_on"))
        frame = frame.with_columns(
            **{f"next_{n}": nw.when(is_followed).then(nw.col(f"next_{n}")) for n in inferred}
        )
    flags = [fault.fill_null(False).cast(nw.Int32) * 2**bit for bit, fault in enumerate(faults)]
    return frame.with_columns(fault=nw.sum_horizontal(flags))


def _with_flags(frame: Any, is_flagged: bool) -> Any:
    """Add `ended`, and `unflagged` for a row whose flag is neither true nor false."""
    if not is_flagged:
        return frame.with_columns(ended=nw.lit(False), unflagged=nw.lit(False))
    cell = nw.col("terminated0")
    text = cell.cast(nw.String).str.strip_chars().str.to_lowercase()
    spellings = [spelling for spelling, flag in FLAGS.items() if flag]
    is_spare = cell.is_null() & nw.col("action0").is_null()
    return frame.with_columns(
        ended=text.is_in(spellings).fill_null(False),
        unflagged=~text.is_in(list(FLAGS)).fill_null(False) & ~is_spare,
    )


def _close_episodes(frame: Any, episode: list[str]) -> Any:
    """Treat flagged ends as `encode` does, and add `goes_on` for a named episode that outlasts one.

    Afterwards `is_followed` holds only where the next row shows where the move led.
    """

    def holds(name: str) -> Any:
        return nw.col(name).fill_null(False)

    frame = frame.with_columns(blank=nw.col("action0").is_null())
    frame = _with_neighbours(frame, episode, next_blank=("blank", -1), next_flag=("ended", -1))
    precedes_blank = holds("is_followed") & holds("next_blank")
    ended = ~holds("blank") & (holds("ended") | (precedes_blank & holds("next_flag")))
    frame = frame.with_columns(ended=ended, is_shown=ended & precedes_blank)
    frame = _with_neighbours(frame, episode, shows_end=("is_shown", 1))
    frame = _with_neighbours(frame.filter(~holds("shows_end")), episode, restarts=("ended", 1))
    return frame.with_columns(
        is_followed=holds("is_shown") | (holds("is_followed") & ~holds("ended")),
        is_first=holds("is_first") | holds("restarts"),
        goes_on=holds("restarts") & bool(episode),
    )


def _count(marked: Any, names: dict[str, list[str]]) -> Any:
    later = [f"next_{name}" for name in names["state"] if names["step"] or names["next_state"]]
    keys = [*names["state"], *names["action"], *later, "fault", *["is_first"] * len(names["step"])]
    return marked.group_by([*keys, "ended"]).agg(nw.col("weight").sum(), rows=nw.len())


def _refuse_faults(log: LazyLog, counted: pd.DataFrame, mark: Query) -> None:
    """A lazy frame has no row numbers, so a faulty row is shown by its contents."""
    code = int(counted["fault"].max() and counted["fault"][counted["fault"] > 0].min())
    if not code:
        return
    row = log.run(lambda frame: mark(frame).filter(nw.col("fault") == code).head(1), True)
    cells = ", ".join(f"{name} {show(row[short].iloc[0])}" for short, name in log.original.items())
    faults = (
        "has a blank or NaN. Fill it in, or remove the row.",
        "has a count that is not a finite number of at least 0. Correct it.",
        f"has no valid flag. {NOT_A_FLAG}",
        "has a duplicated step. Remove the duplicate, or name more columns in `episode`.",
        f"has a blank or NaN action. {BLANK_ACTION}",
        f"follows the end of its episode. {GOES_ON}",
    )
    fault = next(text for bit, text in enumerate(faults) if code & 2**bit)
    raise InputError(f"{log.source}: the row with {cells} {fault}")


def _count_episodes(log: LazyLog) -> int:
    episode = log.names["episode"]

    def query(frame: Any) -> Any:
        flagged = frame.with_columns(blanks=nw.col("action0").is_null().cast(nw.Int64))
        by_episode = flagged.group_by(episode).agg(nw.col("blanks").sum())
        return by_episode.select(nw.col("blanks").max(), episodes=nw.len())

    found = log.run(query, by_episode=True)
    if found["blanks"].max() > 1:
        raise InputError(f"{log.source}: an episode has several blank actions. {BLANK_ACTION}")
    return int(found["episodes"].sum())
