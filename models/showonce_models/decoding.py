"""Bytes to pixels: the one decoder behind learning, classifying, training and evaluating."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from .arrays import Pixels
from .errors import TooManyPixels, UnreadableImage

MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")


class Region(NamedTuple):
    """A part of the upright frame, in fractions of its width and height."""

    left: float
    top: float
    right: float
    bottom: float


WHOLE_FRAME = Region(0, 0, 1, 1)


def decode(data: bytes, size: int, region: Region = WHOLE_FRAME, max_pixels: int = MAX_PIXELS) -> Pixels:
    """The region of the upright picture, resized to [size, size, 3] in sRGB."""
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > max_pixels:
            raise TooManyPixels(f"it has {image.width} × {image.height} pixels; the limit is {max_pixels:,}")
        needed = int(size / min(region.right - region.left, region.bottom - region.top))
        image.draft("RGB", (needed, needed))
        upright = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImage("it is not a whole image in a supported format") from error
    width, height = upright.size
    box = (region.left * width, region.top * height, region.right * width, region.bottom * height)
    return np.asarray(upright.resize((size, size), Image.Resampling.BICUBIC, box))
