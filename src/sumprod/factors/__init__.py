"""The kinds of factor."""

from sumprod.factors.tables import Tables

__all__ = ["Tables"]
