"""Evidence files: JSON, or else UAI's numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sumprod.errors import EvidenceError, FileError, UnknownNameError
from sumprod.formats.source import Source
from sumprod.formats.uai import evidence as uai
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import UNOBSERVED, Findings, encode
from sumprod.model.variables import Variables

Case = dict[str, Any]


def parse(source: Source, variables: Variables) -> Case | list[Case]:
    """Read one case or a batch, checked against the model's variables."""
    is_json = source.text.lstrip().startswith(("{", "[")) or source.name.lower().endswith(".json")
    return _parse_json(source, variables) if is_json else uai.parse(source, variables)


def render(evidence: EvidenceLike, variables: Variables) -> Iterator[str]:
    """Give the text of a UAI evidence file."""
    return uai.render(_encode(evidence, variables))


def _encode(evidence: EvidenceLike, variables: Variables) -> Findings:
    return encode(evidence, variables, np.full((1, len(variables)), UNOBSERVED, np.int32))


def _parse_json(source: Source, variables: Variables) -> Case | list[Case]:
    import json

    try:
        evidence = json.loads(source.text, object_pairs_hook=_without_repeats)
        for case in evidence if isinstance(evidence, list) else [evidence]:
            if not isinstance(case, dict):
                raise EvidenceError('Evidence is an object such as {"wet": "yes"}, or a list of them.')
        _encode(evidence, variables)
    except json.JSONDecodeError as error:
        raise source.error(error.pos, f"The file is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise FileError(f"{source.name}: The JSON is nested too deeply to be evidence.") from None
    except (ValueError, OverflowError, UnknownNameError) as error:
        raise FileError(f"{source.name}: {error}") from None
    return evidence


def _without_repeats(pairs: list[tuple[str, Any]]) -> Case:
    """Make an object, where `json` would silently keep the last of two values."""
    entries: Case = {}
    for key, value in pairs:
        if key in entries:
            raise EvidenceError(f"{key!r} is given twice.")
        entries[key] = value
    return entries
