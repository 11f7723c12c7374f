import itertools
import json

import maxflow
import numpy as np
import pytest
from PIL import Image

import sumprod as sp


def blobs(shape, seed=0):
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(np.random.default_rng(seed).normal(size=shape), 6) > 0


def pair_energy(labels, cost):
    return sum(cost(np.diff(labels.astype(float), axis=axis)).sum() for axis in (0, 1))


def test_labels_and_marginals_of_a_tiny_picture_are_those_of_enumeration():
    costs = np.random.default_rng(0).random((2, 3, 3))
    costs[0, 0, 1] = np.inf
    found = sp.images.label(costs, sp.factors.TruncatedLinear(0.2, 2))
    every = np.array(list(itertools.product(range(3), repeat=6))).reshape(-1, 2, 3)
    energies = np.array(
        [
            np.take_along_axis(costs, each[..., None], 2).sum() + pair_energy(each, lambda d: 0.2 * abs(d))
            for each in every
        ]
    )
    assert found.bound <= found.energy == pytest.approx(energies.min())
    np.testing.assert_array_equal(found.labels, every[energies.argmin()])
    weights = np.exp(-energies) / np.exp(-energies).sum()
    np.testing.assert_allclose(found.marginals, np.tensordot(weights, every[..., None] == range(3), 1), atol=2e-3)
    assert -sp.infer(found.to_factor_graph()).map().log_score == pytest.approx(found.energy)
    assert 0 < found.uncertainty.min() <= found.uncertainty.max() < 1


@pytest.mark.parametrize(("noise", "smoothness"), [(0.1, 1.0), (0.25, 0.8), (0.3, 1.5)])
def test_binary_denoising_meets_the_graph_cut(noise, smoothness):
    clean = blobs((160, 200))
    noisy = clean ^ (np.random.default_rng(1).random(clean.shape) < noise)
    found, flip = sp.images.denoise(noisy, noise=noise, smoothness=smoothness), np.log((1 - noise) / noise)
    cut = maxflow.GraphFloat()
    nodes = cut.add_grid_nodes(noisy.shape)
    cut.add_grid_edges(nodes, smoothness, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), symmetric=True)
    cut.add_grid_tedges(nodes, flip * ~noisy, flip * noisy)
    least = cut.maxflow()
    assert found.bound - 1e-7 <= least <= found.energy + 1e-7 <= 1.001 * least
    assert found.energy == pytest.approx(
        flip * (found.picture != noisy).sum() + pair_energy(found.picture, lambda d: smoothness * abs(d))
    )
    assert found.picture.dtype == bool and (found.picture != clean).mean() < noise / 2


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257), (float, 1 / 255)])
def test_grey_denoising_halves_the_error_at_any_depth(dtype, scale):
    clean = 70 + 80 * blobs((60, 70)) + np.linspace(0, 30, 70)
    noisy = (scale * (clean + np.random.default_rng(1).normal(0, 15, clean.shape))).astype(dtype)
    restored = sp.images.denoise(noisy).picture
    assert restored.dtype == dtype
    assert np.sqrt(np.mean((restored / scale - clean) ** 2)) < 7.5


def test_faint_noise_is_not_replaced_by_coarser_rounding():
    clean = 200 * blobs((30, 40)) + np.linspace(0, 12, 40)
    noisy = clean + np.random.default_rng(1).normal(0, 1, clean.shape)
    assert np.sqrt(np.mean((sp.images.denoise(noisy).picture - clean) ** 2)) < 0.7


def test_an_opaque_alpha_does_not_hide_the_noise():
    noisy = np.random.default_rng(0).normal(150, 15, (20, 20))
    assert sp.images.denoise(np.dstack([noisy, np.full((20, 20), 255)])).picture[..., 0].std() < 7.5


def test_two_colours_are_binary_also_in_a_pillow_image():
    noisy = blobs((30, 40)) ^ (np.random.default_rng(1).random((30, 40)) < 0.1)
    colours, plain = np.array([[10, 20, 120], [250, 240, 30]], np.uint8), sp.images.denoise(noisy)
    indexed = Image.fromarray(noisy.astype(np.uint8))
    indexed.putpalette(colours.tobytes())
    for picture in (colours[1 * noisy], indexed):
        np.testing.assert_array_equal(sp.images.denoise(picture).picture, colours[plain.labels])
    np.testing.assert_array_equal(sp.images.denoise(Image.fromarray(noisy)).picture, plain.picture)


def test_masked_pixels_are_missing():
    picture = np.ma.masked_equal([[0, 10, 999, 30, 90]], 999)
    assert sp.images.inpaint(picture).picture.tolist() == [[0, 10, 20, 30, 90]]


@pytest.mark.parametrize(
    ("dtype", "white"), [(int, 1), (float, 1.02), ("u2", 255), ("u2", 4095), (">u2", 65535), ("f2", 255)]
)
def test_stereo_is_the_same_at_any_depth(dtype, white):
    dots = np.random.default_rng(0).integers(0, 2, (8, 30))
    found, plain = (
        sp.images.stereo(scene[:, :-2], scene[:, 2:], 4) for scene in ((dots * white).astype(dtype), dots * 255)
    )
    assert found.energy == pytest.approx(plain.energy, rel=0.03)
    assert (found.labels[:, 3:] == 2).all()


