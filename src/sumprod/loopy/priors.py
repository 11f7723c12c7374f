"""What is known of each variable alone, as logs over all states end to end. Such factors send no messages."""

import math

import numpy as np

from sumprod.algebra.arrays import Floats, frozen, runs
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.model.variables import Variables


def log_prior_of(model: Graph) -> Floats:
    """The factors over one variable, read-only. A lone group over all in turn, as a picture's is, is not copied."""
    groups = [group for group in model.factors if group.scopes.shape[1] == 1 and len(group)]
    if len(groups) == 1 and len(groups[0]) == len(model.variables) and _are_in_turn(groups[0]):
        return frozen(np.ascontiguousarray(model.log_table(groups[0])).reshape(-1))
    starts = model.variables.state_starts
    cells = np.zeros(starts[-1])
    for group in groups:
        ids, rows = group.scopes[:, 0], model.log_table(group)
        if _are_in_turn(group):
            cells[starts[ids[0]] : starts[ids[-1] + 1]].reshape(len(ids), -1)[:] += rows
        else:
            np.add.at(cells, (starts[ids, np.newaxis] + np.arange(rows.shape[-1])).ravel(), rows.ravel())
    return frozen(cells)


def _are_in_turn(group: FactorGroup) -> bool:
    ids = group.scopes[:, 0]
    return len(ids) == 1 or bool(ids[-1] - ids[0] == len(ids) - 1 and (ids[1:] > ids[:-1]).all())


def with_findings(log_prior: Floats, variables: Variables, findings: Findings) -> Floats:
    """A log prior times the evidence, with a row for each case. It may be a read-only view."""
    observed, starts = findings.observed, variables.state_starts
    is_seen = observed.max(initial=UNOBSERVED) > UNOBSERVED
    if not is_seen and not len(findings.weighed) and len(observed) == 1:
        return log_prior[np.newaxis]
    logs = np.tile(log_prior, (len(observed), 1))
    if len(findings.weighed):
        logs[:, runs(starts[findings.weighed], variables.counts[findings.weighed])] += findings.log_weights
    if is_seen:
        seen = observed.repeat(variables.counts, axis=1)
        states = np.arange(starts[-1]) - starts[:-1].repeat(variables.counts)
        logs[(seen != UNOBSERVED) & (seen != states)] = -math.inf
    return logs
