"""The command `predict`, which answers each row of a table and writes as it reads, so that any number fit in memory."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from sumprod.cli import options, tables
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import NOT_CONVERGED, displayed, emit, is_terminal, say
from sumprod.runtime.executors import connected

Policy = Literal["raise", "mark", "blank"]


def predict(
    model: options.Model,
    table: tables.Table,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", "-t", metavar="NAME", help="Predict this, without its own column. May be repeated."),
    ] = None,
    answer: Annotated[
        Literal["posterior", "best", "log-likelihood", "impute"],
        typer.Option(help="What to add to each row. impute fills its blanks instead."),
    ] = "posterior",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            readable=False,
            help="Write CSV or Parquet here, or a folder for a folder.",
        ),
    ] = None,
    pairs: tables.Pairs = None,
    ignored: Annotated[
        list[str] | None,
        typer.Option("--ignore", metavar="HEADER", help="Keep a column, but not as evidence. May be repeated."),
    ] = None,
    blanks: tables.Blanks = None,
    on_error: Annotated[
        Policy, typer.Option(help="For an unknown state or an impossible row: refuse, mark the row, or read as blank.")
    ] = "raise",
    unknown: Annotated[Policy | None, typer.Option(help="The same, for unknown states alone.")] = None,
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="Put this before the name of each new column.")] = "",
    separator: tables.Separator = None,
    decimal: tables.Decimal = None,
    no_header: tables.NoHeader = False,
    method: options.Method = "exact",
    max_iterations: options.MaxIterations = None,
    tolerance: options.Tolerance = None,
    max_memory: options.MaxMemory = None,
    max_operations: options.MaxOperations = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Score each row of a table, blanks and all."""
    from sumprod.frames.predicting import Job
    from sumprod.frames.queries import QUERIES
    from sumprod.frames.writing import csv_text

    if answer == "impute":
        options.refuse(options.given(target=targets), "cannot go with --answer impute, which fills every blank")
        if "mark" not in (on_error, unknown):
            options.refuse(options.given(prefix=prefix or None), "is for new columns, and --answer impute adds none")
    if method != "exact":
        # The exact method may still have slices to share.
        tables.check_splits(table, scheduler)
    options.check_output(output, model)
    to_screen = output is None and is_terminal(sys.stdout)
    # Rows and a bar would write over each other.
    with connected(scheduler) as executor, showing_progress(bar=not to_screen):
        tuning = {"max_iterations": max_iterations, "tolerance": tolerance, "max_memory": max_memory}
        tuning |= {"max_operations": max_operations, "executor": executor if method == "exact" else None}
        engine = options.engine_with(options.graph_at(model), method, **tuning)
        source = tables.table_at(table, separator, decimal, no_header)
        query = None if answer == "impute" else QUERIES[answer.replace("-", "_")](engine, targets or None)
        columns = tables.column_mapping(pairs, ignored, source)
        job = Job(engine, query, source, columns, blanks, on_error, unknown, prefix, executor)
        if output is not None:
            job.run(output)
        for text in csv_text(job.tables()) if output is None else ():
            emit(["\n".join(map(displayed, text.split("\n"))) if to_screen else text], None if to_screen else "utf-8")
    rows, marked, unconverged, without_evidence = job.tally
    if without_evidence:
        say(f"Note: {without_evidence:,} of {rows:,} rows are empty of evidence, and were answered with none.")
    if marked:
        say(f"Note: {marked:,} of {rows:,} rows have no answer. The column {job.error_name!r} says why.")
    if unconverged:
        say(f"Warning: {job.failure_to_converge}")
        raise typer.Exit(NOT_CONVERGED)
