"""Rows of results as text, as HTML and as data frames."""

import html
import importlib.util
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import category, east_asian_width

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.errors import MissingPackageError, QueryError

_MOST_ROWS = 60
_BACKENDS = ("pandas", "polars", "pyarrow")
# With fewer rows, a list of texts is quicker than a library's own gather.
_LEAST_GATHERED = 1000


class Displayed:
    """A result that prints as a heading over a grid, in a terminal and in a notebook."""

    __slots__ = ()

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        """The heading, the columns' names, and rows that are made only as they are read."""
        raise NotImplementedError

    def _cells(self) -> tuple[str, list[list[str]]]:
        heading, columns, rows = self._grid()
        cells = [
            [f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row]
            for row in itertools.islice(rows, _MOST_ROWS + 1)
        ]
        if len(cells) > _MOST_ROWS:
            cells[-1] = ["..."] * len(columns)
        return heading, [list(columns), *cells]

    def __repr__(self) -> str:
        heading, cells = self._cells()
        return "\n".join([*[heading] * bool(heading), *aligned_lines(cells)])

    def _repr_html_(self) -> str:
        heading, cells = self._cells()
        rows = [
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for row, tag in zip(cells, itertools.chain(["th"], itertools.repeat("td")), strict=False)
        ]
        # These classes stop a notebook from reading the $ in a name as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(heading)}</caption>'
            f"{''.join(rows)}</table>"
        )


def aligned_lines(cells: Sequence[Sequence[str]]) -> Iterator[str]:
    """Pad rows of cells into columns, by the room that each takes in a terminal."""
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (letter for letter in text if category(letter) not in ("Mn", "Me", "Cf"))
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in spacing)


def free_name(name: str, taken: Iterable[str]) -> str:
    """A name for a column of ours that no variable has."""
    names = set(taken)
    while name in names:
        name += "_"
    return name


class Picked(NamedTuple):
    """A column of text, as a position among `names` for each row. The position -1 is None."""

    names: Sequence[str]
    positions: Ints

    def to_numpy(self) -> Any:
        return np.array([*self.names, None], object)[self.positions]


def data_frame(columns: Mapping[str, Any], backend: str | None) -> Any:
    """Make a frame with the named library, or with the first that is installed."""
    if backend is not None and backend not in _BACKENDS:
        raise QueryError(f"There is no backend {backend!r}. The backends are {', '.join(_BACKENDS)}.")
    installed: Any = next(filter(importlib.util.find_spec, [backend] if backend else _BACKENDS), None)
    if installed is None:
        raise MissingPackageError(f"A data frame needs a library for it. Run: pip install {backend or 'pandas'}")
    library = importlib.import_module(installed)

    def column(values: Any) -> Any:
        if not isinstance(values, Picked):
            return values
        # A library tells that a column is text only by seeing some, which an empty or a blank one lacks.
        if len(values.positions) < _LEAST_GATHERED and any(texts := values.to_numpy().tolist()):
            return texts
        import narwhals

        names = narwhals.new_series("", [*values.names, "", None], backend=installed)
        return narwhals.maybe_reset_index(names[values.positions % len(names)]).to_native()

    # Narwhals would take each column of pandas through NumPy and back.
    build = library.table if installed == "pyarrow" else library.DataFrame
    return build({name: column(each) for name, each in columns.items()})
