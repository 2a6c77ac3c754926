"""Gets rows of a decoded cache onto the device."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.store import Rows, Store
from mixcore.mixing.tensors import upload

RESIDENT_SHARE = 0.2
"""A dataset lives on the GPU if it takes less than this share of the free memory."""
CACHED_BYTES = 2**30


class Feed:
    def __init__(self, cache: NDArray[Any], device: torch.device) -> None:
        self.cache, self.device = cache, device
        self._dtype = torch.tensor(cache[:0]).dtype
        self._resident: Tensor | None = None
        self._reader = ThreadPoolExecutor(1, "feed")
        self._next: tuple[Rows, Future[Tensor]] | None = None
        on_gpu = device.type == "cuda"
        if on_gpu and cache.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.empty(cache.shape, dtype=self._dtype, device=device)
            step = max(1, 2**26 // cache[0].nbytes)
            for start in range(0, len(cache), step):
                self._resident[start : start + step] = torch.tensor(cache[start : start + step])
        # On a CPU, another thread takes a core from the model, which pays only if a disk is slow.
        self._reads_ahead = self._resident is None and (on_gpu or cache.nbytes > CACHED_BYTES)

    def get(self, rows: Rows) -> Tensor:
        """A batch that the caller may overwrite."""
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
        shape = (len(rows), *self.cache.shape[1:])
        if self.device.type == "cuda":
            # A new thread starts on GPU 0, and pinning memory would open a context there.
            torch.cuda.set_device(self.device)
        batch = torch.empty(shape, dtype=self._dtype, pin_memory=self.device.type == "cuda")
        # In its default mode, take() fills a buffer and then copies it.
        self.cache.take(rows, axis=0, out=batch.numpy(), mode="clip")
        return batch


class Undecoded(Feed):
    """Reads the original files. One batch is no reason to decode a whole dataset."""

    def __init__(self, store: Store, decode: Callable[[bytes], NDArray[Any]]) -> None:
        self.store, self.decode = store, decode

    def get(self, rows: Rows) -> Tensor:
        files = map(self.store.original, rows.tolist())
        return torch.from_numpy(np.stack([self.decode(data) for data in files]))

    def prefetch(self, rows: Rows) -> None:
        pass
