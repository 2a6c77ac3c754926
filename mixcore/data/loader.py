"""Gets samples from the disk to the device: rows of an array, or files that need decoding."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.crops import Windows, crop, crop_one, in_pixels
from mixcore.data.packed import PackedFiles
from mixcore.data.store import Rows
from mixcore.devices import send, upload
from mixcore.runtime.resources import cores, memory

RESIDENT_SHARE = 0.2
"""A dataset lives on the GPU if it takes less than this share of the free memory."""
HOST_SHARE = 0.25
"""Of the memory that goes with a rank's threads, this much holds samples once they are decoded."""
CACHED_BYTES = 2**28
"""A smaller array is taken to be in the kernel's cache."""
MOST_DECODERS = 12
"""The most decoding threads. More would only wait for the GIL."""


class Loader(Protocol):
    """Reads samples onto a device. The caller may overwrite what `batch` and `crops` give."""

    def batch(self, rows: Rows) -> Tensor:
        """The samples as one tensor. They must all have one shape."""

    def images(self, rows: Rows) -> Iterable[Tensor]:
        """Each image as (H, W, 3) bytes."""

    def crops(self, rows: Rows, windows: Windows, size: int) -> Tensor:
        """A window of each image, resized: (N, size, size, 3)."""

    def prefetch(self, rows: Rows) -> None:
        """Start on rows that will be asked for within a few calls."""


def fits_on(device: torch.device, size: float) -> bool:
    """Whether so many bytes of samples should stay in this device's own memory."""
    return device.type == "cuda" and size < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


class ArrayLoader:
    """Loads rows of a memory-mapped `array`. `files` reads the same rows, for prefetching."""

    def __init__(self, array: NDArray[Any], files: PackedFiles, device: torch.device) -> None:
        self.array, self.files, self.device = array, files, device
        self._dtype = torch.tensor(array[:0]).dtype
        self._resident: Tensor | None = None
        if fits_on(device, array.nbytes):
            self._resident = torch.empty(array.shape, dtype=self._dtype, device=device)
            step = max(1, 2**26 // array[0].nbytes)
            for start in range(0, len(array), step):
                self._resident[start : start + step] = torch.tensor(array[start : start + step])

    def batch(self, rows: Rows) -> Tensor:
        if self._resident is not None:
            return self._resident[upload(rows, self.device)]
        batch = _staging((len(rows), *self.array.shape[1:]), self._dtype, self.device)
        # In its default mode, take() fills a buffer and then copies it.
        self.array.take(rows, axis=0, out=batch.numpy(), mode="clip")
        return batch.to(self.device, non_blocking=True)

    def images(self, rows: Rows) -> Iterable[Tensor]:
        return self.batch(rows)

    def crops(self, rows: Rows, windows: Windows, size: int) -> Tensor:
        return crop(self.batch(rows), windows, size)

    def prefetch(self, rows: Rows) -> None:
        if self._resident is None and self.array.nbytes > CACHED_BYTES:
            self.files.read_ahead(rows.tolist())


class FileLoader:
    """Decodes on the host's threads, and keeps what it has decoded while there is room."""

    def __init__(
        self, files: PackedFiles, decode: Callable[[bytes], NDArray[Any]], device: torch.device
    ) -> None:
        self.files, self.decode, self.device = files, decode, device
        threads = torch.get_num_threads()
        self._room = HOST_SHARE * memory() * min(1, threads / cores())
        self._kept: dict[int, Tensor] = {}
        self._coming: dict[int, Future[Tensor]] = {}
        if device.type == "cuda":
            threads = max(threads, cores() // torch.cuda.device_count())
        self._threads = min(threads, MOST_DECODERS)
        self._pool = ThreadPoolExecutor(self._threads, "decoder")
        # Beside a model on the CPU, another thread would only take a core from it.
        self._ahead = ThreadPoolExecutor(self._threads, "ahead") if device.type == "cuda" else None

    def batch(self, rows: Rows) -> Tensor:
        return send(torch.stack(self.decoded(rows)), self.device)

    def images(self, rows: Rows) -> Iterable[Tensor]:
        return [send(image, self.device) for image in self.decoded(rows)]

    def crops(self, rows: Rows, windows: Windows, size: int) -> Tensor:
        images = self.decoded(rows)
        boxes = in_pixels(windows, [image.shape[:2] for image in images]).tolist()
        batch = _staging((len(rows), size, size, 3), torch.uint8, self.device)
        crops = batch.numpy()

        def fill(place: int) -> None:
            crops[place] = crop_one(images[place], boxes[place], size, "bicubic").numpy()

        # On a CPU, torch's own threads are the ones that have the cores.
        list((self._pool.map if self._ahead else map)(fill, range(len(rows))))
        return batch.to(self.device, non_blocking=True)

    def prefetch(self, rows: Rows) -> None:
        new = [row for row in rows.tolist() if row not in self._kept and row not in self._coming]
        self.files.read_ahead(new)
        if self._ahead:
            self._coming |= {row: self._ahead.submit(self._decode, row) for row in new}

    def decoded(self, rows: Rows) -> list[Tensor]:
        """The decoded samples, on the host. They may be cached, so do not write to them."""
        wanted: list[int] = rows.tolist()
        found = {row: self._kept[row] for row in wanted if row in self._kept}
        new = [row for row in dict.fromkeys(wanted) if row not in found]
        for row, sample in zip(new, self._fetch(new), strict=True):
            found[row] = sample
            if sample.nbytes < self._room:
                self._kept[row] = sample
                self._room -= sample.nbytes
        return [found[row] for row in wanted]

    def _fetch(self, rows: Sequence[int]) -> Iterable[Tensor]:
        if self._threads == 1 and not self._ahead:
            return map(self._decode, rows)
        unasked = (row for row in rows if row not in self._coming)
        self._coming |= {row: self._pool.submit(self._decode, row) for row in unasked}
        return [self._coming.pop(row).result() for row in rows]

    def _decode(self, row: int) -> Tensor:
        return torch.from_numpy(np.require(self.decode(self.files[row]), requirements="W"))


def _staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Host memory from which a copy to `device` does not have to wait."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")
