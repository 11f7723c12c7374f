"""`predict` and `impute`: from a table, through an engine, to a frame of the same kind or to a file."""

import copy
import functools
import importlib.util
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sumprod.errors import ConvergenceWarning, EvidenceError, FileError, QueryError, listing
from sumprod.formats.storage import PathLike, as_path, check_not_input
from sumprod.frames.encoding import Encoder, batch_rows
from sumprod.frames.filling import filled
from sumprod.frames.folders import names_folder, part_name, writing_folder
from sumprod.frames.headers import match_headers
from sumprod.frames.labels import as_arrow
from sumprod.frames.memory import Frame, as_pandas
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
from sumprod.runtime.executors import IN_TURN, workers_of

_POLICIES = ("raise", "mark", "blank")
# A file's batches hold text for every column, so they are shorter than a frame's.
_STREAMED_CELLS = 1 << 22


class Written(NamedTuple):
    """What `predict` or `impute` wrote."""

    path: Path
    rows: int
    marked: int  # The rows that have an error in place of an answer.
    unconverged: int


class _Tally(NamedTuple):
    """What `Job` counts."""

    rows: int
    marked: int
    unconverged: int
    without_evidence: int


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
    executor: Any = None,
) -> Any:
    """See `Engine.predict`."""
    query = QUERIES[options.choice("answer", answer, tuple(QUERIES))](engine, targets)
    return Job(engine, query, data, columns, blanks, on_error, unknown, prefix, executor).run(output)


def impute(
    engine: Engine,
    data: Any,
    *,
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    on_error: str = "raise",
    unknown: str | None = None,
    output: PathLike | None = None,
    executor: Any = None,
) -> Any:
    """See `Engine.impute`."""
    return Job(engine, None, data, columns, blanks, on_error, unknown, executor=executor).run(output)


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
        executor: Any = None,
    ) -> None:
        self.workers = workers_of(engine._workers if executor is None else executor)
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
        sources = self.source.split() if len(self.source.parts) > 1 else []
        if not sources:
            yield from self._own_tables(0, 1)
        elif self.workers is IN_TURN:
            for number, source in enumerate(sources):
                job = self.on(source)
                yield from job._own_tables(number, len(sources))
                self._count(job.tally)
        else:
            for tables in self._on_workers(_answer_part, sources):
                yield from tables

    def on(self, source: Source) -> "Job":
        """The same job for one part, with nothing counted yet."""
        twin = copy.copy(self)
        twin.source, twin.encoder, twin.scorer = source, self.encoder.afresh(source), copy.copy(self.scorer)
        twin.scorer.encoder = twin.encoder
        twin.rows = twin.marked = twin.unconverged = twin.without_evidence = 0
        return twin

    @property
    def tally(self) -> _Tally:
        return _Tally(self.rows, self.marked, self.unconverged, self.without_evidence)

    def _count(self, more: _Tally) -> None:
        self.rows, self.marked, self.unconverged, self.without_evidence = map(sum, zip(self.tally, more, strict=True))

    def _on_workers(self, task: Callable[..., tuple[Any, _Tally]], items: list[Any]) -> Iterator[Any]:
        with closing(self.workers.results(task, items, [self], "Predicting")) as results:
            for result, tally in results:
                self._count(tally)
                yield result

    def _own_tables(self, number: int, parts: int) -> Iterator[Any]:
        """The tables of a job whose one part is this `number` among so many."""
        names, index = self.source.names, _index_of(self.source)
        rows = batch_rows(len(names) + len(self.names), _STREAMED_CELLS)
        for batch, done in self._batches(range(len(names)), rows, number, parts):
            replaced, added = self.answer(batch, done)
            columns = [*(column.take(batch.rows) for _, column in index), *(batch.columns | replaced).values()]
            yield pa.table([*map(as_arrow, columns), *added.values()], [*(name for name, _ in index), *names, *added])

    def _write(self, output: Path) -> None:
        path = self.source.path
        is_folder = path is not None and path.is_dir()
        to_folder = is_folder and names_folder(output)
        if path is not None:
            check_not_input(output, path)
            if is_folder and (to_folder or is_parquet(output)) and output.resolve().is_relative_to(path.resolve()):
                raise FileError(f"Cannot write {output} inside {path}, since it would become a part of that table.")
        if not to_folder:
            write_tables(self.tables(), output, self._kept_fields() if is_folder else ())
            return
        with writing_folder(output) as staging:
            list(self._on_workers(functools.partial(_write_part, staging), list(enumerate(self.source.split()))))

    def _kept_fields(self) -> Iterator[Any]:
        """The type, in each file of a folder, of each column that is passed on as it is."""
        kept = set(self.source.names) - {self.source.names[place] for place in self.encoder.places if self.fills}
        return (field for part in self.source.parts for field in part.schema() if field.name in kept)

    def run(self, output: PathLike | None) -> Any:
        (part, *_), result = self.source.parts, None
        if output is not None:
            self._write(as_path(output))
            result = Written(as_path(output), self.rows, self.marked, self.unconverged)
        elif isinstance(part, Frame):
            result = self._extended(part)
        else:
            result = stacked(list(self.tables()))
            result = as_pandas(result) if importlib.util.find_spec("pandas") else result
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

    def _batches(
        self, wanted: Any, rows: int, number: int = 0, parts: int = 1
    ) -> Iterator[tuple[Batch, tuple[float, float] | None]]:
        """Each batch of the one part, with the shares of the table that lie before its start and before its end."""
        before = number / parts
        for batch in self.source.parts[0].batches(wanted, rows):
            after = (number + (batch.done or 0)) / parts
            yield batch, None if batch.done is None else (before, after)
            before = after


def _answer_part(job: Job, source: Source) -> tuple[list[Any], _Tally]:
    own = job.on(source)
    return list(own.tables()), own.tally


def _write_part(folder: Path, job: Job, item: tuple[int, Source]) -> tuple[None, _Tally]:
    number, source = item
    own = job.on(source)
    write_tables(own.tables(), folder / part_name(number))
    return None, own.tally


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
