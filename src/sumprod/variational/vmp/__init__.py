"""Variational message passing: coordinate ascent on a lower bound of the log evidence."""

from sumprod.variational import table
from sumprod.variational.vmp import conjugate, gaussians
from sumprod.variational.vmp.engine import VariationalEngine
from sumprod.variational.vmp.gaussians import OwnRule as own_rule

__all__ = ["VariationalEngine", "own_rule"]

table.add("vmp", "gaussian", gaussians.ScalarRule, mean=(*table.LINEAR, "product"), precision=("gamma",))
table.add("vmp", "vector_gaussian", gaussians.vector_rule, mean=("vector_gaussian",), precision=("wishart",))
table.add("vmp", "gamma", conjugate.GammaRule, rate=("gamma",))
table.add("vmp", "wishart", conjugate.WishartRule)
table.add("vmp", "beta", conjugate.DirichletRule)
table.add("vmp", "dirichlet", conjugate.DirichletRule)
table.add("vmp", "bernoulli", conjugate.CategoricalRule, probability=("beta",))
table.add("vmp", "categorical", conjugate.CategoricalRule, probabilities=("dirichlet",))
table.add("vmp", "poisson", conjugate.PoissonRule, rate=("gamma",))
