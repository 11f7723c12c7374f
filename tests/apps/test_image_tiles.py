import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import sumprod as sp


def blobs(shape):
    return gaussian_filter(np.random.default_rng(0).normal(size=shape), 8) > 0


def grey(shape):
    clean = 70 + 80 * blobs(shape) + np.linspace(0, 40, shape[1])
    return (clean + np.random.default_rng(1).normal(0, 15, shape)).clip(0, 255).astype(np.uint8)


def binary(shape):
    return blobs(shape) ^ (np.random.default_rng(1).random(shape) < 0.15)


def energy_in(graph, labels):
    data, pairs = graph.factors
    states = labels.ravel()
    own = graph.log_table(data)[np.arange(len(states)), states]
    return -own.sum() - graph.log_table(pairs[0])[*states[pairs.scopes].T].sum()


@pytest.mark.parametrize(
    ("picture", "memory"), [(grey((150, 170)), 45e6), (grey((9, 1500)), 20e6), (binary((210, 230)), 9e6)]
)
def test_tiles_give_nearly_the_labels_of_the_whole_picture(picture, memory):
    whole, tiled = sp.images.denoise(picture), sp.images.denoise(picture, max_memory=memory)
    assert whole.report.solver == "dual ascent" and tiled.report.solver.endswith("tiles") and tiled.report.converged
    assert tiled.energy == pytest.approx(energy_in(whole.to_factor_graph(), tiled.labels), rel=1e-12)
    assert 0.999 * whole.bound < tiled.bound <= whole.energy
    assert whole.bound <= tiled.energy < 1.0005 * whole.energy
    apart = abs(whole.labels - tiled.labels)
    assert apart.max() <= 1 and apart.mean() < 0.03


def test_the_shares_of_the_tiles_sum_to_the_whole_energy():
    found = sp.images.denoise(binary((200, 215)), max_memory=6e6)
    model, labels = found._model, np.random.default_rng(0).integers(0, 2, (200, 215))
    tiles, total = model._tiles(found._search, 500, 0, 0)[0], 0
    for tile in tiles:
        graph, states = model._fading(tile.window).graph, labels[tile.window].ravel()
        for group in graph.factors:
            total -= graph.log_table(group)[np.arange(len(group)), *states[group.scopes].T].sum()
    assert len(tiles) == 9
    assert total == pytest.approx(energy_in(sp.images.denoise(binary((200, 215))).to_factor_graph(), labels))


def test_channels_that_fit_one_at_a_time_are_not_cut():
    colour = grey((40, 150)).reshape(40, 50, 3)
    whole, apart = sp.images.denoise(colour), sp.images.denoise(colour, max_memory=6e6)
    assert apart.report.solver == "dual ascent on 3 tiles"
    assert apart.energy == pytest.approx(whole.energy, rel=3e-4) == apart.bound


def test_tiles_keep_to_the_memory_and_do_not_depend_on_the_threads(monkeypatch):
    picture, found = grey((200, 260)), []
    for threads in ("1", "3"):
        monkeypatch.setenv("SUMPROD_THREADS", threads)
        if found:
            tracemalloc.start()
        found.append(sp.images.denoise(picture, levels=32, max_memory=5e7))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7
    assert len({(each.labels.tobytes(), each.energy, each.bound, each.report) for each in found}) == 1
    assert "tiles" in found[0].report.solver


def test_uncertainty_needs_no_room_for_all_the_marginals():
    picture = binary((250, 260))
    whole, tiled = sp.images.denoise(picture), sp.images.denoise(picture, max_memory=1.2e7)
    picture[:] = 0
    tiled = pickle.loads(pickle.dumps(tiled))
    np.testing.assert_allclose(tiled.uncertainty, whole.uncertainty, atol=0.01)
    assert tiled.uncertainty.report.converged and "tiles" in tiled.uncertainty.report.solver
    np.testing.assert_allclose(tiled.marginals, whole.marginals, atol=0.005)


def test_the_noise_of_a_large_picture_is_estimated_from_a_sample():
    from sumprod.apps.images.restoring import _estimated_noise

    assert _estimated_noise(np.random.default_rng(0).normal(100, 7, (400, 400, 3))) == pytest.approx(7, rel=0.01)


def test_a_refusal_names_the_least_memory_that_would_do():
    picture = np.eye(10, dtype=bool)
    with pytest.raises(sp.TooLargeError, match=r"24\.8 KB of memory is needed"):
        sp.images.denoise(picture, max_memory=24_799)
    assert sp.images.denoise(picture, max_memory=24_800).picture.shape == (10, 10)
