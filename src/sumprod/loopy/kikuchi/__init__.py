"""Kikuchi's approximation, or generalised belief propagation: beliefs over overlapping regions of variables."""

from sumprod.loopy.kikuchi.engine import KikuchiEngine

__all__ = ["KikuchiEngine"]
