"""The message rule of each form of factor, in any arithmetic, over a block of lanes.

    message[target][state] = plus over the other states of times(potential, the other cavities)

Each array holds rows of `lanes` numbers. `cavities` and `messages` have a row for each state of each position in turn.
"""

from typing import NamedTuple

from sumprod.algebra.arrays import Floats, Ints
from sumprod.loopy.arithmetic import Arithmetic
from sumprod.loopy.families import BAND, TABLE
from sumprod.loopy.layout import EVERY_POSITION
from sumprod.runtime import helper, inline


class Rows(NamedTuple):
    parameters: Floats
    cavities: Floats
    messages: Floats
    work: Floats
    lanes: int


@inline
def fill(row: Floats, lanes: int, value: float) -> None:
    for lane in range(lanes):
        row[lane] = value


@inline
def _add_product(arithmetic: Arithmetic, total: Floats, one: Floats, other: Floats, lanes: int) -> None:
    for lane in range(lanes):
        total[lane] = arithmetic.plus(total[lane], arithmetic.times(one[lane], other[lane]))


@helper
def _dot(
    arithmetic: Arithmetic, total: Floats, weights: Floats, step: int, rows: Floats, count: int, lanes: int
) -> None:
    """total = plus over i < count of times(weights[i * step], rows[i]). Two terms a pass halve the stores."""
    plus, times = arithmetic.plus, arithmetic.times
    if count & 1:
        for lane in range(lanes):
            total[lane] = times(weights[lane], rows[lane])
    for term in range(count & 1, count, 2):
        weight, next_weight = weights[term * step * lanes :], weights[(term + 1) * step * lanes :]
        row, next_row = rows[term * lanes :], rows[(term + 1) * lanes :]
        if term == 0:
            for lane in range(lanes):
                total[lane] = plus(times(weight[lane], row[lane]), times(next_weight[lane], next_row[lane]))
        else:
            for lane in range(lanes):
                pair = plus(times(weight[lane], row[lane]), times(next_weight[lane], next_row[lane]))
                total[lane] = plus(total[lane], pair)


