"""The linear-chain conditional random field."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen
from sumprod.chains import parameters, passes, questions
from sumprod.chains.features import read_tokens
from sumprod.chains.labels import Labels, check_aligned, label_sequences, positions_of
from sumprod.chains.potentials import Chains, Links, Scores
from sumprod.chains.readings import place_of
from sumprod.chains.results import Outline, Tagging, TagProbabilities
from sumprod.errors import EvidenceError, ModelError
from sumprod.factors.tables import check_potentials, real_array
from sumprod.model.fitting import FitReport
from sumprod.model.graphs import FactorGraph
from sumprod.model.holders import labels_of
from sumprod.model.results import reported
from sumprod.model.states import States, StatesLike, as_states


class CRF:
    """A distribution of tags given the features of each token. It cannot be changed.

        log P(tags) = sum_t features[t] @ weights[:, tags[t]] + sum_t transition[tags[t], tags[t + 1]] - log Z

    Features are a list of tokens, or a list of such lists for a batch. A token is a list of attribute names, or a
    dict as python-crfsuite takes it. Attributes that the model does not have are ignored.

    Parameters
    ----------
    tags
        Their names, or their count. `CRF()` is a model for `sp.learn.fit`, which takes the tags from the data.
    weights
        For each attribute, its weight for each tag. With `attributes`, an array of shape (attributes, tags).
    transition
        Shape (from, to). It is zero by default, and `-inf` forbids a move.
    forbidden
        Pairs of tags, the second of which may not follow the first. Fitting keeps them forbidden.

    Examples
    --------
    >>> crf = CRF(["noun", "verb"], {"ends:s": [0, 1], "first": [2, 0]}, forbidden=[("verb", "verb")])
    >>> crf.tag([{"ends": "s", "first": True}, {"ends": "s"}])
    ['noun', 'verb']
    """

    def __init__(
        self,
        tags: StatesLike | None = None,
        weights: Mapping[str, ArrayLike] | ArrayLike | None = None,
        transition: ArrayLike | None = None,
        *,
        attributes: Iterable[str] | None = None,
        forbidden: Iterable[tuple[Any, Any]] = (),
        fit_report: FitReport | None = None,
    ) -> None:
        self._tags: Any = None if tags is None else as_states(tags, "tags")
        self._weights: Any = None
        self._transition: Any = None
        self._columns: dict[str, int] = {}
        self._fit_report, forbidden = fit_report, list(forbidden)
        if self._tags is None:
            if weights is not None or transition is not None or forbidden:
                raise ModelError("A CRF with weights, a transition or forbidden moves needs its tags too.")
            return
        self._transition = _checked_transition(transition, forbidden, self._tags)
        axes = {"transition": labels_of(transition), "weights": labels_of(weights)[1:]}
        parameters.check_labels(self._tags, "tag", axes)
        if weights is not None:
            self._columns, self._weights = _checked_weights(weights, attributes, self._tags.count)

    @property
    def tags(self) -> list[str]:
        return [] if self._tags is None else list(self._tags.names)

    @property
    def tag_names(self) -> States | None:
        """The tags as they were declared, to give to another model."""
        return self._tags

    @property
    def attributes(self) -> list[str]:
        """The names of the rows of `weights`."""
        return list(self._columns)

    @property
    def weights(self) -> Floats:
        """Shape (attributes, tags)."""
        return self._weights

    @property
    def transition(self) -> Floats:
        """Shape (from, to)."""
        return self._transition

    @property
    def fit_report(self) -> FitReport | None:
        """How the model was fitted, if it was."""
        return self._fit_report

    def tag(self, features: Any) -> list[Any]:
        """The names of the most probable tags."""
        chains, outline = self._read(features)
        return Tagging(outline, questions.BEST, {"path": self._best(chains, outline)[1]}, {}).tags

    def viterbi(self, features: Any) -> Tagging:
        """The most probable `tags`, with their positions as `path` and their `probability`."""
        chains, outline = self._read(features)
        log_scores, paths = self._best(chains, outline)
        log_probability = np.minimum(log_scores - passes.log_partition(chains), 0)
        numbers = {"log_score": log_scores, "log_probability": log_probability}
        return Tagging(outline, questions.BEST, {"path": paths}, numbers)

    def smooth(self, features: Any, *, pairs: bool = False) -> TagProbabilities:
        """The marginal `probabilities` of the tags at each token, `log_z` and, if asked, `pairs`."""
        chains, outline = self._read(features)
        rows, log_z = questions.smooth(chains, outline, pairs)
        return TagProbabilities(outline, questions.SMOOTHED, rows, {"log_z": log_z})

    marginals = smooth

    def log_likelihood(self, features: Any, tags: Any) -> Any:
        """The log probability of these tags, for a sequence or each in a batch. Missing tags are summed out."""
        labels = label_sequences(tags, "tag")
        chains, outline = self._read(features, labels.batched)
        log_z = passes.log_partition(chains)
        passes.check_possible(chains, log_z, outline.batched)
        known = aligned_tags(labels, chains.starts, self._tags)
        agreeing = passes.log_partition(chains._replace(scores=chains.scores.held_to(known)))
        return questions.per_sequence(np.minimum(agreeing - log_z, 0), outline)

    def probability(self, features: Any, tags: Any) -> Any:
        """The exponential of `log_likelihood`."""
        logs = self.log_likelihood(features, tags)
        return reported(np.asarray(np.exp(logs)), logs.report)

    def sample_posterior(self, features: Any, count: int = 1, *, seed: Any = None) -> Any:
        """Draw whole paths of tags, as positions of shape (count, steps). A batch gives a list."""
        return questions.sample_paths(*self._read(features), count, seed)

    def to_factor_graph(self, features: Any) -> FactorGraph:
        """The graph over `tag[0]`, `tag[1]`, ... for one sequence."""
        return questions.factor_graph(*self._read(features), "tag", "features")

    @functools.cached_property
    def _links(self) -> Links:
        if self._weights is None:
            raise ModelError("This CRF has no weights. Give them, or get them from sp.learn.fit(crf, features, tags).")
        return Links(self._transition)

    def _read(self, features: Any, batched: bool | None = None) -> tuple[Chains, Outline]:
        links, tokens = self._links, read_tokens(features, batched)
        logs = passes.allocate((len(tokens.entries) - 1, links.states), "the scores of the tags")
        logs.fill(0)
        scores = Scores(tokens.matrix(self._columns).add_product(self._weights, logs))
        return Chains(scores, links, tokens.starts), Outline(self._tags, tokens.starts, tokens.batched)

    def _best(self, chains: Chains, outline: Outline) -> tuple[Floats, Ints]:
        log_scores, paths = passes.best_paths(chains)
        passes.check_possible(chains, log_scores, outline.batched)
        return log_scores, paths

    def __reduce__(self) -> Any:
        build = functools.partial(type(self), attributes=self.attributes, fit_report=self._fit_report)
        return build, (self._tags, self._weights, self._transition)

    def __repr__(self) -> str:
        if self._weights is None:
            return "<CRF, to be fitted>"
        return f"<CRF: {self._tags.count:,} tags, {len(self._columns):,} attributes>"


def aligned_tags(labels: Labels, starts: Ints, tags: States) -> Ints:
    """The position of each token's tag, or the number of tags where it is missing."""
    check_aligned(labels, starts, "tag")
    return positions_of(labels, tags, "tag")


