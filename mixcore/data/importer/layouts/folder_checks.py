"""Folders that could pass for classes, and are more likely something else."""

from pathlib import Path

from mixcore.data.importer.layouts.splits import SPLIT_WORDS
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError

DOMINANT_SHARE = 0.9


def check_not_splits(tree: Tree, folders: list[Path]) -> None:
    """Refuse folders with the same subfolders, which could be either splits or classes."""
    inside = [
        {it.name for it in tree.listing(top).folders if tree.has_media(it)} for top in folders[:10]
    ]
    if len(inside) > 1 and len(shared := sorted(set.intersection(*inside))) > 1:
        _check_not_dataset(tree, folders[0])
        first, second = map(tree.name, folders[:2])
        raise DataError(
            f"{first} and {second} both hold {shared[0]!r} and {shared[1]!r}. If they are splits, "
            "name them train, val and test. If they are classes, move them into a folder called "
            "train."
        )


def check_classes(tree: Tree, classes: list[Path]) -> None:
    names = {folder.name for folder in classes}
    nested = [folder for folder in classes if len(tree.listing(folder).folders) > 1]
    for folder in nested:
        _check_not_dataset(tree, folder)
        inside = {inner.name for inner in tree.listing(folder).folders}
        if len(inside) >= len(names) - 1 > 1 and names - {folder.name} <= inside:
            raise DataError(
                f"{tree.name(folder)} holds all the classes again, so it looks like a copy of the "
                "dataset and not like a class. Move it out."
            )
    if len(nested) == 1 and not (tree.options.format or tree.listing(nested[0]).media):
        sizes = {top: sum(len(it.media) for _, it in tree.walk(top)) for top in classes}
        if sizes[nested[0]] >= DOMINANT_SHARE * sum(sizes.values()):
            raise DataError(
                f"{tree.name(nested[0])} holds nearly all the samples, in folders of its own. If "
                "those are the classes, import it by its own path. If it is one class, set format "
                "to class-folders."
            )


def _check_not_dataset(tree: Tree, folder: Path) -> None:
    inside = tree.listing(folder).folders
    if len(splits := [it.name for it in inside if it.name.lower() in SPLIT_WORDS]) > 1:
        raise DataError(
            f"{tree.name(folder)} holds {splits[0]} and {splits[1]}, so it looks like a dataset "
            "and not like a class. Import it by its own path."
        )
