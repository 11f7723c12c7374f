import numpy as np
import pytest

import sumprod as sp
from sumprod.loopy.parity import ParityDecoder


def random_checks(generator, count=12, size=24):
    scopes = [generator.choice(size, generator.integers(2, 7), replace=False) for _ in range(count)]
    return scopes, np.cumsum([0, *map(len, scopes)]), np.concatenate(scopes)


def textbook(scopes, ratios, syndrome, rule, schedule, scale, offset, most):
    """One frame, edge by edge, with the tanh rule."""
    messages, beliefs = [np.zeros(len(scope)) for scope in scopes], ratios.copy()
    for iteration in range(1, most + 1):
        seen = beliefs if schedule == "layered" else beliefs.copy()
        for scope, old, odd in zip(scopes, messages, syndrome, strict=True):
            cavities = seen[scope] - old
            for place, bit in enumerate(scope):
                others = np.delete(cavities, place)
                if rule == "sum-product":
                    new = 2 * np.arctanh(np.tanh(others / 2).prod())
                else:
                    new = np.sign(others).prod() * max(scale * np.abs(others).min() - offset, 0)
                new *= 1 - 2 * int(odd)
                beliefs[bit] += new - old[place]
                old[place] = new
        if all((beliefs[scope] < 0).sum() % 2 == odd for scope, odd in zip(scopes, syndrome, strict=True)):
            return beliefs, iteration, True
    return beliefs, most, False


@pytest.mark.parametrize("schedule", ["layered", "flooding"])
@pytest.mark.parametrize(("rule", "scale", "offset"), [("sum-product", 1, 0), ("min-sum", 0.7, 0.1)])
def test_each_frame_is_decoded_as_the_textbook_does(rule, scale, offset, schedule, jit):
    generator = np.random.default_rng(0)
    scopes, starts, members = random_checks(generator)
    ratios, syndromes = generator.normal(1, 1.5, (21, 24)), (generator.random((21, 12)) < 0.1).astype(np.uint8)
    decoder = ParityDecoder(
        starts, members, 24, rule=rule, schedule=schedule, scale=scale, offset=offset, precision="float64"
    )
    decoded = decoder.decode(ratios, syndromes, max_iterations=4, posteriors=True)
    assert 0 < decoded.success.sum() < 21
    for frame in range(21):
        beliefs, iterations, success = textbook(
            scopes, ratios[frame], syndromes[frame], rule, schedule, scale, offset, 4
        )
        assert (decoded.iterations[frame], decoded.success[frame]) == (iterations, success)
        np.testing.assert_allclose(decoded.ratios[frame], beliefs, atol=1e-9)
        np.testing.assert_array_equal(decoded.bits[frame], beliefs < 0)


@pytest.mark.parametrize("rule", ["min-sum", "sum-product"])
def test_a_frame_does_not_depend_on_its_company(rule, monkeypatch):
    generator = np.random.default_rng(1)
    _, starts, members = random_checks(generator, 200, 400)
    ratios, decoder = generator.normal(3, 2, (700, 400)), ParityDecoder(starts, members, 400, rule=rule)
    monkeypatch.setenv("SUMPROD_THREADS", "3")
    together = decoder.decode(ratios, max_iterations=8, posteriors=True)
    for frame in (0, 350, 699):
        for alone, among in zip(
            decoder.decode(ratios[frame], max_iterations=8, posteriors=True), together, strict=True
        ):
            np.testing.assert_array_equal(alone[0], among[frame])


@pytest.mark.parametrize("rule", ["min-sum", "sum-product"])
def test_saturated_ratios_give_no_nan(rule):
    generator = np.random.default_rng(2)
    _, starts, members = random_checks(generator)
    ratios = generator.choice([0, 1e-40, 1, 90, 1e30, 1e300, np.inf], (200, 24)) * generator.choice([-1, 1], (200, 24))
    decoded = ParityDecoder(starts, members, 24, rule=rule).decode(ratios, max_iterations=200, posteriors=True)
    assert not np.isnan(decoded.ratios).any()
    np.testing.assert_array_equal(decoded.bits[np.isinf(ratios)], ratios[np.isinf(ratios)] < 0)


def test_an_undecided_bit_is_no_success():
    decoder = ParityDecoder(np.array([0, 3]), np.arange(3), 3)
    decoded = decoder.decode(np.array([[0, 0, np.inf], [0, -np.inf, np.inf], [np.inf, -np.inf, np.inf]]))
    assert decoded.success.tolist() == [False, True, False]
    assert decoded.bits[1].tolist() == [1, 1, 0]


def test_nan_is_refused_by_its_place():
    with pytest.raises(sp.EvidenceError, match="bit 2 in frame 1"):
        ParityDecoder(np.array([0, 3]), np.arange(3), 3).decode(np.array([[1, 1, 1], [1, 1, np.nan]]))


def test_an_engine_decodes_its_graph_of_checks():
    generator, graph = np.random.default_rng(3), sp.FactorGraph()
    bits = graph.add_variables("bit", 7, 2)
    graph.add_factors([[0, 1, 2], [2, 3], [3, 4, 5, 6]], sp.factors.Parity(odd=[True, False, True]))
    graph.add_factor([0], log_table=[3, 4])
    evidence = sp.Evidence().weigh(bits, generator.normal(size=(40, 7, 2)))
    decoded, exact = sp.infer(graph, "bp").decode(evidence), sp.infer(graph)
    words = sp.Evidence().observe(bits, decoded.assignment[bits]).weigh(bits, np.zeros((40, 7, 2)))
    assert decoded.report.converged.all()
    assert np.isfinite(exact.log_z(words)).all()
    best = exact.map(evidence)
    assert (decoded.log_score <= best.log_score + 1e-9).all() and (best.log_score <= decoded.upper_bound + 1e-9).all()
    agree = (decoded.assignment[bits] == best.assignment[bits]).all(axis=1)
    assert agree.mean() > 0.8
    np.testing.assert_allclose(decoded.log_score[agree], best.log_score[agree])


def test_decoding_says_when_it_fails_or_cannot_be_done():
    graph = sp.FactorGraph()
    bits = graph.add_variables("bit", 2, 2)
    graph.add_factor(bits, sp.factors.Parity())
    with pytest.warns(sp.ConvergenceWarning):
        assert sp.infer(graph, "bp").decode({"bit[0]": 0, "bit[1]": 1}).log_score == -np.inf
    graph.add_factor(bits, table=np.ones((2, 2)))
    with pytest.raises(sp.QueryError, match="parity checks"):
        sp.infer(graph, "bp").decode()
