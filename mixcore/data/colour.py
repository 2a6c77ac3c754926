"""From the values in an image file to the colours that a viewer shows."""

from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
BRIGHTEST_FRACTION = 4
"""Floats run from 0 to 1, with highlights a little above, or else from 0 to 255."""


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
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that is marked transparent."""
    key = image.info["transparency"]
    if image.mode == "L" and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(value >> 8 for value in key)


@lru_cache(16)
def to_srgb(profile: bytes, cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or does not fit, as in a viewer."""
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        mode = PROFILE_MODES.get(source.profile.xcolor_space)
        name = source.profile.profile_description or ""
        if not mode or (mode == "CMYK") != cmyk or name.startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