@helper
def _send_table(arithmetic: Arithmetic, shape: Ints, target: int, rows: Rows) -> None:
    """Sum one other axis in the inner loop, for each assignment of the rest."""
    lanes, inner = rows.lanes, len(shape) - 1 - (target == len(shape) - 1)
    cells, first_row = 1, 0
    for size in shape:
        first_row += size
    all_rows, target_row, inner_row, target_stride, inner_stride = first_row, 0, 0, 0, 0
    for position in range(len(shape) - 1, -1, -1):
        first_row -= shape[position]
        if position == target:
            target_row, target_stride = first_row, cells
        if position == inner:
            inner_row, inner_stride = first_row, cells
        cells *= shape[position]
    messages, cavities = rows.messages[target_row * lanes :], rows.cavities[inner_row * lanes :]
    rest_product, term = rows.work, rows.work[lanes:]
    if len(shape) > 2:
        fill(messages, shape[target] * lanes, arithmetic.zero)
    for assignment in range(cells // (shape[target] * shape[inner])):
        rest, cell, stride, first_row = assignment, 0, 1, all_rows
        if len(shape) > 2:
            fill(rest_product, lanes, arithmetic.one)
        for position in range(len(shape) - 1, -1, -1):
            first_row -= shape[position]
            if position != target and position != inner:
                rest, state = rest // shape[position], rest % shape[position]
                cell, cavity = cell + state * stride, rows.cavities[(first_row + state) * lanes :]
                for lane in range(lanes):
                    rest_product[lane] = arithmetic.times(rest_product[lane], cavity[lane])
            stride *= shape[position]
        for state in range(shape[target]):
            message, weights = messages[state * lanes :], rows.parameters[(cell + state * target_stride) * lanes :]
            _dot(arithmetic, term if len(shape) > 2 else message, weights, inner_stride, cavities, shape[inner], lanes)
            if len(shape) > 2:
                _add_product(arithmetic, message, term, rest_product, lanes)


@helper
def _send_band(arithmetic: Arithmetic, shape: Ints, columns: int, target: int, rows: Rows) -> None:
    """Sum the near states one by one. The far ones share a weight, so running totals from each end cover them."""
    lanes, reach, running = rows.lanes, columns - 1, rows.work
    states, others = shape[target], shape[1 - target]
    messages, cavities = rows.messages[target * shape[0] * lanes :], rows.cavities[(1 - target) * shape[0] * lanes :]
    far = rows.parameters[reach * lanes :]
    fill(running, lanes, arithmetic.zero)
    for state in range(states):
        message, cavity = messages[state * lanes :], cavities[max(state - reach, 0) * lanes :]
        if 0 <= state - reach < others:
            for lane in range(lanes):
                running[lane] = arithmetic.plus(running[lane], cavity[lane])
        for lane in range(lanes):
            message[lane] = running[lane]
    fill(running, lanes, arithmetic.zero)
    counted = others
    for state in range(states - 1, -1, -1):
        message = messages[state * lanes :]
        while counted > state + max(reach, 1):
            counted -= 1
            cavity = cavities[counted * lanes :]
            for lane in range(lanes):
                running[lane] = arithmetic.plus(running[lane], cavity[lane])
        for lane in range(lanes):
            message[lane] = arithmetic.times(arithmetic.plus(message[lane], running[lane]), far[lane])
        for other in range(max(state - reach + 1, 0), min(state + reach, others)):
            _add_product(
                arithmetic, message, rows.parameters[abs(state - other) * lanes :], cavities[other * lanes :], lanes
            )


@helper
def _add_triple(
    arithmetic: Arithmetic, total: Floats, first: Floats, second: Floats, third: Floats, lanes: int
) -> None:
    for lane in range(lanes):
        product = arithmetic.times(arithmetic.times(first[lane], second[lane]), third[lane])
        total[lane] = arithmetic.plus(total[lane], product)


@helper
def _send_chain(arithmetic: Arithmetic, structure: Ints, arity: int, target: int, rows: Rows) -> None:
    """Forward-backward over the machine's memories."""
    lanes, memories, starts = rows.lanes, structure[arity:], structure[2 * arity + 2 :]
    moves, count = structure[3 * arity + 3 :], memories[arity + 1]
    forward, backward = rows.work, rows.work[count * lanes :]
    fill(rows.work, 2 * count * lanes, arithmetic.zero)
    fill(forward, lanes, arithmetic.one)
    fill(backward[(count - 1) * lanes :], lanes, arithmetic.one)
    first_row = 0
    for position in range(arity):
        for move in range(starts[position], starts[position + 1] if target < 0 or position < target else 0):
            before, after = (
                (memories[position] + moves[3 * move]) * lanes,
                (memories[position + 1] + moves[3 * move + 2]) * lanes,
            )
            cavity, weight = rows.cavities[(first_row + moves[3 * move + 1]) * lanes :], rows.parameters[move * lanes :]
            _add_triple(arithmetic, forward[after:], forward[before:], weight, cavity, lanes)
        first_row += structure[position]
    for position in range(arity - 1, max(target, 0) - 1, -1):
        first_row -= structure[position]
        sends = target == EVERY_POSITION or position == target
        if sends:
            fill(rows.messages[first_row * lanes :], structure[position] * lanes, arithmetic.zero)
        for move in range(starts[position], starts[position + 1]):
            before, after = (
                (memories[position] + moves[3 * move]) * lanes,
                (memories[position + 1] + moves[3 * move + 2]) * lanes,
            )
            row, weight = (first_row + moves[3 * move + 1]) * lanes, rows.parameters[move * lanes :]
            if sends:
                _add_triple(arithmetic, rows.messages[row:], forward[before:], weight, backward[after:], lanes)
            if position > max(target, 0):
                _add_triple(arithmetic, backward[before:], backward[after:], weight, rows.cavities[row:], lanes)


@helper
def apply_rule(
    arithmetic: Arithmetic, rule: int, structure: Ints, arity: int, columns: int, target: int, rows: Rows
) -> None:
    """Write the messages to one position, or to EVERY_POSITION. The cavity of a lone target is not read."""
    if rule != TABLE and rule != BAND:
        _send_chain(arithmetic, structure, arity, target, rows)
        return
    for position in range(max(target, 0), arity if target == EVERY_POSITION else target + 1):
        if rule == TABLE:
            _send_table(arithmetic, structure[:arity], position, rows)
        else:
            _send_band(arithmetic, structure[:arity], columns, position, rows)
