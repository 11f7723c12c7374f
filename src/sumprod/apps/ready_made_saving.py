"""The `.sumprod` records of a `GaussianMixture`, a `Recommender` and `Ratings`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.algebra.families.gaussian import Gaussian, VectorGaussian, log_determinant
from sumprod.algebra.families.positive import Dirichlet, Gamma, Wishart
from sumprod.apps.mixture import GaussianMixture, Points
from sumprod.apps.recommender import Rated, Recommender
from sumprod.apps.skill.model import Skill
from sumprod.apps.skill.ratings import History, Latest, Ratings
from sumprod.errors import QueryError
from sumprod.formats.native.manifest import Damage, Record, each_of, field, floats, optional, present, spelled
from sumprod.formats.native.pools import Packer, Unpacker
from sumprod.model.results import Number, Report
from sumprod.variational.expressions import Shape, Variable
from sumprod.variational.posteriors import Posteriors

_LARGEST_SQUARED = 1e153
_PRIORS = ("concentration", "mean_strength", "spread")
_SKILL = tuple(each.name for each in dataclasses.fields(Skill))
# For each family, its class and the arguments of that, with how many times each has the axis of the dimension.
_FAMILIES: dict[str, tuple[Any, dict[str, int]]] = {
    "gaussian": (Gaussian, {"mean": 0, "precision": 0}),
    "vector_gaussian": (VectorGaussian, {"mean": 1, "precision": 2}),
    "gamma": (Gamma, {"concentration": 0, "rate": 0}),
    "wishart": (Wishart, {"degrees": 0, "rate": 2}),
    "dirichlet": (Dirichlet, {"concentration": 1}),
}


def pack(model: GaussianMixture | Recommender | Ratings, packer: Packer) -> Record:
    """The record of a model, fitted or not, or of ratings."""
    if isinstance(model, Ratings):
        return _pack_ratings(model, packer)
    return _pack_mixture(model, packer) if isinstance(model, GaussianMixture) else _pack_recommender(model, packer)


def unpack(model_type: type, manifest: Record, unpacker: Unpacker) -> Any:
    reader = {GaussianMixture: _unpack_mixture, Recommender: _unpack_recommender, Ratings: _unpack_ratings}[model_type]
    try:
        with np.errstate(all="ignore"):
            return reader(manifest, unpacker)
    except (QueryError, np.linalg.LinAlgError) as error:
        raise Damage(str(error)) from None


def _pack_mixture(model: GaussianMixture, packer: Packer) -> Record:
    priors = present(**{name: getattr(model, name) for name in _PRIORS})
    record = {"components": int(model.components)} | {name: float(value) for name, value in priors.items()}
    if (found := model._fitted) is None:
        return record
    return record | present(
        columns=found.columns and list(found.columns),
        centre=packer.put("parameters", found.centre),
        scale=packer.put("parameters", found.scale),
        posterior=_pack_posterior(found.posterior, packer),
    )


def _unpack_mixture(manifest: Record, unpacker: Unpacker) -> GaussianMixture:
    priors = {name: manifest[name] for name in _PRIORS if name in manifest}
    model = GaussianMixture(field(manifest, "components", int), **priors)
    if "posterior" not in manifest:
        return model
    centre = _numbers(manifest, "centre", unpacker)
    scale, count, size = _numbers(manifest, "scale", unpacker, centre.shape, above=0), model.components, len(centre)
    columns = tuple(each_of(manifest, "columns", str)) if "columns" in manifest else None
    if not size or (columns is not None and len(columns) != size):
        raise Damage("The mixture's columns do not match its centre.")
    variables = [
        Variable("weights", "dirichlet", (), (count,)),
        Variable("means", "vector_gaussian", (count,), (size,)),
        Variable("precisions", "wishart", (count,), (size, size)),
    ]
    points = Points(np.empty((0, size)), columns, centre, scale)
    model = model.with_posterior(_unpack_posterior(manifest, variables, unpacker), points)
    # Queries factorise these, and a Wishart's own check reads only one triangle of its rate.
    if not (np.isfinite(model.means).all() and np.isfinite(log_determinant(model.covariances)).all()):
        raise Damage("The mixture's means or covariances are not finite.")
    sds = np.sqrt(np.diagonal(model.covariances, 0, 1, 2))
    if (np.abs(model.covariances - model.covariances.mT) > 1e-6 * sds[:, :, np.newaxis] * sds[:, np.newaxis]).any():
        raise Damage("The mixture's covariances are not symmetric.")
    return model


def _pack_recommender(model: Recommender, packer: Packer) -> Record:
    record: Record = {"max_rank": int(model.max_rank)}
    if (found := model._fitted) is None:
        return record
    return record | {
        "users": list(found.user_names),
        "items": list(found.item_names),
        "counts": packer.put("integers", np.diff(found.user_starts)),
        "rated": packer.put("integers", found.items),
        "units": packer.put("parameters", np.array([found.centre, found.scale])),
        "posterior": _pack_posterior(found.posterior, packer),
    }


def _unpack_recommender(manifest: Record, unpacker: Unpacker) -> Recommender:
    model = Recommender(rank := field(manifest, "max_rank", int))
    if "posterior" not in manifest:
        return model
    users, items = _names(manifest, "users"), _names(manifest, "items")
    counts, rated = _counts(manifest, len(users), unpacker), unpacker.take("integers", manifest.get("rated"), 1)
    centre, scale = _numbers(manifest, "units", unpacker, (2,)).tolist()
    if not len(rated) or counts.sum() != len(rated) or rated.min() < 0 or rated.max() >= len(items) or scale <= 0:
        raise Damage("The rated items do not match the users and the items, or the scale is not above 0.")
    if math.isinf(scale * scale):
        raise Damage(f"The scale of the ratings is {scale:g}, which is too large to square.")
    variables = [Variable(name, "gamma", ()) for name in ("user_precision", "item_precision", "noise")]
    for side, names in (("user", users), ("item", items)):
        variables.append(Variable(f"{side}_bias", "gaussian", (len(names),)))
        variables += [Variable(f"{side}_traits", "vector_gaussian", (len(names),), (rank,))] if rank else []
    variables += [Variable("trait_precision", "gamma", (rank,))] if rank else []
    owners = np.repeat(np.arange(len(users)), counts)
    ratings = Rated(users, items, owners, rated.astype(np.int64), np.empty(0), centre, scale)
    return model.with_posterior(_unpack_posterior(manifest, variables, unpacker), ratings)


def _pack_ratings(ratings: Ratings, packer: Packer) -> Record:
    latest, history = ratings._latest, ratings._history
    has_time = ~np.isnan(latest.time)
    tables = {
        "latest": np.stack([np.where(has_time, latest.time, 0), latest.mean, latest.variance]),
        "history": np.stack([history.time, history.mean, history.variance]),
    }
    return {
        "skill": {name: float(getattr(ratings._skill, name)) for name in _SKILL},
        "players": list(ratings),
        "dated": bool(history.is_dated),
        "has_time": packer.put("integers", has_time),
        "counts": packer.put("integers", np.diff(history.starts)),
        **{name: packer.put("parameters", values) for name, values in tables.items()},
        **_pack_evidence(ratings.log_z),
    }


def _unpack_ratings(manifest: Record, unpacker: Unpacker) -> Ratings:
    given, names = field(manifest, "skill", dict), _names(manifest, "players")
    skill = Skill(**{name: given.get(name) for name in _SKILL})
    has_time, starts = (
        _counts(manifest, len(names), unpacker, "has_time"),
        starts_of(_counts(manifest, len(names), unpacker)),
    )
    time, mean, variance = _numbers(manifest, "latest", unpacker, (3, len(names)))
    points = _numbers(manifest, "history", unpacker, (3, int(starts[-1])))
    if not all(((each > 0) & (each < _LARGEST_SQUARED)).all() for each in (variance, points[2])):
        raise Damage("A rating's variance is not above 0, or is too large to square.")
    history = History(starts, points[0], points[1], points[2], field(manifest, "dated", bool))
    latest = Latest(mean, variance, np.where(has_time > 0, time, np.nan))
    return Ratings(skill, names, latest, history, _unpack_evidence(manifest, "ep"))


def _pack_posterior(posterior: Posteriors, packer: Packer) -> Record:
    beliefs = {
        variable.name: {key: packer.put("parameters", getattr(belief, key)) for key in _FAMILIES[variable.family][1]}
        for variable, belief in sorted(posterior.beliefs().items(), key=lambda pair: pair[0].name)
    }
    return {"beliefs": beliefs} | _pack_evidence(posterior.log_z)


def _unpack_posterior(manifest: Record, variables: list[Variable], unpacker: Unpacker) -> Posteriors:
    record, beliefs = field(manifest, "posterior", dict), {}
    for variable in variables:
        given, (family, axes) = field(field(record, "beliefs", dict), variable.name, dict), _FAMILIES[variable.family]
        beliefs[variable] = family(
            *(
                # Matrices are checked by their factorisation.
                _numbers(given, key, unpacker, (variable.size, *variable.event[:1] * count), _floor(key, count))
                for key, count in axes.items()
            )
        )
        if "mean" in axes and (np.abs(beliefs[variable].mean) > _LARGEST_SQUARED).any():
            raise Damage(f"A mean of {variable.name!r} is too large to square.")
    log_z = _unpack_evidence(record, "vmp")
    return Posteriors(beliefs, float(log_z), log_z.report)


def _floor(key: str, axes: int) -> float:
    return -math.inf if key == "mean" or axes == 2 else 0.0


def _pack_evidence(log_z: Number) -> Record:
    report = log_z.report
    return present(
        log_z=spelled((float(log_z),)),
        exact=bool(report.exact),
        converged=bool(report.converged),
        iterations=int(report.iterations),
        solver=report.solver,
    )


def _unpack_evidence(record: Record, method: str) -> Number:
    if len(log_z := floats(record, "log_z")) != 1 or field(record, "iterations", int) < 1:
        raise Damage("In the manifest, 'log_z' must list one number, and 'iterations' must be from 1 up.")
    outcome = field(record, "exact", bool), field(record, "converged", bool), field(record, "iterations", int)
    report = Report(method, *outcome, "lower" if method == "vmp" else None, solver=optional(record, "solver", str))
    return Number(log_z[0], report)


def _numbers(
    record: Mapping[str, Any], key: str, unpacker: Unpacker, shape: Shape | None = None, above: float = -math.inf
) -> Floats:
    """Finite numbers of this shape, or of one axis."""
    values = unpacker.take("parameters", record.get(key), 1 if shape is None else len(shape))
    if shape not in (None, values.shape) or not ((values > above) & (values < math.inf)).all():
        raise Damage(f"{key!r} must hold finite numbers above {above}, in the shape {shape or values.shape}.")
    return np.array(values)


def _counts(record: Record, length: int, unpacker: Unpacker, key: str = "counts") -> Ints:
    counts = unpacker.take("integers", record.get(key), 1).astype(np.int64)
    if len(counts) != length or (counts < 0).any():
        raise Damage(f"{key!r} must hold {length:,} numbers from 0 up.")
    return counts


def _names(record: Record, key: str) -> dict[str, int]:
    names = {name: code for code, name in enumerate(each_of(record, key, str))}
    if len(names) != len(record[key]):
        raise Damage(f"In the manifest, {key!r} repeats a name.")
    return names
