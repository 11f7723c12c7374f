"""UAI evidence: `count variable state ...` once, or a number of samples and then that for each."""

from collections.abc import Iterator

import numpy as np

from sumprod.errors import FileError
from sumprod.formats.source import Source
from sumprod.formats.stream import Stream, without_comments
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.variables import Variables

Case = dict[str, str]


def parse(source: Source, variables: Variables) -> Case | list[Case]:
    """Read evidence in either dialect, by the model's own names. Two or more samples give a list."""
    stream = Stream(without_comments(source))
    if not len(stream):
        raise stream.error(0, "The file is empty. For no evidence, it must hold a 0.")
    numbers = stream.whole(np.arange(len(stream)), "a count, a variable or a state").tolist()
    readings, errors = [], []
    for heads in _possible_heads(stream, numbers):
        try:
            readings.append([_case(stream, numbers, head, variables) for head in heads])
        except FileError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    cases = readings[0] if len(readings) == 1 else readings[_is_laid_out_as_samples(stream, numbers[0])]
    return cases[0] if len(cases) == 1 else cases


def _possible_heads(stream: Stream, numbers: list[int]) -> list[list[int]]:
    """For each dialect that accounts for every number, the place of each case's count."""
    possible = [[0]] if len(numbers) == 1 + 2 * numbers[0] else []
    heads: list[int] = []
    place = 1
    while len(heads) < numbers[0] and place < len(numbers):
        heads.append(place)
        place += 1 + 2 * numbers[place]
    if heads and len(heads) == numbers[0] and place == len(numbers):
        possible.append(heads)
    if not possible:
        raise stream.error(
            len(numbers),
            f"The file begins with {numbers[0]:,}, but the {len(numbers) - 1:,} numbers after it are neither "
            "that many pairs 'variable state', nor that many samples 'count variable state ...'.",
        )
    return possible


def _case(stream: Stream, numbers: list[int], head: int, variables: Variables) -> Case:
    case: Case = {}
    for place in range(head + 1, head + 1 + 2 * numbers[head], 2):
        variable, position = numbers[place : place + 2]
        if variable >= len(variables):
            cause = f"There is no variable {variable}. The variables are numbered 0 to {len(variables) - 1}."
            raise stream.error(place, cause)
        name, states = variables[variable], variables.states_of(variable)
        if position >= states.count:
            cause = f"{name!r} has no state {position}. Its states are numbered 0 to {states.count - 1}."
            raise stream.error(place + 1, cause)
        if case.setdefault(name, states.name(position)) != states.name(position):
            raise stream.error(place, f"The evidence gives {name!r} two states.")
    return case


def _is_laid_out_as_samples(stream: Stream, count: int) -> bool:
    """Let the lines decide where the numbers fit both dialects, as `2 0 1 3 1` does."""
    lines = [words for line in stream.source.text.split("\n") if (words := line.split())]
    if len(lines[0]) % 2 and all(len(words) % 2 == 0 for words in lines[1:]):
        return False
    if len(lines) == count + 1 and all(len(words) == 1 + 2 * float(words[0]) for words in lines[1:]):
        return True
    raise stream.error(
        0,
        f"The file is ambiguous: it may be one case with {count} findings, or {count} samples. Put one case "
        "all on one line, or else the number of samples and then each sample on lines of their own.",
    )


def render(findings: Findings) -> Iterator[str]:
    """Give the text of an evidence file, with a number of samples in front only for a batch."""
    if len(findings.weighed):
        raise FileError("UAI evidence holds only observed states, and this evidence has likelihoods.")
    if not len(findings.observed):
        raise FileError("UAI evidence cannot hold a batch with no cases.")
    if findings.batched:
        yield f"{len(findings.observed)}\n"
    for observed in findings.observed:
        seen = np.flatnonzero(observed != UNOBSERVED)
        yield (" ".join(map(str, [len(seen), *np.column_stack([seen, observed[seen]]).ravel().tolist()])) + "\n")
