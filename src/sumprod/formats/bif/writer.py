"""From a Bayesian network to BIF, in bnlearn's dialect."""

import itertools
from collections.abc import Iterable, Iterator

from sumprod.errors import FileError
from sumprod.formats.bif.syntax import NO_NAME, quoted, word
from sumprod.formats.numbers import potentials_to_write, render_rows
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph, Info
from sumprod.model.states import Intervals


def render(model: Graph) -> Iterator[str]:
    """Give the text of a BIF file, a piece at a time."""
    if not isinstance(model, BayesianNetwork):
        raise FileError(f"BIF holds only Bayesian networks, and this is a {type(model).__name__}. Use .uai.")
    variables = model.variables
    if not variables:
        raise FileError("BIF cannot hold a network with no variables.")
    names = [word(name) for name in variables]
    states = [[word(name) for name in variables.states_of(each).names] for each in range(len(variables))]
    yield f"network {word(model.name or NO_NAME)} {{\n{_properties(model.info())}}}\n"
    for variable, name in enumerate(names):
        yield f"variable {name} {{\n"
        yield f"  type discrete [ {len(states[variable])} ] {{ {', '.join(states[variable])} }};\n"
        yield f"{_properties(model.info(variable), model.intervals(variable))}}}\n"
    for group in model.factors:
        for (*parents, child), table in zip(group.scopes.tolist(), potentials_to_write(group), strict=True):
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
        "position": None if info.position is None else _tuple(info.position),
        "intervals": None if intervals is None else _tuple(intervals.edges),
    }
    return "".join(f"  property {key} = {value};\n" for key, value in values.items() if value is not None)


def _tuple(numbers: Iterable[float]) -> str:
    return f"({', '.join(repr(number).removesuffix('.0') for number in numbers)})"
