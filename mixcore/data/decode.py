"""The one way from an image file to pixels."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from mixcore.data.colour import flatten, scale_colour_key, to_srgb

Pixels = NDArray[np.uint8]

register_heif_opener()
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF")
SUFFIXES = {suffix for suffix, format in Image.registered_extensions().items() if format in FORMATS}
SUFFIXES.add(".mpo")
# Pictures that cannot be read are named as such, not skipped like clutter.
SUFFIXES |= {".arw", ".cr2", ".dcm", ".dng", ".exr", ".jp2", ".jxl", ".nef", ".psd", ".svg", ".tga"}
PNG_DEPTH_AT = 24
MAX_PIXELS = 180_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow would warn from half of this.


def decode(data: bytes, size: int) -> tuple[Pixels, int]:
    """The image as a viewer shows it, resized to (size, size, 3), and its longer side."""
    image = open_image(data)
    side = max(image.size)
    # A JPEG decodes several times faster at a fraction of its size, never below `size`.
    image.draft(None, (size, size))
    image = render(image, data, lambda upright: (size, size))
    return np.frombuffer(image.tobytes(), np.uint8).reshape(size, size, 3), side


def render(
    image: Image.Image, data: bytes, size_for: Callable[[Image.Image], tuple[int, int]]
) -> Image.Image:
    """The `image` that was opened from `data`: upright, resized, in sRGB and on white."""
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    transform = to_srgb(profile, image.mode == "CMYK") if isinstance(profile, bytes) else None
    if image.format == "PNG" and "transparency" in image.info:
        scale_colour_key(image, data[PNG_DEPTH_AT])
    image = flatten(image)
    if image.mode != (mode := transform.input_mode if transform else "RGB"):
        image = image.convert(mode)
    if image.size != (size := size_for(image)):
        image = image.resize(size, Image.Resampling.BICUBIC)
    return transform.apply(image) if transform else image


def is_image(path: Path) -> bool:
    """Tells a photo that is named by its id from a LICENSE."""
    try:
        Image.open(path, formats=FORMATS).close()
    except Exception as error:  # Any other trouble is named when the file is read.
        return not isinstance(error, UnidentifiedImageError)
    return True


def encode(pixels: NDArray[Any]) -> bytes:
    """Grey (H, W) or colour (H, W, 3) bytes as a Netpbm file, which is a header and the array."""
    height, width = pixels.shape[:2]
    return b"P%d %d %d 255\n" % (5 if pixels.ndim == 2 else 6, width, height) + pixels.tobytes()


def open_image(data: bytes) -> Image.Image:
    try:
        image = Image.open(BytesIO(data), formats=FORMATS)
        if image.width * image.height <= MAX_PIXELS:
            return image
    except UnidentifiedImageError:
        raise OSError(
            "not an image in a supported format" if data else "the file is empty"
        ) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        pass
    raise OSError(f"the image has more than {MAX_PIXELS // 10**6} million pixels")
