"""Models to and from other libraries. Each library is imported when it is first needed."""

from sumprod.exchange.networkx import to_networkx
from sumprod.exchange.pgmpy import from_pgmpy, to_pgmpy
from sumprod.exchange.pyagrum import from_pyagrum, to_pyagrum

__all__ = ["from_pgmpy", "from_pyagrum", "to_networkx", "to_pgmpy", "to_pyagrum"]
