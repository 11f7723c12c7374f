"""Plans: what a query will do and what that will cost, worked out from the structure alone."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints, starts_of
from sumprod.errors import listing
from sumprod.exact.fitting import Fit, whole
from sumprod.exact.storage import place_tensors
from sumprod.exact.tree import Tree, build_tree
from sumprod.exact.wiring import Wiring, wiring_of
from sumprod.model.display import Displayed
from sumprod.model.graphs import Graph
from sumprod.model.variables import Selection, Variables
from sumprod.runtime.memory import describe_bytes
from sumprod.structure.hypergraph import hypergraph_of, with_scope
from sumprod.structure.junction import JunctionTree, junction_tree
from sumprod.structure.ordering import Ordering, given_order, search_order

if TYPE_CHECKING:
    from sumprod.exact.slicing import Slicing

NOTHING = np.empty(0, np.int64)
# No tree is built past this many cells, where sizes could overflow. The order alone gives the figures.
_LARGEST_TREE = 2.0**52
_ORDERS_KEPT = 16
# Bytes for each tensor's share of the tree, the bounds and the planner's own arrays.
_BOOKKEEPING = 80


class Question(NamedTuple):
    """What a run must give. The beliefs of its targets, then its factors, then its probe, fill a row."""

    targets: Ints | None = None  # None is every variable.
    factors: Ints = NOTHING
    probe: Ints | None = None  # Any variables, whose joint belief is wanted.
    trace: bool = False  # States will be chosen after the pass to the root.
    gradients: bool = False  # The factors' gradients will be read, so cells that are zero matter too.


MARGINALS = Question()
TRACE = Question(NOTHING, trace=True)


class Blueprint(NamedTuple):
    """A plan in the form that kernels read. `tree` is None if it is far too large to build."""

    fit: Fit
    ordering: Ordering
    variables: Ints
    tree: Tree | None
    wanted: Ints
    first_columns: Ints  # One for each wanted leaf, and then the length of a row.
    workspace_cells: float
    constant_cells: float
    operations: float
    other_cells: float = 0.0  # Scratch, and the lists of states and places that loading makes.
    shared: bool = False  # Whether several programs are loaded from it.

    @property
    def memory(self) -> float:
        """The bytes that one case needs."""
        answer_cells = float(self.first_columns[-1])
        # Each cell of an answer has a column as well as a value.
        cells = self.workspace_cells + 2 * self.constant_cells + 2 * answer_cells + self.other_cells
        return 8.0 * cells + self.bookkeeping

    @property
    def bookkeeping(self) -> float:
        """The bytes that do not depend on the sizes of the tensors."""
        return 0.0 if self.tree is None else _BOOKKEEPING * len(self.tree.tensors)


class Planner:
    """Makes and remembers the plans of one structure. Engines that differ only in their numbers share one."""

    def __init__(self, model: Graph, order: Selection | None) -> None:
        self.whole = whole(hypergraph_of(model), model.variables.state_starts)
        self._order = model.variables.ordering(order)
        self._orderings: dict[Hashable, Ordering] = {}
        self._general: dict[bool, Blueprint] = {}

    @functools.cached_property
    def general_ordering(self) -> Ordering:
        """A first order for the whole model, with no search."""
        return self.ordering(self.whole, runs=0)

    @functools.cached_property
    def wiring(self) -> Wiring:
        """The whole model in the general order. Variables that the order leaves out come last."""
        graph, order = self.whole.graph, self.general_ordering.order
        return wiring_of(graph, np.append(order, np.setdiff1d(np.arange(len(graph.sizes)), order)))

    def general(self, trace: bool) -> Blueprint:
        """The plan that serves any evidence, for all marginals or for a trace."""
        if trace not in self._general:
            blueprint = self.blueprint(self.whole, TRACE if trace else MARGINALS, self.general_ordering)
            self._general[trace] = blueprint._replace(shared=True)
        return self._general[trace]

    def ordering(self, fit: Fit, runs: float) -> Ordering:
        """The order for a fit. It is the same whether or not it was remembered."""
        graph = fit.graph
        key = (
            graph.sizes.tobytes(),
            graph.factors.tobytes(),
            graph.members[len(self.whole.graph.members) :].tobytes(),
            runs,
        )
        found = self._orderings.get(key)
        if found is None:
            found = search_order(graph, runs) if self._order is None else given_order(graph, self._order)
            if len(self._orderings) >= _ORDERS_KEPT:
                self._orderings = {}
            self._orderings[key] = found
        return found

    def probed(self, fit: Fit, question: Question) -> Fit:
        """Add the question's probe as a factor of ones, whose belief is then the joint."""
        return fit if question.probe is None else fit._replace(graph=with_scope(fit.graph, question.probe))

    def blueprint(self, fit: Fit, question: Question, ordering: Ordering) -> Blueprint:
        """Plan a question on a fit that was `probed` for it."""
        graph, counts = fit.graph, self.whole.graph.sizes
        variables = graph.sizes.nonzero()[0].astype(np.int32)
        targets = variables if question.targets is None else question.targets
        wanted, lengths = variables.searchsorted(targets), counts[targets]
        if len(question.factors) or question.probe is not None:
            factors = question.factors if question.probe is None else np.append(question.factors, graph.factors[-1])
            wanted = np.append(wanted, len(variables) + graph.factors.searchsorted(factors))
            products = np.multiply.reduceat(np.append(counts[graph.members], 1), graph.starts[:-1], dtype=np.int64)
            lengths = np.append(lengths, np.where(graph.starts[1:] > graph.starts[:-1], products, 1)[factors])
        if not ordering.complete or ordering.cells > _LARGEST_TREE:
            separators = float((ordering.clique_cells / graph.sizes[ordering.order]).sum())
            operations = ordering.cells * (3 if len(wanted) else 1)
            return Blueprint(fit, ordering, variables, None, wanted, starts_of(lengths), separators, 0, operations)
        tree = build_tree(graph, variables, ordering, stepwise=question.trace)
        sizes = place_tensors.sized(30 * len(tree.tensors))(tree, len(variables), wanted, question.trace)
        return Blueprint(fit, ordering, variables, tree, wanted, starts_of(lengths), *sizes)


