"""The scenes of one lab, and the answers to the page's questions. It knows nothing of HTTP."""

import os
import threading
from contextlib import nullcontext

from sumprod.errors import QueryError
from sumprod.lab.lessons import LESSONS
from sumprod.lab.runs import FIRST_ROUNDS, run_of
from sumprod.lab.scenes import Scene
from sumprod.lab.settings import ABILITIES, changed
from sumprod.lab.views import Json
from sumprod.model import options
from sumprod.runtime import jit_mode, progress

OWN = "model"


class Lab:
    """A user's model, if there is one, and then the lessons.

    Attributes
    ----------
    first
        The scene that the page opens on.
    activity
        What a slow request is doing, for the page to show.
    """

    def __init__(self, own: Scene | None = None, first: str | None = None) -> None:
        self.scenes = {} if own is None else {OWN: own}
        self.scenes |= {name: Scene(lesson, is_tiny=True) for name, lesson in LESSONS.items()}
        self.first = next(iter(self.scenes)) if first is None else options.choice("lesson", first, tuple(LESSONS))
        self.activity = ""
        # One run at a time bounds the memory, and lets scenes keep caches with no care for threads.
        self._turn = threading.Lock()

    def described(self, names: list[str] | None = None) -> Json:
        scenes = [{"name": name, **self.scenes[name].described()} for name in names or self.scenes]
        return {"scenes": scenes, "first": self.first, "abilities": ABILITIES}

    def run(self, request: object) -> Json:
        """Answer {"scene": name, "settings": changes, "rounds": count, "view": the name of the one that is held}."""
        if not isinstance(request, dict):
            raise QueryError("A request must be a JSON object.")
        scene = self.scenes[options.choice("scene", request.get("scene"), tuple(self.scenes))]
        settings = changed(scene.settings, request.get("settings", {}))
        rounds = options.count("rounds", request.get("rounds", FIRST_ROUNDS), 1)
        # A tiny model is quick enough as plain Python, so a first lesson never waits for the compiler.
        # Kikuchi's inner loops are not.
        interprets = scene.is_tiny and settings.method != "kikuchi" and "SUMPROD_JIT" not in os.environ
        with self._turn, jit_mode("off") if interprets else nullcontext():
            try:
                return run_of(scene, settings, rounds, request.get("view"))
            finally:
                self.activity = ""

    def note(self, stage: str, fraction: float | None) -> None:
        """A watcher of progress, which keeps `activity` up to date."""
        if stage == progress.COMPILING:
            self.activity = f"{stage}. This happens once, and may take a minute."
