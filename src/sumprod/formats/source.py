"""The text of a file, and errors that name a line of it."""

from typing import NamedTuple

from sumprod.errors import FileError, SumprodError, TooLargeError


class Source(NamedTuple):
    """A file's name and text. Readers keep offsets, and lines are counted only for an error."""

    name: str
    text: str

    def line(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    @property
    def end(self) -> int:
        """The offset that follows the last word."""
        return len(self.text.rstrip())

    def error(self, offset: int, cause: str | Exception) -> SumprodError:
        """An error at the line of an offset."""
        return self.error_on(self.line(offset), cause)

    def error_on(self, line: int, cause: str | Exception) -> SumprodError:
        """An error at a line. A `TooLargeError` as the cause keeps its type."""
        kind = TooLargeError if isinstance(cause, TooLargeError) else FileError
        return kind(f"{self.name}, line {line}: {cause}")


def excerpt(text: str) -> str:
    """Quote the start of some text for a message."""
    line = text.strip()[:41].partition("\n")[0]
    return repr(line if len(line) <= 40 else line[:37] + "...")
