"""Finds the different values of a column, so that each is matched to a state only once."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sumprod.algebra.arrays import Ints
from sumprod.frames.sources import Column, Labelled
from sumprod.runtime.kernels import inline, kernel, wide

# The most texts that `number_texts` tells apart. Its table is kept sparse, so that few of them collide.
_MOST_TEXTS = 256
_SLOT_BITS = 11
# On fewer rows than this, Arrow's own encoder is done before the kernel has been set up.
LEAST_KERNEL_ROWS = 4000

_TEXT_TYPES = frozenset(kind.id for kind in (pa.string(), pa.large_string(), pa.string_view()))
_VIEWS, _SINGLES = pa.string_view().id, pa.float32().id
_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_NO_NULLS = np.empty(0, np.uint8)
_NO_NULLS.setflags(write=False)


def is_text(column: Column) -> bool:
    return not isinstance(column, Labelled) and column.type.id in _TEXT_TYPES


def is_numeric(column: Column) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return not isinstance(column, Labelled) and any(is_kind(column.type) for is_kind in kinds)


def is_opaque(array: Any) -> bool:
    """Whether Arrow cannot spell the values, or would spell what it stores: 648 for the month 2024-01."""
    kind = array.type
    return isinstance(kind, pa.BaseExtensionType) or pa.types.is_nested(kind) or pa.types.is_duration(kind)


def spelled_out(array: Any) -> Any:
    """Each cell as Python spells it."""
    is_of_pandas = getattr(array.type, "extension_name", "").startswith("pandas.")
    cells = array.to_pandas().to_numpy(object, na_value=None) if is_of_pandas else array.to_pylist()
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())


def whole(column: Column) -> Any:
    """An Arrow column as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def labelled(column: Column) -> Labelled:
    """A column's different values as Python objects, with None for a null.

    >>> found = labelled(pa.array(["no", None, "yes", "no"]))
    >>> [found.labels[code] for code in found.codes]
    ['no', None, 'yes', 'no']
    """
    if isinstance(column, Labelled):
        return column
    array = whole(column)
    is_long = len(array) >= LEAST_KERNEL_ROWS
    if is_long and array.type.id == _VIEWS and (found := _few_texts(array)):
        return found
    array = as_arrow(array)
    if is_text(array):
        if is_long and (found := _few_texts(array)):
            return found
        array = array.dictionary_encode(null_encoding="encode")
    elif pa.types.is_null(array.type):
        return Labelled(np.zeros(len(array), np.uint8), [None])
    elif not pa.types.is_dictionary(array.type):
        array = (spelled_out(array) if is_opaque(array) else array).dictionary_encode()
    values, codes = array.dictionary, array.indices
    # A single float must keep its own shortest spelling: 0.1, not 0.10000000149.
    labels = list(values.to_numpy(False)) if values.type.id == _SINGLES else values.to_pylist()
    if codes.null_count:
        codes, labels = codes.cast(pa.int32()).fill_null(len(labels)), [*labels, None]
    return Labelled(codes.to_numpy(), labels)


def cell_at(column: Column, row: int) -> object:
    cell = labelled(column.slice(row, 1))
    return cell.labels[cell.codes[0]]


def _few_texts(array: Any) -> Labelled | None:
    """Read Arrow's buffers directly, unless the column has more than `_MOST_TEXTS` different texts."""
    stop = array.offset + len(array) + 1
    if array.type.id == _VIEWS:
        # A view is 16 bytes that hold a short text, or the place of a long one. Equal views have equal texts.
        validity, text = array.buffers()[:2]
        ends = np.arange(16 * array.offset, 16 * stop, 16)
    else:
        validity, offsets, text = array.buffers()
        ends = np.frombuffer(offsets, np.int32 if array.type == pa.string() else np.int64, stop)[array.offset :]
    if text is None or text.size < 8:
        return None
    words = np.ndarray(text.size - 7, "<u8", text, strides=(1,))
    present = np.frombuffer(validity, np.uint8) if array.null_count else _NO_NULLS
    for each in (ends, words, present):
        each.setflags(write=False)
    codes, firsts = np.empty(len(array), np.uint8), np.empty(_MOST_TEXTS, np.int64)
    slots = np.full(1 << _SLOT_BITS, -1, np.int16)
    keys = np.empty((_MOST_TEXTS, 3), np.uint64)
    # The work is overstated, since NumPy's scalars make this far too slow to interpret.
    run = number_texts.sized(160.0 * len(array))
    count = run(ends, words, present, array.offset, _BYTE_MASKS, slots, keys, firsts, codes)
    labels = [array[row].as_py() for row in firsts[: max(count, 0)].tolist()]
    return Labelled(codes, labels) if len(set(labels)) == count else None