class Plan(Displayed):
    """What the exact engine will do for a query, and what it will cost. `engine.plan` makes one.

    Variables that the evidence or the zeros fix, or that the query does not need, are in no clique. In a plan with
    slices, the cliques and the memory are those of one slice, and the operations are those of all.

    Attributes
    ----------
    width
        The most variables in a clique, less one.
    largest_clique
        The most cells in a clique.
    operations
        The multiplications for one case.
    memory
        The bytes needed for one case.
    complete
        False if the search gave up on a hopeless model. The figures are then lower bounds, and `order` is cut short.
    slices
        How many parts are solved apart to stay within `max_memory`, or 1.
    sliced
        The variables that each slice fixes.
    """

    def __init__(self, variables: Variables, blueprint: Blueprint, slicing: "Slicing | None" = None) -> None:
        blueprint = blueprint if slicing is None else slicing.first
        self.slices = 1 if slicing is None else slicing.slices
        self.sliced = [] if slicing is None else [variables[variable] for variable in slicing.variables.tolist()]
        self._variables, self._graph, self._ordering = variables, blueprint.fit.graph, blueprint.ordering
        self.width = blueprint.ordering.width
        self.largest_clique = float(blueprint.ordering.clique_cells.max(initial=1))
        self.operations = float((slicing or blueprint).operations)
        self.memory = float((slicing or blueprint).memory)
        self.complete = blueprint.ordering.complete

    @property
    def order(self) -> list[str]:
        """Every variable, in the order of elimination. Those that are in no clique come first."""
        ids = np.append(np.flatnonzero(self._graph.sizes < 2), self._ordering.order)
        return [self._variables[variable] for variable in ids.tolist()]

    @property
    def cliques(self) -> list[list[str]]:
        """The junction tree's cliques."""
        return [[self._variables[variable] for variable in clique] for clique in self._junction.cliques]

    @property
    def edges(self) -> list[tuple[int, int]]:
        """The junction tree's edges, as places in `cliques`."""
        return list(self._junction.edges)

    @functools.cached_property
    def _junction(self) -> JunctionTree:
        return junction_tree(self._graph, self._ordering)

    def _grid(self) -> tuple[str, Sequence[str], list[list[str]]]:
        least = "" if self.complete else "at least "
        rows = [
            ["width", f"{least}{self.width}"],
            ["largest clique", f"{least}{_count(self.largest_clique)} cells"],
            ["operations", f"{least}{_count(self.operations)}"],
            ["memory", f"{least}{describe_bytes(self.memory)}"],
        ]
        rows += [["slices", f"{self.slices:,}, over {listing(self.sliced)}"]] * (self.slices > 1)
        return "", ["plan", "cost"], rows


def _count(number: float) -> str:
    return f"{number:,.0f}" if number < 1e9 and math.isfinite(number) else f"{number:.3g}"
