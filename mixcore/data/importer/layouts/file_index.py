"""Finds the file that an id means. It only searches a listing, so no id can lead out of it."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from mixcore.data.importer.layouts.splits import split_mentioned, wrapper_of
from mixcore.data.importer.tree import Tree
from mixcore.schemas.dataset import Split


class FileIndex:
    """An index of a tree's files, each known by its path below the top."""

    def __init__(self, tree: Tree) -> None:
        self.suffixes = tree.suffixes
        self.files: list[str] = []
        self.others: list[str] = []
        for folder, listing in tree.walk(tree.top):
            prefix = "".join(f"{part}/" for part in folder.relative_to(tree.top).parts)
            self.files += [prefix + name for name in listing.media]
            self.others += [prefix + name for name in listing.others]
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for file in self.files:
            self._by_stem[self._stem(_plain(file.rpartition("/")[2]))].append(file)
        self._by_folder = cache(self._index_by_folder)
        self._split = cache(split_mentioned)
        self.wrapper = wrapper_of(self.files)
        self.splits = {self.split_of(file) for file in self.files}

    def split_of(self, file: str) -> Split | None:
        return self._split(file.removeprefix(self.wrapper).rpartition("/")[0])

    def folder_split(self, file: str) -> Split | None:
        """Its folder's split, if there is a train split. A class can be called "test tube"."""
        return self.split_of(file) if "train" in self.splits else None

    def knows(self, id: str) -> bool:
        return self._stem(_plain(id).rpartition("/")[2]) in self._by_stem

    def candidates(self, id: str, base: str) -> list[str]:
        """Files whose paths end like `id`. `base`, the label file's folder, is searched first."""
        *folders, name = [p for p in _plain(id).split("/") if p not in ("", ".", "..")] or [""]
        stem = self._stem(name)
        found = self._by_stem.get(stem, [])
        if folders:
            if len(found) > 8:
                ends = (
                    self._by_folder(stem).get(tuple(folders[at:])) for at in range(len(folders))
                )
                found = next(filter(None, ends), [])
            found = [file for file in found if _agree(folders, file, base)]
        whole = base + id.replace("\\", "/").removeprefix("./")
        return narrow(
            found,
            lambda file: whole in (file, file.rpartition(".")[0]),
            lambda file: file.startswith(base),
            lambda file: _plain(file).endswith(name),
            lambda file: whole.rpartition("/")[2] in file,
        )

    def _index_by_folder(self, stem: str) -> dict[tuple[str, ...], list[str]]:
        """The files with this stem, by their last folders. Searching each 1.jpg is quadratic."""
        index = defaultdict(list)
        for file in self._by_stem[stem]:
            folders = _plain(file).split("/")[:-1]
            for at in range(len(folders)):
                index[tuple(folders[at:])].append(file)
        return index

    def _stem(self, name: str) -> str:
        stem, dot, suffix = name.rpartition(".")
        return stem if dot + suffix in self.suffixes else name


def narrow(files: list[str], *preferences: Callable[[str], bool]) -> list[str]:
    for preferred in preferences:
        if len(files) > 1:
            files = list(filter(preferred, files)) or files
    return files


def _agree(folders: list[str], file: str, base: str) -> bool:
    """Whether the last folders match. An id may lack leading ones, or have another machine's."""
    own = _plain(file.removeprefix(base)).split("/")[:-1]
    return all(one == other for one, other in zip(folders[::-1], own[::-1], strict=False))


def _plain(name: str) -> str:
    """A name with its accents (macOS), case (Windows) and spaces (spreadsheets) normalised."""
    return unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")
