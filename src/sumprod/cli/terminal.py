"""Standard output and standard error, whatever they are connected to, and the exit codes."""

import itertools
import os
import sys
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from sumprod.errors import FileError

REFUSED = 2
NOT_CONVERGED = 3
# These two are what a shell reports for a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141

_PIECES_AT_ONCE = 256


def printable(text: str) -> str:
    """Spell out the characters that would move the cursor or change a terminal's state."""
    if text.isprintable():
        return text
    return "".join(ascii(letter)[1:-1] if _is_control(letter) else letter for letter in text)


def _is_control(letter: str) -> bool:
    is_direction = "\u202a" <= letter <= "\u202e" or "\u2066" <= letter <= "\u2069"
    return is_direction or unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp")


def displayed(text: str) -> str:
    """Text as it will appear on standard output, with escapes for what its encoding lacks."""
    text, encoding = printable(text), sys.stdout.encoding
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def emit(pieces: Iterable[str], encoding: str | None = None) -> None:
    """Write results to standard output as they are made. Data passes an `encoding` so as not to vary."""
    pending = iter(pieces)
    while batch := list(itertools.islice(pending, _PIECES_AT_ONCE)):
        text = "".join(batch)
        try:
            if encoding is None:
                sys.stdout.write(text)
            else:
                sys.stdout.buffer.write(text.encode(encoding))
            sys.stdout.flush()
        except OSError as error:
            # Python flushes once more as it exits, and would report the same failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                raise SystemExit(PIPE_CLOSED) from None
            raise FileError(f"Cannot write to standard output: {error.strerror}.") from None


def say(message: str) -> None:
    """Write a message to standard error."""
    if sys.stderr is not None:
        with suppress(OSError):
            print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def clear_progress() -> None:
    """Erase a progress bar and show the cursor, with no lock taken, so that a signal handler may do it."""
    if os.isatty(2) and os.environ.get("TERM") != "dumb":
        with suppress(OSError):
            os.write(2, b"\r\x1b[2K\x1b[?25h")
