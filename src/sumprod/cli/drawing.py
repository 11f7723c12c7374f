"""The command `draw`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import sumprod as sp
from sumprod.cli import options
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import NOT_CONVERGED, emit, say


def draw(
    model: options.Model,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .svg, .png or .dot file. By default, SVG is printed."),
    ] = None,
    kind: Annotated[
        Literal["network", "moral", "factors", "junction-tree"] | None,
        typer.Option(help="What to draw. By default, the model's own graph."),
    ] = None,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    bars: Annotated[
        bool | None, typer.Option("--bars/--no-bars", help="Show posteriors. By default, with evidence or a method.")
    ] = None,
    method: options.MethodIfGiven = None,
    max_memory: options.MaxMemory = None,
    blanket: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Highlight its Markov blanket. May be repeated.")
    ] = None,
    path: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Highlight a path that the evidence leaves open.")
    ] = None,
    around: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Draw only what is near it. May be repeated.")
    ] = None,
    radius: Annotated[int | None, typer.Option(metavar="N", help="With --around: the most steps away.")] = None,
    max_variables: Annotated[int, typer.Option(metavar="N", help="A larger model is drawn in part.")] = 100,
) -> None:
    """Draw a model, with evidence and posteriors."""
    from sumprod.show import drawing

    if output is not None:
        drawing.checked_suffix(output)
    if bars is None:
        bars = kind != "junction-tree" and bool(findings or evidence_file or method)
    if not bars:
        options.refuse(options.given(method=method, max_memory=max_memory), "is for the bars, but none are drawn")
    with showing_progress():
        # With no engine, a network needs no tables.
        graph = options.graph_at(model)
        evidence, posterior = options.evidence_of(graph, findings, evidence_file), None
        if isinstance(evidence, list):
            raise sp.QueryError(f"A drawing shows one case, but {evidence_file} holds a batch.")
        if bars:
            posterior = options.engine_with(graph, method or "exact", max_memory=max_memory).marginals(evidence)
        picture = drawing.draw(
            graph,
            posterior,
            evidence=evidence,
            kind=kind,
            blanket=blanket or None,
            path=path,
            around=around or None,
            radius=radius,
            max_variables=max_variables,
        )
    if output is None:
        emit([picture.to_svg()], "utf-8")
    else:
        picture.save(output)
    for note in picture.notes:
        say(note)
    if posterior is not None and not posterior.report.converged:
        raise typer.Exit(NOT_CONVERGED)
