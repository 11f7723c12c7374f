"""The blocks, fields and strings of the NET language."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sumprod.errors import SumprodError
from sumprod.formats.source import Source, excerpt

_GAP = r"(?:\s++|%[^\n]*+)*+"
_STRING = r'"(?:[^"\\\n]++|\\[^\n])*+"'
# pyAgrum leaves states unquoted, also those such as `[0;1[`. So a flat list may hold a semicolon.
_VALUE = rf'(?:\([^()"%{{}}=]*+\))?(?:[^;"%{{}}=]++|{_STRING}|%[^\n]*+|(?<=[=<>!])=|=(?==))*+'
_HEAD = r'\w(?:[^{}"%;(]++|\([^(){}"]*+\)|%[^\n]*+)*+'
_STATEMENT = re.compile(rf"{_GAP}(?:([\w.]++){_GAP}={_GAP}({_VALUE});|(\}})|({_HEAD})\{{|\Z)")
_SKIP = re.compile(_GAP)
_COMMENT = re.compile(r"%[^\n]*+")
_ITEM = re.compile(rf'({_STRING}|[^\s()"%]++)|%[^\n]*+')
_ESCAPE = re.compile(r'\\([\\"n])')
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n"})
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff]")


class Block(NamedTuple):
    """`head { key = value; ... }`, with keys in lower case. `starts` has the offset of each value."""

    head: str
    start: int
    fields: dict[str, str]
    starts: dict[str, int]


def blocks(source: Source) -> Iterator[Block]:
    """Each block as it ends, so that a `class` comes after those within it."""
    text, offset = source.text, 0
    open_blocks: list[Block] = []
    while match := _STATEMENT.match(text, offset):
        key, value, closing, head = match.groups()
        if head is not None:
            open_blocks.append(Block(without_comments(head).strip(), match.start(4), {}, {}))
        elif key is None and closing is None:
            if open_blocks:
                inside, begins = excerpt(open_blocks[-1].head), source.line(open_blocks[-1].start)
                raise source.error(source.end, f"The file ends inside {inside}, from line {begins}.")
            return
        elif not open_blocks:
            break
        elif closing:
            yield open_blocks.pop()
        else:
            block, key = open_blocks[-1], key.lower()
            if key in block.fields and key in ("states", "data"):
                raise source.error(match.start(1), f"{excerpt(block.head)} has {key!r} twice.")
            block.fields[key], block.starts[key] = value, match.start(2)
        offset = match.end()
    raise _unexpected(source, offset, bool(open_blocks))


def _unexpected(source: Source, offset: int, in_block: bool) -> SumprodError:
    gap = _SKIP.match(source.text, offset)
    assert gap is not None
    expected = "'name = value;', with its quotes closed, or '}'" if in_block else "'net', 'node' or 'potential'"
    found = excerpt(source.text[gap.end() : gap.end() + 200])
    return source.error(gap.end(), f"Expected {expected}, but found {found}.")


def without_comments(text: str) -> str:
    """For text that holds no strings."""
    return _COMMENT.sub("", text) if "%" in text else text


def items(value: str) -> list[str]:
    """The strings and bare words of a value.

    >>> items('("very low" high)  % Two states')
    ['very low', 'high']
    """
    words = [word[1:-1] if word[0] == '"' else word for word in _ITEM.findall(value) if word]
    if "\\" in value:
        return [_ESCAPE.sub(lambda escape: "\n" if escape[1] == "n" else escape[1], word) for word in words]
    return words


def fit_string(text: str) -> str:
    """The nearest text that a string can hold. Not every program reads an escaped quote."""
    return _UNWRITABLE.sub(" ", text).replace('"', "'")


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
