"""Each kind's own message rule equals that of its table, in every method."""

import re

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sumprod as sp
from sumprod.loopy import rules
from sumprod.loopy.arithmetic import arithmetic
from sumprod.runtime import compiler

WEIGHTS = np.array([0.3, -0.4, 1.1, 0.2])
KINDS = [
    ((5, 5), sp.factors.Potts(0.7)),
    ((6, 6), sp.factors.TruncatedLinear(WEIGHTS, 2.5)),
    ((3, 7), sp.factors.TruncatedLinear(0.4, 100)),
    ((7, 2), sp.factors.TruncatedQuadratic(0.2, 5)),
    ((2, 2), sp.factors.Potts(WEIGHTS)),
    ((4, 4), sp.factors.TruncatedLinear(0.5, 0)),
    ((2, 2, 2, 2), sp.factors.Parity(np.array([True, False, False, True]))),
    ((2, 2, 2), sp.factors.And()),
    ((2, 2, 2, 2), sp.factors.Or()),
    ((2, 2, 2), sp.factors.NoisyOr([0.3, 0.8], leak=0.1)),
    ((3, 2, 3), sp.factors.Allowed([[0, 0, 0], [0, 1, 2], [2, 1, 1], [1, 0, 2], [2, 0, 2]], np.arange(5) / 3)),
]


@pytest.mark.parametrize(("shape", "kind"), KINDS)
def test_a_kind_equals_its_table(shape, kind):
    rng, graphs = np.random.default_rng(0), [sp.FactorGraph(), sp.FactorGraph()]
    for graph in graphs:
        columns = [graph.add_variables(f"x{place}", 3, states) for place, states in enumerate(shape)]
    scopes = np.stack([column[rng.permutation([0, 1, 2, place % 3])] for place, column in enumerate(columns)], axis=1)
    group = graphs[0].add_factors(scopes, kind)
    graphs[1].add_factors(scopes, log_table=graphs[0].log_table(group))
    evidence = sp.Evidence()
    for column, states in zip(columns, shape, strict=True):
        evidence.weigh(column, rng.normal(size=(5, 3, states)))
    for method, options in [("bp", {"schedule": "parallel"}), ("bp", {}), ("trw", {}), ("mean-field", {})]:
        found, expected = (sp.infer(graph, method, max_iterations=3, tolerance=0, **options) for graph in graphs)
        assert_allclose(found.marginals(evidence).to_numpy(), expected.marginals(evidence).to_numpy(), atol=1e-12)
        assert_allclose(found.log_z(evidence), expected.log_z(evidence))
        if method == "bp":
            assert_allclose(
                found.max_marginals(evidence).to_numpy(), expected.max_marginals(evidence).to_numpy(), atol=1e-12
            )


def test_a_parity_check_on_500_bits_follows_the_tanh_rule():
    graph, ratios = sp.FactorGraph(), np.random.default_rng(0).normal(9, 1, 500)
    bits = graph.add_variables("bit", 500, 2)
    graph.add_factor(bits, sp.factors.Parity(odd=True))
    posterior = sp.infer(graph, "bp").marginals(sp.Evidence().weigh(bits, np.stack([ratios, 0 * ratios], axis=1)))
    expected = ratios - 2 * np.arctanh(np.prod(np.tanh(ratios / 2)) / np.tanh(ratios / 2))
    assert_allclose(posterior[bits][:, 1], 1 / (1 + np.exp(expected)), rtol=1e-9)


@pytest.mark.parametrize(("scaled", "precision", "element"), [(True, "float64", "double"), (False, "float32", "float")])
def test_the_rules_vectorise(scaled, precision, element):
    def run(kind, values):
        rules._dot(kind, values, values[1:], 2, values[2:], 5, len(values))

    compiler.register_helpers()
    compiled = numba.njit(run, error_model="numpy")
    compiled.compile((numba.typeof(arithmetic("sum", scaled, precision)), numba.typeof(np.ones(1, precision))))
    # Only the log of a sum divides, so in logs this shows that exp and log vectorise too.
    assert re.search(
        rf"{'fmul' if scaled else 'fdiv'} <\d+ x {element}>", compiled.inspect_llvm(compiled.signatures[0])
    )
