import gzip
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples" / "torch"


def run(name, *arguments):
    return runpy.run_path(str(EXAMPLES / name))["main"](list(map(str, arguments)))


def test_the_tagger_learns_a_tiny_language(tmp_path):
    text = "The\tDET\ndog\tNOUN\nruns\tVERB\n\nRuns\tNOUN\nend\tVERB\n\n" * 4
    for name in ("dev.tsv.gz", "test.tsv.gz"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    assert run("tagger.py", tmp_path, "--epochs", 30, "--width", 32) == {"BiLSTM": [1, 1], "BiLSTM-CRF": [1, 1]}


def test_the_segmenters_learn_clean_pictures():
    assert min(run("segmentation.py", "--steps", 40, "--size", 12, "--noise", 0.1).values()) > 0.8


def test_the_elbo_alone_brings_the_network_towards_mean_field():
    gaps = run("amortised.py", "--steps", 30, "--size", 3)
    assert 0 < gaps["iterated"] < gaps["network"] < gaps["readings alone"]
