"""The filter and smoother against exact fractions, dense algebra, published values and statsmodels."""

import json

import numpy as np
import pytest
from kalman_oracle import assert_close, random_model, solve, with_blanks

import sumprod as sp
from sumprod.chains.kalman import batches, passage, relay
from sumprod.runtime import jit_mode


@pytest.fixture(params=["general", "unrolled", "interpreted", "short blocks"])
def route(request, monkeypatch):
    if request.param in ("unrolled", "short blocks"):
        monkeypatch.setattr(passage, "_LEAST_UNROLLED_STEPS", 0)
    if request.param == "short blocks":
        monkeypatch.setattr(batches, "_LEAST_SHARED_WORK", 0)
        monkeypatch.setattr(batches, "_MOST_WALKED_WORK", 1)
        monkeypatch.setattr(passage, "_BLOCK_CELLS", 200)
        monkeypatch.setattr(passage, "_MOST_KEPT", 2000)
    with jit_mode("off" if request.param == "interpreted" else "on"):
        yield


SOLVED = {}


def check(model, y, controls=None, tolerance=1e-9, of_means=1e-9, **how):
    key = y.tobytes(), *(each.tobytes() for each in model.matrices().values())
    if key not in SOLVED:
        SOLVED[key] = solve(model, y, controls, **how)
    wanted, total = SOLVED[key]
    predicted = model.predict(y, controls=controls)
    found = {
        "smoothed": model.smooth(y, controls=controls),
        "filtered": model.filter(y, controls=controls),
        "predicted": predicted.state,
        "expected": predicted,
    }
    for name, result in found.items():
        assert_close(result, wanted[name], tolerance, of_means)
        assert result.log_likelihood == pytest.approx(total, rel=of_means, abs=of_means)


@pytest.mark.parametrize("seed", range(12))
def test_random_models(seed, route):
    random = np.random.default_rng(seed)
    states, readings, steps = 1 + seed % 4, 1 + seed % 3, 5
    model = random_model(random, states, readings, steps if seed % 2 else None, inputs=seed % 3)
    controls = random.integers(-2, 3, (steps, seed % 3)) if seed % 3 else None
    check(model, with_blanks(random, random.normal(size=(steps, readings))), controls)


