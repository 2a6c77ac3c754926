"""Class folders: `cat/1.jpg`, or `train/cat/1.jpg` beside `val` and `test`."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_mentioned, split_named
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import SPLITS, Split

UNSORTED = re.compile(r"^(un(known|label)|no.?label|images?$|imgs?$|data$|files$|all$)")
"""The name of a folder in which a split keeps files of any class."""


class ClassFolders:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.source = Source([], [])
        splits = self._find_splits(tree.top)
        class_folders = {split: self._subfolders(folder) for split, folder in splits.items()}
        if not class_folders["train"]:
            raise DataError(
                f"The {tree.title(splits['train'])} holds no class folders. Put each class's "
                "images in a folder named after it, such as cat/1.jpg and dog/2.jpg, or add a "
                "label file."
            )
        self._check_classes(class_folders["train"])
        self.places: dict[Path, tuple[Split, str | None]] = {}
        """The split and the class of each folder that holds samples. A held-out split whose files
        are not sorted into classes has None."""
        trained = {class_name(top.name).casefold() for top in class_folders["train"]}
        for split, tops in class_folders.items():
            names = [class_name(top.name).casefold() for top in tops]
            loose = split != "train" and all(it not in trained and _is_no_class(it) for it in names)
            if not loose:
                self._skip(splits[split], tree.listing(splits[split]).media)
            for top in [splits[split]] if loose else tops:
                for folder, listing in tree.walk(top):
                    self._skip(folder, listing.others if folder != splits[split] else ())
                    if listing.media:
                        self.places[folder] = split, None if loose else class_name(top.name)
        self.source.classes = list(
            dict.fromkeys(class_name(it.name) for it in class_folders["train"])
        )

    def train_classes(self) -> set[str]:
        return {label for split, label in self.places.values() if split == "train" and label}

    def samples(self) -> Iterator[Sample]:
        """One whose folder tells no class has no label."""
        for folder, (split, label) in self.places.items():
            shown, labels = self.tree.name(folder), (label,) if label else ()
            for name in self.tree.listing(folder).media:
                yield Sample(split, labels, f"{shown}/{utf8(name)}", f"{folder}/{name}")

    def _find_splits(self, folder: Path) -> dict[Split, Path]:
        listing, name = self.tree.listing(folder), self.tree.name
        nested = [inner for inner in listing.folders if self._holds_classes(inner)]
        # A folder called "train" that holds images is a class, as among "bus" and "car".
        plain = [inner for inner in listing.folders if inner.name.lower() in SPLIT_WORDS]
        if not (
            set(plain) & set(nested)
            or 0 < len(plain) == len(listing.folders)
            or len({split_named(inner.name) for inner in nested} - {None}) > 1
        ):
            # Folders of lists and notes may lie beside the one that has the samples.
            filled = list(islice(filter(self.tree.has_media, listing.folders), 2))
            if len(filled) == 1 and filled[0] in nested:
                self._skip(folder, listing.media, listing.others)
                return self._find_splits(filled[0])
            self._check_not_splits(listing.folders)
            return {"train": folder}
        found: dict[Split, Path] = {}
        for inner in listing.folders:
            if (split := split_named(inner.name)) in found:
                raise DataError(
                    f"Both {name(found[split])} and {name(inner)} look like the {split} split."
                )
            if split:
                found[split] = inner
        if "train" not in found:
            raise DataError(
                f"The {self.tree.title(folder)} has a {next(iter(found))} split but no folder "
                "called train."
            )
        strays = [inner for inner in listing.folders if inner not in found.values()]
        for stray in strays:
            self._check_not_splits([found["train"], stray])
        self._skip(folder, listing.media, listing.others, [stray.name for stray in strays])
        return {split: found[split] for split in SPLITS if split in found}

    def _check_not_splits(self, folders: list[Path]) -> None:
        """Refuse folders with the same subfolders, which could be either splits or classes."""
        inside = [{inner.name for inner in self.tree.listing(top).folders} for top in folders[:10]]
        if len(inside) > 1 and len(shared := sorted(set.intersection(*inside))) > 1:
            first, second = map(self.tree.name, folders[:2])
            if all(map(split_named, shared)):
                raise DataError(
                    f"The splits lie inside the classes, as in {first}/{shared[0]}. Turn that "
                    f"round, to {shared[0]}/{first}."
                )
            raise DataError(
                f"{first} and {second} both hold {shared[0]!r} and {shared[1]!r}. If they are "
                "splits, name them train, val and test. If they are classes, move them into a "
                "folder called train."
            )

    def _check_classes(self, classes: list[Path]) -> None:
        names = {folder.name for folder in classes}
        for folder in classes:
            inside = {inner.name for inner in self.tree.listing(folder).folders}
            if len(splits := sorted(it for it in inside if it.lower() in SPLIT_WORDS)) > 1:
                raise DataError(
                    f"{self.tree.name(folder)} holds {splits[0]} and {splits[1]}, so it looks like "
                    "a dataset and not like a class. Import it by its own path."
                )
            if len(inside) >= len(names) - 1 > 1 and names - {folder.name} <= inside:
                raise DataError(
                    f"{self.tree.name(folder)} holds all the classes again, so it looks like a "
                    "copy of the dataset and not like a class. Move it out."
                )

    def _holds_classes(self, folder: Path) -> bool:
        listing = self.tree.listing(folder)
        # A stray picture beside the class folders does not make their parent a class.
        return len(listing.folders) > len(listing.media)

    def _subfolders(self, folder: Path) -> list[Path]:
        listing = self.tree.listing(folder)
        self._skip(folder, listing.others)
        # Unpacking an archive often gives train/train/cat.
        doubled = [inner.name for inner in listing.folders] == [folder.name]
        if doubled and self._holds_classes(listing.folders[0]):
            return self._subfolders(listing.folders[0])
        return listing.folders

    def _skip(self, folder: Path, *groups: Iterable[str]) -> None:
        for name in chain(*groups):
            self.source.skipped.add(self.tree.name(f"{folder}/{name}"))


def _is_no_class(name: str) -> bool:
    return bool(UNSORTED.search(name) or split_mentioned(name))


def class_name(name: str) -> str:
    """The class in a file's or folder's name. macOS stores an accent apart from its letter."""
    if utf8(name) != name:
        raise DataError(
            f"The name {utf8(name)} is not UTF-8. Rename it or, for a zip, give the `encoding` of "
            "the system that made it, such as gbk, shift_jis or cp437."
        )
    return unicodedata.normalize("NFC", name)
