import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sumprod as sp

MATCHES = [["a", "b"], [["b", "d"], "c"], ["c", "a", "d"], ["a", "b"], ["d", ["a", "c"]]]
RANKS = [[0, 1], [0, 0], [0, 1, 1], [1, 0], [0, 1]]
SMALL = sp.Skill(mean=0, sd=2, beta=1, drift=0.3, draw_probability=0.2)


def table(ratings):
    return np.array([(ratings[name].mean, ratings[name].sd) for name in sorted(ratings)])


def league(count=60, seed=0):
    random = np.random.default_rng(seed)
    first = random.integers(8, size=count)
    second = (first + random.integers(1, 8, size=count)) % 8
    return first, second, random.integers(-1, 2, size=count), np.sort(random.integers(25, size=count))


def test_published_updates(data, jit):
    for case in json.loads((data / "tables/skill/answers.json").read_text())["cases"]:
        teams = [[f"{team}{place}" for place in range(len(each))] for team, each in enumerate(case["teams"])]
        start = {
            name: pair
            for names, pairs in zip(teams, case["teams"], strict=True)
            for name, pair in zip(names, pairs, strict=True)
        }
        found = table(sp.Skill().filter_rankings([teams], [case["ranks"]], start=start))
        assert found == pytest.approx(np.array(case["computed"]), rel=2e-6)
        assert found == pytest.approx(np.array(case["published"]), abs=1e-3)


def test_football(data):
    frame = pd.read_csv(data / "tables/football/results.csv.gz")
    answers = json.loads((data / "tables/football/answers.json").read_text())["computed"]
    results = frame.home_team, frame.away_team, np.sign(frame.home_score - frame.away_score)
    top, expected = (
        sp.Skill(draw_probability=0.23).filter(*results).top(20),
        answers["online"]["top20_by_mu_minus_3_sigma"],
    )
    assert list(top) == list(expected)
    assert table(top) == pytest.approx(np.array([expected[name] for name in sorted(expected)]), rel=1e-5)
    skill = sp.Skill(mean=0, sd=1.6, beta=1, drift=0.01, draw_probability=0.23)
    assert skill.filter(*results, frame.date).log_z == pytest.approx(answers["through_time"]["log_evidence"], abs=1e-3)
    assert skill.smooth(*results, frame.date).report.iterations < 40


@pytest.mark.parametrize(
    ("time", "mean", "sd"),
    [
        (None, [-0.693667, -0.783986, -0.874197, -0.914335], [0.95445, 0.946438, 0.967265, 1.002415]),
        ([1, 1, 4, 9, 20], [-0.372599, -0.601935, -0.956261, -1.272065], [1.038248, 1.02764, 1.131492, 1.425137]),
    ],
)
def test_smoothing_equals_trueskillthroughtime(time, mean, sd, jit):
    """The values are from version 1.1.0, after convergence(1e-9, 300)."""
    curve = SMALL.smooth_rankings(MATCHES, RANKS, time).curve("a")
    assert [*curve.mean, *curve.sd] == pytest.approx(mean + sd, abs=2e-6)
    assert curve.time.tolist() == ([1, 4, 9, 20] if time else [0, 2, 3, 4])


@pytest.mark.parametrize("timed", [False, True])
def test_going_on_equals_rating_all_at_once(timed):
    columns = league()[: 3 + timed]
    early = pickle.loads(pickle.dumps(SMALL.filter(*(each[:37] for each in columns))))
    late, whole = SMALL.filter(*(each[37:] for each in columns), start=early), SMALL.filter(*columns)
    assert table(late) == pytest.approx(table(whole))
    assert early.log_z + late.log_z == pytest.approx(whole.log_z)
    assert table(SMALL.filter([], [], [], start=whole)) == pytest.approx(table(whole))


def test_chances_are_what_the_filter_predicts():
    ratings = SMALL.filter(*league())
    sides = [0, "newcomer"], 3
    chances = ratings.probabilities(*sides, time=40)
    assert sum(chances) == pytest.approx(1)
    for chance, outcome in zip(chances, (1, 0, -1), strict=True):
        assert np.log(chance) == pytest.approx(SMALL.filter([sides[0]], [3], [outcome], [40], start=ratings).log_z)
    assert ratings.win_probability(*sides, time=40) == chances[0]


