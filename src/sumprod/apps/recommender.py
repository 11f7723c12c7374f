"""`Recommender`: matrix factorisation with biases, as a program for variational message passing."""

import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.algebra.families.gaussian import Gaussian as Scalars
from sumprod.algebra.families.gaussian import VectorGaussian
from sumprod.apps.names import column, encode, is_many
from sumprod.apps.units import units
from sumprod.errors import EvidenceError, QueryError, listing
from sumprod.model import options
from sumprod.model.continuous import Gaussian
from sumprod.model.fitting import FitReport
from sumprod.variational.expressions import Expression, Variable, elements, numbers
from sumprod.variational.model import Model
from sumprod.variational.posteriors import Posteriors

_VAGUE = {"concentration": 1e-3, "rate": 1e-3}
_ROLES = ("user", "item", "rating")
_PARTS = ("user_bias", "item_bias", "user_traits", "item_traits")
# A trait is in use if the data account for this share of its second moment over the items.
_IN_USE = 0.05


class Rated(NamedTuple):
    """Ratings, in order of user."""

    user_names: dict[str, int]
    item_names: dict[str, int]
    users: Ints
    items: Ints
    values: Floats
    centre: float  # With `scale`, the units in which the priors hold.
    scale: float


class _Fitted(NamedTuple):
    user_names: dict[str, int]
    item_names: dict[str, int]
    user_starts: Ints
    items: Ints  # Those that each user rated.
    centre: float
    scale: float
    posterior: Posteriors
    extended: Posteriors  # With one more user and one more item, which have the prior.
    parts: list[Expression]


@dataclass(frozen=True, repr=False, eq=False)
class Recommender:
    """Predicts ratings as a mean, plus a user's bias, plus an item's, plus the inner product of their traits.

    Fit it with `sp.learn.fit(recommender, users, items, ratings)`. It learns the noise and the sizes of the biases and
    of each trait, so it has nothing to tune, and traits that the data do not support shrink to nothing.

    Parameters
    ----------
    max_rank
        The most traits that there can be. Zero gives biases alone.

    Examples
    --------
    >>> import sumprod as sp
    >>> users, items = ["ann", "ann", "bob", "bob", "cy", "cy"], ["up", "it", "up", "it", "up", "it"]
    >>> fitted = sp.learn.fit(sp.Recommender(0), users, items, [5, 1, 4, 2, 5, 2])
    >>> list(fitted.top_items("di", 2))
    ['up', 'it']
    """

    max_rank: int = 10
    _: KW_ONLY
    fit_report: FitReport | None = None
    _fitted: _Fitted | None = None

    def __post_init__(self) -> None:
        options.count("max_rank", self.max_rank, 0)

    @property
    def users(self) -> tuple[str, ...]:
        return tuple(self._found().user_names)

    @property
    def items(self) -> tuple[str, ...]:
        return tuple(self._found().item_names)

    @property
    def posterior(self) -> Posteriors:
        """Of the model's variables, for ratings scaled to mean zero and sd one, in the order of `users` and `items`."""
        return self._found().posterior

    @property
    def rank(self) -> int:
        """The number of traits that the data support."""
        if "item_traits" not in self.posterior:
            return 0
        traits = self.posterior["item_traits"]
        known, unknown = (traits.mean**2).sum(axis=0), traits.variance.sum(axis=0)
        return int((known > _IN_USE * (known + unknown)).sum())

    @property
    def noise_sd(self) -> float:
        """The sd of a rating about what the model would predict if it knew every bias and trait."""
        return self._found().scale / self.posterior["noise"].mean ** 0.5

    def predict(self, users: Any, items: Any, *, noise: bool = True) -> Gaussian:
        """The ratings that users would give to items, pair by pair. A new user or item gets the prior.

        Either argument may be one name. With `noise=False` the variance is that of the expected rating.
        """
        found = self._found()
        user_codes, item_codes = _codes(users, "users", found.user_names), _codes(items, "items", found.item_names)
        if user_codes.ndim and item_codes.ndim and len(user_codes) != len(item_codes):
            raise EvidenceError(f"There are {len(user_codes)} users and {len(item_codes)} items. They must pair up.")
        return self.predict_codes(user_codes, item_codes, noise)

    def top_items(self, user: Any, count: int = 10, *, include_rated: bool = False) -> dict[str, Gaussian]:
        """The items with the highest predicted ratings for a user, best first, with those predictions."""
        if is_many(user):
            raise QueryError("top_items takes one user at a time.")
        found, code = self._found(), int(_codes(user, "user", self._found().user_names))
        candidates, names = np.arange(len(found.item_names)), self.items
        if not include_rated and code < len(found.user_names):
            candidates = np.delete(candidates, found.items[found.user_starts[code] : found.user_starts[code + 1]])
        predicted = self.predict_codes(np.array(code), candidates, True)
        best = np.argsort(-predicted.mean, kind="stable")[: options.count("count", count, 0)]
        return {names[candidates[place]]: predicted[place] for place in best}

    def to_model(self, rated: Rated) -> Model:
        """The model over these ratings, which it scales to mean zero and sd one."""
        m, centre, scale = Model(), rated.centre, rated.scale
        users, items, rank = len(rated.user_names), len(rated.item_names), self.max_rank
        parts = [
            m.gaussian("user_bias", mean=0, precision=m.gamma("user_precision", **_VAGUE), shape=users),
            m.gaussian("item_bias", mean=0, precision=m.gamma("item_precision", **_VAGUE), shape=items),
        ]
        if rank:
            # Only the product's scale matters, so one side's is fixed and the other's says which traits are needed.
            relevance = m.gamma("trait_precision", concentration=1e-3, rate=1e-3 / rank, shape=rank)
            parts.append(m.vector_gaussian("user_traits", mean=0, sd=1, dimension=rank, shape=users))
            parts.append(m.vector_gaussian("item_traits", mean=0, precision=relevance, dimension=rank, shape=items))
        expected, noise = _expected(parts, rated.users, rated.items), m.gamma("noise", concentration=1e-3, rate=1e-4)
        m.gaussian("rating", mean=expected, precision=noise, observed=(rated.values - centre) / scale)
        return m

    def with_posterior(self, posterior: Posteriors, rated: Rated) -> Self:
        priors = [posterior["user_precision"].mean, posterior["item_precision"].mean]
        if self.max_rank:
            priors += [np.eye(self.max_rank), np.diag(posterior["trait_precision"].mean)]
        beliefs = {}
        for name, prior in zip(_PARTS, priors, strict=False):
            old, found = posterior.variable(name), posterior[name]
            mean = np.concatenate([found.mean, np.zeros((1, *old.event))])
            precision = np.concatenate([np.linalg.inv(found.cov) if old.event else 1 / found.variance, [prior]])
            variable = Variable(name, old.family, (old.size + 1,), old.event)
            beliefs[variable] = (VectorGaussian if old.event else Scalars)(mean, precision)
        extended = Posteriors(beliefs, posterior.log_z, posterior.report)
        starts, parts = (
            starts_of(np.bincount(rated.users, minlength=len(rated.user_names))),
            list(map(elements, beliefs)),
        )
        names, units = (rated.user_names, rated.item_names), (rated.centre, rated.scale)
        return replace(self, _fitted=_Fitted(*names, starts, rated.items, *units, posterior, extended, parts))

    def predict_codes(self, users: Ints, items: Ints, noise: bool = True) -> Gaussian:
        """`predict` by places in `users` and `items`. The place after the last is a newcomer."""
        found = self._found()
        scaled = found.extended.predict(_expected(found.parts, users, items))
        variance = scaled.variance * found.scale**2 + (self.noise_sd**2 if noise else 0)
        return Gaussian(scaled.mean * found.scale + found.centre, variance, report=scaled.report, name="rating")

    def _found(self) -> _Fitted:
        if self._fitted is None:
            raise QueryError("This recommender is not fitted. sp.learn.fit returns one that is.")
        return self._fitted

    def __repr__(self) -> str:
        if self._fitted is None:
            return f"<Recommender of rank up to {self.max_rank}, not fitted>"
        return f"<Recommender of rank {self.rank}: {len(self.users):,} users, {len(self.items):,} items>"


