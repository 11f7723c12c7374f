"""What the converters share: refusals, and a model as plain tables over names."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import ModelError
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup, GroupMember


class NamedTable(NamedTuple):
    """One factor's potentials, with an axis for each name of its scope."""

    scope: list[str]
    values: Floats


def refusal(function: str, given: object, choices: str) -> ModelError:
    return ModelError(f"{function} cannot convert a {type(given).__name__}. It takes {choices}.")


def check_model(function: str, model: object) -> None:
    if not isinstance(model, Graph):
        raise refusal(function, model, "a BayesianNetwork, MarkovNetwork or FactorGraph of sumprod")


def info_of(model: Graph, variable: int | None) -> dict[str, Any]:
    """The parts of `info` that are set."""
    return {key: value for key, value in model.info(variable)._asdict().items() if value is not None}


def each_factor(model: Graph) -> Iterator[GroupMember]:
    """A handle for each factor, bulk or not."""
    return (group[row] for group in model.factors for row in range(len(group)))


def named_tables(model: Graph) -> Iterator[NamedTable]:
    """Each factor of a complete model. A kind is written out."""
    model.check()
    for group in model.factors:
        potentials = _potentials(group)
        for row, scope in enumerate(group.scopes.tolist()):
            yield NamedTable([model.variables[each] for each in scope], potentials[row % len(potentials), ...])


def _potentials(group: FactorGroup) -> Floats:
    tables = group.numbers
    potentials = tables.potentials()
    if tables.logs:
        for lost in tables.values[np.isfinite(tables.values) & ((potentials == 0) | np.isinf(potentials))][:1]:
            raise ModelError(
                f"{group} has the log potential {lost:g}. The other library holds no logs, and as a plain float "
                f"that would be {'infinite' if lost > 0 else 'zero'}. Shift the logs, or use -inf for what cannot be."
            )
    return potentials


def merged_tables(model: Graph) -> list[NamedTable]:
    """The same scores with one factor for each set of variables, each variable in some factor, and no empty scope.

    pyAgrum takes no two factors over one set, and pgmpy counts equal factors once. Both lose a variable that
    no factor holds.
    """
    merged: dict[frozenset[str], NamedTable] = {}
    for table in named_tables(model):
        key = frozenset(table.scope)
        merged[key] = _product(merged[key], table) if key in merged else table
    covered = set().union(*merged)
    for name, count in zip(model.variables, model.variables.counts.tolist(), strict=True):
        if name not in covered:
            merged[frozenset([name])] = NamedTable([name], np.ones(count))
    constant, tables = merged.pop(frozenset(), None), list(merged.values())
    if constant is not None:
        if not tables:
            raise ModelError("The other library cannot hold a constant factor in a model with no variables.")
        tables[0] = _product(tables[0], constant)
    return tables


def _product(table: NamedTable, other: NamedTable) -> NamedTable:
    """Multiply by a factor over the same variables in any order, or over none."""
    axes = [other.scope.index(name) for name in table.scope] if other.scope else []
    try:
        with np.errstate(over="raise", under="raise"):
            return NamedTable(table.scope, table.values * other.values.transpose(axes))
    except FloatingPointError:
        raise ModelError(
            f"The factors over {table.scope} must become one, and their product passes the range of floats."
        ) from None
