"""What drives an answer: the findings, what is not yet observed, and the numbers in the tables."""

from sumprod.explain.findings import Impact, impact
from sumprod.explain.observations import Information, information
from sumprod.explain.tables import Derivatives, derivatives

__all__ = ["Derivatives", "Impact", "Information", "derivatives", "impact", "information"]
