"""Codes, skill ratings, mixtures, recommenders and images."""

import numpy as np
import pandas as pd

import sumprod as sp
from benchmarks.survey.inputs import clusters, matches, picture, regular_code, seeded, stars
from benchmarks.survey.rows import Area

row = Area()


def code_for(frames):
    """A code of 1,200 bits, or a short one for the tiny size."""
    return regular_code(1200 if frames > 6 else 24)


row.on(int, "`LDPC.regular`, bits", 2_400, sp.LDPC.regular, tiny=24)
row.on(
    lambda bits: regular_code(bits).matrix,
    "A new `LDPC` and its encoder, bits",
    1_200,
    lambda matrix: sp.LDPC(matrix).dimension,
    needs=1000,
    tiny=24,
)
row.on(regular_code, "`LDPC.to_factor_graph`, bits", 6_000, lambda it: it.to_factor_graph(np.ones(it.length)), tiny=24)


@row("LDPC `encode` and `message`, frames of 1,200 bits", 1_000, "NumPy, a dense generator")
def _(size, random):
    code = code_for(size)
    messages = random.integers(2, size=(size, code.dimension), dtype=np.uint8)
    yield lambda: (words := code.encode(messages), code.message(words))
    generator = code.encode(np.eye(code.dimension, dtype=np.uint8)).astype(np.float32)
    yield lambda: (words := (messages @ generator).astype(np.int32) & 1, words[:, code.message_bits])


@row("LDPC `syndrome`, frames of 1,200 bits", 2_000, "SciPy, a sparse product")
def _(size, random):
    code = code_for(size)
    words, matrix = random.integers(2, size=(size, code.length), dtype=np.uint8), code.matrix.astype(np.uint8)
    yield lambda: code.syndrome(words)
    yield lambda: (matrix @ words.T).T & 1


@row("LDPC `decode`, frames of 1,200 bits", 1_000, job="ldpc")
def _(size, random):
    code = code_for(size)
    ratios = random.normal(4, 2.6, (size, code.length))
    yield lambda: code.decode(ratios)


@row("LDPC `decode_syndromes`, a loop over frames of 1,200 bits", 50, "ldpc", tiny=1)
def _(size, random):
    code = code_for(size)
    errors = (np.arange(code.length) % 60 == random.integers(24, size=(size, 1))) & (
        random.random((size, code.length)) < 0.9
    )
    syndromes = np.asarray(code.syndrome(errors), np.uint8)
    yield lambda: [code.decode_syndromes(each, error_rate=0.02).bits for each in syndromes]
    from ldpc import BpDecoder
    from scipy.sparse import csr_matrix

    peer = BpDecoder(csr_matrix(code.matrix), error_rate=0.02, max_iter=50, bp_method="ms", ms_scaling_factor=0.8)
    yield lambda: [peer.decode(each).copy() for each in syndromes]


@row("LDPC simulation, frames of 1,200 bits", 2_000, job="ldpc-curves")
def _(size, random):
    code = code_for(size)
    yield lambda: code.simulate(2.5, frame_errors=size, max_frames=size).to_frame()


def rankings(count):
    first, second, _ = matches(count)
    return [
        [one, other, f"guest{number % (count // 10 + 1)}"]
        for number, (one, other) in enumerate(zip(first, second, strict=True))
    ]


def dated(count):
    return *matches(count), pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(count) // 10, "D")


def ratings(count):
    return sp.Skill().filter(*matches(count))


def each_player(found):
    return [(found[name].mean, found.curve(name)) for name in found]


row.on(matches, "Skill `filter`, matches", 5_000, lambda on: sp.Skill().filter(*on), job="skill")
row.on(dated, "Skill `smooth`, dated matches", 1_000, lambda on: sp.Skill().smooth(*on), job="skill")
row.on(rankings, "Skill `filter_rankings`, matches of three", 2_000, lambda on: sp.Skill().filter_rankings(on))
row.on(rankings, "Skill `smooth_rankings`, matches of three", 300, lambda on: sp.Skill().smooth_rankings(on))
row.on(ratings, "Ratings, each player's rating and curve, matches", 5_000, each_player)
row.on(
    ratings, "Ratings, `top`, `to_frame` and printing, matches", 20_000, lambda it: (it.top(3), it.to_frame(), repr(it))
)


@row("Skill, one more match and `win_probability`, earlier matches", 10_000, needs=1)
def _(size, random):
    earlier = ratings(size)
    yield lambda: sp.Skill().filter(["p0"], ["p1"], [1], start=earlier).win_probability("p0", "p1")


row.on(
    clusters, "Mixture `fit`, points", 2_000, lambda it: sp.learn.fit(sp.GaussianMixture(4), it), job="mixture", tiny=30
)


def mixture():
    return sp.learn.fit(sp.GaussianMixture(3), clusters(60))


@row("Mixture `predict`, points", 50_000, "scikit-learn")
def _(size, random):
    fitted = mixture()
    points = fitted.means[np.arange(size) % 3] + random.uniform(-1, 1, (size, 3))
    yield lambda: fitted.predict(points)
    from sklearn.mixture import GaussianMixture

    peer = GaussianMixture(3)
    peer.weights_, peer.means_ = fitted.weights, fitted.means
    peer.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(fitted.covariances))
    yield lambda: peer.predict(points)


@row("Mixture `responsibilities` and `log_density` with blanks, points", 20_000)
def _(size, random):
    fitted, points = mixture(), np.where(random.random((size, 3)) < 0.1, np.nan, clusters(size))
    yield lambda: (fitted.responsibilities(points), fitted.log_density(points))


def recommender(data):
    return sp.learn.fit(sp.Recommender(max_rank=3), *data, max_iterations=5, tolerance=0)


row.on(stars, "Recommender `fit`, 5 rounds, ratings", 5_000, recommender, job="recommender", tiny=20)


@row("Recommender `predict`, ratings", 10_000, tiny=20)
def _(size, random):
    fitted, (users, items, _) = recommender(stars(size)), stars(size)
    yield lambda: fitted.predict(users, items).mean


@row("Recommender `top_items` for 50 users, ratings", 10_000, tiny=20)
def _(size, random):
    fitted = recommender(stars(size))
    yield lambda: [fitted.top_items(user, 5) for user in range(50)]


def costs(pixels):
    return np.abs(picture(pixels)[..., None] - np.array([100, 120, 140, 160])) / 20


def scratched(pixels):
    grey = picture(pixels)
    return grey, seeded().random(grey.shape) < 0.2


def imaging(make, title, usual, call, **options):
    row.on(make, f"{title}, pixels", usual, call, tiny=9, **options)


def doubts(grey):
    found = sp.images.denoise(grey > 130)
    return found.uncertainty, found.to_factor_graph()


imaging(picture, "Grey denoising", 3_000, sp.images.denoise, job="images")
imaging(picture, "Binary denoising, with its uncertainty", 10_000, doubts, job="images")
imaging(scratched, "`inpaint`", 2_000, lambda on: sp.images.inpaint(*on), job="images")
imaging(
    picture,
    "`stereo`, 3 shifts",
    5_000,
    lambda grey: sp.images.stereo(grey, np.roll(grey, -1, axis=1), 3),
    job="images",
)
imaging(lambda n: (-costs(n), picture(n)), "`segment`, 4 classes", 5_000, lambda on: sp.images.segment(*on))
imaging(costs, "`label`, 4 labels", 5_000, lambda each: sp.images.label(each, sp.factors.Potts(1)))