def test_rounded_probabilities_are_not_taken_for_logits():
    scores = np.array([[[0.33, 0.33, 0.33], [0.98, 0.01, 0.01], [0.01, 0.98, 0.01]]])
    found = sp.images.segment(scores)
    assert found.labels.tolist() == [[0, 0, 1]]
    assert found.energy == pytest.approx(2 + np.log(3) - 2 * np.log(0.98))


def test_channels_are_restored_apart():
    noisy = np.random.default_rng(0).random((12, 9, 3)) < 0.4
    together = sp.images.denoise(noisy, gap=0)
    assert together.energy == pytest.approx(sum(sp.images.denoise(noisy[..., each]).energy for each in range(3)))
    assert together.marginals.shape == (12, 9, 3, 2)


@pytest.mark.parametrize("picture", [np.zeros((3, 3)), [[5]], [[1.0, 2, 4]], [[1], [2], [4]]])
def test_the_smallest_and_the_flattest_pictures_stay_about_as_they_are(picture):
    np.testing.assert_allclose(sp.images.denoise(picture, noise=0.01).picture, picture, atol=0.05)


def test_inpainting_keeps_the_known_pixels_and_continues_a_slope():
    clean = np.add.outer(2.0 * np.arange(30), np.arange(40))
    damaged = clean.copy()
    damaged[10:13, 5:30] = np.nan
    found, is_missing = sp.images.inpaint(damaged), np.isnan(damaged)
    np.testing.assert_array_equal(found.picture[~is_missing], clean[~is_missing])
    assert np.abs(found.picture - clean).max() < 1
    assert len(found.to_factor_graph().variables) == is_missing.sum()
    np.testing.assert_allclose(found.marginals.sum(axis=2), 1, atol=1e-6)
    assert not found.uncertainty[~is_missing].any() and found.uncertainty[is_missing].all()
    np.testing.assert_array_equal(sp.images.inpaint(clean, is_missing).labels, found.labels)
    np.testing.assert_array_equal(sp.images.inpaint(clean, 0 * clean).picture, clean)


def test_segmentation_follows_the_edges_of_the_picture():
    truth, generator = blobs((60, 60)), np.random.default_rng(0)
    logits = np.stack([~truth, truth], axis=2) + generator.normal(0, 1.5, (60, 60, 2))
    picture = truth + generator.normal(0, 0.05, truth.shape)
    found = sp.images.segment(logits, picture)
    errors = [(labels != truth).mean() for labels in (found.labels, sp.images.segment(logits).labels, logits.argmax(2))]
    assert errors[0] < 0.01 < errors[1] < errors[2]
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    np.testing.assert_array_equal(sp.images.segment(probabilities, picture).labels, found.labels)


def test_tsukuba(data):
    left, right = (np.asarray(Image.open(data / f"images/tsukuba-im{side}.png").convert("RGB")) for side in "LR")
    published = json.loads((data / "images/energies.json").read_text())
    found = sp.images.stereo(left, right, 16)
    assert 369_200 <= found.bound <= published["tsukuba"]["measured"]["trws_best_of_900"]
    assert found.bound <= found.energy <= 369_300
    plain = sp.images.stereo(left, right, 16, contrast=0, matching="absolute", gap=2e-3)
    assert plain.energy < published["tsukuba_default"]["published"]["expansion"]
    for name, each in (("tsukuba", found), ("tsukuba_default", plain)):
        graph = each.to_factor_graph()
        assert -graph.log_table(graph.factors[0])[:, 0].sum() == published[name]["measured"]["all_zero"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.images.denoise([[1, np.nan]]), r"nan at \[0, 1\]"),
        (lambda: sp.images.denoise(np.zeros((3, 20, 20))), "channels"),
        (lambda: sp.images.denoise(np.zeros((0, 3))), "one pixel"),
        (lambda: sp.images.denoise([[0, 1]], noise=0.9), "noise"),
        (lambda: sp.images.denoise([[0, 1]], gapp=0.9), "'gap'"),
        (lambda: sp.images.denoise(np.eye(900), max_memory="1MB"), "max_memory"),
        (lambda: sp.images.denoise([[1, 2], [3]]), "differ in length"),
        (lambda: sp.images.denoise(np.random.default_rng(0).poisson(np.pad([[6e4]], 9) + 20)), "stray values"),
        (lambda: sp.images.segment(np.full((2, 5, 6), 0.5)), "Classes come last"),
        (lambda: sp.images.segment([[[0.2, 0.8], [0, 0]]]), r"\[0, 1\]"),
        (lambda: sp.images.inpaint(np.eye(3), np.eye(2)), "shape"),
        (lambda: sp.images.inpaint(np.eye(3), np.ones((3, 3))), "some not"),
        (lambda: sp.images.stereo(np.eye(3), np.eye(4), 2), "right"),
        (lambda: sp.images.stereo(np.eye(3), np.eye(3), 9), "wide"),
        (lambda: sp.images.segment(np.zeros((2, 5, 6)), np.zeros((5, 6))), "Classes come last"),
        (lambda: sp.images.segment([[[0, np.nan]]]), r"\[0, 0\]"),
        (lambda: sp.images.label([[[0, np.nan]]], sp.factors.Potts(1)), r"\[0, 0, 1\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sp.SumprodError, match=message):
        call()
