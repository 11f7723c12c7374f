"""Models that users write themselves, with variational message passing and expectation propagation."""

from sumprod.variational.expressions import Expression, choose
from sumprod.variational.model import Model
from sumprod.variational.posteriors import Posteriors
from sumprod.variational.table import Rule, rule, rules

__all__ = ["Expression", "Model", "Posteriors", "Rule", "choose", "rule", "rules"]
