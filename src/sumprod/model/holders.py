"""The things that users keep numbers in: lists, masked arrays, series and data frames."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import ModelError, listing


def is_collection(item: Any) -> bool:
    """Whether something holds values, rather than being a number, a name or a blank."""
    return hasattr(item, "__len__") and not isinstance(item, str | bytes) and getattr(item, "ndim", 1) > 0


def is_blank(item: Any) -> bool:
    """Whether a single value stands for a missing one."""
    if isinstance(item, float | np.floating):
        return math.isnan(item)
    return item is None or item is np.ma.masked or type(item).__name__ in ("NAType", "NaTType")


def is_frame(data: Any) -> bool:
    # Asking a lazy frame for its columns would run part of its query, and warn.
    return hasattr(type(data), "columns")


def frame_of(data: Any) -> Any:
    """A frame of pandas, Polars or Arrow as one of Narwhals. A lazy one is collected."""
    import narwhals

    frame = narwhals.from_native(data)
    return frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame


def as_array(data: Any) -> Any:
    """The values of an array, a list, a frame or a series, of whatever type they have. Masked ones become blanks."""
    if isinstance(data, np.ndarray):
        if type(data) is np.ndarray or not np.ma.isMaskedArray(data):
            return np.asarray(data)
        blank: Any = np.nan if data.dtype.kind in "biuf" else None
        return np.where(np.ma.getmaskarray(data), blank, np.ma.getdata(data))
    if isinstance(data, list | tuple):
        if data and type(data[0]) is str:
            return np.fromiter(data, dtype=object, count=len(data))
        try:
            array = np.asarray(data)
        except ValueError:
            return np.fromiter(data, dtype=object, count=len(data))
        # Among strings, NumPy would turn NaN into "nan".
        return np.array(data, dtype=object) if array.dtype.kind in "US" else array
    if is_frame(data) and not hasattr(data, "iloc"):
        frame = frame_of(data)
        # Beside numbers, Polars would turn dates into numbers too.
        has_times = any(dtype.is_temporal() for dtype in frame.schema.dtypes())
        return np.array(frame.rows(), dtype=object) if has_times else frame.to_numpy()
    try:
        return np.asarray(data)
    except ValueError:
        return np.array(None)


def as_reals(data: Any) -> Floats:
    """A copy as floats, with NaN for each blank. Anything but real numbers raises TypeError or ValueError."""
    array = as_array(data)
    if array.dtype.kind in "cmM":
        raise TypeError
    if array.dtype.kind == "O":
        array = np.where(np.vectorize(is_blank, otypes=[bool])(array), np.nan, array)
    return np.array(array, np.float64, order="C")


def labels_of(table: Any) -> list[list[str]]:
    """The labels along each axis of a series or a frame. An axis that has none gets an empty list."""
    if hasattr(table, "iloc"):
        return [list(map(str, axis)) for axis in table.axes]
    return [[], column_names(table)] if is_frame(table) else []


def column_names(frame: Any) -> list[str]:
    return list(map(str, frame.columns if hasattr(frame, "iloc") else frame_of(frame).columns))


def check_order(labels: Sequence[str], names: Sequence[str], subject: str, others: str) -> None:
    """Refuse labels that are some names in another order, since tables are read by position."""
    if len(labels) == len(names) and list(labels) != list(names) and set(labels) == set(names):
        raise ModelError(
            f"{subject} are labelled {listing(labels)}, but {others} are {listing(names)}. Put them in the same order."
        )


def check_square(name: str, table: Any) -> None:
    """Refuse a frame whose rows are labelled as its columns are, but in another order."""
    if len(labels := labels_of(table)) == 2:
        check_order(labels[0], labels[1], f"The rows of {name}", "its columns")
