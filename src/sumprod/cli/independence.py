"""The command `independent`."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import typer

import sumprod as sp
from sumprod.cli import options
from sumprod.cli.printing import Answer, print_answers
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import displayed

_SIDE = "A variable, or several with commas between them."


def independent(
    model: options.Model,
    first: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    second: Annotated[str, typer.Argument(metavar="B", help=_SIDE)],
    given: Annotated[
        list[str] | None,
        typer.Option("--given", "-g", metavar="C", help="An observed variable, or several. May be repeated."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Tell whether the graph makes A and B independent."""
    with showing_progress():
        graph = sp.read(model)
        sets = [_names(texts, graph) for texts in ([first], [second], given or [])]
        path = sp.structure.open_path(graph, *sets)
    answer = {"independent": path is None, "path": path, "first": sets[0], "second": sets[1], "given": sets[2]}
    print_answers([answer], False, as_json, functools.partial(_lines, graph))


def _names(texts: list[str], model: sp.Graph) -> list[str]:
    """Each variable that the texts name, once, as the model spells it."""
    pieces = [piece for text in texts for piece in _split(text, model)]
    ids = np.ravel(model.variables.select(pieces)).tolist()
    return [model.variables[variable] for variable in dict.fromkeys(ids)]


def _split(text: str, model: sp.Graph) -> Iterator[str]:
    """Split at commas, except those in a variable's name or in an index, as in `pixel[3,4]`."""
    pieces = re.split(r",(?![\d\s,]*\])", text)
    while pieces:
        joined = list(itertools.accumulate(pieces, "{},{}".format))
        last = max((place for place, name in enumerate(joined) if name.strip() in model.variables), default=0)
        yield joined[last]
        del pieces[: last + 1]


def _lines(model: sp.Graph, answer: Answer) -> Iterator[str]:
    first, second, given = (", ".join(map(displayed, answer[key])) for key in ("first", "second", "given"))
    verdict = "independent" if answer["independent"] else "not independent"
    yield f"{verdict}: {first} and {second}" + f" given {given}" * bool(given)
    if answer["path"]:
        steps = (f" {_link(model, one, other)} {displayed(other)}" for one, other in itertools.pairwise(answer["path"]))
        yield f"open path: {displayed(answer['path'][0])}{''.join(steps)}"


def _link(model: sp.Graph, one: str, other: str) -> str:
    if not isinstance(model, sp.BayesianNetwork):
        return "--"
    return "->" if one in model.parents(other) else "<-"
