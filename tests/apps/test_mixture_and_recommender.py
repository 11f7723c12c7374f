import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import sumprod as sp


def blobs():
    return np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0, 0], [8, 0], [0, 8]], [300, 200, 100], axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_six_components_prune_to_two_on_old_faithful(data, seed):
    frame = pd.read_csv(data / "tables/faithful/faithful.csv")
    expected = json.loads((data / "tables/faithful/answers.json").read_text())["computed"]["variational"]
    fitted = sp.learn.fit(sp.GaussianMixture(6), frame, seed=seed)
    assert fitted.weights == pytest.approx(expected["weights"], rel=1e-3)
    scaled = (fitted.means[:2] - frame.to_numpy().mean(0)) / frame.to_numpy().std(0)
    assert scaled == pytest.approx(np.array(expected["means_of_two_live"]), abs=1e-4)
    assert (np.diff(fitted.fit_report.history) > 0).all()


def test_a_mixture_does_not_depend_on_units_or_containers():
    points, blank = blobs(), sp.GaussianMixture(5)
    fitted = sp.learn.fit(blank, points)
    moved = pickle.loads(pickle.dumps(sp.learn.fit(blank, pl.DataFrame(points * [1e-3, 1e4] + 1e6, schema=["x", "y"]))))
    assert blank.fit_report is None
    assert fitted.weights == pytest.approx([1 / 2, 1 / 3, 1 / 6, 0, 0], abs=1e-3)
    assert (moved.means - 1e6) / [1e-3, 1e4] == pytest.approx(fitted.means, abs=1e-5)
    assert moved.fit_report.history[-1] == pytest.approx(fitted.fit_report.history[-1] - 600 * np.log(10))
    assert moved.predict(pd.DataFrame({"y": [1e6 + 8e4], "x": [1e6]})).tolist() == [2]
    assert "weight" in repr(moved)


def test_a_mixture_sums_blanks_out():
    points = blobs()
    points[np.random.default_rng(1).random(points.shape) < 0.05] = np.nan
    fitted = sp.learn.fit(sp.GaussianMixture(3), points)
    assert fitted.means == pytest.approx(np.array([[0, 0], [8, 0], [0, 8]]), abs=0.3)
    whole = [
        stats.multivariate_normal(*each).pdf([1, 2]) for each in zip(fitted.means, fitted.covariances, strict=True)
    ]
    half = stats.norm.pdf(7, fitted.means[:, 1], fitted.covariances[:, 1, 1] ** 0.5)
    joint, rows = fitted.weights * np.array([whole, half, np.ones(3)]), [[1, 2], [None, 7], [None, None]]
    assert sp.learn.log_likelihood(fitted, rows) == pytest.approx(np.log(joint.sum(1)))
    assert fitted.responsibilities(rows) == pytest.approx(joint / joint.sum(1, keepdims=True))


@pytest.mark.parametrize("points", [[3.0], [[1, 2]] * 9, [[0, 5], [1, 5], [9, 5]]])
def test_a_mixture_of_few_or_equal_points_is_finite(points):
    assert np.isfinite(sp.learn.fit(sp.GaussianMixture(4), points).fit_report.bic)


def test_lecture_ratings(data):
    frame = pd.read_csv(data / "tables/insteval/insteval.csv.gz")
    train, test = frame[frame.test == 0], frame[frame.test == 1]
    predicted = sp.learn.fit(sp.Recommender(3), train[["s", "d", "y"]]).predict(test.s, test.d)
    lower, upper = predicted.interval(0.9)
    assert np.sqrt(np.mean((predicted.mean - test.y) ** 2)) <= 1.2
    assert 0.87 <= np.mean((lower < test.y) & (test.y < upper)) <= 0.93


@pytest.mark.parametrize(("rank", "noise"), [(1, 0.05), (3, 0.5), (2, 1.5)])
def test_a_planted_matrix_is_found(rank, noise):
    random = np.random.default_rng(rank)
    truth = random.normal(size=(150, rank)) @ random.normal(size=(rank, 100)) + random.normal(size=(150, 1)) + 3
    seen, ratings = random.random(truth.shape) < 0.6, truth + noise * random.normal(size=truth.shape)
    fitted = sp.learn.fit(sp.Recommender(6), *np.nonzero(seen), ratings[seen])
    predicted = fitted.predict(*np.nonzero(~seen))
    assert fitted.rank == rank
    assert fitted.noise_sd == pytest.approx(noise, rel=0.05)
    assert np.sqrt(np.mean((predicted.mean - ratings[~seen]) ** 2)) < 1.1 * noise
    assert np.mean(np.abs(predicted.mean - ratings[~seen]) < 1.645 * predicted.sd) == pytest.approx(0.9, abs=0.02)
    assert (np.diff(fitted.fit_report.history) > 0).all()
    unseen = np.flatnonzero(~seen[7])
    assert list(fitted.top_items(7, 3)) == unseen[np.argsort(-fitted.predict(7, unseen).mean)[:3]].astype(str).tolist()
    # Between two newcomers nothing is known but the spread of all ratings.
    strangers = pickle.loads(pickle.dumps(fitted)).predict("new", ["new"])
    assert strangers.mean[0] == pytest.approx(ratings[seen].mean())
    assert strangers.sd[0] == pytest.approx(ratings.std(), rel=0.05)


