"""Gets rows of the pixel cache onto the device."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from mixcore.data.decode import Pixels
from mixcore.data.store import Rows
from mixcore.mixing.tensors import upload

RESIDENT_SHARE = 0.2
"""A dataset lives on the GPU if it takes less than this share of the free memory."""
CACHED_BYTES = 2**30


class Feed:
    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        self.pixels, self.device = pixels, device
        self._resident: Tensor | None = None
        self._reader = ThreadPoolExecutor(1, "feed")
        self._next: tuple[Rows, Future[Tensor]] | None = None
        on_gpu = device.type == "cuda"
        if on_gpu and pixels.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.empty(pixels.shape, dtype=torch.uint8, device=device)
            step = max(1, 2**26 // pixels[0].nbytes)
            for start in range(0, len(pixels), step):
                self._resident[start : start + step] = torch.tensor(pixels[start : start + step])
        # On a CPU, another thread takes a core from the model, which pays only if a disk is slow.
        self._reads_ahead = self._resident is None and (on_gpu or pixels.nbytes > CACHED_BYTES)

    def get(self, rows: Rows) -> Tensor:
        """(N, H, W, 3) bytes that the caller may overwrite."""
        if self._resident is not None:
            return self._resident[upload(rows, self.device)]
        if self._next and np.array_equal(self._next[0], rows):
            batch, self._next = self._next[1].result(), None
        else:
            batch = self._read(rows)
        return batch.to(self.device, non_blocking=True)

    def prefetch(self, rows: Rows) -> None:
        """Start reading the rows that `get` will be asked for next."""
        if self._reads_ahead:
            self._next = rows, self._reader.submit(self._read, rows)

    def _read(self, rows: Rows) -> Tensor:
        shape = (len(rows), *self.pixels.shape[1:])
        if self.device.type == "cuda":
            # A new thread starts on GPU 0, and pinning memory would open a context there.
            torch.cuda.set_device(self.device)
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        # In its default mode, take() fills a buffer and then copies it.
        self.pixels.take(rows, axis=0, out=batch.numpy(), mode="clip")
        return batch
