"""What a page may ask for. Everything in a request is checked here, before any work is done."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sumprod.errors import QueryError, listing
from sumprod.model import options

METHODS = ("bp", "trw", "mean-field", "kikuchi", "exact")
RULES = ("sum", "max")
SCHEDULES = ("parallel", "sequential", "two-passes")
# What each method can do. The first of each is its default.
ABILITIES: dict[str, dict[str, Any]] = {
    "bp": {"rules": RULES, "schedules": SCHEDULES[:2], "damps": True},
    "trw": {"rules": RULES[:1], "schedules": SCHEDULES[:2], "damps": True},
    "mean-field": {"rules": RULES[:1], "schedules": SCHEDULES[1:2], "damps": False},
    "kikuchi": {"rules": RULES[:1], "schedules": SCHEDULES[1:2], "damps": False},
    "exact": {"rules": RULES, "schedules": SCHEDULES[2:], "damps": False},
}


class Settings(NamedTuple):
    """One run. Variables and states go by position, so that no name need travel back from the page."""

    method: str = "bp"
    rule: str = "sum"
    schedule: str = "parallel"
    damping: float = 0.0
    root: int = 0
    evidence: tuple[tuple[int, int], ...] = ()
    parameters: Mapping[str, float] = {}


def changed(settings: Settings, changes: object) -> Settings:
    """Apply a request's settings. What it leaves out stays, unless the method cannot use it."""
    if not isinstance(changes, dict):
        raise QueryError("The settings must be a JSON object.")
    for name in changes.keys() - Settings._fields:
        raise QueryError(f"There is no setting {name!r}. The settings are {listing(Settings._fields)}.")
    by_schedule = {"two-passes": "exact"}.get(str(changes.get("schedule")), settings.method)
    if by_schedule == "exact" and changes.get("schedule") in SCHEDULES[:2]:
        by_schedule = "bp"
    method = options.choice("method", changes.get("method", by_schedule), METHODS)

    def chosen(name: str, old: str) -> str:
        allowed = ABILITIES[method][f"{name}s"]
        return options.choice(
            f"Under {method!r}, {name}", changes.get(name, old if old in allowed else allowed[0]), allowed
        )

    damping = options.fraction("damping", changes.get("damping", settings.damping * ABILITIES[method]["damps"]))
    if damping and not ABILITIES[method]["damps"]:
        raise QueryError(f"The method {method!r} takes no damping. Those that do are 'bp' and 'trw'.")
    parameters = changes.get("parameters", {})
    if not isinstance(parameters, dict):
        raise QueryError("parameters must map each slider's name to a number.")
    return Settings(
        method,
        chosen("rule", settings.rule),
        chosen("schedule", settings.schedule),
        damping,
        options.count("root", changes.get("root", settings.root), 0),
        _pairs(changes.get("evidence", settings.evidence)),
        {**settings.parameters, **parameters},
    )


def _pairs(evidence: Any) -> tuple[tuple[int, int], ...]:
    if not isinstance(evidence, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in evidence
    ):
        raise QueryError("evidence must be a list of pairs: a variable's id, and a state's position.")
    pairs = [(options.count("variable", variable, 0), options.count("state", state, 0)) for variable, state in evidence]
    if len(dict(pairs)) < len(pairs):
        raise QueryError("The evidence names a variable twice.")
    return tuple(pairs)
