"""One run of an engine, with the exact answer beside it, in the form that the page reads.

Message `2 * link` goes from the link's first end to its second, and `2 * link + 1` comes back.
"""

import base64
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import QueryError, TooLargeError
from sumprod.exact.watching import TwoPasses
from sumprod.lab import views
from sumprod.lab.scenes import MOST_STEPPED_CELLS, Scene
from sumprod.lab.settings import Settings
from sumprod.lab.views import Json
from sumprod.loopy.segments import Segments
from sumprod.loopy.watching import Rounds
from sumprod.model.expansion import ExpandedEngine

FIRST_ROUNDS, MOST_ROUNDS = 30, 500
# A reply holds at most this many numbers, and its rounds take at most about this many products.
_MOST_NUMBERS, _MOST_PRODUCTS = 6_000_000, 2e9
_MOST_ENTRIES_SHOWN = 32


class _Frames(NamedTuple):
    view: str
    beliefs: list[Floats]
    free_energies: list[float]
    ending: str  # "converged", "finished", "limit", or "" if there is more to ask for.
    messages: Json
    first: int = 0  # The number of the first frame's round.


class _Exact(NamedTuple):
    beliefs: Floats
    free_energy: float
    best: list[int] | None


def run_of(scene: Scene, settings: Settings, wanted: int = FIRST_ROUNDS, held_view: object = None) -> Json:
    """The start and the first `wanted` rounds, or fewer at a limit. The view is left out if the page holds it."""
    evidence, model = scene.evidence(settings), scene.model(settings)
    exact = _exact(scene, settings, evidence)
    play = {"exact": _two_passes, "kikuchi": _regions}.get(settings.method, _rounds)
    frames = play(scene, settings, evidence, wanted)
    if frames.view not in scene.views:
        scene.views[frames.view] = views.factor_view(model, scene.window)
    beliefs = np.array(frames.beliefs)
    return {
        "settings": settings._asdict(),
        "view": None if held_view == frames.view else scene.views[frames.view],
        "first": frames.first,
        "ending": frames.ending,
        "beliefs": _packed(beliefs),
        "freeEnergies": _finite(frames.free_energies),
        "errors": exact and _finite(np.abs(beliefs - exact.beliefs).max(axis=1).tolist()),
        "exact": exact and {"beliefs": _packed(exact.beliefs), "freeEnergy": exact.free_energy, "best": exact.best},
        "messages": frames.messages,
        "extras": scene.lesson.extras(model, evidence, settings.parameters)._asdict(),
    }


def _packed(numbers: Floats | list[Floats]) -> str:
    """Little-endian floats in base 64, which is many times quicker to write and to read than decimals."""
    return base64.b64encode(np.asarray(numbers, "<f8").tobytes()).decode()


def _finite(numbers: Iterable[float]) -> list[float | None]:
    return [float(number) if math.isfinite(number) else None for number in numbers]


def _exact(scene: Scene, settings: Settings, evidence: dict[str, str]) -> _Exact | None:
    """The marginals or, for maxima, the max-marginals scaled to sum to one. None if they cost too much."""
    if not scene.exact_fits(settings):
        return None
    engine = scene.engine(settings, "exact")
    try:
        if settings.rule == "sum":
            posterior = engine.marginals(evidence)
            return _Exact(posterior.to_numpy(), -posterior.log_z, None)
        scores, best = engine.max_marginals(evidence), engine.map(evidence)
    except TooLargeError:
        return None
    segments = Segments(scene.model(settings).variables.counts)
    beliefs = segments.shares(segments.centred(scores.to_numpy()[np.newaxis]))[0]
    return _Exact(beliefs, -best.log_score, best.assignment.to_numpy().tolist())


def _most_rounds(scene: Scene, settings: Settings) -> int:
    model = scene.model(settings)
    numbers = model.variables.counts.sum() + 2 * sum(len(group) * sum(group.shape) for group in model.factors)
    products = sum(
        len(group) * len(group.shape) * (math.prod(group.shape) if group.kind is None else sum(group.shape) ** 2)
        for group in model.factors
    )
    return max(2, int(min(MOST_ROUNDS, _MOST_NUMBERS / numbers, _MOST_PRODUCTS / (products + 1))))


