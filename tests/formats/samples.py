"""Small files, and ways to read text and compare models, for the tests of formats."""

import numpy as np

import sumprod as sp

CROP_BIF = """\
network farm {
}
variable soil {
  type discrete [ 2 ] { dry, wet };
}
variable sun {
  type discrete [ 3 ] { low, mid, high };
}
variable crop {
  type discrete [ 2 ] { poor, good };
}
probability ( soil ) {
  table 0.3, 0.7;
}
probability ( sun ) {
  table 0.2, 0.5, 0.3;
}
probability ( crop | soil, sun ) {
  (dry, low) 0.9, 0.1;
  (wet, low) 0.5, 0.5;
  (dry, mid) 0.6, 0.4;
  (wet, mid) 0.05, 0.95;
  (dry, high) 0.75, 0.25;
  (wet, high) 0.2, 0.8;
}
"""
CROP_TABLE = [[[0.9, 0.1], [0.6, 0.4], [0.75, 0.25]], [[0.5, 0.5], [0.05, 0.95], [0.2, 0.8]]]


def read_text(path, text):
    path.write_bytes(text.encode())
    return sp.read(path)


def factors_of(model):
    """Each factor's ids and numbers, however they are grouped."""
    return [
        (scope, np.asarray(model.table(group[row])).tolist())
        for group in model.factors
        for row, scope in enumerate(group.scopes.tolist())
    ]


def assert_same_network(found, expected):
    assert found.name == expected.name
    assert found.info() == expected.info()
    assert found.variables == expected.variables
    for name in expected.variables:
        assert found.states(name) == expected.states(name)
        assert found.parents(name) == expected.parents(name)
        assert found.info(name) == expected.info(name)
        assert np.array_equal(found.table(name), expected.table(name))
