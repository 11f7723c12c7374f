"""Fitting HMMs, against hmmlearn, published values and counting."""

import json

import numpy as np
import pytest
from hmmlearn import hmm as peers

import sumprod as sp
from sumprod.chains.emissions import Categorical, Gaussian, Poisson

INITIAL, TRANSITION = np.array([0.2, 0.5, 0.3]), 0.1 + 0.7 * np.eye(3)
MEANS = np.array([[0.0, 0], [3, 1], [6, -2]])
COVS = np.array([[[1, 0.6], [0.6, 1]], [[2, -0.5], [-0.5, 1]], [[0.5, 0], [0, 3]]])


def peer_for(emissions):
    settings = {"n_iter": 3, "tol": -np.inf, "init_params": ""}
    if isinstance(emissions, Categorical):
        peer = peers.CategoricalHMM(3, **settings)
        peer.emissionprob_, pairs = emissions.probabilities.copy(), {"probabilities": "emissionprob_"}
    elif isinstance(emissions, Poisson):
        peer = peers.PoissonHMM(3, **settings)
        peer.lambdas_, pairs = emissions.rates.copy(), {"rates": "lambdas_"}
    else:
        peer = peers.GaussianHMM(3, "full" if emissions.full else "diag", covars_prior=0, **settings)
        peer.means_, pairs = emissions.mean.copy(), {"mean": "means_", "cov": "covars_"}
        peer.covars_ = emissions.cov if emissions.full else emissions.variance
    peer.startprob_, peer.transmat_ = INITIAL.copy(), TRANSITION.copy()
    return peer, pairs


@pytest.mark.parametrize(
    "emissions",
    [
        Categorical([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6], [0.1, 0.8, 0.1]]),
        Poisson(MEANS + 3),
        Gaussian(MEANS, sd=[1, 2, 1]),
        Gaussian(MEANS, cov=COVS),
    ],
    ids=repr,
)
def test_iterations_equal_hmmlearn(emissions):
    hmm, lengths = sp.HMM(INITIAL, TRANSITION, emissions), [200, 1, 90]
    data = [hmm.sample(length, seed=length).readings.reshape(length, -1) for length in lengths]
    fitted, (peer, pairs) = sp.learn.fit(hmm, data, max_iterations=3, tolerance=0), peer_for(emissions)
    peer.fit(np.concatenate(data), lengths)
    assert np.allclose(fitted.initial, peer.startprob_) and np.allclose(fitted.transition, peer.transmat_)
    for own, theirs in pairs.items():
        assert np.allclose(getattr(fitted.emissions, own), getattr(peer, theirs))
    assert fitted.fit_report.log_likelihood == pytest.approx(peer.score(np.concatenate(data), lengths))
    assert fitted.fit_report.bic == pytest.approx(peer.bic(np.concatenate(data), lengths))


def test_earthquakes(data):
    folder = data / "tables" / "earthquakes"
    answers, counts = (
        json.loads((folder / "answers.json").read_text()),
        np.loadtxt(folder / "earthquakes.csv", delimiter=",", skiprows=1)[:, 1],
    )
    for case in answers["computed"]["states"].values():
        states = len(case["rates"])
        start = sp.HMM(
            np.full(states, 1 / states), 0.1 + (1 - 0.1 * states) * np.eye(states), Poisson(case["start_rates"])
        )
        fitted = sp.learn.fit(start, counts)
        assert -fitted.fit_report.log_likelihood == pytest.approx(case["neg_loglik"], rel=1e-7)
        assert fitted.emissions.rates == pytest.approx(case["rates"], rel=1e-4)
        assert np.allclose(fitted.transition, case["transition"], rtol=1e-4, atol=1e-6)
        assert "".join(fitted.viterbi(counts).states) == case["viterbi"]
    for states, published in answers["quoted"]["neg_loglik_free_initial"].items():
        alone = sp.learn.fit(sp.HMM(states=int(states), emissions=Poisson()), counts)
        assert -alone.fit_report.log_likelihood < published + 1e-4


def test_from_data_alone_with_blanks():
    truth = sp.HMM(INITIAL, TRANSITION, Gaussian(MEANS, cov=COVS))
    readings = truth.sample(3000, seed=0).readings.copy()
    readings[np.random.default_rng(0).random(readings.shape) < 0.2] = np.nan
    blank = sp.HMM(states=3, emissions=Gaussian(full=True))
    fitted = sp.learn.fit(blank, readings, restarts=2)
    assert np.allclose(fitted.emissions.mean, MEANS, atol=0.2) and np.allclose(fitted.emissions.cov, COVS, atol=0.35)
    assert fitted.fit_report.log_likelihood > truth.log_likelihood(readings)
    assert fitted.fit_report.log_likelihood == pytest.approx(sp.learn.log_likelihood(fitted, readings))
    assert np.diff(fitted.fit_report.history).min() > 0
    assert fitted.fit_report.history == sp.learn.fit(blank, readings, restarts=2).fit_report.history


