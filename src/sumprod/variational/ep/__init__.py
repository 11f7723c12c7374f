"""Expectation propagation: each site is replaced by the message that matches its tilted moments."""

from sumprod.variational import table
from sumprod.variational.ep import rules
from sumprod.variational.ep.engine import ExpectationEngine
from sumprod.variational.ep.rules import OwnRule as own_rule

__all__ = ["ExpectationEngine", "own_rule"]

table.add("ep", "gaussian", rules.LinearRule, mean=table.LINEAR)
table.add("ep", "gaussian", rules.SpreadRule, mean=table.LINEAR, precision=("gamma",))
table.add("ep", "greater", rules.IntervalRule, value=table.LINEAR)
table.add("ep", "interval", rules.IntervalRule, value=table.LINEAR)
table.add("ep", "probit", rules.IntervalRule, value=table.LINEAR)
table.add("ep", "likelihood", rules.QuadratureRule, value=table.LINEAR)
