"""Pictures as arrays, through Pillow."""

import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageOps, ImageStat, UnidentifiedImageError

from sumprod.errors import FileError, TooLargeError
from sumprod.formats.storage import writing

# Pillow can open others, but some of those run another program to do so.
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP")
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")
_QUALITIES: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
_MOST_PIXELS_A_SIDE = {"JPEG": 65_500, "GIF": 65_535, "WEBP": 16_383}


class Picture(NamedTuple):
    """`values` is (rows, columns) if the picture has no colour, and else (rows, columns, 3)."""

    values: NDArray[Any]
    alpha: NDArray[Any] | None = None
    profile: bytes | None = None  # What its colours mean.
    dpi: tuple[float, float] | None = None


def read_picture(path: Path) -> Picture:
    """Read a picture the right way up."""
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path, formats=FORMATS) as stored,
        ):
            if stored.format != "MPO" and getattr(stored, "n_frames", 1) > 1:
                raise FileError(f"{path} has several frames. Save the one that you want by itself.")
            if stored.format == "JPEG":
                _undo_ringing(stored)
            image = ImageOps.exif_transpose(stored)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLargeError(f"{path} has more than {Image.MAX_IMAGE_PIXELS:,} pixels, which is the limit.") from None
    except UnidentifiedImageError:
        raise FileError(f"{path} is not a picture in one of the formats {', '.join(FORMATS)}.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise FileError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    profile, dpi = image.info.get("icc_profile"), _resolution(image, is_turned=image.size != stored.size)
    if image.mode in _DEEP_MODES and image.has_transparency_data:
        raise FileError(f"{path} has 16 bits and a transparent shade, which cannot both be kept. Save it without one.")
    if image.mode in (*_DEEP_MODES, "1", "L") and not image.has_transparency_data:
        values = np.asarray(image)
        return Picture(values.astype(values.dtype.newbyteorder("=")), None, profile, dpi)
    colours = np.asarray(image.convert("RGBA"))
    is_grey = (colours[..., 0] == colours[..., 1]).all() and (colours[..., 1] == colours[..., 2]).all()
    alpha = colours[..., 3] if colours[..., 3].min() < 255 else None
    keeps_profile = image.mode.startswith("L") if is_grey else image.mode != "CMYK"
    return Picture(colours[..., 0] if is_grey else colours[..., :3], alpha, profile if keeps_profile else None, dpi)


def _undo_ringing(stored: Any) -> None:
    """Make a JPEG black and white again, if compressing that in the same way gives back what the file holds."""
    grey, compressed = stored.convert("L"), io.BytesIO()
    binary = grey.point(lambda value: 255 * (value > 127))
    binary.save(compressed, "JPEG", qtables=[next(iter(stored.quantization.values()))])
    with Image.open(compressed) as again:
        ringing, unexplained = (
            sum(ImageStat.Stat(ImageChops.difference(stored, each.convert(stored.mode))).sum)
            for each in (binary, again)
        )
    # A picture with true greys leaves all of its difference unexplained.
    if unexplained < ringing / 4:
        stored.paste(binary)


def _resolution(image: Image.Image, is_turned: bool) -> tuple[float, float] | None:
    across, down = map(float, image.info.get("dpi", (0, 0)))
    if not (1 < across < 65_535 and 1 < down < 65_535):
        return None
    return (down, across) if is_turned else (across, down)


def format_for(path: Path) -> str:
    """The format that a picture's suffix stands for."""
    found = Image.registered_extensions().get(path.suffix.lower())
    if found not in FORMATS:
        raise FileError(f"The format of {path} is not known. It must end in .png, .jpg, .tif, .bmp, .pgm or the like.")
    return found


def check_format(picture: Picture, path: Path) -> None:
    """Refuse a path whose format cannot hold the picture."""
    values, name = picture.values, format_for(path)
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > np.iinfo(np.uint16).max:
        if name != "TIFF" and not (values.dtype.kind == "f" and path.suffix.lower() == ".pfm"):
            raise FileError(f"{name} would lose this picture's depth. Write it as .tif.")
    elif values.itemsize > 1 and name not in ("PNG", "TIFF", "PPM"):
        raise FileError(f"{name} would lose this picture's depth. Write it as .png or .tif.")
    if picture.alpha is not None and name not in ("PNG", "TIFF", "WEBP"):
        raise FileError(f"{name} would lose this picture's transparency. Write it as .png or .tif.")
    if name in _MOST_PIXELS_A_SIDE and max(values.shape) > _MOST_PIXELS_A_SIDE[name]:
        raise FileError(f"{name} holds {_MOST_PIXELS_A_SIDE[name]:,} pixels a side. Write this one as .png or .tif.")


def write_picture(picture: Picture, path: Path) -> None:
    """Write a picture in the format of the path's suffix. After an error, a file of that name is as it was."""
    check_format(picture, path)
    values, name = picture.values, format_for(path)
    # Pillow reads a 16-bit PGM as 32 bits.
    is_padded = values.dtype == np.int32 and name != "TIFF"
    image = Image.fromarray(np.ascontiguousarray(values, np.uint16 if is_padded else None))
    if picture.alpha is not None:
        image.putalpha(Image.fromarray(picture.alpha))
    with writing(path) as file:
        resolution = {"dpi": picture.dpi} if picture.dpi else {}
        image.save(file, name, icc_profile=picture.profile, **_QUALITIES.get(name, {}), **resolution)
