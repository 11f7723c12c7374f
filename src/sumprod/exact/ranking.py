"""The best assignments in turn, by partitioning on max-marginals.

Each part of the space holds just one assignment that has been given, which is its best. Its runner-up differs from
that one somewhere, so it has the greatest max-marginal among the states that the best does not have. The next answer
is the best runner-up of all, and its part is then split on that state. So an answer costs one MAP query and two of
max-marginals, however many variables there are.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from sumprod.algebra.arrays import Ints
from sumprod.exact.restricting import split
from sumprod.model.engine import Engine
from sumprod.model.findings import Findings


class _Part(NamedTuple):
    """A part of the space, which sorts by its runner-up and then by its age."""

    cost: float  # Minus the runner-up's log score.
    number: int
    findings: Findings
    best: Ints
    column: int  # A state that the runner-up has and the best has not, among the states of all variables.


def ranked(engine: Engine, findings: Findings) -> Iterator[tuple[Ints, float]]:
    """Each possible assignment of one case with its log score, from the best down."""
    variables, numbers = engine._model.variables, itertools.count()
    starts = variables.state_starts
    parts: list[_Part] = []

    def add_parts(within: Findings, *bests: Ints) -> None:
        """Add a part for each case."""
        for case, scores in reversed(list(enumerate(engine._max_marginals(within, engine._everything).values))):
            scores[starts[:-1] + bests[case]] = -math.inf
            if (runner_up := scores.max(initial=-math.inf)) > -math.inf:
                own = within.of_cases(slice(case, case + 1))
                heapq.heappush(parts, _Part(-runner_up, next(numbers), own, bests[case], int(scores.argmax())))

    answer = engine._map(findings)[0]
    score = float(answer.total[0])
    if score == -math.inf:
        return
    yield answer.values[0], score
    add_parts(findings, answer.values[0])
    while parts:
        part = heapq.heappop(parts)
        variable = int(starts.searchsorted(part.column, side="right")) - 1
        halves = split(part.findings, variables.counts, variable, part.column - int(starts[variable]))
        answer = engine._map(halves.of_cases(slice(1)))[0]
        # Rounding must not put a tie out of order.
        score = min(score, float(answer.total[0]))
        yield answer.values[0], score
        add_parts(halves, answer.values[0], part.best)
