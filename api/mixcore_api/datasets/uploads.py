"""An uploaded dataset's file, from its first byte until its import has ended."""

import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool

from mixcore.runtime.storage import Storage, atomic_write, remove_folder
from mixcore_api import limits
from mixcore_api.errors import Full, Invalid

_WRITE_BYTES = 1 << 20


def file_of(files: Storage, id: str) -> Path:
    """Where an upload is kept: outside the folders of the import's attempts, which all need it."""
    return _root(files) / id / "upload"


async def receive(file: Path, body: AsyncIterator[bytes], declared: int) -> None:
    """Write `body` to `file`. `declared` is its Content-Length, or 0."""
    await run_in_threadpool(file.parent.mkdir, parents=True)
    await run_in_threadpool(check_room, file.parent, declared)
    async with contextmanager_in_threadpool(atomic_write(file)) as out:
        async for block in blocks(body):
            await run_in_threadpool(_write, out, block)
        if not out.tell():
            raise Invalid("", "The body is empty. Send a zip, tar or parquet file: curl -T FILE.")


def remove(files: Storage, id: str) -> None:
    remove_folder(file_of(files, id).parent)


async def blocks(body: AsyncIterator[bytes]) -> AsyncIterator[bytearray]:
    """The body in pieces that are worth handing to a thread."""
    block = bytearray()
    async for chunk in body:
        block += chunk
        if len(block) >= _WRITE_BYTES:
            yield block
            block = bytearray()
    yield block


def _write(out: BinaryIO, block: bytearray) -> None:
    check_room(Path(out.name), len(block))
    out.write(block)


def check_room(place: Path, coming: int) -> None:
    free = shutil.disk_usage(place).free
    if free - coming < limits.RESERVED_DISK_BYTES:
        raise Full(
            f"The storage disk has {free / 1e6:,.0f} MB free, and this upload would leave under "
            f"{limits.RESERVED_DISK_BYTES / 1e6:,.0f} MB. Free some space."
        )


def _root(files: Storage) -> Path:
    return files.root / "uploads"
