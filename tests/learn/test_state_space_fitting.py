"""Fitting state-space models: gradients against differences, and maxima against closed forms and published values."""

import itertools

import numpy as np
import pytest
from kalman_oracle import random_model, with_blanks

import sumprod as sp
from sumprod.chains.kalman import passage
from sumprod.chains.kalman.parameters import Chart, free_entries, slopes
from sumprod.chains.kalman.scores import score
from sumprod.learn import state_space

SHAPE = ["transition", "observation"]


@pytest.mark.parametrize("seed", range(8))
def test_gradients_equal_differences(seed, monkeypatch):
    monkeypatch.setattr(passage, "_BLOCK_CELLS", 1000)
    random = np.random.default_rng(seed)
    model = random_model(random, 3, 3, rank=2 if seed & 1 else None, reading_rank=2 if seed & 4 else None, inputs=2)
    controls = [random.normal(size=(steps, 2)) for steps in (12, 7, 7, 0)]
    y = [model.sample(len(each), controls=each, seed=random).readings for each in controls]
    if seed & 2:
        model = model.replace(initial_cov=[np.inf, 1, np.inf])
    y[0] = with_blanks(random, y[0], 0.4)
    series = model._series(y, controls)
    found = slopes(score(model._system, series), series, model.matrices())
    chart = Chart(model, free_entries(model, (), ()), found)
    steps = 1e-5 * np.eye(len(chart.scales))

    def total(point):
        return sp.learn.log_likelihood(chart.model_at(point), y, controls=controls).sum()

    differences = [(total(step) - total(-step)) / 2e-5 for step in steps]
    assert np.allclose(chart.gradient(0 * steps[0], found), differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("start", [1, "diffuse"])
def test_settled_steps_add_what_they_would_one_by_one(start):
    random = np.random.default_rng(0)
    model, y = random_model(random, 3, 2).replace(initial_cov=start), random.normal(size=(900, 2))
    y[400:402, 0] = np.nan
    # Matrices that vary with time never settle.
    varying = model.replace(transition=np.tile(model.transition, (900, 1, 1)))
    found, wanted = (score(each._system, each._series(y, None)).moments for each in (model, varying))
    for one, other in zip(found, wanted, strict=True):
        assert np.allclose(one, other, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("start", [(1, 1), (1e-6, 1e8), (1e9, 1e-3), (1000, 10000)])
def test_nile_reaches_the_published_variances(data, start):
    flow = np.loadtxt(data / "tables/nile/nile.csv", delimiter=",", skiprows=1)[:, 1]
    model = sp.StateSpace(transition=1, process_cov=start[0], observation=1, observation_cov=start[1])
    fitted = sp.learn.fit(model, flow, fixed=SHAPE)
    assert fitted.process_cov.item() == pytest.approx(1469.18, abs=0.02)
    assert fitted.observation_cov.item() == pytest.approx(15098.53, abs=0.05)
    report = fitted.fit_report
    assert (report.converged, report.parameters, round(report.log_likelihood, 4)) == (True, 2, -632.5456)
    assert report.bic == pytest.approx(2 * 632.5456 + 2 * np.log(100))
    assert (np.diff(report.history) > -1e-9).all()
    assert model.fit_report is None
    assert model.process_cov.item() == start[0]


@pytest.mark.parametrize(("start", "spare_passes"), [(1, 8), (1e-24, 25)])
def test_no_passes_are_spent_on_rounding(start, spare_passes, monkeypatch):
    truth = sp.StateSpace(transition=1, process_cov=2, observation=1, observation_cov=1, initial_cov=1)
    y, passes = truth.sample(3000, seed=0).readings, []
    monkeypatch.setattr(state_space, "score", lambda *given: passes.append(1) or score(*given))
    fitted = sp.learn.fit(truth.replace(process_cov=start), y, fixed=[*SHAPE, "initial_mean", "initial_cov"])
    assert len(passes) < len(fitted.fit_report.history) + spare_passes
    for name, factor in itertools.product(["process_cov", "observation_cov"], [0.9999, 1.0001]):
        moved = fitted.replace(**{name: factor * getattr(fitted, name)})
        assert moved.log_likelihood(y) < fitted.fit_report.log_likelihood


def test_states_that_are_read_exactly_give_least_squares():
    random = np.random.default_rng(0)
    truth = sp.StateSpace(
        transition=[[0.7, 200], [-0.0003, 0.5]],
        process_cov=[[1e6, 300], [300, 1]],
        observation=np.eye(2),
        observation_cov=0,
        initial_cov=[1e6, 1],
        control=[500, 1],
    )
    controls = random.normal(size=(200, 1))
    y = truth.sample(200, 3, controls=controls, seed=0).readings
    start = truth.replace(transition=np.eye(2) / 2, process_cov=1, control=[0, 0], initial_cov="diffuse")
    fitted = sp.learn.fit(start, y, controls=controls, fixed="observation")
    causes = np.concatenate([np.column_stack([each[:-1], controls[:-1]]) for each in y])
    effects = y[:, 1:].reshape(-1, 2)
    wanted = np.linalg.lstsq(causes, effects)[0]
    residuals = effects - causes @ wanted
    assert np.allclose(np.column_stack([fitted.transition, fitted.control]), wanted.T, rtol=1e-4, atol=0)
    assert np.allclose(fitted.process_cov, residuals.T @ residuals / len(effects), rtol=1e-4, atol=0)
    assert not fitted.observation_cov.any()


def test_chosen_entries_stay_and_the_rest_reach_a_maximum():
    random = np.random.default_rng(1)
    truth = sp.StateSpace(
        transition=[[0.9, 0.2], [0, 0.5]],
        process_cov=[1, 2],
        observation=[[1, 0], [0.5, 1], [1, -1]],
        observation_cov=[0.5, 1, 0.7],
        initial_cov=1,
    )
    y = with_blanks(random, truth.sample(600, seed=0).readings, 0.1)
    fixed = {"transition": [[False, False], [True, False]], "observation": True, "initial_mean": True}
    start = truth.replace(transition=np.eye(2) / 10, process_cov=30, observation_cov=0.01)
    fitted = sp.learn.fit(start, y, fixed=fixed | {"initial_cov": True}, diagonal=["process_cov", "observation_cov"])
    assert fitted.transition[1, 0] == fitted.process_cov[0, 1] == fitted.observation_cov[0, 2] == 0
    assert np.array_equal(fitted.observation, truth.observation)
    assert fitted.fit_report.parameters == 8
    assert fitted.fit_report.log_likelihood == pytest.approx(fitted.filter(y).log_likelihood)
    assert fitted.fit_report.log_likelihood > truth.filter(y).log_likelihood
    assert np.allclose(fitted.transition, truth.transition, atol=0.1)
    with pytest.warns(sp.ConvergenceWarning, match="collapsed onto the first reading"):
        assert not sp.learn.fit(fitted, y).fit_report.converged
    free = sp.learn.fit(fitted, y, fixed="observation")
    assert free.fit_report.converged
    assert free.fit_report.log_likelihood > fitted.fit_report.log_likelihood


def test_a_diffuse_state_is_not_fitted_by_reading_it_ever_more_faintly():
    truth = sp.StateSpace(transition=0.8, process_cov=1, observation=1, observation_cov=1, initial_cov=1)
    y = truth.sample(100, 3, seed=0).readings
    start = truth.replace(initial_cov="diffuse")
    anchored, free = sp.learn.fit(start, y, fixed="observation"), sp.learn.fit(start, y)
    assert free.fit_report.converged
    assert free.transition == pytest.approx(anchored.transition, rel=1e-4)
    assert free.observation**2 * free.process_cov == pytest.approx(anchored.process_cov, rel=1e-4)


def test_a_variance_can_reach_zero():
    y = np.tile([1.0, -1.0], 30)
    fitted = sp.learn.fit(sp.StateSpace(transition=1, process_cov=1, observation=1, observation_cov=1), y, fixed=SHAPE)
    assert fitted.process_cov.item() < 1e-10
    assert fitted.observation_cov.item() == pytest.approx(y.var(ddof=1), rel=1e-5)


@pytest.mark.parametrize("fixed", [["observation"], ["observation", "initial_mean"]])
def test_the_noise_does_not_collapse_onto_the_first_reading(fixed):
    truth = sp.StateSpace(
        transition=[[0.8, 0.2], [-0.2, 0.7]],
        process_cov=0.5,
        observation=[[1, 0], [0.5, 1], [0, 1]],
        observation_cov=1,
        initial_cov=1,
    )
    y = truth.sample(200, seed=1).readings
    fitted = sp.learn.fit(truth, y, fixed=fixed)
    held = sp.learn.fit(truth.replace(initial_cov=fitted.initial_cov), y, fixed=[*fixed, "initial_cov"])
    assert np.linalg.eigvalsh(fitted.initial_cov).min() > 0.5
    assert fitted.fit_report.converged
    assert fitted.fit_report.log_likelihood == pytest.approx(held.fit_report.log_likelihood)
    assert fitted.fit_report.parameters == held.fit_report.parameters


def test_limits_and_refusals():
    model = random_model(np.random.default_rng(0), 2, 2)
    y = model.sample(40, seed=0).readings
    with pytest.warns(sp.ConvergenceWarning):
        assert sp.learn.fit(model, y, max_iterations=2).fit_report.iterations == 2
    assert sp.learn.fit(model, y, fixed=list(model.matrices())).fit_report.parameters == 0
    for options, message in [
        ({"fixed": ["Q"]}, "'Q'.*'process_cov'"),
        ({"fixed": {"transition": [1, 0]}}, r"shape \(2, 2\)"),
        ({"fixed": {"process_cov": np.eye(2, dtype=bool)}}, "symmetric blocks"),
        ({"restarts": 3}, "no option 'restarts'"),
    ]:
        with pytest.raises(sp.QueryError, match=message):
            sp.learn.fit(model, y, **options)
    with pytest.raises(sp.EvidenceError, match="no readings"):
        sp.learn.fit(model, y * np.nan)
