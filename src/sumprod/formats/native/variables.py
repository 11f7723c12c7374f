"""The records of variables, their states and their info."""

import math
import reprlib

from sumprod.formats.native.manifest import Damage, Record, each_of, field, floats, numbered, optional, present, spelled
from sumprod.formats.native.pools import Packer, Unpacker
from sumprod.model.graphs import Graph
from sumprod.model.states import CountedStates, Intervals, States, as_states


def pack_variables(model: Graph, packer: Packer) -> Record:
    """Each declaration in the order of ids, with each set of named states written once."""
    variables = model.variables
    numbers: dict[tuple[tuple[str, ...], tuple[float, ...] | None], int] = {}

    def number_of(states: States | None) -> int | None:
        if states is None or isinstance(states, CountedStates):
            return None
        edges = states.edges if isinstance(states, Intervals) else None
        return numbers.setdefault((tuple(states.names), edges), len(numbers))

    # An empty block has the first id of what was declared after it. The sort is stable, and blocks are listed first.
    declared: list[tuple[int, str, list[int] | None, States | None]]
    declared = [(block.first, name, list(block.shape), block.states) for name, block in variables.blocks.items()]
    declared += [(first, name, None, states) for name, (first, states) in variables.named.items()]
    declared.sort(key=lambda each: each[0])
    records = [present(name=name, shape=shape, states=number_of(states)) for _, name, shape, states in declared]
    return {
        "counts": packer.put("integers", variables.counts),
        "states": [present(names=names, edges=edges and spelled(edges)) for names, edges in numbers],
        "variables": records,
        "info": [
            present(variable=variable, title=title, comment=comment, position=position and spelled(position))
            for variable, (title, comment, position) in model.info_by_id().items()
        ],
    }


def unpack_variables(model: Graph, manifest: Record, unpacker: Unpacker) -> None:
    """Declare the variables in an empty model. The file has a count for each, so a block cannot claim more."""
    counts = unpacker.take("integers", manifest.get("counts"), axes=1)
    all_states = [_states(record, place) for place, record in enumerate(each_of(manifest, "states", dict))]
    for record in each_of(manifest, "variables", dict):
        name, states, first = field(record, "name", str), numbered(record, "states", all_states), len(model.variables)
        shape = each_of(record, "shape", int) if "shape" in record else None
        size = 1 if shape is None else _size(shape, name)
        own = counts[first : first + size]
        if len(own) < size:
            raise Damage(f"The manifest claims more variables, at {name!r}, than the {len(counts):,} that are there.")
        if shape is None:
            model.add_variable(name, states or int(own[0]))
        else:
            model.add_variables(name, shape, states or own.reshape(shape))
    if model.variables.counts.tobytes() != counts.tobytes():
        raise Damage("Its variables do not agree with its counts of states.")
    for record in each_of(manifest, "info", dict):
        model.set_info(
            optional(record, "variable", int),
            title=optional(record, "title", str),
            comment=optional(record, "comment", str),
            position=floats(record, "position") if "position" in record else None,  # type: ignore[arg-type]
        )


def _size(shape: list[int], name: str) -> int:
    if not (0 < len(shape) <= 64 and min(shape) >= 0 and math.prod(filter(None, shape)) < 1 << 56):
        raise Damage(f"The block {name!r} claims the shape {reprlib.repr(shape)}.")
    return math.prod(shape)


def _states(record: Record, place: int) -> States:
    names = each_of(record, "names", str)
    return Intervals(floats(record, "edges"), names) if "edges" in record else as_states(names, f"states[{place}]")
