"""Pictures as arrays, through Pillow."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from sumprod.errors import FileError, TooLargeError
from sumprod.formats.storage import writing

# Pillow can open others, but some of those run another program to do so.
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP")
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")


class Picture(NamedTuple):
    """`values` is (rows, columns) if the picture has no colour, and else (rows, columns, 3)."""

    values: NDArray[Any]
    alpha: NDArray[Any] | None = None
    profile: bytes | None = None  # What its colours mean.


def read_picture(path: Path) -> Picture:
    """Read a picture the right way up."""
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path, formats=FORMATS) as stored,
        ):
            if stored.format != "MPO" and getattr(stored, "n_frames", 1) > 1:
                raise FileError(f"{path} has several frames. Save the one that you want by itself.")
            image = ImageOps.exif_transpose(stored)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLargeError(f"{path} has more than {Image.MAX_IMAGE_PIXELS:,} pixels, which is the limit.") from None
    except Image.UnidentifiedImageError:
        raise FileError(f"{path} is not a picture in one of the formats {', '.join(FORMATS)}.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise FileError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    profile = image.info.get("icc_profile")
    if image.mode in (*_DEEP_MODES, "1", "L") and not image.has_transparency_data:
        values = np.asarray(image)
        # Pillow's booleans are bytes of 255, on which NumPy's arithmetic goes wrong.
        values = values.view(np.uint8) > 0 if image.mode == "1" else values.astype(values.dtype.newbyteorder("="))
        return Picture(values, None, profile)
    colours = np.asarray(image.convert("RGBA"))
    is_grey = (colours[..., 0] == colours[..., 1]).all() and (colours[..., 1] == colours[..., 2]).all()
    alpha = colours[..., 3] if colours[..., 3].min() < 255 else None
    keeps_profile = image.mode.startswith("L") if is_grey else image.mode != "CMYK"
    return Picture(colours[..., 0] if is_grey else colours[..., :3], alpha, profile if keeps_profile else None)


def format_for(path: Path) -> str:
    """The format that a picture's suffix stands for."""
    found = Image.registered_extensions().get(path.suffix.lower())
    if found not in FORMATS:
        raise FileError(f"The format of {path} is not known. It must end in .png, .jpg, .tif, .bmp, .pgm or the like.")
    return found


def write_picture(picture: Picture, path: Path) -> None:
    """Write a picture in the format of the path's suffix. After an error, a file of that name is as it was."""
    image, name = Image.fromarray(np.ascontiguousarray(picture.values)), format_for(path)
    if image.mode in _DEEP_MODES and name not in ("PNG", "TIFF", "PPM"):
        raise FileError(f"{name} would lose this picture's depth. Write it as .png or .tif.")
    if picture.alpha is not None:
        if name not in ("PNG", "TIFF", "WEBP"):
            raise FileError(f"{name} would lose this picture's transparency. Write it as .png or .tif.")
        image.putalpha(Image.fromarray(picture.alpha))
    with writing(path) as file:
        quality = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}.get(name, {})
        image.save(file, name, icc_profile=picture.profile, **quality)
