"""Class folders: `cat/1.jpg`, or `train/cat/1.jpg` beside `val` and `test`."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from mixcore.data.importer.layouts.folder_checks import check_classes, check_not_splits
from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_mentioned, split_named
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import SPLITS, Split

FIGURES = re.compile(r"assets|docs?|examples?|fig(ure)?s?|previews?|screenshots?", re.I)
"""The name of a folder with a repository's own pictures."""
UNSORTED = re.compile(r"^(un(known|label)|no.?label|images?$|imgs?$|data$|files$|all$)")
"""The name of a folder in which a split keeps files of any class."""


class NoClassFolders(DataError):
    """The samples lie loose, so something else may label them."""


class ClassFolders:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.source = Source([], [])
        self.places: dict[Path, tuple[Split, str | None]] = {}
        """The split and the class of each folder that holds samples. A held-out split whose files
        are not sorted into classes has None."""
        splits = self._find_splits(tree.top)
        class_folders = {split: self._subfolders(folder) for split, folder in splits.items()}
        if not (classes := class_folders["train"]):
            raise NoClassFolders(
                f"The {tree.title(splits['train'])} holds no class folders. Put each class's "
                "images in a folder named after it, such as cat/1.jpg and dog/2.jpg, or add a "
                "label file."
            )
        if all(map(self._holds_splits, classes)) and len(splits) == 1:
            for top in classes:
                for inner in tree.listing(top).folders:
                    self._add(inner, SPLIT_WORDS[inner.name.lower()], class_name(top.name))
        else:
            check_classes(tree, classes)
            for split, tops in class_folders.items():
                self._add_split(split, splits[split], tops, classes)
        self.source.classes, self.source.samples = (
            sorted(self.train_classes()),
            list(self._samples()),
        )

    def _add_split(self, split: Split, folder: Path, tops: list[Path], trained: list[Path]) -> None:
        known = {it.name.casefold() for it in trained}
        names = [top.name.casefold() for top in tops]
        if split != "train" and all(it not in known and _is_no_class(it) for it in names):
            for inner, listing in self.tree.walk(folder):
                self._skip(inner, listing.others if inner != folder else ())
                self.places |= {inner: (split, None)} if listing.media else {}
            return
        self._skip(folder, self.tree.listing(folder).media)
        for top in tops:
            # SUN397 files its classes under their initials.
            inside = self.tree.listing(top)
            initial = len(top.name) == 1 and not inside.media and top.name.islower()
            if initial and all(
                it.name[0] == top.name and it.name.isidentifier() and not it.name[-1].isdigit()
                for it in inside.folders
            ):
                for inner, listing in self.tree.walk(top):
                    if listing.media:
                        self.places[inner] = split, class_name(inner.relative_to(top).as_posix())
            else:
                self._add(top, split, class_name(top.name))

    def _add(self, top: Path, split: Split, label: str) -> None:
        for folder, listing in self.tree.walk(top):
            self._skip(folder, listing.others)
            if listing.media:
                self.places[folder] = split, label

    def _holds_splits(self, folder: Path) -> bool:
        """Whether a class's folder is divided into splits, as in cat/train/1.jpg."""
        folders, media, _ = self.tree.listing(folder)
        named = all(it.name.lower() in SPLIT_WORDS for it in folders) and len(folders) > 1
        return named and not media and not any(self.tree.listing(it).folders for it in folders)

    def train_classes(self) -> set[str]:
        return {label for split, label in self.places.values() if split == "train" and label}

    def _samples(self) -> Iterator[Sample]:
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
            rest = (it for it in listing.folders if not FIGURES.fullmatch(it.name))
            filled = list(islice(filter(self.tree.has_media, rest), 2))
            if len(filled) == 1 and filled[0] in nested:
                beside = [it.name for it in listing.folders if it != filled[0]]
                self._skip(folder, listing.media, listing.others, beside)
                return self._find_splits(filled[0])
            if not all(map(self._holds_splits, listing.folders)):
                check_not_splits(self.tree, listing.folders)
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
            check_not_splits(self.tree, [found["train"], stray])
        self._skip(folder, listing.media, listing.others, [stray.name for stray in strays])
        return {split: found[split] for split in SPLITS if split in found}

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
