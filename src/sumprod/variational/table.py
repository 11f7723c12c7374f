"""The table of message rules, to which users can add."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import ModelError, QueryError
from sumprod.model import options
from sumprod.variational.expressions import GAUSSIANS, Expression
from sumprod.variational.model import Factor
from sumprod.variational.plates import Plate

Function = TypeVar("Function", bound=Callable[..., Any])
METHODS = ("vmp", "ep")
LINEAR = ("gaussian", "vector_gaussian")
_BUILT_IN = {*GAUSSIANS, "gamma", "wishart", "beta", "dirichlet", "bernoulli", "categorical", "poisson"}
_BUILT_IN |= {"greater", "interval", "probit", "likelihood"}


class Rule(NamedTuple):
    """How one method passes messages through one kind of factor."""

    method: str
    kind: str
    accepts: Mapping[str, tuple[str, ...]]  # For each argument, what may be unknown in it. The rest must be known.
    build: Callable[..., Any]
    function: Callable[..., Any] | None = None  # A user's.

    def at(self, plate: Plate) -> Any:
        """Set this rule to work on a plate."""
        return self.build(plate) if self.function is None else self.build(plate, self.function)

    def __repr__(self) -> str:
        return _signature(self.kind, self.accepts, " | ")


_table: dict[tuple[str, str], list[Rule]] = {}


def add(method: str, kind: str, build: Callable[..., Any], **accepts: tuple[str, ...]) -> None:
    _table.setdefault((method, kind), []).append(Rule(method, kind, accepts, build))


def rules(method: str) -> list[Rule]:
    """The rules that "vmp" or "ep" has.

    Examples
    --------
    >>> import sumprod as sp
    >>> [rule for rule in sp.variational.rules("vmp") if rule.kind == "poisson"]
    [poisson(rate: gamma)]
    """
    importlib.import_module(f"sumprod.variational.{options.choice('method', method, METHODS)}")
    return [each for key, found in list(_table.items()) if key[0] == method for each in found]


def rule(method: str, kind: str) -> Callable[[Function], Function]:
    """Make a function the rule for a kind of factor of your own, which `Model.factor` then adds to models.

    The function takes `(mean, variance, **data)`, arrays that describe a Gaussian for each factor of a plate, and
    returns three arrays. A later rule for the same method and kind replaces an earlier one.

    Parameters
    ----------
    method
        For "ep", the Gaussian is the cavity. Return the log of the integral of the factor times the cavity, and that
        product's mean and variance. For "vmp", it is the belief. Return the expected log of the factor, or a lower
        bound on it, and the derivatives of that by the mean and by the variance.
    kind
        A name that no built-in factor has.

    Examples
    --------
    >>> import sumprod as sp
    >>> @sp.variational.rule("ep", "tilt")
    ... def tilt(mean, variance, slope):  # The factor is exp(slope * x).
    ...     return slope * mean + slope**2 * variance / 2, mean + slope * variance, variance
    >>> m = sp.Model()
    >>> m.factor("push", "tilt", m.gaussian("x", mean=0, sd=1), slope=2)
    >>> round(sp.infer(m, "ep").marginals()["x"].mean, 6)
    2.0
    """
    options.choice("method", method, METHODS)
    check_own_kind(kind)

    def register(function: Function) -> Function:
        build = importlib.import_module(f"sumprod.variational.{method}").own_rule
        _table[method, kind] = [Rule(method, kind, {"value": LINEAR}, build, function)]
        return function

    return register


def check_own_kind(kind: str) -> None:
    if not isinstance(kind, str) or kind in _BUILT_IN:
        raise ModelError(f"A kind of your own needs a name that is not built in, so it cannot be {kind!r}.")


def three_arrays(
    factor: Factor, function: Callable[..., Any], mean: Floats, variance: Floats, data: Mapping[str, Floats]
) -> tuple[Floats, Floats, Floats]:
    """Call a user's rule, and check the form of its answer."""
    with np.errstate(all="ignore"):
        answer = function(mean, variance, **data)
    try:
        first, second, third = (np.broadcast_to(np.asarray(each, float), mean.shape) for each in answer)
    except (TypeError, ValueError):
        raise QueryError(f"The rule for {factor.name!r} must return three arrays of shape {mean.shape}.") from None
    return first, second, third


def find(method: str, factor: Factor) -> Rule | None:
    needs = _needs(factor)
    for each in _table.get((method, factor.kind), []):
        if all(set(found) <= set(each.accepts.get(role, ())) for role, found in needs.items()):
            return each
    return None


def missing(method: str, factor: Factor, more: str = "") -> QueryError:
    (other,) = set(METHODS) - {method}
    rules(other)
    needs = _needs(factor) | ({"choice": (factor.selector.variable.family,)} if factor.selector else {})
    advice = (
        f"The method {other!r} has one. " if find(other, factor) and not (other == "ep" and factor.selector) else ""
    )
    return QueryError(
        f"The method {method!r} has no rule for the factor {factor.name!r}, which is "
        f"{_signature(factor.kind, needs, ' and ')}. {advice}Its rules are "
        f"{', '.join(map(repr, rules(method)))}{more}. sp.variational.rule adds one."
    )


def _needs(factor: Factor) -> dict[str, tuple[str, ...]]:
    parts = {role: part for role, part in factor.parts.items() if role != "value" or not factor.variable}
    return {role: _unknowns(part) for role, part in parts.items() if part.terms}


def _unknowns(part: Expression) -> tuple[str, ...]:
    families = list(dict.fromkeys(variable.family for variable in part.variables()))
    if any(hasattr(term.other, "family") for term in part.terms):
        families.append("product")
    elif not set(families) <= set(GAUSSIANS) and part.only_term() is None:
        families.append("sum")
    return tuple(families)


def _signature(kind: str, parts: Mapping[str, tuple[str, ...]], joiner: str) -> str:
    return f"{kind}({', '.join(f'{role}: {joiner.join(found)}' for role, found in parts.items())})"
