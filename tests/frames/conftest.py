import pytest

import sumprod as sp


@pytest.fixture
def garden():
    """P(wet=yes) is 0.24, P(rain=yes | wet=yes) is 2/3, and a flood needs rain."""
    net = sp.BayesianNetwork()
    net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    net.add("wet", ["no", "yes"], ["rain"], [[0.9, 0.1], [0.2, 0.8]])
    net.add("flood", ["no", "yes"], ["rain"], [[1, 0], [0.75, 0.25]])
    net.add("depth", sp.Intervals([0, 1.5, 10, 2000]), ["flood"], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    return net


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save
