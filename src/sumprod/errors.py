"""The error types. Each message names the cause, the place and the valid choices."""

from collections.abc import Sequence


class SumprodError(Exception):
    """The base of every error that sumprod raises on purpose."""


class ModelError(SumprodError, ValueError):
    """A model is malformed or incomplete."""


class UnknownNameError(SumprodError, KeyError):
    """A variable, state, factor or method does not exist."""

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class EvidenceError(SumprodError, ValueError):
    """Evidence is malformed."""


class ImpossibleEvidenceError(EvidenceError):
    """No assignment that agrees with the evidence has a probability above zero."""


class QueryError(SumprodError, ValueError):
    """A query or an option is malformed, or the method cannot answer it."""


class FileError(SumprodError):
    """A file cannot be read or written, or is damaged."""


class TooLargeError(SumprodError):
    """The work would pass a limit on size. Nothing was allocated for it."""


class MissingPackageError(SumprodError, ImportError):
    """An optional package is needed. The message says how to install it."""


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it converged. The result's report says so too."""


def listing(names: Sequence[str], most: int = 20) -> str:
    """Quote names for a message, and count those past the first `most`."""
    shown = ", ".join(repr(names[place]) for place in range(min(len(names), most)))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown or "none"
