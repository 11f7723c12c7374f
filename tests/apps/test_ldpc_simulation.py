import json
import pickle

import numpy as np
import pytest
from scipy import stats

import sumprod as sp
from sumprod.apps.ldpc import ErrorRate
from sumprod.apps.ldpc.channels import CHANNELS
from sumprod.apps.ldpc.simulation import Experiment, folded

REPETITION = [[1, 1, 0], [0, 1, 1]]


def test_gaussian_noise_is_gaussian_and_independent():
    draws = np.random.default_rng(0).integers(2**32, size=(64, 20_000), dtype=np.uint32)
    noise = (CHANNELS["awgn"].send(np.zeros((1, 20_000), np.int64), draws, 0, 0.5) - 2.0) / 2
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert stats.binomtest(int((abs(noise) > 4).sum()), noise.size, 2 * stats.norm.sf(4)).pvalue > 0.01
    for power in (1, 2):
        assert abs(np.corrcoef(noise[::2].ravel() ** power, noise[1::2].ravel() ** power)[0, 1]) < 0.005


def test_the_extreme_draws_give_finite_noise(jit):
    draws = np.array([[0, 0, 2**32 - 1, 2**32 - 1], [0, 2**32 - 1, 0, 2**31]], np.uint32)
    noise = (CHANNELS["awgn"].send(np.zeros((1, 4), np.int64), draws, 0, 0.5) - 2) / 2
    np.testing.assert_allclose(np.hypot(*noise), [np.sqrt(66 * np.log(2))] * 2 + [0] * 2, atol=1e-4)


@pytest.mark.parametrize("zero_word", [False, True])
@pytest.mark.parametrize(
    ("matrix", "channel", "level", "rate"),
    [
        # A repetition code gains nothing over no code at the same energy.
        (REPETITION, "awgn", 2, stats.norm.sf(np.sqrt(2 * 10**0.2))),
        (REPETITION, "bsc", 0.2, 3 * 0.2**2 * 0.8 + 0.2**3),
        (REPETITION, "erasure", 0.4, 0.4**3),
        # A tie is an error.
        ([[1, 1]], "bsc", 0.1, 1 - 0.9**2),
    ],
)
def test_closed_forms(matrix, channel, level, rate, zero_word):
    options = {"frame_errors": 3000, "zero_word": zero_word, "rule": "sum-product" if len(matrix) > 1 else "min-sum"}
    (point,) = sp.LDPC(matrix).simulate(level, channel, scale=1, **options)
    low, high = point.fer_interval(0.999)
    assert low < rate < high and point.frame_errors == point.bit_errors == 3000


def test_shannon_limits():
    limits = {name: channel.shannon_limit(0.5) for name, channel in CHANNELS.items()}
    assert limits == pytest.approx({"awgn": 0.187, "bsc": 0.1100, "erasure": 0.5}, abs=1e-4)
    assert CHANNELS["awgn"].shannon_limit(1e-4) == pytest.approx(10 * np.log10(np.log(2)), abs=1e-3)


def test_counts_do_not_depend_on_threads_or_other_levels(monkeypatch):
    code, runs = sp.LDPC.regular(96), []
    for threads, levels in (("1", [3]), ("3", [1, 3])):
        monkeypatch.setenv("SUMPROD_THREADS", threads)
        runs.append(code.simulate(levels, seed=5)[-1])
    assert runs[0] == runs[1] != code.simulate(3, seed=6)[0]


def test_blocks_can_be_run_elsewhere_in_any_order():
    code = sp.LDPC.regular(96)
    entropy = int(np.random.default_rng(0).integers(2**63))
    decoder = code._decoder("min-sum", "layered", None, 0.0, "float32")
    experiment = pickle.loads(pickle.dumps(Experiment(code._encoder, decoder, 50, "awgn", 2.0, False, entropy)))
    blocks, counts = [experiment.block(number) for number in reversed(range(6))], ErrorRate(2.0, code.dimension)
    while counts.frame_errors < 40:
        counts = folded(counts, blocks.pop(), 40, 10**6)
    assert counts == code.simulate(2, frame_errors=40)[0]


def test_a_level_with_no_errors_stops_at_the_cap():
    rates = sp.LDPC.regular(96).simulate([0, 1], "erasure", max_frames=300)
    assert rates.report.converged.tolist() == [False, True]
    assert rates[0].fer_interval() == rates[0].ber_interval() == pytest.approx((0, 1 - 0.025 ** (1 / 300)))
    assert rates.to_frame("pandas")[["frames", "ber"]].to_numpy().tolist() == [[300, 0], [100, 1]]


@pytest.mark.parametrize("errors", [5, 100])
def test_intervals_cover_rates_whose_bit_errors_cluster(errors):
    rng, covered = np.random.default_rng(errors), []
    for _ in range(1000):
        sizes = rng.geometric(1 / 20, errors)
        point = ErrorRate(0, 1000, errors + rng.negative_binomial(errors, 0.01), errors, sizes.sum(), sizes @ sizes)
        pairs = (point.fer_interval(), 0.01), (point.ber_interval(), 0.01 * 20 / 1000)
        covered.append([low <= truth <= high for (low, high), truth in pairs])
    assert 0.935 < np.mean(covered, axis=0).min() <= np.mean(covered, axis=0).max() < 0.99


@pytest.mark.parametrize("zero_word", [False, True])
@pytest.mark.parametrize(
    ("decoder", "options"),
    [
        (("BP_FLOODING", "SPA"), {"schedule": "flooding", "rule": "sum-product"}),
        (("BP_HORIZONTAL_LAYERED", "SPA"), {"rule": "sum-product"}),
        (("BP_HORIZONTAL_LAYERED", "NMS"), {"scale": 0.825}),
    ],
)
def test_published_curves(decoder, options, zero_word, data):
    curve = next(
        curve
        for curve in json.loads((data / "ldpc" / "curves.json").read_text())
        if curve["matrix"] == "WIMAX_288_576.alist"
        and (curve["settings"]["Type (D)"], curve["settings"]["Implementation"]) == decoder
    )
    code, points = sp.LDPC.read(data / "ldpc" / curve["matrix"]), {point[0]: point for point in curve["points"]}
    for ours in code.simulate([1.25, 1.75, 2.25], max_iterations=100, zero_word=zero_word, **options):
        _, frames, _, errors, _, _ = points[ours.level]
        table = [[errors, frames - errors], [ours.frame_errors, ours.frames - ours.frame_errors]]
        assert stats.fisher_exact(table).pvalue > 0.001
