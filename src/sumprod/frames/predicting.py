"""`predict` and `impute`: from a table, through an engine, to a frame of the same kind or to a file."""

import importlib.util
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sumprod.errors import ConvergenceWarning, EvidenceError, FileError, QueryError, listing
from sumprod.formats.storage import PathLike, as_path
from sumprod.frames.encoding import Encoder, batch_rows
from sumprod.frames.filling import filled
from sumprod.frames.headers import match_headers
from sumprod.frames.labels import as_arrow
from sumprod.frames.memory import Frame
from sumprod.frames.queries import QUERIES, Completions, Query
from sumprod.frames.reading import is_parquet, open_table, stacked
from sumprod.frames.scoring import Scorer
from sumprod.frames.sources import Batch, Column, Labelled, Source
from sumprod.frames.writing import write_tables
from sumprod.model import options
from sumprod.model.display import free_name
from sumprod.model.engine import Engine
from sumprod.model.evidence import UNOBSERVED
from sumprod.model.variables import Selection

_POLICIES = ("raise", "mark", "blank")
# A file's batches hold text for every column, so they are shorter than a frame's.
_STREAMED_CELLS = 1 << 22


class Written(NamedTuple):
    """What `predict` or `impute` wrote."""

    path: Path
    rows: int
    marked: int  # The rows that have an error in place of an answer.
    unconverged: int


def predict(
    engine: Engine,
    data: Any,
    targets: Selection | None = None,
    *,
    answer: str = "posterior",
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    on_error: str = "raise",
    unknown: str | None = None,
    prefix: str = "",
    output: PathLike | None = None,
) -> Any:
    """See `Engine.predict`."""
    query = QUERIES[options.choice("answer", answer, tuple(QUERIES))](engine, targets)
    return Job(engine, query, data, columns, blanks, on_error, unknown, prefix).run(output)


def impute(
    engine: Engine,
    data: Any,
    *,
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    on_error: str = "raise",
    unknown: str | None = None,
    output: PathLike | None = None,
) -> Any:
    """See `Engine.impute`."""
    return Job(engine, None, data, columns, blanks, on_error, unknown).run(output)


