"""From whatever a user gives as a table to a `Source`."""

import os
from typing import Any

from sumprod.errors import FileError
from sumprod.formats.storage import as_path
from sumprod.frames.sources import Source

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def open_table(data: Any) -> Source:
    """Find the header and the parts of a data frame, a CSV or Parquet file, or a folder of Parquet files."""
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        from sumprod.frames.memory import frame_of

        return frame_of(data).source()
    path = as_path(data)
    if path.suffix.lower() in _WORKBOOKS:
        raise FileError(f"{path} is a workbook. Save its sheet as CSV UTF-8.")
    if is_parquet(path) or path.is_dir():
        from sumprod.frames.parquet import parquet_source

        return parquet_source(path)
    from sumprod.frames.delimited import csv_file

    return csv_file(path)


def is_parquet(path: "os.PathLike[str]") -> bool:
    return os.fspath(path).lower().endswith((".parquet", ".pq", ".parq"))


def read_table(data: Any) -> Any:
    """Read all of a table file as an Arrow table. A CSV file's columns are text, and its empty rows are left out.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "agents.csv")
    ...     _ = path.write_text("Agents\\ncode;region\\n007;NA\\n;\\n008;\\n")
    ...     read_table(path).to_pydict()
    {'code': ['007', '008'], 'region': ['NA', None]}
    """
    import pyarrow as pa

    from sumprod.frames.labels import as_arrow

    source = open_table(data).without_empty_rows()
    batches = source.batches(range(len(source.names)), 1 << 20)
    tables = [pa.table(list(map(as_arrow, batch.columns.values())), source.names) for batch in batches]
    return pa.concat_tables(tables, promote_options="permissive") if len(tables) > 1 else tables[0]
