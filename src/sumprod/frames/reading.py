"""From whatever a user gives as a table to a `Source`."""

import os
from typing import Any

import pyarrow as pa

from sumprod.errors import FileError
from sumprod.formats.storage import as_path
from sumprod.frames.sources import Source
from sumprod.frames.suffixes import is_parquet, is_workbook


def open_table(data: Any) -> Source:
    """Find the header and the parts of a data frame, a CSV or Parquet file, or a folder of Parquet files."""
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        from sumprod.frames.memory import frame_of

        return frame_of(data).source()
    path = as_path(data)
    if is_workbook(path):
        raise FileError(f"{path} is a workbook. Save its sheet as CSV UTF-8.")
    if is_parquet(path) or path.is_dir():
        from sumprod.frames.parquet import parquet_source

        return parquet_source(path)
    from sumprod.frames.delimited import csv_file

    return csv_file(path)


def stacked(tables: list[Any]) -> Any:
    """Arrow tables with the same columns, as one."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise FileError(f"The parts of the table differ in the type of a column: {error}.") from None
