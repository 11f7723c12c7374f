"""The double loop, which converges where plain sweeps do not, and an accelerated finish for it.

The part of each variable's entropy that counts negatively is replaced by its tangent at an anchor. What is left
is convex, and each variable's update minimises it exactly. Moving the anchors to the beliefs then lowers the free
energy. Its last digits come slowly, so stretches of it alternate with tries at Anderson's extrapolation, which are
thrown away unless they come nearer to a fixed point.
"""

from collections.abc import Iterator

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.loopy.run import Run
from sumprod.loopy.sweeps import CONVERGED, RUNNING, Goal

_FIRST_STRETCH, _MOST_INNER_SWEEPS = 200, 12
# A step of the extrapolation is some outer rounds of a fixed length, so that it is a smooth map.
_INNER_SWEEPS, _ROUNDS_A_STEP, _STEPS_A_CHECK = 3, 5, 8
_MOST_REMEMBERED, _REMEMBERED_CELLS = 40, 1e7
_LONGEST_JUMP, _SETBACK = 20.0, 3.0


def double_loop(run: Run, tolerance: float, watched: bool) -> Iterator[Run]:
    """Run one anchored case. Yields the plain state that it stands for: at the end, or at each check if watched."""
    stretch = _FIRST_STRETCH
    while True:
        for stride in [1] * stretch if watched else [stretch]:
            run.advance(stride, Goal(-1.0, _MOST_INNER_SWEEPS))
            plain = _checked(run, tolerance)
            if watched or _is_over(plain):
                yield plain
            if _is_over(plain):
                return
        trial, nearer = run.fork(), plain
        for _ in _extrapolate(trial, stretch):
            nearer = _checked(trial, tolerance)
            if _is_over(nearer):
                break
        if nearer.progress["residual"][0] < plain.progress["residual"][0]:
            run, plain = trial, nearer
        for each in (run, plain):
            each.progress["sweeps"] = trial.progress["sweeps"]
        if plain is nearer and _is_over(plain):
            yield plain
            return
        stretch += stretch // 2


def _is_over(run: Run) -> bool:
    return bool(run.progress["status"][0] != RUNNING)


def _checked(run: Run, tolerance: float) -> Run:
    """The same messages with plain beliefs.

    A small step says little here. The residual is the gap between beliefs.
    """
    plain = run.fork(anchored=False)
    plain.collect()
    plain.progress["residual"] = residual = plain.belief_gaps()[0]
    if residual <= tolerance:
        plain.progress["status"] = CONVERGED
    return plain


def _extrapolate(run: Run, sweeps: int) -> Iterator[None]:
    """Anderson's method: mix the last steps' results so that the mix of their changes is least. Pauses for checks."""
    messages, anchors, length = run.state.messages, run.state.anchors, _INNER_SWEEPS * _ROUNDS_A_STEP
    most = int(min(_MOST_REMEMBERED, max(_REMEMBERED_CELLS / len(messages), 3)))
    results: list[Floats] = []
    changes: list[Floats] = []
    least, steps = np.inf, sweeps // length
    for step in range(1, min(steps, int(run.progress["limit"][0] - run.progress["sweeps"][0] - 1) // length) + 1):
        run.progress["marked_at"] = run.progress["sweeps"]
        before = run.probabilities()[0]
        run.advance(length, Goal(-1.0, _INNER_SWEEPS), measures=False)
        if step % _STEPS_A_CHECK == 0 or step == steps:
            yield
        # Changes are of probabilities, since logs may rightly drift without end.
        point, change = (
            np.concatenate([messages, anchors], dtype=float),
            np.sqrt(run.probabilities()[0]) - np.sqrt(before),
        )
        size = float(np.sqrt(np.sum(change**2)))
        if not size <= _SETBACK * least and len(results) > 1:
            point, results, changes, least = results[-1], [], [], np.inf
        else:
            results, changes, least = [*results[1 - most :], point], [*changes[1 - most :], change], min(least, size)
            point = point + _jump(np.array(results), np.array(changes))
        if step < steps:
            messages[:], anchors[:] = np.split(point, [len(messages)])
            run.state.beliefs[:] = anchors


def _jump(results: Floats, changes: Floats) -> Floats:
    # einsum sums in one order, whereas a threaded matrix product may not.
    slopes = np.diff(changes, axis=0)
    gram = np.einsum("ik,jk->ij", slopes, slopes)
    if not 0 < np.trace(gram) < np.inf:
        return np.zeros(results.shape[1])
    gram += 1e-10 * np.trace(gram) / len(gram) * np.eye(len(gram))
    mix = np.linalg.solve(gram, np.einsum("ik,k->i", slopes, changes[-1]))
    with np.errstate(invalid="ignore"):
        jump = np.nan_to_num(-np.einsum("i,ik->k", mix, np.diff(results, axis=0)), posinf=0, neginf=0)
    return jump * min(1.0, _LONGEST_JUMP / max(float(np.abs(jump).max()), 1e-300))
