"""XML, read with no entity ever expanded and with elements that lead back to lines, and written safely."""

import re
from contextlib import suppress
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from sumprod.errors import FileError, SumprodError
from sumprod.formats.source import Source

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'

# The text is decoded already, and the parser would refuse the `<?XML VERSION` of JavaBayes.
_DECLARATION = re.compile(r"\s*+<\?xml\s[^>]*+>", re.IGNORECASE)
_FORBIDDEN = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class _RootFoundError(Exception):
    """Stops the parser at the end of the prolog."""


class Document:
    """A parsed file, with its tags in lower case and with no namespace."""

    def __init__(self, source: Source, root_tag: str, format_name: str) -> None:
        self.source, self._text = source, source.text
        if declaration := _DECLARATION.match(self._text):
            self._text = "\n" * declaration[0].count("\n") + self._text[declaration.end() :]
        try:
            if "<!DOCTYPE" in self._text:
                self._text = self._without_prolog(self._text.encode())
            self.root = ElementTree.fromstring(self._text)
        except (ElementTree.ParseError, expat.ExpatError) as error:
            line = error.position[0] if isinstance(error, ElementTree.ParseError) else error.lineno
            cause = f"The file is not well-formed XML: {expat.ErrorString(error.code)}."
            raise FileError(f"{source.name}, line {line}: {cause}") from None
        for element in self.root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        if self.root.tag != root_tag.lower():
            raise self.error(self.root, f"{format_name} begins with <{root_tag}>, not with <{self.root.tag}>.")

    def error(self, element: Element, cause: str | Exception) -> SumprodError:
        """An error at an element's line. The fast parser keeps no lines, so the text is read again."""
        parser, lines = expat.ParserCreate(), []
        parser.StartElementHandler = lambda *_: lines.append(parser.CurrentLineNumber)
        parser.Parse(self._text, True)
        return self.source.error_on(lines[list(self.root.iter()).index(element)], cause)

    def only(self, parent: Element, tag: str) -> Element:
        """The one child that has this tag."""
        found = parent.findall(tag)
        if len(found) != 1:
            raise self.error(parent, f"<{parent.tag}> needs one <{tag}>, but has {len(found)}.")
        return found[0]

    def text(self, element: Element) -> str:
        """An element's text, without outer spaces."""
        if len(element):
            raise self.error(element, f"<{element.tag}> may hold only text, but holds <{element[0].tag}>.")
        return (element.text or "").strip()

    def _without_prolog(self, content: bytes) -> str:
        """Blank all before the root, so that nothing which it declares can reach the parser."""
        parser, start = expat.ParserCreate("UTF-8"), 0

        def refuse(name: str, *_: object) -> None:
            cause = f"The file declares the entity {name!r}. Entities are never expanded: put its text in its place."
            raise self.source.error_on(parser.CurrentLineNumber, cause)

        def stop(*_: object) -> None:
            nonlocal start
            start = parser.CurrentByteIndex
            raise _RootFoundError

        parser.EntityDeclHandler, parser.StartElementHandler = refuse, stop
        with suppress(_RootFoundError):
            parser.Parse(content, True)
        return "\n" * content.count(b"\n", 0, start) + content[start:].decode()


def attribute(element: Element, name: str) -> str | None:
    """An attribute's value, whatever the letter case of its name."""
    value = element.get(name)
    if value is None:
        return next((text for key, text in element.items() if key.lower() == name), None)
    return value


def fit_text(text: str) -> str:
    """The nearest text that an element can hold and `Document.text` give back."""
    return _FORBIDDEN.sub(" ", text).strip()


def escaped(text: str) -> str:
    return text.translate(_ESCAPES)


def quoted(text: str) -> str:
    """An attribute's value, with its quotes."""
    return '"' + escaped(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;") + '"'