class Job:
    """One query over one table, or with no query the filling of its blanks. Each batch is answered on its own."""

    def __init__(
        self,
        engine: Engine,
        query: Query | None,
        data: Any,
        columns: Mapping[Any, Any] | None,
        blanks: Any,
        on_error: str,
        unknown: str | None,
        prefix: str = "",
    ) -> None:
        options.choice("on_error", on_error, _POLICIES)
        unknown = on_error if unknown is None else options.choice("unknown", unknown, _POLICIES)
        source, variables = open_table(data), engine._model.variables
        withheld = set() if query is None else query.withheld
        places = match_headers(source, variables, columns, withheld)
        has_own_columns = len(places) < len(source.names)
        if has_own_columns and not places.keys() - withheld and len(withheld) < len(variables):
            raise EvidenceError(
                f"Only the targets have columns in {source.title}, and those are not used as evidence. The columns "
                f"are {listing(source.names)}, and the variables are {listing(variables)}."
            )
        # Where every column is a variable, a row of bare separators may be a case, and has only its place to show it.
        self.source = source.without_empty_rows() if has_own_columns else source
        evidence = {variable: place for variable, place in places.items() if variable not in withheld}
        self.encoder = Encoder(self.source, variables, evidence, blanks)
        self.scorer = Scorer(query or Completions(engine, self.encoder.ids), self.encoder, unknown, on_error)
        self.fills = query is None
        self.names = [] if query is None else _new_names(query, str(prefix), source)
        self.error_name = free_name(f"{prefix}error", source.names + self.names)
        self.rows = self.marked = self.unconverged = self.without_evidence = 0

    def answer(self, batch: Batch, done: tuple[float, float] | None) -> tuple[dict[int, Column], dict[str, Any]]:
        """The columns that replace some of a batch's own, by place, and those to add, by name."""
        scores, encoder = self.scorer.score(batch, done), self.encoder
        self.rows += len(batch.rows)
        self.marked += 0 if scores.failed is None else int(scores.failed.sum())
        self.without_evidence += int((scores.positions.max(axis=0, initial=UNOBSERVED) == UNOBSERVED).sum())
        self.unconverged += scores.unconverged
        errors = {} if scores.errors is None else {self.error_name: scores.errors}
        if not self.fills:
            return {}, dict(
                zip(self.names, self.scorer.query.columns(scores.values, scores.failed), strict=True)
            ) | errors
        blank = scores.positions == UNOBSERVED
        if scores.failed is not None:
            blank &= ~scores.failed
        return {
            place: filled(batch.columns[place], reader, rows, best)
            for place, reader, rows, best in zip(encoder.places, encoder.readers, blank, scores.values, strict=True)
        }, errors

    def tables(self) -> Iterator[Any]:
        """Each batch with all its columns and its answers, as an Arrow table."""
        names, index = self.source.names, _index_of(self.source)
        for batch, done in self._batches(range(len(names)), batch_rows(len(names) + len(self.names), _STREAMED_CELLS)):
            replaced, added = self.answer(batch, done)
            columns = [*(column.take(batch.rows) for _, column in index), *(batch.columns | replaced).values()]
            yield pa.table([*map(as_arrow, columns), *added.values()], [*(name for name, _ in index), *names, *added])

    def run(self, output: PathLike | None) -> Any:
        (part, *_), result = self.source.parts, None
        if output is not None:
            _check_apart(as_path(output), self.source)
            write_tables(self.tables(), output)
            result = Written(as_path(output), self.rows, self.marked, self.unconverged)
        elif isinstance(part, Frame):
            result = self._extended(part)
        else:
            result = stacked(list(self.tables()))
            result = result.to_pandas() if importlib.util.find_spec("pandas") else result
        if self.unconverged:
            warnings.warn(self.failure_to_converge, ConvergenceWarning, stacklevel=5)
        return result

    @property
    def failure_to_converge(self) -> str:
        return f"{self.scorer.query.engine.method!r} did not converge in {self.unconverged:,} of {self.rows:,} rows."

    def _extended(self, frame: Frame) -> Any:
        batches = self._batches(self.encoder.places, batch_rows(len(self.encoder.places)))
        replaced, added = zip(*(self.answer(batch, done) for batch, done in batches), strict=True)
        return frame.with_columns(_chunked(replaced), _chunked(added))

    def _batches(self, wanted: Any, rows: int) -> Iterator[tuple[Batch, tuple[float, float] | None]]:
        """Each batch, with the shares of the table that lie before its start and before its end."""
        parts, before = self.source.parts, 0.0
        for number, part in enumerate(parts):
            for batch in part.batches(wanted, rows):
                after = (number + (batch.done or 0)) / len(parts)
                yield batch, None if batch.done is None else (before, after)
                before = after


def _new_names(query: Query, prefix: str, source: Source) -> list[str]:
    names = [prefix + name for name in query.names]
    for name in [name for name, count in Counter([*set(source.names), *names]).items() if count > 1][:1]:
        advice = "Remove it, or give the new columns a prefix (--prefix)."
        if name not in source.names:
            raise QueryError(f"Two of the new columns would be called {name!r}. Ask for their targets apart.")
        raise QueryError(f"There is already a column {name!r} in {source.title}. {advice}")
    return names


def _index_of(source: Source) -> list[tuple[str, Column]]:
    return source.parts[0].index_columns() if isinstance(source.parts[0], Frame) else []


def _check_apart(output: Path, source: Source) -> None:
    if source.folder is not None and is_parquet(output) and source.folder.resolve() in output.resolve().parents:
        raise FileError(f"Cannot write {output} inside {source.folder}, since it would become a part of that table.")


def _chunked(batches: tuple[dict[Any, Column], ...]) -> dict[Any, Column]:
    """Join each column's pieces. Those of a `Labelled` have the same labels."""
    whole: dict[Any, Column] = {}
    for key, first in batches[0].items():
        pieces = [batch[key] for batch in batches]
        if isinstance(first, Labelled):
            whole[key] = Labelled(np.concatenate([piece.codes for piece in pieces]), first.labels)
        else:
            whole[key] = pa.chunked_array(pieces)
    return whole
