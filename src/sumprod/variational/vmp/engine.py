"""The engine of variational message passing."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from sumprod.errors import QueryError, UnknownNameError, listing
from sumprod.model import options
from sumprod.variational import table
from sumprod.variational.engine import ModelEngine, Run
from sumprod.variational.flatness import check_proper
from sumprod.variational.model import Model
from sumprod.variational.posteriors import Posteriors
from sumprod.variational.vmp.ascent import Ascent
from sumprod.variational.vmp.starts import given_start


class VariationalEngine(ModelEngine):
    """Finds independent beliefs, one for each element, that raise a lower bound on the log evidence.

    Parameters
    ----------
    max_iterations, tolerance
        A run ends when an iteration raises the bound by at most `tolerance` times its size, which counts as at least
        the number of factors.
    seed, restarts
        Mixtures and products start at random. The answer is the run with the highest bound.
    start
        First values by name, in place of random ones: states for a categorical variable, means for a Gaussian.
    """

    method = "vmp"
    _bound = "lower"

    def __init__(
        self,
        model: Model,
        *,
        max_iterations: int = 2000,
        tolerance: float = 1e-12,
        seed: Any = 0,
        restarts: int = 1,
        start: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(model, max_iterations, tolerance)
        self._streams = options.generator(seed).spawn(options.count("restarts", restarts, 1))
        self._rules = []
        for plate in self._plates:
            rule = table.find("vmp", plate.factor)
            if rule is None:
                raise table.missing("vmp", plate.factor)
            self._rules.append(rule)
        check_proper(self._variables, self._plates)
        if start is not None and not isinstance(start, Mapping):
            raise QueryError(f"start is {start!r}. It must map the names of variables to values.")
        splits, self._start = {split.variable: split for split in self._splits}, {}
        named = {variable.name: variable for variable in [*self._variables, *splits]}
        for name, values in (start or {}).items():
            if name not in named:
                raise UnknownNameError(f"start names {name!r}. The unknown variables are {listing(list(named))}.")
            found, split = given_start(named[name], values), splits.get(named[name])
            if split is None:
                self._start[named[name]] = found
            elif split.kept:
                self._start[split.kept] = found[split.is_kept]

    def _run(self, stream: np.random.Generator) -> Ascent:
        rules = [rule.at(plate) for rule, plate in zip(self._rules, self._plates, strict=True)]
        # Copying a stream costs as much as an iteration of a small model, and only these draw from it.
        draws = any(rule.selector or rule.multiplied for rule in rules)
        return Ascent(self._variables, rules, copy.deepcopy(stream) if draws else stream, self._start)

    def _best(self) -> tuple[Posteriors, np.random.Generator]:
        runs = ((self._finished(self._run(stream)), stream) for stream in self._streams)
        return max(runs, key=lambda pair: pair[0].log_z)

    def _solve(self) -> Posteriors:
        return self._best()[0]

    def _watched(self) -> Run:
        return self._run(self._streams[0] if len(self._streams) == 1 else self._best()[1])
