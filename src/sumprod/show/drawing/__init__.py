"""Drawings of models: `draw` chooses what to show, Graphviz places it, and a `Drawing` writes it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sumprod import structure
from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import FileError, QueryError
from sumprod.formats.storage import PathLike, as_path, writing
from sumprod.model import options
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import UNOBSERVED, Findings, encode
from sumprod.model.graphs import Graph, MarkovNetwork
from sumprod.model.results import Posterior
from sumprod.model.variables import Selection
from sumprod.show.drawing import graphs
from sumprod.show.drawing.dot import dot_of
from sumprod.show.drawing.graphs import Emphasis, Window
from sumprod.show.drawing.layout import Placed, place
from sumprod.show.drawing.png import png_of
from sumprod.show.drawing.svg import svg_of

KINDS = ("network", "moral", "factors", "junction-tree")
SUFFIXES = (".svg", ".png", ".dot", ".gv")
MOST_VARIABLES = 1000


class Drawing:
    """A picture of a model. It shows itself in a notebook, and `save` writes it."""

    __slots__ = ("_placed",)

    def __init__(self, placed: Placed) -> None:
        self._placed = placed

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences below the picture, such as which part of a large model it shows."""
        return self._placed.diagram.notes

    def to_svg(self) -> str:
        return svg_of(self._placed)

    def to_png(self) -> bytes:
        """It raises if no installed font has some character of a name."""
        return png_of(self._placed)

    def to_dot(self) -> str:
        """Graphviz source. `neato -n` keeps this drawing's places."""
        return dot_of(self._placed)

    def save(self, path: PathLike) -> None:
        """Write a `.svg`, `.png` or `.dot` file. A file of that name is replaced only by a whole one."""
        suffix = checked_suffix(path)
        content = self.to_png() if suffix == ".png" else (self.to_svg() if suffix == ".svg" else self.to_dot()).encode()
        with writing(as_path(path)) as file:
            file.write(content)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        diagram = self._placed.diagram
        return " ".join([f"<Drawing: {len(diagram.nodes):,} nodes, {len(diagram.edges):,} edges>", *self.notes])


def checked_suffix(path: PathLike) -> str:
    suffix = as_path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise FileError(f"Cannot save a drawing as {path}. The name must end in one of {', '.join(SUFFIXES)}.")
    return suffix


def draw(
    model: Graph,
    posterior: Posterior | None = None,
    *,
    evidence: EvidenceLike = None,
    kind: str | None = None,
    blanket: Selection | None = None,
    path: tuple[Selection, Selection] | None = None,
    around: Selection | None = None,
    radius: int | None = None,
    max_variables: int = 100,
) -> Drawing:
    """Draw a model, with its posteriors as bars.

    Parameters
    ----------
    posterior
        What `marginals` gave for one case. Each of its targets gets bars.
    evidence
        The findings to mark. By default they are those of the `posterior`. The beliefs of a step do not keep
        them, so a `path` beside those needs them here: `{}` if there are none.
    kind
        "network", "moral", "factors" or "junction-tree". The default is the model's own graph.
    blanket
        Highlight the Markov blanket of a variable, or of several.
    path
        Two variables, or two lists. Highlight a shortest path between them that the evidence leaves open.
    around, radius
        Draw only what lies near these variables: within `radius` steps, if that is given.
    max_variables
        A larger model is drawn in part, with a note that says so. In a junction tree it counts cliques.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
    >>> drawing = sp.draw(net, sp.infer(net).marginals({"wet": "yes"}))
    >>> drawing, ">0.667<" in drawing.to_svg()
    (<Drawing: 2 nodes, 1 edges>, True)
    """
    if not isinstance(model, Graph):
        advice = " Draw its to_factor_graph()." * hasattr(model, "to_factor_graph")
        raise QueryError(f"draw needs a graph of discrete variables, not a {type(model).__name__}.{advice}")
    own = "network" if isinstance(model, BayesianNetwork | MarkovNetwork) else "factors"
    kind = options.choice("kind", own if kind is None else kind, KINDS)
    window = _window(model, around, radius, max_variables)
    emphasis = Emphasis(_Marginals(model, posterior), _findings(model, posterior, evidence))
    if posterior is not None and evidence is not None:
        _check_agreement(model, emphasis)
    if posterior is not None and path is not None and evidence is None and _kept_findings(posterior) is None:
        raise QueryError(
            "Which paths are open depends on the evidence, which this posterior does not keep. "
            "Give it as `evidence` too, or evidence={} if there is none."
        )
    if kind == "junction-tree":
        if posterior is not None or blanket is not None or path is not None:
            raise QueryError("A junction tree marks evidence, but has no place for a posterior, a blanket or a path.")
        tree = structure.junction_tree(model)
        cliques = [_ids(model, clique) for clique in tree.cliques]
        return Drawing(place(graphs.junction_tree(model, cliques, tree.edges, emphasis, window), gap=16))
    emphasis, notes = _highlighted(model, emphasis, blanket, path)
    if posterior is not None and not posterior.report.converged:
        method = posterior.report.method
        ending = "the two passes are unfinished" if method == "exact" else f"{method} did not converge"
        notes += (f"Warning: {ending}, so the bars are those of the last step.",)
    if kind == "factors":
        diagram = graphs.factor_graph(model, emphasis, window)
    else:
        diagram = graphs.network(model, emphasis, window, directed=kind == "network")
    return Drawing(place(diagram._replace(notes=diagram.notes + notes), gap=22 if kind == "factors" else 32))


