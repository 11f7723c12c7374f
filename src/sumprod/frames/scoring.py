"""Answers a query for each row of a batch, and deals with the rows that have no answer."""

import bisect
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sumprod.algebra.arrays import Flags, Ints
from sumprod.errors import ImpossibleEvidenceError
from sumprod.frames.encoding import Encoder
from sumprod.frames.labels import cell_at, labelled
from sumprod.frames.queries import Query
from sumprod.frames.sources import Batch
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.runtime import progress

_STAGE = "Predicting"
# The bytes of evidence and answers in one call to the engine.
_CALL_BYTES = 1 << 26
# Past this many rows a call's fixed cost is spread thin, so it takes more only if they fit in a quarter of those bytes.
_AMPLE_ROWS = 1 << 14
# The most cells of an impossible row that a message names.
_MOST_NAMED = 6


class Scores(NamedTuple):
    """The answers for one batch."""

    positions: Ints  # (columns, rows): the evidence.
    values: Any  # (new columns, rows).
    failed: Flags | None  # The rows that were marked and have no answer, if there are any.
    errors: Any  # An Arrow column that says why.
    unconverged: int


class Scorer:
    """Asks one query of each row. `unknown` and `impossible` are each "raise", "mark" or "blank"."""

    def __init__(self, query: Query, encoder: Encoder, unknown: str, impossible: str) -> None:
        self.query, self.encoder, self.unknown, self.impossible = query, encoder, unknown, impossible
        room = min(_CALL_BYTES, query.engine.max_memory / 8)
        most = int(room // (4 * len(query.variables) + 8 * len(query.names)))
        self.step = max(1, min(most, _AMPLE_ROWS), most // 4)

    def empty(self, rows: int) -> Any:
        """Room for the answers of so many rows."""
        return np.empty((len(self.query.names), rows), self.query.dtype)

    def score(self, batch: Batch, done: tuple[float, float] | None, values: Any) -> Scores:
        """Answer a batch into `values`. `done` is the share of all the work that is finished before it and after it."""
        positions, faults = self.encoder.positions(batch)
        count = len(batch.rows)
        if faults is not None and self.unknown == "raise":
            advice = "on_error='mark' (--on-error mark) answers the other rows, and 'blank' ignores such cells."
            raise self.encoder.error(batch, faults, advice)
        impossible, converged = np.zeros(count, bool), np.ones(count, bool)
        for first in range(0, count, self.step):
            progress.report(_STAGE, done and done[0] + (done[1] - done[0]) * first / count)
            rows = slice(first, first + self.step)
            values[:, rows], impossible[rows], converged[rows] = self._ask(positions[:, rows])
        unread: Any = faults.any(axis=0) if faults is not None and self.unknown == "mark" else np.zeros(count, bool)
        impossible &= ~unread & (self.impossible == "blank" or not self.query.answers_impossible)
        if impossible.any() and self.impossible != "mark":
            nothing, is_void, settled = self._ask(np.full((len(positions), 1), UNOBSERVED, positions.dtype))
            if is_void[0] or self.impossible == "raise":
                raise self._impossible(batch, positions, int(impossible.argmax()), bool(is_void[0]))
            values[:, impossible], converged[impossible] = nothing, settled
            impossible[:] = False
        failed = unread | impossible
        errors = self._errors(batch, faults, unread, impossible) if "mark" in (self.unknown, self.impossible) else None
        return Scores(positions, values, failed if failed.any() else None, errors, int((~converged & ~failed).sum()))

    def _findings(self, observed: Ints) -> Findings:
        return self.query.engine._encode(None)._replace(observed=observed, batched=True)

    def _ask(self, positions: Ints) -> tuple[Any, Flags, Flags]:
        answer = self.query.ask(self._findings(self.encoder.by_rows(positions)))
        report = answer.report
        impossible = answer.total == -np.inf if report.impossible is False else np.asarray(report.impossible)
        return self.query.values(answer), impossible, np.asarray(report.converged) | (not self.query.engine._warns)

    def _errors(self, batch: Batch, faults: Flags | None, unread: Flags, impossible: Flags) -> Any:
        texts, codes = [None, "impossible under the model"], impossible.astype(np.int64)
        rows = np.flatnonzero(unread)
        firsts = faults[:, rows].argmax(axis=0) if faults is not None else rows
        for column in np.unique(firsts).tolist():
            own, cells = rows[firsts == column], labelled(batch.columns[self.encoder.places[column]])
            used, inverse = np.unique(cells.codes[own], return_inverse=True)
            codes[own] = len(texts) + inverse
            texts += [f"unknown state {cells.labels[code]!r} in {self.encoder.header(column)!r}" for code in used]
        return pa.array(texts, pa.string()).take(codes)

    def _impossible(self, batch: Batch, positions: Ints, row: int, is_void: bool) -> ImpossibleEvidenceError:
        """Name the first cell that is impossible beside those before it, and the ones that it clashes with."""
        engine, cells = self.query.engine, positions[:, row]
        if is_void:
            return engine._impossible(engine._encode(None), 0)

        def is_impossible(columns: list[int]) -> bool:
            some = np.full((len(cells), 1), UNOBSERVED, cells.dtype)
            some[columns, 0] = cells[columns]
            return bool(self._ask(some)[1][0])

        def first_clash(kept: list[int], others: list[int]) -> int:
            """How many of the others it takes to make those that are kept impossible."""
            return bisect.bisect_left(range(len(others)), True, key=lambda count: is_impossible(kept + others[:count]))

        clash: list[int] = []
        others = np.flatnonzero(cells != UNOBSERVED).tolist()
        while len(clash) < _MOST_NAMED and (count := first_clash(clash, others)):
            clash, others = [*clash, others[count - 1]], others[: count - 1]
        last, *rest = (
            f"{self.encoder.header(column)}={cell_at(batch.columns[self.encoder.places[column]], row)}"
            for column in clash
        )
        more = " and other cells" * (not is_impossible(clash))
        return ImpossibleEvidenceError(
            f"{batch.place(row, self.encoder.header(clash[0]))}: The row is impossible. {last} has probability zero"
            f"{' beside ' * bool(rest)}{', '.join(reversed(rest))}{more}. on_error='mark' (--on-error mark) answers "
            "the other rows."
        )
