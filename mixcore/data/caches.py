"""Caches: an import's samples in the forms that training reads quickly.

Each is one file beside the originals, and can always be made again from them.

photos-512.bin    every image as `photos.shrink` stores it, and then the length of each
pixels-32.bin     every image as 32 x 32 x 3 bytes
waves-R-N.bin     every sound as N int16 values at R Hz

The name of an image cache ends in one more number if its `Decoding` is not the default.
"""

import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from mixcore.data.decode import decode
from mixcore.data.packed import PackedFiles
from mixcore.data.photos import KEPT_BYTES, USUAL_SIDE, shrink
from mixcore.data.sound import decode_sound
from mixcore.errors import DataError
from mixcore.runtime.parallel import map_chunks
from mixcore.runtime.progress import OnProgress
from mixcore.runtime.storage import atomic_write, cache_lock, remove_partial_cache
from mixcore.schemas.dataset import Clip
from mixcore.schemas.decoding import DEFAULT_DECODING, Decoding

LENGTH = np.dtype("<i8")
CHUNK_BYTES = 3 * 2**20
"""Of one worker's chunk: enough to outweigh the cost of passing it to another process."""
LOCK_SECONDS = 0.25
TRIAL_SAMPLES = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cache:
    name: str
    convert: Callable[[bytes], bytes]
    """Converts an original file to its record in the cache."""
    record_bytes: int
    """The size of a record: exact for an array, and otherwise typical."""
    row: np.dtype[Any] | None = None
    """For an array: the type and the shape of a record."""

    @property
    def chunk_size(self) -> int:
        return min(max(CHUNK_BYTES // self.record_bytes, 1), 512)

    def array(self, folder: Path) -> NDArray[Any]:
        assert self.row is not None
        values = np.asarray(np.memmap(folder / self.name, self.row.base, "r"))
        return values.reshape(-1, *self.row.shape)

    def files(self, folder: Path, count: int) -> PackedFiles:
        path = folder / self.name
        if self.row is None:
            start = path.stat().st_size - count * LENGTH.itemsize
            lengths = np.fromfile(path, LENGTH, offset=start)
        else:
            lengths = np.full(count, self.record_bytes)
        return PackedFiles(path, lengths.cumsum() - lengths, lengths)

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Callable[[Sequence[bytes]], None]]:
        """Open the cache for an atomic write, and yield a function that appends records."""
        lengths = bytearray()

        def append(records: Sequence[bytes]) -> None:
            file.writelines(records)
            if self.row is None:
                lengths.extend(np.fromiter(map(len, records), LENGTH).tobytes())

        with atomic_write(folder / self.name) as file:
            yield append
            file.write(lengths)

    def build(self, originals: PackedFiles, progress: OnProgress = lambda *_: None) -> None:
        """Make the file unless it is there, and mark it as used. `progress` may raise to stop."""
        path = originals.path.with_name(self.name)
        while not path.exists():
            with suppress(Timeout), FileLock(cache_lock(path), LOCK_SECONDS):
                if not path.exists():
                    remove_partial_cache(path)
                    self._convert_all(originals, progress)
                break
            progress("waiting for another job that decodes the same samples", 0, None)
        with suppress(OSError):  # Storage that is read-only to this user can still be trained on.
            os.utime(path)

    def _convert_all(self, originals: PackedFiles, progress: OnProgress) -> None:
        folder, count = originals.path.parent, len(originals)
        trial = range(0, count, -(-count // TRIAL_SAMPLES))
        needed = count * np.mean([len(self.convert(originals[row])) for row in trial])
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise DataError(
                f"This dataset's cache takes {needed / 1e9:.1f} GB, and the storage disk has "
                f"{free / 1e9:.1f} GB free. Lower image_size or clip_seconds, or free some space."
            )
        work = partial(_convert, self.convert, originals.path)
        spans = zip(originals.offsets, originals.lengths, strict=True)
        # Large originals take long to decode, and progress should not wait for hundreds of them.
        size = min(self.chunk_size, int(4 * CHUNK_BYTES // originals.lengths.mean()) + 1)
        log.info("Building the cache %s, of %d samples.", self.name, count)
        progress("decoding", done := 0, count)
        with self.writing(folder) as append, closing(map_chunks(work, spans, size)) as chunks:
            for _, records in chunks:
                append(records)
                progress("decoding", done := done + len(records), count)


def photos(side: int, decoding: Decoding = DEFAULT_DECODING) -> Cache:
    name = _name(f"photos-{side}", decoding)
    return Cache(name, partial(_photo, side, decoding), KEPT_BYTES * side**2 // USUAL_SIDE**2)


def squares(size: int, decoding: Decoding = DEFAULT_DECODING) -> Cache:
    row = np.dtype((np.uint8, (size, size, 3)))
    name = _name(f"pixels-{size}", decoding)
    return Cache(name, partial(_square, size, decoding), row.itemsize, row)


def waves(clip: Clip) -> Cache:
    row = np.dtype((np.int16, (clip.length,)))
    steps = f"-v{clip.version}-{clip.max_gain}" if clip.version > 1 else ""
    name = f"waves-{clip.rate}-{clip.length}{steps}.bin"
    return Cache(name, partial(_wave, clip), row.itemsize, row)


def _name(stem: str, decoding: Decoding) -> str:
    if decoding == DEFAULT_DECODING:
        return f"{stem}.bin"
    return f"{stem}-{zlib.crc32(decoding.model_dump_json().encode())}.bin"


def _photo(side: int, decoding: Decoding, data: bytes) -> bytes:
    return shrink(data, side, decoding)[0]


def _square(size: int, decoding: Decoding, data: bytes) -> bytes:
    return decode(data, size, decoding)[0].tobytes()


def _wave(clip: Clip, data: bytes) -> bytes:
    return decode_sound(data, clip).tobytes()


def _convert(
    convert: Callable[[bytes], bytes], path: Path, spans: list[tuple[int, int]]
) -> list[bytes]:
    files = PackedFiles(path, *np.array(spans).T)
    return list(map(convert, files.read([*range(len(files))])))
