"""`.sumprod` files hold every model exactly, open in every later version, and are not trusted."""

import copy
import io
import json
import math
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sumprod as sp
from sumprod import saving as native
from sumprod.formats.native.factors import is_built_in

# These files were made by version 1 of the format from the functions of the same names. Never write them again.
FROZEN = Path(__file__).with_name("native_version_1")
kinds = sp.factors


class AtMostOne(kinds.Kind):
    def form(self, shape):
        return kinds.chain(shape, lambda place, seen, state: None if seen and state else seen or state)


class Ramp(kinds.Potts):
    def form(self, shape):
        return kinds.table(shape, np.arange(math.prod(shape)).reshape(shape) / 8)


def factor_graph():
    graph = sp.FactorGraph("모든 것")
    graph.add_variable("a & b", ["(0, 5]", "table", "\ud800"])
    graph.add_variables("none", shape=(0, 3), states=2)
    graph.add_variable("age", sp.Intervals([-math.inf, 1 / 3, math.inf], ["young", "old"]))
    bits = graph.add_variables("bit", shape=4, states=["off", "on"])
    x = graph.add_variables("x", shape=(2, 2), states=3)
    graph.add_variables("", shape=2, states=np.array([1, 2]))
    graph.add_variable("counted", 2)
    graph.set_info(title="Everything", comment="two\nlines")
    graph.set_info("x[1,0]", title="", position=(0.1, math.inf))
    graph.add_factor(["age", "a & b"], table=[[0, 5e-324, 1], [0.1, 2, 3]], name="first")
    graph.add_factor([], log_table=-1e3)
    graph.add_factors(x.reshape(-1, 1), log_table=[[-0.0, -math.inf, 1 / 7]] + [[1, 2, 3]] * 3, name="each")
    graph.add_factors(sp.grid_edges(x), table=np.eye(3) + 1)
    graph.add_factors(np.empty((0, 2), int), table=np.eye(2))
    graph.add_factors(sp.grid_edges(x), kinds.Potts([1, 2, 3, -4]))
    graph.add_factors(sp.grid_edges(x), kinds.TruncatedLinear(0.5, math.inf))
    graph.add_factor(x[0], kinds.TruncatedQuadratic(0.25, 3))
    graph.add_factors([bits, bits[:2], bits[2:]], kinds.Parity([False, True, True]), name="checks")
    graph.add_factor([*bits[:2], "counted"], kinds.And())
    graph.add_factor([*bits[:2], "age"], kinds.Or())
    graph.add_factor(x[1], kinds.Allowed([[0, 2], [1, 1]], [0.5, -2]))
    graph.add_factor(bits[1:3], AtMostOne())
    graph.add_factor(x[:, 0], Ramp(1))
    return graph


def markov_network():
    net = sp.MarkovNetwork()
    x = net.add_variables("x", shape=4, states=2)
    net.add_factor(x[:2], table=[[1, 2], [3, 4]])
    net.add_edges([x[[3, 1]], x[[2, 3]]])
    return net


def bayesian_network():
    net = sp.BayesianNetwork("clinic")
    net.add_variable("late", 2)
    causes = net.add_variables("cause", shape=2, states=["no", "yes"])
    net.add_tables(causes, table=[0.75, 0.25])
    net.add("sign", 2, causes, kinds.NoisyOr([0.5, 0.75], leak=0.125))
    effects = [[[1, 0, 0], [0.25, 0.5, 0.25]]]
    net.add("fever", 3, ["sign"], kinds.NoisyMax(effects))
    net.add("pain", sp.Intervals([0, 1, 2, 4]), ["sign"], kinds.NoisyMax(effects, leak=[0.5, 0.25, 0.25]))
    net.add_table("late", ["fever"], [[0.1, 0.9], [0.2, 0.8], [1, 0]])
    net.add("copy", 2, ["late"], kinds.Allowed([[0, 0], [1, 1]]))
    return net


def structure():
    net = sp.BayesianNetwork()
    net.add("a", 2)
    net.add("b", 3, ["a"])
    net.add_variable("no family", 2)
    return net


MODELS = pytest.mark.parametrize("build", [factor_graph, markov_network, bayesian_network, structure])


def saved(model):
    file = io.BytesIO()
    native.write(model, file)
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def read(content):
        (tmp_path / "model.sumprod").write_bytes(content)
        return sp.read(tmp_path / "model.sumprod")

    return read


