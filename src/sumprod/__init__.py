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
    from sumprod import exchange, explain, learn, structure, variational
    from sumprod import nn as nn
    from sumprod.apps import images
    from sumprod.apps.ldpc import LDPC
    from sumprod.apps.mixture import GaussianMixture
    from sumprod.apps.recommender import Recommender
    from sumprod.apps.skill import Skill
    from sumprod.chains import emissions
    from sumprod.chains.crf import CRF
    from sumprod.chains.hmm import HMM
    from sumprod.chains.kalman.model import StateSpace
    from sumprod.conversion import to_bayesian_network, to_markov_network
    from sumprod.frames.delimited import csv_file
    from sumprod.gaussian.graph import GaussianGraph
    from sumprod.show import plots as plot
    from sumprod.show.drawing import draw
    from sumprod.variational.model import Model

# `nn` is left out, so that `import *` does not hide PyTorch's own.
__all__ = [
    "CRF",
    "HMM",
    "LDPC",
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
    "GaussianGraph",
    "GaussianMixture",
    "Graph",
    "ImpossibleEvidenceError",
    "Info",
    "Intervals",
    "MarkovNetwork",
    "MaxMarginals",
    "MissingPackageError",
    "Model",
    "ModelError",
    "Posterior",
    "QueryError",
    "RaggedGroup",
    "Recommender",
    "Report",
    "Semiring",
    "Skill",
    "StateSpace",
    "SumprodError",
    "Table",
    "TooLargeError",
    "UnknownNameError",
    "csv_file",
    "draw",
    "emissions",
    "exchange",
    "explain",
    "factors",
    "grid_edges",
    "images",
    "infer",
    "learn",
    "plot",
    "read",
    "read_evidence",
    "semirings",
    "structure",
    "to_bayesian_network",
    "to_markov_network",
    "variational",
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
    return [*__all__, "nn"]
