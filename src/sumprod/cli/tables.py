"""The arguments of the commands that read a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import sumprod as sp
from sumprod.cli.imports import forgo_pandas

if TYPE_CHECKING:
    from sumprod.frames.sources import Source

Table = Annotated[
    Path, typer.Argument(metavar="TABLE", readable=False, help="A CSV or Parquet file, or a folder of Parquet files.")
]
Pairs = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="HEADER=VARIABLE", help="Read a column as a variable. May be repeated."),
]
Blanks = Annotated[
    list[str] | None, typer.Option("--blank", metavar="MARK", help="A value that means a blank. May be repeated.")
]
Separator = Annotated[str | None, typer.Option(metavar="CHAR", help="For CSV. By default, the one that fits.")]
Decimal = Annotated[
    Literal[".", ","] | None, typer.Option(help="For CSV: the mark in numbers, if they do not show it.")
]
NoHeader = Annotated[bool, typer.Option("--no-header", help="For CSV: call the columns 0, 1, ...")]


def table_at(path: Path, separator: str | None, decimal: str | None, no_header: bool) -> "Source":
    """Open a table. Arrow is imported only now, so that asking for help stays quick."""
    from sumprod.frames.delimited import csv_file
    from sumprod.frames.reading import open_table
    from sumprod.frames.suffixes import is_parquet

    is_text = not (is_parquet(path) or path.is_dir())
    if is_text:
        forgo_pandas()
    if separator is None and decimal is None and not no_header:
        return open_table(path)
    if not is_text:
        raise sp.QueryError(f"--separator, --decimal and --no-header are for CSV, but {path} is Parquet.")
    separator = "\t" if separator in ("\\t", "tab") else separator
    return csv_file(path, separator=separator, decimal=decimal, header=not no_header)


def column_mapping(pairs: list[str] | None, ignored: list[str] | None, source: "Source") -> dict[str, Any]:
    """The option `columns`, from --column and from the headers to leave out."""
    named = (split_at_header(text, "--column is written HEADER=VARIABLE", source) for text in pairs or [])
    return by_header([*named, *((header, None) for header in ignored or [])], "--column or --ignore")


def by_header(pairs: list[tuple[Any, Any]], flags: str) -> dict[Any, Any]:
    """What options say of each column, which must not be two things."""
    chosen: dict[Any, Any] = {}
    for header, value in pairs:
        if chosen.setdefault(header, value) != value:
            which = "all columns" if header is ... else f"the column {header!r}"
            raise sp.QueryError(f"{flags} is given twice for {which}, and the two differ. Keep one.")
    return chosen


def check_splits(path: Path, scheduler: str | None) -> None:
    if scheduler is not None and path.is_file():
        raise sp.QueryError(f"--scheduler shares the files of a Parquet folder among workers, but {path} is one file.")


def split_at_header(text: str, usage: str, source: "Source") -> tuple[str, str]:
    """Read HEADER=VALUE. Either side may hold `=`."""
    splits = [(text[:place], text[place + 1 :]) for place, letter in enumerate(text) if letter == "="]
    if not splits:
        raise sp.QueryError(f"{usage}, but {text!r} has no '='.")
    return min(splits, key=lambda split: split[0] not in source.names)
