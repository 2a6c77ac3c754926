"""Class folders: `cat/1.jpg`, or `train/cat/1.jpg` beside `val` and `test`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from mixcore.data.decode import SUFFIXES
from mixcore.data.source import SPLITS, Sample, Source, Split
from mixcore.errors import DataError
from mixcore.storage import confine

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_NAME = re.compile(
    rf"(?:.*[-_ ])?({'|'.join(SPLIT_WORDS)})(?:[-_ ]?(?:set|data|images|split|\d+))?"
)
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class Listing(NamedTuple):
    folders: list[Path]
    images: list[str]
    others: list[str]


def read_folders(top: Path, roots: Sequence[Path]) -> Source:
    return _Tree(top, roots).source


class _Tree:
    def __init__(self, top: Path, roots: Sequence[Path]) -> None:
        self.top, self.roots = top, roots
        self.source = Source([], [])
        splits = self._find_splits(top)
        class_folders = {split: self._subfolders(folder) for split, folder in splits.items()}
        if not class_folders["train"]:
            raise DataError(
                f"{splits['train']} holds no class folders. Put each class's images in a folder "
                "named after it, such as cat/1.jpg and dog/2.jpg."
            )
        self.source.classes = [_text(folder.name) for folder in class_folders["train"]]
        self.source.samples = (
            Sample(split, _text(folder.name), self._name(image), image)
            for split, folders in class_folders.items()
            for folder in folders
            for image in self._images(folder, ())
        )

    def _find_splits(self, folder: Path) -> dict[Split, Path]:
        listing = self._list(folder)
        nested = [inner for inner in listing.folders if self._holds_classes(inner)]
        # A folder called "train" that holds images is a class, as among "bus" and "car".
        plain = [inner for inner in listing.folders if inner.name.lower() in SPLIT_WORDS]
        if not (
            set(plain) & set(nested)
            or 0 < len(plain) == len(listing.folders)
            or len({_split_of(inner) for inner in nested} - {None}) > 1
        ):
            if len(listing.folders) == 1 and nested:
                self._skip(listing.images, listing.others)
                return self._find_splits(nested[0])
            self._check_not_splits(listing.folders)
            return {"train": folder}
        found: dict[Split, Path] = {}
        for inner in listing.folders:
            if (split := _split_of(inner)) in found:
                raise DataError(f"Both {found[split]} and {inner} look like the {split} split.")
            if split:
                found[split] = inner
        if "train" not in found:
            raise DataError(f"{folder} has a {next(iter(found))} split but no folder called train.")
        strays = [inner for inner in listing.folders if inner not in found.values()]
        for stray in strays:
            self._check_not_splits([found["train"], stray])
        self._skip(listing.images, listing.others, strays)
        return {split: found[split] for split in SPLITS if split in found}

    def _check_not_splits(self, folders: list[Path]) -> None:
        """Folders with the same folders inside may be splits or classes. A guess can be wrong."""
        inside = [{inner.name for inner in self._list(folder).folders} for folder in folders[:10]]
        if len(inside) > 1 and len(shared := sorted(set.intersection(*inside))) > 1:
            raise DataError(
                f"{folders[0]} and {folders[1]} both hold {shared[0]!r} and {shared[1]!r}. If they "
                "are splits, name them train, val and test. If they are classes, move them into "
                "a folder called train."
            )

    def _holds_classes(self, folder: Path) -> bool:
        listing = self._list(folder)
        # A stray picture beside the class folders does not make their parent a class.
        return len(listing.folders) > len(listing.images)

    def _subfolders(self, folder: Path) -> list[Path]:
        listing = self._list(folder)
        self._skip(listing.images, listing.others)
        # Unpacking an archive often gives train/train/cat.
        if [inner.name for inner in listing.folders] == [folder.name] and self._holds_classes(
            listing.folders[0]
        ):
            return self._subfolders(listing.folders[0])
        return listing.folders

    def _skip(self, *groups: Iterable[str | Path]) -> None:
        for path in chain(*groups):
            self.source.skip(self._name(path))

    def _name(self, path: str | Path) -> str:
        return _text(str(path)[len(str(self.top)) + 1 :])

    def _images(self, folder: Path, above: tuple[Path, ...]) -> Iterator[str]:
        if (real := folder.resolve()) in above:
            raise DataError(f"{folder} links to a folder that holds it.")
        listing = self._list(folder)
        self._skip(listing.others)
        yield from listing.images
        for inner in listing.folders:
            yield from self._images(inner, (*above, real))

    def _list(self, folder: Path) -> Listing:
        folders, images, others = [], [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name.startswith(".") or name in SYSTEM_FOLDERS:
                        others.append(entry.path)
                    elif entry.is_dir():
                        folders.append(Path(self._follow(entry)))
                    elif name[name.rfind(".") :].lower() in SUFFIXES and entry.is_file():
                        images.append(self._follow(entry))
                    else:
                        others.append(entry.path)
        except OSError as error:
            raise DataError(f"{folder} cannot be read: {error.strerror}.") from error
        return Listing(sorted(folders), sorted(images), sorted(others))

    def _follow(self, entry: os.DirEntry[str]) -> str:
        if entry.is_symlink():
            confine(entry.path, self.roots)
        return entry.path


def _split_of(folder: Path) -> Split | None:
    match = SPLIT_NAME.fullmatch(folder.name.lower())
    return SPLIT_WORDS[match[1]] if match else None


def _text(name: str) -> str:
    """A file's name need not be UTF-8, but a label has to be."""
    return os.fsencode(name).decode(errors="backslashreplace")
