"""Compressing a program to the cells that can be non-zero under some evidence.

A cell can matter only if neither of its operands is zero, and its result can matter. Each contraction then
runs over a list of those cells, and each result keeps only the entries that they reach. On small tables the
list also saves working out the axes at each run.
"""

import numpy as np

from sumprod.algebra.arrays import Ints, copied, starts_of
from sumprod.exact.contraction import (
    LEFT,
    LENGTH,
    RESULT,
    RIGHT,
    advance,
    describe_axes,
    make_scratch,
    start_loops,
)
from sumprod.exact.program import Program
from sumprod.runtime import helper, kernel

_ZERO, _NON_ZERO, _MATTERS = 0, 1, 2


def compressed(program: Program) -> Program:
    """Compress a sum-product program. Its tensors then have new sizes, and must be placed again."""
    tree = program.tree
    cell_count = int(tree.contractions["cells"].sum())
    firsts = starts_of(tree.tensors["size"])
    program = program._replace(
        tree=tree._replace(tensors=copied(tree.tensors), contractions=copied(tree.contractions)),
        cells=np.empty((3, cell_count), np.uint32),
        cell_starts=np.zeros(len(tree.contractions) + 1, np.int64),
    )
    marks = np.zeros(firsts[-1], np.int32)
    _compress.sized(8 * cell_count)(program, firsts, marks, make_scratch(1).axes)
    start = program.cell_starts[0]
    cells = program.cells[:, start : program.cell_starts[-1]].copy()
    return program._replace(cells=cells, cell_starts=program.cell_starts - start)


@helper
def _list_non_zero(program: Program, firsts: Ints, marks: Ints, axes: Ints) -> None:
    tree, cells, listed = program.tree, program.cells, 0
    leaves, roles = len(tree.tensors) - len(tree.contractions), (RESULT, LEFT, RIGHT)
    for leaf in range(leaves):
        entry = tree.tensors[leaf]
        for cell in range(entry["size"]):
            marks[firsts[leaf] + cell] = leaf < len(program.variables) or program.constants[entry["value"] + cell] != 0
    for number in range(len(tree.contractions)):
        contraction = tree.contractions[number]
        result, left, right = (
            marks[firsts[leaves + number] :],
            marks[firsts[contraction["left"]] :],
            marks[firsts[contraction["right"]] :],
        )
        count = describe_axes(tree, number, (1, 1, 1), axes)
        # No length is zero, so the axes stay in their own order, where neighbouring cells have different results.
        start_loops(axes, 0, count, LENGTH)
        at = (0, 0, 0)
        for _ in range(contraction["cells"]):
            if left[at[1]] and right[at[2]]:
                result[at[0]] = _NON_ZERO
                cells[RESULT, listed], cells[LEFT, listed], cells[RIGHT, listed] = at
                listed += 1
            at = advance(axes, 0, count, roles, at)
        program.cell_starts[number + 1] = listed


@kernel
def _compress(program: Program, firsts: Ints, marks: Ints, axes: Ints) -> None:
    """List the cells, then go back over them, keeping those that matter at the end of the list.

    On the way back an entry's mark becomes _MATTERS plus its place in the compressed tensor.
    """
    _list_non_zero(program, firsts, marks, axes)
    tree, cells, starts = program.tree, program.cells, program.cell_starts
    leaves, kept = len(tree.tensors) - len(tree.contractions), starts[len(starts) - 1]
    marks[len(marks) - 1] = _MATTERS
    for number in range(len(tree.contractions) - 1, -1, -1):
        contraction, result = tree.contractions[number], marks[firsts[leaves + number] :]
        stop, starts[number + 1] = starts[number + 1], kept
        for cell in range(stop - 1, starts[number] - 1, -1):
            if result[cells[RESULT, cell]] >= _MATTERS:
                kept -= 1
                cells[RESULT, kept] = result[cells[RESULT, cell]] - _MATTERS
                cells[LEFT, kept], cells[RIGHT, kept] = cells[LEFT, cell], cells[RIGHT, cell]
        contraction["cells"] = starts[number + 1] - kept
        for role, operand in ((LEFT, contraction["left"]), (RIGHT, contraction["right"])):
            if operand >= leaves:
                tree.tensors[operand]["size"] = _renumber(
                    cells[role, kept : starts[number + 1]], marks[firsts[operand] : firsts[operand + 1]]
                )
    starts[0] = kept


@helper
def _renumber(entries: Ints, marks: Ints) -> int:
    """Number the entries that are used, in their own order, and give their count."""
    for entry in entries:
        marks[entry] = _MATTERS
    size = 0
    for entry in range(len(marks)):
        if marks[entry] == _MATTERS:
            marks[entry] += size
            size += 1
    for cell in range(len(entries)):
        entries[cell] = marks[entries[cell]] - _MATTERS
    return size
