"""Sequences of readings, from whatever holds them to one flat array.

An array, a data frame or a list of numbers is one sequence. A list of those, or an array with a further
leading axis, is a batch. NaN, None and a masked entry are missing readings.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.errors import EvidenceError, listing
from sumprod.model.holders import as_array, column_names, is_blank, is_collection, is_frame

BATCH_RULE = "An array is one sequence with a row for each step, and a list of arrays is a batch."
_PLAIN_NUMBERS = {int, float, np.int32, np.int64, np.float32, np.float64}
_PLAIN = _PLAIN_NUMBERS | {np.ndarray}


class Sequences(NamedTuple):
    """Sequences end to end. `values` may share memory with the caller's array, so nothing may write to it."""

    values: Floats  # (steps of all sequences, width), in C order, with NaN for a missing reading.
    starts: Ints  # Sequence i is values[starts[i] : starts[i + 1]].
    batched: bool


def numeric_sequences(data: Any, width: int | None = None) -> Sequences:
    """Read one sequence of numbers or vectors, or a batch of them.

    A list of lists is a batch, unless `width` is above 1 and the inner lists hold that many numbers each: then
    they are the steps of one sequence. Lists that could be either are refused. A list of arrays is always a batch, and
    the columns of its frames are matched by name.

    Parameters
    ----------
    data
        Arrays of shape (steps,) or (steps, width), lists, or frames and series of pandas, Polars or Arrow.
        An array of shape (sequences, steps, width) is a batch.
    width
        The number of values in a reading, if the model fixes it.

    Examples
    --------
    >>> found = numeric_sequences([np.array([1.0, 2.0]), [3, None]])
    >>> found.values.tolist(), found.starts.tolist(), found.batched
    ([[1.0], [2.0], [3.0], [nan]], [0, 2, 4], True)
    """
    found = gathered(data, width)
    if np.isinf(found.values).any():
        where = place_of(int(np.isinf(found.values).any(axis=1).argmax()), found.starts, found.batched)
        raise EvidenceError(f"The reading at {where} is infinite. Use NaN or None for a missing reading.")
    return found


def gathered(data: Any, width: int | None) -> Sequences:
    """`numeric_sequences`, with infinities let through."""
    if is_batch(data, width):
        check_unambiguous(data, width)
        parts = [_numbers(part, index) for index, part in enumerate(by_name(data, columns_of(data)))]
        if width is None:
            width = next((_steps(part, None, index).shape[1] for index, part in enumerate(parts) if len(part)), 1)
        parts = [_steps(part, width, index) for index, part in enumerate(parts)]
        found = Sequences(np.concatenate(parts), starts_of(lengths_of(parts)), True)
    elif (values := _numbers(data, None)).ndim == 3:
        count, steps, columns = values.shape
        flat = _steps(values.reshape(count * steps, columns), width, 0)
        found = Sequences(flat, np.arange(count + 1, dtype=np.int64) * steps, True)
    else:
        found = Sequences(_steps(values, width, None), np.array([0, len(values)], dtype=np.int64), False)
    return found


def plain_reading(reading: Any, width: int | None = None) -> Floats | None:
    """A number, or an array or list of `width` numbers, as a sequence of one step. Anything else gives None."""
    kind = type(reading)
    if kind in _PLAIN or (kind in (list, tuple) and _PLAIN_NUMBERS.issuperset(map(type, reading))):
        values = np.array(reading, ndmin=2)
        if values.dtype.kind in "fi" and values.shape == (1, width or values.size):
            return values.astype(np.float64, copy=False)
    return None


def lengths_of(parts: Any) -> Ints:
    return np.fromiter(map(len, parts), np.int64, len(parts))


def place_of(row: int, starts: Ints, batched: bool) -> str:
    """Name a row of the flat array for a message, as "step 3" or "step 3 of sequence 1". Both count from 0."""
    sequence = int(np.searchsorted(starts, row, side="right")) - 1
    return _place(row - int(starts[sequence]), sequence if batched else None)


def _place(step: int, sequence: int | None) -> str:
    return f"step {step:,}" if sequence is None else f"step {step:,} of sequence {sequence:,}"


def is_batch(data: Any, width: int | None) -> bool:
    """Whether a list holds sequences, rather than the readings of one."""
    if not isinstance(data, list | tuple):
        return False
    first = next((item for item in data if not is_blank(item)), None)
    if is_frame(first):
        return True
    if not is_collection(first):
        return False
    is_row = isinstance(first, list | tuple) and len(first) == width and not any(map(is_collection, first))
    return width == 1 or not is_row


