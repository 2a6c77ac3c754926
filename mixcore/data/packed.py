"""Many small files in a few large ones, called packs, read in any order."""

import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PACK_SPAN = 2**48
"""The offsets from `n * PACK_SPAN` on are those of pack `n`."""


def pack_path(first: Path, number: int) -> Path:
    return first.with_stem(f"{first.stem}-{number}") if number else first


class PackedFiles:
    def __init__(self, path: Path, offsets: NDArray[np.int64], lengths: NDArray[np.int64]) -> None:
        """Open all the packs. `path` is pack 0."""
        self.path, self.offsets, self.lengths = path, offsets, lengths
        self._packs = []
        for number in range(offsets.max(initial=0) // PACK_SPAN + 1):
            self._packs.append(pack := os.open(pack_path(path, number), os.O_RDONLY))
            weakref.finalize(self, os.close, pack)
            # The kernel would otherwise read on past each file, into others that are not wanted.
            os.posix_fadvise(pack, 0, 0, os.POSIX_FADV_RANDOM)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, row: int) -> bytes:
        pack, offset = divmod(int(self.offsets[row]), PACK_SPAN)
        return os.pread(self._packs[pack], self.lengths[row], offset)

    def read_ahead(self, rows: Iterable[int]) -> None:
        """Have the kernel fetch these files, all at once and without waiting for them."""
        for row in rows:
            pack, offset = divmod(int(self.offsets[row]), PACK_SPAN)
            os.posix_fadvise(self._packs[pack], offset, self.lengths[row], os.POSIX_FADV_WILLNEED)

    def read(self, rows: list[int]) -> list[bytes]:
        self.read_ahead(rows)
        return [self[row] for row in rows]
