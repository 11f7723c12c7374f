"""HMMs against the exact engine, SciPy's densities and closed forms."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import sumprod as sp
from sumprod.chains.emissions import Categorical, Custom, Gaussian, LogLikelihoods, Poisson

STICKY = [[0.9, 0.1], [0.2, 0.8]]


def umbrella():
    emissions = Categorical([[0.8, 0.2], [0.1, 0.9]], symbols=["no", "yes"])
    return sp.HMM([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], emissions, states=["dry", "rain"])


def random_hmm(kind, seed=0, moves=()):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(3, 2, 2))
    emissions = {
        "categorical": Categorical(rng.dirichlet(np.ones(4), 3)),
        "scalar": Gaussian(rng.normal(size=3), sd=rng.uniform(0.5, 2, 3)),
        "diagonal": Gaussian(rng.normal(size=(3, 2)), variance=rng.uniform(0.5, 2, (3, 2))),
        "full": Gaussian(rng.normal(size=(3, 2)), cov=root @ root.transpose(0, 2, 1) + np.eye(2)),
        "poisson": Poisson(rng.uniform(0, 9, (3, 2))),
    }[kind]
    return sp.HMM(rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), (*moves, 3)), emissions)


def with_blanks(readings):
    return np.where(np.random.default_rng(1).random(readings.shape) < 0.3, np.nan, readings)


@pytest.mark.parametrize("moves", [(), (15,)])
@pytest.mark.parametrize("kind", ["categorical", "scalar", "diagonal", "full", "poisson"])
def test_equals_the_exact_engine_on_its_own_graph(kind, moves):
    hmm = random_hmm(kind, moves=moves)
    readings = with_blanks(hmm.sample(12, seed=0).readings)
    graph, smoothed, best = hmm.to_factor_graph(readings), hmm.smooth(readings, pairs=True), hmm.viterbi(readings)
    engine, ids = sp.infer(graph), np.arange(12)
    posterior, exact = engine.marginals(), engine.map()
    assert np.allclose(smoothed.probabilities, posterior[ids], atol=1e-12)
    assert np.allclose(smoothed.pairs[4], engine.joint(["state[4]", "state[5]"]).to_numpy(), atol=1e-12)
    assert smoothed.log_likelihood == pytest.approx(posterior.log_z) == hmm.log_likelihood(readings)
    assert best.log_score == pytest.approx(exact.log_score)
    assert best.path.tolist() == exact.assignment[ids].tolist()
    assert np.allclose(hmm.filter(readings).probabilities[6], hmm.smooth(readings[:7]).probabilities[6])

    now = hmm.start()
    for reading, expected in zip(readings, hmm.filter(readings).probabilities, strict=True):
        assert np.allclose(now.update(reading).probabilities, expected)
        now = now.update(reading).predict()
    assert now.log_likelihood == pytest.approx(smoothed.log_likelihood)
    padded = np.concatenate([readings, np.full((3, *readings.shape[1:]), np.nan)])
    ahead = hmm.forecast([readings, readings[:0]], 3).probabilities
    assert np.allclose(ahead[0], hmm.smooth(padded).probabilities[-3:])
    assert np.allclose(ahead[1], hmm.smooth(padded[-3:]).probabilities)
    assert np.allclose(now.probabilities, ahead[0, 0])


def test_densities_equal_scipy(jit):
    readings = np.array([[0.5, -1], [np.nan, 2], [3, np.nan], [np.nan, np.nan]])
    for kind in ("diagonal", "full"):
        emissions = random_hmm(kind).emissions
        for state, found in enumerate(emissions.log_likelihoods(readings).T):
            mean, cov = emissions.mean[state], emissions.cov[state]
            parts = stats.norm(mean, np.sqrt(cov.diagonal())).logpdf([3, 2])
            assert np.allclose(found, [stats.multivariate_normal(mean, cov).logpdf(readings[0]), *parts[::-1], 0])
    for counts in ([0, 1, 2, 1, 0], [0, 7, 10**6]):
        expected = stats.poisson([0, 2.5, 1e6]).logpmf(np.array(counts)[:, np.newaxis])
        assert np.allclose(Poisson([0, 2.5, 1e6]).log_likelihoods(counts), expected)


def test_a_million_steps():
    # With equal rows the states are independent, so each step is a mixture.
    hmm = sp.HMM([0.3, 0.7], [[0.3, 0.7]] * 2, Gaussian([0, 2], sd=1))
    readings = hmm.sample(1_000_000, seed=0).readings
    joint = stats.norm([0, 2]).pdf(readings[:, np.newaxis]) * [0.3, 0.7]
    smoothed = hmm.smooth(readings)
    assert smoothed.log_likelihood == pytest.approx(np.log(joint.sum(axis=1)).sum(), rel=1e-11)
    assert np.abs(smoothed.probabilities - joint / joint.sum(axis=1, keepdims=True)).max() < 1e-12
    assert np.array_equal(hmm.viterbi(readings).path, joint.argmax(axis=1))


def test_a_reading_of_likelihood_1e_minus_400(jit):
    tiny = -400 * np.log(10)
    hmm = sp.HMM([0.5, 0.5], np.eye(2), LogLikelihoods())
    assert hmm.smooth([[tiny, tiny + np.log(3)]]).probabilities[0] == pytest.approx([0.25, 0.75])
    survivor = hmm.smooth([[0, tiny], None, [-np.inf, 0]])
    assert survivor.probabilities.tolist() == [[0, 1]] * 3
    assert survivor.log_likelihood == pytest.approx(tiny + np.log(0.5))


def test_a_state_that_underflows_and_later_wins():
    hmm = sp.HMM([0.5, 0.5], np.eye(2), Categorical([[0.9, 0.1], [0.1, 0.9]]))
    readings = [0] * 1000 + [1] * 1001
    assert np.allclose(hmm.smooth(readings).probabilities, [0.1, 0.9], rtol=1e-9)
    assert hmm.filter(readings).probabilities[-1] == pytest.approx([0.1, 0.9])
    assert hmm.viterbi(readings).path.all()
    assert hmm.sample_posterior(readings, 400, seed=0).mean() == pytest.approx(0.9, abs=0.05)
    now = hmm.start()
    for reading in readings:
        now = now.update(reading).predict()
    assert now.probabilities == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("question", ["smooth", "filter", "viterbi", "sample_posterior", "forecast"])
@pytest.mark.parametrize("bad", [[0, 0, 1], [0, 0, 1, 0, 0]])
def test_an_impossible_sequence_names_its_step(question, bad):
    hmm = sp.HMM([0.5, 0.5], np.eye(2), Categorical(np.eye(2)))
    with pytest.raises(sp.ImpossibleEvidenceError, match="step 2 of sequence 1"):
        getattr(hmm, question)([[1, 1], bad])
    assert hmm.log_likelihood([[1, 1], bad]).tolist() == [np.log(0.5), -np.inf]
    with pytest.raises(sp.ImpossibleEvidenceError, match="step 1"):
        hmm.start().update(0).predict().update(1)


@pytest.mark.parametrize(
    ("emissions", "good", "bad"),
    [
        (Categorical([[0.2, 0.8], [0.6, 0.4]]), [1, np.int64(0), 1.0, "0", None], [2, -1, 0.5, "x"]),
        (Gaussian([0, 2], sd=[1, 2]), [1, -0.5, np.float32(3), np.nan], [np.inf, [1, 2], "x"]),
        (Gaussian(np.eye(2), sd=1), [[1, 2], np.array([np.nan, 1]), (0.5, None)], [[1, -np.inf], 1.0]),
        (Gaussian(np.eye(2), cov=[[2, 1], [1, 2]]), [[1, 2], np.array([np.nan, 1]), (0.5, 3)], [[np.inf, 1], [1]]),
        (Poisson([[0, 1], [3, 2]]), [[0, 2], [np.nan, 1], np.array([4, 0])], [[1, -1], [0.5, 1], [np.inf, 0]]),
        (LogLikelihoods(), [[-1, -2], [0, -np.inf], [np.nan, np.nan]], [[0, np.inf], [0, np.nan], [0, 0, 0], 1.0]),
    ],
)
def test_plain_readings_one_at_a_time(jit, emissions, good, bad):
    hmm = sp.HMM([0.3, 0.7], STICKY, emissions)
    now, whole = hmm.start(), hmm.forecast(good)
    for reading in good:
        now = now.update(reading).predict()
    assert now.probabilities == pytest.approx(whole.probabilities[0], rel=1e-12)
    assert now.log_likelihood == pytest.approx(whole.log_likelihood, rel=1e-12)
    for reading in bad:
        with pytest.raises(sp.EvidenceError, match=f"step {len(good)}") as caught:
            now.update(reading)
        assert not isinstance(caught.value, sp.ImpossibleEvidenceError)


def test_simulation_and_forecast_moments_agree():
    for kind in ("scalar", "full", "poisson"):
        hmm = random_hmm(kind)
        drawn, ahead = hmm.sample(3, 60_000, seed=0), hmm.forecast([], 3)
        assert np.allclose(np.eye(3)[drawn.states].mean(axis=0), ahead.probabilities, atol=0.01)
        assert np.allclose(drawn.readings.mean(axis=0).squeeze(), ahead.mean, atol=0.05)
        assert np.allclose(drawn.readings.std(axis=0).squeeze(), ahead.sd, rtol=0.03)
        assert np.allclose(np.cov(drawn.readings[:, 2].T), ahead.cov[2], rtol=0.03, atol=0.1)
        assert hmm.smooth(drawn.readings[:5]).probabilities.shape == (5, 3, 3)
    wet = umbrella().sample(50_000, seed=0).readings == "yes"
    assert wet.mean() == pytest.approx(umbrella().start().expected().symbol_probabilities[0, 1], abs=0.01)


@pytest.mark.parametrize(
    "readings",
    [
        ("YES", float("nan"), " no"),
        np.array(["yes", None, "no"]),
        pd.Series(["yes", None, "no"], dtype="category"),
        pd.Series(["yes", None, "no"], dtype="string"),
        pd.DataFrame({"umbrella": ["yes", None, "no"]}),
        pl.Series(["yes", None, "no"]),
        pl.DataFrame({"umbrella": ["yes", None, "no"]}).to_arrow(),
        np.ma.array(["yes", "no", "no"], mask=[0, 1, 0]),
    ],
    ids=lambda readings: type(readings).__name__,
)
def test_every_holder_of_symbols_gives_the_same(readings):
    expected = 0.1 * (0.58 * 0.8 + 0.42 * 0.1) + 0.45 * (0.42 * 0.8 + 0.58 * 0.1)
    assert umbrella().log_likelihood(readings) == pytest.approx(np.log(expected))
    assert umbrella().log_likelihood([readings, readings]) == pytest.approx([np.log(expected)] * 2)


def test_results_of_a_batch():
    hmm, batch = umbrella(), [["yes", "no", "no"], [], ["yes"]]
    smoothed, best = hmm.smooth(batch, pairs=True), hmm.viterbi(batch)
    assert [len(each) for each in smoothed.pairs] == [2, 0, 0]
    assert np.array_equal(smoothed[-1].probabilities, hmm.smooth(["yes"]).probabilities)
    assert best.states == [["rain", "dry", "dry"], [], ["rain"]]
    assert best.to_frame("polars").rows()[-1] == (2, 0, "rain")
    assert list(smoothed.to_frame("pandas")) == ["sequence", "step", "dry", "rain"]
    assert "3 sequences" in repr(smoothed) and "rain" in best._repr_html_() and "rain" in repr(hmm.start())
    assert smoothed.report.exact and not smoothed.probabilities[0].flags.writeable
    assert (
        pickle.loads(pickle.dumps(best)).states == pickle.loads(pickle.dumps(hmm)).viterbi(batch).states == best.states
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.HMM([0.5, 0.5], [[0.5, 0.2], [0, 1]], Poisson([1, 2])), r"transition\[0\] sum to 0.7"),
        (lambda: sp.HMM([0.5, 0.5], STICKY, Poisson([1, 2, 3])), "transition has 2, emissions has 3"),
        (lambda: sp.HMM([0.5, 0.5], STICKY, STICKY), "one of sp.emissions"),
        (lambda: sp.HMM(states=2, emissions=Poisson).smooth([1]), "sp.learn.fit"),
        (lambda: Gaussian([0, 1], sd=[1, 0]), r"sd has 0 at index \[1\]"),
        (lambda: Gaussian([0, 1]), "one of sd="),
        (lambda: Gaussian([[0, 1]], cov=[[1, 2], [2, 1]]), "state 0 is not positive definite"),
        (lambda: umbrella().smooth(["yes", "maybe"]), "'maybe' at step 1 is not known. The symbols are 'no', 'yes'"),
        (lambda: umbrella().start().predict().update(1), "1 at step 1 is not known"),
        (lambda: random_hmm("categorical").smooth(np.array([0, -1])), "-1 at step 1"),
        (lambda: random_hmm("categorical").smooth([0, 4]), "4 at step 1"),
        (lambda: random_hmm("categorical").smooth([0, 1.5]), "1.5 at step 1"),
        (lambda: random_hmm("categorical").smooth(np.zeros((2, 3))), "a list of arrays is a batch"),
        (lambda: random_hmm("poisson").smooth([[1, 2], [1, 0.5]]), "step 1 is 0.5"),
        (lambda: random_hmm("full").smooth(np.zeros((4, 3))), "has 3 values, and should have 2"),
        (lambda: random_hmm("scalar", moves=(2,)).smooth(np.zeros(4)), "cover only 3"),
        (lambda: random_hmm("scalar", moves=(2,)).forecast(np.zeros(3)), "cover only 3"),
        (lambda: sp.HMM([1, 0], STICKY, Custom(lambda readings: readings)).smooth([1]), r"shape \(1, 2\)"),
        (lambda: sp.HMM([1, 0], STICKY, LogLikelihoods()).smooth([[0, 0], [0, None]]), "at step 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sp.SumprodError, match=message):
        call()
