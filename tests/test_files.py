import gzip
import os
import subprocess
import sys

import pytest
from formats.samples import CROP_BIF, CROP_TABLE, read_text

import sumprod as sp
from sumprod.formats import storage

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def net(tmp_path_factory):
    return read_text(tmp_path_factory.mktemp("input") / "crop.bif", CROP_BIF)


@pytest.mark.parametrize("name", ["a.bif", "a.uai", "A.BIF", "a.v2.Uai.GZ", "a.bif.gz"])
def test_the_suffix_picks_the_format(net, tmp_path, name):
    sp.write(net, str(tmp_path / name))
    content = (tmp_path / name).read_bytes()
    text = gzip.decompress(content) if name.lower().endswith("gz") else content
    assert text.startswith(b"network" if "bif" in name.lower() else b"BAYES")
    assert sp.read(tmp_path / name).table(2).tolist() == CROP_TABLE
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["a.txt", "a.gz", "bif"])
def test_an_unknown_suffix_lists_the_known_ones(net, tmp_path, name):
    for call in (sp.read, lambda path: sp.write(net, path)):
        with pytest.raises(sp.FileError, match=r"\.bif.*\.uai"):
            call(tmp_path / name)


def test_paths_that_cannot_be_used(net, tmp_path):
    (tmp_path / "folder.bif").mkdir()
    for path in (tmp_path / "missing" / "a.bif", tmp_path / "folder.bif"):
        with pytest.raises(sp.FileError, match="Cannot read"):
            sp.read(path)
        with pytest.raises(sp.FileError, match="Cannot write"):
            sp.write(net, path)
    with pytest.raises(sp.FileError, match=r"write\(model, path\)"):
        sp.write("a.bif", net)


PACKED = gzip.compress(CROP_BIF.encode())


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.bif", CROP_BIF.replace("sun", "été").encode("cp1252"), "line 6: The file is not UTF-8"),
        ("a.bif", CROP_BIF.encode("utf-16"), "not UTF-8"),
        ("a.bif", PACKED, r"\.gz"),
        ("a.bif.gz", CROP_BIF.encode(), "not gzipped"),
        ("a.bif.gz", PACKED[:-20], "damaged"),
        ("a.bif.gz", PACKED[:30] + bytes(10) + PACKED[40:], "damaged"),
        ("a.bif.gz", PACKED[:-8] + bytes(8), "damaged"),
    ],
    ids=range(7),
)
def test_bytes_that_are_not_the_text_they_claim(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sp.FileError, match=f"{name}.*{words}"):
        sp.read(tmp_path / name)


def test_limits_on_size(tmp_path, monkeypatch):
    (tmp_path / "endless.uai.gz").write_bytes(gzip.compress(b"0 " * 500_000) * 100)
    with pytest.raises(sp.TooLargeError, match="more than 32 MB"):
        sp.read(tmp_path / "endless.uai.gz")
    monkeypatch.setattr(storage, "MAX_BYTES", 300)
    for name, content in [("a.bif", CROP_BIF.encode()), ("a.bif.gz", PACKED)]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(sp.TooLargeError, match="larger than 300 bytes"):
            sp.read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.bif", "a.bif.gz"])
def test_an_interrupted_write_leaves_the_old_file_and_no_other(tmp_path, name):
    def pieces():
        yield "new"
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        storage.save(tmp_path / name, pieces())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix_only
def test_a_write_keeps_the_mode_and_follows_a_link(net, tmp_path):
    real, link = tmp_path / "real.bif", tmp_path / "link.bif"
    real.write_text("old")
    usual = real.stat().st_mode
    real.chmod(0o640)
    link.symlink_to(real)
    sp.write(net, link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert sp.read(real).name == "farm"
    sp.write(net, tmp_path / "new.bif")
    assert (tmp_path / "new.bif").stat().st_mode == usual


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    storage.save(tmp_path / "pipe", ["text"])
    assert os.read(reader, 10) == b"text"
    os.close(reader)


def test_importing_the_package_loads_no_format():
    code = "import sys, sumprod; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"sumprod.formats.bif", "sumprod.formats.uai", "typer", "rich", "numba"} & set(loaded.split())
