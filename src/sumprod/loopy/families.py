"""A model as the loopy engines see it: a prior for each variable, and families of like factors."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, finite_peak, starts_of
from sumprod.factors.forms import Band, Chain, Form
from sumprod.loopy.priors import log_prior_of, with_findings
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import Incidence, incidence_of

TABLE, BAND, CHAIN = 0, 1, 2


class Family(NamedTuple):
    """Factors over two or more variables that differ only in their scopes and their numbers."""

    rule: int
    shape: tuple[int, ...]
    structure: Ints  # The shape and then, for a chain, where its memories and moves start, and its moves.
    work_rows: int
    cost: int  # The products in one message.
    scopes: Ints
    groups: list[FactorGroup]
    first: int  # Factors are numbered through the families in turn.


class Parameters(NamedTuple):
    """A family's log parameters: a row for each factor, or one for all. Each factor's greatest is zero."""

    logs: Floats
    log_scale: float  # What that took out of all the factors together.
    spread: float  # No factor's non-zero potentials lie further apart than this, in logs.
    has_zeros: bool


class Families:
    """The structure of a model. `form_of` gives the form in which a group is to be run."""

    def __init__(self, model: Graph, form_of: Callable[[FactorGroup], Form]) -> None:
        self.form_of, self.sizes = form_of, model.variables.counts.copy()
        alike: dict[Hashable, list[FactorGroup]] = defaultdict(list)
        for group in model.factors:
            if group.scopes.shape[1] > 1 and len(group):
                rule, structure, _ = _describe(form := form_of(group))
                # A large group that shares one row of numbers stays apart, so that it need not be repeated.
                apart = group.position if len(group) > 64 else None
                alike[rule, structure.tobytes(), _logs(form).shape[1], apart].append(group)
        self.families: list[Family] = []
        # Each group's family, and its first row there.
        self.places: dict[int, tuple[int, int]] = {}
        self.count = 0
        for groups in alike.values():
            form, firsts = form_of(groups[0]), starts_of(np.array([len(group) for group in groups])).tolist()
            rule, structure, work_rows = _describe(form)
            scopes = groups[0].scopes if len(groups) == 1 else np.concatenate([group.scopes for group in groups])
            self.places |= {
                group.position: (len(self.families), row) for group, row in zip(groups, firsts, strict=False)
            }
            self.families.append(
                Family(rule, form.shape, structure, work_rows, _cost(form), scopes, groups, self.count)
            )
            self.count += len(scopes)
        self.widest = max((len(family.shape) for family in self.families), default=2)

    @functools.cached_property
    def incidence(self) -> Incidence:
        lengths = np.repeat([len(each.shape) for each in self.families], [len(each.scopes) for each in self.families])
        members = np.concatenate([np.empty(0, np.int32), *(family.scopes for family in self.families)], axis=None)
        return incidence_of(Hypergraph(self.sizes, starts_of(lengths), members, np.arange(self.count)))

    @functools.cached_property
    def degrees(self) -> Ints:
        """The number of factors that each variable is in."""
        scopes = [family.scopes for family in self.families]
        members = np.concatenate([np.empty(0, np.int64), *scopes], axis=None)
        return np.bincount(members, minlength=len(self.sizes)).astype(np.int32)

    def fits(self, model: Graph) -> bool:
        """Whether a model with new numbers still has these families."""
        groups = model.factors
        return all(
            np.array_equal(_describe(form := self.form_of(groups[group.position]))[1], family.structure)
            and _describe(form)[0] == family.rule
            for family in self.families
            for group in family.groups
        )


def _describe(form: Form) -> tuple[int, Ints, int]:
    """A form's rule, its structure, and the rows of working space that the rule needs."""
    if isinstance(form, Chain):
        moves = np.stack([form.sources, form.states, form.targets], axis=1).ravel()
        structure = np.concatenate([form.shape, starts_of(form.widths), form.starts, moves])
        return CHAIN, structure.astype(np.int64), 2 * int(form.widths.sum())
    return BAND if isinstance(form, Band) else TABLE, np.array(form.shape, np.int64), 2


def _cost(form: Form) -> int:
    columns = _logs(form).shape[1]
    return (
        max(form.shape) * (2 * columns + 2)
        if isinstance(form, Band)
        else columns * (3 if isinstance(form, Chain) else 1)
    )


def _logs(form: Form) -> Floats:
    logs = form.logs if isinstance(form, Band | Chain) else form.values
    return logs.reshape(len(logs), -1)


def _log_rows(form: Form) -> Floats:
    return _logs(form) if isinstance(form, Band | Chain) else form.log_potentials().reshape(len(form.values), -1)


def _row_peaks(logs: Floats) -> Floats:
    """Each row's greatest finite entry, or zero. NumPy is slow to reduce short rows, so those go by columns."""
    if logs.shape[1] > 16 or len(logs) < 1000:
        return finite_peak(logs, 1)
    peaks = functools.reduce(np.maximum, logs.T)
    return np.where(peaks == -math.inf, 0.0, peaks)[:, np.newaxis]


class Potentials:
    """The numbers of a model."""

    def __init__(self, model: Graph, families: Families) -> None:
        self.variables, groups = model.variables, model.factors
        self._families = families.families
        self._forms = [[families.form_of(groups[group.position]) for group in each.groups] for each in self._families]
        self.log_scale, self.spread, self.has_zeros, self.parameter_count = 0.0, 0.0, False, 0
        for each in map(self.parameters, range(len(self._families))):
            self.log_scale, self.spread = self.log_scale + each.log_scale, max(self.spread, each.spread)
            self.has_zeros, self.parameter_count = (
                self.has_zeros or each.has_zeros,
                self.parameter_count + each.logs.size,
            )
        self.log_prior = log_prior_of(model)
        for group in groups:
            if group.scopes.shape[1] == 0:
                self.log_scale += float(np.sum(model.log_table(group)))

    def parameters(self, family: int) -> Parameters:
        """Made anew each time, since on a large model a further copy of the tables is much of the memory."""
        return _parameters(self._families[family], self._forms[family])

    def log_priors(self, findings: Findings) -> Floats:
        return with_findings(self.log_prior, self.variables, findings)


def _parameters(family: Family, forms: list[Form]) -> Parameters:
    rows = [_log_rows(form) for form in forms]
    if len(rows) > 1:
        rows = [
            np.broadcast_to(each, (len(group), each.shape[1])) for each, group in zip(rows, family.groups, strict=True)
        ]
    logs = np.concatenate(rows)
    # A chain's potential is a product of one weight from each link, so each link is scaled by itself.
    links = forms[0].starts.tolist() if isinstance(forms[0], Chain) else [0, logs.shape[1]]
    log_scale = spread = 0.0
    for link in (logs[:, start:stop] for start, stop in zip(links, links[1:], strict=False)):  # noqa: RUF007
        peaks = _row_peaks(link)
        link -= peaks
        log_scale += float(peaks.sum()) * len(family.scopes) / len(logs)
        least = link.min(initial=0.0)
        spread -= float(least if least > -math.inf else link.min(where=link > -math.inf, initial=0.0))
    return Parameters(logs, log_scale, spread, family.rule == CHAIN or logs.min(initial=0.0) == -math.inf)
