"""From a model and a method's name to an engine."""

import functools
import importlib
from typing import TYPE_CHECKING, Any, Literal, overload

from sumprod.errors import QueryError, listing
from sumprod.model.engine import Engine
from sumprod.model.expansion import engine_for
from sumprod.model.graphs import Graph
from sumprod.model.options import check_keywords, keywords_of, kind_of

if TYPE_CHECKING:
    from sumprod.exact.engine import ExactEngine
    from sumprod.gaussian.graph import GaussianGraph
    from sumprod.variational.model import Model

# An engine's module is imported when its method is first used.
METHODS = {
    "exact": "sumprod.exact.engine.ExactEngine",
    "enumerate": "sumprod.exact.enumeration.EnumerationEngine",
    "bp": "sumprod.loopy.propagation.PropagationEngine",
    "trw": "sumprod.loopy.reweighted.ReweightedEngine",
    "mean-field": "sumprod.loopy.mean_field.MeanFieldEngine",
    "kikuchi": "sumprod.loopy.kikuchi.KikuchiEngine",
}
# The same for the models that have continuous variables.
_CONTINUOUS_METHODS = {
    "GaussianGraph": {
        "exact": "sumprod.gaussian.exact.GaussianEngine",
        "bp": "sumprod.gaussian.propagation.GaussianPropagationEngine",
    },
    "Model": {"vmp": "sumprod.variational.vmp.VariationalEngine", "ep": "sumprod.variational.ep.ExpectationEngine"},
}


@overload
def infer(model: Graph, method: Literal["exact"] = "exact", **options: Any) -> "ExactEngine": ...
@overload
def infer(model: Graph, method: str, **options: Any) -> Engine: ...
@overload
def infer(model: "GaussianGraph | Model", method: str = "exact", **options: Any) -> Any: ...
def infer(model: Any, method: str = "exact", **options: Any) -> Any:
    """Make an engine that answers questions about a snapshot of a model.

    Parameters
    ----------
    model
        A `FactorGraph`, `BayesianNetwork` or `MarkovNetwork`. Also a `GaussianGraph`, whose methods are "exact" and
        "bp", or a `Model`, whose methods are "vmp" and "ep".
    method
        "exact", or "enumerate" to score every assignment of a small model. Four more approximate: "bp" (loopy belief
        propagation), "trw" (tree-reweighted, with an upper bound), "mean-field" (with a lower bound on log Z), and
        "kikuchi" (generalised belief propagation).
    **options
        `max_memory`: bytes, or a size such as "2GB". The default is half of what the process may use.
        `max_operations`, `executor`: for "exact", the most work that slices may take, and workers to run them on.
        `order`: for "exact", all the variables in the order in which to eliminate them.
        `max_iterations`, `tolerance`: for all that approximate.
        `schedule` ("parallel" or "sequential"), `damping`, `precision`: for "bp" and "trw".
        `scale`, `offset`: for "bp" in max-product. Each log message is scaled, then moved towards zero.
        `gap`, `effort`: for "trw", when `map` may stop, and how hard it tries to improve its assignment.
        `seed`, `restarts`, `start`: for "vmp". "ep" takes `damping`.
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
    methods = METHODS if isinstance(model, Graph) else _continuous_methods(model)
    engine = _engine_class(method, methods)
    check_keywords(engine, options, f"The method {method!r}")
    return engine_for(engine, model, **options) if isinstance(model, Graph) else engine(model, **options)


def options_of(method: str) -> list[str]:
    """The names of the options that a method for discrete graphs takes."""
    return keywords_of(_engine_class(method, METHODS))


def _continuous_methods(model: object) -> dict[str, str]:
    if kind := kind_of(model, _CONTINUOUS_METHODS):
        return _CONTINUOUS_METHODS[kind]
    advice = (
        "Ask it directly, or infer on its to_factor_graph()."
        if hasattr(model, "to_factor_graph")
        else "sp.read(path) loads one from a file."
    )
    raise QueryError(f"infer needs a model that is a graph, not a {type(model).__name__}. {advice}")


def _engine_class(method: str, methods: dict[str, str]) -> Any:
    if not isinstance(method, str) or method not in methods:
        raise QueryError(f"There is no method {method!r} for this model. The methods are {listing(list(methods))}.")
    return _imported(methods[method])


@functools.cache
def _imported(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)
