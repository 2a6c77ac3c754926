"""Photos as training reads them: upright, in sRGB, in their own shape, and of a bounded size."""

import math
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image

from mixcore.data.decode import Pixels, encode, open_image, render
from mixcore.schemas.decoding import DEFAULT_DECODING, Decoding

USUAL_SIDE = 512
"""A store of this side keeps as many pixels as a 4:3 photo of this width has."""
SHAPE = 3 / 4
LONGEST = 2
"""The longest side, as a multiple of the store's. A GPU pads a whole batch to a panorama."""
DRAFT_SHARE = 0.9
"""A JPEG may come out this much too small: it decodes far sooner at an eighth than a quarter."""
LOSSLESS = ("PNG", "PPM", "BMP", "GIF", "TIFF")
USUAL_JPEG, FINE_JPEG = {"quality": 88}, {"quality": 95, "subsampling": "4:4:4"}
FINE_PIXELS = 256**2
"""A smaller photo gets `FINE_JPEG`: training enlarges its artefacts, and it is cheap to store."""
KEPT_BYTES = 50_000
"""A plain JPEG up to this size, at the usual side, is stored as it is."""


def store_side(needed: float, original: int) -> int:
    """The side of the store that has a `needed` longer side, or else all of the `original` one."""
    return int(USUAL_SIDE * 2 ** max(0, math.ceil(math.log2(min(needed, original) / USUAL_SIDE))))


def shrink(
    data: bytes, side: int, decoding: Decoding = DEFAULT_DECODING
) -> tuple[bytes, Image.Image, int]:
    """An image file's stored form, the picture in it, and the original's longer side.

    That form is a JPEG, unless the original was lossless: then it is raw, and has no artefacts that
    the files which are validated and predicted would lack.
    """
    return shrink_opened(open_image(data), data, side, decoding)


def shrink_opened(
    image: Image.Image, data: bytes, side: int, decoding: Decoding
) -> tuple[bytes, Image.Image, int]:
    original, lossless = max(image.size), image.format in LOSSLESS
    scale = _scale(image, side)
    small = len(data) <= KEPT_BYTES * (side / USUAL_SIDE) ** 2
    if scale == 1 and small and _is_plain(image):
        return data, image.convert("RGB"), original
    image.draft(None, _scaled(image, scale * DRAFT_SHARE))
    image = render(image, data, lambda upright: _scaled(upright, _scale(upright, side)), decoding)
    if lossless:
        return encode(np.asarray(image)), image, original
    options = FINE_JPEG if image.width * image.height <= FINE_PIXELS else USUAL_JPEG
    image.save(file := BytesIO(), "JPEG", optimize=True, comment=b"", **options)
    return file.getvalue(), image, original


def unpack(data: bytes, needed: int) -> Pixels:
    """A stored photo as (H, W, 3), at a fraction of its size if that leaves `needed` each way."""
    image: Image.Image = Image.open(BytesIO(data), formats=("JPEG", "PPM"))
    image.draft(None, (needed, needed))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def is_jpeg(data: bytes) -> bool:
    return data.startswith(b"\xff\xd8")


def _scale(image: Image.Image, side: int) -> float:
    by_area = side * math.sqrt(SHAPE / (image.width * image.height))
    return min(1, by_area, LONGEST * side / max(image.size))


def _scaled(image: Image.Image, scale: float) -> tuple[int, int]:
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _is_plain(image: Image.Image) -> bool:
    """Whether any decoder, a GPU's too, gives the picture that a viewer shows."""
    return (
        image.format == "JPEG"
        and image.mode in ("RGB", "L")
        and not image.info.keys() & {"icc_profile", "progressive", "adobe"}
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    )
