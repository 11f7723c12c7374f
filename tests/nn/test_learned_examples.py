"""The examples of learned message passing run, and reach their accuracy."""

import gzip
import runpy
import statistics
from pathlib import Path

import pytest

from sumprod.runtime.packages import loading

torch = pytest.importorskip("torch")
with loading():
    pytest.importorskip("torch_geometric")

EXAMPLES = Path(__file__).parents[2] / "examples" / "torch"


def run(name, *arguments):
    return runpy.run_path(str(EXAMPLES / name))["main"]([str(each) for each in arguments])


def test_citations_on_two_cliques(tmp_path):
    """The papers to test have a word that says nothing, so only their links can place them."""
    splits = ["train", "train", "val", "test", "test"] * 2
    nodes = [f"{n},{n // 5},{split},{n // 5 if split == 'train' else 2}" for n, split in enumerate(splits)]
    edges = [f"{a},{b}" for a in range(10) for b in range(a) if a // 5 == b // 5]
    for name, rows in {"nodes": ["node,label,split,words", *nodes], "edges": ["a,b", *edges]}.items():
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    assert run("citations.py", tmp_path, "--seeds", 1, "--epochs", 15) == [1.0]


def test_cora(data):
    accuracies = run("citations.py", data / "tables" / "cora")
    assert len(accuracies) == 3
    assert statistics.fmean(accuracies) >= 0.8


def test_a_few_steps_halve_the_error_on_spin_glasses():
    sizes = ["--steps", 16, "--side", 4, "--models", 128, "--test-sides", 4, 7, "--test-models", 30]
    _, ratios = run("spin_glasses.py", *sizes)
    assert len(ratios) == 2
    assert max(ratios) <= 0.5
