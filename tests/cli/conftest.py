import pytest

import sumprod as sp


@pytest.fixture
def rain(tmp_path):
    """P(wet=yes) is 0.24, P(rain=yes | wet=yes) is 2/3, and a flood needs rain."""
    net = sp.BayesianNetwork("garden")
    net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    net.add("wet", ["no", "yes"], ["rain"], [[0.9, 0.1], [0.2, 0.8]])
    net.add("flood", ["no", "yes"], ["rain"], [[1, 0], [0.75, 0.25]])
    sp.write(net, tmp_path / "rain.bif")
    return tmp_path / "rain.bif"


@pytest.fixture
def model_with(tmp_path):
    """Writes a network of independent variables, each uniform over the given states."""

    def write(variables):
        net = sp.BayesianNetwork()
        for name, states in variables.items():
            net.add(name, states, table=[1 / len(states)] * len(states))
        sp.write(net, tmp_path / "names.bif")
        return tmp_path / "names.bif"

    return write


@pytest.fixture
def evidence_file(tmp_path):
    def write(text):
        (tmp_path / "evidence").write_text(text)
        return f"--evidence-file={tmp_path / 'evidence'}"

    return write
