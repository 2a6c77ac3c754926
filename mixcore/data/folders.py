"""Class folders: `cat/1.jpg`, or `train/cat/1.jpg` beside `val` and `test`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mixcore.data.decode import SUFFIXES
from mixcore.data.source import SPLITS, Sample, Source, Split
from mixcore.errors import DataError
from mixcore.storage import confine

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class Listing(NamedTuple):
    folders: list[Path]
    images: list[str]
    others: int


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
            Sample(split, _text(folder.name), _text(image[len(str(top)) + 1 :]), image)
            for split, folders in class_folders.items()
            for folder in folders
            for image in self._images(folder, ())
        )

    def _find_splits(self, folder: Path) -> dict[Split, Path]:
        listing = self._list(folder)
        nested = [inner for inner in listing.folders if self._holds_classes(inner)]
        # A folder called "train" that holds images is a class, as among "bus" and "car".
        if not any(inner.name.lower() in SPLIT_NAMES for inner in nested):
            if len(listing.folders) == 1 and nested:
                self.source.skipped += len(listing.images) + listing.others
                return self._find_splits(nested[0])
            if not listing.folders or any(
                f.name.lower() not in SPLIT_NAMES for f in listing.folders
            ):
                return {"train": folder}
        found: dict[Split, Path] = {}
        for inner in listing.folders:
            split = SPLIT_NAMES.get(inner.name.lower())
            if split in found:
                raise DataError(f"Both {found[split]} and {inner} look like the {split} split.")
            if split:
                found[split] = inner
        if "train" not in found:
            raise DataError(f"{folder} has a {next(iter(found))} split but no folder called train.")
        self.source.skipped += len(listing.folders) - len(found)
        self.source.skipped += len(listing.images) + listing.others
        return {split: found[split] for split in SPLITS if split in found}

    def _holds_classes(self, folder: Path) -> bool:
        listing = self._list(folder)
        # A stray picture beside the class folders does not make their parent a class.
        return len(listing.folders) > len(listing.images)

    def _subfolders(self, folder: Path) -> list[Path]:
        listing = self._list(folder)
        self.source.skipped += len(listing.images) + listing.others
        return listing.folders

    def _images(self, folder: Path, above: tuple[Path, ...]) -> Iterator[str]:
        if (real := folder.resolve()) in above:
            raise DataError(f"{folder} links to a folder that holds it.")
        listing = self._list(folder)
        self.source.skipped += listing.others
        yield from listing.images
        for inner in listing.folders:
            yield from self._images(inner, (*above, real))

    def _list(self, folder: Path) -> Listing:
        folders, images, others = [], [], 0
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name.startswith(".") or name in SYSTEM_FOLDERS:
                        others += 1
                    elif entry.is_dir():
                        folders.append(Path(self._follow(entry)))
                    elif name[name.rfind(".") :].lower() in SUFFIXES and entry.is_file():
                        images.append(self._follow(entry))
                    else:
                        others += 1
        except OSError as error:
            raise DataError(f"{folder} cannot be read: {error.strerror}.") from error
        return Listing(sorted(folders), sorted(images), others)

    def _follow(self, entry: os.DirEntry[str]) -> str:
        if entry.is_symlink():
            confine(entry.path, self.roots)
        return entry.path


def _text(name: str) -> str:
    """A file's name need not be UTF-8, but a label has to be."""
    return os.fsencode(name).decode(errors="backslashreplace")
