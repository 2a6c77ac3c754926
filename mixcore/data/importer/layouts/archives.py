"""Unpacks zip and tar archives, and trusts nothing in them."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from mixcore.errors import DataError
from mixcore.runtime.files import LABEL_SUFFIXES, utf8
from mixcore.runtime.progress import OnProgress

MAX_MEMBERS, MAX_DEPTH, MAX_NAME = 2_000_000, 32, 255
MAX_RATIO, ALWAYS_ALLOWED = 100, 2**28
"""An archive may unpack to this many times its own size, or to this many bytes."""
MAX_INDEX_BYTES, MAX_HEADER_BYTES = 2**28, 2**20
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError)
INSTEAD = "Unpack it yourself, and import the folder by its path."


def _zstd(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _zstd,
}
ZIP = (b"PK\x03\x04", b"PK\x05\x06")


def is_archive(head: bytes) -> bool:
    return head.startswith((*ZIP, *COMPRESSIONS)) or head[257:262] == b"ustar"


def unpack(
    paths: Mapping[str, Path], into: Path, encoding: str | None, progress: OnProgress
) -> None:
    """Unpack each archive into its own subfolder of `into`, under one limit for them all."""
    target = _Target(into, sum(path.stat().st_size for path in paths.values()))
    try:
        for target.prefix, path in paths.items():
            with path.open("rb") as file:
                head = file.read(8)
            if head.startswith(ZIP):
                _unzip(path, target, encoding, progress)
            else:
                _untar(path, head, target, progress)
    except (*DAMAGE, OSError) as error:
        if getattr(error, "errno", None):  # The disk's fault. A decompressor's errors have none.
            raise
        raise DataError(
            f"The archive is damaged, cut short, or neither a zip nor a tar ({error})."
        ) from error


class _Target:
    def __init__(self, folder: Path, packed: int) -> None:
        self.folder, self.made = str(folder), {str(folder)}
        self.limit = max(ALWAYS_ALLOWED, MAX_RATIO * packed)
        self.free = shutil.disk_usage(folder).free
        self.members = self.bytes = 0
        self.prefix = ""

    def admit(self, name: str, size: int, ordinary: bool) -> str:
        """Where a member goes, if it may be unpacked."""
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
        shown = utf8(name[:200])
        if ".." in parts or re.match(r"[/\\]+[^/\\]|[A-Za-z]:[/\\]", name):
            raise DataError(f"The archive's member {shown!r} would land outside its folder.")
        if not ordinary:
            raise DataError(
                f"The archive's member {shown!r} is a link or a device. Pack the files themselves, "
                "as tar --dereference --hard-dereference does."
            )
        too_long = len(name) > 2000 or any(len(os.fsencode(part)) > MAX_NAME for part in parts)
        if too_long or len(parts) > MAX_DEPTH:
            raise DataError(f"The archive's member {shown!r} has too long a name or path.")
        self.members += 1
        self.bytes += size
        if max(self.members, len(self.made)) > MAX_MEMBERS:
            raise _too_many()
        if self.bytes > self.limit:
            raise DataError(
                f"The archive unpacks to more than {self.limit / 1e6:,.0f} MB, which is over "
                f"{MAX_RATIO} times its own size. {INSTEAD}"
            )
        # The import copies what was unpacked, and the smallest file takes a block.
        if (needed := 2 * self.bytes + 4096 * self.members) > self.free:
            raise DataError(
                f"Importing the archive takes at least {needed / 1e9:.1f} GB, and the storage "
                f"disk has {self.free / 1e9:.1f} GB free."
            )
        return "/".join(filter(None, [self.folder, self.prefix, *parts]))

    def write(self, place: str, content: IO[bytes]) -> None:
        try:
            self._make(place.rpartition("/")[0])
            with Path(place).open("xb") as file:
                shutil.copyfileobj(content, file)
        except (FileExistsError, NotADirectoryError):
            name = utf8(place[len(self.folder) + 1 :])
            raise DataError(f"The archive's member {name!r} clashes with another.") from None

    def _make(self, folder: str) -> None:
        if folder not in self.made and len(folder) > len(self.folder):
            self._make(folder.rpartition("/")[0])
            Path(folder).mkdir(exist_ok=True)
            self.made.add(folder)


def _too_many() -> DataError:
    return DataError(f"The archive holds more than {MAX_MEMBERS:,} members. {INSTEAD}")


class _ZipBytes(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        # zipfile reads the whole index at once, before its members can be counted.
        if size and size > MAX_INDEX_BYTES:
            raise _too_many()
        return super().read(size)


def _unzip(path: Path, target: _Target, encoding: str | None, progress: OnProgress) -> None:
    with _ZipBytes(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.filename == "xl/workbook.xml" for member in members):
            raise DataError("This is an Excel workbook. Pack it in a zip with its images.")
        # A garbled name does harm only in a class, which is checked later, or beside a label file.
        matters = encoding or any(it.filename.lower().endswith(LABEL_SUFFIXES) for it in members)
        codec = encoding or "utf-8", "strict" if matters else "surrogateescape"
        places = [_admit_zipped(member, target, *codec) for member in members]
        for done, (member, place) in enumerate(zip(members, places, strict=True)):
            progress("unpacking", done, len(members))
            if not member.filename.endswith(("/", "\\")):
                with archive.open(member) as content:
                    target.write(place, content)


def _admit_zipped(member: zipfile.ZipInfo, target: _Target, encoding: str, errors: str) -> str:
    encrypted, marked_utf8 = member.flag_bits & 0x1, member.flag_bits & 0x800
    if encrypted:
        raise DataError("The archive is encrypted. Pack it again without a password.")
    # zipfile puts no bound on the memory that its other methods use.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
        raise DataError(f"The zip is compressed with {method}, not with deflate. {INSTEAD}")
    # macOS and Linux write a name's own bytes and no mark, which zipfile takes for cp437.
    # From Python 3.12 it prefers the Unicode name that some Windows programs add in another field.
    decoded = marked_utf8 or member.filename != member.orig_filename
    try:
        name = (
            member.filename if decoded else member.filename.encode("cp437").decode(encoding, errors)
        )
    except UnicodeError:
        raise DataError(
            f"The zip does not say its names' encoding, and it is not {encoding}. "
            "Give the `encoding` of the system that made it, such as gbk, shift_jis or cp437."
        ) from None
    kind = stat.S_IFMT(member.external_attr >> 16)
    return target.admit(name, member.file_size, kind in (0, stat.S_IFREG, stat.S_IFDIR))


class _TarMember(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            # tarfile takes a bad header for the end, and would give half a dataset.
            raise tarfile.ReadError(str(error)) from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header into memory, whatever size it claims.
        if self.size < 0 or (not self.isreg() and self.size > MAX_HEADER_BYTES):
            raise tarfile.ReadError("a header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]


def _untar(path: Path, head: bytes, target: _Target, progress: OnProgress) -> None:
    total = path.stat().st_size
    with path.open("rb") as file:
        opened = (read(file) for magic, read in COMPRESSIONS.items() if head.startswith(magic))
        stream = next(opened, file)
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_TarMember) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                progress("unpacking", file.tell(), total)
                place = target.admit(member.name, member.size, member.isreg() or member.isdir())
                if content := archive.extractfile(member):
                    target.write(place, content)
        stream.read(MAX_HEADER_BYTES)  # The checksum comes after the padding.
