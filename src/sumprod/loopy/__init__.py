"""Approximate inference: belief propagation, its tree-reweighted form, mean field and Kikuchi."""
