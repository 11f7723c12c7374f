"""Factor graphs and message passing. State a model once, then ask `infer` about it."""

import importlib
from typing import TYPE_CHECKING, Any

from sumprod import factors
from sumprod.algebra import semirings
from sumprod.algebra.semirings import Semiring
from sumprod.errors import (
    ConvergenceWarning,
    EvidenceError,
    FileError,
    ImpossibleEvidenceError,
    MissingPackageError,
    ModelError,
    QueryError,
    SumprodError,
    TooLargeError,
    UnknownNameError,
)
from sumprod.files import read, read_evidence, write, write_evidence
from sumprod.inference import infer
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.engine import Engine
from sumprod.model.evidence import Evidence
from sumprod.model.graphs import FactorGraph, Graph, Info, MarkovNetwork
from sumprod.model.groups import FactorGroup, RaggedGroup, grid_edges
from sumprod.model.results import Assignment, Best, MaxMarginals, Posterior, Report
from sumprod.model.states import Intervals
from sumprod.model.table import Table

if TYPE_CHECKING:
    from sumprod import exchange, explain, structure
    from sumprod.conversion import to_bayesian_network, to_markov_network

__all__ = [
    "Assignment",
    "BayesianNetwork",
    "Best",
    "ConvergenceWarning",
    "Engine",
    "Evidence",
    "EvidenceError",
    "FactorGraph",
    "FactorGroup",
    "FileError",
    "Graph",
    "ImpossibleEvidenceError",
    "Info",
    "Intervals",
    "MarkovNetwork",
    "MaxMarginals",
    "MissingPackageError",
    "ModelError",
    "Posterior",
    "QueryError",
    "RaggedGroup",
    "Report",
    "Semiring",
    "SumprodError",
    "Table",
    "TooLargeError",
    "UnknownNameError",
    "exchange",
    "explain",
    "factors",
    "grid_edges",
    "infer",
    "read",
    "read_evidence",
    "semirings",
    "structure",
    "to_bayesian_network",
    "to_markov_network",
    "write",
    "write_evidence",
]


# These are imported when they are first used.
_MODULES = {
    "emissions": "chains.emissions",
    "exchange": "exchange",
    "explain": "explain",
    "images": "apps.images",
    "learn": "learn",
    "nn": "nn",
    "plot": "show.plots",
    "structure": "structure",
    "variational": "variational",
}
_HOMES = {
    "CRF": "chains.crf",
    "GaussianGraph": "gaussian.graph",
    "GaussianMixture": "apps.mixture",
    "HMM": "chains.hmm",
    "LDPC": "apps.ldpc",
    "Model": "variational.model",
    "Recommender": "apps.recommender",
    "Skill": "apps.skill",
    "StateSpace": "chains.kalman.model",
    "csv_file": "frames.delimited",
    "draw": "show.drawing",
    "to_bayesian_network": "conversion",
    "to_markov_network": "conversion",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        found = importlib.import_module(f"sumprod.{_MODULES[name]}")
    elif name in _HOMES:
        found = getattr(importlib.import_module(f"sumprod.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module 'sumprod' has no attribute {name!r}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return __all__
