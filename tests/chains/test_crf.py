"""CRFs against the exact engine, and their features against python-crfsuite."""

import collections
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pycrfsuite
import pytest

import sumprod as sp
from sumprod.chains.features import read_tokens

TAGS = ["O", "B", "I"]
SENTENCE = [{"a": 0.5, "b": True}, ["c", "new"], [], dict.fromkeys("abcdef", -1.5)]


def random_crf():
    rng = np.random.default_rng(0)
    return sp.CRF(TAGS, rng.normal(size=(6, 3)), rng.normal(size=(3, 3)), attributes="abcdef", forbidden=[("O", "I")])


def test_equals_the_exact_engine_on_its_own_graph(jit):
    crf, ids = random_crf(), np.arange(4)
    graph, weights = crf.to_factor_graph(SENTENCE), crf.weights
    scores = [0.5 * weights[0] + weights[1], weights[2], np.zeros(3), -1.5 * weights.sum(axis=0)]
    assert np.allclose(graph.log_table("features"), scores)
    engine, found, best = sp.infer(graph), crf.marginals(SENTENCE), crf.viterbi(SENTENCE)
    posterior, exact = engine.marginals(), engine.map()
    assert np.allclose(found.probabilities, posterior[ids]) and found.log_z == pytest.approx(posterior.log_z)
    assert best.path.tolist() == exact.assignment[ids].tolist() and best.tags == crf.tag(SENTENCE)
    assert best.log_probability == pytest.approx(exact.log_score - posterior.log_z)
    assert best.probability == pytest.approx(crf.probability(SENTENCE, best.tags))
    assert crf.probability(SENTENCE, [None, "B", None, None]) == pytest.approx(found.probabilities[1, 1])


def test_paths_sum_to_one_and_forbidden_ones_are_never_drawn():
    crf, paths = pickle.loads(pickle.dumps(random_crf())), [list(path) for path in itertools.product(TAGS, repeat=4)]
    chances = crf.probability([SENTENCE] * len(paths), paths)
    assert chances.sum() == pytest.approx(1)
    assert (chances == 0).tolist() == ["OI" in "".join(path) for path in paths]
    drawn = np.bincount(crf.sample_posterior(SENTENCE, 20_000, seed=0) @ [27, 9, 3, 1], minlength=81) / 20_000
    assert np.allclose(drawn, chances, atol=0.015) and not drawn[chances == 0].any()


def test_features_are_read_as_crfsuite_reads_them():
    sentence = [
        {"a": 1, "b": True, "c": False, "d": "x", "e": ["u", "v"], "f": {"g": 2.5, "h": "y", "i": {"j": ["k"]}}},
        {"s": {"q", "r"}, "é": b"z"},
        ["a", b"z"],
    ]
    for given in (sentence, pycrfsuite.ItemSequence(sentence)):
        read = read_tokens(given)
        pairs = list(zip(read.names, read.values.tolist(), strict=True))
        found = [collections.Counter(dict(pairs[first:stop])) for first, stop in itertools.pairwise(read.entries)]
        assert found == pycrfsuite.ItemSequence(sentence).items()


def test_tables_have_a_token_in_each_row():
    crf, columns = sp.CRF(2, {"w:x": [1, 0], "n": [0, 0.5], "0": [0, 2]}), {"w": ["x", None], "n": [None, 3.0]}
    expected = crf.smooth([["w:x"], {"n": 3}]).probabilities
    for frame in (pd.DataFrame(columns), pl.DataFrame(columns), pl.DataFrame(columns).to_arrow()):
        assert np.array_equal(crf.smooth(frame).probabilities, expected)
        assert np.array_equal(crf.smooth([frame, frame]).probabilities, [expected] * 2)
    assert crf.tag(np.array([[1.0], [-1.0]])) == crf.tag([np.array([[1.0], [-1.0]])])[0] == ["1", "0"]
    assert crf.tag([]) == [] and crf.tag([[], [["n"]]]) == [[], ["1"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.CRF().tag([["a"]]), "sp.learn.fit"),
        (lambda: sp.CRF(TAGS, {"a": [1, 2]}), r"need \(1, 3\)"),
        (lambda: sp.CRF(TAGS, forbidden=[("O", "X")]), "'O', 'B', 'I'"),
        (lambda: random_crf().tag(["the", "cat"]), "step 0 has the bare value 'the'"),
        (lambda: random_crf().tag([[["a"]], [["a"], [3]]]), "step 1 of sequence 1 has 3 in place of a name"),
        (lambda: random_crf().tag([{"a": np.inf}]), "'a' at step 0 is infinite"),
        (lambda: random_crf().log_likelihood(SENTENCE, ["O"]), "4 steps, but 1 tags"),
        (lambda: sp.CRF(1, {}, forbidden=[(0, 0)]).tag([["a"], ["b"]]), "impossible at step 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sp.SumprodError, match=message):
        call()
