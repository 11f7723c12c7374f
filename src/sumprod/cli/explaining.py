"""The command `explain`."""

import itertools
from collections.abc import Iterator
from typing import Annotated

import typer

import sumprod as sp
from sumprod.cli import options
from sumprod.cli.printing import Answer, print_answers, probability, table
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import displayed

Target = Annotated[
    list[str],
    typer.Option("--target", "-t", metavar="NAME[=STATE]", help="What to explain. By default, its likeliest state."),
]
Top = Annotated[int, typer.Option(metavar="N", min=1, help="How many variables and table entries to list.")]


def explain(
    model: options.Model,
    targets: Target,
    findings: options.Findings = None,
    evidence_file: options.EvidenceFile = None,
    top: Top = 10,
    max_memory: options.MaxMemory = None,
    as_json: options.Json = False,
) -> None:
    """Show what drives an answer, and what to observe next."""
    target, *others = targets
    if others:
        raise sp.QueryError(f"explain takes one target, not {len(targets)}.")
    with showing_progress():
        asked = options.question(model, findings, evidence_file, "exact", max_memory)
        variables = asked.model.variables
        has_state = "=" in target and target not in variables
        name, state = (
            options.read_finding(target, asked.model) if has_state else (variables[variables.find(target)], None)
        )
        # Asked as one batch, so that a refusal names the impossible case.
        asked.engine.marginals(asked.evidence, [name])
        answers = [_answer(asked, name, state, case, top) for case in asked.cases]
    print_answers(answers, asked.is_batch, as_json, _lines)


def _answer(asked: options.Question, name: str, state: str | None, case: options.Case, top: int) -> Answer:
    impact = sp.explain.impact(asked.engine, name, case)
    information = sp.explain.information(asked.engine, name, case)
    if state is None:
        state = asked.model.states(name)[impact.posterior.to_numpy().argmax()]
    answer = {
        "target": name,
        "state": state,
        "probability": impact.posterior[state],
        "prior": impact.prior[state],
        "findings": {
            each.variable: {"state": each.state, "alone": each.alone[state], "without": each.without[state]}
            for each in impact.findings
        },
        "conflict": impact.conflict,
        "entropy": information.entropy,
        "information": dict(itertools.islice(information.items(), top)),
        "covaried": isinstance(asked.model, sp.BayesianNetwork),
        "report": impact.report.to_dict(),
    }
    try:
        slopes = sp.explain.derivatives(asked.engine, name, state, case)
    except (sp.TooLargeError, sp.QueryError) as error:
        # Derivatives need every table whole, so they may be out of reach when the rest is not.
        return answer | {"derivatives": None, "derivatives_refused": str(error)}
    entries = (slopes.covaried() if answer["covaried"] else slopes).entries()
    return answer | {"derivatives": [entry._asdict() for entry in itertools.islice(entries, top)]}


def _lines(answer: Answer) -> Iterator[str]:
    event, now = f"{answer['target']}={answer['state']}", answer["probability"]
    yield displayed(f"P({event}) = {probability(now)}, from {probability(answer['prior'])} with no evidence")
    target, findings = answer["target"], answer["findings"]
    is_observed = target in findings and findings[target]["state"] is not None
    if is_observed:
        others = probability(findings[target]["without"])
        yield displayed(f"{target} is observed, so nothing else moves it. Without that finding, P({event}) = {others}")
    elif findings:
        yield "\nThe probability with each finding alone, and without it:"
        rows = [
            [
                f"{name} (soft)" if each["state"] is None else f"{name}={each['state']}",
                probability(each["alone"]),
                probability(each["without"]),
                f"{now - each['without']:+z.6f}",
            ]
            for name, each in findings.items()
        ]
        yield from table([["finding", "alone", "without", "change"], *rows])
    if len(findings) > 1:
        verdict = "less likely together than apart" if round(answer["conflict"], 3) > 0 else "not in conflict"
        yield f"conflict = {answer['conflict']:z.3f}: the findings are {verdict}"
    if not is_observed:
        yield from _information_lines(answer)
        yield from _derivative_lines(answer)


def _information_lines(answer: Answer) -> Iterator[str]:
    rows = [[name, f"{nats:.6f}"] for name, nats in answer["information"].items() if nats]
    if rows:
        yield f"\nWhat to observe next, against an entropy of {answer['entropy']:.6f} nats:"
        yield from table([["variable", "information"], *rows])
    elif answer["information"]:
        yield "\nNo other variable, if observed next, would tell anything about it."


def _derivative_lines(answer: Answer) -> Iterator[str]:
    if answer["derivatives"] is None:
        yield "\n" + displayed(f"No derivatives: {answer['derivatives_refused']}")
        return
    rows = [
        [_entry(each, answer["covaried"]), f"{each['value']:.6g}", f"{each['derivative']:+z.6g}"]
        for each in answer["derivatives"]
        if each["derivative"]
    ]
    if not rows:
        yield "\nNo small change to a table entry moves it."
        return
    others = "the rest of the row in proportion" if answer["covaried"] else "all others fixed"
    yield f"\nThe table entries that matter most, each changed with {others}:"
    yield from table([["entry", "value", "derivative"], *rows])


def _entry(entry: Answer, is_conditional: bool) -> str:
    states = [f"{name}={state}" for name, state in entry["states"].items()]
    if not is_conditional:
        return f"{entry['factor']}({', '.join(states)})"
    *parents, child = states
    return f"P({child} | {', '.join(parents)})" if parents else f"P({child})"
