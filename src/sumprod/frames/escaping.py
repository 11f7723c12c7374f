"""Text in a CSV cell that a spreadsheet will show and not run, and the way back from it."""

import re
from collections.abc import Callable
from typing import Any

# Apostrophes that a text already has count too, or it could not be told from one that was escaped.
_FORMULA = re.compile(r"'*([\t\r]|\s*[=+\-@])")
_PLAIN_NUMBER = re.compile(r"[+-]([0-9]+([.,][0-9]+)*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_HARMLESS = bytes(letter for letter in range(128) if chr(letter).isalnum() or chr(letter) in "_.:/<>")


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _PLAIN_NUMBER.fullmatch(text)


def csv_cell(text: str) -> str:
    """Quote a cell where CSV needs it, with an apostrophe before what a spreadsheet would run as a formula.

    >>> print(csv_cell("=A1"), csv_cell("-1"), csv_cell('[0, 5")'))
    '=A1 -1 "[0, 5"")"
    """
    if _is_formula(text):
        text = "'" + text
    # Some spreadsheets split at semicolons and tabs too.
    needs_quotes = not text or text != text.strip() or any(letter in text for letter in ',";|\t\r\n')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def unescaped(text: str) -> str:
    """Take off the apostrophe that `csv_cell` puts on."""
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def csv_cells(column: Any) -> Any:
    """`csv_cell` for an Arrow array of text, in which nulls stay null."""
    import pyarrow.compute as pc

    if not _bytes_of(column).translate(None, _HARMLESS) and pc.min(pc.binary_length(column)).as_py() != 0:
        return column
    return _changed(column, r"^$|^[^\pL\pN]|[^\pL\pN)\].]$|[,\";|\t\r\n]", csv_cell)


def unescaped_column(column: Any) -> Any:
    """`unescaped` for an Arrow column of text, which comes back as one array."""
    array = column.combine_chunks()
    return _changed(array, "^'", unescaped) if b"'" in _bytes_of(array) else array


def _bytes_of(array: Any) -> bytes:
    text = array.buffers()[2]
    return b"" if text is None else text.to_pybytes()


def _changed(array: Any, pattern: str, change: Callable[[str], str]) -> Any:
    """Apply a function once to each different text that matches a pattern."""
    import pyarrow as pa
    import pyarrow.compute as pc

    encoded = array.dictionary_encode()
    chosen = pc.match_substring_regex(encoded.dictionary, pattern)
    new = pa.array(map(change, encoded.dictionary.filter(chosen).to_pylist()), array.type)
    return pc.replace_with_mask(encoded.dictionary, chosen, new).take(encoded.indices)
