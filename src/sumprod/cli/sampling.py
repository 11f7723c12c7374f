"""The command `sample`, which writes rows as they are drawn so that any number fits in memory."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import sumprod as sp
from sumprod.cli import options
from sumprod.cli.printing import exit_unless_converged, json_cases, report_of, to_json
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import displayed, emit, is_terminal
from sumprod.formats.storage import save
from sumprod.frames.escaping import csv_cell
from sumprod.frames.suffixes import may_be_csv, suffix_of
from sumprod.model.display import free_name
from sumprod.runtime import progress

# States drawn in one call to the engine. It is fixed, since a seed must give the same rows on any machine.
DRAWN_AT_ONCE = 4_000_000
# States in one piece of text.
_WRITTEN_AT_ONCE = 2_000


def sample(
    model: options.Model,
    count: Annotated[int, typer.Option("--count", "-n", min=0, metavar="N", help="Samples for each case.")] = 10,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the draws repeatable.")] = None,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", readable=False, help="Write here, not to standard output."),
    ] = None,
    method: options.Method = "exact",
    max_memory: options.MaxMemory = None,
    as_json: options.Json = False,
) -> None:
    """Draw assignments given the evidence, as CSV."""
    options.check_output(output, model, evidence_file)
    suffix = "" if output is None else suffix_of(output)
    if output is not None and suffix != ".json" and not may_be_csv(output):
        raise sp.FileError(f"Samples are written as CSV or JSON, so {output} would be misnamed. End it with .csv.")
    if as_json and suffix in (".csv", ".tsv"):
        raise sp.FileError(f"--json writes JSON, so {output} would be misnamed. End it with .json.")
    to_screen = output is None and is_terminal(sys.stdout)
    # Rows and a bar would write over each other.
    with showing_progress(bar=not to_screen):
        draws = _Draws(options.question(model, findings, evidence_file, method, max_memory), count, seed)
        if as_json or suffix == ".json":
            pieces = json_cases(map(draws.json, range(len(draws.asked.cases))), draws.asked.is_batch)
        else:
            cell = (lambda name: csv_cell(displayed(name))) if to_screen else csv_cell
            pieces = draws.csv(cell, "\t" if suffix == ".tsv" else ",", output is not None)
        if output is None:
            emit(pieces, None if to_screen else "utf-8")
        else:
            save(output, pieces)
    for report in draws.reports.values():
        exit_unless_converged(report)


class _Draws:
    """The samples of each case in turn, from one stream of random numbers."""

    def __init__(self, asked: options.Question, count: int, seed: int | None) -> None:
        self.asked, self.count, self.generator = asked, count, np.random.default_rng(seed)
        self.variables = asked.model.variables
        self.reports: dict[int, sp.Report] = {}
        if asked.is_batch:
            # An impossible case must be found before the rows of those before it are written.
            for case in np.flatnonzero(asked.engine.log_z(asked.evidence).to_numpy() == -np.inf)[:1]:
                raise sp.ImpossibleEvidenceError(f"The evidence of case {case} is impossible.")

    def csv(self, cell: Callable[[str], str], separator: str, is_file: bool) -> Iterator[str]:
        cells = self._cells(lambda _, state: cell(state))
        columns = [free_name("case", self.variables)] * self.asked.is_batch + list(self.variables)
        header = separator.join(map(cell, columns)) + "\n"
        # Without a byte-order mark, Excel reads a file in the local code page.
        if is_file and not (header.isascii() and all(text.isascii() for text in cells)):
            header = "\ufeff" + header
        rows = (
            "".join([f"{case}{separator}" * self.asked.is_batch + separator.join(row) + "\n" for row in part])
            for case in range(len(self.asked.cases))
            for part in self._parts(case, cells)
        )
        # The header waits for the first rows, so that a refusal prints nothing.
        yield header + next(rows, "")
        yield from rows

    def json(self, case: int) -> Iterator[str]:
        cells = self._cells(lambda name, state: f"{to_json(name)}: {to_json(state)}")
        parts = (", ".join(["{" + ", ".join(row) + "}" for row in part]) for part in self._parts(case, cells))
        yield '{"samples": [' + next(parts, "")
        yield from (", " + part for part in parts)
        yield f'], "report": {to_json(report_of(self.reports[case], 0))}}}'

    def _cells(self, text: Callable[[str, str], str]) -> np.ndarray:
        """The text for each state of each variable, end to end."""
        model = self.asked.model
        return np.array([text(name, state) for name in self.variables for state in model.states(name)], object)

    def _parts(self, case: int, cells: np.ndarray) -> Iterator[list[list[str]]]:
        """A case's samples as rows of cells, a few rows at a time."""
        width, starts = max(1, len(self.variables)), self.variables.state_starts[:-1]
        drawn, written = max(1, DRAWN_AT_ONCE // width), max(1, _WRITTEN_AT_ONCE // width)
        # Even no samples take one call, which checks the evidence.
        for done in range(0, max(1, self.count), drawn):
            progress.report("Sampling", (case + done / max(1, self.count)) / len(self.asked.cases))
            count = min(drawn, self.count - done)
            samples = self.asked.engine.sample(count, self.asked.cases[case], seed=self.generator)
            if case not in self.reports or not samples.report.converged:
                self.reports[case] = samples.report
            for first in range(0, count, written):
                yield cells[samples.to_numpy()[first : first + written] + starts].tolist()