def test_columns_and_dates_of_any_kind_and_order():
    first, second, outcome, days = league()
    expected, order = table(SMALL.smooth(first, second, outcome, days)), np.random.default_rng(0).permutation(60)
    dates = np.datetime64("2020-01-01") + days
    columns = {"a": first.astype(str), "b": second, "o": outcome, "t": dates}
    zoned = pd.DataFrame(columns).assign(t=lambda frame: frame.t.dt.tz_localize("Asia/Seoul"))
    texts = pd.DataFrame(columns | {"t": dates.astype(str), "b": second * 1.0}).iloc[order]
    for frame in (zoned, texts, pl.DataFrame(columns), pl.DataFrame(columns).to_arrow()):
        found = SMALL.smooth(*(frame[name] for name in columns))
        assert table(found) == pytest.approx(expected, abs=1e-5)
    for time in (days.astype(str), (dates - dates[0]).astype("timedelta64[ns]"), dates.tolist()):
        assert table(SMALL.smooth(first, second, outcome, time)) == pytest.approx(expected, abs=1e-5)
    assert found.curve(first[0]).time[0] == dates[0]
    assert len(found.to_frame()) == 8
    assert "player" in repr(found)


def test_no_drift_equals_one_skill_each():
    first, second, outcome, _ = league()
    still = sp.Skill(drift=0)
    for rate in (still.filter, still.smooth):
        assert table(rate(first, second, outcome)) == pytest.approx(table(rate(first, second, outcome, 0)), abs=1e-5)


def test_a_wild_upset_and_a_long_ranking_stay_finite():
    upset = sp.Skill().filter(["a"], ["b"], [1], start={"a": (-1000, 1), "b": (1000, 1)})
    assert upset["a"].mean == pytest.approx(-1000 + 2000 * 1.007 / 36.74, abs=0.1)
    means = [each.mean for each in sp.Skill().filter_rankings([range(200)]).values()]
    assert (np.diff(means) < 0).all()
    assert np.add(means, means[::-1]) == pytest.approx(50, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a"], ["a"], [1]), "'a' appears twice in match 0"),
        ((["a"], ["b"], [2]), "1, 0 or -1"),
        ((["a"], ["b"], [False]), "loss or a draw"),
        ((["a"], ["b"], [0]), "draw_probability"),
        ((["a", "c"], ["b"], [1]), "2, 1 and 1"),
        ((["a"], [None], [1]), "blank"),
        ((["a"], [[]], [1]), "no players"),
        (("ann", "bob", 1), "must be a list"),
        ((["a"], ["b"], [1], ["May"]), "dates"),
        ((["a"], ["b"], [1], [np.nan]), "blank"),
    ],
)
def test_bad_matches_are_named(arguments, message):
    with pytest.raises(sp.SumprodError, match=message):
        sp.Skill(draw_probability=0).filter(*arguments)


def test_a_team_is_any_collection():
    ratings = SMALL.filter([pd.Series(["a", "b"])], ["c"], [1])
    assert table(ratings) == pytest.approx(table(SMALL.filter([["a", "b"]], ["c"], [1])))
    for team in (frozenset("ab"), pd.Series(["a", "b"]), pl.Series(["a", "b"])):
        assert ratings.probabilities(team, "c") == ratings.probabilities(["a", "b"], "c")


def test_what_has_no_order_or_another_clock_is_refused():
    counted, dated = (SMALL.filter(["a"], ["b"], [1], time) for time in (3, "2024-01-01"))
    for action, message in [
        (lambda: SMALL.filter_rankings([{"a", "b", "c"}]), "order matters"),
        (lambda: SMALL.filter_rankings([{"a": 2, "b": 1}]), "order matters"),
        (lambda: SMALL.filter(["a"], [""], [1]), "blank"),
        (lambda: SMALL.filter(["a"], ["b"], [1], "2024-01-01", start=counted), "times are numbers"),
        (lambda: SMALL.filter([], [], [], start=dated).win_probability("a", "b", 1e5), "times are dates"),
        (lambda: counted.win_probability("a", "b", [4, 5]), "one number"),
        (lambda: counted.win_probability(None, "b"), "blanks"),
        (lambda: SMALL.filter(["a"] * 2, ["b"] * 2, 1, [pd.Timestamp(0, tz="UTC"), None]), "match 1"),
    ]:
        with pytest.raises(sp.SumprodError, match=message):
            action()
