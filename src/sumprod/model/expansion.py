"""Wide factors as chains of small tables, and an engine that keeps the variables between them out of sight.

Each memory of a `Chain` becomes a hidden variable, and each link a table over (memory, variable, next memory).
Summing out the hidden variables gives the factor back.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.algebra.semirings import LOG_MAX_PRODUCT, LOG_SUM_PRODUCT, MAX_PRODUCT, SUM_PRODUCT, Semiring
from sumprod.errors import TooLargeError
from sumprod.factors.forms import Chain
from sumprod.factors.tables import Tables
from sumprod.model.engine import Answer, Engine
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import MAX_SCOPE, MOST_BUILT_CELLS, Factor, FactorGroup, GroupMember, Links
from sumprod.model.results import Assignment, Best, Layout, Posterior
from sumprod.model.variables import Selection
from sumprod.runtime.executors import workers_of

# A table up to this size costs less than its chain of hidden variables.
NARROW_CELLS = 256


def engine_for(engine_class: type[Engine], model: Graph, **options: Any) -> Engine:
    """An engine of this class, inside an `ExpandedEngine` if the model has chains that it cannot take as they are."""
    wide = [group for group in model.factors if type(group.stated) is Chain and _expands(engine_class, group)]
    return ExpandedEngine(engine_class, model, wide, options) if wide else engine_class(model, **options)


def _expands(engine_class: type[Engine], group: FactorGroup) -> bool:
    cells, too_long = math.prod(group.shape), len(group.shape) > MAX_SCOPE
    if engine_class.method == "exact":
        return too_long or cells > max(NARROW_CELLS, _chain_of(group).link_cells())
    return (too_long or cells > NARROW_CELLS) and engine_class.expands(group)


def _chain_of(group: FactorGroup) -> Chain:
    assert isinstance(group.form, Chain)
    return group.form


def expand(model: Graph, groups: list[FactorGroup]) -> tuple[Graph, Ints]:
    """Rewrite these groups in a copy of the model. Hidden variables and new groups come after the model's own.

    Each group's last link takes its position. In a Bayesian network each link is a conditional distribution,
    so the copy is one too.

    Returns
    -------
    The copy, and for each hidden variable a row with the two variables whose links it joins.
    """
    twin, name = model.copy(), "memory"
    while any(name in taken.lower() for taken in (*model.variables.named, *model.variables.blocks)):
        name += "'"
    widths = [np.tile(_chain_of(group).widths[1:-1], len(group)) for group in groups]
    counts = np.concatenate([np.empty(0, np.int64), *widths])
    hidden_ids = np.split(twin.add_variables(name, len(counts), counts), np.cumsum(list(map(len, widths)), dtype=int))
    sides: list[Ints] = [np.empty((0, 2), np.int32)]
    for group, hidden in zip(groups, hidden_ids, strict=False):
        chain, count = _chain_of(group), len(group)
        if len(chain.logs) * chain.link_cells() > MOST_BUILT_CELLS:
            raise TooLargeError(
                f"{group} needs {len(chain.logs) * chain.link_cells():,} numbers as a chain of tables. The limit is "
                f"{MOST_BUILT_CELLS:,}. The method 'bp' needs no tables for it."
            )
        sides.append(np.stack([group.scopes[:, :-1], group.scopes[:, 1:]], axis=-1).reshape(-1, 2))
        *others, last = _link_tables(group, hidden.reshape(count, len(chain.shape) - 1))
        twin.replace_checked(FactorGroup(group.position, *_joined([last]), group.name, group.bulk))
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for place, (_, logs) in enumerate(others):
            # Links that a whole group shares are joined only to their equals, so that they stay shared.
            alike[logs.shape, logs.tobytes() if len(logs) < count else None].append(place)
        positions, firsts = np.full(len(chain.shape), group.position), np.zeros(len(chain.shape), np.int64)
        for places in alike.values():
            positions[places] = twin.add_checked(*_joined([others[place] for place in places]), None, True).position
            firsts[places] = count * np.arange(len(places))
        rows = firsts + np.arange(count)[:, np.newaxis]
        twin._links[group.position] = Links(group.scopes, np.broadcast_to(positions, rows.shape), rows)
    return twin, np.concatenate(sides)


def links_of(model: Graph, factor: Factor) -> tuple[Ints, Ints, bool]:
    """The positions of the groups that stand for a user's factor, their rows, and whether it is one factor.

    Both arrays have a row for each factor, and a column for each link. A factor that was not expanded is its one link.
    """
    handle = factor.group if isinstance(factor, GroupMember) else factor
    links = model._links.get(handle.position) if isinstance(handle, FactorGroup) else None
    if isinstance(handle, FactorGroup) and links is not None and np.array_equal(links.scopes, handle.scopes):
        group, row = factor if isinstance(factor, GroupMember) else (handle, None if handle.bulk else 0)
    else:
        group, row = model.locate(factor)
        links = None if isinstance(handle, FactorGroup) else model._links.get(group.position)
    own = np.arange(len(group)) if row is None else np.array([row])
    if links is None:
        return np.full((len(own), 1), group.position), own[:, np.newaxis], row is not None
    return links.positions[own], links.rows[own], row is not None


def _link_tables(group: FactorGroup, hidden: Ints) -> Iterator[tuple[Ints, Floats]]:
    """The scopes and the log tables at each place. The lone memory at either end needs no variable."""
    chain = _chain_of(group)
    for place in range(len(chain.shape)):
        logs = chain.link(place)
        logs = logs[..., 0] if place == len(chain.shape) - 1 else logs
        before, after = hidden[:, max(place - 1, 0) : place], hidden[:, place : place + 1]
        yield np.column_stack([before, group.scopes[:, place], after]), logs if place else logs[:, 0]


def _joined(links: list[tuple[Ints, Floats]]) -> tuple[Ints, Tables]:
    scopes, logs = zip(*links, strict=True)
    values = logs[0] if len(logs[0]) < len(scopes[0]) else np.concatenate(logs)
    return frozen(np.concatenate(scopes).astype(np.int32)), Tables(frozen(values), logs=True)


class _Cut:
    """A result without its hidden variables. A warm start needs the `whole` one."""

    whole: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "whole":
            raise AttributeError(name)
        return getattr(self.whole, name)


class _CutPosterior(_Cut, Posterior):
    pass


class _CutBest(_Cut, Best):
    pass


def _uncut(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value.whole if isinstance(value, _Cut) else value for name, value in keywords.items()}


class ExpandedEngine(Engine):
    """Answers for a model by asking another engine about its expansion.

    What shows the work, such as `plan` and `steps`, is that engine's own, and so shows the hidden variables too.
    """

    def __init__(
        self, engine_class: type[Engine], model: Graph, wide: list[FactorGroup], options: dict[str, Any]
    ) -> None:
        super().__init__(model, max_memory=options.get("max_memory"))
        self.method = engine_class.method  # type: ignore[misc]
        self._engine_class, self._options, self._wide = engine_class, dict(options), wide
        if "executor" in options:
            # In this form it is left out of a pickle.
            self._workers = self._options["executor"] = workers_of(options["executor"])
        # An engine for each list of expanded positions.
        self._engines: dict[tuple[int, ...], Engine] = {}
        self._warns = self._sums._warns

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sums, name)

    def marginals(self, evidence: EvidenceLike = None, targets: Selection | None = None, **keywords: Any) -> Posterior:
        findings, layout = self._encode(evidence), self._layout(targets)
        whole = self._sums.marginals(evidence, layout.targets, **_uncut(keywords))
        values, beliefs = whole._values[:, : layout.width], functools.partial(self._beliefs, whole, findings)
        cut = _CutPosterior(layout, values, whole._log_z, findings.batched, whole.report, beliefs)
        cut.whole = whole
        return cut

    def map(self, evidence: EvidenceLike = None, **keywords: Any) -> Best:
        self._encode(evidence)  # Refuses the names and ids of hidden variables.
        whole = self._maxima.map(evidence, **_uncut(keywords))
        positions = self._visible(whole.assignment.to_numpy())
        assignment = Assignment(self._model.variables, positions, whole.assignment._axes, whole.report)
        cut = _CutBest(assignment, whole._log_score, whole._upper_bound)
        cut.whole = whole
        return cut

    def steps(self, evidence: EvidenceLike = None, **keywords: Any) -> Iterator[Any]:
        return self._sums.steps(evidence, **_uncut(keywords))

    def with_log_tables(self, log_tables: Mapping[Factor, ArrayLike]) -> Any:
        model = self._model.with_log_tables(log_tables)
        if any(model.factor(group) is not group for group in self._wide):
            return engine_for(self._engine_class, model, **self._options)
        by_handle: dict[Factor, ArrayLike] = {self._model.factor(each): logs for each, logs in log_tables.items()}
        twin = self._with_model(model)
        twin._engines = {key: engine.with_log_tables(by_handle) for key, engine in self._engines.copy().items()}
        return twin

    @property
    def maximised_model(self) -> Graph:
        """The expansion that `map` runs on."""
        return self._maxima.model

    @property
    def _sums(self) -> Engine:
        return self._expanding(self._wide)

    @property
    def _maxima(self) -> Engine:
        """The best path through a chain is the best assignment only if no assignment has two."""
        reason = "Its value is a sum over hidden causes, so a maximum needs its whole table."
        return self._with_tables([group for group in self._wide if not _chain_of(group).unambiguous], reason)

    def _with_tables(self, groups: list[FactorGroup], reason: str) -> Engine:
        """The engine in which these groups are tables, and the other wide ones are expanded."""
        expanded = sorted({*self._wide} - {*groups}, key=_position)
        for group in () if tuple(map(_position, expanded)) in self._engines else groups:
            cells = _chain_of(group).working_cells()
            if len(group.shape) > MAX_SCOPE or cells > min(MOST_BUILT_CELLS, self.max_memory / 24):
                raise TooLargeError(
                    f"{group} is too wide for this query. {reason} That has about 2^{math.log2(cells):.0f} entries. "
                    "Sums, such as marginals and log_z, do not need it."
                )
        return self._expanding(expanded)

    def _expanding(self, groups: list[FactorGroup]) -> Engine:
        key = tuple(map(_position, groups))
        if key not in self._engines:
            (model, sides), options = expand(self._model, groups), dict(self._options)
            for group in {*self._wide} - {*groups}:
                model.replace_checked(group.with_tables(group.numbers))
            if options.get("order") is not None:
                # The first engine has every hidden variable, and a plan's order names them.
                order = model.variables.select(options["order"]).ravel()
                self._options["order"] = order[order < len(self._model.variables)]
                options["order"] = _with_hidden(self._options["order"], sides, len(self._model.variables))
            self._engines[key] = self._engine_class(model, **options)
        return self._engines[key]

    def _visible(self, positions: Ints) -> Ints:
        return np.ascontiguousarray(positions[..., : len(self._model.variables)])

    def _beliefs(self, whole: Posterior, findings: Findings, group: FactorGroup) -> Floats:
        if group.position not in map(_position, self._wide):
            return whole._factor_beliefs(group)
        cases, cells = len(findings.observed), math.prod(group.shape)
        if self.method != "exact" or len(group.shape) > MAX_SCOPE or len(group) * cells > MOST_BUILT_CELLS:
            raise TooLargeError(f"{group} is too wide for a table of beliefs. Ask about a few of its variables.")
        self._reserve(8.0 * cases * len(group) * cells, f"the beliefs of {group}")
        beliefs = np.empty((cases, len(group), cells))
        for row, scope in enumerate(group.scopes):
            values, totals, _ = self._joint(findings, scope.astype(np.int64))
            beliefs[:, row] = np.where(totals[:, np.newaxis] == -math.inf, math.nan, values)
        return beliefs.reshape(cases, len(group), *group.shape)

    def _marginals(self, findings: Findings, layout: Layout) -> Answer:
        engine = self._sums
        answer = engine._marginals(_padded(findings, engine), engine._layout(layout.targets))
        return answer._replace(values=answer.values[:, : layout.width])

    def _log_z(self, findings: Findings) -> Answer:
        return self._sums._log_z(_padded(findings, self._sums))

    def _map(self, findings: Findings) -> tuple[Answer, Floats]:
        answer, upper_bound = self._maxima._map(_padded(findings, self._maxima))
        return answer._replace(values=self._visible(answer.values)), upper_bound

    def _marginal_map(self, findings: Findings, scope: Ints) -> Answer:
        settled = (findings.observed != UNOBSERVED).all(axis=0)
        settled[scope] = True
        # With one path for each assignment of a chain, its memories may be chosen too. Summing would join its scope.
        chosen = [
            (settled[group.scopes].all(axis=1) & _chain_of(group).unambiguous).repeat(len(group.shape) - 1)
            for group in self._wide
        ]
        hidden = len(settled) + np.flatnonzero(np.concatenate(chosen))
        answer = self._sums._marginal_map(_padded(findings, self._sums), np.append(scope, hidden))
        return answer._replace(values=answer.values[:, : len(scope)])

    def _top_k(self, findings: Findings, count: int) -> tuple[Answer, Ints]:
        answer, positions = self._maxima._top_k(_padded(findings, self._maxima), count)
        return answer, self._visible(positions)

    def _gradients(self, findings: Findings) -> Answer:
        return self._with_tables(self._wide, "A derivative in each entry needs its whole table.")._gradients(findings)

    def _max_marginals(self, findings: Findings, layout: Layout) -> Answer:
        engine = self._maxima
        answer = engine._max_marginals(_padded(findings, engine), engine._layout(layout.targets))
        return answer._replace(values=answer.values[:, : layout.width])

    def _joint(self, findings: Findings, scope: Ints) -> Answer:
        return self._sums._joint(_padded(findings, self._sums), scope)

    def _sample(self, findings: Findings, count: int, generator: "np.random.Generator") -> Answer:
        padded = _padded(findings, self._sums)
        self._reserve(4.0 * count * (padded.observed.size + findings.observed.size), f"{count:,} samples")
        answer = self._sums._sample(padded, count, generator)
        return answer._replace(values=self._visible(answer.values))

    def _reduce(self, semiring: Semiring, findings: Findings, scope: Ints) -> Answer:
        if semiring in (SUM_PRODUCT, LOG_SUM_PRODUCT):
            engine = self._sums
        elif semiring in (MAX_PRODUCT, LOG_MAX_PRODUCT):
            engine = self._maxima
        else:
            # Another semiring's `times` need not turn the links' numbers into the factor's.
            engine = self._with_tables(self._wide, "A semiring that is not built in needs its whole table.")
        return engine._reduce(semiring, _padded(findings, engine), scope)


def _position(group: FactorGroup) -> int:
    return group.position


def _padded(findings: Findings, engine: Engine) -> Findings:
    hidden = len(engine._model.variables) - findings.observed.shape[1]
    return findings._replace(observed=np.pad(findings.observed, [(0, 0), (0, hidden)], constant_values=UNOBSERVED))


def _with_hidden(order: Ints, sides: Ints, visible: int) -> Ints:
    """Put each hidden variable just after both of the variables beside it, when it joins only its chain's ends."""
    turns = np.zeros(visible)
    turns[order] = np.arange(len(order))
    ranks = np.concatenate([np.arange(len(order)), turns[sides].max(axis=1) + 0.5])
    return np.append(order, visible + np.arange(len(sides)))[np.argsort(ranks, kind="stable")]
