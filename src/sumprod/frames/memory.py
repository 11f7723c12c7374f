"""Data frames of pandas, Polars and Arrow: reading their columns, and giving back a frame of the same kind."""

import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sumprod.algebra.arrays import Flags, Floats
from sumprod.errors import EvidenceError
from sumprod.frames.labels import LEAST_KERNEL_ROWS, as_arrow, whole
from sumprod.frames.sources import Batch, Column, Labelled, Part, Source, sliced
from sumprod.model.display import free_name


class Frame(Part):
    """A table in memory, which is one part. This class reads Arrow's, and the others read theirs as Arrow columns."""

    def __init__(self, native: Any) -> None:
        self.native = native

    def source(self) -> Source:
        return Source("the table", self.native.schema.names, [self])

    def columns(self, wanted: Sequence[int]) -> dict[int, Column]:
        return {place: self.native.column(place) for place in wanted}

    def with_columns(self, replaced: Mapping[int, Any], added: Mapping[str, Any]) -> Any:
        """A new frame of this kind, with Arrow columns in place of some of its own, and others after them."""
        table = self.native
        columns, fields = [*table.columns, *added.values()], list(table.schema)
        fields += [pa.field(name, column.type) for name, column in added.items()]
        for place, column in replaced.items():
            columns[place], fields[place] = column, fields[place].with_type(column.type)
        # A record batch holds no chunks.
        columns = list(map(whole, columns)) if isinstance(table, pa.RecordBatch) else columns
        return type(table).from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))

    def with_numbers(self, names: list[str], values: Floats, blank: Flags | None, added: Mapping[str, Any]) -> Any:
        """A new frame with a column for each row of `values`, which it takes over, and then some Arrow columns."""
        numbers = {name: pa.array(row, mask=blank) for name, row in zip(names, values, strict=True)}
        return self.with_columns({}, {**numbers, **added})

    def index_columns(self) -> list[tuple[str, Column]]:
        """The name and the values of each level of an index that is more than a count of the rows."""
        return []

    def batches(self, wanted: Sequence[int], rows: int) -> Iterator[Batch]:
        return sliced(self, self.columns(wanted), len(self.native), rows)

    def place(self, row: int) -> str:
        return f"Row {row}"


class _Polars(Frame):
    def columns(self, wanted: Sequence[int]) -> dict[int, Column]:
        import polars

        # At the newest level, text is handed over with no copy, in a form that only the kernel reads as it is.
        level = polars.CompatLevel.newest() if len(self.native) >= LEAST_KERNEL_ROWS else None

        def read(series: Any) -> Column:
            kind = type(series.dtype).__name__
            if kind == "Object":
                return _mixed(series.to_numpy())
            if kind in ("Int128", "UInt128"):
                series = series.cast(polars.String)  # Arrow has no such integers.
            return series.to_arrow(compat_level=level if kind == "String" else None)

        return {place: read(self.native.to_series(place)) for place in wanted}

    def source(self) -> Source:
        return Source("the table", self.native.columns, [self])

    def with_columns(self, replaced: Mapping[int, Any], added: Mapping[str, Any]) -> Any:
        import polars

        frame, names, kinds = self.native.clone(), self.native.columns, self.native.dtypes
        for place, column in replaced.items():
            series, kind = polars.Series(names[place], as_arrow(column)), kinds[place]
            if isinstance(kind, polars.Enum):
                known = dict.fromkeys([*kind.categories, *series.drop_nulls().unique(maintain_order=True)])
                series = series.cast(polars.String).cast(polars.Enum(list(known)))
            frame.replace_column(place, series)
        return frame.hstack(polars.DataFrame(pa.table(dict(added)))) if added else frame


