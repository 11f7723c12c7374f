"""Semirings and operations on bare arrays."""
