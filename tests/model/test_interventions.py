import numpy as np
import pytest
from random_models import random_network

import sumprod as sp


@pytest.mark.parametrize("seed", range(15))
def test_do_gives_the_truncated_product(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, "zeros")
    names, interventions, terms = list(net.variables), {}, []
    for child, name in enumerate(names):
        states, draw = net.states(name), rng.random()
        row = rng.dirichlet(np.ones(len(states))) if draw < 0.2 else np.eye(len(states))[-1]
        if draw < 0.5:
            interventions[name] = dict(zip(states, row, strict=True)) if draw < 0.2 else states[-1].upper()
            terms += [row, [child]]
        else:
            terms += [net.table(name), [*map(names.index, net.parents(name)), child]]
    edges, joint = net.edges, sp.infer(net.do(interventions)).joint(names)
    np.testing.assert_allclose(joint.to_numpy(), np.einsum(*terms, range(len(names))), atol=1e-12)
    assert net.edges == edges


def test_bulk_groups_kinds_and_info():
    net = sp.BayesianNetwork()
    x, tables = net.add_variables("x", 4, 2), np.random.default_rng(0).dirichlet([1, 1], (3, 2))
    net.add_table(x[0], table=[0.5, 0.5])
    net.add_tables(x[1:], x[:-1], tables)
    effect = net.add("effect", 2, x, sp.factors.NoisyOr([0.5] * 4))
    net.set_info("x[2]", title="Third")
    after = net.do({"x[2]": {1: 1.0}})
    assert (after.parents("x[2]"), after.table("x[2]").tolist(), after.info("x[2]").title) == ([], [0, 1], "Third")
    assert after.table("x[3]") == pytest.approx(tables[2])
    assert after.factor(effect).kind is effect.kind
    assert sp.infer(net.do({"x": [1, 1, 0, 0]})).marginals()["effect"]["1"] == pytest.approx(0.75)
    assert net.do({"effect": True}).parents("effect") == []
    with pytest.raises(sp.ModelError, match="sum to"):
        net.do({"effect": {0: 0.5}})
    with pytest.raises(sp.UnknownNameError):
        net.do({"effect": 2})


@pytest.mark.parametrize("value", [None, float("nan"), [0.5, 0.5]])
def test_a_missing_value_is_no_intervention(value):
    net = sp.BayesianNetwork()
    net.add("a", 2, table=[0.9, 0.1])
    with pytest.raises(sp.ModelError, match="to a state or to"):
        net.do({"a": value})
