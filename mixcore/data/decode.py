"""Decodes an image file to the pixels and colours that a viewer shows."""

from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from mixcore.data.bands import PNG_DEPTH_AT, MultibandFile, is_deep, read_bands, with_pixels
from mixcore.schemas.decoding import DEFAULT_DECODING, Decoding, spell_range

Pixels = NDArray[np.uint8]

register_heif_opener()
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF")
SUFFIXES = {suffix for suffix, format in Image.registered_extensions().items() if format in FORMATS}
SUFFIXES.add(".mpo")
# Pictures that cannot be read are named as such, not skipped like clutter.
SUFFIXES |= {".arw", ".cr2", ".dcm", ".dng", ".exr", ".jp2", ".jxl", ".nef", ".psd", ".svg", ".tga"}
MAX_PIXELS = 180_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow would warn from half of this.
PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
BRIGHTEST_FRACTION = 4
"""A float image under this runs from 0 to 1, highlights aside. Any other runs to 255."""


def decode(data: bytes, size: int, decoding: Decoding = DEFAULT_DECODING) -> tuple[Pixels, int]:
    """The image resized to (size, size, 3), and its longer side.

    By default it is as a viewer shows it. For a model, pass the `decoding` of its card.
    """
    return decode_opened(open_image(data), data, size, decoding)


def decode_opened(
    image: Image.Image, data: bytes, size: int, decoding: Decoding
) -> tuple[Pixels, int]:
    side = max(image.size)
    # A JPEG decodes several times faster at a fraction of its size, never below `size`.
    image.draft(None, (size, size))
    image = render(image, data, lambda upright: (size, size), decoding)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(size, size, 3), side


def render(
    image: Image.Image,
    data: bytes,
    size_for: Callable[[Image.Image], tuple[int, int]],
    decoding: Decoding,
) -> Image.Image:
    """The `image` that was opened from `data`: upright, resized, in sRGB and on white."""
    image = apply_decoding(image, data, decoding)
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


def apply_decoding(image: Image.Image, data: bytes, decoding: Decoding) -> Image.Image:
    """The image with its range scaled to 8 bits, and without an alpha band that is none."""
    scaled = decoding.value_range and is_deep(image, data)
    if decoding.value_range and not (scaled or decoding.eight_bit):
        raise OSError(
            "the image has 8 bits, but the model was trained on deeper images, with values "
            f"{spell_range(decoding.value_range)}. Give it the original file"
        )
    # Pillow divides the colours by a band that a TIFF marks as premultiplied alpha.
    divided = not decoding.alpha and image.format == "TIFF" and image.mode == "RGBA"
    if scaled or divided or isinstance(image, MultibandFile):
        bands = read_bands(image, data)
        ends = decoding.range_for(bands.floats) or ((0, 65535) if divided else None)
        image = with_pixels(image, bands.to_image(ends))
    if not decoding.alpha and image.mode in ("RGBA", "LA"):
        return with_pixels(image, image.convert(image.mode[:-1]))
    return image


def is_image(path: Path) -> bool:
    """Whether a file starts like an image, which tells a photo with no suffix from a LICENSE."""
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
        image = _identify(data)
        if image.width * image.height <= MAX_PIXELS:
            return image
    except UnidentifiedImageError:
        raise OSError(
            "not an image in a supported format" if data else "the file is empty"
        ) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        pass
    raise OSError(f"the image has more than {MAX_PIXELS // 10**6} million pixels")


def _identify(data: bytes) -> Image.Image:
    try:
        return Image.open(BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if data[:4] in TiffImagePlugin.PREFIXES:
            return MultibandFile(BytesIO(data))
        raise


def flatten(image: Image.Image) -> Image.Image:
    """Eight bits to a channel, and white behind whatever is transparent."""
    if image.mode.startswith("I"):
        values, clear = np.asarray(image), image.info.get("transparency")
        grey = (values.clip(0, 65535) >> 8).astype(np.uint8)
        if clear is not None:
            grey[values == clear] = 255
        return Image.fromarray(grey)
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
        if values.max() < BRIGHTEST_FRACTION:
            return Image.fromarray((values.clip(0, 1) * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def scale_colour_key(image: Image.Image, depth: int) -> None:
    """Scale a PNG's transparent colour to 8 bits, which Pillow does only for its pixels."""
    key = image.info["transparency"]
    if image.mode == "L" and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(value >> 8 for value in key)


@lru_cache(16)
def to_srgb(profile: bytes, cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB. None for sRGB and, as in a viewer, for a damaged or unfit profile."""
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        mode = PROFILE_MODES.get(source.profile.xcolor_space)
        name = source.profile.profile_description or ""
        if not mode or (mode == "CMYK") != cmyk or name.startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
