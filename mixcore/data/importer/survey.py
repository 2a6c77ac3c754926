"""Chooses a dataset's `Decoding` from all its images, and reports what that cuts away."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from mixcore.data.bands import MultibandFile, band_count, is_deep, read_bands
from mixcore.data.decode import open_image
from mixcore.data.importer.sample_index import Records
from mixcore.data.importer.value_range import Extent, extent_of, range_of
from mixcore.data.store import SAMPLE
from mixcore.schemas.dataset import SPLITS
from mixcore.schemas.decoding import Decoding, Range, spell_range

OPAQUE = 250
MASK_SHARE = 0.1
"""At least this share of a transparency mask is clear or opaque."""
DRAWING_CONTRAST = 64
"""A drawing in the alpha band, on one colour, spans at least this many levels."""
FILL, MIXED_FILL = 1 / 2, 1 / 8
"""How much of a usual range the values must fill to be read in it: alone, and beside 8-bit files,
whose scale they then most likely share."""
SCALE_RATIO = 50
"""Floats and integers are on different scales if their ranges differ in width by this factor."""
VIEWER_RANGES = ((0, 1), (0, 255), (0, 65535))


class Traits(NamedTuple):
    """What sets an image apart from a single frame of 8-bit grey or RGB."""

    extent: Extent | None = None
    """For an image of more than 8 bits."""
    floats: bool = False
    needs_range: bool = False
    """Whether only a `value_range` reads it rightly, even if it fills its type's range."""
    false_alpha: bool = False
    """Whether it has an alpha band that looks like a measurement."""
    more_bands: bool = False
    more_frames: bool = False


ORDINARY = Traits()


def traits_of(image: Image.Image, data: bytes) -> Traits:
    """The traits of the `image` that was just opened from `data`."""
    if image.format in ("JPEG", "MPO"):  # An MPO's other frames are previews and gain maps.
        return ORDINARY
    more_frames = False
    with suppress(Exception):  # A damaged later frame does not spoil the first.
        more_frames = getattr(image, "is_animated", False)
    deep, multiband = is_deep(image, data), isinstance(image, MultibandFile)
    if not (deep or multiband):
        more_bands = image.format == "TIFF" and band_count(image) > len(image.getbands())
        false_alpha = image.mode in ("RGBA", "LA") and not _is_transparency(image)
        return Traits(None, False, False, false_alpha, more_bands, more_frames)
    count = band_count(image)
    bands = read_bands(image, data)
    extent, has_alpha = extent_of(bands.colour) if deep else None, bands.alpha is not None
    false_alpha = has_alpha and not _is_transparency(bands.to_image(_own_range(extent)))
    more_bands = image.format == "TIFF" and count > bands.colour.shape[2] + has_alpha
    # Pillow misreads some layouts of a deep TIFF's bands, such as one plane after another.
    pillow_reads = not multiband and (image.format != "TIFF" or count == 1)
    needs_range = deep and not (pillow_reads and bands.colour.dtype.str[1:] == "u2")
    return Traits(extent, bands.floats, needs_range, false_alpha, more_bands, more_frames)


def choose_decoding(traits: Mapping[int, Traits], records: Records) -> Decoding:
    """`traits` holds those of `records` that are not ordinary, by row."""
    training = records["split"] == SPLITS.index("train")
    alpha = 2 * sum(it.false_alpha for row, it in traits.items() if training[row]) <= training.sum()
    deep = {row: it.extent for row, it in traits.items() if it.extent}
    if not deep:
        return Decoding(alpha=bool(alpha))
    mixed = len(deep) < len(records)

    def range_over(rows: list[int]) -> Range:
        rows = [row for row in rows if training[row]] or rows
        extents = [deep[row] for row in rows]
        return range_of(extents, records["label"][rows], MIXED_FILL if mixed else FILL)

    ends, float_range = range_over(list(deep)), None
    kinds = [[row for row in deep if traits[row].floats == floats] for floats in (False, True)]
    if all(kinds):
        apart = [range_over(rows) for rows in kinds]
        widths = [high - low for low, high in apart]
        if max(widths) > SCALE_RATIO * min(widths):
            ends, float_range = apart
    if ends == (0, 65535) and not any(it.needs_range for it in traits.values()):
        return Decoding(alpha=bool(alpha))
    eight_bit = mixed or ends in VIEWER_RANGES
    return Decoding(
        value_range=ends, float_range=float_range, alpha=bool(alpha), eight_bit=eight_bit
    )


def own_decoding(data: bytes) -> Decoding:
    """The decoding that shows one image well, where its dataset's is not at hand."""
    return choose_decoding({0: traits_of(open_image(data), data)}, np.zeros(1, SAMPLE))


def decoding_notes(
    decoding: Decoding, traits: Mapping[int, Traits], count: int, name: Callable[[int], str]
) -> Iterator[str]:
    """What `decoding` does to a dataset of `count` images. `name` gives a row's file name."""
    if decoding.value_range:
        floats = decoding.float_range and f", and floats {spell_range(decoding.float_range)}"
        yield (
            f"Values {spell_range(decoding.value_range)}{floats or ''} are read as black to white, "
            "in training and in prediction."
        )
    deep = {
        row: (it.extent, decoding.range_for(it.floats) or (0, 65535))
        for row, it in traits.items()
        if it.extent
    }
    if 0 < len(deep) < count:
        yield (
            f"Images of more than 8 bits: {len(deep):,} of {count:,}. The others are read as they "
            "are, so check on the contact sheet that the two kinds look alike."
        )
    if not decoding.alpha:
        yield (
            "The alpha band is dropped from every image, since it looks like a measurement and not "
            f"like transparency in {sum(it.false_alpha for it in traits.values()):,} of {count:,}."
        )
    losses = {
        "values outside that range, which are clipped": [
            row for row, (it, (low, high)) in deep.items() if it.least < low or it.most > high
        ],
        "NaN, infinite or no-data values, which become black or white": [
            row for row, (it, _) in deep.items() if it.has_gaps
        ],
        "so little contrast that they become one grey level": [
            row
            for row, (it, (low, high)) in deep.items()
            if 0 < it.high - it.low < (high - low) / 255
        ],
        "further bands, which are dropped after the first three, or the first of two": [
            row for row, it in traits.items() if it.more_bands
        ],
        "several frames or pages, of which only the first is used": [
            row for row, it in traits.items() if it.more_frames
        ],
    }
    for loss, rows in losses.items():
        if rows:
            yield f"Images with {loss}: {len(rows):,}, such as {name(rows[0])}."


def _own_range(extent: Extent | None) -> Range:
    return (extent.least, extent.most) if extent and extent.least < extent.most else (0, 1)


def _is_transparency(image: Image.Image) -> bool:
    """Whether the last band cuts a shape out, or else is all that there is to see."""
    counts, total = image.getchannel("A").histogram(), image.width * image.height
    clear, opaque = counts[0], sum(counts[OPAQUE:])
    if (opaque and clear + opaque >= MASK_SHARE * total) or total / 2 <= clear < total:
        return True
    contrast = int(np.ptp(np.flatnonzero(counts)))
    return contrast >= DRAWING_CONTRAST and image.convert("RGB").getcolors(1) is not None