class _Pandas(Frame):
    def source(self) -> Source:
        source = Source("the table", list(map(str, self.native.columns.tolist())), [self])
        source.index_names = [str(name) for name in self.native.index.names if name is not None]
        return source

    def columns(self, wanted: Sequence[int]) -> dict[int, Column]:
        # `iloc` costs several times as much for a column as `items` does.
        if 4 * len(wanted) < self.native.shape[1]:
            return {place: _read(self.native.iloc[:, place]) for place in wanted}
        every = [series for _, series in self.native.items()]
        return {place: _read(every[place]) for place in wanted}

    def with_columns(self, replaced: Mapping[int, Any], added: Mapping[str, Any]) -> Any:
        if not replaced:
            return self._beside(self.native, [], added)
        frame, kinds = self.native.copy(deep=False), self.native.dtypes.tolist()
        for place, column in replaced.items():
            frame.isetitem(place, _like(kinds[place], column, frame.index))
        return self._beside(frame, [], added) if added else frame

    def with_numbers(self, names: list[str], values: Floats, blank: Flags | None, added: Mapping[str, Any]) -> Any:
        import pandas

        if blank is not None:
            values[:, blank] = np.nan
        return self._beside(self.native, [pandas.DataFrame(values.T, self.native.index, names, copy=False)], added)

    def _beside(self, frame: Any, others: list[Any], added: Mapping[str, Any]) -> Any:
        import pandas

        if added:
            others = [*others, pa.table(dict(added)).to_pandas().set_axis(frame.index)]
        frame = pandas.concat([frame, *others], axis=1) if others else frame.copy(deep=False)
        # `concat` may hand on the caller's own index, whose names can be changed in place.
        frame.index = frame.index.view()
        frame.columns.name, frame.attrs = self.native.columns.name, self.native.attrs
        return frame

    def index_columns(self) -> list[tuple[str, Column]]:
        import pandas

        index = self.native.index
        if index.names == [None] and index.equals(pandas.RangeIndex(len(index))):
            return []
        taken = self.source().names
        for name in index.names:
            taken.append(free_name("index" if name is None else str(name), taken))
        levels = (pandas.Series(index.get_level_values(level)) for level in range(index.nlevels))
        return list(zip(taken[-index.nlevels :], map(as_arrow, map(_read, levels)), strict=True))

    def place(self, row: int) -> str:
        (label,) = self.native.index[row : row + 1].tolist()
        return f"Row {row}" if label == row else f"Row {row} (index {label!r})"


def _read(series: Any) -> Column:
    """A pandas column. Arrow is given the array inside it where that will do, since it asks much of a `Series`."""
    import pandas

    kind = series.dtype
    if isinstance(kind, pandas.CategoricalDtype):
        return Labelled(series.array.codes.astype(np.int32) + 1, [None, *kind.categories.tolist()], True)
    if isinstance(kind, np.dtype):
        cells = series.values
        if kind.kind == "O" and pandas.api.types.infer_dtype(cells) != "string":
            is_blank = pandas.isna(cells)
            if not any(isinstance(cell, list | np.ndarray) for cell in cells[~is_blank][:1]):
                return _mixed(np.where(is_blank, np.array(None), cells))
    elif not hasattr(cells := series.array, "__arrow_array__"):
        cells = series
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, UnicodeError, OverflowError):
        # Arrow holds no sparse or complex numbers, and no text that is not Unicode.
        return _mixed(series.to_numpy(object, na_value=None))


def as_pandas(table: Any) -> Any:
    """An Arrow table as a pandas frame. Whole numbers with blanks stay whole, since floats would round long ids."""
    import pandas

    frame = table.to_pandas()
    for place, column in enumerate(table.columns):
        if pa.types.is_integer(column.type) and column.null_count:
            name = f"{'U' * pa.types.is_unsigned_integer(column.type)}Int{column.type.bit_width}"
            frame.isetitem(place, pandas.api.types.pandas_dtype(name).__from_arrow__(column))
    return frame


def _like(dtype: Any, column: Any, index: Any) -> Any:
    """A pandas column, which is of the type of the one that it replaces where Arrow's type shows that it can be."""
    import pandas

    if isinstance(dtype, pandas.CategoricalDtype):
        known = dict.fromkeys([None, *dtype.categories.tolist(), *column.labels])
        places = {label: place for place, label in enumerate(known, -1)}
        if len(known) > len(dtype.categories) + 1:
            dtype = pandas.CategoricalDtype(list(known)[1:], dtype.ordered)
        codes = np.array([places[label] for label in column.labels], np.int32)[column.codes]
        return pandas.Categorical.from_codes(codes, dtype=dtype)
    if isinstance(column, Labelled):
        cells = np.fromiter(column.labels, object, len(column.labels))[column.codes]
    elif hasattr(dtype, "__from_arrow__") and _arrow_type(dtype) == column.type:
        return dtype.__from_arrow__(column)
    elif dtype.kind == "O" and isinstance(dtype, np.dtype):
        cells = column.to_numpy(zero_copy_only=False)
    else:
        return column.to_pandas().array
    return pandas.Series(cells, index, object, copy=False)


@functools.lru_cache(maxsize=64)
def _arrow_type(dtype: Any) -> Any:
    import pandas

    return pa.array(pandas.array([], dtype)).type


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


def _is_a(data: Any, package: str, kind: str) -> bool:
    """Whoever holds a frame has imported its package."""
    return isinstance(data, getattr(sys.modules.get(package), kind, ()))


def frame_of(data: Any) -> Frame:
    """Wrap a user's data frame, or a dict of columns."""
    if _is_a(data, "pandas", "DataFrame"):
        return _Pandas(data)
    if _is_a(data, "polars", "DataFrame"):
        return _Polars(data)
    if _is_a(data, "polars", "LazyFrame"):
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
