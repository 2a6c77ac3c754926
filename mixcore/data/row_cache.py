"""A cache of equal records that is filled row by row, by any number of jobs at once."""

import logging
import os
import shutil
import weakref
import zlib
from contextlib import suppress
from pathlib import Path

from mixcore.runtime.storage import share_of_disk

CHECKSUM_BYTES = 4
DISK_SHARE = 0.5
"""A cache is used only if filling it would take no more of the free space."""

log = logging.getLogger(__name__)


class RowCache:
    """A sparse file of records, each followed by its checksum.

    A record that was never written, or is half written, fails its check, so no lock is needed.
    Where the disk is full or read-only, nothing is kept and every row is missing.
    """

    def __init__(self, path: Path, record_bytes: int, rows: int) -> None:
        """`rows` is the number that the caller expects to write."""
        self._stride, self._file = record_bytes + CHECKSUM_BYTES, None
        with suppress(OSError):
            free = shutil.disk_usage(path.parent).free
            written = share_of_disk(path.stat()) if path.exists() else 0
            if rows * self._stride - written <= DISK_SHARE * free:
                self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
                weakref.finalize(self, os.close, self._file)
                os.utime(path)
        if self._file is None:
            log.warning("The disk cannot take %s, so its rows are computed each time.", path.name)

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def read(self, row: int, into: memoryview) -> bool:
        """Fill `into` with a row's record, and return whether it was there."""
        if self._file is None:
            return False
        checksum = bytearray(CHECKSUM_BYTES)
        size = os.preadv(self._file, [into, checksum], row * self._stride)
        return size == self._stride and any(checksum) and checksum == _checksum(into)

    def write(self, row: int, record: memoryview) -> None:
        if self._file is not None:
            with suppress(OSError):
                os.pwritev(self._file, [record, _checksum(record)], row * self._stride)


def _checksum(record: memoryview) -> bytes:
    """Never zero, which is what a hole in the file reads as."""
    return (zlib.crc32(record) or 1).to_bytes(CHECKSUM_BYTES)
