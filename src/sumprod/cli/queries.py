"""The commands `marginals`, `map` and `logz`."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import typer

from sumprod.cli import options
from sumprod.cli.printing import (
    Answer,
    bar,
    exit_unless_converged,
    of_case,
    print_answers,
    probability,
    report_of,
    summary,
    table,
)
from sumprod.cli.progress import showing_progress

Targets = Annotated[
    list[str] | None,
    typer.Option("--target", "-t", metavar="NAME", help="Answer only for this variable. May be repeated."),
]


def marginals(
    model: options.Model,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    targets: Targets = None,
    method: options.Method = "exact",
    max_memory: options.MaxMemory = None,
    on_error: options.OnError = "raise",
    as_json: options.Json = False,
) -> None:
    """Print each variable's distribution given the evidence."""
    with showing_progress():
        asked = options.question(model, findings, evidence_file, method, max_memory)
        variables = asked.model.variables
        chosen = [variables[variables.find(target)] for target in targets or []]
        posterior = asked.engine.marginals(asked.evidence, chosen or None, on_error=on_error)
    states = {name: asked.model.states(name) for name in posterior}

    def answer(case: int) -> Answer:
        report, numbers = (
            report_of(posterior.report, case),
            iter(np.atleast_2d(posterior.to_numpy())[case].tolist()),
        )
        found = {name: dict(zip(names, numbers, strict=False)) for name, names in states.items()}
        return {
            "marginals": None if report["impossible"] else {name: found[name] for name in chosen or found},
            "log_z": of_case(posterior.log_z, case),
            "report": report,
        }

    print_answers(map(answer, range(len(asked.cases))), asked.is_batch, as_json, _marginal_lines)
    exit_unless_converged(posterior.report)


def _marginal_lines(answer: Answer) -> Iterator[str]:
    if answer["marginals"] is not None:
        rows = [
            ["" if place else name, state, probability(number), bar(number)]
            for name, distribution in answer["marginals"].items()
            for place, (state, number) in enumerate(distribution.items())
        ]
        yield from table([["variable", "state", "probability", ""], *rows])
    yield from _log_z_lines(answer)


def map_(
    model: options.Model,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    method: options.Method = "exact",
    max_memory: options.MaxMemory = None,
    on_error: options.OnError = "raise",
    as_json: options.Json = False,
) -> None:
    """Print the most probable assignment given the evidence."""
    with showing_progress():
        asked = options.question(model, findings, evidence_file, method, max_memory)
        best = asked.engine.map(asked.evidence, on_error=on_error)
    states = best.assignment.to_dict()

    def answer(case: int) -> Answer:
        report = report_of(best.report, case)
        assignment = {name: each[case] for name, each in states.items()} if asked.is_batch else states
        return {
            "assignment": None if report["impossible"] else assignment,
            "log_score": of_case(best.log_score, case),
            "upper_bound": of_case(best.upper_bound, case),
            "report": report,
        }

    print_answers(map(answer, range(len(asked.cases))), asked.is_batch, as_json, _map_lines)
    exit_unless_converged(best.report)


def _map_lines(answer: Answer) -> Iterator[str]:
    if answer["assignment"] is not None:
        yield from table([("variable", "state"), *answer["assignment"].items()])
    yield summary("log score", answer["log_score"], answer["report"])
    if answer["upper_bound"] is not None and answer["upper_bound"] > answer["log_score"]:
        yield f"upper bound = {answer['upper_bound']:.9g}"


def logz(
    model: options.Model,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    method: options.Method = "exact",
    max_memory: options.MaxMemory = None,
    as_json: options.Json = False,
) -> None:
    """Print the natural log of the partition function.

    In a Bayesian network, that is the log probability of the evidence.
    """
    with showing_progress():
        asked = options.question(model, findings, evidence_file, method, max_memory)
        log_z = asked.engine.log_z(asked.evidence)
    answers = (
        {"log_z": of_case(log_z, case), "report": report_of(log_z.report, case)} for case in range(len(asked.cases))
    )
    print_answers(answers, asked.is_batch, as_json, _log_z_lines)
    exit_unless_converged(log_z.report)


def _log_z_lines(answer: Answer) -> Iterator[str]:
    yield summary("log Z", answer["log_z"], answer["report"])
