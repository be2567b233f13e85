"""A Parquet file or folder, loaded or scanned. Arrow reads it either way, so the two agree."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from bayes_irl.data.table import header_key

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation
    from pyarrow.dataset import Dataset

ENGINE_MEMORY = "1GB"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq") or path.is_dir()


def count_rows(path: Path) -> int:
    return _open(path)[0].count_rows()


def load_parquet(path: Path) -> pd.DataFrame:
    """The table, indexed by row number."""
    dataset, partitions = _open(path)
    table = dataset.to_table()
    frame = table.drop_columns(partitions).to_pandas(integer_object_nulls=True)
    frame = frame.reset_index(drop=not any(frame.index.names))
    frame = frame.assign(**{name: table[name].to_pandas() for name in partitions})
    return frame.set_axis(frame.index + 1)


@contextmanager
def scan_parquet(
    path: Path, names: Sequence[Hashable]
) -> Iterator[tuple["DuckDBPyRelation", list[str]]]:
    """A lazy frame that has the columns in `names`, and the headers of its columns.

    DuckDB takes `State` for `state`, so the frame's own columns are only numbered.
    """
    import duckdb
    import narwhals as nw
    from pyarrow.dataset import field

    dataset, _ = _open(path)
    headers, wanted = dataset.schema.names, set(map(header_key, names))
    # If a column is missing, the message will list them all.
    if wanted <= set(map(header_key, headers)):
        headers = [name for name in headers if header_key(name) in wanted]
    numbered = {f"column{position}": name for position, name in enumerate(headers)}
    scanner = dataset.scanner(
        {own: field(name) for own, name in numbered.items()},
        batch_readahead=1,
        fragment_readahead=1,
        fragment_scan_options=pa.dataset.ParquetFragmentScanOptions(pre_buffer=False),
    )
    orders = [
        nw.col(own).cast(nw.Enum(_categories(dataset, name)))
        for own, name in numbered.items()
        if getattr(dataset.schema.field(name).type, "ordered", False)
    ]
    with TemporaryDirectory() as spill:
        config = {"memory_limit": ENGINE_MEMORY, "temp_directory": spill, "threads": "2"}
        with duckdb.connect(config={**config}) as connection:
            frame = nw.from_native(connection.from_arrow(scanner))
            yield (frame.with_columns(orders) if orders else frame).to_native(), headers


def _open(path: Path) -> tuple["Dataset", list[str]]:
    """The data set, and those of its columns that only folders such as `user=007` hold."""
    import pyarrow.dataset as ds

    plain = ds.dataset(path)
    folders = Path(plain.files[0]).relative_to(path).parent.parts if plain.files else ()
    keys = [folder.partition("=")[0] for folder in folders if "=" in folder]
    if not (keys := [key for key in keys if key not in plain.schema.names]):
        return plain, []
    # They stay text, to be typed like any other.
    schema = pa.schema([(key, pa.string()) for key in keys])
    return ds.dataset(path, partitioning=ds.partitioning(schema, flavor="hive")), keys


def _categories(dataset: "Dataset", name: str) -> list[str]:
    batches = dataset.to_batches(columns=[name])
    return list(dict.fromkeys(c for batch in batches for c in batch[name].dictionary.to_pylist()))
