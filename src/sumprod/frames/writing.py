"""Writes tables as CSV or Parquet, a batch at a time, and all or nothing."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.errors import FileError
from sumprod.formats.storage import PathLike, as_path, save, writing
from sumprod.frames.escaping import csv_cell, csv_cells
from sumprod.frames.labels import is_numeric, is_opaque, spelled_out, whole
from sumprod.frames.suffixes import is_parquet, may_be_csv, suffix_of
from sumprod.runtime.threads import for_each

_TEXT = pa.large_string()


def write_tables(tables: Iterable[Any], path: PathLike, fields: Iterable[Any] = ()) -> None:
    """Write one or more Arrow tables with the same columns, in turn, to one file in the format of its suffix.

    `fields` are the types that later tables may have, which a Parquet file must make room for at its start.
    """
    path = as_path(path)
    if is_parquet(path):
        _write_parquet(iter(tables), path, fields)
    elif may_be_csv(path):
        save(path, csv_text(tables, "\t" if suffix_of(path) == ".tsv" else ",", is_file=True))
    else:
        raise FileError(f"Cannot write {path}: A table is written as CSV or Parquet. End its name with .csv.")


def csv_text(tables: Iterable[Any], separator: str = ",", is_file: bool = False) -> Iterator[str]:
    """The header with the first rows, so that a refusal prints nothing, and then the rest."""
    for number, table in enumerate(tables):
        text = _lines(table, separator)
        if number == 0:
            text = separator.join(map(csv_cell, table.column_names)) + "\n" + text
            # Without a byte-order mark, Excel reads a file in the local code page.
            text = "\ufeff" + text if is_file and not text.isascii() else text
        yield text


def _lines(table: Any, separator: str) -> str:
    if not len(table):
        return ""
    cells = table.columns

    def convert(place: int) -> None:
        cells[place] = _cells(whole(cells[place]))

    for_each(convert, range(len(cells)))
    between, nothing, end = (pa.scalar(text, _TEXT) for text in (separator, "", "\n"))
    lines = pc.binary_join_element_wise(*cells, between, null_handling="replace")
    if all(column.null_count for column in cells):
        # The quotes tell a row of blanks from an empty row.
        bare = separator * (len(cells) - 1)
        lines = pc.if_else(pc.equal(lines, bare), pa.scalar('""' + bare, _TEXT), lines)
    lines = pc.binary_join_element_wise(lines, nothing, end)
    _, offsets, text = lines.buffers()
    return str(memoryview(text)[: np.frombuffer(offsets, np.int64)[len(lines)]], "utf-8")


def _cells(array: Any) -> Any:
    if is_numeric(array):
        return array.cast(_TEXT)
    try:
        texts = spelled_out(array) if is_opaque(array) else array.cast(_TEXT)
    except pa.ArrowException:
        texts = spelled_out(array)
    return csv_cells(texts)


def _write_parquet(tables: Iterator[Any], path: Path, fields: Iterable[Any]) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    names = first.column_names
    if len(set(names)) < len(names):
        raise FileError(f"Cannot write {path}: Two columns are called {max(names, key=names.count)!r}.")
    schema = first.schema
    for field in dict.fromkeys(fields):
        with suppress(pa.ArrowException):
            schema = pa.unify_schemas([schema, pa.schema([field])], promote_options="permissive")
    try:
        with writing(path) as file, pq.ParquetWriter(file, schema) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table.cast(schema))
    except pa.ArrowException as error:
        raise FileError(f"Cannot write {path}: {error}.") from None
