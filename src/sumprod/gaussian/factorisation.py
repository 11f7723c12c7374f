"""A triangular factor U of the free components' precision, U' U, and what follows from it."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, starts_of
from sumprod.gaussian import passes, rotations
from sumprod.gaussian.passes import FINE, Source, shape_of
from sumprod.gaussian.plan import Batch, Schedule
from sumprod.gaussian.results import triangle_starts
from sumprod.gaussian.rows import rows_of
from sumprod.gaussian.system import System
from sumprod.runtime import progress
from sumprod.runtime.kernels import Kernel
from sumprod.runtime.threads import for_each

# Limits on the condition number of the precision, once its diagonal is scaled to ones. Past the first, Cholesky's
# method keeps fewer than eight digits. Past the others, a method cannot tell the matrix from a singular one.
WELL_CONDITIONED, _SINGULAR_TO_CHOLESKY, _SINGULAR_TO_ROTATIONS = 1e8, 1e14, 1e26
_SOLVE_WORK_AT_ONCE = 4_000_000


class Factorisation:
    """The factor, by Cholesky's method. Linear factors for which that loses precision are redone by rotations.

    Vectors have an entry for each of `components`, and a first axis over cases. `rows` has the place in them of
    each of the model's components, or -1.
    """

    def __init__(self, system: System, schedule: Schedule) -> None:
        self._schedule, self._fronts, self.components = schedule, schedule.fronts, schedule.components
        self._factor = np.empty(self._fronts.factor_starts[-1])
        self.solver = "Cholesky"
        self.rows = np.full(system.size, -1)
        self.rows[self.components] = np.arange(len(self.components))
        diagonal = system.diagonal[self.components]
        row = self._eliminate(Source(system.terms, self.components, self.rows))
        if row == FINE:
            row = self._weakest(diagonal, WELL_CONDITIONED if system.precision is None else _SINGULAR_TO_CHOLESKY)
        if row != FINE and system.precision is None:
            self.solver = "rotations"
            self._triangulate(system.terms.weights.to_scipy(system.size)[:, self.components])
            pivots = self._pivots()
            row = self._weakest(diagonal, _SINGULAR_TO_ROTATIONS) if pivots.all() else int(pivots.argmin())
        if row != FINE:
            raise system.not_positive_definite(int(self.components[row]))
        self.log_determinant = 2 * float(np.log(self._pivots()).sum())

    def solve(self, vectors: Floats) -> Floats:
        """precision^-1 @ vector"""
        return self.colour(self.whiten(vectors))

    def whiten(self, vectors: Floats) -> Floats:
        """U'^-1 @ vector"""
        return self._substitute(passes.solve_upwards, vectors)

    def colour(self, vectors: Floats) -> Floats:
        """U^-1 @ vector, which gives standard noise the model's covariance."""
        return self._substitute(passes.solve_downwards, vectors)

    @functools.cached_property
    def triangles(self) -> Floats:
        """Each variable's covariance, laid out by `triangle_starts` in the order of elimination."""
        fronts, starts = self._fronts, triangle_starts(self._schedule.sizes)
        (stack, front), local, triangles = self._workspace(), np.empty(self._schedule.width), np.zeros(starts[-1])
        for first, stop, work, is_large in self._batches("Working out covariances", -1):
            arguments = fronts, first, stop, self._factor, stack, front, starts, triangles
            if self.solver == "rotations":
                rotations.invert_roots.sized(4 * work)(*arguments, local)
            elif is_large:
                self._invert_large(first, stack, front)
                passes.distribute.sized(work)(fronts, first, front, stack, starts, triangles)
            else:
                passes.invert.sized(work)(*arguments)
        return triangles

    def _workspace(self) -> tuple[Floats, Floats]:
        return np.empty(self._schedule.stack_size), np.empty(self._schedule.width**2)

    def _batches(self, stage: str, direction: int = 1) -> Iterator[Batch]:
        batches, done = self._schedule.batches, 0.0
        total = sum(batch.work for batch in batches)
        for batch in batches[::direction]:
            progress.report(stage, done / total)
            yield batch
            done += batch.work

    def _eliminate(self, source: Source) -> int:
        fronts, (stack, front) = self._fronts, self._workspace()
        places, lengths = np.empty(len(self.components), np.int64), np.diff(source.terms.weights.starts)
        # Many factors on few variables take longer to add up than to eliminate.
        assembly = float(lengths @ lengths)
        for first, stop, work, is_large in self._batches("Factorising"):
            if is_large:
                passes.assemble.sized(work + assembly)(fronts, first, source, stack, front, places)
                row = self._eliminate_large(first, stack, front)
            else:
                row = passes.eliminate.sized(work + assembly)(
                    fronts, first, stop, source, self._factor, stack, front, places
                )
            if row != FINE:
                return int(row)
        return FINE

    def _matrices(self, node: int, stack: Floats, front: Floats) -> tuple[Floats, Floats, Floats]:
        """A node's front, rows of U and message, transposed: LAPACK's matrices run down their columns."""
        fronts, (_, pivots, width) = self._fronts, shape_of(self._fronts, node)
        return (
            front[: width**2].reshape(width, width).T,
            self._factor[fronts.factor_starts[node] : fronts.factor_starts[node + 1]].reshape(pivots, width).T,
            stack[fronts.stack_starts[node] :][: (width - pivots) ** 2].reshape(width - pivots, width - pivots).T,
        )

    def _eliminate_large(self, node: int, stack: Floats, space: Floats) -> int:
        from scipy.linalg import blas, lapack

        (first, pivots, width), (front, lower, message) = (
            shape_of(self._fronts, node),
            self._matrices(node, stack, space),
        )
        corner, failed_at = lapack.dpotrf(front[:pivots, :pivots], lower=1)
        if failed_at:
            return first + failed_at - 1
        lower[:pivots] = corner
        if width > pivots:
            lower[pivots:] = side = blas.dtrsm(1.0, corner, front[pivots:, :pivots], side=1, lower=1, trans_a=1)
            message[...] = blas.dsyrk(-1.0, side, 1.0, front[pivots:, pivots:], lower=1)
        return FINE

    def _invert_large(self, node: int, stack: Floats, space: Floats) -> None:
        # NumPy has a BLAS of its own, whose threads would compete with SciPy's.
        from scipy.linalg import blas, lapack

        (_, pivots, width), (front, lower, message) = shape_of(self._fronts, node), self._matrices(node, stack, space)
        corner = lapack.dpotri(lower[:pivots], lower=1)[0]
        if width > pivots:
            gain = blas.dtrsm(-1.0, lower[:pivots], lower[pivots:], side=1, lower=1)
            side = blas.dgemm(1.0, message, gain)
            corner = blas.dgemm(1.0, gain, side, 1.0, corner, trans_a=1, overwrite_c=1)
            front[pivots:, pivots:], front[pivots:, :pivots], front[:pivots, pivots:] = message, side, side.T
        front[:pivots, :pivots] = corner.T
        np.copyto(front[:pivots, :pivots], corner, where=np.tri(pivots, dtype=bool))

    def _triangulate(self, weights: Any) -> None:
        fronts, (stack, front) = self._fronts, self._workspace()
        used = np.flatnonzero(np.diff(weights.indptr))
        nodes = np.searchsorted(fronts.first_rows, np.minimum.reduceat(weights.indices, weights.indptr[used]), "right")
        rows = rows_of(weights[used[np.argsort(nodes, kind="stable")]])
        firsts = starts_of(np.bincount(nodes - 1, minlength=len(fronts.first_rows) - 1))
        places, local = np.empty(len(self.components), np.int64), np.zeros(self._schedule.width)
        for first, stop, work, _ in self._batches("Factorising by rotations"):
            run = rotations.triangulate.sized(4 * work + len(rows.values))
            run(fronts, first, stop, rows, firsts, self._factor, stack, front, places, local)

    def _pivots(self) -> Floats:
        fronts = self._fronts
        counts = np.diff(fronts.first_rows)
        steps = (counts + np.diff(fronts.border_starts) + 1).repeat(counts)
        within = np.arange(len(self.components)) - fronts.first_rows[:-1].repeat(counts)
        return self._factor[fronts.factor_starts[:-1].repeat(counts) + within * steps]

    def _weakest(self, diagonal: Floats, limit: float) -> int:
        """FINE, or if the condition number passes a limit, the row that moves most along the loosest direction.

        Pivots alone cannot tell: rounding gives a large singular matrix a last pivot that looks healthy. One step of
        inverse iteration can.
        """
        if not len(diagonal):
            return FINE
        probe, scale = probe_of(len(diagonal)), np.sqrt(diagonal)
        with np.errstate(all="ignore"):
            response = self.solve((scale * probe)[np.newaxis])[0] * scale
            condition = np.square(response).sum() / (response * probe).sum()
        return FINE if 0 < condition < limit else int(np.nan_to_num(abs(response), nan=0, posinf=math.inf).argmax())

    def _substitute(self, substitution: Kernel[Any, None], given: Floats) -> Floats:
        vectors, work = np.array(given, order="C"), len(self._factor) + 20 * len(self.components) + 1
        run, step = substitution.sized(work * len(vectors)), max(1, _SOLVE_WORK_AT_ONCE // work)

        def task(start: int) -> None:
            run(self._fronts, self._factor, vectors[start : start + step], np.empty(self._schedule.width))

        if len(vectors) > step:
            for_each(task, range(0, len(vectors), step))
        else:
            task(0)
        return vectors


def probe_of(size: int) -> Floats:
    """A fixed vector that has a part along any direction that a model is likely to single out."""
    return np.random.default_rng(0).standard_normal(size)
