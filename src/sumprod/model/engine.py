"""The engine protocol: the questions that every method is asked in the same way."""

import copy
import math
import numbers
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import Semiring
from sumprod.errors import ConvergenceWarning, ImpossibleEvidenceError, QueryError, TooLargeError
from sumprod.model import options
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import UNOBSERVED, Findings, encode
from sumprod.model.graphs import Graph
from sumprod.model.groups import MAX_SCOPE, Factor, FactorGroup
from sumprod.model.results import (
    Assignment,
    Best,
    Layout,
    MaxMarginals,
    Posterior,
    Report,
    reported,
    table_over,
)
from sumprod.model.table import Table
from sumprod.model.variables import Selection
from sumprod.runtime.executors import IN_TURN
from sumprod.runtime.memory import check_room, memory_limit, usable_memory

OnError = Literal["raise", "mark"]
# The Python objects of one `Best`, and of the search for it.
_RESULT_BYTES = 1000


class Answer(NamedTuple):
    """What a method works out, as arrays with a first axis over cases. So are the report's fields, where they vary.

    A method whose total may be -inf for a possible case, as a lower bound may, must set `report.impossible`.
    """

    values: Any  # Numbers, or the positions of states.
    total: Floats  # log Z, or the best log score. It is -inf where the evidence is impossible.
    report: Report


