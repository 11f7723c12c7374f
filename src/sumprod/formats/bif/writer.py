"""From a Bayesian network to BIF, in bnlearn's dialect."""

import itertools
from collections.abc import Iterator

from sumprod.formats.bif.syntax import quoted, word
from sumprod.formats.labels import NO_NAME
from sumprod.formats.nodes import families_to_write, network_to_write
from sumprod.formats.numbers import render_rows, render_tuple
from sumprod.model.graphs import Graph, Info
from sumprod.model.states import Intervals


def render(model: Graph) -> Iterator[str]:
    """Give the text of a BIF file, a piece at a time."""
    variables = network_to_write(model, "BIF").variables
    names = [word(name) for name in variables]
    states = [[word(name) for name in variables.states_of(each).names] for each in range(len(variables))]
    yield f"network {word(model.name or NO_NAME)} {{\n{_properties(model.info())}}}\n"
    for variable, name in enumerate(names):
        yield f"variable {name} {{\n"
        yield f"  type discrete [ {len(states[variable])} ] {{ {', '.join(states[variable])} }};\n"
        yield f"{_properties(model.info(variable), model.intervals(variable))}}}\n"
    for group in model.factors:
        for (*parents, child), table in families_to_write(group):
            given = " | " + ", ".join(names[parent] for parent in parents) if parents else ""
            yield f"probability ( {names[child]}{given} ) {{\n"
            rows = render_rows(table.reshape(-1, table.shape[-1]), ", ")
            for label, row in zip(itertools.product(*(states[each] for each in parents)), rows, strict=True):
                yield f"  ({', '.join(label)}) {row};\n" if parents else f"  table {row};\n"
            yield "}\n"


def _properties(info: Info, intervals: Intervals | None = None) -> str:
    values = {
        "title": None if info.title is None else quoted(info.title),
        "comment": None if info.comment is None else quoted(info.comment),
        "position": None if info.position is None else render_tuple(info.position),
        "intervals": None if intervals is None else render_tuple(intervals.edges),
    }
    return "".join(f"  property {key} = {value};\n" for key, value in values.items() if value is not None)
