import numpy as np
import pytest

import sumprod as sp


def wide_model():
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    x = graph.add_variables("x", 23, 2)
    graph.add_factors(x.reshape(-1, 1), table=rng.random((23, 2)))
    return graph, graph.add_factors([x[:12], x[11:]], sp.factors.NoisyOr(rng.random(11), leak=0.1), name="wide")


def test_a_wide_factor_sends_the_message_of_its_link():
    graph, wide = wide_model()
    *_, expanded = sp.infer(graph, "trw").steps()
    *_, whole = sp.infer(graph, "bp").steps()
    for row, name in ((0, "x[0]"), (0, "x[5]"), (0, "x[11]"), (1, "x[11]"), (1, "x[22]")):
        for ends in ((wide[row], name), (name, wide[row])):
            np.testing.assert_allclose(expanded.message(*ends).to_numpy(), whole.message(*ends).to_numpy(), atol=1e-6)
    with pytest.raises(sp.QueryError, match="in its scope"):
        expanded.message(wide[0], "x[12]")


def test_a_wide_factor_has_a_weight_for_each_link():
    graph, wide = wide_model()
    graph.add_factor(["x[0]", "x[2]"], table=[[2, 1], [1, 2]])
    engine = sp.infer(graph, "trw")
    weights = engine.weights(wide)
    assert weights.shape == (2, 12) and (weights[0, :3] < 1).all() and (weights[0, 3:] == 1).all()
    assert engine.weights("wide").tolist() == weights.tolist()
    assert engine.weights(wide[1]).tolist() == [1] * 12
    other = sp.FactorGraph()
    other.add_factor(other.add_variables("y", 30, 2)[0], table=[1, 1])
    foreign = other.add_factors([range(1, 13), range(11, 23)], sp.factors.Parity())
    with pytest.raises(sp.UnknownNameError):
        engine.weights(foreign)
