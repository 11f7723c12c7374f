"""Full disks, and each kind of input that fuzzing/fuzz.py has found a fault with."""

import io
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sumprod as sp
from sumprod.formats.pictures import Picture, write_picture
from sumprod.formats.storage import writing

FROZEN = Path(__file__).parent / "formats" / "native_version_1"
PIXELS = np.random.default_rng(0).integers(0, 256, (60, 60), dtype=np.uint8)


def network():
    net = sp.BayesianNetwork()
    net.add("a", 2, table=[0.5, 0.5])
    net.add("b", 2, parents=["a"], table=[[1, 0], [0, 1]])
    return net


@contextmanager
def room_for(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def write_by_suffix(path):
    if path.suffix == ".npy":
        with writing(path) as file:
            np.save(file, PIXELS)
    elif path.suffix in (".csv", ".parquet"):
        sp.infer(network()).predict(pa.table({"b": [0, 1]}), targets=["a"], output=path)
    elif path.suffix in (".sumprod", ".bif", ".gz"):
        sp.write(network(), path)
    else:
        write_picture(Picture(PIXELS), path)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "pgm", "npy", "csv", "parquet", "sumprod", "bif.gz"])
def test_a_disk_that_fills_in_the_last_bytes_leaves_the_old_file(suffix, tmp_path):
    write_by_suffix(path := tmp_path / f"result.{suffix}")
    size = path.stat().st_size
    path.write_text("old")
    with pytest.raises(sp.FileError, match="Cannot write"), room_for(size - 5):
        write_by_suffix(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_drawing_with_no_room_for_its_temporary_file():
    sp.draw(network())
    with pytest.raises(sp.FileError, match="temporary file"), room_for(10):
        sp.draw(network())


def test_a_counted_state_inside_spaces_that_int_does_not_strip():
    assert sp.infer(network()).marginals({"b": "\x1d1\x1f"})["a"]["1"] == 1


@pytest.mark.parametrize("method", ["exact", "enumerate", "bp", "trw", "mean-field", "kikuchi"])
def test_a_small_file_with_more_states_than_memory(method, tmp_path):
    (path := tmp_path / "wide.uai").write_text("MARKOV 100000 " + "10000000 " * 100_000 + "0")
    with pytest.raises(sp.TooLargeError, match="1,000,000,000,000 states"):
        sp.infer(sp.read(path), method)


def test_a_whole_number_that_no_float_holds():
    with pytest.raises(sp.QueryError, match="must be a number"):
        sp.Skill(mean=10**400)


def test_a_large_constant_column_changes_no_weight():
    points = np.random.default_rng(0).normal(size=(60, 2)) * [1, 0]
    small, large = (sp.learn.fit(sp.GaussianMixture(3), np.add(points, [0, level])) for level in (0, 1e200))
    assert large.weights == pytest.approx(small.weights)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        *[("mixture", 2, 1e308), ("mixture", 26, 1e6), ("mixture", 34, 1e308), ("ratings", 9, 1e200)],
        *[("recommender", 1, 1e200), ("recommender", 124, 1e200), ("recommender", 27, 1e308)],
    ],
)
def test_saved_numbers_that_overflow_or_make_no_covariance(name, place, value, tmp_path):
    path = tmp_path / "damaged.sumprod"
    with zipfile.ZipFile(FROZEN / f"{name}.sumprod") as whole, zipfile.ZipFile(path, "w") as damaged:
        for member in whole.namelist():
            content = whole.read(member)
            if member == "parameters.npy":
                pool = np.load(io.BytesIO(content))
                pool[place] = value
                content = content[: -pool.nbytes] + pool.tobytes()
            damaged.writestr(member, content)
    with pytest.raises(sp.FileError, match="damaged"):
        sp.read(path)
