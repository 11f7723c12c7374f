"""The engine of expectation propagation."""

from sumprod.errors import QueryError
from sumprod.model import options
from sumprod.model.results import Report
from sumprod.variational import table, vmp  # noqa: F401  (vmp enters the conjugate rules in the table)
from sumprod.variational.engine import ModelEngine
from sumprod.variational.ep.layout import lay_out
from sumprod.variational.ep.run import Propagation
from sumprod.variational.flatness import check_proper
from sumprod.variational.model import Model
from sumprod.variational.plates import Plate
from sumprod.variational.posteriors import Posteriors


class ExpectationEngine(ModelEngine):
    """Finds beliefs that have the moments of every factor's tilted distribution.

    Parameters
    ----------
    max_iterations, tolerance
        An iteration is a sweep backward and one forward. A run ends when one moves no mean by more than `tolerance`
        sds, and no precision by more than that fraction.
    damping
        The weight of the old message. By default sites that are updated in turn have none and those that are updated
        together have a half. They lose it near the end if that is faster, and a run that stops improving gets more.
    """

    method = "ep"

    def __init__(
        self, model: Model, *, max_iterations: int = 1000, tolerance: float = 1e-8, damping: float | None = None
    ) -> None:
        super().__init__(model, max_iterations, tolerance)
        self._damping = None if damping is None else options.fraction("damping", damping)
        self._sites: list[tuple[table.Rule, Plate]] = []
        self._conjugate: list[tuple[table.Rule, Plate]] = []
        for plate in self._plates:
            if exact := _exact_rule(plate):
                self._conjugate.append((exact, plate))
            elif not plate.factor.selector and (found := table.find("ep", plate.factor)):
                self._sites.append((found, plate))
            else:
                raise table.missing(
                    "ep", plate.factor, ", with no choice, and any rule of 'vmp' that meets one unknown"
                )
        # Scalars need no check, since flat messages leave their beliefs flat.
        if any(variable.family == "vector_gaussian" for variable in self._variables):
            check_proper(self._variables, self._plates)
        self._layout = lay_out(self._variables, [plate for _, plate in self._sites])

    def filter(self) -> Posteriors:
        """Visit each site once, in the order of the steps: assumed-density filtering.

        `log_z` is then the sum of each site's log probability given the sites before it.

        Examples
        --------
        >>> import sumprod as sp
        >>> m = sp.Model()
        >>> m.greater("positive", m.gaussian("x", mean=0, sd=1))
        >>> round(sp.infer(m, "ep").filter()["x"].mean, 4)
        0.7979
        """
        run = self._watched()
        if not run.is_sequential:
            raise QueryError("filter takes Gaussian, greater, interval and probit factors over scalars. Use marginals.")
        return self._completed(run.filtered(Report("ep", run.is_exact, solver="filter")))

    def _watched(self) -> Propagation:
        rules, conjugate = ([rule.at(plate) for rule, plate in pairs] for pairs in (self._sites, self._conjugate))
        return Propagation(self._variables, self._layout, rules, conjugate, self._damping)


def _exact_rule(plate: Plate) -> table.Rule | None:
    """The variational rule, where each row has one unknown and that is not a node of the sweep."""
    unknowns = plate.factor.unknowns
    if len(unknowns) > 1 or any(variable.family == "gaussian" for variable in unknowns):
        return None
    found = table.find("vmp", plate.factor)
    return found if found and not found.function and not found.at(plate).coupled else None
