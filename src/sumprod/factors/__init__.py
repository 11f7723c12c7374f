"""The kinds of factor, and the three ways to state a new one."""

from sumprod.factors.allowed import Allowed
from sumprod.factors.kinds import Kind, band, table
from sumprod.factors.logic import And, Or, Parity
from sumprod.factors.machines import chain
from sumprod.factors.metrics import Potts, TruncatedLinear, TruncatedQuadratic
from sumprod.factors.noisy import DescendingNoisyMax, NoisyMax, NoisyOr
from sumprod.factors.tables import Tables

__all__ = [
    "Allowed",
    "And",
    "DescendingNoisyMax",
    "Kind",
    "NoisyMax",
    "NoisyOr",
    "Or",
    "Parity",
    "Potts",
    "Tables",
    "TruncatedLinear",
    "TruncatedQuadratic",
    "band",
    "chain",
    "table",
]
