"""HMMs and CRFs in `.sumprod` files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sumprod as sp
from sumprod.chains.emissions import Categorical, Custom, Gaussian, LogLikelihoods, Poisson

# These files were made by version 1 of the format from the models of the same names. Never write them again.
FROZEN = Path(__file__).parent.parent / "formats" / "native_version_1"
CHAIN = [0.25, 0.75], [[0.9, 0.1], [0, 1]]
MODELS = {
    "hmm_categorical": sp.HMM(*CHAIN, Categorical([[0.5, 0.5], [0.1, 0.9]], ["아니", "yes"]), states=["dry", "rain"]),
    "hmm_gaussian": sp.HMM(*CHAIN, Gaussian([[0, 1], [2, 3]], cov=[[2, 1], [1, 3]])),
    "crf": sp.CRF(["O", "I"], {"w:é": [0.5, -1], "bias": [0, 2]}, [[1, 2], [3, 4]], forbidden=[("O", "I")]),
}
OTHERS = [
    sp.HMM(*CHAIN, Gaussian([0, 1], sd=[0.1, 3])),
    sp.HMM(CHAIN[0], [CHAIN[1]] * 3, Poisson([0, 2])),
    sp.HMM(*CHAIN, Categorical(np.eye(2), sp.Intervals([-np.inf, 0, 1]))),
    sp.HMM(*CHAIN, LogLikelihoods()),
    sp.HMM(states=3, emissions=Gaussian(full=True)),
    sp.HMM(states=3, emissions=Categorical()),
    sp.CRF(),
    sp.CRF(3),
]


def contents(model):
    if isinstance(model, sp.CRF):
        return [model.tags, model.attributes, model.weights, model.transition]
    given = {name: getattr(value, "names", value) for name, value in model.emissions.arguments().items()}
    return [model.states, model.initial, model.transition, type(model.emissions).__name__, given]


@pytest.mark.parametrize("model", [*MODELS.values(), *OTHERS], ids=repr)
def test_round_trip(model, tmp_path):
    sp.write(model, tmp_path / "model.sumprod")
    np.testing.assert_equal(contents(sp.read(tmp_path / "model.sumprod")), contents(model))


@pytest.mark.parametrize("name", MODELS)
def test_version_1_opens(name):
    np.testing.assert_equal(contents(sp.read(FROZEN / f"{name}.sumprod")), contents(MODELS[name]))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("wrong", [7, {"kind": "x", "count": -1}, [0, 1]])
def test_a_damaged_record_is_refused(name, wrong, tmp_path):
    with zipfile.ZipFile(FROZEN / f"{name}.sumprod") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    for key in manifest.keys() - {"format", "version", "type"}:
        with zipfile.ZipFile(tmp_path / "bad.sumprod", "w") as archive:
            for member, content in (members | {"manifest.json": json.dumps(manifest | {key: wrong})}).items():
                archive.writestr(member, content)
        with pytest.raises(sp.FileError, match="damaged"):
            sp.read(tmp_path / "bad.sumprod")


def test_code_is_not_saved(tmp_path):
    with pytest.raises(sp.FileError, match="Custom emissions"):
        sp.write(sp.HMM(*CHAIN, Custom(abs)), tmp_path / "model.sumprod")
    assert not list(tmp_path.iterdir())
