"""Which unobserved variable would tell most about a target."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import UnknownNameError, listing
from sumprod.explain.common import Explanation, overall, question
from sumprod.model.engine import Engine
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import UNOBSERVED
from sumprod.model.results import Report
from sumprod.model.variables import Selection, Variable, Variables

# A difference of two entropies that is below this share of them is rounding.
_ROUNDING = 1e-14


class Information(Explanation, Mapping[str, float]):
    """Each candidate's mutual information with the target given the evidence, in nats, from the greatest down."""

    __slots__ = ("_entropy", "_nats", "_target", "_variables")

    def __init__(
        self, variables: Variables, target: str, entropy: float, nats: dict[str, float], report: Report
    ) -> None:
        self._variables, self._target, self._entropy = variables, target, entropy
        self._nats, self._report = nats, report

    @property
    def entropy(self) -> float:
        """The target's entropy given the evidence, which is the most that any variable could tell."""
        return self._entropy

    def __getitem__(self, variable: Variable) -> float:
        name = self._variables[self._variables.find(variable)]
        if name not in self._nats:
            raise UnknownNameError(f"{name!r} was not a candidate. The candidates are {listing(list(self._nats))}.")
        return self._nats[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._nats)

    def __len__(self) -> int:
        return len(self._nats)

    def _all_rows(self) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        rows = ([name, nats, nats / self._entropy if nats else 0.0] for name, nats in self._nats.items())
        return ["variable", "information", "share"], rows

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        names, rows = self._all_rows()
        entropy = f"entropy = {self._entropy:.6g} nats" if self._entropy else "it is certain, so there is none to gain"
        heading = f"Information about {self._target}; {entropy} ({self._report.method})"
        return heading, names, rows if self._entropy else ()


def information(
    engine: Engine, target: Variable, evidence: EvidenceLike = None, *, candidates: Selection | None = None
) -> Information:
    """How much observing each variable is expected to lower the target's entropy, given the evidence.

    Mutual information is symmetric, so one query of all marginals for each state of the target serves every candidate.

    Parameters
    ----------
    candidates
        By default, every variable. The target, and variables whose state is observed, are always left out.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> _ = net.add("sky", ["clear", "grey"], parents=["rain"], table=[[0.6, 0.4], [0.1, 0.9]])
    >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
    >>> {name: round(nats, 3) for name, nats in sp.explain.information(sp.infer(net), "rain").items()}
    {'wet': 0.191, 'sky': 0.09}
    """
    variable, findings = question(engine, target, evidence, "information")
    variables, layout = engine._model.variables, engine._layout(candidates)
    own = engine._marginals(findings, engine._layout(variable))
    first = engine._checked(own, findings, "raise")
    states = np.flatnonzero(own.values[0])
    engine._reserve(len(states) * (4.0 * len(variables) + 32.0 * layout.width), "the marginals given each state")
    given = findings.of_cases(np.zeros(len(states), np.int64))._replace(batched=True)
    given.observed[:, variable] = states
    answer = engine._marginals(given, layout)
    report = overall(engine._checked(answer, given, "mark"))
    # An approximate method may give weight to a state that it finds impossible once that is observed.
    possible = ~np.isnan(answer.values).any(axis=1)
    weights, beliefs = own.values[0, states[possible]], answer.values[possible]
    weights = weights / weights.sum()

    ids, entropy = layout.ids(), float(_surprise(weights).sum())
    before = np.add.reduceat(_surprise(weights @ beliefs), layout.starts[:-1])
    after = np.add.reduceat(weights @ _surprise(beliefs), layout.starts[:-1])
    nats = np.where(before - after > _ROUNDING * before, np.minimum(before - after, entropy), 0.0)
    is_open = (findings.observed[0, ids] == UNOBSERVED) & (ids != variable)
    order = np.argsort(-nats, kind="stable")
    found = {variables[int(ids[place])]: float(nats[place]) for place in order[is_open[order]]}
    report = report._replace(converged=report.converged and first.converged)
    return Information(variables, variables[variable], entropy, found, report)


def _surprise(probabilities: Floats) -> Floats:
    """The terms of an entropy, -p ln p."""
    return np.abs(probabilities * np.log(np.where(probabilities > 0, probabilities, 1.0)))
