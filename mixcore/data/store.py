"""An imported dataset on disk.

manifest.json     the format version, classes and pixel statistics
samples.bin       one SAMPLE record for each image
originals.bin     the image files, unchanged, one after another
names.jsonl       what each was called
kin.bin           a key for each, shared by copies and by a group's members (not in format 1)
label-sets.json   multi-label only: the lists of classes that a record's label indexes
pixels-224.bin    a cache: every image as 224 x 224 x 3 bytes
"""

import json
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse

from mixcore.data.decode import Pixels, decode
from mixcore.data.holdout import hold_out, hold_out_format_1
from mixcore.data.source import SPLITS, Split
from mixcore.errors import DataError
from mixcore.processes import map_chunks
from mixcore.storage import atomic_write, check_version

VERSION = 2
MANIFEST, SAMPLES, ORIGINALS, NAMES = "manifest.json", "samples.bin", "originals.bin", "names.jsonl"
KIN, LABEL_SETS = "kin.bin", "label-sets.json"
SAMPLE = np.dtype(
    [("split", "u1"), ("label", "<i4"), ("hash", "<u8"), ("offset", "<i8"), ("length", "<i8")]
)

Rows = NDArray[np.intp]


class Manifest(BaseModel):
    version: int = VERSION
    task: Literal["classification", "multilabel"] = "classification"
    classes: list[str]
    side: int
    """The median of the images' longer sides."""
    mean: list[float]
    std: list[float]
    flippable: bool


def cache_file(folder: Path, size: int) -> Path:
    return folder / f"pixels-{size}.bin"


def map_pixels(folder: Path, size: int) -> Pixels:
    return np.asarray(np.memmap(cache_file(folder, size), np.uint8, "r")).reshape(-1, size, size, 3)


def chunk_size(size: int) -> int:
    """Enough images to outweigh the cost of passing them to another process."""
    return min(max(2**20 // size**2, 1), 512)


def membership(label_sets: Sequence[Sequence[int]], classes: int) -> sparse.csr_array:
    """A row for each set, and a column for each class. One more column marks the empty set."""
    filled = [members or [classes] for members in label_sets]
    starts = np.cumsum([0, *map(len, filled)])
    parts = np.ones(starts[-1], np.int64), np.fromiter(chain(*filled), np.int64), starts
    return sparse.csr_array(parts, (len(filled), classes + 1))


def read_names(folder: Path, rows: Iterable[int]) -> list[str]:
    order = [int(row) for row in rows]
    wanted = set(order)
    with (folder / NAMES).open("rb") as file:
        found = {row: json.loads(line) for row, line in enumerate(file) if row in wanted}
    return [found[row] for row in order]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
        except FileNotFoundError:
            raise DataError(
                f"The dataset's files are not in {folder}. The API and its workers must share "
                "one storage folder, MIXCORE_STORAGE."
            ) from None
        check_version("The dataset", manifest["version"], VERSION)
        self.manifest = Manifest.model_validate(manifest)
        self.samples = np.memmap(folder / SAMPLES, SAMPLE, "r")

    def labels(self) -> NDArray[Any]:
        """Class indices as (N,) int64 or, for a multi-label dataset, (N, classes) booleans."""
        labels = np.array(self.samples["label"], np.int64)
        if self.manifest.task == "classification":
            return labels
        table: NDArray[np.bool_] = self._label_sets.astype(bool)[labels, :-1].toarray()
        return table

    def kin(self) -> NDArray[np.uint64]:
        """A key for each sample, shared by its copies and its group."""
        if self.manifest.version == 1:
            return np.asarray(self.samples["hash"])
        return np.fromfile(self.folder / KIN, "<u8")

    def names(self, rows: Iterable[int]) -> list[str]:
        return read_names(self.folder, rows)

    def original(self, row: int) -> bytes:
        with (self.folder / ORIGINALS).open("rb") as file:
            file.seek(self.samples["offset"][row])
            return file.read(self.samples["length"][row])

    def split(self, val_fraction: float, test_fraction: float = 0.0) -> dict[Split, Rows]:
        """The rows of each split. One that the dataset lacks is held out of train.

        It takes the same share of each class. It depends on the images' content alone, so every
        job on a dataset is validated on the same samples, and copies and groups stay together.
        """
        rows = {name: np.flatnonzero(self.samples["split"] == i) for i, name in enumerate(SPLITS)}
        whole = len(rows["train"])
        fractions: dict[Split, float] = {"val": val_fraction, "test": test_fraction}
        for name, fraction in fractions.items():
            if fraction and not len(rows[name]):
                train = rows["train"]
                held = self._hold_out(name, train, fraction * (whole / len(train)))
                rows |= {"train": train[~held], name: train[held]}
        return rows

    def _hold_out(self, split: Split, train: Rows, fraction: float) -> NDArray[np.bool_]:
        labels, keys = self.samples["label"][train], self.kin()[train]
        if self.manifest.version == 1 and split == "val":
            return hold_out_format_1(keys, labels, fraction)
        return hold_out(keys, self._label_sets[labels], fraction)

    @cached_property
    def _label_sets(self) -> sparse.csr_array:
        classes = len(self.manifest.classes)
        if self.manifest.task == "classification":
            return membership([[place] for place in range(classes)], classes)
        return membership(json.loads((self.folder / LABEL_SETS).read_bytes()), classes)

    def pixels(self, size: int) -> Pixels:
        """Every image, memory-mapped as (N, size, size, 3). The first call decodes them."""
        path = cache_file(self.folder, size)
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    self._decode_all(path, size)
        return map_pixels(self.folder, size)

    def _decode_all(self, path: Path, size: int) -> None:
        for leftover in self.folder.glob(f".{path.name}.*"):
            leftover.unlink()
        needed, free = len(self.samples) * size * size * 3, shutil.disk_usage(self.folder).free
        if needed > free:
            raise DataError(
                f"At {size} px this dataset's cache takes {needed / 1e9:.1f} GB, and the storage "
                f"disk has {free / 1e9:.1f} GB free. Lower image_size, or free some space."
            )
        work = partial(_decode_originals, self.folder / ORIGINALS, size)
        spans = zip(self.samples["offset"], self.samples["length"], strict=True)
        with atomic_write(path) as file:
            for _, pixels in map_chunks(work, spans, chunk_size(size)):
                file.write(pixels)


def _decode_originals(path: Path, size: int, spans: list[tuple[int, int]]) -> bytes:
    with path.open("rb") as file:
        file.seek(spans[0][0])
        return b"".join(decode(file.read(length), size)[0].tobytes() for _, length in spans)
