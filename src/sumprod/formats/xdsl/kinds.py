"""GeNIe's deterministic and noisy-MAX nodes as kinds of factor, and back. A noisy-OR node is a noisy-MAX node.

GeNIe lists a noisy child's states from the greatest level down. `<strengths>` lists each parent's states by position,
with the one that has no effect last. `<parameters>` has a row of levels for each of those in turn, and then the leak.
"""

import math

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import ModelError, TooLargeError
from sumprod.factors import Allowed, DescendingNoisyMax, Kind, NoisyMax, NoisyOr
from sumprod.factors.tables import rescale_rows
from sumprod.formats.nodes import Node
from sumprod.formats.numbers import parse_runs, run_fault
from sumprod.model.groups import MAX_SCOPE, FactorGroup

# A noisy node's chain has about this many moves: its parameters times its states.
MAX_NOISY_MOVES = 5_000_000


def deterministic(results: str, family: list[Node]) -> Kind:
    """The kind for the text of `<resultingstates>`."""
    name, words = family[-1].labels.name, results.split()
    if len(family) > MAX_SCOPE:
        raise TooLargeError(f"{name!r} has too many parents. The limit is {MAX_SCOPE - 1}.")
    shape = [len(node.labels.states) for node in family]
    if len(words) != math.prod(shape[:-1]):
        raise ModelError(f"{name!r} needs {math.prod(shape[:-1]):,} resulting states, but has {len(words):,}.")
    positions = {state: position for position, state in enumerate(family[-1].labels.states)}
    try:
        cells = [row * shape[-1] + positions[word] for row, word in enumerate(words)]
    except KeyError as error:
        raise ModelError(f"{name!r} has no state {error}, which is among its resulting states.") from None
    columns = zip(family, shape, np.unravel_index(cells, shape), strict=True)
    return Allowed(np.column_stack([count - 1 - each if node.is_reversed else each for node, count, each in columns]))


def noisy(strengths: str | None, parameters: str, family: list[Node]) -> Kind:
    """The kind for the texts of `<strengths>` and `<parameters>`."""
    name, (*counts, levels) = family[-1].labels.name, [len(node.labels.states) for node in family]
    size = (sum(counts) + 1) * levels
    values = parse_runs([parameters], np.array([size]))
    if values is None:
        raise ModelError(f"In the parameters of {name!r}, {run_fault(parameters, size)}.")
    if size * levels > MAX_NOISY_MOVES:
        raise TooLargeError(f"The parameters of {name!r}, times its states, pass the limit of {MAX_NOISY_MOVES:,}.")
    lengths = np.full(size // levels, levels)
    rows = rescale_rows(values, lengths, lambda row: f"{name!r}, in row {row + 1} of its parameters,")
    rows = rows.reshape(-1, levels)[:, ::-1]
    words = [str(state) for count in counts for state in range(count)] if strengths is None else strengths.split()
    if len(words) != sum(counts):
        raise ModelError(
            f"{name!r} needs {sum(counts):,} strengths, one for each state of each parent, not {len(words):,}."
        )
    effects, stop = [], 0
    for parent, count in zip(family, counts, strict=False):
        start, stop = stop, stop + count
        if set(words[start:stop]) != set(map(str, range(count))):
            raise ModelError(
                f"The strengths of {name!r} must list each of 0 to {count - 1} for {parent.labels.name!r}."
            )
        effect = rows[start:stop][np.argsort(list(map(int, words[start:stop])))]
        effects.append(effect[::-1] if parent.is_reversed else effect)
    if not family[-1].is_reversed:
        return DescendingNoisyMax(effects, rows[-1])
    is_binary = {*counts, levels} == {2} and (rows[:, 0] == 1 - rows[:, 1]).all()
    if is_binary and not any(effect[0, 1] for effect in effects):
        return NoisyOr([effect[1, 1] for effect in effects], rows[-1, 1])
    return NoisyMax(effects, rows[-1])


def noisy_parameters(group: FactorGroup, row: int) -> tuple[list[Floats], Floats] | None:
    """One factor's effects and leak, least level first, if it is noisy and GeNIe can hold it so."""
    kind, (*counts, levels) = group.kind, group.shape

    def own(values: Floats, axes: int) -> Floats:
        return values if values.ndim <= axes else values[row if len(values) > 1 else 0]

    if type(kind) is NoisyOr:
        strengths, spontaneous = np.broadcast_to(own(kind.strengths, 1), len(counts)), own(kind.leak, 0)
        effects = [np.array([[1, 0], [1 - strength, strength]]) for strength in strengths]
        leak, given = np.array([1 - spontaneous, spontaneous]), [(kind.strengths, 1), (kind.leak, 0)]
    elif isinstance(kind, NoisyMax) and type(kind) in (NoisyMax, DescendingNoisyMax):
        leaks = np.eye(1, levels) if kind.leak is None else kind.leak
        effects, leak = [own(effect, 2) for effect in kind.effects], own(leaks, 1)
        given = [(leaks, 1), *((effect, 2) for effect in kind.effects)]
    else:
        return None
    # The parts of a ragged group share one kind, whose rows are then not their own.
    if any(values.ndim > axes and len(values) not in (1, len(group)) for values, axes in given):
        return None
    return (effects, leak) if all((effect[:, 0] == 1).any() for effect in effects) else None
