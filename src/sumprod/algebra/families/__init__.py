"""Exponential families over bare arrays, for both variational message passing and expectation propagation.

Each class holds a plate of distributions of one family. Its arguments are sums of messages, and it offers the
expectations that rules read, and the `entropy` of the whole plate.
"""