class _Marginals(Mapping[int, Floats]):
    """A posterior by the model's ids. Only the variables that are drawn are looked up."""

    def __init__(self, model: Graph, posterior: Posterior | None) -> None:
        self._model, self._posterior = model, posterior
        self._targets: Ints = np.arange(0)
        if posterior is not None:
            if not isinstance(posterior, Posterior):
                raise QueryError(f"posterior must be what marginals gave, not a {type(posterior).__name__}.")
            if posterior.to_numpy().ndim > 1:
                raise QueryError("A drawing shows one case, but this posterior is of a batch.")
            if posterior._layout.model.variables != model.variables:
                raise QueryError("The posterior is of a model with other variables or states.")
            if np.isnan(posterior.to_numpy()).any():
                raise QueryError("The posterior's evidence is impossible, so it has no bars to draw.")
            self._targets = posterior._layout.ids()

    def __getitem__(self, variable: int) -> Floats:
        at = np.searchsorted(self._targets, variable)
        if self._posterior is None or variable not in self._targets[at : at + 1]:
            raise KeyError(variable)
        return self._posterior[variable].to_numpy()

    def __iter__(self) -> Iterator[int]:
        return iter(self._targets.tolist())

    def __len__(self) -> int:
        return len(self._targets)


def _ids(model: Graph, selection: Any) -> list[int]:
    return model.variables.select(selection, ordered=False).ravel().tolist()


def _window(model: Graph, around: Selection | None, radius: int | None, most: int) -> Window:
    if options.count("max_variables", most, 1) > MOST_VARIABLES:
        raise QueryError(f"max_variables is {most:,}. A drawing holds at most {MOST_VARIABLES:,}.")
    if radius is not None and around is None:
        raise QueryError("radius counts steps from the variables in `around`, but none were given.")
    return Window(most, [] if around is None else _ids(model, around), options.optional_count("radius", radius, 0))


def _kept_findings(posterior: Posterior | None) -> Findings | None:
    """Where wide factors ran as chains of hidden variables, the posterior over all of them has the findings."""
    whole = getattr(posterior, "whole", posterior)
    return getattr(getattr(whole, "_factor_beliefs", None), "findings", None)


def _check_agreement(model: Graph, emphasis: Emphasis) -> None:
    """A state must not be marked as given beside bars that were worked out without it."""
    observed = {variable: state for variable, state in emphasis.findings.items() if state is not None}
    for variable, state in observed.items():
        if variable in emphasis.marginals and (share := emphasis.marginals[variable][state]) < 1 - 1e-6:
            raise QueryError(
                f"The evidence has {model.variables[variable]!r} = {model.variables.states_of(variable).name(state)!r}"
                f", but the posterior gives that {share:.3g}. Give the evidence that the posterior was made with."
            )


def _findings(model: Graph, posterior: Posterior | None, evidence: EvidenceLike) -> dict[int, int | None]:
    findings = _kept_findings(posterior)
    if findings is None or evidence is not None:
        findings = encode(evidence, model.variables, np.full((1, len(model.variables)), UNOBSERVED, np.int32))
    if findings.batched:
        raise QueryError("A drawing shows one case of evidence, not a batch.")
    observed = findings.observed[0, : len(model.variables)]
    seen = np.flatnonzero(observed != UNOBSERVED)
    return dict.fromkeys(findings.weighed.tolist()) | dict(zip(seen.tolist(), observed[seen].tolist(), strict=True))


def _highlighted(
    model: Graph, emphasis: Emphasis, blanket: Selection | None, path: tuple[Selection, Selection] | None
) -> tuple[Emphasis, tuple[str, ...]]:
    """Add a blanket or a path, with a note that says what the highlight means."""
    if blanket is not None and path is not None:
        raise QueryError("A drawing highlights a blanket or a path, not both.")
    if blanket is not None:
        focus, members = _ids(model, blanket), _ids(model, structure.markov_blanket(model, blanket))
        note = f"Thick outlines: the Markov blanket of {graphs.names(model, focus)}."
        return emphasis._replace(focus=focus, members=members), (note,)
    if path is None:
        return emphasis, ()
    if not isinstance(path, tuple | list) or len(path) != 2:
        raise QueryError(f"path is {path!r}. It must be a pair: two variables, or two lists of them.")
    first, second = _ids(model, path[0]), _ids(model, path[1])
    found = _open_path(model, first, second, emphasis.findings)
    ends = f"{graphs.names(model, first)} and {graphs.names(model, second)}"
    if found is None:
        note = f"No path is open between {ends}: they are independent{' given the evidence' * bool(emphasis.findings)}."
        return emphasis._replace(focus=first + second), (note,)
    emphasis = emphasis._replace(focus=[found[0], found[-1]], members=found, path=found)
    return emphasis, (f"Thick lines: an open path between {ends}.",)


def _open_path(
    model: Graph, first: list[int], second: list[int], findings: Mapping[int, int | None]
) -> list[int] | None:
    """Soft evidence acts as an observed child: it blocks no path, but opens the colliders above it."""
    given = [variable for variable, state in findings.items() if state is not None]
    if isinstance(model, BayesianNetwork) and len(given) < len(findings):
        model = model.copy()
        for variable in findings.keys() - given:
            name = f"finding {variable}"
            while name in model.variables:
                name += "'"
            model.add(name, 2, parents=[variable])
            given.append(model.variables.find(name))
    found = structure.open_path(model, first, second, given)
    return None if found is None else _ids(model, found)
