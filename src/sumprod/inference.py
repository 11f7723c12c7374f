"""From a model and a method's name to an engine."""

import functools
import importlib
import inspect
from typing import TYPE_CHECKING, Any, Literal, overload

from sumprod.errors import QueryError, listing
from sumprod.model.engine import Engine
from sumprod.model.expansion import engine_for
from sumprod.model.graphs import Graph

if TYPE_CHECKING:
    from sumprod.exact.engine import ExactEngine

# An engine's module is imported when its method is first used.
METHODS = {
    "exact": "sumprod.exact.engine.ExactEngine",
    "enumerate": "sumprod.exact.enumeration.EnumerationEngine",
    "bp": "sumprod.loopy.propagation.PropagationEngine",
    "trw": "sumprod.loopy.reweighted.ReweightedEngine",
    "mean-field": "sumprod.loopy.mean_field.MeanFieldEngine",
    "kikuchi": "sumprod.loopy.kikuchi.KikuchiEngine",
}


@overload
def infer(model: Graph, method: Literal["exact"] = "exact", **options: Any) -> "ExactEngine": ...
@overload
def infer(model: Graph, method: str, **options: Any) -> Engine: ...
def infer(model: Graph, method: str = "exact", **options: Any) -> Engine:
    """Make an engine that answers questions about a snapshot of a model.

    Parameters
    ----------
    model
        A `FactorGraph`, `BayesianNetwork` or `MarkovNetwork`.
    method
        "exact", or "enumerate" to score every assignment of a small model. Four more approximate: "bp" (loopy belief
        propagation), "trw" (tree-reweighted, with an upper bound), "mean-field" (with a lower bound on log Z), and
        "kikuchi" (generalised belief propagation).
    **options
        `max_memory`: bytes, or a size such as "2GB". The default is half of what the process may use.
        `order`: for "exact", all the variables in the order in which to eliminate them.
        `max_iterations`, `tolerance`: for the four that approximate.
        `schedule` ("parallel" or "sequential"), `damping`, `precision`: for "bp" and "trw".
        `scale`, `offset`: for "bp" in max-product. Each log message is scaled, then moved towards zero.
        `regions`, `loop_length`: for "kikuchi", the outer regions, and the longest loop that becomes one.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> _ = graph.add_variable("a", ["off", "on"])
    >>> _ = graph.add_factor(["a"], table=[1, 3])
    >>> sp.infer(graph).marginals()["a"]["on"]
    0.75
    """
    if not isinstance(model, Graph):
        raise QueryError(f"infer needs a model, not a {type(model).__name__}. sp.read(path) loads one from a file.")
    engine = _engine_class(method)
    if options:
        known = options_of(method)
        for name in sorted(options.keys() - known):
            raise QueryError(f"The method {method!r} has no option {name!r}. Its options are {listing(known)}.")
    return engine_for(engine, model, **options)


def options_of(method: str) -> list[str]:
    """The names of the options that a method takes."""
    return list(inspect.signature(_engine_class(method)).parameters)[1:]


@functools.cache
def _engine_class(method: str) -> type[Engine]:
    if method not in METHODS:
        raise QueryError(f"There is no method {method!r}. The methods are {listing(list(METHODS))}.")
    module, _, name = METHODS[method].rpartition(".")
    return getattr(importlib.import_module(module), name)
