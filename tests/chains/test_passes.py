"""The chain kernels on bare arrays, against enumeration and against a plain recursion in logs."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

import sumprod as sp
from sumprod.algebra.arrays import starts_of
from sumprod.algebra.semirings import LOG_SUM_PRODUCT
from sumprod.chains import passes, walks
from sumprod.chains.potentials import Chains, Links, Scores
from sumprod.runtime import jit_mode


def random_chains(seed, states, lengths, spread=1.0, zeros=0.0, varies=False):
    rng = np.random.default_rng(seed)

    def logs(*shape):
        return np.where(rng.random(shape) < zeros, -np.inf, spread * rng.normal(size=shape))

    transition = logs(*[max(lengths)] * varies, states, states)
    links = Links(transition, logs(states), logs(states))
    return Chains(Scores(logs(sum(lengths), states)), links, starts_of(np.array(lengths)))


def matrix(links, move):
    return links.transition[move] if links.varies else links.transition


def path_score(links, scores, path):
    moves = sum(matrix(links, move)[pair] for move, pair in enumerate(itertools.pairwise(path)))
    return links.initial[path[0]] + scores[np.arange(len(path)), path].sum() + moves + links.final[path[-1]]


def sequences_of(chains):
    for first, stop in itertools.pairwise(chains.starts):
        yield slice(first, stop), chains.scores.dense()[first:stop]


@pytest.mark.parametrize("spread", [1, 400])
@pytest.mark.parametrize("seed", range(12))
def test_every_question_equals_enumeration(jit, seed, spread):
    states = 2 + seed % 2
    chains = random_chains(seed, states, [4, 0, 1, 5, 2], spread, zeros=0.25 * (seed % 3 > 0), varies=seed % 4 == 3)
    weights = np.array([2, 1, 1, -0.5, 3])
    found, each = passes.smoothed(chains, "summed", weights), passes.smoothed(chains, "each")
    best_scores, best = passes.best_paths(chains)
    summed = np.zeros((5, states, states))
    for number, (steps, scores) in enumerate(sequences_of(chains)):
        if not len(scores):
            assert found.log_z[number] == best_scores[number] == 0
            continue
        paths = np.array(list(itertools.product(range(states), repeat=len(scores))))
        logs = np.array([path_score(chains.links, scores, path) for path in paths])
        if logs.max() == -np.inf:
            assert found.log_z[number] == best_scores[number] == -np.inf
            assert not found.marginals[steps].any() and not each.pairs[steps].any() and (best[steps] == -1).all()
            continue
        chances, chosen = np.exp(logs - logsumexp(logs)), np.eye(states)[paths]
        pairs = np.einsum("p,pti,ptj->tij", chances, chosen[:, :-1], chosen[:, 1:])
        summed[: len(pairs)] += weights[number] * pairs
        assert found.log_z[number] == pytest.approx(logsumexp(logs), abs=1e-10)
        assert np.allclose(found.marginals[steps], np.einsum("p,pti->ti", chances, chosen), rtol=0, atol=1e-11)
        assert np.allclose(each.pairs[steps][:-1], pairs, rtol=0, atol=1e-11)
        assert best_scores[number] == pytest.approx(logs.max()) == path_score(chains.links, scores, best[steps])
    assert np.allclose(found.pairs, summed if chains.links.varies else summed.sum(axis=0), rtol=0, atol=1e-10)
    assert np.allclose(passes.log_partition(chains), found.log_z)
    assert np.allclose(passes.filtered(chains)[0], found.log_z)


def recursion(links, scores):
    """Log Z, filtered and smoothed marginals, summed pairs and the best score, in extended precision."""
    add, scores = np.logaddexp.reduce, scores.astype(np.longdouble)
    forward, backward, best = [links.initial + scores[0]], [links.final], links.initial + scores[0]
    for step in range(1, len(scores)):
        forward.append(add(forward[-1][:, None] + matrix(links, step - 1), axis=0) + scores[step])
        backward.append(add(matrix(links, len(scores) - step - 1) + scores[-step] + backward[-1], axis=1))
        best = (best[:, None] + matrix(links, step - 1)).max(axis=0) + scores[step]
    forward, backward = np.array(forward), np.array(backward[::-1])
    log_z = add(forward[-1] + links.final)
    moves = matrix(links, slice(len(scores) - 1))
    pairs = np.exp(forward[:-1, :, None] + moves + (scores + backward)[1:, None] - log_z).sum(axis=0)
    filtered = np.exp(forward - add(forward, axis=1, keepdims=True))
    return log_z, filtered, np.exp(forward + backward - log_z), pairs, (best + links.final).max()


@pytest.mark.parametrize(
    ("states", "lengths", "spread", "zeros", "varies"),
    [
        (3, [3000, 7, 0, 1200], 1, 0, False),
        (3, [1100, 30], 300, 0, False),
        (3, [700], 2, 0, True),
        (17, [600, *range(30)], 3, 0.3, False),
        (9, [600, *range(30)], 200, 0.1, False),
    ],
)
def test_pieces_halves_and_resumed_calls(monkeypatch, states, lengths, spread, zeros, varies):
    monkeypatch.setattr("sumprod.runtime.threads.LEAST_TASK", 1000)
    monkeypatch.setattr(walks, "LEAST_TASK", 1000)
    monkeypatch.setattr(walks, "MOST_CALL", 3000)
    chains = random_chains(1, states, lengths, spread, zeros, varies)
    assert walks.pieces_of(chains, halving=True)[0].halved
    with jit_mode("on"):
        found, filtered = passes.smoothed(chains, "summed"), passes.filtered(chains)[1]
        (best_scores, best), log_z = passes.best_paths(chains), passes.log_partition(chains)
        monkeypatch.setenv("SUMPROD_THREADS", "1")
        assert all(map(np.array_equal, found, passes.smoothed(chains, "summed")))
    summed = 0
    for number, (steps, scores) in enumerate(sequences_of(chains)):
        if len(scores):
            expected = recursion(chains.links, scores)
            assert (found.log_z[number], log_z[number]) == pytest.approx([float(expected[0])] * 2, rel=1e-12)
            assert np.allclose(filtered[steps], expected[1], rtol=0, atol=1e-10)
            assert np.allclose(found.marginals[steps], expected[2], rtol=0, atol=1e-10)
            assert best_scores[number] == pytest.approx(float(expected[4]), rel=1e-12)
            assert best_scores[number] == pytest.approx(path_score(chains.links, scores, best[steps]), rel=1e-12)
            summed += expected[3]
    assert np.allclose(found.pairs.sum(axis=0) if varies else found.pairs, summed, rtol=0, atol=1e-8)


@pytest.mark.parametrize("spread", [1, 900])
def test_samples_follow_the_distribution_of_paths(spread):
    chains = random_chains(5, 2, [3])
    # Scores that cancel between the steps leave the distribution mild, and the messages far out of range.
    links = Links(chains.links.transition + spread * np.array([1, 0]), chains.links.initial)
    scores = chains.scores.logs - spread * np.array([[0, 0], [1, 0], [1, 0]])
    with jit_mode("on"):
        drawn = passes.sampled(Chains(Scores(scores), links, chains.starts), 40_000, np.random.default_rng(0))[1]
    logs = np.array([path_score(links, scores, path) for path in itertools.product(range(2), repeat=3)])
    assert np.allclose(np.bincount(drawn @ [4, 2, 1], minlength=8) / 40_000, np.exp(logs - logsumexp(logs)), atol=0.01)


def test_scores_far_apart_stay_in_plain_probabilities_if_every_move_is_allowed(monkeypatch):
    monkeypatch.setattr(walks, "LOG_SUM_PRODUCT", None)
    mild = random_chains(0, 3, [50])
    chains = mild._replace(scores=Scores(mild.scores.logs * 2000))
    assert np.allclose(passes.smoothed(chains).marginals, recursion(chains.links, chains.scores.logs)[2], atol=1e-12)


@pytest.mark.parametrize("offsets", [(0, 1), (0, 1, 3), (-1, 0)])
def test_a_banded_chain_in_logs(offsets):
    chains = random_chains(2, 11, [300, 4], spread=150)
    band = sum(np.eye(11, k=offset) for offset in offsets) > 0
    chains = chains._replace(links=Links(np.where(band, chains.links.transition, -np.inf), chains.links.initial))
    assert chains.links.tracks(LOG_SUM_PRODUCT).offsets.shape == (2, len(offsets))
    with jit_mode("on"):
        found = passes.smoothed(chains, "summed")
    expected = [recursion(chains.links, scores) for _, scores in sequences_of(chains)]
    assert found.log_z == pytest.approx([float(each[0]) for each in expected], rel=1e-12)
    assert np.allclose(found.marginals, np.concatenate([each[2] for each in expected]), rtol=0, atol=1e-10)
    assert np.allclose(found.pairs, sum(each[3] for each in expected), rtol=0, atol=1e-9)


@pytest.mark.parametrize("pairs", ["summed", "each"])
@pytest.mark.parametrize("lengths", [[4, 0, 6], [600, 5, 0, 9]])
def test_a_smoother_keeps_nothing_from_its_last_call(monkeypatch, pairs, lengths):
    monkeypatch.setattr("sumprod.runtime.threads.LEAST_TASK", 1000)
    monkeypatch.setattr(walks, "LEAST_TASK", 1000)
    smooth = passes.smoother(random_chains(0, 3, lengths), pairs)
    with jit_mode("on"):
        for seed, (spread, zeros) in enumerate([(1, 0), (400, 0.1), (1, 0), (1, 0.6), (1, 0)]):
            chains = random_chains(seed, 3, lengths, spread, zeros)
            assert all(map(np.array_equal, smooth(chains), passes.smoothed(chains, pairs)))


def test_a_dead_end_is_named():
    links = Links(np.array([[-np.inf, 0], [-np.inf, -np.inf]]), np.array([0, -np.inf]))
    chains = Chains(Scores(np.zeros((6, 2))), links, np.array([0, 2, 6]))
    with pytest.raises(sp.ImpossibleEvidenceError, match="step 2 of sequence 1"):
        passes.check_possible(chains, passes.log_partition(chains), batched=True)


def test_arrays_that_do_not_fit_are_refused():
    chains = random_chains(0, 2, [3], varies=True)
    with pytest.raises(sp.EvidenceError, match="do not fit"):
        passes.smoothed(chains._replace(starts=np.array([0, 4])))
    with pytest.raises(sp.EvidenceError, match="cover only 4"):
        passes.smoothed(Chains(Scores(np.zeros((5, 2))), chains.links, np.array([0, 5])))
    with pytest.raises(sp.EvidenceError, match="state 1 in row 2 is nan"):
        passes.smoothed(chains._replace(scores=Scores(np.array([[0, 0], [0, 0], [0, np.nan]]))))
    with pytest.raises(sp.TooLargeError, match="the samples"):
        passes.sampled(chains, 10**13, np.random.default_rng(0))
