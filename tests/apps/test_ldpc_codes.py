import itertools
import pickle

import numpy as np
import pytest
from scipy import sparse

import sumprod as sp

HAMMING = [[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]]
# The lengths and dimensions that the standards and the authors give.
PUBLISHED = {
    "10GBPS-ETHERNET_1723_2048": (2048, 1723),
    "CCSDS_64_128": (128, 64),
    "MACKAY_4000_8000": (8000, 4000),
    "MACKAY_504_1008": (1008, 504),
    "MACKAY_96.33.964": (96, 48),
    "PEG_Reg_1008x504": (1008, 504),
    "WIFI_324_648": (648, 324),
    "WIFI_540_648": (648, 540),
    "WIMAX_1152_2304": (2304, 1152),
    "WIMAX_288_576": (576, 288),
}


def all_words(length):
    return np.array(list(itertools.product([0, 1], repeat=length)), np.uint8).reshape(2**length, length)


def tree_code(seed, checks=5):
    rng, rows, length = np.random.default_rng(seed), [], 1
    for _ in range(checks):
        more = rng.integers(1, 4)
        rows.append([rng.integers(length), *range(length, length + more)])
        length += more
    return sp.LDPC([np.isin(range(length), row) for row in rows])


@pytest.mark.parametrize("seed", range(12))
def test_the_encoder_gives_every_codeword_once(seed, jit):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((seed, 8)) < rng.uniform(0.1, 0.6)).astype(int)
    matrix = np.vstack([matrix, matrix[:2].sum(axis=0) % 2])
    code, words = sp.LDPC(matrix), all_words(8)
    assert np.array_equal(code.syndrome(words), words @ matrix.T % 2)
    messages = all_words(code.dimension)
    encoded = code.encode(messages)
    # With the earliest bits as the message, both lists are in dictionary order.
    assert np.array_equal(encoded, words[~(words @ matrix.T % 2).any(axis=1)])
    assert np.array_equal(code.message(encoded), messages)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_codes_load_encode_and_are_written_back(name, data, tmp_path):
    code = sp.LDPC.read(data / "ldpc" / f"{name}.alist")
    assert (code.length, code.dimension) == PUBLISHED[name]
    messages = np.random.default_rng(0).integers(2, size=(70, code.dimension))
    words = code.encode(messages)
    assert not (code.matrix @ words.T % 2).any() and np.array_equal(words[:, code.message_bits], messages)
    if name.startswith(("WI", "CCSDS")):
        assert np.array_equal(code.message_bits, np.arange(code.dimension))
    code.write(tmp_path / "copy.alist.gz")
    assert (sp.LDPC.read(tmp_path / "copy.alist.gz").matrix != code.matrix).nnz == 0


@pytest.mark.parametrize(("length", "column", "row"), [(48, 3, 6), (1200, 3, 6), (400, 4, 10), (600, 3, 24)])
def test_regular_codes_have_their_weights_and_no_cycle_of_four(length, column, row):
    matrix = sp.LDPC.regular(length, column, row, seed=3).matrix.toarray()
    assert set(matrix.sum(axis=0)) == {column} and set(matrix.sum(axis=1)) == {row} and matrix.max() == 1
    assert np.triu(matrix @ matrix.T, 1).max() == 1
    assert np.array_equal(matrix, sp.LDPC.regular(length, column, row, seed=3).matrix.toarray())
    assert not np.array_equal(matrix, sp.LDPC.regular(length, column, row, seed=4).matrix.toarray())


def test_a_code_too_dense_to_avoid_short_cycles_is_still_regular():
    matrix = sp.LDPC.regular(12, 4, 8).matrix.toarray()
    assert set(matrix.sum(axis=0)) == {4} and set(matrix.sum(axis=1)) == {8} and matrix.max() == 1


@pytest.mark.parametrize("schedule", ["layered", "flooding"])
@pytest.mark.parametrize("seed", range(4))
def test_a_code_without_cycles_has_the_exact_posteriors(seed, schedule):
    code = tree_code(seed)
    llr = np.random.default_rng(seed).normal(1, 1, size=(20, code.length))
    options = {"rule": "sum-product", "schedule": schedule, "precision": "float64", "posteriors": True}
    result = code.decode(llr, **options)
    for ratios, posteriors in zip(llr, result.llr, strict=True):
        exact = sp.infer(code.to_factor_graph(ratios)).marginals()["bit"].to_numpy()
        np.testing.assert_allclose(posteriors, np.log(exact[:, 0] / exact[:, 1]), atol=1e-9)
    assert result.success.any() and np.array_equal(result.success, ~(code.matrix @ result.bits.T % 2).any(axis=0))
    errors = code.decode_syndromes(code.syndrome(llr < 0), abs(llr), **options)
    assert np.array_equal(errors.bits ^ (llr < 0), result.bits) and np.array_equal(errors.success, result.success)


