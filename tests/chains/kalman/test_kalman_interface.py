"""Batches, forecasts, draws, online use, saving and refusals."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from kalman_oracle import assert_close, joint, random_model, solve, with_blanks

import sumprod as sp

WALK = {"transition": 1, "process_cov": 1, "observation": 1, "observation_cov": 1}
PLANE = {"transition": np.eye(2), "process_cov": 1, "observation": np.eye(2), "observation_cov": 1, "initial_cov": 1}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def pair(result):
    return result.mean, result.cov


@pytest.mark.parametrize("method", ["filter", "smooth", "predict", "forecast"])
def test_a_ragged_batch_equals_its_series_one_by_one(method, random):
    model = random_model(random, 3, 2, steps=40, inputs=1)
    lengths = [30] * 80 + [0, 1, 30, 17, 17]
    y = [random.normal(size=(steps, 2)) for steps in lengths]
    y[-3] = with_blanks(random, y[-3])
    controls = [random.normal(size=steps + 1) for steps in lengths]
    batch = getattr(model, method)(y, controls=controls)
    assert len(batch) == len(list(batch)) == 85
    for member in (0, 71, 72, 79, 80, 81, 82, 83, 84):
        alone = getattr(model, method)(y[member], controls=controls[member])
        assert_close(batch[member], pair(alone), 1e-11)
        assert np.allclose(batch.sd[member], alone.sd)
        assert np.allclose(batch.interval()[0][member], alone.interval()[0])
        assert batch.log_likelihood[member] == pytest.approx(alone.log_likelihood)
    assert np.allclose(sp.learn.log_likelihood(model, y, controls=controls), batch.log_likelihood)
    rows = batch.to_frame().query("sequence == 83 and component == 1")
    assert np.array_equal(rows[["step", "mean"]], list(enumerate(batch[83].mean[:, 1])))
    assert np.array_equal(pickle.loads(pickle.dumps(batch))[3].mean, batch[3].mean)


def test_equal_series_share_covariances_whatever_the_threads(random, monkeypatch):
    model, y = random_model(random, 4, 2), random.normal(size=(300, 200, 2))
    batch = model.smooth(y)
    assert (batch.mean.shape, batch.cov.shape, batch.cov.strides[0]) == ((300, 200, 4), (300, 200, 4, 4), 0)
    assert_close(model.smooth(y[299]), (batch.mean[299], batch.cov[299]), 1e-11)
    assert "300 series" in repr(batch)
    monkeypatch.setenv("SUMPROD_THREADS", "1")
    assert np.array_equal(model.smooth(list(y)).mean, batch.mean)
    for array in (batch.mean, batch[0].cov, batch.log_likelihood, model.transition):
        assert not array.flags.writeable


def test_frames_and_blanks():
    model, columns = sp.StateSpace(**PLANE), {"x": [1.0, None, 3.0], "y": [None, None, 2.0]}
    array = np.array(list(columns.values()), float).T
    wanted = pair(model.smooth(array))
    for given in (pd.DataFrame(columns), pl.DataFrame(columns), np.ma.masked_invalid(array), [[1, None], None, [3, 2]]):
        assert_close(model.smooth(given), wanted)
    assert list(model.smooth(array).to_frame()) == ["step", "component", "mean", "sd"]
    assert model.smooth(np.empty((0, 2))).log_likelihood == 0


def test_a_forecast_is_the_prediction_for_blank_steps(random, jit):
    model, controls = random_model(random, 2, 3, steps=7, inputs=2), random.integers(-2, 3, (7, 2))
    y = np.concatenate([random.normal(size=(4, 3)), np.full((3, 3), np.nan)])
    wanted, ahead = solve(model, y, controls)[0], model.forecast(y[:4], 3, controls=controls)
    assert_close(ahead, [part[4:] for part in wanted["expected"]])
    assert_close(ahead.state, [part[4:] for part in wanted["predicted"]])
    errors = model.innovations(y, controls=controls)
    assert np.allclose(errors.mean, y - wanted["expected"][0], equal_nan=True)


@pytest.mark.parametrize("start", [1, [np.inf, 1, np.inf]])
@pytest.mark.parametrize("reading_rank", [None, 1])
def test_one_reading_at_a_time(start, reading_rank, random, jit):
    model = random_model(random, 3, 2, steps=6, reading_rank=reading_rank, inputs=1).replace(initial_cov=start)
    y, controls = with_blanks(random, random.normal(size=(6, 2))), random.normal(size=6)
    filtered, predicted = model.filter(y, controls=controls), model.predict(y, controls=controls)
    now = model.start()
    for step in range(6):
        assert_close(now.expected(controls=controls[step]), pair(predicted[step]))
        now = now.update(y[step], controls=controls[step])
        assert_close(now, pair(filtered[step]))
        now = now.predict(controls=controls[step])
    assert (now.step, now.log_likelihood) == (6, pytest.approx(filtered.log_likelihood))
    with pytest.raises(sp.EvidenceError, match="has 6 matrices, but 7"):
        now.predict(controls=0)


def test_a_step_takes_its_own_matrices_and_several_sensors(random):
    varying, y = random_model(random, 3, 2, steps=5).replace(observation_cov=[1, 3]), random.normal(size=(5, 2))
    now = first = (
        random_model(random, 3, 4).replace(initial_mean=varying.initial_mean, initial_cov=varying.initial_cov).start()
    )
    for step in range(5):
        if step:
            now = now.predict(transition=varying.transition[step - 1], process_cov=varying.process_cov[step - 1])
        for sensor, noise in enumerate([1, 3]):
            now = now.update(y[step, sensor], observation=varying.observation[step, sensor], observation_cov=noise)
    assert_close(pickle.loads(pickle.dumps(now)).update(None), pair(varying.filter(y)[-1]))
    assert np.array_equal(first.mean, varying.initial_mean)


@pytest.mark.parametrize("reading", [[1, np.inf], [1, 2, 3], 1.0, ["a", 1], [1j, 1], [10**400, 1], [[1], [2, 3]]])
def test_a_bad_reading_is_refused_one_at_a_time(reading, jit):
    with pytest.raises(sp.EvidenceError, match="step 1 must be 2 finite"):
        sp.StateSpace(**PLANE).start().predict().update(reading)


def test_a_step_leaves_its_reading_and_its_start_alone(jit):
    start, reading = sp.StateSpace(**PLANE).start(), np.array([2.0, np.nan])
    for given in (reading, [2, None], pd.Series([2, pd.NA]), np.ma.array([2, 9], mask=[0, 1])):
        assert start.update(given).mean.tolist() == [1, 0]
    for blank in (None, np.nan, pd.NA):
        assert start.update(blank).variance.tolist() == [1, 1]
    assert (reading[0], start.mean.tolist()) == (2, [0, 0])
    with pytest.raises(sp.QueryError, match="overflow"):
        start.predict(transition=1e200 * np.eye(2))


def assert_drawn_from(draws, mean, cov):
    draws, sd = draws.reshape(len(draws), -1), np.sqrt(cov.diagonal().clip(0)) + 1e-5
    assert (abs(draws.mean(axis=0) - mean) < 5 * sd / np.sqrt(len(draws))).all()
    assert (abs(np.cov(draws.T) - cov) < 7 * np.outer(sd, sd) / np.sqrt(len(draws))).all()


@pytest.mark.parametrize("rank", [None, 1])
def test_draws_have_the_joint_distribution(rank, random):
    model, controls = random_model(random, 3, 2, 4, rank, rank, inputs=1), random.normal(size=(4, 1))
    mean, cov = joint(model, 4, controls, np.array)
    drawn = model.sample(4, 20_000, controls=controls, seed=1)
    assert_drawn_from(np.hstack([drawn.states.reshape(-1, 12), drawn.readings.reshape(-1, 8)]), mean, cov)
    y = with_blanks(random, drawn.readings[0])
    seen = 12 + np.flatnonzero(~np.isnan(y))
    gain = cov[:12, seen] @ np.linalg.pinv(cov[np.ix_(seen, seen)])
    paths = model.sample_posterior(y, 20_000, controls=controls, seed=2)
    wanted = mean[:12] + gain @ (y.ravel()[seen - 12] - mean[seen]), cov[:12, :12] - gain @ cov[seen, :12]
    assert_drawn_from(paths.to_numpy(), *wanted)
    assert np.array_equal(paths, model.sample_posterior([y], 20_000, controls=controls, seed=2)[0])


def test_a_diffuse_state_is_drawn_only_once_it_is_determined():
    model = sp.StateSpace(**WALK)
    assert_drawn_from(model.sample_posterior([None, 3.0], 20_000, seed=0), [3, 3], np.array([[2, 1], [1, 1]]))
    with pytest.raises(sp.QueryError, match="finite initial_cov"):
        model.sample(3)


def test_an_impossible_reading_names_its_step(jit):
    line = sp.StateSpace(transition=[[1, 0.1], [0, 1]], process_cov=0, observation=[1, 0], observation_cov=0)
    good, bad = 0.7 * np.arange(6) - 2.1, np.array([1, 2, 3, 4.001, 5, 6])
    assert np.allclose(line.smooth(good).mean[:, 1], 7)
    assert not line.smooth(good).cov.any()
    with pytest.raises(sp.ImpossibleEvidenceError, match="step 3 of sequence 1"):
        line.smooth([good, bad])
    with pytest.raises(sp.ImpossibleEvidenceError, match="step 2"):
        line.start().update(1).predict().update(2).predict().update(4)
    assert np.isfinite(sp.learn.log_likelihood(line, [good, bad])).tolist() == [True, False]


def test_overflow_and_size_are_refused():
    with pytest.raises(sp.QueryError, match="overflow"):
        sp.StateSpace(**WALK | {"transition": 3}).forecast([1.0], 1000)
    with pytest.raises(sp.QueryError, match="overflow"):
        sp.StateSpace(**WALK | {"transition": 1e100}).smooth([1.0, None, None, None])
    with pytest.raises(sp.TooLargeError):
        sp.StateSpace(**WALK).forecast([1.0], 10**13)
    with pytest.raises(sp.TooLargeError):
        sp.StateSpace(**PLANE).sample(1000, 10**12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": [[1, 2, 3], [4, 5, 6]]}, r"transition has shape \(2, 3\)"),
        ({"transition": [[1, np.nan], [0, 1]]}, r"transition\[0, 1\] is nan"),
        ({"observation": [1, 2, 3]}, r"observation has shape \(3,\).*\(any, 2\)"),
        ({"observation": "abc"}, "real numbers"),
        ({"process_cov": [1, -1]}, "process_cov has a negative variance"),
        ({"process_cov": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"observation_cov": [np.eye(2), [[1e-10, 2], [2, 1e10]]]}, "observation_cov at step 1 has a correlation"),
        ({"initial_cov": [[np.inf, 1], [1, 1]]}, "zero covariance"),
        ({"initial_cov": "flat"}, "'diffuse'"),
        ({"initial_mean": [1, 2, 3]}, "initial_mean must be 2"),
        ({"control": np.ones((2, 3)), "feedthrough": np.ones((2, 2))}, r"feedthrough.*\(2, 3\)"),
    ],
)
def test_a_bad_model_is_refused(change, message):
    with pytest.raises(sp.ModelError, match=message):
        sp.StateSpace(**PLANE | change)


@pytest.mark.parametrize(
    ("change", "controls", "message"),
    [
        ({}, [1, 2, 3], "no control"),
        ({"control": 1}, None, "controls="),
        ({"control": 1}, [1], "1 rows of controls for 3 steps"),
        ({"feedthrough": 1}, [1, 2], "2 rows of controls for 3 steps"),
        ({"control": 1}, [1, None, 3], "step 1 is blank"),
        ({"observation": np.ones((2, 1, 1))}, None, "observation varies with time and has 2 matrices, but 3"),
    ],
)
def test_bad_input_is_refused(change, controls, message):
    with pytest.raises(sp.EvidenceError, match=message):
        sp.StateSpace(**WALK | change).smooth([1, 2, 3], controls=controls)


def state_space():
    """What the frozen file was made from."""
    return sp.StateSpace(
        transition=[[[1, 0.5], [0, 1]], [[1, 2], [0, 1]]],
        process_cov=[[0.25, 0.5], [0.5, 1]],
        observation=[1, 0],
        observation_cov=3,
        initial_mean=[0, -1],
        initial_cov=[np.inf, 2],
        control=[0.5, 1],
        feedthrough=4,
    )


def test_saving(tmp_path):
    model, path = state_space(), tmp_path / "model.sumprod"
    sp.write(model, path)
    frozen = Path(__file__).parents[2] / "formats/native_version_1/state_space.sumprod"
    for twin in (sp.read(path), sp.read(frozen), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(twin.matrices(), model.matrices())
    with zipfile.ZipFile(frozen) as whole, zipfile.ZipFile(path, "w") as damaged:
        for name in whole.namelist():
            content = whole.read(name)
            if name.endswith(".json"):
                manifest = json.loads(content)
                content = json.dumps(manifest | {"process_cov": [0, 2, 2]})
            damaged.writestr(name, content)
    with pytest.raises(sp.FileError, match="process_cov is not symmetric"):
        sp.read(path)
