"""`predict` and `impute`: from a table, through an engine, to a frame of the same kind or to a file."""

import copy
import functools
import importlib.util
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sumprod.algebra.arrays import Flags, starts_of
from sumprod.errors import ConvergenceWarning, EvidenceError, FileError, QueryError, listing
from sumprod.formats.storage import PathLike, as_path, check_not_input
from sumprod.frames.encoding import Encoder, batch_rows
from sumprod.frames.filling import filled
from sumprod.frames.folders import names_folder, part_name, writing_folder
from sumprod.frames.headers import headed, match_headers
from sumprod.frames.labels import as_arrow, whole
from sumprod.frames.memory import Frame, as_pandas
from sumprod.frames.queries import QUERIES, Completions, Query
from sumprod.frames.reading import open_table, stacked
from sumprod.frames.scoring import Scorer, Scores
from sumprod.frames.sources import Batch, Column, Labelled, Source
from sumprod.frames.suffixes import is_parquet
from sumprod.frames.writing import write_tables
from sumprod.model import options
from sumprod.model.display import free_name
from sumprod.model.engine import Engine
from sumprod.model.findings import UNOBSERVED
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

    rows: int = 0
    marked: int = 0
    unconverged: int = 0
    without_evidence: int = 0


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
        variables = engine._model.variables
        source = headed(open_table(data), variables, columns)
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
        self.tally = _Tally()

    def _score(self, batch: Batch, done: tuple[float, float] | None, values: Any) -> Scores:
        scores = self.scorer.score(batch, done, values)
        marked = 0 if scores.failed is None else int(scores.failed.sum())
        without_evidence = int((scores.positions.max(axis=0, initial=UNOBSERVED) == UNOBSERVED).sum())
        self._count(_Tally(len(batch.rows), marked, scores.unconverged, without_evidence))
        return scores

    def _filled(self, batch: Batch, scores: Scores) -> dict[int, Column]:
        """The columns that replace some of a batch's own, by place."""
        if not self.fills:
            return {}
        blank, encoder = scores.positions == UNOBSERVED, self.encoder
        if scores.failed is not None:
            blank &= ~scores.failed
        return {
            place: filled(batch.columns[place], reader, rows, best)
            for place, reader, rows, best in zip(encoder.places, encoder.readers, blank, scores.values, strict=True)
        }

    def _added(self, values: Any, failed: Flags | None) -> dict[str, Any]:
        return {} if self.fills else dict(zip(self.names, self.scorer.query.columns(values, failed), strict=True))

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
        twin.scorer.encoder, twin.tally = twin.encoder, _Tally()
        return twin

    def _count(self, more: _Tally) -> None:
        self.tally = _Tally(*map(operator.add, self.tally, more))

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
            scores = self._score(batch, done, self.scorer.empty(len(batch.rows)))
            replaced, added = self._filled(batch, scores), self._added(scores.values, scores.failed)
            added |= {} if scores.errors is None else {self.error_name: scores.errors}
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
            result = Written(as_path(output), self.tally.rows, self.tally.marked, self.tally.unconverged)
        elif isinstance(part, Frame):
            result = self._extended(part)
        else:
            result = stacked(list(self.tables()))
            result = as_pandas(result) if importlib.util.find_spec("pandas") else result
        if self.tally.unconverged:
            warnings.warn(self.failure_to_converge, ConvergenceWarning, stacklevel=5)
        return result

    @property
    def failure_to_converge(self) -> str:
        method = self.scorer.query.engine.method
        return f"{method!r} did not converge in {self.tally.unconverged:,} of {self.tally.rows:,} rows."

    def _extended(self, frame: Frame) -> Any:
        """The batches' answers go straight to their places in one array, which the new frame may use as it is."""
        values, failed = self.scorer.empty(len(frame.native)), np.zeros(len(frame.native), bool)
        pieces, errors, changed = [], [], set[int]()
        for batch, done in self._batches(self.encoder.places, batch_rows(len(self.encoder.places))):
            rows = slice(self.tally.rows, self.tally.rows + len(batch.rows))
            scores = self._score(batch, done, values[:, rows])
            failed[rows] = False if scores.failed is None else scores.failed
            errors += [] if scores.errors is None else [scores.errors]
            pieces.append(self._filled(batch, scores))
            changed.update(place for place, column in pieces[-1].items() if column is not batch.columns[place])
        replaced = {place: _joined([piece[place] for piece in pieces]) for place in changed}
        added, mask = {self.error_name: pa.chunked_array(errors)} if errors else {}, failed if failed.any() else None
        if self.scorer.query.gives_numbers:
            return frame.with_numbers(self.names, values, mask, added)
        return frame.with_columns(replaced, self._added(values, mask) | added)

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


def _joined(pieces: Sequence[Column]) -> Column:
    """One column from those of its batches."""
    if len(pieces) == 1:
        return pieces[0]
    if not isinstance(pieces[0], Labelled):
        return pa.chunked_array([whole(as_arrow(piece)) for piece in pieces])
    starts = starts_of(np.array([len(piece.labels) for piece in pieces]))
    codes = np.concatenate([piece.codes + start for piece, start in zip(pieces, starts, strict=False)])
    return Labelled(codes, [label for piece in pieces for label in piece.labels])
