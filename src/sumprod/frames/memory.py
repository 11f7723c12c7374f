"""Data frames of pandas, Polars and Arrow: reading their columns, and giving back a frame of the same kind."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sumprod.errors import EvidenceError
from sumprod.frames.labels import as_arrow, whole
from sumprod.frames.sources import Batch, Column, Labelled, Part, Source, sliced
from sumprod.model.display import free_name


class Frame(Part):
    """A table in memory, which is one part. This class reads Arrow's, and the others read theirs as Arrow columns."""

    def __init__(self, native: Any) -> None:
        self.native = native

    def source(self) -> Source:
        return Source("the table", self.native.schema.names, [self])

    def column(self, place: int) -> Column:
        return self.native.column(place)

    def with_columns(self, replaced: Mapping[int, Any], added: Mapping[str, Any]) -> Any:
        """A new frame of this kind, with Arrow columns in place of some of its own, and others after them."""
        table = self.native
        # A record batch holds no chunks.
        fitted = whole if isinstance(table, pa.RecordBatch) else lambda column: column
        for place, column in replaced.items():
            table = table.set_column(place, table.schema.names[place], fitted(column))
        for name, column in added.items():
            table = table.append_column(name, fitted(column))
        return table

    def index_columns(self) -> list[tuple[str, Column]]:
        """The name and the values of each level of an index that is more than a count of the rows."""
        return []

    def batches(self, wanted: Sequence[int], rows: int) -> Iterator[Batch]:
        return sliced(self, {place: self.column(place) for place in wanted}, len(self.native), rows)

    def place(self, row: int) -> str:
        return f"Row {row}"


class _Polars(Frame):
    def column(self, place: int) -> Column:
        import polars

        series = self.native.to_series(place)
        if series.dtype == polars.Object:
            return _mixed(series.to_numpy())
        if str(series.dtype) in ("Int128", "UInt128"):
            series = series.cast(polars.String)  # Arrow has no such integers.
        # At the newest level, text is handed over with no copy.
        return series.to_arrow(compat_level=polars.CompatLevel.newest() if series.dtype == polars.String else None)

    def source(self) -> Source:
        return Source("the table", self.native.columns, [self])

    def with_columns(self, replaced: Mapping[int, Any], added: Mapping[str, Any]) -> Any:
        import polars

        names, kinds = self.native.columns, self.native.dtypes
        columns = []
        for place, column in replaced.items():
            series, kind = polars.Series(names[place], as_arrow(column)), kinds[place]
            if isinstance(kind, polars.Enum):
                known = dict.fromkeys([*kind.categories, *series.drop_nulls().unique(maintain_order=True)])
                series = series.cast(polars.String).cast(polars.Enum(list(known)))
            columns.append(series)
        return self.native.with_columns([*columns, *(polars.Series(name, column) for name, column in added.items())])


class _Pandas(Frame):
    def source(self) -> Source:
        source = Source("the table", [str(name) for name in self.native.columns], [self])
        source.index_names = [str(name) for name in self.native.index.names if name is not None]
        return source

    def column(self, place: int) -> Column:
        import pandas

        series = self.native.iloc[:, place]
        if isinstance(series.dtype, pandas.CategoricalDtype):
            return Labelled(series.array.codes.astype(np.int32) + 1, [None, *series.array.categories.tolist()], True)
        if series.dtype != object or pandas.api.types.infer_dtype(series) == "string" or _holds_lists(series):
            try:
                return pa.array(series, from_pandas=True)
            except (pa.ArrowException, TypeError, UnicodeError, OverflowError):
                pass  # Arrow holds no sparse or complex numbers, and no text that is not Unicode.
        return _mixed(series.to_numpy(object, na_value=None))

    def with_columns(self, replaced: Mapping[int, Any], added: Mapping[str, Any]) -> Any:
        import pandas

        frame = self.native.copy(deep=False)
        for place, column in replaced.items():
            frame.isetitem(place, _like(frame.dtypes.iloc[place], column))
        if added:
            extra = pa.table(dict(added)).to_pandas().set_axis(frame.index)
            frame = pandas.concat([frame, extra], axis=1)
            frame.columns.name = self.native.columns.name
            frame.attrs = self.native.attrs
        return frame

    def index_columns(self) -> list[tuple[str, Column]]:
        import pandas

        index = self.native.index
        if index.names == [None] and index.equals(pandas.RangeIndex(len(index))):
            return []
        levels, taken = _Pandas(index.set_names([None] * index.nlevels).to_frame(index=False)), self.source().names
        for name in index.names:
            taken.append(free_name("index" if name is None else str(name), taken))
        return [(name, as_arrow(levels.column(level))) for level, name in enumerate(taken[-index.nlevels :])]

    def place(self, row: int) -> str:
        (label,) = self.native.index[row : row + 1].tolist()
        return f"Row {row}" if label == row else f"Row {row} (index {label!r})"


