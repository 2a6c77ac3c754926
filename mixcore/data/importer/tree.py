"""A dataset's folder: each part of it listed once, and named as its user knows it."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mixcore.data import decode
from mixcore.data.importer.source import MAX_FILE_BYTES
from mixcore.errors import DataError
from mixcore.runtime.files import utf8, walk
from mixcore.runtime.storage import confine
from mixcore.schemas.dataset import ImportOptions

SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "_background_noise_")
NOT_WESTERN = re.compile(
    r"[^\0-\x7f]{3}|[\x80-\x9f¡-ª¬-º¼-¿][^\0-\x7f]|[^\0-\x7f][\x80-\x9f¡-ª¬-º¼-¿]"
)
"""What other scripts look like when they are read as Western European."""


class Listing(NamedTuple):
    folders: list[Path]
    media: list[str]
    """The names of the files that could be samples."""
    others: list[str]


class Tree:
    def __init__(
        self,
        top: Path,
        roots: Sequence[Path],
        suffixes: Collection[str],
        options: ImportOptions,
        on_listed: Callable[[int], None],
    ) -> None:
        self.options = options
        self.top, self.roots, self.suffixes = top, roots, suffixes
        self._on_listed, self._found = on_listed, 0
        self._listings: dict[Path, Listing] = {}

    def name(self, path: str | Path) -> str:
        return utf8(str(path)[len(str(self.top)) + 1 :])

    def title(self, folder: Path) -> str:
        return f"folder {self.name(folder)!r}" if folder != self.top else "dataset"

    def listing(self, folder: Path) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = self._scan(folder)
            self._found += len(self._listings[folder].media)
            self._on_listed(self._found)
        return self._listings[folder]

    def narrow(self, suffixes: Collection[str]) -> None:
        """Count fewer kinds of file as samples, in the folders listed so far too."""
        self.suffixes = suffixes
        for folder, listing in self._listings.items():
            if dropped := {name for name in listing.media if not self._is_media(name)}:
                self.exclude(folder, dropped)

    def walk(self, top: Path) -> Iterator[tuple[Path, Listing]]:
        def refuse(link: Path) -> None:
            raise DataError(f"The {self.title(link)} links to a folder that holds it.")

        folders = walk(top, lambda folder: self.listing(folder).folders, refuse)
        return ((folder, self.listing(folder)) for folder in folders)

    def near_top(self, wanted: Callable[[str], object]) -> list[Path]:
        """The other files with a wanted name, down to two levels below any wrapper folders."""
        found, level, forks = [], [self.top], 0
        while level and forks <= 2:
            below = []
            for folder in level:
                with suppress(DataError):  # Raised again by a reader that needs this folder.
                    listing = self.listing(folder)
                    below += listing.folders
                    names = (name for name in listing.others if not name.startswith("."))
                    found += [folder / name for name in names if wanted(name.lower())]
            level = below
            forks += forks > 0 or len(below) != 1 or below[0].is_symlink()
        return [path for path in found if path.is_file()]

    def read_text(self, path: Path, limit: int | None = None) -> str:
        """A text file, or the whole lines in its first `limit` bytes."""
        from ftfy import guess_bytes  # Many imports read no text.

        name, encoding = self.name(path), self.options.encoding
        try:
            if not limit and path.stat().st_size > MAX_FILE_BYTES:
                raise DataError(f"{name} is larger than 1 GiB, the limit for a label file.")
            with self.confined(path).open("rb") as file:
                data = file.read(limit)
        except OSError as error:
            raise DataError(f"{name} cannot be read: {error.strerror}.") from error
        if len(data) == limit:
            data = data[: data.rfind(b"\n")]
        try:
            text, found = (data.decode(encoding), "") if encoding else guess_bytes(data)
        except UnicodeDecodeError as error:
            raise DataError(f"{name} is not {error.encoding} text. Give its `encoding`.") from None
        if not limit and found.endswith("1252") and NOT_WESTERN.search(text):
            raise DataError(
                f"{name} is not UTF-8, UTF-16 or Western European text. Save it as UTF-8, or give "
                "its `encoding`, such as gbk, shift_jis or cp1251."
            )
        return text.removeprefix("\ufeff")

    def exclude(self, folder: Path, names: Collection[str]) -> None:
        """Count these files of a folder as no samples."""
        folders, media, others = self._listings[folder]
        kept = [name for name in media if name not in names]
        self._listings[folder] = Listing(folders, kept, sorted([*others, *names]))

    def has_media(self, folder: Path) -> bool:
        return any(listing.media for _, listing in self.walk(folder))

    def confined(self, path: Path) -> Path:
        confine(path, self.roots)
        return path

    def _scan(self, folder: Path) -> Listing:
        folders, media, others = [], [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name.startswith(".") or name in SYSTEM_FOLDERS:
                        others.append(name)
                    elif entry.is_dir():
                        folders.append(folder / self._follow(entry))
                    elif self._is_media(name) and entry.is_file() and self._confirms(entry):
                        media.append(self._follow(entry))
                    else:
                        others.append(name)
        except OSError as error:
            message = f"The {self.title(folder)} cannot be read: {error.strerror}."
            raise DataError(f"{message} The worker runs as user {os.getuid()}.") from error
        return Listing(sorted(folders), sorted(media), sorted(others))

    def _is_media(self, name: str) -> bool:
        if _has_no_suffix(name):
            return decode.SUFFIXES.issubset(self.suffixes)
        return name[name.rfind(".") :].lower() in self.suffixes

    def _confirms(self, entry: os.DirEntry[str]) -> bool:
        """Whether a file has a suffix, or else is inside the roots and starts like an image."""
        if not _has_no_suffix(entry.name):
            return True
        with suppress(DataError):
            self._follow(entry)
            return decode.is_image(Path(entry.path))
        return False

    def _follow(self, entry: os.DirEntry[str]) -> str:
        if entry.is_symlink():
            confine(entry.path, self.roots)
        return entry.name


def _has_no_suffix(name: str) -> bool:
    """A download's name may go on past its suffix, as in `1.jpg?w=800`."""
    return "." not in name or not name.rpartition(".")[2].isalnum()