def assert_equal(one, other, exact):
    if isinstance(one, np.ndarray):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        assert one.tobytes() == other.tobytes() or (not exact and np.allclose(one, other, rtol=1e-14, atol=0))
    elif isinstance(one, list | tuple):
        for pair in zip(one, other, strict=True):
            assert_equal(*pair, exact)
    else:
        assert one == other


def assert_same(model, twin, exact=True):
    assert (type(twin), twin.name, twin.variables) == (type(model), model.name, model.variables)
    assert (twin.info_by_id(), list(twin.variables.blocks)) == (model.info_by_id(), list(model.variables.blocks))
    for name in model.variables:
        assert (twin.states(name), repr(twin.intervals(name))) == (model.states(name), repr(model.intervals(name)))
    assert getattr(twin, "edges", None) == getattr(model, "edges", None)
    for group, other in zip(model.factors, twin.factors, strict=True):
        assert (twin.factor(group), other.bulk, type(other.stated)) == (other, group.bulk, type(group.stated))
        assert not other.scopes.flags.writeable
        assert_equal((group.name, group.scopes, group.stated), (other.name, other.scopes, other.stated), exact)
        if is_built_in(group.kind):
            assert type(other.kind) is type(group.kind)
            assert_equal([*map(list, vars(group.kind).items())], [*map(list, vars(other.kind).items())], True)
        else:
            assert other.kind is None


@MODELS
def test_round_trip(build, load):
    model = build()
    twin = load(saved(model))
    assert_same(model, twin)
    assert saved(twin) == saved(model)
    if build is not structure:
        assert sp.infer(twin).log_z() == sp.infer(model).log_z() > -math.inf


@MODELS
def test_version_1_opens_whole(build):
    # Another machine may round the logs of a kind differently.
    assert_same(build(), sp.read(FROZEN / f"{build.__name__}.sumprod"), exact=False)


@pytest.mark.parametrize("kind", [sp.FactorGraph, sp.MarkovNetwork, sp.BayesianNetwork])
def test_an_empty_model(kind, load):
    assert_same(kind(), load(saved(kind())))


def test_every_public_kind_is_kept():
    public = {each for each in vars(kinds).values() if isinstance(each, type) and issubclass(each, kinds.Kind)}
    groups = factor_graph().factors + bayesian_network().factors
    # The descending kind has a test of its own.
    assert public - {kinds.Kind, kinds.DescendingNoisyMax} == {
        type(group.kind) for group in groups if is_built_in(group.kind)
    }


def test_wide_kinds_and_logs_in_a_network(load):
    net = sp.BayesianNetwork()
    faults = net.add_variables("fault", shape=100, states=2)
    priors = net.add_tables(faults, table=[0.5, 0.5])
    net.add("alarm", 2, faults, kinds.NoisyOr(0.8))
    net = net.with_log_tables({priors: np.log([0.75, 0.25])})
    assert_same(net, load(saved(net)))


def test_published_models(data, load):
    for path in (data / "networks" / "alarm.bif.gz", data / "networks" / "pigs.bif.gz"):
        model = sp.read(path)
        assert_same(model, load(saved(model)))


def test_many_factors_share_a_few_members_that_numpy_reads():
    graph = sp.FactorGraph()
    for number in range(2000):
        graph.add_factor([graph.add_variable(f"v{number}", 2)], table=[1, number], name=f"f{number}")
    with np.load(io.BytesIO(saved(graph))) as arrays:
        assert len(arrays.files) == 6
        assert arrays["potentials"][-1] == 1999


def test_a_cycle_is_not_written():
    net = sp.BayesianNetwork()
    x = net.add_variables("x", shape=2, states=2)
    net.add_tables(x, x[::-1])
    with pytest.raises(sp.ModelError, match="cycle"):
        saved(net)


def parts_of(model):
    with np.load(io.BytesIO(saved(model))) as arrays:
        return json.loads(arrays["manifest.json"]), {name: arrays[name] for name in arrays.files[1:]}


def zipped(manifest, pools, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        for name, pool in pools.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, pool)
    return file.getvalue()


def changed(tree, path, value):
    tree = copy.deepcopy(tree)
    place = tree
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return tree


