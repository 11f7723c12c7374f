"""The words and blocks of BIF.

Comments are removed and each quoted name is made a single word before anything else is read. After that,
punctuation always means what it seems to, and whole blocks can be split at once.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sumprod.errors import SumprodError
from sumprod.formats.source import Source, excerpt

_BARE = re.compile(r'[^\s{}();,|"]+')
# The slashes in an address such as https://example.org start no comment.
_QUOTE_OR_COMMENT = re.compile(r'"(?:[^"\\\n]++|\\[^\n])*+("?)|//(?<!://)[^\n]*+|/\*(.*?\*/)?', re.DOTALL)
_ALIAS = re.compile(r'"(\d+)')
# pyAgrum ends a property at a semicolon even within quotes.
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", ";": "\\x3b"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES.values())))
_UNESCAPES = {escape: letter for letter, escape in _ESCAPES.items()}

_BLOCK = re.compile(
    r"[\s;]*+(?:"
    r"(?i:probability)\s*+\(([^(){}]*+)\)\s*+\{([^}]*+)\}"
    r"|((?i:variable|network))\b([^{};]*+)\{([^{}]*+(?:\{[^{}]*+\}[^{}]*+)*+)\}"
    r")"
)
_FILLER = re.compile(r"[\s;]*+")
_KEYWORD = re.compile(r"\b(?:network|variable|probability)\b", re.IGNORECASE)
# Some programs end a property with its line, and no semicolon.
PROPERTY = r"(?i:property)\b((?:[^;\n]++|\n(?![ \t]*+(?:\(|(?i:property|type|table|default)\b)))*+)"
_KEY_AND_VALUE = re.compile(r"\s*+(\w*+)\s*+=?(.*)", re.DOTALL)


class Block(NamedTuple):
    """`keyword head { body }`, with the offsets at which the head and the body begin."""

    keyword: str
    head: str
    body: str
    start: int
    body_start: int


class Document:
    """A BIF file with no comments or quotes left, and with its lines where they were."""

    def __init__(self, source: Source) -> None:
        self.source = source
        # A name that is not one word gets the alias `"0`, `"1`, ..., which nothing else can look like.
        self._aliases: dict[str, int] = {}
        self._words: dict[str, str] = {}
        if '"' in source.text or "/" in source.text:
            self.source = Source(source.name, _QUOTE_OR_COMMENT.sub(self._simplify, source.text))
        self._names = list(self._aliases)

    def error(self, offset: int, cause: str | Exception) -> SumprodError:
        return self.source.error(offset, cause)

    def restore(self, text: str) -> str:
        """Put names back in place of their aliases."""
        return _ALIAS.sub(lambda alias: self._names[int(alias[1])], text) if '"' in text else text

    def excerpt(self, text: str) -> str:
        return excerpt(self.restore(text))

    def blocks(self) -> Iterator[Block]:
        text, offset = self.source.text, 0
        while match := _BLOCK.match(text, offset):
            scope, rows, keyword, name, body = match.groups()
            if keyword is None:
                yield Block("probability", scope, rows, match.start(1), match.start(2))
            else:
                yield Block(keyword.lower(), name.strip(), body, match.start(3), match.start(5))
            offset = match.end()
        offset = skip_filler(text, offset)
        if offset < len(text):
            raise self._broken_block(offset)

    def property(self, text: str) -> tuple[str, str]:
        """Split what follows the word `property` into a key in lower case, and a value."""
        # JavaBayes puts both within one pair of quotes.
        quoted = _ALIAS.fullmatch(text.strip())
        match = _KEY_AND_VALUE.match(self.restore(text) if quoted else text)
        assert match is not None
        value = match[2].strip()
        return match[1].lower(), value if quoted else self.restore(value)

    def _simplify(self, match: re.Match[str]) -> str:
        found = match[0]
        if found[0] == "/":
            if found == "/*":
                raise self.error(match.start(), "This comment is never closed with */.")
            return " " + "\n" * found.count("\n")
        if not match[1]:
            raise self.error(match.start(), f"The quotes of {excerpt(found)} are not closed on their line.")
        if found not in self._words:
            name = _ESCAPE.sub(lambda escape: _UNESCAPES[escape[0]], found[1:-1])
            bare = name if _BARE.fullmatch(name) else f'"{self._aliases.setdefault(name, len(self._aliases))}'
            self._words[found] = f" {bare} "
        return self._words[found]

    def _broken_block(self, offset: int) -> SumprodError:
        text = self.source.text
        opening = self.excerpt(text[offset : offset + 200])
        if not _KEYWORD.match(text, offset):
            return self.error(offset, f"Expected 'network', 'variable' or 'probability', but found {opening}.")
        if text.count("{", offset) > text.count("}", offset) and not _KEYWORD.search(text, offset + 1):
            begins = self.source.line(offset)
            return self.error(self.source.end, f"The file ends inside {opening}, from line {begins}.")
        return self.error(offset, f"A brace or bracket of the block {opening} is missing or out of place.")


def skip_filler(text: str, offset: int) -> int:
    """The offset of the next thing that is neither a space nor a semicolon."""
    match = _FILLER.match(text, offset)
    assert match is not None
    return match.end()


def split_list(text: str, count: int) -> list[str]:
    """Split a list that should have `count` names, at commas if that gives them, or else at spaces too.

    >>> split_list("very low, high", 2), split_list("low mid high", 3)
    (['very low', 'high'], ['low', 'mid', 'high'])
    """
    words = text.replace(",", " ").split(None, count)
    if len(words) > count > 1 and text.count(",") == count - 1:
        names = [name.strip() for name in text.split(",")]
        if all(names):
            return names
    return words


def quoted(text: str) -> str:
    return '"' + text.translate(str.maketrans(_ESCAPES)) + '"'


def word(name: str) -> str:
    """Write a name bare if it can be read back so, since not every program reads quotes."""
    is_bare = _BARE.fullmatch(name) and name.isprintable() and "//" not in name and "/*" not in name
    return name if is_bare else quoted(name)
