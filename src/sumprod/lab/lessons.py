"""The built-in lessons: a small model, its sliders, and a few lines on what to look for."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.factors import Parity
from sumprod.inference import infer
from sumprod.lab.settings import Settings
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import FactorGraph, Graph
from sumprod.model.groups import grid_edges

LAST = 10_000  # A round that stands for the end of any run.
_SPINS, _ANSWERS = ["down", "up"], ["no", "yes"]


class Slider(NamedTuple):
    name: str
    label: str
    least: float
    most: float
    step: float
    default: float


class Extras(NamedTuple):
    """What a lesson shows beside its model: labelled facts, and grey pictures with numbers from 0 to 1."""

    facts: Mapping[str, str] = {}
    pictures: Mapping[str, list[list[float]]] = {}


class Lesson(NamedTuple):
    """A model for each setting of the sliders. They change its numbers, never its structure."""

    title: str
    text: tuple[str, ...]
    build: Callable[..., Graph]
    sliders: tuple[Slider, ...] = ()
    settings: Settings = Settings()
    first_round: int = 1
    extras: Callable[[Graph, dict[str, str], Mapping[str, float]], Extras] = lambda *_: Extras()


def _spins(positions: list[tuple[float, float]], pairs: list[tuple[int, int]], coupling: float) -> FactorGraph:
    graph = FactorGraph()
    for number, position in enumerate(positions):
        graph.set_info(graph.add_variable(f"s{number + 1}", _SPINS), position=position)
    for one, other in pairs:
        graph.add_factor([one, other], log_table=coupling * np.array([[1, -1], [-1, 1]]), name=f"J{one + 1}{other + 1}")
    return graph


def _chain(coupling: float, field: float) -> Graph:
    graph = _spins([(place, 1.2 * (place % 2)) for place in range(4)], list(itertools.pairwise(range(4))), coupling)
    graph.add_factor(["s1"], log_table=[-field, field], name="h")
    return graph


def _frustrated(coupling: float, field: float) -> Graph:
    graph = _spins(
        [(0, -1.0), (-1.3, 0.75), (1.3, 0.75), (0, 0.15)], list(itertools.combinations(range(4), 2)), coupling
    )
    graph.add_factor(["s1"], log_table=[-field, field], name="h")
    return graph


def _rows(chances: Any) -> Floats:
    """A conditional table from the chances of "yes"."""
    return np.stack([1 - np.asarray(chances, float), chances], axis=-1)


def _explaining(burglary: float, earthquake: float) -> Graph:
    net = BayesianNetwork()
    net.add("burglary", _ANSWERS, table=_rows(burglary))
    net.add("earthquake", _ANSWERS, table=_rows(earthquake))
    net.add("alarm", _ANSWERS, ["burglary", "earthquake"], _rows([[0.005, 0.6], [0.9, 0.96]]))
    net.add("radio report", _ANSWERS, ["earthquake"], _rows([0.001, 0.9]))
    for name, position in zip(net.variables, [(0, 0), (1, 0), (0.5, 0.7), (1.5, 0.7)], strict=True):
        net.set_info(name, position=position)
    return net


def _ways_to_work(sun: float) -> Graph:
    net = BayesianNetwork()
    net.add("weather", ["sun", "cloud", "rain"], table=[sun, 0.55 * (1 - sun), 0.45 * (1 - sun)])
    net.add("travel", ["walk", "bus"], ["weather"], [[0.95, 0.05], [0.1, 0.9], [0.0, 1.0]])
    net.set_info("weather", position=(0, 0))
    net.set_info("travel", position=(1, 0))
    return net


def _two_kinds_of_best(model: Graph, evidence: dict[str, str], parameters: Mapping[str, float]) -> Extras:
    engine = infer(model)
    posterior = engine.marginals(evidence)
    likeliest = {name: model.states(name)[int(posterior[name].to_numpy().argmax())] for name in model.variables}

    def described(states: dict[str, str]) -> str:
        return f"{', '.join(states.values())}: probability {math.exp(engine.log_z(states) - posterior.log_z):.3f}"

    best = engine.map(evidence).assignment.to_dict()
    return Extras({"Best state of each": described(likeliest), "Best assignment": described(best)})


def _chest_clinic(smokers: float, travellers: float) -> Graph:
    """The network of Lauritzen and Spiegelhalter (1988)."""
    net = BayesianNetwork()
    net.add("asia", _ANSWERS, table=_rows(travellers))
    net.add("smoke", _ANSWERS, table=_rows(smokers))
    net.add("tub", _ANSWERS, ["asia"], _rows([0.01, 0.05]))
    net.add("lung", _ANSWERS, ["smoke"], _rows([0.01, 0.1]))
    net.add("bronc", _ANSWERS, ["smoke"], _rows([0.3, 0.6]))
    net.add("either", _ANSWERS, ["tub", "lung"], _rows([[0, 1], [1, 1]]))
    net.add("xray", _ANSWERS, ["either"], _rows([0.05, 0.98]))
    net.add("dysp", _ANSWERS, ["bronc", "either"], _rows([[0.1, 0.7], [0.8, 0.9]]))
    return net


_CODEWORD = np.array([0, 1, 1, 0, 0, 1, 1])
_BIT_POSITIONS = [(-2.6, -1.0), (2.6, -1.0), (0, -1.5), (0, 1.7), (-2.2, 0.85), (2.2, 0.85), (0, 0)]


def _received(flipped: float) -> Any:
    return _CODEWORD ^ (np.arange(1, 8) == round(flipped))


def _hamming(noise: float, flipped: float) -> Graph:
    graph = FactorGraph()
    for bit, (position, heard) in enumerate(zip(_BIT_POSITIONS, _received(flipped), strict=True), 1):
        graph.set_info(graph.add_variable(f"b{bit}", 2), position=position)
        graph.add_factor([f"b{bit}"], table=_rows(1 - noise if heard else noise), name=f"y{bit}")
    for power, name in enumerate("ABC"):
        graph.add_factor([f"b{bit}" for bit in range(1, 8) if bit >> power & 1], kind=Parity(), name=name)
    return graph


def _words(model: Graph, evidence: dict[str, str], parameters: Mapping[str, float]) -> Extras:
    words = {"Sent": _CODEWORD, "Received": _received(parameters["flipped"])}
    return Extras({label: " ".join(map(str, word)) for label, word in words.items()})


_CLEAN = np.array([list(row) for row in (*["###...."] * 3, *["#######"] * 3)]) == "#"
_CHANCES = np.random.RandomState(226).random_sample(_CLEAN.shape)


def _noisy(noise: float) -> Any:
    return _CLEAN ^ (noise > _CHANCES)


def _picture(noise: float, smoothing: float) -> Graph:
    graph = FactorGraph()
    for row, column in np.ndindex(_CLEAN.shape):
        graph.set_info(graph.add_variable(f"{'abcdefg'[column]}{row + 1}", ["light", "dark"]), position=(column, row))
    pixels = np.arange(_CLEAN.size).reshape(_CLEAN.shape)
    graph.add_factors(grid_edges(pixels), log_table=smoothing * np.eye(2), name="smooth")
    graph.add_factors(
        pixels.reshape(-1, 1), table=_rows(np.where(_noisy(noise), 1 - noise, noise).ravel()), name="seen"
    )
    return graph


def _pictures(model: Graph, evidence: dict[str, str], parameters: Mapping[str, float]) -> Extras:
    return Extras(pictures={"Clean": (1.0 * _CLEAN).tolist(), "Noisy": (1.0 * _noisy(parameters["noise"])).tolist()})


LESSONS = {
    "chain": Lesson(
        "Four spins in a chain",
        (
            "Each spin would like to agree with its neighbours, and a field pulls on the first alone.",
            "News of the field travels one link a round. A chain has no loop, so once the news has reached the far "
            "end, after three rounds, every belief is exact.",
        ),
        _chain,
        (Slider("coupling", "Coupling", -2, 2, 0.05, 1), Slider("field", "Field", -2, 2, 0.05, 0.7)),
    ),
    "explaining-away": Lesson(
        "Explaining away",
        (
            "The alarm has gone off, so a burglary and an earthquake have both become more likely.",
            "Now click “yes” under the radio report. The earthquake explains the alarm, and belief in a burglary "
            "falls, although the two causes were independent. Clear the alarm, and the report no longer matters.",
        ),
        _explaining,
        (
            Slider("burglary", "Chance of a burglary", 0.01, 0.5, 0.01, 0.05),
            Slider("earthquake", "Chance of an earthquake", 0.01, 0.5, 0.01, 0.05),
        ),
        Settings(evidence=((2, 1),)),
        LAST,
    ),
    "best": Lesson(
        "Best states, best assignment",
        (
            "Sun is the likeliest weather, and the bus the likeliest way to travel. Yet a bus ride in the sun is rare.",
            "Sums rank each variable's states by themselves. Change the rule to max: each state is then scored by "
            "the best assignment that has it, and the winners fit together.",
        ),
        _ways_to_work,
        (Slider("sun", "Chance of sun", 0.05, 0.95, 0.01, 0.4),),
        first_round=LAST,
        extras=_two_kinds_of_best,
    ),
    "frustration": Lesson(
        "A frustrated loop",
        (
            "Each spin wants to differ from all the others, which no loop of three allows. Press play: all overreact "
            "together, and the beliefs swing for ever.",
            "Raise the damping to 0.5, so that each message keeps half of its old value. They then settle, though "
            "not on the exact answer: converged does not mean correct.",
        ),
        _frustrated,
        (Slider("coupling", "Coupling", -1.5, 0, 0.05, -0.9), Slider("field", "Field", -1, 1, 0.05, 0.4)),
        first_round=12,
    ),
    "junction-tree": Lesson(
        "A junction tree",
        (
            "This chest clinic's network has a loop. Gathering its variables into cliques makes a tree, on which "
            "messages are exact. Each is a table over the variables that two cliques share.",
            "One pass collects towards the root, and a second distributes from it. Try another root, or change the "
            "method to belief propagation to see the loop and the error that it causes.",
        ),
        _chest_clinic,
        (
            Slider("smokers", "Share of smokers", 0.05, 0.95, 0.01, 0.5),
            Slider("travellers", "Share who visited Asia", 0.01, 0.95, 0.01, 0.01),
        ),
        Settings("exact", schedule="two-passes", root=3, evidence=((6, 1), (7, 1))),
        5,
    ),
    "code": Lesson(
        "A small code",
        (
            "A Hamming code sends seven bits, such that each of the checks A, B and C sees an even number of ones. "
            "The channel has flipped one.",
            "Each check tells each bit what the others imply, and a few rounds outvote the flipped bit. Now flip bit "
            "7, which is in every check: on such short loops the first round blames innocent bits too.",
        ),
        _hamming,
        (Slider("flipped", "Flipped bit (0 for none)", 0, 7, 1, 3), Slider("noise", "Noise", 0.01, 0.45, 0.01, 0.1)),
        extras=_words,
    ),
    "picture": Lesson(
        "A noisy picture",
        (
            "Each pixel trusts what was seen, and would also like to match its four neighbours. The darker a circle, "
            "the stronger the belief that its pixel is dark.",
            "Play, and watch lone specks fade. Too much smoothing wipes out the shape as well.",
        ),
        _picture,
        (Slider("noise", "Noise", 0.02, 0.45, 0.01, 0.15), Slider("smoothing", "Smoothing", 0, 3, 0.05, 1.1)),
        first_round=0,
        extras=_pictures,
    ),
}
