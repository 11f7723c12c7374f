"""Observed values of real variables, as an array with a row a case and NaN where nothing was seen."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.errors import EvidenceError
from sumprod.gaussian.results import components_of
from sumprod.gaussian.system import System
from sumprod.model.evidence import Evidence
from sumprod.model.findings import Reserve
from sumprod.model.holders import as_reals, frame_of, is_frame

# Components, and their values with an axis over cases if they have one.
_Part = tuple[Ints, Floats]


def observations(evidence: Any, system: System, reserve: Reserve) -> tuple[Floats, bool]:
    """Match evidence to a model. The flag tells whether it is a batch."""
    parts: list[tuple[Any, Ints, Floats]]
    if isinstance(evidence, list | tuple):
        parts = [(case, *part) for case, each in enumerate(evidence) for part in _parts(each, system)]
        if any(values.ndim > 1 for _, _, values in parts):
            raise EvidenceError("Each entry of a list of evidence is one case, and cannot be a batch itself.")
        counts = {len(evidence)}
    else:
        parts = [(slice(None), *part) for part in _parts(evidence, system)]
        counts = {len(values) for _, _, values in parts if values.ndim > 1}
    if len(counts) > 1:
        raise EvidenceError(f"The arrays of the evidence disagree on the number of cases: {sorted(counts)}.")
    cases = max(counts, default=1)
    reserve(16 * cases * system.size, f"{cases:,} cases", "Ask about fewer at a time.")
    observed = np.full((cases, system.size), np.nan)
    for rows, components, values in parts:
        np.fmax.at(observed, (rows, components), values)
    for rows, components, values in parts:
        for component in components[(observed[rows, components] > values).nonzero()[-1][:1]]:
            _refuse(system, component, "two different values")
    return observed, bool(counts)


def patterns_of(observed: Floats) -> Iterator[tuple[Flags, Ints]]:
    """Each set of components that is unobserved in some case, and those cases."""
    is_free = np.isnan(observed)
    cases: dict[bytes, list[int]] = {}
    for case, row in enumerate(np.packbits(is_free, axis=1)):
        cases.setdefault(row.tobytes(), []).append(case)
    return ((is_free[same[0]], np.array(same)) for same in cases.values())


def _refuse(system: System, component: int, fault: str) -> None:
    raise EvidenceError(f"The evidence gives {system.variables[int(system.owners[component])]!r} {fault}.")


def _parts(evidence: Any, system: System) -> list[_Part]:
    if evidence is None:
        return []
    if isinstance(evidence, Evidence):
        named, observed, weighed = evidence.parts()
        if weighed:
            raise EvidenceError("A real variable has no states to weigh. For a noisy reading, use graph.add_prior.")
        arrays = [
            _part(system, variables, values if hidden is None else np.ma.array(values, mask=hidden), seen)
            for variables, values, hidden, seen in observed
        ]
        return _parts(named, system) + arrays
    if is_frame(evidence):
        frame = frame_of(evidence)
        columns = [(str(name), frame.get_column(name)) for name in frame.columns]
        return [_part(system, name, _column(column)) for name, column in columns]
    if isinstance(evidence, Mapping) or hasattr(evidence, "items"):
        return [_part(system, variables, values) for variables, values in evidence.items()]
    raise EvidenceError(
        f"Evidence is a dict such as {{'x': 1.5}}, an Evidence, a list of those or a data frame, "
        f"not a {type(evidence).__name__}."
    )


def _column(column: Any) -> Any:
    """A column's numbers, or for a vector variable its lists of numbers, with None for each that is missing."""
    if column.dtype.is_numeric():
        return column.to_numpy()
    cells: list[Any] = [
        None if is_null else cell for cell, is_null in zip(column.to_list(), column.is_null(), strict=True)
    ]
    blank = next(([None] * len(cell) for cell in cells if np.ndim(cell)), None)
    return [blank if cell is None else cell for cell in cells]


def _part(system: System, variables: Any, given: Any, seen: Flags | None = None) -> _Part:
    ids = system.variables.select(variables)
    if not ids.size:
        return np.empty(0, np.int64), np.empty(0)
    components, name = components_of(system, ids), system.variables[int(ids.flat[0])]
    subject = f"The evidence on {name!r}{' and the rest' * (ids.size > 1)}"
    try:
        values = as_reals(given)
    except (TypeError, ValueError):
        raise EvidenceError(f"{subject} must be real numbers, with NaN or None for any that is missing.") from None
    try:
        if seen is not None:
            # A mask has an entry for each variable, and so covers the whole of a vector.
            values = np.where(seen.reshape(seen.shape + (1,) * (components.ndim - ids.ndim)), values, np.nan)
        cases = values.shape[: max(values.ndim - components.ndim, 0)]
        if len(cases) > 1 or (values.ndim and values.shape[len(cases) :] != components.shape):
            raise ValueError
    except ValueError:
        raise EvidenceError(
            f"{subject} has shape {values.shape}. It must be {components.shape}, after any axis over cases, "
            f"and a mask must be {ids.shape}."
        ) from None
    values = np.broadcast_to(values, cases + components.shape).reshape(*cases, components.size)
    for component in components.ravel()[np.isinf(values).nonzero()[-1][:1]]:
        _refuse(system, component, "an infinite value")
    return components.ravel(), values
