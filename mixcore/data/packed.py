"""Many small files in one large one, read in any order."""

import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


class PackedFiles:
    def __init__(self, path: Path, offsets: NDArray[np.int64], lengths: NDArray[np.int64]) -> None:
        self.path, self.offsets, self.lengths = path, offsets, lengths
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        # The kernel would otherwise read on past each file, into others that are not wanted yet.
        os.posix_fadvise(self._file, 0, 0, os.POSIX_FADV_RANDOM)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, row: int) -> bytes:
        return os.pread(self._file, self.lengths[row], self.offsets[row])

    def read_ahead(self, rows: Iterable[int]) -> None:
        """Have the kernel fetch these files, all at once and without waiting for them."""
        for row in rows:
            offset, length = self.offsets[row], self.lengths[row]
            os.posix_fadvise(self._file, offset, length, os.POSIX_FADV_WILLNEED)
