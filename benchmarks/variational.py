"""Skill ratings, the variational mixture and the recommender."""

import csv
import datetime
import gzip
import time
import warnings

import numpy as np

import sumprod as sp
from benchmarks.harness import Failed, data_folder, figure, isolated, peak_bytes, print_head, print_row

LIMIT = 80
SKILL = {"mean": 0, "sd": 1.6, "beta": 1, "drift": 0.01, "draw_probability": 0.23}


def clocked(call, repeats=1):
    """The least time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def side(work):
    """Run one side in its own process, and add its peak memory to what it returns."""
    found = isolated(lambda: work() | {"peak": peak_bytes()}, LIMIT)
    if isinstance(found, Failed):
        raise SystemExit(f"A side failed: {found.reason}")
    return found


def megabytes(found):
    return figure(found["peak"] / 1e6)


def football(count):
    with gzip.open(data_folder() / "tables/football/results.csv.gz", "rt", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:count]
    outcome = [int(np.sign(int(row["home_score"]) - int(row["away_score"]))) for row in rows]
    days = [datetime.date.fromisoformat(row["date"]).toordinal() for row in rows]
    return [row["home_team"] for row in rows], [row["away_team"] for row in rows], outcome, days


def last_ratings(ratings):
    return np.array([(ratings[name].mean, ratings[name].sd) for name in sorted(ratings)])


def our_skill(matches, few):
    model = sp.Skill(**SKILL)
    first, _ = clocked(lambda: model.filter(*matches))
    filtering, filtered = clocked(lambda: model.filter(*matches), 7)
    # One sweep is charged with all the work from names to result, the filter included.
    sweep, _ = clocked(lambda: model.smooth(*matches, max_iterations=1, tolerance=0), 7)
    whole, smoothed = clocked(lambda: model.smooth(*matches))
    answers = {"filtered": last_ratings(filtered), "smoothed": last_ratings(model.smooth(*few))}
    times = {"first": first, "filter": filtering, "sweep": sweep, "whole": whole}
    return answers | times | {"sweeps": smoothed.report.iterations}


def peer_skill(matches, few):
    import trueskillthroughtime as peer

    def history(first, second, outcome, days):
        teams, scores = [[[a], [b]] for a, b in zip(first, second, strict=True)], [[each, 0] for each in outcome]
        return peer.History(
            teams, scores, days, sigma=SKILL["sd"], gamma=SKILL["drift"], p_draw=SKILL["draw_probability"]
        )

    def last(found):
        return np.array([tuple(curve[-1][1]) for _, curve in sorted(found.learning_curves().items())])

    filtering, found = clocked(lambda: history(*matches), 3)
    filtered, (sweep, _), small = last(found), clocked(found.iteration, 3), history(*few)
    small.convergence(epsilon=1e-8, iterations=1000, verbose=False)
    return {"filtered": filtered, "smoothed": last(small), "filter": filtering, "sweep": sweep}


def skill(count=20_000, converged_count=1000):
    """The peer is slow to converge, so smoothed ratings are compared on the first matches only."""
    matches, few = football(count), football(converged_count)
    ours, peer = side(lambda: our_skill(matches, few)), side(lambda: peer_skill(matches, few))
    columns = ["Work", "sumprod ms", "trueskillthroughtime ms", "Ratio", "Largest difference"]
    print_head(f"Skill ratings on {count:,} matches", columns)
    for label, key, answer in (("Filter", "filter", "filtered"), ("Smoothing sweep", "sweep", "smoothed")):
        difference = np.abs(ours[answer] - peer[answer]).max()
        assert difference < 1e-4, f"{label}: the ratings differ by {difference}"
        times = figure(1e3 * ours[key]), figure(1e3 * peer[key]), f"{figure(peer[key] / ours[key])}x"
        print_row([label, *times, f"{difference:.1e}"])
    print(
        f"\nSmoothing to convergence: {figure(1e3 * ours['whole'])} ms, {ours['sweeps']} sweeps. First call, with "
        f"loading or compiling: {figure(ours['first'])} s. Peak MB: {megabytes(ours)} against {megabytes(peer)}."
    )


def clusters(count, components):
    random = np.random.default_rng(0)
    angles = 2 * np.pi * random.integers(components, size=count) / components
    points = 10 * np.stack([np.cos(angles), np.sin(angles)], axis=1) + random.normal(size=(count, 2))
    return (points - points.mean(axis=0)) / points.std(axis=0)


def an_iteration(run, iterations):
    """`run(n)` starts afresh and makes n iterations, so a difference of two leaves out the start."""
    first, _ = clocked(lambda: run(2))
    (short, _), (long, means) = clocked(lambda: run(2), 2), clocked(lambda: run(2 + iterations), 2)
    return {"first": first, "iteration": (long - short) / iterations, "means": np.asarray(means)}


def our_mixture(points, components):
    model = sp.GaussianMixture(components, concentration=1).to_model(points)
    return lambda count: sp.infer(model, "vmp", max_iterations=count, tolerance=0).marginals()["means"].mean


def scikit_mixture(points, components):
    from sklearn.mixture import BayesianGaussianMixture

    warnings.simplefilter("ignore")
    priors = {
        "weight_concentration_prior_type": "dirichlet_distribution",
        "weight_concentration_prior": 1,
        "covariance_prior": np.eye(2),
        "reg_covar": 0,
    }
    return lambda count: (
        BayesianGaussianMixture(n_components=components, max_iter=count, tol=0, random_state=0, **priors)
        .fit(points)
        .means_
    )


def bayespy_mixture(points, components):
    from bayespy import nodes
    from bayespy.inference import VB
    from sklearn.cluster import KMeans

    start = KMeans(components, n_init=3, random_state=0).fit_predict(points)

    def run(count):
        weights = nodes.Dirichlet(np.ones(components))
        labels = nodes.Categorical(weights, plates=(len(points),))
        means = nodes.Gaussian(np.zeros(2), np.eye(2), plates=(components,))
        precisions = nodes.Wishart(2, np.eye(2), plates=(components,))
        observed = nodes.Mixture(labels, nodes.Gaussian, means, precisions)
        observed.observe(points)
        labels.initialize_from_value(start)
        VB(observed, means, precisions, weights, labels).update(repeat=count, tol=-np.inf, verbose=False)
        return means.get_moments()[0]

    return run


def mixture(count=100_000, components=10, iterations=30):
    """Each iteration includes the lower bound. sumprod's runs through the general engine."""
    points, ours = clusters(count, components), None
    columns = ["Library", "ms an iteration", "Ratio", "Largest difference in means", "First call s", "Peak MB"]
    print_head(f"A variational mixture of {components} Gaussians on {count:,} x 2", columns)
    for name, prepare in (("sumprod", our_mixture), ("scikit-learn", scikit_mixture), ("BayesPy", bayespy_mixture)):
        found = side(lambda prepare=prepare: an_iteration(prepare(points, components), iterations))
        ours = ours or found
        difference = np.linalg.norm(found["means"][:, None] - ours["means"], axis=2).min(axis=0).max()
        assert difference < 0.02, f"{name}: the means differ by {difference}"
        times = figure(1e3 * found["iteration"]), f"{figure(found['iteration'] / ours['iteration'])}x"
        print_row([name, *times, f"{difference:.1e}", figure(found["first"]), megabytes(found)])


