"""Learning from data: the structure of a network, and the parameters of any kind of model."""

import importlib
from typing import TYPE_CHECKING, Any, TypeVar

from sumprod.errors import QueryError, listing
from sumprod.model.options import check_keywords, kind_of

if TYPE_CHECKING:
    from sumprod.learn.trees import chow_liu

__all__ = ["chow_liu", "fit", "log_likelihood"]

Fitted = TypeVar("Fitted")

# For each kind of model, the module that has its `fit` and `log_likelihood`.
_MODULES = {
    "BayesianNetwork": "networks",
    "MarkovNetwork": "potentials",
    "FactorGraph": "potentials",
    "HMM": "hmm",
    "CRF": "crf",
    "StateSpace": "state_space",
    "GaussianMixture": "ready_made",
    "Recommender": "ready_made",
}


def fit(model: Fitted, data: Any, *more: Any, **options: Any) -> Fitted:
    """Fit a model's parameters to data. The result is a new model with a `fit_report`, and the old one is unchanged.

    Parameters
    ----------
    model
        A `BayesianNetwork`, `MarkovNetwork`, `FactorGraph`, `HMM`, `CRF`, `StateSpace`, `GaussianMixture` or
        `Recommender`.
    data
        For a graph, a data frame or the path of a table. For a chain, a sequence or a list of them. For a mixture,
        points.
    *more
        For a `CRF`, the tags. For a `Recommender`, the items and the ratings, unless `data` is a frame of all three.
    **options
        `max_iterations` and `tolerance`, and those that the manual lists for each kind of model.

    Examples
    --------
    >>> import pandas as pd, sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"])
    >>> sp.learn.fit(net, pd.DataFrame({"rain": ["no", "no", "no", "yes"]})).table("rain").tolist()
    [0.75, 0.25]
    """
    return _function("fit", model, options)(model, data, *more, **options)


def log_likelihood(model: Any, data: Any, *more: Any, **options: Any) -> Any:
    """The log probability of each row of a table, or of each sequence, with its blanks summed out."""
    return _function("log_likelihood", model, options)(model, data, *more, **options)


def _function(name: str, model: object, options: dict[str, Any]) -> Any:
    kind = kind_of(model, _MODULES)
    if kind is None:
        raise QueryError(f"{name} takes one of {listing(list(_MODULES))}, not a {type(model).__name__}.")
    function = getattr(importlib.import_module(f"{__name__}.{_MODULES[kind]}"), name)
    check_keywords(function, options, f"{name} for a {kind}")
    return function


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    if name == "chow_liu":
        return importlib.import_module(f"{__name__}.trees").chow_liu
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