@pytest.mark.parametrize(
    ("build", "path", "value", "message"),
    [
        (structure, [0, "version"], 2, "version 2 of the format.*later release"),
        (structure, [0, "type"], "Forest", "holds a 'Forest'.*later release"),
        (structure, [0, "type"], "FactorGraph", "no numbers"),
        (structure, [0, "variables", 0, "shape"], [10**4, 10**4], "claims more variables"),
        (structure, [0, "counts"], [0, 10**12], "claims more of 'integers'"),
        (structure, [0, "groups", 0, "scopes"], [0, 10**12, 0], "empty array"),
        (structure, [1, "ids", 0], 1, "'b' has two tables"),
        (structure, [1, "ids", 0], 3, "the id 3"),
        (structure, [1, "ids", 0], -1, "the id -1"),
        (structure, [1, "ids", 1], 1, "twice"),
        (structure, [1, "ids"], np.array([object()]), "not a flat array"),
        (structure, [1, "integers", 0], 0, "at least one state"),
        (structure, [1, "integers", 0], 2**31 - 1, "The limit is"),
        (markov_network, [1, "potentials", 0], -1, "negative"),
        (markov_network, [1, "potentials", 0], math.nan, "nan"),
        (markov_network, [1, "integers", 0], 3, "Its tables have shape"),
        (factor_graph, [1, "logs", 0], math.inf, "inf"),
        (factor_graph, [0, "kinds", 0, "type"], "os.system", "the kind 'os.system'"),
        (bayesian_network, [1, "potentials", 0], 0.5, "do not sum to 1"),
        (bayesian_network, [1, "logs", 0], -1, "do not sum to 1"),
        (bayesian_network, [1, "ids", 2], 0, "cycle"),
        (bayesian_network, [1, "integers", 8], 2**30, "memories"),
        (bayesian_network, [1, "integers", -1], 9, "do not fit"),
        (bayesian_network, [1, "parameters", 0], 2, "strength"),
    ],
)
def test_unsound_contents_are_refused_before_allocating(build, path, value, message, load):
    content = zipped(*changed(list(parts_of(build())), path, value))
    tracemalloc.start()
    try:
        with pytest.raises(sp.FileError, match=f"model.sumprod .*{message}"):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def paths_in(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield [key]
        if isinstance(value, dict | list):
            yield from ([key, *rest] for rest in paths_in(value))


@MODELS
def test_any_wrong_entry_is_refused_or_harmless(build, load):
    manifest, pools = parts_of(build())
    values, generator = [None, -1, 0, 1, 10**30, 1.5, "x", [], [0], [0, 0], [0, 0, 0], {}], np.random.default_rng(0)
    for path in paths_in(manifest):
        for choice in generator.choice(len(values), 2, replace=False):
            try:
                model = load(zipped(changed(manifest, path, values[choice]), pools))
            except sp.FileError:
                continue
            assert_same(model, load(saved(model)))


def test_damaged_bytes_are_refused_or_harmless(load):
    model = markov_network()
    content = saved(model)
    for place in range(0, len(content), 3):
        with pytest.raises(sp.FileError, match="damaged"):
            load(content[:place])
        try:
            twin = load(content[:place] + bytes([content[place] ^ 0x81]) + content[place + 1 :])
        except sp.FileError:
            continue
        assert_same(model, twin)


def test_other_files_are_refused(load, tmp_path):
    with pytest.raises(sp.FileError, match="compressed"):
        load(zipped(*parts_of(structure()), zipfile.ZIP_DEFLATED))
    with pytest.raises(sp.FileError, match=r"has no ids\.npy"):
        load(zipped(parts_of(structure())[0], {}))
    with pytest.raises(sp.FileError, match="Cannot read"):
        sp.read(tmp_path / "missing.sumprod")


def test_a_structure_and_a_descending_noisy_node_go_through_write(tmp_path):
    net = sp.BayesianNetwork()
    net.add("cause", 2)
    net.add("effect", 2, ["cause"], kind=sp.factors.DescendingNoisyMax([[[1, 0], [0.2, 0.8]]], leak=[1, 0]))
    sp.write(net, tmp_path / "net.sumprod")
    twin = sp.read(tmp_path / "net.sumprod")
    assert type(twin.factor("effect").kind) is sp.factors.DescendingNoisyMax
    np.testing.assert_allclose(twin.table("effect"), [[0, 1], [0.8, 0.2]])