def test_labelled_states_are_counted(jit):
    blank = sp.HMM(states=["dry", "rain"], emissions=Categorical)
    data, states = [["b", "a", "a", "b"], ["a", "b"]], [["dry", "dry", "rain", "rain"], ["dry", "rain"]]
    fitted = sp.learn.fit(blank, data, states=states, pseudocount=1)
    assert fitted.emissions.symbols == ["a", "b"]
    assert np.allclose(fitted.initial, [3 / 4, 1 / 4])
    assert np.allclose(fitted.transition, [[2 / 5, 3 / 5], [1 / 3, 2 / 3]])
    assert np.allclose(fitted.emissions.probabilities, [[3 / 5, 2 / 5], [2 / 5, 3 / 5]])


def test_transitions_that_vary_with_time_are_counted_apart():
    start = sp.HMM([0.5, 0.5], np.full((2, 2, 2), 0.5), Categorical(np.eye(2)))
    fitted = sp.learn.fit(start, [np.array(each) for each in ([0, 0, 1], [0, 1, 1], [0, 1], [])], fixed="initial")
    assert np.allclose(fitted.transition, [[[1 / 3, 2 / 3], [0.5, 0.5]], [[0, 1], [0, 1]]])
    assert fitted.initial.tolist() == [0.5, 0.5] and not fitted.transition.flags.writeable


def test_a_few_labels_name_the_states():
    drawn = sp.HMM(INITIAL, TRANSITION, Gaussian([9, 0, 4], sd=1)).sample(400, seed=0)
    known = [state if step % 25 == 0 else None for step, state in enumerate(drawn.states)]
    fitted = sp.learn.fit(sp.HMM(states=3, emissions=Gaussian()), drawn.readings, states=known)
    assert np.allclose(fitted.emissions.mean, [9, 0, 4], atol=0.3)


def test_zeros_and_fixed_parts_are_kept():
    onwards = sp.HMM([1, 0], [[0.5, 0.5], [0, 1]], Gaussian())
    fitted = sp.learn.fit(onwards, [5.1, 4.9, 5.2, 5, 0.1, -0.1, 0.3], pseudocount=1)
    assert fitted.transition[1, 0] == fitted.initial[1] == 0 and fitted.fit_report.parameters == 5
    assert fitted.emissions.mean == pytest.approx([5.05, 0.1])
    again = sp.learn.fit(fitted, [5, 0, 0, 1], fixed=["emissions"])
    assert again.emissions is fitted.emissions and again.transition[0] == pytest.approx([0, 1])


@pytest.mark.parametrize(
    ("emissions", "readings"),
    [
        (Gaussian([0, 5, 1e6], sd=1), [0.3, -0.2, 0.1, 5, 5, 5, 0.4]),
        (Gaussian(MEANS, cov=COVS), np.array([[0, 0], [1, 1], [2, 2], [3, 3.0]])),
        (Gaussian(), np.zeros(6)),
        (Gaussian(full=True), np.full((2, 2), 1e9)),
        (Poisson([0.1, 3, 1e4]), [0, 0, 0, 4]),
        (Poisson(), [0, 0]),
        (Categorical([[1, 0, 0], [0, 1, 0], [0, 0, 1]]), [0, 1, 1, None]),
    ],
)
def test_collapsed_and_unused_states_give_no_nan(emissions, readings):
    fitted = sp.learn.fit(sp.HMM(INITIAL, TRANSITION, emissions), readings, restarts=2, max_iterations=40, tolerance=0)
    assert np.isfinite(fitted.fit_report.history).all()
    assert np.allclose(fitted.smooth(readings).probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("min_variance", [None, 1e-30])
def test_a_whole_covariance_may_collapse_onto_one_reading(min_variance):
    for seed in range(20):
        readings = np.random.default_rng(seed).normal(size=(1, 3))
        hmm = sp.HMM([0.3, 0.7], np.eye(2), Gaussian([[1, 2, 3], [-1, 0, 2]], cov=9 * np.eye(3)))
        fitted = sp.learn.fit(hmm, readings, max_iterations=1, tolerance=0, min_variance=min_variance).emissions
        assert fitted.mean == pytest.approx(readings[[0, 0]])
        assert fitted.variance.max() < 1e-12


def test_a_narrow_state_far_from_zero_keeps_its_variance():
    readings = 1e6 + np.random.default_rng(0).normal(size=(2, 200)) * [[1e-4], [1]] + [[0], [100]]
    fitted = sp.learn.fit(sp.HMM(states=2, emissions=Gaussian()), readings.ravel())
    assert fitted.emissions.sd == pytest.approx(readings.std(axis=1), rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": "means"}, "'initial', 'transition', 'emissions'"),
        ({"fixed": "initial"}, "no values"),
        ({"states": [0, 1]}, "3 steps, but 2 states"),
        ({"states": [0, 1, 2]}, "state 2 at step 2"),
        ({"seed": -1}, "A seed is"),
        ({"restarts": 0}, "restarts is 0"),
    ],
)
def test_bad_options_are_named(settings, message):
    with pytest.raises(sp.SumprodError, match=message):
        sp.learn.fit(sp.HMM(states=2, emissions=Poisson()), [1, 2, 3], **settings)