def _holds_lists(series: Any) -> bool:
    return any(isinstance(cell, list | np.ndarray) for cell in series.dropna().iloc[:1])


def as_pandas(table: Any) -> Any:
    """An Arrow table as a pandas frame. Whole numbers with blanks stay whole, since floats would round long ids."""
    import pandas

    frame = table.to_pandas()
    for place, column in enumerate(table.columns):
        if pa.types.is_integer(column.type) and column.null_count:
            name = f"{'U' * pa.types.is_unsigned_integer(column.type)}Int{column.type.bit_width}"
            frame.isetitem(place, pandas.api.types.pandas_dtype(name).__from_arrow__(column))
    return frame


def _like(dtype: Any, column: Any) -> Any:
    """A pandas array, which is of the type of the one that it replaces where Arrow's type shows that it can be."""
    import pandas

    if isinstance(column, Labelled):
        if not isinstance(dtype, pandas.CategoricalDtype):
            return pandas.Series(column.labels, dtype=object).to_numpy()[column.codes]
        known = dtype.categories.tolist()
        known += dict.fromkeys(label for label in column.labels if label is not None and label not in known)
        codes = pandas.Index(known).get_indexer(column.labels)[column.codes]
        return pandas.Categorical.from_codes(codes, known, dtype.ordered)
    if hasattr(dtype, "__from_arrow__") and pa.array(pandas.array([], dtype)).type == column.type:
        return dtype.__from_arrow__(column)
    return column.to_pandas().array


def _mixed(cells: Any) -> Labelled:
    """Number Python objects. The type is part of the key since True, 1 and 1.0 are equal, yet may be three states."""
    keys = list(zip(map(type, cells), cells, strict=True))
    try:
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    except TypeError:
        # NumPy would leave out the middle of a long array.
        plain = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells)
        return _mixed([cell if cell is None else str(cell) for cell in plain])
    return Labelled(np.fromiter(map(numbers.__getitem__, keys), np.int32, len(keys)), [cell for _, cell in numbers])


def frame_of(data: Any) -> Frame:
    """Wrap a user's data frame, or a dict of columns."""
    import narwhals.dependencies as kinds

    if kinds.is_pandas_dataframe(data):
        return _Pandas(data)
    if kinds.is_polars_dataframe(data):
        return _Polars(data)
    if kinds.is_polars_lazyframe(data):
        return _Polars(data.collect())
    if isinstance(data, pa.Table | pa.RecordBatch):
        return Frame(data)
    if isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__"):
        try:
            return Frame(pa.table(dict(data) if isinstance(data, Mapping) else data))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise EvidenceError(f"The {type(data).__name__} does not form a table: {error}.") from None
    raise EvidenceError(
        "A table is a data frame of pandas, Polars or Arrow, or the path of a CSV or Parquet file, "
        f"not a {type(data).__name__}."
    )