def check_moves(known: Ints, is_allowed: Flags, labels: Labels, tags: States) -> Flags:
    """Refuse tags that make a forbidden move, and tell which steps follow another in their sequence."""
    follows = np.ones(len(known) + 1, bool)
    follows[labels.starts] = False
    follows = follows[:-1]
    is_wrong = ~np.pad(is_allowed, (0, 1), constant_values=True)[np.roll(known, 1), known]
    for step in np.flatnonzero(follows & is_wrong)[:1]:
        raise EvidenceError(
            f"The tag {tags.name(known[step])!r} at {place_of(step, labels.starts, labels.batched)} is forbidden "
            f"after {tags.name(known[step - 1])!r}."
        )
    return follows


def _checked_transition(given: ArrayLike | None, forbidden: list[Any], tags: States) -> Floats:
    shape = (tags.count, tags.count)
    transition = passes.allocate(shape, "the transition")
    values = np.zeros(()) if given is None else real_array(given, "transition")
    if given is not None and values.shape != shape:
        raise ModelError(f"transition has shape {values.shape}, but {tags.count:,} tags need {shape}.")
    check_potentials(values, True, "transition")
    transition[...] = values
    for pair in forbidden:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ModelError(f"A forbidden move is a pair of tags, not {pair!r}.")
        transition[tags.find(pair[0], "tags"), tags.find(pair[1], "tags")] = -np.inf
    return frozen(transition)


def _checked_weights(given: Any, attributes: Iterable[str] | None, tags: int) -> tuple[dict[str, int], Floats]:
    if isinstance(given, Mapping):
        attributes, given = given, list(given.values()) or np.zeros((0, tags))
    if attributes is None:
        raise ModelError("Give weights as a dict by attribute, or name the rows of an array with attributes=.")
    names, weights = list(map(str, attributes)), real_array(given, "weights")
    if weights.shape != (len(names), tags):
        raise ModelError(f"weights has shape {weights.shape}, but the attributes and tags need {(len(names), tags)}.")
    parameters.check_entries(weights, "weights", np.isfinite, "finite")
    columns = {name: column for column, name in enumerate(names)}
    if len(columns) < len(names):
        repeated = next(name for column, name in enumerate(names) if columns[name] != column)
        raise ModelError(f"The attribute {repeated!r} is there twice.")
    return columns, frozen(weights)
