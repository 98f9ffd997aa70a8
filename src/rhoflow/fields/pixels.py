"""Images, and arrays that hold pixels."""

import os
import warnings

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fields.columns import Table
from rhoflow.fields.tables import as_table, existing_file

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_PIXELS = 64_000_000

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # Pillow hands others to programs
_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601
_WIDEST_TABLE = 7


def read_image(path: str | os.PathLike[str]) -> Array:
    """The brightness of each pixel as a viewer shows it, top row first. White is 1."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    file = existing_file(path)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            file.open("rb") as stream,  # by its path, Pillow scrambles a TIFF on its side
            Image.open(stream, formats=_FORMATS) as image,
        ):
            if (count := image.width * image.height) > MAX_PIXELS:
                raise InputError(f"it has {count:,} pixels; the limit is {MAX_PIXELS:,}")
            if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's JPEG
                raise InputError("it holds several frames; save the one that you mean")
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith(("I", "F")):  # more than 8 bits of grey
                return as_table(np.asarray(upright)).values / (1 if upright.mode == "F" else 65535)
            return _brightness(np.asarray(upright.convert("RGBA"))) / 255
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("it cannot be read as an image of a known format") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"it cannot be read as an image ({error})") from None


def as_pixels(source: np.ndarray | Table) -> Array | None:
    """The pixels, unless the shape is that of a table: a few columns, or their transpose."""
    if isinstance(source, Table):
        is_matrix = not source.names and min(source.values.shape) > _WIDEST_TABLE
        return source.values if is_matrix else None
    if source.ndim == 3 and source.shape[2] in (3, 4) and source.dtype.kind in "iuf":
        return as_table(_brightness(source)).values
    if source.ndim != 2 or (source.shape[1] == 3 and len(source) > 2):
        return None
    short, long = sorted(source.shape)
    return as_table(source).values if short > _WIDEST_TABLE or long <= 2 * short else None


def _brightness(colours: np.ndarray) -> Array:
    """Of RGB or RGBA. What is transparent counts as black."""
    brightness = sum(weight * colours[..., k] for k, weight in enumerate(_LUMA))
    if colours.shape[2] == 4:
        opaque = {"f": 1, "u": 256**colours.itemsize - 1}.get(colours.dtype.kind, 255)
        brightness = brightness * (colours[..., 3] / opaque)
    return np.asarray(brightness, float)