def is_table(data: Any, width: int | None) -> bool:
    """Whether this is a list of plain lists that each hold `width` values or, if that is None, equally many."""
    if not isinstance(data, list | tuple) or not data or not isinstance(data[0], list | tuple) or not data[0]:
        return False
    width = width or len(data[0])
    is_even = all(row is None or (isinstance(row, list | tuple) and len(row) == width) for row in data)
    return is_even and not any(map(is_collection, data[0]))


def check_unambiguous(data: Any, width: int | None) -> None:
    """Refuse a batch that could as well be the rows of one sequence."""
    if is_table(data, width) and len(data) > 1:
        raise EvidenceError(
            f"These {len(data):,} lists of length {len(data[0]):,} could be the steps of one sequence, or a batch. "
            "For one sequence give np.array(data), and for a batch give [np.array(each) for each in data]."
        )


def columns_of(data: Any) -> list[str] | None:
    """The names of the columns of a frame, or of the first in a batch. A lone column has no order to keep."""
    if isinstance(data, list | tuple):
        data = next(filter(is_frame, data), None) if is_batch(data, 1) else None
    return names if is_frame(data) and len(names := column_names(data)) > 1 else None


def by_name(data: Any, columns: list[str] | None) -> Any:
    """Put the columns of a frame, or of those in a batch, in a given order. Wholly other names keep their own."""
    if columns is None:
        return data
    if isinstance(data, list | tuple):
        return [by_name(part, columns) if is_frame(part) else part for part in data] if is_batch(data, 1) else data
    names = column_names(data) if is_frame(data) else columns
    if names == columns or not set(names) & set(columns):
        return data
    if sorted(names) != sorted(columns) or len(set(names)) < len(names):
        raise EvidenceError(f"The readings have the columns {listing(names)}, and should have {listing(columns)}.")
    return as_array(data)[:, [names.index(name) for name in columns]]


def _numbers(data: Any, sequence: int | None) -> Floats:
    array = as_array(data)
    subject = "A sequence" if sequence is None else f"Sequence {sequence:,}"
    if array.ndim == 0:
        raise EvidenceError(f"{subject} must be an array, a list or a data frame of readings, not {data!r:.60}.")
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(array, dtype=np.float64)
    if array.dtype.kind not in "OUS":
        raise EvidenceError(f"{subject} must hold real numbers, not values of type {array.dtype}.")
    try:
        return np.ascontiguousarray(array, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return _step_by_step(array, sequence)


def _step_by_step(array: Any, sequence: int | None) -> Floats:
    """The slow way, for blanks that NumPy does not know, for whole readings left blank, and to place an error."""
    rows: dict[int, Floats] = {}
    shape: tuple[int, ...] | None = None
    for step, reading in enumerate(array):
        if is_blank(reading):
            continue
        try:
            entries = np.array(reading, dtype=object)
            row = np.array([math.nan if is_blank(entry) else float(entry) for entry in entries.flat])
        except (TypeError, ValueError, OverflowError):
            shown = reading.tolist() if isinstance(reading, np.ndarray | np.generic) else reading
            raise EvidenceError(f"The reading at {_place(step, sequence)} is not numeric: {shown!r:.80}.") from None
        shape = entries.shape if shape is None else shape
        if entries.shape != shape:
            raise EvidenceError(
                f"The reading at {_place(step, sequence)} has {entries.size} values, and those before it have "
                f"{math.prod(shape)}."
            )
        rows[step] = row.reshape(shape)
    values = np.full((len(array), *(shape or ())), np.nan)
    for step, row in rows.items():
        values[step] = row
    return values


def _steps(values: Floats, width: int | None, sequence: int | None) -> Floats:
    """Give one sequence the shape (steps, width)."""
    if values.ndim > 2:
        subject = "The data" if sequence is None else f"Sequence {sequence:,}"
        raise EvidenceError(f"{subject} has shape {values.shape}. A sequence has shape (steps,) or (steps, width).")
    found = 1 if values.ndim == 1 else values.shape[1]
    if width is None or found == width:
        return values.reshape(len(values), found)
    if not len(values) or (values.ndim == 1 and np.isnan(values).all()):
        return np.full((len(values), width), np.nan)
    raise EvidenceError(
        f"The reading at {_place(0, sequence)} has {found} value{'s' * (found != 1)}, and should have {width}. "
        f"{BATCH_RULE}"
    )
