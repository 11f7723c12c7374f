"""Expectation propagation and variational message passing, for models that users write."""
