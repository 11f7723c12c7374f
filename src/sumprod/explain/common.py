"""What the explanations share: how they read a question, and how they show their rows."""

from collections.abc import Iterable, Sequence
from typing import Any

from sumprod.errors import QueryError
from sumprod.model.display import Displayed, data_frame
from sumprod.model.engine import Engine
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import Findings
from sumprod.model.results import Report
from sumprod.model.variables import Variable


def question(engine: Engine, target: Variable, evidence: EvidenceLike, query: str) -> tuple[int, Findings]:
    """The target's id, and the findings of the one case."""
    if not isinstance(engine, Engine):
        raise QueryError(f"{query} needs an engine, not a {type(engine).__name__}. sp.infer(model) makes one.")
    return engine._model.variables.find(target), engine._one_case(evidence, query)


def overall(report: Report) -> Report:
    """One report for the several queries behind an explanation."""
    return Report(report.method, report.exact, bool(report.converged.all()), int(report.iterations.max()))


class Explanation(Displayed):
    """Rows under a heading."""

    __slots__ = ("_report",)
    _report: Report

    @property
    def report(self) -> Report:
        return self._report

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame of all the rows, in the order in which they print."""
        return data_frame(_columns(*self._all_rows()), backend)

    def _all_rows(self) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        """The columns' names and the rows, with those that printing leaves out."""
        return self._grid()[1:]


def _columns(names: Sequence[str], rows: Iterable[Sequence[object]]) -> dict[str, list[object]]:
    cells = list(rows)
    return {name: [row[place] for row in cells] for place, name in enumerate(names)}
