"""Input that could be read in two ways gives the right answer or an error, in every kind of model."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sumprod as sp

STICKY = [[0.9, 0.1], [0.2, 0.8]]
NUMBERS = sp.HMM([0.5, 0.5], STICKY, sp.emissions.Gaussian([0, 3], sd=1))
SYMBOLS = sp.HMM([0.5, 0.5], STICKY, sp.emissions.Categorical([[0.8, 0.2], [0.1, 0.9]]))
PAIRS = sp.HMM([0.5, 0.5], STICKY, sp.emissions.Gaussian([[0, 10], [3, 20]], sd=1))
WALK = sp.StateSpace(transition=1, process_cov=1, observation=1, observation_cov=1, initial_cov=1)
PLANE = sp.StateSpace(transition=np.eye(2), process_cov=1, observation=np.eye(2), observation_cov=[1, 9], initial_cov=1)
ROWS = PAIRS.sample(60, seed=0).readings
BLANK = sp.HMM(states=2, emissions=sp.emissions.Gaussian())


@pytest.mark.parametrize("model", [NUMBERS, SYMBOLS, WALK])
def test_a_column_of_lists_is_not_taken_for_a_batch(model):
    with pytest.raises(sp.EvidenceError, match="steps of one sequence, or a batch"):
        model.smooth([[0], [1], [1]])
    singles = [model.log_likelihood([0]), model.log_likelihood([1])]
    assert model.log_likelihood([np.array([0]), np.array([1])]).tolist() == pytest.approx(singles)
    assert len(model.smooth([[0], [1, 1]])) == 2


def test_rows_in_lists_are_not_fitted_as_short_sequences():
    with pytest.raises(sp.EvidenceError, match="60 lists of length 2"):
        sp.learn.fit(BLANK, ROWS.tolist())
    assert PAIRS.log_likelihood(ROWS.tolist()) == PAIRS.log_likelihood(ROWS)


def test_controls_in_a_column_of_lists_are_steps():
    driven = WALK.replace(control=1)
    for readings in ([1.0, 2, 3], [np.zeros(3), np.ones(3)]):
        found = driven.smooth(readings, controls=[[1], [0], [2]]).mean
        assert np.array_equal(found, driven.smooth(readings, controls=[1, 0, 2]).mean)


def test_simulated_series_take_controls_of_their_own():
    still = WALK.replace(control=1, feedthrough=10, process_cov=0, observation_cov=0, initial_cov=0)
    drawn = still.sample(3, 2, controls=[np.ones(3), np.arange(3.0)], seed=0)
    assert drawn.readings[..., 0].tolist() == [[10, 11, 12], [0, 10, 21]]
    assert still.sample(3, 2, controls=np.ones(3), seed=0).readings[..., 0].tolist() == [[10, 11, 12]] * 2
    with pytest.raises(sp.EvidenceError, match="2 series of controls for 3"):
        still.sample(3, 3, controls=np.ones((2, 3, 1)))


@pytest.mark.parametrize("model", [PAIRS, PLANE])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_the_frames_of_a_batch_are_matched_by_name(model, make):
    a, b = ROWS.T
    found = model.log_likelihood([make({"a": a, "b": b}), make({"b": b, "a": a})])
    assert found.tolist() == pytest.approx([model.log_likelihood(ROWS)] * 2)
    with pytest.raises(sp.EvidenceError, match="'a', 'c', and should have 'a', 'b'"):
        model.smooth([make({"a": a, "b": b}), make({"a": a, "c": b})])


def test_a_model_that_was_fitted_to_a_frame_remembers_its_columns(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["a", "b"])
    fitted, turned = sp.learn.fit(BLANK, frame, restarts=1), frame[["b", "a"]]
    sp.write(fitted, tmp_path / "m.sumprod")
    for model in (fitted, sp.read(tmp_path / "m.sumprod"), pickle.loads(pickle.dumps(fitted))):
        assert model.log_likelihood(turned) == pytest.approx(fitted.log_likelihood(ROWS))
    assert fitted.start().update(turned.iloc[0]).log_likelihood == pytest.approx(fitted.log_likelihood(ROWS[:1]))
    assert np.allclose(sp.learn.fit(fitted, turned).emissions.mean, fitted.emissions.mean)


def test_dates_are_not_readings():
    with pytest.raises(sp.EvidenceError, match="not numeric"):
        PAIRS.smooth(pl.DataFrame({"day": np.array(["2020-01-01"], "datetime64[us]"), "y": [1.0]}))


TURNED = pd.DataFrame([[2.0, 1], [1, 2]], index=["b", "a"], columns=["a", "b"]) / 3
SORTED = TURNED.sort_index()
BACKWARDS = pd.Series({"b": 0.25, "a": 0.75})


def prior_by_label():
    graph = sp.GaussianGraph.from_precision(np.eye(2), names=["a", "b"])
    graph.add_prior(["a", "b"], BACKWARDS, sd=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: sp.HMM([1, 0], TURNED, sp.emissions.Poisson([1, 2])),
        lambda: sp.HMM([1, 0], SORTED, sp.emissions.Poisson([1, 2]), states=["b", "a"]),
        lambda: sp.HMM(BACKWARDS, SORTED, sp.emissions.Poisson([1, 2])),
        lambda: sp.HMM([1, 0], STICKY, sp.emissions.Poisson(BACKWARDS), states=["a", "b"]),
        lambda: sp.HMM([1, 0], SORTED, sp.emissions.Gaussian([0, 1], sd=BACKWARDS)),
        lambda: sp.emissions.Categorical(SORTED, symbols=["b", "a"]),
        lambda: sp.CRF(["b", "a"], {}, SORTED),
        lambda: PLANE.replace(transition=TURNED),
        lambda: PLANE.replace(process_cov=TURNED),
        lambda: sp.GaussianGraph.from_precision(TURNED),
        prior_by_label,
    ],
)
def test_labels_in_another_order_are_refused(build):
    with pytest.raises(sp.ModelError, match="same order"):
        build()


def test_labels_in_the_same_order_are_taken():
    hmm = sp.HMM(BACKWARDS.sort_index(), SORTED, sp.emissions.Categorical(SORTED, ["a", "b"]), states=["a", "b"])
    assert hmm.log_likelihood(["a"]) == pytest.approx(np.log(0.75 / 3 + 0.25 * 2 / 3))


def test_numbered_tags_are_only_those_that_occur():
    features = [[["a"], ["b"]], [["b"], ["a"], ["a"]]]
    numbered = sp.learn.fit(sp.CRF(), features, [[1, 7], [7, 1, 1]])
    named = sp.learn.fit(sp.CRF(), features, [["x", "y"], ["y", "x", "x"]])
    assert numbered.tags == ["1", "7"]
    assert numbered.probability(features[0], [1, 7]) == pytest.approx(named.probability(features[0], ["x", "y"]))
    assert numbered.probability(features[0], [1, 7]).report.exact
    assert named.tag(pl.Series(features[0])) == named.tag(pl.LazyFrame({"a": [1, 0], "b": [0, 1]})) == ["x", "y"]


def test_symbols_that_never_occur_cost_nothing_in_the_bic():
    readings, blank = SYMBOLS.sample(300, seed=0).readings, sp.HMM(states=2, emissions=sp.emissions.Categorical())
    plain, codes = (sp.learn.fit(blank, each, tolerance=1e-5).fit_report for each in (readings, 200 + 204 * readings))
    for report in (plain, codes):
        assert report.bic == pytest.approx(5 * np.log(300) - 2 * report.history[-1])


@pytest.mark.parametrize("model", [NUMBERS, WALK])
def test_chains_share_their_verbs(model):
    batch = model.smooth([[0.0, 1], [1], [2, 3, 4]])
    assert [len(each) for each in batch[1:]] == [1, 3] and [len(each) for each in batch] == [2, 1, 3]
    assert list(batch.to_frame().columns[:2]) == ["sequence", "step"]
    with pytest.raises(IndexError, match="no sequence 3 in a batch of 3"):
        batch[3]
    with pytest.raises(sp.QueryError, match="position or a slice"):
        batch["a"]
    assert not model.sample(3, seed=0).readings.flags.writeable


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, np.ma.masked])
def test_every_blank_is_blank_everywhere(blank):
    for model in (PAIRS, PLANE):
        assert model.start().update(blank).log_likelihood == 0
    engine = sp.infer(sp.GaussianGraph.from_precision([[2, -1], [-1, 2]], names=["a", "b"]))
    assert engine.marginals({"a": blank, "b": 4})["a"].mean == pytest.approx(2)


def test_a_later_large_reading_does_not_hide_an_impossible_one():
    growing = sp.StateSpace(transition=2, process_cov=0, observation=1, observation_cov=0)
    readings = 2.0 ** np.arange(50)
    assert growing.log_likelihood(readings) == 0
    readings[1] = 3
    with pytest.raises(sp.ImpossibleEvidenceError, match="step 1 "):
        growing.smooth(readings)
