import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sumprod as sp

# These files were made by version 1 of the format from the functions of the same names. Never write them again.
FROZEN = Path(__file__).parents[1] / "formats" / "native_version_1"


def mixture():
    points = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([[0, 0], [8, 3]], [40, 20], axis=0)
    return sp.learn.fit(sp.GaussianMixture(3, spread=0.5), pd.DataFrame(points, columns=["x", "y"]))


def recommender():
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((12, 10)) < 0.8)
    stars = 3 + random.normal(size=12)[users] * random.normal(size=10)[items] + random.normal(0, 0.1, len(users))
    return sp.learn.fit(sp.Recommender(2), users, items, stars)


def ratings():
    skill = sp.Skill(drift=0.5)
    return skill.smooth(["a", "b"], ["b", ["a", "c"]], [1, 0], ["2024-01-01", "2024-03-01"], start={"idle": (20, 2)})


def answers(model):
    if isinstance(model, sp.GaussianMixture):
        logs = model.log_density(pd.DataFrame({"y": [3.0, 0.0], "x": [8.0, None]}))
        return [*logs, *model.weights, model.spread, *model.posterior["means"].sd.max(axis=0), model.posterior.log_z]
    if isinstance(model, sp.Recommender):
        found = model.predict([0, 5, "new"], [1, "new", 2])
        return [*found.mean, *found.sd, model.rank, *map(int, model.top_items(0))]
    later = sp.Skill().filter(["a"], ["idle"], [1], "2025-01-01", start=model)
    curve = model.curve("b")
    chances = model.probabilities("a", "idle", "2024-06-01")
    return [*chances, later["a"].mean, *curve.sd, *curve.time.astype(float), model.log_z, model.report.converged]


@pytest.mark.parametrize("build", [mixture, recommender, ratings])
def test_a_saved_model_gives_the_same_answers(build, tmp_path):
    model = build()
    sp.write(model, tmp_path / "first.sumprod")
    loaded = sp.read(tmp_path / "first.sumprod")
    assert answers(loaded) == pytest.approx(answers(model), rel=1e-12)
    sp.write(loaded, tmp_path / "second.sumprod")
    assert (tmp_path / "first.sumprod").read_bytes() == (tmp_path / "second.sumprod").read_bytes()
    assert answers(sp.read(FROZEN / f"{build.__name__}.sumprod")) == pytest.approx(answers(model), rel=1e-2, abs=1e-2)


def test_models_that_are_not_fitted_or_have_no_traits(tmp_path):
    biases = sp.learn.fit(sp.Recommender(0), [1, 2], [1, 1], [3, 4])
    for model in (sp.GaussianMixture(3), sp.Recommender(4), biases, sp.Skill().filter([], [], [])):
        sp.write(model, tmp_path / "model.sumprod")
        assert repr(sp.read(tmp_path / "model.sumprod")) == repr(model)


@pytest.mark.parametrize("name", ["mixture", "recommender", "ratings"])
def test_a_damaged_entry_is_refused(name, tmp_path):
    with zipfile.ZipFile(FROZEN / f"{name}.sumprod") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    (key,) = (member for member in members if member.endswith(".json"))
    manifest = json.loads(members[key])
    for entry in manifest:
        for wrong in ("text", [0, 1], {}, -1):
            with zipfile.ZipFile(tmp_path / "bad.sumprod", "w") as archive:
                for member, content in (members | {key: json.dumps(manifest | {entry: wrong})}).items():
                    archive.writestr(member, content)
            with pytest.raises(sp.FileError):
                sp.read(tmp_path / "bad.sumprod")
