"""Answers as strict JSON and as plain tables. Importing Rich would take longer than a small query does."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import typer

from sumprod.cli.terminal import NOT_CONVERGED, displayed, emit, say
from sumprod.model.display import aligned_lines
from sumprod.model.results import Report

# One case's result, in plain Python values, as `--json` prints it.
Answer = dict[str, Any]

_BAR_WIDTH = 20
_EIGHTHS = " ▏▎▍▌▋▊▉█"


def print_answers(
    answers: Iterable[Answer], is_batch: bool, as_json: bool, lines: Callable[[Answer], Iterable[str]]
) -> None:
    """Print each case's answer as JSON, or as the lines that a command makes of it."""
    if as_json:
        emit(json_cases(([to_json(answer)] for answer in answers), is_batch))
        return
    for number, answer in enumerate(answers):
        heading = ["\n" * bool(number) + f"Case {number}"] * is_batch
        emit(f"{line}\n" for part in (heading, lines(answer)) for line in part)


def json_cases(cases: Iterable[Iterable[str]], is_batch: bool) -> Iterator[str]:
    """The JSON of a lone case, or `{"cases": [...]}` around that of each. A case comes in pieces."""
    yield '{"cases": [' * is_batch
    for number, pieces in enumerate(cases):
        yield ", " * bool(number)
        yield from pieces
    yield "]}" * is_batch + "\n"


def to_json(value: object) -> str:
    """Strict JSON, in ASCII so that it is right in any encoding."""
    import json

    return json.dumps(_strict(value), allow_nan=False)


def _strict(value: object) -> object:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(float(value))
    return value


def report_of(report: Report, case: int) -> Answer:
    """One case's part of a report."""
    return {name: of_case(value, case) for name, value in report._asdict().items()}


def of_case(value: Any, case: int) -> Any:
    """A plain value from a field that, in a batch, may have an entry for each case."""
    values = np.asarray(value)
    return values.item(case) if values.ndim else values.item()


def exit_unless_converged(report: Report) -> None:
    if not np.all(report.converged):
        failed = ~np.asarray(report.converged)
        cases = f" in {failed.sum():,} of {failed.size:,} cases" * bool(failed.ndim)
        say(f"Warning: {report.method!r} did not converge{cases} within {np.max(report.iterations):,} iterations.")
        raise typer.Exit(NOT_CONVERGED)


def summary(label: str, number: float, report: Answer) -> str:
    """A line such as `log Z = -1.5 (exact)`, with whatever the report holds against the number."""
    notes = [report["method"]]
    notes += [f"{report['bound']} bound"] * bool(report["bound"] and label == "log Z")
    notes += [f"not converged after {report['iterations']:,} iterations"] * (not report["converged"])
    notes += ["the evidence is impossible"] * bool(report["impossible"])
    return f"{label} = {number:.9g} ({', '.join(notes)})"


def table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Align cells in columns. Nothing in a cell is markup, and none is cut short."""
    return aligned_lines([[displayed(cell) for cell in row] for row in rows])


def probability(number: float) -> str:
    """Six decimals, or more where those would make a probability look like exactly 0 or 1.

    >>> probability(0.25), probability(3e-9), probability(1 - 3e-9)
    ('0.250000', '3.00e-09', '>0.999999')
    """
    if 0 < number < 1e-4:
        return f"{number:.2e}"
    # Within rounding of 1, the difference says nothing.
    return ">0.999999" if 1 - 5e-7 <= number < 1 - 1e-14 else f"{number:.6f}"


def bar(number: float) -> str:
    """A probability as a bar, in eighths of a character where the encoding has them."""
    if not sys.stdout.encoding.lower().startswith("utf"):
        return "#" * round(number * _BAR_WIDTH)
    whole, eighths = divmod(round(number * _BAR_WIDTH * 8), 8)
    return _EIGHTHS[8] * whole + _EIGHTHS[eighths]