def test_names_and_blanks_in_ratings():
    users, items, ratings = ["ann", "ann", "bob", "bob", "cy"], ["x", "y", "x", "y", "y"], [5, 1, 4, 2, None]
    fitted = sp.learn.fit(sp.Recommender(0), pl.DataFrame({"u": users, "i": items, "r": ratings}))
    same = sp.learn.fit(sp.Recommender(0), [0, 0, 1, 1], [0, 1, 0, 1], ratings[:4])
    assert fitted.users == ("ann", "bob")
    assert fitted.predict(["bob", "cy"], "x").mean == pytest.approx(same.predict([1, 9], 0).mean)
    assert fitted.top_items("ann") == {}
    assert sp.learn.log_likelihood(fitted, users, items, ratings).sum() == pytest.approx(
        fitted.fit_report.log_likelihood
    )


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: sp.GaussianMixture(0), "components"),
        (lambda: sp.GaussianMixture(2).weights, "not fitted"),
        (lambda: sp.learn.fit(sp.GaussianMixture(2), []), "no points"),
        (lambda: sp.learn.fit(sp.GaussianMixture(2), [[1, np.inf]]), "infinite"),
        (lambda: sp.learn.fit(sp.GaussianMixture(2), pd.DataFrame({"a": [1], "b": ["x"]})), "column 'b'"),
        (lambda: sp.learn.fit(sp.Recommender(), [1], [1, 2], [3]), "one length"),
        (lambda: sp.learn.fit(sp.Recommender(), [np.nan], [1], [3]), "blank"),
        (lambda: sp.Recommender().predict("a", "b"), "not fitted"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(sp.SumprodError, match=message):
        action()


def test_spare_components_are_pruned_however_many_points_there_are():
    points = np.random.default_rng(0).normal(size=(30_000, 2)) + np.tile([[0, 0], [6, 0], [0, 6]], (10_000, 1))
    fitted = sp.learn.fit(sp.GaussianMixture(10), points, max_iterations=100)
    assert fitted.weights == pytest.approx([1 / 3] * 3 + [0] * 7, abs=0.005)
    assert (np.diff(fitted.fit_report.history) > 0).all()


def test_tight_clusters_keep_their_own_widths():
    points = np.random.default_rng(0).normal(size=(8, 50)) + 20 * np.arange(8)[:, np.newaxis]
    mixture = sp.learn.fit(sp.GaussianMixture(10), points.ravel())
    order = np.argsort(mixture.means[:8, 0])
    assert mixture.weights[:8] == pytest.approx(np.full(8, 1 / 8), abs=1e-3)
    assert mixture.covariances[order, 0, 0] == pytest.approx(points.var(axis=1), rel=0.1)


def test_rounded_data_are_not_taken_for_tight_clusters():
    points = np.random.default_rng(0).normal(0, 3, size=300).round()
    assert sp.learn.fit(sp.GaussianMixture(10), points).weights[0] > 0.99


def test_columns_of_ratings_are_found_by_name():
    users, items, stars = ["a", "a", "b", "c"], [7, 8, 7, 8], [5, 1, 4, 2]
    expected = sp.learn.fit(sp.Recommender(0), users, items, stars).predict("b", [7, 8]).mean
    for frame in (
        pd.DataFrame({"Rating": stars, "userId": users, "film": items}),
        pl.DataFrame({"item_id": items, "when": items, "user": users, "rating": stars}),
    ):
        fitted = sp.learn.fit(sp.Recommender(0), frame)
        assert fitted.predict(np.array("b"), iter([7, 8])).mean == pytest.approx(expected)
    with pytest.raises(sp.QueryError, match="one user"):
        fitted.top_items(["a", "b"])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_numbers_whose_squares_do_not_fit_are_refused(scale):
    with pytest.raises(sp.EvidenceError, match="Rescale"):
        sp.learn.fit(sp.GaussianMixture(2), blobs() * scale)


@pytest.mark.filterwarnings("ignore::sumprod.ConvergenceWarning")
@pytest.mark.parametrize("spread", [1e-100, 1e-9, 1e-7, 1e-6, 1e-3, 1e100])
def test_an_extreme_spread_fits_or_is_named(spread):
    wide = np.random.default_rng(0).normal(size=(12, 6))
    for points in (wide, wide[:, :1] * [1, 2], wide[:, :1] * 1e100, wide[:, :2] * 1e-100):
        try:
            fitted = sp.learn.fit(sp.GaussianMixture(5, spread=spread), points, max_iterations=20)
        except sp.QueryError as error:
            problem = str(error)
        else:
            problem = None
            assert np.isfinite(fitted.log_density(points)).all()
        assert problem is None or (f"spread={spread:g}" in problem and not 1e-6 <= spread <= 1)


@pytest.mark.parametrize("count", [8000, 32_000])
def test_a_recommender_settles_in_a_few_iterations_where_there_are_no_biases_and_traits_to_spare(count):
    random = np.random.default_rng(0)
    tastes, themes = random.normal(size=(count // 100, 3)), random.normal(size=(count // 200, 3))
    users, items = random.integers(len(tastes), size=count), random.integers(len(themes), size=count)
    ratings = (tastes[users] * themes[items]).sum(axis=1) + random.normal(0, 0.5, count)
    fitted = sp.learn.fit(sp.Recommender(6), users, items, ratings)
    longer = sp.learn.fit(sp.Recommender(6), users, items, ratings, max_iterations=40, tolerance=0)
    assert (fitted.rank, fitted.fit_report.iterations < 20) == (3, True)
    assert (np.diff(longer.fit_report.history) > -1e-7).all()
    assert fitted.fit_report.history[-1] == pytest.approx(longer.fit_report.history[-1], abs=0.1)
