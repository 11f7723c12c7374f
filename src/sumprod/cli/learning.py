"""The command `learn`, from a table to a model file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import sumprod as sp
from sumprod import learn as learning
from sumprod.cli import options, tables
from sumprod.cli.printing import Answer, print_answers, table
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import NOT_CONVERGED, say
from sumprod.errors import listing
from sumprod.files import format_of
from sumprod.model.states import loose
from sumprod.runtime.executors import connected

if TYPE_CHECKING:
    from sumprod.frames.sources import Source

_MOST_SHOWN_STATES = 6


def _names(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{text} May be repeated.")


def learn(
    data: tables.Table,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", readable=False, help="The file to write, by its suffix.")
    ],
    structure: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", readable=False, help="Fit this model's tables. By default, learn a tree."),
    ] = None,
    dropped: Annotated[
        list[str] | None,
        typer.Option("--drop", "--ignore", metavar="HEADER", help="Leave a column out. May be repeated."),
    ] = None,
    blanks: tables.Blanks = None,
    weights: Annotated[
        str | None, typer.Option(metavar="HEADER", help="The column of what each row counts for.")
    ] = None,
    pseudocount: Annotated[
        float | None, typer.Option(metavar="X", help="Added to each count. By default 1 for a tree, or else 0.")
    ] = None,
    root: Annotated[str | None, typer.Option(metavar="NAME", help="For a tree. By default, the first column.")] = None,
    forest: Annotated[bool, typer.Option("--forest", help="For a tree: keep only the edges that BIC favours.")] = False,
    bins: Annotated[
        list[str] | None,
        _names("--bins", "[HEADER=]N", "For a tree: the intervals for numbers, as a count, edges (0,30,99) or none."),
    ] = None,
    pairs: tables.Pairs = None,
    fixed: Annotated[list[str] | None, _names("--fixed", "NAME", "With --structure: keep this table.")] = None,
    hidden: Annotated[list[str] | None, _names("--hidden", "NAME", "With --structure: this has no column.")] = None,
    unknown: Annotated[
        str | None, typer.Option(metavar="raise|blank", help="With --structure: for a cell that is no state.")
    ] = None,
    restarts: Annotated[int | None, typer.Option(metavar="N", help="With --structure: the starts of EM.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="With --structure: seeds the starts.")] = None,
    max_iterations: options.MaxIterations = None,
    tolerance: options.Tolerance = None,
    scheduler: options.Scheduler = None,
    separator: tables.Separator = None,
    decimal: tables.Decimal = None,
    no_header: tables.NoHeader = False,
    as_json: options.Json = False,
) -> None:
    """Learn a network from a table."""
    written = format_of(output)
    for_tree = options.given(root=root, forest=forest, bins=bins)
    for_fit = options.given(fixed=fixed, hidden=hidden, unknown=unknown, restarts=restarts, seed=seed, column=pairs)
    for_fit |= options.given(max_iterations=max_iterations, tolerance=tolerance)
    if structure is None:
        options.refuse(for_fit, "needs --structure")
    else:
        options.refuse(for_tree, "is for learning a tree, and cannot go with --structure")
    tables.check_splits(data, scheduler)
    options.check_output(output, data)
    shared = options.given(blanks=blanks, weights=weights, pseudocount=pseudocount)
    model: sp.Graph
    with connected(scheduler) as executor, showing_progress():
        shared["executor"] = executor
        source = tables.table_at(data, separator, decimal, no_header)
        if structure is None:
            model = learning.chow_liu(
                source, drop=dropped or (), root=root, forest=forest, bins=_bins(bins, source), **shared
            )
        else:
            columns = tables.column_mapping(for_fit.pop("column", None), dropped, source)
            model = learning.fit(options.graph_at(structure), source, columns=columns, **for_fit, **shared)
        sp.write(model, output)
    answer = _described(model)
    print_answers([answer], False, as_json, _lines)
    if not written.holds_names:
        say(f"{written.name} holds no names or intervals, so predict cannot match a table to {output}.")
    if structure is None:
        _note_likely_blanks(answer)
    if not answer["report"]["converged"]:
        say(f"Warning: The fit did not converge within {answer['report']['iterations']:,} iterations.")
        raise typer.Exit(NOT_CONVERGED)


def _bins(texts: list[str] | None, source: "Source") -> dict[Any, Any]:
    """The option `bins`, as a dict in which the count for all other columns is under `...`."""
    chosen = []
    for text in texts or []:
        header, value = tables.split_at_header(text, "", source) if "=" in text else (..., text)
        try:
            edges = [float(edge) for edge in value.split(",")] if "," in value and header is not ... else None
            chosen.append((header, edges or (None if loose(value) == "none" else int(value))))
        except ValueError:
            raise sp.QueryError(
                f"--bins is {text!r}. Give a count, as in 5 or age=5; edges, as in age=0,30,120; or age=none."
            ) from None
    return tables.by_header(chosen, "--bins")


def _described(model: Any) -> Answer:
    report, variables = model.fit_report, {}
    information = getattr(report, "mutual_information", {})
    for name in model.variables:
        parents = model.parents(name) if isinstance(model, sp.BayesianNetwork) else None
        shared = information.get((parents[0], name)) if parents else None
        variables[name] = {"states": model.states(name), "parents": parents, "mutual_information": shared}
    fields = ("method", "converged", "iterations", "log_likelihood", "bic", "parameters", "observations")
    return {"variables": variables, "report": {field: getattr(report, field) for field in fields}}


def _lines(answer: Answer) -> Iterator[str]:
    report, rows = answer["report"], [["variable", "parents", "information", "states"]]
    for name, variable in answer["variables"].items():
        states, shared = variable["states"], variable["mutual_information"]
        more = [f"and {len(states) - _MOST_SHOWN_STATES:,} more"] * (len(states) > _MOST_SHOWN_STATES)
        shown = " ".join(states[:_MOST_SHOWN_STATES] + more)
        rows.append([name, ", ".join(variable["parents"] or []), "" if shared is None else f"{shared:.4f}", shown])
    yield from table(zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True))
    yield ""
    yield (
        f"{report['method']} on {report['observations']:,.10g} rows: log-likelihood {report['log_likelihood']:.9g}, "
        f"BIC {report['bic']:.9g}"
    )


def _note_likely_blanks(answer: Answer) -> None:
    from sumprod.frames.cells import USUAL_BLANKS

    found = {
        name: state
        for name, variable in answer["variables"].items()
        for state in variable["states"]
        if loose(state) in {*USUAL_BLANKS, "?", "-"}
    }
    for mark in dict.fromkeys(found.values()):
        names = listing([name for name in found if found[name] == mark])
        say(f"Note: {mark!r} is a state of {names}. If it marks a blank, give --blank '{mark}'.")
