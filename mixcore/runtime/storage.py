"""The folder that the API and the workers share, and safe ways to change it."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import BinaryIO

from mixcore.errors import DataError, StorageError

ARTIFACTS = "artifacts"
"""The folder, inside a job's attempt, of the files that its user gets."""
MODEL_FILE = "model.safetensors"
EVALUATION_FILE = "evaluation.json"
SAMPLE_SCORES_FILE = "tally.json"
HELD_OUT_FILE = "held-out.json"
CONTACT_SHEET = "contact-sheet.jpg"
"""In the folder of an import."""
CACHE_NAME = re.compile(r"(photos|pixels|waves|trunk)(-v?\d+)+\.bin")
"""The files of an import that can be made again from its originals."""


@dataclass(frozen=True)
class Storage:
    """Paths in storage. Each attempt writes in its own folder, so a stale one damages nothing."""

    root: Path

    def folder(self, id: str) -> Path:
        """Everything that belongs to one job or one dataset."""
        return self.root / "objects" / id

    def attempt(self, id: str, attempt: int) -> Path:
        return self.folder(id) / f"attempt-{attempt}"

    def unsent(self, id: str, attempt: int, worker: str) -> Path:
        return self.attempt(id, attempt) / f"unsent-{worker}.json"

    def proof(self, worker: str) -> Path:
        """The file that shows a worker shares this folder. Its id is new, so no copy has it."""
        return self.root / f".worker-{worker}"

    def log(self, id: str, attempt: int, rank: int) -> Path:
        return self.attempt(id, attempt) / f"rank-{rank}.log"


def confine(path: str | Path, roots: Sequence[Path]) -> Path:
    """Where `path` really is, which must be inside a root. A relative one starts at a root."""
    starts = [start for root in roots for start in (root, root.parent)]
    try:
        places = [(start / path).resolve() for start in starts]
        inside = [place for place in places if any(map(place.is_relative_to, roots))]
        found = next((place for place in inside if place.exists()), None)
    except (OSError, RuntimeError, ValueError) as error:
        raise DataError(f"{str(path)!r} cannot be opened: {error}.") from error
    if found:
        return found
    where = ", ".join(map(str, roots))
    if inside:
        raise DataError(f"{str(path)!r} does not exist in the import roots ({where}).")
    raise DataError(
        f"{str(path)!r} is outside the import roots ({where}), or is a link to a place that is. "
        "Give a path from a root, which under Compose is ./data, or add to MIXCORE_IMPORT_ROOTS."
    )


@contextmanager
def atomic_write(path: Path, mode: int = 0o666, replace: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole and on disk, or not at all."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    """`atomic_write`, for content that is all at hand."""
    with atomic_write(path, mode) as file:
        file.write(data)


def share_of_disk(file: os.stat_result) -> int:
    """The bytes of a file, less any holes, divided among the imports that share it."""
    return min(file.st_size, file.st_blocks * 512) // max(file.st_nlink, 1)


def cache_lock(cache: Path) -> Path:
    """The lock file that the builder of `cache` holds."""
    return cache.with_suffix(".lock")


def remove_partial_cache(cache: Path) -> None:
    """Delete what a builder that was killed had written. The caller holds the cache's lock."""
    for leftover in cache.parent.glob(f".{cache.name}.*.partial"):
        leftover.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Delete `folder`, even while a process that is being stopped still writes in it."""
    with suppress(FileNotFoundError):
        shutil.rmtree(_set_aside(folder), ignore_errors=True)


def discard_folder(folder: Path) -> None:
    """`remove_folder`, without waiting for its files, of which there may be very many, to go."""
    with suppress(FileNotFoundError):
        Thread(target=shutil.rmtree, args=(_set_aside(folder), True), daemon=True).start()


def _set_aside(folder: Path) -> Path:
    return folder.rename(folder.with_name(f".{secrets.token_hex(8)}.deleted"))


def check_version(what: str, found: int, newest: int) -> None:
    if found > newest:
        raise StorageError(
            f"{what} is in format {found}, and this release reads up to {newest}. Upgrade mixcore."
        )
