import numpy as np
import pytest
from cli.driving import sumprod
from PIL import Image

CLEAN = np.zeros((12, 16), bool)
CLEAN[:, 8:] = True
NOISY = CLEAN.copy()
NOISY[3, 3], NOISY[8, 12] = True, False


@pytest.mark.parametrize(
    ("mode", "suffix"), [("1", "png"), ("L", "PNG"), ("P", "gif"), ("RGB", "bmp"), ("RGBA", "tif"), ("LA", "png")]
)
def test_a_binary_picture_is_restored_however_it_was_saved(mode, suffix, tmp_path):
    Image.fromarray(NOISY).convert(mode).save(tmp_path / f"in.{suffix}")
    outcome = sumprod(
        "denoise", tmp_path / f"in.{suffix}", "-o", tmp_path / "out.png", "--uncertainty", tmp_path / "u.png"
    )
    assert outcome.code == 0
    assert outcome.out.startswith(f"energy = {12 + 2 * np.log(9):.9g}")
    with Image.open(tmp_path / "out.png") as out, Image.open(tmp_path / "u.png") as doubts:
        np.testing.assert_array_equal(np.asarray(out.convert("L")), 255 * CLEAN)
        assert np.asarray(doubts)[3, 3] > np.asarray(doubts)[8, 3]


def test_a_map_that_cannot_be_written_leaves_the_picture_as_it_was(tmp_path):
    Image.fromarray(NOISY).save(picture := tmp_path / "in.png")
    before = picture.read_bytes()
    assert "Cannot write" in sumprod("denoise", picture, "-o", picture, "--uncertainty", tmp_path / "no/u.png").refusal
    assert picture.read_bytes() == before


def test_colour_transparency_and_orientation_are_kept(tmp_path):
    pixels = np.where(CLEAN[..., None], [200, 30, 90, 255], [10, 120, 60, 128]).astype(np.uint8)
    image = Image.fromarray(pixels)
    turned = image.getexif()
    turned[0x0112] = 6
    image.save(tmp_path / "in.png", exif=turned)
    assert sumprod("denoise", tmp_path / "in.png", "-o", tmp_path / "out.png").code == 0
    with Image.open(tmp_path / "out.png") as out:
        np.testing.assert_allclose(np.asarray(out, float), np.rot90(pixels, -1), atol=2)
    assert "transparency" in sumprod("denoise", tmp_path / "in.png", "-o", tmp_path / "out.jpg").refusal
    assert not (tmp_path / "out.jpg").exists()


def test_sixteen_bits_are_kept(tmp_path):
    Image.fromarray(np.where(NOISY, 40_000, 300).astype(np.uint16)).save(tmp_path / "in.png")
    assert sumprod("denoise", tmp_path / "in.png", "-o", tmp_path / "out.png").code == 0
    with Image.open(tmp_path / "out.png") as out:
        np.testing.assert_array_equal(np.asarray(out), np.where(CLEAN, 40_000, 300))


@pytest.mark.parametrize(("mode", "quality"), [("L", 50), ("RGB", 75), ("L", 95)])
def test_a_jpeg_of_a_binary_picture_is_binary(mode, quality, tmp_path):
    Image.fromarray(NOISY).convert(mode).save(tmp_path / "in.jpg", quality=quality, dpi=(300, 150))
    assert sumprod("denoise", tmp_path / "in.jpg", "-o", tmp_path / "out.tif").code == 0
    with Image.open(tmp_path / "out.tif") as out:
        np.testing.assert_array_equal(np.asarray(out), 255 * CLEAN)
        assert out.info["dpi"] == (300, 150)


def test_a_jpeg_with_true_greys_keeps_them(tmp_path):
    Image.fromarray(np.where(CLEAN, 235, 20).astype(np.uint8)).save(tmp_path / "in.jpg")
    assert sumprod("denoise", tmp_path / "in.jpg", "-o", tmp_path / "out.png").code == 0
    with Image.open(tmp_path / "out.png") as out:
        np.testing.assert_allclose(np.asarray(out), np.where(CLEAN, 235, 20), atol=2)


def test_depth_is_kept_or_refused(tmp_path):
    deep = Image.fromarray(np.where(CLEAN, 40_000, 300).astype(np.uint16))
    deep.save(tmp_path / "in.pgm")
    deep.save(tmp_path / "clear.png", transparency=300)
    Image.fromarray(np.where(CLEAN, 90_000, -5).astype(np.int32)).save(tmp_path / "in.tif")
    assert "transparent" in sumprod("denoise", tmp_path / "clear.png", "-o", tmp_path / "out.png").refusal
    assert "depth" in sumprod("denoise", tmp_path / "in.tif", "-o", tmp_path / "out.png").refusal
    assert sumprod("denoise", tmp_path / "in.pgm", "-o", tmp_path / "out.png").code == 0
    with Image.open(tmp_path / "out.png") as out:
        np.testing.assert_array_equal(np.asarray(out), np.asarray(deep))


def test_bad_files_are_refused(tmp_path):
    good, out = tmp_path / "in.png", tmp_path / "out.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 40), np.uint8)).save(good)
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:600])
    (tmp_path / "text.png").write_text("not a picture")
    assert "truncated" in sumprod("denoise", tmp_path / "cut.png", "-o", out).refusal
    assert "not a picture" in sumprod("denoise", tmp_path / "text.png", "-o", out).refusal
    assert "No such file" in sumprod("denoise", tmp_path / "none.png", "-o", out).refusal
    assert "format" in sumprod("denoise", good, "-o", tmp_path / "out.txt").refusal
    assert "overwrite" in sumprod("denoise", good, "-o", out, "--uncertainty", good).refusal
    assert not out.exists()
