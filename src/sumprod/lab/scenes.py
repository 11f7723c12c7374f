"""A lesson or a user's model, with the engines and the views that are kept from request to request."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sumprod.errors import QueryError, TooLargeError, listing
from sumprod.factors.forms import Chain
from sumprod.inference import infer
from sumprod.lab.lessons import Lesson
from sumprod.lab.settings import Settings
from sumprod.lab.views import Json
from sumprod.model import options
from sumprod.model.expansion import expand
from sumprod.model.graphs import Graph
from sumprod.show.drawing.diagram import legible
from sumprod.show.drawing.graphs import Window
from sumprod.structure.hypergraph import hypergraph_of
from sumprod.structure.ordering import search_order

MOST_VARIABLES, MOST_MESSAGE_ENTRIES, MOST_TABLE_ENTRIES = 5000, 200_000, 20_000_000
MOST_DRAWN = 300
# The cells of all cliques, up to which exact answers are worked out, and up to which their steps are.
MOST_EXACT_CELLS, MOST_STEPPED_CELLS = 1e8, 1e7
_MOST_WRITTEN_OUT = 1 << 12
# Every round of Kikuchi sweeps its regions many times, so their size also bounds its time.
_MAX_MEMORY, _MAX_REGION_MEMORY = "2GB", "64MB"
_ENGINES_KEPT = 8


class Scene:
    """One entry of the page's menu."""

    def __init__(self, lesson: Lesson, around: Sequence[int] = (), is_tiny: bool = False) -> None:
        self.lesson, self.window, self.is_tiny = lesson, Window(MOST_DRAWN, around), is_tiny
        self.settings = lesson.settings._replace(parameters={each.name: each.default for each in lesson.sliders})
        self.views: dict[str, Json] = {}
        self._model = functools.lru_cache(_ENGINES_KEPT)(self._build)
        self._engine = functools.lru_cache(_ENGINES_KEPT)(self._infer)

    def model(self, settings: Settings) -> Graph:
        return self._model(self._values(settings.parameters))

    def engine(self, settings: Settings, method: str, **choices: Any) -> Any:
        return self._engine(self._values(settings.parameters), method, **choices)

    def evidence(self, settings: Settings) -> dict[str, str]:
        """The findings by name. This also checks each id in the settings."""
        variables = self.model(settings).variables
        for variable in (settings.root, *(variable for variable, _ in settings.evidence)):
            if variable >= len(variables):
                raise QueryError(f"There is no variable {variable}. The ids run from 0 to {len(variables) - 1}.")
        for variable, state in settings.evidence:
            if state >= variables.count_of(variable):
                raise QueryError(
                    f"{variables[variable]!r} has no state {state}. It has {variables.count_of(variable)}."
                )
        return {variables[variable]: variables.states_of(variable).name(state) for variable, state in settings.evidence}

    @functools.cached_property
    def whole_cells(self) -> float:
        """The cells of a junction tree, from one quick search that stops once it is out of reach."""
        return self._cells([])

    def exact_fits(self, settings: Settings) -> bool:
        observed = [variable for variable, _ in settings.evidence]
        return self.whole_cells <= MOST_EXACT_CELLS or (bool(observed) and self._cells(observed) <= MOST_EXACT_CELLS)

    def described(self) -> Json:
        lesson, model = self.lesson, self.model(self.settings)
        return {
            "title": lesson.title,
            "text": lesson.text,
            "sliders": [slider._asdict() for slider in lesson.sliders],
            "settings": self.settings._asdict(),
            "firstRound": lesson.first_round,
            "variables": [
                {"name": legible(name), "states": [*map(legible, model.states(variable))]}
                for variable, name in enumerate(model.variables)
            ],
        }

    def _cells(self, observed: list[int]) -> float:
        model = self.model(self.settings)
        chains = [group for group in model.factors if isinstance(group.stated, Chain)]
        try:
            graph = hypergraph_of(expand(model, chains)[0] if chains else model)
        except TooLargeError:
            return math.inf
        graph.sizes[observed] = 1
        ordering = search_order(graph, 0, MOST_EXACT_CELLS)
        return ordering.cells if ordering.complete else math.inf

    def _values(self, parameters: Mapping[str, float]) -> tuple[float, ...]:
        sliders = {slider.name: slider for slider in self.lesson.sliders}
        for name in parameters.keys() - sliders:
            raise QueryError(f"There is no slider {name!r}. The sliders are {listing(list(sliders))}.")
        return tuple(
            options.number(name, parameters[name], each.least, each.most, f"from {each.least} to {each.most}")
            for name, each in sliders.items()
        )

    def _build(self, values: tuple[float, ...]) -> Graph:
        """Kinds of factor are written out where that is cheap, so that no engine needs hidden variables for them."""
        model = self.lesson.build(**{each.name: value for each, value in zip(self.lesson.sliders, values, strict=True)})
        model = model.copy()
        for group in model.factors:
            if group.kind is not None and len(group.shape) > 2 and math.prod(group.shape) <= _MOST_WRITTEN_OUT:
                model.replace_checked(group.with_tables(group.numbers))
        return model

    def _infer(self, values: tuple[float, ...], method: str, **choices: Any) -> Any:
        memory = _MAX_REGION_MEMORY if method == "kikuchi" else _MAX_MEMORY
        return infer(self._model(values), method, max_memory=memory, **choices)


def scene_of(model: Graph, title: str, around: Sequence[str] = ()) -> Scene:
    """A scene for a user's model, which must be small enough for the page to hold every message."""
    model.check()
    variables = model.variables
    if not len(variables):
        raise QueryError("The model has no variables, so there is nothing to watch.")
    _check_size(len(variables), MOST_VARIABLES, "variables")
    entries = int(variables.counts.sum()) + sum(len(group) * sum(group.shape) for group in model.factors)
    _check_size(entries, MOST_MESSAGE_ENTRIES, "entries in its messages and beliefs")
    cells = sum(len(group) * math.prod(group.shape) for group in model.factors if group.kind is None)
    _check_size(cells, MOST_TABLE_ENTRIES, "entries in its tables")
    size = f"{len(variables):,} variables and {model.factor_count:,} factors."
    text = (size, "Click a state to observe it, and a message to see what made it.")
    lesson = Lesson(legible(title), text, lambda: model)
    is_tiny = entries <= 150 and cells <= 500 and all(group.kind is None for group in model.factors)
    return Scene(lesson, np.ravel(variables.select(list(around))).tolist(), is_tiny)


def _check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLargeError(
            f"The model has {count:,} {what}, and the lab takes at most {most:,}. `sumprod draw` shows a part of any "
            "model, and `engine.steps` goes through its messages."
        )
