"""The commands `marginals`, `map` and `logz`."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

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
from sumprod.errors import QueryError
from sumprod.inference import options_of
from sumprod.runtime.executors import connected

Targets = Annotated[
    list[str] | None,
    typer.Option("--target", "-t", metavar="NAME", help="Answer only for this variable. May be repeated."),
]
Bounds = Annotated[
    bool,
    typer.Option("--bounds", help="Add a lower and an upper bound. The method is then bp, unless one is given."),
]


def marginals(
    model: options.Model,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    targets: Targets = None,
    method: options.Method = "exact",
    max_memory: options.MaxMemory = None,
    max_operations: options.MaxOperations = None,
    scheduler: options.Scheduler = None,
    max_iterations: options.MaxIterations = None,
    tolerance: options.Tolerance = None,
    damping: options.Damping = None,
    schedule: options.Schedule = None,
    on_error: options.OnError = "raise",
    as_json: options.Json = False,
) -> None:
    """Print each variable's distribution given the evidence."""
    tuning = {"max_iterations": max_iterations, "tolerance": tolerance, "damping": damping, "schedule": schedule}
    with connected(scheduler) as executor, showing_progress():
        slicing = _slicing(method, max_operations, executor)
        asked = options.question(model, findings, evidence_file, method, max_memory, **slicing, **tuning)
        variables = asked.model.variables
        chosen = [variables[variables.find(target)] for target in targets or []]
        posterior = asked.engine.marginals(asked.evidence, chosen or None, on_error=on_error)
    own_states = variables.states_at(posterior._layout.ids())
    states = {name: own.names for name, own in zip(posterior, own_states, strict=True)}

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


def _slicing(method: str, max_operations: float | None, executor: Any) -> dict[str, Any]:
    if executor is not None and "executor" not in options_of(method):
        raise QueryError(
            f"--scheduler runs the slices of the method 'exact', but one query by {method!r} does not split."
        )
    return {"max_operations": max_operations, "executor": executor}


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
    max_operations: options.MaxOperations = None,
    scheduler: options.Scheduler = None,
    max_iterations: options.MaxIterations = None,
    tolerance: options.Tolerance = None,
    damping: options.Damping = None,
    schedule: options.Schedule = None,
    on_error: options.OnError = "raise",
    as_json: options.Json = False,
) -> None:
    """Print the most probable assignment given the evidence."""
    tuning = {"max_iterations": max_iterations, "tolerance": tolerance, "damping": damping, "schedule": schedule}
    with connected(scheduler) as executor, showing_progress():
        slicing = _slicing(method, max_operations, executor)
        asked = options.question(model, findings, evidence_file, method, max_memory, **slicing, **tuning)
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
    if not answer["report"]["exact"] and not answer["report"]["impossible"]:
        bound, score = answer["upper_bound"], answer["log_score"]
        if bound is None or not bound < math.inf:
            yield "upper bound = none"
        else:
            yield f"upper bound = {bound:.9g} (gap {bound - score if bound > score else 0:.3g})"


def logz(
    model: options.Model,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    method: options.MethodIfGiven = None,
    bounds: Bounds = False,
    max_memory: options.MaxMemory = None,
    max_operations: options.MaxOperations = None,
    scheduler: options.Scheduler = None,
    max_iterations: options.MaxIterations = None,
    tolerance: options.Tolerance = None,
    damping: options.Damping = None,
    schedule: options.Schedule = None,
    as_json: options.Json = False,
) -> None:
    """Print the natural log of the partition function.

    In a Bayesian network, that is the log probability of the evidence.
    """
    method = method or ("bp" if bounds else "exact")
    tuning = {"max_iterations": max_iterations, "tolerance": tolerance, "damping": damping, "schedule": schedule}
    with connected(scheduler) as executor, showing_progress():
        slicing = _slicing(method, max_operations, executor)
        # With bounds, an option that the estimate's method lacks is meant for them.
        own = slicing | _for(method, tuning, bounds)
        asked = options.question(model, findings, evidence_file, method, max_memory, **own)
        log_z = asked.engine.log_z(asked.evidence)
        sides = {}
        if bounds:
            lower = options.engine_with(asked.model, "mean-field", max_memory=max_memory, **_for("mean-field", tuning))
            upper = options.engine_with(asked.model, "trw", max_memory=max_memory, **tuning)
            sides = {"lower": lower.log_z(asked.evidence), "upper": upper.log_z(asked.evidence)}

    def answer(case: int) -> Answer:
        found = {"log_z": of_case(log_z, case), "report": report_of(log_z.report, case)}
        for side, number in sides.items():
            found |= {f"{side}_bound": _bound(number, side, case), f"{side}_report": report_of(number.report, case)}
        return found

    print_answers(
        map(answer, range(len(asked.cases))), asked.is_batch, as_json, _bound_lines if bounds else _log_z_lines
    )
    # A bound holds wherever its iteration stopped, so only the estimate can fail.
    exit_unless_converged(log_z.report)


def _for(method: str, tuning: dict[str, Any], lenient: bool = True) -> dict[str, Any]:
    """The options that a method has. Unless `lenient`, all are kept, so that it refuses the others."""
    return {name: value for name, value in tuning.items() if not lenient or name in options_of(method)}


def _bound(number: Any, side: str, case: int) -> float | None:
    """A number is shown as a bound only if its report says that it is one."""
    return of_case(number, case) if number.report.exact or number.report.bound == side else None


def _bound_lines(answer: Answer) -> Iterator[str]:
    for label, number, report in (
        ("lower bound", answer["lower_bound"], answer["lower_report"]),
        ("estimate", answer["log_z"], answer["report"]),
        ("upper bound", answer["upper_bound"], answer["upper_report"]),
    ):
        yield f"{label} = none" if number is None else summary(label, number, report)


def _log_z_lines(answer: Answer) -> Iterator[str]:
    yield summary("log Z", answer["log_z"], answer["report"])
