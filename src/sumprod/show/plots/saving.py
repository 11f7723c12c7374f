"""Plots that a command writes to a file, with no window and no pyplot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sumprod.errors import FileError, listing
from sumprod.formats.storage import PathLike, as_path, writing
from sumprod.runtime.packages import require

_FORMATS = ("png", "svg", "pdf")


def check_plot_path(path: PathLike) -> str:
    """The format that a name stands for. It raises if a plot could not be saved there, which is best known early."""
    require("matplotlib")
    path = as_path(path)
    name = path.suffix.lower().removeprefix(".")
    if name not in _FORMATS:
        raise FileError(
            f"A plot's name must end in one of {listing([f'.{each}' for each in _FORMATS])}, unlike {path}."
        )
    if not path.parent.is_dir():
        raise FileError(f"Cannot write {path}: There is no folder {path.parent}.")
    return name


@contextmanager
def axes_saved_to(path: PathLike) -> Iterator[Any]:
    """New axes, which are written as PNG, SVG or PDF if the block ends without an error."""
    name, figure = check_plot_path(path), require("matplotlib.figure").Figure(figsize=(8.5, 4.8), layout="constrained")
    yield figure.add_subplot()
    with writing(as_path(path)) as file:
        figure.savefig(file, format=name, dpi=150)
