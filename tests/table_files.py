"""Whole tables through the readers and writers that `predict` streams with."""

import pyarrow as pa

from sumprod.frames.labels import as_arrow
from sumprod.frames.reading import open_table, stacked
from sumprod.frames.writing import write_tables


def tables_of(data):
    source = open_table(data).without_empty_rows()
    for batch in source.batches(range(len(source.names)), 1 << 17):
        yield pa.table(list(map(as_arrow, batch.columns.values())), source.names)


def read_table(data):
    return stacked(list(tables_of(data)))


def write_table(data, path):
    write_tables(tables_of(data), path)
