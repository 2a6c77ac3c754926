"""Finds the range of values that holds the signal: of one image, and then of a dataset."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixcore.data.bands import as_floats
from mixcore.schemas.decoding import Range

NO_DATA = (0, 9999, 32767, 65535, 2**31 - 1, 2**32 - 1, 1e20)
"""The usual marks for a pixel with no reading. An image's least value may be one too, if it is
negative. They count as values only if they are near the others."""
HUGE = 1e36
"""The fill values of GDAL and NetCDF are larger than this."""
REACH = 2
"""A value is an outlier if it lies more than this many widths beyond the bulk of the values."""
QUANTILE_VALUES = 10_000
ODD_IMAGES = 0.02
"""The share of a class's images that may be outliers."""
HEADROOM = 0.25
"""The share of the range that is added where values are clipped, so that they still stand out."""
WHITES = (1, 255, 1023, 4095, 16383, 65535)
"""The usual values of white: in floats, and at 8, 10, 12, 14 and 16 bits."""


class Extent(NamedTuple):
    """The range of an image's values. An end is NaN if the image has no such value."""

    low: float
    high: float
    """With `low`, this leaves out hot pixels and no-data marks."""
    least: float
    most: float
    has_gaps: bool
    """Whether any value is NaN or infinite."""


def extent_of(colour: NDArray[Any]) -> Extent:
    """A spot of 2 x 2 pixels counts however far out it lies, and a lone pixel only if near."""
    values = as_floats(colour)
    values[gaps := ~(np.abs(values) < HUGE)] = np.nan
    least, most = _ends(values)
    marks = np.array([*NO_DATA, min(least, 0)], values.dtype)
    readings = np.where(np.isin(values, marks), np.nan, values)
    known = readings[~np.isnan(readings)]
    if not len(known):
        return Extent(np.nan, np.nan, least, most, bool(gaps.any()))
    bulk = np.quantile(known[:: len(known) // QUANTILE_VALUES + 1], [0.05, 0.95])
    spots = _ends(_blocks(np.maximum, readings))[0], _ends(_blocks(np.minimum, readings))[1]
    return Extent(*_near(values, *_ends(np.r_[bulk, spots])), least, most, bool(gaps.any()))


def range_of(extents: Sequence[Extent], labels: NDArray[Any], least_fill: float) -> Range:
    """The range for images with these `extents`, in which no class is taken for an outlier.

    It runs from 0 to a usual white if the values fill at least `least_fill` of that.
    """
    table = np.array(extents, np.float64)
    least, most = np.nan_to_num(_ends(table[:, 2:4])).tolist()
    known = ~np.isnan(table[:, 0])
    ends, labels = table[known, :2], labels[known]
    order = labels.argsort()
    classes = np.split(ends[order], np.flatnonzero(np.diff(labels[order])) + 1)
    low, high = _near(ends, *_ends(np.array([_bulk(it) for it in classes if len(it)])))
    if not low < high:
        low, high = least, most
    white = next((it for it in WHITES if it >= high), np.inf)
    if low >= 0 and high - low >= least_fill * white:
        return 0, white
    if low == high:
        return low, low + max(abs(low), 1)
    room = HEADROOM * (high - low)
    return max(low - room, least), min(high + room, most)


def _bulk(ends: NDArray[np.float64]) -> tuple[float, float]:
    """The range of a class's images without the few most extreme ones."""
    odd = int(np.ceil(ODD_IMAGES * len(ends))) if len(ends) >= 10 else 0
    return np.sort(ends[:, 0])[odd], np.sort(ends[:, 1])[-1 - odd]


def _near(values: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """The range of the values that are no outliers to a bulk from `low` to `high`."""
    reach = REACH * (high - low)
    return _ends(values[(values >= low - reach) & (values <= high + reach)])


def _blocks(combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    """The minimum or the maximum of every block of 2 x 2 pixels."""
    rows = combine(values[1:], values[:-1])
    return np.asarray(combine(rows[:, 1:], rows[:, :-1]))


def _ends(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest value, which are NaN only if there is no other."""
    low, high = (float(it.reduce(values, None, initial=np.nan)) for it in (np.fmin, np.fmax))
    return low, high
