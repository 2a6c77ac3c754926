"""A folder of IDX files, as MNIST and its relatives are published."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.importer.source import Source, from_arrays
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.schemas.dataset import Split

MAX_BYTES = 8 * 2**30
_NAME = re.compile(r"(?!\.)(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-._]idx\d-ubyte(\.gz)?")

IdxFiles = dict[tuple[Split, str], Path]


def find_idx(tree: Tree, folder: Path | None = None) -> IdxFiles:
    """The IDX files in `folder`, or in the first that has any, by split and by kind."""
    files: IdxFiles = {}
    for path in tree.near_top(_NAME.fullmatch):
        folder = folder or path.parent
        if path.parent == folder and (match := _NAME.fullmatch(path.name.lower())):
            tree.confined(path)
            first = files.setdefault(("train" if match[1] == "train" else "test", match[2]), path)
            if path not in (first, first.with_name(f"{first.name}.gz")):
                raise DataError(f"{first.name} and {path.name} hold the same split. Keep one.")
    return files


def read_idx(files: IdxFiles) -> Source:
    splits: dict[Split, tuple[NDArray[Any], NDArray[Any]]] = {}
    wanted: list[Split] = ["train", "test"] if "test" in dict(files.keys()) else ["train"]
    for split in wanted:
        for kind in ("images", "labels"):
            if (split, kind) not in files:
                raise DataError(f"The folder has IDX files, but none with the {split} {kind}.")
        images, labels = _array(files[split, "images"], 3), _array(files[split, "labels"], 1)
        if len(images) != len(labels):
            raise DataError(f"The {split} split has {len(images)} images but {len(labels)} labels.")
        if files[split, "images"].name.lower().startswith("emnist"):
            images = images.transpose(0, 2, 1)  # It alone is stored column by column.
        splits[split] = images, labels
    return from_arrays(splits, [str(label) for label in range(256)])


def _array(path: Path, axes: int) -> NDArray[np.uint8]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + axes}I", file.read(4 * (1 + axes)))
            if magic != 0x0800 + axes or math.prod(shape) > MAX_BYTES:
                raise ValueError(f"expected at most 8 GiB of unsigned bytes with {axes} axes")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (EOFError, OSError, ValueError, struct.error, zlib.error) as error:
        raise DataError(f"{path.name} is damaged or is not an IDX file: {error}.") from error
