"""The package can be inspected when PyTorch, or PyTorch Geometric, is not installed."""

import subprocess
import sys

import pytest

INSPECTION = """
import inspect, rlcompleter, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import sumprod as sp
assert hasattr(sp, "nn") and "nn" in dict(inspect.getmembers(sp))
assert rlcompleter.Completer({"sp": sp}).attr_matches("sp.nn.Mess") == []
print([name for name in dir(sp.nn) if name in ("CRF", "MessageLayer")])
inspect.getmembers(sp.nn)
try:
    sp.nn.MessageLayer
except sp.MissingPackageError as error:
    print(str(error).rpartition("Run: ")[2])
"""


@pytest.mark.parametrize(
    ("absent", "expected"),
    [
        ("torch", ["[]", "pip install --upgrade torch"]),
        ("torch_geometric", ["['CRF']", "pip install --upgrade torch-geometric"]),
    ],
)
def test_only_using_a_layer_asks_for_its_package(absent, expected):
    if absent != "torch":
        pytest.importorskip("torch")
    done = subprocess.run([sys.executable, "-c", INSPECTION, absent], capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == expected, done.stderr
