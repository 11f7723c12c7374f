"""The commands `info` and `convert`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import sumprod as sp
from sumprod.cli import options
from sumprod.cli.printing import Answer, print_answers, table
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import say
from sumprod.errors import listing
from sumprod.files import format_of
from sumprod.model.groups import cell_count
from sumprod.runtime.memory import describe_bytes


def info(
    model: options.Model,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    max_memory: options.MaxMemory = None,
    as_json: options.Json = False,
) -> None:
    """Describe a model, and the cost of exact answers."""
    with showing_progress():
        asked = options.question(model, findings, evidence_file, "exact", max_memory)
        engine: Any = asked.engine
        plan = max(map(engine.plan, asked.cases or [{}]), key=lambda each: each.memory)
    graph, fits = asked.model, bool(plan.memory <= engine.max_memory)
    has_edges = isinstance(graph, sp.BayesianNetwork | sp.MarkovNetwork)
    answer = {
        "name": graph.name,
        "kind": type(graph).__name__,
        "variables": len(graph.variables),
        "most_states": int(graph.variables.counts.max(initial=0)),
        "edges": len(graph.edge_ids()) if has_edges else None,  # type: ignore[attr-defined]
        "factors": graph.factor_count,
        "entries": sum(map(cell_count, graph.factors)),
        "plan": {
            "width": int(plan.width),
            "largest_clique": float(plan.largest_clique),
            "operations": float(plan.operations),
            "memory": float(plan.memory),
            "slices": int(plan.slices),
            "sliced": plan.sliced,
            "complete": bool(plan.complete),
            "max_memory": float(engine.max_memory),
            "fits": fits and bool(plan.complete),
        },
    }
    print_answers([answer], False, as_json, _info_lines)


def _info_lines(answer: Answer) -> Iterator[str]:
    plan = answer["plan"]
    least, limit = "" if plan["complete"] else "at least ", describe_bytes(plan["max_memory"])
    rows = [
        (key.replace("_", " "), f"{value:,}" if isinstance(value, int) else value)
        for key, value in answer.items()
        if key != "plan" and value is not None
    ]
    each, in_all = (" in each slice", " in all slices") if plan["slices"] > 1 else ("", "")
    rows.append(("", ""))
    if plan["slices"] > 1:
        rows.append(("slices", f"{plan['slices']:,}, over {listing(plan['sliced'])}"))
    rows += [
        ("width", f"{least}{plan['width']:,}{each}"),
        ("largest clique", f"{least}{_amount(plan['largest_clique'])} cells{each}"),
        ("operations", f"{least}{_amount(plan['operations'])}{in_all}"),
        ("memory", f"{least}{describe_bytes(plan['memory'])}{each}"),
        ("exact answers", f"{'fit' if plan['fits'] else 'do not fit'} in max_memory, {limit}"),
    ]
    return table(rows)


def _amount(count: float) -> str:
    return f"{count:,.0f}" if count < 1e12 else f"{count:.3g}"


def convert(
    model: options.Model,
    output: Annotated[Path, typer.Argument(metavar="OUTPUT", readable=False, help="The file to write, by its suffix.")],
) -> None:
    """Write a model in another format."""
    written = format_of(output)
    with showing_progress():
        sp.write(sp.read(model), output)
    if format_of(model).holds_names and not written.holds_names:
        say(f"{written.name} holds no names: variables and states keep their order, numbered from 0.")
