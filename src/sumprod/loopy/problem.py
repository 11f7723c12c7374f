"""A model made ready for sweeps, with its schedules, layouts and numbers kept from query to query."""

import functools
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.factors.forms import Form
from sumprod.loopy.arithmetic import Arithmetic
from sumprod.loopy.families import Families, Potentials
from sumprod.loopy.layout import Layout, Schedule
from sumprod.loopy.loading import Loaded
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.structure.incidence import Forests, Walk, breadth_first, colours, spanning_forests, wavefronts

PARALLEL, COLOURS, ORDERED, FROM_ROOTS = "parallel", "colours", "ordered", "from roots"
ORDERED_IN_FULL = "ordered, with every message sent"


class Structure:
    """What depends on the graph alone. Engines that differ only in their numbers share it."""

    def __init__(self, model: Graph, form_of: Callable[[FactorGroup], Form], order: Ints | None) -> None:
        self.families, self.order = Families(model, form_of), order
        self._schedules: dict[str, Schedule] = {PARALLEL: Schedule(None)}
        self._layouts: dict[tuple[str, int, bool, bool], Layout] = {}

    @functools.cached_property
    def walk(self) -> Walk:
        return breadth_first(self.families.incidence)

    @functools.cached_property
    def is_forest(self) -> bool:
        edges = sum(family.scopes.size for family in self.families.families)
        return edges < len(self.families.sizes) + self.families.count + 1 and self.walk.is_forest

    @functools.cached_property
    def forests(self) -> Forests:
        return spanning_forests(self.families.incidence)

    def schedule(self, name: str) -> Schedule:
        if name not in self._schedules:
            incidence = self.families.incidence
            if name == COLOURS:
                self._schedules[name] = Schedule(colours(incidence))
            else:
                given = np.arange(len(self.families.sizes)) if self.order is None else self.order
                order = self.walk.order if name == FROM_ROOTS else given
                self._schedules[name] = Schedule(
                    wavefronts(incidence, order), both_ways=True, sends_all=name == ORDERED_IN_FULL
                )
        return self._schedules[name]

    def layout(self, schedule: str, cases: int, ratios: bool, reweighted: bool) -> Layout:
        key = (schedule, cases, ratios, reweighted)
        if key not in self._layouts:
            weights = self.forests.weights if reweighted else None
            self._layouts[key] = Layout(self.families, self.schedule(schedule), cases, ratios, weights)
        return self._layouts[key]

    def sum_at_variables(self, values: Floats | Flags) -> Floats:
        """For each variable, the sum of a number for each of its places in a scope."""
        return np.bincount(self.families.incidence.members, values, len(self.families.sizes)).astype(float)

    def weighted_degrees(self, weights: Floats | None) -> Floats:
        """For each variable, the sum of its factors' weights."""
        if weights is None:
            return self.families.degrees.astype(float)
        return self.sum_at_variables(weights.repeat(np.diff(self.families.incidence.starts)))

    @functools.cached_property
    def root_weights(self) -> Floats:
        """How often each variable is a root of the forests. Otherwise it hangs from one of its factors."""
        hanging = self.weighted_degrees(self.forests.weights) - self.sum_at_variables(self.forests.parent_weights)
        return np.maximum(1 - hanging, 0)

    def ends(self, schedule: str, last: bool) -> Flags:
        """For each place in a scope, whether its variable is that scope's last in a schedule, or else its first."""
        stage_of = self.schedule(schedule).stage_of
        assert stage_of is not None
        extreme = np.maximum if last else np.minimum
        stages = [stage_of[family.scopes] for family in self.families.families]
        marks = [each == functools.reduce(extreme, each.T)[:, np.newaxis] for each in stages]
        return np.concatenate([np.empty(0, bool), *marks], axis=None)


class Problem:
    def __init__(self, model: Graph, structure: Structure) -> None:
        self.model, self.structure, self.families = model, structure, structure.families
        self.potentials = Potentials(model, structure.families)
        self._loaded: dict[tuple[str, int, Arithmetic, bool], Loaded] = {}

    def with_numbers_of(self, model: Graph) -> "Problem":
        """The problem of a model that differs in its tables. It keeps this one's structure where that still fits."""
        fits = self.families.fits(model)
        return Problem(model, self.structure if fits else Structure(model, self.families.form_of, self.structure.order))

    def loaded(self, schedule: str, cases: int, kind: Arithmetic, reweighted: bool = False) -> Loaded:
        key = (schedule, cases, kind, reweighted)
        if key not in self._loaded:
            layout = self.structure.layout(schedule, cases, not kind.averages, reweighted)
            self._loaded[key] = Loaded(layout, self.potentials, kind)
        return self._loaded[key]

    def matches(self, other: "Problem") -> bool:
        """Whether another problem's messages fit this one."""
        mine, theirs = self.families, other.families
        return mine is theirs or (
            np.array_equal(mine.sizes, theirs.sizes)
            and len(mine.families) == len(theirs.families)
            and all(
                np.array_equal(one.scopes, two.scopes) for one, two in zip(mine.families, theirs.families, strict=True)
            )
        )

    def bytes_shared(self) -> float:
        """About what the scopes and the parameters take, once laid out."""
        return 56.0 * sum(each.scopes.size for each in self.families.families) + 16.0 * self.potentials.parameter_count

    def bytes_a_case(self) -> float:
        """About what one case's messages, beliefs and answers take."""
        entries = sum(
            len(family.scopes) * sum(size - (size == 2) for size in family.shape) for family in self.families.families
        )
        return 8.0 * (entries + 8 * float(self.families.sizes.sum()))
