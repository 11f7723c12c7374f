"""The record of a `GaussianGraph` in a `.sumprod` file."""

import math
import reprlib

import numpy as np

from sumprod.formats.native.manifest import Damage, Record, each_of, field, optional, present
from sumprod.formats.native.pools import Packer, Unpacker
from sumprod.gaussian.factors import LinearGroup, Quadratic, check_group, quadratic
from sumprod.gaussian.graph import GaussianGraph


def pack(model: GaussianGraph, packer: Packer) -> Record:
    """Each declaration in the order of ids, the precision if there is one, and the groups of linear factors."""
    variables, is_vector = model.variables, model.is_vector
    # An empty block has the first id of what was declared after it. The sort is stable, and blocks are listed first.
    declared: list[tuple[int, str, list[int] | None]]
    declared = [(block.first, name, list(block.shape)) for name, block in variables.blocks.items()]
    declared += [(first, name, None) for name, (first, _) in variables.named.items()]
    declared.sort(key=lambda each: each[0])
    records = [
        present(name=name, shape=shape, vector=True if 0 not in (shape or ()) and is_vector[first] else None)
        for first, name, shape in declared
    ]
    record = present(name=model.name and str(model.name), sizes=packer.put("integers", variables.counts))
    record["variables"] = records
    if model._quadratic is not None:
        matrix, _, information = model._quadratic
        record["precision"] = {
            "lengths": packer.put("integers", np.diff(matrix.starts)),
            "columns": packer.put("ids", matrix.columns),
            "values": packer.put("parameters", matrix.values),
            "information": packer.put("parameters", information),
        }
    record["factors"] = [
        {
            "scopes": packer.put("ids", group.scopes),
            "weights": packer.put("parameters", group.weights),
            "targets": packer.put("parameters", group.targets),
            "log_scale": packer.put("parameters", np.array(group.log_scale)),
        }
        for group in model._all_groups()
    ]
    return record


def unpack(kind: type[GaussianGraph], manifest: Record, unpacker: Unpacker) -> GaussianGraph:
    """Build a model from its record, and check all that an engine would trust."""
    model = kind(optional(manifest, "name", str))
    _declare(model, manifest, unpacker)
    if "precision" in manifest:
        model._quadratic = _quadratic(field(manifest, "precision", dict), unpacker)
        if len(model._quadratic.information) not in model.variables.state_starts:
            raise Damage("Its precision does not fit its variables.")
    for record in each_of(manifest, "factors", dict):
        group = LinearGroup(
            unpacker.take("ids", record.get("scopes"), axes=2),
            unpacker.take("parameters", record.get("weights"), axes=3),
            unpacker.take("parameters", record.get("targets"), axes=2),
            float(unpacker.take("parameters", record.get("log_scale"), axes=0)),
        )
        check_group(model.variables, group)
        model._groups.append(group)
    return model


def _declare(model: GaussianGraph, manifest: Record, unpacker: Unpacker) -> None:
    """The file has a size for each variable, so a block cannot claim more variables than are there."""
    sizes = unpacker.take("integers", manifest.get("sizes"), axes=1)
    for record in each_of(manifest, "variables", dict):
        name, first = field(record, "name", str), len(model.variables)
        shape = each_of(record, "shape", int) if "shape" in record else [1]
        is_sane = 0 < len(shape) <= 64 and min(shape) >= 0 and math.prod(filter(None, shape)) < 1 << 56
        if not is_sane or first + math.prod(shape) > len(sizes):
            raise Damage(f"{name!r} claims the shape {reprlib.repr(shape)}, but there are {len(sizes):,} variables.")
        size = int(sizes[first]) if optional(record, "vector", bool) and math.prod(shape) else None
        if "shape" in record:
            model.add_variables(name, shape, size)
        else:
            model.add_variable(name, size)
    if not np.array_equal(model.variables.counts, sizes):
        raise Damage("Its variables do not agree with its sizes.")


def _quadratic(record: Record, unpacker: Unpacker) -> Quadratic:
    from scipy import sparse

    lengths = unpacker.take("integers", record.get("lengths"), axes=1)
    columns = unpacker.take("ids", record.get("columns"), axes=1)
    values = unpacker.take("parameters", record.get("values"), axes=1)
    size = len(lengths)
    if (
        (lengths < 0).any()
        or not lengths.sum() == len(columns) == len(values)
        or ((columns < 0) | (columns >= size)).any()
    ):
        raise Damage("The entries of its precision do not make a matrix.")
    matrix = sparse.coo_array((values, (np.arange(size).repeat(lengths), columns)), shape=(size, size))
    return quadratic(matrix, unpacker.take("parameters", record.get("information"), axes=1))
