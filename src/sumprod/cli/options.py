"""The arguments that commands share, and how they become an engine and its evidence."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import typer

import sumprod as sp
from sumprod.formats.storage import check_not_input
from sumprod.inference import METHODS

Model = Annotated[Path, typer.Argument(metavar="MODEL", readable=False, help="A model file, which may be gzipped.")]
Findings = Annotated[
    list[str] | None,
    typer.Option("--evidence", "-e", metavar="NAME=STATE", help="Observe a variable. May be repeated."),
]
EvidenceFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", readable=False, help="UAI or JSON evidence: one case, or a batch."),
]
_METHOD_HELP = f"One of {', '.join(METHODS)}."
Method = Annotated[str, typer.Option(metavar="NAME", help=_METHOD_HELP)]
MethodIfGiven = Annotated[str | None, typer.Option(metavar="NAME", help=f"{_METHOD_HELP} By default, exact.")]
MaxMemory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Slice or refuse work that needs more, as in 8GB. By default, half of memory."),
]
MaxOperations = Annotated[
    float | None, typer.Option(metavar="N", help="For exact: refuse slices that would take more. By default, 1e12.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run work that splits on the workers of this Dask scheduler.")
]
MaxIterations = Annotated[
    int | None, typer.Option(metavar="N", help="For a method that iterates: the most rounds that it may take.")
]
Tolerance = Annotated[
    float | None, typer.Option(metavar="X", help="For a method that iterates: the residual at which it stops.")
]
Damping = Annotated[
    float | None, typer.Option(metavar="X", help="For bp and trw: the old message's share of the next, from 0 to 1.")
]
Schedule = Annotated[Literal["parallel", "sequential"] | None, typer.Option(help="For bp and trw.")]
OnError = Annotated[
    Literal["raise", "mark"],
    typer.Option(help="For a batch with impossible cases: refuse it, or mark them and answer the rest."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

Case = dict[str, Any]


class Question(NamedTuple):
    """A model, its engine and the evidence. A single case is a dict, and a batch is a list of them."""

    model: sp.Graph
    engine: sp.Engine
    evidence: Case | list[Case]

    @property
    def is_batch(self) -> bool:
        return isinstance(self.evidence, list)

    @property
    def cases(self) -> list[Case]:
        return self.evidence if isinstance(self.evidence, list) else [self.evidence]


def question(
    path: Path,
    findings: list[str] | None,
    evidence_file: Path | None,
    method: str,
    max_memory: str | None,
    **tuning: Any,
) -> Question:
    """Read the files and make the engine."""
    model = graph_at(path)
    evidence = evidence_of(model, findings, evidence_file)
    return Question(model, engine_with(model, method, max_memory=max_memory, **tuning), evidence)


def evidence_of(model: sp.Graph, findings: list[str] | None, evidence_file: Path | None) -> Case | list[Case]:
    """Findings from `-e` hold in every case of the evidence file."""
    typed: Case = {}
    for text in findings or []:
        _observe(typed, *read_finding(text, model), "Another -e")
    evidence = {} if evidence_file is None else sp.read_evidence(evidence_file, model)
    if typed and isinstance(evidence, list):
        evidence = [
            _merged(case, typed, model, f"Case {number} of {evidence_file}") for number, case in enumerate(evidence)
        ]
    elif typed:
        evidence = _merged(evidence, typed, model, str(evidence_file))
    return evidence


def given(**values: Any) -> dict[str, Any]:
    """The options that were typed. The others are None, False or empty."""
    return {name: value for name, value in values.items() if value is not None and value is not False and value != []}


def refuse(unusable: dict[str, Any], reason: str) -> None:
    """Refuse options that were `given` but would have no effect."""
    for name in unusable:
        raise sp.QueryError(f"--{name.replace('_', '-')} {reason}.")


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse to write over a file that the command reads."""
    for each in inputs:
        if output is not None and each is not None:
            check_not_input(output, each)


def graph_at(path: Path) -> sp.Graph:
    """Read a model of discrete variables, which is not the only kind that a `.sumprod` file can hold."""
    model = sp.read(path)
    if not isinstance(model, sp.Graph):
        raise sp.FileError(
            f"{path} holds a {type(model).__name__}, but this command needs a graph of discrete variables."
        )
    return model


def engine_with(model: sp.Graph, method: str, **options: Any) -> sp.Engine:
    """Pass on only the options that were given, so that the others keep the method's own defaults."""
    return sp.infer(model, method, **given(**options))


def read_finding(text: str, model: sp.Graph) -> tuple[str, str]:
    """Read NAME=STATE as the model spells them. Either side may hold `=`, as in `CO2=>=7.5`."""
    splits = [(text[:place], text[place + 1 :]) for place, letter in enumerate(text) if letter == "="]
    if not splits:
        raise sp.EvidenceError(f"Evidence is written NAME=STATE, but {text!r} has no '='.")
    errors = []
    for name, label in sorted(splits, key=lambda split: split[0] not in model.variables):
        try:
            return _spelled(name, label, model)
        except sp.UnknownNameError as error:
            errors.append(error)
    raise errors[0]


def _spelled(name: str, label: object, model: sp.Graph) -> tuple[str, str]:
    variable = model.variables.find(name)
    name, states = model.variables[variable], model.variables.states_of(variable)
    return name, states.name(states.find(label, name))


def _observe(case: Case, name: str, state: str, source: str) -> None:
    if case.setdefault(name, state) != state:
        raise sp.EvidenceError(f"{source} gives {name!r} the state {case[name]!r}, but -e gives it {state!r}.")


def _merged(case: Case, typed: Case, model: sp.Graph, source: str) -> Case:
    merged: Case = {}
    for given, finding in case.items():
        name = model.variables[model.variables.find(given)]
        if name not in typed:
            merged[given] = finding
        elif isinstance(finding, dict):
            raise sp.EvidenceError(f"{source} gives {name!r} soft evidence, but -e gives it a state.")
        elif finding is not None and finding == finding:  # NaN is unobserved too.
            merged[name] = _spelled(name, finding, model)[1]
    for name, state in typed.items():
        _observe(merged, name, state, source)
    return merged
