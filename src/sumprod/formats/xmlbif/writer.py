"""From a Bayesian network to XMLBIF 0.3."""

from collections.abc import Iterator

from sumprod.formats.labels import NO_NAME, NOTE, Labels, distinct, labels_of, network_name, render_note
from sumprod.formats.markup import DECLARATION, escaped, fit_text
from sumprod.formats.nodes import families_to_write, network_to_write
from sumprod.formats.numbers import render_rows, render_tuple
from sumprod.model.graphs import Graph

_WIDE_EQUALS = "\N{FULLWIDTH EQUALS SIGN}"


def render(model: Graph) -> Iterator[str]:
    """Give the text of an XMLBIF file, a piece at a time."""
    names = distinct(list(network_to_write(model, "XMLBIF").variables), _fit_name)
    name = network_name(fit_text(model.name or ""))
    yield f'{DECLARATION}<BIF VERSION="0.3">\n<NETWORK>\n<NAME>{escaped(name or NO_NAME)}</NAME>\n'
    yield _properties(labels_of(model), name, (), "")
    for variable, name in enumerate(names):
        meant = labels_of(model, variable)
        states = distinct(meant.states, _fit_name)
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{escaped(name)}</NAME>\n'
        yield "".join(f"  <OUTCOME>{escaped(state)}</OUTCOME>\n" for state in states)
        yield f"{_properties(meant, name, states, '  ')}</VARIABLE>\n"
    for group in model.factors:
        for (*parents, child), table in families_to_write(group):
            yield f"<DEFINITION>\n  <FOR>{escaped(names[child])}</FOR>\n"
            yield "".join(f"  <GIVEN>{escaped(names[parent])}</GIVEN>\n" for parent in parents) + "  <TABLE>\n"
            yield from (f"    {row}\n" for row in render_rows(table.reshape(-1, table.shape[-1]), " "))
            yield "  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _fit_name(name: str) -> str:
    """Some parsers make one space of any run of spaces."""
    return " ".join(fit_text(name).split()) or "_"


def _properties(meant: Labels, name: str | None, states: tuple[str, ...], indent: str) -> str:
    # pgmpy cannot read a property that holds a second equals sign.
    title, comment = (text and fit_text(text).replace("=", _WIDE_EQUALS) for text in (meant.title, meant.comment))
    note = render_note(Labels(name, states, title, comment, meant.position, meant.edges), meant)
    values = {
        "title": title,
        "comment": comment,
        "position": None if meant.position is None else render_tuple(meant.position),
        "intervals": None if meant.edges is None else render_tuple(meant.edges),
        NOTE: note and note.replace("=", "\\u003d"),
    }
    given = {key: value for key, value in values.items() if value is not None}
    return "".join(f"{indent}<PROPERTY>{key} = {escaped(value)}</PROPERTY>\n" for key, value in given.items())
