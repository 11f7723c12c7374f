"""The three kinds of graph, to a manifest and back."""

import numpy as np

from sumprod.errors import ModelError, TooLargeError
from sumprod.factors.forms import Chain, Form
from sumprod.factors.kinds import Kind
from sumprod.factors.tables import Tables, check_potentials
from sumprod.formats.native.factors import is_built_in, pack_form, pack_kind, unpack_form, unpack_kind
from sumprod.formats.native.manifest import Damage, Record, each_of, numbered, optional, present
from sumprod.formats.native.pools import Packer, Unpacker
from sumprod.formats.native.variables import pack_variables, unpack_variables
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph, MarkovNetwork
from sumprod.model.groups import MAX_SCOPE, scope_shape, table_shape

# Rows are never rescaled here, and this passes the rounding of the longest.
_ROW_TOLERANCE = 1e-8


def pack(model: Graph, packer: Packer) -> Record:
    """The manifest of a graph. Its arrays go to the packer."""
    if isinstance(model, BayesianNetwork):
        # A cycle would make a file that cannot be read.
        model.topological_order()
    manifest = present(name=_text(model.name)) | pack_variables(model, packer)
    numbers: dict[Kind | None, int] = {}
    kinds: list[Record] = []
    groups = []
    for group in model.factors:
        number = None
        if group.kind is not None and is_built_in(group.kind):
            number = numbers.setdefault(group.kind, len(numbers))
            if number == len(kinds):
                kinds.append(pack_kind(group.kind, packer))
        scopes = packer.put("ids", group.scopes)
        record = present(name=_text(group.name), bulk=group.bulk or None, kind=number, scopes=scopes)
        groups.append(record | pack_form(group.stated, packer))
    manifest |= {"kinds": kinds, "groups": groups}
    if isinstance(model, MarkovNetwork):
        manifest["edges"] = packer.put("ids", model.bare_edge_ids())
    return manifest


def _text(name: object) -> str | None:
    return None if name is None else str(name)


def unpack(graph_type: type[Graph], manifest: Record, unpacker: Unpacker) -> Graph:
    """Build a graph from its manifest, and check it."""
    model = graph_type(optional(manifest, "name", str))
    unpack_variables(model, manifest, unpacker)
    _check_pools(unpacker, len(model.variables))
    kinds = [unpack_kind(record, unpacker) for record in each_of(manifest, "kinds", dict)]
    for position, record in enumerate(each_of(manifest, "groups", dict)):
        try:
            _add_group(model, record, kinds, unpacker)
        except (Damage, ModelError, TooLargeError) as error:
            name = f" ({record['name']!r})" if "name" in record else ""
            raise Damage(f"Group {position}{name}: {error}") from None
    if isinstance(model, MarkovNetwork):
        model.add_edges(unpacker.take("ids", manifest.get("edges"), axes=2))
    if isinstance(model, BayesianNetwork):
        _check_families(model)
    return model


def _check_pools(unpacker: Unpacker, variable_count: int) -> None:
    ids = unpacker.pools["ids"]
    # Read as unsigned, a negative id is too large.
    if ids.size and ids.view(np.uint32).max() >= variable_count:
        wrong = ids[(ids < 0) | (ids >= variable_count)][0]
        raise Damage(f"It uses the id {wrong}, but has {variable_count:,} variables.")
    check_potentials(unpacker.pools["potentials"], False, "potentials.npy")
    check_potentials(unpacker.pools["logs"], True, "logs.npy")


def _add_group(model: Graph, record: Record, kinds: list[Kind], unpacker: Unpacker) -> None:
    scopes, bulk = unpacker.take("ids", record.get("scopes"), axes=2), bool(optional(record, "bulk", bool))
    count, length = scopes.shape
    if (count != 1 and not bulk) or (not count and length > MAX_SCOPE):
        raise Damage(f"Its scopes cannot have shape {scopes.shape}.")
    shape_of = scope_shape if "chain" in record else table_shape
    form = unpack_form(record, shape_of(scopes, model.variables, "the group") if count else None, count, unpacker)
    if isinstance(model, BayesianNetwork):
        if not scopes.size:
            raise Damage("It has no child.")
        if form is not None and not _is_conditional(form):
            raise Damage("Its probabilities do not sum to 1.")
    elif form is None:
        raise Damage("It has no numbers.")
    model.add_checked(scopes, form, optional(record, "name", str), bulk, numbered(record, "kind", kinds))


def _is_conditional(form: Form) -> bool:
    if not isinstance(form, Tables):
        return isinstance(form, Chain) and form.is_conditional()
    with np.errstate(over="ignore"):
        sums = np.einsum("ij->i", form.potentials().reshape(-1, form.shape[-1]))
    return bool(np.abs(sums - 1).max() <= _ROW_TOLERANCE)


def _check_families(net: BayesianNetwork) -> None:
    children = np.concatenate([np.empty(0, np.int32), *(group.scopes[:, -1] for group in net.factors)])
    for child in np.flatnonzero(np.bincount(children) > 1)[:1]:
        raise Damage(f"{net.variables[child]!r} has two tables.")
    net.topological_order()