class Engine:
    """Answers questions about a snapshot of a model. `sumprod.infer` makes one.

    Evidence is `{variable: state}`, with `{state: likelihood}` in place of a state for soft evidence;
    an `Evidence`; or a list of either for a batch. Impossible evidence raises, but a batch may be given
    `on_error="mark"`. Its impossible cases are then flagged in `report.impossible`, and have NaN for
    probabilities and None for states.

    An engine may be queried from several threads at once, and pickled.
    """

    method: ClassVar[str]
    # False when a fixed number of rounds was asked for.
    _warns = True
    # Where work that splits is run.
    _workers = IN_TURN

    def __init__(self, model: Graph, *, max_memory: float | str | None = None) -> None:
        model.check()
        self._model = model.copy()
        self.max_memory = memory_limit(max_memory)
        # Every method keeps a number for each state, though a variable with no table takes no room in the model.
        states = int(self._model.variables.state_starts[-1])
        if 8 * states > max(self.max_memory, usable_memory() / 2):
            self._reserve(8 * states, f"the {states:,} states of the model's variables")
        self._unobserved = np.full((1, len(model.variables)), UNOBSERVED, np.int32)
        self._everything = Layout(self._model, None)
        # Laying out one target takes as long as a small query does.
        self._single_targets: dict[str, Layout] = {}

    @property
    def model(self) -> Graph:
        """A copy of the model that this engine answers for."""
        return self._model.copy()

    def marginals(
        self, evidence: EvidenceLike = None, targets: Selection | None = None, *, on_error: OnError = "raise"
    ) -> Posterior:
        """The distribution of each target given the evidence. By default every variable is a target.

        Examples
        --------
        >>> import sumprod as sp
        >>> net = sp.BayesianNetwork()
        >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
        >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
        >>> sp.infer(net).marginals({"wet": "yes"}, targets=["rain"])
        log Z = -1.42711636 (exact)
        variable  state  probability
        rain      no     0.333333
        rain      yes    0.666667
        """
        findings = encode(evidence, self._model.variables, self._unobserved, self._reserve)
        layout = self._everything if targets is None else self._layout(targets)
        answer = self._marginals(findings, layout)
        report = self._checked(answer, findings, on_error)
        beliefs = _FactorBeliefs(self, findings, layout)
        return Posterior(layout, answer.values, answer.total, findings.batched, report, beliefs)

    def log_z(self, evidence: EvidenceLike = None) -> Any:
        """The natural log of the summed score of all assignments that agree with the evidence.

        It is a float with a `report`, or an array for a batch. Impossible evidence gives `-inf`.
        """
        findings = self._encode(evidence)
        answer = self._log_z(findings)
        report = self._checked(answer, findings, "mark")
        return reported(answer.total if findings.batched else answer.total[0, ...], report)

    def map(self, evidence: EvidenceLike = None, *, on_error: OnError = "raise") -> Best:
        """The assignment of all variables with the highest score, among those that agree with the evidence."""
        findings = self._encode(evidence)
        if findings.batched:
            cases = len(findings.observed)
            self._reserve(
                2.0 * findings.observed.nbytes, f"the assignments of {cases:,} cases", "Ask for fewer at once."
            )
        answer, upper_bound = self._map(findings)
        report = self._checked(answer, findings, on_error)
        return Best(self._assignment(answer.values, findings, (), report), answer.total, upper_bound)

    def marginal_map(self, variables: Selection, evidence: EvidenceLike = None, *, on_error: OnError = "raise") -> Best:
        """The best assignment of some variables, with the others summed out. `log_score` is the log of that sum.

        Examples
        --------
        The best state of `a` need not be its state in the best assignment of all:

        >>> import sumprod as sp
        >>> graph = sp.FactorGraph()
        >>> _ = graph.add_variable("a", ["off", "on"]), graph.add_variable("b", 2)
        >>> _ = graph.add_factor(["a", "b"], table=[[4, 0], [3, 3]])
        >>> engine = sp.infer(graph)
        >>> engine.map().assignment["a"], dict(engine.marginal_map(["a"]).assignment)
        ('off', {'a': 'on'})
        """
        findings = self._encode(evidence)
        ids = self._distinct(variables, ordered=False)
        # In the order of their ids, so that ties do not depend on how the variables were listed.
        scope = np.sort(ids)
        ids = scope if isinstance(variables, set | frozenset) else ids
        answer = self._marginal_map(findings, scope)
        report = self._checked(answer, findings, on_error)
        positions = answer.values[:, scope.searchsorted(ids)]
        return Best(self._assignment(positions, findings, (), report, ids), answer.total, answer.total)

    def top_k(self, count: int, evidence: EvidenceLike = None, *, on_error: OnError = "raise") -> list[Any]:
        """The `count` best assignments of all variables, as a list of `Best` with the best first.

        The list is shorter if fewer are possible. A batch gives a list for each case, which is empty if the
        case was marked impossible. Each `upper_bound` holds for the assignments that are not earlier in the list.

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.FactorGraph()
        >>> _ = graph.add_variable("a", ["off", "on"]), graph.add_variable("b", 2)
        >>> _ = graph.add_factor(["a", "b"], table=[[4, 0], [2, 3]])
        >>> [dict(best.assignment) for best in sp.infer(graph).top_k(5)]
        [{'a': 'off', 'b': '0'}, {'a': 'on', 'b': '1'}, {'a': 'on', 'b': '0'}]
        """
        if not isinstance(count, numbers.Integral) or count < 1:
            raise QueryError(f"The number of assignments must be a whole number from 1 up, not {count!r}.")
        findings, variables = self._encode(evidence), self._model.variables
        choices = np.where((findings.observed == UNOBSERVED).any(axis=0), variables.counts, 1)
        count = min(int(count), math.prod(choices[choices > 1][:64].tolist()))
        size = count * len(findings.observed) * (8.0 * len(variables) + _RESULT_BYTES)
        self._reserve(size, f"{count:,} assignments", "Ask for fewer.")
        answer, positions = self._top_k(findings, count)
        self._checked(answer, findings, on_error)
        lists = [
            [
                Best(Assignment(variables, row, (), answer.report), score, score)
                for row, score in zip(rows, scores[:, np.newaxis], strict=True)
                if score[0] > -math.inf
            ]
            for rows, scores in zip(positions, answer.values, strict=True)
        ]
        return lists if findings.batched else lists[0]

    def max_marginals(
        self, evidence: EvidenceLike = None, targets: Selection | None = None, *, on_error: OnError = "raise"
    ) -> MaxMarginals:
        """For each state of each target, the log score of the best assignment that has it."""
        findings, layout = self._encode(evidence), self._layout(targets)
        answer = self._max_marginals(findings, layout)
        report = self._checked(answer, findings, on_error)
        return MaxMarginals(layout, answer.values, answer.total, findings.batched, report)

    def joint(self, variables: Selection, evidence: EvidenceLike = None, *, on_error: OnError = "raise") -> Table:
        """The joint distribution of any variables given the evidence, with axes in the order given."""
        findings = self._encode(evidence)
        scope, shape = self._scope(variables, findings)
        answer = self._joint(findings, scope)
        report = self._checked(answer, findings, on_error)
        return table_over(self._model.variables, scope, answer.values.reshape(shape), report)

    def sample(
        self, count: int, evidence: EvidenceLike = None, *, seed: Any = None, on_error: OnError = "raise"
    ) -> Assignment:
        """Draw independent assignments given the evidence. `seed` is what `numpy.random.default_rng` takes."""
        if not isinstance(count, numbers.Integral) or count < 0:
            raise QueryError(f"The number of samples must be a whole number from 0 up, not {count!r}.")
        generator = options.generator(seed)
        findings = self._encode(evidence)
        self._reserve(4.0 * count * findings.observed.size, f"{count:,} samples")
        answer = self._sample(findings, int(count), generator)
        return self._assignment(answer.values, findings, ("sample",), self._checked(answer, findings, on_error))

    def reduce(self, semiring: Semiring, evidence: EvidenceLike = None, *, keep: Selection | None = None) -> Any:
        """Combine the factors with a semiring's `times`, and the assignments with its `plus`.

        Returns a float, an array for a batch, or a `Table` over the variables in `keep`.

        Examples
        --------
        Count the ways to colour a triangle with three colours:

        >>> import operator, sumprod as sp
        >>> graph = sp.FactorGraph()
        >>> x = graph.add_variables("x", shape=3, states=3)
        >>> _ = graph.add_factors([[0, 1], [1, 2], [0, 2]], table=1 - np.eye(3))
        >>> sp.infer(graph).reduce(sp.Semiring(operator.add, operator.mul, zero=0, one=1))
        6.0
        """
        if not isinstance(semiring, Semiring):
            raise QueryError(f"reduce needs an sp.Semiring, such as sp.semirings.SUM_PRODUCT, not {semiring!r}.")
        findings = self._encode(evidence)
        scope, shape = self._scope([] if keep is None else keep, findings)
        answer = self._reduce(semiring, findings, scope)
        values = answer.values.reshape(shape)
        if keep is None:
            return reported(values, answer.report)
        return table_over(self._model.variables, scope, values, answer.report)

    def predict(self, data: Any, targets: Selection | None = None, **options: Any) -> Any:
        """Answer a query for each row of a table, with the row's cells as evidence and its blanks summed out.

        Parameters
        ----------
        data
            A data frame of pandas, Polars or Arrow, or the path of a CSV file, a Parquet file or a folder of them.
        targets
            The variables to predict. Their own columns are not used as evidence. By default every column is used,
            and every variable is answered for.
        **options
            `answer`: "posterior", which adds a column for each state, such as "rain=yes"; "best", which adds the best
            joint assignment, as "rain_best", and its "log_score"; or "log_likelihood".
            `columns`: `{header: variable}` where they differ, and `{header: None}` for a column that is no evidence.
            `blanks`: more values that mean a blank, as a list or as a dict of lists by header.
            `on_error`: for unknown states and impossible rows. "raise"; "mark", which leaves the row without an answer
            and says why in the column "error"; or "blank". `unknown` sets it for unknown states alone.
            `prefix`: text to put before the name of each new column.
            `output`: a CSV or Parquet file to write, a batch of rows at a time. For a folder, a name with no suffix
            is a folder of Parquet files.
            `executor`: a `concurrent.futures` executor or a Dask client, whose workers each read files of the folder.

        Returns
        -------
        The same kind of frame with columns added. With `output`, a summary of what was written.

        Examples
        --------
        >>> import pandas as pd, sumprod as sp
        >>> net = sp.BayesianNetwork()
        >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
        >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
        >>> sp.infer(net).predict(pd.DataFrame({"wet": ["yes", None]}), targets=["rain"]).round(3)
           wet  rain=no  rain=yes
        0  yes    0.333     0.667
        1  NaN    0.800     0.200
        """
        return self._over_table("predict", data, targets, **options)

    def impute(self, data: Any, **options: Any) -> Any:
        """Fill the blanks of a table with each row's best joint assignment, as `map` gives it.

        It takes the data and the options of `predict`, but for `answer` and `prefix`.

        Examples
        --------
        >>> import pandas as pd, sumprod as sp
        >>> net = sp.BayesianNetwork()
        >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
        >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
        >>> sp.infer(net).impute(pd.DataFrame({"rain": [None, "no"], "wet": ["yes", None]}))
          rain  wet
        0  yes  yes
        1   no   no
        """
        return self._over_table("impute", data, **options)

    def _over_table(self, query: str, /, *arguments: Any, **keywords: Any) -> Any:
        # The one import from a higher layer: tables build on this protocol, and load Arrow.
        from sumprod.frames import predicting

        function = getattr(predicting, query)
        options.check_keywords(function, keywords, query)
        return function(self, *arguments, **keywords)

    def steps(self, evidence: EvidenceLike = None) -> Iterator[Any]:
        """Go through the message passing step by step."""
        self._cannot("steps")

    def with_log_tables(self, log_tables: Mapping[Factor, ArrayLike]) -> Self:
        """A new engine in which the given factors have new log potentials. It keeps this one's plans."""
        if not isinstance(log_tables, Mapping):
            raise QueryError(f"with_log_tables takes a dict, {{factor: log table}}, not a {type(log_tables).__name__}.")
        return self._with_model(self._model.with_log_tables(log_tables))

    def __repr__(self) -> str:
        return f"<{self.method} engine for {self._model!r}>"

    # A method overrides those of the following that it can answer.

    def _marginals(self, findings: Findings, layout: Layout) -> Answer:
        self._cannot("marginals")

    def _factor_marginals(self, findings: Findings, layout: Layout, group: FactorGroup) -> dict[int, Floats]:
        """The beliefs of a group, of shape (cases, factors, ...), and of any other that come cheaply with it."""
        self._cannot("factor marginals")

    def _posteriors(self, findings: Findings, layout: Layout) -> Answer:
        """Marginals whose totals need only tell which cases are possible."""
        return self._marginals(findings, layout)

    def _log_z(self, findings: Findings) -> Answer:
        return self._marginals(findings, self._layout([]))

    def _map(self, findings: Findings) -> tuple[Answer, Floats]:
        """The best assignments, and the upper bounds on their log scores."""
        self._cannot("map")

    def _marginal_map(self, findings: Findings, scope: Ints) -> Answer:
        """The best positions of the variables of `scope`, whose ids rise."""
        self._cannot("marginal_map")

    def _top_k(self, findings: Findings, count: int) -> tuple[Answer, Ints]:
        """`count` log scores a case, which end in `-inf` if fewer are possible, and an assignment for each."""
        self._cannot("top_k")

    def _gradients(self, findings: Findings) -> Answer:
        """The derivative of log Z in each potential of each factor, end to end. An impossible case has zeros."""
        self._cannot("derivatives")

    def _max_marginals(self, findings: Findings, layout: Layout) -> Answer:
        self._cannot("max_marginals")

    def _joint(self, findings: Findings, scope: Ints) -> Answer:
        self._cannot("joint")

    def _sample(self, findings: Findings, count: int, generator: "np.random.Generator") -> Answer:
        self._cannot("sample")

    def _reduce(self, semiring: Semiring, findings: Findings, scope: Ints) -> Answer:
        self._cannot("reduce")

    @classmethod
    def expands(cls, group: FactorGroup) -> bool:
        """Whether a group, too wide for its table, must be rewritten as small tables over hidden variables."""
        return False

    def _take_new_numbers(self) -> None:
        """Drop whatever was worked out from the old tables."""

    def _with_model(self, model: Graph) -> Self:
        """An engine with this one's plans, for a model that has the same scopes. It is not checked, or copied."""
        twin = copy.copy(self)
        twin._model, twin._everything, twin._single_targets = model, Layout(model, None), {}
        twin._take_new_numbers()
        return twin

    def _cannot(self, query: str) -> NoReturn:
        others = "'exact' can" if query == "steps" else "'exact' and 'enumerate' can"
        raise QueryError(f"The method {self.method!r} cannot answer {query}; {others}.")

    def _reserve(self, size: float, purpose: str, advice: str = "") -> None:
        check_room(size, self.max_memory, purpose, advice)

    def _encode(self, evidence: EvidenceLike) -> Findings:
        return encode(evidence, self._model.variables, self._unobserved, self._reserve)

    def _one_case(self, evidence: EvidenceLike, query: str) -> Findings:
        findings = self._encode(evidence)
        if findings.batched:
            raise QueryError(f"{query} takes one case, not a batch.")
        return findings

    def _layout(self, targets: Selection | None) -> Layout:
        if targets is None:
            return self._everything
        if type(targets) is list and len(targets) == 1 and type(targets[0]) is str:
            targets = targets[0]
        if type(targets) is str and targets in self._single_targets:
            return self._single_targets[targets]
        ids = self._model.variables.select(targets, ordered=False).ravel()
        layout = Layout(self._model, np.unique(ids) if len(ids) > 1 else ids.astype(np.int64))
        if type(targets) is str and targets in self._model.variables.named:
            self._single_targets[targets] = layout
        return layout

    def _distinct(self, variables: Selection, ordered: bool = True) -> Ints:
        names = self._model.variables
        ids = names.select(variables, ordered).ravel()
        if len(set(ids.tolist())) < len(ids):
            raise QueryError(f"{names[int(np.bincount(ids).argmax())]!r} is named twice.")
        return ids

    def _scope(self, variables: Selection, findings: Findings) -> tuple[Ints, tuple[int, ...]]:
        """The ids of a table's variables, and its shape with the axis of any batch."""
        names, scope = self._model.variables, self._distinct(variables)
        if len(scope) > MAX_SCOPE:
            raise TooLargeError(f"A table may have {MAX_SCOPE} variables, not {len(scope):,}.")
        shape = (*[len(findings.observed)] * findings.batched, *names.counts[scope].tolist())
        self._reserve(8.0 * math.prod(map(float, shape)), "the joint table")
        return scope, shape

    def _assignment(
        self, positions: Ints, findings: Findings, axes: tuple[str, ...], report: Report, ids: Ints | None = None
    ) -> Assignment:
        if findings.batched:
            return Assignment(self._model.variables, positions, ("case", *axes), report, ids)
        return Assignment(self._model.variables, positions[0], axes, report, ids)

    def _checked(self, answer: Answer, findings: Findings, on_error: OnError) -> Report:
        """Raise on impossible evidence or mark it, and give the report the shape of the query."""
        if on_error != "raise" and on_error != "mark":
            raise QueryError(f"on_error is {on_error!r}. It must be 'raise' or 'mark'.")
        report = answer.report
        if report.exact and not findings.batched and answer.total[0] > -math.inf and report.solver is None:
            return report
        impossible = answer.total == -math.inf if report.impossible is False else np.asarray(report.impossible)
        if impossible.any():
            if on_error == "raise":
                raise self._impossible(findings, int(impossible.argmax()))
            answer.values[impossible] = math.nan if answer.values.dtype.kind == "f" else -1
        fields = {"converged": report.converged | impossible, "iterations": report.iterations, "impossible": impossible}
        fields |= {name: getattr(report, name) for name in ("solver", "residual") if getattr(report, name) is not None}
        arrays: dict[str, Any] = {name: np.broadcast_to(value, impossible.shape) for name, value in fields.items()}
        report = report._replace(**{name: each if findings.batched else each.item() for name, each in arrays.items()})
        if self._warns and not arrays["converged"].all():
            cases = f" in {np.sum(~arrays['converged']):,} of {len(impossible):,} cases" * findings.batched
            message = f"{self.method!r} did not converge{cases} within {np.max(report.iterations):,} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return report

    def _impossible(self, findings: Findings, case: int) -> ImpossibleEvidenceError:
        variables, observed = self._model.variables, findings.observed[case]
        seen = np.flatnonzero(observed != UNOBSERVED).tolist()
        parts = [f"{variables[each]}={variables.states_of(each).name(observed[each])}" for each in seen[:12]]
        parts += [f"{len(seen) - 12:,} more"] * (len(seen) > 12) + ["soft evidence"] * bool(len(findings.weighed))
        if not parts:
            return ImpossibleEvidenceError("The model scores every assignment zero, even with no evidence.")
        where, advice = (
            (f" of case {case}", " on_error='mark' answers the other cases.") if findings.batched else ("", "")
        )
        return ImpossibleEvidenceError(
            f"The evidence{where} is impossible: {', '.join(parts)} has probability zero.{advice}"
        )


class _FactorBeliefs:
    """Works out factor marginals when they are first asked for, since most queries never need them."""

    __slots__ = ("engine", "findings", "known", "layout")

    def __init__(self, engine: Engine, findings: Findings, layout: Layout) -> None:
        self.engine, self.findings, self.layout = engine, findings, layout
        self.known: dict[int, Floats] = {}

    def __call__(self, group: FactorGroup) -> Floats:
        if group.position not in self.known:
            self.known |= self.engine._factor_marginals(self.findings, self.layout, group)
        return self.known[group.position]
