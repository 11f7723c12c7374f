"""The questions that can be asked of each row of a table, and the columns that hold their answers."""

from typing import Any

import numpy as np
import pyarrow as pa

from sumprod.algebra.arrays import Flags, Ints, runs
from sumprod.errors import QueryError
from sumprod.frames.cells import position_type
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.engine import Answer, Engine
from sumprod.model.findings import Findings
from sumprod.model.variables import Selection


class Query:
    """What is asked of each row. Its answers are held with a row for each new column, and a column for each case."""

    names: list[str]
    dtype: Any = np.float64
    # Whether an impossible row has an answer.
    answers_impossible = False
    # Whether the answers are the new columns just as they are.
    gives_numbers = True

    def __init__(self, engine: Engine, targets: Selection | None) -> None:
        self.engine, self.variables = engine, engine._model.variables
        self.has_targets = targets is not None
        self.ids = np.arange(len(self.variables)) if targets is None else engine._distinct(targets, ordered=False)
        if isinstance(targets, set | frozenset):
            self.ids.sort()
        if not len(self.ids):
            raise QueryError("There are no targets. Name one or more variables.")

    @property
    def withheld(self) -> set[int]:
        """The variables whose columns are not evidence."""
        return set(self.ids.tolist()) if self.has_targets else set()

    def ask(self, findings: Findings) -> Answer:
        raise NotImplementedError

    def values(self, answer: Answer) -> Any:
        """The answer as (new columns, cases)."""
        raise NotImplementedError

    def columns(self, values: Any, failed: Flags | None) -> list[Any]:
        """Arrow columns, which are null in the rows that failed."""
        return [pa.array(row, mask=failed) for row in values]


class Posteriors(Query):
    def __init__(self, engine: Engine, targets: Selection | None) -> None:
        super().__init__(engine, targets)
        variables, self.layout = self.variables, engine._layout(self.ids if self.has_targets else None)
        self.places = runs(self.layout.places(self.ids), variables.counts[self.ids])
        self.names = [
            f"{variables[target]}={state}"
            for target in self.ids.tolist()
            for state in variables.states_of(target).names
        ]

    def ask(self, findings: Findings) -> Answer:
        return self.engine._posteriors(findings, self.layout)

    def values(self, answer: Answer) -> Any:
        return answer.values.T[self.places] if self.has_targets else answer.values.T


class BestStates(Query):
    """The best joint assignment of the targets, with the other variables summed out, and its log score."""

    gives_numbers = False

    def __init__(self, engine: Engine, targets: Selection | None) -> None:
        super().__init__(engine, targets)
        self.scope = np.sort(self.ids)
        self.names = [f"{self.variables[target]}_best" for target in self.ids.tolist()] + ["log_score"]

    def ask(self, findings: Findings) -> Answer:
        if len(self.scope) == len(self.variables):
            return self.engine._map(findings)[0]
        return self.engine._marginal_map(findings, self.scope)

    def values(self, answer: Answer) -> Any:
        return np.vstack([answer.values.T[self.scope.searchsorted(self.ids)], answer.total])

    def columns(self, values: Any, failed: Flags | None) -> list[Any]:
        states = (pa.array(self.variables.states_of(target).names) for target in self.ids.tolist())
        best = [
            names.take(pa.array(row.astype(np.int32), mask=failed)) for names, row in zip(states, values, strict=False)
        ]
        return [*best, pa.array(values[-1], mask=failed)]


class Completions(Query):
    """The states of some variables in the best assignment of all."""

    gives_numbers = False

    def __init__(self, engine: Engine, ids: Ints) -> None:
        super().__init__(engine, ids)
        self.names = [self.variables[variable] for variable in ids.tolist()]
        self.dtype = position_type(self.variables.counts[ids])

    def ask(self, findings: Findings) -> Answer:
        return self.engine._map(findings)[0]

    def values(self, answer: Answer) -> Any:
        return answer.values.T[self.ids]


class LogLikelihoods(Query):
    """The log probability of a row's cells."""

    answers_impossible = True

    def __init__(self, engine: Engine, targets: Selection | None) -> None:
        if targets is not None:
            raise QueryError(
                "The log-likelihood is of a whole row, and takes no targets. To leave a column out, give "
                "columns={header: None}, or --ignore HEADER."
            )
        super().__init__(engine, None)
        self.names = ["log_likelihood"]
        self.log_z = 0.0 if isinstance(engine._model, BayesianNetwork) else float(engine.log_z())
        if self.log_z == -np.inf:
            raise engine._impossible(engine._encode(None), 0)

    def ask(self, findings: Findings) -> Answer:
        return self.engine._log_z(findings)

    def values(self, answer: Answer) -> Any:
        return answer.total[np.newaxis] - self.log_z


QUERIES = {"posterior": Posteriors, "best": BestStates, "log_likelihood": LogLikelihoods}