def _without_hidden_variables(engine: object, method: str) -> None:
    if isinstance(engine, ExpandedEngine):
        raise QueryError(
            f"Under {method!r} this model's widest factors run as chains of hidden variables, which the lab cannot "
            "draw. Belief propagation takes them as they are."
        )


def _rounds(scene: Scene, settings: Settings, evidence: dict[str, str], wanted: int) -> _Frames:
    most = _most_rounds(scene, settings)
    tuning = {} if settings.method == "mean-field" else {"schedule": settings.schedule, "damping": settings.damping}
    engine = scene.engine(settings, settings.method, max_iterations=most, **tuning)
    _without_hidden_variables(engine, settings.method)
    watched = Rounds(engine, evidence, settings.rule == "max")
    rounds = list(itertools.islice(watched, min(wanted, most) + 1))
    messages = {
        "kind": "rounds",
        "stages": watched.stages.tolist(),
        "toFactors": _packed([each.to_factors for each in rounds]),
        "toVariables": _packed([each.to_variables for each in rounds]),
    }
    ending = "converged" if rounds[-1].converged else "" if wanted < len(rounds) <= most else "limit"
    return _Frames(
        "factors", [each.beliefs for each in rounds], [each.free_energy for each in rounds], ending, messages
    )


def _regions(scene: Scene, settings: Settings, evidence: dict[str, str], wanted: int) -> _Frames:
    # Each of these rounds is an inner loop of many sweeps.
    most = max(2, _most_rounds(scene, settings) // 4)
    engine = scene.engine(settings, "kikuchi", max_iterations=most, tolerance=1e-6)
    _without_hidden_variables(engine, settings.method)
    beliefs, energies, converged = [], [], False
    for step in itertools.islice(engine.steps(evidence), min(wanted, most)):
        beliefs.append(step.beliefs.to_numpy())
        energies.append(step.free_energy)
        converged = step.beliefs.report.converged
    ending = "converged" if converged else "" if wanted <= len(beliefs) < most else "limit"
    return _Frames("factors", beliefs, energies, ending, {"kind": "none"}, first=1)


def _two_passes(scene: Scene, settings: Settings, evidence: dict[str, str], wanted: int) -> _Frames:
    if scene.whole_cells > MOST_STEPPED_CELLS:
        raise TooLargeError(
            f"This model's junction tree has more than {MOST_STEPPED_CELLS:,.0f} cells, too many to step through. "
            "Choose another method."
        )
    engine, model = scene.engine(settings, "exact"), scene.model(settings)
    _without_hidden_variables(engine, settings.method)
    passes = TwoPasses(engine, evidence, settings.root, settings.rule == "max")
    view, links = ("factors", views.factor_links(model)) if passes.is_forest else ("cliques", passes.links)
    if not passes.is_forest and view not in scene.views:
        scene.views[view] = views.clique_view(model, passes.scopes, links, scene.window)
    numbers = {ends: 2 * link for link, ends in enumerate(links)}
    numbers |= {ends[::-1]: number + 1 for ends, number in numbers.items()}
    most = max(2, int(_MOST_NUMBERS / (model.variables.counts.sum() + 2 * _MOST_ENTRIES_SHOWN)))
    beliefs, energies, sent = [], [], []
    for moment in itertools.islice(passes, min(wanted, most) + 1):
        beliefs.append(moment.beliefs)
        energies.append(moment.free_energy)
        if moment.sender >= 0:
            sent.append({"message": numbers[moment.sender, moment.receiver], **_largest(moment.message.ravel())})
    ending = "finished" if len(sent) == len(numbers) else "" if len(sent) < most else "limit"
    messages = {"kind": "passes", "root": passes.root, "sent": sent}
    return _Frames(view, beliefs, energies, ending, messages)


def _largest(message: Floats) -> Json:
    """A message's entries and their places in its table. A large one keeps only its greatest."""
    cells = np.sort(np.argsort(-message, kind="stable")[:_MOST_ENTRIES_SHOWN])
    return {"cells": cells.tolist(), "values": _finite(message[cells].tolist()), "size": message.size}