def test_the_factor_graph_equals_a_sum_over_codewords():
    code, llr = sp.LDPC([*HAMMING, [0] * 7]), np.array([0.3, -1, 0, np.inf, 2, -np.inf, 0.5])
    words = code.encode(all_words(4))
    weights = np.prod(1 / (1 + np.exp(np.where(words, llr, -llr))), axis=1)
    posterior = sp.infer(code.to_factor_graph(llr)).marginals()
    np.testing.assert_allclose(posterior["bit"].to_numpy()[:, 1], weights @ words / weights.sum())


def test_one_frame_many_frames_and_syndromes_agree():
    code, rng = pickle.loads(pickle.dumps(sp.LDPC.regular(240))), np.random.default_rng(0)
    words, errors = code.encode(rng.integers(2, size=(2, 10, code.dimension))), rng.random((2, 10, 240)) < 0.02
    llr = np.log(49) * (1 - 2.0 * (words ^ errors))
    many, one = code.decode(llr), code.decode(llr[1, 3].tolist())
    assert many.success.shape == (2, 10) and many.report.converged.all() and np.array_equal(many.bits, words)
    assert one.success is True and one.iterations == many.iterations[1, 3] and np.array_equal(one.bits, words[1, 3])
    assert one.llr is None and "20 of 20 frames decoded (layered min-sum)" in repr(many)
    for prior in ({"error_rate": 0.02}, {"error_rate": [0.02] * 240}, {"llr": 3.9}, {"llr": abs(llr)}):
        assert np.array_equal(code.decode_syndromes(code.syndrome(errors), **prior).bits, errors)
    assert code.decode(np.empty((0, 240))).bits.shape == (0, 240)
    with pytest.raises(ValueError, match="read-only"):
        many.bits[0] = 0


def test_erased_and_known_bits():
    code = sp.LDPC(sparse.coo_array(HAMMING))
    known = np.ma.array([-np.inf, np.inf, -1e300, -np.inf, np.inf, -np.inf, np.inf], mask=[1, 1, 0, 0, 0, 0, 0])
    result = code.decode(known, posteriors=True)
    assert result.bits.tolist() == [1, 0, 1, 1, 0, 1, 0] and not np.isnan(result.llr).any()
    assert not code.decode(np.zeros(7)).success


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda code: code.decode(np.zeros(8)), r"needs 7 numbers.*\(8,\)"),
        (lambda code: code.decode([[1] * 7, [1] * 6 + [np.nan]]), "bit 6 in frame 1 is NaN"),
        (lambda code: code.decode([[1] * 7, [1]]), "lengths differ"),
        (lambda code: code.decode(np.zeros(7, bool)), "not bits"),
        (lambda code: code.decode(code.encode([1, 0, 1, 1])), "not bits, and uint8 has no negative"),
        (lambda code: code.decode(1 - 2 * code.encode([1, 0, 1, 1])), r"Give 1 - 2\.0 \* bits"),
        (lambda code: code.decode(np.zeros(7), rule=["min-sum"]), "'min-sum', 'sum-product'"),
        (lambda code: code.encode([1, 0, 2, 0]), "Bit 2 of message 0 is 2"),
        (lambda code: code.decode_syndromes([0, 1, 0]), "just one of llr and error_rate"),
        (lambda code: code.decode_syndromes([0, 1, 0], error_rate=2), "probability"),
        (lambda code: code.to_factor_graph([np.nan] * 7), "bit 0 is NaN"),
        (lambda code: code.simulate(0.7, "bsc"), "from 0 to 0.5"),
        (lambda code: code.simulate([]), "A level"),
        (lambda code: sp.LDPC(np.eye(3)).simulate(1), "no message"),
        (lambda code: sp.LDPC([[1, 2]]), r"2 at \[0, 1\]"),
        (lambda code: sp.LDPC("code.alist"), "LDPC.read"),
        (lambda code: sp.LDPC.regular(101, 3, 6), "multiple of row_weight"),
        (lambda code: sp.LDPC.regular(10**10), "limit"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sp.SumprodError, match=message):
        call(sp.LDPC(HAMMING))