@pytest.mark.parametrize("seed", range(24))
def test_diffuse_starts_and_singular_noise(seed, route):
    random = np.random.default_rng(seed)
    states, readings, steps = 2 + seed % 3, 1 + seed // 3 % 3, 5
    reading_rank = readings - 1 if seed % 2 else None
    model = random_model(random, states, readings, rank=seed // 2 % states, reading_rank=reading_rank)
    model = model.replace(transition=model.transition * (random.random((states, states)) < 0.7))
    y = with_blanks(random, model.sample(steps, seed=seed).readings)
    check(model.replace(initial_cov=np.where(random.random(states) < 0.6, np.inf, 1.0)), y)
    check(model, y)


@pytest.mark.parametrize("process", [0, 1e-10, 1, 1e10])
@pytest.mark.parametrize("start", [1e10, [1e10, 1e-10, 1e10], np.inf])
def test_covariances_from_1e_minus_10_to_1e10(process, start, route):
    model = sp.StateSpace(
        transition=[[1, 0.3, 0.045], [0, 1, 0.3], [0, 0, 1]],
        process_cov=[1e-10, 0, process],
        observation=[[1, 0.5, 0], [0.25, 1, 1]],
        observation_cov=[1e-10, 1e10],
        initial_cov=start,
    )
    y = model.replace(initial_cov=1e-10).sample(5, seed=0).readings.copy()
    y[1, 0] = np.nan
    # A mean passes through 1e5 on its way to a standard deviation of 1e-5, and keeps that rounding.
    check(model, y, tolerance=1e-11, of_means=1e-5)


@pytest.mark.parametrize(("states", "readings"), [(7, 9), (12, 6), (19, 2)])
def test_larger_models(states, readings):
    random = np.random.default_rng(states)
    model = random_model(random, states, readings)
    model = model.replace(transition=model.transition / np.abs(np.linalg.eigvals(model.transition)).max())
    y = with_blanks(random, random.normal(size=(12, readings)))
    check(model, y, convert=np.array)
    assert_close(model.smooth([y] * 30)[29], solve(model, y, convert=np.array)[0]["smoothed"])


@pytest.mark.parametrize("start", [1, [np.inf, 1, np.inf]])
def test_a_ragged_batch_with_blanks_is_walked_in_a_few_calls(start, monkeypatch):
    random = np.random.default_rng(0)
    model = random_model(random, 3, 2).replace(initial_cov=start)
    y = [with_blanks(random, random.normal(size=(steps, 2))) for steps in [*random.integers(60, size=300), 5, 3000]]
    y += [random.normal(size=(4, 2)) for _ in range(100)]
    calls, sized = [], batches.walk.sized
    monkeypatch.setattr(batches.walk, "sized", lambda work: calls.append(work) or sized(work))
    smoothed = model.smooth(y)
    assert 1 < len(calls) < 12
    for member in (300, 302, 401):
        wanted, total = solve(model, y[member])
        assert_close(smoothed[member], wanted["smoothed"])
        assert smoothed.log_likelihood[member] == pytest.approx(total)
    filtered = model.filter(y)
    monkeypatch.setenv("SUMPROD_THREADS", "1")
    assert all(map(np.array_equal, model.smooth(y).cov, smoothed.cov))
    monkeypatch.setattr(batches, "_MOST_WALKED_WORK", 1)
    for found, wanted in [(smoothed, model.smooth(y)), (filtered, model.filter(y))]:
        for name in ("mean", "cov"):
            assert np.allclose(np.concatenate(getattr(found, name)), np.concatenate(getattr(wanted, name)), 1e-9, 1e-9)
        assert np.allclose(found.log_likelihood, wanted.log_likelihood, 1e-11)


def test_a_moving_average_with_no_reading_noise():
    """Its predicted covariance tends to a singular one, which a smoother must not invert."""
    model = sp.StateSpace(
        transition=[[0, 1], [0, 0]],
        process_cov=[[1, 0.5], [0.5, 0.25]],
        observation=[1, 0],
        observation_cov=0,
        initial_cov=[[1.25, 0.5], [0.5, 0.25]],
    )
    y = model.sample(2000, seed=1).readings
    smoothed = model.smooth(y)
    shocks = 2 * smoothed.mean[:, 1]
    assert np.allclose(shocks[1:] + shocks[:-1] / 2, y[1:, 0], rtol=0, atol=1e-10)
    assert np.allclose(smoothed.variance[:20, 1], 0.25 * 0.75 * 0.25 ** np.arange(1, 21), rtol=1e-9, atol=0)


@pytest.mark.parametrize("share", [0, 0.002, 0.2])
def test_long_series_equal_statsmodels(share):
    smoothers = pytest.importorskip("statsmodels.tsa.statespace.kalman_smoother")
    random = np.random.default_rng(3)
    model = random_model(random, 4, 2)
    y = with_blanks(random, random.normal(size=(3000, 2)), share)
    peer = smoothers.KalmanSmoother(2, 4, tolerance=0)
    peer.bind(y)
    peer["transition"], peer["state_cov"], peer["selection"] = model.transition, model.process_cov, np.eye(4)
    peer["design"], peer["obs_cov"] = model.observation, model.observation_cov
    peer.initialize_known(model.initial_mean.copy(), model.initial_cov.copy())
    wanted, found = peer.smooth(), model.smooth(y)
    assert_close(found, (wanted.smoothed_state.T, wanted.smoothed_state_cov.T), 1e-11)
    assert found.log_likelihood == pytest.approx(wanted.llf, rel=1e-12)
    whole = ~np.isnan(y).any(axis=1)
    errors = model.innovations(y)
    assert np.allclose(errors.mean[whole], wanted.forecasts_error.T[whole])
    assert np.allclose(errors.standardized[whole], wanted.standardized_forecasts_error.T[whole])
    assert np.array_equal(np.isnan(errors.standardized), np.isnan(y))


def test_a_diffuse_seasonal_model_equals_statsmodels():
    structural = pytest.importorskip("statsmodels.tsa.statespace.structural")
    random = np.random.default_rng(0)
    y = with_blanks(random, random.normal(size=300).cumsum() + 5 * np.sin(np.arange(300) * np.pi / 6), 0.15)
    seasons = [{"period": 12, "harmonics": 4}]
    peer = structural.UnobservedComponents(y, "lltrend", freq_seasonal=seasons, use_exact_diffuse=True)
    wanted = peer.smooth([1, 0.5, 0.01, 0.1])
    found = sp.StateSpace(
        transition=peer["transition"],
        process_cov=peer["selection"] @ peer["state_cov"] @ peer["selection"].T,
        observation=peer["design"],
        observation_cov=peer["obs_cov"],
    ).smooth(y)
    # The peer's covariances are off by 1e-9 here, as the Gaussian graph shows.
    assert_close(found, (wanted.smoothed_state.T, wanted.smoothed_state_cov.T), 1e-7)
    assert found.log_likelihood == pytest.approx(wanted.llf + 10 * np.log(2 * np.pi) / 2, rel=1e-12)


@pytest.mark.parametrize("kind", ["forgets", "remembers", "long gap", "diffuse", "varies"])
def test_blocks_run_side_by_side_equal_blocks_run_in_turn(kind, monkeypatch):
    random = np.random.default_rng(3)
    model, y = random_model(random, 4, 2), with_blanks(random, random.normal(size=(6000, 2)))
    turn = np.linalg.qr(model.transition)[0]
    model = model.replace(transition=turn * (1 if kind in ("remembers", "long gap") else 0.9))
    if kind == "remembers":
        model = model.replace(process_cov=0)
    if kind == "long gap":
        y[2500:3500] = np.nan
    if kind == "diffuse":
        model = model.replace(initial_cov="diffuse")
    if kind == "varies":
        model = model.replace(observation=random.normal(size=(6000, 2, 4)))
    monkeypatch.setattr(passage, "_BLOCK_CELLS", 100_000)
    monkeypatch.setattr(passage, "_MOST_KEPT", 2_000_000)
    verdicts, agree = [], relay.agree
    monkeypatch.setattr(relay, "agree", lambda *spreads: verdicts.append(agree(*spreads)) or verdicts[-1])
    found = model.smooth(y)
    assert set(verdicts) == {"remembers": {False}, "long gap": {False, True}}.get(kind, {True})
    monkeypatch.setenv("SUMPROD_THREADS", "1")
    assert np.array_equal(model.smooth(y).cov, found.cov)
    monkeypatch.setattr(passage, "RUN_UP", 10**9)
    wanted = model.smooth(y)
    assert_close(found, (wanted.mean, wanted.cov), 1e-12)
    assert found.log_likelihood == pytest.approx(wanted.log_likelihood, rel=1e-12)


def test_a_million_steps_that_never_settle():
    """A constant's variance falls as 1 / t, by ever smaller changes."""
    y = np.random.default_rng(0).normal(5, 1, 10**6)
    found = sp.StateSpace(transition=1, process_cov=0, observation=1, observation_cov=1).smooth(y)
    assert np.allclose(found.mean, y.mean(), rtol=1e-9, atol=0)
    assert np.allclose(found.variance, 1e-6, rtol=1e-9, atol=0)
    wanted = -((len(y) - 1) * np.log(2 * np.pi) + np.log(len(y)) + len(y) * y.var()) / 2
    assert found.log_likelihood == pytest.approx(wanted, rel=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_the_smoother_equals_the_gaussian_graph(seed):
    random = np.random.default_rng(seed)
    model = random_model(random, 1 + seed, 1 + seed % 3, 30 if seed % 2 else None, inputs=2)
    if seed > 1:
        model = model.replace(initial_cov=[np.inf, 2, np.inf, 1][: 1 + seed])
    y, controls = with_blanks(random, random.normal(size=(30, 1 + seed % 3))), random.normal(size=(30, 2))
    post = sp.infer(model.to_factor_graph(y, controls=controls)).marginals()
    smoothed, states = model.smooth(y, controls=controls), post[np.arange(30)]
    assert_close(smoothed, (states.mean, states.cov))
    # A diffuse state has a flat density of one in both.
    assert smoothed.log_likelihood == pytest.approx(post.log_z)


@pytest.mark.parametrize(
    ("start", "name", "quoted"), [("diffuse", "exact_diffuse", -632.5456), (1e7, "prior_N_0_1e7", -641.5856)]
)
def test_nile(data, start, name, quoted):
    flow = np.loadtxt(data / "tables/nile/nile.csv", delimiter=",", skiprows=1)[:, 1]
    wanted = json.loads((data / "tables/nile/answers.json").read_text())["computed"][name]
    model = sp.StateSpace(transition=1, process_cov=1469.1, observation=1, observation_cov=15099, initial_cov=start)
    found = model.smooth(flow)
    assert round(found.log_likelihood, 4) == quoted
    assert np.allclose(found.mean[:, 0], wanted["smoothed_mean"], rtol=1e-8)
    assert np.allclose(found.variance[:, 0], wanted["smoothed_var"], rtol=1e-8)
