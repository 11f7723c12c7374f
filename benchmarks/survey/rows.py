"""How a row of the survey is stated.

A row is a generator that takes a size and a seeded source of random numbers. It makes its input, and yields the call to
time. If it has a peer, it then imports and prepares that, and yields the peer's call. Either call may come paired with
an untimed function that puts its answer in the form to compare. Rows run in an empty folder.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

SEED = 4071


class Side(NamedTuple):
    call: Callable[[], Any]
    convert: Callable[[Any], Any] = lambda answer: answer


class Row(NamedTuple):
    title: str  # It ends with what the size counts.
    prepare: Callable[[int, np.random.Generator], Iterator[Any]]
    usual: int
    peer: str = ""
    job: str = ""  # Another benchmark that has the peer.
    tiny: int = 6
    needs: float = 10  # How much more work ten times the size must take.
    tolerance: float = 1e-6

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.tiny, self.usual, 10 * self.usual

    def sides(self, size: int) -> Iterator[Side]:
        """Ours, and then the peer's, which is not prepared until it is asked for."""
        for side in self.prepare(size, np.random.default_rng(SEED)):
            yield Side(*side) if isinstance(side, tuple) else Side(side)


class Area:
    """The rows of one table. Calling it gives a decorator that adds a row."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def __call__(self, title: str, usual: int, peer: str = "", **options: Any) -> Callable[[Any], None]:
        return lambda prepare: self.rows.append(Row(title, prepare, usual, peer, **options))

    def on(self, make: Callable[[int], Any], title: str, usual: int, call: Callable[[Any], Any], **options: Any):
        """Add a row with no peer, which is one call on the input that `make` gives for a size."""

        def prepare(size, random):
            made = make(size)
            yield lambda: call(made)

        self(title, usual, **options)(prepare)


def agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Whether two answers have one shape and the same contents. The tolerance is both absolute and relative."""
    if isinstance(ours, Mapping):
        return ours.keys() == theirs.keys() and all(agree(ours[key], theirs[key], tolerance) for key in ours)
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(agree(*pair, tolerance) for pair in zip(ours, theirs, strict=True))
    if isinstance(ours, str | set):
        return ours == theirs
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, tolerance, tolerance)