def _expected(parts: list[Expression], users: Ints, items: Ints) -> Expression:
    biases = parts[0][users] + parts[1][items]
    return biases + parts[2][users] @ parts[3][items] if len(parts) > 2 else biases


def _codes(labels: Any, subject: str, known: dict[str, int]) -> Ints:
    """Every new name gets the code after the last."""
    is_one = not is_many(labels)
    names, codes = encode(
        [labels.item() if isinstance(labels, np.ndarray) else labels] if is_one else column(labels, subject), subject
    )
    found = np.array([known.get(name, len(known)) for name in names], np.int64)[codes]
    return found.reshape(()) if is_one else found


def _by_role(names: list[Any]) -> list[Any]:
    """The columns of users, items and ratings. Those that are not named for a role fill the others in order."""
    named = [[name for name in names if re.fullmatch(f"{role}s?[ _]?(id)?", str(name), re.I)] for role in _ROLES]
    others = [name for name in names if not any(name in found for found in named)]
    missing = sum(not found for found in named)
    if any(len(found) > 1 for found in named) or (missing and len(others) != missing):
        raise EvidenceError(f"A frame of ratings has the columns user, item and rating, not {listing(names)}.")
    return [found[0] if found else others.pop(0) for found in named]


def read_columns(data: Any, items: Any, ratings: Any) -> tuple[Any, Any, Floats]:
    """Three columns, or a frame of them."""
    if items is None and ratings is None and hasattr(data, "columns"):
        names = list(getattr(data, "column_names", None) or data.columns)
        data, items, ratings = (data[name] for name in _by_role(names))
    if items is None or ratings is None:
        raise EvidenceError("A recommender takes users, items and ratings, or a frame that has those three columns.")
    users, items, values = column(data, "users"), column(items, "items"), numbers(ratings, "The ratings", finite=False)
    if values.shape != (len(users),) or len(items) != len(users):
        raise EvidenceError(
            f"users, items and ratings must have one length, not {len(users)}, {len(items)} and {values.size}."
        )
    for place in np.flatnonzero(np.isinf(values))[:1]:
        raise EvidenceError(f"Rating {place} is infinite.")
    return users, items, values


def read_ratings(data: Any, items: Any, ratings: Any) -> Rated:
    """The ratings that are not blank."""
    users, items, values = read_columns(data, items, ratings)
    seen = np.flatnonzero(~np.isnan(values))
    if not len(seen):
        raise EvidenceError("There are no ratings to fit.")
    if len(seen) < len(values):
        users, items = (
            each[seen] if isinstance(each, np.ndarray) else [each[row] for row in seen] for each in (users, items)
        )
    (user_names, user_codes), (item_names, item_codes) = encode(users, "users"), encode(items, "items")
    order = np.argsort(user_codes, kind="stable")
    values = values[seen][order]
    centre, scale = units(values[np.newaxis], "ratings")
    return Rated(user_names, item_names, user_codes[order], item_codes[order], values, centre.item(), scale.item())
