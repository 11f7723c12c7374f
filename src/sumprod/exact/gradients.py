"""The derivative of log Z in every entry of every table, read from the pass back.

The message back to a factor's leaf is the derivative of Z in its entries. It never holds the leaf's own value, so it
is right where that is zero. Its scale is unknown, but follows from Z = sum(value * gradient).
"""

import math

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import Semiring
from sumprod.exact.flat import FlatTables
from sumprod.exact.passes import Workspace
from sumprod.exact.program import Program
from sumprod.exact.runner import Runner
from sumprod.model.findings import Findings
from sumprod.runtime import kernel


def gradients_of(runner: Runner, tables: FlatTables, findings: Findings) -> tuple[Floats, Floats]:
    """A row of derivatives for each case, and the totals: NaN where the range was too small.

    The runner must want every factor, and have dropped no cell for being zero.
    """
    semiring, program, width = runner.semiring, runner.program, int(runner.program.first_columns[-1])
    given = tables.potentials if semiring.scaled else tables.logs
    gradients = np.zeros((len(findings.observed), width))
    read = _read_gradients.sized(5 * len(program.columns), semiring)

    def read_case(work: Workspace, rows: slice) -> None:
        read(semiring, program, work.cells, given, tables.starts, tables.table_of, gradients[rows.start])

    with np.errstate(over="ignore", invalid="ignore"):
        return gradients, runner.run_each(findings, read_case)


@kernel
def _read_gradients(
    semiring: Semiring, program: Program, cells: Floats, given: Floats, starts: Ints, table_of: Ints, row: Floats
) -> None:
    """Fill one case's row from a workspace of one lane. For each factor:

        derivative = gradient / sum(value * gradient) * (value / given)

    The last ratio is what loading scaled the table by, and is taken at its greatest entry.
    """
    done = 0
    for factor in range(len(program.wanted)):
        entry = program.tree.tensors[program.wanted[factor]]
        columns = program.columns[done : done + entry["size"]]
        value, gradient = program.constants[entry["value"] :], cells[entry["gradient"] :]
        done += len(columns)
        total, peak = semiring.zero, 0
        for cell in range(len(columns)):
            total = semiring.plus(total, semiring.times(value[cell], gradient[cell]))
            peak = cell if value[cell] > value[peak] else peak
        if total == semiring.zero:
            continue
        original = given[starts[table_of[factor]] + columns[peak] - program.first_columns[factor]]
        if semiring.scaled:
            scale = value[peak] / original if original > 0 else math.inf
            for cell in range(len(columns)):
                row[columns[cell]] = gradient[cell] / total * scale
        else:
            for cell in range(len(columns)):
                row[columns[cell]] = np.exp(gradient[cell] - total + value[peak] - original)
