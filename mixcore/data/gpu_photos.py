"""Photo loaders for a GPU: a small set stays on it, a large one is decoded where quickest."""

import logging
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.crops import Windows, crop_all, in_pixels, whole
from mixcore.data.loader import FileLoader, Loader, fits_on
from mixcore.data.photos import is_jpeg
from mixcore.data.store import Rows
from mixcore.devices import send, upload

TRIAL_PHOTOS = 64
CHUNK = 256
PADDING = 16
"""Sides are padded to a multiple of this, on which matrix products are quickest."""

log = logging.getLogger(__name__)


def quickest_loader(host: FileLoader, rows: Rows, size: int) -> Loader:
    """The quickest loader for training on `rows` at `size`, from the files that `host` reads."""
    trial = rows[:: max(1, len(rows) // (3 * TRIAL_PHOTOS))][: 3 * TRIAL_PHOTOS]
    warm_up, for_host, for_device = (np.resize(trial[i::3], TRIAL_PHOTOS) for i in range(3))
    typical = np.mean([image.nbytes for image in host.decoded(warm_up)])
    if fits_on(host.device, typical * len(rows)):
        shapes = _shapes(_each(host, rows))
        if fits_on(host.device, 3 * len(rows) * _canvas(shapes).prod()):
            return ResidentPhotos(host, rows, shapes)
    device = DeviceDecoder(host)
    for row in trial.tolist():
        host.files[row]  # Neither is charged for the disk.
    try:
        _rate(device, warm_up, size)
        on_device = _rate(device, for_device, size)
    except ImportError as error:
        log.warning("The GPU cannot decode these photos, so the host does: %s", error)
        return host
    on_host = _rate(host, for_host, size)
    log.info("The GPU decodes %.0f photos a second, and the host %.0f.", on_device, on_host)
    return device if on_device > on_host else host


class _PaddedPhotos:
    """Photos on a device, each at the top left of a canvas that holds any of them."""

    def padded(self, rows: Rows) -> tuple[Tensor, NDArray[np.int64]]:
        """The canvases, and each photo's height and width."""
        raise NotImplementedError

    def batch(self, rows: Rows) -> Tensor:
        return torch.stack(list(self.images(rows)))

    def images(self, rows: Rows) -> Iterable[Tensor]:
        canvases, shapes = self.padded(rows)
        return [it[:height, :width] for it, (height, width) in zip(canvases, shapes, strict=True)]

    def crops(self, rows: Rows, windows: Windows, size: int) -> Tensor:
        canvases, shapes = self.padded(rows)
        return crop_all(canvases, in_pixels(windows, shapes), size, "bicubic")


class ResidentPhotos(_PaddedPhotos):
    def __init__(self, host: FileLoader, rows: Rows, shapes: NDArray[np.int64]) -> None:
        """Copy the photos in `rows`, which must ascend, to the device."""
        self._rows, self._shapes = rows, shapes
        self._canvases = _pad(_each(host, rows), shapes, host.device)

    def padded(self, rows: Rows) -> tuple[Tensor, NDArray[np.int64]]:
        places = self._rows.searchsorted(rows)
        return self._canvases[upload(places, self._canvases.device)], self._shapes[places]

    def prefetch(self, rows: Rows) -> None:
        pass


class DeviceDecoder(_PaddedPhotos):
    """Decodes with nvJPEG, while the device is still at work on the step before."""

    def __init__(self, host: FileLoader) -> None:
        self._host, self._device = host, host.device
        self._stream = torch.cuda.Stream(host.device) if host.device.type == "cuda" else None

    def padded(self, rows: Rows) -> tuple[Tensor, NDArray[np.int64]]:
        with self._side_stream():
            try:
                images = self.decoded(rows)
            except RuntimeError:  # nvJPEG may be missing, and refuses some odd subsamplings.
                images = self._host.decoded(rows)
            canvases = _pad(images, shapes := _shapes(images), self._device)
        if self._stream:
            canvases.record_stream(torch.cuda.current_stream(self._device))
        return canvases, shapes

    def decoded(self, rows: Rows) -> list[Tensor]:
        from torchvision.io import ImageReadMode, decode_jpeg

        files = [self._host.files[row] for row in rows.tolist()]
        jpegs = [
            torch.frombuffer(bytearray(it), dtype=torch.uint8) for it in filter(is_jpeg, files)
        ]
        with warnings.catch_warnings(action="ignore"):  # It is deprecated.
            planes = iter(decode_jpeg(jpegs, ImageReadMode.RGB, self._device) if jpegs else ())
        return [
            next(planes).permute(1, 2, 0) if is_jpeg(it) else torch.tensor(self._host.decode(it))
            for it in files
        ]

    def prefetch(self, rows: Rows) -> None:
        self._host.files.read_ahead(rows.tolist())

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        # nvJPEG writes from a stream of its own, into memory that the last batch may still be in.
        self._stream.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream(self._device).wait_stream(self._stream)


def _each(host: FileLoader, rows: Rows) -> Iterator[Tensor]:
    """Decode `rows` in chunks, since the host may have less memory for this rank than the GPU."""
    for start in range(0, len(rows), CHUNK):
        yield from host.decoded(rows[start : start + CHUNK])


def _shapes(images: Iterable[Tensor]) -> NDArray[np.int64]:
    return np.array([image.shape[:2] for image in images])


def _canvas(shapes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.asarray(-(-shapes.max(0) // PADDING) * PADDING)


def _pad(images: Iterable[Tensor], shapes: NDArray[np.int64], device: torch.device) -> Tensor:
    shape = len(shapes), *_canvas(shapes).tolist(), 3
    canvases = torch.empty(shape, dtype=torch.uint8, device=device)
    for canvas, image in zip(canvases, images, strict=True):
        canvas[: image.shape[0], : image.shape[1]] = send(image, device)
    return canvases


def _rate(loader: Loader, rows: Rows, size: int) -> float:
    began = time.perf_counter()
    loader.crops(rows, whole(len(rows)), size)[0, 0, 0, 0].item()
    return len(rows) / (time.perf_counter() - began)
