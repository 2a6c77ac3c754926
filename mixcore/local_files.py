"""A folder on the user's machine, as a list of files or as a tar that is made while it is sent."""

import hashlib
import tarfile
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from pathlib import Path

from mixcore.errors import DataError

_CHUNK_BYTES = 1 << 20


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """What is in `folder` at any depth, in order, less what is hidden. Links are followed."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from walk(path, (*above, real))
        elif path.is_file() or not path.exists():  # A broken link is named, and a pipe left alone.
            yield path


def stamp(path: Path) -> str:
    """Differs once a file in `path` is added, removed, renamed or written, without reading any."""
    digest = hashlib.sha256()
    for file in walk(path) if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            found = file.stat()
            # A program can set mtime back, as `cp -p` does, but not ctime.
            facts = (str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            digest.update(ascii(facts).encode())
    return digest.hexdigest()


def file_stream(path: Path) -> Generator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def tar_stream(folder: Path, without: Collection[Path] = ()) -> Generator[bytes]:
    """`tarfile` only writes to a file, and so would need a thread or a copy of the folder."""
    pending = bytearray()
    for piece in _tar_pieces(folder, without):
        pending += piece
        if len(pending) >= _CHUNK_BYTES:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending + bytes(2 * tarfile.BLOCKSIZE))


def _tar_pieces(folder: Path, without: Collection[Path]) -> Iterator[bytes]:
    for path in walk(folder):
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


def is_yolo_index(path: Path) -> bool:
    """A YOLO dataset is known by its `data.yaml`, which stands for the folder around it."""
    return path.suffix.lower() in (".yaml", ".yml") and path.is_file()