@kernel
def number_texts(
    ends: Ints,
    words: NDArray[np.uint64],
    present: Ints,
    first_bit: int,
    masks: NDArray[np.uint64],
    slots: Ints,
    keys: NDArray[np.uint64],
    firsts: Ints,
    codes: Ints,
) -> int:
    """Number the different texts of a column as they first appear, and give their count, or -1 if they are too many.

    `words[at]` is the eight bytes from byte `at` on. A text's key is its length and its first and last eight bytes,
    which take no loop to read and tell apart all texts of up to 16 bytes. `slots` is a hash table of their numbers.
    """
    count, last = 0, words.size - 1
    for row in range(codes.size):
        start = wide(ends[row])
        length = wide(ends[row + 1]) - start
        is_present = 1
        if present.size:
            bit = np.uint64(row + first_bit)
            is_present = wide(present[bit >> np.uint64(3)]) >> wide(bit & np.uint64(7)) & 1
        length *= is_present
        # A text that ends the buffer is read from further back, and shifted into place.
        at = min(start, last)
        head = words[np.uint64(at)] >> np.uint64(8 * (start - at) & 63) & masks[np.uint64(min(length, 8))]
        tail = words[np.uint64(max(start + length - 8, 0))] * np.uint64(length > 8)
        size = np.uint64(length + is_present)
        slot = (head + np.uint64(31) * tail + size) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _SLOT_BITS)
        while True:
            if slots[slot] < 0:
                if count == firsts.size:
                    return -1
                slots[slot], firsts[count] = count, row
                keys[count, 0], keys[count, 1], keys[count, 2] = head, tail, size
                count += 1
            code = np.uint64(slots[slot])
            differs = (keys[code, 0] ^ head) | (keys[code, 1] ^ tail) | (keys[code, 2] ^ size)
            if not differs and (length <= 16 or _same_middle(words, start, wide(ends[firsts[code]]), length)):
                break
            slot = (slot + np.uint64(1)) & np.uint64(slots.size - 1)
        codes[row] = code
    return count


@inline
def _same_middle(words: NDArray[np.uint64], start: Any, other: Any, length: Any) -> bool:
    differs = np.uint64(0)
    for step in range(8, length - 8, 8):
        differs |= words[start + step] ^ words[other + step]
    return not differs


def look_up(codes: Ints, table: Ints, found: Ints) -> None:
    """Set `found` to `table[codes]`."""
    if codes.dtype == np.uint8 and found.dtype == np.int8:
        # NumPy would first widen each code to 64 bits.
        found[:] = np.frombuffer(codes.tobytes().translate(table.astype(np.int8).tobytes().ljust(256)), np.int8)
    else:
        table.astype(found.dtype, copy=False).take(codes, out=found, mode="clip")


def as_arrow(column: Column) -> Any:
    """A column as Arrow holds it. Values of mixed types become text."""
    if not isinstance(column, Labelled):
        # Few of Arrow's functions take views.
        return column.cast(pa.large_string()) if column.type.id == _VIEWS else column
    labels = [None if is_missing(label) else label for label in column.labels]
    if len({type(label) for label in labels if label is not None}) > 1:
        labels = [label if label is None else str(label) for label in labels]
    try:
        return pa.array(labels).take(column.codes)
    except (pa.ArrowException, OverflowError):
        return pa.array([label if label is None else str(label) for label in labels]).take(column.codes)


def is_missing(label: object) -> bool:
    """Whether a value is None or NaN, which are blank whatever the states are called."""
    return label is None or (isinstance(label, float | np.floating) and label != label)
