"""The body of an upload: a file, or a tar of a folder that is made while it is sent."""

import tarfile
from collections.abc import Collection, Generator, Iterator
from pathlib import Path

from mixcore.errors import DataError
from mixcore.runtime.files import files_in

_CHUNK_BYTES = 1 << 20


def file_stream(path: Path) -> Generator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def tar_stream(folder: Path, without: Collection[Path] = ()) -> Generator[bytes]:
    """A tar of `folder` in chunks. `tarfile` writes only to files, so needs a thread or a copy."""
    pending = bytearray()
    for piece in _tar_pieces(folder, without):
        pending += piece
        if len(pending) >= _CHUNK_BYTES:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending + bytes(2 * tarfile.BLOCKSIZE))


def _tar_pieces(folder: Path, without: Collection[Path]) -> Iterator[bytes]:
    for path in files_in(folder):
        if path in without:
            continue
        member = tarfile.TarInfo(path.relative_to(folder).as_posix())
        member.size = path.stat().st_size
        yield member.tobuf()
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
            if file.tell() != member.size:
                raise DataError(f"{path} changed while it was being sent.")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
