"""Reading a log from a file."""

import warnings
from collections.abc import Hashable
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from bayes_irl.front.cells import MAYBE_MISSING
from bayes_irl.front.tables import FileOptions, frame_or_file, is_parquet, read_table, reading
from bayes_irl.problem.arguments import as_path
from bayes_irl.problem.demonstrations import Demonstrations
from bayes_irl.problem.labels import show
from bayes_irl.problem.log import LogColumns
from bayes_irl.problem.table import Columns, Table, as_list, find_column

# A Parquet log with more rows is reduced to counts without being loaded.
MOST_ROWS_LOADED = 2_000_000
ENGINE_MEMORY = "1GB"


def read_demonstrations(
    path: str | Path,
    state: Columns = "state",
    action: Columns = "action",
    episode: Columns = None,
    step: Any = None,
    next_state: Columns = None,
    count: Any = None,
    *,
    bins: Any = None,
    step_size: Any = None,
    terminated: Hashable = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Demonstrations:
    """Read a log from CSV, TSV, Parquet or a workbook. The arguments are `Demonstrations`'s.

    The encoding, delimiter, decimal mark, header row and sheet are worked out from the file. Give
    `sheet`, `decimal` or `encoding` where it does not settle them. A Parquet file or folder of
    more than two million rows is reduced to counts without being loaded.

    >>> path = getfixture("tmp_path") / "log.csv"
    >>> _ = path.write_text("Fleet\\nBus;Month;Wear;Decision\\n007;1;0,5;keep\\n007;2;1,5;sell")
    >>> demos = read_demonstrations(path, "wear", "decision", episode="bus", step="month")
    >>> demos.states.tolist()
    [0.5, 1.5]
    """
    path = as_path(path)
    columns = LogColumns(
        state, action, episode, step, next_state, count, bins, step_size, terminated
    )
    options = FileOptions(sheet, decimal, encoding)
    if is_parquet(path):
        if _count_rows(path) > MOST_ROWS_LOADED:
            return _reduce_parquet(path, columns)
        return Demonstrations(read_table(path), **asdict(columns))

    now, later = as_list(state), as_list(next_state)
    labels = [[name] for name in [*as_list(action), *as_list(episode), *as_list(step)]]
    numbers = [*as_list(count), *as_list(terminated)]
    for part, name in enumerate(now):
        group = [name, *later[part : part + 1]]
        if isinstance(bins, dict) and name in bins:
            numbers += group
        else:
            labels.append(group)
    frame = read_table(path, labels, numbers, options)
    if episode is not None and step is not None:
        _unify_episode_spellings(Table(frame, str(path)), columns)
    return _without_missing_markers(frame, columns)


def read_transitions(
    source: Any,
    state: Columns,
    action: Columns,
    next_state: Columns,
    numbers: list[Any],
    options: FileOptions,
) -> Any:
    """A table of moves, in which a state is typed alike in both of its columns."""
    states = zip(as_list(state), as_list(next_state), strict=False)
    labels = [*map(list, states), *([name] for name in as_list(action))]
    return frame_or_file(source, labels, numbers, options)


def _unify_episode_spellings(table: Table, columns: LogColumns) -> None:
    """Names that differ only in letter case are one episode, unless they share a step."""
    frame = table.frame
    keys = table.columns(columns.episode, "episode")
    for position, key in enumerate(keys):
        if key.dtype.kind != "O":
            continue
        names = sorted(key.dropna().unique(), reverse=True)
        spelling = {name.casefold(): name for name in names}
        if len(spelling) < len(names):
            keys[position] = key.str.casefold().map(spelling)
            if (
                not pd.concat([*keys, table.column(columns.step, "step")], axis=1)
                .duplicated()
                .any()
            ):
                name = find_column(list(frame.columns), key.name, "episode", table.source)
                frame[name] = keys[position].array


def _without_missing_markers(frame: pd.DataFrame, columns: LogColumns) -> Demonstrations:
    """Among text, read "NA" and the like as a blank where the log shows that it is not a name.

    That is a next state which is never a state, and an action which never leads anywhere.
    """
    source = frame.attrs["source"]

    def headers(role: str) -> list[Any]:
        names = as_list(getattr(columns, role))
        return [find_column(list(frame.columns), name, role, source) for name in names]

    for now, later in zip(headers("state"), headers("next_state"), strict=False):
        is_marker = frame[later].isin(MAYBE_MISSING) & ~frame[later].isin(frame[now].unique())
        frame[later] = frame[later].mask(is_marker)
    demos = Demonstrations(frame, **asdict(columns))
    markers = [name for name in demos.actions if name in MAYBE_MISSING]
    if markers and (columns.step is not None or columns.next_state is not None):
        log = demos.to_log()
        leading = log.actions[log.action[log.shows_outcome]]
        unused = [name for name in markers if name not in leading]
        action = headers("action")
        frame[action] = frame[action].mask(frame[action].isin(unused))
        demos = Demonstrations(frame, **asdict(columns))
    for header in headers("state") + headers("action"):
        if (is_marker := frame[header].isin(MAYBE_MISSING)).any():
            warnings.warn(
                f"{source}, row {is_marker.idxmax()}: column {show(header)} holds "
                f"{show(frame[header][is_marker].iloc[0])}, which is read as a name. If it stands "
                "for a missing value, fill it in or remove the row.",
                stacklevel=3,
            )
    return demos


def _count_rows(path: Path) -> int:
    import pyarrow.dataset

    with reading(path):
        return pyarrow.dataset.dataset(path).count_rows()


def _reduce_parquet(path: Path, columns: LogColumns) -> Demonstrations:
    import duckdb
    import pyarrow.dataset

    from bayes_irl.problem.lazy import reduce_lazily

    with TemporaryDirectory() as spill, reading(path, duckdb.Error):
        config: Any = {"memory_limit": ENGINE_MEMORY, "temp_directory": spill, "threads": 2}
        with duckdb.connect(config=config) as connection:
            log = connection.read_parquet(pyarrow.dataset.dataset(path).files)
            if columns.step is not None:
                step = find_column(log.columns, columns.step, "step", str(path))
                if log.types[log.columns.index(step)] == "VARCHAR":
                    quoted = '"' + step.replace('"', '""') + '"'
                    log = log.project(f"* REPLACE ({quoted}::TIMESTAMP AS {quoted})")
            return Demonstrations.from_log(reduce_lazily(log, columns, str(path)))
