"""The tables of a Bayesian network from data: by counting, or by EM where there are blanks."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, log
from sumprod.errors import ModelError, QueryError
from sumprod.factors.tables import real_array
from sumprod.inference import infer
from sumprod.learn import noisy
from sumprod.learn.cases import (
    RESTARTS_WITH_HIDDEN,
    ByGroup,
    Cases,
    Expectation,
    check_size,
    held_tables,
    row_logs,
    summed_log_z,
    table_count,
    weighted_logs,
    with_tables,
)
from sumprod.learn.climbing import Climb, ascend, best_of, warn_unless_converged
from sumprod.learn.shards import Shards, Summary, read_shards
from sumprod.model import options
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.fitting import FitReport
from sumprod.model.groups import FactorGroup
from sumprod.model.variables import Selection
from sumprod.runtime.executors import workers_of

# EM never leaves a zero, so a row that has one starts with this share of a guess that has none.
_OPENING = 1e-3
_LARGEST_PRIOR = 1e100


class _Family(NamedTuple):
    """Tables that are fitted, with the axes `table, parents..., child`."""

    group: FactorGroup
    given: Floats | None
    free_rows: Flags  # With a last axis of length one. The other rows stay as given.
    prior: Floats  # Zero in the rows that are not free.

    def best(self, counts: Floats) -> Floats:
        """The tables that fit these counts best. A row with no count is uniform."""
        counts = counts + self.prior
        totals = counts.sum(axis=-1, keepdims=True)
        rows = np.divide(counts, totals, out=np.full(counts.shape, 1 / counts.shape[-1]), where=totals > 0)
        return rows if self.given is None else np.where(self.free_rows, rows, self.given)

    @property
    def parameters(self) -> int:
        return int(self.free_rows.sum()) * (self.prior.shape[-1] - 1)


def fit(
    net: BayesianNetwork,
    data: Any,
    *,
    pseudocount: float | Mapping[Any, Any] = 0.0,
    equivalent_sample_size: float = 0.0,
    weights: Any = None,
    fixed: Any = (),
    hidden: Selection = (),
    restarts: int | None = None,
    seed: Any = 0,
    max_iterations: int = 1000,
    tolerance: float = 1e-8,
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    unknown: str = "raise",
    max_memory: float | str | None = None,
    executor: Any = None,
) -> BayesianNetwork:
    """Fit a network's tables to a table of data. The manual's page on fitting has the options."""
    options.limits(max_iterations, tolerance)
    options.generator(seed)
    options.optional_count("restarts", restarts, 1)
    whole = _with_every_family(net)
    held = held_tables(whole, fixed)
    work, families, unfolded = _families(whole, held, pseudocount, equivalent_sample_size)
    workers = workers_of(executor)
    shards, summary = read_shards(net, data, hidden, workers, weights, columns=columns, blanks=blanks, unknown=unknown)
    engine_options = {"max_memory": max_memory, "executor": workers}

    if unfolded or summary.has_blanks:
        restarts = restarts or (RESTARTS_WITH_HIDDEN if summary.is_hidden.any() else 1)
        shards = shards.changed(functools.partial(_for_em, len(work.variables)))
        search = _Search(work, families, shards, summary, engine_options)
        method, climb = "EM", best_of(restarts, seed, lambda random: search.climb(random, max_iterations, tolerance))
        warn_unless_converged(climb, tolerance)
    else:
        method, climb = "counting", _counted(work, families, shards, engine_options)

    fitted: BayesianNetwork = with_tables(
        whole, {key: climb.point[key] for key in families if key < len(whole.factors)}, False
    )
    for each in unfolded:
        fitted.replace_checked(each.folded(climb.point))
    likelihood = climb.history[-1] - _log_prior(families, climb.point)
    parameters = sum(family.parameters for family in families.values())
    fitted.fit_report = FitReport(method, climb.converged, climb.history, likelihood, parameters, summary.weight)
    return fitted


def log_likelihood(
    net: BayesianNetwork,
    data: Any,
    *,
    hidden: Selection = (),
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    unknown: str = "raise",
    max_memory: float | str | None = None,
) -> Any:
    """The log probability of each row, with blanks and variables that have no column summed out."""
    engine = infer(net, max_memory=max_memory)
    return row_logs(engine, data, 0.0, hidden, columns=columns, blanks=blanks, unknown=unknown)


def _with_every_family(net: BayesianNetwork) -> BayesianNetwork:
    """A copy in which a variable that was declared with no family is a root."""
    whole, has_family = net.copy(), np.zeros(len(net.variables), bool)
    for group in net.factors:
        has_family[group.scopes[:, -1]] = True
        check_size(net, group)
    for variable in np.flatnonzero(~has_family).tolist():
        whole.add_table(variable)
    whole.topological_order()
    return whole


def _families(
    net: BayesianNetwork, held: dict[int, Flags], pseudocount: Any, sample_size: Any
) -> tuple[BayesianNetwork, dict[int, _Family], list[noisy.Unfolded]]:
    """The network with its noisy nodes unfolded, what is to be fitted in it, and how to fold those again."""
    work, sizes, unfolded = net.copy(), net.variables.counts, []
    free: dict[int, Flags] = {}
    for group in net.factors:
        is_free = ~held.get(group.position, np.zeros(len(group), bool))
        if is_free.any() and noisy.is_noisy(group):
            unfolded.append(noisy.unfold(work, group))
            free |= unfolded[-1].free_rows
        elif is_free.any() and group.kind is None:
            tables, parents = table_count(group), sizes[group.scopes[0, :-1]].tolist()
            free[group.position] = np.broadcast_to(
                is_free[:tables].reshape(-1, *[1] * len(parents)), (tables, *parents)
            )

    allowed = f"from 0 to {_LARGEST_PRIOR:g}"
    sample_size = options.number("equivalent_sample_size", sample_size, 0, _LARGEST_PRIOR, allowed)
    by_variable, each_cell = (pseudocount, 0.0) if isinstance(pseudocount, Mapping) else ({}, pseudocount)
    allowed += ", or a dict with a number or a table for each of some variables"
    each_cell = options.number("pseudocount", each_cell, 0, _LARGEST_PRIOR, allowed)
    groups, priors = work.factors, {}
    for position, rows in free.items():
        shape = (*rows.shape, work.variables.count_of(int(groups[position].scopes[0, -1])))
        priors[position] = np.full(shape, each_cell + sample_size / math.prod(shape[1:]))
    for variable, counts in by_variable.items():
        _add_prior(net, variable, counts, priors, unfolded)

    families = {}
    for position, rows in free.items():
        group, rows = groups[position], rows[..., np.newaxis]
        given = None if group.stated is None else group.numbers.potentials()
        families[position] = _Family(group, given, rows, priors[position] * rows)
    return work, families, unfolded


def _add_prior(
    net: BayesianNetwork, variable: Any, counts: Any, priors: ByGroup, unfolded: list[noisy.Unfolded]
) -> None:
    (group, row), subject = net.locate(variable), f"The pseudocount of {variable!r}"
    counts = real_array(counts, subject)
    if not ((counts >= 0) & (counts <= _LARGEST_PRIOR)).all():
        raise QueryError(f"{subject} must hold numbers from 0 to {_LARGEST_PRIOR:g}.")
    parts = [position for each in unfolded if each.group is group for position in each.free_rows]
    if parts and counts.ndim:
        raise QueryError(f"{subject} must be one number, since it has a kind and no table.")
    if not parts and group.position not in priors:
        raise QueryError(f"{subject} has no use, since its table is held fixed.")
    for position in parts or [group.position]:
        prior = priors[position] if row is None else priors[position][row % len(priors[position])]
        if counts.shape != prior.shape[prior.ndim - counts.ndim :]:
            raise ModelError(f"{subject} has shape {counts.shape}, but its table has {priors[position].shape[1:]}.")
        prior += counts


def _log_prior(families: dict[int, _Family], tables: ByGroup) -> float:
    return sum(weighted_logs(each.prior, log(tables[key])) for key, each in families.items() if each.prior.any())


def _counted(
    net: BayesianNetwork, families: dict[int, _Family], shards: Shards, engine_options: dict[str, Any]
) -> Climb[ByGroup]:
    """The closed form, for data with no blank."""
    tables, likelihood = {}, 0.0
    all_counts = shards.counts([group for group in net.factors if group.kind is None], net.variables.counts)
    for group in net.factors:
        if group.kind is not None:
            likelihood = -math.inf
            continue
        counts = all_counts[group.position]
        if group.position in families:
            tables[group.position] = families[group.position].best(counts)
        logs = log(tables[group.position]) if group.position in tables else group.numbers.log_potentials()
        likelihood += weighted_logs(counts, logs)
    if likelihood == -math.inf:
        # An engine can score a kind that is too wide for a table, and find the row that a fixed table rules out.
        engine = infer(with_tables(net, tables, False), **engine_options)
        likelihood = shards.sum(summed_log_z, engine)
    return Climb(tables, (likelihood + _log_prior(families, tables),), True)


def _for_em(variables: int, cases: Cases) -> Cases:
    """Each distinct case once, with a blank for each hidden level of a noisy node."""
    cases = cases.merged()
    return cases._replace(observed=cases.findings(variables).observed)


class _Search:
    """Climbs by EM. The first starts from the network's own tables where it has them, and the others at random."""

    def __init__(
        self,
        net: BayesianNetwork,
        families: dict[int, _Family],
        shards: Shards,
        summary: Summary,
        engine_options: dict[str, Any],
    ) -> None:
        self._net, self._families, self._shards = net, families, shards
        self._is_hidden = np.pad(summary.is_hidden, (0, len(net.variables) - len(summary.is_hidden)))
        self._mean_weight = summary.weight / summary.rows
        uniform = {key: each.best(np.zeros(each.prior.shape)) for key, each in families.items() if each.given is None}
        self._expectation = shards.workers.share(Expectation(with_tables(net, uniform, False), "exact", engine_options))
        self._is_first = True

    def climb(self, random: "np.random.Generator", max_iterations: int, tolerance: float) -> Climb[ByGroup]:
        start = {position: self._start(family, random) for position, family in self._families.items()}
        self._is_first = False
        return ascend(self._step, start, max_iterations, tolerance)

    def _step(self, tables: ByGroup) -> tuple[float, ByGroup]:
        likelihood, counts, _ = self._shards.expected(self._expectation, tables, logs=False)
        better = {position: family.best(counts[position]) for position, family in self._families.items()}
        return likelihood + _log_prior(self._families, tables), better

    @functools.cached_property
    def _counts(self) -> ByGroup:
        return self._shards.counts([each.group for each in self._families.values()], self._net.variables.counts)

    def _start(self, family: _Family, random: "np.random.Generator") -> Floats:
        given, shape = family.given, family.prior.shape
        hidden_axes = np.asarray(self._is_hidden[family.group.scopes].any(axis=0))
        # Tables that treat all the states of a hidden parent alike are a point that EM cannot leave.
        is_usable = given is not None and all(
            np.ptp(given, axis=1 + axis).any() for axis in np.flatnonzero(hidden_axes[:-1]).tolist()
        )
        if self._is_first and is_usable:
            assert given is not None
            has_zero = (given == 0).any(axis=-1, keepdims=True) & family.free_rows
            return np.where(has_zero, (1 - _OPENING) * given + _OPENING / shape[-1], given)
        if self._is_first and not hidden_axes.any():
            return family.best(self._counts[family.group.position] + self._mean_weight)
        # More even shares for a hidden child keep any of its states from dying at once.
        shares = random.exponential(size=shape) + (1.0 if hidden_axes[-1] else 0.1)
        return family._replace(prior=np.zeros(shape)).best(shares)