def planted_fit(count, rank=5, noise=0.5):
    """Each user has about 100 ratings and each item 400, at every size."""
    random = np.random.default_rng(0)
    user_traits, item_traits = random.normal(size=(count // 100, rank)), random.normal(size=(count // 400, rank))
    users, items = (random.integers(len(traits), size=count + 10_000) for traits in (user_traits, item_traits))
    ratings = noise * random.normal(size=len(users))
    for trait in range(rank):
        ratings += user_traits[users, trait] * item_traits[items, trait]
    with sp.runtime.jit_mode("on"):
        sp.learn.fit(sp.Recommender(), users[:500], items[:500], ratings[:500], max_iterations=2, tolerance=0)
    before = peak_bytes()
    seconds, fitted = clocked(lambda: sp.learn.fit(sp.Recommender(), users[:count], items[:count], ratings[:count]))
    error = np.sqrt(np.mean((fitted.predict(users[count:], items[count:]).mean - ratings[count:]) ** 2)) / noise
    return {
        "seconds": seconds,
        "iterations": fitted.fit_report.iterations,
        "rank": fitted.rank,
        "error": error,
        "before": before,
    }


def recommender(counts=(250_000, 500_000, 1_000_000)):
    columns = ["Ratings", "Fit s", "Iterations", "ns a rating an iteration", "Peak MB", "Added bytes a rating"]
    print_head("The recommender, with up to 10 traits where 5 are planted", [*columns, "Rank", "Test RMSE / noise"])
    for count in counts:
        found = side(lambda count=count: planted_fit(count))
        pace, added = 1e9 * found["seconds"] / found["iterations"] / count, (found["peak"] - found["before"]) / count
        sizes = figure(pace), megabytes(found), figure(added), found["rank"], f"{found['error']:.3f}"
        print_row([f"{count:,}", figure(found["seconds"]), found["iterations"], *sizes])
