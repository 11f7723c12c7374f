"""Exact inference: plans, and the kernels that run them."""
