"""Training CRFs, against python-crfsuite and against the conditions of an optimum."""

import gzip
import json

import numpy as np
import pycrfsuite
import pytest
from scipy.optimize import rosen, rosen_der

import sumprod as sp
from sumprod.learn.lbfgs import maximise


def corpus(count=30):
    rng = np.random.default_rng(0)
    tags = [["ABC"[tag] for tag in np.cumsum(rng.integers(2, size=rng.integers(1, 8))) % 3] for _ in range(count)]
    features = [[{"w": f"{ord(tag) + rng.integers(3)}", "x": rng.normal(ord(tag) - 66)} for tag in own] for own in tags]
    return features, tags


def test_equals_crfsuite(tmp_path):
    (features, tags), trainer, tagger = corpus(), pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for sentence, own in zip(features, tags, strict=True):
        trainer.append(sentence, own)
    trainer.set_params({"c2": 0.3, "feature.possible_states": 1, "feature.possible_transitions": 1, "delta": 1e-10})
    trainer.set_params({"feature.minfreq": -1e9})
    trainer.train(str(tmp_path / "model"))
    tagger.open(str(tmp_path / "model"))
    crf = sp.learn.fit(sp.CRF(), features, tags, l2=0.3, tolerance=1e-12)
    assert -crf.fit_report.history[-1] == pytest.approx(trainer.logparser.last_iteration["loss"], rel=1e-7)
    assert crf.fit_report.log_likelihood == pytest.approx(sp.learn.log_likelihood(crf, features, tags).sum())
    for sentence in features:
        best = crf.viterbi(sentence)
        assert best.tags == tagger.tag(sentence)
        assert best.probability == pytest.approx(tagger.probability(best.tags), abs=1e-4)
        assert crf.marginals(sentence).probabilities[0, 1] == pytest.approx(tagger.marginal("B", 0), abs=1e-4)


def test_missing_tags_and_forbidden_moves_reach_an_optimum():
    features, tags = corpus()
    tags = [[None if step % 3 == 1 else tag for step, tag in enumerate(own)] for own in tags]
    crf = sp.learn.fit(sp.CRF(list("CBA"), forbidden=[("B", "A")]), features, tags, tolerance=1e-13)
    assert crf.tags == list("CBA") and crf.transition[1, 2] == -np.inf

    def objective(change):
        weights, transition = crf.weights + change[3:], crf.transition + change[:3]
        moved = sp.CRF(crf.tags, weights, transition, attributes=crf.attributes)
        penalty = (weights**2).sum() + (transition[np.isfinite(transition)] ** 2).sum()
        return moved.log_likelihood(features, tags).sum() - penalty

    for change in 1e-4 * np.random.default_rng(0).normal(size=(5, 3 + len(crf.attributes), 3)):
        assert objective(change) < crf.fit_report.history[-1]
        assert objective(change) == pytest.approx(objective(-change), abs=1e-8)


def test_the_scale_of_a_feature_does_not_matter_without_a_penalty():
    features, tags = corpus()
    plain, scaled = ([[{"x": token["x"] * by, "bias": 1} for token in own] for own in features] for by in (1, 1e9))
    first, second = (sp.learn.fit(sp.CRF(), each, tags, l2=0).fit_report for each in (plain, scaled))
    assert first.log_likelihood == pytest.approx(second.log_likelihood, rel=1e-4)


def test_bad_training_data_is_named():
    with pytest.raises(sp.EvidenceError, match="'a' at step 1 of sequence 1 is forbidden after 'b'"):
        sp.learn.fit(sp.CRF(["a", "b"], forbidden=[("b", "a")]), [[["x"]], [["x"], ["y"]]], [["b"], ["b", "a"]])
    with pytest.raises(sp.EvidenceError, match="2 sequences, but the tags have 1"):
        sp.learn.fit(sp.CRF(), [[["x"]], [["y"]]], [["b"]])
    with pytest.warns(sp.ConvergenceWarning):
        sp.learn.fit(sp.CRF(), *corpus(), max_iterations=2)


def test_lbfgs_follows_a_curved_valley(jit):
    climb = maximise(lambda point: (-rosen(point), -rosen_der(point)), np.array([-1.2, 1, 0.5]), 80, 1e-14)
    assert climb.converged and np.allclose(climb.point, 1) and np.diff(climb.history).min() > 0


def treebank(path):
    features, tags = [], []
    for block in gzip.decompress(path.read_bytes()).decode().strip().split("\n\n"):
        words, own = zip(*(line.split("\t") for line in block.split("\n")), strict=True)
        lower = ["<s>", *map(str.lower, words), "</s>"]
        tags.append(own)
        features.append(
            [
                {"bias": 1, "word": low, "last2": low[-2:], "last3": low[-3:], "before": before, "after": after}
                | {"title": word.istitle(), "upper": word.isupper(), "digit": word.isdigit()}
                for word, before, low, after in zip(words, lower, lower[1:], lower[2:], strict=False)
            ]
        )
    return features, tags


def test_english_web_treebank(data):
    folder = data / "tables" / "ewt"
    answer = json.loads((folder / "answers.json").read_text())["computed"]["all_attribute_tag_pairs"]
    crf = sp.learn.fit(sp.CRF(), *treebank(folder / "dev.tsv.gz"), l2=0.1)
    features, tags = treebank(folder / "test.tsv.gz")
    assert -crf.fit_report.history[-1] == pytest.approx(answer["final_loss"], rel=1e-4)
    assert crf.fit_report.parameters == answer["weights"]
    assert np.mean(np.concatenate(crf.tag(features)) == np.concatenate(tags)) >= 0.91


def test_only_seen_pairs_get_weights():
    features, tags = [[["a"], ["b"]], [["a"], ["a"]]], [["X", "Y"], ["X", "Y"]]
    crf = sp.learn.fit(sp.CRF(), features, tags, weights="seen")
    assert (crf.weights != 0).tolist() == [[True, True], [False, True]] and crf.fit_report.parameters == 7
