"""Training a linear-chain CRF by L-BFGS, with an L2 penalty."""

import math
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains import passes
from sumprod.chains.crf import CRF, aligned_tags, check_moves
from sumprod.chains.features import Sparse, read_tokens
from sumprod.chains.labels import label_sequences, names_in
from sumprod.chains.potentials import Chains, Links, Scores
from sumprod.errors import EvidenceError
from sumprod.learn import lbfgs
from sumprod.learn.climbing import warn_unless_converged
from sumprod.model import options
from sumprod.model.fitting import FitReport

# A weight is treated as curving by this much times the root of its attribute's count.
_CURVATURE = 0.04


def fit(
    crf: CRF,
    features: Any,
    tags: Any,
    *,
    l2: float = 1.0,
    weights: str = "all",
    max_iterations: int = 1000,
    tolerance: float = 1e-6,
) -> CRF:
    """Maximise the log-likelihood of the tags less `l2` times the sum of squared weights, from weights of zero.

    The model's tags and forbidden moves are kept, if it has any. Missing tags are summed out.

    Parameters
    ----------
    l2
        The same number as crfsuite's `c2`.
    weights
        "all" has one for each attribute and tag. "seen" has only those that occur together, and is zero elsewhere.

    Examples
    --------
    >>> import sumprod as sp
    >>> features = [[["the"], ["cat"], ["sat"]], [["the"], ["dog"]]]
    >>> crf = sp.learn.fit(sp.CRF(), features, [["det", "noun", "verb"], ["det", "noun"]], l2=0.1)
    >>> crf.tag([["the"], ["fox"], ["ran"]])
    ['det', 'noun', 'verb']
    """
    l2 = options.number("l2", l2, 0, 1e300, "from 0 up")
    only_seen = options.choice("weights", weights, ("all", "seen")) == "seen"
    labels = label_sequences(tags, "tag")
    tokens, names = read_tokens(features, labels.batched), crf.tag_names or names_in(labels, "tag")
    known, attributes = aligned_tags(labels, tokens.starts, names), tokens.attributes()
    if not (known < names.count).any():
        raise EvidenceError("There are no tags to fit.")
    passes.check_fits((2 * lbfgs.MEMORY + 8, len(attributes) + names.count, names.count), "training's weights")
    is_allowed = np.ones((names.count,) * 2, bool) if crf.tag_names is None else crf.transition > -np.inf
    follows = check_moves(known, is_allowed, labels, names)
    problem = _Problem(tokens.matrix(attributes), len(attributes), tokens.starts, known, follows, is_allowed, l2)
    if only_seen:
        problem.keep_only_seen()
    climb = lbfgs.maximise(problem.value_and_gradient, np.zeros(problem.decay.size), max_iterations, tolerance)
    warn_unless_converged(climb, tolerance)
    total = climb.history[-1] - lbfgs.inner(problem.decay * climb.point, climb.point) / 2
    report = FitReport("L-BFGS", climb.converged, climb.history, total, problem.parameters, len(known))
    fitted = climb.point.reshape(-1, names.count)[names.count :] * problem.scales[:, np.newaxis]
    return CRF(names, fitted, problem.transition(climb.point), attributes=attributes, fit_report=report)


def log_likelihood(crf: CRF, features: Any, tags: Any) -> Any:
    """The log probability of the tags given the features, for a sequence or for each in a list."""
    return crf.log_likelihood(features, tags)


class _Problem:
    """The objective, over a point that holds the transition and then the weights, each in units of its own.

    A frequent attribute's weights curve far more sharply than a rare one's. The units even that out, which leaves
    the optimum where it is and saves iterations.
    """

    def __init__(
        self, matrix: Sparse, attributes: int, starts: Ints, known: Ints, follows: Flags, is_allowed: Flags, l2: float
    ) -> None:
        self.starts, self.known, self.is_allowed, self.tags = starts, known, is_allowed, len(is_allowed)
        tags, self.is_complete = self.tags, bool((known < self.tags).all())
        moves = (np.roll(known, 1) * (tags + 1) + known)[follows]
        self.moves = np.bincount(moves, minlength=(tags + 1) ** 2).reshape(tags + 1, -1)[:-1, :-1].astype(np.float64)
        with np.errstate(over="ignore"):
            squares = np.bincount(matrix.columns, matrix.values**2, attributes)
        if not math.isfinite(squares.sum()):
            raise EvidenceError(f"A feature of size {np.abs(matrix.values).max():g} is too large to fit. Rescale it.")
        self.scales = _units(squares, np.bincount(matrix.columns, matrix.values != 0, attributes), l2)
        self.move_scales = _units(tags * (self.moves + 1), tags * (self.moves + 1), l2)
        self.matrix = matrix._replace(values=matrix.values * self.scales[matrix.columns])
        self.transposed = self.matrix.transposed(attributes)
        self.decay = -2 * l2 * np.concatenate([self.move_scales.ravel(), np.repeat(self.scales, tags)]) ** 2
        self.is_free: Flags | None = None
        self.parameters = attributes * tags + int(is_allowed.sum())
        self.cells = np.arange(len(known)) * tags + known

    def keep_only_seen(self) -> None:
        seen = np.zeros((len(self.scales), self.tags + 1), bool)
        seen[self.matrix.columns, self.known[self.matrix.rows()]] = True
        self.is_free = np.vstack([self.is_allowed, seen[:, :-1]]).ravel()
        self.parameters = int(self.is_free.sum())

    def transition(self, point: Floats) -> Floats:
        return np.where(self.is_allowed, point[: self.tags**2].reshape(self.tags, -1) * self.move_scales, -np.inf)

    def value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        """The gradient is the counts that the tags give, less those that the model expects."""
        tags, transition = self.tags, self.transition(point)
        logs = self.matrix.add_product(point.reshape(-1, tags)[tags:], np.zeros((len(self.known), tags)))
        chains = Chains(Scores(logs), Links(transition), self.starts)
        log_z, surplus, expected_moves = passes.smoothed(chains, "summed")
        np.negative(surplus, out=surplus)
        if self.is_complete:
            moves = self.moves
            score = logs.ravel()[self.cells].sum() + (moves[self.is_allowed] * transition[self.is_allowed]).sum()
            surplus.ravel()[self.cells] += 1
        else:
            agreeing = chains._replace(scores=chains.scores.held_to(self.known))
            log_scores, marginals, moves = passes.smoothed(agreeing, "summed")
            passes.check_possible(agreeing, log_scores, batched=True)
            score, surplus = log_scores.sum(), surplus + marginals
        gradient = self.decay * point
        value = float(score - log_z.sum()) + lbfgs.inner(gradient, point) / 2
        gradient[: tags**2] += ((moves - expected_moves) * self.move_scales).ravel()
        self.transposed.add_product(surplus, gradient.reshape(-1, tags)[tags:])
        return value, gradient if self.is_free is None else gradient * self.is_free


def _units(squares: Any, counts: Any, l2: float) -> Floats:
    # The count itself would overdo it: frequent attributes overlap, and only the penalty curves their differences.
    curvature = 2 * l2 + _CURVATURE * squares / np.sqrt(np.maximum(counts, 1))
    return 1 / np.sqrt(np.where(curvature > 0, curvature, 1))
