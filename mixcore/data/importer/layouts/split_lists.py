"""Class folders whose splits are lists of files, as Google's Speech Commands are published."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from mixcore.data.importer.layouts.folders import ClassFolders
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.schemas.dataset import Split

LISTS: dict[str, Split] = {"validation_list.txt": "val", "testing_list.txt": "test"}
SPEAKER_ENDS = "_nohash_"
MAX_BYTES = 2**28


def read_split_lists(folders: ClassFolders) -> Source | None:
    tree, source = folders.tree, folders.source
    lists = tree.near_top(LISTS.__contains__)
    if not lists or {split for split, _ in folders.places.values()} != {"train"}:
        return None
    splits: dict[str, Split] = {}
    for path in lists:
        split = LISTS[path.name.lower()]
        for name in _names(tree, path):
            if splits.setdefault(name, split) != split:
                raise DataError(f"{name} is in both the validation list and the testing list.")
    source.samples = _resplit(source.samples, splits, source)
    return source


def _names(tree: Tree, path: Path) -> Iterator[str]:
    try:
        with tree.confined(path).open(encoding="utf-8-sig") as file:
            lines = file.readlines(MAX_BYTES)
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"{tree.name(path)} cannot be read as UTF-8 text.") from error
    for line in filter(None, map(str.strip, lines)):
        yield tree.name(path.parent / line.strip('"').replace("\\", "/")).casefold()


def _resplit(
    samples: Iterable[Sample], splits: dict[str, Split], source: Source
) -> Iterator[Sample]:
    listed = len(splits)
    for sample in samples:
        speaker, known, _ = sample.name.rpartition("/")[2].partition(SPEAKER_ENDS)
        split = splits.pop(sample.name.casefold(), "train")
        yield sample._replace(split=split, group=speaker if known else "")
    if listed and len(splits) == listed:
        raise DataError(
            f"The lists of validation and testing files name none of the dataset's. They should "
            f"hold lines such as {sample.name}, and not {next(iter(splits))[:200]}."
        )
    for name in splits:
        source.missing.add(name)
