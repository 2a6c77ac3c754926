"""An image's own values, where Pillow would cut them to 8 bits or cannot read them at all."""

import logging
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, SAMPLEFORMAT, SAMPLESPERPIXEL, TiffImageFile

from mixcore.schemas.decoding import Range

if TYPE_CHECKING:
    from tifffile import TiffPage

PNG_DEPTH_AT = 24
MAX_BYTES = 2**31
GDAL_NODATA = 42113
ALPHA_SAMPLES = (1, 2)
"""The values of TIFF's ExtraSamples tag that mean alpha."""

# Pillow logs an error for each file of many bands, which `MultibandFile` then opens.
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)


class MultibandFile(ImageFile.ImageFile):
    """The header of a TIFF that Pillow has no mode for. Only `read_bands` has its pixels."""

    format = "TIFF"

    def _open(self) -> None:
        assert self.fp
        page = _first_page(self.fp)
        self._size, self._mode = (page.imagewidth, page.imagelength), "RGB"
        self.bands, self.deep = page.samplesperpixel, page.dtype != np.uint8
        self.is_animated = page.parent.pages.is_multipage


class Bands(NamedTuple):
    colour: NDArray[Any]
    """(H, W, 1) or (H, W, 3), in the file's type. What it marks as no data is NaN."""
    alpha: NDArray[np.uint8] | None
    floats: bool
    """Whether the file holds floats."""

    def to_image(self, ends: Range | None) -> Image.Image:
        """An 8-bit image, in which the values `ends` are black and white."""
        pixels = self.colour if self.colour.dtype == np.uint8 else _scaled(self.colour, ends)
        if self.alpha is not None:
            pixels = np.dstack([pixels, self.alpha])
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def is_deep(image: Image.Image, data: bytes) -> bool:
    """Whether the values of the `image` that was opened from `data` are not plain bytes."""
    if image.format == "PNG":
        return data[PNG_DEPTH_AT] == 16
    if image.format == "PPM":
        return image.mode in ("I", "F") or _is_deep_ppm(image)
    if isinstance(image, TiffImageFile) and image.mode != "CMYK":
        tags = image.tag_v2
        return bool(tags.get(BITSPERSAMPLE, (1,))[0] > 8 or 2 in tags.get(SAMPLEFORMAT, ()))
    return isinstance(image, MultibandFile) and image.deep


def band_count(image: Image.Image) -> int:
    """The number of bands in the file, which may be more than Pillow keeps."""
    if isinstance(image, TiffImageFile):
        return int(image.tag_v2.get(SAMPLESPERPIXEL, 1))
    return image.bands if isinstance(image, MultibandFile) else len(image.getbands())


def read_bands(image: Image.Image, data: bytes) -> Bands:
    """The first three bands, or else the first one, of a TIFF or of a deep PNG or Netpbm file."""
    no_data, has_alpha = None, False
    if image.format == "TIFF":
        page = _first_page(BytesIO(data))
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # Planes, rows, columns, bands.
        values = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        has_alpha = any(kind in ALPHA_SAMPLES for kind in page.extrasamples[:1])
        no_data = page.nodata if GDAL_NODATA in page.tags and values.dtype != np.uint8 else None
    elif image.format == "PNG":
        from imagecodecs import png_decode

        values, has_alpha = np.atleast_3d(png_decode(data)), True
    elif _is_deep_ppm(image):
        shape, start = (image.height, image.width, 3), image.tile[0].offset  # type: ignore[attr-defined]
        values = np.frombuffer(data, ">u2", np.prod(shape), start).reshape(shape)
    else:
        values = np.atleast_3d(np.asarray(image))
    count = 3 if values.shape[2] >= 3 else 1
    colour, alpha, floats = values[..., :count], None, values.dtype.kind == "f"
    if has_alpha and values.shape[2] > count:
        opaque = 1 if floats else np.iinfo(values.dtype).max
        share = np.nan_to_num(as_floats(values[..., count])).clip(0, opaque) / opaque
        alpha = np.ceil(share * 255).astype(np.uint8)
    if no_data is not None:
        colour = np.where(colour == no_data, np.nan, as_floats(colour))
    return Bands(colour, alpha, floats)


def as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """A copy in the smaller float type that holds every value exactly."""
    return values.astype(np.promote_types(values.dtype, np.float32))


def with_pixels(image: Image.Image, pixels: Image.Image) -> Image.Image:
    """`pixels`, given the orientation and the colour profile of `image`."""
    tag = ExifTags.Base.Orientation
    pixels.getexif()[tag] = image.getexif().get(tag, 1)
    pixels.info["icc_profile"] = image.info.get("icc_profile")
    return pixels


def _scaled(values: NDArray[Any], ends: Range | None) -> NDArray[np.uint8]:
    if ends is None:
        raise OSError("a TIFF of this kind is read only by a model that was trained on such files")
    scaled = as_floats(values)
    with np.errstate(over="ignore"):  # A no-data value may be the largest float.
        scaled -= ends[0]
        scaled /= (ends[1] - ends[0]) / 255
    np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)  # Unlike clip, this makes NaN black.
    return scaled.round(out=scaled).astype(np.uint8)


def _is_deep_ppm(image: Any) -> bool:
    """Whether this is a binary colour file whose header gives a maximum of over 255."""
    tiles = image.tile if image.mode == "RGB" else ()
    return any(tile.codec_name == "ppm" and tile.args[-1] > 255 for tile in tiles)


def _first_page(file: IO[bytes]) -> "TiffPage":
    from tifffile import PHOTOMETRIC, TiffFile

    try:
        page = TiffFile(file).pages.first
    except Exception as error:  # It raises many types on damaged files.
        raise OSError("the TIFF file is damaged") from error
    colours = PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB
    if page.dtype is None or page.dtype.kind not in "uif" or page.photometric not in colours:
        raise OSError("the TIFF file holds neither grey levels nor RGB values")
    if page.nbytes > MAX_BYTES:
        raise OSError("the image's bands take more than 2 GiB")
    return page
